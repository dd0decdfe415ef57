/* The options, connections and feed state that produce.c owns and its record writers use. */
#ifndef PGCDC_KAFKA_PRODUCER_CONTEXT_H
#define PGCDC_KAFKA_PRODUCER_CONTEXT_H

#include "kafka/producer/produce.h"
#include "kafka/producer/schema_writer.h"
#include "kafka/record_format.h"
#include "kafka/schema_topic.h"

struct producer_context {
    const struct kafka_options *kafka;
    const struct produce_options *options;
    const struct apply_policy *policy;
    const struct record_format *format;
    struct record_encoder encoder;
    struct kafka_client standalone_consumer;
    char *cluster_id;
    struct schema_topic *schemas;
    struct schema_writer *schema_writer;

    /* These belong to the open feed. */
    int64_t feed_tag; /* a hash of the feed's id that is never 0 */
    char *source;     /* describes its database */
    struct txn_producer producer;
    struct producer_state *state;
};

#endif
