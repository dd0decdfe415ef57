/* Decides which tables --snapshot must copy, from the tables that the sinks report. No I/O. */
#ifndef PGCDC_CAPTURE_STREAM_SNAPSHOT_SCHEDULER_H
#define PGCDC_CAPTURE_STREAM_SNAPSHOT_SCHEDULER_H

#include "capture/stream/catalog_cache.h"
#include "capture/stream/sinks.h"

struct scheduled_snapshot {
    const struct table_schema *table; /* valid until the catalog cache is refreshed */
    bool is_first_copy;               /* no sink has rows that the snapshot must replace */
    bool has_gap;                     /* a sink's copy ends before the stream's start */
    const char *reason;               /* completes "table T ..." */
    uint32_t *leaves;                 /* if there are any, only these partitions are needed */
    size_t leaf_count;
};

struct snapshot_scheduler;

/* Returns a scheduler, which borrows its arguments. */
struct snapshot_scheduler *snapshot_scheduler_new(const struct stream_options *options,
                                                  struct catalog_cache *catalog_cache,
                                                  struct sinks *sinks,
                                                  const struct event_output *output);
void snapshot_scheduler_free(struct snapshot_scheduler *scheduler);

/* Returns true if the snapshot mode needs the sinks' hellos to know which tables to copy. */
bool snapshot_scheduler_needs_hellos(const struct snapshot_scheduler *scheduler);
/* Returns true if the snapshot mode copies the tables again after a gap in the stream. */
bool snapshot_scheduler_can_repair_gaps(const struct snapshot_scheduler *scheduler);

/* Records the `lsn` of a `start` event. A sink that is before it has a gap. */
void snapshot_scheduler_set_start_lsn(struct snapshot_scheduler *scheduler, lsn_t start_lsn);
/* Records that this run has recreated the slot, so even a sink without a position has a gap. */
void snapshot_scheduler_mark_slot_recreated(struct snapshot_scheduler *scheduler);
/* Records a snapshot of `table` at `position` before the last checkpoint; LSN_NONE for a backfill.
 */
void snapshot_scheduler_record_snapshot(struct snapshot_scheduler *scheduler,
                                        const struct table_schema *table, lsn_t position);
/* Records the marker of a chunked copy of `table` at `position` before the next checkpoint. */
void snapshot_scheduler_record_marker(struct snapshot_scheduler *scheduler,
                                      const struct table_schema *table, lsn_t position);

/*
 * Sets *snapshots to those that are due, and returns their number.
 * None is due unless the catalog or a sink's tables have changed since the last call.
 */
size_t snapshot_scheduler_list_due(struct snapshot_scheduler *scheduler,
                                   struct scheduled_snapshot **snapshots);
/* Frees a result of snapshot_scheduler_list_due(). */
void snapshot_scheduler_free_list(struct scheduled_snapshot *snapshots, size_t count);

#endif
