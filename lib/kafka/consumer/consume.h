/* pgcdc-kafka consume: writes the topics of a prefix as events, which are ordered only per key. */
#ifndef PGCDC_KAFKA_CONSUMER_CONSUME_H
#define PGCDC_KAFKA_CONSUMER_CONSUME_H

#include "kafka/client.h"
#include "pg/selection.h"

struct consume_options {
    const char *group;
    struct selection selection;
    bool once;
    bool from_beginning;
    int ack_mode; /* enum ack_mode */
    int64_t sink_count;
};

/* Consumes until a signal, or with `once` up to the current end offsets of the topics. */
bool kafka_consume(const struct kafka_options *kafka, struct consume_options *options,
                   struct error *err);

#endif
