/* Fetches the end offsets of many topics with one Metadata and one ListOffsets request. */
#include "kafka/end_offsets.h"

#include <stdlib.h>

#include "base/wait.h"
#include "kafka/topic.h"

/* How long a broker may take to learn of a topic that another broker has created. */
enum { METADATA_PROPAGATION_MS = 1000, RETRY_INTERVAL_MS = 250 };

void end_offset_query_add_topic(struct end_offset_query *query, const char *name, bool is_expected)
{
    struct topic_end_offsets **slot =
        (struct topic_end_offsets **)map_put(&query->by_name, span_from_text(name));

    if (!*slot) {
        *slot = mem_alloc_zeroed(1, sizeof **slot);
        **slot = (struct topic_end_offsets){.name = mem_copy_text(name), .next = query->topics};
        query->topics = *slot;
    }
    (*slot)->is_expected |= is_expected;
}

static bool fetch_partition_counts(struct end_offset_query *query, struct kafka_client *client,
                                   struct error *err)
{
    const rd_kafka_metadata_t *metadata = kafka_client_fetch_metadata(client, NULL, err);
    int64_t deadline_ms = clock_get_monotonic_ms() + METADATA_PROPAGATION_MS;

    if (!metadata)
        return false;
    for (int i = 0; i < metadata->topic_cnt; i++) {
        struct topic_end_offsets *topic =
            map_get(&query->by_name, span_from_text(metadata->topics[i].topic));

        if (topic)
            topic->partition_count = metadata->topics[i].partition_cnt;
    }
    rd_kafka_metadata_destroy(metadata);
    for (struct topic_end_offsets *topic = query->topics; topic; topic = topic->next)
        while (topic->is_expected && !topic->partition_count) {
            if (!topic_fetch_partition_count(client, topic->name, &topic->partition_count, err))
                return false;
            if (topic->partition_count || clock_get_monotonic_ms() >= deadline_ms)
                break;
            if (!wait_sleep(RETRY_INTERVAL_MS, err))
                return false;
        }
    return true;
}

bool end_offset_query_run(struct end_offset_query *query, struct kafka_client *client,
                          struct error *err)
{
    if (!query->topics)
        return true;
    if (!fetch_partition_counts(query, client, err))
        return false;
    query->offsets = rd_kafka_topic_partition_list_new(0);
    for (const struct topic_end_offsets *topic = query->topics; topic; topic = topic->next)
        rd_kafka_topic_partition_list_add_range(query->offsets, topic->name, 0,
                                                topic->partition_count - 1);
    if (!kafka_client_fetch_end_offsets(client, query->offsets, err))
        return false;

    int index = 0;
    for (struct topic_end_offsets *topic = query->topics; topic; topic = topic->next) {
        topic->partitions = topic->partition_count ? &query->offsets->elems[index] : NULL;
        index += topic->partition_count;
    }
    return true;
}

const struct topic_end_offsets *end_offset_query_find_topic(const struct end_offset_query *query,
                                                            const char *name)
{
    return map_get(&query->by_name, span_from_text(name));
}

void end_offset_query_release(struct end_offset_query *query)
{
    for (struct topic_end_offsets *topic = query->topics, *next; topic; topic = next) {
        next = topic->next;
        free(topic->name);
        free(topic);
    }
    if (query->offsets)
        rd_kafka_topic_partition_list_destroy(query->offsets);
    map_release(&query->by_name);
    *query = (struct end_offset_query){0};
}
