/* Writes and parses the JSON form of Avro schemas. */
#include <stdlib.h>

#include "base/json_util.h"
#include "base/map.h"
#include "kafka/avro/schema.h"
#include "model/table_schema.h"
#include "types/text.h"

enum {
    DEFAULT_DECIMAL_PRECISION = 64,
    MAX_DEPTH = 16,
    MAX_TYPE_COUNT = 100000, /* with each reference to a record expanded */
};

/* By enum connect_kind. */
static const char *const KIND_NAMES[] = {"boolean", "int",   "int",   "long", "float", "double",
                                         "string",  "bytes", "array", "map",  "record"};

static const struct logical_type {
    const char *connect_name;
    const char *avro_name;
} LOGICAL_TYPES[] = {
    {CONNECT_DATA "Decimal", "decimal"},
    {CONNECT_DATA "Date", "date"},
    {CONNECT_DATA "Time", "time-millis"},
    {CONNECT_DATA "Timestamp", "timestamp-millis"},
};

/* Returns the Avro form of a bytes default: a string with one code point for each byte. */
static json_t *convert_bytes_default(const json_t *base64)
{
    struct buf bytes = {0};
    struct buf text = {0};

    text_decode_base64(&bytes, span_from_text(json_string_value(base64)));
    for (size_t i = 0; i < bytes.len; i++) {
        unsigned char byte = (unsigned char)bytes.data[i];

        if (byte >= 0x80)
            buf_add_char(&text, (char)(0xC0 | byte >> 6));
        buf_add_char(&text, (char)(byte >= 0x80 ? byte & 0xBF : byte));
    }

    json_t *result = json_stringn(buf_get_text(&text), text.len);
    buf_release(&bytes);
    buf_release(&text);
    return result;
}

/* Converts a default from JsonConverter's form to Avro's. Returns NULL if Avro has none. */
static json_t *convert_default(const struct connect_type *type, json_t *value)
{
    if (type->kind == CONNECT_BYTES && json_is_string(value))
        return convert_bytes_default(value);
    /* The default of a union must have its first type, which for array elements is null. */
    if (json_array_size(value) || (type->kind == CONNECT_STRUCT && type->child_count > 2))
        return NULL;
    if (type->kind != CONNECT_STRUCT)
        return json_incref(value);

    json_t *record = json_object();
    for (size_t i = 0; i < type->child_count; i++) {
        const struct connect_type *field = &type->children[i];

        json_object_set_new(record, field->field,
                            convert_default(field, json_object_get(value, field->field)));
    }
    return record;
}

static json_t *build_default(const struct connect_type *type)
{
    if (!type->default_json)
        return type->is_optional ? json_null() : NULL;

    json_t *value = json_loads(type->default_json, JSON_DECODE_ANY, NULL);
    json_t *result = value ? convert_default(type, value) : NULL;
    json_decref(value);
    return result;
}

static void add_connect_properties(json_t *json, const struct connect_type *type)
{
    bool is_decimal = nullable_text_equals(type->name, CONNECT_DATA "Decimal");
    int precision = type->precision ? type->precision : DEFAULT_DECIMAL_PRECISION;

    if (is_decimal) {
        json_object_set_new(json, "scale", json_integer(type->scale));
        json_object_set_new(json, "precision", json_integer(precision));
    }
    if (type->doc)
        json_object_set_new(json, "connect.doc", json_string(type->doc));
    if (type->version)
        json_object_set_new(json, "connect.version", json_integer(type->version));
    if (type->parameters)
        json_object_set_new(json, "connect.parameters", json_loads(type->parameters, 0, NULL));
    if (type->default_json && type->kind < CONNECT_BYTES)
        json_object_set_new(json, "connect.default", build_default(type));
    if (type->name)
        json_object_set_new(json, "connect.name", json_string(type->name));
    if (type->kind == CONNECT_INT16)
        json_object_set_new(json, "connect.type", json_string("int16"));
    /* Unlike PostgreSQL's numeric, Avro's decimal needs a scale from 0 to its precision. */
    if (is_decimal && (type->scale < 0 || type->scale > precision))
        return;
    for (size_t i = 0; i < COUNT_OF(LOGICAL_TYPES); i++)
        if (nullable_text_equals(type->name, LOGICAL_TYPES[i].connect_name))
            json_object_set_new(json, "logicalType", json_string(LOGICAL_TYPES[i].avro_name));
}

static json_t *build_type(const struct connect_type *type, const char *type_namespace,
                          struct map *defined);

/* Returns the definition of a record, or its name if `defined` has it. */
static json_t *build_record(const struct connect_type *type, const char *outer_namespace,
                            struct map *defined)
{
    const char *name = strrchr(type->name, '.') + 1;
    char *type_namespace = mem_copy_span(type->name, (size_t)(name - 1 - type->name));
    bool is_local = nullable_text_equals(type_namespace, outer_namespace);
    json_t *json;

    if (map_get(defined, span_from_text(type->name))) {
        json = json_string(is_local ? name : type->name);
    } else {
        json_t *fields = json_array();

        *map_put(defined, span_from_text(type->name)) = defined;
        for (size_t i = 0; i < type->child_count; i++) {
            const struct connect_type *field = &type->children[i];

            json_array_append_new(fields, json_pack("{ss so so*}", "name", field->field, "type",
                                                    build_type(field, type_namespace, defined),
                                                    "default", build_default(field)));
        }
        json = json_pack("{ss ss ss* so}", "type", "record", "name", name, "namespace",
                         is_local ? NULL : type_namespace, "fields", fields);
        add_connect_properties(json, type);
    }
    free(type_namespace);
    return json;
}

static json_t *build_type(const struct connect_type *type, const char *type_namespace,
                          struct map *defined)
{
    json_t *json;

    if (type->kind == CONNECT_STRUCT) {
        json = build_record(type, type_namespace, defined);
    } else {
        json = json_pack("{ss}", "type", KIND_NAMES[type->kind]);
        if (type->child_count)
            json_object_set_new(json, type->kind == CONNECT_MAP ? "values" : "items",
                                build_type(type->children, type_namespace, defined));
        add_connect_properties(json, type);
        if (json_object_size(json) == 1) {
            json_decref(json);
            json = json_string(KIND_NAMES[type->kind]);
        }
    }
    return !type->is_optional   ? json
           : type->is_null_last ? json_pack("[os]", json, "null")
                                : json_pack("[so]", "null", json);
}

void avro_schema_write(const struct connect_type *type, struct buf *out)
{
    struct map defined = {0};
    json_t *json = build_type(type, NULL, &defined);

    json_util_write(out, json);
    json_decref(json);
    map_release(&defined);
}

struct avro_schema_parser {
    struct arena *arena;
    struct map records; /* by full name; each is added once it is complete */
    size_t type_count;
};

static const char *copy_member(struct arena *arena, const json_t *object, const char *key)
{
    const char *text = json_get_text(object, key);

    return text ? arena_copy(arena, (struct span){text, strlen(text) + 1}).data : NULL;
}

/* Returns `name`, qualified by `type_namespace` unless it has a dot. */
static const char *qualify_name(struct arena *arena, const char *type_namespace, const char *name)
{
    struct buf text = {0};

    if (type_namespace && *type_namespace && !strchr(name, '.'))
        buf_printf(&text, "%s.", type_namespace);
    buf_add_text(&text, name);
    return connect_move_text_to_arena(&text, arena);
}

/* Counts the types of a referenced record. Returns false beyond a limit. */
static bool count_expanded_types(struct avro_schema_parser *parser, const struct connect_type *type,
                                 int depth)
{
    for (size_t i = 0; i < type->child_count; i++)
        if (!count_expanded_types(parser, &type->children[i], depth + 1))
            return false;
    return ++parser->type_count <= MAX_TYPE_COUNT && depth <= MAX_DEPTH;
}

static bool parse_type(struct avro_schema_parser *parser, const json_t *json,
                       const char *type_namespace, int depth, struct connect_type *type);

static bool parse_record(struct avro_schema_parser *parser, const json_t *json,
                         const char *type_namespace, int depth, struct connect_type *type)
{
    const json_t *fields = json_object_get(json, "fields");
    size_t count = json_array_size(fields);

    if (!count || !json_get_text(json, "name"))
        return false;
    if (json_get_text(json, "namespace"))
        type_namespace = json_get_text(json, "namespace");

    const char *full_name =
        qualify_name(parser->arena, type_namespace, json_get_text(json, "name"));
    const char *dot = strrchr(full_name, '.');
    char *inner_namespace = mem_copy_span(full_name, dot ? (size_t)(dot - full_name) : 0);
    struct connect_type *children = arena_alloc(parser->arena, (count + 1) * sizeof *children);
    bool ok = true;

    for (size_t i = 0; ok && i < count; i++) {
        const json_t *field = json_array_get(fields, i);

        ok = parse_type(parser, json_object_get(field, "type"), inner_namespace, depth + 1,
                        &children[i]) &&
             (children[i].field = copy_member(parser->arena, field, "name"));
        if (ok && json_object_get(field, "default")) {
            struct buf text = {0};
            char *dump = json_dumps(json_object_get(field, "default"), JSON_ENCODE_ANY);

            buf_add_text(&text, dump);
            children[i].default_json = connect_move_text_to_arena(&text, parser->arena);
            free(dump);
        }
    }
    free(inner_namespace);
    type->name = type->name ? type->name : full_name;
    type->children = children;
    type->child_count = count;
    children[count] = *type;
    *map_put(&parser->records, span_from_text(full_name)) = &children[count];
    return ok;
}

static bool parse_union(struct avro_schema_parser *parser, const json_t *json,
                        const char *type_namespace, int depth, struct connect_type *type)
{
    bool is_null_last = nullable_text_equals(json_string_value(json_array_get(json, 1)), "null");
    const json_t *branch = json_array_get(json, !is_null_last);

    if (json_array_size(json) != 2 || json_is_array(branch) ||
        !nullable_text_equals(json_string_value(json_array_get(json, is_null_last)), "null") ||
        !parse_type(parser, branch, type_namespace, depth, type))
        return false;
    type->is_optional = true;
    type->is_null_last = is_null_last;
    return true;
}

static void parse_connect_properties(const json_t *json, struct connect_type *type,
                                     struct arena *arena)
{
    type->name = copy_member(arena, json, "connect.name");
    for (size_t i = 0; !type->name && i < COUNT_OF(LOGICAL_TYPES); i++)
        if (json_text_equals(json, "logicalType", LOGICAL_TYPES[i].avro_name))
            type->name = LOGICAL_TYPES[i].connect_name;
    if (type->kind == CONNECT_INT16 && !json_text_equals(json, "connect.type", "int16"))
        type->kind = CONNECT_INT32;
    if (nullable_text_equals(type->name, CONNECT_DATA "Decimal")) {
        const json_t *parameters = json_object_get(json, "connect.parameters");

        type->scale = (int16_t)json_get_int(json, "scale");
        /* A converter makes up a precision if the Connect schema has none. */
        if (!parameters || json_object_get(parameters, "connect.decimal.precision"))
            type->precision = (int16_t)json_get_int(json, "precision");
        type->parameters = connect_type_format_decimal_parameters(type, arena);
    }
}

static bool parse_type(struct avro_schema_parser *parser, const json_t *json,
                       const char *type_namespace, int depth, struct connect_type *type)
{
    const char *name = json_is_string(json) ? json_string_value(json) : json_get_text(json, "type");
    size_t kind = 0;

    if (json_is_array(json))
        return parse_union(parser, json, type_namespace, depth, type);
    if (!name || depth > MAX_DEPTH || ++parser->type_count > MAX_TYPE_COUNT)
        return false;
    while (kind < COUNT_OF(KIND_NAMES) && strcmp(KIND_NAMES[kind], name) != 0)
        kind++;
    if (kind == COUNT_OF(KIND_NAMES)) {
        const struct connect_type *record = map_get(
            &parser->records, span_from_text(qualify_name(parser->arena, type_namespace, name)));

        if (record)
            *type = *record;
        return record && count_expanded_types(parser, record, depth);
    }
    *type = (struct connect_type){.kind = (enum connect_kind)kind};
    parse_connect_properties(json, type, parser->arena);
    if (type->kind == CONNECT_STRUCT)
        return parse_record(parser, json, type_namespace, depth, type);
    if (type->kind < CONNECT_ARRAY)
        return true;

    struct connect_type *element = arena_alloc(parser->arena, sizeof *element);
    type->children = element;
    type->child_count = 1;
    return parse_type(parser, json_object_get(json, type->kind == CONNECT_MAP ? "values" : "items"),
                      type_namespace, depth + 1, element);
}

bool avro_schema_parse(struct connect_type *type, struct span text, struct arena *arena,
                       struct error *err)
{
    struct avro_schema_parser parser = {.arena = arena};
    json_t *json = json_loadb(text.data, text.len, JSON_ALLOW_NUL, NULL);
    bool ok = json && parse_type(&parser, json, NULL, 0, type) && type->kind == CONNECT_STRUCT;

    json_decref(json);
    map_release(&parser.records);
    return ok || error_set(err, STATUS_PERMANENT,
                           "the schema is not an Avro record of the types that Debezium writes");
}
