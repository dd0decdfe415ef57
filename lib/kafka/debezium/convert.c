/* The parts that encoding and decoding share: type mapping, modes, names and arrays. */
#include "kafka/debezium/convert.h"

#include <ctype.h>
#include <stdlib.h>

static const struct {
    uint32_t oid;
    uint32_t array_oid;
    enum debezium_kind kind;
} KINDS[] = {
    {OID_BOOL, OID_BOOL_ARRAY, DEBEZIUM_BOOL},
    {OID_BYTEA, OID_BYTEA_ARRAY, DEBEZIUM_BYTES},
    {OID_INT8, OID_INT8_ARRAY, DEBEZIUM_INTEGER},
    {OID_INT2, OID_INT2_ARRAY, DEBEZIUM_INTEGER},
    {OID_INT4, OID_INT4_ARRAY, DEBEZIUM_INTEGER},
    {OID_OID, OID_OID_ARRAY, DEBEZIUM_INTEGER},
    {OID_POINT, OID_POINT_ARRAY, DEBEZIUM_POINT},
    {OID_FLOAT4, OID_FLOAT4_ARRAY, DEBEZIUM_FLOAT},
    {OID_FLOAT8, OID_FLOAT8_ARRAY, DEBEZIUM_FLOAT},
    {OID_MONEY, OID_MONEY_ARRAY, DEBEZIUM_MONEY},
    {OID_DATE, OID_DATE_ARRAY, DEBEZIUM_DATE},
    {OID_TIME, OID_TIME_ARRAY, DEBEZIUM_TIME},
    {OID_TIMETZ, OID_TIMETZ_ARRAY, DEBEZIUM_ZONED_TIME},
    {OID_TIMESTAMP, OID_TIMESTAMP_ARRAY, DEBEZIUM_TIMESTAMP},
    {OID_TIMESTAMPTZ, OID_TIMESTAMPTZ_ARRAY, DEBEZIUM_ZONED_TIMESTAMP},
    {OID_INTERVAL, OID_INTERVAL_ARRAY, DEBEZIUM_INTERVAL},
    {OID_BIT, OID_BIT_ARRAY, DEBEZIUM_BITS},
    {OID_VARBIT, OID_VARBIT_ARRAY, DEBEZIUM_BITS},
    {OID_NUMERIC, OID_NUMERIC_ARRAY, DEBEZIUM_DECIMAL},
    {OID_UUID, OID_UUID_ARRAY, DEBEZIUM_UUID},
};

bool debezium_has_extension_type(const struct column *column, const char *name)
{
    const char *type = column->base ? column->base : column->type;

    if (type && strrchr(type, '.'))
        type = strrchr(type, '.') + 1;
    return nullable_text_equals(type, name);
}

enum debezium_kind debezium_get_column_kind(const struct column *column)
{
    uint32_t oid = column->base_oid;

    for (size_t i = 0; i < COUNT_OF(KINDS); i++)
        if (KINDS[i].oid == oid || KINDS[i].array_oid == oid)
            return KINDS[i].kind;
    return debezium_has_extension_type(column, "hstore") ? DEBEZIUM_HSTORE : DEBEZIUM_TEXT;
}

static void apply_typmod(struct debezium_type *type, int32_t typmod)
{
    switch (type->kind) {
    case DEBEZIUM_DECIMAL:
        /* The low 11 bits of typmod - VARHDRSZ are the scale, which may be negative. */
        type->has_scale = typmod >= 4;
        type->size = type->has_scale ? (((typmod - 4) & 0x7FF) ^ 0x400) - 0x400 : 0;
        break;
    case DEBEZIUM_MONEY:
        type->has_scale = true;
        type->size = 2;
        break;
    case DEBEZIUM_BITS:
        type->size = typmod > 0 ? typmod : 0;
        break;
    case DEBEZIUM_TIME:
    case DEBEZIUM_TIMESTAMP:
    case DEBEZIUM_ZONED_TIMESTAMP:
        type->size = typmod >= 0 && typmod < 6 ? typmod : 6;
        break;
    default:
        break;
    }
}

struct debezium_type *debezium_get_column_types(const struct table_schema *schema)
{
    struct debezium_type *types = mem_alloc_zeroed(schema->column_count, sizeof *types);

    for (size_t i = 0; i < schema->column_count; i++) {
        const struct column *column = &schema->columns[i];
        enum debezium_kind kind = debezium_get_column_kind(column);
        const struct catalog_column *catalog_resolve_column =
            table_schema_get_catalog_column(schema, column);

        types[i] = (struct debezium_type){
            .kind = kind,
            .is_array = column->is_array,
            .is_varying = strstr(column->base, "varying") != NULL,
            .is_embedded = column->embedded,
            .not_null = catalog_resolve_column && catalog_resolve_column->not_null,
            .in_nanos = column->in_nanoseconds,
            .temporal_codec = codec_get_by_oid(
                kind == DEBEZIUM_DATE                                  ? OID_DATE
                : kind == DEBEZIUM_INTERVAL                            ? OID_INTERVAL
                : kind == DEBEZIUM_TIME || kind == DEBEZIUM_ZONED_TIME ? OID_TIME
                                                                       : OID_TIMESTAMP),
        };
        apply_typmod(&types[i], column->typmod);
    }
    return types;
}

void debezium_apply_time_mode(struct debezium_type *type, enum time_precision_mode mode)
{
    enum { MILLISECOND_DIGITS = 3, MICROSECOND_DIGITS = 6 };

    if (mode == TIME_CONNECT)
        type->size = MILLISECOND_DIGITS;
    else if (mode == TIME_MICROSECONDS || mode == TIME_NANOSECONDS ||
             (mode == TIME_ADAPTIVE_TIME_MICROSECONDS && type->kind == DEBEZIUM_TIME))
        type->size = MICROSECOND_DIGITS;
    type->in_nanos = mode == TIME_NANOSECONDS;
}

void debezium_apply_modes(struct debezium_type *type, const struct debezium_modes *modes)
{
    bool has_unit = type->kind == DEBEZIUM_TIME || type->kind == DEBEZIUM_TIMESTAMP;

    if (has_unit)
        debezium_apply_time_mode(type, (enum time_precision_mode)modes->time);
    type->in_iso = type->kind == DEBEZIUM_INTERVAL
                       ? modes->interval == INTERVAL_STRING
                       : (has_unit || type->kind == DEBEZIUM_DATE) && modes->time == TIME_ISOSTRING;
    type->in_hex = type->kind == DEBEZIUM_BYTES && modes->binary == BINARY_HEX;
    type->in_url_base64 = type->kind == DEBEZIUM_BYTES && modes->binary == BINARY_BASE64_URL_SAFE;
}

void debezium_adjust_name(struct span name, struct buf *out)
{
    if (!name.len || isdigit((unsigned char)*name.data))
        buf_add_char(out, '_');
    for (size_t i = 0; i < name.len; i++) {
        unsigned char byte = (unsigned char)name.data[i];

        /* Each UTF-16 code unit of another character becomes one underscore. */
        if (byte < 0x80)
            buf_add_char(out, isalnum(byte) ? (char)byte : '_');
        else if (byte >= 0xC0)
            buf_add_text(out, byte >= 0xF0 ? "__" : "_");
    }
}

struct value debezium_get_json_value(struct buf *json)
{
    char first = *buf_get_text(json);
    enum value_kind kind = first == '"'                   ? VALUE_STRING
                           : first == '['                 ? VALUE_ARRAY
                           : first == '{'                 ? VALUE_OBJECT
                           : first == 'n'                 ? VALUE_NULL
                           : first == 't' || first == 'f' ? VALUE_BOOL
                                                          : VALUE_NUMBER;

    return (struct value){json->data, (uint32_t)json->len, (uint8_t)kind,
                          kind == VALUE_STRING && memchr(json->data, '\\', json->len)};
}

void debezium_converter_release(struct debezium_converter *converter)
{
    buf_release(&converter->text);
    buf_release(&converter->bytes);
    buf_release(&converter->array);
    fields_release(&converter->members);
    for (size_t i = 0; i < COUNT_OF(converter->dimensions); i++)
        fields_release(&converter->dimensions[i]);
}

static bool try_scan_fields(struct fields *fields, struct value value)
{
    struct error ignored = {0};
    bool ok = fields_scan(fields, value_json(value), &ignored);

    error_clear(&ignored);
    return ok;
}

static bool convert_dimension(struct debezium_converter *converter,
                              const struct debezium_type *type, struct value value,
                              size_t dimension, debezium_element_fn *convert, struct buf *out)
{
    if (dimension == (type->is_declared ? 1 : COUNT_OF(converter->dimensions)) ||
        !try_scan_fields(&converter->dimensions[dimension], value))
        return false;
    buf_add_char(out, '[');
    for (size_t i = 0; i < converter->dimensions[dimension].count; i++) {
        struct value element = converter->dimensions[dimension].items[i].value;

        if (i)
            buf_add_char(out, ',');
        if (element.kind == VALUE_NULL)
            buf_add_text(out, "null");
        else if (element.kind == VALUE_ARRAY
                     ? !convert_dimension(converter, type, element, dimension + 1, convert, out)
                     : !convert(converter, type, element, out))
            return false;
    }
    buf_add_char(out, ']');
    return true;
}

bool debezium_convert_array(struct debezium_converter *converter, const struct debezium_type *type,
                            struct value value, debezium_element_fn *convert, struct buf *out)
{
    return convert_dimension(converter, type, value, 0, convert, out);
}

bool debezium_scan_object(struct debezium_converter *converter, struct value object)
{
    return object.kind == VALUE_OBJECT && try_scan_fields(&converter->members, object);
}
