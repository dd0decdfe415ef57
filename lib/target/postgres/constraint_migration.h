/*
 * Keeps the target's CHECK, foreign key and exclusion constraints from rejecting rows that the
 * source has accepted. A constraint is the source's if it has the name of one there; no other is
 * dropped.
 */
#ifndef PGCDC_TARGET_POSTGRES_CONSTRAINT_MIGRATION_H
#define PGCDC_TARGET_POSTGRES_CONSTRAINT_MIGRATION_H

#include "target/postgres/bound_table.h"
#include "target/postgres/dialect.h"

/* Drops and renames constraints as the source has since the request's previous schema. `table` is
 * the quoted name on the target. */
bool constraints_migrate(struct postgres_ddl_context *context,
                         const struct migration_request *request, const char *table,
                         struct error *err);
/* Renders the same changes from `previous` to `type`, for the quoted `domain`. */
bool constraints_render_domain_changes(struct db *db, const char *domain,
                                       const struct user_type *previous,
                                       const struct user_type *type, struct ddl_script *script,
                                       struct error *err);

/* Suspends the constraints that use `column` of the quoted `table`, which has `schema`. `contypes`
 * lists their values of pg_constraint.contype. */
bool constraints_suspend_on_column(struct target_connection *connection,
                                   const struct table_schema *schema, const char *table,
                                   const char *column, const char *contypes, struct error *err);
/* The table of the constraints that wait for their validation: see foreign_keys.h. */
#define UNVALIDATED_CONSTRAINTS "pgcdc.unvalidated_constraints"

/* Suspends the foreign keys from and to `table`. They return as NOT VALID, for `feed_id` to
 * validate. */
bool constraints_suspend_foreign_keys(struct target_connection *connection,
                                      const struct bound_table *table, const char *feed_id,
                                      struct error *err);
/* Suspends the source's NOT VALID constraints that apply to the table's `load_destination`. */
bool constraints_suspend_for_load(struct target_connection *connection,
                                  const struct bound_table *table, struct error *err);
/*
 * Handles `err`, with which a write to `table` was rolled back to a savepoint. If one of the
 * source's constraints may be the cause, it suspends that, clears `err` and returns true: the
 * caller then repeats the write. `staging_table` is as in suspension_drop_objects().
 */
bool constraints_suspend_violated(struct target_connection *connection,
                                  const struct bound_table *table, const char *staging_table,
                                  struct error *err);

#endif
