/* Does between transactions what cannot be done inside one: checkpoints, copies and DDL. */
#include "base/invariant.h"
#include "base/wait.h"
#include "capture/stream/dropped_tables.h"
#include "capture/stream/stream_state.h"

enum {
    /* The longest wait of changes for a checkpoint while there is always more input. */
    BUSY_CHECKPOINT_INTERVAL_MS = 200,
    /* The longest wait for a checkpoint when the position advances without changes. */
    IDLE_CHECKPOINT_INTERVAL_MS = 2000,
    MAINTENANCE_INTERVAL_MS = PERIODIC_CALLBACK_INTERVAL_MS / 2,
};

static bool is_checkpoint_due(const struct stream *stream, int64_t now_ms)
{
    int64_t elapsed_ms = now_ms - stream->last_checkpoint_ms;
    int64_t heartbeat_ms = stream->options->heartbeat_ms;

    return (stream_has_uncheckpointed_output(stream) &&
            elapsed_ms >= BUSY_CHECKPOINT_INTERVAL_MS) ||
           (stream_get_position(stream) > stream->output.position &&
            elapsed_ms >= IDLE_CHECKPOINT_INTERVAL_MS) ||
           (heartbeat_ms && elapsed_ms >= heartbeat_ms);
}

static void add_checkpoint_at_boundary(void *context)
{
    stream_add_checkpoint(context, false);
}

/* Adds the standalone `schema` events that are due, and records the offset of the boundary. */
static void mark_transaction_boundary(struct stream *stream)
{
    if (catalog_cache_write_pending_schemas(stream->catalog_cache, stream_get_position(stream),
                                            add_checkpoint_at_boundary, stream))
        relation_cache_invalidate_all(stream->relation_cache);
    stream->boundary_offset = event_output_get_offset(&stream->output);
}

/* Does the boundary work that is too expensive for every transaction. */
static bool run_maintenance(struct stream *stream, int64_t now_ms, struct error *err)
{
    bool has_work;

    stream->next_maintenance_ms = now_ms + MAINTENANCE_INTERVAL_MS;
    /* The checkpoint comes first, since reading the catalog would delay the buffered changes. */
    if (!stream->options->once &&
        catalog_cache_consume_poll_timer(stream->catalog_cache, stream_get_position(stream)) &&
        !(stream_write_checkpoint_if_needed(stream, err) &&
          catalog_cache_refresh(stream->catalog_cache, err)))
        return false;
    if (!publication_monitor_poll(stream->publication_monitor, err) ||
        !dropped_tables_announce(stream->catalog_cache, stream->sinks, &stream->output,
                                 &stream->dropped_tables_revision, err))
        return false;
    mark_transaction_boundary(stream);
    return stream_copy_due_tables(stream, &has_work, err) &&
           (!is_checkpoint_due(stream, now_ms) || stream_write_checkpoint(stream, err));
}

static bool start_catchup_if_needed(struct stream *stream, struct error *err)
{
    lsn_t known_wal_end = lsn_max(catalog_cache_get_refresh_lsn(stream->catalog_cache),
                                  stream->options->once ? stream->stop_lsn : LSN_NONE);

    return catchup_start_if_needed(&stream->catchup, stream_get_position(stream), known_wal_end,
                                   stream->stop_lsn, err);
}

bool stream_handle_transaction_boundary(struct stream *stream, struct error *err)
{
    int64_t now_ms = clock_get_monotonic_ms();

    ASSERT(!stream_is_in_transaction(stream));
    mark_transaction_boundary(stream);
    if (!backfill_hooks_run_step(stream->backfill_hooks, stream_get_position(stream), err))
        return false;
    if ((backfill_needs_checkpoint(stream->backfill) || commit_log_is_full(&stream->commit_log) ||
         relation_cache_needs_checkpoint(stream->relation_cache)) &&
        !stream_write_checkpoint(stream, err))
        return false;
    if (!stream_write_copy_chunk(stream, err))
        return false;
    if (stream_is_rotation_due(stream) &&
        !(stream_write_checkpoint(stream, err) && stream_rotate_file(stream, err)))
        return false;
    return (now_ms < stream->next_maintenance_ms || run_maintenance(stream, now_ms, err)) &&
           start_catchup_if_needed(stream, err);
}

bool stream_is_busy(const struct stream *stream)
{
    return backfill_is_busy(stream->backfill) || stream->copies.set.count > 0;
}

int64_t stream_get_timeout_ms(const struct stream *stream)
{
    int64_t backfill_ms = backfill_get_timeout_ms(stream->backfill);
    int64_t copy_ms = stream_get_copy_timeout_ms(stream);

    return copy_ms == WAIT_FOREVER || (backfill_ms != WAIT_FOREVER && backfill_ms < copy_ms)
               ? backfill_ms
               : copy_ms;
}
