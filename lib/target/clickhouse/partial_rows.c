/* The buffer is sent in segments, each after one lookup whose result fits into memory. */
#include "target/clickhouse/partial_rows.h"

#include <stdlib.h>

#include "apply/guard_errors.h"

#include "base/map.h"
#include "target/clickhouse/types.h"

enum { LOOKUP_BYTES = 12 * 1024 * 1024, FIRST_LOOKUP_ROWS = 64, MAX_LOOKUP_ROWS = 20000 };

struct segment {
    struct clickhouse_table *table;
    const struct partial_row *partial_rows;
    size_t partial_row_count;
    struct map
        rows_by_key; /* for each key that a partial row needs: its latest row, a struct span */
    struct arena arena;
    struct buf key;
    struct buf output;
};

/* Moves the first row of `rest` to `row`, and records it, uncopied, if its key is needed. */
static bool track_row(struct segment *segment, struct span *rest, struct span *row)
{
    const struct clickhouse_layout *layout = &segment->table->layout;
    const char *start = rest->data;
    struct span value;

    segment->key.len = 0;
    for (size_t i = 0; i < layout->column_count; i++) {
        if (!clickhouse_consume_value(layout->columns[i].type, rest, &value))
            return false;
        if (layout->columns[i].key_position)
            buf_add_span(&segment->key, value);
    }
    if (!span_consume_bytes(rest, ROW_TRAILER_SIZE, &value))
        return false;
    *row = (struct span){start, (size_t)(rest->data - start)};

    struct span *latest = map_get(&segment->rows_by_key, buf_get_span(&segment->key));
    if (latest)
        *latest = (signed char)row->data[row->len - 1] > 0 ? *row : (struct span){0};
    return true;
}

static void add_lookup_sql(struct buf *sql, const struct clickhouse_layout *layout,
                           struct span keys)
{
    struct buf structure = {0};

    for (size_t i = 0; i < layout->column_count; i++)
        if (layout->columns[i].key_position)
            layout_add_column_sql(&structure, &layout->columns[i], COLUMN_INPUT_TYPES);
    structure.len -= strlen(", ");
    buf_add_text(sql, "SELECT ");
    layout_add_columns_sql(sql, layout, COLUMN_INPUT_VALUES);
    buf_printf(sql, " FROM %s FINAL WHERE (", layout->storage);
    layout_add_key_sql(sql, layout);
    buf_add_text(sql, ") IN (SELECT ");
    layout_add_key_sql(sql, layout);
    buf_add_text(sql, " FROM format(RowBinary, ");
    clickhouse_add_literal(sql, buf_get_text(&structure));
    buf_add_text(sql, ", ");
    clickhouse_add_bytes(sql, keys);
    buf_add_text(sql, "))");
    buf_release(&structure);
}

static bool look_up_rows(struct segment *segment, struct error *err)
{
    struct clickhouse_table *table = segment->table;
    struct buf keys = {0};
    struct buf sql = {0};
    struct span result;
    struct span row;

    for (size_t i = 0; i < segment->partial_row_count; i++) {
        void **entry = map_put(&segment->rows_by_key, segment->partial_rows[i].key);

        if (*entry)
            continue;
        *entry = memset(arena_alloc(&segment->arena, sizeof row), 0, sizeof row);
        buf_add_span(&keys, segment->partial_rows[i].key);
    }
    add_lookup_sql(&sql, &table->layout, buf_get_span(&keys));
    buf_release(&keys);
    if (!clickhouse_run(table->client, &sql, &result, err))
        return false;
    while (result.len)
        if (!track_row(segment, &result, &row))
            return error_set(err, STATUS_RETRY,
                             "the rows that ClickHouse returned for table %s are incomplete",
                             table->source_label);
    return true;
}

/* Appends the first row of `rest` to the output, with the values that it lacks. */
static bool complete_row(struct segment *segment, const struct partial_row *partial,
                         struct span *rest, struct error *err)
{
    const struct clickhouse_table *table = segment->table;
    struct span old_row = *(struct span *)map_get(&segment->rows_by_key, partial->key);
    bool has_old_row = old_row.len > 0;
    size_t start = segment->output.len;
    struct span value = {0};
    struct span old_value = {0};

    if (!has_old_row && !partial->may_lack_row) {
        error_set(err, STATUS_PERMANENT,
                  "table %s lacks a row whose update omits its unchanged columns",
                  table->source_label);
        return guard_error_add_copy_hint(NULL, table->source_label, ".", err);
    }
    for (size_t i = 0; i < table->layout.column_count; i++) {
        clickhouse_consume_value(table->layout.columns[i].type, rest, &value);
        if (has_old_row)
            clickhouse_consume_value(table->layout.columns[i].type, &old_row, &old_value);
        buf_add_span(&segment->output, partial->is_absent[i] ? old_value : value);
    }
    span_consume_bytes(rest, ROW_TRAILER_SIZE, &value);
    buf_add_span(&segment->output, value);
    if (!has_old_row) {
        segment->output.len = start;
        return true;
    }

    /* The output moves as it grows. */
    struct span row = arena_copy(
        &segment->arena, (struct span){segment->output.data + start, segment->output.len - start});
    track_row(segment, &row, &value);
    return true;
}

/* Sends the first `length` bytes of the buffer. */
static bool send_segment(struct segment *segment, size_t length, struct error *err)
{
    struct clickhouse_table *table = segment->table;
    struct span rest = {table->rows.data, length};
    size_t partial_index = 0;
    struct span row = {0};

    bool ok = look_up_rows(segment, err);

    while (ok && rest.len) {
        const struct partial_row *partial = &segment->partial_rows[partial_index];

        if (partial_index < segment->partial_row_count && partial->offset == length - rest.len) {
            ok = complete_row(segment, partial, &rest, err);
            partial_index++;
        } else if (track_row(segment, &rest, &row)) {
            buf_add_span(&segment->output, row);
        }
    }
    table->lookup_row_size = segment->output.len / (partial_index ? partial_index : 1) + 1;
    return ok && clickhouse_table_insert(table, buf_get_span(&segment->output), err);
}

static void remove_sent_rows(struct clickhouse_table *table, size_t length,
                             size_t partial_row_count)
{
    buf_remove_prefix(&table->rows, length);
    table->committed_length -= length < table->committed_length ? length : table->committed_length;
    table->partial_row_count -= partial_row_count;
    for (size_t i = 0; i < table->partial_row_count; i++) {
        table->partial_rows[i] = table->partial_rows[i + partial_row_count];
        table->partial_rows[i].offset -= length;
    }
}

bool clickhouse_send_partial_rows(struct clickhouse_table *table, struct error *err)
{
    bool ok = true;

    while (ok && table->partial_row_count) {
        size_t count =
            table->lookup_row_size ? LOOKUP_BYTES / table->lookup_row_size + 1 : FIRST_LOOKUP_ROWS;

        count = count < MAX_LOOKUP_ROWS ? count : MAX_LOOKUP_ROWS;
        count = count < table->partial_row_count ? count : table->partial_row_count;

        struct segment segment = {table, table->partial_rows, .partial_row_count = count};
        size_t length =
            count < table->partial_row_count ? table->partial_rows[count].offset : table->rows.len;

        if ((ok = send_segment(&segment, length, err)))
            remove_sent_rows(table, length, count);
        map_release(&segment.rows_by_key);
        arena_release(&segment.arena);
        buf_release(&segment.key);
        buf_release(&segment.output);
    }
    return ok;
}
