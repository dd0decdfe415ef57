/* The format of a status file. */
#include <stddef.h>

#include "base/json_util.h"
#include "base/metrics/stage_status.h"

struct status_member {
    const char *key;
    size_t offset;
};

#define MEMBER(key, member)                        \
    {                                              \
        key, offsetof(struct stage_status, member) \
    }

static const struct status_member TEXT_MEMBERS[] = {
    MEMBER("name", name),
    MEMBER("system_id", system_id),
    MEMBER("slot_name", slot_name),
    MEMBER("copy_table", copy_table),
    MEMBER("error", last_error.summary),
};

static const struct status_member INTEGER_MEMBERS[] = {
    MEMBER("pid", pid),
    MEMBER("process_group", process_group),
    MEMBER("log_id", log_id),
    MEMBER("input_pipe", input_pipe),
    MEMBER("output_pipe", output_pipe),
    MEMBER("started_ms", started_ms),
    MEMBER("updated_ms", updated_ms),
    MEMBER("advanced_ms", advanced_ms),
    MEMBER("rows", row_count),
    MEMBER("rows_per_second", rows_per_second),
    MEMBER("bytes", byte_count),
    MEMBER("transactions", transaction_count),
    MEMBER("position", position),
    MEMBER("lag_ms", lag_ms),
    MEMBER("copy_rows", copy_row_count),
    MEMBER("copy_estimated_rows", copy_estimated_row_count),
    MEMBER("errors", error_count),
    MEMBER("error_ms", last_error.time_ms),
};

void stage_status_write_json(const struct stage_status *status, struct buf *out)
{
    const char *base = (const char *)status;
    json_t *object = json_pack("{ss si si}", "phase", stage_phase_get_name(status->phase), "role",
                               (int)status->role, "error_status", (int)status->last_error.status);

    json_object_set_new(object, "sqlstate", json_string(status->last_error.sqlstate));
    for (size_t i = 0; i < COUNT_OF(TEXT_MEMBERS); i++)
        json_object_set_new(object, TEXT_MEMBERS[i].key,
                            json_string(base + TEXT_MEMBERS[i].offset));
    for (size_t i = 0; i < COUNT_OF(INTEGER_MEMBERS); i++) {
        int64_t number;

        memcpy(&number, base + INTEGER_MEMBERS[i].offset, sizeof number);
        json_object_set_new(object, INTEGER_MEMBERS[i].key, json_integer(number));
    }
    json_util_write_line(out, object);
}

bool stage_status_parse_json(struct span text, struct stage_status *status)
{
    json_t *object = text.len ? json_loadb(text.data, text.len, 0, NULL) : NULL;
    const char *sqlstate = json_get_text(object, "sqlstate");
    char *base = (char *)status;

    *status = (struct stage_status){
        .role = (enum stage_role)json_get_int(object, "role"),
        .last_error.status = (enum status)json_get_int(object, "error_status"),
    };
    while (status->phase < STAGE_PHASE_COUNT &&
           !json_text_equals(object, "phase", stage_phase_get_name(status->phase)))
        status->phase++;
    snprintf(status->last_error.sqlstate, sizeof status->last_error.sqlstate, "%s",
             sqlstate ? sqlstate : "");
    for (size_t i = 0; i < COUNT_OF(TEXT_MEMBERS); i++)
        stage_set_text(base + TEXT_MEMBERS[i].offset, json_get_text(object, TEXT_MEMBERS[i].key));
    for (size_t i = 0; i < COUNT_OF(INTEGER_MEMBERS); i++) {
        int64_t number = json_get_int(object, INTEGER_MEMBERS[i].key);

        number = number < 0 ? STAGE_UNKNOWN : number;
        memcpy(base + INTEGER_MEMBERS[i].offset, &number, sizeof number);
    }
    json_decref(object);
    return status->phase < STAGE_PHASE_COUNT;
}
