/* Formats the report of pgcdc-lag as the status line of a Nagios plugin. */
#include "base/units.h"
#include "tools/lag/format.h"

static const char *const STATUS_NAMES[] = {"OK", "WARNING", "CRITICAL", "UNKNOWN"};

/*
 * Returns the lag that the thresholds apply to. The age of the heartbeat counts only once it is
 * overdue, because it also grows between two regular heartbeats.
 */
static int64_t get_delay_ms(const struct lag_row *row, const struct lag_options *options)
{
    int64_t lag_ms = lag_get_or_zero(row->lag_ms);
    int64_t heartbeat_age_ms = lag_get_or_zero(row->heartbeat_age_ms);

    if (row->downtime_ms > lag_ms)
        lag_ms = row->downtime_ms;
    return heartbeat_age_ms >= options->stalled_after_ms && heartbeat_age_ms > lag_ms
               ? heartbeat_age_ms
               : lag_ms;
}

static bool is_threshold_reached(const struct lag_threshold *threshold, int64_t retained_bytes,
                                 int64_t delay_ms)
{
    return (threshold->retained_bytes >= 0 && retained_bytes >= threshold->retained_bytes) ||
           (threshold->lag_ms >= 0 && delay_ms >= threshold->lag_ms);
}

static enum lag_check_status get_slot_status(const struct lag_row *row,
                                             const struct lag_options *options)
{
    int64_t retained_bytes = lag_get_or_zero(row->common.retained_bytes);
    int64_t delay_ms = get_delay_ms(row, options);
    const struct stage_status *failed = row->failed_stage;
    bool is_permanent =
        failed && failed->phase == STAGE_FAILED && failed->last_error.status != STATUS_RETRY;

    if (row->state <= LAG_STATE_LOST || is_permanent ||
        (options->max_downtime_ms && row->downtime_ms >= options->max_downtime_ms) ||
        is_threshold_reached(&options->critical, retained_bytes, delay_ms))
        return CHECK_CRITICAL;
    if (row->state == LAG_STATE_AT_RISK || failed || row->unpublished_table_count > 0 ||
        is_threshold_reached(&options->warning, retained_bytes, delay_ms))
        return CHECK_WARNING;
    return CHECK_OK;
}

/* Appends the first line of `text`, without "|", which would start the performance data. */
static void append_sanitized(struct buf *out, const char *text)
{
    for (const char *c = text; *c && *c != '\n'; c++)
        buf_add_char(out, *c == '|' || (unsigned char)*c < ' ' ? (char)'?' : *c);
}

static void append_unpublished_tables(struct buf *out, const struct lag_row *row)
{
    if (row->unpublished_table_count <= 0)
        return;
    buf_add_text(out, ", ");
    append_sanitized(out, row->unpublished_tables[0].message);
    if (row->unpublished_table_count > 1)
        buf_printf(out, " (and %" PRId64 " more)", row->unpublished_table_count - 1);
}

static void append_failed_stage(struct buf *out, const struct stage_status *stage)
{
    if (!stage)
        return;
    buf_printf(out, ", %s %s", stage->name, stage_phase_get_name(stage->phase));
    if (stage->phase == STAGE_FAILED) {
        buf_add_text(out, ": ");
        append_sanitized(out, stage->last_error.summary);
    }
}

static void append_slot_summary(struct buf *out, const struct lag_row *row,
                                const struct lag_options *options)
{
    int64_t delay_ms = get_delay_ms(row, options);

    buf_printf(out, "%s %s", row->slot_name, lag_state_get_name(row->state));
    if (row->state <= LAG_STATE_LOST)
        return;
    if (row->downtime_ms >= 1000 && row->state != LAG_STATE_AT_RISK)
        buf_printf(out, " for %s", format_duration(row->downtime_ms).text);
    buf_printf(out, ", %s retained, %s",
               format_size(lag_get_or_zero(row->common.retained_bytes)).text,
               format_size(lag_get_or_zero(row->common.lag_bytes)).text);
    if (delay_ms >= 1000)
        buf_printf(out, " and %s", format_duration(delay_ms).text);
    buf_add_text(out, " behind");
    append_failed_stage(out, row->failed_stage);
    append_unpublished_tables(out, row);
}

/* One value of the performance data. */
struct perfdata_value {
    const char *label;
    int64_t number; /* bytes or milliseconds; negative if unknown */
    bool is_duration;
};

static void append_perfdata_value(struct buf *out, const char *slot_name,
                                  struct perfdata_value value, const struct lag_options *options)
{
    const struct lag_threshold *thresholds[] = {&options->warning, &options->critical};
    double divisor = value.is_duration ? 1000 : 1;

    if (value.number < 0)
        return;
    buf_printf(out, " %s_%s=%.15g%c", slot_name, value.label, (double)value.number / divisor,
               value.is_duration ? 's' : 'B');
    for (size_t i = 0; i < COUNT_OF(thresholds); i++) {
        int64_t limit = value.is_duration ? thresholds[i]->lag_ms : thresholds[i]->retained_bytes;

        buf_add_char(out, ';');
        if (limit >= 0)
            buf_printf(out, "%.15g", (double)limit / divisor);
    }
    buf_add_text(out, ";0");
}

static void append_perfdata(struct buf *out, const struct lag_report *report,
                            const struct lag_options *options)
{
    buf_add_text(out, " |");
    for (size_t i = 0; i < report->row_count; i++) {
        const struct lag_row *row = &report->rows[i];
        const struct perfdata_value values[] = {
            {"lag", row->common.lag_bytes, false},
            {"retained", row->common.retained_bytes, false},
            {"delay", row->lag_ms, true},
            {"heartbeat", row->heartbeat_age_ms, true},
        };

        for (size_t k = 0; k < COUNT_OF(values); k++)
            append_perfdata_value(out, row->slot_name, values[k], options);
    }
    buf_printf(out, " total=%" PRId64 "B;;;0", report->total_retained_bytes);
}

enum lag_check_status lag_format_check(struct buf *out, const struct lag_report *report,
                                       const char *failure, const struct lag_options *options)
{
    size_t row_count = report ? report->row_count : 0;
    enum lag_check_status worst = CHECK_OK;
    const char *separator = "";

    for (size_t i = 0; i < row_count; i++)
        if (get_slot_status(&report->rows[i], options) > worst)
            worst = get_slot_status(&report->rows[i], options);

    enum lag_check_status status = failure && worst == CHECK_OK ? CHECK_UNKNOWN : worst;
    buf_printf(out, "PGCDC %s: ", STATUS_NAMES[status]);
    if (failure) {
        append_sanitized(out, failure);
        separator = "; ";
    } else if (row_count == 0) {
        buf_add_text(out, "no slots");
    }
    /* The worst slots come first. Those with CHECK_OK are listed only if all slots have it. */
    for (int level = (int)worst; level >= (worst > CHECK_OK ? CHECK_WARNING : CHECK_OK); level--)
        for (size_t i = 0; i < row_count; i++)
            if ((int)get_slot_status(&report->rows[i], options) == level) {
                buf_add_text(out, separator);
                append_slot_summary(out, &report->rows[i], options);
                separator = "; ";
            }
    if (report)
        append_perfdata(out, report, options);
    buf_add_char(out, '\n');
    return status;
}
