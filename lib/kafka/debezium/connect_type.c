/* Serializes and compares Kafka Connect schemas. */
#include "kafka/debezium/connect_type.h"

#include "kafka/debezium/convert.h"

/* By enum connect_kind. */
static const char *const KIND_NAMES[] = {"boolean", "int16", "int32", "int64", "float", "double",
                                         "string",  "bytes", "array", "map",   "struct"};

static void append_text_member(const char *key, const char *text, struct buf *out)
{
    if (!text)
        return;
    buf_printf(out, ",\"%s\":", key);
    debezium_encode_string(span_from_text(text), out);
}

void connect_type_write_json(const struct connect_type *type, struct buf *out)
{
    buf_printf(out, "{\"type\":\"%s\"", KIND_NAMES[type->kind]);
    if (type->kind == CONNECT_STRUCT)
        buf_add_text(out, ",\"fields\":[");
    else if (type->kind == CONNECT_ARRAY)
        buf_add_text(out, ",\"items\":");
    else if (type->kind == CONNECT_MAP)
        buf_add_text(out, ",\"keys\":{\"type\":\"string\",\"optional\":false},\"values\":");
    for (size_t i = 0; i < type->child_count; i++) {
        buf_add_text(out, i ? "," : "");
        connect_type_write_json(&type->children[i], out);
    }
    buf_printf(out, "%s,\"optional\":%s", type->kind == CONNECT_STRUCT ? "]" : "",
               type->is_optional ? "true" : "false");
    append_text_member("name", type->name, out);
    if (type->version)
        buf_printf(out, ",\"version\":%d", type->version);
    append_text_member("doc", type->doc, out);
    if (type->parameters)
        buf_printf(out, ",\"parameters\":%s", type->parameters);
    if (type->default_json)
        buf_printf(out, ",\"default\":%s", type->default_json);
    append_text_member("field", type->field, out);
    buf_add_char(out, '}');
}

const struct connect_type *connect_type_find_field(const struct connect_type *type,
                                                   const char *name)
{
    for (size_t i = 0; type && i < type->child_count; i++)
        if (nullable_text_equals(type->children[i].field, name))
            return &type->children[i];
    return NULL;
}

bool connect_type_has_same_encoding(const struct connect_type *a, const struct connect_type *b)
{
    if (a->kind != b->kind || a->is_optional != b->is_optional ||
        a->is_null_last != b->is_null_last || a->scale != b->scale ||
        a->child_count != b->child_count || !nullable_text_equals(a->field, b->field) ||
        (a->kind != CONNECT_STRUCT && !nullable_text_equals(a->name, b->name)))
        return false;
    for (size_t i = 0; i < a->child_count; i++)
        if (!connect_type_has_same_encoding(&a->children[i], &b->children[i]))
            return false;
    return true;
}

const char *connect_move_text_to_arena(struct buf *text, struct arena *arena)
{
    const char *copy = arena_copy(arena, (struct span){buf_get_text(text), text->len + 1}).data;

    buf_release(text);
    return copy;
}

const char *connect_type_format_decimal_parameters(const struct connect_type *type,
                                                   struct arena *arena)
{
    struct buf text = {0};

    buf_printf(&text, "{\"scale\":\"%d\"", type->scale);
    if (type->precision)
        buf_printf(&text, ",\"connect.decimal.precision\":\"%d\"", type->precision);
    buf_add_char(&text, '}');
    return connect_move_text_to_arena(&text, arena);
}
