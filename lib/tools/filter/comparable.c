#include "tools/filter/comparable.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

#include "base/bytes.h"
#include "base/units.h"
#include "tools/filter/alphabet.h"
#include "tools/filter/instant.h"
#include "types/type_oid.h"

enum { MAX_EXPONENT = 1000, UUID_DIGITS = 32 };

void comparable_memory_release(struct comparable_memory *memory)
{
    arena_release(&memory->arena);
    buf_release(&memory->scratch);
}

static bool parse_bool(struct span text, int64_t *number)
{
    static const char *const WORDS[] = {"false", "true", "f",  "t", "no",
                                        "yes",   "off",  "on", "0", "1"};

    for (size_t i = 0; i < COUNT_OF(WORDS); i++) {
        if (text.len == strlen(WORDS[i]) && strncasecmp(text.data, WORDS[i], text.len) == 0) {
            *number = (int64_t)(i % 2);
            return true;
        }
    }
    return false;
}

/* Appends `mantissa` with its decimal point moved to the right by `exponent` digits. */
static void move_decimal_point(struct span mantissa, int64_t exponent, struct buf *out)
{
    size_t sign_length = mantissa.data[0] == '-';
    const char *point = memchr(mantissa.data, '.', mantissa.len);
    int64_t digits_before_point =
        (point ? point - mantissa.data : (int64_t)mantissa.len) - (int64_t)sign_length + exponent;

    buf_add(out, mantissa.data, sign_length);
    if (digits_before_point < 0)
        buf_printf(out, ".%0*d", (int)-digits_before_point, 0);
    for (size_t i = sign_length; i < mantissa.len; i++) {
        if (mantissa.data + i == point)
            continue;
        if (digits_before_point-- == 0)
            buf_add_char(out, '.');
        buf_add_char(out, mantissa.data[i]);
    }
    if (digits_before_point > 0)
        buf_printf(out, "%0*d", (int)digits_before_point, 0);
}

static bool parse_decimal(struct partition_value *value, struct span text,
                          struct comparable_memory *memory)
{
    static const struct column NUMERIC_COLUMN = {.base_oid = OID_NUMERIC};
    size_t mantissa_length = 0;
    int64_t exponent;

    while (mantissa_length < text.len && (text.data[mantissa_length] | ' ') != 'e')
        mantissa_length++;
    if (mantissa_length && mantissa_length + 1 < text.len) {
        size_t start = mantissa_length + 1 + (text.data[mantissa_length + 1] == '+');

        if (!parse_i64((struct span){text.data + start, text.len - start}, &exponent) ||
            exponent < -MAX_EXPONENT || exponent > MAX_EXPONENT)
            return false;
        move_decimal_point((struct span){text.data, mantissa_length}, exponent, &memory->scratch);
        text = buf_get_span(&memory->scratch);
    }
    return text.len &&
           partition_value_from_json(
               value, &NUMERIC_COLUMN,
               (struct value){text.data, (uint32_t)text.len, VALUE_NUMBER, false}, &memory->arena);
}

/* Stores an integer with the order of the floats. NaN is the largest, and -0 equals 0. */
static bool parse_float(struct span text, bool is_single, struct buf *scratch, int64_t *number)
{
    char *end;

    buf_add_span(scratch, text);

    const char *start = buf_get_text(scratch);
    double parsed = is_single ? strtof(start, &end) : strtod(start, &end);

    memcpy(number, &parsed, sizeof *number);
    if (isnan(parsed))
        *number = INT64_MAX;
    else if (*number < 0)
        *number = -(*number & INT64_MAX);
    return text.len && end == start + text.len;
}

static bool parse_time(struct partition_value *value, enum type_class type, struct span text,
                       struct buf *bytes)
{
    struct instant instant;

    /* PostgreSQL would silently ignore the parts that the type cannot hold. */
    if (!instant_parse(text, &instant) || (instant.has_zone && type != TYPE_TIMESTAMPTZ) ||
        (instant.micros && type == TYPE_DATE))
        return false;
    value->number = instant.days;
    buf_add_be64(bytes, (uint64_t)instant.micros);
    return true;
}

static bool parse_uuid(struct span text, struct buf *bytes)
{
    for (size_t i = 0; i < text.len; i++) {
        if (isxdigit((unsigned char)text.data[i]))
            buf_add_char(bytes, (char)tolower((unsigned char)text.data[i]));
        else if (text.data[i] != '-')
            return false;
    }
    return bytes->len == UUID_DIGITS;
}

static bool find_label(struct text_list labels, struct span text, int64_t *number)
{
    for (*number = 0; (size_t)*number < labels.count; ++*number)
        if (labels.items[*number] && span_equals_text(text, labels.items[*number]))
            return true;
    return false;
}

bool comparable_parse(struct partition_value *value, struct comparable_type type, struct span text,
                      struct comparable_memory *memory)
{
    struct buf *bytes = &memory->scratch;
    bool ok = true;

    *value = (struct partition_value){.kind = PARTITION_DATUM};
    bytes->len = 0;
    switch (type.type) {
    case TYPE_BOOL:
        return parse_bool(text, &value->number);
    case TYPE_DECIMAL:
        return parse_decimal(value, text, memory);
    case TYPE_FLOAT4:
    case TYPE_FLOAT8:
        return parse_float(text, type.type == TYPE_FLOAT4, bytes, &value->number);
    case TYPE_ENUM:
        return find_label(type.enum_type->labels, text, &value->number);
    case TYPE_DATE:
    case TYPE_TIMESTAMP:
    case TYPE_TIMESTAMPTZ:
        ok = parse_time(value, type.type, text, bytes);
        text = buf_get_span(bytes);
        break;
    case TYPE_UUID:
        ok = parse_uuid(text, bytes);
        text = buf_get_span(bytes);
        break;
    case TYPE_CITEXT:
        alphabet_fold_case(text, bytes);
        text = buf_get_span(bytes);
        break;
    default:
        while (type.type == TYPE_PADDED_TEXT && text.len && text.data[text.len - 1] == ' ')
            text.len--;
    }
    if (text.len)
        value->bytes = arena_copy(&memory->arena, text);
    return ok;
}
