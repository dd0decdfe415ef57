/*
 * Prefetching for a target on slow storage, where the one writer would read one page at a time.
 * Read-only connections look up the rows and index entries that the writer is about to change.
 *
 * The writer never waits for them. It sends a window of operations, submits their lookups, and
 * waits only for its own statements, which limits how far the lookups get ahead. A slow window
 * starts the pool, which verifies that the writer waits for reads. While batches are fast, nothing
 * is measured and no connection is open.
 */
#ifndef PGCDC_TARGET_POSTGRES_PREFETCH_H
#define PGCDC_TARGET_POSTGRES_PREFETCH_H

#include "target/postgres/connection.h"
#include "target/postgres/encode.h"

struct prefetcher;

/* Returns a prefetcher for the writer on `connection`, which it borrows. */
struct prefetcher *prefetcher_new(struct target_connection *connection);
/* Closes the prefetch connections, and frees `prefetcher`. */
void prefetcher_free(struct prefetcher *prefetcher);

/* Decides whether the next `change_count` changes are sent in windows. */
void prefetcher_begin_batch(struct prefetcher *prefetcher, size_t change_count);
/* Ends the batch. If it was being timed, waits for its statements and reports their error. */
bool prefetcher_end_batch(struct prefetcher *prefetcher, struct error *err);

/*
 * Announces that the writer will now send `operations`, which are all of one kind. If `can_split`,
 * it may shorten the slice. It may wait for the queued statements, and report their error.
 */
bool prefetcher_begin_slice(struct prefetcher *prefetcher, struct bound_table *table,
                            struct operation_slice *operations, bool can_split, struct error *err);

#endif
