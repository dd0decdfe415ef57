/* A consumer outside any group, which reads the committed records of one partition at a time. */
#ifndef PGCDC_KAFKA_STANDALONE_CONSUMER_H
#define PGCDC_KAFKA_STANDALONE_CONSUMER_H

#include "kafka/client.h"

/* Opens `consumer`, and waits until a broker responds. */
bool standalone_consumer_open(struct kafka_client *consumer, const struct kafka_options *options,
                              struct error *err);

/* Handles one record. Returning false without setting `err` stops the read successfully. */
typedef bool record_callback_fn(void *context, const rd_kafka_message_t *record, struct error *err);

/*
 * Calls `callback` for each committed record from *offset to the end of the partition, and advances
 * *offset. A missing topic has no records.
 */
bool standalone_consumer_read(struct kafka_client *consumer, const char *name, int32_t partition,
                              int64_t *offset, record_callback_fn *callback, void *context,
                              struct error *err);

#endif
