/*
 * The staged copy of some partitions of a table. No I/O.
 *
 * The rows and changes within the bounds of table_copy.leaves go to a staging table, and all others
 * to the table. If the staging table cannot follow, the copy is abandoned: its leaves still have
 * their old rows, so they become stale again.
 */
#ifndef PGCDC_STATE_PARTITION_COPY_H
#define PGCDC_STATE_PARTITION_COPY_H

#include "state/ledger.h"

/* Adds `leaf`, which the schema of `table` has, to the staged leaves. */
void partition_copy_add_leaf(struct table_state *table, const struct table_storage *leaf);
/* Abandons the copy, if the table has one. `reason` completes "table T ...". */
void partition_copy_abandon(struct ledger *ledger, struct table_state *table, const char *reason);
/* Abandons the copy unless the columns and its leaves' bounds are the same in `resolved`. */
void partition_copy_check_schema(struct ledger *ledger, struct table_state *table,
                                 const struct table_schema *resolved);
/* Abandons the copy unless the one that `snapshot` begins can be added to its staging table. */
void partition_copy_check_snapshot(struct ledger *ledger, struct table_state *table,
                                   const struct snapshot_event *snapshot);

#endif
