/* Explains why a registry's compatibility rule refuses a schema. */
#ifndef PGCDC_KAFKA_AVRO_COMPATIBILITY_H
#define PGCDC_KAFKA_AVRO_COMPATIBILITY_H

#include "kafka/debezium/connect_type.h"

/*
 * Appends the column changes from `old_type` to `new_type` that violate `rule`, such as "BACKWARD".
 * The types are keys or envelopes.
 */
void avro_describe_violations(const struct connect_type *old_type,
                              const struct connect_type *new_type, const char *rule,
                              struct buf *out);

#endif
