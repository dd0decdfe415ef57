/* Formats topic names, and creates topics. */
#include "kafka/topic.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdlib.h>

#include "base/hash.h"
#include "base/log.h"

char *topic_format_name(const char *format, ...)
{
    struct buf name = {0};
    va_list arguments;
    char *text;

    va_start(arguments, format);
    if (vasprintf(&text, format, arguments) < 0)
        mem_exit_out_of_memory();
    va_end(arguments);

    /* Debezium replaces each UTF-16 code unit, so a four-byte character gives two underscores. */
    for (const unsigned char *p = (const unsigned char *)text; *p; p++) {
        if (*p < 0x80 && (isalnum(*p) || *p == '.' || *p == '-'))
            buf_add_char(&name, (char)*p);
        else if ((*p & 0xC0) != 0x80)
            buf_add_text(&name, *p >= 0xF0 ? "__" : "_");
    }
    free(text);
    if (name.len > MAX_TOPIC_NAME_LENGTH)
        name.len = MAX_TOPIC_NAME_LENGTH;
    return buf_detach(&name);
}

/* The algorithm is 64-bit FNV-1a. */
struct stable_hash stable_hash_compute(struct span text)
{
    struct stable_hash result;

    snprintf(result.text, sizeof result.text, "%016" PRIx64, hash_compute_stable(text));
    return result;
}

struct topic_spec topic_get_internal_spec(int64_t replication_factor)
{
    /* The segments are small, since the active one is never compacted and each start reads all of
     * it. 50 MiB is the minimum of Confluent Cloud. */
    static const char *settings[] = {"cleanup.policy=compact", "segment.bytes=52428800",
                                     "segment.ms=86400000"};

    return (struct topic_spec){1, replication_factor, {settings, COUNT_OF(settings)}};
}

static rd_kafka_event_t *send_create_request(struct kafka_client *client, const char *name,
                                             const struct topic_spec *spec)
{
    rd_kafka_queue_t *queue = rd_kafka_queue_new(client->handle);
    char unused[1];
    rd_kafka_NewTopic_t *topic = rd_kafka_NewTopic_new(
        name, spec->partition_count ? (int)spec->partition_count : -1,
        spec->replication_factor ? (int)spec->replication_factor : -1, unused, sizeof unused);

    for (size_t i = 0; i < spec->settings.count; i++) {
        const char *setting = spec->settings.items[i];
        char *key = mem_copy_span(setting, strcspn(setting, "="));

        rd_kafka_NewTopic_set_config(topic, key, setting + strlen(key) + 1);
        free(key);
    }
    rd_kafka_CreateTopics(client->handle, &topic, 1, NULL, queue);
    rd_kafka_NewTopic_destroy(topic);
    return kafka_client_wait_for_response(client, queue);
}

static bool create_topic(struct kafka_client *client, const char *name,
                         const struct topic_spec *spec, struct error *err)
{
    rd_kafka_event_t *response = send_create_request(client, name, spec);
    rd_kafka_resp_err_t code =
        response ? rd_kafka_event_error(response) : RD_KAFKA_RESP_ERR__TIMED_OUT;
    const char *reason = NULL;
    size_t count = 0;

    if (!code) {
        const rd_kafka_topic_result_t **results = rd_kafka_CreateTopics_result_topics(
            rd_kafka_event_CreateTopics_result(response), &count);

        code = count ? rd_kafka_topic_result_error(*results) : RD_KAFKA_RESP_ERR__BAD_MSG;
        reason = count ? rd_kafka_topic_result_error_string(*results) : NULL;
    }

    bool ok = !code || code == RD_KAFKA_RESP_ERR_TOPIC_ALREADY_EXISTS ||
              kafka_client_set_error(client, code, err, "create topic \"%s\"", name);
    if (!ok && reason)
        error_detail(err, "%s", reason);
    if (!code)
        log_verbose("created topic \"%s\"", name);
    rd_kafka_event_destroy(response);
    return ok;
}

bool topic_ensure_exists(struct kafka_client *client, rd_kafka_topic_t *topic,
                         const struct topic_spec *spec, int32_t *partition_count, struct error *err)
{
    struct kafka_retry retry = kafka_retry_start();
    const char *name = rd_kafka_topic_name(topic);

    for (bool is_created = false;;) {
        const rd_kafka_metadata_t *metadata = kafka_client_fetch_metadata(client, topic, err);

        if (!metadata)
            return false;
        rd_kafka_resp_err_t code =
            metadata->topic_cnt ? metadata->topics->err : RD_KAFKA_RESP_ERR__BAD_MSG;
        *partition_count = code ? 0 : metadata->topics->partition_cnt;
        rd_kafka_metadata_destroy(metadata);

        bool is_missing = code == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART;
        if (*partition_count || (is_missing && !spec))
            return true;
        if (is_missing && !is_created) {
            if (!(is_created = create_topic(client, name, spec, err)))
                return false;
        } else if (!kafka_client_should_retry(client, &retry, code)) {
            return kafka_client_set_error(client, code, err, "open topic \"%s\"", name);
        }
    }
}

bool topic_fetch_partition_count(struct kafka_client *client, const char *name,
                                 int32_t *partition_count, struct error *err)
{
    rd_kafka_topic_t *topic = rd_kafka_topic_new(client->handle, name, NULL);
    bool ok = topic_ensure_exists(client, topic, NULL, partition_count, err);

    rd_kafka_topic_destroy(topic);
    return ok;
}
