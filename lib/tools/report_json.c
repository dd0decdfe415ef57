/* Converts report values and slots to JSON. */
#include "tools/report_json.h"

#include <stdlib.h>

#include "tools/table_printer.h"

json_t *report_json_new_count(int64_t count)
{
    return count < 0 ? json_null() : json_integer(count);
}

json_t *report_json_new_seconds(int64_t ms)
{
    return ms < 0 ? json_null() : json_real((double)ms / 1000);
}

json_t *report_json_new_text(const char *text)
{
    return text && *text ? json_string(text) : json_null();
}

json_t *report_json_new_lsn(lsn_t lsn)
{
    return lsn == LSN_NONE ? json_null() : json_string(lsn_format(lsn).text);
}

json_t *report_json_new_slot(const struct slot_report *report)
{
    const struct slot *slot = report->slot;
    json_t *object =
        json_pack("{ss ss ss sb sb sb sb}", "slot_name", slot->name, "state", report->state,
                  "slot_type", report->type, "active", slot->active_pid != 0, "temporary",
                  slot->is_temporary, "failover", slot->is_failover, "synced", slot->is_synced);

    json_object_set_new(object, "database", report_json_new_text(slot->database));
    json_object_set_new(object, "plugin", report_json_new_text(slot->plugin));
    json_object_set_new(object, "active_pid", report_json_new_count(report->active_pid));
    json_object_set_new(object, "wal_status", report_json_new_text(slot->wal_status));
    json_object_set_new(object, "invalidation_reason", report_json_new_text(slot->invalidation));
    json_object_set_new(object, "restart_lsn", report_json_new_lsn(slot->restart_lsn));
    json_object_set_new(object, "confirmed_flush_lsn", report_json_new_lsn(slot->confirmed_lsn));
    json_object_set_new(object, "retained_bytes", report_json_new_count(report->retained_bytes));
    json_object_set_new(object, "lag_bytes", report_json_new_count(report->lag_bytes));
    json_object_set_new(object, "safe_wal_bytes",
                        slot->has_limit ? json_integer(slot->safe_bytes) : json_null());
    json_object_set_new(object, "idle_seconds", report_json_new_seconds(report->idle_ms));
    json_object_set_new(object, "xmin_age", report_json_new_count(slot->xmin_age));
    json_object_set_new(object, "catalog_xmin_age", report_json_new_count(slot->catalog_xmin_age));
    return object;
}

void report_json_format(struct buf *out, json_t *document)
{
    /* With 15 digits, 0.1 does not print as 0.10000000000000001. */
    char *text = json_dumps(document, JSON_COMPACT | JSON_REAL_PRECISION(15));

    if (!text)
        mem_exit_out_of_memory();
    buf_printf(out, "%s\n", text);
    free(text);
    json_decref(document);
}

void report_json_print(json_t *document)
{
    struct buf text = {0};

    report_json_format(&text, document);
    report_print(&text);
}
