/* Encodes row operations as binary array parameters, and as COPY data. */
#include "target/postgres/encode.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "base/units.h"
#include "pg/copy.h"
#include "types/type_oid.h"

enum { COPY_CHUNK_SIZE = 64 * KIB };

/* Appends a length and the value. Returns false, and appends nothing, if it has no binary form. */
static inline bool add_field(struct buf *out, const struct bound_column *column, struct value value,
                             bool is_binary)
{
    size_t start = out->len;

    buf_add_be32(out, UINT32_MAX);
    if (!value_is_set(value))
        return true;
    if (!is_binary)
        codec_json_to_text(column->codec, value, column->is_embedded, out);
    else if (!codec_json_to_binary(column->codec, value, column->is_embedded, out)) {
        out->len = start;
        return false;
    }
    store_be32(out->data + start, (uint32_t)(out->len - start - 4));
    return true;
}

void column_arrays_reset(struct column_arrays *arrays, bool is_scalar)
{
    arrays->is_scalar = is_scalar;
    /* The memory of one huge value must not stay allocated. */
    if (arrays->data.capacity > 4 * MIB)
        buf_release(&arrays->data);
    arrays->data.len = arrays->select_list.len = arrays->count = 0;
}

/* Appends the header of a binary array, unless the parameters are scalars. */
static void add_array_header(struct column_arrays *arrays, uint32_t element, size_t count)
{
    const uint32_t header[] = {1 /* dimension */, 1 /* may have nulls */, element, (uint32_t)count,
                               1};

    for (size_t i = 0; !arrays->is_scalar && i < COUNT_OF(header); i++)
        buf_add_be32(&arrays->data, header[i]);
}

/* Appends one parameter. Returns false, and appends nothing, if a value has no binary form. */
static bool add_array(struct column_arrays *arrays, const struct bound_column *column,
                      struct operation_slice operations, enum operation_part part, bool is_binary)
{
    struct buf *out = &arrays->data;
    size_t start = out->len;

    add_array_header(arrays, is_binary ? column->element_oid : OID_TEXT, operations.count);
    for (const struct row_operation *operation = operations.items;
         operation < operations.items + operations.count; operation++) {
        if (!add_field(
                out, column,
                (part == OPERATION_MATCH ? operation->match : operation->values)[column->index],
                is_binary)) {
            out->len = start;
            return false;
        }
    }
    return true;
}

/* Records the parameter that starts at `start`, and adds it to the select list. There, unnest()
 * streams its rows; in FROM, each array would be materialized first. */
static void finish_parameter(struct column_arrays *arrays, size_t start, const char *element,
                             const char *cast, char prefix, size_t index)
{
    struct buf *sql = &arrays->select_list;

    arrays->lengths =
        mem_grow(arrays->lengths, &arrays->capacity, arrays->count + 1, sizeof *arrays->lengths);
    arrays->lengths[arrays->count++] = (int)(arrays->data.len - start);
    buf_add_text(sql, sql->len ? ", " : "");
    buf_add_text(sql, arrays->is_scalar ? "$" : "unnest($");
    buf_add_u64(sql, arrays->count);
    buf_add_text(sql, "::");
    buf_add_text(sql, element);
    buf_add_text(sql, arrays->is_scalar ? "" : "[])");
    buf_add_text(sql, cast ? "::" : "");
    /* The cast from text to regclass, unlike its input function, rejects "-" and the oid of a
     * dropped table. */
    buf_add_text(sql, cast && strcmp(cast, "regclass") == 0 ? "bpchar::" : "");
    buf_add_text(sql, cast ? cast : "");
    buf_add_text(sql, " AS ");
    buf_add_char(sql, prefix);
    buf_add_u64(sql, index);
}

bool column_arrays_add(struct column_arrays *arrays, const struct bound_column *column,
                       struct operation_slice operations, enum operation_part part)
{
    size_t start = arrays->data.len;
    bool is_binary = column->element_oid && add_array(arrays, column, operations, part, true);

    if (!is_binary)
        add_array(arrays, column, operations, part, false);
    finish_parameter(arrays, start, is_binary ? column->base : "text",
                     is_binary ? NULL : column->base, part == OPERATION_MATCH ? 'm' : 'v',
                     column->index);
    return is_binary;
}

void column_arrays_add_presence(struct column_arrays *arrays, const struct bound_column *column,
                                struct operation_slice operations)
{
    size_t start = arrays->data.len;

    add_array_header(arrays, OID_BOOL, operations.count);
    for (size_t i = 0; i < operations.count; i++) {
        buf_add_be32(&arrays->data, 1);
        buf_add_char(&arrays->data,
                     (char)(operations.items[i].values[column->index].kind != VALUE_ABSENT));
    }
    finish_parameter(arrays, start, "bool", NULL, 'h', column->index);
}

void column_arrays_queue(struct column_arrays *arrays, struct db *db, struct db_statement statement)
{
    const char *next = arrays->data.data;

    arrays->args = mem_resize(arrays->args, arrays->capacity + 1, sizeof *arrays->args);
    for (size_t i = 0; i < arrays->count; i++) {
        arrays->args[i] = next;
        next += arrays->lengths[i];
        /* A scalar is sent without the length prefix that an array element has. */
        if (arrays->is_scalar) {
            arrays->args[i] = load_be32(arrays->args[i]) == UINT32_MAX ? NULL : arrays->args[i] + 4;
            arrays->lengths[i] -= 4;
        }
    }
    statement.arg_count = (int)arrays->count;
    statement.args = arrays->args;
    statement.arg_lengths = arrays->lengths;
    db_queue_statement(db, &statement);
}

void column_arrays_release(struct column_arrays *arrays)
{
    buf_release(&arrays->data);
    buf_release(&arrays->select_list);
    free(arrays->lengths);
    free(arrays->args);
}

/* Returns false, and appends nothing, if a value has no binary form. */
static bool add_binary_row(struct buf *out, const struct bound_table *table,
                           const struct value *values)
{
    size_t start = out->len;
    uint16_t field_count = 0;

    buf_add_be16(out, 0);
    for (const struct bound_column *column = table->columns; column < table->columns_end;
         column++) {
        if (column->is_skipped)
            continue;
        if (!add_field(out, column, values[column->index], true)) {
            out->len = start;
            return false;
        }
        field_count++;
    }
    store_be16(out->data + start, field_count);
    return true;
}

/* Escapes the bytes of `out` from `start` on for text COPY, in place. */
static void escape_for_copy(struct buf *out, size_t start)
{
    static const char letters[256] = {['\\'] = '\\', ['\t'] = 't', ['\n'] = 'n', ['\r'] = 'r'};
    size_t escape_count = 0;

    for (const char *p = out->data + start, *end = out->data + out->len; p < end; p++)
        escape_count += (size_t)((*p == '\\') | (*p == '\t') | (*p == '\n') | (*p == '\r'));

    char *from = buf_reserve(out, escape_count);
    out->len += escape_count;
    for (char *to = from + escape_count; to > from;) {
        char letter = letters[(unsigned char)*--from];

        *--to = *from;
        if (letter) {
            *to = letter;
            *--to = '\\';
        }
    }
}

static void add_text_row(struct buf *out, const struct bound_table *table,
                         const struct value *values)
{
    for (const struct bound_column *column = table->columns; column < table->columns_end;
         column++) {
        struct value value = values[column->index];
        size_t start = out->len;

        if (column->is_skipped)
            continue;
        if (value_is_set(value))
            codec_json_to_text(column->codec, value, column->is_embedded, out);
        else
            buf_add_text(out, "\\N");
        if (value_is_set(value) &&
            (value.escaped || value.kind > VALUE_STRING || column->is_embedded))
            escape_for_copy(out, start);
        buf_add_char(out, '\t');
    }
    out->data[out->len - 1] = '\n';
}

/* Runs one COPY: in text if `text_rows` is NULL, else in binary. It appends the rows that have no
 * binary form to `text_rows`. */
static bool run_copy(struct db *db, const struct bound_table *table, const char *destination,
                     struct operation_slice operations, struct row_operation_list *text_rows,
                     struct error *err)
{
    static const char signature[] = "PGCOPY\n\377\r\n\0\0\0\0\0\0\0\0";
    struct buf out = {0};

    buf_printf(&out, "COPY %s (", destination);
    bound_table_add_column_names(table, "", &out);
    buf_add_text(&out, text_rows ? ") FROM STDIN (FORMAT binary)" : ") FROM STDIN");

    bool ok = db_execute(db, buf_get_text(&out), DB_NO_ARGS, err);
    out.len = 0;
    buf_add(&out, signature, text_rows ? sizeof signature : 0);
    for (const struct row_operation *operation = operations.items;
         ok && operation < operations.items + operations.count; operation++) {
        if (!text_rows)
            add_text_row(&out, table, operation->values);
        else if (!add_binary_row(&out, table, operation->values))
            row_operation_list_append(text_rows, *operation);
        if (out.len >= COPY_CHUNK_SIZE) {
            ok = db_copy_put_data(db, buf_get_span(&out), err);
            out.len = 0;
        }
    }
    if (text_rows)
        buf_add_be16(&out, UINT16_MAX);
    ok = ok && db_copy_put_data(db, buf_get_span(&out), err) && db_copy_end(db, err);
    buf_release(&out);
    return ok;
}

/* Binary COPY costs more for each field, and less for long values and for most types. */
static bool is_binary_faster(const struct bound_table *table, struct operation_slice operations)
{
    enum { LONG_FIELD_SIZE = 64, COSTLY_COLUMN_RATIO = 16 };
    size_t column_count = table->schema->column_count;
    size_t costly_count = 0;

    for (size_t i = 0; i < column_count; i++)
        costly_count += !codec_parses_cheaply(table->columns[i].codec);
    return costly_count * COSTLY_COLUMN_RATIO >= column_count ||
           operations.items->change->line.len >= column_count * LONG_FIELD_SIZE;
}

bool encode_copy_rows(struct db *db, const struct bound_table *table, const char *destination,
                      struct operation_slice operations, struct error *err)
{
    struct row_operation_list text_rows = {0};
    bool is_binary = table->supports_binary_copy && is_binary_faster(table, operations);
    bool ok = run_copy(db, table, destination, operations, is_binary ? &text_rows : NULL, err) &&
              (!text_rows.count ||
               run_copy(db, table, destination,
                        (struct operation_slice){text_rows.items, text_rows.count}, NULL, err));

    row_operation_list_release(&text_rows);
    return ok;
}
