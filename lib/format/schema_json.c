/* The wire keys of `schema` events. */
#include "base/units.h"
#include "format/event_format.h"
#include "format/model_json.h"
#include "format/model_tables.h"

DEFINE_CONSTANT(new_unset_typmod, json_integer(-1))
DEFINE_CONSTANT(new_schema_event_name, json_string(event_kind_get_name(EVENT_SCHEMA)))

static bool read_replica_identity(struct json_reader *reader, const json_t *json, void *value)
{
    (void)reader;
    for (enum replica_identity identity = REPLICA_IDENTITY_DEFAULT;
         identity <= REPLICA_IDENTITY_NOTHING; identity++) {
        if (nullable_text_equals(json_string_value(json), replica_identity_get_name(identity))) {
            *(enum replica_identity *)value = identity;
            return true;
        }
    }
    return false;
}

static json_t *write_replica_identity(const void *value)
{
    return json_string(replica_identity_get_name(*(const enum replica_identity *)value));
}

static const struct json_mapping REPLICA_IDENTITY_MAPPING = {
    sizeof(enum replica_identity), .read = read_replica_identity, .write = write_replica_identity};

/* Reads a mistyped name as NULL, which table_schema_new() rejects, instead of skipping it. */
static bool read_key_name(struct json_reader *reader, const json_t *json, void *value)
{
    TEXT_MAPPING.read(reader, json, value);
    return true;
}

static json_t *write_key_name(const void *value)
{
    return TEXT_MAPPING.write(value);
}

static const struct json_mapping KEY_NAME_MAPPING = {sizeof(char *), .read = read_key_name,
                                                     .write = write_key_name};

static bool read_unique_index(struct json_reader *reader, const json_t *json, void *value)
{
    struct unique_index *index = value;

    index->numbers = json_mapping_read_array(&INT_MAPPING, reader, json, &index->count);
    return true;
}

static json_t *write_unique_index(const void *value)
{
    const struct unique_index *index = value;

    return json_mapping_write_array(&INT_MAPPING, index->numbers, index->count);
}

static const struct json_mapping UNIQUE_INDEX_MAPPING = {
    sizeof(struct unique_index), .read = read_unique_index, .write = write_unique_index};

/* Reads an object with a stamp for each label's oid into the catalog column `value`. */
static bool read_label_stamps(struct json_reader *reader, const json_t *json, void *value)
{
    struct catalog_column *column = value;
    struct label_stamp *stamps =
        json_reader_allocate(reader, json_object_size(json), sizeof *stamps);
    const char *key;
    json_t *stamp;
    uint64_t oid;

    column->label_stamps = stamps;
    json_object_foreach ((json_t *)json, key, stamp)
        if (parse_u64(span_from_text(key), &oid))
            stamps[column->label_stamp_count++] =
                (struct label_stamp){(uint32_t)oid, json_integer_value(stamp)};
    return true;
}

static json_t *write_label_stamps(const void *value)
{
    const struct catalog_column *column = value;
    json_t *json = json_object();

    for (size_t i = 0; i < column->label_stamp_count; i++)
        json_object_set_new(json, format_i64(column->label_stamps[i].oid).text,
                            json_integer(column->label_stamps[i].stamp));
    return json;
}

static bool has_no_label_stamps(const void *value)
{
    return !((const struct catalog_column *)value)->label_stamp_count;
}

static const struct json_mapping LABEL_STAMPS_MAPPING = {
    .read = read_label_stamps, .write = write_label_stamps, .is_empty = has_no_label_stamps};

static bool is_base_redundant(const void *object)
{
    const struct column *column = object;

    return nullable_text_equals(column->base, column->type);
}

static bool read_typmod(struct json_reader *reader, const json_t *json, void *value)
{
    return INT_MAPPING.read(reader, json, value);
}

static json_t *write_typmod(const void *value)
{
    return INT_MAPPING.write(value);
}

static bool is_typmod_unset(const void *value)
{
    return *(const int32_t *)value == -1;
}

static const struct json_mapping TYPMOD_MAPPING = {
    sizeof(int32_t), .read = read_typmod, .write = write_typmod, .is_empty = is_typmod_unset};

/* Only a leaf partition has the member `fresh`. */
static json_t *new_empty_fresh(const void *object)
{
    return ((const struct table_storage *)object)->link ? json_false() : NULL;
}

/* The count is unknown if the row is not in the first page. */
static json_t *new_empty_dead_items(const void *object)
{
    return ((const struct publication_version *)object)->item ? json_integer(0) : json_null();
}

/* Defines `mapping` for `enum tag`, whose values from 1 on have the given names. */
#define DEFINE_ENUM_MAPPING(mapping, tag, ...)                                          \
    static const char *const tag##_names[] = {NULL, __VA_ARGS__};                       \
    static bool read_##tag(struct json_reader *reader, const json_t *json, void *value) \
    {                                                                                   \
        (void)reader;                                                                   \
        for (size_t i = 1; i < COUNT_OF(tag##_names); i++)                              \
            if (nullable_text_equals(json_string_value(json), tag##_names[i]))          \
                return *(enum tag *)value = (enum tag)i, true;                          \
        return false;                                                                   \
    }                                                                                   \
    static json_t *write_##tag(const void *value)                                       \
    {                                                                                   \
        return json_string(tag##_names[*(const enum tag *)value]);                      \
    }                                                                                   \
    static const struct json_mapping mapping = {sizeof(enum tag), .read = read_##tag,   \
                                                .write = write_##tag}

DEFINE_ENUM_MAPPING(CONSTRAINT_KIND_MAPPING, constraint_kind, "check", "foreign_key", "exclusion");
DEFINE_ENUM_MAPPING(USER_TYPE_KIND_MAPPING, user_type_kind, "enum", "composite", "range", "domain",
                    "extension");

/* clang-format off */
#define STRUCT struct constraint
static const struct json_mapping CONSTRAINT_MAPPING = {OBJECT(
    SCALAR("name", name, OMITTED),
    VALUE("kind", kind, CONSTRAINT_KIND_MAPPING, OMITTED),
    SCALAR("stamp", stamp, new_zero),
    ARRAY("columns", numbers, number_count, INT_MAPPING, OMITTED),
    SCALAR("not_valid", is_not_valid, OMITTED))};
#undef STRUCT

#define STRUCT struct type_attribute
static const struct json_mapping TYPE_ATTRIBUTE_MAPPING = {OBJECT(
    SCALAR("name", name, OMITTED),
    SCALAR("number", number, new_zero),
    SCALAR("type", type, OMITTED),
    VALUE("typmod", typmod, TYPMOD_MAPPING, OMITTED),
    SCALAR("collation", collation, OMITTED)),
    .defaults = &(const struct type_attribute){.typmod = -1}};
#undef STRUCT

#define STRUCT struct user_type
static const struct json_mapping USER_TYPE_MAPPING = {OBJECT(
    VALUE("kind", kind, USER_TYPE_KIND_MAPPING, OMITTED),
    SCALAR("schema", nspname, OMITTED),
    SCALAR("name", name, OMITTED),
    SCALAR("extension", extension, OMITTED),
    SCALAR("extension_schema", extension_nspname, OMITTED),
    LIST("labels", labels, TEXT_MAPPING, OMITTED),
    ARRAY("attributes", attributes, attribute_count, TYPE_ATTRIBUTE_MAPPING, OMITTED),
    SCALAR("base", base, OMITTED),
    VALUE("typmod", typmod, TYPMOD_MAPPING, OMITTED),
    SCALAR("collation", collation, OMITTED),
    SCALAR("opclass", opclass, OMITTED),
    SCALAR("subtype_diff", subtype_diff, OMITTED),
    SCALAR("multirange_schema", multirange_nspname, OMITTED),
    SCALAR("multirange", multirange_name, OMITTED),
    SCALAR("not_null", not_null, OMITTED),
    ARRAY("constraints", constraints, constraint_count, CONSTRAINT_MAPPING, OMITTED)),
    .defaults = &(const struct user_type){.typmod = -1}};
#undef STRUCT

#define STRUCT struct enum_type
static const struct json_mapping ENUM_MAPPING = {OBJECT(
    SCALAR("schema", nspname, OMITTED),
    SCALAR("name", name, OMITTED),
    LIST("labels", labels, TEXT_MAPPING, new_array))};
#undef STRUCT

#define STRUCT struct column
const struct json_mapping COLUMN_MAPPING = {OBJECT(
    SCALAR("name", name, OMITTED),
    SCALAR("type", type, OMITTED),
    SCALAR("base", base, OMITTED, .is_redundant = is_base_redundant),
    SCALAR("type_oid", base_oid, new_zero),
    VALUE("typmod", typmod, TYPMOD_MAPPING, new_unset_typmod),
    SCALAR("fill", fill, OMITTED),
    SCALAR("embed", embedded, OMITTED),
    POINTER("enum", enum_type, ENUM_MAPPING, OMITTED),
    ARRAY("types", user_types, user_type_count, USER_TYPE_MAPPING, OMITTED),
    SCALAR("mark", is_metadata, OMITTED),
    SCALAR("nanos", in_nanoseconds, OMITTED),
    SCALAR("guessed", is_guessed, OMITTED),
    SCALAR("inferred_type", has_inferred_type, OMITTED),
    SCALAR("number", number, OMITTED),
    SCALAR("unproven", is_unproven, OMITTED)),
    .defaults = &(const struct column){.typmod = -1}};
#undef STRUCT

#define STRUCT struct catalog_column
static const struct json_mapping CATALOG_COLUMN_MAPPING = {OBJECT(
    SCALAR("name", name, OMITTED),
    SCALAR("number", number, new_zero),
    SCALAR("type", type, OMITTED),
    SCALAR("not_null", not_null, new_false),
    SCALAR("stamp", stamp, new_zero),
    SCALAR("fill", fill, OMITTED),
    SCALAR("generated", is_generated, OMITTED),
    SCALAR("base", base, OMITTED),
    SCALAR("type_oid", base_oid, OMITTED),
    SCALAR("fields", fields, OMITTED),
    {"label_stamps", JSON_FORM_VALUE, .mapping = &LABEL_STAMPS_MAPPING},
    SCALAR("filter", filter, OMITTED))};
#undef STRUCT

#define STRUCT struct dropped_column
static const struct json_mapping DROPPED_COLUMN_MAPPING = {OBJECT(
    SCALAR("number", number, new_zero),
    SCALAR("txId", xid, new_zero))};
#undef STRUCT

#define STRUCT struct dependent_object
static const struct json_mapping DEPENDENT_MAPPING = {OBJECT(
    SCALAR("digest", digest, new_zero),
    SCALAR("stamp", stamp, OMITTED))};
#undef STRUCT

#define STRUCT struct table_storage
static const struct json_mapping STORAGE_MAPPING = {OBJECT(
    SCALAR("oid", oid, new_zero),
    SCALAR("schema", nspname, OMITTED),
    SCALAR("table", relname, OMITTED),
    SCALAR("file", file, new_zero),
    SCALAR("toast", toast, OMITTED),
    SCALAR("sequence_file", sequence_file, OMITTED),
    SCALAR("attached", is_attached, OMITTED),
    SCALAR("implicit", is_implicit, OMITTED),
    SCALAR("via_root", is_via_root, OMITTED),
    SCALAR("scope", scope, OMITTED),
    SCALAR("truncated", is_truncated, OMITTED),
    SCALAR("txId", xid, OMITTED),
    SCALAR("link", link, OMITTED),
    SCALAR("bound", bound, OMITTED),
    LIST("parents", parents, TEXT_MAPPING, OMITTED),
    SCALAR("fresh", is_fresh, new_empty_fresh))};
#undef STRUCT

#define STRUCT struct publication_version
static const struct json_mapping PUBLICATION_MAPPING = {OBJECT(
    SCALAR("oid", oid, new_zero),
    SCALAR("stamp", stamp, new_zero),
    SCALAR("owner", owner, new_zero),
    SCALAR("options", options, OMITTED),
    SCALAR("item", item, new_null),
    SCALAR("dead_items", dead_items, new_empty_dead_items))};
#undef STRUCT

#define STRUCT struct row_sample
static const struct json_mapping ROW_SAMPLE_MAPPING = {OBJECT(
    SCALAR("txId", xid, new_zero),
    ARRAY("nulls", null_numbers, null_count, INT_MAPPING, new_array))};
#undef STRUCT

#define STRUCT struct table_catalog
static const struct json_mapping CATALOG_MAPPING = {OBJECT(
    SCALAR("seen_at", seen_at, new_null),
    SCALAR("width", width, new_zero),
    ARRAY("columns", columns, column_count, CATALOG_COLUMN_MAPPING, new_array),
    ARRAY("dropped", dropped, dropped_count, DROPPED_COLUMN_MAPPING, new_array),
    ARRAY("storage", storage, storage_count, STORAGE_MAPPING, new_array),
    OPTIONAL("unique", unique, unique_count, has_unique, UNIQUE_INDEX_MAPPING, OMITTED),
    OPTIONAL("constraints", constraints, constraint_count, has_constraints, CONSTRAINT_MAPPING,
             OMITTED),
    ARRAY("dependents", dependents, dependent_count, DEPENDENT_MAPPING, OMITTED),
    SCALAR("inherits", inherits, OMITTED),
    SCALAR("row_filter", row_filter, OMITTED),
    SCALAR("xmin", xmin, OMITTED),
    POINTER("sample", sample, ROW_SAMPLE_MAPPING, OMITTED),
    SCALAR("standard_bounds", has_standard_bounds, OMITTED),
    SCALAR("bytewise_bounds", has_bytewise_bounds, OMITTED),
    POINTER("publication", publication, PUBLICATION_MAPPING, OMITTED))};
#undef STRUCT

#define STRUCT struct first_record
const struct json_mapping FIRST_RECORD_MAPPING = {OBJECT(
    SCALAR("topic", topic, OMITTED),
    SCALAR("partition", partition, new_zero),
    SCALAR("offset", offset, new_zero),
    SCALAR("ts_ms", ts_ms, new_zero))};
#undef STRUCT

#define STRUCT struct table_schema
static const struct json_mapping SCHEMA_MAPPING = {OBJECT(
    CONSTANT("ctl", new_schema_event_name),
    SCALAR("schema", nspname, OMITTED),
    SCALAR("table", relname, OMITTED),
    SCALAR("oid", oid, OMITTED),
    SCALAR("membership", membership, new_null),
    VALUE("replica_identity", replica_identity, REPLICA_IDENTITY_MAPPING, OMITTED),
    LIST("key", key_names, KEY_NAME_MAPPING, new_null),
    ARRAY("columns", columns, column_count, COLUMN_MAPPING, new_array),
    POINTER("catalog", catalog, CATALOG_MAPPING, new_null),
    SCALAR("inferred", is_inferred, OMITTED),
    POINTER("first_record", first_record, FIRST_RECORD_MAPPING, OMITTED),
    SCALAR("txId", transaction.xid, OMITTED),
    SCALAR("commit_lsn", transaction.commit_lsn, OMITTED),
    SCALAR("truncate", transaction.has_truncate, OMITTED),
    SCALAR("renamed_label", transaction.has_renamed_label, OMITTED),
    SCALAR("width", width, OMITTED),
    SCALAR("generation", generation, OMITTED),
    SCALAR("lsn", lsn, OMITTED))};
#undef STRUCT
/* clang-format on */

json_t *table_schema_to_json(const struct table_schema *schema)
{
    return json_mapping_write(&SCHEMA_MAPPING, schema);
}

struct table_schema *table_schema_from_json(const json_t *json, struct error *err)
{
    struct json_reader reader = {0};
    struct table_schema draft = {0};

    json_mapping_read(&SCHEMA_MAPPING, &reader, json, &draft);

    struct table_schema *schema = table_schema_new(&draft, err);

    json_reader_release(&reader);
    if (!schema || json_is_array(json_object_get(json, "columns")))
        return schema;
    error_set(err, STATUS_PERMANENT, "table %s needs a list of at most %d columns", schema->label,
              TABLE_MAX_COLUMNS);
    table_schema_unref(schema);
    return NULL;
}

json_t *table_storage_to_json(const struct table_storage *storage)
{
    return json_mapping_write(&STORAGE_MAPPING, storage);
}

struct table_storage *table_storage_from_json(const json_t *json)
{
    struct json_reader reader = {0};
    struct table_storage borrowed = {0};

    json_mapping_read(&STORAGE_MAPPING, &reader, json, &borrowed);

    struct table_storage *storage = table_storage_copy(&borrowed);
    json_reader_release(&reader);
    return storage;
}
