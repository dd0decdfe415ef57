/* The limits on the speed of a backfill, and their options. */
#ifndef PGCDC_CAPTURE_BACKFILL_RATE_LIMITS_H
#define PGCDC_CAPTURE_BACKFILL_RATE_LIMITS_H

#include "base/cli.h"

enum { BACKFILL_MAX_CHUNK_ROWS = 1000000 };

/* A member that is 0 has its default. */
struct backfill_limits {
    int64_t chunk_rows;
    int64_t rows_per_s;
};

#define BACKFILL_LIMIT_OPTIONS(limits)                                            \
    OPT_COUNT(0, "chunk-size", &(limits)->chunk_rows, 1, BACKFILL_MAX_CHUNK_ROWS, \
              "maximum rows per incremental snapshot chunk (default: 10000)"),    \
        OPT_COUNT(0, "rate-limit", &(limits)->rows_per_s, 1, INT32_MAX,           \
                  "maximum incremental snapshot rows per second (default: no limit)")

#endif
