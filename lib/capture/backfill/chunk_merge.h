/*
 * Merges streamed changes into the rows of a chunk. No I/O.
 *
 * A transaction is streamed before any MVCC snapshot sees it for as long as its commit waits for a
 * synchronous standby. So no LSN range tells which changes a chunk lacks, but visibility does: the
 * changes of a table are logged until a snapshot sees their transaction, and the rest are merged.
 *
 * A `key` is an encoded key, as defined in cursor.h.
 */
#ifndef PGCDC_CAPTURE_BACKFILL_CHUNK_MERGE_H
#define PGCDC_CAPTURE_BACKFILL_CHUNK_MERGE_H

#include "capture/backfill/chunk.h"
#include "model/table_schema.h"

struct chunk_merger;

/* Returns a merger with an empty log and no MVCC snapshot. */
struct chunk_merger *chunk_merger_new(void);
/* Frees `merger`, which may be NULL. */
void chunk_merger_free(struct chunk_merger *merger);

/* Returns true if the last MVCC snapshot sees `xid`, so that its changes need not be logged. */
bool chunk_merger_is_visible(const struct chunk_merger *merger, uint32_t xid);
/*
 * Logs a change unless its transaction is visible. `key` is empty if the row has none. Returns
 * false if the log is full.
 */
bool chunk_merger_log_row(struct chunk_merger *merger, uint32_t xid,
                          const struct table_schema *schema, struct span key,
                          const struct captured_row *row);
/* Logs a truncate unless its transaction is visible. Returns false if the log is full. */
bool chunk_merger_log_truncate(struct chunk_merger *merger, uint32_t xid);
/* Parses a newer result of pg_current_snapshot(), and drops the changes that it sees. */
bool chunk_merger_set_snapshot(struct chunk_merger *merger, const char *snapshot_text,
                               struct error *err);

/*
 * Indexes the log by key for a chunk that was read with `schema` in the last MVCC snapshot. Returns
 * false if the log has a truncate, or a change that does not fit `schema`. The functions below use
 * the index, which is valid until the next change to the log.
 */
bool chunk_merger_build_index(struct chunk_merger *merger, const struct table_schema *schema);
/* Returns true if the log has no changes. */
bool chunk_merger_is_empty(const struct chunk_merger *merger);
/*
 * Applies the logged updates of `key` to `row`, which then borrows their values. Returns false if
 * the streamed changes supersede the row, so that it must not be written.
 */
bool chunk_merger_merge_row(const struct chunk_merger *merger, struct span key,
                            struct chunk_row *row);
/* Returns true if the log has an insert or a delete of `key`. */
bool chunk_merger_has_insert_or_delete(const struct chunk_merger *merger, struct span key);

#endif
