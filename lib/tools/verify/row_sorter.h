/*
 * Sorts the identities and column hashes of rows in bounded memory, with an external merge sort. A
 * sort on the server would keep the table locked until its last row is fetched.
 */
#ifndef PGCDC_TOOLS_VERIFY_ROW_SORTER_H
#define PGCDC_TOOLS_VERIFY_ROW_SORTER_H

#include "base/spool.h"

/* Starts zeroed. Its members are private. */
struct row_sorter {
    struct spool unsorted;
    uint64_t committed_size;
    struct spool sorted;
    struct sorted_run *runs; /* a min-heap by their current records */
    size_t run_count;
    size_t run_capacity;
    struct buf group;
};

/* The rows that have one identity. The texts are valid until the next row_sorter_read_group(). */
struct row_group {
    const char *identity;      /* NULL after the last group */
    const char *column_hashes; /* the lowest among the rows */
    int64_t row_count;
};

/* Adds a row. Neither text may contain a NUL. */
bool row_sorter_add_row(struct row_sorter *sorter, struct span identity, struct span column_hashes,
                        struct error *err);
/* Protects the rows so far from row_sorter_rollback(). */
void row_sorter_commit(struct row_sorter *sorter);
/* Discards the rows since the last row_sorter_commit(). */
void row_sorter_rollback(struct row_sorter *sorter);

/* Sorts the rows. No row may be added afterwards. */
bool row_sorter_sort(struct row_sorter *sorter, struct error *err);
/* Sets *group to the next identity in the order of strcmp(). */
bool row_sorter_read_group(struct row_sorter *sorter, struct row_group *group, struct error *err);
/* Frees the contents of `sorter`, and zeroes it. */
void row_sorter_release(struct row_sorter *sorter);

#endif
