#include "base/metrics/prometheus.h"

#include "base/units.h"

enum { STAGE_METRIC_COUNT = 10 };

struct stage_metric {
    const char *name;
    const char *help;
    int64_t value; /* negative if there is no sample; milliseconds if `name` ends in _seconds */
    enum { LABELS_OF_STAGE, LABELS_OF_COPY, LABELS_OF_ERROR } labels;
};

static bool has_suffix(const char *name, const char *suffix)
{
    return strcmp(strrchr(name, '_'), suffix) == 0;
}

void prometheus_append_metadata(struct buf *out, const char *name, const char *help)
{
    buf_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name,
               has_suffix(name, "_total") ? "counter" : "gauge");
}

void prometheus_append_label(struct buf *out, const char *separator, const char *name,
                             const char *value)
{
    buf_printf(out, "%s%s=\"", separator, name);
    for (const char *c = value; c && *c; c++)
        if (strchr("\\\"\n", *c))
            buf_printf(out, "\\%c", *c == '\n' ? 'n' : *c);
        else
            buf_add_char(out, *c);
    buf_add_char(out, '"');
}

static struct stage_metric get_stage_metric(const struct stage_status *stage, size_t index)
{
    bool is_copying = *stage->copy_table && !stage_has_exited(stage);
    const struct stage_metric metrics[] = {
        {"pgcdc_stage_rows_total", "Rows and changes written or committed.", stage->row_count,
         LABELS_OF_STAGE},
        {"pgcdc_stage_bytes_total", "Bytes of events written or committed.", stage->byte_count,
         LABELS_OF_STAGE},
        {"pgcdc_stage_transactions_total", "Source transactions written or committed.",
         stage->transaction_count, LABELS_OF_STAGE},
        {"pgcdc_stage_lag_seconds", "Time from a source commit until the stage has handled it.",
         stage->lag_ms, LABELS_OF_STAGE},
        {"pgcdc_stage_copy_rows", "Rows so far of the table that is being copied.",
         is_copying ? stage->copy_row_count : STAGE_UNKNOWN, LABELS_OF_COPY},
        {"pgcdc_stage_copy_estimated_rows", "Estimated rows of the table that is being copied.",
         is_copying && stage->copy_estimated_row_count ? stage->copy_estimated_row_count
                                                       : STAGE_UNKNOWN,
         LABELS_OF_COPY},
        {"pgcdc_stage_errors_total", "Errors, including those that the stage has survived.",
         stage->error_count, LABELS_OF_STAGE},
        {"pgcdc_stage_last_error_timestamp_seconds", "When the last error occurred.",
         stage->error_count ? stage->last_error.time_ms : STAGE_UNKNOWN, LABELS_OF_ERROR},
        {"pgcdc_stage_start_timestamp_seconds", "When the process started.", stage->started_ms,
         LABELS_OF_STAGE},
        {"pgcdc_stage_report_timestamp_seconds", "When the process last reported.",
         stage->updated_ms, LABELS_OF_STAGE},
    };

    _Static_assert(COUNT_OF(metrics) == STAGE_METRIC_COUNT, "STAGE_METRIC_COUNT is out of date");
    return metrics[index];
}

/* Appends a metric name and the labels of `stage`, without the closing brace. */
static void begin_sample(struct buf *out, const char *name, const struct stage_status *stage,
                         const char *labels)
{
    buf_add_text(out, name);
    prometheus_append_label(out, "{", "stage", stage->name);
    prometheus_append_label(out, ",", "slot_name", stage->slot_name);
    if (*labels)
        buf_printf(out, ",%s", labels);
}

static void append_sample(struct buf *out, struct stage_metric metric,
                          const struct stage_status *stage, const char *labels)
{
    begin_sample(out, metric.name, stage, labels);
    if (metric.labels == LABELS_OF_COPY) {
        prometheus_append_label(out, ",", "table", stage->copy_table);
    } else if (metric.labels == LABELS_OF_ERROR) {
        prometheus_append_label(out, ",", "status", format_i64(stage->last_error.status).text);
        prometheus_append_label(out, ",", "sqlstate", stage->last_error.sqlstate);
        prometheus_append_label(out, ",", "error", stage->last_error.summary);
    }
    if (has_suffix(metric.name, "_seconds"))
        buf_printf(out, "} %.3f\n", (double)metric.value / 1000);
    else
        buf_printf(out, "} %" PRId64 "\n", metric.value);
}

static void append_phases(struct buf *out, const struct stage_status *stages, size_t count,
                          const char *labels)
{
    if (count > 0)
        prometheus_append_metadata(out, "pgcdc_stage_phase", "1 for the phase of the stage.");
    for (size_t i = 0; i < count; i++)
        for (enum stage_phase phase = 0; phase < STAGE_PHASE_COUNT; phase++) {
            begin_sample(out, "pgcdc_stage_phase", &stages[i], labels);
            buf_printf(out, ",phase=\"%s\"} %d\n", stage_phase_get_name(phase),
                       stages[i].phase == phase);
        }
}

void prometheus_append_stages(struct buf *out, const struct stage_status *stages, size_t count,
                              const char *labels)
{
    append_phases(out, stages, count, labels);
    for (size_t index = 0; index < STAGE_METRIC_COUNT; index++) {
        size_t start = out->len;

        for (size_t i = 0; i < count; i++) {
            struct stage_metric metric = get_stage_metric(&stages[i], index);

            if (metric.value < 0)
                continue;
            if (out->len == start)
                prometheus_append_metadata(out, metric.name, metric.help);
            append_sample(out, metric, &stages[i], labels);
        }
    }
}
