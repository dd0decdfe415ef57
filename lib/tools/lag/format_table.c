/* Formats the report of pgcdc-lag as a table, which is the default. */
#include <langinfo.h>
#include <stdlib.h>

#include "base/units.h"
#include "tools/lag/format.h"
#include "tools/table_printer.h"

enum { TREND_LENGTH = 12, SPARKLINE_LEVELS = 8 };

/* The retained WAL of one slot in the last reports, oldest first. */
struct lag_trend {
    char slot_name[SLOT_TEXT_SIZE];
    int64_t sizes[TREND_LENGTH];
    size_t size_count;
};

/* The last two columns are TREND and READER; without trends, READER takes the index of TREND. */
enum { TREND_COLUMN = 9, READER_COLUMN, SLOT_COLUMN_COUNT };

static const struct table_printer_column SLOT_COLUMNS[SLOT_COLUMN_COUNT] = {
    {"SLOT", ALIGN_LEFT},         {"STATE", ALIGN_LEFT},     {"RETAINED", ALIGN_RIGHT},
    {"UNCONFIRMED", ALIGN_RIGHT}, {"LAG", ALIGN_RIGHT},      {"GROWTH", ALIGN_RIGHT},
    {"TIME LEFT", ALIGN_RIGHT},   {"XMIN AGE", ALIGN_RIGHT}, {"SPILLED", ALIGN_RIGHT},
    {"TREND", ALIGN_LEFT},        {"READER", ALIGN_LEFT},
};

static const struct table_printer_column TARGET_COLUMNS[] = {
    {"SLOT", ALIGN_LEFT},
    {"TARGET POSITION", ALIGN_LEFT},
    {"BEHIND", ALIGN_RIGHT},
    {"HEARTBEAT AGE", ALIGN_RIGHT},
};

void lag_trends_release(struct lag_trends *trends)
{
    free(trends->items);
    *trends = (struct lag_trends){0};
}

/* Replaces `trends` with one for each row of `report`, in that order. Other slots are dropped. */
static void update_trends(struct lag_trends *trends, const struct lag_report *report)
{
    struct lag_trend *items = mem_alloc_zeroed(report->row_count, sizeof *items);

    for (size_t i = 0; i < report->row_count; i++) {
        const struct lag_row *row = &report->rows[i];
        struct lag_trend *trend = &items[i];

        snprintf(trend->slot_name, sizeof trend->slot_name, "%s", row->slot_name);
        for (size_t k = 0; k < trends->count; k++)
            if (strcmp(trends->items[k].slot_name, row->slot_name) == 0)
                *trend = trends->items[k];
        if (trend->size_count == TREND_LENGTH)
            memmove(trend->sizes, trend->sizes + 1, --trend->size_count * sizeof *trend->sizes);
        trend->sizes[trend->size_count++] = lag_get_or_zero(row->common.retained_bytes);
    }
    free(trends->items);
    *trends = (struct lag_trends){items, report->row_count};
}

static void append_sparkline(struct buf *out, const struct lag_trend *trend)
{
    static const char *const UNICODE_BARS[] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    static const char *const ASCII_BARS[] = {"_", ".", ":", "-", "=", "+", "*", "#"};
    const char *const *bars =
        strcmp(nl_langinfo(CODESET), "UTF-8") == 0 ? UNICODE_BARS : ASCII_BARS;
    int64_t low = INT64_MAX;
    int64_t high = 0;

    for (size_t i = 0; i < trend->size_count; i++) {
        low = trend->sizes[i] < low ? trend->sizes[i] : low;
        high = trend->sizes[i] > high ? trend->sizes[i] : high;
    }
    for (size_t i = 0; i < trend->size_count; i++)
        buf_add_text(out, bars[(trend->sizes[i] - low) * SPARKLINE_LEVELS / (high - low + 1)]);
}

/* Appends the application, user, address and PID of the slot's reader, as far as they are known. */
static void append_reader(struct buf *out, const struct lag_row *row)
{
    const struct slot_activity *activity = &row->activity;

    if (activity->application)
        buf_printf(out, "%s, ", activity->application);
    if (activity->user)
        buf_printf(out, "%s@%s, ", activity->user,
                   activity->client_address ? activity->client_address : "local");
    if (row->common.active_pid != SLOT_UNKNOWN)
        buf_printf(out, "PID %" PRId64, row->common.active_pid);
}

/* Adds `row` to `printer`. `trend` is NULL if there is no trend column. */
static void add_slot_row(struct table_printer *printer, const struct lag_row *row,
                         const struct lag_trend *trend)
{
    const struct slot *slot = row->common.slot;
    struct buf sparkline = {0};
    struct buf reader = {0};
    struct report_value values[SLOT_COLUMN_COUNT] = {
        report_value_from_text(row->slot_name),
        report_value_from_text(lag_state_get_name(row->state)),
        report_value_from_size(row->common.retained_bytes),
        report_value_from_size(row->common.lag_bytes),
        report_value_from_duration(row->lag_ms),
        report_value_from_rate(row->has_growth_rate, row->growth_bytes_per_second),
        report_value_from_duration(row->time_left_ms),
        report_value_from_count(slot ? slot->catalog_xmin_age : SLOT_UNKNOWN),
        report_value_from_size(row->activity.spill_bytes),
    };

    if (trend) {
        append_sparkline(&sparkline, trend);
        values[TREND_COLUMN] = report_value_from_text(buf_get_text(&sparkline));
    }
    append_reader(&reader, row);
    values[trend ? READER_COLUMN : TREND_COLUMN] = report_value_from_text(buf_get_text(&reader));
    table_printer_add_row(printer, values);
    buf_release(&sparkline);
    buf_release(&reader);
}

static void append_slot_table(struct buf *out, const struct lag_report *report,
                              const struct lag_trends *trends)
{
    struct table_printer_column columns[SLOT_COLUMN_COUNT];

    memcpy(columns, SLOT_COLUMNS, sizeof columns);
    if (!trends)
        columns[TREND_COLUMN] = columns[READER_COLUMN];

    struct table_printer *printer =
        table_printer_new(columns, trends ? SLOT_COLUMN_COUNT : SLOT_COLUMN_COUNT - 1);
    for (size_t i = 0; i < report->row_count; i++)
        add_slot_row(printer, &report->rows[i], trends ? &trends->items[i] : NULL);
    table_printer_finish(printer, out);
}

static void append_target_table(struct buf *out, const struct lag_report *report)
{
    struct table_printer *printer = NULL;

    for (size_t i = 0; i < report->row_count; i++) {
        const struct lag_row *row = &report->rows[i];
        const struct report_value values[] = {
            report_value_from_text(row->slot_name),
            report_value_from_lsn(row->target_lsn),
            report_value_from_size(row->target_lag_bytes),
            report_value_from_duration(row->heartbeat_age_ms),
        };

        if (row->target_lsn == LSN_NONE && row->heartbeat_age_ms == SLOT_UNKNOWN)
            continue;
        if (!printer)
            printer = table_printer_new(TARGET_COLUMNS, COUNT_OF(TARGET_COLUMNS));
        table_printer_add_row(printer, values);
    }
    buf_add_char(out, '\n');
    if (printer)
        table_printer_finish(printer, out);
    else
        buf_add_text(out, "The target has nothing from these slots.\n");
}

static void append_slot_note(struct buf *out, const struct lag_row *row, const char *note)
{
    buf_printf(out, "%s: ", row->slot_name);
    report_value_format(out, report_value_from_text(note));
    buf_add_char(out, '\n');
}

/* Appends the total, the cause of each slot's state, and the unpublished tables. */
static void append_summary(struct buf *out, const struct lag_report *report)
{
    const struct lag_row *rows = report->rows;

    buf_printf(out, "\nTotal retained: %s (max_slot_wal_keep_size: %s)\n",
               format_size(report->total_retained_bytes).text,
               report->max_slot_wal_keep_bytes == SLOT_UNKNOWN
                   ? "unlimited"
                   : format_size(report->max_slot_wal_keep_bytes).text);
    for (size_t i = 0; i < report->row_count; i++)
        if (rows[i].cause)
            append_slot_note(out, &rows[i], rows[i].cause);
    for (size_t i = 0; i < report->row_count; i++)
        for (int64_t k = 0; k < rows[i].unpublished_table_count; k++)
            append_slot_note(out, &rows[i], rows[i].unpublished_tables[k].message);
}

void lag_format_table(struct buf *out, const struct lag_report *report, struct lag_trends *trends)
{
    if (trends)
        update_trends(trends, report);
    if (report->row_count == 0) {
        buf_add_text(out, "The server has no replication slots.\n");
        if (report->stages.count > 0)
            lag_format_stages(out, report);
        return;
    }
    append_slot_table(out, report, trends);
    if (report->stages.count > 0)
        lag_format_stages(out, report);
    if (report->target_status == LAG_TARGET_UP)
        append_target_table(out, report);
    append_summary(out, report);
}
