/* Creates, renames or migrates a table on the PostgreSQL target, and updates its notes. */
#ifndef PGCDC_TARGET_POSTGRES_MIGRATION_H
#define PGCDC_TARGET_POSTGRES_MIGRATION_H

#include "target/postgres/bound_table.h"
#include "target/postgres/session.h"

/*
 * Gives the target's table the name and schema of `bound`, and replaces its `relation` and
 * `deferred_key`. It updates and stores `notes`, and may set the table's `resync_reason`.
 */
bool migration_run(const struct postgres_session *session, struct bound_table *bound,
                   const struct table_transition *transition, struct table_notes *notes,
                   struct error *err);
/* Builds the pending `deferred_key`, and replaces the `relation` of `bound`. */
bool migration_build_deferred_key(const struct postgres_session *session, struct bound_table *bound,
                                  struct error *err);

/*
 * With --on-schema-change=stop, a user may rename a table while changes under its old name are
 * still to come. Returns the oid by which to find `table` in that case; else 0.
 */
uint32_t migration_get_fallback_oid(const struct apply_policy *policy,
                                    const struct target_table *table);

#endif
