/* The record format "avro": Debezium's envelopes in Confluent's wire format. */
#include <stdlib.h>

#include "kafka/avro/registry.h"
#include "kafka/record_format.h"
#include "types/text_put.h"

/* The indexes in the union ["null", T]. */
enum { NULL_BRANCH, VALUE_BRANCH };

static void set_wire_header(struct buf *header, uint32_t schema_id)
{
    header->len = 0;
    buf_add_char(header, 0);
    buf_add_be32(header, schema_id);
}

/*
 * Registers `type` under TOPIC-`suffix`, and sets `header`. A key's schema id determines its
 * partition, so a key keeps the id of the latest version if that has the same encoding.
 */
static bool register_subject(struct schema_registry *registry, const char *topic,
                             const char *suffix, const struct connect_type *type,
                             struct buf *header, struct error *err)
{
    char *subject = mem_format("%s-%s", topic, suffix);
    struct registered_schema latest = {0};
    struct arena arena = {0};
    bool ok = strcmp(suffix, "key") != 0 ||
              schema_registry_fetch_latest(registry, subject, &latest, &arena, err);

    if (ok && !connect_type_has_same_encoding(&latest.type, type))
        ok = schema_registry_register(registry, subject, type, &latest.id, err);
    set_wire_header(header, latest.id);
    arena_release(&arena);
    free(subject);
    return ok;
}

static bool register_schemas(const struct kafka_options *options, const char *topic,
                             struct declared_schemas *schemas, struct error *err)
{
    return register_subject(options->registry, topic, "value", &schemas->types.value,
                            &schemas->value_prefix, err) &&
           (!schemas->types.key.child_count ||
            register_subject(options->registry, topic, "key", &schemas->types.key,
                             &schemas->key_prefix, err));
}

static bool check_field_names(const struct table_encoder *table, struct error *err)
{
    const struct table_schema *schema = table->schema;
    struct map columns_by_field = {0};
    bool ok = true;

    for (size_t i = 0; ok && i < schema->column_count; i++) {
        const char *field = table->declared.types.columns[i].field;
        void **slot = map_put(&columns_by_field, span_from_text(field));

        if (*slot) {
            error_set(err, STATUS_PERMANENT,
                      "columns \"%s\" and \"%s\" of table %s both have the Avro name \"%s\"",
                      (const char *)*slot, schema->columns[i].name, schema->label, field);
            ok = error_hint(err, "Rename or drop one of them with pgcdc-filter.");
        }
        *slot = (void *)schema->columns[i].name;
    }
    map_release(&columns_by_field);
    return ok;
}

/*
 * Keeps the columns optional that are so in the subject's latest version. Older records may have
 * nulls in them, so BACKWARD compatibility would refuse a SET NOT NULL.
 */
static bool inherit_optional_columns(struct schema_registry *registry, struct table_encoder *table,
                                     struct error *err)
{
    char *subject = mem_format("%s-value", table->topic);
    struct registered_schema latest;
    struct arena arena = {0};
    bool ok = schema_registry_fetch_latest(registry, subject, &latest, &arena, err);
    const struct connect_type *row = connect_type_find_field(&latest.type, "after");

    for (size_t i = 0; ok && i < table->schema->column_count; i++) {
        const struct connect_type *field =
            connect_type_find_field(row, table->declared.types.columns[i].field);

        table->is_optional[i] |= field && field->is_optional;
    }
    arena_release(&arena);
    free(subject);
    return ok;
}

static bool declare_table(struct record_encoder *encoder, const struct kafka_options *options,
                          struct table_encoder *table, struct error *err)
{
    table_encoder_build_types(table, encoder, true);
    if (!check_field_names(table, err) || !inherit_optional_columns(options->registry, table, err))
        return false;
    table_encoder_build_types(table, encoder, true);
    return register_schemas(options, table->topic, &table->declared, err);
}

/* Appends one column. An absent value is a TOAST placeholder in `after`, and a default otherwise.
 */
static bool encode_column(struct record_encoder *encoder, const struct table_encoder *table,
                          size_t index, struct value value, bool is_after, struct buf *out)
{
    const struct debezium_type *type = &table->layout.types[index];
    const struct connect_type *field = &table->declared.types.columns[index];
    struct debezium_converter *converter = &encoder->envelope.converter;
    struct buf *json = &encoder->scratch;
    bool has_line_encoding = type->kind <= DEBEZIUM_FLOAT || type->kind == DEBEZIUM_UUID;

    if (has_line_encoding && value.kind != VALUE_ABSENT && !type->is_array && !type->is_embedded)
        return avro_encode_json(&encoder->avro, field, value, out);
    json->len = 0;
    if (value.kind == VALUE_ABSENT && is_after)
        debezium_encode_placeholder(type, converter->decimal_mode, json);
    else if (value.kind == VALUE_ABSENT)
        debezium_encode_default(converter, type, json);
    else if (!debezium_encode_value(converter, type, value, json))
        return false;
    return avro_encode_json(&encoder->avro, field, debezium_get_json_value(json), out);
}

/* An unrepresentable value needs no error here, since encode_avro_change() then fails too. */
static void encode_avro_key(struct record_encoder *encoder, const struct table_encoder *table,
                            const struct value *row, struct buf *out)
{
    buf_add_span(out, buf_get_span(&table->declared.key_prefix));
    for (size_t k = 0; k < table->schema->key_count; k++)
        encode_column(encoder, table, table->schema->key[k], row[table->schema->key[k]], false,
                      out);
}

static bool encode_row(struct record_encoder *encoder, const struct table_encoder *table,
                       const struct value *row, bool is_after, struct buf *out, struct error *err)
{
    avro_add_long(out, row ? VALUE_BRANCH : NULL_BRANCH);
    for (size_t i = 0; row && i < table->schema->column_count; i++)
        if (!encode_column(encoder, table, i, row[i], is_after, out))
            return envelope_report_unrepresentable_value(&table->layout, i, row[i], err);
    return true;
}

static void add_text(struct buf *out, const char *text)
{
    avro_add_bytes(out, span_from_text(text));
}

static void add_optional_long(struct buf *out, uint64_t number)
{
    avro_add_long(out, VALUE_BRANCH);
    avro_add_long(out, (int64_t)number);
}

static void add_micros_and_nanos(struct buf *out, int64_t ms)
{
    add_optional_long(out, (uint64_t)ms * 1000);
    add_optional_long(out, (uint64_t)ms * 1000000);
}

/* Appends the fields of SOURCE_FIELDS in record_types.c. */
static void encode_source(const struct record_encoder *encoder, const struct table_schema *schema,
                          const struct row_change *change, struct buf *out)
{
    char sequence[64];
    char *end = put_u64(put_text(sequence, "[\""), change->position.commit_lsn);

    end = put_text(put_u64(put_text(end, "\",\""), change->position.lsn), "\"]");
    add_text(out, "pgcdc-" PGCDC_VERSION);
    add_text(out, "postgresql");
    add_text(out, encoder->prefix);
    avro_add_long(out, change->ts_ms);
    avro_add_long(out, 0); /* in the union [string, "null"] */
    add_text(out, envelope_get_snapshot_label(&encoder->envelope, change));
    add_text(out, encoder->database);
    avro_add_long(out, VALUE_BRANCH);
    avro_add_bytes(out, (struct span){sequence, (size_t)(end - sequence)});
    add_micros_and_nanos(out, change->ts_ms);
    add_text(out, schema->nspname);
    add_text(out, schema->relname);
    if (change->xid)
        add_optional_long(out, change->xid);
    else
        avro_add_long(out, NULL_BRANCH);
    add_optional_long(out, change->position.lsn);
    avro_add_long(out, NULL_BRANCH); /* xmin */
    avro_add_long(out, NULL_BRANCH); /* origin */
    avro_add_long(out, NULL_BRANCH); /* origin_lsn */
}

static void encode_transaction_block(const struct change_record *record, struct buf *out)
{
    avro_add_long(out, record->order.total ? VALUE_BRANCH : NULL_BRANCH);
    if (!record->order.total)
        return;

    char id[48];
    char *end =
        put_u64(put_text(put_u64(id, record->change.xid), ":"), record->change.position.commit_lsn);
    avro_add_bytes(out, (struct span){id, (size_t)(end - id)});
    avro_add_long(out, record->order.total);
    avro_add_long(out, record->order.in_collection);
}

static bool encode_avro_change(struct record_encoder *encoder, const struct table_encoder *table,
                               const struct change_record *record, struct buf *buffer,
                               struct span *value, struct error *err)
{
    buf_add_span(buffer, buf_get_span(&table->declared.value_prefix));
    if (!encode_row(encoder, table, record->before, false, buffer, err) ||
        !encode_row(encoder, table, record->after, true, buffer, err))
        return row_change_add_error_context(&record->change, err);
    encode_source(encoder, table->schema, &record->change, buffer);
    encode_transaction_block(record, buffer);
    avro_add_bytes(buffer, (struct span){&record->change.op, 1});
    add_optional_long(buffer, (uint64_t)encoder->envelope.now_ms);
    add_micros_and_nanos(buffer, encoder->envelope.now_ms);
    *value = buf_get_span(buffer);
    return true;
}

static bool append_avro_payload(struct record_encoder *encoder, const struct connect_type *type,
                                struct value json, struct buf *out)
{
    return avro_encode_json(&encoder->avro, type, json, out);
}

static const struct schema_ops AVRO_SCHEMA_OPS = {
    .declare_table = declare_table,
    .declare_topic = register_schemas,
    .append_payload = append_avro_payload,
};

const struct record_format AVRO_RECORD_FORMAT = {
    .name = "avro",
    .needs_old_row = true,
    .schema_ops = &AVRO_SCHEMA_OPS,
    .has_truncate_record = debezium_format_has_truncate_record,
    .encode_key = encode_avro_key,
    .encode_change = encode_avro_change,
    .encode_message = debezium_format_encode_message,
    .encode_outbox_value = line_format_encode_outbox_value,
    .decode_change = debezium_format_decode_change,
};
