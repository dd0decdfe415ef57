#include "base/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

#define SECOND INT64_C(1000)
#define MINUTE (60 * SECOND)
#define HOUR (60 * MINUTE)
#define DAY (24 * HOUR)

struct unit {
    int64_t factor;
    const char *names[6]; /* the first one is printed */
};

static const struct unit sizes[] = {
    {1, {"B", "", "byte", "bytes"}}, {KIB, {"kB", "k", "kib"}},        {MIB, {"MB", "m", "mib"}},
    {GIB, {"GB", "g", "gib"}},       {1024 * GIB, {"TB", "t", "tib"}},
};

static const struct unit durations[] = {
    {1, {"ms"}},
    {SECOND, {"s", "", "sec", "secs", "second", "seconds"}},
    {MINUTE, {"m", "min", "mins", "minute", "minutes"}},
    {HOUR, {"h", "hr", "hrs", "hour", "hours"}},
    {DAY, {"d", "day", "days"}},
    {7 * DAY, {"w", "week", "weeks"}},
};

bool parse_u64(struct span text, uint64_t *n)
{
    uint64_t sum = 0;

    for (size_t i = 0; i < text.len; i++) {
        unsigned digit = (unsigned)(text.data[i] - '0');

        if (digit > 9 || __builtin_mul_overflow(sum, 10, &sum) ||
            __builtin_add_overflow(sum, digit, &sum))
            return false;
    }
    *n = sum;
    return text.len > 0;
}

bool parse_i64(struct span text, int64_t *n)
{
    size_t negative = text.len && text.data[0] == '-';
    uint64_t size;

    if (!text.len || !parse_u64((struct span){text.data + negative, text.len - negative}, &size) ||
        size > (uint64_t)INT64_MAX + negative)
        return false;
    *n = (int64_t)(negative ? 0 - size : size);
    return true;
}

static int64_t find_unit_factor(struct span name, const struct unit *units, size_t count)
{
    for (const struct unit *u = units; u < units + count; u++)
        for (size_t i = 0; i < COUNT_OF(u->names) && u->names[i]; i++)
            if (strlen(u->names[i]) == name.len && !strncasecmp(u->names[i], name.data, name.len))
                return u->factor;
    return 0;
}

/* Adds one number with its unit to *sum, and moves *text past it. */
static bool add_quantity(const char **text, const struct unit *units, size_t count, int64_t *sum)
{
    const char *p = *text + strspn(*text, " ");
    size_t digits = strspn(p, "0123456789.");
    char *end;
    double number = strtod(p, &end);

    if (!digits || end != p + digits)
        return false;

    struct span name = {end + strspn(end, " "), 0};
    while (isalpha((unsigned char)name.data[name.len]))
        name.len++;

    int64_t factor = find_unit_factor(name, units, count);
    double amount = number * (double)factor;
    p = name.data + name.len;
    *text = p + strspn(p, " ");
    /* Only a number that stands alone may go without its unit. */
    if (!factor || amount > 0x1p62 || (!name.len && (*sum || **text)))
        return false;
    return !__builtin_add_overflow(*sum, (int64_t)(amount + 0.5), sum);
}

bool parse_size(const char *text, int64_t *bytes)
{
    *bytes = 0;
    return add_quantity(&text, sizes, COUNT_OF(sizes), bytes) && !*text;
}

bool parse_duration(const char *text, int64_t *ms)
{
    *ms = 0;
    do {
        if (!add_quantity(&text, durations, COUNT_OF(durations), ms))
            return false;
    } while (*text);
    return true;
}

struct unit_text format_size(int64_t bytes)
{
    const struct unit *u = sizes;
    struct unit_text out;

    while (u + 1 < sizes + COUNT_OF(sizes) && imaxabs(bytes) >= u[1].factor)
        u++;

    double number = (double)bytes / (double)u->factor;
    int decimals = bytes % u->factor && imaxabs(bytes) < 100 * u->factor;
    snprintf(out.text, sizeof out.text, "%.*f %s", decimals, number, u->names[0]);
    return out;
}

struct unit_text format_duration(int64_t ms)
{
    const struct unit *u = durations;
    struct unit_text out;

    while (u->factor < DAY && ms >= u[1].factor)
        u++;

    int len = snprintf(out.text, sizeof out.text, "%" PRId64 "%s", ms / u->factor, u->names[0]);
    int rest = u->factor > SECOND ? (int)(ms % u->factor / u[-1].factor) : 0;
    if (rest)
        snprintf(out.text + len, sizeof out.text - (size_t)len, " %d%s", rest, u[-1].names[0]);
    return out;
}

struct unit_text format_i64(int64_t n)
{
    struct unit_text out;

    snprintf(out.text, sizeof out.text, "%" PRId64, n);
    return out;
}
