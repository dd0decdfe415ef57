/* The guard decides which events are new to a sink, and which it must refuse. No I/O. */
#ifndef PGCDC_APPLY_GUARD_H
#define PGCDC_APPLY_GUARD_H

#include "apply/binder.h"
#include "apply/target.h"

/*
 * The checks of a run are deferred to its first new event, so that a replay changes nothing. They
 * start over when the listing changes or the ledger is reloaded.
 */
enum guard_phase {
    GUARD_PHASE_UNCHECKED,
    GUARD_PHASE_LISTED,    /* filters and source history are checked, and the listing is applied */
    GUARD_PHASE_STREAMING, /* the run is also known to leave no gap */
};

/* Other modules only read it. It is public because each row consults it. */
struct guard {
    const struct sink_options *options;
    const struct apply_policy *policy;
    struct ledger *ledger;
    bool can_copy_leaves; /* the target can replace the rows of one partition */
    bool is_stateless;
    bool has_row_versions; /* the target, or its readers, keep the row with the higher position */

    enum guard_phase phase;
    const struct start_event *start; /* of this run; zeroed for input without a `start` line */
    bool is_live;                    /* the producer is on the channel, so this is no replay */
    bool retains_rows; /* a filter drops deletes or truncates, so no snapshot removes a row */
    char *divergence;  /* the evidence for a refusal, which the session must store; or NULL */

    /* Private. */
    struct event *start_event;        /* owns `start`; NULL without a `start` line */
    struct event *tables_event;       /* the last one of this run; or NULL */
    struct event *saved_tables_event; /* may be the same */
    uint64_t stale_check_revision;    /* the ledger's revision when no table was stale */
};

/* Borrows all arguments. */
void guard_init(struct guard *guard, const struct target *target,
                const struct sink_options *options, struct ledger *ledger);
void guard_release(struct guard *guard);

/* Begins the run that the event `start` opens. */
void guard_start_run(struct guard *guard, const struct event *start, bool is_live);
/* Repeats the checks of the run at its next new event. Call it when the ledger is reloaded. */
void guard_restart_checks(struct guard *guard);
/* Applies --reset to the ledger. */
void guard_reset_ledger(struct guard *guard);

/* Returns the current listing of the run, which is empty without a `start` line. */
const struct table_listing *guard_get_listing(const struct guard *guard);
/* Makes the event `tables` the current listing. */
void guard_set_listing(struct guard *guard, const struct event *tables);
/* Saves the current listing, for a transaction that may be rolled back and repeated. */
void guard_save_listing(struct guard *guard);
/* Returns to the listing that guard_save_listing() saved. */
void guard_restore_listing(struct guard *guard);

/*
 * Makes the checks that precede the hello. Refuses a source that has diverged from the ledger's
 * history; a file from an older source is refused only later, if it has a new event.
 */
bool guard_check_source(struct guard *guard, struct error *err);
/* Makes the deferred checks of the run. Call it before each streamed event that is new. */
bool guard_check_run(struct guard *guard, struct error *err);

/* Returns true if the ledger's position shows that the sink has the transaction `commit_lsn`. */
static inline bool guard_is_applied(const struct guard *guard, lsn_t commit_lsn)
{
    return commit_lsn < guard->ledger->position && guard->policy->skips_by_feed_position;
}

/* Refuses such a change if the sink cannot have received it. `schema` is NULL for a message. */
bool guard_check_applied_change(struct guard *guard, const struct table_schema *schema,
                                lsn_t commit_lsn, struct error *err);
/* Decides on a new change. Sets the action, state, LSN range and is_replacing of `decision`. */
bool guard_classify_change(struct guard *guard, const struct table_schema *schema, lsn_t commit_lsn,
                           struct guard_decision *decision, struct error *err);
/* Processes a schema event with its own `lsn`. Sets *table if its schema may have changed. */
bool guard_process_schema(struct guard *guard, const struct table_schema *schema,
                          struct table_state **table, struct error *err);
/* Decides on a snapshot at its begin marker. The action is CHANGE_APPLY or CHANGE_SKIP_COVERED. */
bool guard_classify_snapshot(struct guard *guard, const struct table_schema *schema,
                             const struct snapshot_event *snapshot, struct guard_decision *decision,
                             struct error *err);
/* Refuses a snapshot if `received_count` contradicts the count in its `end` marker. */
bool guard_check_row_count(const struct guard *guard, const struct snapshot_event *end,
                           int64_t received_count, struct error *err);
/* Advances the ledger to `checkpoint`. Sets *is_new unless the sink is already beyond it. */
bool guard_process_checkpoint(struct guard *guard, const struct checkpoint_event *checkpoint,
                              bool *is_new, struct error *err);

/* Refuses the run if one of its tables is stale, unless the producer may still copy that table. */
bool guard_check_stale_tables(struct guard *guard, bool has_input_ended, struct error *err);
/* Sets `err` to the refusal of the stale `table`. Returns false. */
bool guard_refuse_stale_table(const struct guard *guard, const struct table_state *table,
                              struct error *err);

/* With row versions: returns true if a later truncate or snapshot has superseded `change`. */
bool guard_is_below_watermark(const struct table_state *table, const struct row_change *change);
/* Raises the low watermark of `table`, or of the truncated partition, to `truncate`. */
void guard_raise_watermark(struct guard *guard, struct table_state *table,
                           const struct row_change *truncate);

#endif
