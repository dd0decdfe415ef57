/* The state of a stream's run, and the functions that the stream*.c files share. */
#ifndef PGCDC_CAPTURE_STREAM_STREAM_STATE_H
#define PGCDC_CAPTURE_STREAM_STREAM_STATE_H

#include "capture/stream/catchup.h"
#include "capture/stream/history_check.h"
#include "capture/stream/message_handler.h"
#include "capture/stream/publication_monitor.h"
#include "capture/stream/snapshot_scheduler.h"
#include "capture/stream/stream_copies.h"
#include "capture/stream/temporary_slot.h"

struct stream {
    struct stream_options *options;
    struct writer *writer;
    struct event_output output;
    struct output_file *file; /* NULL without -f */
    struct source *source;
    struct sinks *sinks;
    struct temporary_slot temporary_slot;
    struct catchup catchup;
    struct catalog_cache *catalog_cache;
    struct relation_cache *relation_cache;
    struct reselector *reselector;
    struct publication_monitor *publication_monitor;
    struct snapshot_scheduler *snapshot_scheduler;
    struct history_checker *history_checker;
    struct backfill_hooks *backfill_hooks;
    struct backfill *backfill; /* borrowed from the hooks; NULL until the first connection */
    struct stream_copies copies;
    struct commit_log commit_log;
    struct message_handler handler;

    /* The current connection. */
    struct event *start; /* without a listing and wal_end; NULL until the first connection */
    lsn_t wal_end;       /* once the slot was acquired */
    bool is_standby;
    bool is_reconnected;
    bool had_usable_slot; /* a permanent one, when the connection was opened */
    struct wal_source walsender;
    struct wal_source sql_decoder;
    bool is_walsender_behind; /* the catch-up has read past what the walsender is sending */
    struct replication_frame frame;

    bool is_waiting_for_slot; /* as a standby */
    bool is_slot_recreated;
    lsn_t stop_lsn; /* where a finite run ends; else LSN_NONE */
    int stop_lsn_extension_count;
    uint64_t boundary_offset; /* of the output, after the last complete transaction */
    int64_t last_checkpoint_ms;
    int64_t next_maintenance_ms;
    uint64_t dropped_tables_revision;
    struct error callback_error;  /* the periodic callback returns it until the next connection */
    int64_t shutdown_deadline_ms; /* 0 until the run has failed or received a signal */
};

static inline lsn_t stream_get_position(const struct stream *stream)
{
    return message_handler_get_position(&stream->handler);
}

static inline bool stream_is_in_transaction(const struct stream *stream)
{
    return message_handler_is_in_transaction(&stream->handler);
}

static inline lsn_t stream_get_file_position(const struct stream *stream)
{
    return stream->file ? output_file_get_ledger(stream->file)->position : LSN_NONE;
}

/* Returns the position of the last checkpoint, also of an earlier run's file; or LSN_NONE. */
static inline lsn_t stream_get_output_position(const struct stream *stream)
{
    return lsn_max(stream->output.position, stream_get_file_position(stream));
}

/* stream_connect.c */

/* Returns a `start` event for what follows the last checkpoint. Valid until a catalog refresh. */
struct event stream_make_start_event(struct stream *stream);
/* Adds the result of stream_make_start_event() to the output. */
void stream_add_start_event(struct stream *stream);
/* Sets the end of a finite run. For --once, that is after all that has been committed by now. */
bool stream_update_stop_lsn(struct stream *stream, struct error *err);
/* Connects, acquires the slot and writes `start`. */
bool stream_open_connection(struct stream *stream, struct error *err);

/* stream_checkpoint.c */

/* Returns true if the output has complete transactions or events after its last checkpoint. */
bool stream_has_uncheckpointed_output(const struct stream *stream);
/* Adds a checkpoint after the last complete transaction, without flushing the output. */
void stream_add_checkpoint(struct stream *stream, bool is_awaited);
/* Adds a checkpoint, and flushes the output. */
bool stream_write_checkpoint(struct stream *stream, struct error *err);
/* Writes a checkpoint if stream_has_uncheckpointed_output(). */
bool stream_write_checkpoint_if_needed(struct stream *stream, struct error *err);
/* Writes the buffer, with a checkpoint after its last complete transaction. */
bool stream_flush_output(struct stream *stream, struct error *err);
/* Returns true if the output file is large or old enough, and once for each SIGHUP. */
bool stream_is_rotation_due(const struct stream *stream);
/* Ends the output file and begins the next. Call it directly after a checkpoint. */
bool stream_rotate_file(struct stream *stream, struct error *err);
/* Keeps the complete transactions, and discards the rest as far as the output allows. */
bool stream_discard_incomplete_output(struct stream *stream, bool will_reconnect,
                                      struct error *err);

/* stream_boundary.c */

/* Runs whenever no transaction is open. It usually does nothing but read the clock. */
bool stream_handle_transaction_boundary(struct stream *stream, struct error *err);

/* Returns true while a backfill or a copy keeps a finite run from ending. */
bool stream_is_busy(const struct stream *stream);
/* Returns how long the stream may wait for input between transactions, or WAIT_FOREVER. */
int64_t stream_get_timeout_ms(const struct stream *stream);

/* stream_loop.c */

/* Copies the tables that are due, streams the changes, and ends the output of a finite run. */
bool stream_read_changes(struct stream *stream, struct error *err);

#endif
