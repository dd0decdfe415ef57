/* The record format "lines": pgcdc's change lines as values, with Debezium's keys. */
#include <stdlib.h>

#include "kafka/record_format.h"

static bool has_truncate_line(const struct row_change *truncate, bool is_requested)
{
    (void)truncate;
    (void)is_requested;
    return true;
}

/* Returns the cells of `values`, or NULL if it is NULL. Absent values get `absent_kind`. */
static const struct cell *convert_to_cells(struct row_builder *rows,
                                           const struct table_schema *schema,
                                           const struct value *values, enum cell_kind absent_kind)
{
    struct cell *row = values ? row_builder_new_row(rows, schema, absent_kind) : NULL;

    for (size_t i = 0; row && i < schema->column_count; i++) {
        if (schema->columns[i].embedded && value_is_set(values[i]))
            row[i] = (struct cell){values[i].data, values[i].len, CELL_TEXT};
        else if (values[i].kind != VALUE_ABSENT)
            row[i] = row_builder_convert_value(rows, &schema->columns[i], values[i]);
    }
    return row;
}

/* Appends a new line, with its newline, for a record that has no input line. */
static bool write_synthesized_line(struct record_encoder *encoder,
                                   const struct table_encoder *table,
                                   const struct change_record *record, struct buf *out,
                                   struct error *err)
{
    struct row_builder *rows = &encoder->rows;
    const struct row_change *change = &record->change;

    row_builder_reset(rows);

    const struct cell *other_row =
        convert_to_cells(rows, table->schema, record->other_row, CELL_UNCHANGED);
    struct captured_row row = {
        .op = change->op,
        .before = convert_to_cells(rows, table->schema, record->before, CELL_ABSENT),
        .after = convert_to_cells(rows, table->schema, record->after, CELL_UNCHANGED),
        .moved_to = record->after ? NULL : other_row,
        .moved_from = record->after ? other_row : NULL,
    };
    struct span leaf = value_text(change->partition, &encoder->scratch);
    char *partition = leaf.len ? mem_copy_span(leaf.data, leaf.len) : NULL;
    struct change_source source = {change->position, (uint32_t)change->xid, change->ts_ms,
                                   partition};
    bool ok = row_builder_write_line(rows, table->lines, &source, &row, out, err);

    free(partition);
    return ok;
}

static bool encode_change_line(struct record_encoder *encoder, const struct table_encoder *table,
                               const struct change_record *record, struct buf *buffer,
                               struct span *value, struct error *err)
{
    if (!record->is_synthesized) {
        *value = record->change.line;
        return true;
    }
    if (!write_synthesized_line(encoder, table, record, buffer, err))
        return false;
    *value = (struct span){buffer->data, buffer->len - strlen("\n")};
    return true;
}

static void encode_message_line(struct record_encoder *encoder, const struct row_change *change,
                                const struct scanned_message *message,
                                struct transaction_order order, struct buf *out)
{
    (void)encoder;
    (void)message;
    (void)order;
    buf_add_span(out, change->line);
}

struct span line_format_encode_outbox_value(struct record_encoder *encoder, struct value value,
                                            struct buf *buffer)
{
    (void)encoder;
    return value_text(value, buffer);
}

/* Validates the line like any input, since a control line in a topic could control the sink. */
static bool decode_change_line(struct record_decoder *decoder, struct table_decoder *table,
                               const rd_kafka_message_t *record, struct decoded_change *change,
                               struct error *err)
{
    struct span line = record_get_value(record);

    /* A tombstone has only its key, which is Debezium's. */
    if (!line.data)
        return DEBEZIUM_RECORD_FORMAT.decode_change(decoder, table, record, change, err);
    if (!change_scan(&decoder->scanned, line, err))
        return false;
    if (decoder->scanned.kind != LINE_CHANGE || memchr(line.data, '\n', line.len))
        return error_set(err, STATUS_PERMANENT, "the value is not one change line");
    if (decoder->scanned.op != 't') {
        change->row.op = decoder->scanned.op;
        change->line = &decoder->scanned;
    }
    return true;
}

const struct record_format LINE_RECORD_FORMAT = {
    .name = "lines",
    .truncate_key = "{}", /* a compacted topic rejects a null key */
    .has_truncate_record = has_truncate_line,
    .encode_key = debezium_format_encode_key,
    .encode_change = encode_change_line,
    .encode_message = encode_message_line,
    .encode_outbox_value = line_format_encode_outbox_value,
    .decode_change = decode_change_line,
};
