/* The list of record formats, and the encoder and decoder state that they share. */
#include "kafka/record_format.h"

#include <stdlib.h>

#include "base/invariant.h"

/* In the order of RECORD_FORMAT_NAMES. */
static const struct record_format *const FORMATS[] = {&LINE_RECORD_FORMAT, &DEBEZIUM_RECORD_FORMAT,
                                                      &DEBEZIUM_SCHEMAS_RECORD_FORMAT,
                                                      &AVRO_RECORD_FORMAT};

const struct record_format *record_format_get_by_option(int option)
{
    ASSERT(option >= 0 && (size_t)option <= COUNT_OF(FORMATS));
    return FORMATS[option ? option - 1 : 0];
}

/* Appends " key=NAME" for a `mode` other than the first of `names`, which are separated by "|". */
static void append_mode(struct buf *out, const char *key, const char *names, int mode)
{
    if (mode <= 1)
        return;
    while (--mode)
        names = strchr(names, '|') + 1;
    buf_printf(out, " %s=%.*s", key, (int)strcspn(names, "|"), names);
}

/* Removes what append_mode() wrote from the start of *text. Returns that mode, or 0. */
static int consume_mode(const char **text, const char *key, const char *names, int last_mode)
{
    struct span word = {*text, **text ? 1 + strcspn(*text + 1, " ") : 0};
    struct buf candidate = {0};
    int mode = last_mode;

    for (; mode > 1; mode--) {
        candidate.len = 0;
        append_mode(&candidate, key, names, mode);
        if (span_equal(word, buf_get_span(&candidate)))
            break;
    }
    buf_release(&candidate);
    *text += mode > 1 ? word.len : 0;
    return mode > 1 ? mode : 0;
}

char *record_format_describe(const struct record_format *format, const struct debezium_modes *modes)
{
    struct buf text = {0};

    buf_add_text(&text, format->name);
    append_mode(&text, "time", TIME_MODE_NAMES, modes->time);
    append_mode(&text, "binary", BINARY_MODE_NAMES, modes->binary);
    append_mode(&text, "interval", INTERVAL_MODE_NAMES, modes->interval);
    return buf_detach(&text);
}

const struct record_format *record_format_find(const char *description,
                                               struct debezium_modes *modes)
{
    struct span name = {description, strcspn(description, " ")};
    const char *rest = description + name.len;

    modes->time = consume_mode(&rest, "time", TIME_MODE_NAMES, TIME_NANOSECONDS);
    modes->binary = consume_mode(&rest, "binary", BINARY_MODE_NAMES, BINARY_HEX);
    modes->interval = consume_mode(&rest, "interval", INTERVAL_MODE_NAMES, INTERVAL_STRING);
    for (size_t i = 0; !*rest && i < COUNT_OF(FORMATS); i++)
        if (span_equals_text(name, FORMATS[i]->name))
            return FORMATS[i];
    return NULL;
}

/* Makes the columns optional that are null in `row`, which may be older than their NOT NULL. */
static void allow_nulls(struct table_encoder *table, const struct value *row)
{
    for (size_t i = 0; row && i < table->schema->column_count; i++) {
        if (row[i].kind == VALUE_NULL && !table->is_optional[i] &&
            !table->layout.types[i].is_embedded) {
            table->is_optional[i] = true;
            table->declared.is_complete = false;
        }
    }
}

bool record_format_declare_table(const struct record_format *format, struct record_encoder *encoder,
                                 const struct kafka_options *options, struct table_encoder *table,
                                 const struct change_record *record, struct error *err)
{
    if (!format->schema_ops)
        return true;
    if (record) {
        allow_nulls(table, record->before);
        allow_nulls(table, record->after);
    }
    if (!table->declared.is_complete)
        table->declared.is_complete =
            format->schema_ops->declare_table(encoder, options, table, err);
    return table->declared.is_complete;
}

/* Replaces `json` by `prefix` and the payload. Returns false if `json` does not match `type`. */
static bool convert_payload(const struct schema_ops *ops, struct record_encoder *encoder,
                            const struct connect_type *type, const struct buf *prefix,
                            struct buf *json)
{
    struct buf original = *json;

    *json = encoder->scratch;
    encoder->scratch = original;
    json->len = 0;
    buf_add_span(json, buf_get_span(prefix));
    return ops->append_payload(encoder, type, debezium_get_json_value(&encoder->scratch), json);
}

bool record_format_convert_auxiliary(const struct record_format *format,
                                     struct record_encoder *encoder,
                                     const struct kafka_options *options, enum auxiliary_kind kind,
                                     const char *topic, struct buf *key, struct buf *value,
                                     struct error *err)
{
    const struct schema_ops *ops = format->schema_ops;
    struct declared_schemas *schemas = &encoder->auxiliary[kind];

    if (!ops)
        return true;
    if (!schemas->is_complete) {
        record_types_build_auxiliary(&schemas->types, kind, &encoder->modes);
        if (!(schemas->is_complete = ops->declare_topic(options, topic, schemas, err)))
            return false;
    }
    return (convert_payload(ops, encoder, &schemas->types.key, &schemas->key_prefix, key) &&
            convert_payload(ops, encoder, &schemas->types.value, &schemas->value_prefix, value)) ||
           error_set(err, STATUS_PERMANENT, "a record of topic \"%s\" does not match its schema",
                     topic);
}

static void release_declared_schemas(struct declared_schemas *schemas)
{
    record_types_release(&schemas->types);
    buf_release(&schemas->key_prefix);
    buf_release(&schemas->value_prefix);
}

void record_encoder_configure(struct record_encoder *encoder, const struct kafka_options *options,
                              const char *database)
{
    free(encoder->database);
    encoder->prefix = options->prefix;
    encoder->modes = kafka_options_get_modes(options);
    encoder->database = mem_copy_text(database);
    envelope_writer_configure(&encoder->envelope, options->prefix, database, options->decimal_mode);
}

void record_encoder_set_time(struct record_encoder *encoder, int64_t now_ms)
{
    encoder->envelope.now_ms = now_ms;
}

void record_encoder_set_in_snapshot(struct record_encoder *encoder, bool is_in_snapshot)
{
    encoder->envelope.is_in_snapshot = is_in_snapshot;
}

void record_encoder_release(struct record_encoder *encoder)
{
    for (size_t i = 0; i < COUNT_OF(encoder->auxiliary); i++)
        release_declared_schemas(&encoder->auxiliary[i]);
    avro_encoder_release(&encoder->avro);
    free(encoder->database);
    envelope_writer_release(&encoder->envelope);
    row_builder_release(&encoder->rows);
    buf_release(&encoder->scratch);
}

void table_encoder_init(struct table_encoder *table, const struct table_schema *schema,
                        const char *topic, const struct record_format *format,
                        const struct debezium_modes *modes)
{
    table->schema = table_schema_ref(schema);
    table->lines = writer_table_new(schema);
    table->topic = topic;
    envelope_layout_init(&table->layout, schema, modes, format->schema_ops != NULL);
    table->is_optional = mem_alloc_zeroed(schema->column_count, sizeof(bool));
    for (size_t i = 0; i < schema->column_count; i++)
        table->is_optional[i] = !table->layout.types[i].not_null;
}

void table_encoder_build_types(struct table_encoder *table, struct record_encoder *encoder,
                               bool for_avro)
{
    record_types_build_for_table(&table->declared.types, &table->layout,
                                 &encoder->envelope.converter, table->topic, table->is_optional,
                                 for_avro);
}

void table_encoder_release(struct table_encoder *table)
{
    release_declared_schemas(&table->declared);
    free(table->is_optional);
    envelope_layout_release(&table->layout);
    writer_table_free(table->lines);
    table_schema_unref(table->schema);
}

void record_decoder_release(struct record_decoder *decoder)
{
    envelope_reader_release(&decoder->envelope);
    row_builder_release(&decoder->rows);
    change_release(&decoder->scanned);
}

void table_decoder_init(struct table_decoder *table, const struct table_schema *schema,
                        const struct debezium_modes *modes, bool is_keyed)
{
    table->schema = table_schema_ref(schema);
    table->lines = writer_table_new(schema);
    table->envelope = (struct envelope_table){
        .schema = schema,
        .types = debezium_get_column_types(schema),
        .is_encoding_known = mem_alloc_zeroed(schema->column_count, sizeof(bool)),
        .decimal_mode = modes->decimal,
        .is_keyed = is_keyed,
    };
    for (size_t i = 0; i < schema->column_count; i++) {
        table->envelope.is_encoding_known[i] = true;
        /* A column that a record declares in nanoseconds keeps that unit. */
        if (!table->envelope.types[i].in_nanos)
            debezium_apply_modes(&table->envelope.types[i], modes);
    }
}

void table_decoder_release(struct table_decoder *table)
{
    free(table->envelope.types);
    free(table->envelope.is_encoding_known);
    writer_table_free(table->lines);
    table_schema_unref(table->schema);
}
