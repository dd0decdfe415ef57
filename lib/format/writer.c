/* Serializes change lines from cells, with the constant parts of each table precomputed. */
#include "format/writer.h"

#include <stdlib.h>

#include "format/writer_encoding.h"
#include "types/text.h"
#include "types/text_put.h"

/* A column name up to this length is copied as one block of this size, which is faster than a call
 * of memcpy(). */
enum { SHORT_NAME_SIZE = 32 };

struct writer_column {
    size_t name_offset; /* the offset of its `"name":` in the table's text */
    size_t name_length;
    const struct codec *codec;
    bool embedded;
    int key_index; /* its index in the key; -1 if it is not a key column */
};

struct writer_table {
    struct table_schema *schema;
    struct buf text; /* the line prefix, the column names, and SHORT_NAME_SIZE bytes of padding */
    size_t prefix_length;
    struct writer_column *columns;
};

/* A byte range of the output buffer. */
struct writer_extent {
    size_t start;
    size_t len;
};

struct writer {
    struct value_style styles[2]; /* indexed by whether a column is embedded */
    struct text_encoding encoding;
    struct buf converted;
    struct writer_extent *key_values;
    size_t key_capacity;
    size_t invalid_column; /* the column whose value was invalid */
    enum line_style line_style;
    struct buf pretty_value;
    struct arena pretty_arena; /* the values of one row */
};

struct writer *writer_new(const struct writer_options *options, struct error *err)
{
    struct writer *writer = mem_alloc_zeroed(1, sizeof *writer);

    writer->line_style = options->line_style;
    writer->styles[false] = (struct value_style){.bigint = options->style.bigint};
    writer->styles[true] = (struct value_style){.json = JSON_NESTED};
    if (encoding_init(&writer->encoding, options->encoding, err))
        return writer;
    free(writer);
    return NULL;
}

void writer_free(struct writer *writer)
{
    if (!writer)
        return;
    encoding_release(&writer->encoding);
    buf_release(&writer->converted);
    buf_release(&writer->pretty_value);
    arena_release(&writer->pretty_arena);
    free(writer->key_values);
    free(writer);
}

bool writer_set_source(struct writer *writer, int server_version, const char *server_encoding,
                       struct error *err)
{
    writer->styles[false].finite_intervals = server_version < 170000;
    return encoding_set_server(&writer->encoding, server_encoding, err);
}

bool writer_needs_raw_bytes(const struct writer *writer)
{
    return writer->encoding.is_raw;
}

bool writer_decode_text(struct writer *writer, struct span text, struct buf *out, struct error *err)
{
    if (!encoding_convert(&writer->encoding, &text, &writer->converted))
        return encoding_set_error(&writer->encoding, err);
    buf_add_span(out, text);
    return true;
}

bool writer_accepts_binary(const struct writer *writer, const struct codec *codec)
{
    /* Only the text format shows which bytes are characters to convert. */
    return !writer->encoding.is_raw && codec_reads_binary(codec);
}

/* Appends the beginning of a change line, up to and including the table's name. */
static void append_line_prefix(struct buf *out, char op, const char *nspname, const char *relname)
{
    buf_add_text(out, "{\"op\":\"");
    buf_add_char(out, op);
    buf_add_text(out, "\",\"source\":{\"schema\":");
    text_quote(out, span_from_text(nspname));
    buf_add_text(out, ",\"table\":");
    text_quote(out, span_from_text(relname));
}

struct writer_table *writer_table_new(const struct table_schema *schema)
{
    struct writer_table *table = mem_alloc_zeroed(1, sizeof *table);

    table->schema = table_schema_ref(schema);
    table->columns = mem_alloc_zeroed(schema->column_count, sizeof *table->columns);
    append_line_prefix(&table->text, '?', schema->nspname, schema->relname);
    table->prefix_length = table->text.len;
    for (size_t i = 0; i < schema->column_count; i++) {
        const struct column *column = &schema->columns[i];
        size_t name_offset = table->text.len;

        text_quote(&table->text, column->name_span);
        buf_add_char(&table->text, ':');
        table->columns[i] = (struct writer_column){name_offset, table->text.len - name_offset,
                                                   column->codec, column->embedded, -1};
    }
    for (size_t part = 0; part < schema->key_count; part++)
        table->columns[schema->key[part]].key_index = (int)part;
    buf_add(&table->text, (char[SHORT_NAME_SIZE]){0}, SHORT_NAME_SIZE);
    return table;
}

void writer_table_free(struct writer_table *table)
{
    if (!table)
        return;
    table_schema_unref(table->schema);
    buf_release(&table->text);
    free(table->columns);
    free(table);
}

static inline void append_source_members(struct buf *out, const struct change_source *source)
{
    if (source->partition) {
        buf_add_text(out, ",\"partition\":");
        text_quote(out, span_from_text(source->partition));
    }

    char *to = put_text(buf_reserve(out, 192), ",\"txId\":");
    to = source->xid ? put_u64(to, source->xid) : put_text(to, "null");
    to = put_u64(put_text(to, ",\"lsn\":"), source->position.lsn);
    to = put_u64(put_text(to, ",\"commit_lsn\":"), source->position.commit_lsn);
    to = put_u64(put_text(to, ",\"seq\":"), source->position.seq);
    to = put_i64(put_text(to, ",\"ts_ms\":"), source->ts_ms);
    buf_set_end(out, put_text(to, "}"));
}

static inline void append_op_and_source(const struct writer_table *table, char op,
                                        const struct change_source *source, struct buf *out)
{
    size_t start = out->len;

    buf_add(out, table->text.data, table->prefix_length);
    out->data[start + strlen("{\"op\":\"")] = op;
    append_source_members(out, source);
}

/* Appends `separator`, an opening bracket or a comma, and the column's name with its colon. */
static inline void append_column_name(const struct writer_table *table,
                                      const struct writer_column *column, char separator,
                                      struct buf *out)
{
    char *to = buf_reserve(out, 1 + SHORT_NAME_SIZE + column->name_length);

    *to = separator;
    if (column->name_length <= SHORT_NAME_SIZE)
        memcpy(to + 1, table->text.data + column->name_offset, SHORT_NAME_SIZE);
    else
        memcpy(to + 1, table->text.data + column->name_offset, column->name_length);
    out->len += 1 + column->name_length;
}

static inline bool is_sent(const struct cell *cell)
{
    return cell->kind != CELL_ABSENT && cell->kind != CELL_UNCHANGED;
}

static inline bool append_value(struct writer *writer, const struct writer_column *column,
                                const struct cell *cell, struct buf *out)
{
    struct span bytes = {cell->data, cell->len};

    if (cell->kind == CELL_BINARY)
        return codec_binary_to_json(column->codec, bytes, &writer->styles[column->embedded], out);
    if (cell->kind == CELL_NULL)
        buf_add_text(out, "null");
    else if (writer->encoding.is_raw &&
             !encoding_convert(&writer->encoding, &bytes, &writer->converted))
        return false;
    else
        codec_text_to_json(column->codec, bytes, &writer->styles[column->embedded], out);
    return true;
}

static inline bool has_complete_key(const struct writer_table *table, const struct cell *row)
{
    for (size_t part = 0; part < table->schema->key_count; part++) {
        if (!is_sent(&row[table->schema->key[part]]))
            return false;
    }
    return table->schema->key_count > 0;
}

/* Appends the key of `row`, and records the range of each value in writer->key_values. */
static bool append_key(struct writer *writer, const struct writer_table *table,
                       const struct cell *row, struct buf *out)
{
    const struct table_schema *schema = table->schema;

    if (!row || !has_complete_key(table, row)) {
        buf_add_text(out, "null");
        return true;
    }
    if (writer->key_capacity < schema->key_count)
        writer->key_values = mem_grow(writer->key_values, &writer->key_capacity, schema->key_count,
                                      sizeof *writer->key_values);
    for (size_t part = 0; part < schema->key_count; part++) {
        size_t i = schema->key[part];

        append_column_name(table, &table->columns[i], part ? ',' : '{', out);
        size_t start = out->len;
        if (!append_value(writer, &table->columns[i], &row[i], out)) {
            writer->invalid_column = i;
            return false;
        }
        writer->key_values[part] = (struct writer_extent){start, out->len - start};
    }
    buf_add_char(out, '}');
    return true;
}

/* Appends `row`. `reuses_key` copies the key values that append_key() has just encoded. */
static bool append_row(struct writer *writer, const struct writer_table *table,
                       const struct cell *row, bool reuses_key, struct buf *out)
{
    char separator = '{';

    if (!row) {
        buf_add_text(out, "null");
        return true;
    }
    for (size_t i = 0, count = table->schema->column_count; i < count; i++) {
        const struct writer_column *column = &table->columns[i];

        if (!is_sent(&row[i]))
            continue;
        append_column_name(table, column, separator, out);
        separator = ',';
        if (reuses_key && column->key_index >= 0) {
            struct writer_extent value = writer->key_values[column->key_index];

            buf_reserve(out, value.len);
            buf_add(out, out->data + value.start, value.len);
        } else if (!append_value(writer, column, &row[i], out)) {
            writer->invalid_column = i;
            return false;
        }
    }
    if (separator == '{')
        buf_add_char(out, '{');
    buf_add_char(out, '}');
    return true;
}

static void append_unchanged(const struct writer_table *table, const struct cell *row,
                             struct buf *out)
{
    bool has_any = false;

    for (size_t i = 0, count = row ? table->schema->column_count : 0; i < count; i++) {
        if (row[i].kind != CELL_UNCHANGED)
            continue;
        if (!has_any)
            buf_add_text(out, ",\"unchanged\":");
        append_column_name(table, &table->columns[i], has_any ? ',' : '[', out);
        out->len--; /* removes the name's colon */
        has_any = true;
    }
    if (has_any)
        buf_add_char(out, ']');
}

static const struct cell *get_key_row(const struct captured_row *row)
{
    return row->op == 'd' ? row->before : row->after;
}

/* Appends all members after `source`. Returns the row with an invalid value, or NULL on success. */
static const struct cell *append_key_and_rows(struct writer *writer,
                                              const struct writer_table *table,
                                              const struct captured_row *row, struct buf *out)
{
    const struct cell *key_row =
        get_key_row(row) && has_complete_key(table, get_key_row(row)) ? get_key_row(row) : NULL;
    const struct cell *moved = row->moved_to ? row->moved_to : row->moved_from;

    buf_add_text(out, ",\"key\":");
    if (!append_key(writer, table, key_row, out))
        return key_row;
    buf_add_text(out, ",\"before\":");
    if (!append_row(writer, table, row->before, row->before == key_row, out))
        return row->before;
    buf_add_text(out, ",\"after\":");
    if (!append_row(writer, table, row->after, row->after == key_row, out))
        return row->after;
    append_unchanged(table, row->after ? row->after : row->moved_to, out);
    if (moved) {
        buf_add_text(out, row->moved_to ? ",\"moved_to\":" : ",\"moved_from\":");
        if (!append_key(writer, table, moved, out))
            return moved;
    }
    return NULL;
}

static bool set_invalid_value_error(struct writer *writer, const struct writer_table *table,
                                    const struct change_source *source, const struct cell *row,
                                    struct error *err)
{
    const struct column *column = &table->schema->columns[writer->invalid_column];
    struct buf key = {0};

    if (row[writer->invalid_column].kind == CELL_BINARY)
        error_fill(err, STATUS_PERMANENT, "the server sent no valid value of type %s",
                   column->type);
    else
        encoding_set_error(&writer->encoding, err);

    writer->encoding.is_lenient = true;
    if (has_complete_key(table, row) && append_key(writer, table, row, &key))
        error_prefix(err, "table %s, column \"%s\", key %s", table->schema->label, column->name,
                     buf_get_text(&key));
    else
        error_prefix(err, "table %s, column \"%s\", row at " LSN_FORMAT, table->schema->label,
                     column->name, LSN_ARGS(source->position.lsn));
    writer->encoding.is_lenient = false;
    buf_release(&key);
    return false;
}

/* Encodes the sent cells of `row`, which may be NULL. Returns false if a value is invalid. */
static bool encode_cells(struct writer *writer, const struct writer_table *table,
                         const struct cell *row, struct span *values)
{
    for (size_t i = 0; row && i < table->schema->column_count; i++) {
        if (!is_sent(&row[i]))
            continue;
        writer->pretty_value.len = 0;
        if (!append_value(writer, &table->columns[i], &row[i], &writer->pretty_value)) {
            writer->invalid_column = i;
            return false;
        }
        values[i] = arena_copy(&writer->pretty_arena, buf_get_span(&writer->pretty_value));
    }
    return true;
}

/* Writes a row for --pretty, which shows the two halves of a key change as one update. */
static bool write_pretty_row(struct writer *writer, const struct writer_table *table,
                             const struct change_source *source, const struct captured_row *row,
                             struct buf *out, struct error *err)
{
    const struct cell *shown = get_key_row(row);
    const struct cell *old = row->op == 'd'    ? NULL
                             : row->moved_from ? row->moved_from
                                               : row->before;
    size_t count = table->schema->column_count;

    if (row->moved_to)
        return true;
    arena_reset(&writer->pretty_arena);

    size_t size = 2 * count * sizeof(struct span);
    struct span *values = memset(arena_alloc(&writer->pretty_arena, size), 0, size);
    struct pretty_column *columns = arena_alloc(&writer->pretty_arena, count * sizeof *columns);

    if (!encode_cells(writer, table, shown, values))
        return set_invalid_value_error(writer, table, source, shown, err);
    if (!encode_cells(writer, table, old, values + count))
        return set_invalid_value_error(writer, table, source, old, err);
    for (size_t i = 0; i < count; i++)
        columns[i] = (struct pretty_column){values[i], values[count + i],
                                            row->after && row->after[i].kind == CELL_UNCHANGED};
    pretty_write_change(writer->line_style, (char)(row->moved_from ? 'u' : row->op), table->schema,
                        source, columns, out);
    return true;
}

static inline bool is_pretty(const struct writer *writer)
{
    return writer->line_style >= LINE_STYLE_PRETTY;
}

bool writer_write_row(struct writer *writer, const struct writer_table *table,
                      const struct change_source *source, const struct captured_row *row,
                      struct buf *out, struct error *err)
{
    size_t start = out->len;

    if (is_pretty(writer))
        return write_pretty_row(writer, table, source, row, out, err);
    append_op_and_source(table, row->op, source, out);

    const struct cell *invalid_row = append_key_and_rows(writer, table, row, out);
    if (invalid_row) {
        out->len = start;
        return set_invalid_value_error(writer, table, source, invalid_row, err);
    }
    if (row->is_doubtful)
        buf_add_text(out, ",\"doubtful\":true");
    buf_add_text(out, "}\n");
    return true;
}

bool writer_write_key(struct writer *writer, const struct writer_table *table,
                      const struct cell *row, struct buf *out)
{
    size_t start = out->len;

    if (append_key(writer, table, row, out))
        return true;
    out->len = start;
    return false;
}

#define NO_ROWS ",\"key\":null,\"before\":null,\"after\":null"

void writer_write_truncate(const struct writer *writer, const struct writer_table *table,
                           const struct change_source *source, struct buf *out)
{
    if (writer && is_pretty(writer)) {
        pretty_write_change(writer->line_style, 't', table->schema, source, NULL, out);
        return;
    }
    append_op_and_source(table, 't', source, out);
    buf_add_text(out, NO_ROWS "}\n");
}

bool writer_write_message(struct writer *writer, const struct change_source *source,
                          const struct captured_message *message, struct buf *out,
                          struct error *err)
{
    struct text_encoding encoding = writer->encoding;
    struct captured_message decoded = *message;

    /* Any role can choose a prefix, so invalid bytes in it must not stop the stream. */
    encoding.is_lenient = true;
    if (!encoding_convert(&encoding, &decoded.prefix, &writer->converted))
        return encoding_set_error(&encoding, err);
    if (is_pretty(writer)) {
        pretty_write_message(writer->line_style, source, &decoded, out);
        return true;
    }
    writer_begin_message(source, out);
    buf_add_text(out, NO_ROWS ",\"message\":{\"prefix\":");
    text_quote(out, decoded.prefix);
    buf_add_text(out, ",\"content\":\"");
    text_add_base64(out, message->content);
    buf_add_text(out, "\",\"transactional\":");
    buf_add_text(out, message->is_transactional ? "true}" : "false}");
    writer_end_message(message->is_untrusted, out);
    return true;
}

void writer_begin_message(const struct change_source *source, struct buf *out)
{
    append_line_prefix(out, 'm', "", "");
    append_source_members(out, source);
}

void writer_end_message(bool is_untrusted, struct buf *out)
{
    buf_add_text(out, is_untrusted ? ",\"untrusted\":true}\n" : "}\n");
}
