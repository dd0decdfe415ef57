/*
 * Applies row operations to the files of a table, by copy-on-write: a file with a changed row is
 * replaced. Deletion vectors would write less, but deltalake's default reader refuses them.
 */
#ifndef PGCDC_TARGET_DELTA_MERGE_H
#define PGCDC_TARGET_DELTA_MERGE_H

#include "target/delta/data_writer.h"

/* An operation is a byte of these flags, then the datum `match` and the datum `row`. Each is a row
 * of the table, or null: an insert has no match, and a delete no row. */
enum merge_flag {
    MERGE_APPEND = 1,       /* an insert whose key is known to be new */
    MERGE_PARTIAL = 2,      /* `row` has absent datums, which keep their values */
    MERGE_MAY_LACK_ROW = 4, /* a partial row whose old row is missing is skipped */
};

struct merge_request {
    struct data_directory *directory;
    struct table_version *version; /* gets the new files; invalid after a failure */
    struct span operations;
    /* Without a key: the columns by which a match finds its row; NULL for all. */
    const bool *is_match_column;

    bool lacks_row;    /* result: a partial row had no old row */
    bool is_ambiguous; /* result: with is_match_column, a match fitted several rows */
};

bool delta_merge_operations(struct merge_request *request, struct error *err);

#endif
