/* The options and connections that consume.c owns and lends to its components. */
#ifndef PGCDC_KAFKA_CONSUMER_CONTEXT_H
#define PGCDC_KAFKA_CONSUMER_CONTEXT_H

#include "kafka/consumer/consumer_output.h"

/* All members are borrowed, so a component keeps a copy of this struct. */
struct consumer_context {
    const struct kafka_options *kafka;
    const struct consume_options *options;
    const struct selection *selection;
    struct kafka_client *standalone_consumer;
    const char *cluster_id;
    struct schema_topic *schemas;
    struct consumer_group *group;
    struct consumer_output *output;
};

/* Returns true if `selection` matches a table of `topic`. */
static inline bool data_topic_is_selected(const struct data_topic *topic,
                                          const struct selection *selection)
{
    for (size_t i = 0; i < topic->table_count; i++) {
        const struct table_schema *table = data_topic_get_table(topic, i);

        if (selection_matches(selection, table->nspname, table->relname))
            return true;
    }
    return false;
}

#endif
