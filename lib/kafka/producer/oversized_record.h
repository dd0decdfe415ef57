/* Reports a change whose record is too large for its topic, or stores it as a dead letter. */
#ifndef PGCDC_KAFKA_PRODUCER_OVERSIZED_RECORD_H
#define PGCDC_KAFKA_PRODUCER_OVERSIZED_RECORD_H

#include "kafka/producer/context.h"

/*
 * With --dead-letter: stores `change` and sets *is_stored if `record` may exceed its topic's limit
 * once `header_bytes` are added. A broker that refuses a record aborts the whole transaction, so
 * this is decided in advance, by the size before compression.
 */
bool oversized_record_divert(struct producer_context *context, const struct outgoing_record *record,
                             size_t header_bytes, const struct row_change *change, bool *is_stored,
                             struct error *err);
/* Names `change` in `err`, the failure to send `record`, if its size is the cause. Returns false.
 */
bool oversized_record_add_error_context(const struct producer_context *context,
                                        struct outgoing_record record,
                                        const struct row_change *change, struct error *err);

#endif
