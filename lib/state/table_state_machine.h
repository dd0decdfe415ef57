/*
 * The transitions of a ledger's table states on renames, migrations and snapshots at the source. A
 * table whose copy cannot be kept correct becomes stale until its next snapshot. No I/O.
 *
 * In this file, `schema` is the schema of an event, as the producer sent it.
 */
#ifndef PGCDC_STATE_TABLE_STATE_MACHINE_H
#define PGCDC_STATE_TABLE_STATE_MACHINE_H

#include "state/ledger.h"

/* What a sink does with a change. The last three apply to tables that are no longer published. */
enum change_action {
    CHANGE_APPLY,
    CHANGE_SKIP_COVERED,     /* the table's snapshot includes the change */
    CHANGE_SKIP_STALE,       /* the table needs a new snapshot */
    CHANGE_SKIP_UNPUBLISHED, /* the change does not fit the copy, and no snapshot can follow */
    CHANGE_REPLACE_TABLE,    /* empty the copy, then apply the change */
    CHANGE_REFUSE_UNPROVEN,  /* the table was altered, with an unknown effect on the copied rows */
};

enum snapshot_kind {
    SNAPSHOT_REPLACES,
    SNAPSHOT_MERGES_ALL, /* every row, into a table that may have others */
    SNAPSHOT_MERGES_SOME,
};

/* Returns the table state that events with `schema` affect, or NULL. */
struct table_state *table_state_find(const struct ledger *ledger,
                                     const struct table_schema *schema);

/* Returns the action for a new change at `commit_lsn`, and sets *table, which it adds if needed. */
enum change_action table_state_process_change(struct ledger *ledger,
                                              const struct table_schema *schema, lsn_t commit_lsn,
                                              struct table_state **table);
/* Processes a schema event that has its own `lsn`. Returns the affected table state, or NULL. */
struct table_state *table_state_process_schema(struct ledger *ledger,
                                               const struct table_schema *schema);
/* Marks the table of `schema` stale if the publication may have omitted changes of it. */
void table_state_check_continuity(struct ledger *ledger, const struct table_schema *schema);
/* Processes the listing of a `tables` event, or of the `start` event of a stream. */
void table_state_process_listing(struct ledger *ledger, const struct table_listing *listing);
/* Advances the ledger to `checkpoint`, unless it has no position or an older one. */
void table_state_process_checkpoint(struct ledger *ledger,
                                    const struct checkpoint_event *checkpoint);
/* Processes a snapshot that the sink accepts. Returns the table state that receives its rows. */
struct table_state *table_state_process_snapshot(struct ledger *ledger,
                                                 const struct table_schema *schema,
                                                 const struct snapshot_event *snapshot,
                                                 enum snapshot_kind kind);
/* Records that the snapshot which just replaced the rows of `table` had none. */
void table_state_mark_empty(struct ledger *ledger, struct table_state *table);

/*
 * Makes the table adopt `schema` without becoming stale; without a catalog, only its new columns.
 * Returns the table state, and sets *is_incompatible if the existing rows may not fit the schema.
 */
struct table_state *table_state_adopt_schema(struct ledger *ledger,
                                             const struct table_schema *schema,
                                             bool *is_incompatible);

#endif
