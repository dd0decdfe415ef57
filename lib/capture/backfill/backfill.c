/*
 * Connects the stream with the parts of the backfill. The request handler fills the job queue. This
 * file passes the queue's next job to the table scan, and records each step's result in the queue.
 */
#include "capture/backfill/backfill.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/wait.h"
#include "capture/backfill/request_handler.h"
#include "capture/backfill/table_scan.h"

enum { LOCK_RETRY_DELAY_MS = 500, ERROR_RETRY_DELAY_MS = 2000 };

struct backfill {
    const struct catalog *catalog;
    struct job_queue *queue;
    struct authorizer *authorizer;
    struct request_handler *handler;
    struct table_scan *scan;
    struct buf key; /* scratch space for the encoded keys of a streamed row */
    struct buf old_key;
};

struct backfill *backfill_new(const struct backfill_options *options, struct error *err)
{
    struct backfill *backfill = mem_alloc_zeroed(1, sizeof *backfill);

    backfill->catalog = options->catalog;
    backfill->queue = job_queue_new(options->limits, &options->output->position);
    backfill->authorizer = authorizer_new();
    backfill->scan =
        table_scan_new(options->catalog, options->slot, options->writer_options, options->output);
    backfill->handler = request_handler_new(
        &(struct request_handler_options){options->catalog, options->slot, options->signal_table,
                                          backfill->authorizer, backfill->queue},
        err);
    if (backfill->handler)
        return backfill;
    backfill_free(backfill);
    return NULL;
}

void backfill_free(struct backfill *backfill)
{
    if (!backfill)
        return;
    request_handler_free(backfill->handler);
    table_scan_free(backfill->scan);
    authorizer_free(backfill->authorizer);
    job_queue_free(backfill->queue);
    buf_release(&backfill->key);
    buf_release(&backfill->old_key);
    free(backfill);
}

void backfill_resume(struct backfill *backfill, struct backfill_list stored, lsn_t position)
{
    job_queue_resume(backfill->queue, stored, position);
}

bool backfill_schedule_first_copy(struct backfill *backfill, const struct table_schema *table)
{
    struct table_identity identity = table_identity_from_schema(table);

    if (!table->key_count || db_is_standby(backfill->catalog->db))
        return false;
    job_queue_add_first_copy(backfill->queue, &identity);
    return true;
}

size_t backfill_claim_snapshot_requests(struct backfill *backfill, uint32_t **oids)
{
    return job_queue_claim_snapshots(backfill->queue, oids);
}

bool backfill_handle_message(struct backfill *backfill, const struct pgoutput_message *message,
                             lsn_t commit_lsn, struct error *err)
{
    return request_handler_process_message(backfill->handler, message, commit_lsn, err);
}

bool backfill_handle_insert(struct backfill *backfill, const struct pgoutput_message *message,
                            lsn_t commit_lsn, struct error *err)
{
    return request_handler_process_insert(backfill->handler, message, commit_lsn, err);
}

bool backfill_has_expired_proofs(const struct backfill *backfill, lsn_t confirmed_lsn)
{
    return authorizer_has_expired_proofs(backfill->authorizer, confirmed_lsn);
}

void backfill_delete_expired_proofs(struct backfill *backfill, lsn_t confirmed_lsn)
{
    authorizer_delete_expired_proofs(backfill->authorizer, backfill->catalog->db, confirmed_lsn);
}

static bool has_complete_key(const struct table_schema *schema, const struct cell *cells)
{
    for (size_t i = 0; i < schema->key_count; i++)
        if (cells[schema->key[i]].kind == CELL_ABSENT ||
            cells[schema->key[i]].kind == CELL_UNCHANGED)
            return false;
    return schema->key_count > 0;
}

/* Returns the encoded key of `cells` in `scratch`. It is empty if `cells` is NULL or lacks a key.
 */
static struct span encode_key(const struct backfill_row_format *format, const struct cell *cells,
                              struct buf *scratch)
{
    scratch->len = 0;
    if (!cells || !has_complete_key(format->schema, cells) ||
        !writer_write_key(format->writer, format->writer_table, cells, scratch))
        return (struct span){0};
    return buf_get_span(scratch);
}

/* Returns true for an insert that lacks TOAST values, such as the second half of a key change. */
static bool is_partial_insert(const struct table_schema *schema, const struct captured_row *row)
{
    for (size_t i = 0; row->op == 'c' && i < schema->column_count; i++)
        if (row->after[i].kind == CELL_UNCHANGED)
            return true;
    return false;
}

void backfill_observe_row(struct backfill *backfill, const struct backfill_row_format *format,
                          uint32_t xid, const struct captured_row *row)
{
    if (!job_queue_needs_rows(backfill->queue))
        return;

    const struct table_schema *schema = format->schema;
    bool is_needed_by_scan = table_scan_needs_change(backfill->scan, schema->oid, xid);
    bool is_partial = is_partial_insert(schema, row);

    if (!is_needed_by_scan && !is_partial)
        return;

    struct span key = encode_key(format, row->op == 'd' ? row->before : row->after, &backfill->key);

    if (is_needed_by_scan)
        table_scan_observe_row(backfill->scan, xid, schema, key, row);
    if (is_partial && key.len)
        job_queue_observe_partial_insert(backfill->queue, schema->oid, key,
                                         encode_key(format, row->moved_from, &backfill->old_key),
                                         table_scan_get_id(backfill->scan));
}

void backfill_observe_truncate(struct backfill *backfill, uint32_t oid, uint32_t xid)
{
    if (table_scan_needs_change(backfill->scan, oid, xid))
        table_scan_observe_truncate(backfill->scan, xid);
}

void backfill_observe_event(struct backfill *backfill, const struct event *event)
{
    table_scan_observe_event(backfill->scan, event);
    job_queue_observe_event(backfill->queue, event);
}

/*
 * Retries `job` after a transient error, and else fails its request. Returns false if the error
 * must stop the stream: a failed first copy does, but a client's failed request does not.
 */
static bool handle_scan_error(struct backfill *backfill, struct backfill_job *job,
                              struct error *err)
{
    table_scan_disconnect(backfill->scan);
    if (err->interrupted || err->status == STATUS_LOCAL)
        return false;
    if (error_has_sqlstate(err, "55P03") || error_has_sqlstate(err, "40P01")) {
        table_scan_delay_read(backfill->scan, LOCK_RETRY_DELAY_MS);
        error_clear(err);
    } else if (err->status == STATUS_RETRY) {
        table_scan_delay_read(backfill->scan, ERROR_RETRY_DELAY_MS);
        error_prefix(err, "the backfill will try again");
        error_warn(err);
    } else if (job->request->is_first_copy && !error_has_sqlstate(err, "42P01")) {
        return false;
    } else {
        queued_request_fail(job->request, err);
        job_queue_remove_job(backfill->queue, job);
    }
    return true;
}

static bool run_scan_step(struct backfill *backfill, struct backfill_job *job, lsn_t position,
                          struct error *err)
{
    int64_t row_count = 0;

    switch (table_scan_run_step(backfill->scan, job, position, &row_count, err)) {
    case SCAN_CONTINUE:
        break;
    case SCAN_CHUNK_WRITTEN:
        job_queue_record_chunk(backfill->queue, job, row_count, position);
        if (job->state == JOB_COMPLETE)
            log_verbose("backfilled table %s: %" PRId64 " rows",
                        table_scan_get_table_label(backfill->scan), job->row_count);
        break;
    case SCAN_SNAPSHOT_PERMITTED:
        job_queue_mark_snapshot_ready(backfill->queue, job);
        break;
    case SCAN_CURSOR_MISMATCH:
        job_queue_restart_job(backfill->queue, job);
        break;
    case SCAN_SOURCE_ERROR:
        return handle_scan_error(backfill, job, err);
    case SCAN_OUTPUT_ERROR:
        return false;
    }
    return true;
}

bool backfill_run_step(struct backfill *backfill, lsn_t position, lsn_t acked_lsn,
                       struct error *err)
{
    struct backfill_job *job = job_queue_get_next_job(backfill->queue);

    table_scan_select_job(backfill->scan, job);
    if (!job_queue_has_requests(backfill->queue))
        return true;
    job_queue_check_request_ends(backfill->queue, position);
    if (!request_handler_send_status(backfill->handler, acked_lsn, job ? job->request : NULL,
                                     table_scan_get_table_label(backfill->scan), err))
        return false;
    /* A due checkpoint precedes the next read, so that the sinks can commit during that read. */
    if (!job || (!table_scan_has_chunk(backfill->scan) && backfill_needs_checkpoint(backfill)))
        return true;
    return run_scan_step(backfill, job, position, err);
}

bool backfill_needs_checkpoint(const struct backfill *backfill)
{
    return job_queue_needs_checkpoint(backfill->queue);
}

void backfill_fill_checkpoint(struct backfill *backfill, struct checkpoint_event *checkpoint)
{
    job_queue_fill_checkpoint(backfill->queue, checkpoint);
}

int64_t backfill_get_timeout_ms(const struct backfill *backfill)
{
    const struct job_queue *queue = backfill->queue;

    if (job_queue_needs_checkpoint(queue))
        return 0;
    if (!job_queue_has_jobs(queue) && !job_queue_has_unreported_requests(queue))
        return WAIT_FOREVER;

    int64_t read_delay_ms = table_scan_get_read_delay_ms(backfill->scan);

    if (job_queue_get_next_job(queue) && !table_scan_has_chunk(backfill->scan) &&
        read_delay_ms < BACKFILL_POLL_INTERVAL_MS)
        return read_delay_ms;
    return BACKFILL_POLL_INTERVAL_MS;
}

bool backfill_is_busy(const struct backfill *backfill)
{
    return job_queue_has_jobs(backfill->queue) || job_queue_needs_checkpoint(backfill->queue);
}
