/* Positions in the write-ahead log. */
#ifndef PGCDC_BASE_LSN_H
#define PGCDC_BASE_LSN_H

#include <inttypes.h>
#include <stdbool.h>

typedef uint64_t lsn_t;

/* No record starts at 0, so it stands for "no position": null in lines. */
#define LSN_NONE ((lsn_t)0)

#define LSN_FORMAT "%" PRIX32 "/%" PRIX32
#define LSN_ARGS(lsn) (uint32_t)((lsn) >> 32), (uint32_t)(lsn)

struct lsn_text {
    char text[sizeof "FFFFFFFF/FFFFFFFF"];
};

/* Parses 16/B374D848 or a decimal number. Returns false for any other text. */
bool lsn_parse(const char *text, lsn_t *lsn);
/* lsn_format(x).text lasts until the end of the statement. */
struct lsn_text lsn_format(lsn_t lsn);

static inline lsn_t lsn_max(lsn_t a, lsn_t b)
{
    return a > b ? a : b;
}

static inline lsn_t lsn_min(lsn_t a, lsn_t b)
{
    return a < b ? a : b;
}

#endif
