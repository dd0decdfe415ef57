/*
 * The interface between the apply engine and a target. sink_run() reads the input, guards it, forms
 * batches and acknowledges them; a target only stores rows and the records of the feed's ledger.
 *
 * A transaction is: begin, load; any table operations; audit, prepare_commit, store, commit. After
 * a failure, the next call is rollback. All calls come from one thread. An operation that names a
 * capability is called only if the target declares it; all others are required.
 */
#ifndef PGCDC_APPLY_TARGET_H
#define PGCDC_APPLY_TARGET_H

#include "apply/row_change.h"
#include "model/channel_message.h"

struct target;

struct feed {
    char *id; /* unique on a target; any text */
    /* After pg_upgrade, the feed's other id; else NULL. A target with one ledger accepts either. */
    char *alternate_id;
    /* From the last `start` line. All are empty for input without one; the slot may always be. */
    char *system_id;
    char *database;
    char *slot;
    int64_t timeline;
};

struct begin_options {
    const struct feed *feed; /* valid until the next begin() */
    bool
        must_reload; /* the engine has no ledger, as for a new feed: load() must return all of it */
    /*
     * The transaction is small, and its row changes stay valid until the commit. The target may
     * assume that the ledger is unchanged, defer all work to the commit, and fail spuriously: the
     * engine then repeats the transaction without this flag. Never set with `must_reload`.
     */
    bool is_optimistic;
};

/* A running stream that has acquired the slot of a feed, and so replaces every earlier one. */
struct takeover {
    const char *feed_id;
    const char *channel_id;
    bool is_continuous; /* a later stream's sink may displace this one in turn */
};

struct transaction_ops {
    /*
     * Optional: breaks the locks that the sink of an earlier continuous stream holds, now or in the
     * next begin(). It is called outside a transaction, before the first one of such a stream.
     */
    bool (*take_over)(struct target *target, const struct takeover *takeover, struct error *err);
    /* Starts a transaction, and waits for the feed's lock. */
    bool (*begin)(struct target *target, const struct begin_options *options, struct error *err);
    /* defers_writes: completes deferred work that may still change a table's state. */
    bool (*prepare_commit)(struct target *target, struct error *err);
    /* Commits the rows and the ledger update together. Other processes see them afterwards. */
    bool (*commit)(struct target *target, struct error *err);
    /* Is safe without a transaction. The engine then closes every table, and reloads the ledger. */
    void (*rollback)(struct target *target);
    /*
     * defers_sync: makes every commit so far durable, also an earlier process's. It is called
     * between transactions, and before a `hello` directly after load(), where it must keep the
     * lock.
     */
    bool (*sync)(struct target *target, struct error *err);
    /* supports_row_versions: makes the final checks after a complete input, outside a transaction.
     */
    bool (*finish)(struct target *target, struct error *err);
};

/*
 * A ledger is stored as opaque records: a head, and one record for each table. The engine passes
 * this struct zeroed to load(), which fills it with the functions below.
 */
struct stored_ledger {
    struct buf head; /* stays empty if no ledger is stored, or if all of it is unchanged */
    lsn_t position;  /* set only with stores_position_separately */
    /* Stays false if the table records are as this process last loaded or committed them. */
    bool has_tables;
    struct buf tables; /* private */
};

/* Sets the head record, which it copies. */
void stored_ledger_set_head(struct stored_ledger *stored, struct span record);
/* Appends a copy of a table record. The caller sets has_tables, also if there are no records. */
void stored_ledger_add_table(struct stored_ledger *stored, struct span record);

struct table_record {
    int64_t id;       /* table_state.id: from 1, and never reused */
    size_t index;     /* in the order of load(), then of creation */
    const char *text; /* a JSON object on one line */
};

/* What a commit stores of the ledger. It is valid until commit() or rollback() returns. */
struct ledger_update {
    const struct feed *feed;
    const char *head;     /* a JSON object on one line */
    bool is_head_changed; /* since the last load or commit; true for a new ledger */
    lsn_t position;
    const struct table_record *changed_tables; /* the new and changed records, by ascending index */
    size_t changed_table_count;
    size_t table_count;   /* of the whole ledger */
    bool has_checkpoint;  /* the transaction contains a new checkpoint */
    int64_t heartbeat_ms; /* that checkpoint's ts_ms, or 0 */
};

/* A list of strings that it owns. A zeroed list is empty. */
struct feed_id_list {
    char **ids;
    size_t count;
    size_t capacity;
};

/* Appends a copy of `id`. */
void feed_id_list_append(struct feed_id_list *list, const char *id);

struct state_ops {
    /* Reads the feed's ledger, directly after begin() and with the same `options`. */
    bool (*load)(struct target *target, const struct begin_options *options,
                 struct stored_ledger *stored, struct error *err);
    /* Adds `update` to the transaction. commit() follows directly. */
    bool (*store)(struct target *target, const struct ledger_update *update, struct error *err);
    /* supports_row_versions: lists the ids of all feeds in order, outside a transaction. */
    bool (*list_feeds)(struct target *target, struct feed_id_list *feeds, struct error *err);
    /*
     * detects_drift: marks stale each table of `ledger` that others have dropped, replaced or
     * altered on the target. It is called before each commit once the input has reached the
     * source's current catalog, so the target must limit its own rate.
     */
    bool (*audit)(struct target *target, struct ledger *ledger, struct error *err);
};

/* What the target has under a table's name. */
struct table_status {
    bool needs_is_empty; /* input: the caller reads `is_empty` */
    bool exists;
    bool is_empty;
    bool is_source; /* it is the source table itself */
    char *owner;    /* the id of the feed that claimed the name, or NULL; the caller frees it */
};

/* What open() must change, relative to the table's stored state. */
struct table_transition {
    const struct table_schema *old_schema; /* NULL if the table is new; may equal table->schema */
    struct table_name old_name;            /* differs after a rename; unset if the table is new */
    bool must_claim; /* record the feed as its owner; a former owner must then reload its ledger */
    bool is_replacing; /* a snapshot will replace all rows, so their values need no migration */
    bool is_copying;   /* a whole snapshot follows, be it replacing, merging or appending */
};

struct table_ops {
    /* tracks_owners: fills `status`. Only the schema, name, label and state of `table` are set. */
    bool (*inspect)(struct target *target, const struct target_table *table,
                    struct table_status *status, struct error *err);
    /*
     * Creates, renames or migrates the table as needed, and prepares to write it. It is called
     * again, with no changes pending, when the name or schema changes. The target's notes in
     * table->state are stored if the table is new or changed.
     */
    bool (*open)(struct target *target, struct target_table *table,
                 const struct table_transition *transition, struct error *err);
    /* Frees table->driver_data, which may be NULL. It is also called after a failed open(). */
    void (*close)(struct target *target, struct target_table *table);

    /*
     * Writes a batch, which is valid during the call. An insert of an existing key and a complete
     * update of a missing row are upserts. A delete of a missing row does nothing.
     */
    bool (*write)(struct target *target, const struct change_batch *batch, struct error *err);
    /*
     * truncates_tables: empties the tables of one TRUNCATE statement; if the policy versions rows,
     * of the rows older than each `position`. A truncate with a `scope` comes alone: the target
     * removes those rows or sets *is_unsupported. Without the capability, and if the policy
     * appends changes, truncates come in batches.
     */
    bool (*truncate)(struct target *target, struct row_change *const *truncates, size_t count,
                     bool *is_unsupported, struct error *err);
    /*
     * replaces_rows: between these two calls, batches hold only this table's `r` rows, and after
     * them the table holds no others. `marker` is the snapshot event. They are not called if the
     * policy adds metadata columns.
     */
    bool (*begin_replace)(struct target *target, struct target_table *table,
                          const struct event *marker, struct error *err);
    bool (*end_replace)(struct target *target, struct target_table *table,
                        const struct event *marker, struct error *err);
    /* supports_row_versions: deletes the table's tombstones whose commit_lsn is below `lsn`. */
    bool (*purge_tombstones)(struct target *target, struct target_table *table, lsn_t lsn,
                             struct error *err);
    /* sets_sequences: applies a `sequence` event to the target's sequence `name`. */
    bool (*set_sequence)(struct target *target, struct table_name name, const struct event *event,
                         struct error *err);
    /* accepts_markers: receives each new snapshot, begin and commit event, in order with batches.
     */
    bool (*write_marker)(struct target *target, const struct event *marker, struct error *err);
    /*
     * describes_tables: returns the columns of the target's own table `name`, as a result of
     * table_description_copy(), or NULL on failure. The engine sets the names in it.
     */
    struct table_description *(*describe)(struct target *target, struct table_name name,
                                          struct error *err);
};

/*
 * A chunked copy (state/table_copy.h) spans many transactions, and the table's old rows should stay
 * visible until it is complete. A target either receives it in place and removes the other rows at
 * its end, or has the engine write it to a staging table and merges that.
 *
 * The calls are: open() with is_replacing, begin(), any batches, finish() until it is done, end().
 * The state is table->state->copy, which commits with the rows; another process may continue it.
 * They are not made if the policy adds metadata columns or removes no rows.
 */
struct copy_ops {
    /*
     * Begins a copy. It may set is_staged and target_notes, and clears is_replacing if finish() and
     * end() have nothing to do. `is_first_copy` says that the feed's first run began with
     * this table, so that the copy's speed matters more than the lag of other tables.
     */
    bool (*begin)(struct target *target, struct target_table *table, bool is_first_copy,
                  struct error *err);
    /*
     * Optional: returns true if begin() can stage the copy of the partition with the rows `scope`.
     * Then copy.leaves is set, and finish() replaces only those. Otherwise it is truncated first.
     */
    bool (*can_stage_partition)(const struct target_table *table,
                                const struct row_predicate *scope);
    /*
     * With is_staged: prepares to write `staging`, as table_ops.open() does. write() and close()
     * then receive it like any table. If its rows are lost, it sets staging->resync_reason.
     */
    bool (*open_staging)(struct target *target, struct target_table *staging, struct error *err);
    /*
     * Works towards `table` holding only the copy's rows, for about COPY_STEP_MS at most, or polls
     * background work. It is called in transactions that write nothing before it, until it sets
     * *is_done. It may keep its state in *task, which starts as NULL. If it leaves that NULL, and
     * after a rollback or a crash, it starts again. With is_staged, the result is the staging table
     * as it was when *task was NULL: the engine applies the later changes to `table` afterwards.
     */
    bool (*finish)(struct target *target, struct target_table *table, void **task, bool *is_done,
                   struct error *err);
    /* Cancels and frees a task. It is required if finish() sets one. */
    void (*free_task)(struct target *target, void *task);
    /* Optional: removes what is stored for the finished or abandoned copy `copy_id`. The table may
     * be closed.
     */
    bool (*end)(struct target *target, const struct table_state *state, int64_t copy_id,
                struct error *err);
};

enum { COPY_STEP_MS = 400 };

struct target_capabilities {
    /* Each of these enables the operations that name it. */
    bool defers_writes;
    bool defers_sync; /* otherwise a commit is durable at once */
    bool supports_row_versions;
    bool detects_drift;
    bool tracks_owners;
    bool truncates_tables;
    bool evaluates_predicates; /* truncate() supports every scope that has a predicate */
    bool replaces_rows;
    bool sets_sequences;
    bool accepts_markers;
    bool describes_tables;

    bool
        accepts_chunked_copies; /* else the stream pauses for each copy, which is one transaction */
    bool accepts_messages;      /* batches include `m` changes */
    bool accepts_references;    /* it passes lines on whole, so they may have claim checks */
    bool splits_key_changes;    /* a key change comes as its delete and its insert */
    bool is_volatile;           /* a restart can erase it, ledger included, so that it looks new */
    bool is_stateless;          /* it keeps no ledger between runs, so no table becomes stale */
    bool has_versioned_readers; /* its readers keep the row with the higher position */

    bool stores_position_separately; /* the head record omits the position */
    bool stores_feed_id_in_head;     /* the head record includes the feed's id */
};

/* A target embeds this struct as its first member. */
struct target {
    const struct transaction_ops *transaction_ops;
    const struct state_ops *state_ops;
    const struct table_ops *table_ops;
    /* If it is NULL, a chunked copy first removes all rows, as an empty snapshot does. */
    const struct copy_ops *copy_ops;
    struct target_capabilities capabilities;
    struct apply_policy policy; /* from apply_policy_select() */
    int64_t sync_interval_ms;   /* the longest delay from a commit to sync(); 0 for the default */
    bool is_sync_requested;     /* set by commit() to have sync() called at once */
    size_t max_open_tables;     /* for transaction_limit_find_end(); the target may update it */
    int64_t default_batch_size; /* if not 0, it replaces the default of --batch-size */
};

/*
 * Applies the input to `target` until it ends. The caller has called signals_catch(). Afterwards it
 * releases the target, and passes the result to cli_finish().
 */
bool sink_run(struct target *target, const struct sink_options *options, struct error *err);

#endif
