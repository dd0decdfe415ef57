/*
 * A child process that takes one snapshot, and sends the lines of its tables through a pipe. All
 * that can wait for a transaction or a lock happens there, so it never blocks the stream.
 */
#ifndef PGCDC_CAPTURE_COPY_COPY_WORKER_H
#define PGCDC_CAPTURE_COPY_COPY_WORKER_H

#include "capture/copy/copy_job.h"
#include "capture/snapshot/snapshot.h"

struct copy_worker_request {
    const struct catalog *catalog; /* the worker connects to the server of its connection */
    const struct writer_options *writer_options;
    int64_t jobs;
    int64_t stall_timeout_ms;
    struct copy_job *const *copies;
    size_t copy_count;
    /* Larger tables are sent last, like those that are resumed or limited to some partitions. */
    int64_t small_table_size;
};

enum worker_message_kind {
    WORKER_NO_MESSAGE,
    WORKER_OPENED,       /* it has its snapshot */
    WORKER_LARGE_TABLES, /* no small table follows */
    WORKER_TABLE,        /* the following lines are those of one table */
    WORKER_LINE,         /* a line of that table's snapshot: the schema, a marker or a row */
    WORKER_CURSOR,       /* all rows before the cursor have been sent */
    WORKER_TABLE_END,
    WORKER_START_OVER, /* the snapshot has become unusable; `line` says why */
    WORKER_FINISHED,
};

struct worker_message {
    enum worker_message_kind kind;
    struct span line; /* without its newline; valid until the next message is read */

    /* For WORKER_TABLE. */
    uint32_t oid;
    lsn_t snapshot_lsn;
    int64_t estimated_row_count;
    bool fits_schema; /* the snapshot has the table as in its copy's `schema` */

    struct snapshot_cursor cursor; /* for WORKER_CURSOR */
};

struct copy_worker;

/* Starts a worker, or returns NULL on failure. `request` is used only during the call. */
struct copy_worker *copy_worker_start(const struct copy_worker_request *request, struct error *err);
/* Ends the process, and frees `worker`. */
void copy_worker_stop(struct copy_worker *worker);

/*
 * Sets *message to the next message without consuming it; to WORKER_NO_MESSAGE if none arrives in
 * `timeout_ms`, which may be WAIT_FOREVER. Fails with the worker's error if it has failed.
 */
bool copy_worker_peek(struct copy_worker *worker, int64_t timeout_ms,
                      const struct worker_message **message, struct error *err);
/* Consumes the message of the last copy_worker_peek(). */
void copy_worker_consume(struct copy_worker *worker);

#endif
