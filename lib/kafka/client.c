/* Opens librdkafka handles, retries their requests, and converts their errors. */
#include "kafka/client.h"

#include <stdarg.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/units.h"
#include "base/wait.h"

enum {
    INITIAL_ATTEMPT_TIMEOUT_MS = 500,
    MAX_ATTEMPT_TIMEOUT_MS = 4000,
    RETRY_DELAY_MS = 20,
    /* librdkafka reports that all brokers are down before it has tried every address. */
    FIRST_CONNECTION_TIMEOUT_MS = 3000,
};

static void handle_log_message(const rd_kafka_t *handle, int level, const char *facility,
                               const char *text)
{
    (void)handle;
    (void)level;
    /* Producers and consumers share the settings, so each would warn about those of the other. */
    if (strcmp(facility, "CONFWARN") != 0)
        log_verbose("librdkafka: %s", text);
}

static void handle_client_error(rd_kafka_t *handle, int code, const char *reason, void *context)
{
    struct kafka_client *client = context;

    (void)handle;
    if (code == RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN) {
        client->are_all_brokers_down = true;
        return;
    }
    if (!client->has_connected && code == RD_KAFKA_RESP_ERR__AUTHENTICATION)
        client->handshake_failure = "the Kafka broker refused the login";
    /* librdkafka has one code for all TLS failures, lost connections included. */
    if (!client->has_connected && code == RD_KAFKA_RESP_ERR__SSL &&
        strstr(reason, "certificate verify failed"))
        client->handshake_failure = "the Kafka broker's certificate is not trusted";
    free(client->last_error);
    client->last_error = mem_copy_text(reason);
}

bool kafka_client_open(struct kafka_client *client, const struct kafka_options *options,
                       rd_kafka_type_t type, rd_kafka_conf_t *conf, struct error *err)
{
    char reason[512];

    client->options = options;
    rd_kafka_conf_set_opaque(conf, client);
    rd_kafka_conf_set_log_cb(conf, handle_log_message);
    rd_kafka_conf_set_error_cb(conf, handle_client_error);
    client->handle = rd_kafka_new(type, conf, reason, sizeof reason);
    if (client->handle)
        return true;
    rd_kafka_conf_destroy(conf);
    return error_set(err, STATUS_LOCAL, "cannot use these Kafka settings: %s", reason);
}

void kafka_client_release(struct kafka_client *client)
{
    if (client->handle)
        rd_kafka_destroy_flags(client->handle, RD_KAFKA_DESTROY_F_NO_CONSUMER_CLOSE);
    free(client->last_error);
    *client = (struct kafka_client){0};
}

/* Set by kafka_client_abandon(). */
static bool has_abandoned_client;

void kafka_client_abandon(struct kafka_client *client)
{
    client->handle = NULL;
    has_abandoned_client = true;
}

bool kafka_has_abandoned_client(void)
{
    return has_abandoned_client;
}

static bool is_unreachable_error(rd_kafka_resp_err_t code)
{
    return code == RD_KAFKA_RESP_ERR__TRANSPORT || code == RD_KAFKA_RESP_ERR__TIMED_OUT ||
           code == RD_KAFKA_RESP_ERR__TIMED_OUT_QUEUE || code == RD_KAFKA_RESP_ERR__MSG_TIMED_OUT ||
           code == RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN || code == RD_KAFKA_RESP_ERR__WAIT_COORD;
}

bool kafka_is_permanent_error(rd_kafka_resp_err_t code)
{
    switch (code) {
    case RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED:
    case RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED:
    case RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED:
    case RD_KAFKA_RESP_ERR_TRANSACTIONAL_ID_AUTHORIZATION_FAILED:
    case RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE:
    case RD_KAFKA_RESP_ERR_RECORD_LIST_TOO_LARGE:
    case RD_KAFKA_RESP_ERR_INVALID_RECORD:
    case RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION:
    case RD_KAFKA_RESP_ERR_INVALID_PARTITIONS:
    case RD_KAFKA_RESP_ERR_INVALID_REPLICATION_FACTOR:
    case RD_KAFKA_RESP_ERR_INVALID_CONFIG:
    case RD_KAFKA_RESP_ERR_INVALID_TRANSACTION_TIMEOUT:
    case RD_KAFKA_RESP_ERR_INVALID_SESSION_TIMEOUT:
    case RD_KAFKA_RESP_ERR_POLICY_VIOLATION:
    case RD_KAFKA_RESP_ERR_INCONSISTENT_GROUP_PROTOCOL:
    case RD_KAFKA_RESP_ERR__UNSUPPORTED_FEATURE:
        return true;
    default:
        return false;
    }
}

bool kafka_client_set_error(struct kafka_client *client, rd_kafka_resp_err_t code,
                            struct error *err, const char *action, ...)
{
    va_list arguments;
    char *text;

    if (!signals_check(err))
        return false;
    va_start(arguments, action);
    if (vasprintf(&text, action, arguments) < 0)
        mem_exit_out_of_memory();
    va_end(arguments);

    rd_kafka_poll(client->handle, 0);
    error_set(err,
              client->handshake_failure || kafka_is_permanent_error(code) ? STATUS_PERMANENT
                                                                          : STATUS_RETRY,
              "could not %s: %s", text,
              client->handshake_failure    ? client->handshake_failure
              : is_unreachable_error(code) ? "the Kafka brokers do not answer"
                                           : rd_kafka_err2str(code));
    free(text);
    if (client->last_error && is_unreachable_error(code))
        error_detail(err, "%s.", client->last_error);
    if (is_unreachable_error(code) && !client->has_connected)
        error_hint(err, "Check that the brokers run, and -b, -X and -F. Nothing is lost.");
    else if (is_unreachable_error(code))
        error_hint(err, "Nothing is lost; run the same command when they are back.");
    return false;
}

struct kafka_retry kafka_retry_start(void)
{
    return (struct kafka_retry){clock_get_monotonic_ms(), INITIAL_ATTEMPT_TIMEOUT_MS};
}

bool kafka_client_should_retry(struct kafka_client *client, struct kafka_retry *retry,
                               rd_kafka_resp_err_t code)
{
    int64_t elapsed_ms = clock_get_monotonic_ms() - retry->start_ms;

    rd_kafka_poll(client->handle, is_unreachable_error(code) ? 0 : RETRY_DELAY_MS);
    /* On a slow network, the response may take longer than the timeout of one attempt. */
    if (code == RD_KAFKA_RESP_ERR__TIMED_OUT && retry->attempt_timeout_ms < MAX_ATTEMPT_TIMEOUT_MS)
        retry->attempt_timeout_ms *= 2;
    if (client->are_all_brokers_down && !client->has_connected &&
        elapsed_ms >= FIRST_CONNECTION_TIMEOUT_MS)
        return false;
    return !client->handshake_failure && !kafka_is_permanent_error(code) &&
           !signals_is_stop_requested() && elapsed_ms < client->options->timeout_ms;
}

rd_kafka_event_t *kafka_client_wait_for_response(struct kafka_client *client,
                                                 rd_kafka_queue_t *queue)
{
    struct kafka_retry retry = kafka_retry_start();
    rd_kafka_event_t *response;

    while (!(response = rd_kafka_queue_poll(queue, retry.attempt_timeout_ms)) &&
           kafka_client_should_retry(client, &retry, RD_KAFKA_RESP_ERR__TRANSPORT))
        continue;
    rd_kafka_queue_destroy(queue);
    return response;
}

const rd_kafka_metadata_t *kafka_client_fetch_metadata(struct kafka_client *client,
                                                       rd_kafka_topic_t *topic, struct error *err)
{
    struct kafka_retry retry = kafka_retry_start();
    const rd_kafka_metadata_t *metadata;
    rd_kafka_resp_err_t code;

    while ((code = rd_kafka_metadata(client->handle, !topic, topic, &metadata,
                                     retry.attempt_timeout_ms)))
        if (!kafka_client_should_retry(client, &retry, code)) {
            kafka_client_set_error(client, code, err, "%s",
                                   client->has_connected ? "fetch topic metadata" : "connect");
            return NULL;
        }
    client->has_connected = true;
    return metadata;
}

static rd_kafka_resp_err_t request_offsets(struct kafka_client *client,
                                           rd_kafka_topic_partition_list_t *list,
                                           int64_t logical_offset, int timeout_ms)
{
    for (int i = 0; i < list->cnt; i++)
        list->elems[i].offset = logical_offset;

    rd_kafka_resp_err_t code = rd_kafka_offsets_for_times(client->handle, list, timeout_ms);
    for (int i = 0; i < list->cnt && !code; i++)
        code =
            list->elems[i].offset < 0 ? RD_KAFKA_RESP_ERR_OFFSET_NOT_AVAILABLE : list->elems[i].err;
    return code;
}

static bool fetch_offsets(struct kafka_client *client, rd_kafka_topic_partition_list_t *list,
                          int64_t logical_offset, struct error *err)
{
    struct kafka_retry retry = kafka_retry_start();
    rd_kafka_resp_err_t code;

    while (list->cnt &&
           (code = request_offsets(client, list, logical_offset, retry.attempt_timeout_ms)))
        if (!kafka_client_should_retry(client, &retry, code))
            return kafka_client_set_error(client, code, err, "fetch the offsets of the topics");
    return true;
}

bool kafka_client_fetch_end_offsets(struct kafka_client *client,
                                    rd_kafka_topic_partition_list_t *list, struct error *err)
{
    return fetch_offsets(client, list, RD_KAFKA_OFFSET_END, err);
}

bool kafka_client_fetch_start_offsets(struct kafka_client *client,
                                      rd_kafka_topic_partition_list_t *list, struct error *err)
{
    return fetch_offsets(client, list, RD_KAFKA_OFFSET_BEGINNING, err);
}

char *kafka_client_fetch_cluster_id(struct kafka_client *client, struct error *err)
{
    char *id = rd_kafka_clusterid(client->handle, (int)client->options->timeout_ms);
    char *copy = mem_copy_text(id);

    rd_kafka_mem_free(client->handle, id);
    if (!copy)
        error_set(err, STATUS_RETRY, "the brokers do not report their cluster id");
    return copy;
}
