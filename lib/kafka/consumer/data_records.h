/* Converts the records of the tables' topics to change events. */
#ifndef PGCDC_KAFKA_CONSUMER_DATA_RECORDS_H
#define PGCDC_KAFKA_CONSUMER_DATA_RECORDS_H

#include "kafka/consumer/completeness.h"
#include "kafka/consumer/table_cache.h"

struct data_record_handler;

/* Returns a handler with a copy of `context`, which borrows the other arguments. */
struct data_record_handler *data_record_handler_new(const struct consumer_context *context,
                                                    struct completeness_checker *checker,
                                                    struct table_cache *tables);
/* Frees the handler. */
void data_record_handler_free(struct data_record_handler *handler);
/* Adds the change of `record`, if it has one, to the output. The caller then advances the offsets.
 */
bool data_record_handler_process(struct data_record_handler *handler,
                                 struct assigned_partition *partition,
                                 const rd_kafka_message_t *record, struct error *err);

#endif
