#include "parquet/schema.h"

/* These are the numbers of parquet.thrift. */
enum {
    PHYSICAL_BOOLEAN,
    PHYSICAL_INT32,
    PHYSICAL_INT64,
    PHYSICAL_FLOAT = 4,
    PHYSICAL_DOUBLE,
    PHYSICAL_BYTE_ARRAY,
    PHYSICAL_FIXED
};
enum parquet_repetition { REPETITION_REQUIRED, REPETITION_OPTIONAL, REPETITION_REPEATED };
enum {
    CONVERTED_NONE = -1,
    CONVERTED_UTF8,
    CONVERTED_MAP,
    CONVERTED_LIST = 3,
    CONVERTED_DECIMAL = 5,
    CONVERTED_DATE,
    CONVERTED_TIMESTAMP_MICROS = 10,
    CONVERTED_INT_16 = 16
};
enum {
    ELEMENT_TYPE = 1,
    ELEMENT_LENGTH,
    ELEMENT_REPETITION,
    ELEMENT_NAME,
    ELEMENT_CHILD_COUNT,
    ELEMENT_CONVERTED_TYPE,
    ELEMENT_SCALE,
    ELEMENT_PRECISION,
    ELEMENT_LOGICAL_TYPE = 10
};
enum { LOGICAL_TIMESTAMP = 8, TIMESTAMP_IS_UTC = 1, TIMESTAMP_UNIT, UNIT_MICROS = 2 };

static const struct {
    int32_t physical;
    int32_t converted;
} PARQUET_TYPES[] = {
    [DATUM_STRING] = {PHYSICAL_BYTE_ARRAY, CONVERTED_UTF8},
    [DATUM_BINARY] = {PHYSICAL_BYTE_ARRAY, CONVERTED_NONE},
    [DATUM_BOOL] = {PHYSICAL_BOOLEAN, CONVERTED_NONE},
    [DATUM_INT16] = {PHYSICAL_INT32, CONVERTED_INT_16},
    [DATUM_INT32] = {PHYSICAL_INT32, CONVERTED_NONE},
    [DATUM_INT64] = {PHYSICAL_INT64, CONVERTED_NONE},
    [DATUM_FLOAT] = {PHYSICAL_FLOAT, CONVERTED_NONE},
    [DATUM_DOUBLE] = {PHYSICAL_DOUBLE, CONVERTED_NONE},
    [DATUM_DECIMAL] = {PHYSICAL_FIXED, CONVERTED_DECIMAL},
    [DATUM_DATE] = {PHYSICAL_INT32, CONVERTED_DATE},
    [DATUM_TIMESTAMP] = {PHYSICAL_INT64, CONVERTED_NONE},
    [DATUM_TIMESTAMPTZ] = {PHYSICAL_INT64, CONVERTED_TIMESTAMP_MICROS},
};

int32_t parquet_get_physical_type(enum datum_kind kind)
{
    return PARQUET_TYPES[kind].physical;
}

static void add_group(struct thrift_writer *thrift, const char *name,
                      enum parquet_repetition repetition, size_t child_count,
                      int32_t converted_type)
{
    thrift_begin_struct(thrift, THRIFT_ELEMENT);
    thrift_add_i32(thrift, ELEMENT_REPETITION, (int32_t)repetition);
    thrift_add_binary(thrift, ELEMENT_NAME, span_from_text(name));
    thrift_add_i32(thrift, ELEMENT_CHILD_COUNT, (int32_t)child_count);
    if (converted_type != CONVERTED_NONE)
        thrift_add_i32(thrift, ELEMENT_CONVERTED_TYPE, converted_type);
    thrift_end_struct(thrift);
}

/* Only the logical type can say that a timestamp has no time zone. */
static void add_timestamp_type(struct thrift_writer *thrift, bool is_utc)
{
    thrift_begin_struct(thrift, ELEMENT_LOGICAL_TYPE);
    thrift_begin_struct(thrift, LOGICAL_TIMESTAMP);
    thrift_add_bool(thrift, TIMESTAMP_IS_UTC, is_utc);
    thrift_begin_struct(thrift, TIMESTAMP_UNIT);
    thrift_add_empty_struct(thrift, UNIT_MICROS);
    thrift_end_struct(thrift);
    thrift_end_struct(thrift);
    thrift_end_struct(thrift);
}

static void add_leaf(struct thrift_writer *thrift, const char *name,
                     enum parquet_repetition repetition, struct datum_type type)
{
    thrift_begin_struct(thrift, THRIFT_ELEMENT);
    thrift_add_i32(thrift, ELEMENT_TYPE, PARQUET_TYPES[type.kind].physical);
    if (type.kind == DATUM_DECIMAL)
        thrift_add_i32(thrift, ELEMENT_LENGTH, DATUM_DECIMAL_SIZE);
    thrift_add_i32(thrift, ELEMENT_REPETITION, (int32_t)repetition);
    thrift_add_binary(thrift, ELEMENT_NAME, span_from_text(name));
    if (PARQUET_TYPES[type.kind].converted != CONVERTED_NONE)
        thrift_add_i32(thrift, ELEMENT_CONVERTED_TYPE, PARQUET_TYPES[type.kind].converted);
    if (type.kind == DATUM_DECIMAL) {
        thrift_add_i32(thrift, ELEMENT_SCALE, type.scale);
        thrift_add_i32(thrift, ELEMENT_PRECISION, type.precision);
    }
    if (type.kind >= DATUM_TIMESTAMP)
        add_timestamp_type(thrift, type.kind == DATUM_TIMESTAMPTZ);
    thrift_end_struct(thrift);
}

static void add_field(struct thrift_writer *thrift, const struct parquet_field *field,
                      enum parquet_repetition repetition)
{
    if (field->children) {
        add_group(thrift, field->name, repetition, field->child_count, CONVERTED_NONE);
        for (size_t i = 0; i < field->child_count; i++)
            add_field(thrift, &field->children[i], REPETITION_OPTIONAL);
    } else if (field->is_map) {
        add_group(thrift, field->name, repetition, 1, CONVERTED_MAP);
        add_group(thrift, "key_value", REPETITION_REPEATED, 2, CONVERTED_NONE);
        add_leaf(thrift, "key", REPETITION_REQUIRED, (struct datum_type){0});
        add_leaf(thrift, "value", REPETITION_OPTIONAL, (struct datum_type){0});
    } else if (field->type.is_list) {
        add_group(thrift, field->name, repetition, 1, CONVERTED_LIST);
        add_group(thrift, "list", REPETITION_REPEATED, 1, CONVERTED_NONE);
        add_leaf(thrift, "element", REPETITION_OPTIONAL, field->type);
    } else {
        add_leaf(thrift, field->name, repetition, field->type);
    }
}

/* Returns the number of elements that add_field() adds. */
static size_t count_elements(const struct parquet_field *field)
{
    size_t count = field->is_map ? 4 : field->type.is_list ? 3 : 1;

    for (size_t i = 0; i < field->child_count; i++)
        count += count_elements(&field->children[i]);
    return count;
}

void parquet_add_schema(struct thrift_writer *thrift, const struct parquet_field *root)
{
    thrift_begin_list(thrift, FILE_SCHEMA, THRIFT_STRUCT, count_elements(root));
    add_field(thrift, root, REPETITION_REQUIRED);
}
