/* A run of pgcdc-snapshot: one complete snapshot, or a backfill request to a stream. */
#ifndef PGCDC_CAPTURE_SNAPSHOT_RUN_H
#define PGCDC_CAPTURE_SNAPSHOT_RUN_H

#include "capture/backfill/rate_limits.h"
#include "capture/snapshot/snapshot.h"

/* The command line. The strings are borrowed. */
struct snapshot_options {
    struct db_address address;
    const char *slot;
    const char *publication; /* set whenever `slot` is */
    struct selection selection;
    struct writer_options writer_options;
    const char *path; /* NULL for standard output */
    const char *where;
    bool merge;
    bool sequences;
    int64_t jobs;
    int64_t stall_timeout_ms;
    struct backfill_limits limits;
    const char *replay_path; /* a dead-letter file, whose keys are backfilled; or NULL */
    bool wait;
    bool cancel;
};

/* Writes a snapshot of the selected tables. Releases options->selection. */
bool snapshot_run(struct snapshot_options *options, struct error *err);
/* Requests or cancels a backfill in the slot's stream. Releases options->selection. */
bool snapshot_run_incremental(struct snapshot_options *options, struct error *err);

#endif
