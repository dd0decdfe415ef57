/* A librdkafka handle with the user's settings, request retries, and error conversion. */
#ifndef PGCDC_KAFKA_CLIENT_H
#define PGCDC_KAFKA_CLIENT_H

#include <librdkafka/rdkafka.h>

#include "base/buf.h"
#include "base/cli.h"
#include "kafka/debezium/modes.h"

/* The options that `produce` and `consume` share. */
struct kafka_options {
    const char *brokers;
    struct text_list settings; /* NAME=VALUE; they override the files */
    struct text_list config_files;
    const char *prefix;
    int64_t timeout_ms;
    int decimal_mode;  /* enum decimal_mode */
    int time_mode;     /* enum time_precision_mode */
    int binary_mode;   /* enum binary_handling_mode */
    int interval_mode; /* enum interval_handling_mode */
    bool accepts_gaps;
    struct schema_registry *registry; /* or NULL */
};

/* Returns the modes that `options` select. */
static inline struct debezium_modes kafka_options_get_modes(const struct kafka_options *options)
{
    return (struct debezium_modes){options->decimal_mode, options->time_mode, options->binary_mode,
                                   options->interval_mode};
}

/* Starts zeroed, and must not be moved once it is open. */
struct kafka_client {
    rd_kafka_t *handle;
    const struct kafka_options *options;
    char *last_error;   /* librdkafka's last connection error; or NULL */
    bool has_connected; /* a broker has responded */
    bool are_all_brokers_down;
    const char *handshake_failure; /* why authentication or TLS cannot succeed; or NULL */
};

/*
 * Creates the handle, without waiting for a broker. Takes ownership of `conf`, whose callbacks get
 * `client` as their opaque pointer.
 */
bool kafka_client_open(struct kafka_client *client, const struct kafka_options *options,
                       rd_kafka_type_t type, rd_kafka_conf_t *conf, struct error *err);
/* Destroys the handle. Safe on a zeroed client. */
void kafka_client_release(struct kafka_client *client);
/* Leaks the handle, whose threads run until the process exits, because destroying it would block.
 */
void kafka_client_abandon(struct kafka_client *client);
/* Returns true if kafka_client_abandon() was called in this process. */
bool kafka_has_abandoned_client(void);

/* Returns true if a retry cannot fix the error `code`. */
bool kafka_is_permanent_error(rd_kafka_resp_err_t code);
/* Sets `err` to "could not ACTION: ...", with the exit status for `code`. Returns false. */
PRINTF_LIKE(4, 5)
bool kafka_client_set_error(struct kafka_client *client, rd_kafka_resp_err_t code,
                            struct error *err, const char *action, ...);

/*
 * The state of a request that is retried until --timeout. librdkafka's calls ignore signals, so
 * each attempt has a short timeout.
 */
struct kafka_retry {
    int64_t start_ms;
    int attempt_timeout_ms;
};

/* Returns the retry state of a request that starts now. */
struct kafka_retry kafka_retry_start(void);
/* Returns true if the request that failed with `code` should be retried. */
bool kafka_client_should_retry(struct kafka_client *client, struct kafka_retry *retry,
                               rd_kafka_resp_err_t code);
/* Returns the response to the one request on `queue`, or NULL on timeout. Destroys `queue`. */
rd_kafka_event_t *kafka_client_wait_for_response(struct kafka_client *client,
                                                 rd_kafka_queue_t *queue);

/*
 * Returns the metadata of `topic`, or of all topics if it is NULL; or NULL on failure. The caller
 * calls rd_kafka_metadata_destroy().
 */
const rd_kafka_metadata_t *kafka_client_fetch_metadata(struct kafka_client *client,
                                                       rd_kafka_topic_t *topic, struct error *err);
/* Sets each offset in `list` to its partition's end: under read_committed, the last stable offset.
 */
bool kafka_client_fetch_end_offsets(struct kafka_client *client,
                                    rd_kafka_topic_partition_list_t *list, struct error *err);
/* Sets each offset in `list` to the log start offset of its partition. */
bool kafka_client_fetch_start_offsets(struct kafka_client *client,
                                      rd_kafka_topic_partition_list_t *list, struct error *err);
/* Returns the cluster id, which the caller frees; or NULL on failure. */
char *kafka_client_fetch_cluster_id(struct kafka_client *client, struct error *err);

#endif
