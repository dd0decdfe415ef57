/* Derives the metrics of a stage from the events that it writes or reads. */
#ifndef PGCDC_PIPE_EVENT_METRICS_H
#define PGCDC_PIPE_EVENT_METRICS_H

#include "base/metrics/metrics.h"
#include "model/event.h"

/*
 * Records the pipeline, phase, copy and position that the control event `event` implies. A sink
 * records its position itself, once it has stored it. Only one thread may call it.
 */
void event_metrics_observe_event(enum stage_role role, const struct event *event);

/* Counts that have not been added to the metrics yet. Starts zeroed. */
struct event_counts {
    int64_t row_count;
    int64_t byte_count;
    int64_t transaction_count;
    lsn_t last_commit_lsn;
};

/* Counts a change, and its transaction if that is a new one. A snapshot row has none. */
static inline void event_counts_add_change(struct event_counts *counts, char op, lsn_t commit_lsn,
                                           int64_t commit_time_ms)
{
    counts->row_count++;
    if (op == 'r') {
        metrics_count_copy_row();
        return;
    }
    counts->transaction_count += commit_lsn != counts->last_commit_lsn;
    counts->last_commit_lsn = commit_lsn;
    metrics_set_commit_time(commit_time_ms);
}

/* Adds `counts` to the metrics, and resets them. */
void event_counts_publish(struct event_counts *counts);

#endif
