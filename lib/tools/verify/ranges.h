/*
 * Finds the rows that differ. In one scan, each server sums its rows' hashes by ranges of the
 * hashed identity. The identities in the ranges that differ are then read from both servers,
 * sorted, and merge-joined.
 */
#ifndef PGCDC_TOOLS_VERIFY_RANGES_H
#define PGCDC_TOOLS_VERIFY_RANGES_H

#include "pg/chunk_scan.h"
#include "tools/verify/checksum_query.h"

/* How the rows with one identity differ. Its pointers are borrowed for the callback. */
struct row_difference {
    struct text_list identity;      /* the server's text of each column; NULL for SQL's NULL */
    int64_t row_counts[SIDE_COUNT]; /* the number of rows with this identity */
    const bool *column_differs;     /* by column index; NULL if the row counts differ */
};

typedef bool row_difference_fn(void *context, const struct row_difference *difference,
                               struct error *err);

/*
 * Sets `row_counts` to the table's row counts, and then passes each difference to
 * `handle_difference`. Both scanners must have begun their transactions.
 */
bool ranges_compare_table(struct chunk_scanner *const scanners[SIDE_COUNT],
                          struct checksum_query *query, int64_t row_counts[SIDE_COUNT],
                          row_difference_fn *handle_difference, void *context, struct error *err);

#endif
