/* The stored form of a layout. */
#include "base/json_util.h"
#include "target/clickhouse/layout.h"

#define LAYOUT_FORMAT "{ss ss ss si so so ss ss sb}"
#define COLUMN_FORMAT "{ss ss si si si sb sb si sb}"

void layout_format(const struct clickhouse_layout *layout, struct buf *out)
{
    if (!layout->storage)
        return;

    json_t *columns = json_array();
    json_t *dropped = json_array();

    for (size_t i = 0; i < layout->column_count; i++) {
        const struct stored_column *column = &layout->columns[i];

        json_array_append_new(
            columns, json_pack(COLUMN_FORMAT, "name", column->name, "stored", column->stored_name,
                               "kind", (int)column->type.kind, "precision", column->type.precision,
                               "scale", column->type.scale, "uuid", column->type.is_uuid, "array",
                               column->type.is_list, "key", column->key_position, "null_flag",
                               column->shows_null_flag));
    }
    for (size_t i = 0; i < layout->dropped_count; i++)
        json_array_append_new(dropped, json_string(layout->dropped_names[i]));

    json_t *json = json_pack(LAYOUT_FORMAT, "feed", layout->owner, "label", layout->label,
                             "storage", layout->storage, "kind", (int)layout->kind, "columns",
                             columns, "dropped", dropped, "visible", layout->visible_storage,
                             "view", layout->view_query, "staged", layout->is_staged);
    json_util_write(out, json);
    json_decref(json);
}

static bool parse_column(struct clickhouse_layout *layout, const json_t *json)
{
    int64_t kind = json_get_int(json, "kind");
    struct stored_column column = {
        .name = (char *)json_get_text(json, "name"),
        .stored_name = (char *)json_get_text(json, "stored"),
        .type = {(enum datum_kind)kind, (int)json_get_int(json, "precision"),
                 (int)json_get_int(json, "scale"), json_get_flag(json, "uuid"),
                 json_get_flag(json, "array")},
        .key_position = (int)json_get_int(json, "key"),
        .shows_null_flag = json_get_flag(json, "null_flag"),
    };

    return column.name && column.stored_name && kind >= 0 && kind <= DATUM_TIMESTAMPTZ &&
           layout_add_column(layout, column);
}

bool layout_parse(struct clickhouse_layout *layout, struct span text)
{
    if (!text.len)
        return true;

    json_t *json = json_loadb(text.data, text.len, 0, NULL);
    const json_t *columns = json_object_get(json, "columns");
    const json_t *dropped = json_object_get(json, "dropped");

    layout->owner = mem_copy_text(json_get_text(json, "feed"));
    layout->label = mem_copy_text(json_get_text(json, "label"));
    layout->storage = mem_copy_text(json_get_text(json, "storage"));
    layout->kind = (enum storage_kind)json_get_int(json, "kind");
    layout->visible_storage = mem_copy_text(json_get_text(json, "visible"));
    layout->view_query = mem_copy_text(json_get_text(json, "view"));
    layout->is_staged = json_get_flag(json, "staged");

    bool ok = layout->owner && layout->label && layout->storage && layout->visible_storage &&
              layout->view_query;
    for (size_t i = 0; ok && i < json_array_size(columns); i++)
        ok = parse_column(layout, json_array_get(columns, i));
    for (size_t i = 0; ok && i < json_array_size(dropped); i++)
        if ((ok = json_is_string(json_array_get(dropped, i))))
            layout_add_dropped_name(layout, json_string_value(json_array_get(dropped, i)));
    json_decref(json);
    return ok;
}
