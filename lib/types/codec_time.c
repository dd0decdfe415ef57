/*
 * The binary forms of dates, times and intervals. They count days or microseconds from 2000-01-01,
 * and print as under DateStyle ISO, TimeZone UTC and IntervalStyle postgres.
 */
#include <inttypes.h>

#include "types/calendar.h"
#include "types/codec_internal.h"

#define SECOND INT64_C(1000000)
#define DAY (86400 * SECOND)

enum {
    FIRST_DATE = -2451545, /* 4714-11-24 BC */
    ROOM = 128,
};

static inline char *put_time_of_day(char *to, uint64_t micros)
{
    uint64_t seconds = micros / SECOND;
    unsigned fraction = (unsigned)(micros % SECOND);
    uint64_t hours = seconds / 3600;
    unsigned of_hour = (unsigned)(seconds % 3600);

    to = hours > 99 ? put_u64(to, hours) : put_two_digits(to, (unsigned)hours);
    *to++ = ':';
    to = put_two_digits(to, of_hour / 60);
    *to++ = ':';
    to = put_two_digits(to, of_hour % 60);
    if (fraction) {
        *to++ = '.';
        to = put_two_digits(
            put_two_digits(put_two_digits(to, fraction / 10000), fraction / 100 % 100),
            fraction % 100);
        while (to[-1] == '0')
            to--;
    }
    return to;
}

static bool print_infinity(bool negative, struct buf *out)
{
    buf_add_text(out, negative ? "-infinity" : "infinity");
    return true;
}

bool print_date(struct span bytes, UNUSED const struct value_style *style, struct buf *out)
{
    if (bytes.len != 4)
        return false;
    int32_t days = (int32_t)load_be32(bytes.data);
    if (days == INT32_MIN || days == INT32_MAX)
        return print_infinity(days < 0, out);
    if (days < FIRST_DATE)
        return false;

    struct date d = date_from_days(days);
    char *to = put_date(buf_reserve(out, ROOM), d);
    return buf_set_end(out, d.year > 0 ? to : put_text(to, " BC"));
}

bool print_time(struct span bytes, UNUSED const struct value_style *style, struct buf *out)
{
    return bytes.len == 8 &&
           buf_set_end(out, put_time_of_day(buf_reserve(out, ROOM), load_be64(bytes.data)));
}

bool print_timetz(struct span bytes, UNUSED const struct value_style *style, struct buf *out)
{
    if (bytes.len != 12)
        return false;

    int64_t west = (int32_t)load_be32(bytes.data + 8); /* seconds */
    char *to = put_time_of_day(buf_reserve(out, ROOM), load_be64(bytes.data));
    *to++ = west > 0 ? '-' : '+';
    to = put_time_of_day(to, (uint64_t)((west > 0 ? west : -west) * SECOND));
    return buf_set_end(out, to - (west % 3600 == 0 ? 6 : west % 60 == 0 ? 3 : 0));
}

static inline bool print_instant(struct span bytes, bool zoned, struct buf *out)
{
    if (bytes.len != 8)
        return false;
    int64_t micros = (int64_t)load_be64(bytes.data);
    if (micros == INT64_MIN || micros == INT64_MAX)
        return print_infinity(micros < 0, out);

    int64_t of_day = micros % DAY;
    struct date d = date_from_days(micros / DAY - (of_day < 0));
    char *to = put_date(buf_reserve(out, ROOM), d);
    *to++ = ' ';
    to = put_time_of_day(to, (uint64_t)(of_day < 0 ? of_day + DAY : of_day));
    if (zoned)
        to = put_text(to, "+00");
    return buf_set_end(out, d.year > 0 ? to : put_text(to, " BC"));
}

bool print_timestamp(struct span bytes, UNUSED const struct value_style *style, struct buf *out)
{
    return print_instant(bytes, false, out);
}

bool print_timestamptz(struct span bytes, UNUSED const struct value_style *style, struct buf *out)
{
    return print_instant(bytes, true, out);
}

static const char *const interval_units[] = {" year", " mon", " day"};

/* A part is set off by a space, and shows a plus if the one before it was negative. */
static char *put_interval_sign(char *to, int64_t part, int64_t previous)
{
    if (previous)
        *to++ = ' ';
    if (part < 0 || previous < 0)
        *to++ = part < 0 ? '-' : '+';
    return to;
}

bool print_interval(struct span bytes, const struct value_style *style, struct buf *out)
{
    if (bytes.len != 16)
        return false;
    int64_t micros = (int64_t)load_be64(bytes.data);
    int32_t days = (int32_t)load_be32(bytes.data + 8);
    int32_t months = (int32_t)load_be32(bytes.data + 12);
    if (!style->finite_intervals && days == months &&
        ((days == INT32_MAX && micros == INT64_MAX) || (days == INT32_MIN && micros == INT64_MIN)))
        return print_infinity(days < 0, out);

    const int64_t parts[] = {months / 12, months % 12, days};
    int64_t previous = 0;
    char *to = buf_reserve(out, ROOM);
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        if (parts[i] == 0)
            continue;
        to = put_u64(put_interval_sign(to, parts[i], previous), (uint64_t)imaxabs(parts[i]));
        to = put_text(to, interval_units[i]);
        if (parts[i] != 1)
            *to++ = 's';
        previous = parts[i];
    }
    if (micros || !previous)
        to = put_time_of_day(put_interval_sign(to, micros, previous),
                             micros < 0 ? 0 - (uint64_t)micros : (uint64_t)micros);
    return buf_set_end(out, to);
}

/* The consume_ functions advance *p past what they parse, and never past `end`. */
static inline bool consume_text(const char **p, const char *end, const char *text)
{
    size_t len = strlen(text);

    if ((size_t)(end - *p) < len || memcmp(*p, text, len) != 0)
        return false;
    *p += len;
    return true;
}

/* Parses up to `most` digits, and returns their count. */
static inline int consume_number(const char **p, const char *end, int most, int64_t *n)
{
    int count = 0;

    for (*n = 0; count < most && *p < end && is_digit(**p); count++)
        *n = 10 * *n + (*(*p)++ - '0');
    return count;
}

/* Returns the value of two digits, or a number above 99 if they are not digits. */
static inline unsigned read_two_digits(const char *p)
{
    return is_digit(p[0]) && is_digit(p[1]) ? (unsigned)(10 * (p[0] - '0') + p[1] - '0') : 10000;
}

/* Only the years 1 to 9999: the server reads the others. */
static inline bool consume_date(const char **p, const char *end, int64_t *days)
{
    const char *s = *p;

    if (end - s < 10 || s[4] != '-' || s[7] != '-')
        return false;
    struct date d = {100 * read_two_digits(s) + read_two_digits(s + 2), read_two_digits(s + 5),
                     read_two_digits(s + 8)};
    if (d.year < 1 || d.year > 9999 || d.month < 1 || d.month > 12 || d.day < 1 || d.day > 31)
        return false;
    *days = date_to_days(d);
    *p += 10;
    return d.day <= 28 || date_from_days(*days).day == d.day;
}

static inline bool consume_time_of_day(const char **p, const char *end, int hour_digits,
                                       int64_t *micros)
{
    static const int64_t place[] = {0, 100000, 10000, 1000, 100, 10, 1};
    int64_t hours;
    int64_t fraction = 0;

    if (consume_number(p, end, hour_digits, &hours) < 2 || end - *p < 6)
        return false;
    const char *s = *p;
    int64_t minutes = read_two_digits(s + 1);
    int64_t seconds = read_two_digits(s + 4);
    if (s[0] != ':' || s[3] != ':' || minutes > 59 || seconds > 59)
        return false;
    *p += 6;
    if (consume_text(p, end, ".")) {
        int count = consume_number(p, end, 6, &fraction);

        if (count == 0)
            return false;
        fraction *= place[count];
    }
    *micros = (3600 * hours + 60 * minutes + seconds) * SECOND + fraction;
    return true;
}

/* The extreme values of an integer of `width` bytes. */
static bool parse_infinity(struct span text, size_t width, struct buf *out)
{
    bool negative = span_equals_text(text, "-infinity");

    store_be64(buf_reserve(out, 8), (uint64_t)(negative ? INT64_MIN : INT64_MAX));
    out->len += width;
    return negative || span_equals_text(text, "infinity");
}

bool parse_date(struct span text, struct buf *out)
{
    const char *p = text.data;
    const char *end = p + text.len;
    int64_t days;

    if (!consume_date(&p, end, &days))
        return parse_infinity(text, 4, out);
    buf_add_be32(out, (uint32_t)days);
    return p == end;
}

bool parse_time(struct span text, struct buf *out)
{
    const char *p = text.data;
    const char *end = p + text.len;
    int64_t micros;

    if (!consume_time_of_day(&p, end, 2, &micros))
        return false;
    buf_add_be64(out, (uint64_t)micros);
    return p == end && micros <= DAY;
}

static inline bool parse_instant(struct span text, bool zoned, struct buf *out)
{
    const char *p = text.data;
    const char *end = p + text.len;
    int64_t days;
    int64_t micros;

    if (!consume_date(&p, end, &days))
        return parse_infinity(text, 8, out);
    if (!consume_text(&p, end, "T") || !consume_time_of_day(&p, end, 2, &micros) || micros >= DAY)
        return false;
    buf_add_be64(out, (uint64_t)(days * DAY + micros));
    return (!zoned || consume_text(&p, end, "Z")) && p == end;
}

bool parse_timestamp(struct span text, struct buf *out)
{
    return parse_instant(text, false, out);
}

bool parse_timestamptz(struct span text, struct buf *out)
{
    return parse_instant(text, true, out);
}

static int consume_sign(const char **p, const char *end)
{
    if (consume_text(p, end, "-"))
        return -1;
    consume_text(p, end, "+");
    return 1;
}

/* Numbers too long to be sure of fitting are left to the server. */
bool parse_interval(struct span text, struct buf *out)
{
    const char *p = text.data;
    const char *end = p + text.len;
    int64_t parts[COUNT_OF(interval_units)] = {0};
    int64_t micros = 0;

    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        const char *next = p;
        int sign = consume_sign(&next, end);
        int64_t n;

        if (!consume_number(&next, end, 8, &n) || !consume_text(&next, end, interval_units[i]))
            continue;
        consume_text(&next, end, "s");
        if (next < end && !consume_text(&next, end, " "))
            return false;
        parts[i] = sign * n;
        p = next;
    }
    if (p < end || text.len == 0) {
        int sign = consume_sign(&p, end);

        if (!consume_time_of_day(&p, end, 9, &micros))
            return false;
        micros *= sign;
    }
    buf_add_be64(out, (uint64_t)micros);
    buf_add_be32(out, (uint32_t)parts[2]);
    buf_add_be32(out, (uint32_t)(12 * parts[0] + parts[1]));
    return p == end;
}
