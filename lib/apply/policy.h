/*
 * The apply policy: what the chosen mode guarantees, as named behaviours. It is selected once, at
 * start-up. No other file tests --guard, --history, --merge, --replace or --on-schema-change.
 *
 * Position guard (the default). The input is in commit order. The feed's position commits with the
 * rows, and older changes are skipped, so each change is applied exactly once and source
 * transactions stay atomic. A table mirrors its source table.
 *
 * Row guard (--guard=row). The input need only be ordered per key, may repeat changes, and may be
 * split over several processes. Each row stores the position of its last change, and only a later
 * change overwrites it; a delete leaves a tombstone. Rows converge one by one, and source
 * transactions are not atomic. Every table needs a key.
 *
 * History (--history). The guarantees of the position guard hold, but each change is appended to
 * the table as a new row. No row is updated or removed, so no migration makes a table stale.
 *
 * Sharing (--merge) modifies either guard: a table may hold rows of other writers, so the feed only
 * upserts and deletes by key, and never removes all rows or drops a column.
 */
#ifndef PGCDC_APPLY_POLICY_H
#define PGCDC_APPLY_POLICY_H

#include "apply/options.h"

/* The columns that a policy adds to each table. Targets store these numbers, so they are fixed. */
enum metadata_kind {
    METADATA_NONE = 0,
    METADATA_ROW_VERSION = 1, /* the position of the row's last change, and a tombstone flag */
    METADATA_HISTORY = 2,     /* the position, operation, commit time and old key of the change */
};

struct apply_policy {
    const char *feed_id_suffix; /* gives each mode a feed of its own */
    enum metadata_kind metadata_kind;

    /*
     * A run opens with a `start` line and commits only at checkpoints. The rows of a snapshot stand
     * between its markers, each exactly once.
     */
    bool requires_ordered_input;
    bool skips_by_feed_position; /* a change below the ledger's position counts as applied */
    bool infers_schemas;         /* a table without a schema line gets its schema from its rows */
    bool splits_key_changes;     /* a key change stays a delete and an insert */
    bool allows_parallel_sinks;  /* several processes may apply parts of one feed */

    /*
     * A write takes effect only if it is newer than the row's version. A delete leaves a tombstone,
     * a truncate removes only older rows, and partial key changes need the key change buffer.
     */
    bool versions_rows;
    /*
     * Every change, truncates included, is inserted as a new row. The table has no key, and its
     * columns must keep accepting the values of their former types.
     */
    bool appends_changes;
    bool snapshot_removes_rows; /* a whole snapshot removes the rows that it lacks */
    bool applies_sequences;

    bool shares_tables;     /* tables have no owner, and may hold rows of other writers */
    bool takes_over_tables; /* --replace: a table with foreign rows or another owner is claimed */
    bool follows_drops;     /* dropped tables and partitions lose their rows */
    bool runs_ddl;          /* false under --on-schema-change=stop: the operator runs all DDL */

    /* Receives the changes that the target rejects, during sink_run(); NULL if they stop it. */
    struct dead_letter_file *dead_letters;
};

/* Returns why the mode options contradict each other, or NULL if they do not. */
const char *apply_policy_find_conflict(const struct sink_options *options);
/* Returns the policy that `options` select. */
struct apply_policy apply_policy_select(const struct sink_options *options);

#endif
