#include "target/clickhouse/types.h"

#include "apply/datum_codec.h"
#include "target/clickhouse/client.h"
#include "types/text.h"
#include "types/type_oid.h"

/* Date32 and DateTime64 range from 1900 to 2299. */
enum {
    FIRST_DAY = -25567,
    END_DAY = 120530,
    UUID_SIZE = 16,
    MAX_PRECISION_32 = 9,
    MAX_PRECISION_64 = 18
};
#define MICROSECONDS_PER_DAY INT64_C(86400000000)

static const char *const TYPE_NAMES[] = {
    [DATUM_STRING] = "String",
    [DATUM_BINARY] = "String",
    [DATUM_BOOL] = "Bool",
    [DATUM_INT16] = "Int16",
    [DATUM_INT32] = "Int32",
    [DATUM_INT64] = "Int64",
    [DATUM_FLOAT] = "Float32",
    [DATUM_DOUBLE] = "Float64",
    [DATUM_DECIMAL] = "Decimal",
    [DATUM_DATE] = "Date32",
    [DATUM_TIMESTAMP] = "DateTime64(6, 'UTC')",
    [DATUM_TIMESTAMPTZ] = "DateTime64(6, 'UTC')",
};

struct datum_type clickhouse_get_type(const struct column *column)
{
    struct datum_type type = datum_type_for_column(column);

    type.is_uuid = column->base_oid == OID_UUID || column->base_oid == OID_UUID_ARRAY;
    return type;
}

static struct datum_type get_element_type(struct datum_type type)
{
    type.is_list = false;
    return type;
}

void clickhouse_add_type(struct buf *sql, struct datum_type type, bool is_nullable)
{
    buf_add_text(sql, type.is_list ? "Array(Nullable(" : is_nullable ? "Nullable(" : "");
    buf_add_text(sql, type.is_uuid ? "UUID" : TYPE_NAMES[type.kind]);
    if (type.kind == DATUM_DECIMAL)
        buf_printf(sql, "(%d, %d)", type.precision, type.scale);
    buf_add_text(sql, type.is_list ? "))" : is_nullable ? ")" : "");
}

/* Returns the size of a scalar in RowBinary, or 0 for a String. */
static size_t get_scalar_size(struct datum_type type)
{
    if (type.is_uuid)
        return UUID_SIZE;
    if (type.kind == DATUM_DECIMAL && type.precision <= MAX_PRECISION_64)
        return type.precision <= MAX_PRECISION_32 ? sizeof(int32_t) : sizeof(int64_t);
    return type.kind == DATUM_INT16 ? sizeof(int16_t) : datum_kind_get_size(type.kind);
}

void clickhouse_encode_string(struct span text, struct buf *out)
{
    buf_add_varint(out, text.len);
    buf_add_span(out, text);
}

/* A UUID is two little-endian halves. */
static bool encode_uuid(struct span text, struct buf *out)
{
    static _Thread_local struct buf digits;
    size_t start = out->len;

    digits.len = 0;
    for (size_t i = 0; i < text.len; i++)
        if (text.data[i] != '-')
            buf_add_char(&digits, text.data[i]);
    if (digits.len != 2 * UUID_SIZE || !text_decode_hex(out, buf_get_span(&digits)))
        return false;
    for (char *half = out->data + start; half < out->data + out->len; half += sizeof(uint64_t))
        store_le64(half, load_be64(half));
    return true;
}

static bool is_in_range(enum datum_kind kind, const char *bytes)
{
    if (kind == DATUM_DATE)
        return (int32_t)load_le32(bytes) >= FIRST_DAY && (int32_t)load_le32(bytes) < END_DAY;
    return kind < DATUM_TIMESTAMP ||
           ((int64_t)load_le64(bytes) >= FIRST_DAY * MICROSECONDS_PER_DAY &&
            (int64_t)load_le64(bytes) < END_DAY * MICROSECONDS_PER_DAY);
}

static bool encode_datum(struct datum_type type, struct datum datum, struct buf *out)
{
    struct span bytes = datum_get_bytes(datum);
    size_t size = get_scalar_size(type);

    if (!datum_is_set(datum)) {
        clickhouse_encode_null(type, out);
        return true;
    }
    buf_add_char(out, 0);
    if (type.is_list) {
        uint64_t count = 0;

        for (struct span rest = bytes; rest.len; count++)
            datum_consume(&rest);
        buf_add_varint(out, count);
        while (bytes.len)
            if (!encode_datum(get_element_type(type), datum_consume(&bytes), out))
                return false;
        return true;
    }
    if (type.is_uuid)
        return encode_uuid(bytes, out);
    if (!size)
        clickhouse_encode_string(bytes, out);
    else if (type.kind != DATUM_DECIMAL)
        buf_add(out, bytes.data, size);
    for (size_t i = 1; type.kind == DATUM_DECIMAL && i <= size; i++)
        buf_add_char(out, bytes.data[DATUM_DECIMAL_SIZE - i]);
    return is_in_range(type.kind, bytes.data);
}

bool clickhouse_encode(struct datum_type type, const struct column *column, struct value value,
                       struct buf *out)
{
    static _Thread_local struct buf scratch;
    size_t start = out->len;

    scratch.len = 0;
    if (!datum_encode(type, column, value, &scratch))
        return false;
    if (encode_datum(type, datum_consume(&(struct span){scratch.data, scratch.len}), out))
        return true;
    out->len = start;
    return false;
}

void clickhouse_encode_null(struct datum_type type, struct buf *out)
{
    buf_add(out, "\1\0", type.is_list ? 2 : 1);
}

bool clickhouse_consume_string(struct span *rest, struct span *text)
{
    uint64_t length;

    return span_consume_varint(rest, &length) && span_consume_bytes(rest, length, text);
}

bool clickhouse_consume_value(struct datum_type type, struct span *rest, struct span *value)
{
    const char *start = rest->data;
    size_t size = get_scalar_size(type);
    uint64_t count = 0;
    struct span part;
    bool ok = span_consume_bytes(rest, 1, &part);

    if (ok && type.is_list)
        ok = span_consume_varint(rest, &count);
    else if (ok && !*part.data)
        ok = size ? span_consume_bytes(rest, size, &part) : clickhouse_consume_string(rest, &part);
    for (; ok && count; count--)
        ok = clickhouse_consume_value(get_element_type(type), rest, &part);
    *value = (struct span){start, (size_t)(rest->data - start)};
    return ok;
}

static void add_scalar_constant(struct buf *sql, struct datum_type type, struct span bytes)
{
    /* reinterpret() has neither Bool nor Date32. */
    struct datum_type raw_type = type.kind == DATUM_BOOL || type.kind == DATUM_DATE
                                     ? (struct datum_type){.kind = DATUM_INT32}
                                     : type;
    struct buf type_name = {0};

    if (!get_scalar_size(type)) {
        clickhouse_consume_string(&(struct span){bytes.data, bytes.len}, &bytes);
        clickhouse_add_bytes(sql, bytes);
        return;
    }
    clickhouse_add_type(&type_name, raw_type, false);
    buf_add_text(sql, "CAST(reinterpret(");
    clickhouse_add_bytes(sql, bytes);
    buf_add_text(sql, ", ");
    clickhouse_add_literal(sql, buf_get_text(&type_name));
    buf_add_text(sql, ") AS ");
    clickhouse_add_type(sql, type, false);
    buf_add_char(sql, ')');
    buf_release(&type_name);
}

void clickhouse_add_constant(struct buf *sql, struct datum_type type, struct span value)
{
    struct span rest = {value.data + 1, value.len - 1};
    struct span element;
    uint64_t count;

    if (!type.is_list) {
        if (*value.data)
            buf_add_text(sql, "NULL");
        else
            add_scalar_constant(sql, type, rest);
        return;
    }
    span_consume_varint(&rest, &count);
    buf_add_char(sql, '[');
    while (clickhouse_consume_value(get_element_type(type), &rest, &element)) {
        clickhouse_add_constant(sql, get_element_type(type), element);
        buf_add_text(sql, rest.len ? ", " : "");
    }
    buf_add_char(sql, ']');
}

/* Adds SQL for the text that datum_encode() would have stored in a string. */
static void add_scalar_text(struct buf *sql, const char *expression, struct datum_type type)
{
    if (type.kind == DATUM_BOOL)
        buf_printf(sql, "substring(toString(%s), 1, 1)", expression);
    else if (type.kind == DATUM_BINARY)
        buf_printf(sql, "concat('\\\\x', lower(hex(%s)))", expression);
    else if (type.kind == DATUM_DECIMAL)
        buf_printf(sql, "toDecimalString(%s, %d)", expression, type.scale);
    else if (type.kind >= DATUM_TIMESTAMP)
        buf_printf(
            sql,
            "concat(replaceRegexpOne(replaceOne(toString(%s), ' ', 'T'), '[.]?0+$', ''), '%s')",
            expression, type.kind == DATUM_TIMESTAMPTZ ? "Z" : "");
    else
        buf_printf(sql, "toString(%s)", expression);
}

void clickhouse_add_conversion(struct buf *sql, const char *expression, struct datum_type from,
                               struct datum_type to)
{
    bool is_quoted = from.kind <= DATUM_BINARY || from.kind >= DATUM_DECIMAL;

    if (to.kind != DATUM_STRING || datum_type_equals(from, to)) {
        buf_add_text(sql, expression);
    } else if (!from.is_list) {
        add_scalar_text(sql, expression, from);
    } else if (to.is_list) {
        buf_add_text(sql, "arrayMap(element -> ");
        add_scalar_text(sql, "element", from);
        buf_printf(sql, ", %s)", expression);
    } else {
        buf_add_text(sql, "concat('{', arrayStringConcat(arrayMap(element -> ifNull(");
        buf_add_text(sql, is_quoted ? "concat('\"', replaceRegexpAll(" : "");
        add_scalar_text(sql, "element", from);
        buf_add_text(sql, is_quoted ? ", '([\"\\\\\\\\])', '\\\\\\\\\\\\1'), '\"')" : "");
        buf_printf(sql, ", 'NULL'), %s), ','), '}')", expression);
    }
}
