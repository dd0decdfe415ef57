/* Builds the queries that compare a table with its staging table, and runs them in a thread. */
#include "target/sqlite/difference.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/thread.h"
#include "target/sqlite/statements.h"

enum { STEPS_PER_CANCEL_CHECK = 100000, BUSY_TIMEOUT_MS = 10000 };

static const char COUNT_EXPECTED[] = "SELECT row_count FROM temp.expected";

struct sqlite_difference {
    struct database db; /* has no descriptor of its own, which would release SQLite's locks */
    char *script;
    pthread_t thread;
    bool has_thread;
    atomic_bool is_cancelled;
    atomic_bool is_finished; /* the thread has set the members below */
    struct error error;
    int64_t expected_count;
    sqlite3_stmt *cursors[DIFFERENCE_PART_COUNT]; /* NULL after the last row */
};

/* Appends each column as cN, after a comma. The + removes its affinity. */
static void add_aliased_columns(struct buf *sql, const struct table_schema *schema)
{
    for (size_t i = 0; i < schema->column_count; i++) {
        buf_add_text(sql, ", +");
        buf_add_identifier(sql, schema->columns[i].name);
        buf_printf(sql, " AS c%zu", i);
    }
}

/* A comparison uses the collation of its left side. In the staging table s, that is BINARY. */
static void add_comparison(struct buf *sql, const struct table_schema *schema, bool only_key,
                           const char *left, const char *right)
{
    sqlite_add_columns(sql, schema, only_key, left);
    buf_add_text(sql, only_key ? " = " : " IS ");
    sqlite_add_columns(sql, schema, only_key, right);
}

static void add_keyed_script(struct buf *sql, const struct sqlite_table *table_data,
                             const char *staging, const char *locator)
{
    const struct table_schema *schema = table_data->extended_schema;

    buf_printf(sql,
               "CREATE TEMP TABLE removed AS SELECT %s FROM main.%s t"
               " WHERE NOT EXISTS (SELECT 1 FROM main.%s s WHERE ",
               locator, table_data->quoted_name, staging);
    add_comparison(sql, schema, true, "s.", "t.");
    buf_printf(sql,
               "); CREATE TEMP TABLE added AS SELECT * FROM main.%s s"
               " WHERE NOT EXISTS (SELECT 1 FROM main.%s t WHERE ",
               staging, table_data->quoted_name);
    add_comparison(sql, schema, true, "t.", "s.");
    buf_add_text(sql, " AND ");
    add_comparison(sql, schema, false, "s.", "t.");
    buf_add_text(sql, ");");
}

/* Groups the equal rows of both tables, and takes the surplus of the one that has more. */
static void add_keyless_script(struct buf *sql, const struct sqlite_table *table_data,
                               const char *staging)
{
    const struct table_schema *schema = table_data->extended_schema;

    buf_printf(sql,
               "CREATE TEMP TABLE unequal AS SELECT count(old_id) AS old_count, count(new_id) AS "
               "new_count,"
               " group_concat(old_id) AS old_ids, group_concat(new_id) AS new_ids"
               " FROM (SELECT %s AS old_id, NULL AS new_id",
               table_data->rowid);
    add_aliased_columns(sql, schema);
    buf_printf(sql, " FROM main.%s UNION ALL SELECT NULL, %s", table_data->quoted_name,
               table_data->rowid);
    add_aliased_columns(sql, schema);
    buf_printf(sql, " FROM main.%s) GROUP BY ", staging);
    for (size_t i = 0; i < schema->column_count; i++)
        buf_printf(sql, "%sc%zu COLLATE BINARY", i ? ", " : "", i);
    buf_printf(sql,
               " HAVING old_count <> new_count;"
               "CREATE TEMP TABLE removed AS SELECT j.value FROM temp.unequal,"
               " json_each('[' || old_ids || ']') j WHERE j.key >= new_count ORDER BY 1;"
               "CREATE TEMP TABLE added AS SELECT * FROM main.%s WHERE %s IN (SELECT j.value"
               " FROM temp.unequal, json_each('[' || new_ids || ']') j WHERE j.key >= old_count);",
               staging, table_data->rowid);
}

static char *format_script(const struct sqlite_table *table_data, const char *staging,
                           const char *locator)
{
    struct buf sql = {0};

    if (table_data->extended_schema->key_count)
        add_keyed_script(&sql, table_data, staging, locator);
    else
        add_keyless_script(&sql, table_data, staging);
    buf_printf(&sql,
               "CREATE TEMP TABLE expected AS SELECT count(*) AS row_count FROM main.%s; COMMIT",
               staging);
    return buf_detach(&sql);
}

static bool open_cursor(struct sqlite_difference *difference, enum difference_part part,
                        const char *table)
{
    struct buf sql = {0};

    buf_printf(&sql, "SELECT * FROM temp.%s", table);
    difference->cursors[part] = database_prepare(&difference->db, &sql, &difference->error);
    return difference->cursors[part] != NULL;
}

static void *run_comparison(void *context)
{
    struct sqlite_difference *difference = context;
    struct query_rows rows = {0};

    if (database_exec(&difference->db, difference->script, &difference->error) &&
        open_cursor(difference, DIFFERENCE_REMOVED, "removed") &&
        open_cursor(difference, DIFFERENCE_ADDED, "added") &&
        database_query(&difference->db, COUNT_EXPECTED, NULL, &rows, &difference->error))
        difference->expected_count = query_rows_get_int(&rows, 0, 0);
    query_rows_release(&rows);
    difference->is_finished = true;
    return NULL;
}

static int is_cancelled_callback(void *context)
{
    const struct sqlite_difference *difference = context;

    return difference->is_cancelled;
}

/* Opens the second connection, and takes its snapshot. */
static bool begin_reading(struct sqlite_difference *difference, const struct database *writer,
                          struct error *err)
{
    struct database *db = &difference->db;

    *db = (struct database){.path = writer->path, .fd = -1};
    if (sqlite3_open_v2(sqlite3_db_filename(writer->handle, "main"), &db->handle,
                        SQLITE_OPEN_READONLY | SQLITE_OPEN_NOMUTEX, NULL) != SQLITE_OK)
        return database_fail(db, err);
    sqlite3_busy_timeout(db->handle, BUSY_TIMEOUT_MS);
    sqlite3_db_config(db->handle, SQLITE_DBCONFIG_DQS_DML, 0, NULL);
    sqlite3_progress_handler(db->handle, STEPS_PER_CANCEL_CHECK, is_cancelled_callback, difference);
    return database_exec(
        db, "PRAGMA cache_size = -32768; BEGIN; SELECT 1 FROM main.sqlite_schema LIMIT 1", err);
}

struct sqlite_difference *sqlite_difference_start(struct sqlite_target *sqlite,
                                                  const struct sqlite_table *table_data,
                                                  const char *quoted_staging_name,
                                                  const char *locator, struct error *err)
{
    struct sqlite_difference *difference = mem_alloc_zeroed(1, sizeof *difference);

    difference->script = format_script(table_data, quoted_staging_name, locator);
    difference->has_thread = begin_reading(difference, &sqlite->db, err) &&
                             thread_start(&difference->thread, run_comparison, difference, err);
    if (difference->has_thread)
        return difference;
    sqlite_difference_free(difference);
    return NULL;
}

void sqlite_difference_free(struct sqlite_difference *difference)
{
    if (!difference)
        return;
    difference->is_cancelled = true;
    if (difference->has_thread)
        pthread_join(difference->thread, NULL);
    database_close(&difference->db);
    error_clear(&difference->error);
    free(difference->script);
    free(difference);
}

bool sqlite_difference_poll(struct sqlite_difference *difference, bool *is_ready, struct error *err)
{
    *is_ready = difference->is_finished;
    if (!*is_ready || !difference->error.status)
        return true;
    error_move(err, &difference->error);
    return false;
}

bool sqlite_difference_read_row(struct sqlite_difference *difference, enum difference_part part,
                                sqlite3_stmt **row, struct error *err)
{
    sqlite3_stmt **cursor = &difference->cursors[part];
    int code = *cursor ? sqlite3_step(*cursor) : SQLITE_DONE;

    if (code == SQLITE_DONE) {
        sqlite3_finalize(*cursor);
        *cursor = NULL;
    }
    *row = *cursor;
    return code == SQLITE_ROW || code == SQLITE_DONE || database_fail(&difference->db, err);
}

int64_t sqlite_difference_get_expected_count(const struct sqlite_difference *difference)
{
    return difference->expected_count;
}
