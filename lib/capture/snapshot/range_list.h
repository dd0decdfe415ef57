/* Splits a table into the block ranges that workers copy, and tracks how much is written. */
#ifndef PGCDC_CAPTURE_SNAPSHOT_RANGE_LIST_H
#define PGCDC_CAPTURE_SNAPSHOT_RANGE_LIST_H

#include "capture/snapshot/table_options.h"
#include "pg/chunk_scan.h"

struct copy_range {
    const struct scan_relation *relation;
    struct block_range blocks;
    int64_t next_block; /* the blocks before it are written */
    bool is_written;
};

/* The ranges are in the order of snapshot_cursor. */
struct range_list {
    struct copy_range *items;
    size_t count;
    size_t capacity;
    size_t written_count; /* the ranges before this index are written */
};

/* Returns the ranges of the part of `table` that `options` selects, for `jobs` workers. */
struct range_list range_list_build(const struct scan_table *table,
                                   const struct snapshot_table_options *options, size_t jobs);
/* Frees the contents of `list`, and zeroes it. */
void range_list_release(struct range_list *list);
/* Records that `range` is written up to `next_block`, and returns the cursor of the whole list. */
struct snapshot_cursor range_list_record_progress(struct range_list *list, struct copy_range *range,
                                                  int64_t next_block);

#endif
