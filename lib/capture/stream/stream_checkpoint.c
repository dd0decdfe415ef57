/* Writes the checkpoints of the stream, and rotates its output file. */
#include "base/invariant.h"
#include "base/wait.h"
#include "capture/stream/stream_state.h"

bool stream_has_uncheckpointed_output(const struct stream *stream)
{
    return stream->boundary_offset > stream->output.checkpoint_offset ||
           message_handler_get_requested_lsn(&stream->handler) > stream->output.position;
}

/* Stops listing transactions beyond what the sinks had when they sent their hellos. */
static void limit_commit_listing(struct stream *stream)
{
    lsn_t highest_lsn;

    /* After a reconnection the hellos are outdated. */
    if (commit_log_is_listing(&stream->commit_log) && !stream->is_reconnected &&
        sinks_get_highest_hello_lsn(stream->sinks, &highest_lsn))
        commit_log_limit_listing(&stream->commit_log, highest_lsn);
}

void stream_add_checkpoint(struct stream *stream, bool is_awaited)
{
    struct checkpoint_event checkpoint = {.lsn = stream_get_position(stream),
                                          .is_awaited = is_awaited};
    size_t open_transaction_size =
        stream_is_in_transaction(stream)
            ? event_output_get_offset(&stream->output) - stream->boundary_offset
            : 0;

    ASSERT(open_transaction_size <= stream->output.buffer.len);
    backfill_fill_checkpoint(stream->backfill, &checkpoint);
    stream_list_copies(stream, &checkpoint);
    if (stream->options->slot) {
        limit_commit_listing(stream);
        commit_log_fill_checkpoint(&stream->commit_log, &checkpoint);
    }
    event_output_add_checkpoint(&stream->output, &checkpoint, open_transaction_size);
    stream->boundary_offset = stream->output.checkpoint_offset;
    stream->last_checkpoint_ms = clock_get_monotonic_ms();
}

bool stream_write_checkpoint(struct stream *stream, struct error *err)
{
    stream_add_checkpoint(stream, false);
    return event_output_flush(&stream->output, err);
}

bool stream_write_checkpoint_if_needed(struct stream *stream, struct error *err)
{
    return !stream_has_uncheckpointed_output(stream) || stream_write_checkpoint(stream, err);
}

bool stream_flush_output(struct stream *stream, struct error *err)
{
    if (stream_has_uncheckpointed_output(stream))
        stream_add_checkpoint(stream, false);
    return event_output_flush(&stream->output, err);
}

bool stream_is_rotation_due(const struct stream *stream)
{
    return stream->file && (output_file_needs_rotation(stream->file) || signals_consume_hangup());
}

bool stream_rotate_file(struct stream *stream, struct error *err)
{
    event_output_add_event(&stream->output, &(struct event){.kind = EVENT_END});
    relation_cache_invalidate_all(stream->relation_cache);
    if (!event_output_flush(&stream->output, err))
        return false;

    struct event event = stream_make_start_event(stream);

    backfill_observe_event(stream->backfill, &event);
    copy_set_observe_event(&stream->copies.set, &event);

    bool ok = output_file_rotate(stream->file, &event.start, err);

    event_output_retain_lines(&stream->output);
    stream->boundary_offset = stream->output.checkpoint_offset;
    return ok;
}

bool stream_discard_incomplete_output(struct stream *stream, bool will_reconnect, struct error *err)
{
    if (!stream->start || !event_output_is_open(&stream->output))
        return true;
    if (stream_has_uncheckpointed_output(stream))
        stream_add_checkpoint(stream, false);
    message_handler_abort_transaction(&stream->handler);

    bool is_discarded = event_output_discard_uncommitted(&stream->output);

    if (stream->file) {
        output_file_observe_discard(stream->file);
        return event_output_flush(&stream->output, err) &&
               output_file_truncate_uncommitted(stream->file, err);
    }
    /* A `start` event makes a sink roll back, so that it holds no locks during the outage. */
    if (!is_discarded && will_reconnect)
        stream_add_start_event(stream);
    return event_output_flush(&stream->output, err);
}
