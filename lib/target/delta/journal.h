/* Encodes row changes as the operations of a table's journal. */
#ifndef PGCDC_TARGET_DELTA_JOURNAL_H
#define PGCDC_TARGET_DELTA_JOURNAL_H

#include "target/delta/table.h"

/* The driver data of a target table. */
struct delta_binding {
    struct delta_table *table;
    struct table_schema *schema; /* with the metadata columns */
};

/* Appends the changes that `target_table` has in the current batch. */
bool delta_journal_add_changes(struct target_table *target_table, struct error *err);

#endif
