/* The offsets that a compacted partition retained at one time, and the first record of each key. */
#ifndef PGCDC_KAFKA_CONSUMER_KEY_HISTORY_H
#define PGCDC_KAFKA_CONSUMER_KEY_HISTORY_H

#include "kafka/client.h"

struct key_history;

/*
 * Reads the partition from its beginning if its topic may be compacted; otherwise the history is
 * empty. Returns NULL on failure.
 */
struct key_history *key_history_read(struct kafka_client *standalone_consumer, const char *topic,
                                     int32_t partition, struct error *err);
/* Frees the history. Accepts NULL. */
void key_history_free(struct key_history *history);

/* Returns the offset up to which the partition was read; INT64_MAX if it is not compacted. */
int64_t key_history_get_end_offset(const struct key_history *history);
/* Returns true unless compaction has removed records in [from, to) since the history was read. */
bool key_history_includes_gap(const struct key_history *history, int64_t from, int64_t to);
/* Returns true if the history has a record at `offset`, and no earlier record with its key. */
bool key_history_is_first_of_key(const struct key_history *history, int64_t offset);

#endif
