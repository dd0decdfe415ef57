/* Membership in a consumer group: the assigned partitions and their offsets. */
#ifndef PGCDC_KAFKA_CONSUMER_GROUP_H
#define PGCDC_KAFKA_CONSUMER_GROUP_H

#include "base/map.h"
#include "kafka/consumer/key_history.h"
#include "kafka/consumer/offset_metadata.h"
#include "kafka/topic_config.h"

/* The end offset that a partition had at a wall clock time. */
struct end_offset_sample {
    int64_t end_offset;
    int64_t time_ms;
};

struct assigned_partition {
    const char *topic; /* the same pointer for all partitions of a topic */
    int32_t index;
    int64_t fetched_offset;     /* after the last record that was fetched */
    int64_t written_offset;     /* after the last record whose lines are in the output */
    int64_t committed_offset;   /* negative if the group has none */
    int64_t initial_end_offset; /* when it was assigned; --once stops there */
    struct offset_metadata metadata;
    bool is_metadata_dirty; /* it is committed even if the offset has not advanced */

    /* These serve data_records.c. */
    bool is_after_delete;            /* the last record was a delete */
    struct key_history *key_history; /* NULL until it is needed */

    /* These serve completeness.c. */
    bool starts_at_beginning;
    bool is_new_to_target;    /* it starts at the beginning, and the target lacked its table */
    int64_t log_start_offset; /* when it was assigned */
    int64_t record_count;     /* read since then */
    struct end_offset_sample end_sample;
    bool has_config;
    struct topic_config config;
};

/* Starts zeroed. Only group.c modifies it, except for the members of the partitions. */
struct consumer_group {
    struct kafka_client client; /* first, since callbacks get its address */
    const char *name;
    rd_kafka_queue_t *queue;
    int ready_fd; /* readable when consumer_group_poll() may have a record */
    bool from_beginning;
    struct map rewound_partitions; /* those whose committed offset has been ignored once */

    bool is_revoked; /* the caller must call consumer_group_unassign() */
    rd_kafka_topic_partition_list_t
        *pending_assignment; /* the caller must call consumer_group_assign() */
    rd_kafka_topic_partition_list_t *assignment;
    struct assigned_partition *partitions; /* sorted by topic and index */
    size_t partition_count;
    struct map first_partition_by_topic;
};

/* Creates the consumer. With `from_beginning`, it ignores each partition's committed offset once.
 */
bool consumer_group_open(struct consumer_group *group, const struct kafka_options *options,
                         const char *name, bool from_beginning, struct error *err);
/* Leaves the group, so that the other members need not wait for a timeout, and frees it. */
void consumer_group_release(struct consumer_group *group);
/* Replaces the subscription by `topics`. */
bool consumer_group_subscribe(struct consumer_group *group,
                              const rd_kafka_topic_partition_list_t *topics, struct error *err);

/*
 * Sets *record to the next record or end-of-partition event, which the caller destroys, and sets
 * *partition. Sets *record to NULL instead of blocking, and while a rebalance is pending.
 */
bool consumer_group_poll(struct consumer_group *group, rd_kafka_message_t **record,
                         struct assigned_partition **partition, struct error *err);
/* Returns true if the caller must call consumer_group_unassign() or consumer_group_assign(). */
static inline bool consumer_group_is_rebalancing(const struct consumer_group *group)
{
    return group->is_revoked || group->pending_assignment;
}

/* Accepts the pending assignment, and fetches the offsets of its partitions. */
bool consumer_group_assign(struct consumer_group *group, struct error *err);
/* Gives up the revoked partitions. */
void consumer_group_unassign(struct consumer_group *group);
/* Returns partition `index` of `topic`, or NULL if it is not assigned. */
struct assigned_partition *consumer_group_find_partition(const struct consumer_group *group,
                                                         const char *topic, int32_t index);

/* Returns the offsets that are written but not committed. The caller destroys the list. */
rd_kafka_topic_partition_list_t *
consumer_group_list_uncommitted(const struct consumer_group *group);
/* Commits `offsets`. A concurrent rebalance is no error: the records are then read again. */
bool consumer_group_commit(struct consumer_group *group, rd_kafka_topic_partition_list_t *offsets,
                           struct error *err);
/* Sets each element of `offsets` to the group's committed offset and metadata. */
bool consumer_group_fetch_committed(struct consumer_group *group,
                                    rd_kafka_topic_partition_list_t *offsets, struct error *err);
/* Parses the metadata of an element that consumer_group_fetch_committed() has filled. */
struct offset_metadata consumer_group_parse_metadata(const rd_kafka_topic_partition_t *committed);

#endif
