/*
 * Writing into room that buf_reserve() gave. Each put_ function writes at `to` and
 * returns the end.
 */
#ifndef PGCDC_TYPES_TEXT_PUT_H
#define PGCDC_TYPES_TEXT_PUT_H

#include "base/buf.h"

/* "00" to "99". */
extern const char digit_pairs[201];

static inline char *put_two_digits(char *to, unsigned n)
{
    memcpy(to, digit_pairs + 2 * (size_t)n, 2);
    return to + 2;
}

static inline char *put_text(char *to, const char *text)
{
    size_t len = strlen(text);

    return mempcpy(to, text, len);
}

/* Needs room for 20 bytes, whatever the number. It may write zero digits past its end. */
char *put_u64(char *to, uint64_t n);

static inline char *put_i64(char *to, int64_t n)
{
    *to = '-';
    return put_u64(to + (n < 0), n < 0 ? 0 - (uint64_t)n : (uint64_t)n);
}

/* Two lower-case digits for each byte. */
char *put_hex(char *to, struct span bytes);
/* One byte for each two digits. NULL unless `digits` is pairs of hexadecimal digits. */
char *put_decoded_hex(char *to, struct span digits);

/* Sets the length of `out` so that it ends at `end`. Returns true, for use in a return statement.
 */
static inline bool buf_set_end(struct buf *out, const char *end)
{
    out->len = (size_t)(end - out->data);
    return true;
}

#endif
