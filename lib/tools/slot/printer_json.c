/* The reports of pgcdc-slot --json. */
#include "tools/report_json.h"
#include "tools/slot/printer.h"

static json_t *make_table_name_array(const struct scope *tables)
{
    json_t *names = json_array();

    for (size_t i = 0; i < tables->count; i++)
        json_array_append_new(names, json_string(tables->names[i]));
    return names;
}

static void print_findings(const struct check_finding *findings, size_t count)
{
    json_t *array = json_array();

    for (size_t i = 0; i < count; i++)
        json_array_append_new(array,
                              json_pack("{s:s, s:s, s:s?, s:s?}", "check", findings[i].check_name,
                                        "level", findings[i].level, "problem", findings[i].problem,
                                        "cure", findings[i].fix));
    report_json_print(array);
}

static void print_slot_list(const struct slot_report *reports, size_t count)
{
    json_t *array = json_array();

    for (size_t i = 0; i < count; i++)
        json_array_append_new(array, report_json_new_slot(&reports[i]));
    report_json_print(array);
}

static void print_slot(const struct slot_report *report,
                       const struct publication_report *publication)
{
    json_t *object = report_json_new_slot(report);

    if (publication)
        json_object_update_new(object,
                               json_pack("{s:s, s:b, s:b, s:o}", "publication", publication->name,
                                         "made_by_pgcdc", publication->is_managed, "all_tables",
                                         publication->has_all_tables, "tables",
                                         make_table_name_array(publication->tables)));
    report_json_print(object);
}

static void print_advance(const struct advance_report *report)
{
    const struct slot *slot = report->slot;

    report_json_print(json_pack(
        "{s:s, s:o, s:o, s:I, s:o, s:b}", "slot_name", slot->name, "from",
        report_json_new_lsn(slot->confirmed_lsn), "to", report_json_new_lsn(report->target_lsn),
        "discarded_bytes", (json_int_t)report->discarded_bytes, "tables",
        make_table_name_array(report->tables), "advanced", report->is_advanced));
}

static void print_pruned_slots(const struct pruned_slot *slots, size_t count)
{
    json_t *array = json_array();

    for (size_t i = 0; i < count; i++) {
        json_t *object = report_json_new_slot(&slots[i].report);

        json_object_set_new(object, "action", json_string(slots[i].action));
        json_array_append_new(array, object);
    }
    report_json_print(array);
}

static void print_pruned_partitions(const struct pruned_partition *partitions, size_t count)
{
    json_t *array = json_array();

    for (size_t i = 0; i < count; i++)
        json_array_append_new(
            array, json_pack("{s:s, s:s, s:I, s:s}", "partition", partitions[i].name, "upper_bound",
                             partitions[i].upper_bound, "bytes",
                             (json_int_t)partitions[i].size_bytes, "action", partitions[i].action));
    report_json_print(array);
}

const struct slot_printer SLOT_JSON_PRINTER = {
    .print_findings = print_findings,
    .print_slot_list = print_slot_list,
    .print_slot = print_slot,
    .print_advance = print_advance,
    .print_pruned_slots = print_pruned_slots,
    .print_pruned_partitions = print_pruned_partitions,
};
