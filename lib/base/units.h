/* Parsing and formatting of numbers, sizes and durations. */
#ifndef PGCDC_BASE_UNITS_H
#define PGCDC_BASE_UNITS_H

#include "base/buf.h"

#define KIB INT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

/* Parse a decimal integer. Return false for any other text, and on overflow. */
bool parse_u64(struct span text, uint64_t *n);
bool parse_i64(struct span text, int64_t *n);

/* Parses "10GB", "10 gb", "1.5G" or "512MiB", in powers of 1024. A bare number is bytes. */
bool parse_size(const char *text, int64_t *bytes);
/* Parses "250ms", "90s", "5 min", "1h30m" or "7d". A bare number is seconds. */
bool parse_duration(const char *text, int64_t *ms);

/* format_size(n).text lasts until the end of the statement. */
struct unit_text {
    char text[32];
};

struct unit_text format_size(int64_t bytes);
struct unit_text format_duration(int64_t ms);
struct unit_text format_i64(int64_t n);

#endif
