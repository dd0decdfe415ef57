/* Reads partitions with librdkafka's simple consumer API. */
#include "kafka/standalone_consumer.h"

#include "base/wait.h"
#include "kafka/client_config.h"
#include "kafka/record.h"
#include "kafka/topic.h"

bool standalone_consumer_open(struct kafka_client *consumer, const struct kafka_options *options,
                              struct error *err)
{
    /* clang-format off */
    static const char *const fixed[] = {
        "isolation.level", "read_committed",
        "enable.partition.eof", "true",
        "enable.auto.commit", "false",
        "enable.auto.offset.store", "false",
        "auto.offset.reset", "earliest",
        "fetch.wait.max.ms", "1",
        "fetch.error.backoff.ms", "50",
        NULL};
    /* clang-format on */
    rd_kafka_conf_t *conf = kafka_config_new(options, (const char *[]){NULL}, fixed, err);
    const rd_kafka_metadata_t *metadata = NULL;

    if (conf && kafka_client_open(consumer, options, RD_KAFKA_CONSUMER, conf, err))
        metadata = kafka_client_fetch_metadata(consumer, NULL, err);
    if (metadata)
        rd_kafka_metadata_destroy(metadata);
    return metadata != NULL;
}

/* Returns the next record or the end-of-partition event; or NULL on failure. */
static rd_kafka_message_t *fetch_record(struct kafka_client *consumer, rd_kafka_topic_t *topic,
                                        int32_t partition, struct error *err)
{
    struct kafka_retry retry = kafka_retry_start();
    rd_kafka_resp_err_t code;

    do {
        rd_kafka_message_t *record = rd_kafka_consume(topic, partition, retry.attempt_timeout_ms);

        code = record ? record->err : RD_KAFKA_RESP_ERR__TRANSPORT;
        if (!code || code == RD_KAFKA_RESP_ERR__PARTITION_EOF)
            return record;
        if (record)
            rd_kafka_message_destroy(record);
    } while (kafka_client_should_retry(consumer, &retry, code));
    kafka_client_set_error(consumer, code, err, "read topic \"%s\"", rd_kafka_topic_name(topic));
    return NULL;
}

bool standalone_consumer_read(struct kafka_client *consumer, const char *name, int32_t partition,
                              int64_t *offset, record_callback_fn *callback, void *context,
                              struct error *err)
{
    rd_kafka_topic_t *topic = rd_kafka_topic_new(consumer->handle, name, NULL);
    int32_t partition_count;
    bool ok = topic_ensure_exists(consumer, topic, NULL, &partition_count, err);

    if (ok && partition < partition_count) {
        ok =
            !rd_kafka_consume_start(topic, partition, *offset) ||
            kafka_client_set_error(consumer, rd_kafka_last_error(), err, "read topic \"%s\"", name);
        for (bool is_done = false; ok && !is_done;) {
            rd_kafka_message_t *record = fetch_record(consumer, topic, partition, err);

            if (!record) {
                ok = false;
                break;
            }
            is_done = record->err == RD_KAFKA_RESP_ERR__PARTITION_EOF;
            *offset = record->offset + !is_done;
            is_done = is_done || !wait_yield(err) || !callback(context, record, err);
            ok = !err->interrupted && (!err->status || record_add_error_context(record, err));
            rd_kafka_message_destroy(record);
        }
        rd_kafka_consume_stop(topic, partition);
    }
    rd_kafka_topic_destroy(topic);
    return ok;
}
