/* Converts one row change to its records: a key, a value, headers, and perhaps a tombstone. */
#include "kafka/producer/change_records.h"

#include <stdlib.h>

#include "base/log.h"
#include "kafka/producer/oversized_record.h"
#include "kafka/producer/table_topic.h"
#include "kafka/topic_config.h"

/* An upper bound for the headers of a record, without the other key of a key change. */
enum { MAX_HEADER_BYTES = 256 };

struct change_writer {
    struct producer_context *context;
    struct auxiliary_writer *auxiliary;
    struct change scanned;
    struct buf key;
    struct buf other_key; /* of the other half of a key change */
    struct buf value;
    struct buf scratch;
};

struct change_writer *change_writer_new(struct producer_context *context,
                                        struct auxiliary_writer *auxiliary)
{
    struct change_writer *writer = mem_alloc_zeroed(1, sizeof *writer);

    writer->context = context;
    writer->auxiliary = auxiliary;
    return writer;
}

void change_writer_free(struct change_writer *writer)
{
    change_release(&writer->scanned);
    buf_release(&writer->key);
    buf_release(&writer->other_key);
    buf_release(&writer->value);
    buf_release(&writer->scratch);
    free(writer);
}

/* Sends one record with the next sequence number. NULL data in `value` makes it a tombstone. */
static bool send_with_headers(struct change_writer *writer, struct table_topic *topic,
                              const struct change_record *record, struct span key,
                              struct span value, struct error *err)
{
    struct producer_context *context = writer->context;
    int32_t partition = topic_handle_get_partition(topic->handle, key);
    rd_kafka_headers_t *headers = rd_kafka_headers_new(2);
    struct partition_sequence *sequence =
        producer_state_advance_sequence(context->state, topic->sequence, partition);
    struct record_header header = {
        .entry_id = topic->entry_id,
        .sequence_number = sequence->last_number,
        .position = record->change.position,
        .is_partial = record->change.is_partial,
        .feed_tag = context->feed_tag,
        .last_tombstone = sequence->last_tombstone,
    };

    if (!value.data)
        sequence->last_tombstone = sequence->last_number;
    if (record->other_row)
        rd_kafka_header_add(headers, record->after ? OLD_KEY_HEADER_NAME : NEW_KEY_HEADER_NAME, -1,
                            writer->other_key.data, (ssize_t)writer->other_key.len);
    writer->scratch.len = 0;
    record_header_write(&header, &writer->scratch);
    rd_kafka_header_add(headers, PGCDC_HEADER_NAME, -1, writer->scratch.data,
                        (ssize_t)writer->scratch.len);

    struct outgoing_record outgoing = {topic->handle, partition, key, value, headers};
    return txn_producer_send(&context->producer, outgoing, err) ||
           oversized_record_add_error_context(context, outgoing, &record->change, err);
}

/* Returns the key of `row` in `buffer`; a null key if there is no row or no key column. */
static struct span encode_key(struct producer_context *context, const struct record_format *format,
                              const struct table_topic *topic, const struct value *row,
                              struct buf *buffer)
{
    buffer->len = 0;
    if (!row || !topic->encoder.schema->key_count)
        return (struct span){0};
    format->encode_key(&context->encoder, &topic->encoder, row, buffer);
    return buf_get_span(buffer);
}

/* Encodes and sends `record`, and a tombstone after a delete. */
static bool write_record(struct change_writer *writer, struct table_topic *topic,
                         struct change_record *record, struct error *err)
{
    struct producer_context *context = writer->context;
    const struct record_format *format = context->format;
    char op = record->change.op;
    struct span value;
    bool is_dead_letter;

    if (!record_format_declare_table(format, &context->encoder, context->kafka, &topic->encoder,
                                     record, err) ||
        !auxiliary_writer_count_event(writer->auxiliary, &record->change, topic->collection,
                                      &record->order, err))
        return false;

    struct span key = encode_key(context, format, topic,
                                 record->after ? record->after : record->before, &writer->key);
    encode_key(context, &DEBEZIUM_RECORD_FORMAT, topic, record->other_row, &writer->other_key);
    if (op == 't' && format->truncate_key)
        key = span_from_text(format->truncate_key);
    writer->value.len = 0;
    if (!format->encode_change(&context->encoder, &topic->encoder, record, &writer->value, &value,
                               err) ||
        !oversized_record_divert(
            context, &(struct outgoing_record){topic->handle, .key = key, .value = value},
            MAX_HEADER_BYTES + writer->other_key.len, &record->change, &is_dead_letter, err))
        return false;
    if (is_dead_letter)
        return true;
    return send_with_headers(writer, topic, record, key, value, err) &&
           (op != 'd' || context->options->omits_tombstones ||
            send_with_headers(writer, topic, record, key, (struct span){0}, err));
}

/* Fails if `row`, which may be NULL, lacks a column of the table's --key. */
static bool check_custom_key(const struct table_topic *topic, const struct value *row,
                             struct error *err)
{
    const struct table_schema *schema = topic->encoder.schema;

    for (size_t k = 0; topic->has_custom_key && row && k < schema->key_count; k++) {
        if (row[schema->key[k]].kind == VALUE_ABSENT) {
            error_set(err, STATUS_PERMANENT,
                      "a change of table %s lacks column \"%s\" of its --key", schema->label,
                      schema->columns[schema->key[k]].name);
            return error_hint(err, "The server sends every old column only under REPLICA IDENTITY "
                                   "FULL. Changes that were made without it need the table's key.");
        }
    }
    return true;
}

/*
 * Returns the old row of an update, or NULL if it is unknown or not needed. A row_change has it
 * only if the table has no key; otherwise it is scanned from the line, which may set `err`.
 */
static const struct value *get_old_row(struct change_writer *writer, struct table_topic *topic,
                                       const struct row_change *update, struct error *err)
{
    const struct table_schema *schema = update->table->schema;
    const struct record_format *format = writer->context->format;
    const struct fields *before = &writer->scanned.before;

    if (!schema->key_count)
        return update->old_values;
    if (!schema->identity_full || (!format->needs_old_row && !topic->has_custom_key) ||
        !change_scan(&writer->scanned, update->line, err) || !before->count)
        return NULL;
    memset(topic->old_row, 0, schema->column_count * sizeof *topic->old_row);
    for (size_t i = 0; i < before->count; i++) {
        struct span name = value_text(before->items[i].name, &writer->scratch);
        bool is_in_order =
            i < schema->column_count && span_equal(name, schema->columns[i].name_span);
        int index = is_in_order ? (int)i : table_schema_find_column(schema, name);

        if (index >= 0)
            topic->old_row[index] = before->items[i].value;
    }
    return topic->old_row;
}

/* Writes an update; as a delete and a create if it changes the key that --key chose. */
static bool write_update(struct change_writer *writer, struct table_topic *topic,
                         struct change_record *update, struct error *err)
{
    if (!topic->has_custom_key || !update->before ||
        span_equal(encode_key(writer->context, &DEBEZIUM_RECORD_FORMAT, topic, update->before,
                              &writer->key),
                   encode_key(writer->context, &DEBEZIUM_RECORD_FORMAT, topic, update->after,
                              &writer->other_key)))
        return write_record(writer, topic, update, err);

    struct change_record deletion = {.change = update->change,
                                     .before = update->before,
                                     .other_row = update->after,
                                     .is_synthesized = true};
    struct change_record insertion = {.change = update->change,
                                      .after = update->after,
                                      .other_row = update->before,
                                      .is_synthesized = true};
    deletion.change.op = 'd';
    insertion.change.op = 'c';
    insertion.change.position.seq++;
    return write_record(writer, topic, &deletion, err) &&
           write_record(writer, topic, &insertion, err);
}

/* Writes a truncate to the schema topic, and to the table's topic if the format has a record. */
static bool write_truncate(struct change_writer *writer, struct table_topic *topic,
                           const struct row_change *truncate, struct error *err)
{
    struct producer_context *context = writer->context;
    struct schema_record *control = table_topic_new_control_record(topic, SCHEMA_RECORD_TRUNCATE);

    control->truncate_line = mem_copy_span(truncate->line.data, truncate->line.len);
    if (truncate->partition.len)
        control->truncated_partition =
            mem_copy_span(truncate->partition.data, truncate->partition.len);
    schema_writer_add(context->schema_writer, control);
    if (context->format->has_truncate_record(truncate, context->options->writes_truncates))
        return write_record(writer, topic, &(struct change_record){.change = *truncate}, err);
    log_warning("the truncate of %s%s is not written to topic \"%s\"",
                value_is_set(truncate->partition) ? "a partition of " : "", truncate->table->label,
                topic->name);
    return true;
}

static void warn_if_compacted(struct producer_context *context, struct table_topic *topic)
{
    topic->has_checked_compaction = true;
    if (!topic_may_be_compacted(&context->standalone_consumer, topic->name))
        return;
    log_warning("topic \"%s\" may be compacted, which drops the values of unchanged TOAST columns",
                topic->name);
    log_hint("Run pgcdc-stream with --reselect, or set REPLICA IDENTITY FULL.");
}

bool change_writer_write(struct change_writer *writer, const struct row_change *change,
                         struct error *err)
{
    struct table_topic *topic = change->table->driver_data;

    if (change->op == 't')
        return write_truncate(writer, topic, change, err);
    if (change->is_partial && !topic->has_checked_compaction)
        warn_if_compacted(writer->context, topic);

    struct change_record record = {.change = *change};
    if (change->op == 'd')
        record.before = change->values;
    else
        record.after = change->values;
    /* The delete of a key change is partial if its create is. */
    if (change->op == 'd' && change->old_values)
        record.change.is_partial =
            change_scan(&writer->scanned, change->line, err) && writer->scanned.unchanged.count;
    if (change->op == 'u')
        record.before = get_old_row(writer, topic, change, err);
    else if (!topic->has_custom_key && topic->encoder.schema->key_count)
        record.other_row = change->old_values;
    if (err->status || !check_custom_key(topic, record.before, err) ||
        !check_custom_key(topic, record.after, err))
        return false;
    return change->op == 'u' ? write_update(writer, topic, &record, err)
                             : write_record(writer, topic, &record, err);
}
