/* The entry point of pgcdc-stream, and its options. stream.c describes the modules. */
#ifndef PGCDC_CAPTURE_STREAM_STREAM_H
#define PGCDC_CAPTURE_STREAM_STREAM_H

#include "capture/backfill/backfill.h"

/* The values of --snapshot, in the order of "missing|when-needed|always|incremental". */
enum stream_snapshot_mode {
    STREAM_SNAPSHOT_NEVER,
    STREAM_SNAPSHOT_MISSING,
    STREAM_SNAPSHOT_WHEN_NEEDED,
    STREAM_SNAPSHOT_ALWAYS,
    STREAM_SNAPSHOT_INCREMENTAL,
};

/* The command line. pgcdc-stream(1) describes the options. */
struct stream_options {
    struct db_address address;
    const char *slot;        /* NULL for a temporary slot */
    const char *publication; /* NULL for the one with the slot's name */
    struct selection selection;
    bool allow_omitted_operations;
    const char *upgraded_from; /* the system id before pg_upgrade; or NULL */

    lsn_t start_lsn;
    lsn_t end_lsn;
    bool once;
    bool no_loop;

    int snapshot_mode; /* enum stream_snapshot_mode */
    int64_t jobs;
    int64_t stall_timeout_ms;
    struct backfill_limits backfill_limits;
    const char *signal_table;

    int ack_mode; /* enum ack_mode; 0 if --ack was not given */
    int64_t sink_count;
    int64_t sink_timeout_ms;
    int64_t warn_after_ms;
    int64_t heartbeat_ms;
    int64_t status_interval_ms;
    int64_t takeover_timeout_ms; /* 0 for none */

    const char *path; /* of the output file; NULL for standard output */
    int64_t fsync_interval_ms;
    int64_t rotate_bytes;       /* 0 for never */
    int64_t rotate_interval_ms; /* 0 for never */

    struct writer_options writer_options;
    bool transactions;
    bool messages;
    bool reselect;
    struct text_list skipped_origins; /* a NULL item matches every origin */

    bool no_catch_up;
    int64_t catch_up_bytes;
    int64_t spool_bytes;
};

/* Returns true if the run continues until a signal, without --once or --endpos. */
static inline bool stream_is_continuous(const struct stream_options *options)
{
    return !options->once && !options->end_lsn;
}

/* Runs the stream until its end position, a signal or an error that reconnecting cannot fix. */
bool stream_run(struct stream_options *options, struct error *err);

#endif
