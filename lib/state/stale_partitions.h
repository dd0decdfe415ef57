/*
 * Tracks the leaves that need a new copy while the rest of their table stays correct. Where one
 * leaf cannot be copied alone, the whole table becomes stale instead. No I/O.
 */
#ifndef PGCDC_STATE_STALE_PARTITIONS_H
#define PGCDC_STATE_STALE_PARTITIONS_H

#include "state/ledger.h"

/*
 * Marks `leaf`, which `schema` has, stale. `reason` completes "table T ...". Returns false, and
 * does nothing, if the caller must mark the whole table stale.
 */
bool stale_partitions_mark_leaf(struct ledger *ledger, struct table_state *table,
                                const struct table_schema *schema, const struct table_storage *leaf,
                                const char *reason);
/* Marks `table` stale if it has a stale leaf. */
void stale_partitions_escalate(struct ledger *ledger, struct table_state *table);
/* Returns true if `partition`, the member of a change, names a stale leaf of `table`. */
bool stale_partitions_has_name(const struct table_state *table, struct value partition);

/* Updates the names of the stale leaves, and removes those that `catalog` lacks. */
void stale_partitions_follow_catalog(struct table_state *table,
                                     const struct table_catalog *catalog);
/* Removes the stale leaves that `snapshot` copies. */
void stale_partitions_process_snapshot(struct table_state *table,
                                       const struct snapshot_event *snapshot);
/* Adds the stale leaves of `table` to its entry in a channel message. Allocates in `arena`. */
void stale_partitions_report(const struct table_state *table, struct sink_table *entry,
                             struct arena *arena);

#endif
