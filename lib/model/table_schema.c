/* Validates, copies and compares table schemas. */
#include "model/table_schema.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/identifier.h"
#include "base/invariant.h"
#include "model/intern_table.h"

/* The server would truncate a longer name, and two tables could become one. */
enum { MAX_NAME_CHARACTERS = 63 };

static const struct struct_type INT_TYPE = NUMBER_TYPE(int);
static const struct struct_type INDEX_TYPE = NUMBER_TYPE(size_t);
static const struct struct_type STRING_TYPE = {
    sizeof(char *), &(const struct struct_member){.kind = MEMBER_TEXT}, 1};

#define STRUCT struct text_list
const struct struct_type TEXT_LIST_TYPE = STRUCT_TYPE(ARRAY(items, count, STRING_TYPE));
#undef STRUCT

#define STRUCT struct enum_type
static const struct struct_type ENUM_TYPE =
    STRUCT_TYPE(TEXT(nspname), TEXT(name), EMBEDDED(labels, TEXT_LIST_TYPE), WIRE_LAYOUT);
#undef STRUCT

#define STRUCT struct constraint
static const struct struct_type CONSTRAINT_TYPE =
    STRUCT_TYPE(TEXT(name), SCALAR(kind), SCALAR(stamp), ARRAY(numbers, number_count, INT_TYPE),
                SCALAR(is_not_valid), WIRE_LAYOUT);
#undef STRUCT

#define STRUCT struct type_attribute
static const struct struct_type TYPE_ATTRIBUTE_TYPE = STRUCT_TYPE(
    TEXT(name), SCALAR(number), TEXT(type), SCALAR(typmod), TEXT(collation), WIRE_LAYOUT);
#undef STRUCT

#define STRUCT struct user_type
static const struct struct_type USER_TYPE_TYPE = STRUCT_TYPE(
    SCALAR(kind), TEXT(nspname), TEXT(name), TEXT(extension), TEXT(extension_nspname),
    EMBEDDED(labels, TEXT_LIST_TYPE), ARRAY(attributes, attribute_count, TYPE_ATTRIBUTE_TYPE),
    TEXT(base), SCALAR(typmod), TEXT(collation), TEXT(opclass), TEXT(subtype_diff),
    TEXT(multirange_nspname), TEXT(multirange_name), SCALAR(not_null),
    ARRAY(constraints, constraint_count, CONSTRAINT_TYPE), WIRE_LAYOUT);
#undef STRUCT

#define STRUCT struct column
#define IN_KEY                                                                       \
    {                                                                                \
        MEMBER_SCALAR, offsetof(STRUCT, in_key), sizeof(bool), .is_incidental = true \
    }
const struct struct_type COLUMN_TYPE = STRUCT_TYPE(
    TEXT(name), TEXT(type), TEXT(base), POINTER(enum_type, ENUM_TYPE), SCALAR(base_oid),
    SCALAR(typmod), SCALAR(number), SCALAR(embedded), SCALAR(is_unproven), SCALAR(is_metadata),
    TEXT(fill), SCALAR(is_guessed), SCALAR(has_inferred_type), SCALAR(in_nanoseconds),
    ARRAY(user_types, user_type_count, USER_TYPE_TYPE), IN_KEY, WIRE_LAYOUT);
#undef STRUCT

#define STRUCT struct label_stamp
static const struct struct_type LABEL_STAMP_TYPE = STRUCT_TYPE(SCALAR(oid), SCALAR(stamp));
#undef STRUCT

#define STRUCT struct catalog_column
static const struct struct_type CATALOG_COLUMN_TYPE =
    STRUCT_TYPE(TEXT(name), TEXT(type), TEXT(base), SCALAR(base_oid), SCALAR(number), SCALAR(stamp),
                SCALAR(not_null), SCALAR(is_generated), TEXT(fill), TEXT(fields), TEXT(filter),
                ARRAY(label_stamps, label_stamp_count, LABEL_STAMP_TYPE), WIRE_LAYOUT);
#undef STRUCT

#define STRUCT struct dropped_column
static const struct struct_type DROPPED_COLUMN_TYPE =
    STRUCT_TYPE(SCALAR(number), SCALAR(xid), WIRE_LAYOUT);
#undef STRUCT

#define STRUCT struct unique_index
static const struct struct_type UNIQUE_INDEX_TYPE = STRUCT_TYPE(ARRAY(numbers, count, INT_TYPE));
#undef STRUCT

#define STRUCT struct dependent_object
static const struct struct_type DEPENDENT_TYPE =
    STRUCT_TYPE(SCALAR(digest), SCALAR(stamp), WIRE_LAYOUT);
#undef STRUCT

#define STRUCT struct table_storage
static const struct struct_type STORAGE_TYPE =
    STRUCT_TYPE(SCALAR(oid), TEXT(nspname), TEXT(relname), SCALAR(file), SCALAR(toast),
                SCALAR(sequence_file), SCALAR(xid), SCALAR(is_truncated), SCALAR(is_attached),
                SCALAR(is_implicit), SCALAR(is_via_root), SCALAR(is_fresh), TEXT(scope), TEXT(link),
                TEXT(bound), EMBEDDED(parents, TEXT_LIST_TYPE), WIRE_LAYOUT);
#undef STRUCT

#define STRUCT struct publication_version
static const struct struct_type PUBLICATION_TYPE =
    STRUCT_TYPE(SCALAR(oid), SCALAR(owner), SCALAR(stamp), TEXT(options), SCALAR(item),
                SCALAR(dead_items), WIRE_LAYOUT);
#undef STRUCT

#define STRUCT struct row_sample
static const struct struct_type ROW_SAMPLE_TYPE =
    STRUCT_TYPE(SCALAR(xid), ARRAY(null_numbers, null_count, INT_TYPE), WIRE_LAYOUT);
#undef STRUCT

#define STRUCT struct table_catalog
#define CATALOG_FACTS                                                                            \
    SCALAR(width), SCALAR(has_standard_bounds), SCALAR(has_bytewise_bounds), SCALAR(has_unique), \
        ARRAY(columns, column_count, CATALOG_COLUMN_TYPE),                                       \
        ARRAY(dropped, dropped_count, DROPPED_COLUMN_TYPE),                                      \
        ARRAY(storage, storage_count, STORAGE_TYPE),                                             \
        ARRAY(dependents, dependent_count, DEPENDENT_TYPE), SCALAR(has_constraints),             \
        ARRAY(constraints, constraint_count, CONSTRAINT_TYPE),                                   \
        ARRAY(unique, unique_count, UNIQUE_INDEX_TYPE), POINTER(publication, PUBLICATION_TYPE),  \
        TEXT(row_filter)
static const struct struct_type CATALOG_FACTS_TYPE = STRUCT_TYPE(CATALOG_FACTS);
static const struct struct_type CATALOG_TYPE =
    STRUCT_TYPE(SCALAR(seen_at), SCALAR(xmin), POINTER(sample, ROW_SAMPLE_TYPE), SCALAR(inherits),
                CATALOG_FACTS, WIRE_LAYOUT);
#undef STRUCT

#define STRUCT struct first_record
const struct struct_type FIRST_RECORD_TYPE =
    STRUCT_TYPE(TEXT(topic), SCALAR(partition), SCALAR(offset), SCALAR(ts_ms), WIRE_LAYOUT);
#undef STRUCT

/* It omits `columns` and `catalog`, which are interned instead of copied. */
#define STRUCT struct table_schema
static const struct struct_type SCHEMA_TYPE = STRUCT_TYPE(
    TEXT(nspname), TEXT(relname), SCALAR(oid), SCALAR(membership), SCALAR(replica_identity),
    EMBEDDED(key_names, TEXT_LIST_TYPE), SCALAR(transaction.xid), SCALAR(transaction.commit_lsn),
    SCALAR(transaction.has_truncate), SCALAR(transaction.has_renamed_label), SCALAR(lsn),
    SCALAR(generation), SCALAR(width), SCALAR(is_inferred),
    POINTER(first_record, FIRST_RECORD_TYPE), TEXT(label), ARRAY(key, key_count, INDEX_TYPE),
    WIRE_LAYOUT);
#undef STRUCT

/* Directly precedes each schema that is not a draft. */
struct table_schema_header {
    const struct table_schema *schema; /* lets an assertion detect a draft */
    atomic_size_t reference_count;
};

static struct table_schema_header *get_header(const struct table_schema *schema)
{
    struct table_schema_header *header = (struct table_schema_header *)schema - 1;

    ASSERT(header->schema == schema);
    return header;
}

static bool is_valid_name(const char *name)
{
    size_t character_count = 0;

    for (const char *p = name; p && *p; p++)
        character_count += (*p & 0xC0) != 0x80;
    return character_count >= 1 && character_count <= MAX_NAME_CHARACTERS;
}

/* Copies the columns of `draft` into `columns`, which `schema` has, and computes their members. */
static bool add_columns(struct table_schema *schema, struct column *columns,
                        const struct table_schema *draft, struct error *err)
{
    for (size_t i = 0; i < draft->column_count; i++) {
        struct column column = draft->columns[i];

        if (!is_valid_name(column.name) || !column.type)
            return error_set(err, STATUS_PERMANENT,
                             "a column of table %s lacks a valid name or type", schema->label);
        column.name_span = span_from_text(column.name);
        if (table_schema_find_column(schema, column.name_span) >= 0)
            return error_set(err, STATUS_PERMANENT, "table %s has column \"%s\" twice",
                             schema->label, column.name);
        column.base = column.base ? column.base : column.type;

        size_t base_length = strlen(column.base);

        column.is_array = base_length > 2 && strcmp(column.base + base_length - 2, "[]") == 0;
        column.in_key = false;
        column.codec = column.enum_type ? codec_get_for_enum(column.is_array)
                                        : codec_get_by_oid(column.base_oid);
        columns[schema->column_count++] = column;
    }
    return true;
}

/* Resolves schema->key_names into `key` and the flags of `columns`, both of which `schema` has. */
static bool resolve_key(struct table_schema *schema, struct column *columns, size_t *key,
                        struct error *err)
{
    for (size_t i = 0; i < schema->key_names.count; i++) {
        const char *name = schema->key_names.items[i];
        int index = name ? table_schema_find_column(schema, span_from_text(name)) : -1;

        if (index < 0)
            return error_set(err, STATUS_PERMANENT, "the key of table %s is not among its columns",
                             schema->label);
        if (!columns[index].in_key)
            key[schema->key_count++] = (size_t)index;
        columns[index].in_key = true;
    }
    return true;
}

static void update_name_spans(void *items, size_t count)
{
    struct column *columns = items;

    for (size_t i = 0; i < count; i++)
        columns[i].name_span.data = columns[i].name;
}

/* Returns the reference-counted copy of a validated draft. */
static struct table_schema *copy_to_heap(const struct table_schema *draft)
{
    struct table_schema_header *header = struct_array_copy(&SCHEMA_TYPE, draft, 1, sizeof *header);
    struct table_schema *schema = (struct table_schema *)(header + 1);

    header->schema = schema;
    atomic_init(&header->reference_count, 1);
    schema->columns =
        intern_table_acquire(&COLUMN_TYPE, draft->columns, draft->column_count, update_name_spans);
    if (draft->catalog)
        schema->catalog = intern_table_acquire(&CATALOG_TYPE, draft->catalog, 1, NULL);
    return schema;
}

struct table_schema *table_schema_new(const struct table_schema *draft, struct error *err)
{
    if (!is_valid_name(draft->nspname) || !is_valid_name(draft->relname)) {
        error_set(err, STATUS_PERMANENT,
                  "\"schema\" and \"table\" must be names of 1 to %d characters",
                  MAX_NAME_CHARACTERS);
        return NULL;
    }

    char *label = identifier_format_qualified(draft->nspname, draft->relname);
    struct column *columns = mem_alloc_zeroed(draft->column_count, sizeof *columns);
    size_t *key = mem_alloc_zeroed(draft->key_names.count, sizeof *key);
    struct table_schema completed = *draft;
    struct table_schema *schema = NULL;

    completed.label = label;
    completed.columns = columns;
    completed.key = key;
    completed.column_count = completed.key_count = 0;
    completed.identity_full = draft->replica_identity == REPLICA_IDENTITY_FULL;
    completed.key_is_unverified =
        draft->transaction.xid &&
        (completed.identity_full || draft->replica_identity == REPLICA_IDENTITY_NOTHING);
    if (draft->column_count > TABLE_MAX_COLUMNS)
        error_set(err, STATUS_PERMANENT, "table %s needs a list of at most %d columns", label,
                  TABLE_MAX_COLUMNS);
    else if (add_columns(&completed, columns, draft, err) &&
             resolve_key(&completed, columns, key, err))
        schema = copy_to_heap(&completed);
    free(key);
    free(columns);
    free(label);
    return schema;
}

struct table_schema *table_schema_derive(const struct table_schema *draft)
{
    struct error err = {0};
    struct table_schema *schema = table_schema_new(draft, &err);

    ASSERT(schema != NULL);
    return schema;
}

struct table_schema *table_schema_ref(const struct table_schema *schema)
{
    if (schema)
        atomic_fetch_add(&get_header(schema)->reference_count, 1);
    return (struct table_schema *)schema;
}

void table_schema_unref(const struct table_schema *schema)
{
    if (!schema || atomic_fetch_sub(&get_header(schema)->reference_count, 1) > 1)
        return;
    intern_table_release(schema->columns);
    intern_table_release(schema->catalog);
    free(get_header(schema));
}

struct column *table_schema_copy_columns(const struct table_schema *schema, size_t extra_count)
{
    struct column *columns = mem_alloc_zeroed(schema->column_count + extra_count, sizeof *columns);

    for (size_t i = 0; i < schema->column_count; i++)
        columns[i] = schema->columns[i];
    return columns;
}

int table_schema_find_column(const struct table_schema *schema, struct span name)
{
    for (size_t i = 0; i < schema->column_count; i++)
        if (span_equal(schema->columns[i].name_span, name))
            return (int)i;
    return -1;
}

bool table_schema_has_name(const struct table_schema *schema, const char *nspname,
                           const char *relname)
{
    return strcmp(schema->relname, relname) == 0 && strcmp(schema->nspname, nspname) == 0;
}

bool table_schema_is_resolved(const struct table_schema *schema)
{
    return schema->column_count && schema->columns[0].number;
}

bool table_schema_is_partitioned(const struct table_schema *schema)
{
    const struct table_catalog *catalog = schema->catalog;

    return catalog && (!catalog->storage_count || catalog->storage[0].oid != schema->oid);
}

lsn_t table_schema_get_seen_at(const struct table_schema *schema)
{
    return table_catalog_get_or_empty(schema->catalog)->seen_at;
}

const struct catalog_column *table_schema_get_catalog_column(const struct table_schema *schema,
                                                             const struct column *column)
{
    return table_catalog_find_column(schema->catalog, column->number);
}

const struct catalog_column *table_catalog_find_column(const struct table_catalog *catalog,
                                                       int number)
{
    for (size_t i = 0; catalog && i < catalog->column_count; i++)
        if (catalog->columns[i].number == number)
            return &catalog->columns[i];
    return NULL;
}

const struct catalog_column *table_catalog_find_column_by_name(const struct table_catalog *catalog,
                                                               const char *name)
{
    for (size_t i = 0; catalog && i < catalog->column_count; i++)
        if (nullable_text_equals(catalog->columns[i].name, name))
            return &catalog->columns[i];
    return NULL;
}

const struct dropped_column *table_catalog_find_dropped(const struct table_catalog *catalog,
                                                        int number)
{
    for (size_t i = 0; catalog && i < catalog->dropped_count; i++)
        if (catalog->dropped[i].number == number)
            return &catalog->dropped[i];
    return NULL;
}

/* Callers mostly walk through a similar catalog, so the search spreads out from the last match. */
const struct table_storage *table_catalog_find_storage(const struct table_catalog *catalog,
                                                       uint32_t oid)
{
    static _Thread_local size_t last_index;
    size_t count = catalog ? catalog->storage_count : 0;
    size_t start = last_index < count ? last_index : 0;

    for (size_t step = 0; step < count; step++) {
        size_t index = step % 2 ? start + (step + 1) / 2 : start + count - step / 2;

        index -= index >= count ? count : 0;
        if (catalog->storage[index].oid == oid)
            return &catalog->storage[last_index = index];
    }
    return NULL;
}

const struct table_catalog *table_catalog_get_or_empty(const struct table_catalog *catalog)
{
    static const struct table_catalog EMPTY;

    return catalog ? catalog : &EMPTY;
}

struct table_storage *table_storage_copy(const struct table_storage *storage)
{
    return struct_array_copy(&STORAGE_TYPE, storage, 1, 0);
}

bool table_schema_equals(const struct table_schema *a, const struct table_schema *b)
{
    return struct_array_equals(&SCHEMA_TYPE, a, b, 1) && table_schema_has_same_columns(a, b) &&
           struct_pointer_equals(&CATALOG_TYPE, a->catalog, b->catalog);
}

bool table_schema_has_same_definition(const struct table_schema *a, const struct table_schema *b)
{
    return table_schema_has_name(a, b->nspname, b->relname) &&
           a->replica_identity == b->replica_identity &&
           text_list_equals(a->key_names, b->key_names) && table_schema_has_same_columns(a, b) &&
           table_catalog_has_same_facts(a->catalog, b->catalog);
}

bool table_schema_has_same_columns(const struct table_schema *a, const struct table_schema *b)
{
    return a->column_count == b->column_count &&
           struct_array_equals(&COLUMN_TYPE, a->columns, b->columns, a->column_count);
}

bool table_schema_has_same_column_names(const struct table_schema *a, const struct table_schema *b)
{
    for (size_t i = 0; i < a->column_count; i++)
        if (table_schema_find_column(b, a->columns[i].name_span) < 0)
            return false;
    return a->column_count == b->column_count;
}

bool table_catalog_has_same_facts(const struct table_catalog *a, const struct table_catalog *b)
{
    return struct_pointer_equals(&CATALOG_FACTS_TYPE, a, b);
}

bool table_catalog_has_same_storage(const struct table_catalog *a, const struct table_catalog *b)
{
    a = table_catalog_get_or_empty(a);
    b = table_catalog_get_or_empty(b);
    return a->storage_count == b->storage_count &&
           struct_array_equals(&STORAGE_TYPE, a->storage, b->storage, a->storage_count);
}

bool column_has_composite(const struct column *column)
{
    for (size_t i = 0; i < column->user_type_count; i++)
        if (column->user_types[i].kind == USER_TYPE_COMPOSITE)
            return true;
    return false;
}

bool column_equals(const struct column *a, const struct column *b)
{
    return struct_pointer_equals(&COLUMN_TYPE, a, b);
}

bool enum_type_equals(const struct enum_type *a, const struct enum_type *b)
{
    return struct_pointer_equals(&ENUM_TYPE, a, b);
}

bool nullable_text_equals(const char *a, const char *b)
{
    return struct_array_equals(&STRING_TYPE, &a, &b, 1);
}

bool text_list_equals(struct text_list a, struct text_list b)
{
    return struct_array_equals(&TEXT_LIST_TYPE, &a, &b, 1);
}

bool text_list_contains(struct text_list list, const char *text)
{
    for (size_t i = 0; i < list.count; i++)
        if (nullable_text_equals(list.items[i], text))
            return true;
    return false;
}

const char *replica_identity_get_name(enum replica_identity identity)
{
    static const char *const NAMES[] = {
        [REPLICA_IDENTITY_DEFAULT] = "default",
        [REPLICA_IDENTITY_FULL] = "full",
        [REPLICA_IDENTITY_INDEX] = "index",
        [REPLICA_IDENTITY_NOTHING] = "nothing",
    };

    return NAMES[identity];
}

enum replica_identity replica_identity_from_char(char relreplident)
{
    return relreplident == 'd'   ? REPLICA_IDENTITY_DEFAULT
           : relreplident == 'f' ? REPLICA_IDENTITY_FULL
           : relreplident == 'i' ? REPLICA_IDENTITY_INDEX
                                 : REPLICA_IDENTITY_NOTHING;
}
