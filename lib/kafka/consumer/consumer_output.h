/*
 * The consumer's output. It writes events, and commits the offsets of a checkpoint only when the
 * sinks have acknowledged it.
 */
#ifndef PGCDC_KAFKA_CONSUMER_CONSUMER_OUTPUT_H
#define PGCDC_KAFKA_CONSUMER_CONSUMER_OUTPUT_H

#include "kafka/consumer/consume.h"
#include "kafka/consumer/group.h"
#include "kafka/record_format.h"
#include "kafka/schema_topic.h"

struct consumer_output;

/* Writes the `start` event to standard output. Borrows its arguments. Returns NULL on failure. */
struct consumer_output *consumer_output_open(struct consumer_group *group,
                                             const struct consume_options *options,
                                             const char *cluster_id, const char *prefix,
                                             struct error *err);
/* Frees the output. Accepts NULL. */
void consumer_output_free(struct consumer_output *output);

/*
 * Adds the event for `schema`, unless it is its table's current one. `schema` must outlive the
 * output. If `entry` is not NULL, this first adds, once, each version of the table up to `entry`: a
 * sink that skipped one could not distinguish a harmless migration from a rewrite.
 */
void consumer_output_add_schema(struct consumer_output *output, const struct table_schema *schema,
                                const struct schema_entry *entry);
/* Adds a control event other than a schema or checkpoint, or a scanned change. */
void consumer_output_add_event(struct consumer_output *output, const struct event *event);
/* Adds the line of `change`, whose table's schema has been added. */
bool consumer_output_add_change(struct consumer_output *output, struct record_decoder *decoder,
                                const struct table_decoder *table,
                                const struct decoded_change *change, struct error *err);
/* Writes the buffered lines if they fill a block. */
bool consumer_output_flush_if_full(struct consumer_output *output, struct error *err);

/* Notes that a partition has an offset or metadata to commit. */
void consumer_output_request_checkpoint(struct consumer_output *output);
/* Writes a requested checkpoint if the consumer `is_idle`, or has written enough since the last. */
bool consumer_output_checkpoint_if_due(struct consumer_output *output, bool is_idle,
                                       struct error *err);
/*
 * Waits up to `timeout_ms` for an acknowledgement or for input on `fd`, and commits the
 * acknowledged offsets. Fails if a sink has disconnected.
 */
bool consumer_output_poll(struct consumer_output *output, int fd, int64_t timeout_ms,
                          struct error *err);
/* Waits briefly for the sinks before the partitions are revoked, and discards what is uncommitted.
 */
bool consumer_output_commit_before_revoke(struct consumer_output *output, struct error *err);
/* Writes the `end` event, and waits for the last acknowledgement. */
bool consumer_output_finish(struct consumer_output *output, struct error *err);
/* Writes an `error` event for `failure`, if the output is still open. */
void consumer_output_send_error(struct consumer_output *output, const struct error *failure);

/*
 * Asks the sinks for the columns of the target's table. Sets *description, which is valid until the
 * next call on `output`; to NULL if no sink answers. Unless `is_required`, it waits only briefly
 * for a sink to connect.
 */
bool consumer_output_describe_target(struct consumer_output *output, const char *nspname,
                                     const char *relname, bool is_required,
                                     const struct table_description **description,
                                     struct error *err);
/* Waits until every sink has sent its hello, unless one does not connect in time. */
bool consumer_output_wait_for_hellos(struct consumer_output *output, struct error *err);
/*
 * Returns true if no sink's hello lists the table of `topic`, or if the output has no channel.
 * `table` is NULL for a topic that Debezium wrote.
 */
bool consumer_output_is_new_table(const struct consumer_output *output, const char *topic,
                                  const struct table_schema *table);
/* Returns a shallow copy, which the caller frees, of the hellos' tables that have a first record.
 */
struct sink_foreign_table *consumer_output_list_foreign_tables(const struct consumer_output *output,
                                                               size_t *count);

#endif
