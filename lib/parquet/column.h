/* Encodes the values of one leaf column as pages, and keeps their statistics. */
#ifndef PGCDC_PARQUET_COLUMN_H
#define PGCDC_PARQUET_COLUMN_H

#include "parquet/format.h"

enum { PARQUET_MAX_BOUND_SIZE = 64, PARQUET_MAX_PATH_LENGTH = 5 };

struct parquet_bound {
    char bytes[PARQUET_MAX_BOUND_SIZE]; /* of a datum */
    size_t length;
};

/* Starts zeroed. */
struct parquet_statistics {
    int64_t null_count;
    bool has_values;
    bool is_unbounded; /* a value is NaN or too long, so `min` and `max` are invalid */
    struct parquet_bound min;
    struct parquet_bound max;
};

/* A run-length encoder of levels. */
struct level_encoder {
    struct buf runs;
    uint64_t run_length;
    int level;
};

struct parquet_column {
    enum datum_kind kind;
    bool is_repeated;
    const char *path[PARQUET_MAX_PATH_LENGTH];
    size_t path_length;
    struct parquet_statistics file_statistics; /* of the pages that were taken */

    /* The current page. */
    struct level_encoder repetition_levels;
    struct level_encoder definition_levels;
    struct buf values;
    size_t bit_count; /* of booleans */
    int64_t level_count;
    struct parquet_statistics page_statistics;
};

/* Adds one entry to the page, with a value if `datum` is set. */
void parquet_column_add(struct parquet_column *column, int repetition_level, int definition_level,
                        struct datum datum);
/* Replaces the contents of `out` with the uncompressed page, and starts a new one. */
void parquet_column_take_page(struct parquet_column *column, struct buf *out);
void parquet_column_release(struct parquet_column *column);

/* Returns true if `min` and `max` are valid. */
bool parquet_statistics_have_bounds(const struct parquet_statistics *statistics);

#endif
