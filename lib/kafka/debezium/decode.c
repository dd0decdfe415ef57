/* Decodes Debezium's values to the line format. Plain text and plain numbers, which its other modes
 * write, are copied, and the target validates them. */
#include <stdlib.h>

#include "base/bytes.h"
#include "base/units.h"
#include "kafka/debezium/convert.h"
#include "types/decimal.h"
#include "types/text.h"

static bool copy_value(struct value value, struct buf *out)
{
    buf_add_span(out, value_json(value));
    return true;
}

static bool append_string(struct span text, struct buf *out)
{
    text_quote(out, text);
    return true;
}

/* Returns false if the column's encoding is unconfirmed and the value `is_ambiguous`. */
static bool confirm_encoding(struct debezium_converter *converter, bool is_ambiguous)
{
    converter->is_ambiguous = converter->is_unconfirmed && is_ambiguous;
    converter->is_unconfirmed = converter->is_ambiguous;
    return !converter->is_ambiguous;
}

static bool has_only_characters(struct span text, const char *alphabet)
{
    for (size_t i = 0; i < text.len; i++)
        if (!text.data[i] || !strchr(alphabet, text.data[i]))
            return false;
    return true;
}

/* Decodes the base64 string `value` into converter->bytes. */
static bool decode_base64(struct debezium_converter *converter, struct value value)
{
    converter->bytes.len = 0;
    return value.kind == VALUE_STRING &&
           text_decode_base64(&converter->bytes, value_text(value, &converter->text));
}

static bool decode_unscaled_decimal(struct debezium_converter *converter, struct value value,
                                    int64_t scale, struct buf *out)
{
    buf_add_char(out, '"');
    if (!decode_base64(converter, value) ||
        !decimal_from_bytes(buf_get_span(&converter->bytes), scale, out))
        return false;
    buf_add_char(out, '"');
    return true;
}

static bool decode_decimal(struct debezium_converter *converter, const struct debezium_type *type,
                           struct value value, struct buf *out)
{
    struct span text = value_text(value, &converter->text);
    int64_t scale;

    if (value.kind == VALUE_OBJECT)
        return debezium_scan_object(converter, value) &&
               parse_i64(value_json(fields_get(&converter->members, "scale")), &scale) &&
               decode_unscaled_decimal(converter, fields_get(&converter->members, "value"), scale,
                                       out);
    if (span_equals_text(text, "NAN") || span_equals_text(text, "NaN"))
        return append_string(span_from_text("NaN"), out);
    if (span_equals_text(text, "POSITIVE_INFINITY") || span_equals_text(text, "NEGATIVE_INFINITY"))
        return append_string(span_from_text(*text.data == 'P' ? "Infinity" : "-Infinity"), out);

    /* Bare digits may be base64, so a column that can have them needs --decimal. */
    bool is_plain = value.kind == VALUE_NUMBER || converter->decimal_mode > DECIMAL_PRECISE ||
                    (text_is_number(text) && memchr(text.data, '.', text.len));
    if (is_plain || span_equals_text(text, "Infinity") || span_equals_text(text, "-Infinity"))
        return append_string(text, out);
    return type->has_scale &&
           confirm_encoding(converter, has_only_characters(text, "-0123456789")) &&
           decode_unscaled_decimal(converter, value, type->size, out);
}

/* Decodes URL-safe base64 into converter->bytes. */
static bool decode_url_base64(struct debezium_converter *converter, struct span text)
{
    converter->array.len = converter->bytes.len = 0;
    for (size_t i = 0; i < text.len; i++)
        buf_add_char(&converter->array, text.data[i] == '-'   ? '+'
                                        : text.data[i] == '_' ? '/'
                                                              : text.data[i]);
    return text_decode_base64(&converter->bytes, buf_get_span(&converter->array));
}

static bool decode_bytes(struct debezium_converter *converter, const struct debezium_type *type,
                         struct value value, struct buf *out)
{
    if (value.kind != VALUE_STRING)
        return false;

    struct span text = value_text(value, &converter->text);
    bool is_hex = (type->in_hex || converter->is_unconfirmed) && text.len % 2 == 0 &&
                  has_only_characters(text, "0123456789abcdef");
    buf_add_text(out, "\"\\\\x");
    if (type->in_hex) {
        if (!is_hex)
            return false;
        buf_add_span(out, text);
    } else {
        if ((text.len && !confirm_encoding(converter, is_hex)) ||
            !(type->in_url_base64 ? decode_url_base64(converter, text)
                                  : decode_base64(converter, value)))
            return false;
        text_add_hex(out, buf_get_span(&converter->bytes));
    }
    buf_add_char(out, '"');
    return true;
}

/* Decodes a bit string. Debezium omits the length, so a bit varying loses its leading zeros. */
static bool decode_bits(struct debezium_converter *converter, const struct debezium_type *type,
                        struct value value, struct buf *out)
{
    if (value.kind == VALUE_BOOL)
        return append_string(span_from_text(*value.data == 't' ? "1" : "0"), out);
    if (!decode_base64(converter, value))
        return false;

    const unsigned char *bytes = (const unsigned char *)converter->bytes.data;
    size_t count = converter->bytes.len * 8;
    while (count && !(bytes[(count - 1) / 8] >> (count - 1) % 8 & 1))
        count--;
    buf_add_char(out, '"');
    for (size_t bit = count; !type->is_varying && bit < (size_t)type->size; bit++)
        buf_add_char(out, '0');
    while (count--)
        buf_add_char(out, bytes[count / 8] >> count % 8 & 1 ? '1' : '0');
    buf_add_char(out, '"');
    return true;
}

static bool decode_point(struct debezium_converter *converter, struct value value, struct buf *out)
{
    if (!debezium_scan_object(converter, value))
        return copy_value(value, out);
    for (const char *axis = "x\0y\0"; *axis; axis += 2) {
        buf_add_text(out, *axis == 'x' ? "\"(" : ",");
        text_escape(out, value_text(fields_get(&converter->members, axis), &converter->text));
    }
    buf_add_text(out, ")\"");
    return true;
}

static void append_hstore_string(struct debezium_converter *converter, struct value value)
{
    struct span text = value_text(value, &converter->text);

    buf_add_char(&converter->bytes, '"');
    for (size_t i = 0; i < text.len; i++) {
        if (text.data[i] == '"' || text.data[i] == '\\')
            buf_add_char(&converter->bytes, '\\');
        buf_add_char(&converter->bytes, text.data[i]);
    }
    buf_add_char(&converter->bytes, '"');
}

static bool decode_hstore(struct debezium_converter *converter, struct value value, struct buf *out)
{
    struct span json = value_text(value, &converter->array);

    if (!debezium_scan_object(converter,
                              (struct value){json.data, (uint32_t)json.len, VALUE_OBJECT, false}))
        return false;
    converter->bytes.len = 0;
    for (size_t i = 0; i < converter->members.count; i++) {
        buf_add_text(&converter->bytes, i ? ", " : "");
        append_hstore_string(converter, converter->members.items[i].name);
        buf_add_text(&converter->bytes, "=>");
        if (value_is_set(converter->members.items[i].value))
            append_hstore_string(converter, converter->members.items[i].value);
        else
            buf_add_text(&converter->bytes, "NULL");
    }
    return append_string(buf_get_span(&converter->bytes), out);
}

static int get_infinity_sign(const struct debezium_type *type, int64_t number)
{
    if (type->kind == DEBEZIUM_DATE)
        return (number == INFINITY_DAYS) - (number == MINUS_INFINITY_DAYS);
    return (number == INT64_MAX || number == INFINITY_MILLIS) -
           (number == INT64_MIN || number == MINUS_INFINITY_MILLIS);
}

/*
 * Returns true if `number` is plausible in the column's assumed unit, and in no other. For a
 * timestamp those are the years 1653 to 2286, and 9999. Microseconds within 8 years of 1970 could
 * be milliseconds up to the year 9999.
 */
static bool has_evident_unit(const struct debezium_type *type, int64_t number)
{
    const int64_t max_plausible_ms = INT64_C(10000000000000);
    const int64_t year_9999_ms = INT64_C(253370764800000);
    const int64_t year_10000_ms = INT64_C(253402300800000);
    const int64_t ms_per_day = MICROS_PER_DAY / 1000;
    int64_t ms = debezium_is_in_millis(type) ? number : number / 1000;

    if (type->kind == DEBEZIUM_TIME)
        return ms <= ms_per_day && (debezium_is_in_millis(type) || number > ms_per_day);
    if (!debezium_is_in_millis(type) && number > -year_10000_ms && number < year_10000_ms)
        return false;
    return (ms > -max_plausible_ms && ms < max_plausible_ms) ||
           (ms >= year_9999_ms && ms < year_10000_ms);
}

static bool decode_since_epoch(struct debezium_converter *converter,
                               const struct debezium_type *type, int64_t number, struct buf *out)
{
    bool is_timestamp = type->kind == DEBEZIUM_TIMESTAMP || type->kind == DEBEZIUM_ZONED_TIMESTAMP;

    if (get_infinity_sign(type, number))
        return append_string(
            span_from_text(get_infinity_sign(type, number) > 0 ? "infinity" : "-infinity"), out);
    if (number && (is_timestamp || type->kind == DEBEZIUM_TIME) && converter->is_unconfirmed &&
        !confirm_encoding(converter, !has_evident_unit(type, number)))
        return false;
    converter->bytes.len = 0;
    if (type->kind == DEBEZIUM_DATE) {
        if (number < INT32_MIN + POSTGRES_EPOCH_UNIX_DAYS || number > INT32_MAX)
            return false;
        buf_add_be32(&converter->bytes, (uint32_t)(number - POSTGRES_EPOCH_UNIX_DAYS));
    } else {
        number /= type->in_nanos ? 1000 : 1;
        if ((type->kind != DEBEZIUM_INTERVAL && debezium_is_in_millis(type) &&
             __builtin_mul_overflow(number, 1000, &number)) ||
            (is_timestamp &&
             __builtin_sub_overflow(number, POSTGRES_EPOCH_UNIX_DAYS * MICROS_PER_DAY, &number)))
            return false;
        buf_add_be64(&converter->bytes, (uint64_t)number);
        if (type->kind == DEBEZIUM_INTERVAL)
            buf_add_be64(&converter->bytes, 0);
    }
    return codec_binary_to_json(type->temporal_codec, buf_get_span(&converter->bytes),
                                &(struct value_style){0}, out);
}

/* Copies an ISO 8601 value, and rewrites a signed year, which PostgreSQL does not parse. */
static bool decode_iso_timestamp(struct debezium_converter *converter, enum debezium_kind kind,
                                 struct value value, struct buf *out)
{
    struct span text = value_text(value, &converter->text);
    const char *dash = text.len > 5 ? memchr(text.data + 1, '-', text.len - 1) : NULL;
    int64_t year;

    if (dash && span_equals_text(text, debezium_get_iso_infinity(kind, *text.data == '-')))
        return append_string(span_from_text(*text.data == '-' ? "-infinity" : "infinity"), out);
    if (!dash ||
        !parse_i64((struct span){text.data + (*text.data == '+'),
                                 (size_t)(dash - text.data) - (*text.data == '+')},
                   &year) ||
        (year > 0 && *text.data != '+'))
        return copy_value(value, out);
    buf_printf(out, "\"%04" PRIu64, year > 0 ? (uint64_t)year : 1 - (uint64_t)year);
    text_escape(out, (struct span){dash, text.len - (size_t)(dash - text.data)});
    buf_add_text(out, year > 0 ? "\"" : " BC\"");
    return true;
}

static bool decode_scalar(struct debezium_converter *converter, const struct debezium_type *type,
                          struct value value, struct buf *out)
{
    int64_t count;

    switch (type->kind) {
    case DEBEZIUM_DECIMAL:
    case DEBEZIUM_MONEY:
        return decode_decimal(converter, type, value, out);
    case DEBEZIUM_BYTES:
        return decode_bytes(converter, type, value, out);
    case DEBEZIUM_BITS:
        return decode_bits(converter, type, value, out);
    case DEBEZIUM_POINT:
        return decode_point(converter, value, out);
    case DEBEZIUM_HSTORE:
        return decode_hstore(converter, value, out);
    case DEBEZIUM_DATE:
    case DEBEZIUM_TIME:
    case DEBEZIUM_TIMESTAMP:
    case DEBEZIUM_ZONED_TIMESTAMP:
    case DEBEZIUM_INTERVAL:
        if (value.kind == VALUE_STRING)
            return decode_iso_timestamp(converter, type->kind, value, out);
        return parse_i64(value_json(value), &count) &&
               decode_since_epoch(converter, type, count, out);
    default:
        return value.kind == VALUE_OBJECT ? append_string(value_json(value), out)
                                          : copy_value(value, out);
    }
}

bool debezium_decode_value(struct debezium_converter *converter, const struct debezium_type *type,
                           struct value value, struct buf *out)
{
    if (value.kind == VALUE_NULL || (value.kind == VALUE_ARRAY && !type->is_array))
        return copy_value(value, out);
    if (value.kind == VALUE_ARRAY)
        return debezium_convert_array(converter, type, value, decode_scalar, out);
    return decode_scalar(converter, type, value, out);
}
