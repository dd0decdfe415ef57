/* The read loop of the stream, from its `start` event to the end of a finite run. */
#include "base/metrics/metrics.h"
#include "base/wait.h"
#include "capture/stream/stream_state.h"

enum {
    FRAMES_PER_YIELD = 1024,
    /* A source with constant DDL must not keep --once from ending. */
    MAX_STOP_LSN_EXTENSIONS = 3,
};

static bool has_reached_stop_lsn(const struct stream *stream)
{
    lsn_t position = stream_get_position(stream);

    return stream->stop_lsn && !stream_is_in_transaction(stream) && position >= stream->stop_lsn &&
           (position == stream->options->end_lsn || !stream_is_busy(stream));
}

static const struct wal_source *get_wal_source(const struct stream *stream)
{
    return catchup_is_active(&stream->catchup) ? &stream->sql_decoder : &stream->walsender;
}

/* Moves the walsender to the stream's position, which the catch-up has advanced. */
static bool restart_walsender(struct stream *stream, struct error *err)
{
    if (!stream_flush_output(stream, err) ||
        !source_restart_replication(stream->source, stream_get_position(stream), err))
        return false;
    source_release_sql_db(stream->source);
    stream->is_walsender_behind = false;
    return true;
}

/* Reads the next frame from the current WAL source without blocking. */
static bool read_frame(struct stream *stream, struct error *err)
{
    const struct wal_source *wal = get_wal_source(stream);
    struct replication_frame *frame = &stream->frame;
    bool is_catching_up = catchup_is_active(&stream->catchup);
    /* During the catch-up, a keepalive frame is the end of a range. */
    bool needs_restart = is_catching_up ? frame->kind == FRAME_KEEPALIVE &&
                                              catchup_consume_restart_request(&stream->catchup)
                                        : stream->is_walsender_behind;

    if ((needs_restart && !restart_walsender(stream, err)) ||
        !wal->ops->read_frame(wal->context, stream_is_in_transaction(stream), frame, err))
        return false;
    if (frame->kind == FRAME_DATA) {
        stream->is_walsender_behind = is_catching_up;
        catchup_record_message(&stream->catchup, frame->data.len);
    }
    return true;
}

static bool handle_frame(struct stream *stream, struct error *err)
{
    const struct replication_frame *frame = &stream->frame;

    if (frame->kind == FRAME_KEEPALIVE)
        message_handler_advance_position(&stream->handler, frame->lsn);
    else if (!message_handler_handle_message(&stream->handler, frame->lsn, frame->data, err))
        return false;
    return (stream_is_in_transaction(stream) || stream_handle_transaction_boundary(stream, err)) &&
           (stream->output.buffer.len < EVENT_OUTPUT_BLOCK_SIZE ||
            stream_flush_output(stream, err));
}

/* Returns true if the WAL source has slept so that more messages can accumulate. */
static bool delay_read(const struct stream *stream, int64_t lag_ms, int64_t frame_count)
{
    const struct wal_source *wal = get_wal_source(stream);
    struct wal_read_statistics statistics = {lag_ms, frame_count,
                                             catchup_get_mean_message_size(&stream->catchup)};

    return wal->ops->delay_read(wal->context, &statistics);
}

/* Writes the complete transactions, and waits for the WAL source, a sink or the backfill's timer.
 */
static bool wait_for_input(struct stream *stream, struct error *err)
{
    bool is_at_boundary = !stream_is_in_transaction(stream);
    int socket;

    if ((is_at_boundary && !stream_handle_transaction_boundary(stream, err)) ||
        !stream_write_checkpoint_if_needed(stream, err))
        return false;

    const struct wal_source *wal = get_wal_source(stream);
    int64_t timeout_ms = is_at_boundary && !catchup_is_active(&stream->catchup)
                             ? stream_get_timeout_ms(stream)
                             : WAIT_FOREVER;

    if (is_at_boundary)
        metrics_set_idle();
    return wal->ops->prepare_wait(wal->context, stream->stop_lsn && is_at_boundary, &socket, err) &&
           sinks_wait_for_input(stream->sinks, socket, timeout_ms, err);
}

static bool read_until_stop_lsn(struct stream *stream, struct error *err)
{
    const struct replication_frame *frame = &stream->frame;
    int64_t lag_ms = 0;

    if (!stream_handle_transaction_boundary(stream, err))
        return false;
    for (int64_t frame_count = 1; !has_reached_stop_lsn(stream); frame_count++) {
        if (!read_frame(stream, err) || (frame_count % FRAMES_PER_YIELD == 0 && !wait_yield(err)))
            return false;
        if (frame->kind == FRAME_NONE) {
            if (!delay_read(stream, lag_ms, frame_count) && !wait_for_input(stream, err))
                return false;
        } else if (!handle_frame(stream, err)) {
            return false;
        }
        lag_ms = frame->kind == FRAME_DATA
                     ? frame->sent_ms - message_handler_get_commit_time_ms(&stream->handler)
                     : 0;
    }
    return stream_handle_transaction_boundary(stream, err);
}

/* Writes the last checkpoint of a finite run. Sets *has_more_work if DDL or a sink extends it. */
static bool try_finish_run(struct stream *stream, bool *has_more_work, struct error *err)
{
    bool needs_hellos = snapshot_scheduler_needs_hellos(stream->snapshot_scheduler);

    *has_more_work = catalog_cache_has_pending_schemas(stream->catalog_cache) &&
                     stream->options->once &&
                     stream->stop_lsn_extension_count++ < MAX_STOP_LSN_EXTENSIONS;
    if (*has_more_work)
        return stream_update_stop_lsn(stream, err);
    /* A hello may list a backfill that an earlier run has begun. */
    if (!backfill_hooks_is_resumed(stream->backfill_hooks) &&
        !(sinks_wait_briefly_for_hellos(stream->sinks, err) &&
          stream_handle_transaction_boundary(stream, err)))
        return false;
    *has_more_work = !has_reached_stop_lsn(stream);
    if (*has_more_work)
        return true;
    stream_add_checkpoint(stream, needs_hellos && sinks_get_channel_id(stream->sinks));
    if (!event_output_flush(&stream->output, err))
        return false;
    /* The last ack may report a stale table. */
    return !needs_hellos || (sinks_wait_for_acks(stream->sinks, err) &&
                             stream_copy_due_tables(stream, has_more_work, err));
}

bool stream_read_changes(struct stream *stream, struct error *err)
{
    bool has_more_work = stream->output.state != EVENT_OUTPUT_ENDED;
    bool has_copied;

    metrics_set_phase(STAGE_STREAMING);
    /* The snapshots precede the first position, at which a sink would detect their gap. */
    if (has_more_work && snapshot_scheduler_needs_hellos(stream->snapshot_scheduler) &&
        !sinks_wait_for_hellos(stream->sinks, err))
        return false;
    if (has_more_work && !stream_copy_due_tables(stream, &has_copied, err))
        return false;
    stream->next_maintenance_ms = 0;
    while (has_more_work)
        if (!read_until_stop_lsn(stream, err) ||
            (has_reached_stop_lsn(stream) && !try_finish_run(stream, &has_more_work, err)))
            return false;
    return sinks_finish_output(stream->sinks, err) &&
           backfill_hooks_run_step(stream->backfill_hooks, stream_get_position(stream), err);
}
