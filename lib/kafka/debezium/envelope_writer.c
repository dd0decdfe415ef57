/* Writes Debezium's JSON, with the members in Debezium's order. */
#include "kafka/debezium/envelope_writer.h"

#include <stdlib.h>

#include "types/text.h"
#include "types/text_put.h"

void envelope_layout_init(struct envelope_layout *layout, const struct table_schema *schema,
                          const struct debezium_modes *modes, bool is_declared)
{
    *layout = (struct envelope_layout){
        .schema = schema,
        .modes = *modes,
        .types = debezium_get_column_types(schema),
        .member_prefixes = mem_alloc_zeroed(schema->column_count, sizeof *layout->member_prefixes),
    };
    for (size_t i = 0; i < schema->column_count; i++) {
        debezium_apply_modes(&layout->types[i], modes);
        layout->types[i].is_declared = is_declared;
        debezium_encode_string(schema->columns[i].name_span, &layout->member_prefixes[i]);
        buf_add_char(&layout->member_prefixes[i], ':');
    }
    buf_add_text(&layout->table_members, ",\"schema\":");
    debezium_encode_string(span_from_text(schema->nspname), &layout->table_members);
    buf_add_text(&layout->table_members, ",\"table\":");
    debezium_encode_string(span_from_text(schema->relname), &layout->table_members);
}

void envelope_layout_release(struct envelope_layout *layout)
{
    for (size_t i = 0; i < layout->schema->column_count; i++)
        buf_release(&layout->member_prefixes[i]);
    free(layout->member_prefixes);
    free(layout->types);
    buf_release(&layout->table_members);
}

void envelope_writer_configure(struct envelope_writer *writer, const char *prefix,
                               const char *database, int decimal_mode)
{
    writer->converter.decimal_mode = decimal_mode;
    writer->source_prefix.len = writer->database.len = 0;
    buf_printf(&writer->source_prefix,
               ",\"source\":{\"version\":\"pgcdc-" PGCDC_VERSION "\",\"connector\":\"postgresql\","
               "\"name\":\"%s\",\"ts_ms\":",
               prefix);
    debezium_encode_string(span_from_text(database), &writer->database);
}

void envelope_writer_release(struct envelope_writer *writer)
{
    debezium_converter_release(&writer->converter);
    buf_release(&writer->source_prefix);
    buf_release(&writer->database);
}

void envelope_write_key(struct envelope_writer *writer, const struct envelope_layout *layout,
                        const struct value *row, struct buf *out)
{
    for (size_t k = 0; k < layout->schema->key_count; k++) {
        size_t i = layout->schema->key[k];

        buf_add_char(out, k ? ',' : '{');
        buf_add_span(out, buf_get_span(&layout->member_prefixes[i]));
        size_t start = out->len;
        if (!debezium_encode_value(&writer->converter, &layout->types[i], row[i], out)) {
            out->len = start;
            buf_add_span(out, value_json(row[i]));
        }
    }
    buf_add_char(out, '}');
}

bool envelope_report_unrepresentable_value(const struct envelope_layout *layout, size_t index,
                                           struct value value, struct error *err)
{
    enum { MAX_SHOWN_BYTES = 60 };
    const struct column *column = &layout->schema->columns[index];
    bool is_decimal =
        layout->types[index].kind == DEBEZIUM_DECIMAL && layout->modes.decimal <= DECIMAL_PRECISE;

    error_set(err, STATUS_PERMANENT,
              "Debezium's format cannot hold %.*s in column \"%s\" of type %s",
              value.len > MAX_SHOWN_BYTES ? MAX_SHOWN_BYTES : (int)value.len,
              value.len ? value.data : "", column->name, column->type);
    return error_detail(err, "%s can represent this value.",
                        is_decimal ? "--decimal=string or --decimal=double" : "--format=lines");
}

static bool append_row(struct envelope_writer *writer, const struct envelope_layout *layout,
                       const struct value *row, bool is_after, struct buf *out, struct error *err)
{
    buf_add_text(out, row ? "{" : "null");
    for (size_t i = 0; row && i < layout->schema->column_count; i++) {
        if (i)
            buf_add_char(out, ',');
        buf_add_span(out, buf_get_span(&layout->member_prefixes[i]));
        if (row[i].kind == VALUE_ABSENT && is_after)
            debezium_encode_placeholder(&layout->types[i], layout->modes.decimal, out);
        else if (row[i].kind == VALUE_ABSENT)
            debezium_encode_default(&writer->converter, &layout->types[i], out);
        else if (!debezium_encode_value(&writer->converter, &layout->types[i], row[i], out))
            return envelope_report_unrepresentable_value(layout, i, row[i], err);
    }
    if (row)
        buf_add_char(out, '}');
    return true;
}

static char *put_micros_and_nanos(char *to, int64_t ms)
{
    to = put_text(put_i64(put_text(to, ",\"ts_us\":"), ms), ms ? "000" : "");
    return put_text(put_i64(put_text(to, ",\"ts_ns\":"), ms), ms ? "000000" : "");
}

const char *envelope_get_snapshot_label(const struct envelope_writer *writer,
                                        const struct row_change *change)
{
    return change->op != 'r' ? "false" : writer->is_in_snapshot ? "true" : "incremental";
}

static void append_source_and_transaction(const struct envelope_writer *writer,
                                          const struct row_change *change,
                                          struct span table_members, struct transaction_order order,
                                          struct buf *out)
{
    const char *snapshot = envelope_get_snapshot_label(writer, change);

    buf_add_span(out, buf_get_span(&writer->source_prefix));
    char *to = put_i64(buf_reserve(out, 96), change->ts_ms);
    buf_set_end(out, put_text(put_text(put_text(to, ",\"snapshot\":\""), snapshot), "\",\"db\":"));
    buf_add_span(out, buf_get_span(&writer->database));

    to = put_u64(put_text(buf_reserve(out, 192), ",\"sequence\":\"[\\\""),
                 change->position.commit_lsn);
    to = put_text(put_u64(put_text(to, "\\\",\\\""), change->position.lsn), "\\\"]\"");
    buf_set_end(out, put_micros_and_nanos(to, change->ts_ms));
    buf_add_span(out, table_members);

    to = put_text(buf_reserve(out, 320), ",\"txId\":");
    to = change->xid ? put_u64(to, change->xid) : put_text(to, "null");
    to = put_u64(put_text(to, ",\"lsn\":"), change->position.lsn);
    to = put_text(to, ",\"xmin\":null,\"origin\":null,\"origin_lsn\":null},\"transaction\":");
    if (order.total) {
        to = put_u64(put_text(put_u64(put_text(to, "{\"id\":\""), change->xid), ":"),
                     change->position.commit_lsn);
        to = put_i64(put_text(to, "\",\"total_order\":"), order.total);
        to = put_i64(put_text(to, ",\"data_collection_order\":"), order.in_collection);
    }
    buf_set_end(out, put_text(to, order.total ? "}" : "null"));
}

bool envelope_write_change(struct envelope_writer *writer, const struct envelope_layout *layout,
                           const struct row_change *change, const struct value *before,
                           const struct value *after, struct transaction_order order,
                           struct buf *out, struct error *err)
{
    buf_add_text(out, "{\"before\":");
    if (!append_row(writer, layout, before, false, out, err))
        return false;
    buf_add_text(out, ",\"after\":");
    if (!append_row(writer, layout, after, true, out, err))
        return false;
    append_source_and_transaction(writer, change, buf_get_span(&layout->table_members), order, out);

    char *to = put_text(buf_reserve(out, 128), ",\"op\":\"");
    *to++ = change->op;
    to = put_i64(put_text(to, "\",\"ts_ms\":"), writer->now_ms);
    return buf_set_end(out, put_text(put_micros_and_nanos(to, writer->now_ms), "}"));
}

void envelope_write_message(const struct envelope_writer *writer, const struct row_change *change,
                            const struct scanned_message *message, struct transaction_order order,
                            struct buf *out)
{
    buf_printf(out, "{\"op\":\"m\",\"ts_ms\":%" PRId64, writer->now_ms);
    append_source_and_transaction(writer, change, span_from_text(",\"schema\":\"\",\"table\":\"\""),
                                  order, out);
    buf_printf(out, ",\"message\":{\"prefix\":%.*s,\"content\":%.*s}}",
               SPAN_ARGS(value_json(message->prefix)), SPAN_ARGS(value_json(message->content)));
}

void envelope_write_transaction(const struct transaction_metadata *transaction,
                                enum transaction_boundary boundary, struct buf *key,
                                struct buf *value)
{
    bool is_end = boundary == TRANSACTION_BOUNDARY_END;
    char *id =
        mem_format("\"id\":\"%" PRIu64 ":%" PRIu64 "\"", transaction->xid, transaction->commit_lsn);

    buf_printf(key, "{%s}", id);
    buf_printf(value, "{\"status\":\"%s\",%s,", is_end ? "END" : "BEGIN", id);
    free(id);
    if (is_end) {
        buf_printf(value, "\"event_count\":%" PRId64 ",\"data_collections\":[",
                   transaction->event_count);
        for (size_t i = 0; i < transaction->collection_count; i++) {
            const struct collection_count *collection = transaction->collections[i];

            buf_printf(value, "%s{\"data_collection\":", i ? "," : "");
            text_quote(value, span_from_text(collection->name));
            buf_printf(value, ",\"event_count\":%" PRId64 "}", collection->event_count);
        }
        buf_add_char(value, ']');
    } else {
        buf_add_text(value, "\"event_count\":null,\"data_collections\":null");
    }
    buf_printf(value, ",\"ts_ms\":%" PRId64 "}", transaction->ts_ms);
}
