/* The rows that a backfill has read in one transaction, before they are serialized. No I/O. */
#ifndef PGCDC_CAPTURE_BACKFILL_CHUNK_H
#define PGCDC_CAPTURE_BACKFILL_CHUNK_H

#include "base/arena.h"
#include "model/change.h"

struct chunk_row {
    char op;               /* r; or d for a requested key that has no row */
    struct cell *cells;    /* one for each column of the table */
    const char *partition; /* borrowed from the table reader; or NULL */
};

/* Starts zeroed. */
struct chunk {
    struct chunk_row *rows;
    size_t row_count;
    size_t row_capacity;
    size_t size; /* an estimate, in bytes, of both its memory and its lines */
    struct arena arena;

    bool is_reread;             /* its rows are from the cursor's reread set */
    bool is_last;               /* the scan has no rows after these */
    size_t requested_key_count; /* how many of a repair's keys it covers */
};

/* Appends a row with a copy of `cells` and their values. */
void chunk_add_row(struct chunk *chunk, char op, const struct cell *cells, size_t cell_count,
                   const char *partition);
/* Frees the contents of `chunk`, and zeroes it. */
void chunk_release(struct chunk *chunk);

/* Returns the bytes that cells_copy() needs for `cells` and their values. */
size_t cells_get_copy_size(const struct cell *cells, size_t count);
/* Copies `cells` to `copy`, followed by their values, to which the copied cells then point. */
void cells_copy(struct cell *copy, const struct cell *cells, size_t count);

#endif
