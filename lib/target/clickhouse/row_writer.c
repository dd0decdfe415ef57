#include "target/clickhouse/row_writer.h"

#include "apply/datum_plan.h"
#include "apply/metadata_columns.h"
#include "apply/superseded_updates.h"
#include "target/clickhouse/types.h"

enum { ALL_COLUMNS_FIT = -1 };

/* A change sorts after the rows of a snapshot at its commit_lsn. */
#define FIRST_CHANGE_ORDINAL (UINT64_C(1) << 63)

struct change_encoder {
    struct target_table *target_table;
    const struct clickhouse_binding *binding;
    uint64_t transaction_number;
    struct buf old_key;
    struct buf new_key;
};

/* Returns the version of `change`, which is the same in a replay. The next number is its own too.
 */
static struct stored_row_version assign_version(struct clickhouse_table *table,
                                                const struct row_change *change)
{
    bool is_copied = change->op == 'r';
    struct stored_row_version *last = &table->last_versions[is_copied];

    if (last->commit_lsn != change->position.commit_lsn)
        *last = (struct stored_row_version){change->position.commit_lsn,
                                            is_copied ? 0 : FIRST_CHANGE_ORDINAL};
    last->ordinal += 2;
    return *last;
}

/* Reads the highest version that an earlier attempt has stored at or after `commit_lsn`. */
static bool read_stored_version(struct clickhouse_table *table, lsn_t commit_lsn, struct error *err)
{
    struct buf sql = {0};
    struct span result;

    buf_printf(&sql,
               "SELECT max(_version) FROM %s WHERE _version >= bitShiftLeft(toUInt128(%" PRIu64
               "), 64)",
               table->layout.storage, commit_lsn);
    if (!clickhouse_run(table->client, &sql, &result, err))
        return false;
    if (result.len != sizeof table->stored_version)
        return error_set(err, STATUS_RETRY,
                         "ClickHouse returned %zu bytes for the version of table %s", result.len,
                         table->source_label);
    table->stored_version = (struct stored_row_version){load_le64(result.data + sizeof(uint64_t)),
                                                        load_le64(result.data)};
    table->is_stored_version_known = true;
    return true;
}

static bool is_version_stored(const struct clickhouse_table *table,
                              struct stored_row_version version)
{
    struct stored_row_version stored = table->stored_version;

    return version.commit_lsn != stored.commit_lsn ? version.commit_lsn < stored.commit_lsn
                                                   : version.ordinal <= stored.ordinal;
}

/* Adds one row, and returns the index of a column that its value does not fit. A tombstone has only
 * its key. An absent key value is that of `match`. */
static int encode_row(const struct change_encoder *encoder, const struct value *values,
                      const struct value *match, struct stored_row_version version, int sign)
{
    const struct clickhouse_binding *binding = encoder->binding;
    const struct table_schema *schema = binding->schema;
    const struct clickhouse_layout *layout = &binding->table->layout;
    struct buf *rows = &binding->table->rows;

    for (size_t i = 0; i < layout->column_count; i++) {
        const struct stored_column *column = &layout->columns[i];

        if (i >= schema->column_count || (sign < 0 && schema->key_count && !column->key_position))
            clickhouse_encode_null(column->type, rows);
        else if (!clickhouse_encode(column->type, &schema->columns[i],
                                    match && column->key_position && values[i].kind == VALUE_ABSENT
                                        ? match[i]
                                        : values[i],
                                    rows))
            return (int)i;
    }
    buf_add_le64(rows, version.ordinal);
    buf_add_le64(rows, version.commit_lsn);
    buf_add_char(rows, (char)sign);
    if (layout->kind != STORAGE_KEYED)
        buf_add_le64(rows, encoder->transaction_number);
    return ALL_COLUMNS_FIT;
}

/* Replaces the contents of `key` with the encoded key columns of the buffered row at `offset`. */
static void extract_key(const struct clickhouse_table *table, size_t offset, struct buf *key)
{
    struct span rest = {table->rows.data + offset, table->rows.len - offset};
    struct span value;

    key->len = 0;
    for (size_t i = 0; i < table->layout.column_count; i++)
        if (clickhouse_consume_value(table->layout.columns[i].type, &rest, &value) &&
            table->layout.columns[i].key_position)
            buf_add_span(key, value);
}

static void record_partial_row(const struct target_table *target_table, const struct value *values,
                               size_t offset, struct span key)
{
    struct clickhouse_table *table =
        ((struct clickhouse_binding *)target_table->driver_data)->table;
    bool *is_absent = arena_alloc(&table->partial_row_arena, table->layout.column_count);

    for (size_t i = 0; i < table->layout.column_count; i++)
        is_absent[i] = values[i].kind == VALUE_ABSENT && !table->layout.columns[i].key_position;
    table->partial_rows = mem_grow(table->partial_rows, &table->partial_row_capacity,
                                   table->partial_row_count + 1, sizeof *table->partial_rows);
    table->partial_rows[table->partial_row_count++] =
        (struct partial_row){offset, arena_copy(&table->partial_row_arena, key), is_absent,
                             target_table->is_copy_pending};
}

/* Adds the new row, and then the removal of the old one, unless the new row replaces that. */
static int encode_operation(struct change_encoder *encoder, const struct row_operation *operation,
                            struct stored_row_version version)
{
    struct clickhouse_table *table = encoder->binding->table;
    bool has_key = encoder->binding->schema->key_count > 0;
    size_t row_offset = table->rows.len;
    int misfit = operation->values
                     ? encode_row(encoder, operation->values, operation->match, version, 1)
                     : ALL_COLUMNS_FIT;
    size_t removal_offset = table->rows.len;
    bool removes_row =
        operation->match && (!has_key || !operation->values || operation->changes_key);

    version.ordinal += !has_key;
    if (misfit == ALL_COLUMNS_FIT && removes_row)
        misfit = encode_row(encoder, operation->match, NULL, version, -1);
    if (misfit != ALL_COLUMNS_FIT) {
        table->rows.len = row_offset;
        return misfit;
    }
    if (!has_key || !operation->values || !(removes_row || operation->is_partial))
        return ALL_COLUMNS_FIT;
    extract_key(table, row_offset, &encoder->new_key);
    extract_key(table, removes_row ? removal_offset : row_offset, &encoder->old_key);
    if (span_equal(buf_get_span(&encoder->old_key), buf_get_span(&encoder->new_key)))
        table->rows.len = removal_offset;
    if (operation->is_partial)
        record_partial_row(encoder->target_table, operation->values, row_offset,
                           buf_get_span(&encoder->old_key));
    return ALL_COLUMNS_FIT;
}

static bool add_operation(struct change_encoder *encoder, const struct row_operation *operation,
                          struct error *err)
{
    const struct table_schema *schema = encoder->binding->schema;
    struct clickhouse_table *table = encoder->binding->table;
    const struct row_change *change = operation->change;
    struct stored_row_version version = assign_version(table, change);

    /* It has taken its version, since a replay may put its successor into another batch. */
    if (change->is_superseded)
        return true;
    /* A repeated change could take unchanged values from a later row. The rows and deletes of a
     * backfill have no xid, and are never repeated. Other storages replace equal versions. */
    if (schema->key_count && change->xid) {
        if (!table->is_stored_version_known && !read_stored_version(table, version.commit_lsn, err))
            return false;
        if (is_version_stored(table, version))
            return true;
    }
    if (!schema->key_count &&
        (operation->is_partial || row_operation_has_partition_key(schema, operation))) {
        encoder->target_table->resync_reason = RESYNC_AMBIGUOUS_PARTITION_KEY;
        return true;
    }
    for (int misfit; (misfit = encode_operation(encoder, operation, version)) != ALL_COLUMNS_FIT;)
        if (!column_check_widening(encoder->target_table, &schema->columns[misfit],
                                   table->layout.columns[misfit].type, err) ||
            !clickhouse_widen_column(table, (size_t)misfit, err))
            return row_change_add_error_context(change, err);
    return true;
}

bool clickhouse_add_changes(struct target_table *target_table, uint64_t transaction_number,
                            struct error *err)
{
    struct change_encoder encoder = {target_table, target_table->driver_data,
                                     .transaction_number = transaction_number};
    struct arena arena = {0};
    struct buf scratch = {0};
    bool ok = true;

    mark_superseded_updates(target_table);
    for (const struct row_change *change = target_table->first_change; ok && change;
         change = change->next) {
        struct row_operation operation =
            metadata_build_operation(target_table->policy->metadata_kind, change, &arena, &scratch);

        ok = add_operation(&encoder, &operation, err);
        arena_reset(&arena);
    }
    arena_release(&arena);
    buf_release(&scratch);
    buf_release(&encoder.old_key);
    buf_release(&encoder.new_key);
    return ok;
}
