/* Converts a Debezium envelope or a tombstone to a row change. */
#include "kafka/debezium/envelope_reader.h"

#include <ctype.h>

#include "base/units.h"
#include "kafka/avro/binary.h"
#include "types/text.h"

/* The arguments of envelope_reader_decode(), for the functions that it calls. */
struct envelope_decoding {
    struct envelope_reader *reader;
    struct envelope_table *table;
    struct row_builder *rows;
    struct decoded_change *change;
};

void envelope_reader_release(struct envelope_reader *reader)
{
    fields_release(&reader->key.members);
    fields_release(&reader->value.members);
    buf_release(&reader->key.decoded_avro);
    buf_release(&reader->value.decoded_avro);
    fields_release(&reader->source);
    fields_release(&reader->before);
    fields_release(&reader->after);
    fields_release(&reader->sequence);
    debezium_converter_release(&reader->converter);
    buf_release(&reader->text);
}

/* Scans `value` into `fields`, which stay empty unless it is an object. */
static bool scan_if_object(struct fields *fields, struct value value, struct error *err)
{
    fields->count = 0;
    fields->whole = (struct value){0};
    return value.kind != VALUE_OBJECT || fields_scan(fields, value_json(value), err);
}

/* Parses a key or value in Confluent's wire format. */
static bool parse_avro_payload(struct schema_registry *registry, struct connect_payload *parsed,
                               struct span bytes, struct error *err)
{
    if (!registry) {
        error_set(err, STATUS_PERMANENT, "a key or value is in Avro");
        return error_hint(err, "Pass --schema-registry.");
    }

    const struct registered_schema *schema =
        schema_registry_get_by_id(registry, load_be32(bytes.data + 1), err);
    struct span body = {bytes.data + AVRO_WIRE_HEADER_SIZE, bytes.len - AVRO_WIRE_HEADER_SIZE};

    if (!schema)
        return false;
    if (!avro_decode_to_json(&schema->type, body, &parsed->decoded_avro))
        return error_set(err, STATUS_PERMANENT,
                         "a key or value does not match its Avro schema %" PRIu32, schema->id);
    parsed->connect_schema = (struct value){
        schema->connect_json.data, (uint32_t)schema->connect_json.len, VALUE_OBJECT, false};
    return scan_if_object(&parsed->members, debezium_get_json_value(&parsed->decoded_avro), err);
}

/* Parses a key or value, and removes Kafka Connect's {"schema", "payload"} wrapper. */
static bool parse_payload(struct schema_registry *registry, struct connect_payload *parsed,
                          struct span text, struct error *err)
{
    parsed->connect_schema = parsed->members.whole = (struct value){0};
    parsed->members.count = parsed->decoded_avro.len = 0;
    if (!text.data)
        return true;
    if (text.len >= AVRO_WIRE_HEADER_SIZE && !*text.data)
        return parse_avro_payload(registry, parsed, text, err);
    if (!fields_scan(&parsed->members, text, err) || parsed->members.whole.kind != VALUE_OBJECT) {
        error_set(err, STATUS_PERMANENT, "a key or value is not a JSON object");
        return error_hint(err, "Debezium's topics must be written with JsonConverter, or as Avro "
                               "in Confluent's wire format.");
    }

    struct value schema = fields_get(&parsed->members, "schema");
    struct value payload = fields_get(&parsed->members, "payload");
    if (parsed->members.count != 2 || (schema.kind != VALUE_OBJECT && schema.kind != VALUE_NULL) ||
        (payload.kind != VALUE_OBJECT && payload.kind != VALUE_NULL))
        return true;
    parsed->connect_schema = schema;
    return scan_if_object(&parsed->members, payload, err);
}

bool envelope_reader_parse_key(struct envelope_reader *reader, struct span key, struct error *err)
{
    return parse_payload(reader->registry, &reader->key, key, err);
}

bool envelope_reader_parse(struct envelope_reader *reader, const rd_kafka_message_t *record,
                           char *op, struct error *err)
{
    const struct fields *envelope = &reader->value.members;

    if (!parse_payload(reader->registry, &reader->key, record_get_key(record), err) ||
        !parse_payload(reader->registry, &reader->value, record_get_value(record), err) ||
        !scan_if_object(&reader->source, fields_get(envelope, "source"), err) ||
        !scan_if_object(&reader->before, fields_get(envelope, "before"), err) ||
        !scan_if_object(&reader->after, fields_get(envelope, "after"), err))
        return false;
    if (!value_is_set(envelope->whole)) {
        *op = reader->key.members.count ? 'd' : 0;
        return true;
    }

    struct value quoted_op = fields_get(envelope, "op");
    if (quoted_op.len != 3 || !strchr("rcudtm", quoted_op.data[1]) ||
        fields_get(&reader->source, "schema").kind != VALUE_STRING ||
        fields_get(&reader->source, "table").kind != VALUE_STRING ||
        (strchr("rcu", quoted_op.data[1]) && !value_is_set(reader->after.whole))) {
        error_set(err, STATUS_PERMANENT,
                  "the value is not a change in pgcdc's or Debezium's format");
        return error_hint(
            err, "Debezium's records must keep their envelope, with \"op\", \"source\" and "
                 "\"after\". -T excludes a table's topic.");
    }
    *op = quoted_op.data[1] == 'm' ? 0 : quoted_op.data[1];
    return true;
}

lsn_t envelope_reader_get_lsn(const struct envelope_reader *reader)
{
    lsn_t lsn;

    return parse_u64(value_json(fields_get(&reader->source, "lsn")), &lsn) ? lsn : LSN_NONE;
}

bool envelope_reader_get_previous_commit(struct envelope_reader *reader, lsn_t *lsn)
{
    struct span sequence = value_text(fields_get(&reader->source, "sequence"), &reader->text);
    struct error ignored = {0};
    bool ok = sequence.len && fields_scan(&reader->sequence, sequence, &ignored) &&
              reader->sequence.count &&
              parse_u64(value_text(reader->sequence.items[0].value, &reader->converter.text), lsn);

    error_clear(&ignored);
    return ok;
}

static bool report_invalid_value(const struct envelope_table *table, size_t index,
                                 struct error *err)
{
    const struct table_schema *schema = table->schema;
    const struct column *column = &schema->columns[index];

    if (column->is_guessed)
        error_set(err, STATUS_PERMANENT,
                  "column \"%s\" of table %s seems to hold a decimal without its scale, or bytes",
                  column->name, schema->label);
    else if (table->types[index].kind == DEBEZIUM_DECIMAL && !table->types[index].has_scale)
        error_set(err, STATUS_PERMANENT,
                  "column \"%s\" of table %s holds a decimal without its scale, and the target's "
                  "numeric has none",
                  column->name, schema->label);
    else
        error_set(err, STATUS_PERMANENT, "cannot read column \"%s\" of table %s as type %s",
                  column->name, schema->label, column->type);
    return error_hint(err, "Records without a schema need the table on the target, with the "
                           "source's types, such as numeric(10,2). Pass the connector's modes as "
                           "--decimal, --time-precision and --binary.");
}

static bool report_ambiguous_value(const struct envelope_table *table, size_t index,
                                   struct error *err)
{
    const struct table_schema *schema = table->schema;
    enum debezium_kind kind = table->types[index].kind;
    bool is_decimal = kind == DEBEZIUM_DECIMAL || kind == DEBEZIUM_MONEY;

    error_set(err, STATUS_PERMANENT, "cannot determine the encoding of column \"%s\" of table %s",
              schema->columns[index].name, schema->label);
    error_detail(err, "The record does not declare it, and the value fits a mode of Debezium's "
                      "other than the default.");
    return error_hint(err,
                      "Pass the connector's %s, also if it is the default, and give the "
                      "target's column the source's precision.",
                      is_decimal               ? "decimal.handling.mode as --decimal"
                      : kind == DEBEZIUM_BYTES ? "binary.handling.mode as --binary"
                                               : "time.precision.mode as --time-precision");
}

/* Returns true if a string of unknown type is more likely a base64 decimal or bytes than text. */
static bool is_likely_base64(struct value value, struct buf *scratch)
{
    enum { MAX_DECIMAL_LENGTH = 24 };
    struct span text = {value.data + 1, value.len - 2};
    bool has_lower = false;
    bool has_inner_upper = false;

    scratch->len = 0;
    if (value.kind != VALUE_STRING || !text.len || !text_decode_base64(scratch, text))
        return false;
    for (size_t i = 0; i < text.len; i++) {
        has_lower |= islower((unsigned char)text.data[i]) != 0;
        has_inner_upper |= i && isupper((unsigned char)text.data[i]);
    }
    return text.data[text.len - 1] == '=' ||
           (text.len <= MAX_DECIMAL_LENGTH && has_lower && has_inner_upper);
}

/* Decodes `value` into the cell of column `index`. */
static bool decode_cell(const struct envelope_decoding *decoding, size_t index, struct value value,
                        struct cell *cell, struct error *err)
{
    struct envelope_table *table = decoding->table;
    const struct column *column = &table->schema->columns[index];
    struct debezium_converter *converter = &decoding->reader->converter;
    struct buf *json = &decoding->reader->text;

    if (column->is_guessed && is_likely_base64(value, json))
        return report_invalid_value(table, index, err);
    json->len = 0;
    converter->is_unconfirmed = !table->is_encoding_known[index];
    if (!debezium_decode_value(converter, &table->types[index], value, json))
        return converter->is_ambiguous ? report_ambiguous_value(table, index, err)
                                       : report_invalid_value(table, index, err);
    table->is_encoding_known[index] = !converter->is_unconfirmed;

    struct value decoded = {json->data, (uint32_t)json->len,
                            *json->data == '"'   ? VALUE_STRING
                            : *json->data == '[' ? VALUE_ARRAY
                                                 : value.kind,
                            memchr(json->data, '\\', json->len) != NULL};
    *cell = row_builder_convert_value(decoding->rows, column, decoded);
    return !decoded.escaped || text_is_utf8((struct span){cell->data, cell->len}) ||
           report_invalid_value(table, index, err);
}

/* Returns the index of the column whose Avro name is `name`, or -1. Tries `first_index` first. */
static int find_column_by_avro_name(const struct table_schema *schema, struct span name,
                                    size_t first_index, struct buf *scratch)
{
    for (size_t i = 0; i < schema->column_count; i++) {
        size_t index = (first_index + i) % schema->column_count;

        scratch->len = 0;
        debezium_adjust_name(schema->columns[index].name_span, scratch);
        if (span_equal(name, buf_get_span(scratch)))
            return (int)index;
    }
    return -1;
}

/* Fills the cells of `row` from `members`. A TOAST placeholder gives an unchanged cell. */
static bool decode_row(const struct envelope_decoding *decoding, const struct fields *members,
                       struct cell *row, struct error *err)
{
    struct envelope_reader *reader = decoding->reader;
    const struct envelope_table *table = decoding->table;
    const struct table_schema *schema = table->schema;
    struct decoded_change *change = decoding->change;
    /* In pgcdc's records, the header distinguishes a placeholder from a value that equals one. */
    bool may_have_placeholders =
        members == &reader->after && (table->is_foreign || change->is_partial);

    for (size_t i = 0; i < members->count; i++) {
        struct value value = members->items[i].value;
        struct span name = value_text(members->items[i].name, &reader->text);
        bool is_in_order =
            i < schema->column_count && span_equal(name, schema->columns[i].name_span);
        int index = is_in_order ? (int)i : table_schema_find_column(schema, name);

        if (index < 0 && (reader->key.decoded_avro.len || reader->value.decoded_avro.len))
            index = find_column_by_avro_name(schema, name, i, &reader->converter.text);
        if (index < 0)
            continue;
        if (may_have_placeholders && debezium_is_placeholder(value)) {
            row[index].kind = CELL_UNCHANGED;
            change->is_partial = true;
        } else if (!decode_cell(decoding, (size_t)index, value, &row[index], err)) {
            return false;
        }
    }
    return true;
}

/* Decodes the header that has the other key of a key change into moved_to or moved_from. */
static bool decode_key_change_header(const struct envelope_decoding *decoding,
                                     const rd_kafka_message_t *record, struct error *err)
{
    struct connect_payload *key = &decoding->reader->key;
    const struct envelope_table *table = decoding->table;
    struct decoded_change *change = decoding->change;
    bool is_delete = change->row.op == 'd';
    struct span header =
        record_find_header(record, is_delete ? NEW_KEY_HEADER_NAME : OLD_KEY_HEADER_NAME);

    /* Kafka Connect's default header converter does not always write JSON. */
    if (!header.data || !change->may_change_key || !parse_payload(NULL, key, header, err)) {
        error_clear(err);
        return true;
    }

    /* Only Debezium's create shows which columns are unchanged, so its delete must keep all. */
    change->is_partial |= is_delete && table->is_foreign;

    struct cell *row = row_builder_new_row(decoding->rows, table->schema,
                                           change->is_partial ? CELL_UNCHANGED : CELL_ABSENT);
    *(is_delete ? &change->row.moved_to : &change->row.moved_from) = row;
    return decode_row(decoding, &key->members, row, err);
}

bool envelope_reader_decode(struct envelope_reader *reader, struct envelope_table *table,
                            const rd_kafka_message_t *record, struct row_builder *rows,
                            struct decoded_change *change, struct error *err)
{
    const struct envelope_decoding decoding = {reader, table, rows, change};
    const struct table_schema *schema = table->schema;
    uint64_t xid = 0;

    parse_u64(value_json(fields_get(&reader->source, "txId")), &xid);
    parse_i64(value_json(fields_get(&reader->source, "ts_ms")), &change->source.ts_ms);
    change->source.xid = (uint32_t)xid;
    if (change->row.op == 't')
        return true;

    bool is_delete = change->row.op == 'd';
    /* Without REPLICA IDENTITY FULL, a delete's `before` has defaults for the non-key columns. */
    bool has_old_row =
        reader->before.count && (!is_delete || !schema->key_count || schema->identity_full);
    const struct fields *old_members =
        has_old_row || !table->is_keyed ? &reader->before : &reader->key.members;

    row_builder_reset(rows);
    struct cell *before =
        has_old_row || is_delete ? row_builder_new_row(rows, schema, CELL_ABSENT) : NULL;
    struct cell *after = is_delete ? NULL : row_builder_new_row(rows, schema, CELL_ABSENT);
    change->row.before = before;
    change->row.after = after;
    reader->converter.decimal_mode = table->decimal_mode;
    return (!before || decode_row(&decoding, old_members, before, err)) &&
           (!after || (decode_row(&decoding, &reader->key.members, after, err) &&
                       decode_row(&decoding, &reader->after, after, err))) &&
           decode_key_change_header(&decoding, record, err);
}
