/* Avro's binary encoding, converted from and to the JSON that Kafka's JsonConverter writes. */
#ifndef PGCDC_KAFKA_AVRO_BINARY_H
#define PGCDC_KAFKA_AVRO_BINARY_H

#include "base/bytes.h"
#include "format/scanner.h"
#include "kafka/debezium/connect_type.h"

/* Confluent's wire format begins with a zero byte and a big-endian schema id. */
enum { AVRO_WIRE_HEADER_SIZE = 5 };

/* Scratch space for encoding. Starts zeroed. */
struct avro_encoder {
    struct buf text;
    struct buf bytes;
    struct fields levels[3]; /* one for each level of nesting in Debezium's types */
};

/* Appends an int or a long, which is also how a union index or a length is encoded. */
static inline void avro_add_long(struct buf *out, int64_t number)
{
    buf_add_varint(out, zigzag_encode(number));
}

/* Appends a string or bytes. */
static inline void avro_add_bytes(struct buf *out, struct span bytes)
{
    avro_add_long(out, (int64_t)bytes.len);
    buf_add_span(out, bytes);
}

/* Appends the union index of `type`, if it is optional. Returns false for a required null. */
static inline bool avro_add_union_index(struct buf *out, const struct connect_type *type,
                                        bool is_null)
{
    if (type->is_optional)
        avro_add_long(out, is_null == type->is_null_last);
    return type->is_optional || !is_null;
}

/* Appends `value` as `type`. Returns false, with `out` in any state, if it has another type. */
bool avro_encode_json(struct avro_encoder *encoder, const struct connect_type *type,
                      struct value value, struct buf *out);
/* Frees the buffers of `encoder`. */
void avro_encoder_release(struct avro_encoder *encoder);

/* Appends the JSON of `bytes`. Returns false unless they are exactly one value of `type`. */
bool avro_decode_to_json(const struct connect_type *type, struct span bytes, struct buf *out);

#endif
