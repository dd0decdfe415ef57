/*
 * What one feed has committed: its ledger and its sequence numbers, in the compacted topic
 * __pgcdc-state.PREFIX.HASH. Every other producer of the feed is fenced, so the topic is read once
 * and then tracked in memory.
 */
#ifndef PGCDC_KAFKA_PRODUCER_PRODUCER_STATE_H
#define PGCDC_KAFKA_PRODUCER_PRODUCER_STATE_H

#include "apply/target.h"
#include "kafka/producer/topic_sequence.h"
#include "kafka/producer/transactional_producer.h"

struct producer_state;

/* Reads the state topic `name`, which may be missing. Returns NULL on failure. */
struct producer_state *
producer_state_read(const char *name, struct kafka_client *standalone_consumer, struct error *err);
/* Frees the state. Accepts NULL. */
void producer_state_free(struct producer_state *state);
/* Returns the name of the state topic. */
const char *producer_state_get_topic(const struct producer_state *state);

/* Copies the committed ledger, if there is one, to `stored`. */
void producer_state_load_ledger(const struct producer_state *state, struct stored_ledger *stored);
/* Includes `update` in the next commit. */
void producer_state_store_ledger(struct producer_state *state, const struct ledger_update *update);
/* Returns true if the committed ledger has `table`, and it is published and not stale. */
bool producer_state_has_live_table(const struct producer_state *state,
                                   const struct table_schema *table);
/* Marks `table`, or every table if it is NULL, as stale in the next commit. */
void producer_state_mark_stale(struct producer_state *state, const struct table_schema *table,
                               const char *reason);

/* Returns the sequence of `topic`, which is valid until producer_state_rollback(). */
struct topic_sequence *producer_state_get_sequence(struct producer_state *state, const char *topic);
/* Returns the first of the linked list of all sequences, including the stored ones. */
struct topic_sequence *producer_state_list_sequences(struct producer_state *state);
/* Includes `sequence` in the next commit. */
void producer_state_mark_dirty(struct producer_state *state, struct topic_sequence *sequence);
/* Assigns the next sequence number of `partition`, and returns that partition's sequence. */
struct partition_sequence *producer_state_advance_sequence(struct producer_state *state,
                                                           struct topic_sequence *sequence,
                                                           int32_t partition);

/* Sends the pending state records to `topic`, and commits the producer's transaction. */
bool producer_state_commit(struct producer_state *state, struct txn_producer *producer,
                           struct topic_handle *topic, struct error *err);
/* Discards all changes since the last commit. */
void producer_state_rollback(struct producer_state *state);

#endif
