#include "capture/backfill/chunk_query.h"

#include <stdlib.h>

#include "base/invariant.h"
#include "capture/table_query.h"

/* Beyond this size, the remaining rows of a range query are left for the next chunk. */
enum { MAX_CHUNK_SIZE = 8 * 1024 * 1024 };

/* Finds the schema of the equality operator in each type's default btree operator class. */
static const char SQL_OPERATOR_SCHEMAS[] =
    "SELECT array_agg(coalesce((SELECT n.nspname FROM pg_opclass c"
    "  JOIN pg_am m ON m.oid = c.opcmethod"
    "  JOIN pg_amop a ON a.amopfamily = c.opcfamily AND a.amopstrategy = 3"
    "   AND a.amoplefttype = u.type AND a.amoprighttype = u.type"
    "  JOIN pg_operator o ON o.oid = a.amopopr JOIN pg_namespace n ON n.oid = o.oprnamespace"
    "  WHERE m.amname = 'btree' AND c.opcdefault AND c.opcintype = u.type), 'pg_catalog')"
    " ORDER BY u.part) FROM unnest($1::oid[]) WITH ORDINALITY u(type, part)";

struct chunk_query {
    const struct chunk_source *source;
    const struct table_schema *schema;
    struct chunk *chunk;
    enum table_reader_columns columns;
    struct buf sql;
    bool has_size_limit;
    bool is_truncated; /* rows were skipped because of MAX_CHUNK_SIZE */
};

static const struct column *get_key_column(const struct table_schema *schema, size_t key_index)
{
    return &schema->columns[schema->key[key_index]];
}

bool chunk_query_read_operator_schemas(struct db *db, const struct table_schema *table,
                                       struct arena *arena, struct text_list *schemas,
                                       struct error *err)
{
    struct buf oid_list = {0};

    for (size_t i = 0; i < table->key_count; i++)
        table_query_add_oid(&oid_list, get_key_column(table, i)->base_oid);

    char *type_oids = table_query_finish_oid_array(&oid_list);
    struct db_result *result = db_query_row(db, SQL_OPERATOR_SCHEMAS, DB_ARGS(type_oids), err);

    free(type_oids);
    if (!result)
        return false;
    *schemas = db_get_array(result, 0, 0, arena);
    db_result_free(result);
    return true;
}

static void add_key_column(struct chunk_query *query, const char *alias, size_t key_index)
{
    buf_add_qualified(&query->sql, alias, get_key_column(query->schema, key_index)->name);
}

/* Avoids domains: their constraints must not reject a key, and one over an enum has no operators.
 */
static const char *get_comparison_type(const struct chunk_query *query, size_t key_index)
{
    const struct column *column = get_key_column(query->schema, key_index);

    return column->is_array ? column->type : column->base;
}

/* Appends " AND column OPERATOR(schema.op) ". search_path is empty, and an extension's type has its
 * operators in the extension's schema. */
static void add_comparison(struct chunk_query *query, size_t key_index, char operator_name)
{
    buf_add_text(&query->sql, " AND ");
    add_key_column(query, query->schema->relname, key_index);
    buf_printf(&query->sql, "::%s OPERATOR(", get_comparison_type(query, key_index));
    buf_add_identifier(&query->sql, query->source->operator_schemas.items[key_index]);
    buf_printf(&query->sql, ".%c) ", operator_name);
}

/* With --encoding, `key` is UTF-8, and is converted back to the bytes that the database stores. */
static void add_key_literal(struct chunk_query *query, struct text_list key, size_t key_index)
{
    const char *encoding = query->source->encoding;

    ASSERT(key.count == query->schema->key_count);
    if (encoding)
        buf_add_text(&query->sql, "convert_from(convert(textsend(");
    db_add_literal(&query->sql, key.items[key_index]);
    if (encoding) {
        buf_add_text(&query->sql, "), 'UTF8', ");
        db_add_literal(&query->sql, encoding);
        buf_add_text(&query->sql, "), 'SQL_ASCII')");
    }
    buf_printf(&query->sql, "::%s", get_comparison_type(query, key_index));
}

/* Appends the FROM and WHERE clauses for the published rows of the table. */
static void add_published_rows(struct chunk_query *query)
{
    table_query_add_from(&query->sql, query->schema, NULL);
    table_query_add_where(&query->sql, query->schema, NULL, query->source->row_filters);
}

static bool store_row(void *context, const struct cell *cells, const char *partition,
                      struct error *err)
{
    struct chunk_query *query = context;

    (void)err;
    query->is_truncated |= query->has_size_limit && query->chunk->size > MAX_CHUNK_SIZE;
    if (!query->is_truncated)
        chunk_add_row(query->chunk, query->columns == READ_KEY_COLUMNS ? 'd' : 'r', cells,
                      query->schema->column_count, partition);
    return true;
}

static struct chunk_query begin_query(const struct chunk_source *source,
                                      enum table_reader_columns columns, struct chunk *chunk)
{
    struct chunk_query query = {source, source->schema, chunk, .columns = columns};

    table_reader_begin_query(source->reader, columns, &query.sql);
    return query;
}

/* Runs query->sql, and releases it. */
static bool run_query(struct chunk_query *query, struct error *err)
{
    const struct chunk_source *source = query->source;
    bool ok = table_reader_run_query(source->reader, query->columns, source->db, &query->sql,
                                     store_row, query, err);

    buf_release(&query->sql);
    return ok;
}

/* Reads the rows that equal `key` in its first `depth` - 1 columns, and exceed it in the next. */
static bool read_prefix_range(const struct chunk_source *source, struct text_list key, size_t depth,
                              size_t limit, struct chunk *chunk, struct error *err)
{
    struct chunk_query query = begin_query(source, READ_ALL_COLUMNS, chunk);

    query.has_size_limit = true;
    add_published_rows(&query);
    for (size_t i = 0; i < depth; i++) {
        add_comparison(&query, i, i + 1 < depth ? '=' : '>');
        add_key_literal(&query, key, i);
    }
    for (size_t i = 0; i < query.schema->key_count; i++) {
        buf_add_text(&query.sql, i ? ", " : " ORDER BY ");
        add_key_column(&query, query.schema->relname, i);
    }
    buf_printf(&query.sql, " LIMIT %zu", limit - chunk->row_count);

    bool ok = run_query(&query, err);

    chunk->is_last = chunk->row_count < limit && !query.is_truncated;
    return ok;
}

/* It runs one query for each key prefix, because a row comparison cannot qualify the operator of
 * each column with its own schema. */
bool chunk_query_read_range(const struct chunk_source *source, struct text_list after_key,
                            size_t limit, struct chunk *chunk, struct error *err)
{
    size_t depth = after_key.count;
    bool ok;

    do
        ok = read_prefix_range(source, after_key, depth, limit, chunk, err);
    while (ok && chunk->is_last && depth-- > 1);
    return ok;
}

/* Returns an alias for the VALUES list that differs from the table's name. */
static const char *get_key_list_alias(const struct chunk_query *query)
{
    return strcmp(query->schema->relname, "keys") == 0 ? "key_list" : "keys";
}

/* Appends " FROM (VALUES ...) AS alias (columns) WHERE true". */
static void add_key_list(struct chunk_query *query, const struct text_list *keys, size_t key_count)
{
    size_t column_count = query->schema->key_count;

    ASSERT(key_count > 0);
    buf_add_text(&query->sql, " FROM (VALUES ");
    for (size_t i = 0; i < key_count; i++) {
        for (size_t column = 0; column < column_count; column++) {
            buf_add_text(&query->sql, column ? ", " : i ? "), (" : "(");
            add_key_literal(query, keys[i], column);
        }
    }
    buf_printf(&query->sql, ")) AS %s", get_key_list_alias(query));
    for (size_t column = 0; column < column_count; column++) {
        buf_add_text(&query->sql, column ? ", " : " (");
        buf_add_identifier(&query->sql, get_key_column(query->schema, column)->name);
    }
    buf_add_text(&query->sql, ") WHERE true");
}

/* Appends the conditions that join the table with the VALUES list. */
static void add_join_conditions(struct chunk_query *query)
{
    for (size_t i = 0; i < query->schema->key_count; i++) {
        add_comparison(query, i, '=');
        add_key_column(query, get_key_list_alias(query), i);
    }
}

bool chunk_query_read_rows(const struct chunk_source *source, const struct text_list *keys,
                           size_t key_count, struct chunk *chunk, struct error *err)
{
    struct chunk_query query = begin_query(source, READ_ALL_COLUMNS, chunk);

    add_published_rows(&query);
    buf_add_text(&query.sql, " AND EXISTS (SELECT");
    add_key_list(&query, keys, key_count);
    add_join_conditions(&query);
    buf_add_char(&query.sql, ')');
    return run_query(&query, err);
}

bool chunk_query_read_missing_keys(const struct chunk_source *source, const struct text_list *keys,
                                   size_t key_count, struct chunk *chunk, struct error *err)
{
    struct chunk_query query = begin_query(source, READ_KEY_COLUMNS, chunk);

    add_key_list(&query, keys, key_count);
    buf_add_text(&query.sql, " AND NOT EXISTS (SELECT");
    add_published_rows(&query);
    add_join_conditions(&query);
    buf_add_char(&query.sql, ')');
    return run_query(&query, err);
}
