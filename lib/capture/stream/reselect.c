/* Builds and runs the query that fetches unchanged TOAST columns by the row's key. */
#include "capture/stream/reselect.h"

#include <stdlib.h>

#include "capture/writer_setup.h"
#include "format/scanner.h"

struct reselector {
    struct source *source;
    struct catalog_cache *catalog_cache;
    struct writer *writer;
    bool requires_privilege;
    struct db_result *result; /* holds the values of the last row */
};

/* Where the query looks for the = operator of a key column. */
enum operator_schema { OPERATOR_IN_TYPE_SCHEMA, OPERATOR_IN_PG_CATALOG };

struct reselector *reselector_new(struct source *source, struct catalog_cache *catalog_cache,
                                  struct writer *writer, bool requires_privilege)
{
    struct reselector *reselector = mem_alloc_zeroed(1, sizeof *reselector);

    *reselector = (struct reselector){source, catalog_cache, writer, requires_privilege, NULL};
    return reselector;
}

void reselector_free(struct reselector *reselector)
{
    db_result_free(reselector->result);
    free(reselector);
}

/* Returns `cell` in the server's text format, which the caller frees; NULL if it has no value. */
static char *format_cell_as_text(const struct column *column, const struct cell *cell)
{
    struct span bytes = {cell->data, cell->len};
    struct error ignored = {0};
    struct fields array = {0};
    struct buf json = {0};
    struct buf text = {0};

    if (cell->kind == CELL_TEXT)
        return mem_copy_span(bytes.data, bytes.len);
    /* The codecs convert the binary format to text only by way of JSON. */
    buf_add_char(&json, '[');

    bool ok = cell->kind == CELL_BINARY &&
              codec_binary_to_json(column->codec, bytes, &(struct value_style){0}, &json);

    buf_add_char(&json, ']');
    ok = ok && fields_scan(&array, buf_get_span(&json), &ignored);
    if (ok)
        codec_json_to_text(column->codec, array.items[0].value, false, &text);
    error_clear(&ignored);
    fields_release(&array);
    buf_release(&json);
    return ok ? buf_detach(&text) : NULL;
}

/* An extension's operators are in the schema of its type, which the empty search_path omits. */
static void add_equality_operator(struct buf *sql, const struct column *column,
                                  enum operator_schema operator_schema)
{
    const char *dot = column->base[0] == '"' ? strstr(column->base, "\".") : column->base;

    dot = dot ? strchr(dot, '.') : NULL;
    if (operator_schema == OPERATOR_IN_TYPE_SCHEMA && dot && !column->is_array &&
        !column->enum_type)
        buf_printf(sql, " OPERATOR(%.*s.=) ", (int)(dot - column->base), column->base);
    else
        buf_add_text(sql, " = ");
}

/* Returns the query for the unchanged columns of `row`, with the key as its parameters. */
static char *build_query(const struct relation *relation, const struct table_schema *table,
                         const struct cell *row, enum operator_schema operator_schema)
{
    const struct table_schema *schema = relation->schema;
    struct buf sql = {0};

    for (size_t i = 0; i < schema->column_count; i++) {
        if (row[i].kind == CELL_UNCHANGED) {
            buf_add_text(&sql, sql.len ? ", " : "SELECT ");
            buf_add_identifier(&sql, schema->columns[i].name);
        }
    }
    buf_add_text(&sql,
                 relation->partition_name || relation->is_via_root ? " FROM " : " FROM ONLY ");
    buf_add_qualified(&sql, table->nspname, table->relname);
    for (size_t i = 0; i < schema->key_count; i++) {
        const struct column *column = &schema->columns[schema->key[i]];

        buf_add_text(&sql, i ? " AND " : " WHERE ");
        buf_add_identifier(&sql, column->name);
        add_equality_operator(&sql, column, operator_schema);
        buf_printf(&sql, "$%zu", i + 1);
    }
    return buf_detach(&sql);
}

/* Returns true if `table` still has the key and the unchanged columns, with the same types. */
static bool has_queried_columns(const struct table_schema *table, const struct table_schema *schema,
                                const struct cell *row)
{
    for (size_t i = 0; i < schema->column_count; i++) {
        const struct column *column = &schema->columns[i];

        if (row[i].kind != CELL_UNCHANGED && !column->in_key)
            continue;

        int index = table_schema_find_column(table, column->name_span);

        if (index < 0 || table->columns[index].base_oid != column->base_oid)
            return false;
    }
    return true;
}

/* Runs and frees `sql`. Only this query, unlike those of the catalog, needs raw SQL_ASCII bytes. */
static struct db_result *run_query(struct reselector *reselector, char *sql, char **args,
                                   size_t arg_count, struct error *err)
{
    struct db *db = source_acquire_sql_db(reselector->source, err);
    bool is_raw = writer_needs_raw_bytes(reselector->writer);
    struct db_result *result = NULL;
    struct error ignored = {0};

    if (db && (!is_raw || writer_attach_connection(reselector->writer, db, err))) {
        result = db_query(db, sql, (int)arg_count, (const char *const *)args, err);
        if (is_raw)
            db_execute(db, "RESET client_encoding", DB_NO_ARGS, &ignored);
    }
    error_clear(&ignored);
    free(sql);
    return result;
}

static struct db_result *fetch_unchanged_columns(struct reselector *reselector,
                                                 const struct relation *relation,
                                                 const struct table_schema *table,
                                                 const struct cell *row, struct error *err)
{
    const struct table_schema *schema = relation->schema;
    size_t key_count = schema->key_count;
    char **key = mem_alloc_zeroed(key_count, sizeof *key);

    for (size_t i = 0; i < key_count; i++)
        key[i] = format_cell_as_text(&schema->columns[schema->key[i]], &row[schema->key[i]]);

    struct db_result *result =
        run_query(reselector, build_query(relation, table, row, OPERATOR_IN_TYPE_SCHEMA), key,
                  key_count, err);

    if (!result && error_has_sqlstate(err, "42883")) {
        error_clear(err);
        result = run_query(reselector, build_query(relation, table, row, OPERATOR_IN_PG_CATALOG),
                           key, key_count, err);
    }
    for (size_t i = 0; i < key_count; i++)
        free(key[i]);
    free(key);
    return result;
}

/* Returns true for a table or column that DDL has just removed, and for an optional privilege. */
static bool is_ignorable_error(const struct reselector *reselector, const struct error *err)
{
    return error_has_sqlstate(err, "42P01") || error_has_sqlstate(err, "42703") ||
           (error_has_sqlstate(err, "42501") && !reselector->requires_privilege);
}

static void fill_unchanged_cells(const struct db_result *result, struct cell *row,
                                 size_t column_count)
{
    int result_column = 0;

    for (size_t i = 0; i < column_count; i++) {
        if (row[i].kind == CELL_UNCHANGED) {
            const char *text = db_get_text(result, 0, result_column++);

            row[i] = (struct cell){text, text ? (uint32_t)strlen(text) : 0,
                                   text ? CELL_TEXT : CELL_NULL};
        }
    }
}

bool reselector_fill_row(struct reselector *reselector, const struct relation *relation,
                         const struct change_source *change, struct cell *row, struct error *err)
{
    const struct table_schema *schema = relation->schema;
    struct catalog_cache *cache = reselector->catalog_cache;

    db_result_free(reselector->result);
    reselector->result = NULL;
    /* Until the transaction is visible, the table has the values from before it. */
    if (!catalog_cache_wait_for_transaction(cache, change->xid, change->position.commit_lsn, err))
        return false;

    const struct table_schema *table = catalog_cache_find_table(cache, relation->message.oid);

    if (!table || !schema->key_count || catalog_cache_is_xid_invisible(cache, change->xid) ||
        !has_queried_columns(table, schema, row))
        return true;
    reselector->result = fetch_unchanged_columns(reselector, relation, table, row, err);
    if (!reselector->result && !is_ignorable_error(reselector, err))
        return error_context(err, "could not reselect a row of table %s", schema->label);
    error_clear(err);
    if (reselector->result && db_get_row_count(reselector->result) == 1)
        fill_unchanged_cells(reselector->result, row, schema->column_count);
    return true;
}

bool reselector_has_queried(const struct reselector *reselector)
{
    return reselector->result != NULL;
}
