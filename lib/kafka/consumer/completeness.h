/*
 * Proves that a group reads every record that its target needs. Records are lost to retention, to
 * the deletion of a topic, and to compaction once a tombstone has expired. A loss is harmless if a
 * later snapshot is intact. Otherwise each check fails with STATUS_PERMANENT, or under
 * --accept-gaps logs a warning.
 */
#ifndef PGCDC_KAFKA_CONSUMER_COMPLETENESS_H
#define PGCDC_KAFKA_CONSUMER_COMPLETENESS_H

#include "kafka/consumer/context.h"
#include "kafka/end_offsets.h"
#include "kafka/record.h"

struct completeness_checker;

/* Returns a checker with a copy of `context`. */
struct completeness_checker *completeness_checker_new(const struct consumer_context *context);
/* Frees the checker. */
void completeness_checker_free(struct completeness_checker *checker);
/* Returns true if --accept-gaps has turned a loss in `topic` into a warning. */
bool completeness_has_reported_loss(const struct completeness_checker *checker, const char *topic);

/* Checks that each selected topic exists with its records, and advances each `complete_ms`. */
bool completeness_check_topics(struct completeness_checker *checker, struct error *err);
/* Checks that one topic exists with its records. *is_intact is false only under --accept-gaps. */
bool completeness_check_topic(struct completeness_checker *checker,
                              const struct topic_end_offsets *ends, bool *is_intact,
                              struct error *err);
/*
 * Checks that the Debezium topics in the sinks' hellos exist and were not recreated. The schema
 * topic does not list them, so a sink stores the offset and timestamp of each table's first record.
 */
bool completeness_check_foreign_topics(struct completeness_checker *checker, struct error *err);

/* Checks a newly assigned partition of a data topic, before its first record. */
bool completeness_check_start(struct completeness_checker *checker,
                              struct assigned_partition *partition, struct error *err);
/*
 * Checks the offsets between the partition's written offset and `record`. `header` is zeroed if the
 * record has none. The caller then updates the sequence number in the partition's metadata.
 */
bool completeness_check_record(struct completeness_checker *checker,
                               struct assigned_partition *partition,
                               const rd_kafka_message_t *record, const struct record_header *header,
                               struct error *err);
/* Checks the offsets between the written offset and `end_offset`, which have no record. */
bool completeness_check_end(struct completeness_checker *checker,
                            struct assigned_partition *partition, int64_t end_offset,
                            struct error *err);

#endif
