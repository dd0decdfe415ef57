/* Topic names and topic creation. */
#ifndef PGCDC_KAFKA_TOPIC_H
#define PGCDC_KAFKA_TOPIC_H

#include "kafka/client.h"

enum { MAX_TOPIC_NAME_LENGTH = 249, MAX_TOPIC_PREFIX_LENGTH = 200 };

/* Formats a name and replaces its invalid characters, as Debezium does. The caller frees it. */
PRINTF_LIKE(1, 2) char *topic_format_name(const char *format, ...);

/* A 64-bit hash in hexadecimal. Topic names and schema ids contain it, so it must never change. */
struct stable_hash {
    char text[17];
};

/* Returns the hash of `text`. */
struct stable_hash stable_hash_compute(struct span text);

/* The settings of a topic to create. A count of 0 selects the broker's default. */
struct topic_spec {
    int64_t partition_count;
    int64_t replication_factor;
    struct text_list settings; /* NAME=VALUE */
};

/* Returns the settings of pgcdc's internal topics: the schema topic and the state topics. */
struct topic_spec topic_get_internal_spec(int64_t replication_factor);

/*
 * Creates `topic` with `spec` if it is missing, and sets *partition_count. If `spec` is NULL, a
 * missing topic is not created and has 0 partitions.
 */
bool topic_ensure_exists(struct kafka_client *client, rd_kafka_topic_t *topic,
                         const struct topic_spec *spec, int32_t *partition_count,
                         struct error *err);

/* Sets *partition_count for topic `name`; to 0 if the topic is missing. */
bool topic_fetch_partition_count(struct kafka_client *client, const char *name,
                                 int32_t *partition_count, struct error *err);

#endif
