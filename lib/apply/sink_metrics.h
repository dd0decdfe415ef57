/* The metrics of a sink. Input counts once its target transaction has committed. */
#ifndef PGCDC_APPLY_SINK_METRICS_H
#define PGCDC_APPLY_SINK_METRICS_H

#include "apply/input.h"
#include "pipe/event_metrics.h"

/* Adds the items `from` to `to` of `batch` to `uncommitted`. Call it before they are applied. */
void sink_metrics_observe_items(struct event_counts *uncommitted, const struct input_batch *batch,
                                size_t from, size_t to);
/* Publishes `uncommitted` after a commit, which has stored `position`. */
void sink_metrics_record_commit(struct event_counts *uncommitted, lsn_t position);

#endif
