/*
 * Copies tables as of one position: the one implementation behind pgcdc-snapshot and
 * pgcdc-stream --snapshot. The caller writes `start`, the checkpoints and `end`.
 */
#ifndef PGCDC_CAPTURE_SNAPSHOT_SNAPSHOT_H
#define PGCDC_CAPTURE_SNAPSHOT_SNAPSHOT_H

#include "capture/snapshot/table_options.h"
#include "format/writer.h"
#include "pg/catalog.h"
#include "pg/chunk_scan.h"
#include "pipe/event_output.h"

enum { SNAPSHOT_MAX_JOBS = 64 };

#define OPT_JOBS(p) \
    OPT_COUNT('j', "jobs", p, 1, SNAPSHOT_MAX_JOBS, "copy over this many connections (default: 1)")

#define OPT_STALL_TIMEOUT(p)            \
    OPT_DURATION(0, "stall-timeout", p, \
                 "release a snapshot whose reader stalls this long (default: 1m)")

/* What to copy. Every pointer is borrowed until snapshot_close(). */
struct snapshot_request {
    /*
     * Selects the tables. Its connection must be idle; the snapshot opens others to the same
     * server. With a publication, a temporary slot provides the exact position.
     */
    const struct catalog *catalog;
    const uint32_t *table_oids; /* restricts the snapshot to these tables; NULL for all */
    size_t table_oid_count;
    const struct writer_options *writer_options;
    const char *where;        /* the SQL condition of --where, or NULL */
    bool merge;               /* implied by `where` */
    int64_t jobs;             /* the maximum number of connections; 0 means 1 */
    int64_t stall_timeout_ms; /* 0 for the default */
};

struct snapshot;

/*
 * Establishes the position and plans the copy, and retries if DDL changed a table in between.
 * Returns NULL on failure. Creating the temporary slot waits for every open write transaction of
 * the cluster, including a sink's, so call this only before the first row or directly after a
 * checkpoint. The slot is dropped before it returns.
 */
struct snapshot *snapshot_open(const struct snapshot_request *request, struct error *err);
/* Ends the transaction and frees `snapshot`, which may be NULL. */
void snapshot_close(struct snapshot *snapshot);

/* Returns the position: the snapshot has exactly the transactions with a lower commit_lsn. */
lsn_t snapshot_get_position(const struct snapshot *snapshot);
/* Returns the number of tables. A requested table that is gone at the position is omitted. */
size_t snapshot_get_table_count(const struct snapshot *snapshot);
/* Returns the borrowed schema of table `index`. A table precedes those that reference it. */
const struct table_schema *snapshot_get_table(const struct snapshot *snapshot, size_t index);
/* Returns the size of table `index` in bytes, including TOAST. */
int64_t snapshot_get_table_size(const struct snapshot *snapshot, size_t index);
/* Returns an estimate of the number of rows in table `index`. */
int64_t snapshot_get_estimated_row_count(const struct snapshot *snapshot, size_t index);

/*
 * Writes table `index`: its `schema` line, the begin marker, the rows and the end marker. No lock
 * is held while it waits for `output`. Shows progress if standard error is a terminal.
 *
 * Fails with SQLSTATE_SNAPSHOT_UNUSABLE if DDL has changed the table, or if the stall timeout has
 * expired. The table then needs a new snapshot; other tables may still be tried. If that happens in
 * the first chunk, nothing has been added to `output`.
 */
bool snapshot_copy_table(struct snapshot *snapshot, size_t index, struct event_output *output,
                         struct error *err);
/* Does the same as snapshot_copy_table() for the rows that `options` selects. */
bool snapshot_copy_table_part(struct snapshot *snapshot, size_t index,
                              const struct snapshot_table_options *options,
                              struct event_output *output, struct error *err);
/* Writes a `sequence` line for each sequence that the tables use, and each selected unused one. */
bool snapshot_copy_sequences(struct snapshot *snapshot, struct event_output *output,
                             struct error *err);

#endif
