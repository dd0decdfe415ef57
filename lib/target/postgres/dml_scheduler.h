/* Splits one table's row operations into groups whose members do not depend on each other. */
#ifndef PGCDC_TARGET_POSTGRES_DML_SCHEDULER_H
#define PGCDC_TARGET_POSTGRES_DML_SCHEDULER_H

#include "target/postgres/keyless_lookup.h"

/* The caller sets `dml`, and zeroes the rest. */
struct dml_scheduler {
    struct bulk_dml *dml;
    struct compactor compactor;
    struct keyless_lookup keyless_lookup;
    struct map written_rows; /* the identities of the rows that the current group writes */
    struct buf scratch;
    struct arena arena;
    struct row_operation_list compacted;
    struct row_operation_list located; /* the output of `keyless_lookup` */
    struct row_operation_list pending; /* compacted operations of several leaves */
};

/* Sends `operations` for dml->table, compacted or in order. It may reorder the list. */
bool dml_scheduler_send(struct dml_scheduler *scheduler, struct row_operation_list *operations,
                        struct error *err);
void dml_scheduler_release(struct dml_scheduler *scheduler);

#endif
