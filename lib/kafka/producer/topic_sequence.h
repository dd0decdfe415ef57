/* What one feed has written to each partition of a topic. */
#ifndef PGCDC_KAFKA_PRODUCER_TOPIC_SEQUENCE_H
#define PGCDC_KAFKA_PRODUCER_TOPIC_SEQUENCE_H

#include "base/buf.h"

struct partition_sequence {
    int64_t last_number;    /* the sequence number of the last record, which is the record count */
    int64_t last_tombstone; /* no tombstone has a higher sequence number */
    int64_t min_end_offset; /* a lower end offset shows that records were lost */
};

struct topic_sequence {
    char *topic;
    struct partition_sequence *partitions;
    size_t partition_count;
    char *populated; /* as last written to the schema topic; or NULL */
    bool is_dirty;   /* the next commit stores it */
    struct topic_sequence *next;
    struct topic_sequence *next_dirty;
};

/*
 * Sets the partitions and `populated` from the values of the state records "count TOPIC" and
 * "topic TOPIC". Either may be NULL. The result has at least one partition.
 */
void topic_sequence_parse(struct topic_sequence *sequence, const char *counts, const char *details);
/* Appends the values of these two records. */
void topic_sequence_serialize(const struct topic_sequence *sequence, struct buf *counts,
                              struct buf *details);

#endif
