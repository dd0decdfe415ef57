/*
 * Writes the schema topic's records as events, in the member that is assigned its partition. The
 * end of a snapshot removes the rows that the snapshot lacks, so it stays in a queue, with all
 * later records, until the group has read the table's topic.
 */
#ifndef PGCDC_KAFKA_CONSUMER_CONTROL_RECORDS_H
#define PGCDC_KAFKA_CONSUMER_CONTROL_RECORDS_H

#include "kafka/consumer/completeness.h"
#include "kafka/consumer/table_cache.h"

struct control_queue;

/* Returns an empty queue with a copy of `context`, which borrows the other arguments. */
struct control_queue *control_queue_new(const struct consumer_context *context,
                                        struct completeness_checker *checker,
                                        struct table_cache *tables);
/* Frees the queue and its records. */
void control_queue_free(struct control_queue *queue);

/*
 * Appends a record or end-of-partition event of the schema topic. Sets *topic to the data topic
 * that it names, or to NULL.
 */
bool control_queue_append(struct control_queue *queue, const rd_kafka_message_t *message,
                          const char **topic, struct error *err);
/* Writes the records that are ready. With `is_at_end`, this member has read all that --once will.
 */
bool control_queue_process(struct control_queue *queue, bool is_at_end, struct error *err);
/* Discards all records, which the next member with the schema topic reads again. */
void control_queue_clear(struct control_queue *queue);
/* Returns true if no record is waiting. */
bool control_queue_is_empty(const struct control_queue *queue);
/* Returns the table label of the first waiting record; empty if it has none. */
const char *control_queue_get_waiting_table(const struct control_queue *queue);

/* Writes the control records of `topic` that the group passed before it began to read that topic.
 */
bool control_queue_replay_topic(struct control_queue *queue, const char *topic, struct error *err);

#endif
