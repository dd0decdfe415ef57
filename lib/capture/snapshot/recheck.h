/*
 * Compares the catalog as of a snapshot's position with the current one. Before the first row, to
 * start over is free, and keeps all tables at one position.
 */
#ifndef PGCDC_CAPTURE_SNAPSHOT_RECHECK_H
#define PGCDC_CAPTURE_SNAPSHOT_RECHECK_H

#include "capture/snapshot/plan.h"

/*
 * Fails with SQLSTATE_SNAPSHOT_UNUSABLE if a table of `plan` has been rewritten, renamed or
 * altered. The connection of `catalog` must be outside a transaction.
 */
bool snapshot_check_tables_unchanged(const struct snapshot_plan *plan,
                                     const struct catalog *catalog, struct error *err);
/*
 * Fails likewise if a composite type in `schema` has gained or lost an attribute since the snapshot
 * of `db`. The server prints values with the current definition, and ALTER TYPE locks no table, so
 * this must follow each chunk.
 */
bool snapshot_check_composites_unchanged(struct db *db, const struct table_schema *schema,
                                         struct error *err);

#endif
