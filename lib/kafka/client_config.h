/* Builds librdkafka's configuration from -b, -X and -F. */
#ifndef PGCDC_KAFKA_CLIENT_CONFIG_H
#define PGCDC_KAFKA_CLIENT_CONFIG_H

#include "kafka/client.h"

/*
 * Returns a configuration with `defaults`, overridden by the user's settings and then by `fixed`;
 * or NULL on failure. Both arrays alternate names and values, and end with NULL.
 */
rd_kafka_conf_t *kafka_config_new(const struct kafka_options *options, const char *const *defaults,
                                  const char *const *fixed, struct error *err);

#endif
