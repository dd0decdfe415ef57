/* Formats the report of pgcdc-lag for --json. */
#include "tools/lag/format.h"
#include "tools/report_json.h"

static json_t *new_nullable_string(const char *text)
{
    return text ? json_string(text) : json_null();
}

static json_t *unpublished_tables_to_json(const struct lag_row *row)
{
    json_t *tables = row->unpublished_table_count == SLOT_UNKNOWN ? json_null() : json_array();

    for (int64_t i = 0; i < row->unpublished_table_count; i++) {
        const struct lag_unpublished_table *table = &row->unpublished_tables[i];

        json_array_append_new(tables, json_pack("{ss ss ss}", "table", table->name, "reason",
                                                table->reason, "message", table->message));
    }
    return tables;
}

static void add_activity(json_t *object, const struct slot_activity *activity)
{
    json_object_set_new(object, "spill_txns", report_json_new_count(activity->spill_txns));
    json_object_set_new(object, "spill_count", report_json_new_count(activity->spill_count));
    json_object_set_new(object, "spill_bytes", report_json_new_count(activity->spill_bytes));
    json_object_set_new(object, "user", new_nullable_string(activity->user));
    json_object_set_new(object, "application", new_nullable_string(activity->application));
    json_object_set_new(object, "client_address", new_nullable_string(activity->client_address));
}

static void add_target_progress(json_t *object, const struct lag_row *row)
{
    json_object_set_new(object, "target_lsn", report_json_new_lsn(row->target_lsn));
    json_object_set_new(object, "target_lag_bytes", report_json_new_count(row->target_lag_bytes));
    json_object_set_new(object, "heartbeat_age_seconds",
                        report_json_new_seconds(row->heartbeat_age_ms));
}

static json_t *row_to_json(const struct lag_row *row, bool has_target)
{
    json_t *object = row->common.slot ? report_json_new_slot(&row->common)
                                      : json_pack("{ss}", "slot_name", row->slot_name);

    json_object_set_new(object, "state", json_string(lag_state_get_name(row->state)));
    json_object_set_new(object, "cause", report_json_new_text(row->cause));
    if (!row->common.slot)
        return object;
    json_object_set_new(object, "lag_seconds", report_json_new_seconds(row->lag_ms));
    json_object_set_new(object, "downtime_seconds", report_json_new_seconds(row->downtime_ms));
    json_object_set_new(object, "growth_bytes_per_second",
                        row->has_growth_rate ? json_integer(row->growth_bytes_per_second)
                                             : json_null());
    json_object_set_new(object, "time_left_seconds", report_json_new_seconds(row->time_left_ms));
    add_activity(object, &row->activity);
    if (has_target)
        add_target_progress(object, row);
    json_object_set_new(object, "unpublished_table_count",
                        report_json_new_count(row->unpublished_table_count));
    json_object_set_new(object, "unpublished_tables", unpublished_tables_to_json(row));
    return object;
}

static json_t *transaction_to_json(const struct open_transaction *transaction)
{
    if (!transaction)
        return json_null();

    json_t *object = json_object();
    json_object_set_new(object, "pid", report_json_new_count(transaction->pid));
    json_object_set_new(object, "gid", new_nullable_string(transaction->gid));
    json_object_set_new(object, "xid_age", json_integer(transaction->xid_age));
    json_object_set_new(object, "seconds", report_json_new_seconds(transaction->age_ms));
    json_object_set_new(object, "user", new_nullable_string(transaction->user));
    json_object_set_new(object, "database", new_nullable_string(transaction->database));
    json_object_set_new(object, "application", new_nullable_string(transaction->application));
    json_object_set_new(object, "state", new_nullable_string(transaction->state));
    return object;
}

static json_t *copy_to_json(const struct stage_status *stage)
{
    int64_t estimate = stage->copy_estimated_row_count;

    if (!*stage->copy_table || stage_has_exited(stage))
        return json_null();
    return json_pack("{ss sI so}", "table", stage->copy_table, "rows",
                     (json_int_t)stage->copy_row_count, "estimated_rows",
                     report_json_new_count(estimate ? estimate : STAGE_UNKNOWN));
}

static json_t *last_error_to_json(const struct stage_status *stage)
{
    const struct stage_error *error = &stage->last_error;

    if (stage->error_count <= 0)
        return json_null();
    return json_pack("{so si so ss}", "timestamp", report_json_new_seconds(error->time_ms),
                     "status", (int)error->status, "sqlstate",
                     report_json_new_text(error->sqlstate), "summary", error->summary);
}

static json_t *stage_to_json(const struct stage_status *stage)
{
    json_t *object = json_object();

    json_object_set_new(object, "slot_name", report_json_new_text(stage->slot_name));
    json_object_set_new(object, "stage", json_string(stage->name));
    json_object_set_new(object, "pid", report_json_new_count(stage->pid));
    json_object_set_new(object, "phase", json_string(stage_phase_get_name(stage->phase)));
    json_object_set_new(object, "rows", report_json_new_count(stage->row_count));
    json_object_set_new(object, "rows_per_second", report_json_new_count(stage->rows_per_second));
    json_object_set_new(object, "bytes", report_json_new_count(stage->byte_count));
    json_object_set_new(object, "transactions", report_json_new_count(stage->transaction_count));
    json_object_set_new(object, "lsn", report_json_new_lsn(stage->position));
    json_object_set_new(object, "lag_seconds", report_json_new_seconds(stage->lag_ms));
    json_object_set_new(object, "copy", copy_to_json(stage));
    json_object_set_new(object, "errors", report_json_new_count(stage->error_count));
    json_object_set_new(object, "last_error", last_error_to_json(stage));
    json_object_set_new(object, "timestamp", report_json_new_seconds(stage->updated_ms));
    return object;
}

void lag_format_json(struct buf *out, const struct lag_report *report)
{
    bool has_target = report->target_status != LAG_TARGET_NOT_GIVEN;
    json_t *rows = json_array();
    json_t *stages = json_array();

    for (size_t i = 0; i < report->stages.count; i++)
        json_array_append_new(stages, stage_to_json(&report->stages.items[i]));
    for (size_t i = 0; i < report->row_count; i++)
        json_array_append_new(rows, row_to_json(&report->rows[i], has_target));
    report_json_format(
        out,
        json_pack("{so so sI so sb so so so*}", "slots", rows, "stages", stages,
                  "total_retained_bytes", (json_int_t)report->total_retained_bytes,
                  "max_slot_wal_keep_bytes", report_json_new_count(report->max_slot_wal_keep_bytes),
                  "standby", report->is_standby, "oldest_transaction",
                  transaction_to_json(report->oldest_transaction), "timestamp",
                  report_json_new_seconds(report->timestamp_ms), "target_up",
                  has_target ? json_boolean(report->target_status == LAG_TARGET_UP) : NULL));
}
