/* The reports of pgcdc-slot as text. */
#include "base/units.h"
#include "tools/slot/printer.h"
#include "tools/table_printer.h"

enum { FIX_INDENT = 11 };

static void print_findings(const struct check_finding *findings, size_t count)
{
    struct buf out = {0};

    for (const struct check_finding *finding = findings; finding && finding < findings + count;
         finding++) {
        buf_printf(&out, "%-8s %s", finding->level, finding->check_name);
        if (finding->problem) {
            buf_add_text(&out, ": ");
            report_value_format(&out, report_value_from_text(finding->problem));
        }
        buf_add_char(&out, '\n');
        for (const char *line = finding->fix; line && *line;) {
            int len = (int)strcspn(line, "\n");

            buf_printf(&out, "%*s%.*s\n", FIX_INDENT, "", len, line);
            line += len + (line[len] == '\n');
        }
    }
    report_print(&out);
}

/* Prints the table of `printer`, and frees `printer`. */
static void print_table(struct table_printer *printer)
{
    struct buf out = {0};

    table_printer_finish(printer, &out);
    report_print(&out);
}

static void print_slot_list(const struct slot_report *reports, size_t count)
{
    static const struct table_printer_column COLUMNS[] = {
        {"SLOT", ALIGN_LEFT},   {"TYPE", ALIGN_LEFT},  {"DATABASE", ALIGN_LEFT},
        {"PLUGIN", ALIGN_LEFT}, {"STATE", ALIGN_LEFT}, {"RETAINED", ALIGN_RIGHT},
        {"LAG", ALIGN_RIGHT},   {"IDLE", ALIGN_RIGHT},
    };
    struct table_printer *printer = table_printer_new(COLUMNS, COUNT_OF(COLUMNS));

    for (size_t i = 0; i < count; i++) {
        const struct slot_report *report = &reports[i];
        const struct slot *slot = report->slot;
        const struct report_value cells[] = {
            report_value_from_text(slot->name),
            report_value_from_text(report->type),
            report_value_from_text(slot->database),
            report_value_from_text(slot->plugin),
            report_value_from_text(report->state),
            report_value_from_size(report->retained_bytes),
            report_value_from_size(report->lag_bytes),
            report_value_from_duration(report->idle_ms),
        };

        table_printer_add_row(printer, cells);
    }
    print_table(printer);
}

static void add_table_names(struct buf *out, const struct scope *tables)
{
    buf_add_text(out, "Tables:\n");
    for (size_t i = 0; i < tables->count; i++) {
        buf_add_text(out, "  ");
        report_value_format(out, report_value_from_text(tables->names[i]));
        buf_add_char(out, '\n');
    }
}

static void print_slot(const struct slot_report *report,
                       const struct publication_report *publication)
{
    const struct slot *slot = report->slot;
    const struct report_value absent = report_value_from_text(NULL);
    const struct record_field fields[] = {
        {"Slot", report_value_from_text(slot->name)},
        {"Type", report_value_from_text(report->type)},
        {"Database", report_value_from_text(slot->database)},
        {"Plugin", report_value_from_text(slot->plugin)},
        {"State", report_value_from_text(report->state)},
        {"Lost because", report_value_from_text(slot->invalidation)},
        {"Held by PID", report_value_from_count(report->active_pid)},
        {"Idle for", report_value_from_duration(report->idle_ms)},
        {"Restart LSN", report_value_from_lsn(slot->restart_lsn)},
        {"Confirmed LSN", report_value_from_lsn(slot->confirmed_lsn)},
        {"WAL retained", report_value_from_size(report->retained_bytes)},
        {"WAL unconfirmed", report_value_from_size(report->lag_bytes)},
        {"WAL until lost", report_value_from_signed_size(slot->has_limit, slot->safe_bytes)},
        {"Age of catalog_xmin", report_value_from_count(slot->catalog_xmin_age)},
        {"Temporary", report_value_from_bool(slot->is_temporary)},
        {"Failover", report_value_from_bool(slot->is_failover)},
        {"Synced", report_value_from_bool(slot->is_synced)},
        {"Publication", publication ? report_value_from_text(publication->name) : absent},
        {"Made by pgcdc", publication ? report_value_from_bool(publication->is_managed) : absent},
        {"For all tables",
         publication ? report_value_from_bool(publication->has_all_tables) : absent},
    };
    struct buf out = {0};

    table_printer_format_record(&out, fields, COUNT_OF(fields));
    if (publication)
        add_table_names(&out, publication->tables);
    report_print(&out);
}

static void print_advance(const struct advance_report *report)
{
    const struct slot *slot = report->slot;
    const struct scope *tables = report->tables;
    struct buf out = {0};

    buf_printf(&out,
               "Advancing slot \"%s\" from " LSN_FORMAT " to " LSN_FORMAT
               " %s the changes in %s of WAL",
               slot->name, LSN_ARGS(slot->confirmed_lsn), LSN_ARGS(report->target_lsn),
               report->is_advanced ? "discarded" : "would discard",
               format_size(report->discarded_bytes).text);
    if (tables->count > 0)
        buf_add_text(&out, ", to ");
    scope_add_names(&out, tables);
    buf_add_text(&out, ".\nNo reader gets them. A pgcdc sink refuses the gap, until pgcdc-stream "
                       "--snapshot=when-needed resyncs the tables.\n");
    report_print(&out);
}

static void print_pruned_slots(const struct pruned_slot *slots, size_t count)
{
    static const struct table_printer_column COLUMNS[] = {
        {"SLOT", ALIGN_LEFT},      {"DATABASE", ALIGN_LEFT}, {"PLUGIN", ALIGN_LEFT},
        {"RETAINED", ALIGN_RIGHT}, {"IDLE", ALIGN_RIGHT},    {"ACTION", ALIGN_LEFT},
    };

    if (count == 0)
        return;

    struct table_printer *printer = table_printer_new(COLUMNS, COUNT_OF(COLUMNS));

    for (size_t i = 0; i < count; i++) {
        const struct slot_report *report = &slots[i].report;
        const struct slot *slot = report->slot;
        const struct report_value cells[] = {
            report_value_from_text(slot->name),
            report_value_from_text(slot->database),
            report_value_from_text(slot->plugin),
            report_value_from_size(report->retained_bytes),
            report_value_from_duration(report->idle_ms),
            report_value_from_text(slots[i].action),
        };

        table_printer_add_row(printer, cells);
    }
    print_table(printer);
}

static void print_pruned_partitions(const struct pruned_partition *partitions, size_t count)
{
    static const struct table_printer_column COLUMNS[] = {
        {"PARTITION", ALIGN_LEFT},
        {"ENDS", ALIGN_LEFT},
        {"SIZE", ALIGN_RIGHT},
        {"ACTION", ALIGN_LEFT},
    };

    if (count == 0)
        return;

    struct table_printer *printer = table_printer_new(COLUMNS, COUNT_OF(COLUMNS));

    for (size_t i = 0; i < count; i++) {
        const struct report_value cells[] = {
            report_value_from_text(partitions[i].name),
            report_value_from_text(partitions[i].upper_bound),
            report_value_from_size(partitions[i].size_bytes),
            report_value_from_text(partitions[i].action),
        };

        table_printer_add_row(printer, cells);
    }
    print_table(printer);
}

const struct slot_printer SLOT_TEXT_PRINTER = {
    .print_findings = print_findings,
    .print_slot_list = print_slot_list,
    .print_slot = print_slot,
    .print_advance = print_advance,
    .print_pruned_slots = print_pruned_slots,
    .print_pruned_partitions = print_pruned_partitions,
};
