/* Converts between Connect schemas and Avro schemas, as Kafka Connect's Avro converters do. */
#ifndef PGCDC_KAFKA_AVRO_SCHEMA_H
#define PGCDC_KAFKA_AVRO_SCHEMA_H

#include "base/error.h"
#include "kafka/debezium/connect_type.h"

/* Appends the Avro schema of `type`, whose names must be valid in Avro. */
void avro_schema_write(const struct connect_type *type, struct buf *out);
/*
 * Parses an Avro schema into `type`, with members in `arena`. Fails on what no converter writes for
 * Debezium: enums, fixed types, recursion, empty records, and unions other than a type and null.
 */
bool avro_schema_parse(struct connect_type *type, struct span text, struct arena *arena,
                       struct error *err);

#endif
