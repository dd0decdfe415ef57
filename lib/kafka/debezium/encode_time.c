/* Encodes dates, times and intervals as Debezium does. The codecs do the calendar arithmetic. */
#include <stdlib.h>

#include "base/bytes.h"
#include "kafka/debezium/convert.h"
#include "types/text_put.h"

enum { GREGORIAN_CYCLE_YEARS = 400, GREGORIAN_CYCLE_DAYS = 146097, MAX_TIMESTAMP_LENGTH = 48 };

#define MICROS_PER_MONTH INT64_C(2629800000000) /* 30.4375 days */

/* Stores PostgreSQL's binary format of `text` in converter->bytes. */
static bool convert_to_binary(struct debezium_converter *converter,
                              const struct debezium_type *type, struct span text)
{
    converter->bytes.len = 0;
    return codec_json_to_binary(type->temporal_codec,
                                (struct value){text.data, (uint32_t)text.len, VALUE_NUMBER, false},
                                false, &converter->bytes);
}

/* A date or UTC timestamp of any year, in a form that the codecs accept. */
struct split_timestamp {
    int64_t year;                    /* 0 is 1 BC */
    char text[MAX_TIMESTAMP_LENGTH]; /* RFC 3339, with the equivalent year in 2000 to 2399 */
    size_t len;
};

static bool split_year(struct span text, struct split_timestamp *timestamp)
{
    const char *dash = memchr(text.data, '-', text.len);
    const char *end = text.data + text.len;

    if (!dash || dash == text.data || dash - text.data > 7 || text.len >= MAX_TIMESTAMP_LENGTH - 4)
        return false;
    timestamp->year = strtol(text.data, NULL, 10);
    if (end[-1] == 'C' && end - dash > 3) {
        timestamp->year = 1 - timestamp->year;
        end -= strlen(" BC");
    }
    if (end[-1] == 'Z')
        end--;
    else if (end - dash > 3 && end[-3] == '+')
        end -= strlen("+00");

    unsigned equivalent_year =
        2000 + (unsigned)((timestamp->year % GREGORIAN_CYCLE_YEARS + GREGORIAN_CYCLE_YEARS) %
                          GREGORIAN_CYCLE_YEARS);
    memcpy(put_two_digits(put_two_digits(timestamp->text, equivalent_year / 100),
                          equivalent_year % 100),
           dash, (size_t)(end - dash));
    timestamp->len = 4 + (size_t)(end - dash);
    if (timestamp->len > 10)
        timestamp->text[10] = 'T';
    return true;
}

static bool encode_infinity(const struct debezium_type *type, bool negative, struct buf *out)
{
    if (type->in_iso && type->kind != DEBEZIUM_INTERVAL)
        buf_printf(out, "\"%s\"", debezium_get_iso_infinity(type->kind, negative));
    else if (type->kind == DEBEZIUM_ZONED_TIMESTAMP || type->in_iso)
        buf_add_text(out, negative ? "\"-infinity\"" : "\"infinity\"");
    else if (type->kind == DEBEZIUM_DATE)
        buf_add_i64(out, negative ? MINUS_INFINITY_DAYS : INFINITY_DAYS);
    else if (type->kind == DEBEZIUM_TIMESTAMP && debezium_is_in_millis(type))
        buf_add_i64(out, negative ? MINUS_INFINITY_MILLIS : INFINITY_MILLIS);
    else
        buf_add_i64(out, negative ? INT64_MIN : INT64_MAX);
    return true;
}

/* Appends the days, or the units of `type`, since 1970. */
static bool encode_since_epoch(struct debezium_converter *converter,
                               const struct debezium_type *type,
                               const struct split_timestamp *timestamp, struct buf *out)
{
    int64_t cycles = (timestamp->year - 2000 -
                      (timestamp->year % GREGORIAN_CYCLE_YEARS + GREGORIAN_CYCLE_YEARS) %
                          GREGORIAN_CYCLE_YEARS) /
                     GREGORIAN_CYCLE_YEARS;
    int64_t days = cycles * GREGORIAN_CYCLE_DAYS + POSTGRES_EPOCH_UNIX_DAYS;
    int64_t unit = debezium_is_in_millis(type) ? 1000 : 1;
    int64_t count;

    if (!convert_to_binary(converter, type, (struct span){timestamp->text, timestamp->len}))
        return false;
    if (type->kind == DEBEZIUM_DATE)
        count = days + (int32_t)load_be32(converter->bytes.data);
    else if (__builtin_mul_overflow(days, MICROS_PER_DAY / unit, &count) ||
             __builtin_add_overflow(count, (int64_t)load_be64(converter->bytes.data) / unit,
                                    &count) ||
             (type->in_nanos && __builtin_mul_overflow(count, 1000, &count)))
        return false;
    buf_add_i64(out, count);
    return true;
}

/* Appends an ISO 8601 string that ends in Z. A timestamptz has its column's fractional digits. */
static bool encode_iso_timestamp(const struct debezium_type *type,
                                 const struct split_timestamp *timestamp, struct buf *out)
{
    size_t seconds_end = strlen(type->kind == DEBEZIUM_DATE ? "2000-01-01" : "2000-01-01T00:00:00");
    size_t fraction_length = type->in_iso ? 0 : (size_t)type->size;

    if (timestamp->len < seconds_end || strspn(timestamp->text, "0123456789-T:.") < timestamp->len)
        return false;
    buf_add_char(out, '"');
    if (timestamp->year < 0 || timestamp->year > 9999)
        buf_printf(out, "%+05" PRId64, timestamp->year);
    else
        buf_set_end(out, put_two_digits(
                             put_two_digits(buf_reserve(out, 4), (unsigned)timestamp->year / 100),
                             (unsigned)timestamp->year % 100));
    buf_add(out, timestamp->text + 4, timestamp->len - 4);
    for (size_t len = timestamp->len; fraction_length && len <= seconds_end + fraction_length;
         len++)
        buf_add_char(out, len == seconds_end ? '.' : '0');
    buf_add_text(out, "Z\"");
    return true;
}

/* Appends a timetz, such as 13:51:30.5+05:30, converted to UTC. */
static bool encode_zoned_time(struct debezium_converter *converter,
                              const struct debezium_type *type, struct span text, struct buf *out)
{
    size_t sign_index = 0;
    int64_t seconds = 0;
    char binary[8];

    while (sign_index < text.len && text.data[sign_index] != '+' && text.data[sign_index] != '-')
        sign_index++;
    if (sign_index == text.len ||
        !convert_to_binary(converter, type, (struct span){text.data, sign_index}))
        return false;
    for (size_t index = sign_index + 1; index < sign_index + 10; index += 3) {
        seconds *= 60;
        if (index + 2 <= text.len)
            seconds += (text.data[index] - '0') * 10 + text.data[index + 1] - '0';
    }

    int64_t micros = (int64_t)load_be64(converter->bytes.data) +
                     seconds * (text.data[sign_index] == '-' ? 1000000 : -1000000);
    store_be64(binary, (uint64_t)((micros % MICROS_PER_DAY + MICROS_PER_DAY) % MICROS_PER_DAY));
    codec_binary_to_json(type->temporal_codec, (struct span){binary, 8}, &(struct value_style){0},
                         out);
    out->len--;
    buf_add_text(out, "Z\"");
    return true;
}

/* Appends the binary interval in converter->bytes like P1Y2M3DT4H5M6.78S. */
static bool encode_iso_interval(const struct debezium_converter *converter, struct buf *out)
{
    const int64_t micros_per_minute = 60000000;
    const char *binary = converter->bytes.data;
    int64_t micros = (int64_t)load_be64(binary);
    int32_t months = (int32_t)load_be32(binary + 12);
    int64_t minutes = micros / micros_per_minute;
    int rest = (int)(micros % micros_per_minute);

    buf_printf(out, "\"P%dY%dM%dDT%" PRId64 "H%" PRId64 "M%s%d.%06d", months / 12, months % 12,
               (int32_t)load_be32(binary + 8), minutes / 60, minutes % 60, rest < 0 ? "-" : "",
               abs(rest) / 1000000, abs(rest) % 1000000);
    while (out->data[out->len - 1] == '0')
        out->len--;
    out->len -= out->data[out->len - 1] == '.';
    buf_add_text(out, "S\"");
    return true;
}

static void encode_time(const struct debezium_converter *converter,
                        const struct debezium_type *type, struct buf *out)
{
    uint64_t micros = load_be64(converter->bytes.data);

    if (type->in_iso) {
        codec_binary_to_json(type->temporal_codec, buf_get_span(&converter->bytes),
                             &(struct value_style){0}, out);
        out->len--;
        buf_add_text(out, "Z\"");
    } else {
        buf_add_u64(out, type->in_nanos                ? micros * 1000
                         : debezium_is_in_millis(type) ? micros / 1000
                                                       : micros);
    }
}

static bool encode_interval(struct debezium_converter *converter, struct buf *out)
{
    const char *binary = converter->bytes.data;
    int64_t days;
    int64_t months;
    int64_t micros;

    if (__builtin_mul_overflow((int32_t)load_be32(binary + 8), MICROS_PER_DAY, &days) ||
        __builtin_mul_overflow((int32_t)load_be32(binary + 12), MICROS_PER_MONTH, &months) ||
        __builtin_add_overflow(days, months, &micros) ||
        __builtin_add_overflow(micros, (int64_t)load_be64(binary), &micros))
        return false;
    buf_add_i64(out, micros);
    return true;
}

bool debezium_encode_temporal(struct debezium_converter *converter,
                              const struct debezium_type *type, struct span text, struct buf *out)
{
    struct split_timestamp timestamp = {0};

    if (span_equals_text(text, "infinity") || span_equals_text(text, "-infinity"))
        return encode_infinity(type, *text.data == '-', out);
    switch (type->kind) {
    case DEBEZIUM_TIME:
        if (!convert_to_binary(converter, type, text))
            return false;
        encode_time(converter, type, out);
        return true;
    case DEBEZIUM_ZONED_TIME:
        return encode_zoned_time(converter, type, text, out);
    case DEBEZIUM_INTERVAL:
        return convert_to_binary(converter, type, text) &&
               (type->in_iso ? encode_iso_interval(converter, out)
                             : encode_interval(converter, out));
    case DEBEZIUM_ZONED_TIMESTAMP:
        return split_year(text, &timestamp) && encode_iso_timestamp(type, &timestamp, out);
    default:
        return split_year(text, &timestamp) &&
               (type->in_iso ? encode_iso_timestamp(type, &timestamp, out)
                             : encode_since_epoch(converter, type, &timestamp, out));
    }
}
