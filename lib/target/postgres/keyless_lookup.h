/* Finds the rows of a table without a key. */
#ifndef PGCDC_TARGET_POSTGRES_KEYLESS_LOOKUP_H
#define PGCDC_TARGET_POSTGRES_KEYLESS_LOOKUP_H

#include "target/postgres/bulk_dml.h"

/* The working memory of keyless_lookup_rewrite(). A zeroed struct is ready. */
struct keyless_lookup {
    struct map sample;
    struct arena locations;
    struct buf scratch;
    struct row_operation_list searched; /* the operations that have a `match` */
};

/*
 * Scans the table once, and replaces `output` with `input`, where each `match` has become the
 * location of one row with the same text. No two get the same row. They last until the next call.
 *
 * All operations may lack the same columns, and have only the key of their partition. The table
 * needs a resync if that matches rows of several partitions, and the target cannot tell which.
 */
bool keyless_lookup_rewrite(struct keyless_lookup *lookup, struct bulk_dml *dml,
                            struct operation_slice input, struct row_operation_list *output,
                            struct error *err);
void keyless_lookup_release(struct keyless_lookup *lookup);

#endif
