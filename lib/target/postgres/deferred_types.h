/*
 * Defers the changes of column types that precede a chunked copy, since they would rewrite the
 * table under an exclusive lock. The table's notes record the new types until table_swap.h has
 * replaced the table, or until a later migration makes the changes in place.
 */
#ifndef PGCDC_TARGET_POSTGRES_DEFERRED_TYPES_H
#define PGCDC_TARGET_POSTGRES_DEFERRED_TYPES_H

#include "target/postgres/bound_table.h"
#include "target/postgres/dialect.h"

/* Adds to `plan` the changes of type that `notes`, which describe its previous schema, defer. */
void deferred_types_restore_steps(struct migration_plan *plan, const struct table_notes *notes);
/*
 * Moves the changes of type from `plan` to `notes`, which describe its schema, if the copy of
 * `table` is to make them. It creates the types that the target lacks.
 */
bool deferred_types_defer_steps(struct postgres_ddl_context *context, struct migration_plan *plan,
                                const struct bound_table *table, struct table_notes *notes,
                                struct error *err);
/*
 * Returns the statement that makes the deferred changes of `table` in the empty table with the
 * quoted `name`, or NULL if there are none. The caller frees it.
 */
char *deferred_types_format_alter(const struct bound_table *table, const char *name);
/* Appends the cast to the deferred type of `column`, if it has one. */
void deferred_types_add_cast(const struct bound_table *table, const struct bound_column *column,
                             struct buf *sql);
/* Returns true if `table` has a deferred change of type. */
bool deferred_types_exist(const struct bound_table *table);

#endif
