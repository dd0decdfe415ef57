#include "apply/datum_codec.h"

#include "base/invariant.h"
#include "format/scanner.h"
#include "types/decimal.h"
#include "types/text.h"
#include "types/type_oid.h"

/* PostgreSQL counts from 2000. */
#define POSTGRES_EPOCH_DAYS 10957
#define POSTGRES_EPOCH_MICROSECONDS (POSTGRES_EPOCH_DAYS * INT64_C(86400000000))

enum { VARHDRSZ = 4 };

/* The PostgreSQL type of each kind of datum, and its array type. */
static const struct {
    uint32_t oid;
    uint32_t array_oid;
} DATUM_OIDS[] = {
    [DATUM_STRING] = {OID_TEXT, OID_TEXT_ARRAY},
    [DATUM_BINARY] = {OID_BYTEA, OID_BYTEA_ARRAY},
    [DATUM_BOOL] = {OID_BOOL, OID_BOOL_ARRAY},
    [DATUM_INT16] = {OID_INT2, OID_INT2_ARRAY},
    [DATUM_INT32] = {OID_INT4, OID_INT4_ARRAY},
    [DATUM_INT64] = {OID_INT8, OID_INT8_ARRAY},
    [DATUM_FLOAT] = {OID_FLOAT4, OID_FLOAT4_ARRAY},
    [DATUM_DOUBLE] = {OID_FLOAT8, OID_FLOAT8_ARRAY},
    [DATUM_DECIMAL] = {OID_NUMERIC, OID_NUMERIC_ARRAY},
    [DATUM_DATE] = {OID_DATE, OID_DATE_ARRAY},
    [DATUM_TIMESTAMP] = {OID_TIMESTAMP, OID_TIMESTAMP_ARRAY},
    [DATUM_TIMESTAMPTZ] = {OID_TIMESTAMPTZ, OID_TIMESTAMPTZ_ARRAY},
};

/* Returns the codec of a value of `type`, or of an element if it is a list. */
static const struct codec *get_scalar_codec(struct datum_type type)
{
    static _Thread_local const struct codec *codecs[COUNT_OF(DATUM_OIDS)];

    if (!codecs[type.kind])
        codecs[type.kind] = codec_get_by_oid(DATUM_OIDS[type.kind].oid);
    return codecs[type.kind];
}

struct datum_type datum_type_for_column(const struct column *column)
{
    struct datum_type type = {.is_list = codec_get_kind(column->codec) == CODEC_ARRAY};

    for (size_t kind = 0; kind < COUNT_OF(DATUM_OIDS); kind++)
        if (column->base_oid == (type.is_list ? DATUM_OIDS[kind].array_oid : DATUM_OIDS[kind].oid))
            type.kind = (enum datum_kind)kind;
    if (column->base_oid == (type.is_list ? OID_OID_ARRAY : OID_OID))
        type.kind = DATUM_INT64;
    if (type.kind != DATUM_DECIMAL)
        return type;

    /* A negative scale appears here as a number above the precision. */
    int precision = column->typmod < VARHDRSZ ? 0 : (column->typmod - VARHDRSZ) >> 16;
    int scale = column->typmod < VARHDRSZ ? 0 : (column->typmod - VARHDRSZ) & 0x7FF;
    if (!precision || precision > DATUM_MAX_PRECISION || scale > precision)
        return (struct datum_type){.is_list = type.is_list};
    return (struct datum_type){DATUM_DECIMAL, precision, scale, .is_list = type.is_list};
}

static bool holds_all_values(struct datum_type wide, struct datum_type narrow)
{
    if (wide.is_list != narrow.is_list || (wide.is_uuid && !narrow.is_uuid))
        return false;
    if (wide.kind == DATUM_DECIMAL && narrow.kind == DATUM_DECIMAL)
        return wide.scale == narrow.scale && wide.precision >= narrow.precision;
    return wide.kind == narrow.kind || wide.kind == DATUM_STRING ||
           (narrow.kind >= DATUM_INT16 && narrow.kind < wide.kind && wide.kind <= DATUM_INT64) ||
           (narrow.kind == DATUM_TIMESTAMP && wide.kind == DATUM_TIMESTAMPTZ);
}

struct datum_type datum_type_merge(struct datum_type old_type, struct datum_type new_type)
{
    if (holds_all_values(new_type, old_type))
        return new_type;
    return holds_all_values(old_type, new_type) && old_type.kind != DATUM_TIMESTAMPTZ
               ? old_type
               : (struct datum_type){0};
}

bool datum_type_is_partial(struct datum_type type)
{
    return type.is_list || type.kind >= DATUM_DECIMAL;
}

static bool encode_decimal(struct datum_type type, struct value value, struct buf *out)
{
    size_t quote_length = value.kind == VALUE_STRING;
    struct span text = {value.data + quote_length, value.len - 2 * quote_length};
    struct decimal_digits digits;
    size_t start = out->len;

    if (!decimal_parse(text, &digits) ||
        digits.integer_part.len - (*digits.integer_part.data == '0') >
            (size_t)(type.precision - type.scale) ||
        !decimal_to_bytes(digits, type.scale, out))
        return false;

    size_t length = out->len - start;
    char *bytes = buf_reserve(out, DATUM_DECIMAL_SIZE) - length;
    int sign = *bytes & 0x80 ? 0xFF : 0;

    memmove(bytes + DATUM_DECIMAL_SIZE - length, bytes, length);
    memset(bytes, sign, DATUM_DECIMAL_SIZE - length);
    out->len = start + DATUM_DECIMAL_SIZE;
    return true;
}

/* Rewrites the binary format of PostgreSQL, which ends `out` from `start`, as the bytes of a datum.
 */
static bool convert_binary_format(enum datum_kind kind, size_t start, struct buf *out)
{
    char *bytes = out->data + start;

    if (kind == DATUM_INT16) {
        out->len = start;
        buf_add_le32(out, (uint32_t)(int16_t)load_be16(bytes));
    } else if (kind == DATUM_DATE) {
        int32_t days = (int32_t)load_be32(bytes);

        store_le32(bytes, (uint32_t)days + POSTGRES_EPOCH_DAYS);
        return days != INT32_MIN && days != INT32_MAX;
    } else if (kind >= DATUM_TIMESTAMP) {
        int64_t microseconds = (int64_t)load_be64(bytes);

        store_le64(bytes, (uint64_t)microseconds + POSTGRES_EPOCH_MICROSECONDS);
        return microseconds != INT64_MIN && microseconds != INT64_MAX;
    } else if (datum_kind_get_size(kind) == sizeof(uint32_t)) {
        store_le32(bytes, load_be32(bytes));
    } else if (datum_kind_get_size(kind) == sizeof(uint64_t)) {
        store_le64(bytes, load_be64(bytes));
    }
    return true;
}

static bool encode_value(struct datum_type type, const struct codec *codec, bool is_embedded,
                         struct value value, struct buf *out);

static bool encode_list(struct datum_type type, const struct codec *codec, struct value value,
                        struct buf *out)
{
    struct fields elements = {0};
    struct error ignored = {0};
    bool ok = value.kind == VALUE_ARRAY && fields_scan(&elements, value_json(value), &ignored);

    type.is_list = false;
    for (size_t i = 0; ok && i < elements.count; i++)
        ok = elements.items[i].value.kind != VALUE_ARRAY &&
             encode_value(type, codec_get_element(codec), false, elements.items[i].value, out);
    error_clear(&ignored);
    fields_release(&elements);
    return ok;
}

static bool encode_value(struct datum_type type, const struct codec *codec, bool is_embedded,
                         struct value value, struct buf *out)
{
    if (!value_is_set(value)) {
        buf_add_le32(out, value.kind == VALUE_NULL ? DATUM_NULL : DATUM_ABSENT);
        return true;
    }

    size_t start = datum_begin(out);
    bool ok = true;

    if (type.is_list)
        ok = codec_get_element(codec) && encode_list(type, codec, value, out);
    else if (type.kind == DATUM_STRING)
        codec_json_to_text(codec, value, is_embedded, out);
    else if (type.kind == DATUM_DECIMAL)
        ok = encode_decimal(type, value, out);
    else
        ok = codec_json_to_binary(get_scalar_codec(type), value, false, out) &&
             convert_binary_format(type.kind, start, out);
    datum_end(out, start);
    if (!ok)
        out->len = start - DATUM_HEADER_SIZE;
    return ok;
}

bool datum_encode(struct datum_type type, const struct column *column, struct value value,
                  struct buf *out)
{
    return encode_value(type, column->codec, column->embedded, value, out);
}

/* Adds the binary format of PostgreSQL for the bytes of a datum. */
static void add_binary_format(enum datum_kind kind, struct span bytes, struct buf *out)
{
    if (kind == DATUM_INT16)
        buf_add_be16(out, (uint16_t)load_le32(bytes.data));
    else if (datum_kind_get_size(kind) == sizeof(uint32_t))
        buf_add_be32(out, load_le32(bytes.data) - (kind == DATUM_DATE ? POSTGRES_EPOCH_DAYS : 0));
    else if (datum_kind_get_size(kind) == sizeof(uint64_t))
        buf_add_be64(out, load_le64(bytes.data) -
                              (kind >= DATUM_TIMESTAMP ? POSTGRES_EPOCH_MICROSECONDS : 0));
    else
        buf_add_span(out, bytes);
}

void datum_format_json(struct datum_type type, struct datum datum, struct buf *out)
{
    struct span bytes = datum_get_bytes(datum);

    if (!datum_is_set(datum)) {
        buf_add_text(out, "null");
    } else if (type.is_list) {
        type.is_list = false;
        buf_add_char(out, '[');
        while (bytes.len) {
            datum_format_json(type, datum_consume(&bytes), out);
            buf_add_text(out, bytes.len ? "," : "");
        }
        buf_add_char(out, ']');
    } else if (type.kind == DATUM_DECIMAL) {
        buf_add_char(out, '"');
        decimal_from_bytes(bytes, type.scale, out);
        buf_add_char(out, '"');
    } else {
        struct buf binary = {0};

        add_binary_format(type.kind, bytes, &binary);
        if (!codec_binary_to_json(get_scalar_codec(type),
                                  (struct span){buf_get_text(&binary), binary.len},
                                  &(struct value_style){0}, out))
            buf_add_text(out, "null");
        buf_release(&binary);
    }
}

struct value datum_to_value(struct datum_type type, struct datum datum, struct buf *scratch)
{
    scratch->len = 0;
    datum_format_json(type, datum, scratch);

    const char *json = buf_get_text(scratch);
    enum value_kind kind = *json == '"'              ? VALUE_STRING
                           : *json == '['            ? VALUE_ARRAY
                           : *json == 'n'            ? VALUE_NULL
                           : type.kind == DATUM_BOOL ? VALUE_BOOL
                                                     : VALUE_NUMBER;

    return (struct value){json, (uint32_t)scratch->len, (uint8_t)kind,
                          kind == VALUE_STRING && strchr(json, '\\')};
}

void datum_convert(struct datum_type from, struct datum_type to, struct datum datum,
                   struct buf *out)
{
    bool has_same_bytes =
        from.is_list == to.is_list &&
        (from.kind == to.kind || (from.kind == DATUM_TIMESTAMP && to.kind == DATUM_TIMESTAMPTZ));

    if (has_same_bytes || !datum_is_set(datum)) {
        datum_add(out, datum);
        return;
    }

    const struct codec *codec =
        from.is_list ? codec_get_by_oid(DATUM_OIDS[from.kind].array_oid) : get_scalar_codec(from);
    struct buf json = {0};
    bool ok = encode_value(to, codec, false, datum_to_value(from, datum, &json), out);

    ASSERT(ok);
    buf_release(&json);
}
