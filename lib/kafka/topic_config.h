/* The broker's settings of a topic. */
#ifndef PGCDC_KAFKA_TOPIC_CONFIG_H
#define PGCDC_KAFKA_TOPIC_CONFIG_H

#include "kafka/client.h"

struct topic_config {
    bool is_known;      /* false if an ACL denies DescribeConfigs; the rest is then zero */
    bool is_compacted;  /* cleanup.policy has compact */
    bool has_retention; /* cleanup.policy has delete */
    int64_t delete_retention_ms;
    int64_t max_message_bytes;
};

/* Reads the settings of topic `name`, which must exist. */
bool topic_read_config(struct kafka_client *client, const char *name, struct topic_config *config,
                       struct error *err);

/* Returns true if the topic is compacted, or if the broker does not report its settings. */
bool topic_may_be_compacted(struct kafka_client *client, const char *name);

/*
 * Checks one of pgcdc's own topics, and fails with STATUS_PERMANENT if retention has removed
 * records from it. With `may_alter`, it sets cleanup.policy=compact on a topic that has another
 * policy.
 */
bool topic_check_internal(struct kafka_client *client, const char *name, bool may_alter,
                          struct error *err);

#endif
