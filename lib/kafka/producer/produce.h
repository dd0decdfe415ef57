/* pgcdc-kafka produce: a sink whose target is a set of topics. */
#ifndef PGCDC_KAFKA_PRODUCER_PRODUCE_H
#define PGCDC_KAFKA_PRODUCER_PRODUCE_H

#include "apply/options.h"
#include "kafka/topic.h"

struct produce_options {
    struct sink_options sink;
    struct topic_spec topic_spec; /* for each new topic */
    struct text_list key_rules;   /* TABLE=COLUMN,... */
    int format;                   /* for record_format_get_by_option() */
    bool writes_heartbeats;
    bool writes_transactions;
    bool writes_truncates;
    bool omits_tombstones;
    bool takes_over_topics; /* of another database */
};

/* Writes the input to Kafka until it ends. */
bool kafka_produce(const struct kafka_options *kafka_options, const struct produce_options *options,
                   struct error *err);

#endif
