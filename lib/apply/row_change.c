/* Describes row changes in error messages. */
#include "apply/row_change.h"

#include "apply/dead_letter_file.h"
#include "apply/guard_errors.h"

enum { MAX_SHOWN_BYTES = 64, MAX_SHOWN_COLUMNS = 8 };

/* Appends the JSON of `value`, cut at a character boundary if it is long. */
static void append_shortened_value(struct buf *out, struct value value)
{
    size_t length = value.len < MAX_SHOWN_BYTES ? value.len : MAX_SHOWN_BYTES;

    while (length < value.len && (value.data[length] & 0xC0) == 0x80)
        length--;
    buf_add(out, value.data, length);
    if (length < value.len || value.kind == VALUE_ABSENT)
        buf_add_text(out, "...");
}

void row_format_key(struct buf *out, const struct table_schema *schema, const struct value *values)
{
    bool has_key = schema->key_count > 0;
    size_t count = has_key                                    ? schema->key_count
                   : schema->column_count < MAX_SHOWN_COLUMNS ? schema->column_count
                                                              : MAX_SHOWN_COLUMNS;

    buf_add_char(out, '(');
    for (size_t k = 0; k < count; k++)
        buf_printf(out, "%s%s", k ? ", " : "", schema->columns[has_key ? schema->key[k] : k].name);
    buf_add_text(out, ")=(");
    for (size_t k = 0; k < count; k++) {
        buf_add_text(out, k ? ", " : "");
        append_shortened_value(out, values[has_key ? schema->key[k] : k]);
    }
    buf_add_char(out, ')');
}

static const char *get_operation_name(char op)
{
    switch (op) {
    case 'r':
        return "snapshot row";
    case 'c':
        return "insert";
    case 'u':
        return "update";
    case 'd':
        return "delete";
    case 't':
        return "truncate";
    default:
        return "message";
    }
}

/* Prefixes the message in `err` with the line number, table, key and position of `change`. */
static void add_change_location(const struct row_change *change, struct error *err)
{
    const struct target_table *table = change->table;
    struct buf location = {0};

    if (table)
        buf_printf(&location, " of table %s", table->label);
    if (table && change->values) {
        buf_add_text(&location, table->schema->key_count ? ", key " : ", row ");
        row_format_key(&location, table->schema, change->values);
        buf_add_char(&location, ',');
    }
    error_context(err, "line %" PRIu64 ": could not apply the %s%s at " LSN_FORMAT,
                  change->line_number, get_operation_name(change->op), buf_get_text(&location),
                  LSN_ARGS(change->position.commit_lsn));
    buf_release(&location);
}

bool row_change_add_error_context(const struct row_change *change, struct error *err)
{
    if (err->interrupted)
        return false;
    add_change_location(change, err);
    if (err->status != STATUS_PERMANENT || change->op == 'r')
        return false;
    return error_hint(
        err,
        "%s%sFix the target and run it again, or skip this transaction with --skip " LSN_FORMAT ".",
        err->hint ? err->hint : "", err->hint ? " " : "", LSN_ARGS(change->position.commit_lsn));
}

bool row_change_handle_missing_row(const struct row_change *change, struct error *err)
{
    struct target_table *table = change->table;
    bool has_row_filter = table_catalog_get_or_empty(table->schema->catalog)->row_filter != NULL;

    if (table->is_copy_pending)
        return true;
    if (has_row_filter && table->can_resync) {
        table->resync_reason = "has a row that entered --where without its unchanged TOAST values "
                               "(REPLICA IDENTITY FULL or --reselect avoids this resync)";
        return true;
    }
    error_set(err, STATUS_PERMANENT,
              "the target lacks the row, and the change lacks its unchanged columns");
    add_change_location(change, err);
    guard_error_add_copy_hint(
        table->slot, table->schema->label,
        table->policy->versions_rows || has_row_filter
            ? ". Also add --reselect to pgcdc-stream, so that changes carry whole rows."
            : ".",
        err);
    return dead_letter_file_add_change(table->policy->dead_letters, change, err);
}
