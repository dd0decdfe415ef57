/* Restricts the copy of a table to some of its leaves, or resumes it. */
#ifndef PGCDC_CAPTURE_SNAPSHOT_TABLE_OPTIONS_H
#define PGCDC_CAPTURE_SNAPSHOT_TABLE_OPTIONS_H

#include <stddef.h>
#include <stdint.h>

/*
 * All rows of the leaves with a lower oid than `leaf` are written, and those of `leaf` before
 * `block`. An unpartitioned table is its own leaf.
 */
struct snapshot_cursor {
    uint32_t leaf;
    uint32_t file; /* the relfilenode of `leaf` */
    int64_t block;
};

/* A zeroed struct copies the whole table. */
struct snapshot_table_options {
    const uint32_t *leaves; /* the oids of the leaves to copy, unless leaf_count is 0 */
    size_t leaf_count;
    struct snapshot_cursor resume; /* the caller has checked that the files are the same */
    /*
     * Optional. Runs in the calling thread after a chunk's lines, and may add to the output. A
     * table that is read through its root has no cursor.
     */
    void (*on_cursor)(void *context, struct snapshot_cursor cursor);
    void *context;
};

#endif
