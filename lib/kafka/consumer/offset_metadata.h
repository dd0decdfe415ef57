/* The state of a partition that is committed with its offset, for the next member that reads it. */
#ifndef PGCDC_KAFKA_CONSUMER_OFFSET_METADATA_H
#define PGCDC_KAFKA_CONSUMER_OFFSET_METADATA_H

#include "model/change.h"

struct offset_metadata {
    int64_t sequence_number; /* in the last record's header; 0 if it had none */
    int64_t gap_end_offset;  /* below it, the previous record of a key may have been missed */
    struct change_position max_position; /* the highest position in Debezium's records */
    bool is_max_position_exact;          /* its commit_lsn is that of a commit */

    /* These serve completeness.c. */
    int64_t feed_tag;      /* in the last record's header */
    int64_t skipped_count; /* of the offsets without a record that were passed since that record */
    int64_t complete_ms;   /* compaction has seen no unread record before this wall clock time */
    int64_t verified_offset;     /* the group had read up to here before --from-beginning */
    int64_t min_snapshot_offset; /* a snapshot record below this offset may have lost rows */
};

/* Parses committed metadata. It is zeroed if it is missing, as after an offset reset by a tool. */
struct offset_metadata offset_metadata_parse(struct span text);
/* Returns `metadata` as JSON, which the caller frees. */
char *offset_metadata_format(const struct offset_metadata *metadata);

#endif
