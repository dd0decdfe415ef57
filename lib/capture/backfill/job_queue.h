/*
 * The requests and jobs of a stream, and the checkpoint entries by which a sink stores them. It
 * performs no I/O.
 *
 * A stream does not wait for its sink's hello, so it may handle requests and rows before
 * job_queue_resume(). The queue records what these imply for the jobs that are restored later.
 */
#ifndef PGCDC_CAPTURE_BACKFILL_JOB_QUEUE_H
#define PGCDC_CAPTURE_BACKFILL_JOB_QUEUE_H

#include "capture/backfill/job.h"

#define FIRST_COPY_REQUEST_ID "first copy"

struct job_queue;

/* Returns an empty queue. It borrows *checkpoint_lsn, the position of the last checkpoint. */
struct job_queue *job_queue_new(struct backfill_limits default_limits, const lsn_t *checkpoint_lsn);
/* Frees `queue`, which may be NULL. */
void job_queue_free(struct job_queue *queue);
/* Restores the jobs that a sink has stored at `position`, and drops the requests that it covers. */
void job_queue_resume(struct job_queue *queue, struct backfill_list stored, lsn_t position);

/* Returns true if a request that committed at `commit_lsn` is stored already, or has ended. */
bool job_queue_has_passed(const struct job_queue *queue, lsn_t commit_lsn);
/*
 * Adds `request`, whose message has `size` bytes, without its jobs. Returns NULL if its id is
 * known, and then reports its status again; or if the queue is full, and then fails the request.
 */
struct queued_request *job_queue_add_request(struct job_queue *queue,
                                             const struct backfill_request *request, size_t size,
                                             lsn_t commit_lsn);
/* Adds a job for `table` to `request`, and returns it. */
struct backfill_job *job_queue_add_job(struct job_queue *queue, struct queued_request *request,
                                       const struct table_identity *table,
                                       enum backfill_method method);
/* Adds a job for the first copy of `table`, unless one is running or not yet acknowledged. */
void job_queue_add_first_copy(struct job_queue *queue, const struct table_identity *table);
/* Cancels the jobs of table `oid`, or of CATALOG_ALL_TABLES, requested up to `commit_lsn`. */
void job_queue_cancel_jobs(struct job_queue *queue, uint32_t oid, lsn_t commit_lsn);
/* Marks `request` as failed, logs `err` as a warning, and clears it. Its jobs continue. */
void queued_request_fail(struct queued_request *request, struct error *err);

/* Returns the first job in JOB_PENDING, or NULL. */
struct backfill_job *job_queue_get_next_job(const struct job_queue *queue);
/* Records that `row_count` rows of `job` were written. Completes it if its cursor is at the end. */
void job_queue_record_chunk(struct job_queue *queue, struct backfill_job *job, int64_t row_count,
                            lsn_t position);
/* Moves the cursor of `job` back to the beginning. */
void job_queue_restart_job(struct job_queue *queue, struct backfill_job *job);
/* Removes and frees `job`. */
void job_queue_remove_job(struct job_queue *queue, struct backfill_job *job);
/* Moves `job` to JOB_SNAPSHOT_READY. */
void job_queue_mark_snapshot_ready(struct job_queue *queue, struct backfill_job *job);
/* Claims the jobs in JOB_SNAPSHOT_READY. Returns their number, and their tables in a new *oids. */
size_t job_queue_claim_snapshots(struct job_queue *queue, uint32_t **oids);

/* Returns true if streamed rows can affect a job, including one that is not restored yet. */
bool job_queue_needs_rows(const struct job_queue *queue);
/*
 * Records an insert into table `oid` that lacks TOAST values, which a sink cannot complete if it
 * did not have the row. `old_key` is the encoded key from which the row moved, or empty.
 * `active_scan_id` identifies the job that is being scanned, or is 0.
 */
void job_queue_observe_partial_insert(struct job_queue *queue, uint32_t oid, struct span key,
                                      struct span old_key, uint64_t active_scan_id);
/* Updates the jobs for a `start`, `snapshot` or `checkpoint` event, and ignores any other. */
void job_queue_observe_event(struct job_queue *queue, const struct event *event);

/* Requires a checkpoint if one at `position` would end a request. */
void job_queue_check_request_ends(struct job_queue *queue, lsn_t position);
/* Returns true if the jobs have changed in a way that the next checkpoint must report. */
bool job_queue_needs_checkpoint(const struct job_queue *queue);
/* Lists the jobs in `checkpoint`, valid until the next call, and removes the complete ones. */
void job_queue_fill_checkpoint(struct job_queue *queue, struct checkpoint_event *checkpoint);

/* Receives the state of a request whose end has not been reported. */
typedef void request_state_fn(void *context, const struct queued_request *request,
                              enum backfill_state state);
/* Passes each unreported request to `report`, and marks those that have ended at `acked_lsn`. */
void job_queue_report_requests(struct job_queue *queue, lsn_t acked_lsn, request_state_fn *report,
                               void *context);

/* Returns true if the queue has any request, even one that has ended. */
bool job_queue_has_requests(const struct job_queue *queue);
/* Returns true if the end of some request has not been reported. */
bool job_queue_has_unreported_requests(const struct job_queue *queue);
/* Returns true if the queue has any job. */
bool job_queue_has_jobs(const struct job_queue *queue);

#endif
