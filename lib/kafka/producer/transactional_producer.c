/* Sends records in Kafka transactions, within each topic's size limit. */
#include "kafka/producer/transactional_producer.h"

#include <malloc.h>
#include <stdlib.h>

#include "base/units.h"
#include "base/wait.h"
#include "kafka/client_config.h"
#include "kafka/topic_config.h"

enum {
    METADATA_REFRESH_MS = 300 * 1000,
    ABORT_TIMEOUT_MS = 5000,
    /* Upper bounds for what the record format and the compression frame add. */
    RECORD_OVERHEAD_BYTES = 64,
    BATCH_OVERHEAD_BYTES = 128,
};

static void add_error_hint(struct txn_producer *producer, rd_kafka_resp_err_t code,
                           struct error *err)
{
    switch (code) {
    case RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE:
    case RD_KAFKA_RESP_ERR_RECORD_LIST_TOO_LARGE:
        error_hint(err,
                   "Nothing is lost. Raise the topic's max.message.bytes and pass as much in "
                   "-X message.max.bytes, or drop the large column with pgcdc-filter. For small "
                   "messages, allow DescribeConfigs on the topic or lower -X batch.size.");
        break;
    case RD_KAFKA_RESP_ERR_TRANSACTIONAL_ID_AUTHORIZATION_FAILED:
        error_hint(err, "Allow Write on the transactional ids that begin with __pgcdc-state.%s.",
                   producer->client.options->prefix);
        break;
    case RD_KAFKA_RESP_ERR_INVALID_RECORD:
        error_hint(
            err, "A compacted topic rejects records without a key; --key sets a key for a table.");
        break;
    case RD_KAFKA_RESP_ERR_INVALID_TRANSACTION_TIMEOUT:
        error_hint(err,
                   "Pass the brokers' transaction.max.timeout.ms as -X transaction.timeout.ms.");
        break;
    case RD_KAFKA_RESP_ERR__FENCED:
    case RD_KAFKA_RESP_ERR_PRODUCER_FENCED:
    case RD_KAFKA_RESP_ERR_INVALID_PRODUCER_EPOCH:
        error_detail(err, "Another pgcdc-kafka has taken over this feed, or the transaction has "
                          "exceeded transaction.timeout.ms.");
        error_hint(err, "Nothing is lost. Run one producer for a slot and prefix, and copy a very "
                        "large table with pgcdc-stream --snapshot=incremental.");
        break;
    default:
        if (producer->client.last_error && !err->detail)
            error_detail(err, "%s.", producer->client.last_error);
    }
}

static bool set_error(struct txn_producer *producer, rd_kafka_resp_err_t code, const char *action,
                      struct error *err)
{
    rd_kafka_resp_err_t fatal = rd_kafka_fatal_error(producer->client.handle, NULL, 0);

    code = fatal ? fatal : code;
    kafka_client_set_error(&producer->client, code, err, "%s", action);
    add_error_hint(producer, code, err);
    return false;
}

static bool set_write_error(struct txn_producer *producer, rd_kafka_resp_err_t code,
                            const rd_kafka_topic_t *topic, size_t size, struct error *err)
{
    char *action = mem_format("write a message of %s to topic \"%s\"",
                              format_size((int64_t)size).text, rd_kafka_topic_name(topic));

    set_error(producer, code, action, err);
    free(action);
    return false;
}

/* Only stores a failure, since building its error polls, which a callback must not do. */
static void handle_delivery_report(rd_kafka_t *handle, const rd_kafka_message_t *record,
                                   void *client)
{
    struct txn_producer *producer = client;
    bool is_purged = record->err == RD_KAFKA_RESP_ERR__PURGE_QUEUE ||
                     record->err == RD_KAFKA_RESP_ERR__PURGE_INFLIGHT;

    (void)handle;
    producer->delivery_report_count++;
    if (record->err && !is_purged &&
        (!producer->delivery_failure.code || record->len > producer->delivery_failure.size))
        producer->delivery_failure =
            (struct delivery_failure){record->err, record->rkt, record->len};
}

static bool check_deliveries(struct txn_producer *producer, struct error *err)
{
    return !producer->delivery_failure.code ||
           set_write_error(producer, producer->delivery_failure.code,
                           producer->delivery_failure.topic, producer->delivery_failure.size, err);
}

/*
 * Sets `err` after a wait for delivery reports has timed out. A broker closes the connection on a
 * request above its socket.request.max.bytes, so an oversized record looks like an outage.
 */
static bool set_timeout_error(struct txn_producer *producer, struct error *err)
{
    if (!producer->oversized.code || signals_is_stop_requested())
        return set_error(producer, RD_KAFKA_RESP_ERR__TRANSPORT, "write to Kafka", err);

    const rd_kafka_metadata_t *metadata = kafka_client_fetch_metadata(&producer->client, NULL, err);
    if (!metadata)
        return false;
    rd_kafka_metadata_destroy(metadata);
    return set_write_error(producer, producer->oversized.code, producer->oversized.topic,
                           producer->oversized.size, err);
}

static int64_t get_setting(const rd_kafka_conf_t *conf, const char *name)
{
    char text[32];
    int64_t value = 0;

    if (rd_kafka_conf_get(conf, name, text, &(size_t){sizeof text}) == RD_KAFKA_CONF_OK)
        parse_i64(span_from_text(text), &value);
    return value;
}

/* Retries a transactional API call, which librdkafka resumes where it timed out. */
static bool retry_transaction_call(struct txn_producer *producer,
                                   rd_kafka_error_t *call(rd_kafka_t *, int), const char *action,
                                   struct error *err)
{
    struct kafka_retry retry = kafka_retry_start();
    rd_kafka_error_t *failure;

    while ((failure = call(producer->client.handle, retry.attempt_timeout_ms))) {
        rd_kafka_resp_err_t code = rd_kafka_error_code(failure);
        bool is_retriable = rd_kafka_error_is_retriable(failure);

        rd_kafka_error_destroy(failure);
        if (!is_retriable || !kafka_client_should_retry(&producer->client, &retry, code))
            return check_deliveries(producer, err) && set_error(producer, code, action, err);
    }
    return true;
}

/* Enlarges the queue to message.max.bytes, since a larger message would block indefinitely. */
static void fit_queue_to_message_size(rd_kafka_conf_t *conf)
{
    static const char queue[] = "queue.buffering.max.kbytes";
    char text[32];
    int64_t message_bytes = get_setting(conf, "message.max.bytes");

    if (get_setting(conf, queue) <= message_bytes / KIB) {
        snprintf(text, sizeof text, "%" PRId64, message_bytes / KIB + 1);
        rd_kafka_conf_set(conf, queue, text, NULL, 0);
    }
}

/* librdkafka frees its buffers after each request, and glibc would unmap them every time. */
static void retain_freed_memory(void)
{
#ifdef M_TRIM_THRESHOLD
    mallopt(M_MMAP_THRESHOLD, 4 * MIB);
    mallopt(M_TRIM_THRESHOLD, 16 * MIB);
#endif
}

bool txn_producer_open(struct txn_producer *producer, const struct kafka_options *options,
                       const char *transactional_id, struct error *err)
{
    /* clang-format off */
    const char *const defaults[] = {
        "transactional.id", transactional_id,
        /* A table's snapshot is one transaction. This is the brokers' default maximum. */
        "transaction.timeout.ms", "900000",
        "compression.codec", "lz4",
        "linger.ms", "20",
        "retry.backoff.ms", "5",
        "queue.buffering.max.kbytes", "4096",
        NULL};
    /* clang-format on */
    /* With read_uncommitted, kafka_client_fetch_end_offsets() returns the high watermarks. */
    const char *const fixed[] = {"delivery.report.only.error", "false", "isolation.level",
                                 "read_uncommitted", NULL};
    rd_kafka_conf_t *conf = kafka_config_new(options, defaults, fixed, err);

    if (!conf)
        return false;
    retain_freed_memory();
    fit_queue_to_message_size(conf);
    producer->batch_bytes = get_setting(conf, "batch.size");
    producer->max_message_bytes = get_setting(conf, "message.max.bytes");
    rd_kafka_conf_set_dr_msg_cb(conf, handle_delivery_report);
    if (!kafka_client_open(&producer->client, options, RD_KAFKA_PRODUCER, conf, err))
        return false;
    producer->client.has_connected = true;
    return retry_transaction_call(producer, rd_kafka_init_transactions, "start Kafka transactions",
                                  err);
}

void txn_producer_release(struct txn_producer *producer)
{
    if (producer->client.handle) {
        rd_kafka_purge(producer->client.handle, RD_KAFKA_PURGE_F_QUEUE | RD_KAFKA_PURGE_F_INFLIGHT);
        rd_kafka_poll(producer->client.handle, 0);
    }
    for (struct topic_handle *topic = producer->topics, *next; topic; topic = next) {
        next = topic->next;
        rd_kafka_topic_destroy(topic->handle);
        free(topic->queued_bytes);
        free(topic);
    }
    kafka_client_release(&producer->client);
    map_release(&producer->topics_by_name);
    *producer = (struct txn_producer){0};
}

static bool refresh_topic_metadata(struct txn_producer *producer, struct topic_handle *topic,
                                   const struct topic_spec *spec, struct error *err)
{
    struct topic_config config;
    int32_t partition_count;

    if (!topic_ensure_exists(&producer->client, topic->handle, spec, &partition_count, err) ||
        !topic_read_config(&producer->client, rd_kafka_topic_name(topic->handle), &config, err))
        return false;
    topic->queued_bytes =
        mem_resize(topic->queued_bytes, (size_t)partition_count, sizeof *topic->queued_bytes);
    for (int32_t i = topic->partition_count; i < partition_count; i++)
        topic->queued_bytes[i] = 0;
    topic->partition_count = partition_count;
    topic->max_batch_bytes = config.max_message_bytes;
    topic->refreshed_ms = clock_get_monotonic_ms();
    return true;
}

struct topic_handle *txn_producer_get_topic(struct txn_producer *producer, struct span name,
                                            const struct topic_spec *spec, struct error *err)
{
    struct topic_handle *topic = map_get(&producer->topics_by_name, name);

    if (!topic) {
        char *text = mem_copy_span(name.data, name.len);
        char *valid_name = topic_format_name("%s", text);

        topic = mem_alloc_zeroed(1, sizeof *topic);
        topic->handle = rd_kafka_topic_new(producer->client.handle, valid_name, NULL);
        topic->next = producer->topics;
        *map_put(&producer->topics_by_name, name) = producer->topics = topic;
        free(text);
        free(valid_name);
    }
    if (topic->partition_count &&
        clock_get_monotonic_ms() - topic->refreshed_ms < METADATA_REFRESH_MS)
        return topic;
    return refresh_topic_metadata(producer, topic, spec, err) ? topic : NULL;
}

bool txn_producer_has_topic(const struct txn_producer *producer, struct span name)
{
    return map_get(&producer->topics_by_name, name) != NULL;
}

int32_t topic_handle_get_partition(const struct topic_handle *topic, struct span key)
{
    if (!key.data || topic->partition_count == 1)
        return 0;
    return rd_kafka_msg_partitioner_murmur2(topic->handle, key.data, key.len,
                                            topic->partition_count, NULL, NULL);
}

/* Waits for the next delivery report. */
static bool wait_for_delivery_report(struct txn_producer *producer, struct error *err)
{
    struct kafka_retry retry = kafka_retry_start();
    int64_t old_report_count = producer->delivery_report_count;

    while (rd_kafka_poll(producer->client.handle, PERIODIC_CALLBACK_INTERVAL_MS),
           producer->delivery_report_count == old_report_count) {
        if (!check_deliveries(producer, err))
            return false;
        if (!kafka_client_should_retry(&producer->client, &retry, RD_KAFKA_RESP_ERR__TRANSPORT))
            return set_timeout_error(producer, err);
    }
    return check_deliveries(producer, err);
}

static bool begin_transaction(struct txn_producer *producer, struct error *err)
{
    rd_kafka_error_t *failure = rd_kafka_begin_transaction(producer->client.handle);
    rd_kafka_resp_err_t code = rd_kafka_error_code(failure);

    rd_kafka_error_destroy(failure);
    producer->in_transaction = !code;
    return !code || set_error(producer, code, "begin a Kafka transaction", err);
}

static bool enqueue_record(struct txn_producer *producer, const struct outgoing_record *record,
                           struct error *err)
{
    for (;;) {
        rd_kafka_resp_err_t code = rd_kafka_producev(
            producer->client.handle, RD_KAFKA_VTYPE_RKT, record->topic->handle,
            RD_KAFKA_VTYPE_PARTITION, record->partition, RD_KAFKA_VTYPE_MSGFLAGS,
            RD_KAFKA_MSG_F_COPY, RD_KAFKA_VTYPE_KEY, record->key.data, record->key.len,
            RD_KAFKA_VTYPE_VALUE, record->value.data, record->value.len,
            record->headers ? RD_KAFKA_VTYPE_HEADERS : RD_KAFKA_VTYPE_END, record->headers,
            RD_KAFKA_VTYPE_END);

        if (!code)
            return true;
        if (code != RD_KAFKA_RESP_ERR__QUEUE_FULL) {
            rd_kafka_poll(producer->client.handle, 0);
            return check_deliveries(producer, err) &&
                   set_write_error(producer, code, record->topic->handle, record->value.len, err);
        }
        if (!wait_for_delivery_report(producer, err))
            return false;
    }
}

/* Waits for all delivery reports. Each report restarts the timeout. */
static bool flush_records(struct txn_producer *producer, struct error *err)
{
    struct kafka_retry retry = kafka_retry_start();

    for (int64_t old_report_count = producer->delivery_report_count;
         rd_kafka_flush(producer->client.handle, PERIODIC_CALLBACK_INTERVAL_MS);
         old_report_count = producer->delivery_report_count) {
        /* After a failure, librdkafka holds the other records until the abort. */
        if (!check_deliveries(producer, err))
            return false;
        if (producer->delivery_report_count != old_report_count)
            retry = kafka_retry_start();
        if (!kafka_client_should_retry(&producer->client, &retry, RD_KAFKA_RESP_ERR__TRANSPORT))
            return set_timeout_error(producer, err);
    }
    producer->oversized.code = RD_KAFKA_RESP_ERR_NO_ERROR;
    return check_deliveries(producer, err);
}

static int64_t estimate_record_bytes(const struct outgoing_record *record)
{
    size_t size = RECORD_OVERHEAD_BYTES + record->key.len + record->value.len;
    const char *name;
    const void *value;
    size_t value_size;

    for (size_t i = 0; record->headers &&
                       !rd_kafka_header_get_all(record->headers, i, &name, &value, &value_size);
         i++)
        size += strlen(name) + value_size + 2 * sizeof(int32_t);
    return (int64_t)size;
}

int64_t outgoing_record_estimate_batch_bytes(const struct outgoing_record *record)
{
    return estimate_record_bytes(record) + BATCH_OVERHEAD_BYTES;
}

int64_t txn_producer_get_size_limit(const struct txn_producer *producer,
                                    const struct topic_handle *topic)
{
    return topic->max_batch_bytes && topic->max_batch_bytes < producer->max_message_bytes
               ? topic->max_batch_bytes
               : producer->max_message_bytes;
}

/* Flushes before `record` if the batch of its partition could exceed the topic's max.message.bytes.
 * That limit applies to a whole batch, and librdkafka has one batch.size for all topics. */
static bool limit_batch_size(struct txn_producer *producer, const struct outgoing_record *record,
                             struct error *err)
{
    struct topic_handle *topic = record->topic;
    int64_t *queued_bytes = &topic->queued_bytes[record->partition];

    if (!topic->max_batch_bytes || topic->max_batch_bytes >= producer->batch_bytes)
        return true;

    int64_t record_bytes = estimate_record_bytes(record);
    if (*queued_bytes &&
        *queued_bytes + record_bytes + BATCH_OVERHEAD_BYTES > topic->max_batch_bytes) {
        if (!flush_records(producer, err))
            return false;
        memset(topic->queued_bytes, 0, (size_t)topic->partition_count * sizeof *queued_bytes);
    }
    *queued_bytes += record_bytes;
    return true;
}

bool txn_producer_send(struct txn_producer *producer, struct outgoing_record record,
                       struct error *err)
{
    if (!(producer->in_transaction || begin_transaction(producer, err)) ||
        !limit_batch_size(producer, &record, err) || !enqueue_record(producer, &record, err)) {
        if (record.headers)
            rd_kafka_headers_destroy(record.headers);
        return false;
    }
    if (!record.topic->max_batch_bytes ||
        (int64_t)record.value.len <= record.topic->max_batch_bytes)
        return true;
    /* The limit applies after compression, so only the broker can decide. */
    producer->oversized = (struct delivery_failure){RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE,
                                                    record.topic->handle, record.value.len};
    return flush_records(producer, err);
}

bool txn_producer_commit(struct txn_producer *producer, struct error *err)
{
    if (!flush_records(producer, err))
        return false;
    producer->in_transaction = false;
    return retry_transaction_call(producer, rd_kafka_commit_transaction,
                                  "commit a Kafka transaction", err);
}

bool txn_producer_abort(struct txn_producer *producer, struct error *err)
{
    if (!producer->in_transaction)
        return true;
    producer->in_transaction = false;

    rd_kafka_error_t *failure =
        rd_kafka_abort_transaction(producer->client.handle, ABORT_TIMEOUT_MS);
    rd_kafka_resp_err_t code = rd_kafka_error_code(failure);
    rd_kafka_error_destroy(failure);
    producer->delivery_failure.code = producer->oversized.code = RD_KAFKA_RESP_ERR_NO_ERROR;
    return !code || set_error(producer, code, "abort a Kafka transaction", err);
}
