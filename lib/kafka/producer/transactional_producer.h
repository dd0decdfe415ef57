/* A transactional producer. Opening one fences every earlier producer with the same id. */
#ifndef PGCDC_KAFKA_PRODUCER_TRANSACTIONAL_PRODUCER_H
#define PGCDC_KAFKA_PRODUCER_TRANSACTIONAL_PRODUCER_H

#include "base/map.h"
#include "kafka/topic.h"

/* A topic that is open for writing, with its cached metadata. */
struct topic_handle {
    rd_kafka_topic_t *handle;
    int32_t partition_count;
    int64_t refreshed_ms;
    int64_t max_batch_bytes; /* the topic's max.message.bytes; 0 if an ACL hides it */
    int64_t *queued_bytes;   /* by partition, an upper bound since the last flush */
    struct topic_handle *next;
};

/* The largest record that a broker rejected. */
struct delivery_failure {
    rd_kafka_resp_err_t code;
    const rd_kafka_topic_t *topic;
    size_t size;
};

/* Starts zeroed. */
struct txn_producer {
    struct kafka_client client; /* first, since callbacks get its address */
    struct map topics_by_name;
    struct topic_handle *topics;
    bool in_transaction;
    int64_t delivery_report_count; /* of successes and failures */
    struct delivery_failure delivery_failure;
    /* A record in flight whose uncompressed size exceeds its topic's limit. */
    struct delivery_failure oversized;
    int64_t batch_bytes;       /* librdkafka's batch.size */
    int64_t max_message_bytes; /* librdkafka's message.max.bytes */
};

/* A record to send. A span whose data is NULL is null in Kafka. */
struct outgoing_record {
    struct topic_handle *topic;
    int32_t partition;
    struct span key;
    struct span value;
    rd_kafka_headers_t *headers; /* or NULL */
};

/* Opens the producer, which fences earlier ones and completes their transactions. */
bool txn_producer_open(struct txn_producer *producer, const struct kafka_options *options,
                       const char *transactional_id, struct error *err);
/* Discards unsent records, and frees the producer. Safe on a zeroed one. */
void txn_producer_release(struct txn_producer *producer);

/* Returns the handle of topic `name`, valid until txn_producer_release(); or NULL on failure.
 * Creates a missing topic with `spec`, and refreshes the partition count every five minutes, like
 * the Java client. */
struct topic_handle *txn_producer_get_topic(struct txn_producer *producer, struct span name,
                                            const struct topic_spec *spec, struct error *err);
/* Returns true if txn_producer_get_topic() has been called for `name`. */
bool txn_producer_has_topic(const struct txn_producer *producer, struct span name);
/* Returns the partition that the Java client chooses for `key`; 0 for a null key, to keep order. */
int32_t topic_handle_get_partition(const struct topic_handle *topic, struct span key);

/* Returns an upper bound for the uncompressed size of a batch that holds only `record`. */
int64_t outgoing_record_estimate_batch_bytes(const struct outgoing_record *record);
/* Returns the size of the largest batch that both librdkafka and the topic accept. */
int64_t txn_producer_get_size_limit(const struct txn_producer *producer,
                                    const struct topic_handle *topic);

/* Sends `record`, and begins a transaction if none is open. Copies the key and the value, and takes
 * ownership of the headers. */
bool txn_producer_send(struct txn_producer *producer, struct outgoing_record record,
                       struct error *err);
/* Commits the transaction. After a failure, only the next producer with this transactional id can
 * determine whether the commit took effect. */
bool txn_producer_commit(struct txn_producer *producer, struct error *err);
/* Aborts the transaction, if one is open. */
bool txn_producer_abort(struct txn_producer *producer, struct error *err);

#endif
