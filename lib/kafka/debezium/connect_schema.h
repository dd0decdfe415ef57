/* The Kafka Connect schema that JsonConverter includes with schemas.enable=true. */
#ifndef PGCDC_KAFKA_DEBEZIUM_CONNECT_SCHEMA_H
#define PGCDC_KAFKA_DEBEZIUM_CONNECT_SCHEMA_H

#include "base/arena.h"
#include "base/error.h"

enum { CONNECT_MAX_DECIMAL_PRECISION = 1000 };

/* One column. For an array, the last four members describe the elements. */
struct connect_field {
    const char *name;
    bool is_array;
    const char *type;         /* such as "int32"; or NULL */
    const char *logical_name; /* such as "io.debezium.time.Date"; or NULL */
    int64_t precision;        /* of a Decimal; CONNECT_MAX_DECIMAL_PRECISION if not declared */
    int64_t scale;
};

struct connect_schema {
    struct connect_field *fields;
    size_t field_count;
};

/* Parses the columns in the schema of a key or of an envelope. The result is allocated in `arena`.
 */
bool connect_schema_parse(struct connect_schema *schema, struct span text, bool is_key,
                          struct arena *arena, struct error *err);

#endif
