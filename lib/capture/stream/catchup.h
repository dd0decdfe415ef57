/*
 * The catch-up: a WAL source that decodes a large backlog through the server's SQL functions, which
 * avoids the walsender's cost for each message and WAL record. Up to two workers, each a connection
 * with a temporary copy of the slot, decode consecutive LSN ranges alternately. Meanwhile the
 * walsender holds the real slot and receives the feedback, but is not read.
 *
 * The server materializes a whole range, so its size is bounded: by the WAL that it spans, by how
 * far back its transactions can have begun, and by how much the last range expanded in decoding.
 * A transaction that exceeds logical_decoding_work_mem is left to the walsender, which streams it.
 */
#ifndef PGCDC_CAPTURE_STREAM_CATCHUP_H
#define PGCDC_CAPTURE_STREAM_CATCHUP_H

#include "base/backoff.h"
#include "capture/stream/source.h"
#include "pg/sql_decoder.h"

enum { CATCHUP_MAX_WORKERS = 2, CATCHUP_SAMPLE_SIZE = 256 };

struct catchup_worker {
    struct sql_decoder decoder;
    lsn_t range_start_lsn;
};

/* The members are private. The struct is visible for the inline functions on the per-row path. */
struct catchup {
    struct source *source;
    const struct stream_options *options;

    struct catchup_worker workers[CATCHUP_MAX_WORKERS];
    size_t worker_count; /* 0 while the catch-up is inactive */
    size_t current_worker;

    lsn_t end_lsn; /* no range extends beyond it; LSN_NONE for no limit */
    lsn_t backlog_end_lsn;
    lsn_t requested_lsn;    /* the end of the last range that was requested */
    lsn_t restart_lsn;      /* the highest of the workers' slots */
    int64_t range_size;     /* in bytes of WAL, for the next request */
    int64_t received_bytes; /* of the current range */

    lsn_t walsender_restart_lsn; /* restart_lsn when the walsender was last restarted */
    int64_t walsender_restarted_ms;

    bool is_large_transaction_next; /* cleared when the walsender sends a message */
    double mean_message_size;       /* a running mean over both WAL sources */
    int sample_count;               /* the messages in that mean */
    int64_t sampling_end_ms;
    struct backoff backoff;
    int64_t next_attempt_ms;
};

/* Initializes an inactive catch-up, which borrows `source` and `options`. */
void catchup_init(struct catchup *catchup, struct source *source,
                  const struct stream_options *options);

/* Returns true if the stream must read from the catch-up instead of the walsender. */
static inline bool catchup_is_active(const struct catchup *catchup)
{
    return catchup->worker_count > 0;
}

/* Records the size of a message from either WAL source. */
static inline void catchup_record_message(struct catchup *catchup, size_t size)
{
    catchup->is_large_transaction_next = false;
    catchup->sample_count += catchup->sample_count < CATCHUP_SAMPLE_SIZE;
    catchup->mean_message_size +=
        ((double)size - catchup->mean_message_size) / catchup->sample_count;
}

/* Returns the mean size of the recent messages. */
static inline double catchup_get_mean_message_size(const struct catchup *catchup)
{
    return catchup->mean_message_size;
}

/*
 * Starts the catch-up if there is enough WAL between `position` and `known_wal_end`. It reads no
 * further than `end_lsn`, which may be LSN_NONE. Call it only between transactions.
 */
bool catchup_start_if_needed(struct catchup *catchup, lsn_t position, lsn_t known_wal_end,
                             lsn_t end_lsn, struct error *err);
/* Returns the catch-up as a WAL source, to be used while it is active. A read may deactivate it. */
struct wal_source catchup_get_wal_source(struct catchup *catchup);
/* Returns true if the caller must now restart the walsender, so that the slot releases WAL. */
bool catchup_consume_restart_request(struct catchup *catchup);
/* Deactivates the catch-up, and waits briefly until the workers' slots are dropped. */
void catchup_stop(struct catchup *catchup);
/* After source_stop_replication(): advances the slot's restart_lsn if it is far behind. */
void catchup_release_wal(const struct catchup *catchup);

#endif
