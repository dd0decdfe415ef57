/* Encodes line values as Debezium does. An array element may be in PostgreSQL's text format. */
#include <endian.h>
#include <math.h>
#include <stdlib.h>

#include "kafka/debezium/convert.h"
#include "types/decimal.h"
#include "types/text.h"

static void append_escape(struct buf *out, unsigned unit)
{
    static const char plain[] = "\"\\\b\f\n\r\t";
    const char *found = unit && unit < 0x80 ? strchr(plain, (int)unit) : NULL;

    if (found)
        buf_add(out, (char[]){'\\', "\"\\bfnrt"[found - plain]}, 2);
    else
        buf_printf(out, "\\u%04X", unit);
}

void debezium_encode_string(struct span text, struct buf *out)
{
    const char *end = text.data + text.len;

    buf_add_char(out, '"');
    for (const char *p = text.data; p < end;) {
        const char *special = text_find_special(p, end);

        while (special < end && (unsigned char)*special >= 0x80 && (unsigned char)*special < 0xF0)
            special++;
        buf_add(out, p, (size_t)(special - p));
        if ((p = special) == end)
            break;

        const unsigned char *bytes = (const unsigned char *)p;
        if (*bytes >= 0xF0 && end - p >= 4) {
            unsigned supplementary = ((bytes[0] & 7U) << 18 | (bytes[1] & 63U) << 12 |
                                      (bytes[2] & 63U) << 6 | (bytes[3] & 63U)) -
                                     0x10000;

            append_escape(out, 0xD800 + (supplementary >> 10));
            append_escape(out, 0xDC00 + (supplementary & 0x3FF));
            p += 4;
        } else if (*bytes < ' ' || *bytes == '"' || *bytes == '\\') {
            append_escape(out, *bytes);
            p++;
        } else {
            buf_add_char(out, *p++);
        }
    }
    buf_add_char(out, '"');
}

static void append_base64_string(struct span bytes, struct buf *out)
{
    buf_add_char(out, '"');
    text_add_base64(out, bytes);
    buf_add_char(out, '"');
}

/* Copies the significant digits of a JSON number, and returns their count. Sets *exponent to the
 * decimal exponent of the first digit. */
static size_t extract_significant_digits(struct span text, char *digits, size_t capacity,
                                         long *exponent)
{
    const char *end = text.data + text.len;
    const char *p = text.data + (*text.data == '-');
    size_t count = 0;
    bool is_integer_part = true;

    for (*exponent = -1; p < end && *p != 'e' && *p != 'E'; p++) {
        if (*p == '.') {
            is_integer_part = false;
        } else if (!count && *p == '0') {
            *exponent -= !is_integer_part;
        } else {
            *exponent += is_integer_part;
            if (count < capacity)
                digits[count++] = *p;
        }
    }
    /* strtol() cannot overrun, since a non-digit follows every value in a line. */
    if (p < end)
        *exponent += (int16_t)strtol(p + 1, NULL, 10);
    while (count && digits[count - 1] == '0')
        count--;
    return count;
}

/* Appends a number like Java's Double.toString(): 3.0, 0.001, 1.0E-4, 1.2345678E7. */
static bool encode_float(struct span text, struct buf *out)
{
    char digits[20];
    long exponent;

    if (!text_is_number(text)) {
        debezium_encode_string(text, out);
        return span_equals_text(text, "NaN") || span_equals_text(text, "Infinity") ||
               span_equals_text(text, "-Infinity");
    }

    long count = (long)extract_significant_digits(text, digits, sizeof digits, &exponent);
    bool is_plain = !count || (exponent >= -3 && exponent < 7);
    long point = count && is_plain ? exponent + 1 : 1;

    if (*text.data == '-')
        buf_add_char(out, '-');
    for (long i = point > 0 ? 0 : point - 1; i < count || i <= point; i++) {
        if (i == point)
            buf_add_char(out, '.');
        buf_add_char(out, i >= 0 && i < count ? digits[i] : '0');
    }
    if (!is_plain) {
        buf_add_char(out, 'E');
        buf_add_i64(out, exponent);
    }
    return true;
}

/* Appends the nearest double, with the fewest digits that round-trip. */
static bool encode_as_double(struct debezium_converter *converter, struct span text,
                             struct buf *out)
{
    char shortest[32];

    if (text.len <= 15 || !text_is_number(text))
        return encode_float(text, out);
    converter->bytes.len = 0;
    buf_add_span(&converter->bytes, text);

    double number = strtod(buf_get_text(&converter->bytes), NULL);
    if (isinf(number))
        return encode_float(span_from_text(number < 0 ? "-Infinity" : "Infinity"), out);
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(shortest, sizeof shortest, "%.*g", digits, number);
        if (strtod(shortest, NULL) == number)
            break;
    }
    return encode_float(span_from_text(shortest), out);
}

static bool encode_decimal(struct debezium_converter *converter, const struct debezium_type *type,
                           struct span text, struct buf *out)
{
    struct decimal_digits decimal;

    if (converter->decimal_mode == DECIMAL_DOUBLE)
        return encode_as_double(converter, text, out);
    if (converter->decimal_mode == DECIMAL_STRING) {
        debezium_encode_string(
            span_equals_text(text, "NaN")         ? span_from_text("NAN")
            : span_equals_text(text, "Infinity")  ? span_from_text("POSITIVE_INFINITY")
            : span_equals_text(text, "-Infinity") ? span_from_text("NEGATIVE_INFINITY")
                                                  : text,
            out);
        return true;
    }
    converter->bytes.len = 0;
    if (!decimal_parse(text, &decimal) ||
        !decimal_to_bytes(decimal, type->has_scale ? type->size : (int)decimal.fraction.len,
                          &converter->bytes))
        return false;
    if (!type->has_scale) {
        buf_add_text(out, "{\"scale\":");
        buf_add_u64(out, decimal.fraction.len);
        buf_add_text(out, ",\"value\":");
    }
    append_base64_string(buf_get_span(&converter->bytes), out);
    if (!type->has_scale)
        buf_add_char(out, '}');
    return true;
}

/* Encodes money, whose text format is like -$1,234.50, as a decimal. */
static bool encode_money(struct debezium_converter *converter, const struct debezium_type *type,
                         struct span text, struct buf *out)
{
    char plain[32] = "";
    size_t len = 0;

    for (size_t i = 0; i < text.len && len < sizeof plain - 1; i++)
        if (text.data[i] != '$' && text.data[i] != ',')
            plain[len++] = text.data[i];
    return text.len < sizeof plain &&
           encode_decimal(converter, type, (struct span){plain, len}, out);
}

void debezium_encode_binary(const struct debezium_type *type, struct span bytes, struct buf *out)
{
    size_t start = out->len;

    buf_add_char(out, '"');
    (type->in_hex ? text_add_hex : text_add_base64)(out, bytes);
    for (size_t i = start; type->in_url_base64 && i < out->len; i++)
        if (out->data[i] == '+' || out->data[i] == '/')
            out->data[i] = out->data[i] == '+' ? '-' : '_';
    buf_add_char(out, '"');
}

static bool encode_bytes(struct debezium_converter *converter, const struct debezium_type *type,
                         struct span text, struct buf *out)
{
    converter->bytes.len = 0;
    if (text.len < 2 || memcmp(text.data, "\\x", 2) != 0 ||
        !text_decode_hex(&converter->bytes, (struct span){text.data + 2, text.len - 2}))
        return false;
    debezium_encode_binary(type, buf_get_span(&converter->bytes), out);
    return true;
}

/* Encodes a bit string as little-endian bytes, without leading zero bytes. */
static bool encode_bits(struct debezium_converter *converter, const struct debezium_type *type,
                        struct span text, struct buf *out)
{
    if (type->size == 1) {
        buf_add_text(out, span_equals_text(text, "1") ? "true" : "false");
        return true;
    }
    converter->bytes.len = 0;
    char *bytes = memset(buf_reserve(&converter->bytes, text.len / 8 + 1), 0, text.len / 8 + 1);
    for (size_t bit = 0; bit < text.len; bit++) {
        if (text.data[text.len - 1 - bit] == '1') {
            bytes[bit / 8] = (char)(bytes[bit / 8] | 1 << bit % 8);
            converter->bytes.len = bit / 8 + 1;
        }
    }
    append_base64_string(buf_get_span(&converter->bytes), out);
    return true;
}

static bool encode_point(struct debezium_converter *converter, struct span text, struct buf *out)
{
    const char *comma = memchr(text.data, ',', text.len);

    if (!comma || *text.data != '(' || text.data[text.len - 1] != ')')
        return false;

    struct span parts[] = {{text.data + 1, (size_t)(comma - text.data) - 1},
                           {comma + 1, (size_t)(text.data + text.len - comma) - 2}};
    converter->bytes.len = 0;
    buf_add(&converter->bytes, "\1\1\0\0\0", 5); /* WKB header: little-endian, type Point */
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        union {
            double number;
            uint64_t bits;
        } coordinate = {strtod(parts[i].data, NULL)};

        buf_add(&converter->bytes, &(uint64_t){htole64(coordinate.bits)}, sizeof coordinate);
        buf_add_text(out, i ? ",\"y\":" : "{\"x\":");
        if (!encode_float(parts[i], out))
            return false;
    }
    buf_add_text(out, ",\"wkb\":");
    append_base64_string(buf_get_span(&converter->bytes), out);
    buf_add_text(out, ",\"srid\":null}");
    return true;
}

/* Converts the text "a"=>"1", "b"=>NULL to a string that contains a JSON object. */
static bool encode_hstore(struct debezium_converter *converter, struct span text, struct buf *out)
{
    const char *end = text.data + text.len;

    converter->bytes.len = 0;
    buf_add_char(&converter->bytes, '{');
    for (const char *p = text.data; p < end; p++) {
        if (*p == '"') {
            converter->array.len = 0;
            while (++p < end && *p != '"') {
                p += *p == '\\' && p + 1 < end;
                buf_add_char(&converter->array, *p);
            }
            text_quote(&converter->bytes, buf_get_span(&converter->array));
        } else {
            buf_add_text(&converter->bytes, *p == '>'   ? ":"
                                            : *p == ',' ? ","
                                            : *p == 'N' ? "null"
                                                        : "");
        }
    }
    buf_add_char(&converter->bytes, '}');
    debezium_encode_string(buf_get_span(&converter->bytes), out);
    return true;
}

static bool encode_scalar(struct debezium_converter *converter, const struct debezium_type *type,
                          struct value value, struct buf *out)
{
    struct span text = type->is_embedded ? value_json(value) : value_text(value, &converter->text);

    switch (type->kind) {
    case DEBEZIUM_TEXT:
    case DEBEZIUM_UUID:
        debezium_encode_string(text, out);
        return true;
    case DEBEZIUM_BOOL:
        buf_add_text(out, text.len && *text.data == 't' ? "true" : "false");
        return true;
    case DEBEZIUM_INTEGER:
        buf_add_span(out, text);
        return value.kind == VALUE_NUMBER || text_is_number(text);
    case DEBEZIUM_FLOAT:
        return encode_float(text, out);
    case DEBEZIUM_DECIMAL:
        return encode_decimal(converter, type, text, out);
    case DEBEZIUM_MONEY:
        return encode_money(converter, type, text, out);
    case DEBEZIUM_BYTES:
        return encode_bytes(converter, type, text, out);
    case DEBEZIUM_BITS:
        return encode_bits(converter, type, text, out);
    case DEBEZIUM_POINT:
        return encode_point(converter, text, out);
    case DEBEZIUM_HSTORE:
        return encode_hstore(converter, text, out);
    default:
        return debezium_encode_temporal(converter, type, text, out);
    }
}

/* Converts an array literal to JSON. Lines have one for a user-defined type or custom bounds. */
static struct value parse_array_literal(struct debezium_converter *converter, struct value value)
{
    struct span text = value_text(value, &converter->text);
    const char *brace = memchr(text.data, '{', text.len);

    if (brace)
        text = (struct span){brace, text.len - (size_t)(brace - text.data)};
    converter->array.len = 0;
    codec_text_to_json(codec_get_by_oid(OID_TEXT_ARRAY), text, &(struct value_style){0},
                       &converter->array);
    return (struct value){converter->array.data, (uint32_t)converter->array.len, VALUE_ARRAY,
                          false};
}

bool debezium_encode_value(struct debezium_converter *converter, const struct debezium_type *type,
                           struct value value, struct buf *out)
{
    if (value.kind == VALUE_NULL && !(type->is_embedded && type->not_null)) {
        buf_add_text(out, "null");
        return true;
    }
    if (!type->is_array)
        return encode_scalar(converter, type, value, out);
    return debezium_convert_array(
        converter, type, value.kind == VALUE_ARRAY ? value : parse_array_literal(converter, value),
        encode_scalar, out);
}

void debezium_encode_default(struct debezium_converter *converter, const struct debezium_type *type,
                             struct buf *out)
{
    static const char *const default_values[] = {
        [DEBEZIUM_TEXT] = "\"\"",
        [DEBEZIUM_UUID] = "\"\"",
        [DEBEZIUM_BYTES] = "\"\"",
        [DEBEZIUM_DATE] = "0",
        [DEBEZIUM_TIME] = "0",
        [DEBEZIUM_TIMESTAMP] = "0",
        [DEBEZIUM_INTERVAL] = "0",
        [DEBEZIUM_ZONED_TIME] = "\"00:00:00Z\"",
        [DEBEZIUM_ZONED_TIMESTAMP] = "\"1970-01-01T00:00:00Z\"",
        [DEBEZIUM_HSTORE] = "\"{}\"",
    };
    static const char *const iso_default_values[] = {
        [DEBEZIUM_DATE] = "\"1970-01-01Z\"",
        [DEBEZIUM_TIME] = "\"00:00:00Z\"",
        [DEBEZIUM_TIMESTAMP] = "\"1970-01-01T00:00:00Z\"",
        [DEBEZIUM_INTERVAL] = "\"P0Y0M0DT0H0M0S\"",
    };

    if (!type->not_null)
        buf_add_text(out, "null");
    else if (type->is_array)
        buf_add_text(out, "[]");
    else if (type->in_iso)
        buf_add_text(out, iso_default_values[type->kind]);
    else if (type->kind < COUNT_OF(default_values) && default_values[type->kind])
        buf_add_text(out, default_values[type->kind]);
    else if (type->kind == DEBEZIUM_POINT)
        encode_point(converter, span_from_text("(0,0)"), out);
    else if (type->has_scale && converter->decimal_mode == DECIMAL_STRING)
        buf_printf(out, "\"%.*f\"", type->size > 0 ? type->size : 0, 0.0);
    else
        encode_scalar(converter, type, (struct value){"0", 1, VALUE_NUMBER, false}, out);
}
