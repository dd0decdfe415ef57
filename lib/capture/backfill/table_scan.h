/*
 * Executes one backfill job at a time, on a connection of its own.
 *
 * The scan reads a chunk in a short transaction, which also writes a watermark message to the WAL.
 * It holds the chunk until the stream has passed every transaction that the chunk could see, merges
 * in the streamed changes that it did not see, and writes it. The scan keeps no pointer to a job:
 * it recognizes one by its scan_id, and changes only its cursor.
 */
#ifndef PGCDC_CAPTURE_BACKFILL_TABLE_SCAN_H
#define PGCDC_CAPTURE_BACKFILL_TABLE_SCAN_H

#include "capture/backfill/job.h"
#include "format/writer.h"
#include "pg/catalog.h"
#include "pipe/event_output.h"

/* How often a stream polls while a backfill is waiting. */
enum { BACKFILL_POLL_INTERVAL_MS = 20 };

enum scan_result {
    SCAN_CONTINUE,
    SCAN_CHUNK_WRITTEN,
    SCAN_SNAPSHOT_PERMITTED, /* the role may read the table of a BACKFILL_SNAPSHOT job */
    SCAN_CURSOR_MISMATCH,    /* the table's key has changed, so the job must be restarted */
    SCAN_SOURCE_ERROR,       /* the caller must call table_scan_disconnect() */
    SCAN_OUTPUT_ERROR,
};

struct table_scan;

/* Returns a scan without a job. The arguments are borrowed until table_scan_free(). */
struct table_scan *table_scan_new(const struct catalog *catalog, const char *slot,
                                  const struct writer_options *writer_options,
                                  struct event_output *output);
/* Frees `scan`, which may be NULL. */
void table_scan_free(struct table_scan *scan);

/* Switches to `job`, unless it is the current one. NULL also closes the connection. */
void table_scan_select_job(struct table_scan *scan, const struct backfill_job *job);
/*
 * Performs the next step for `job`, which must be the selected one. The stream has written every
 * transaction below `position`. For SCAN_CHUNK_WRITTEN it sets *row_count, without rereads.
 */
enum scan_result table_scan_run_step(struct table_scan *scan, struct backfill_job *job,
                                     lsn_t position, int64_t *row_count, struct error *err);
/* Closes the connection and discards the chunk. The next step reconnects. */
void table_scan_disconnect(struct table_scan *scan);
/* Postpones the next read by `delay_ms`. */
void table_scan_delay_read(struct table_scan *scan, int64_t delay_ms);

/* Returns true if a chunk has been read and waits to be written. */
bool table_scan_has_chunk(const struct table_scan *scan);
/* Returns the milliseconds until the next read is due, or 0. */
int64_t table_scan_get_read_delay_ms(const struct table_scan *scan);
/* Returns the scan_id of the selected job, or 0. */
uint64_t table_scan_get_id(const struct table_scan *scan);
/* Returns the label of the selected job's table, or NULL until its schema has been read. */
const char *table_scan_get_table_label(const struct table_scan *scan);

/* Returns true if the scan must observe the changes of transaction `xid` to table `oid`. */
bool table_scan_needs_change(const struct table_scan *scan, uint32_t oid, uint32_t xid);
/* Logs a streamed change for merging. `key` is its encoded key, or empty if it has none. */
void table_scan_observe_row(struct table_scan *scan, uint32_t xid,
                            const struct table_schema *schema, struct span key,
                            const struct captured_row *row);
/* Logs a streamed truncate of the scanned table. */
void table_scan_observe_truncate(struct table_scan *scan, uint32_t xid);
/* Discards the chunk if a `start` or `schema` event invalidates it. Ignores other events. */
void table_scan_observe_event(struct table_scan *scan, const struct event *event);

#endif
