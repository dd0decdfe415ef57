/* Prometheus's text format, and the metrics of stages in it. */
#ifndef PGCDC_BASE_METRICS_PROMETHEUS_H
#define PGCDC_BASE_METRICS_PROMETHEUS_H

#include "base/metrics/stage_status.h"

/* The monitoring agent that reads a metrics file runs as another user. */
enum { METRICS_FILE_MODE = 0644 };

/* Appends the HELP and TYPE lines of the metric `name`. It is a counter if it ends in _total. */
void prometheus_append_metadata(struct buf *out, const char *name, const char *help);
/* Appends `separator` and a label with its escaped value. A NULL `value` is written as empty. */
void prometheus_append_label(struct buf *out, const char *separator, const char *name,
                             const char *value);
/* Appends the metrics of `stages`. Each sample also gets `labels`, which may be empty. */
void prometheus_append_stages(struct buf *out, const struct stage_status *stages, size_t count,
                              const char *labels);

#endif
