/* Removes all rows of tables, or their old tombstones. */
#ifndef PGCDC_TARGET_POSTGRES_TRUNCATE_H
#define PGCDC_TARGET_POSTGRES_TRUNCATE_H

#include "target/postgres/bound_table.h"
#include "target/postgres/session.h"

/* Implements table_ops.truncate. */
bool truncate_tables(const struct postgres_session *session, struct row_change *const *truncates,
                     size_t count, bool *is_unsupported, struct error *err);
/* Implements table_ops.purge_tombstones. */
bool truncate_purge_tombstones(const struct postgres_session *session,
                               const struct target_table *table, lsn_t lsn, struct error *err);
/*
 * Appends `predicate` as a condition on the columns of `table`, each after `prefix`. Appends "true"
 * if it is NULL.
 */
void truncate_add_predicate(const struct bound_table *table, const struct row_predicate *predicate,
                            const char *prefix, struct buf *sql);

#endif
