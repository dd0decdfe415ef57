/*
 * Detects topics that were deleted or recreated after the feed wrote to them. Their tables become
 * stale, so the stream copies them again or the sink stops.
 */
#ifndef PGCDC_KAFKA_PRODUCER_TOPIC_LOSS_H
#define PGCDC_KAFKA_PRODUCER_TOPIC_LOSS_H

#include "kafka/producer/context.h"

/*
 * Compares the brokers' topics with the feed's state, outside a transaction. Sets *has_loss if it
 * added records to the state and the schema writer; the caller must then commit them.
 * `is_first_check` includes the listed topics to which this feed has written no record.
 */
bool topic_loss_detect(struct producer_context *context, bool is_first_check, bool *has_loss,
                       struct error *err);

#endif
