/* The Kafka Connect schemas that Debezium gives its keys and values. */
#ifndef PGCDC_KAFKA_DEBEZIUM_RECORD_TYPES_H
#define PGCDC_KAFKA_DEBEZIUM_RECORD_TYPES_H

#include "kafka/debezium/connect_type.h"
#include "kafka/debezium/envelope_writer.h"

enum auxiliary_kind {
    AUXILIARY_HEARTBEAT,
    AUXILIARY_TRANSACTION,
    AUXILIARY_MESSAGE,
    AUXILIARY_KIND_COUNT,
};

/* The schemas of one topic's records. Starts zeroed. */
struct record_types {
    struct connect_type key; /* has no children if the table has no key */
    struct connect_type value;
    struct connect_type *columns; /* the fields of `before` and `after`; NULL without a table */
    struct arena arena;
};

/*
 * Replaces `types` by those of a table. `is_optional` has a flag for each column. `for_avro`
 * selects Avro's names, and gives a required column the value of older rows as its default.
 */
void record_types_build_for_table(struct record_types *types, const struct envelope_layout *layout,
                                  struct debezium_converter *converter, const char *topic,
                                  const bool *is_optional, bool for_avro);
/* Replaces `types` by those of the records of `kind`. */
void record_types_build_auxiliary(struct record_types *types, enum auxiliary_kind kind,
                                  const struct debezium_modes *modes);
/* Frees the members of `types`. */
void record_types_release(struct record_types *types);

#endif
