/* Encodes JSON values in Avro's binary encoding. */
#include <stdlib.h>

#include "base/units.h"
#include "kafka/avro/binary.h"
#include "types/text.h"

void avro_encoder_release(struct avro_encoder *encoder)
{
    buf_release(&encoder->text);
    buf_release(&encoder->bytes);
    for (size_t i = 0; i < COUNT_OF(encoder->levels); i++)
        fields_release(&encoder->levels[i]);
}

/* Parsing cannot overrun, since a quote, a delimiter or a NUL follows `text`. */
static bool encode_floating_point(enum connect_kind kind, struct span text, struct buf *out)
{
    char *end;

    if (kind == CONNECT_FLOAT) {
        float number = strtof(text.data, &end);
        uint32_t bits;

        memcpy(&bits, &number, sizeof bits);
        buf_add_le32(out, bits);
    } else {
        double number = strtod(text.data, &end);
        uint64_t bits;

        memcpy(&bits, &number, sizeof bits);
        buf_add_le64(out, bits);
    }
    return text.len && end == text.data + text.len;
}

static bool encode_scalar(struct avro_encoder *encoder, enum connect_kind kind, struct value value,
                          struct buf *out)
{
    struct span text = value_text(value, &encoder->text);
    int64_t number;

    switch (kind) {
    case CONNECT_BOOLEAN:
        buf_add_char(out, (char)(text.len && *text.data == 't'));
        return value.kind == VALUE_BOOL;
    case CONNECT_FLOAT:
    case CONNECT_DOUBLE:
        return !value.escaped && encode_floating_point(kind, text, out);
    case CONNECT_STRING:
        avro_add_bytes(out, text);
        return true;
    case CONNECT_BYTES:
        encoder->bytes.len = 0;
        if (!text_decode_base64(&encoder->bytes, text))
            return false;
        avro_add_bytes(out, buf_get_span(&encoder->bytes));
        return true;
    default:
        if (!parse_i64(text, &number))
            return false;
        avro_add_long(out, number);
        return kind == CONNECT_INT64 || number == (int32_t)number;
    }
}

static bool encode_at_level(struct avro_encoder *encoder, const struct connect_type *type,
                            struct value value, size_t level, struct buf *out)
{
    if (!value_is_set(value))
        return avro_add_union_index(out, type, true);
    avro_add_union_index(out, type, false);
    if (type->kind < CONNECT_ARRAY)
        return encode_scalar(encoder, type->kind, value, out);
    if (level == COUNT_OF(encoder->levels))
        return false;

    struct fields *members = &encoder->levels[level];
    struct error ignored = {0};
    bool is_array = type->kind == CONNECT_ARRAY;
    bool ok = value.kind == (is_array ? VALUE_ARRAY : VALUE_OBJECT) &&
              fields_scan(members, value_json(value), &ignored) &&
              (is_array || members->count == type->child_count);

    error_clear(&ignored);
    if (ok && is_array && members->count)
        avro_add_long(out, (int64_t)members->count);
    for (size_t i = 0; ok && i < members->count; i++)
        ok = encode_at_level(encoder, &type->children[is_array ? 0 : i], members->items[i].value,
                             level + 1, out);
    if (is_array)
        avro_add_long(out, 0);
    return ok;
}

bool avro_encode_json(struct avro_encoder *encoder, const struct connect_type *type,
                      struct value value, struct buf *out)
{
    return encode_at_level(encoder, type, value, 0, out);
}
