/* Decodes Avro's binary encoding to JSON. Every value takes at least one byte of the input. */
#include <math.h>
#include <stdlib.h>

#include "base/units.h"
#include "kafka/avro/binary.h"
#include "types/text.h"

/* Field names are repeated for each array element, so the input's size does not limit the JSON. */
#define MAX_JSON_SIZE ((size_t)1024 * MIB)

static bool consume_long(struct span *input, int64_t *number)
{
    uint64_t encoded;
    bool ok = span_consume_varint(input, &encoded);

    *number = zigzag_decode(encoded);
    return ok;
}

static bool consume_fixed(struct span *input, uint64_t size, struct span *bytes)
{
    if (size > input->len)
        return false;
    *bytes = (struct span){input->data, (size_t)size};
    *input = (struct span){input->data + size, input->len - (size_t)size};
    return true;
}

static bool consume_bytes(struct span *input, struct span *bytes)
{
    int64_t size;

    return consume_long(input, &size) && consume_fixed(input, (uint64_t)size, bytes);
}

static bool decode_string(struct span *input, struct buf *out)
{
    struct span text;

    if (!consume_bytes(input, &text) || !text_is_utf8(text))
        return false;
    text_quote(out, text);
    return true;
}

/* Appends the number with the fewest digits, from 6 or 15 on, that round-trip. */
static bool decode_floating_point(struct span *input, bool is_float, struct buf *out)
{
    struct span bytes;
    double number;
    char text[32];

    if (!consume_fixed(input, is_float ? sizeof(float) : sizeof(double), &bytes))
        return false;
    if (is_float) {
        float single;

        memcpy(&single, &(uint32_t){load_le32(bytes.data)}, sizeof single);
        number = single;
    } else {
        memcpy(&number, &(uint64_t){load_le64(bytes.data)}, sizeof number);
    }
    if (!isfinite(number)) {
        buf_printf(out, "\"%s\"", isnan(number) ? "NaN" : number < 0 ? "-Infinity" : "Infinity");
        return true;
    }
    for (int digits = is_float ? 6 : 15; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, number);
        if ((is_float ? strtof(text, NULL) : strtod(text, NULL)) == number)
            break;
    }
    buf_add_text(out, text);
    return true;
}

static bool decode_value(const struct connect_type *type, struct span *input, struct buf *out);

/* Decodes the blocks of an array or a map. */
static bool decode_blocks(const struct connect_type *type, struct span *input, struct buf *out)
{
    bool is_map = type->kind == CONNECT_MAP;
    bool is_first = true;
    int64_t count;

    buf_add_char(out, is_map ? '{' : '[');
    while (consume_long(input, &count)) {
        if (!count) {
            buf_add_char(out, is_map ? '}' : ']');
            return true;
        }
        /* A negative count is followed by the block's size in bytes. */
        if (count < 0 && !consume_long(input, &(int64_t){0}))
            return false;
        for (; count; count += count < 0 ? 1 : -1, is_first = false) {
            buf_add_text(out, is_first ? "" : ",");
            if (is_map && !decode_string(input, out))
                return false;
            buf_add_text(out, is_map ? ":" : "");
            if (out->len > MAX_JSON_SIZE || !decode_value(type->children, input, out))
                return false;
        }
    }
    return false;
}

static bool decode_record(const struct connect_type *type, struct span *input, struct buf *out)
{
    for (size_t i = 0; i < type->child_count; i++) {
        buf_add_char(out, i ? ',' : '{');
        text_quote(out, span_from_text(type->children[i].field));
        buf_add_char(out, ':');
        if (!decode_value(&type->children[i], input, out))
            return false;
    }
    buf_add_char(out, '}');
    return true;
}

static bool decode_value(const struct connect_type *type, struct span *input, struct buf *out)
{
    struct span bytes;
    int64_t number;

    if (type->is_optional) {
        if (!consume_long(input, &number) || (number != 0 && number != 1))
            return false;
        if (number == type->is_null_last) {
            buf_add_text(out, "null");
            return true;
        }
    }
    switch (type->kind) {
    case CONNECT_BOOLEAN:
        if (!consume_fixed(input, 1, &bytes) || (unsigned char)*bytes.data > 1)
            return false;
        buf_add_text(out, *bytes.data ? "true" : "false");
        return true;
    case CONNECT_FLOAT:
    case CONNECT_DOUBLE:
        return decode_floating_point(input, type->kind == CONNECT_FLOAT, out);
    case CONNECT_STRING:
        return decode_string(input, out);
    case CONNECT_BYTES:
        if (!consume_bytes(input, &bytes))
            return false;
        buf_add_char(out, '"');
        text_add_base64(out, bytes);
        buf_add_char(out, '"');
        return true;
    case CONNECT_ARRAY:
    case CONNECT_MAP:
        return decode_blocks(type, input, out);
    case CONNECT_STRUCT:
        return decode_record(type, input, out);
    default:
        if (!consume_long(input, &number))
            return false;
        buf_add_i64(out, number);
        return true;
    }
}

bool avro_decode_to_json(const struct connect_type *type, struct span bytes, struct buf *out)
{
    return decode_value(type, &bytes, out) && !bytes.len && out->len <= MAX_JSON_SIZE;
}
