/* Writes outbox events, logical messages, transaction metadata and heartbeats. */
#include "kafka/producer/auxiliary_records.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/wait.h"
#include "kafka/producer/oversized_record.h"

enum { HEARTBEAT_INTERVAL_MS = 1000, SKIP_WARNING_INTERVAL_MS = 10000 };

struct auxiliary_writer {
    struct producer_context *context;
    struct transaction_metadata transaction; /* its xid is 0 if none is open */
    size_t collection_capacity;
    struct map collections_by_name;
    int64_t next_heartbeat_ms;
    int64_t next_skip_warning_ms;
    lsn_t untrusted_lsn; /* of the message being written, if any role could have emitted it */
    const struct row_change *message; /* that is being written; NULL for other records */

    struct change scanned;
    struct fields headers;
    struct buf topic;
    struct buf key;
    struct buf value;
    struct buf header_name;
    struct buf scratch;
};

struct auxiliary_writer *auxiliary_writer_new(struct producer_context *context)
{
    struct auxiliary_writer *writer = mem_alloc_zeroed(1, sizeof *writer);

    writer->context = context;
    return writer;
}

void auxiliary_writer_free(struct auxiliary_writer *writer)
{
    auxiliary_writer_discard_transaction(writer);
    free(writer->transaction.collections);
    map_release(&writer->collections_by_name);
    change_release(&writer->scanned);
    fields_release(&writer->headers);
    buf_release(&writer->topic);
    buf_release(&writer->key);
    buf_release(&writer->value);
    buf_release(&writer->header_name);
    buf_release(&writer->scratch);
    free(writer);
}

static const char *get_topic_prefix(const struct auxiliary_writer *writer)
{
    const struct kafka_options *kafka = writer->context->kafka;

    return kafka->prefix;
}

/* Returns true for an oversized message of an unprivileged role, which must not stop the feed. */
static bool skip_untrusted_record(struct auxiliary_writer *writer,
                                  const struct outgoing_record *record)
{
    int64_t limit_bytes = txn_producer_get_size_limit(&writer->context->producer, record->topic);

    if (!writer->untrusted_lsn || outgoing_record_estimate_batch_bytes(record) <= limit_bytes)
        return false;
    if (clock_get_monotonic_ms() >= writer->next_skip_warning_ms) {
        writer->next_skip_warning_ms = clock_get_monotonic_ms() + SKIP_WARNING_INTERVAL_MS;
        log_warning("skipped the untrusted message at " LSN_FORMAT ": its %" PRId64
                    " bytes exceed the limit of %" PRId64 " for topic \"%s\"",
                    LSN_ARGS(writer->untrusted_lsn), outgoing_record_estimate_batch_bytes(record),
                    limit_bytes, rd_kafka_topic_name(record->topic->handle));
    }
    return true;
}

/* Sends `record` to the partition of its key in `topic`. Takes ownership of its headers. */
static bool send_record(struct auxiliary_writer *writer, struct span topic,
                        struct outgoing_record record, struct error *err)
{
    struct producer_context *context = writer->context;
    const struct row_change *message = writer->message;

    record.topic =
        txn_producer_get_topic(&context->producer, topic, &context->options->topic_spec, err);

    bool is_skipped = !record.topic || skip_untrusted_record(writer, &record);
    bool ok =
        record.topic && (is_skipped || !message ||
                         oversized_record_divert(context, &record, 0, message, &is_skipped, err));
    if (ok && !is_skipped) {
        record.partition = topic_handle_get_partition(record.topic, record.key);
        return txn_producer_send(&context->producer, record, err) ||
               (message && oversized_record_add_error_context(context, record, message, err));
    }
    if (record.headers)
        rd_kafka_headers_destroy(record.headers);
    return ok;
}

/* Sends writer->key and writer->value to the topic `prefix`.`suffix`. */
static bool send_buffered_record(struct auxiliary_writer *writer, enum auxiliary_kind kind,
                                 const char *prefix, const char *suffix, struct error *err)
{
    struct producer_context *context = writer->context;

    writer->topic.len = 0;
    buf_printf(&writer->topic, "%s.%s", prefix, suffix);
    if (!record_format_convert_auxiliary(context->format, &context->encoder, context->kafka, kind,
                                         buf_get_text(&writer->topic), &writer->key, &writer->value,
                                         err))
        return false;

    struct outgoing_record record = {.key = buf_get_span(&writer->key),
                                     .value = buf_get_span(&writer->value)};
    return send_record(writer, buf_get_span(&writer->topic), record, err);
}

/* Returns the bytes of an outbox event's key or payload; NULL data for a null or absent value. */
static struct span encode_outbox_value(struct producer_context *context, struct value value,
                                       struct buf *buffer)
{
    buffer->len = 0;
    return value_is_set(value)
               ? context->format->encode_outbox_value(&context->encoder, value, buffer)
               : (struct span){0};
}

static bool write_outbox_event(struct auxiliary_writer *writer,
                               const struct scanned_outbox_event *event, struct error *err)
{
    struct outgoing_record record = {
        .key = encode_outbox_value(writer->context, event->key, &writer->key),
        .value = encode_outbox_value(writer->context, event->payload, &writer->value)};

    if (event->headers.kind == VALUE_OBJECT) {
        if (!fields_scan(&writer->headers, value_json(event->headers), err))
            return false;
        record.headers = rd_kafka_headers_new(writer->headers.count);
    }
    for (size_t i = 0; record.headers && i < writer->headers.count; i++) {
        const struct field *header = &writer->headers.items[i];
        struct span name = value_text(header->name, &writer->header_name);
        struct span text = value_is_set(header->value) ? value_text(header->value, &writer->scratch)
                                                       : (struct span){0};

        rd_kafka_header_add(record.headers, name.data, (ssize_t)name.len, text.data,
                            (ssize_t)text.len);
    }
    return send_record(writer, value_text(event->topic, &writer->topic), record, err);
}

static bool write_logical_message(struct auxiliary_writer *writer, const struct row_change *change,
                                  struct error *err)
{
    struct producer_context *context = writer->context;
    struct scanned_message message;
    struct transaction_order order;

    if (!change_scan_message(&writer->scanned, &message, err) ||
        message.prefix.kind != VALUE_STRING || message.content.kind != VALUE_STRING)
        return error_set(err, STATUS_PERMANENT,
                         "line %" PRIu64
                         ": an \"m\" line needs a topic, or a message with a prefix and content",
                         change->line_number);
    if (!auxiliary_writer_count_event(writer, change, "message", &order, err))
        return false;
    writer->key.len = writer->value.len = 0;
    buf_add_text(&writer->key, "{\"prefix\":");
    debezium_encode_string(value_text(message.prefix, &writer->scratch), &writer->key);
    buf_add_char(&writer->key, '}');
    context->format->encode_message(&context->encoder, change, &message, order, &writer->value);
    return send_buffered_record(writer, AUXILIARY_MESSAGE, get_topic_prefix(writer), "message",
                                err);
}

bool auxiliary_writer_write_message(struct auxiliary_writer *writer,
                                    const struct row_change *change, bool *is_outbox_event,
                                    struct error *err)
{
    if (!change_scan(&writer->scanned, change->line, err))
        return false;
    if (change_is_untrusted(&writer->scanned))
        writer->untrusted_lsn = lsn_max(change->position.lsn, 1);

    struct scanned_outbox_event event = change_get_outbox_event(&writer->scanned);
    *is_outbox_event = event.topic.kind == VALUE_STRING && event.topic.len > strlen("\"\"");
    writer->message = change;

    bool ok = *is_outbox_event ? write_outbox_event(writer, &event, err)
                               : write_logical_message(writer, change, err);
    writer->untrusted_lsn = LSN_NONE;
    writer->message = NULL;
    return ok;
}

bool auxiliary_writer_write_heartbeat(struct auxiliary_writer *writer, struct error *err)
{
    const struct produce_options *options = writer->context->options;

    if (!options->writes_heartbeats || clock_get_monotonic_ms() < writer->next_heartbeat_ms)
        return true;
    writer->next_heartbeat_ms = clock_get_monotonic_ms() + HEARTBEAT_INTERVAL_MS;
    writer->key.len = writer->value.len = 0;
    buf_printf(&writer->key, "{\"serverName\":\"%s\"}", get_topic_prefix(writer));
    buf_printf(&writer->value, "{\"ts_ms\":%" PRId64 "}", clock_get_wall_ms());
    return send_buffered_record(writer, AUXILIARY_HEARTBEAT, "__debezium-heartbeat",
                                get_topic_prefix(writer), err);
}

static bool write_transaction_record(struct auxiliary_writer *writer,
                                     enum transaction_boundary boundary, struct error *err)
{
    writer->key.len = writer->value.len = 0;
    envelope_write_transaction(&writer->transaction, boundary, &writer->key, &writer->value);
    return send_buffered_record(writer, AUXILIARY_TRANSACTION, get_topic_prefix(writer),
                                "transaction", err);
}

void auxiliary_writer_discard_transaction(struct auxiliary_writer *writer)
{
    struct transaction_metadata *transaction = &writer->transaction;

    for (size_t i = 0; i < transaction->collection_count; i++) {
        free(transaction->collections[i]->name);
        free(transaction->collections[i]);
    }
    *transaction = (struct transaction_metadata){.collections = transaction->collections};
    map_clear(&writer->collections_by_name);
}

bool auxiliary_writer_end_transaction(struct auxiliary_writer *writer, struct error *err)
{
    if (!writer->transaction.xid)
        return true;

    bool ok = write_transaction_record(writer, TRANSACTION_BOUNDARY_END, err);
    auxiliary_writer_discard_transaction(writer);
    return ok;
}

static struct collection_count *get_or_add_collection(struct auxiliary_writer *writer,
                                                      const char *name)
{
    struct transaction_metadata *transaction = &writer->transaction;
    void **slot = map_put(&writer->collections_by_name, span_from_text(name));

    if (!*slot) {
        struct collection_count *collection = mem_alloc_zeroed(1, sizeof *collection);

        collection->name = mem_copy_text(name);
        transaction->collections =
            mem_grow(transaction->collections, &writer->collection_capacity,
                     transaction->collection_count + 1, sizeof(struct collection_count *));
        transaction->collections[transaction->collection_count++] = collection;
        *slot = collection;
    }
    return *slot;
}

bool auxiliary_writer_count_event(struct auxiliary_writer *writer, const struct row_change *change,
                                  const char *collection, struct transaction_order *order,
                                  struct error *err)
{
    const struct produce_options *options = writer->context->options;
    struct transaction_metadata *transaction = &writer->transaction;

    *order = (struct transaction_order){0};
    if (!options->writes_transactions || !change->xid || change->op == 'r')
        return true;
    if (transaction->xid != change->xid || transaction->commit_lsn != change->position.commit_lsn) {
        if (!auxiliary_writer_end_transaction(writer, err))
            return false;
        transaction->xid = change->xid;
        transaction->commit_lsn = change->position.commit_lsn;
        transaction->ts_ms = change->ts_ms;
        if (!write_transaction_record(writer, TRANSACTION_BOUNDARY_BEGIN, err))
            return false;
    }
    order->total = ++transaction->event_count;
    order->in_collection = ++get_or_add_collection(writer, collection)->event_count;
    return true;
}
