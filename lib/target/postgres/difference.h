/* The SQL that makes a table equal to its staging table, and writes only the rows that differ. */
#ifndef PGCDC_TARGET_POSTGRES_DIFFERENCE_H
#define PGCDC_TARGET_POSTGRES_DIFFERENCE_H

#include "target/postgres/bound_table.h"

/* Returns the column declarations of a staging table for `table`. The caller frees them. */
char *difference_format_staging_columns(const struct bound_table *table);
/*
 * Appends the CTEs that find, delete, update and insert the differing rows, with `number` in their
 * names. `sql` is empty or has other such CTEs, and needs a final SELECT. Without `uses_update`, a
 * differing row is deleted and inserted.
 */
void difference_add_ctes(const struct bound_table *table, const char *staging_name, size_t number,
                         bool uses_update, struct buf *sql);
/* Returns true if `err` may come from updates of rows that swap their values in a unique index. */
bool difference_needs_reinsert(const struct error *err);
/* Returns true if a unique key pairs the rows of `table` with those of its staging table. */
bool difference_can_join_by_key(const struct bound_table *table);

#endif
