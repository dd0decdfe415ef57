#include "target/sqlite/statements.h"

#include <stdlib.h>

#include "target/sqlite/value_binding.h"

void sqlite_add_columns(struct buf *sql, const struct table_schema *schema, bool only_key,
                        const char *prefix)
{
    for (size_t i = 0; i < (only_key ? schema->key_count : schema->column_count); i++) {
        buf_printf(sql, "%s%s", i ? ", " : "(", prefix);
        buf_add_identifier(sql, schema->columns[only_key ? schema->key[i] : i].name);
    }
    buf_add_char(sql, ')');
}

static void add_assignments(struct buf *sql, const struct table_schema *schema,
                            enum statement_kind kind)
{
    /* Key columns are not assigned, because SQLite would move the row even for an equal value. */
    bool with_key = kind == STATEMENT_PARTIAL_UPDATE || schema->key_count == schema->column_count;
    const char *separator = " SET ";

    for (size_t i = 0; i < schema->column_count; i++) {
        if (schema->columns[i].in_key && !with_key)
            continue;
        buf_add_text(sql, separator);
        buf_add_identifier(sql, schema->columns[i].name);
        if (kind == STATEMENT_PARTIAL_UPDATE) {
            buf_printf(sql, " = iif(?%zu, ", 2 * schema->column_count + i + 1);
            buf_add_identifier(sql, schema->columns[i].name);
            buf_printf(sql, ", ?%zu)", i + 1);
        } else {
            buf_printf(sql, " = ?%zu", i + 1);
        }
        separator = ", ";
    }
}

/* Appends the match columns, or their parameters. Returns true if those are all columns. */
static bool add_match_columns(struct buf *sql, const struct sqlite_table *table_data,
                              bool as_parameters)
{
    size_t count = 0;

    for (size_t i = 0; i < table_data->extended_schema->column_count; i++) {
        if (!table_data->is_match_column[i])
            continue;
        buf_add_text(sql, count++ ? ", " : "(");
        if (as_parameters)
            buf_printf(sql, "?%zu", table_data->extended_schema->column_count + i + 1);
        else
            buf_add_identifier(sql, table_data->extended_schema->columns[i].name);
    }
    buf_add_char(sql, ')');
    return count == table_data->extended_schema->column_count;
}

/* Appends the WHERE clause. Among duplicate rows of a keyless table, it selects one. */
static void add_where_clause(struct buf *sql, const struct sqlite_table *table_data)
{
    bool has_key = table_data->extended_schema->key_count > 0;

    buf_add_text(sql, " WHERE ");
    if (!has_key)
        buf_printf(sql, "%s IN (SELECT %s FROM %s WHERE ", table_data->rowid, table_data->rowid,
                   table_data->quoted_name);
    add_match_columns(sql, table_data, false);
    buf_add_text(sql, has_key ? " = " : " IS ");

    bool by_all = add_match_columns(sql, table_data, true);
    if (!has_key)
        buf_add_text(sql, by_all ? " LIMIT 1)" : ")");
}

void statements_set_match_columns(struct sqlite_table *table_data, const struct value *match)
{
    bool differs = false;

    for (size_t i = 0; i < table_data->extended_schema->column_count; i++) {
        bool is_match_column = table_data->extended_schema->key_count
                                   ? table_data->extended_schema->columns[i].in_key
                                   : !match || match[i].kind != VALUE_ABSENT;

        differs |= is_match_column != table_data->is_match_column[i];
        table_data->is_match_column[i] = is_match_column;
    }
    for (int kind = STATEMENT_UPDATE; differs && kind <= STATEMENT_DELETE; kind++) {
        sqlite3_finalize(table_data->statements[kind]);
        table_data->statements[kind] = NULL;
    }
}

static void add_version_condition(struct buf *sql, const struct sqlite_table *table_data)
{
    size_t first = table_data->table->schema->column_count + 1;

    buf_printf(sql, "(" METADATA_POSITION_COLUMNS ") < (?%zu, ?%zu, ?%zu)",
               first + METADATA_COMMIT_LSN, first + METADATA_LSN, first + METADATA_SEQ);
}

/* In a user's table, a collation such as NOCASE can make distinct keys equal. */
static bool may_have_collation(const struct sqlite_table *table_data, size_t index)
{
    return !table_data->is_created_by_pgcdc && table_data->extended_schema->columns[index].in_key &&
           table_data->bindings[index].storage == AS_TEXT;
}

/* Adds whether the stored column has the same bytes as the parameter with this number. */
static void add_binary_match(struct buf *sql, const struct column *column, size_t parameter)
{
    buf_add_identifier(sql, column->name);
    buf_printf(sql, " IS ?%zu COLLATE BINARY", parameter);
}

/* Adds conditions that fail the upsert if it has found the row of another key. */
static void add_collation_checks(struct buf *sql, const struct sqlite_table *table_data)
{
    for (size_t i = 0; i < table_data->extended_schema->column_count; i++) {
        const struct column *column = &table_data->extended_schema->columns[i];

        if (!may_have_collation(table_data, i))
            continue;

        char *call = sqlite3_mprintf(
            SQL_RAISE_ERROR "('column \"%q\" has type %q on the source, and on the target a "
                            "collation that makes this key equal to another; use BINARY')",
            column->name, column->type);
        if (!call)
            mem_exit_out_of_memory();
        buf_add_text(sql, "CASE WHEN ");
        add_binary_match(sql, column, i + 1);
        buf_printf(sql, " THEN 1 ELSE %s END AND ", call);
        sqlite3_free(call);
    }
}

static void add_upsert(struct buf *sql, const struct sqlite_target *sqlite,
                       const struct sqlite_table *table_data)
{
    buf_add_text(sql, " ON CONFLICT ");
    sqlite_add_columns(sql, table_data->extended_schema, true, "");
    buf_add_text(sql, " DO UPDATE");
    add_assignments(sql, table_data->extended_schema, STATEMENT_UPDATE);
    buf_add_text(sql, " WHERE ");
    add_collation_checks(sql, table_data);
    if (sqlite->base.policy.versions_rows) {
        add_version_condition(sql, table_data);
        return;
    }
    sqlite_add_columns(sql, table_data->extended_schema, false, "");
    for (size_t i = 0; i < table_data->extended_schema->column_count; i++)
        buf_printf(sql, "%s?%zu COLLATE BINARY", i ? ", " : " IS NOT (", i + 1);
    buf_add_char(sql, ')');
}

/* OR FAIL keeps the rows before an error, so SQLite needs no statement journal. */
static void add_insert(struct buf *sql, const struct sqlite_table *table_data,
                       enum statement_kind kind)
{
    static const char *const on_conflict[] = {[STATEMENT_UPSERT] = "ABORT",
                                              [STATEMENT_INSERT_MANY] = "FAIL",
                                              [STATEMENT_REPLACE] = "REPLACE"};
    size_t width = table_data->extended_schema->column_count;

    buf_printf(sql, "INSERT OR %s INTO %s ", on_conflict[kind], table_data->quoted_name);
    sqlite_add_columns(sql, table_data->extended_schema, false, "");
    for (size_t i = 0; i < width * (kind == STATEMENT_INSERT_MANY ? ROWS_PER_INSERT : 1); i++)
        buf_add_text(sql, !i ? " VALUES (?" : i % width ? ", ?" : "), (?");
    buf_add_char(sql, ')');
}

/* OR ABORT overrides a constraint that is declared ON CONFLICT IGNORE or REPLACE. */
static void build_statement(struct buf *sql, const struct sqlite_target *sqlite,
                            const struct sqlite_table *table_data, enum statement_kind kind)
{
    if (kind == STATEMENT_RECORD_KEY) {
        buf_add_text(sql, "INSERT INTO temp.pgcdc_seen VALUES ");
        add_match_columns(sql, table_data, true);
    } else if (kind < STATEMENT_UPDATE) {
        add_insert(sql, table_data, kind);
        if (kind == STATEMENT_UPSERT && table_data->extended_schema->key_count)
            add_upsert(sql, sqlite, table_data);
    } else if (kind == STATEMENT_SELECT) {
        for (size_t i = 0; i < table_data->extended_schema->column_count; i++) {
            buf_add_text(sql, i ? ", " : "SELECT ");
            buf_add_identifier(sql, table_data->extended_schema->columns[i].name);
        }
        buf_printf(sql, " FROM %s", table_data->quoted_name);
        add_where_clause(sql, table_data);
    } else {
        buf_printf(sql, kind == STATEMENT_DELETE ? "DELETE FROM %s" : "UPDATE OR ABORT %s",
                   table_data->quoted_name);
        if (kind != STATEMENT_DELETE)
            add_assignments(sql, table_data->extended_schema, kind);
        add_where_clause(sql, table_data);
        for (size_t i = 0; i < table_data->extended_schema->column_count; i++) {
            if (may_have_collation(table_data, i)) {
                buf_add_text(sql, " AND ");
                add_binary_match(sql, &table_data->extended_schema->columns[i],
                                 table_data->extended_schema->column_count + i + 1);
            }
        }
    }
}

char *sqlite_format_row_index_name(const char *table)
{
    return mem_format("pgcdc_rows:%s", table);
}

/* Creates the index for a keyless table at its first update or delete, which would otherwise scan
 * it. */
static bool create_row_index(struct sqlite_target *sqlite, const struct sqlite_table *table_data,
                             struct error *err)
{
    struct buf sql = {0};

    if (!table_data->rowid)
        return error_set(err, STATUS_PERMANENT,
                         "the table has no key, and its columns hide its rowid");
    if (!table_data->is_created_by_pgcdc || !sqlite->base.policy.runs_ddl)
        return true;

    char *name = sqlite_format_row_index_name(table_data->name);
    buf_add_text(&sql, "CREATE INDEX IF NOT EXISTS ");
    buf_add_identifier(&sql, name);
    buf_printf(&sql, " ON %s ", table_data->quoted_name);
    add_match_columns(&sql, table_data, false);
    free(name);
    return database_exec_built(&sqlite->db, &sql, err);
}

sqlite3_stmt *statements_get(struct sqlite_target *sqlite, struct sqlite_table *table_data,
                             enum statement_kind kind, struct error *err)
{
    struct buf sql = {0};

    if (table_data->statements[kind])
        return table_data->statements[kind];
    if (kind != STATEMENT_UPSERT && !table_data->extended_schema->key_count &&
        !create_row_index(sqlite, table_data, err))
        return NULL;
    build_statement(&sql, sqlite, table_data, kind);
    return table_data->statements[kind] = database_prepare(&sqlite->db, &sql, err);
}
