/*
 * Assigns a topic to each table. Debezium's naming rule maps different tables to one name, where
 * compaction would remove the rows of one table for equal keys of the other.
 */
#ifndef PGCDC_KAFKA_PRODUCER_TOPIC_NAMES_H
#define PGCDC_KAFKA_PRODUCER_TOPIC_NAMES_H

#include "kafka/schema_topic.h"

struct topic_assigner;

/* Returns an assigner, which borrows its arguments. */
struct topic_assigner *topic_assigner_new(const char *prefix, const struct schema_topic *schemas,
                                          struct kafka_client *standalone_consumer);
/* Frees the assigner and its assignments. */
void topic_assigner_free(struct topic_assigner *assigner);
/* Returns the topic name of `table`, which the caller frees; or NULL on failure. */
char *topic_assigner_assign(struct topic_assigner *assigner, const struct table_schema *table,
                            struct error *err);

#endif
