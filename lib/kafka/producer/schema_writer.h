/*
 * Collects the records that a transaction adds to the schema topic. They are sent just before the
 * commit, because an open transaction hides all later records of a topic from its readers.
 */
#ifndef PGCDC_KAFKA_PRODUCER_SCHEMA_WRITER_H
#define PGCDC_KAFKA_PRODUCER_SCHEMA_WRITER_H

#include "kafka/producer/producer_state.h"
#include "kafka/schema_record.h"

struct schema_writer;

/* Returns a writer without pending records. */
struct schema_writer *schema_writer_new(void);
/* Frees the writer and its pending records. */
void schema_writer_free(struct schema_writer *writer);

/* Adds `record` to the transaction, and takes ownership of it. */
void schema_writer_add(struct schema_writer *writer, struct schema_record *record);
/* Lowers the `lsn` of the entry `entry_id` to `lsn`, if that entry is pending. */
void schema_writer_lower_entry_lsn(struct schema_writer *writer, const char *entry_id, lsn_t lsn);
/* Adds a record that lists the partitions of `sequence` with records, if that list has changed. */
void schema_writer_update_populated(struct schema_writer *writer, struct producer_state *state,
                                    struct topic_sequence *sequence, const char *entry_id);

/* Sends the pending records to `topic`, the schema topic. */
bool schema_writer_send(struct schema_writer *writer, struct txn_producer *producer,
                        struct topic_handle *topic, struct error *err);
/* Discards the pending records. */
void schema_writer_clear(struct schema_writer *writer);

#endif
