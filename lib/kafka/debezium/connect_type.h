/* A Kafka Connect schema as a tree, from which the JSON wrapper and Avro schemas are derived. */
#ifndef PGCDC_KAFKA_DEBEZIUM_CONNECT_TYPE_H
#define PGCDC_KAFKA_DEBEZIUM_CONNECT_TYPE_H

#include "base/arena.h"

#define CONNECT_DATA "org.apache.kafka.connect.data."

enum connect_kind {
    CONNECT_BOOLEAN,
    CONNECT_INT16,
    CONNECT_INT32,
    CONNECT_INT64,
    CONNECT_FLOAT,
    CONNECT_DOUBLE,
    CONNECT_STRING,
    CONNECT_BYTES,
    CONNECT_ARRAY,
    CONNECT_MAP, /* with string keys */
    CONNECT_STRUCT,
};

/* All members are borrowed, and any pointer may be NULL. */
struct connect_type {
    const char *field; /* its name in the parent struct */
    enum connect_kind kind;
    bool is_optional;
    bool is_null_last; /* its Avro union is [T, "null"] */
    const char *name;  /* logical name */
    int version;       /* 0 for none */
    const char *doc;
    const char *parameters;   /* a JSON object */
    const char *default_json; /* as JsonConverter writes the value */
    int scale;                /* of a Decimal */
    int precision;            /* of a Decimal; 0 if not declared */
    /* The fields of a struct, or the one element type of an array or map. */
    const struct connect_type *children;
    size_t child_count;
};

/* Appends `type` as JsonConverter writes it with schemas.enable=true. */
void connect_type_write_json(const struct connect_type *type, struct buf *out);
/* Returns the field `name` of the struct `type`, or NULL. Accepts a NULL `type`. */
const struct connect_type *connect_type_find_field(const struct connect_type *type,
                                                   const char *name);
/* Returns true if every value has the same Avro bytes and the same meaning in both types. */
bool connect_type_has_same_encoding(const struct connect_type *a, const struct connect_type *b);
/* Returns the "parameters" of a Decimal, allocated in `arena`. */
const char *connect_type_format_decimal_parameters(const struct connect_type *type,
                                                   struct arena *arena);
/* Returns a NUL-terminated copy of `text` in `arena`, and releases `text`. */
const char *connect_move_text_to_arena(struct buf *text, struct arena *arena);

#endif
