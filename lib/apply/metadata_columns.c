/* Defines the _cdc_ columns, and computes their values for each change. */
#include "apply/metadata_columns.h"

#include <stdlib.h>
#include <time.h>

#include "types/text.h"
#include "types/type_oid.h"

/* The offsets of the further columns of METADATA_HISTORY. */
enum {
    METADATA_OP = METADATA_SEQ + 1,
    METADATA_COMMIT_TIME,
    METADATA_UNCHANGED,
    METADATA_OLD_ROW,
    METADATA_PARTITION,
};

/* clang-format off */
#define POSITION_COLUMNS                                                              \
    {.name = "_cdc_commit_lsn", .type = "bigint", .base_oid = OID_INT8, .fill = "0"}, \
    {.name = "_cdc_lsn", .type = "bigint", .base_oid = OID_INT8, .fill = "0"},        \
    {.name = "_cdc_seq", .type = "bigint", .base_oid = OID_INT8, .fill = "0"}
/* clang-format on */

static const struct column ROW_VERSION_COLUMNS[] = {
    POSITION_COLUMNS,
    {.name = "_cdc_deleted", .type = "boolean", .base_oid = OID_BOOL, .fill = "f"},
};

static const struct column HISTORY_COLUMNS[] = {
    POSITION_COLUMNS,
    {.name = "_cdc_op", .type = "text", .base_oid = OID_TEXT},
    {.name = "_cdc_commit_time", .type = "timestamp with time zone", .base_oid = OID_TIMESTAMPTZ},
    {.name = "_cdc_unchanged", .type = "text[]", .base_oid = OID_TEXT_ARRAY},
    {.name = "_cdc_old", .type = "json", .base_oid = OID_JSON, .embedded = true},
    {.name = "_cdc_partition", .type = "text", .base_oid = OID_TEXT},
};

static size_t count_metadata_columns(enum metadata_kind kind)
{
    return kind == METADATA_HISTORY ? COUNT_OF(HISTORY_COLUMNS) : COUNT_OF(ROW_VERSION_COLUMNS);
}

struct table_schema *metadata_extend_schema(enum metadata_kind kind, struct table_schema *schema,
                                            struct error *err)
{
    if (kind == METADATA_NONE)
        return table_schema_ref(schema);
    if (kind == METADATA_ROW_VERSION && !schema->key_count) {
        error_set(err, STATUS_PERMANENT, "cannot use --guard=row on table %s, which has no key",
                  schema->label);
        error_hint(err, "Give it a primary key on the source, or exclude it.");
        return NULL;
    }

    const struct column *added = kind == METADATA_HISTORY ? HISTORY_COLUMNS : ROW_VERSION_COLUMNS;
    struct column *columns = table_schema_copy_columns(schema, count_metadata_columns(kind));
    struct table_schema draft = *schema;

    draft.columns = columns;
    for (size_t i = 0; i < count_metadata_columns(kind); i++) {
        struct column *column = &columns[draft.column_count++];

        *column = added[i];
        column->typmod = -1;
        column->is_metadata = true;
    }
    if (kind == METADATA_HISTORY)
        draft.key_names = (struct text_list){0};

    struct table_schema *extended = table_schema_new(&draft, err);
    free(columns);
    if (!extended)
        error_hint(err, "Column names that start with _cdc_ are reserved; pgcdc-filter can drop a "
                        "column.");
    return extended;
}

/* Moves the JSON in `scratch` into `arena`, and returns it as a value. */
static struct value detach_value(enum value_kind kind, struct buf *scratch, struct arena *arena)
{
    struct span json = arena_copy(arena, buf_get_span(scratch));

    scratch->len = 0;
    return (struct value){json.data, (uint32_t)json.len, (uint8_t)kind, false};
}

static struct value encode_number(uint64_t number, struct buf *scratch, struct arena *arena)
{
    buf_add_u64(scratch, number);
    return detach_value(VALUE_NUMBER, scratch, arena);
}

static struct value encode_commit_time(int64_t ts_ms, struct buf *scratch, struct arena *arena)
{
    /* The last formatted second is cached, since strftime() is slow and many changes share it. */
    static _Thread_local struct {
        time_t second;
        char text[32];
    } cache;
    const char fraction[] = {(char)('0' + ts_ms / 100 % 10), (char)('0' + ts_ms / 10 % 10),
                             (char)('0' + ts_ms % 10), 'Z', '"'};
    time_t second = (time_t)(ts_ms / 1000);
    struct tm calendar_time;

    if (second <= 0)
        return NULL_VALUE;
    if (second != cache.second) {
        if (!gmtime_r(&second, &calendar_time))
            return NULL_VALUE;
        strftime(cache.text, sizeof cache.text, "\"%Y-%m-%dT%H:%M:%S.", &calendar_time);
        cache.second = second;
    }
    buf_add_text(scratch, cache.text);
    buf_add(scratch, fraction, sizeof fraction);
    return detach_value(VALUE_STRING, scratch, arena);
}

static struct value encode_unchanged_column_names(const struct row_change *change,
                                                  struct buf *scratch, struct arena *arena)
{
    const struct table_schema *schema = change->table->schema;

    for (size_t i = 0; change->is_partial && change->op != 'd' && i < schema->column_count; i++) {
        if (change->values[i].kind != VALUE_ABSENT)
            continue;
        buf_add_char(scratch, scratch->len ? ',' : '[');
        text_quote(scratch, schema->columns[i].name_span);
    }
    if (!scratch->len)
        return NULL_VALUE;
    buf_add_char(scratch, ']');
    return detach_value(VALUE_ARRAY, scratch, arena);
}

static struct value encode_old_row(const struct row_change *change, struct buf *scratch,
                                   struct arena *arena)
{
    if (!change->old_values || change->op == 'd')
        return NULL_VALUE;
    row_format_json(change->table->schema, change->old_values, scratch);
    return detach_value(VALUE_OBJECT, scratch, arena);
}

static void fill_history_values(const struct row_change *change, struct value *metadata,
                                struct buf *scratch, struct arena *arena)
{
    buf_add(scratch, (const char[]){'"', change->op, '"'}, 3);
    metadata[METADATA_OP] = detach_value(VALUE_STRING, scratch, arena);
    metadata[METADATA_COMMIT_TIME] = encode_commit_time(change->ts_ms, scratch, arena);
    metadata[METADATA_UNCHANGED] = encode_unchanged_column_names(change, scratch, arena);
    metadata[METADATA_OLD_ROW] = encode_old_row(change, scratch, arena);
    metadata[METADATA_PARTITION] = value_is_set(change->partition) ? change->partition : NULL_VALUE;
}

struct row_operation metadata_build_operation(enum metadata_kind kind,
                                              const struct row_change *change, struct arena *arena,
                                              struct buf *scratch)
{
    if (kind == METADATA_NONE)
        return row_operation_from_change(change);

    const struct table_schema *schema = change->table->schema;
    bool is_tombstone = kind == METADATA_ROW_VERSION && change->op == 'd';
    struct value *values =
        arena_alloc(arena, (schema->column_count + count_metadata_columns(kind)) * sizeof *values);
    struct value *metadata = values + schema->column_count;

    for (size_t i = 0; i < schema->column_count; i++) {
        bool is_null = is_tombstone
                           ? !schema->columns[i].in_key
                           : kind == METADATA_HISTORY &&
                                 (!change->values || change->values[i].kind == VALUE_ABSENT);

        values[i] = is_null ? NULL_VALUE : change->values[i];
    }
    scratch->len = 0;
    metadata[METADATA_COMMIT_LSN] = encode_number(change->position.commit_lsn, scratch, arena);
    metadata[METADATA_LSN] = encode_number(change->position.lsn, scratch, arena);
    metadata[METADATA_SEQ] = encode_number(change->position.seq, scratch, arena);
    if (kind == METADATA_HISTORY) {
        fill_history_values(change, metadata, scratch, arena);
        return (struct row_operation){.values = values, .change = change};
    }
    metadata[METADATA_DELETED] = is_tombstone ? (struct value){"true", 4, VALUE_BOOL, false}
                                              : (struct value){"false", 5, VALUE_BOOL, false};

    bool is_partial = change->is_partial && !is_tombstone;
    bool is_insert = (change->op == 'c' || change->op == 'r') && !is_partial;
    return (struct row_operation){.match = is_insert ? NULL : values,
                                  .values = values,
                                  .change = change,
                                  .is_partial = is_partial};
}
