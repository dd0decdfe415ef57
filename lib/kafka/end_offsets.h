/* Reads the partition counts and end offsets of many topics with two requests. */
#ifndef PGCDC_KAFKA_END_OFFSETS_H
#define PGCDC_KAFKA_END_OFFSETS_H

#include "base/map.h"
#include "kafka/client.h"

struct topic_end_offsets {
    char *name;
    bool is_expected;
    int32_t partition_count;                      /* 0 if the topic does not exist */
    const rd_kafka_topic_partition_t *partitions; /* with their end offsets */
    struct topic_end_offsets *next;
};

/* Starts zeroed. */
struct end_offset_query {
    struct topic_end_offsets *topics;
    struct map by_name;
    rd_kafka_topic_partition_list_t *offsets;
};

/* Adds a topic to the query. If it `is_expected` and the broker does not list it, the query
 * requests it by name, which fails if an ACL hides the topic, and waits for a lagging broker. */
void end_offset_query_add_topic(struct end_offset_query *query, const char *name, bool is_expected);

/* Fills in the partitions of all added topics. */
bool end_offset_query_run(struct end_offset_query *query, struct kafka_client *client,
                          struct error *err);

/* Returns the result for an added topic, or NULL. */
const struct topic_end_offsets *end_offset_query_find_topic(const struct end_offset_query *query,
                                                            const char *name);

/* Frees the query and its results. */
void end_offset_query_release(struct end_offset_query *query);

/* Returns the end offset of a partition, or 0 if it does not exist. */
static inline int64_t topic_get_end_offset(const struct topic_end_offsets *ends, int32_t partition)
{
    return partition < ends->partition_count ? ends->partitions[partition].offset : 0;
}

#endif
