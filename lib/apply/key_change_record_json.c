/* Converts key change records. A row is JSON inside a string, as jansson would round its numbers.
 */
#include "apply/key_change_record_json.h"

#include "format/model_json.h"

bool key_change_record_parse(struct key_change_record *record, struct span text,
                             struct arena *arena, struct error *err)
{
    json_t *json = json_util_parse(text, err);

    if (!json)
        return false;

    const char *row = json_get_text(json, "row");
    const json_t *row_position = json_object_get(json, "at");
    const json_t *next_key_change = json_object_get(json, "then");

    *record = (struct key_change_record){
        .kind = row_position ? KEY_CHANGE_WAITING_INSERT
                : row        ? KEY_CHANGE_OLD_VALUES
                             : KEY_CHANGE_CHAINED,
        .key_change = change_position_from_json(json_object_get(json, "move")),
        .row = arena_copy(arena, span_from_text(row ? row : "")),
        .row_position = change_position_from_json(row_position),
        .is_old_key_unknown = json_get_flag(json, "orphan"),
        .has_next_key_change = next_key_change != NULL,
        .next_key_change = change_position_from_json(next_key_change),
    };
    json_decref(json);
    return true;
}

void key_change_record_write(const struct key_change_record *record, struct buf *out)
{
    json_t *json = json_object();

    if (record->kind != KEY_CHANGE_CHAINED)
        json_object_set_new(json, "row", json_stringn_nocheck(record->row.data, record->row.len));
    if (record->kind == KEY_CHANGE_WAITING_INSERT) {
        json_object_set_new(json, "at", change_position_to_json(record->row_position));
        json_object_set_new(json, "orphan", json_boolean(record->is_old_key_unknown));
    }
    json_object_set_new(json, "move", change_position_to_json(record->key_change));
    if (record->has_next_key_change)
        json_object_set_new(json, "then", change_position_to_json(record->next_key_change));
    json_util_write(out, json);
    json_decref(json);
}
