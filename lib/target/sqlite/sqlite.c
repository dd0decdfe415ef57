#include "target/sqlite/sqlite.h"

#include <stdlib.h>

#include "base/log.h"
#include "target/sqlite/anchor.h"
#include "target/sqlite/chunked_copy.h"
#include "target/sqlite/key_change_storage.h"
#include "target/sqlite/migration.h"
#include "target/sqlite/predicate_function.h"
#include "target/sqlite/row_writer.h"
#include "target/sqlite/state_tables.h"
#include "target/sqlite/statements.h"
#include "target/sqlite/value_binding.h"

static bool begin_transaction(struct target *target, const struct begin_options *options,
                              struct error *err)
{
    (void)options;
    return database_begin(&get_sqlite_target(target)->db, err);
}

static bool commit_transaction(struct target *target, struct error *err)
{
    return database_commit(&get_sqlite_target(target)->db, err);
}

static void roll_back_transaction(struct target *target)
{
    database_rollback(&get_sqlite_target(target)->db);
}

static bool sync_file(struct target *target, struct error *err)
{
    return database_sync(&get_sqlite_target(target)->db, err);
}

static void close_table(struct target *target, struct target_table *table)
{
    struct sqlite_table *table_data = table->driver_data;

    if (!table_data)
        return;
    if (!table->destination)
        *map_put(&get_sqlite_target(target)->tables, MAP_KEY(table->state->id)) = NULL;
    sqlite_table_free(table_data);
    table->driver_data = NULL;
}

static bool log_disabled_triggers(struct sqlite_target *sqlite,
                                  const struct sqlite_table *table_data, struct error *err)
{
    struct query_rows rows;
    bool ok = database_query(
        &sqlite->db,
        "SELECT name FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = ? COLLATE NOCASE",
        SQL_ARGS(table_data->name), &rows, err);

    if (rows.row_count)
        log_notice("the triggers of table %s fire only with --fire-triggers",
                   table_data->table->label);
    query_rows_release(&rows);
    return ok;
}

static bool open_table(struct target *target, struct target_table *table,
                       const struct table_transition *transition, struct error *err)
{
    struct sqlite_target *sqlite = get_sqlite_target(target);
    struct table_schema *schema =
        metadata_extend_schema(table->policy->metadata_kind, table->schema, err);
    bool is_first = !table->driver_data;

    close_table(target, table);
    if (!schema)
        return false;

    struct sqlite_table *table_data = table->driver_data =
        sqlite_table_new(table, schema, sqlite_format_table_name(table->name));
    *map_put(&sqlite->tables, MAP_KEY(table->state->id)) = table;
    return sqlite_claim_table(sqlite, table_data, transition, err) &&
           sqlite_migrate_table(sqlite, table_data, transition, err) &&
           anchor_adopt_table(sqlite, table_data->name, err) &&
           (!is_first || sqlite->options->fire_triggers ||
            log_disabled_triggers(sqlite, table_data, err));
}

/* Deletes the rows that match `predicate`, which may be NULL, and `condition`, which may be empty.
 */
static bool delete_rows(struct sqlite_target *sqlite, const struct target_table *table,
                        const struct row_predicate *predicate, const char *condition,
                        struct error *err)
{
    const struct sqlite_table *table_data = table->driver_data;
    struct buf sql = {0};

    buf_printf(&sql, "DELETE FROM %s%s%s", table_data->quoted_name,
               *condition || predicate ? " WHERE " : "", condition);
    buf_add_text(&sql, *condition && predicate ? " AND " : "");

    bool ok = (!predicate ||
               sqlite_add_predicate(sqlite, PREDICATE_FOR_STATEMENT, predicate, "", &sql, err)) &&
              database_exec(&sqlite->db, buf_get_text(&sql), err);
    buf_release(&sql);
    return ok;
}

static bool truncate_tables(struct target *target, struct row_change *const *truncates,
                            size_t count, bool *is_unsupported, struct error *err)
{
    struct sqlite_target *sqlite = get_sqlite_target(target);
    const struct partition_scope *scope = truncates[0]->scope;
    const struct row_predicate *predicate = scope ? scope->predicate : NULL;
    bool ok = true;

    *is_unsupported = scope && !predicate;
    for (size_t i = 0; ok && !*is_unsupported && i < count; i++) {
        const struct row_change *change = truncates[i];
        char *older_condition =
            mem_format("(" METADATA_POSITION_COLUMNS ") < (%" PRIu64 ", %" PRIu64 ", %" PRIu64 ")",
                       change->position.commit_lsn, change->position.lsn, change->position.seq);

        ok = (sqlite->base.policy.versions_rows
                  ? delete_rows(sqlite, change->table, predicate, older_condition, err) &&
                        (value_is_set(change->partition) ||
                         sqlite_delete_key_changes(sqlite, change->table, change->position, true,
                                                   err))
                  : delete_rows(sqlite, change->table, predicate, "", err)) ||
             row_change_add_error_context(change, err);
        free(older_condition);
    }
    return ok;
}

static bool purge_tombstones(struct target *target, struct target_table *table, lsn_t lsn,
                             struct error *err)
{
    char *condition = mem_format("_cdc_deleted AND _cdc_commit_lsn < %" PRIu64, lsn);
    bool ok = delete_rows(get_sqlite_target(target), table, NULL, condition, err) &&
              sqlite_delete_key_changes(get_sqlite_target(target), table,
                                        (struct change_position){.commit_lsn = lsn}, false, err);

    free(condition);
    return ok;
}

/* Rows are upserted and not deleted first, so that columns which only the target has keep their
 * values. */
static bool begin_replace(struct target *target, struct target_table *table,
                          const struct event *marker, struct error *err)
{
    struct sqlite_target *sqlite = get_sqlite_target(target);
    struct sqlite_table *table_data = table->driver_data;
    struct buf sql = {0};

    (void)marker;
    if (!table_data->extended_schema->key_count) {
        struct row_predicate *scope = partitions_build_copy_scope(table->state);
        bool ok = delete_rows(sqlite, table, scope, "", err);

        row_predicate_free(scope);
        return ok;
    }
    if (!sqlite_check_has_rows(sqlite, table_data->name, &table_data->is_tracking_keys, err))
        return false;
    if (!table_data->is_tracking_keys)
        return true;
    /* CREATE TABLE AS gives the key columns the affinities that they have in the table. */
    for (size_t k = 0; k < table_data->extended_schema->column_count; k++) {
        if (!table_data->is_match_column[k])
            continue;
        buf_add_text(&sql, sql.len ? ", " : "CREATE TEMP TABLE pgcdc_seen AS SELECT ");
        buf_add_identifier(&sql, table_data->extended_schema->columns[k].name);
    }
    buf_printf(&sql, " FROM %s LIMIT 0", table_data->quoted_name);
    table_data->has_replaced_rows = false;
    return database_exec_built(&sqlite->db, &sql, err);
}

static bool check_seen_row_count(struct sqlite_target *sqlite,
                                 const struct sqlite_table *table_data, struct error *err)
{
    struct query_rows rows;
    bool ok =
        database_query(&sqlite->db, "SELECT count(*) FROM temp.pgcdc_seen", NULL, &rows, err) &&
        sqlite_check_snapshot_row_count(sqlite, table_data, query_rows_get_int(&rows, 0, 0), err);

    query_rows_release(&rows);
    return ok;
}

static bool end_replace(struct target *target, struct target_table *table,
                        const struct event *marker, struct error *err)
{
    struct sqlite_target *sqlite = get_sqlite_target(target);
    struct sqlite_table *table_data = table->driver_data;
    struct buf sql = {0};

    (void)marker;
    if (!table_data->is_tracking_keys)
        return true;
    table_data->is_tracking_keys = false;
    buf_add_text(&sql, "CREATE INDEX temp.pgcdc_seen_key ON pgcdc_seen ");
    sqlite_add_columns(&sql, table_data->extended_schema, true, "");
    buf_printf(&sql,
               "; DELETE FROM %s AS t WHERE NOT EXISTS (SELECT 1 FROM temp.pgcdc_seen s WHERE ",
               table_data->quoted_name);
    sqlite_add_columns(&sql, table_data->extended_schema, true, "s.");
    buf_add_text(&sql, " = ");
    sqlite_add_columns(&sql, table_data->extended_schema, true, "t.");
    buf_add_text(&sql, ") AND ");

    struct row_predicate *scope = partitions_build_copy_scope(table->state);
    bool ok = sqlite_add_predicate(sqlite, PREDICATE_FOR_STATEMENT, scope, "t.", &sql, err) &&
              database_exec(&sqlite->db, buf_get_text(&sql), err);

    row_predicate_free(scope);
    buf_release(&sql);
    return ok &&
           (!table_data->has_replaced_rows || check_seen_row_count(sqlite, table_data, err)) &&
           database_exec(&sqlite->db, "DROP TABLE temp.pgcdc_seen", err);
}

static const struct transaction_ops TRANSACTION_OPS = {
    .begin = begin_transaction,
    .commit = commit_transaction,
    .rollback = roll_back_transaction,
    .sync = sync_file,
    .finish = sqlite_report_waiting_key_changes,
};

static const struct table_ops TABLE_OPS = {
    .inspect = sqlite_inspect_table,
    .open = open_table,
    .close = close_table,
    .write = sqlite_write_batch,
    .truncate = truncate_tables,
    .begin_replace = begin_replace,
    .end_replace = end_replace,
    .purge_tombstones = purge_tombstones,
};

bool sqlite_run(const struct sqlite_options *options, struct error *err)
{
    struct sqlite_target sqlite = {
        .base.transaction_ops = &TRANSACTION_OPS,
        .base.state_ops = &SQLITE_STATE_OPS,
        .base.table_ops = &TABLE_OPS,
        .base.copy_ops = &SQLITE_COPY_OPS,
        .base.capabilities = {.defers_sync = true,
                              .supports_row_versions = true,
                              .tracks_owners = true,
                              .truncates_tables = true,
                              .evaluates_predicates = true,
                              .replaces_rows = true,
                              .accepts_chunked_copies = true},
        .base.policy = apply_policy_select(&options->sink),
        .options = options,
    };

    sqlite.key_changes = key_change_buffer_new(&SQLITE_KEY_CHANGE_STORAGE, &sqlite);

    bool ok = database_open(&sqlite.db, options->path, options->fire_triggers, err) &&
              sink_run(&sqlite.base, &options->sink, err);
    database_close(&sqlite.db);
    key_change_buffer_free(sqlite.key_changes);
    map_release(&sqlite.tables);
    arena_release(&sqlite.arena);
    buf_release(&sqlite.scratch);
    buf_release(&sqlite.json);
    return ok;
}
