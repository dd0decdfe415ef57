/*
 * The transactions that the slot has produced, before any selection of tables or origins.
 * Checkpoints carry them, so that a sink can detect a restored source; see state/divergence.h.
 */
#ifndef PGCDC_CAPTURE_STREAM_COMMIT_LOG_H
#define PGCDC_CAPTURE_STREAM_COMMIT_LOG_H

#include "pg/pgoutput.h"
#include "state/divergence.h"

enum { COMMIT_LOG_MAX_LIST_SIZE = 4096 };

/* The members are private. A zeroed log is ready for commit_log_reset(). */
struct commit_log {
    lsn_t start_lsn;
    struct commit_id open_transaction;
    bool has_changes;             /* in that transaction; PostgreSQL 14 also sends empty ones */
    struct commit_id last_commit; /* zeroed if there was none since start_lsn */

    struct commit_range list; /* the transactions since the last checkpoint */
    size_t list_capacity;
    lsn_t list_end_lsn; /* a list is kept only if it begins below this */
};

/* Empties the log, for a stream from `start_lsn`. It lists the transactions below `list_end_lsn`.
 */
void commit_log_reset(struct commit_log *log, lsn_t start_lsn, lsn_t list_end_lsn);
void commit_log_release(struct commit_log *log);
/* Adds the open transaction. Only commit_log_add_message() calls it. */
void commit_log_add_commit(struct commit_log *log);

/* Records `message`. Ignores a transaction that commits below `position`, which is a repeat. */
static inline void commit_log_add_message(struct commit_log *log,
                                          const struct pgoutput_message *message, lsn_t position)
{
    if (message->kind == PGOUTPUT_BEGIN) {
        log->open_transaction = (struct commit_id){message->lsn, message->xid, message->commit_ms};
        log->has_changes = false;
    } else if (message->kind == PGOUTPUT_COMMIT) {
        if (log->has_changes && log->open_transaction.lsn >= position)
            commit_log_add_commit(log);
    } else if (message->kind != PGOUTPUT_ORIGIN && message->kind != PGOUTPUT_RELATION &&
               message->kind != PGOUTPUT_TYPE) {
        log->has_changes = true;
    }
}

/* Returns true if the list is long enough to need a checkpoint. */
static inline bool commit_log_is_full(const struct commit_log *log)
{
    return log->list.count >= COMMIT_LOG_MAX_LIST_SIZE;
}

/* Returns true if the log is still listing transactions. */
static inline bool commit_log_is_listing(const struct commit_log *log)
{
    return log->list.from < log->list_end_lsn;
}

/* Stops the listing at `lsn`, if that is earlier than planned. */
void commit_log_limit_listing(struct commit_log *log, lsn_t lsn);
/* Ends the list at `lsn` and begins the next. The result is valid until the next message. */
struct commit_range commit_log_finish_list(struct commit_log *log, lsn_t lsn);
/* Sets the members of `checkpoint` that identify transactions, and begins the next list. */
void commit_log_fill_checkpoint(struct commit_log *log, struct checkpoint_event *checkpoint);

#endif
