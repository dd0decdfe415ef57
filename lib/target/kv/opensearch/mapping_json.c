/* Reads and builds the JSON of index mappings. */
#include <stdlib.h>

#include "base/json_util.h"
#include "target/kv/opensearch/mapping.h"

struct opensearch_mapping {
    json_t *response;
    json_t *definition; /* the response's only member */
    json_t *root;       /* the definition's "mappings" */
    bool is_for_alias;
};

struct opensearch_mapping *mapping_parse(struct span body, const char *name)
{
    json_t *response = json_loadb(body.data, body.len, 0, NULL);

    if (!response)
        return NULL;

    struct opensearch_mapping *mapping = mem_alloc_zeroed(1, sizeof *mapping);

    mapping->response = response;
    mapping->definition = json_object_iter_value(json_object_iter(response));
    mapping->root = json_object_get(mapping->definition, "mappings");
    mapping->is_for_alias = !json_object_get(response, name);
    return mapping;
}

void mapping_free(struct opensearch_mapping *mapping)
{
    if (mapping)
        json_decref(mapping->response);
    free(mapping);
}

bool mapping_has_index(const struct opensearch_mapping *mapping)
{
    return mapping->definition != NULL;
}

bool mapping_is_for_alias(const struct opensearch_mapping *mapping)
{
    return mapping->is_for_alias;
}

bool mapping_accepts_new_fields(const struct opensearch_mapping *mapping)
{
    return !json_text_equals(mapping->root, "dynamic", "false") &&
           !json_text_equals(mapping->root, "dynamic", "strict") &&
           !json_is_false(json_object_get(mapping->root, "enabled"));
}

bool mapping_has_dynamic_templates(const struct opensearch_mapping *mapping)
{
    return json_array_size(json_object_get(mapping->root, "dynamic_templates")) > 0;
}

static bool has_base_type(const struct column *column, const char *name)
{
    size_t len = strlen(name);

    return strncmp(column->base, name, len) == 0 && strchr("([ ", column->base[len]);
}

/* Returns the field for `column`. Without one the server would guess from the first value, mistake
 * a text for a date, and reject the next. NaN and infinite dates stay in the document, though
 * searches cannot find them. */
static json_t *build_default_field(const struct column *column)
{
    const struct codec *element = codec_get_element(column->codec);
    enum codec_kind kind = codec_get_kind(element ? element : column->codec);
    const char *lenient_type = kind == CODEC_INTEGER                                     ? "long"
                               : kind == CODEC_FLOAT || has_base_type(column, "numeric") ? "double"
                               : has_base_type(column, "date") || has_base_type(column, "timestamp")
                                   ? "date"
                                   : NULL;

    if (column->embedded || (kind == CODEC_BOOL && element))
        return json_pack("{ss sb}", "type", "object", "enabled", false);
    if (lenient_type)
        return json_pack("{ss sb}", "type", lenient_type, "ignore_malformed", true);
    if (kind == CODEC_BOOL)
        return json_pack("{ss}", "type", "boolean");
    if (has_base_type(column, "bytea"))
        return json_pack("{ss sb}", "type", "text", "index", false);
    if (has_base_type(column, "uuid") || column->enum_type)
        return json_pack("{ss}", "type", "keyword");
    return json_pack("{ss s{s{ss si}}}", "type", "text", "fields", "keyword", "type", "keyword",
                     "ignore_above", 256);
}

bool mapping_has_default_type(const struct column *column, const char *type)
{
    json_t *field = build_default_field(column);
    bool has_type = json_text_equals(field, "type", type);

    json_decref(field);
    return has_type;
}

static bool is_default_field(const json_t *field, const struct column *column)
{
    json_t *expected = build_default_field(column);
    bool is_equal = json_equal(field, expected);

    json_decref(expected);
    return is_equal;
}

/* Returns true if build_default_field() produces `field` for some type. A bare keyword is excluded,
 * because a user is as likely to have chosen it. */
static bool is_generated_field(const json_t *field)
{
    json_t *generated = json_loads(
        "[{\"type\":\"long\",\"ignore_malformed\":true},"
        "{\"type\":\"double\",\"ignore_malformed\":true},"
        "{\"type\":\"date\",\"ignore_malformed\":true},"
        "{\"type\":\"boolean\"},{\"type\":\"object\",\"enabled\":false},"
        "{\"type\":\"text\",\"index\":false},"
        "{\"type\":\"text\",\"fields\":{\"keyword\":{\"type\":\"keyword\",\"ignore_above\":256}}}]",
        0, NULL);
    bool found = false;

    for (size_t i = 0; i < json_array_size(generated); i++)
        found |= json_equal(field, json_array_get(generated, i)) != 0;
    json_decref(generated);
    return found;
}

static bool is_object_field(const json_t *field)
{
    return !json_get_text(field, "type") || json_text_equals(field, "type", "object") ||
           json_text_equals(field, "type", "nested");
}

/*
 * Returns the field of a column, or NULL. The server reads "a.b" as the member b of an object a.
 * Where a is no object, this returns a and sets *is_parent.
 */
static const json_t *find_field(const json_t *field, const char *name, bool *is_parent)
{
    for (*is_parent = false; field && *name && !*is_parent;) {
        size_t len = strcspn(name, ".");

        field = json_object_getn(json_object_get(field, "properties"), name, len);
        name += len + (name[len] == '.');
        *is_parent = field && *name && !is_object_field(field);
    }
    return field;
}

/* Returns true if one side is an object and the other not, so that the server rejects every value.
 */
static bool has_path_conflict(const json_t *field, bool is_parent, const struct column *column)
{
    return is_parent || (json_object_get(field, "properties") && !column->embedded &&
                         !json_is_false(json_object_get(field, "enabled")));
}

/* Returns true if pgcdc created `field` for another type than `column` has now. */
static bool is_for_other_type(const json_t *field, const struct column *column,
                              const struct table_schema *old_schema)
{
    int old_index = table_schema_find_column(old_schema, column->name_span);

    if (is_default_field(field, column))
        return false;
    /* The field of a dropped column stays in the mapping. */
    return old_index < 0 ? is_generated_field(field)
                         : is_default_field(field, &old_schema->columns[old_index]);
}

struct opensearch_field mapping_get_field(const struct opensearch_mapping *mapping,
                                          const struct column *column,
                                          const struct table_schema *old_schema)
{
    bool is_parent;
    const json_t *field = find_field(mapping->root, column->name, &is_parent);
    const char *type = json_get_text(field, "type");

    if (!field)
        return (struct opensearch_field){0};
    return (struct opensearch_field){
        .exists = true,
        .type = type ? type : "object",
        .scaling_factor = json_number_value(json_object_get(field, "scaling_factor")),
        .ignores_malformed = json_get_flag(field, "ignore_malformed"),
        .is_default = is_default_field(field, column),
        .is_for_other_type = old_schema && is_for_other_type(field, column, old_schema),
        .has_path_conflict = has_path_conflict(field, is_parent, column),
    };
}

void mapping_remove_field(struct opensearch_mapping *mapping, const char *name)
{
    for (json_t *field = mapping->root; field;) {
        json_t *properties = json_object_get(field, "properties");
        size_t len = strcspn(name, ".");

        field = json_object_getn(properties, name, len);
        if (!name[len] || !name[len + 1] || !is_object_field(field)) {
            json_object_deln(properties, name, len);
            return;
        }
        name += len + 1;
    }
}

static int64_t count_nested_fields(const json_t *parent)
{
    static const char *const containers[] = {"properties", "fields"};
    int64_t field_count = 0;
    const char *name;
    json_t *field;

    for (size_t i = 0; i < COUNT_OF(containers); i++) {
        json_object_foreach (json_object_get(parent, containers[i]), name, field) {
            field_count += 1 + count_nested_fields(field);
            for (const char *p = name; *p; p++)
                field_count += *p == '.';
        }
    }
    return field_count;
}

int64_t mapping_count_fields(const struct opensearch_mapping *mapping)
{
    return count_nested_fields(mapping->root);
}

int64_t mapping_write_missing_fields(const struct opensearch_mapping *mapping,
                                     const struct table_schema *schema, struct buf *out)
{
    json_t *properties = json_object();
    json_t *body = json_pack("{so}", "properties", properties);
    bool is_parent;

    for (size_t i = 0; i < schema->column_count; i++)
        if (!find_field(mapping->root, schema->columns[i].name, &is_parent))
            json_object_set_new(properties, schema->columns[i].name,
                                build_default_field(&schema->columns[i]));
    json_util_write(out, body);

    int64_t field_count = count_nested_fields(body);
    json_decref(body);
    return field_count;
}

/* Removes the settings that the server sets itself, and rejects in a request. */
static void remove_private_settings(json_t *settings)
{
    static const char *const prefixes[] = {
        "index.uuid",
        "index.history.uuid",
        "index.creation_date",
        "index.provided_name",
        "index.version.",
        "index.resize.",
        "index.routing.allocation.initial_recovery.",
        "index.verified_before_close",
        "index.remote_store.",
    };
    const char *name;
    json_t *value;
    void *next;

    json_object_foreach_safe(settings, next, name, value)
    {
        bool is_private = false;

        for (size_t i = 0; i < COUNT_OF(prefixes); i++)
            is_private |= strncmp(name, prefixes[i], strlen(prefixes[i])) == 0;
        if (is_private)
            json_object_del(settings, name);
    }
}

void mapping_write_definition(struct opensearch_mapping *mapping, struct buf *out)
{
    remove_private_settings(json_object_get(mapping->definition, "settings"));
    json_util_write(out, mapping->definition);
}
