/* The record formats "debezium" and "debezium-schemas": Debezium's JSON envelopes. */
#include "kafka/record_format.h"
#include "types/text.h"

/* Debezium omits truncates by default. That of a partition would be read as the whole table's. */
bool debezium_format_has_truncate_record(const struct row_change *truncate, bool is_requested)
{
    return is_requested && !value_is_set(truncate->partition);
}

void debezium_format_encode_key(struct record_encoder *encoder, const struct table_encoder *table,
                                const struct value *row, struct buf *out)
{
    envelope_write_key(&encoder->envelope, &table->layout, row, out);
}

static bool encode_change_envelope(struct record_encoder *encoder,
                                   const struct table_encoder *table,
                                   const struct change_record *record, struct buf *buffer,
                                   struct span *value, struct error *err)
{
    if (!envelope_write_change(&encoder->envelope, &table->layout, &record->change, record->before,
                               record->after, record->order, buffer, err))
        return row_change_add_error_context(&record->change, err);
    *value = buf_get_span(buffer);
    return true;
}

void debezium_format_encode_message(struct record_encoder *encoder, const struct row_change *change,
                                    const struct scanned_message *message,
                                    struct transaction_order order, struct buf *out)
{
    struct debezium_converter *converter = &encoder->envelope.converter;
    struct debezium_type type = {.kind = DEBEZIUM_BYTES};
    struct scanned_message converted = *message;

    debezium_apply_modes(&type, &encoder->modes);
    converter->bytes.len = encoder->scratch.len = 0;
    if (encoder->modes.binary > BINARY_BASE64 &&
        text_decode_base64(&converter->bytes, value_text(message->content, &converter->text))) {
        debezium_encode_binary(&type, buf_get_span(&converter->bytes), &encoder->scratch);
        converted.content = debezium_get_json_value(&encoder->scratch);
    }
    envelope_write_message(&encoder->envelope, change, &converted, order, out);
}

/* Debezium's outbox events pass through JsonConverter, which quotes strings. */
static struct span encode_outbox_json(struct record_encoder *encoder, struct value value,
                                      struct buf *buffer)
{
    if (value.kind != VALUE_STRING)
        return value_json(value);
    debezium_encode_string(value_text(value, &encoder->scratch), buffer);
    return buf_get_span(buffer);
}

bool debezium_format_decode_change(struct record_decoder *decoder, struct table_decoder *table,
                                   const rd_kafka_message_t *record, struct decoded_change *change,
                                   struct error *err)
{
    char op;

    if (!envelope_reader_parse(&decoder->envelope, record, &op, err))
        return false;
    if (!op || op == 't')
        return true;
    change->row.op = op;
    change->may_change_key = table->envelope.is_keyed;
    return envelope_reader_decode(&decoder->envelope, &table->envelope, record, &decoder->rows,
                                  change, err);
}

const struct record_format DEBEZIUM_RECORD_FORMAT = {
    .name = "debezium",
    .needs_old_row = true,
    .has_truncate_record = debezium_format_has_truncate_record,
    .encode_key = debezium_format_encode_key,
    .encode_change = encode_change_envelope,
    .encode_message = debezium_format_encode_message,
    .encode_outbox_value = encode_outbox_json,
    .decode_change = debezium_format_decode_change,
};

static void set_wrapper_prefix(struct buf *prefix, const struct connect_type *type)
{
    prefix->len = 0;
    buf_add_text(prefix, "{\"schema\":");
    connect_type_write_json(type, prefix);
    buf_add_text(prefix, ",\"payload\":");
}

static bool declare_wrapped_topic(const struct kafka_options *options, const char *topic,
                                  struct declared_schemas *schemas, struct error *err)
{
    (void)options, (void)topic, (void)err;
    set_wrapper_prefix(&schemas->key_prefix, &schemas->types.key);
    set_wrapper_prefix(&schemas->value_prefix, &schemas->types.value);
    return true;
}

static bool declare_wrapped_table(struct record_encoder *encoder,
                                  const struct kafka_options *options, struct table_encoder *table,
                                  struct error *err)
{
    table_encoder_build_types(table, encoder, false);
    return declare_wrapped_topic(options, table->topic, &table->declared, err);
}

static bool append_wrapped_payload(struct record_encoder *encoder, const struct connect_type *type,
                                   struct value json, struct buf *out)
{
    (void)encoder, (void)type;
    buf_add_span(out, value_json(json));
    buf_add_char(out, '}');
    return true;
}

static void encode_wrapped_key(struct record_encoder *encoder, const struct table_encoder *table,
                               const struct value *row, struct buf *out)
{
    buf_add_span(out, buf_get_span(&table->declared.key_prefix));
    debezium_format_encode_key(encoder, table, row, out);
    buf_add_char(out, '}');
}

static bool encode_wrapped_change(struct record_encoder *encoder, const struct table_encoder *table,
                                  const struct change_record *record, struct buf *buffer,
                                  struct span *value, struct error *err)
{
    buf_add_span(buffer, buf_get_span(&table->declared.value_prefix));
    if (!encode_change_envelope(encoder, table, record, buffer, value, err))
        return false;
    buf_add_char(buffer, '}');
    *value = buf_get_span(buffer);
    return true;
}

static const struct schema_ops WRAPPER_SCHEMA_OPS = {
    .declare_table = declare_wrapped_table,
    .declare_topic = declare_wrapped_topic,
    .append_payload = append_wrapped_payload,
};

const struct record_format DEBEZIUM_SCHEMAS_RECORD_FORMAT = {
    .name = "debezium-schemas",
    .needs_old_row = true,
    .schema_ops = &WRAPPER_SCHEMA_OPS,
    .has_truncate_record = debezium_format_has_truncate_record,
    .encode_key = encode_wrapped_key,
    .encode_change = encode_wrapped_change,
    .encode_message = debezium_format_encode_message,
    .encode_outbox_value = line_format_encode_outbox_value,
    .decode_change = debezium_format_decode_change,
};
