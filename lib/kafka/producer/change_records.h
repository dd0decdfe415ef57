/* Writes the changes of tables as records of their topics. */
#ifndef PGCDC_KAFKA_PRODUCER_CHANGE_RECORDS_H
#define PGCDC_KAFKA_PRODUCER_CHANGE_RECORDS_H

#include "kafka/producer/auxiliary_records.h"

struct change_writer;

/* Returns a writer that borrows its arguments. */
struct change_writer *change_writer_new(struct producer_context *context,
                                        struct auxiliary_writer *auxiliary);
/* Frees the writer. */
void change_writer_free(struct change_writer *writer);
/* Sends the records of `change`. The caller has called table_topic_prepare_write() for its table.
 */
bool change_writer_write(struct change_writer *writer, const struct row_change *change,
                         struct error *err);

#endif
