/* The connection to the PostgreSQL target: its settings, savepoints and planner modes. */
#ifndef PGCDC_TARGET_POSTGRES_CONNECTION_H
#define PGCDC_TARGET_POSTGRES_CONNECTION_H

#include "base/buf.h"
#include "target/postgres/postgres.h"

struct target_connection {
    struct db *db;
    bool is_replica;      /* session_replication_role is replica: no trigger or rule fires */
    bool allows_triggers; /* --fire-triggers */
    bool allows_prefetch;
    char *origin;             /* the replication origin in use; NULL without --origin */
    char *set_durable_commit; /* the statement that makes a transaction's commit wait for disk */
    char *fencing_feed_id;    /* see fencing.h; NULL unless the input is a continuous stream */
    char *fencing_channel_id;
    unsigned lock_timeout_count; /* consecutive lock timeouts since the last commit */
    uint64_t transaction_number; /* increases when a transaction ends */
    int64_t restore_due_ms;      /* see suspension.h: 0 for at once, INT64_MAX if nothing waits */

    /* These describe the current transaction. */
    bool is_optimistic;          /* as in struct begin_options */
    bool has_pending_row_counts; /* a queued statement's row count has not been checked yet */
    bool holds_strong_lock;      /* it blocks the readers of a table until it ends */
};

/* Connects, and applies the session settings. Call connection_close() after a failure too. */
bool connection_open(struct target_connection *connection, const struct postgres_options *options,
                     struct error *err);
/* Does the same for another connection to the server of `first`. */
bool connection_open_second(struct target_connection *connection,
                            const struct target_connection *first,
                            const struct postgres_options *options, struct error *err);
/* Closes the connection, and frees its members. */
void connection_close(struct target_connection *connection);
/* Resets the state of the transaction that has just ended. */
void connection_end_transaction(struct target_connection *connection, bool is_committed);

/*
 * Queues settings for the planner. By default it is limited to index lookups and generic plans.
 * While `is_allowed`, it uses sequential scans and hash joins, for statements that run once.
 */
void connection_allow_scans(struct target_connection *connection, bool is_allowed);

/* Queues a savepoint, which connection_end_savepoint() ends. */
void connection_begin_savepoint(struct target_connection *connection);
/*
 * Waits for the queued statements, and releases the savepoint. If one of them failed or `err` is
 * already set, it rolls back to the savepoint and returns false. error_is_rejection() then holds
 * only if the transaction can continue.
 */
bool connection_end_savepoint(struct target_connection *connection, struct error *err);
/* Runs `sql`, which may be several statements, inside a savepoint. */
bool connection_run_in_savepoint(struct target_connection *connection, const char *sql,
                                 struct error *err);

/* Returns true if the server permanently rejected a statement, so another one may be worth a try.
 */
static inline bool error_is_rejection(const struct error *err)
{
    return err->status == STATUS_PERMANENT && err->sqlstate[0];
}

/* Appends `element`, or null if it is NULL, to an array parameter. `array` starts empty. */
void array_parameter_add(struct buf *array, const char *element);
/* Ends the array parameter, and returns its text. */
const char *array_parameter_finish(struct buf *array);

#endif
