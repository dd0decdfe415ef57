#include "tools/filter/instant.h"

#include "types/calendar.h"

#define MICROS_PER_SECOND INT64_C(1000000)
#define MICROS_PER_DAY (86400 * MICROS_PER_SECOND)

static bool consume_prefix(struct span *text, const char *prefix)
{
    struct span consumed;

    return text->len >= strlen(prefix) && memcmp(text->data, prefix, strlen(prefix)) == 0 &&
           span_consume_bytes(text, strlen(prefix), &consumed);
}

/* Consumes up to `max_count` digits into *number, and returns how many there were. */
static int consume_digits(struct span *text, int max_count, int64_t *number)
{
    int count = 0;

    for (*number = 0; count < max_count && text->len && (unsigned)(*text->data - '0') < 10;
         count++) {
        *number = *number * 10 + (*text->data - '0');
        *text = (struct span){text->data + 1, text->len - 1};
    }
    return count;
}

static bool consume_two_digits(struct span *text, int64_t maximum, int64_t *number)
{
    return consume_digits(text, 2, number) == 2 && *number <= maximum;
}

static bool consume_time_of_day(struct span *text, int64_t *micros)
{
    int64_t hour;
    int64_t minute;
    int64_t second = 0;
    int64_t fraction = 0;

    if (!consume_two_digits(text, 23, &hour) || !consume_prefix(text, ":") ||
        !consume_two_digits(text, 59, &minute) ||
        (consume_prefix(text, ":") && !consume_two_digits(text, 59, &second)))
        return false;
    if (consume_prefix(text, "."))
        for (int count = consume_digits(text, 6, &fraction); count < 6; count++)
            fraction *= 10;
    *micros = ((hour * 60 + minute) * 60 + second) * MICROS_PER_SECOND + fraction;
    return true;
}

static bool consume_zone(struct span *text, struct instant *instant)
{
    int sign = consume_prefix(text, "+") || consume_prefix(text, " +")   ? 1
               : consume_prefix(text, "-") || consume_prefix(text, " -") ? -1
                                                                         : 0;
    int64_t hours;
    int64_t minutes = 0;

    instant->has_zone = sign || consume_prefix(text, "Z") || consume_prefix(text, " UTC");
    if (!sign)
        return true;
    if (!consume_two_digits(text, 15, &hours) ||
        ((consume_prefix(text, ":") || text->len) && !consume_two_digits(text, 59, &minutes)))
        return false;
    instant->micros -= sign * (hours * 60 + minutes) * 60 * MICROS_PER_SECOND;
    return true;
}

bool instant_parse(struct span text, struct instant *instant)
{
    bool is_bc = text.len > 3 && memcmp(text.data + text.len - 3, " BC", 3) == 0;
    int64_t year;
    int64_t month;
    int64_t day;

    *instant = (struct instant){0};
    if (span_equals_text(text, "infinity") || span_equals_text(text, "-infinity")) {
        instant->days = instant->local_days = text.data[0] == '-' ? INT64_MIN : INT64_MAX;
        return true;
    }
    text.len -= is_bc ? 3 : 0;
    if (consume_digits(&text, is_bc ? 4 : 7, &year) < 4 || !consume_prefix(&text, "-") ||
        !consume_two_digits(&text, 12, &month) || !consume_prefix(&text, "-") ||
        !consume_two_digits(&text, 31, &day) || !year || !month || !day)
        return false;
    if ((consume_prefix(&text, "T") || consume_prefix(&text, " ")) &&
        (!consume_time_of_day(&text, &instant->micros) || !consume_zone(&text, instant)))
        return false;

    int64_t carry = (instant->micros >= MICROS_PER_DAY) - (instant->micros < 0);

    instant->local_days =
        date_to_days((struct date){is_bc ? 1 - year : year, (unsigned)month, (unsigned)day});
    instant->days = instant->local_days + carry;
    instant->micros -= carry * MICROS_PER_DAY;
    return !text.len && date_from_days(instant->local_days).day == day;
}
