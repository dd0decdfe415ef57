#include "target/sqlite/row_writer.h"

#include "apply/dead_letter_file.h"
#include "base/wait.h"
#include "target/sqlite/statements.h"
#include "target/sqlite/value_binding.h"

sqlite3_stmt *sqlite_bind_operation(struct sqlite_target *sqlite, struct sqlite_table *table_data,
                                    enum statement_kind kind, const struct row_operation *operation,
                                    struct error *err)
{
    int count = (int)table_data->extended_schema->column_count;
    bool sets_values = kind < STATEMENT_DELETE;
    bool matches_row = kind >= STATEMENT_UPDATE;

    if (matches_row && !table_data->extended_schema->key_count)
        statements_set_match_columns(table_data, operation->match);

    sqlite3_stmt *statement = statements_get(sqlite, table_data, kind, err);
    for (int i = 0; statement && i < count; i++) {
        if ((sets_values && !sqlite_bind_value(sqlite, statement, i + 1, table_data->bindings[i],
                                               operation->values[i], err)) ||
            (matches_row && table_data->is_match_column[i] &&
             !sqlite_bind_value(sqlite, statement, count + i + 1, table_data->bindings[i],
                                operation->match[i], err)))
            return NULL;
        if (kind == STATEMENT_PARTIAL_UPDATE)
            sqlite3_bind_int(statement, 2 * count + i + 1,
                             operation->values[i].kind == VALUE_ABSENT);
    }
    return statement;
}

static bool execute_statement(struct sqlite_target *sqlite, struct sqlite_table *table_data,
                              enum statement_kind kind, const struct row_operation *operation,
                              struct error *err)
{
    sqlite3_stmt *statement = sqlite_bind_operation(sqlite, table_data, kind, operation, err);

    sqlite->had_unique_violation = false;
    if (!statement)
        return false;

    int code = sqlite3_step(statement);
    bool ok = code == SQLITE_DONE || database_fail(&sqlite->db, err);

    sqlite->changed_row_count = ok ? sqlite3_changes(sqlite->db.handle) : 0;
    sqlite->had_unique_violation =
        code == SQLITE_CONSTRAINT_UNIQUE || code == SQLITE_CONSTRAINT_PRIMARYKEY;
    sqlite3_reset(statement);
    if (sqlite->changed_row_count > 1)
        table_data->table->resync_reason = RESYNC_AMBIGUOUS_PARTITION_KEY;
    return ok;
}

/* Upserts a snapshot row and records its key. An outdated row may still hold one of its unique
 * values, and is then removed; the snapshot brings it back. */
static bool write_snapshot_row(struct sqlite_target *sqlite, struct sqlite_table *table_data,
                               struct row_operation operation, struct error *err)
{
    operation.match = operation.values;
    if (!execute_statement(sqlite, table_data, STATEMENT_UPSERT, &operation, err)) {
        if (!sqlite->had_unique_violation)
            return false;
        error_clear(err);
        table_data->has_replaced_rows = true;
        if (!execute_statement(sqlite, table_data, STATEMENT_REPLACE, &operation, err))
            return false;
    }
    return execute_statement(sqlite, table_data, STATEMENT_RECORD_KEY, &operation, err);
}

/* Updates a row partially or changes its key. Like an insert, a key change overwrites a row with
 * the new key. */
static bool update_partial_row(struct sqlite_target *sqlite, struct sqlite_table *table_data,
                               const struct row_operation *operation, struct error *err)
{
    if (execute_statement(sqlite, table_data, STATEMENT_PARTIAL_UPDATE, operation, err))
        return true;
    if (!sqlite->had_unique_violation || !operation->changes_key ||
        !table_data->extended_schema->key_count)
        return false;
    error_clear(err);
    return execute_statement(sqlite, table_data, STATEMENT_DELETE,
                             &(struct row_operation){.match = operation->values}, err) &&
           execute_statement(sqlite, table_data, STATEMENT_PARTIAL_UPDATE, operation, err);
}

static bool apply_operation(struct sqlite_target *sqlite, struct sqlite_table *table_data,
                            const struct row_operation *operation, bool *lacks_row,
                            struct error *err)
{
    if (!operation->values)
        return execute_statement(sqlite, table_data, STATEMENT_DELETE, operation, err);
    if (table_data->is_tracking_keys)
        return write_snapshot_row(sqlite, table_data, *operation, err);
    if (!operation->match || (sqlite->base.policy.versions_rows && !operation->is_partial))
        return execute_statement(sqlite, table_data, STATEMENT_UPSERT, operation, err);
    if (operation->is_partial || operation->changes_key
            ? !update_partial_row(sqlite, table_data, operation, err)
            : !execute_statement(sqlite, table_data, STATEMENT_UPDATE, operation, err))
        return false;
    *lacks_row = !sqlite->changed_row_count && operation->is_partial;
    return sqlite->changed_row_count || operation->is_partial ||
           execute_statement(sqlite, table_data, STATEMENT_UPSERT, operation, err);
}

bool sqlite_write_change(struct sqlite_target *sqlite, const struct row_change *change,
                         bool *lacks_row, struct error *err)
{
    arena_reset(&sqlite->arena);

    struct row_operation operation = metadata_build_operation(
        sqlite->base.policy.metadata_kind, change, &sqlite->arena, &sqlite->scratch);
    if (apply_operation(sqlite, change->table->driver_data, &operation, lacks_row, err))
        return true;
    row_change_add_error_context(change, err);
    /* A trigger or a conflict clause with ROLLBACK has ended the transaction. */
    return !sqlite3_get_autocommit(sqlite->db.handle) &&
           dead_letter_file_add_change(sqlite->base.policy.dead_letters, change, err);
}

/* Returns true if the next ROWS_PER_INSERT changes are inserts into one table that are safe to
 * repeat. */
static bool can_group_inserts(const struct sqlite_target *sqlite, struct row_change *const *changes,
                              size_t count)
{
    const struct sqlite_table *table_data = changes[0]->table->driver_data;

    if (count < ROWS_PER_INSERT || sqlite->base.policy.metadata_kind != METADATA_NONE ||
        sqlite->options->fire_triggers || table_data->is_tracking_keys ||
        !table_data->extended_schema->key_count ||
        table_data->extended_schema->column_count > MULTI_ROW_MAX_COLUMNS)
        return false;
    for (size_t i = 0; i < ROWS_PER_INSERT; i++)
        if (changes[i]->table != table_data->table || row_operation_from_change(changes[i]).match)
            return false;
    return true;
}

/* Inserts ROWS_PER_INSERT rows. After a failure some are stored, and the caller writes each again.
 */
static bool insert_many(struct sqlite_target *sqlite, struct row_change *const *changes,
                        struct error *err)
{
    struct sqlite_table *table_data = changes[0]->table->driver_data;
    sqlite3_stmt *statement = statements_get(sqlite, table_data, STATEMENT_INSERT_MANY, err);
    bool ok = statement != NULL;
    int index = 0;

    arena_reset(&sqlite->arena);
    for (size_t row = 0; ok && row < ROWS_PER_INSERT; row++)
        for (size_t i = 0; ok && i < table_data->extended_schema->column_count; i++)
            ok = sqlite_bind_value(sqlite, statement, ++index, table_data->bindings[i],
                                   changes[row]->values[i], err);
    ok = ok && (sqlite3_step(statement) == SQLITE_DONE || database_fail(&sqlite->db, err));
    sqlite3_reset(statement);
    return ok;
}

static bool write_changes_singly(struct sqlite_target *sqlite, struct row_change *const *changes,
                                 size_t count, struct error *err)
{
    bool ok = true;

    for (size_t i = 0; ok && i < count; i++) {
        const struct row_change *change = changes[i];
        bool lacks_row = false;

        if (sqlite->base.policy.versions_rows && change->is_partial)
            ok = key_change_buffer_apply(sqlite->key_changes, change, err);
        else
            ok = sqlite_write_change(sqlite, change, &lacks_row, err) &&
                 (!lacks_row || row_change_handle_missing_row(change, err));
    }
    return ok;
}

bool sqlite_write_batch(struct target *target, const struct change_batch *batch, struct error *err)
{
    struct sqlite_target *sqlite = get_sqlite_target(target);

    for (size_t done = 0; done < batch->count; done += ROWS_PER_INSERT) {
        struct row_change *const *changes = batch->changes + done;
        size_t count =
            batch->count - done < ROWS_PER_INSERT ? batch->count - done : ROWS_PER_INSERT;

        if (can_group_inserts(sqlite, changes, count) && insert_many(sqlite, changes, err))
            continue;
        /* An I/O error may have ended the transaction. */
        if (err->status &&
            (err->status != STATUS_PERMANENT || sqlite3_get_autocommit(sqlite->db.handle)))
            return false;
        error_clear(err);
        if (!write_changes_singly(sqlite, changes, count, err))
            return false;
    }
    return signals_check(err);
}
