/* Reads and alters the settings of topics with DescribeConfigs and AlterConfigs. */
#include "kafka/topic_config.h"

#include "base/log.h"
#include "base/units.h"
#include "kafka/topic.h"

static const char CLEANUP_POLICY[] = "cleanup.policy";

typedef void config_request_fn(rd_kafka_t *, rd_kafka_ConfigResource_t **, size_t,
                               const rd_kafka_AdminOptions_t *, rd_kafka_queue_t *);

struct config_response {
    rd_kafka_event_t *event; /* owns `resource`; may be NULL */
    const rd_kafka_ConfigResource_t *resource;
    rd_kafka_resp_err_t code;
};

static struct config_response send_request(struct kafka_client *client, config_request_fn *request,
                                           rd_kafka_ConfigResource_t *resource)
{
    rd_kafka_queue_t *queue = rd_kafka_queue_new(client->handle);
    size_t count = 0;

    request(client->handle, &resource, 1, NULL, queue);

    rd_kafka_event_t *event = kafka_client_wait_for_response(client, queue);
    rd_kafka_resp_err_t code = event ? rd_kafka_event_error(event) : RD_KAFKA_RESP_ERR__TIMED_OUT;
    if (code)
        return (struct config_response){event, NULL, code};

    const rd_kafka_ConfigResource_t **results =
        request == rd_kafka_AlterConfigs ? rd_kafka_AlterConfigs_result_resources(event, &count)
                                         : rd_kafka_DescribeConfigs_result_resources(event, &count);
    if (!count)
        return (struct config_response){event, NULL, RD_KAFKA_RESP_ERR__BAD_MSG};
    return (struct config_response){event, *results, rd_kafka_ConfigResource_error(*results)};
}

/* Retries, since a broker may not know a topic that was just created. */
static struct config_response describe_topic(struct kafka_client *client, const char *name)
{
    rd_kafka_ConfigResource_t *topic = rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_TOPIC, name);
    struct kafka_retry retry = kafka_retry_start();
    struct config_response response;

    while ((response = send_request(client, rd_kafka_DescribeConfigs, topic)).code &&
           kafka_client_should_retry(client, &retry, response.code))
        rd_kafka_event_destroy(response.event);
    rd_kafka_ConfigResource_destroy(topic);
    return response;
}

static const rd_kafka_ConfigEntry_t **get_entries(struct config_response response, size_t *count)
{
    *count = 0;
    return response.code ? NULL : rd_kafka_ConfigResource_configs(response.resource, count);
}

static void parse_entry(struct topic_config *config, const char *name, const char *value)
{
    if (strcmp(name, CLEANUP_POLICY) == 0) {
        config->is_compacted = strstr(value, "compact") != NULL;
        config->has_retention = strstr(value, "delete") != NULL;
    } else if (strcmp(name, "delete.retention.ms") == 0) {
        parse_i64(span_from_text(value), &config->delete_retention_ms);
    } else if (strcmp(name, "max.message.bytes") == 0) {
        parse_i64(span_from_text(value), &config->max_message_bytes);
    }
}

bool topic_read_config(struct kafka_client *client, const char *name, struct topic_config *config,
                       struct error *err)
{
    struct config_response response = describe_topic(client, name);
    size_t count;
    const rd_kafka_ConfigEntry_t **entries = get_entries(response, &count);

    *config = (struct topic_config){.is_known = !response.code};
    for (size_t i = 0; i < count; i++)
        if (rd_kafka_ConfigEntry_value(entries[i]))
            parse_entry(config, rd_kafka_ConfigEntry_name(entries[i]),
                        rd_kafka_ConfigEntry_value(entries[i]));
    rd_kafka_event_destroy(response.event);
    return !response.code || response.code == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED ||
           kafka_client_set_error(client, response.code, err, "read the settings of topic \"%s\"",
                                  name);
}

bool topic_may_be_compacted(struct kafka_client *client, const char *name)
{
    struct topic_config config;
    struct error ignored = {0};

    topic_read_config(client, name, &config, &ignored);
    error_clear(&ignored);
    return !config.is_known || config.is_compacted;
}

/* AlterConfigs resets each setting that the request omits, so the request repeats them all. */
static bool enable_compaction(struct kafka_client *client, const char *name, struct error *err)
{
    rd_kafka_ConfigResource_t *topic = rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_TOPIC, name);
    struct config_response response = describe_topic(client, name);
    size_t count;
    const rd_kafka_ConfigEntry_t **entries = get_entries(response, &count);

    rd_kafka_ConfigResource_set_config(topic, CLEANUP_POLICY, "compact");
    for (size_t i = 0; i < count; i++)
        if (rd_kafka_ConfigEntry_source(entries[i]) ==
                RD_KAFKA_CONFIG_SOURCE_DYNAMIC_TOPIC_CONFIG &&
            strcmp(rd_kafka_ConfigEntry_name(entries[i]), CLEANUP_POLICY) != 0)
            rd_kafka_ConfigResource_set_config(topic, rd_kafka_ConfigEntry_name(entries[i]),
                                               rd_kafka_ConfigEntry_value(entries[i]));
    if (!response.code) {
        rd_kafka_event_destroy(response.event);
        response = send_request(client, rd_kafka_AlterConfigs, topic);
    }
    rd_kafka_event_destroy(response.event);
    rd_kafka_ConfigResource_destroy(topic);
    if (!response.code) {
        log_notice("set cleanup.policy=compact on topic \"%s\"", name);
        return true;
    }
    kafka_client_set_error(client, response.code, err, "set cleanup.policy=compact on topic \"%s\"",
                           name);
    return error_hint(err, "Retention would delete pgcdc's state. Set that policy on the topic.");
}

bool topic_check_internal(struct kafka_client *client, const char *name, bool may_alter,
                          struct error *err)
{
    struct topic_config config = {0};
    int32_t partition_count;

    if (!topic_fetch_partition_count(client, name, &partition_count, err) ||
        (partition_count && !topic_read_config(client, name, &config, err)))
        return false;
    if (!config.has_retention)
        return true;

    rd_kafka_topic_partition_list_t *starts = rd_kafka_topic_partition_list_new(1);
    rd_kafka_topic_partition_list_add(starts, name, 0);
    bool ok = kafka_client_fetch_start_offsets(client, starts, err);
    int64_t start_offset = starts->elems[0].offset;
    rd_kafka_topic_partition_list_destroy(starts);
    if (ok && start_offset) {
        error_set(err, STATUS_PERMANENT,
                  "retention has removed records of pgcdc's topic \"%s\", up to offset %" PRId64,
                  name, start_offset);
        return error_hint(err, "Set cleanup.policy=compact on it, then produce a new snapshot of "
                               "every table.");
    }
    return ok && (!may_alter || enable_compaction(client, name, err));
}
