#include "capture/backfill/request_json.h"

#include <stdlib.h>

#include "base/invariant.h"
#include "base/json_util.h"

static const char *const STATE_NAMES[] = {
    [BACKFILL_RUNNING] = "running",     [BACKFILL_SENT] = "sent",     [BACKFILL_DONE] = "done",
    [BACKFILL_CANCELLED] = "cancelled", [BACKFILL_FAILED] = "failed",
};

/* Returns the text of `object`, which the caller frees. Steals `object`. */
static char *dump_as_ascii(json_t *object)
{
    char *text = json_dumps(object, JSON_COMPACT | JSON_ENSURE_ASCII);

    if (!text)
        mem_exit_out_of_memory();
    json_decref(object);
    return text;
}

static json_t *encode_keys(const struct key_list *keys)
{
    json_t *array = json_array();

    for (size_t i = 0; i < keys->count; i++) {
        json_t *key = json_array();

        for (size_t part = 0; part < keys->items[i].count; part++)
            json_array_append_new(key, json_string(keys->items[i].items[part]));
        json_array_append_new(array, key);
    }
    return array;
}

static json_t *encode_tables(const struct backfill_request *request, bool include_keys)
{
    json_t *array = json_array();

    for (size_t i = 0; i < request->table_count; i++) {
        const struct requested_table *table = &request->tables[i];
        json_t *object = json_pack("{ss ss}", "schema", table->nspname, "table", table->relname);

        if (table->method == BACKFILL_KEYS && include_keys)
            json_object_set_new(object, "keys", encode_keys(&table->keys));
        else if (table->method != BACKFILL_ALL_ROWS)
            json_object_set_new(object, "replace", json_true());
        json_array_append_new(array, object);
    }
    return array;
}

char *request_json_encode(const struct backfill_request *request)
{
    bool is_start = request->action == BACKFILL_START;
    json_t *object =
        json_pack("{ss ss so*}", "slot", request->slot, "action", is_start ? "start" : "cancel",
                  "tables", request->has_table_list ? encode_tables(request, true) : NULL);

    if (is_start) {
        json_object_set_new(object, "chunk_rows", json_integer(request->limits.chunk_rows));
        json_object_set_new(object, "rows_per_s", json_integer(request->limits.rows_per_s));
    }
    json_object_set_new(object, "id", json_string(request->id));
    if (json_dumpb(object, NULL, 0, JSON_ENSURE_ASCII) > BACKFILL_MAX_REQUEST_SIZE)
        json_object_set_new(object, "tables", encode_tables(request, false));
    return dump_as_ascii(object);
}

/* Appends a key without items if `array` is not an array of strings. */
static void decode_key(const json_t *array, struct key_list *keys)
{
    size_t count = json_array_size(array);
    struct text_list key = {mem_alloc_zeroed(count, sizeof(char *)), count};

    for (size_t i = 0; i < count; i++)
        if (!(key.items[i] = json_string_value(json_array_get(array, i))))
            key.count = 0;
    key_list_append(keys, key);
    free(key.items);
}

static void decode_table(const json_t *object, struct backfill_request *request)
{
    const json_t *keys = json_object_get(object, "keys");
    enum backfill_method method = json_get_flag(object, "replace") ? BACKFILL_SNAPSHOT
                                  : keys                           ? BACKFILL_KEYS
                                                                   : BACKFILL_ALL_ROWS;
    struct requested_table *table = backfill_request_add_table(
        request, json_get_text(object, "schema"), json_get_text(object, "table"), method);

    for (size_t i = 0; method == BACKFILL_KEYS && i < json_array_size(keys); i++)
        decode_key(json_array_get(keys, i), &table->keys);
}

bool request_json_decode(struct span json, struct backfill_request *request)
{
    json_t *object = json_loadb(json.data, json.len, 0, NULL);
    const json_t *tables = json_object_get(object, "tables");
    bool is_start = json_text_equals(object, "action", "start");
    bool is_valid = json_get_text(object, "slot") && json_get_text(object, "id") &&
                    (is_start || json_text_equals(object, "action", "cancel"));

    if (is_valid) {
        *request = (struct backfill_request){
            .slot = mem_copy_text(json_get_text(object, "slot")),
            .id = mem_copy_text(json_get_text(object, "id")),
            .action = is_start ? BACKFILL_START : BACKFILL_CANCEL,
            .has_table_list = tables != NULL,
            .limits = {json_get_int(object, "chunk_rows"), json_get_int(object, "rows_per_s")},
        };
        for (size_t i = 0; i < json_array_size(tables); i++)
            decode_table(json_array_get(tables, i), request);
    }
    json_decref(object);
    return is_valid;
}

char *request_json_encode_status(const struct backfill_status *status)
{
    ASSERT(status->state < COUNT_OF(STATE_NAMES));

    json_t *object = json_pack("{ss sI}", "state", STATE_NAMES[status->state], "rows",
                               (json_int_t)status->row_count);

    /* json_string() returns NULL for NULL and for invalid UTF-8, which omits the member. */
    json_object_set_new(object, "table", json_string(status->table_name));
    json_object_set_new(object, "message", json_string(status->error_message));
    return dump_as_ascii(object);
}

static const char *copy_text_member(const json_t *object, const char *key, struct arena *arena)
{
    const char *text = json_get_text(object, key);

    return text ? arena_copy(arena, (struct span){text, strlen(text) + 1}).data : NULL;
}

bool request_json_decode_status(const char *json, struct arena *arena,
                                struct backfill_status *status)
{
    json_t *object = json_loads(json, 0, NULL);

    if (!object)
        return false;
    *status = (struct backfill_status){
        .state = BACKFILL_STATE_UNKNOWN,
        .row_count = json_get_int(object, "rows"),
        .table_name = copy_text_member(object, "table", arena),
        .error_message = copy_text_member(object, "message", arena),
    };
    for (size_t i = 0; i < COUNT_OF(STATE_NAMES); i++)
        if (json_text_equals(object, "state", STATE_NAMES[i]))
            status->state = (enum backfill_state)i;
    json_decref(object);
    return true;
}
