/*
 * Starts copies. The stream pauses briefly for a new worker: a small table that arrives in time is
 * written as one snapshot, whose position the stream has not passed. The others become chunked.
 */
#include <stdlib.h>

#include "base/log.h"
#include "base/metrics/metrics.h"
#include "base/units.h"
#include "base/wait.h"
#include "capture/stream/stream_state.h"
#include "format/event_format.h"

enum {
    PAUSE_MS = 500,
    FINITE_RUN_PAUSE_MS = 5000,
    RELAUNCH_DELAY_MS = 200,
    /* A sink without chunked copies needs one pause that is long enough. */
    MAX_PROBES = 2,
    /* Each checkpoint lists the tables of a worker that has outlasted its pause. */
    MAX_TABLES_PER_PAUSE = 1000,
    SMALL_TABLE_SIZE = 1024 * 1024,
    SMALL_TABLE_SIZE_WHILE_IDLE = 16 * 1024 * 1024,
};

/* The start of one worker. */
struct launch {
    bool has_gap; /* the sinks refuse every position until all copies have begun */
    bool is_idle; /* no table's changes would wait for the pause */
    bool can_chunk;
    int64_t deadline_ms; /* of the pause; 0 for none */
    struct copy_job **copies;
    size_t copy_count;
    bool has_written_table;
};

static void interrupt_worker_copies(struct stream_copies *copies, struct running_worker *running)
{
    for (size_t i = 0; i < copies->set.count; i++) {
        struct copy_job *copy = copies->set.items[i];

        if (copy->phase == COPY_JOB_READING && copy->worker == running->worker)
            copy_job_interrupt(copy);
    }
}

void stream_stop_copy_worker(struct stream *stream, struct running_worker *running,
                             struct span cause)
{
    if (cause.len) {
        log_notice("%.*s; the copy continues with a new snapshot", SPAN_ARGS(cause));
        stream->copies.next_launch_ms = clock_get_monotonic_ms() + RELAUNCH_DELAY_MS;
    }
    interrupt_worker_copies(&stream->copies, running);
    copy_worker_stop(running->worker);
    *running = (struct running_worker){0};
}

void stream_finish_copy_worker(struct stream *stream, struct running_worker *running)
{
    struct copy_set *set = &stream->copies.set;

    for (size_t i = 0; i < set->count; i++)
        if (set->items[i]->phase == COPY_JOB_READING && set->items[i]->worker == running->worker)
            copy_set_remove(set, set->items[i]);
    stream_stop_copy_worker(stream, running, (struct span){0});
}

/* Makes `copy` pending, and with it the other copies of its worker. */
static void interrupt_copy(struct stream *stream, struct copy_job *copy)
{
    for (size_t i = 0; i < MAX_COPY_WORKERS; i++)
        if (copy->phase == COPY_JOB_READING && stream->copies.workers[i].worker == copy->worker)
            stream_stop_copy_worker(stream, &stream->copies.workers[i], (struct span){0});
    if (copy->phase == COPY_JOB_FINISHING)
        copy_job_interrupt(copy);
}

void stream_interrupt_copies(struct stream *stream)
{
    struct stream_copies *copies = &stream->copies;

    for (size_t i = 0; i < MAX_COPY_WORKERS; i++)
        if (copies->workers[i].worker)
            stream_stop_copy_worker(stream, &copies->workers[i], (struct span){0});
    for (size_t i = 0; i < copies->set.count; i++)
        interrupt_copy(stream, copies->set.items[i]);
    copies->watermark_lsn = LSN_NONE;
}

void stream_release_copies(struct stream *stream)
{
    stream_interrupt_copies(stream);
    copy_set_release(&stream->copies.set);
    free(stream->copies.entries);
}

/* Returns the entry of `peer` for an unfinished copy of table `oid`, or NULL. */
static const struct backfill_entry *find_copy_entry(const struct sink_peer *peer, uint32_t oid)
{
    struct backfill_list list =
        peer->hello ? peer->hello->hello.backfill : (struct backfill_list){0};

    for (size_t i = 0; i < list.count; i++)
        if (list.items[i].oid == oid && list.items[i].copy.id && !list.items[i].is_copied)
            return &list.items[i];
    return NULL;
}

/*
 * Returns the entry at which all sinks can resume the copy of `entry`, or NULL. A sink whose
 * position is beyond its entry has had changes that were not completed for the copy.
 */
static const struct backfill_entry *find_resume_entry(struct sinks *sinks,
                                                      const struct backfill_entry *entry)
{
    for (size_t i = 0; i < sinks_get_count(sinks); i++) {
        const struct sink_peer *peer = sinks_get_peer(sinks, i);
        const struct backfill_entry *other = find_copy_entry(peer, entry->oid);

        if (!other || other->copy.id != entry->copy.id || other->copy.lsn != peer->hello_lsn)
            return NULL;
        if (other->copy.lsn < entry->copy.lsn)
            entry = other;
    }
    return entry;
}

static void restore_copy(struct stream *stream, const struct backfill_entry *entry)
{
    const struct table_schema *table = catalog_cache_find_table(stream->catalog_cache, entry->oid);

    if (!table || table->oid != entry->oid || copy_set_find(&stream->copies.set, entry->oid) ||
        !selection_matches(&stream->options->selection, table->nspname, table->relname))
        return;

    struct copy_job *copy = copy_set_add(&stream->copies.set, table);
    const struct backfill_entry *resumed = find_resume_entry(stream->sinks, entry);
    bool has_streamed =
        stream_get_position(stream) > stream->start->start.lsn || stream_is_in_transaction(stream);

    copy_job_set_reason(copy, "has an unfinished copy");
    copy->cursor.id = entry->copy.id;
    if (!resumed)
        return;
    copy_job_add_leaves(copy, resumed->copy.leaves, resumed->copy.leaf_count);
    if (has_streamed || !resumed->copy.leaf || !table->key_count)
        return;
    copy->needs_marker = false;
    copy->cursor.leaf = resumed->copy.leaf;
    copy->cursor.file = resumed->copy.file;
    copy->cursor.block = resumed->copy.block;
    copy->row_count = resumed->row_count;
}

void stream_restore_copies(struct stream *stream)
{
    if (stream->copies.is_restored || !backfill_hooks_is_resumed(stream->backfill_hooks))
        return;
    stream->copies.is_restored = true;
    for (size_t i = 0; i < sinks_get_count(stream->sinks); i++) {
        const struct channel_message *message = sinks_get_peer(stream->sinks, i)->hello;

        for (size_t k = 0; message && k < message->hello.backfill.count; k++) {
            const struct backfill_entry *entry = &message->hello.backfill.items[k];

            if (entry->copy.id && !entry->is_copied)
                restore_copy(stream, entry);
        }
    }
}

/* Adds the copy that `request` asks for, or makes the table's running copy include it. */
static void request_copy(struct stream *stream, const struct scheduled_snapshot *request)
{
    struct copy_job *copy = copy_set_find(&stream->copies.set, request->table->oid);
    bool is_whole_table = !request->leaf_count || (copy && !copy->leaf_count);

    /* A sink reports the table as not copied during a copy, and as stale until the marker. */
    if (copy && (request->is_first_copy || (copy->needs_marker && !copy->leaf_count)))
        return;
    if (copy) {
        interrupt_copy(stream, copy);
        copy_job_restart(copy);
    } else {
        copy = copy_set_add(&stream->copies.set, request->table);
        copy->is_first_copy = request->is_first_copy;
    }
    copy_job_set_reason(copy, request->reason);
    if (is_whole_table)
        copy->leaf_count = 0;
    else
        copy_job_add_leaves(copy, request->leaves, request->leaf_count);
}

/* Turns the sinks' needs into copies, or into backfills for --snapshot=incremental. */
static bool request_scheduled_copies(struct stream *stream, bool *has_gap, struct error *err)
{
    bool is_incremental = stream->options->snapshot_mode == STREAM_SNAPSHOT_INCREMENTAL;
    struct scheduled_snapshot *requests;
    size_t count = snapshot_scheduler_list_due(stream->snapshot_scheduler, &requests);
    bool ok = true;

    for (size_t i = 0; ok && i < count; i++) {
        const struct table_schema *table = requests[i].table;
        bool is_backfilled = false;

        if (is_incremental && requests[i].is_first_copy &&
            !copy_set_find(&stream->copies.set, table->oid))
            ok = backfill_hooks_schedule_first_copy(stream->backfill_hooks, table, &is_backfilled,
                                                    err);
        if (is_backfilled)
            snapshot_scheduler_record_snapshot(stream->snapshot_scheduler, table, LSN_NONE);
        else
            request_copy(stream, &requests[i]);
        *has_gap |= requests[i].has_gap;
    }
    snapshot_scheduler_free_list(requests, count);
    return ok;
}

static bool request_repair_copies(struct stream *stream, struct error *err)
{
    uint32_t *oids;
    size_t count = backfill_claim_snapshot_requests(stream->backfill, &oids);
    bool ok = !count || catalog_cache_refresh(stream->catalog_cache, err);

    for (size_t i = 0; ok && i < count; i++) {
        const struct copy_job *copy = copy_set_find(&stream->copies.set, oids[i]);
        struct scheduled_snapshot request = {
            .table = catalog_cache_find_table(stream->catalog_cache, oids[i]),
            .reason = "was named in a repair request",
        };

        if (request.table && (!copy || copy->leaf_count))
            request_copy(stream, &request);
    }
    free(oids);
    return ok;
}

void stream_add_copy_marker(struct stream *stream, struct copy_job *copy, lsn_t lsn)
{
    int64_t id = clock_get_wall_ms() * 1000;
    struct snapshot_event marker = {
        .phase = SNAPSHOT_PHASE_BEGIN,
        .nspname = copy->schema->nspname,
        .relname = copy->schema->relname,
        .lsn = lsn,
        .row_lsn = lsn,
        .id = id > copy->cursor.id ? id : copy->cursor.id + 1,
        .merge = copy->leaf_count > 0,
        .is_chunked = true,
        .leaves = copy->leaves,
        .leaf_count = copy->leaf_count,
    };

    copy_job_log_start(copy, false);
    event_output_add_schema(&stream->output, copy->schema);
    event_output_add_event(&stream->output, &(struct event){EVENT_SNAPSHOT, .snapshot = marker});
    marker.phase = SNAPSHOT_PHASE_END;
    event_output_add_event(&stream->output, &(struct event){EVENT_SNAPSHOT, .snapshot = marker});
    copy->needs_marker = false;
    copy->row_count = 0;
    copy->cursor.id = marker.id;
    copy->marker_lsn = lsn;
    snapshot_scheduler_record_marker(stream->snapshot_scheduler, copy->schema, lsn);
}

/* Passes one line of a worker's snapshot on. A control event must reach the output's observer. */
static bool write_worker_line(struct stream *stream, struct copy_job *copy, struct span line,
                              struct error *err)
{
    enum event_kind kind = event_peek_kind(line, NULL);

    if (kind != EVENT_SCHEMA && kind != EVENT_SNAPSHOT) {
        copy->row_count++;
        metrics_count_row();
        buf_add_span(&stream->output.buffer, line);
        buf_add_char(&stream->output.buffer, '\n');
        return event_output_flush_if_full(&stream->output, err);
    }

    struct event *event = event_parse(line, err);

    if (!event)
        return false;
    event_output_add_event(&stream->output, event);
    event_free(event);
    return true;
}

/* Voids the lines since the last checkpoint with a `start` event. */
static bool void_partial_table(struct stream *stream, struct error *err)
{
    if (!stream_discard_incomplete_output(stream, false, err))
        return false;
    relation_cache_invalidate_all(stream->relation_cache);
    stream_add_start_event(stream);
    return event_output_flush(&stream->output, err);
}

static bool end_whole_table(struct stream *stream, struct copy_job *copy, lsn_t snapshot_lsn,
                            struct error *err)
{
    event_output_add_checkpoint(&stream->output, NULL, 0);
    snapshot_scheduler_record_snapshot(stream->snapshot_scheduler, copy->schema, snapshot_lsn);
    copy_job_log_end(copy);
    copy_set_remove(&stream->copies.set, copy);
    return event_output_flush(&stream->output, err) &&
           (!stream_is_rotation_due(stream) || stream_rotate_file(stream, err));
}

/* Writes the table that the consumed message `table` announces as one snapshot, or ends the worker.
 */
static bool write_whole_table(struct stream *stream, struct running_worker *running,
                              const struct worker_message *table, struct error *err)
{
    struct copy_job *copy = copy_set_find(&stream->copies.set, table->oid);
    uint64_t start_offset = event_output_get_offset(&stream->output);
    const struct worker_message *message;

    copy->row_count = 0;
    copy->estimated_row_count = table->estimated_row_count;
    copy_job_log_start(copy, copy->is_first_copy);
    while (copy_worker_peek(running->worker, WAIT_FOREVER, &message, err)) {
        if (message->kind == WORKER_TABLE_END) {
            copy_worker_consume(running->worker);
            return end_whole_table(stream, copy, table->snapshot_lsn, err);
        }
        if (message->kind == WORKER_START_OVER) {
            stream_stop_copy_worker(stream, running, message->line);
            return event_output_get_offset(&stream->output) == start_offset ||
                   void_partial_table(stream, err);
        }
        if (message->kind == WORKER_CURSOR)
            copy_job_log_progress(copy);
        else if (!write_worker_line(stream, copy, message->line, err))
            return false;
        copy_worker_consume(running->worker);
    }
    return false;
}

/* Sets *message to the worker's next one, or to NULL if the pause ends before it. */
static bool wait_for_worker(const struct launch *launch, struct copy_worker *worker,
                            const struct worker_message **message, struct error *err)
{
    int64_t timeout_ms =
        launch->deadline_ms ? launch->deadline_ms - clock_get_monotonic_ms() : WAIT_FOREVER;
    bool has_time = !launch->deadline_ms || timeout_ms > 0;

    if (has_time && !copy_worker_peek(worker, timeout_ms, message, err))
        return false;
    if (!has_time || (*message)->kind == WORKER_NO_MESSAGE)
        *message = NULL;
    return true;
}

/* Writes the small tables that arrive during the pause. It may end the worker. */
static bool write_small_tables(struct stream *stream, struct launch *launch,
                               struct running_worker *running, struct error *err)
{
    while (running->worker) {
        const struct worker_message *next;

        if (!wait_for_worker(launch, running->worker, &next, err))
            return false;
        if (!next || (next->kind == WORKER_LARGE_TABLES && launch->can_chunk))
            return true;

        struct worker_message message = *next;

        copy_worker_consume(running->worker);
        if (message.kind == WORKER_OPENED && !launch->can_chunk) {
            launch->deadline_ms = 0;
            stream->copies.probe_count = 0;
        } else if (message.kind == WORKER_FINISHED) {
            stream_finish_copy_worker(stream, running);
        } else if (message.kind == WORKER_START_OVER) {
            stream_stop_copy_worker(stream, running, message.line);
        } else if (message.kind == WORKER_TABLE) {
            launch->has_written_table = true;
            if (!write_whole_table(stream, running, &message, err))
                return false;
        }
    }
    return true;
}

/* Begins the chunked copies of the tables that the pause has left. */
static bool write_markers(struct stream *stream, const struct launch *launch, struct error *err)
{
    size_t marker_count = 0;

    for (size_t i = 0; i < launch->copy_count; i++) {
        struct copy_job *copy = launch->copies[i];

        if (copy->phase != COPY_JOB_READING || !copy->needs_marker)
            continue;
        stream_add_copy_marker(stream, copy, copy->launch_lsn);
        if (++marker_count % MAX_TABLES_PER_CHECKPOINT == 0 && !launch->has_gap)
            stream_add_checkpoint(stream, false);
    }
    return !marker_count || stream_write_checkpoint(stream, err);
}

bool stream_is_behind_sinks(const struct stream *stream)
{
    for (size_t i = 0; i < sinks_get_count(stream->sinks); i++)
        if (sinks_get_peer(stream->sinks, i)->hello_lsn > stream_get_position(stream))
            return true;
    return false;
}

/* Sets launch->can_chunk. The watermark also gives the markers a position that no snapshot has. */
static bool check_chunk_support(struct stream *stream, struct launch *launch, struct error *err)
{
    launch->can_chunk = stream_can_write_chunks(stream) && !stream_is_behind_sinks(stream);
    if (!launch->can_chunk || stream_emit_watermark(stream, err))
        return true;
    if (!error_has_sqlstate(err, "42501"))
        return false;
    error_prefix(err, "other tables will wait for the copy");
    error_write(&err->hint, "Grant the stream's role EXECUTE on pg_logical_emit_message().");
    error_warn(err);
    launch->can_chunk = false;
    stream->copies.lacks_watermark_privilege = true;
    return true;
}

/* A copy of partitions is begun by stream_write_copy_chunk(), since its marker is a change. */
static bool is_launchable(const struct stream *stream, const struct copy_job *copy)
{
    return copy->phase == COPY_JOB_PENDING &&
           !(copy->leaf_count && copy->needs_marker && stream_can_write_chunks(stream));
}

static size_t count_launchable(const struct stream *stream)
{
    size_t count = 0;

    for (size_t i = 0; i < stream->copies.set.count; i++)
        count += is_launchable(stream, stream->copies.set.items[i]);
    return count;
}

/* Fills launch->copies from the catalog cache, and removes the copies of tables that are gone. */
static void select_copies(struct stream *stream, struct launch *launch)
{
    struct copy_set *set = &stream->copies.set;
    size_t limit = launch->is_idle || !launch->can_chunk ? SIZE_MAX : MAX_TABLES_PER_PAUSE;
    lsn_t launch_lsn =
        lsn_max(stream_get_position(stream), catalog_cache_get_refresh_lsn(stream->catalog_cache));

    launch->copies = mem_alloc_zeroed(set->count, sizeof(struct copy_job *));
    for (size_t i = 0; i < set->count && launch->copy_count < limit; i++) {
        struct copy_job *copy = set->items[i];
        const struct table_schema *table = stream_find_copied_table(stream, copy);

        if (!is_launchable(stream, copy))
            continue;
        if (!table) {
            copy_set_remove(set, copy);
            continue;
        }
        if (!launch->can_chunk)
            copy_job_restart(copy);
        copy_job_launch(copy, table, launch_lsn);
        if (copy->needs_marker)
            copy->leaf_count = 0;
        else if (!copy->log.started_ms)
            copy_job_log_start(copy, false);
        launch->copies[launch->copy_count++] = copy;
    }
}

static bool start_worker(struct stream *stream, const struct launch *launch,
                         struct running_worker *running, struct error *err)
{
    struct copy_worker_request request = {
        .catalog = catalog_cache_acquire_catalog(stream->catalog_cache, err),
        .writer_options = &stream->options->writer_options,
        .jobs = stream->options->jobs,
        .stall_timeout_ms = stream->options->stall_timeout_ms,
        .copies = launch->copies,
        .copy_count = launch->copy_count,
        .small_table_size = !launch->can_chunk ? INT64_MAX
                            : launch->is_idle  ? SMALL_TABLE_SIZE_WHILE_IDLE
                                               : SMALL_TABLE_SIZE,
    };

    /* The snapshot needs a free slot. */
    catchup_stop(&stream->catchup);
    running->worker = request.catalog ? copy_worker_start(&request, err) : NULL;
    for (size_t i = 0; i < launch->copy_count; i++) {
        launch->copies[i]->worker = running->worker;
        if (!running->worker)
            copy_job_interrupt(launch->copies[i]);
    }
    return running->worker != NULL;
}

/* Pauses for the worker if one of its tables could be written whole. */
static bool run_pause(struct stream *stream, struct launch *launch, struct running_worker *running,
                      struct error *err)
{
    bool needs_pause = false;

    for (size_t i = 0; i < launch->copy_count; i++)
        needs_pause |= launch->copies[i]->needs_marker;
    if (!needs_pause)
        return true;
    if (!launch->is_idle && (launch->can_chunk || stream->copies.probe_count++ < MAX_PROBES))
        launch->deadline_ms =
            clock_get_monotonic_ms() +
            (stream_is_continuous(stream->options) ? PAUSE_MS : FINITE_RUN_PAUSE_MS);
    if (!write_small_tables(stream, launch, running, err))
        return false;
    running->is_probe = running->worker && !launch->can_chunk;
    if (launch->deadline_ms)
        stream->copies.next_launch_ms = clock_get_monotonic_ms() + RELAUNCH_DELAY_MS;
    /* The sink is consistent only once the stream has passed the snapshot's position. */
    return (!launch->can_chunk || write_markers(stream, launch, err)) &&
           (!launch->has_written_table || (catalog_cache_refresh(stream->catalog_cache, err) &&
                                           stream_update_stop_lsn(stream, err)));
}

static bool launch_worker(struct stream *stream, struct launch *launch,
                          struct running_worker *running, struct error *err)
{
    /* Creating a slot waits for a sink's transaction, which only a checkpoint ends. */
    if (!check_chunk_support(stream, launch, err) ||
        !catalog_cache_refresh(stream->catalog_cache, err) ||
        !stream_write_checkpoint_if_needed(stream, err))
        return false;
    select_copies(stream, launch);

    bool ok = !launch->copy_count || (start_worker(stream, launch, running, err) &&
                                      run_pause(stream, launch, running, err));

    free(launch->copies);
    return ok;
}

static struct running_worker *find_free_worker(struct stream_copies *copies)
{
    for (size_t i = 0; i < MAX_COPY_WORKERS; i++)
        if (!copies->workers[i].worker)
            return &copies->workers[i];
    return NULL;
}

/* Starts a worker for the pending copies if it may. Sets *has_launched if it did. */
static bool launch_pending_copies(struct stream *stream, bool has_gap, bool *has_launched,
                                  struct error *err)
{
    struct running_worker *running = find_free_worker(&stream->copies);
    size_t count = count_launchable(stream);
    bool is_due = clock_get_monotonic_ms() >= stream->copies.next_launch_ms &&
                  !(stream_can_write_chunks(stream) && stream_is_behind_sinks(stream));
    struct launch launch = {
        .has_gap = has_gap,
        .is_idle = has_gap || stream->options->end_lsn ||
                   count >= catalog_cache_get_tables(stream->catalog_cache)->count,
    };

    *has_launched = count && running && (is_due || has_gap || stream->options->end_lsn);
    return !*has_launched || launch_worker(stream, &launch, running, err);
}

bool stream_copy_due_tables(struct stream *stream, bool *has_work, struct error *err)
{
    bool has_gap = false;
    bool ok = true;

    backfill_hooks_try_resume(stream->backfill_hooks);
    stream_restore_copies(stream);
    *has_work = false;
    for (bool has_launched = true; ok && has_launched; *has_work |= has_launched) {
        ok = request_scheduled_copies(stream, &has_gap, err) &&
             request_repair_copies(stream, err) &&
             launch_pending_copies(stream, has_gap, &has_launched, err);
        copy_set_free_removed(&stream->copies.set);
    }
    *has_work |= stream->copies.set.count > 0;
    source_release_sql_db(stream->source);
    return ok;
}
