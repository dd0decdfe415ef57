#include "capture/snapshot/copy.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/spool.h"
#include "base/thread.h"
#include "base/wait.h"
#include "capture/snapshot/range_list.h"
#include "capture/snapshot/recheck.h"
#include "capture/table_query.h"
#include "capture/table_reader.h"
#include "types/type_oid.h"

/* A worker reserves this many values of source.seq at a time. */
enum { SEQ_BLOCK_SIZE = 1024 };

enum { PROGRESS_POLL_MS = 100 };

/* A smaller table is copied by one session. */
enum { MIN_PARALLEL_BYTES = 1024 * 1024 };

/* The copy of one table. */
struct running_copy {
    const struct table_copy_input *job;
    struct table_reader *reader;
    struct writer_table *writer_table;
    struct text_list column_names;
    struct arena arena;
    struct range_list ranges;

    /* Only the main thread changes these. */
    struct progress *progress;
    struct event_output *output;
    bool has_begun; /* the begin marker is written */

    /* The mutex protects `is_aborted`, and each worker's `submitted` and `is_finished`. */
    atomic_size_t next_range;
    atomic_ullong next_seq;
    pthread_mutex_t mutex;
    pthread_cond_t batch_written;
    int wakeup_fd; /* an eventfd by which workers wake the main thread */
    bool is_aborted;
};

/* The lines of one chunk. */
struct line_batch {
    struct spool lines;
    int64_t row_count;
    struct copy_range *range; /* NULL until the batch is submitted */
    int64_t next_block;
};

struct range_worker {
    struct running_copy *copy;
    struct snapshot_session session;
    int socket_fd; /* a duplicate, which stays valid if the connection closes its socket */
    struct change_source source; /* of the next row */
    uint64_t seq_limit;          /* the end of the reserved block */
    struct cell *cells;
    struct copy_range *range;
    struct line_batch current;
    struct line_batch submitted; /* belongs to the main thread while it has a range */
    bool is_finished;
    struct error err;
    pthread_t thread;
};

/* The output of regclass and similar types depends on search_path. */
static bool has_reg_type_column(const struct table_schema *schema)
{
    for (size_t i = 0; i < schema->column_count; i++)
        if (strncmp(schema->columns[i].base, "reg", 3) == 0 &&
            schema->columns[i].base_oid < OID_FIRST_USER)
            return true;
    return false;
}

/* Returns the statement for `relation`, whose text is in `sql`. --where may end with a comment. */
static struct chunk_statement build_statement(const struct running_copy *copy,
                                              const struct scan_relation *relation, struct buf *sql)
{
    const struct table_copy_input *job = copy->job;
    bool uses_search_path = job->where && !has_reg_type_column(job->schema);

    table_reader_add_select(copy->reader, READ_ALL_COLUMNS, sql);
    table_query_add_relation(sql, job->schema, relation, job->row_filters);
    if (relation->leaf_oids && job->options.leaf_count) {
        char *leaf_oids = db_format_oid_array(job->options.leaves, job->options.leaf_count);

        buf_printf(sql, " AND tableoid = ANY ('%s')", leaf_oids);
        free(leaf_oids);
    }
    if (job->where)
        buf_printf(sql, " AND (\n%s\n)", job->where);
    return (struct chunk_statement){
        .relation = relation,
        .setup = uses_search_path ? "SET LOCAL search_path TO DEFAULT;" : NULL,
        .select = buf_get_text(sql),
        .column_names = copy->column_names,
    };
}

static void init_copy(struct running_copy *copy, const struct table_copy_input *job)
{
    *copy = (struct running_copy){
        .job = job,
        .reader = table_reader_new(job->schema, job->sessions[0].writer),
        .writer_table = writer_table_new(job->schema),
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .batch_written = PTHREAD_COND_INITIALIZER,
    };
    copy->column_names = table_query_list_columns(job->schema, &copy->arena);
}

static void release_copy(struct running_copy *copy)
{
    range_list_release(&copy->ranges);
    arena_release(&copy->arena);
    writer_table_free(copy->writer_table);
    table_reader_free(copy->reader);
}

bool copy_check_where(const struct table_copy_input *job, struct error *err)
{
    if (!job->scan->relation_count)
        return true;

    struct running_copy copy;
    struct buf sql = {0};

    init_copy(&copy, job);

    struct chunk_statement statement = build_statement(&copy, job->scan->relations, &sql);
    bool ok = chunk_scanner_check_statement(job->sessions[0].scanner, &statement, err);

    buf_release(&sql);
    release_copy(&copy);
    if (!ok && ((error_has_sqlstate(err, "42") && !error_has_sqlstate(err, "42501")) ||
                error_has_sqlstate(err, "22"))) {
        err->status = STATUS_LOCAL;
        error_prefix(err, "invalid --where: could not read table %s", job->schema->label);
    }
    return ok;
}

size_t copy_get_session_count(const struct scan_table *table, size_t jobs)
{
    struct range_list ranges = range_list_build(table, &(struct snapshot_table_options){0}, jobs);
    size_t range_count = ranges.count;

    range_list_release(&ranges);
    if (scan_table_get_byte_count(table) < MIN_PARALLEL_BYTES)
        return 1;
    return range_count < jobs ? range_count : jobs;
}

static void clear_batch(struct line_batch *batch)
{
    spool_truncate(&batch->lines, 0);
    batch->row_count = 0;
}

static void discard_current_batch(void *context)
{
    struct range_worker *worker = context;

    clear_batch(&worker->current);
}

/* The main thread advances the offset, also in the middle of a line. */
static uint64_t get_written_offset(const struct running_copy *copy)
{
    return __atomic_load_n(&copy->output->written_offset, __ATOMIC_RELAXED);
}

/*
 * Waits until the main thread has written the submitted batch, or has aborted. The session is kept
 * alive as long as the output makes progress.
 */
static bool wait_for_submitted_batch(struct range_worker *worker, struct error *err)
{
    struct running_copy *copy = worker->copy;

    for (;;) {
        uint64_t offset = get_written_offset(copy);

        pthread_mutex_lock(&copy->mutex);
        if (worker->submitted.range && !copy->is_aborted)
            thread_wait_for_condition(&copy->batch_written, &copy->mutex, PROGRESS_POLL_MS);

        bool is_done = !worker->submitted.range || copy->is_aborted;

        pthread_mutex_unlock(&copy->mutex);
        if (is_done)
            return true;
        if (offset != get_written_offset(copy) &&
            !chunk_scanner_keep_alive(worker->session.scanner, err))
            return false;
    }
}

/* Passes the current batch to the main thread, once that has written the previous one. */
static bool submit_batch(void *context, int64_t next_block, struct error *err)
{
    struct range_worker *worker = context;
    struct running_copy *copy = worker->copy;

    if (!wait_for_submitted_batch(worker, err) ||
        !snapshot_check_composites_unchanged(worker->session.db, copy->job->schema, err))
        return false;
    pthread_mutex_lock(&copy->mutex);

    bool is_aborted = copy->is_aborted;

    if (!is_aborted) {
        struct line_batch reused = worker->submitted;

        worker->submitted = worker->current;
        worker->submitted.range = worker->range;
        worker->submitted.next_block = next_block;
        worker->current = reused;
    }
    pthread_mutex_unlock(&copy->mutex);
    eventfd_write(copy->wakeup_fd, 1);
    clear_batch(&worker->current);
    return !is_aborted || error_set(err, STATUS_RETRY, "the copy was aborted");
}

static void reserve_seq_block(struct range_worker *worker)
{
    worker->source.position.seq = atomic_fetch_add(&worker->copy->next_seq, SEQ_BLOCK_SIZE);
    worker->seq_limit = worker->source.position.seq + SEQ_BLOCK_SIZE;
}

static bool write_row_to_batch(void *context, char *data, size_t len, struct error *err)
{
    struct range_worker *worker = context;
    const struct running_copy *copy = worker->copy;

    if (!table_reader_parse_row(copy->reader, READ_ALL_COLUMNS, (struct span){data, len},
                                worker->cells, &worker->source.partition, err) ||
        !writer_write_row(worker->session.writer, copy->writer_table, &worker->source,
                          &(struct captured_row){'r', .after = worker->cells},
                          &worker->current.lines.tail, err))
        return false;
    worker->current.row_count++;
    if (++worker->source.position.seq == worker->seq_limit)
        reserve_seq_block(worker);
    return spool_spill(&worker->current.lines, err);
}

static bool read_range(struct range_worker *worker, struct copy_range *range, struct error *err)
{
    struct chunk_consumer consumer = {write_row_to_batch, discard_current_batch, submit_batch,
                                      worker};
    struct buf sql = {0};
    struct chunk_statement statement = build_statement(worker->copy, range->relation, &sql);

    worker->range = range;

    bool ok =
        chunk_scanner_read(worker->session.scanner, &statement, range->blocks, &consumer, err);

    buf_release(&sql);
    if (!ok && err->sqlstate[0] && !error_has_sqlstate(err, SQLSTATE_SNAPSHOT_UNUSABLE))
        error_prefix(err, "could not read table %s", worker->copy->job->schema->label);
    return ok;
}

static void *run_worker(void *context)
{
    struct range_worker *worker = context;
    struct running_copy *copy = worker->copy;
    size_t index;

    reserve_seq_block(worker);
    while ((index = atomic_fetch_add(&copy->next_range, 1)) < copy->ranges.count &&
           read_range(worker, &copy->ranges.items[index], &worker->err))
        continue;
    pthread_mutex_lock(&copy->mutex);
    worker->is_finished = true;
    pthread_mutex_unlock(&copy->mutex);
    eventfd_write(copy->wakeup_fd, 1);
    return NULL;
}

static bool start_worker(struct range_worker *worker, struct running_copy *copy,
                         struct snapshot_session session, const struct change_source *source,
                         struct error *err)
{
    *worker = (struct range_worker){
        .copy = copy,
        .session = session,
        .socket_fd = dup(db_get_socket(session.db)),
        .source = *source,
        .cells = mem_alloc_zeroed(copy->job->schema->column_count, sizeof(struct cell)),
    };
    if (thread_start(&worker->thread, run_worker, worker, err))
        return true;
    close(worker->socket_fd);
    free(worker->cells);
    return false;
}

static void write_table_header(struct running_copy *copy)
{
    if (copy->has_begun)
        return;
    copy->has_begun = true;
    event_output_add_schema(copy->output, copy->job->schema);
    event_output_add_event(copy->output, copy->job->begin_marker);
}

/* Writes the part of `lines` that is in its file, in blocks of complete lines. */
static bool write_spilled_lines(struct event_output *output, const struct spool *lines,
                                struct error *err)
{
    struct spool_view view = {0};
    size_t block_size = EVENT_OUTPUT_BLOCK_SIZE;
    bool ok = true;

    for (uint64_t offset = 0; ok && offset < lines->file_size;) {
        size_t len =
            lines->file_size - offset < block_size ? lines->file_size - offset : block_size;
        const char *block = spool_read(lines, &view, offset, len, err);
        const char *last_newline = block ? memrchr(block, '\n', len) : NULL;

        ok = block != NULL;
        if (!last_newline) {
            block_size *= 2;
            continue;
        }
        len = (size_t)(last_newline - block) + 1;
        ok = event_output_write_lines(output, (struct span){block, len}, err);
        offset += len;
    }
    buf_release(&view.bytes);
    return ok;
}

/* Small batches are collected in the buffer, so that many small tables need few writes. */
static bool write_lines(struct event_output *output, const struct spool *lines, struct error *err)
{
    if (!write_spilled_lines(output, lines, err))
        return false;
    if (lines->tail.len >= EVENT_OUTPUT_BLOCK_SIZE)
        return event_output_write_lines(output, buf_get_span(&lines->tail), err);
    buf_add_span(&output->buffer, buf_get_span(&lines->tail));
    return event_output_flush_if_full(output, err);
}

static bool write_batch(struct running_copy *copy, const struct line_batch *batch,
                        struct error *err)
{
    const struct snapshot_table_options *options = &copy->job->options;

    write_table_header(copy);
    if (!write_lines(copy->output, &batch->lines, err))
        return false;

    struct snapshot_cursor cursor =
        range_list_record_progress(&copy->ranges, batch->range, batch->next_block);

    if (options->on_cursor && !batch->range->relation->leaf_oids)
        options->on_cursor(options->context, cursor);
    progress_add_rows(copy->progress, batch->row_count);
    return true;
}

/* Writes the batch that `worker` has submitted, if any. Sets *is_finished if none will follow. */
static bool write_submitted_batch(struct range_worker *worker, bool *is_finished, struct error *err)
{
    struct running_copy *copy = worker->copy;

    pthread_mutex_lock(&copy->mutex);
    struct line_batch batch = worker->submitted;
    *is_finished = worker->is_finished;
    pthread_mutex_unlock(&copy->mutex);

    if (*is_finished && worker->err.status) {
        error_move(err, &worker->err);
        return false;
    }
    if (!batch.range)
        return true;
    if (!write_batch(copy, &batch, err))
        return false;
    pthread_mutex_lock(&copy->mutex);
    worker->submitted.range = NULL;
    pthread_cond_broadcast(&copy->batch_written);
    pthread_mutex_unlock(&copy->mutex);
    return true;
}

/* Writes the workers' batches until all workers have finished. */
static bool write_all_batches(struct running_copy *copy, struct range_worker *workers,
                              size_t worker_count, struct error *err)
{
    for (size_t finished_count = 0; finished_count < worker_count;) {
        eventfd_t wakeup_count;

        if (!wait_fd(copy->wakeup_fd, POLLIN, WAIT_FOREVER, err))
            return false;
        eventfd_read(copy->wakeup_fd, &wakeup_count);
        finished_count = 0;
        for (size_t i = 0; i < worker_count; i++) {
            bool is_finished;

            if (!write_submitted_batch(&workers[i], &is_finished, err))
                return false;
            finished_count += is_finished;
        }
    }
    return true;
}

/*
 * Makes the workers fail at the end of their chunks. Unless the sessions are to copy other tables,
 * it also wakes those that wait for the server.
 */
static void abort_workers(struct running_copy *copy, const struct range_worker *workers,
                          size_t worker_count, bool keeps_sessions)
{
    pthread_mutex_lock(&copy->mutex);
    copy->is_aborted = true;
    pthread_cond_broadcast(&copy->batch_written);
    pthread_mutex_unlock(&copy->mutex);
    for (size_t i = 0; !keeps_sessions && i < worker_count; i++)
        shutdown(workers[i].socket_fd, SHUT_RDWR);
}

static void join_worker(struct range_worker *worker)
{
    pthread_join(worker->thread, NULL);
    spool_release(&worker->current.lines);
    spool_release(&worker->submitted.lines);
    free(worker->cells);
    error_clear(&worker->err);
    close(worker->socket_fd);
}

static bool run_workers(struct running_copy *copy, struct change_source *source, struct error *err)
{
    const struct table_copy_input *job = copy->job;

    if ((copy->wakeup_fd = eventfd(0, EFD_CLOEXEC)) < 0)
        return error_errno(err, "could not create an eventfd for the copy");

    struct range_worker *workers = mem_alloc_zeroed(job->session_count, sizeof *workers);
    size_t worker_count = 0;
    bool ok = true;

    copy->next_seq = source->position.seq;
    while (
        worker_count < job->session_count &&
        (ok = start_worker(&workers[worker_count], copy, job->sessions[worker_count], source, err)))
        worker_count++;
    ok = ok && write_all_batches(copy, workers, worker_count, err);
    if (!ok)
        abort_workers(copy, workers, worker_count,
                      error_has_sqlstate(err, SQLSTATE_SNAPSHOT_UNUSABLE));
    for (size_t i = 0; i < worker_count; i++) {
        join_worker(&workers[i]);
        if (workers[i].source.position.seq > source->position.seq)
            source->position.seq = workers[i].source.position.seq;
    }
    free(workers);
    close(copy->wakeup_fd);
    return ok;
}

bool copy_write_rows(const struct table_copy_input *job, struct change_source *source,
                     struct progress *progress, struct event_output *output, struct error *err)
{
    struct running_copy copy;

    init_copy(&copy, job);
    copy.ranges = range_list_build(job->scan, &job->options, job->session_count);
    copy.progress = progress;
    copy.output = output;

    bool ok = run_workers(&copy, source, err);

    /* A partitioned table may have no leaf. */
    if (ok)
        write_table_header(&copy);
    release_copy(&copy);
    return ok;
}
