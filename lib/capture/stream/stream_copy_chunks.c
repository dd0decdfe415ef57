/*
 * Writes the rows of chunked copies between the live changes.
 *
 * The lines of a chunk get the LSN just below the stream's position, at which no transaction can
 * commit, and a checkpoint follows them. So they are newer than all preceding lines, and a sink
 * applies them once. A watermark in the WAL provides a new position for the next chunk, and makes
 * that chunk wait until the stream has caught up.
 */
#include <stdlib.h>

#include "base/metrics/metrics.h"
#include "base/wait.h"
#include "capture/stream/stream_state.h"
#include "capture/table_query.h"
#include "format/event_format.h"

enum {
    /* This includes the wait for the sink to begin reading the chunk. */
    CHUNK_DURATION_MS = 200,
    /* A sink reads several chunks ahead, and a live change waits for all of them. */
    TARGET_CHUNK_INTERVAL_MS = 150,
    MIN_CHUNK_SIZE = 256 * 1024,
    /* Each chunk costs a WAL flush on the source, and should fit one batch of a sink. */
    MAX_CHUNK_SIZE = 12 * 1024 * 1024,
    /* A chunk ends early if its worker has nothing to send for this long. */
    WORKER_TIMEOUT_MS = 10,
    LINES_PER_CLOCK_READ = 64,
    POLL_INTERVAL_MS = 10,
    MAX_EMPTY_CHUNK_DELAY_MS = 1000,
};

/* The commit flushes the WAL, and must not wait for a synchronous standby. */
static const char SQL_COMMIT_WATERMARK[] =
    "SET LOCAL synchronous_commit = local;" SQL_EMIT_WATERMARK;

struct copy_chunk {
    lsn_t position; /* of the stream, and of the checkpoint */
    struct line_position line_position;
    int64_t deadline_ms;
    uint64_t end_offset; /* of the output, at which the chunk is full */
    size_t line_count;   /* including omitted rows */
    bool has_completed_copy;
};

bool stream_emit_watermark(struct stream *stream, struct error *err)
{
    struct db *db = source_acquire_sql_db(stream->source, err);
    struct db_result *result = db ? db_query_row(db, SQL_COMMIT_WATERMARK, DB_NO_ARGS, err) : NULL;

    if (!result)
        return false;
    stream->copies.watermark_lsn = db_get_lsn(result, 0, 0);
    db_result_free(result);
    return true;
}

bool stream_can_write_chunks(const struct stream *stream)
{
    return stream->copies.is_restored && !stream->copies.lacks_watermark_privilege &&
           sinks_accept_chunked_copies(stream->sinks) && !stream->is_standby &&
           !stream->options->end_lsn;
}

const struct table_schema *stream_find_copied_table(const struct stream *stream,
                                                    const struct copy_job *copy)
{
    const struct table_schema *table = catalog_cache_find_table(stream->catalog_cache, copy->oid);
    bool is_selected =
        table && table->oid == copy->oid &&
        selection_matches(&stream->options->selection, table->nspname, table->relname);

    return is_selected ? table : NULL;
}

/* Returns true if the snapshot's rows can still be written for `copy`. */
static bool is_snapshot_usable(const struct stream *stream, const struct copy_job *copy)
{
    const struct table_schema *table = stream_find_copied_table(stream, copy);

    return !copy->needs_marker && copy->snapshot_lsn >= copy->min_snapshot_lsn && table &&
           copy_job_fits_schema(copy, table);
}

static bool has_room(const struct stream *stream, const struct copy_chunk *chunk)
{
    if (event_output_get_offset(&stream->output) >= chunk->end_offset)
        return !chunk->line_count;
    return chunk->line_count % LINES_PER_CLOCK_READ || !chunk->line_count ||
           clock_get_monotonic_ms() < chunk->deadline_ms;
}

/* Returns true if lines of `copy` may be written now, and then puts their schema into effect. */
static bool prepare_lines(struct stream *stream, struct copy_job *copy,
                          const struct copy_chunk *chunk)
{
    if (chunk->position <= lsn_max(copy->snapshot_lsn, copy->min_position))
        return false;
    if (!copy->is_schema_written)
        event_output_add_schema(&stream->output, stream_find_copied_table(stream, copy));
    return true;
}

static void stop_outdated_worker(struct stream *stream, struct running_worker *running)
{
    char *cause = mem_format("table %s has changed", running->current->schema->label);

    stream_stop_copy_worker(stream, running, span_from_text(cause));
    free(cause);
}

/* Handles a message other than a line. It may end the worker. */
static void handle_worker_message(struct stream *stream, struct running_worker *running,
                                  const struct worker_message *message)
{
    struct copy_job *copy = running->current;

    if (message->kind == WORKER_TABLE) {
        running->current = copy = copy_set_find(&stream->copies.set, message->oid);
        copy->snapshot_lsn = message->snapshot_lsn;
        copy->estimated_row_count = message->estimated_row_count;
        if (!message->fits_schema)
            stop_outdated_worker(stream, running);
    } else if (copy && message->kind == WORKER_CURSOR && copy->schema->key_count) {
        copy->cursor.leaf = message->cursor.leaf;
        copy->cursor.file = message->cursor.file;
        copy->cursor.block = message->cursor.block;
    } else if (copy && message->kind == WORKER_TABLE_END) {
        copy->phase = COPY_JOB_FINISHING;
        running->current = NULL;
    } else if (message->kind == WORKER_START_OVER) {
        stream_stop_copy_worker(stream, running, message->line);
    } else if (message->kind == WORKER_FINISHED) {
        stream_finish_copy_worker(stream, running);
    }
}

static bool write_worker_rows(struct stream *stream, struct running_worker *running,
                              struct copy_chunk *chunk, struct error *err)
{
    const struct copy_job *prepared_copy = NULL;
    bool may_wait = false;

    while (running->worker && has_room(stream, chunk)) {
        struct copy_job *copy = running->current;
        const struct worker_message *message;

        if (copy && copy != prepared_copy) {
            if (!is_snapshot_usable(stream, copy)) {
                stop_outdated_worker(stream, running);
                return true;
            }
            if (!prepare_lines(stream, copy, chunk))
                return true;
            copy_job_log_progress(copy);
            prepared_copy = copy;
        }
        if (!copy_worker_peek(running->worker, may_wait ? WORKER_TIMEOUT_MS : 0, &message, err))
            return false;
        /* A cursor may arrive before the next rows, and an empty chunk wastes its watermark. */
        may_wait = chunk->line_count || clock_get_monotonic_ms() < chunk->deadline_ms;

        struct worker_message consumed = *message;

        copy_worker_consume(running->worker);
        if (consumed.kind == WORKER_NO_MESSAGE)
            return true;
        if (consumed.kind != WORKER_LINE) {
            handle_worker_message(stream, running, &consumed);
        } else if (event_peek_kind(consumed.line, NULL) == EVENT_CHANGE) {
            copy_job_write_row(copy, consumed.line, &chunk->line_position, &stream->output.buffer);
            chunk->line_count++;
            if (!event_output_flush_if_full(&stream->output, err))
                return false;
        }
    }
    return true;
}

/* Begins the copy of some partitions: the marker, and a truncate of each. */
static void begin_partition_copy(struct stream *stream, struct copy_job *copy,
                                 struct copy_chunk *chunk)
{
    const struct table_schema *table = stream_find_copied_table(stream, copy);

    if (!table) {
        copy_set_remove(&stream->copies.set, copy);
        return;
    }
    copy_job_set_schema(copy, table);

    const struct table_catalog *catalog = table->catalog;
    struct change_source source = {
        .position = {.commit_lsn = chunk->position - 1, .lsn = chunk->position - 1},
        .ts_ms = clock_get_wall_ms(),
    };

    /* Changes that are published via the root do not say which of them must be spooled. */
    for (size_t i = 0; !table->key_count && i < catalog->storage_count; i++)
        if (catalog->storage[i].is_via_root)
            copy->leaf_count = 0;
    if (!copy->leaf_count || chunk->position <= copy->min_position)
        return;

    struct writer_table *writer_table = writer_table_new(table);

    stream_add_copy_marker(stream, copy, chunk->position - 1);
    for (size_t i = 0; i < catalog->storage_count; i++) {
        const struct table_storage *leaf = &catalog->storage[i];

        if (!copy_job_includes_leaf(copy, leaf->oid))
            continue;

        char *name = mem_format("%s.%s", leaf->nspname, leaf->relname);

        source.partition = name;
        writer_write_truncate(stream->writer, writer_table, &source, &stream->output.buffer);
        source.position.seq++;
        free(name);
    }
    writer_table_free(writer_table);
    chunk->line_count++;
}

/* A repair that asked for the table has its rows now. */
static void report_copy_to_backfill(struct stream *stream, const struct copy_job *copy)
{
    struct snapshot_event end = {.phase = SNAPSHOT_PHASE_END,
                                 .nspname = copy->schema->nspname,
                                 .relname = copy->schema->relname,
                                 .merge = copy->leaf_count > 0,
                                 .row_count = copy->row_count};

    backfill_observe_event(stream->backfill, &(struct event){EVENT_SNAPSHOT, .snapshot = end});
}

/* Writes the spooled changes of `copy`, whose rows are written, and completes it if it can. */
static bool finish_copy(struct stream *stream, struct copy_job *copy, struct copy_chunk *chunk,
                        struct error *err)
{
    if (copy->needs_marker || (!copy->schema->key_count && !is_snapshot_usable(stream, copy))) {
        copy_job_interrupt(copy);
        return true;
    }
    /* A reselected value may be newer than its change, so the later changes must follow first. */
    if (copy->has_reselected)
        copy->min_position = lsn_max(copy->min_position, stream->copies.watermark_lsn);
    copy->has_reselected = false;
    if (chunk->position <= copy->min_position)
        return true;
    if (copy_job_has_spooled_changes(copy) && prepare_lines(stream, copy, chunk))
        for (; copy_job_has_spooled_changes(copy) && has_room(stream, chunk); chunk->line_count++)
            if (!copy_job_write_spooled_change(copy, &chunk->line_position, &stream->output.buffer,
                                               err) ||
                !event_output_flush_if_full(&stream->output, err))
                return false;
    if (copy_job_has_spooled_changes(copy))
        return true;
    copy->phase = COPY_JOB_COMPLETE;
    chunk->has_completed_copy = true;
    report_copy_to_backfill(stream, copy);
    copy_job_log_end(copy);
    return true;
}

static bool needs_partition_marker(const struct stream *stream, const struct copy_job *copy)
{
    return copy->phase == COPY_JOB_PENDING && copy->leaf_count && copy->needs_marker &&
           stream_can_write_chunks(stream) && !stream_is_behind_sinks(stream);
}

/* Only one copy or worker adds lines, since each numbers its lines by itself. */
static bool fill_chunk(struct stream *stream, struct copy_chunk *chunk, struct error *err)
{
    struct stream_copies *copies = &stream->copies;

    for (size_t i = 0; i < copies->set.count && !chunk->line_count; i++) {
        struct copy_job *copy = copies->set.items[i];

        if (needs_partition_marker(stream, copy))
            begin_partition_copy(stream, copy, chunk);
        else if (copy->phase == COPY_JOB_FINISHING && !finish_copy(stream, copy, chunk, err))
            return false;
    }
    for (size_t i = 0; i < MAX_COPY_WORKERS && !chunk->line_count; i++) {
        struct running_worker *running =
            &copies->workers[copies->next_worker_index++ % MAX_COPY_WORKERS];

        if (!running->is_probe && !write_worker_rows(stream, running, chunk, err))
            return false;
    }
    return true;
}

/* Sets *has_work if a chunk could make progress. Ends each probe that has its snapshot. */
static bool poll_copies(struct stream *stream, bool *has_work, struct error *err)
{
    struct stream_copies *copies = &stream->copies;

    *has_work = false;
    for (size_t i = 0; i < MAX_COPY_WORKERS; i++) {
        struct running_worker *running = &copies->workers[i];
        const struct worker_message *message;

        if (!running->worker)
            continue;
        if (!copy_worker_peek(running->worker, 0, &message, err))
            return false;
        if (message->kind != WORKER_NO_MESSAGE && running->is_probe)
            stream_stop_copy_worker(stream, running, (struct span){0});
        else
            *has_work |= message->kind != WORKER_NO_MESSAGE;
    }
    for (size_t i = 0; i < copies->set.count && !*has_work; i++)
        *has_work = copies->set.items[i]->phase == COPY_JOB_FINISHING ||
                    needs_partition_marker(stream, copies->set.items[i]);
    return true;
}

/* Returns the size of the next chunk: what the sinks read in the target interval, at the last rate.
 */
static int64_t compute_chunk_size(const struct stream_copies *copies, int64_t now_ms)
{
    int64_t interval_ms = now_ms - copies->last_chunk_ms;
    int64_t size = interval_ms * 2 > TARGET_CHUNK_INTERVAL_MS
                       ? copies->last_chunk_size * TARGET_CHUNK_INTERVAL_MS / interval_ms
                       : copies->last_chunk_size * 2;

    return size < MIN_CHUNK_SIZE ? MIN_CHUNK_SIZE : size > MAX_CHUNK_SIZE ? MAX_CHUNK_SIZE : size;
}

/* The checkpoint is added after a failure too, so that the cursors match the retained lines. */
static bool write_chunk(struct stream *stream, struct error *err)
{
    struct stream_copies *copies = &stream->copies;
    lsn_t position = stream_get_position(stream);
    int64_t now_ms = clock_get_monotonic_ms();
    uint64_t start_offset = event_output_get_offset(&stream->output);
    struct copy_chunk chunk = {.position = position,
                               .line_position = line_position_from_lsn(position - 1),
                               .deadline_ms = now_ms + CHUNK_DURATION_MS,
                               .end_offset =
                                   start_offset + (uint64_t)compute_chunk_size(copies, now_ms)};
    bool is_ready = position > stream->output.position &&
                    !catalog_cache_has_pending_schemas(stream->catalog_cache);
    bool ok = !is_ready || fill_chunk(stream, &chunk, err);

    if (!chunk.line_count && !chunk.has_completed_copy) {
        int64_t delay_ms = copies->empty_chunk_count++;

        copies->next_step_ms =
            now_ms + (delay_ms < MAX_EMPTY_CHUNK_DELAY_MS ? delay_ms : MAX_EMPTY_CHUNK_DELAY_MS);
        return ok;
    }
    metrics_add_totals((int64_t)chunk.line_count, 0, 0);
    copies->empty_chunk_count = 0;
    copies->last_chunk_ms = now_ms;
    copies->last_chunk_size = (int64_t)(event_output_get_offset(&stream->output) - start_offset);
    stream_add_checkpoint(stream, false);
    return ok && event_output_flush(&stream->output, err);
}

bool stream_write_copy_chunk(struct stream *stream, struct error *err)
{
    struct stream_copies *copies = &stream->copies;
    bool has_work;

    if (!copies->set.count || stream_get_position(stream) <= copies->watermark_lsn ||
        clock_get_monotonic_ms() < copies->next_step_ms)
        return true;
    if (!poll_copies(stream, &has_work, err))
        return false;
    if (!has_work) {
        copies->next_step_ms = clock_get_monotonic_ms() + POLL_INTERVAL_MS;
        return true;
    }
    /* The server decodes the next chunk's watermark while this chunk is being written. */
    if (!stream_emit_watermark(stream, err))
        return false;
    source_release_sql_db(stream->source);
    return write_chunk(stream, err);
}

int64_t stream_get_copy_timeout_ms(const struct stream *stream)
{
    const struct stream_copies *copies = &stream->copies;
    int64_t timeout_ms = copies->next_step_ms - clock_get_monotonic_ms();

    if (!copies->set.count || stream_get_position(stream) <= copies->watermark_lsn)
        return WAIT_FOREVER;
    return timeout_ms > 0 ? timeout_ms : 0;
}

static struct backfill_entry make_entry(const struct copy_job *copy, lsn_t checkpoint_lsn)
{
    struct backfill_entry entry = {
        .oid = copy->oid,
        .row_count = copy->row_count,
        .is_copied = copy->phase == COPY_JOB_COMPLETE,
        .copy = copy->cursor,
    };

    entry.copy.lsn = checkpoint_lsn;
    entry.copy.leaves = copy->leaves;
    entry.copy.leaf_count = copy->leaf_count;
    return entry;
}

void stream_list_copies(struct stream *stream, struct checkpoint_event *checkpoint)
{
    struct stream_copies *copies = &stream->copies;
    size_t count = checkpoint->backfill.count;

    stream_restore_copies(stream);
    if (!copies->set.count && !copies->sinks_may_have_entries)
        return;
    copies->entries = mem_grow(copies->entries, &copies->entry_capacity,
                               count + copies->set.count + 1, sizeof *copies->entries);
    for (size_t i = 0; i < count; i++)
        copies->entries[i] = checkpoint->backfill.items[i];
    for (size_t i = 0; i < copies->set.count; i++) {
        struct copy_job *copy = copies->set.items[i];

        if (copy->cursor.id && copy->phase != COPY_JOB_REMOVED)
            copies->entries[count++] = make_entry(copy, checkpoint->lsn);
        if (copy->phase == COPY_JOB_COMPLETE)
            copy_set_remove(&copies->set, copy);
    }
    checkpoint->has_backfill |= count > 0 || copies->sinks_may_have_entries;
    copies->sinks_may_have_entries = count > checkpoint->backfill.count;
    checkpoint->backfill = (struct backfill_list){copies->entries, count};
}
