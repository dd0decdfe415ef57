/* Turns pgoutput messages from any WAL source into events, and tracks the stream's position. */
#ifndef PGCDC_CAPTURE_STREAM_MESSAGE_HANDLER_H
#define PGCDC_CAPTURE_STREAM_MESSAGE_HANDLER_H

#include "capture/copy/copy_job.h"
#include "capture/stream/backfill_hooks.h"
#include "capture/stream/commit_log.h"
#include "capture/stream/reselect.h"

/* The modules that the handler uses. All are borrowed. */
struct message_handler_context {
    const struct stream_options *options;
    struct source *source;
    struct writer *writer;
    struct event_output *output;
    struct output_file *file; /* NULL without -f */
    struct relation_cache *relation_cache;
    struct reselector *reselector;
    struct commit_log *commit_log;
    struct backfill_hooks *backfill_hooks;
    struct copy_set *copies;
};

enum stream_transaction_state {
    STREAM_TRANSACTION_NONE, /* also during a transaction that commits beyond --endpos */
    STREAM_TRANSACTION_OPEN,
    STREAM_TRANSACTION_SKIPPED, /* open, but already in the output or from a skipped origin */
};

/* The members are private. The struct is visible for the inline functions on the per-row path. */
struct message_handler {
    struct message_handler_context context;
    struct backfill *backfill;

    lsn_t position;
    lsn_t requested_checkpoint_lsn;
    enum stream_transaction_state state;
    struct change_source last_change;
    int64_t change_count;                 /* in the open transaction */
    struct output_table **changed_tables; /* in that transaction; only with --transactions */
    size_t changed_table_count;
    size_t changed_table_capacity;

    struct pgoutput_message message;
    struct cell *cells; /* the old row, then the new one */
    size_t cell_capacity;

    bool has_untrusted_emitter; /* cached until next_emitter_check_ms */
    int64_t next_emitter_check_ms;
    bool has_logged_oversized_message;
};

/* Initializes `handler` with a copy of `context`. */
void message_handler_init(struct message_handler *handler,
                          const struct message_handler_context *context);
void message_handler_release(struct message_handler *handler);

/* Starts at `position` on a new connection. `backfill` observes the rows, and is borrowed. */
void message_handler_start(struct message_handler *handler, lsn_t position,
                           struct backfill *backfill);
/* Abandons the open transaction, whose remaining messages will not arrive. */
void message_handler_abort_transaction(struct message_handler *handler);
/* Handles the pgoutput message `bytes`. `lsn` is the position of its change in the WAL. */
bool message_handler_handle_message(struct message_handler *handler, lsn_t lsn, struct span bytes,
                                    struct error *err);
/* Records that the server has sent every transaction that commits before `lsn`. */
void message_handler_advance_position(struct message_handler *handler, lsn_t lsn);

/* Returns the position: the output has every transaction with a commit_lsn below it. */
static inline lsn_t message_handler_get_position(const struct message_handler *handler)
{
    return handler->position;
}

/* Returns the LSN of the last CHECKPOINT_MESSAGE_PREFIX message, or LSN_NONE. */
static inline lsn_t message_handler_get_requested_lsn(const struct message_handler *handler)
{
    return lsn_min(handler->requested_checkpoint_lsn, handler->position);
}

/* Returns true between a transaction's Begin and Commit messages. */
static inline bool message_handler_is_in_transaction(const struct message_handler *handler)
{
    return handler->state != STREAM_TRANSACTION_NONE;
}

/* Returns the commit time of the open or the last transaction. */
static inline int64_t message_handler_get_commit_time_ms(const struct message_handler *handler)
{
    return handler->last_change.ts_ms;
}

#endif
