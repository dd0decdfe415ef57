/*
 * Records the status of this process, which reporter.h publishes. Any thread may call these
 * functions, unless their comment says otherwise. What a forked child records is not published.
 */
#ifndef PGCDC_BASE_METRICS_METRICS_H
#define PGCDC_BASE_METRICS_METRICS_H

#include <stdatomic.h>

#include "base/metrics/stage_status.h"

/* The part of the status that changes with each row. Only this module accesses it. */
extern struct metrics_counters {
    _Atomic int64_t row_count;
    _Atomic int64_t byte_count;
    _Atomic int64_t transaction_count;
    _Atomic int64_t copy_row_count;
    _Atomic int64_t commit_time_ms; /* of the change in progress; 0 while there is none */
} metrics_counters;

/* Increments `counter` without a locked instruction, so only one thread may do so. */
static inline void metrics_increment(_Atomic int64_t *counter)
{
    atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + 1,
                          memory_order_relaxed);
}

/* Counts one row. Only the main thread may call it. */
static inline void metrics_count_row(void)
{
    metrics_increment(&metrics_counters.row_count);
}

/* Counts one row of the table that is being copied. Only the main thread may call it. */
static inline void metrics_count_copy_row(void)
{
    metrics_increment(&metrics_counters.copy_row_count);
}

/* Adds to the totals. */
void metrics_add_totals(int64_t row_count, int64_t byte_count, int64_t transaction_count);

/* Records the source's commit time of the change in progress. The lag grows from that time. */
static inline void metrics_set_commit_time(int64_t time_ms)
{
    atomic_store_explicit(&metrics_counters.commit_time_ms, time_ms, memory_order_relaxed);
}

/* Records that no change is in progress. The lag stops growing, and is soon reported as 0. */
void metrics_set_idle(void);

/* Records the pipeline of this process. `system_id` and `slot_name` may be NULL. */
void metrics_set_pipeline(enum stage_role role, const char *system_id, const char *slot_name);
/* Records the phase. STAGE_STREAMING is reported as STAGE_COPYING during a copy. */
void metrics_set_phase(enum stage_phase phase);
/* Records the position of a checkpoint, unless it is LSN_NONE. */
void metrics_set_position(lsn_t position);
/* Counts `err`, and records its summary. */
void metrics_record_error(const struct error *err);

/* Records that `row_count` rows of the table `label` have been copied. NULL ends the copy. */
void metrics_set_copy(const char *label, int64_t row_count);
/* Records the estimated size of the table `label`, for as long as it is the one being copied. */
void metrics_set_copy_estimate(const char *label, int64_t estimated_row_count);

/* Records the name, the start time and the pipes of this process. Call it before any thread. */
void metrics_init(void);
/* Returns the current status. */
struct stage_status metrics_get_status(void);

#endif
