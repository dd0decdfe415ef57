/* Parses the JSON form of a Kafka Connect schema. */
#include "base/json_util.h"
#include "base/units.h"
#include "kafka/debezium/connect_schema.h"

/* Returns a copy in `arena` of the string member `key`, or NULL. */
static const char *copy_member(struct arena *arena, const json_t *object, const char *key)
{
    const char *text = json_get_text(object, key);

    return text ? arena_copy(arena, (struct span){text, strlen(text) + 1}).data : NULL;
}

static int64_t get_decimal_parameter(const json_t *field, const char *name, int64_t default_value)
{
    const char *text = json_get_text(json_object_get(field, "parameters"), name);
    int64_t number;

    return text && parse_i64(span_from_text(text), &number) &&
                   number >= -CONNECT_MAX_DECIMAL_PRECISION &&
                   number <= CONNECT_MAX_DECIMAL_PRECISION
               ? number
               : default_value;
}

static struct connect_field parse_field(const json_t *field, struct arena *arena)
{
    bool is_array = json_text_equals(field, "type", "array");
    const json_t *element = is_array ? json_object_get(field, "items") : field;

    return (struct connect_field){
        .name = copy_member(arena, field, "field"),
        .is_array = is_array,
        .type = copy_member(arena, element, "type"),
        .logical_name = copy_member(arena, element, "name"),
        .precision = get_decimal_parameter(element, "connect.decimal.precision",
                                           CONNECT_MAX_DECIMAL_PRECISION),
        .scale = get_decimal_parameter(element, "scale", 0),
    };
}

bool connect_schema_parse(struct connect_schema *schema, struct span text, bool is_key,
                          struct arena *arena, struct error *err)
{
    json_t *json = json_util_parse(text, err);
    const json_t *fields = json_object_get(json, "fields");

    if (!json)
        return false;
    if (!is_key)
        fields = json_object_get(json_find_by_text(fields, "field", "after"), "fields");
    *schema = (struct connect_schema){
        .fields = arena_alloc(arena, json_array_size(fields) * sizeof *schema->fields)};
    for (size_t i = 0; i < json_array_size(fields); i++)
        if (json_get_text(json_array_get(fields, i), "field"))
            schema->fields[schema->field_count++] = parse_field(json_array_get(fields, i), arena);
    json_decref(json);
    return true;
}
