/* Formats the stages of the report of pgcdc-lag as a table. */
#include "base/units.h"
#include "base/wait.h"
#include "tools/lag/format.h"
#include "tools/table_printer.h"

static const struct table_printer_column STAGE_COLUMNS[] = {
    {"SLOT", ALIGN_LEFT},    {"STAGE", ALIGN_LEFT},         {"PID", ALIGN_RIGHT},
    {"PHASE", ALIGN_LEFT},   {"ROWS", ALIGN_RIGHT},         {"ROWS/S", ALIGN_RIGHT},
    {"BYTES", ALIGN_RIGHT},  {"TRANSACTIONS", ALIGN_RIGHT}, {"LAG", ALIGN_RIGHT},
    {"ERRORS", ALIGN_RIGHT},
};

/* Appends the progress of a copy and the last error of `stage`, each as a line. */
static void append_stage_notes(struct buf *out, const struct stage_status *stage)
{
    const struct stage_error *error = &stage->last_error;
    const char *separator = *stage->slot_name ? ": " : "";
    int64_t age_ms = lag_get_or_zero(clock_get_wall_ms() - error->time_ms);

    if (*stage->copy_table && !stage_has_exited(stage)) {
        buf_printf(out, "%s%s%s is copying table ", stage->slot_name, separator, stage->name);
        report_value_format(out, report_value_from_text(stage->copy_table));
        buf_printf(out, ": %" PRId64, stage->copy_row_count);
        if (stage->copy_estimated_row_count > stage->copy_row_count)
            buf_printf(
                out, " of about %" PRId64 " rows (%.0f%%)\n", stage->copy_estimated_row_count,
                100 * (double)stage->copy_row_count / (double)stage->copy_estimated_row_count);
        else
            buf_add_text(out, " rows\n");
    }
    if (stage->error_count > 0) {
        buf_printf(out, "%s%slast error of %s, %s ago: ", stage->slot_name, separator, stage->name,
                   format_duration(age_ms).text);
        report_value_format(out, report_value_from_text(error->summary));
        buf_printf(out, " (status %d%s%s)\n", (int)error->status,
                   *error->sqlstate ? ", SQLSTATE " : "", error->sqlstate);
    }
}

void lag_format_stages(struct buf *out, const struct lag_report *report)
{
    struct table_printer *printer = table_printer_new(STAGE_COLUMNS, COUNT_OF(STAGE_COLUMNS));

    for (size_t i = 0; i < report->stages.count; i++) {
        const struct stage_status *stage = &report->stages.items[i];
        const struct report_value values[] = {
            report_value_from_text(stage->slot_name),
            report_value_from_text(stage->name),
            report_value_from_count(stage->pid),
            report_value_from_text(stage_phase_get_name(stage->phase)),
            report_value_from_count(stage->row_count),
            report_value_from_count(stage->rows_per_second),
            report_value_from_size(stage->byte_count),
            report_value_from_count(stage->transaction_count),
            report_value_from_duration(stage->lag_ms),
            report_value_from_count(stage->error_count),
        };

        table_printer_add_row(printer, values);
    }
    buf_add_char(out, '\n');
    table_printer_finish(printer, out);
    for (size_t i = 0; i < report->stages.count; i++)
        append_stage_notes(out, &report->stages.items[i]);
}
