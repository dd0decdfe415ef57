/* Joins the delete and the insert of each key change through records that the target stores. */
#include "apply/key_change_buffer.h"

#include <stdlib.h>

#include "apply/key_change_record_json.h"
#include "base/log.h"
#include "format/scanner.h"
#include "types/text.h"

struct key_change_buffer {
    const struct key_change_storage_ops *ops;
    void *context;
    struct arena arena; /* holds the rows and records of one call */
    struct buf scratch;
    struct fields fields;
};

struct key_change_buffer *key_change_buffer_new(const struct key_change_storage_ops *ops,
                                                void *context)
{
    struct key_change_buffer *buffer = mem_alloc_zeroed(1, sizeof *buffer);

    buffer->ops = ops;
    buffer->context = context;
    return buffer;
}

void key_change_buffer_free(struct key_change_buffer *buffer)
{
    if (!buffer)
        return;
    arena_release(&buffer->arena);
    buf_release(&buffer->scratch);
    fields_release(&buffer->fields);
    free(buffer);
}

/* Returns the position that both parts of a key change share: that of `change`, with seq 0. */
static struct change_position get_key_change_position(const struct row_change *change)
{
    return (struct change_position){change->position.commit_lsn, change->position.lsn, 0};
}

static bool is_newer_than_row(struct change_position position, const struct row_version *version)
{
    return !version->exists || change_position_compare(position, version->position) > 0;
}

static bool is_row_live(const struct row_version *version)
{
    return version->exists && !version->is_tombstone;
}

/* Appends the member name of `column` in a record's row: its attnum, which survives a rename. */
static void append_column_member_name(struct buf *out, const struct column *column)
{
    if (column->number)
        buf_printf(out, "\"#%d\"", column->number);
    else
        text_quote(out, column->name_span);
}

/* Returns a JSON object, in the arena, of the `values` that are not absent. */
static struct span encode_row(struct key_change_buffer *buffer, const struct table_schema *schema,
                              const struct value *values)
{
    struct buf *out = &buffer->scratch;

    out->len = 0;
    for (size_t i = 0; i < schema->column_count; i++) {
        if (values[i].kind == VALUE_ABSENT)
            continue;
        buf_add_char(out, out->len ? ',' : '{');
        append_column_member_name(out, &schema->columns[i]);
        buf_add_char(out, ':');
        buf_add_span(out, value_json(values[i]));
    }
    buf_add_char(out, '}');
    return arena_copy(&buffer->arena, buf_get_span(out));
}

/*
 * Returns the values of a record's `row`, in the arena. Those that are present in `newer_values`,
 * which may be NULL, have priority. Returns NULL if `row` is invalid.
 */
static struct value *decode_row(struct key_change_buffer *buffer, const struct table_schema *schema,
                                struct span row, const struct value *newer_values,
                                struct error *err)
{
    struct value *values = arena_alloc(&buffer->arena, schema->column_count * sizeof *values);
    const struct fields *members = &buffer->fields;

    if (!fields_scan(&buffer->fields, row, err))
        return NULL;
    for (size_t i = 0; i < schema->column_count; i++) {
        values[i] = newer_values ? newer_values[i] : (struct value){0};
        buffer->scratch.len = 0;
        append_column_member_name(&buffer->scratch, &schema->columns[i]);
        for (size_t m = 0; values[i].kind == VALUE_ABSENT && m < members->count; m++)
            if (span_equal(value_json(members->items[m].name), buf_get_span(&buffer->scratch)))
                values[i] = members->items[m].value;
    }
    return values;
}

/* Returns the key in `values` as hexadecimal text, which the caller frees. */
static char *format_waiting_key(struct key_change_buffer *buffer, const struct table_schema *schema,
                                const struct value *values)
{
    struct buf hex = {0};

    text_add_hex(&hex, row_get_identity(schema, values, &buffer->scratch));
    return buf_detach(&hex);
}

/* Loads a record like ops->load_record(). Its kind is KEY_CHANGE_NO_RECORD if there is none. */
static bool load_record(struct key_change_buffer *buffer, struct target_table *table,
                        struct change_position key_change, const char *waiting_key,
                        struct key_change_record *record, struct error *err)
{
    struct buf text = {0};

    *record = (struct key_change_record){.kind = KEY_CHANGE_NO_RECORD};

    bool ok =
        buffer->ops->load_record(buffer->context, table, key_change, waiting_key, &text, err) &&
        (!text.len || key_change_record_parse(record, buf_get_span(&text), &buffer->arena, err));
    buf_release(&text);
    return ok;
}

/* Stores `record`. `waiting_values` has the new key of a waiting insert, and is NULL otherwise. */
static bool store_record(struct key_change_buffer *buffer, struct target_table *table,
                         const struct key_change_record *record, const struct value *waiting_values,
                         struct error *err)
{
    char *waiting_key =
        waiting_values ? format_waiting_key(buffer, table->schema, waiting_values) : NULL;
    struct buf text = {0};

    key_change_record_write(record, &text);

    bool ok = buffer->ops->store_record(buffer->context, table, record->key_change, waiting_key,
                                        buf_get_text(&text), err);
    buf_release(&text);
    free(waiting_key);
    return ok;
}

static bool delete_record(struct key_change_buffer *buffer, struct target_table *table,
                          struct change_position key_change, struct error *err)
{
    return buffer->ops->store_record(buffer->context, table, key_change, NULL, NULL, err);
}

/*
 * Writes the joined `values` at `position`, unless the target's row is newer. `cause` is the change
 * that supplied the last of them, and identifies the row in errors.
 */
static bool write_complete_row(struct key_change_buffer *buffer, const struct row_change *cause,
                               struct value *values, struct change_position position,
                               struct error *err)
{
    struct target_table *table = cause->table;
    struct row_change upsert = *cause;
    struct row_version version;

    upsert.op = 'u';
    upsert.values = values;
    upsert.old_values = NULL;
    upsert.position = position;
    upsert.is_partial = upsert.is_predecessor_lost = false;
    for (size_t i = 0; i < table->schema->column_count; i++)
        if (values[i].kind == VALUE_ABSENT)
            return row_change_handle_missing_row(&upsert, err);
    return buffer->ops->get_row_version(buffer->context, table, values, &version, err) &&
           (!is_newer_than_row(position, &version) ||
            buffer->ops->write_change(buffer->context, &upsert, err));
}

/*
 * Passes the `values` of the row that `deletion` removes to the waiting insert of its key change,
 * and on through the row's later key changes. Stores them where no insert is waiting yet.
 */
static bool forward_old_values(struct key_change_buffer *buffer, const struct row_change *deletion,
                               const struct value *values, struct error *err)
{
    struct target_table *table = deletion->table;
    struct change_position key_change = get_key_change_position(deletion);
    struct key_change_record insert;

    while (load_record(buffer, table, key_change, NULL, &insert, err)) {
        if (insert.kind != KEY_CHANGE_WAITING_INSERT) {
            struct key_change_record old_values = {
                .kind = KEY_CHANGE_OLD_VALUES,
                .key_change = key_change,
                .row = encode_row(buffer, table->schema, values),
            };

            return store_record(buffer, table, &old_values, NULL, err);
        }

        struct value *joined = decode_row(buffer, table->schema, insert.row, NULL, err);
        if (!joined || !delete_record(buffer, table, key_change, err))
            return false;
        for (size_t i = 0; i < table->schema->column_count; i++)
            if (joined[i].kind == VALUE_ABSENT)
                joined[i] = values[i];
        if (!insert.has_next_key_change)
            return write_complete_row(buffer, deletion, joined, insert.row_position, err);
        key_change = insert.next_key_change;
        values = joined;
    }
    return false;
}

/*
 * Loads the waiting insert that holds the key of `change` just before `change`. Its kind is
 * KEY_CHANGE_NO_RECORD if there is none. `version` is the table's version of that key.
 */
static bool find_waiting_insert(struct key_change_buffer *buffer, const struct row_change *change,
                                const struct row_version *version, struct key_change_record *insert,
                                struct error *err)
{
    struct target_table *table = change->table;
    char *waiting_key = format_waiting_key(buffer, table->schema, change->values);
    bool ok = load_record(buffer, table, get_key_change_position(change), waiting_key, insert, err);

    if (insert->has_next_key_change || !is_newer_than_row(insert->row_position, version))
        insert->kind = KEY_CHANGE_NO_RECORD;
    free(waiting_key);
    return ok;
}

/* Returns the values of the live row with the key of `change`, in the arena; NULL on failure. */
static struct value *read_live_row(struct key_change_buffer *buffer,
                                   const struct row_change *change, struct error *err)
{
    struct target_table *table = change->table;
    size_t column_count = table->schema->column_count;

    buffer->scratch.len = 0;
    if (!buffer->ops->read_row(buffer->context, table, change->values, &buffer->scratch, err) ||
        !fields_scan(&buffer->fields, arena_copy(&buffer->arena, buf_get_span(&buffer->scratch)),
                     err))
        return NULL;

    struct value *values = arena_alloc(&buffer->arena, column_count * sizeof *values);
    for (size_t i = 0; i < column_count; i++)
        values[i] = i < buffer->fields.count ? buffer->fields.items[i].value : (struct value){0};
    return values;
}

/* Links the waiting insert of the key that `deletion` removes to the key change of `deletion`. */
static bool chain_key_change(struct key_change_buffer *buffer, const struct row_change *deletion,
                             const struct row_version *version, struct error *err)
{
    struct change_position key_change = get_key_change_position(deletion);
    struct key_change_record insert;
    struct key_change_record next;

    if (!find_waiting_insert(buffer, deletion, version, &insert, err) ||
        !load_record(buffer, deletion->table, key_change, NULL, &next, err))
        return false;
    if (insert.kind == KEY_CHANGE_NO_RECORD)
        return next.kind != KEY_CHANGE_WAITING_INSERT ||
               row_change_handle_missing_row(deletion, err);

    struct key_change_record chained = {.kind = KEY_CHANGE_CHAINED, .key_change = key_change};
    insert.has_next_key_change = true;
    insert.next_key_change = key_change;
    return store_record(buffer, deletion->table, &insert, deletion->values, err) &&
           (next.kind != KEY_CHANGE_NO_RECORD ||
            store_record(buffer, deletion->table, &chained, NULL, err));
}

static bool apply_key_change_delete(struct key_change_buffer *buffer,
                                    const struct row_change *deletion,
                                    const struct row_version *version, struct error *err)
{
    if (!is_row_live(version) || deletion->is_predecessor_lost)
        return chain_key_change(buffer, deletion, version, err) &&
               buffer->ops->write_change(buffer->context, deletion, err);

    const struct value *values = read_live_row(buffer, deletion, err);
    return values && buffer->ops->write_change(buffer->context, deletion, err) &&
           forward_old_values(buffer, deletion, values, err);
}

/* Stores `insert` until its old values arrive. `is_chained` says that a waiting insert has them. */
static bool store_waiting_insert(struct key_change_buffer *buffer, const struct row_change *insert,
                                 bool is_chained, struct error *err)
{
    struct target_table *table = insert->table;
    struct row_version old_version;

    if (!buffer->ops->get_row_version(buffer->context, table, insert->old_values, &old_version,
                                      err))
        return false;
    /* The old key is already past this key change, so its values will never arrive. */
    if (!is_chained && !is_newer_than_row(get_key_change_position(insert), &old_version))
        return row_change_handle_missing_row(insert, err);

    struct key_change_record record = {
        .kind = KEY_CHANGE_WAITING_INSERT,
        .key_change = get_key_change_position(insert),
        .row = encode_row(buffer, table->schema, insert->values),
        .row_position = insert->position,
        .is_old_key_unknown = !old_version.exists,
    };
    return store_record(buffer, table, &record, insert->values, err);
}

static bool apply_key_change_insert(struct key_change_buffer *buffer,
                                    const struct row_change *insert, struct error *err)
{
    struct target_table *table = insert->table;
    struct change_position key_change = get_key_change_position(insert);
    struct key_change_record record;

    if (!load_record(buffer, table, key_change, NULL, &record, err))
        return false;
    if (record.kind == KEY_CHANGE_WAITING_INSERT)
        return true; /* The insert is a duplicate. */
    if (record.kind != KEY_CHANGE_OLD_VALUES)
        return store_waiting_insert(buffer, insert, record.kind == KEY_CHANGE_CHAINED, err);

    struct value *values = decode_row(buffer, table->schema, record.row, insert->values, err);
    return values && delete_record(buffer, table, key_change, err) &&
           write_complete_row(buffer, insert, values, insert->position, err);
}

/* Merges a partial `update` that has no usable row into the waiting insert of its key. */
static bool merge_into_waiting_insert(struct key_change_buffer *buffer,
                                      const struct row_change *update,
                                      const struct row_version *version, struct error *err)
{
    struct target_table *table = update->table;
    struct key_change_record insert;

    if (!find_waiting_insert(buffer, update, version, &insert, err))
        return false;
    if (insert.kind == KEY_CHANGE_NO_RECORD)
        return row_change_handle_missing_row(update, err);
    if (change_position_compare(update->position, insert.row_position) <= 0)
        return true; /* The update is a duplicate. */
    if (update->is_predecessor_lost)
        return row_change_handle_missing_row(update, err);

    const struct value *values = decode_row(buffer, table->schema, insert.row, update->values, err);
    if (!values)
        return false;
    insert.row = encode_row(buffer, table->schema, values);
    insert.row_position = update->position;
    return store_record(buffer, table, &insert, update->values, err);
}

bool key_change_buffer_apply(struct key_change_buffer *buffer, const struct row_change *change,
                             struct error *err)
{
    struct row_version version;

    arena_reset(&buffer->arena);
    if (!buffer->ops->get_row_version(buffer->context, change->table, change->values, &version,
                                      err))
        return false;
    if (!is_newer_than_row(change->position, &version))
        return true;
    if (change->is_partial && change->old_values)
        return change->op == 'd' ? apply_key_change_delete(buffer, change, &version, err)
                                 : apply_key_change_insert(buffer, change, err);
    if (change->is_partial && change->op != 'd' &&
        (!is_row_live(&version) || change->is_predecessor_lost))
        return merge_into_waiting_insert(buffer, change, &version, err);
    return buffer->ops->write_change(buffer->context, change, err);
}

bool key_change_buffer_report_waiting(struct key_change_buffer *buffer, struct target_table *table,
                                      const char *record, bool is_only_process, struct error *err)
{
    struct key_change_record insert;
    struct row_version version;

    arena_reset(&buffer->arena);
    if (!key_change_record_parse(&insert, span_from_text(record), &buffer->arena, err))
        return false;

    struct row_change change = {
        .table = table,
        .op = 'c',
        .position = insert.row_position,
        .values = decode_row(buffer, table->schema, insert.row, NULL, err),
    };
    if (!change.values ||
        !buffer->ops->get_row_version(buffer->context, table, change.values, &version, err))
        return false;
    if (!insert.has_next_key_change && !is_newer_than_row(change.position, &version))
        return true;
    if (is_only_process && insert.is_old_key_unknown)
        return row_change_handle_missing_row(&change, err);
    buffer->scratch.len = 0;
    row_format_key(&buffer->scratch, table->schema, change.values);
    log_warning("row %s of table %s waits for the unchanged columns of the key that it had",
                buf_get_text(&buffer->scratch), table->label);
    log_hint("They come with that key's changes; if those are lost, resync the table, and run "
             "pgcdc-stream with --reselect.");
    return true;
}
