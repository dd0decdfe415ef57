/* Writes the records of no table: outbox events, logical messages, transactions and heartbeats. */
#ifndef PGCDC_KAFKA_PRODUCER_AUXILIARY_RECORDS_H
#define PGCDC_KAFKA_PRODUCER_AUXILIARY_RECORDS_H

#include "kafka/producer/context.h"

struct auxiliary_writer;

/* Returns a writer that borrows `context`. */
struct auxiliary_writer *auxiliary_writer_new(struct producer_context *context);
/* Frees the writer. */
void auxiliary_writer_free(struct auxiliary_writer *writer);

/* Writes an `m` change. Sets *is_outbox_event if it is an event of pgcdc-outbox. */
bool auxiliary_writer_write_message(struct auxiliary_writer *writer,
                                    const struct row_change *change, bool *is_outbox_event,
                                    struct error *err);
/* Writes a heartbeat under --heartbeat, at most once a second. */
bool auxiliary_writer_write_heartbeat(struct auxiliary_writer *writer, struct error *err);

/*
 * Counts `change` as an event of `collection` under --transactions, and sets *order. If it begins a
 * source transaction, this writes the END record of the previous one and its own BEGIN record.
 */
bool auxiliary_writer_count_event(struct auxiliary_writer *writer, const struct row_change *change,
                                  const char *collection, struct transaction_order *order,
                                  struct error *err);
/* Writes the END record of the open source transaction, if there is one. */
bool auxiliary_writer_end_transaction(struct auxiliary_writer *writer, struct error *err);
/* Forgets the open source transaction without writing its END record. */
void auxiliary_writer_discard_transaction(struct auxiliary_writer *writer);

#endif
