/* Converts between columns and Delta's schema serialization. */
#include <stdlib.h>

#include "base/json_util.h"
#include "target/delta/log_state.h"

static const char *const TYPE_NAMES[] = {
    [DATUM_STRING] = "string",
    [DATUM_BINARY] = "binary",
    [DATUM_BOOL] = "boolean",
    [DATUM_INT16] = "short",
    [DATUM_INT32] = "integer",
    [DATUM_INT64] = "long",
    [DATUM_FLOAT] = "float",
    [DATUM_DOUBLE] = "double",
    [DATUM_DECIMAL] = "decimal(",
    [DATUM_DATE] = "date",
    [DATUM_TIMESTAMP] = "timestamp_ntz",
    [DATUM_TIMESTAMPTZ] = "timestamp",
};

static json_t *format_type(struct datum_type type)
{
    json_t *name = type.kind == DATUM_DECIMAL
                       ? json_sprintf("decimal(%d,%d)", type.precision, type.scale)
                       : json_string(TYPE_NAMES[type.kind]);

    return type.is_list
               ? json_pack("{ss so sb}", "type", "array", "elementType", name, "containsNull", true)
               : name;
}

char *delta_format_schema(const struct table_version *version)
{
    json_t *fields = json_array();
    struct buf text = {0};

    for (size_t i = 0; i < version->column_count; i++)
        json_array_append_new(fields, json_pack("{ss so sb s{}}", "name", version->columns[i].name,
                                                "type", format_type(version->columns[i].type),
                                                "nullable", true, "metadata"));

    json_t *schema = json_pack("{ss so}", "type", "struct", "fields", fields);
    json_util_write(&text, schema);
    json_decref(schema);
    return buf_detach(&text);
}

static bool parse_type(const json_t *json, struct datum_type *type)
{
    const char *name =
        json_is_object(json) ? json_get_text(json, "elementType") : json_string_value(json);
    size_t prefix_length = strlen(TYPE_NAMES[DATUM_DECIMAL]);

    *type = (struct datum_type){.is_list = json_is_object(json)};
    if (name && strncmp(name, TYPE_NAMES[DATUM_DECIMAL], prefix_length) == 0) {
        char *end;

        type->kind = DATUM_DECIMAL;
        type->precision = (int)strtol(name + prefix_length, &end, 10);
        type->scale = *end == ',' ? (int)strtol(end + 1, NULL, 10) : -1;
        return type->scale >= 0 && type->scale <= type->precision &&
               type->precision <= DATUM_MAX_PRECISION;
    }
    for (size_t kind = 0; name && kind < COUNT_OF(TYPE_NAMES); kind++) {
        type->kind = (enum datum_kind)kind;
        if (strcmp(name, TYPE_NAMES[kind]) == 0)
            return true;
    }
    return false;
}

bool delta_parse_schema(const char *text, struct table_version *version)
{
    json_t *schema = text ? json_loads(text, 0, NULL) : NULL;
    const json_t *fields = json_object_get(schema, "fields");
    bool ok = json_array_size(fields) > 0;

    for (size_t i = 0; ok && i < json_array_size(fields); i++) {
        const json_t *field = json_array_get(fields, i);
        struct datum_type type;

        if ((ok =
                 json_get_text(field, "name") && parse_type(json_object_get(field, "type"), &type)))
            table_version_add_column(version, json_get_text(field, "name"), type);
    }
    json_decref(schema);
    return ok;
}
