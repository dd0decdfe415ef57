/* Creates, binds, merges and drops the staging tables of chunked copies. */
#include "target/sqlite/chunked_copy.h"

#include <stdlib.h>

#include "base/hash.h"
#include "base/wait.h"
#include "target/sqlite/difference.h"
#include "target/sqlite/predicate_function.h"
#include "target/sqlite/state_tables.h"
#include "target/sqlite/statements.h"
#include "target/sqlite/value_binding.h"

enum { ROWS_PER_CLOCK_CHECK = 256 };

struct merge_task {
    struct sqlite_difference *difference;
    struct row_predicate *scope; /* the rows that `delete_row` may delete; NULL for all */
    sqlite3_stmt *delete_row;    /* by its locator */
    bool has_replaced_rows;      /* INSERT OR REPLACE has removed a conflicting row */
};

/* The caller frees the result. It needs no escapes between double quotes. */
static char *format_staging_name(const struct sqlite_target *sqlite,
                                 const struct table_state *state)
{
    return mem_format("pgcdc_staging_%016" PRIx64 "_%" PRId64,
                      hash_compute_stable(span_from_text(sqlite->feed_id)), state->id);
}

/* Some builds overwrite each freed page by default, which takes seconds for a large table. */
static bool drop_staging_table(struct target *target, const struct table_state *state,
                               int64_t copy_id, struct error *err)
{
    struct sqlite_target *sqlite = get_sqlite_target(target);
    char *name = format_staging_name(sqlite, state);
    struct query_rows setting;
    struct buf sql = {0};
    bool ok = database_query(&sqlite->db, "PRAGMA secure_delete", NULL, &setting, err);

    (void)copy_id;
    buf_printf(&sql,
               "PRAGMA secure_delete = FAST; DROP TABLE IF EXISTS %s; PRAGMA secure_delete = %s",
               name, query_rows_get_int(&setting, 0, 0) == 1 ? "ON" : "FAST");
    ok = ok && database_exec(&sqlite->db, buf_get_text(&sql), err);
    buf_release(&sql);
    query_rows_release(&setting);
    free(name);
    return ok;
}

/* Appends the names of the key columns or of all columns, without parentheses. */
static void add_column_names(struct buf *sql, const struct table_schema *schema, bool only_key)
{
    struct buf list = {0};

    sqlite_add_columns(&list, schema, only_key, "");
    buf_add(sql, list.data + 1, list.len - 2);
    buf_release(&list);
}

/* CREATE TABLE AS gives the columns the affinities that they have in the table. */
static bool create_staging_table(struct sqlite_target *sqlite,
                                 const struct sqlite_table *table_data, struct error *err)
{
    const struct table_schema *schema = table_data->extended_schema;
    char *name = format_staging_name(sqlite, table_data->table->state);
    struct buf sql = {0};

    buf_printf(&sql, "CREATE TABLE %s AS SELECT ", name);
    add_column_names(&sql, schema, false);
    buf_printf(&sql, " FROM %s LIMIT 0", table_data->quoted_name);
    if (schema->key_count) {
        buf_printf(&sql, "; CREATE UNIQUE INDEX \"pgcdc_key:%s\" ON %s ", name, name);
        sqlite_add_columns(&sql, schema, true, "");
    }
    free(name);
    return database_exec_built(&sqlite->db, &sql, err);
}

/* Creates the row index of an empty keyless table, since building it later would stall the stream.
 */
static bool create_row_index_early(struct sqlite_target *sqlite, struct sqlite_table *table_data,
                                   struct error *err)
{
    const struct table_schema *schema = table_data->table->schema;

    return schema->key_count || !schema->identity_full || !table_data->rowid ||
           statements_get(sqlite, table_data, STATEMENT_DELETE, err);
}

static bool begin_copy(struct target *target, struct target_table *table, bool is_first_copy,
                       struct error *err)
{
    struct sqlite_target *sqlite = get_sqlite_target(target);
    struct sqlite_table *table_data = table->driver_data;
    struct table_copy *copy = &table->state->copy;

    if (!sqlite_check_has_rows(sqlite, table_data->name, &copy->is_staged, err))
        return false;
    copy->is_replacing = copy->is_staged;
    if (!copy->is_staged)
        return is_first_copy || create_row_index_early(sqlite, table_data, err);
    if (!table->schema->key_count && !table_data->rowid)
        return error_set(err, STATUS_PERMANENT,
                         "table %s has no key, and its columns hide its rowid", table->label);
    /* One may be left from a feed whose state a user has deleted. */
    return drop_staging_table(target, table->state, copy->id, err) &&
           create_staging_table(sqlite, table_data, err);
}

static bool open_staging_table(struct target *target, struct target_table *staging,
                               struct error *err)
{
    struct sqlite_target *sqlite = get_sqlite_target(target);
    const struct sqlite_table *destination = staging->destination->driver_data;
    const struct table_schema *schema = destination->extended_schema;
    struct sqlite_table *table_data = sqlite_table_new(staging, table_schema_ref(schema),
                                                       format_staging_name(sqlite, staging->state));
    struct query_rows rows;
    bool ok = database_query(&sqlite->db, "SELECT 1 FROM sqlite_schema WHERE name = ?",
                             SQL_ARGS(table_data->name), &rows, err);
    bool exists = rows.row_count > 0;

    query_rows_release(&rows);
    staging->driver_data = table_data;
    table_data->is_created_by_pgcdc = true;
    table_data->rowid = destination->rowid;
    for (size_t i = 0; i < schema->column_count; i++) {
        table_data->bindings[i] = destination->bindings[i];
        table_data->bindings[i].type_mismatch =
            mem_copy_text(destination->bindings[i].type_mismatch);
    }
    if (ok && !exists)
        staging->resync_reason = "lost its staging table on the target";
    return ok && (!exists || create_row_index_early(sqlite, table_data, err));
}

/* Returns the columns that identify a row: its rowid if it has one, else its key. */
static char *format_locator(struct sqlite_target *sqlite, const struct sqlite_table *table_data)
{
    struct error ignored = {0};
    sqlite3_stmt *probe = NULL;
    struct buf sql = {0};

    if (table_data->rowid) {
        buf_printf(&sql, "SELECT %s FROM %s", table_data->rowid, table_data->quoted_name);
        probe = database_prepare(&sqlite->db, &sql, &ignored);
    }
    if (table_data->rowid && (probe || !table_data->extended_schema->key_count))
        buf_add_text(&sql, table_data->rowid);
    else
        add_column_names(&sql, table_data->extended_schema, true);
    sqlite3_finalize(probe);
    error_clear(&ignored);
    return buf_detach(&sql);
}

static bool start_task(struct sqlite_target *sqlite, const struct sqlite_table *table_data,
                       struct merge_task *task, struct error *err)
{
    char *staging_name = format_staging_name(sqlite, table_data->table->state);
    char *locator = format_locator(sqlite, table_data);
    bool is_rowid = nullable_text_equals(locator, table_data->rowid);
    struct buf sql = {0};

    buf_printf(&sql, "DELETE FROM %s WHERE (%s) = (?", table_data->quoted_name, locator);
    for (size_t k = 1; !is_rowid && k < table_data->extended_schema->key_count; k++)
        buf_add_text(&sql, ", ?");
    buf_add_text(&sql, ") AND ");
    task->scope = partitions_build_copy_scope(table_data->table->state);
    if (sqlite_add_predicate(sqlite, PREDICATE_FOR_MERGE, task->scope, "", &sql, err))
        task->delete_row = database_prepare(&sqlite->db, &sql, err);
    buf_release(&sql);
    if (task->delete_row)
        task->difference = sqlite_difference_start(sqlite, table_data, staging_name, locator, err);
    free(locator);
    free(staging_name);
    return task->difference != NULL;
}

static void free_task(struct target *target, void *opaque_task)
{
    struct merge_task *task = opaque_task;

    (void)target;
    sqlite_difference_free(task->difference);
    sqlite3_finalize(task->delete_row);
    row_predicate_free(task->scope);
    free(task);
}

/* Runs `statement`, which may be NULL after a failure, with the columns of `row` as parameters. */
static bool run_with_row(struct sqlite_target *sqlite, sqlite3_stmt *statement, sqlite3_stmt *row,
                         struct error *err)
{
    int code = SQLITE_OK;

    sqlite->had_unique_violation = false;
    if (!statement)
        return false;
    for (int i = 0; code == SQLITE_OK && i < sqlite3_column_count(row); i++)
        code = sqlite3_bind_value(statement, i + 1, sqlite3_column_value(row, i));
    if (code == SQLITE_OK)
        code = sqlite3_step(statement);

    bool ok = code == SQLITE_DONE || database_fail(&sqlite->db, err);
    sqlite->had_unique_violation =
        code == SQLITE_CONSTRAINT_UNIQUE || code == SQLITE_CONSTRAINT_PRIMARYKEY;
    sqlite3_reset(statement);
    return ok;
}

/* Deletes the next removed row, and sets *has_row if there was one. */
static bool delete_next_row(struct sqlite_target *sqlite, struct merge_task *task, bool *has_row,
                            struct error *err)
{
    sqlite3_stmt *row = NULL;
    bool ok = sqlite_difference_read_row(task->difference, DIFFERENCE_REMOVED, &row, err) &&
              (!row || run_with_row(sqlite, task->delete_row, row, err));

    *has_row = row != NULL;
    return ok;
}

/*
 * Upserts `row`. A removed row may be in its way, so all of them are deleted then. So may a row
 * that has yet to be updated, which is replaced and comes back with its own turn.
 */
static bool upsert_row(struct sqlite_target *sqlite, struct sqlite_table *table_data,
                       struct merge_task *task, sqlite3_stmt *row, struct error *err)
{
    sqlite3_stmt *upsert = statements_get(sqlite, table_data, STATEMENT_UPSERT, err);

    if (run_with_row(sqlite, upsert, row, err))
        return true;
    if (!upsert || err->status != STATUS_PERMANENT || sqlite3_get_autocommit(sqlite->db.handle))
        return false;
    error_clear(err);
    for (bool has_row = true; has_row;)
        if (!delete_next_row(sqlite, task, &has_row, err))
            return false;
    if (run_with_row(sqlite, upsert, row, err))
        return true;
    if (!sqlite->had_unique_violation || !table_data->extended_schema->key_count)
        return false;
    error_clear(err);
    task->has_replaced_rows = true;
    return run_with_row(sqlite, statements_get(sqlite, table_data, STATEMENT_REPLACE, err), row,
                        err);
}

/* Alternates between deletes and upserts, so that the table keeps about its size throughout. */
static bool write_difference(struct sqlite_target *sqlite, struct sqlite_table *table_data,
                             struct merge_task *task, bool *is_done, struct error *err)
{
    int64_t deadline_ms = clock_get_monotonic_ms() + COPY_STEP_MS;

    for (size_t count = 1; count % ROWS_PER_CLOCK_CHECK || clock_get_monotonic_ms() < deadline_ms;
         count++) {
        sqlite3_stmt *added = NULL;
        bool has_removed;

        if (!delete_next_row(sqlite, task, &has_removed, err) ||
            !sqlite_difference_read_row(task->difference, DIFFERENCE_ADDED, &added, err) ||
            (added && !upsert_row(sqlite, table_data, task, added, err)))
            return false;
        *is_done = !has_removed && !added;
        if (*is_done)
            break;
    }
    return true;
}

static bool finish_copy(struct target *target, struct target_table *table, void **opaque_task,
                        bool *is_done, struct error *err)
{
    struct sqlite_target *sqlite = get_sqlite_target(target);
    struct sqlite_table *table_data = table->driver_data;
    struct merge_task *task = *opaque_task;
    bool is_ready = false;

    if (!task)
        *opaque_task = task = mem_alloc_zeroed(1, sizeof *task);

    bool ok = (task->difference || start_task(sqlite, table_data, task, err)) &&
              sqlite_difference_poll(task->difference, &is_ready, err) &&
              (!is_ready || write_difference(sqlite, table_data, task, is_done, err));
    if (!ok)
        return error_context(err, "could not replace the rows of table %s", table->label);
    return !*is_done || !task->has_replaced_rows ||
           sqlite_check_snapshot_row_count(
               sqlite, table_data, sqlite_difference_get_expected_count(task->difference), err);
}

const struct copy_ops SQLITE_COPY_OPS = {
    .begin = begin_copy,
    .open_staging = open_staging_table,
    .finish = finish_copy,
    .free_task = free_task,
    .end = drop_staging_table,
};
