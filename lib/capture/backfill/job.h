/* A request in the stream's queue, and its jobs: one for each table. job_queue.h owns both. */
#ifndef PGCDC_CAPTURE_BACKFILL_JOB_H
#define PGCDC_CAPTURE_BACKFILL_JOB_H

#include "capture/backfill/cursor.h"
#include "capture/backfill/request.h"

struct queued_request {
    struct queued_request *next;
    char *id;
    lsn_t commit_lsn; /* of its message; LSN_NONE for a first copy or a resumed request */
    struct backfill_limits limits;
    size_t size; /* of its message, in bytes */
    size_t job_count;
    int64_t row_count;
    bool is_first_copy; /* for --snapshot=incremental, so that its failure stops the stream */
    enum backfill_state outcome; /* BACKFILL_DONE unless a job was cancelled or has failed */
    char *error_message;         /* a message that any role may see; or NULL */
    lsn_t end_lsn;               /* without jobs, it has ended once the sinks acknowledge this */
    bool is_end_reported;
};

enum job_state {
    JOB_PENDING,          /* needs a scan, which for BACKFILL_SNAPSHOT only checks privileges */
    JOB_SNAPSHOT_READY,   /* waits for the stream to claim it */
    JOB_SNAPSHOT_CLAIMED, /* the stream is about to write the snapshot */
    JOB_COMPLETE,         /* stays until the next checkpoint has reported it */
};

struct backfill_job {
    struct backfill_job *next;
    struct queued_request *request;
    uint64_t scan_id; /* unique, never 0, and changes when the job is restarted */
    enum backfill_method method;
    enum job_state state;
    uint32_t oid;
    char *nspname;
    char *relname;
    struct key_list keys; /* for BACKFILL_KEYS */
    struct backfill_cursor cursor;
    int64_t row_count;
    bool is_superseded; /* by a replacing snapshot whose checkpoint has not been written yet */
};

#endif
