/*
 * Decodes foreign records: those that Debezium wrote, which have no __pgcdc header. Their table,
 * schema and position are derived from the envelope.
 */
#ifndef PGCDC_KAFKA_CONSUMER_FOREIGN_TOPICS_H
#define PGCDC_KAFKA_CONSUMER_FOREIGN_TOPICS_H

#include "kafka/consumer/table_cache.h"

struct foreign_reader;

/* Returns a reader with a copy of `context`, which adds its tables to `tables`. */
struct foreign_reader *foreign_reader_new(const struct consumer_context *context,
                                          struct table_cache *tables);
/* Frees the reader. */
void foreign_reader_free(struct foreign_reader *reader);

/*
 * Decodes `record` of `partition` into the zeroed `change`, and sets *table if it represents a
 * change. For a table that is not selected, it decodes no rows.
 */
bool foreign_reader_decode(struct foreign_reader *reader, struct record_decoder *decoder,
                           struct assigned_partition *partition, const rd_kafka_message_t *record,
                           struct cached_table **table, struct decoded_change *change,
                           struct error *err);

#endif
