/* Formats the report of pgcdc-lag as Prometheus metrics. An unknown value has no sample. */
#include <stdlib.h>

#include "base/metrics/prometheus.h"
#include "tools/lag/format.h"
#include "tools/table_printer.h"

enum { SLOT_METRIC_COUNT = 15 };

struct lag_metric {
    const char *name;
    const char *help;
    struct report_value value;
};

/* Returns the metric with the given index for the slot of `row`. */
static struct lag_metric get_slot_metric(const struct lag_row *row, size_t index)
{
    static const struct slot MISSING_SLOT = {.catalog_xmin_age = SLOT_UNKNOWN};
    const struct slot *slot = row->common.slot ? row->common.slot : &MISSING_SLOT;
    const struct lag_metric metrics[] = {
        {"pgcdc_slot_active", "Whether a reader holds the slot.",
         report_value_from_count(row->common.slot ? slot->active_pid != 0 : SLOT_UNKNOWN)},
        {"pgcdc_slot_retained_bytes", "WAL kept for the slot.",
         report_value_from_size(row->common.retained_bytes)},
        {"pgcdc_slot_lag_bytes", "WAL that the reader has not confirmed.",
         report_value_from_size(row->common.lag_bytes)},
        {"pgcdc_slot_lag_seconds", "Least age of the oldest unconfirmed WAL.",
         report_value_from_duration(row->lag_ms)},
        {"pgcdc_slot_idle_seconds", "Time since the slot was last used.",
         report_value_from_duration(row->common.idle_ms)},
        {"pgcdc_slot_downtime_seconds", "Least time that its pipeline has been stopped or stalled.",
         report_value_from_duration(row->downtime_ms)},
        {"pgcdc_slot_growth_bytes_per_second", "Change of retained WAL.",
         report_value_from_rate(row->has_growth_rate, row->growth_bytes_per_second)},
        {"pgcdc_slot_safe_wal_bytes", "WAL that may be written until it is lost.",
         report_value_from_signed_size(slot->has_limit, slot->safe_bytes)},
        {"pgcdc_slot_time_left_seconds", "Time until it is lost or fills the disk.",
         report_value_from_duration(row->time_left_ms)},
        {"pgcdc_slot_catalog_xmin_age", "Transactions since its catalog_xmin.",
         report_value_from_count(slot->catalog_xmin_age)},
        {"pgcdc_slot_spill_transactions_total", "Transactions spilled while decoding.",
         report_value_from_count(row->activity.spill_txns)},
        {"pgcdc_slot_spill_bytes_total", "Bytes spilled while decoding.",
         report_value_from_size(row->activity.spill_bytes)},
        {"pgcdc_slot_unpublished_tables", "Selected tables that are not published.",
         report_value_from_count(row->unpublished_table_count)},
        {"pgcdc_target_lag_bytes", "WAL beyond the target's position.",
         report_value_from_size(row->target_lag_bytes)},
        {"pgcdc_target_heartbeat_age_seconds", "Time since the target's last commit.",
         report_value_from_duration(row->heartbeat_age_ms)},
    };

    _Static_assert(COUNT_OF(metrics) == SLOT_METRIC_COUNT, "SLOT_METRIC_COUNT is out of date");
    return metrics[index];
}

/* Appends the end of a sample line. A duration is written in seconds. */
static void append_value(struct buf *out, struct report_value value)
{
    if (value.kind == REPORT_DURATION)
        buf_printf(out, " %.3f\n", (double)value.number / 1000);
    else
        buf_printf(out, " %" PRId64 "\n", value.number);
}

static void append_address_label(struct buf *out, const char *separator, const char *name,
                                 const struct db_address *address)
{
    char *value = db_describe_address(address);

    prometheus_append_label(out, separator, name, value);
    free(value);
}

/*
 * Returns the labels that every sample of a report has; the caller frees them. node_exporter merges
 * its files, and drops a sample whose name and labels it has already seen in another.
 */
static char *format_report_labels(const struct lag_options *options)
{
    struct buf labels = {0};

    append_address_label(&labels, "", "source", &options->source);
    if (options->helper.program)
        prometheus_append_label(&labels, ",", "target", options->helper.label);
    else if (options->target.dbname)
        append_address_label(&labels, ",", "target", &options->target);
    if (options->file)
        prometheus_append_label(&labels, ",", "file", options->file);
    return buf_detach(&labels);
}

/* Appends a metric name and the labels of a slot, without the closing brace. */
static void begin_slot_sample(struct buf *out, const char *name, const struct lag_row *row)
{
    const struct slot *slot = row->common.slot;

    buf_add_text(out, name);
    prometheus_append_label(out, "{", "slot_name", row->slot_name);
    prometheus_append_label(out, ",", "database", slot ? slot->database : NULL);
    prometheus_append_label(out, ",", "slot_type", row->common.type);
}

/* Appends the samples of the slot metric with the given index, for all slots. */
static void append_slot_metric(struct buf *out, const struct lag_report *report, size_t index,
                               const char *report_labels)
{
    size_t start = out->len;

    for (size_t i = 0; i < report->row_count; i++) {
        struct lag_metric metric = get_slot_metric(&report->rows[i], index);

        if (metric.value.kind == REPORT_NULL)
            continue;
        if (out->len == start)
            prometheus_append_metadata(out, metric.name, metric.help);
        begin_slot_sample(out, metric.name, &report->rows[i]);
        buf_printf(out, ",%s}", report_labels);
        append_value(out, metric.value);
    }
}

static void append_slot_states(struct buf *out, const struct lag_report *report,
                               const char *report_labels)
{
    if (report->row_count > 0)
        prometheus_append_metadata(out, "pgcdc_slot_state", "1 for the state that the slot is in.");
    for (size_t i = 0; i < report->row_count; i++)
        for (enum lag_state state = 0; state < LAG_STATE_COUNT; state++) {
            begin_slot_sample(out, "pgcdc_slot_state", &report->rows[i]);
            buf_printf(out, ",state=\"%s\",%s} %d\n", lag_state_get_name(state), report_labels,
                       report->rows[i].state == state);
        }
}

static void append_server_metrics(struct buf *out, const struct lag_report *report,
                                  const char *report_labels)
{
    const struct lag_metric metrics[] = {
        {"pgcdc_report_timestamp_seconds", "When the source was read, by its clock.",
         report_value_from_duration(report->timestamp_ms)},
        {"pgcdc_target_up", "Whether the target could be read.",
         report_value_from_count(report->target_status == LAG_TARGET_NOT_GIVEN
                                     ? SLOT_UNKNOWN
                                     : report->target_status == LAG_TARGET_UP)},
        {"pgcdc_retained_bytes", "WAL kept for all the slots together.",
         report_value_from_size(report->total_retained_bytes)},
        {"pgcdc_max_slot_wal_keep_bytes", "WAL that a slot may retain.",
         report_value_from_size(report->max_slot_wal_keep_bytes)},
    };

    for (size_t i = 0; i < COUNT_OF(metrics); i++) {
        if (metrics[i].value.kind == REPORT_NULL)
            continue;
        prometheus_append_metadata(out, metrics[i].name, metrics[i].help);
        buf_printf(out, "%s{%s}", metrics[i].name, report_labels);
        append_value(out, metrics[i].value);
    }
}

void lag_format_metrics(struct buf *out, const struct lag_report *report,
                        const struct lag_options *options)
{
    char *report_labels = format_report_labels(options);

    prometheus_append_metadata(out, "pgcdc_up", "Whether the source could be read.");
    buf_printf(out, "pgcdc_up{%s} %d\n", report_labels, report != NULL);
    if (report) {
        append_server_metrics(out, report, report_labels);
        append_slot_states(out, report, report_labels);
        for (size_t i = 0; i < SLOT_METRIC_COUNT; i++)
            append_slot_metric(out, report, i, report_labels);
        prometheus_append_stages(out, report->stages.items, report->stages.count, report_labels);
    }
    free(report_labels);
}
