#include "capture/backfill/job_queue.h"

#include <stdlib.h>

#include "base/identifier.h"
#include "base/invariant.h"
#include "base/log.h"
#include "capture/backfill/cursor_json.h"
#include "pg/catalog.h"

/* These limit the memory of the queue. */
enum {
    MAX_ACTIVE_REQUESTS = 100,
    MAX_ACTIVE_REQUEST_BYTES = 2 * BACKFILL_MAX_REQUEST_SIZE,
    MAX_ENDED_REQUESTS = 1000,
    MAX_EARLY_CANCELS = 1000,
};

/* The partial inserts into one table that were streamed before job_queue_resume(). */
struct early_rereads {
    struct early_rereads *next;
    struct reread_set keys;
    bool has_overflowed;
};

/* A cancellation that was streamed before job_queue_resume(). */
struct early_cancel {
    uint32_t oid;
    lsn_t commit_lsn;
};

struct job_queue {
    struct backfill_limits default_limits;
    const lsn_t *checkpoint_lsn;
    struct queued_request *requests; /* newest first */
    struct backfill_job *jobs;       /* in the order of execution */
    uint64_t last_scan_id;
    struct map first_copy_oids; /* the set of tables whose first copy has been scheduled */
    lsn_t passed_lsn;           /* the requests below it are stored in the sinks, or have ended */

    bool is_resumed;
    struct early_rereads *early_rereads;
    struct map early_rereads_by_oid;
    struct early_cancel *early_cancels;
    size_t early_cancel_count;
    size_t early_cancel_capacity;

    bool needs_checkpoint;
    bool sinks_may_have_entries;
    bool has_unreported_requests;
    struct backfill_list checkpoint_entries; /* of the last checkpoint */
};

struct job_queue *job_queue_new(struct backfill_limits default_limits, const lsn_t *checkpoint_lsn)
{
    struct job_queue *queue = mem_alloc_zeroed(1, sizeof *queue);

    queue->default_limits = default_limits;
    queue->checkpoint_lsn = checkpoint_lsn;
    return queue;
}

struct backfill_job *job_queue_add_job(struct job_queue *queue, struct queued_request *request,
                                       const struct table_identity *table,
                                       enum backfill_method method)
{
    struct backfill_job *job = mem_alloc_zeroed(1, sizeof *job);
    struct backfill_job **link = &queue->jobs;

    /* A repair is short and has a waiting client, so it precedes the scans of whole tables. */
    while (*link && (method == BACKFILL_ALL_ROWS || (*link)->method != BACKFILL_ALL_ROWS))
        link = &(*link)->next;
    *job = (struct backfill_job){
        .next = *link,
        .request = request,
        .scan_id = ++queue->last_scan_id,
        .method = method,
        .state = JOB_PENDING,
        .oid = table->oid,
        .nspname = mem_copy_text(table->nspname),
        .relname = mem_copy_text(table->relname),
    };
    *link = job;
    request->job_count++;
    request->is_end_reported = false;
    queue->has_unreported_requests = true;
    queue->needs_checkpoint = true;
    return job;
}

void job_queue_remove_job(struct job_queue *queue, struct backfill_job *job)
{
    struct backfill_job **link = &queue->jobs;

    while (*link != job)
        link = &(*link)->next;
    *link = job->next;
    if (job->state != JOB_COMPLETE)
        job->request->end_lsn = *queue->checkpoint_lsn + 1;
    ASSERT(job->request->job_count > 0);
    job->request->job_count--;
    queue->needs_checkpoint = true;
    free(job->nspname);
    free(job->relname);
    key_list_release(&job->keys);
    backfill_cursor_release(&job->cursor);
    free(job);
}

void job_queue_restart_job(struct job_queue *queue, struct backfill_job *job)
{
    backfill_cursor_release(&job->cursor);
    job->scan_id = ++queue->last_scan_id;
}

static struct queued_request *find_request(const struct job_queue *queue, const char *id)
{
    struct queued_request *request = queue->requests;

    while (request && strcmp(request->id, id) != 0)
        request = request->next;
    return request;
}

static struct queued_request *find_or_create_request(struct job_queue *queue, const char *id,
                                                     lsn_t commit_lsn)
{
    struct queued_request *request = find_request(queue, id);

    if (request)
        return request;
    request = mem_alloc_zeroed(1, sizeof *request);
    *request = (struct queued_request){
        .next = queue->requests,
        .id = mem_copy_text(id),
        .commit_lsn = commit_lsn,
        .limits = queue->default_limits,
        .is_first_copy = strcmp(id, FIRST_COPY_REQUEST_ID) == 0,
        .outcome = BACKFILL_DONE,
    };
    queue->requests = request;
    return request;
}

/* Ignores the members of `limits` that are 0 or out of range. */
static void override_limits(struct queued_request *request, struct backfill_limits limits)
{
    if (limits.chunk_rows > 0 && limits.chunk_rows <= BACKFILL_MAX_CHUNK_ROWS)
        request->limits.chunk_rows = limits.chunk_rows;
    if (limits.rows_per_s > 0)
        request->limits.rows_per_s = limits.rows_per_s;
}

/* Frees `request` and its jobs without reporting a status. */
static void remove_request(struct job_queue *queue, struct queued_request *request)
{
    struct queued_request **link = &queue->requests;

    for (struct backfill_job *job = queue->jobs, *next; job; job = next) {
        next = job->next;
        if (job->request == request)
            job_queue_remove_job(queue, job);
    }
    while (*link != request)
        link = &(*link)->next;
    *link = request->next;
    free(request->id);
    free(request->error_message);
    free(request);
}

static void release_early_records(struct job_queue *queue)
{
    for (struct early_rereads *rereads = queue->early_rereads, *next; rereads; rereads = next) {
        next = rereads->next;
        reread_set_release(&rereads->keys);
        free(rereads);
    }
    queue->early_rereads = NULL;
    map_clear(&queue->early_rereads_by_oid);
    queue->early_cancel_count = 0;
}

void job_queue_free(struct job_queue *queue)
{
    if (!queue)
        return;
    while (queue->requests)
        remove_request(queue, queue->requests);
    release_early_records(queue);
    map_release(&queue->early_rereads_by_oid);
    free(queue->early_cancels);
    map_release(&queue->first_copy_oids);
    backfill_list_release(&queue->checkpoint_entries);
    free(queue);
}

/* An error of class 42 names only objects and privileges. Any other may quote a row value. */
void queued_request_fail(struct queued_request *request, struct error *err)
{
    if (request->outcome != BACKFILL_FAILED && error_has_sqlstate(err, "42"))
        request->error_message = mem_copy_text(err->message);
    request->outcome = BACKFILL_FAILED;
    error_prefix(err, "backfill failed");
    error_warn(err);
}

/* The newest ended requests are kept, so that a resent one is not executed again. */
static void evict_ended_requests(struct job_queue *queue)
{
    size_t ended_count = 0;

    for (struct queued_request *request = queue->requests, *next; request; request = next) {
        next = request->next;
        if (!request->job_count && ++ended_count > MAX_ENDED_REQUESTS)
            remove_request(queue, request);
    }
}

static bool has_capacity(const struct job_queue *queue, size_t new_size)
{
    size_t active_count = 0;
    size_t total_size = new_size;

    for (const struct queued_request *request = queue->requests; request; request = request->next) {
        if (request->job_count) {
            active_count++;
            total_size += request->size;
        }
    }
    return active_count < MAX_ACTIVE_REQUESTS && total_size <= MAX_ACTIVE_REQUEST_BYTES;
}

struct queued_request *job_queue_add_request(struct job_queue *queue,
                                             const struct backfill_request *request, size_t size,
                                             lsn_t commit_lsn)
{
    struct queued_request *queued = find_request(queue, request->id);
    struct error err = {0};

    queue->has_unreported_requests = true;
    if (queued) {
        queued->is_end_reported = false;
        return NULL;
    }
    evict_ended_requests(queue);
    queued = find_or_create_request(queue, request->id, commit_lsn);
    queued->size = size;
    override_limits(queued, request->limits);
    if (has_capacity(queue, size))
        return queued;
    error_fill(&err, STATUS_PERMANENT, "too many requests are waiting already");
    queued_request_fail(queued, &err);
    return NULL;
}

static bool has_job_for_table(const struct job_queue *queue, const struct queued_request *request,
                              uint32_t oid)
{
    for (const struct backfill_job *job = queue->jobs; job; job = job->next)
        if (job->oid == oid && job->request == request)
            return true;
    return false;
}

void job_queue_add_first_copy(struct job_queue *queue, const struct table_identity *table)
{
    struct queued_request *request = find_or_create_request(queue, FIRST_COPY_REQUEST_ID, LSN_NONE);

    /* The sinks report a table as not copied until they have acknowledged its finished copy. */
    if (request->is_end_reported)
        map_clear(&queue->first_copy_oids);

    void **is_scheduled = map_put(&queue->first_copy_oids, MAP_KEY(table->oid));

    if (!*is_scheduled && !has_job_for_table(queue, request, table->oid))
        job_queue_add_job(queue, request, table, BACKFILL_ALL_ROWS);
    *is_scheduled = queue;
}

static void cancel_matching_jobs(struct job_queue *queue, uint32_t oid, lsn_t max_commit_lsn)
{
    for (struct backfill_job *job = queue->jobs, *next; job; job = next) {
        struct queued_request *request = job->request;

        next = job->next;
        if (job->state == JOB_COMPLETE || request->commit_lsn > max_commit_lsn ||
            (oid != CATALOG_ALL_TABLES && job->oid != oid))
            continue;

        char *label = identifier_format_qualified(job->nspname, job->relname);

        log_notice("cancelled the backfill of table %s", label);
        free(label);
        if (request->outcome != BACKFILL_FAILED)
            request->outcome = BACKFILL_CANCELLED;
        job_queue_remove_job(queue, job);
    }
}

void job_queue_cancel_jobs(struct job_queue *queue, uint32_t oid, lsn_t commit_lsn)
{
    cancel_matching_jobs(queue, oid, commit_lsn);
    if (queue->is_resumed || queue->early_cancel_count >= MAX_EARLY_CANCELS)
        return;
    queue->early_cancels = mem_grow(queue->early_cancels, &queue->early_cancel_capacity,
                                    queue->early_cancel_count + 1, sizeof *queue->early_cancels);
    queue->early_cancels[queue->early_cancel_count++] = (struct early_cancel){oid, commit_lsn};
}

struct backfill_job *job_queue_get_next_job(const struct job_queue *queue)
{
    struct backfill_job *job = queue->jobs;

    while (job && job->state != JOB_PENDING)
        job = job->next;
    return job;
}

void job_queue_record_chunk(struct job_queue *queue, struct backfill_job *job, int64_t row_count,
                            lsn_t position)
{
    ASSERT(job->state == JOB_PENDING);
    job->row_count += row_count;
    job->request->row_count += row_count;
    queue->needs_checkpoint = true;
    if (job->cursor.is_scan_complete && !job->cursor.rereads.count) {
        job->state = JOB_COMPLETE;
        job->request->end_lsn = position;
    }
}

void job_queue_mark_snapshot_ready(struct job_queue *queue, struct backfill_job *job)
{
    ASSERT(job->method == BACKFILL_SNAPSHOT && job->state == JOB_PENDING);
    job->state = JOB_SNAPSHOT_READY;
    queue->needs_checkpoint = true;
}

size_t job_queue_claim_snapshots(struct job_queue *queue, uint32_t **oids)
{
    size_t count = 0;
    size_t capacity = 0;

    *oids = NULL;
    for (struct backfill_job *job = queue->jobs; job && job->method != BACKFILL_ALL_ROWS;
         job = job->next) {
        if (job->state != JOB_SNAPSHOT_READY)
            continue;
        *oids = mem_grow(*oids, &capacity, count + 1, sizeof **oids);
        (*oids)[count++] = job->oid;
        job->state = JOB_SNAPSHOT_CLAIMED;
    }
    return count;
}

bool job_queue_needs_rows(const struct job_queue *queue)
{
    return queue->jobs || !queue->is_resumed;
}

/* Once the scan is complete, the sink has every row except those that are still to be reread. */
static bool may_sink_lack_row(const struct backfill_job *job, struct span old_key,
                              uint64_t active_scan_id)
{
    if (job->cursor.is_scan_complete)
        return !old_key.len || reread_set_contains(&job->cursor.rereads, old_key);
    return job->cursor.last_key || job->method == BACKFILL_KEYS || job->scan_id == active_scan_id;
}

static void add_early_reread(struct job_queue *queue, uint32_t oid, struct span key)
{
    struct early_rereads *rereads = map_get(&queue->early_rereads_by_oid, MAP_KEY(oid));

    if (!rereads) {
        rereads = mem_alloc_zeroed(1, sizeof *rereads);
        rereads->next = queue->early_rereads;
        queue->early_rereads = rereads;
        *map_put(&queue->early_rereads_by_oid, MAP_KEY(oid)) = rereads;
    }
    rereads->has_overflowed |= rereads->keys.count >= REREAD_SET_MAX_KEYS;
    if (rereads->has_overflowed)
        reread_set_release(&rereads->keys);
    else
        reread_set_add(&rereads->keys, key);
}

void job_queue_observe_partial_insert(struct job_queue *queue, uint32_t oid, struct span key,
                                      struct span old_key, uint64_t active_scan_id)
{
    for (struct backfill_job *job = queue->jobs; job; job = job->next) {
        if (job->oid != oid || job->state == JOB_COMPLETE ||
            !may_sink_lack_row(job, old_key, active_scan_id))
            continue;
        if (job->cursor.rereads.count < REREAD_SET_MAX_KEYS)
            reread_set_add(&job->cursor.rereads, key);
        else
            job_queue_restart_job(queue, job);
    }
    if (!queue->is_resumed)
        add_early_reread(queue, oid, key);
}

/* A complete replacing snapshot supersedes every job for its table. */
static void observe_snapshot_marker(struct job_queue *queue, const struct snapshot_event *marker)
{
    if (marker->phase != SNAPSHOT_PHASE_END || marker->merge || marker->is_chunked)
        return;
    for (struct backfill_job *job = queue->jobs; job; job = job->next) {
        if (strcmp(job->relname, marker->relname) == 0 &&
            strcmp(job->nspname, marker->nspname) == 0) {
            job->request->row_count += marker->row_count;
            job->is_superseded = true;
        }
    }
}

/* A `start` event discards the lines since the last checkpoint, including snapshots. */
static void observe_start(struct job_queue *queue)
{
    queue->passed_lsn = lsn_max(queue->passed_lsn, *queue->checkpoint_lsn);
    for (struct backfill_job *job = queue->jobs; job; job = job->next) {
        if (job->state == JOB_SNAPSHOT_CLAIMED)
            job->state = JOB_SNAPSHOT_READY;
        job->is_superseded = false;
    }
}

static void remove_superseded_jobs(struct job_queue *queue)
{
    for (struct backfill_job *job = queue->jobs, *next; job; job = next) {
        next = job->next;
        if (job->is_superseded)
            job_queue_remove_job(queue, job);
    }
}

void job_queue_observe_event(struct job_queue *queue, const struct event *event)
{
    if (event->kind == EVENT_START)
        observe_start(queue);
    else if (event->kind == EVENT_SNAPSHOT)
        observe_snapshot_marker(queue, &event->snapshot);
    else if (event->kind == EVENT_CHECKPOINT)
        remove_superseded_jobs(queue);
}

void job_queue_check_request_ends(struct job_queue *queue, lsn_t position)
{
    for (const struct queued_request *request = queue->requests; request; request = request->next)
        if (request->end_lsn > *queue->checkpoint_lsn && request->end_lsn <= position)
            queue->needs_checkpoint = true;
}

/*
 * Returns an entry that borrows from `job`, except for cursor_json, which the caller frees. Only a
 * scan of all rows can be resumed; the client of a repair resends its request.
 */
static struct backfill_entry build_checkpoint_entry(const struct backfill_job *job)
{
    const struct queued_request *request = job->request;
    struct backfill_entry entry = {job->oid, job->nspname, .relname = job->relname};

    if (job->method != BACKFILL_ALL_ROWS)
        return entry;
    entry.request_id = request->id;
    entry.row_count = job->row_count;
    entry.chunk_rows = request->limits.chunk_rows;
    entry.rows_per_s = request->limits.rows_per_s;
    entry.is_copied = job->state == JOB_COMPLETE;
    if (job->cursor.last_key && !entry.is_copied)
        entry.cursor_json = cursor_json_encode(&job->cursor);
    return entry;
}

/* Returns the entries of the jobs that write chunks. The caller releases the list. */
static struct backfill_list list_checkpoint_entries(const struct job_queue *queue)
{
    struct backfill_entry *entries = NULL;
    size_t count = 0;
    size_t capacity = 0;

    for (const struct backfill_job *job = queue->jobs; job; job = job->next) {
        if (job->method == BACKFILL_SNAPSHOT)
            continue;
        entries = mem_grow(entries, &capacity, count + 1, sizeof *entries);
        entries[count++] = build_checkpoint_entry(job);
    }

    struct backfill_list list = backfill_list_copy((struct backfill_list){entries, count});

    for (size_t i = 0; i < count; i++)
        free((char *)entries[i].cursor_json);
    free(entries);
    return list;
}

void job_queue_fill_checkpoint(struct job_queue *queue, struct checkpoint_event *checkpoint)
{
    queue->needs_checkpoint = false;
    if (!queue->jobs && !queue->sinks_may_have_entries)
        return;
    backfill_list_release(&queue->checkpoint_entries);
    queue->checkpoint_entries = list_checkpoint_entries(queue);
    checkpoint->has_backfill = true;
    checkpoint->backfill = queue->checkpoint_entries;
    for (struct backfill_job *job = queue->jobs, *next; job; job = next) {
        next = job->next;
        if (job->state == JOB_COMPLETE)
            job_queue_remove_job(queue, job);
    }
    /* If a job remains, the checkpoint of its next chunk reports the removal of the others. */
    if (queue->jobs)
        queue->needs_checkpoint = false;
    /* A sink skips the checkpoints below its position, so those do not clear its entries. */
    queue->sinks_may_have_entries =
        checkpoint->backfill.count > 0 || *queue->checkpoint_lsn < queue->passed_lsn;
}

static bool is_resumable_entry(const struct backfill_entry *entry)
{
    return entry->request_id && entry->nspname && entry->relname && entry->oid && !entry->is_copied;
}

/* The job starts from the beginning without a valid cursor, or after too many early rereads. */
static void restore_job(struct job_queue *queue, const struct backfill_entry *entry)
{
    struct table_identity table = {entry->nspname, entry->relname, .oid = entry->oid};
    struct queued_request *request = find_or_create_request(queue, entry->request_id, LSN_NONE);
    struct backfill_job *job = job_queue_add_job(queue, request, &table, BACKFILL_ALL_ROWS);
    const struct early_rereads *early = map_get(&queue->early_rereads_by_oid, MAP_KEY(job->oid));

    override_limits(request, (struct backfill_limits){entry->chunk_rows, entry->rows_per_s});
    if ((early && early->has_overflowed) || !cursor_json_decode(entry->cursor_json, &job->cursor))
        return;
    job->row_count = entry->row_count;
    request->row_count += entry->row_count;
    for (size_t i = 0; early && i < early->keys.count; i++)
        reread_set_add(&job->cursor.rereads, span_from_text(early->keys.entries[i]->encoded_key));
}

static bool has_entry_of_request(struct backfill_list entries, const char *request_id)
{
    for (size_t i = 0; i < entries.count; i++)
        if (nullable_text_equals(entries.items[i].request_id, request_id))
            return true;
    return false;
}

void job_queue_resume(struct job_queue *queue, struct backfill_list stored, lsn_t position)
{
    for (struct queued_request *request = queue->requests, *next; request; request = next) {
        next = request->next;
        if (request->commit_lsn < position || has_entry_of_request(stored, request->id))
            remove_request(queue, request);
    }
    for (size_t i = 0; i < stored.count; i++)
        if (is_resumable_entry(&stored.items[i]))
            restore_job(queue, &stored.items[i]);
    for (size_t i = 0; i < queue->early_cancel_count; i++)
        if (queue->early_cancels[i].commit_lsn >= position)
            cancel_matching_jobs(queue, queue->early_cancels[i].oid, LSN_NONE);
    release_early_records(queue);
    queue->passed_lsn = position;
    queue->sinks_may_have_entries |= stored.count > 0;
    queue->needs_checkpoint |= queue->sinks_may_have_entries;
    queue->is_resumed = true;
}

void job_queue_report_requests(struct job_queue *queue, lsn_t acked_lsn, request_state_fn *report,
                               void *context)
{
    queue->has_unreported_requests = false;
    for (struct queued_request *request = queue->requests; request; request = request->next) {
        if (request->is_end_reported)
            continue;

        bool has_ended = !request->job_count && acked_lsn >= request->end_lsn;

        report(context, request,
               has_ended            ? request->outcome
               : request->job_count ? BACKFILL_RUNNING
                                    : BACKFILL_SENT);
        request->is_end_reported = has_ended;
        queue->has_unreported_requests |= !has_ended;
    }
}

bool job_queue_has_passed(const struct job_queue *queue, lsn_t commit_lsn)
{
    return commit_lsn < queue->passed_lsn;
}

bool job_queue_needs_checkpoint(const struct job_queue *queue)
{
    return queue->needs_checkpoint;
}

bool job_queue_has_requests(const struct job_queue *queue)
{
    return queue->requests != NULL;
}

bool job_queue_has_unreported_requests(const struct job_queue *queue)
{
    return queue->has_unreported_requests;
}

bool job_queue_has_jobs(const struct job_queue *queue)
{
    return queue->jobs != NULL;
}
