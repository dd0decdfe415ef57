/* Builds the statement that makes a table equal to its staging table. */
#include "target/postgres/difference.h"

#include "target/postgres/truncate.h"

char *difference_format_staging_columns(const struct bound_table *table)
{
    struct buf sql = {0};

    for (const struct bound_column *column = table->columns; column < table->columns_end; column++)
        if (!column->is_skipped || (column->name && table->schema->columns[column->index].in_key))
            buf_printf(&sql, "%s%s %s", sql.len ? ", " : "", column->name, column->type);
    return buf_detach(&sql);
}

bool difference_can_join_by_key(const struct bound_table *table)
{
    for (size_t k = 0; k < table->schema->key_count; k++)
        if (table->columns[table->schema->key[k]].is_skipped)
            return false;
    return table->has_unique_key;
}

/* Appends the condition for the rows that a copy may delete: all but those of former partitions. */
static void add_copy_scope(const struct bound_table *table, const char *prefix, struct buf *sql)
{
    struct row_predicate *scope = partitions_build_copy_scope(table->engine_table->state);

    truncate_add_predicate(table, scope, prefix, sql);
    row_predicate_free(scope);
}

/* Appends the condition for the rows that the copy covers: all, or those of its partitions. */
static void add_leaf_scope(const struct bound_table *table, const char *prefix, struct buf *sql)
{
    const struct table_state *state = table->engine_table->state;
    struct row_predicate *scope = partitions_build_leaf_scope(state, &state->copy.leaves);

    truncate_add_predicate(table, scope, prefix, sql);
    row_predicate_free(scope);
}

/* Appends the FROM item t, which has the rows that the copy covers. */
static void add_covered_rows(const struct bound_table *table, struct buf *sql)
{
    if (!table->engine_table->state->copy.leaves.count) {
        buf_printf(sql, "%s%s t", table->only, table->name);
        return;
    }
    buf_printf(sql, "(SELECT tableoid, ctid, * FROM %s%s t WHERE ", table->only, table->name);
    add_leaf_scope(table, "t.", sql);
    buf_add_text(sql, ") t");
}

/* Joins the table t and its staging table s by key, and keeps the rows that differ. */
static void add_key_join(const struct bound_table *table, const char *staging_name, struct buf *sql)
{
    buf_add_text(sql, " FROM ");
    add_covered_rows(table, sql);
    buf_printf(sql, " FULL JOIN %s s ON ", staging_name);
    for (size_t k = 0; k < table->schema->key_count; k++) {
        const struct bound_column *column = &table->columns[table->schema->key[k]];

        buf_printf(sql, "%st.%s::%s %s s.%s::%s", k ? " AND " : "", column->name, column->base,
                   column->equality_operator, column->name, column->base);
    }
    buf_add_text(sql, " WHERE t.ctid IS NULL OR CASE WHEN s.ctid IS NULL THEN ");
    add_copy_scope(table, "t.", sql);
    buf_add_text(sql, " ELSE record_image_ne(ROW(");
    bound_table_add_column_names(table, "t.", sql);
    buf_add_text(sql, "), ROW(");
    bound_table_add_column_names(table, "s.", sql);
    buf_add_text(sql, ")) END");
}

/* Numbers the rows that have the same text, so that the k-th pairs with the k-th of the other
 * table. */
static void add_numbered_rows(const struct bound_table *table, const char *from_item,
                              const char *columns, struct buf *sql)
{
    buf_printf(sql,
               "(SELECT *, row_number() OVER (PARTITION BY _cdc_text) AS _cdc_copy FROM"
               " (SELECT %s, sha256(textsend(ROW(",
               columns);
    bound_table_add_column_names(table, "", sql);
    buf_printf(sql, ")::text)) AS _cdc_text FROM %s) x)", from_item);
}

/* Does the same as add_key_join() by the text of whole rows. */
static void add_text_join(const struct bound_table *table, const char *staging_name,
                          struct buf *sql)
{
    struct buf columns = {0};
    struct buf from_item = {0};

    add_covered_rows(table, &from_item);
    buf_add_text(&columns, "tableoid, ctid, ");
    add_copy_scope(table, "", &columns);
    buf_add_text(&columns, " AS _cdc_in_scope");
    buf_add_text(sql, " FROM ");
    add_numbered_rows(table, buf_get_text(&from_item), buf_get_text(&columns), sql);
    buf_release(&from_item);
    buf_release(&columns);
    buf_add_text(sql, " t FULL JOIN ");
    add_numbered_rows(table, staging_name, "ctid, *", sql);
    buf_add_text(
        sql,
        " s USING (_cdc_text, _cdc_copy) WHERE t.ctid IS NULL OR s.ctid IS NULL AND _cdc_in_scope");
}

static void add_update_cte(const struct bound_table *table, size_t number, struct buf *sql)
{
    const char *separator = "";

    buf_printf(sql, " u%zu AS (UPDATE %s%s t SET ", number, table->only, table->name);
    for (const struct bound_column *column = table->columns; column < table->columns_end;
         column++) {
        if (column->is_skipped || column->is_identity_always)
            continue;
        buf_printf(sql, "%s%s = d.%s", separator, column->name, column->name);
        separator = ", ";
    }
    buf_printf(sql,
               " FROM d%zu d WHERE t.ctid = d._cdc_tid AND t.tableoid = d._cdc_table AND NOT"
               " d._cdc_reinsert AND (SELECT count(*) FROM x%zu) >= 0 AND ",
               number, number);
    add_leaf_scope(table, "t.", sql);
    buf_add_text(sql, " RETURNING 1),");
}

/* Appends the condition under which a differing row is deleted and inserted, not updated. */
static void add_reinsert_condition(const struct bound_table *table, bool uses_update,
                                   struct buf *sql)
{
    buf_add_text(sql, uses_update ? "s.ctid IS NULL OR t.ctid IS NULL" : "true");
    for (const struct bound_column *column = table->columns; column < table->columns_end; column++)
        if (uses_update && column->is_identity_always)
            buf_printf(sql, " OR t.%s IS DISTINCT FROM s.%s", column->name, column->name);
}

static bool has_updatable_column(const struct bound_table *table)
{
    for (size_t i = 0; i < table->schema->column_count; i++)
        if (!table->columns[i].is_skipped && !table->columns[i].is_identity_always)
            return true;
    return false;
}

/* Each CTE counts the rows of the previous one, which makes the server run them in order. */
void difference_add_ctes(const struct bound_table *table, const char *staging_name, size_t number,
                         bool uses_update, struct buf *sql)
{
    struct buf columns = {0};

    bound_table_add_column_names(table, "", &columns);
    uses_update &= difference_can_join_by_key(table) && has_updatable_column(table);
    buf_printf(sql,
               "%s d%zu AS MATERIALIZED (SELECT t.tableoid AS _cdc_table, t.ctid AS _cdc_tid,"
               " s.ctid IS NOT NULL AS _cdc_staged, ",
               sql->len ? "," : "WITH", number);
    add_reinsert_condition(table, uses_update, sql);
    buf_add_text(sql, columns.len ? " AS _cdc_reinsert, " : " AS _cdc_reinsert");
    bound_table_add_column_names(table, "s.", sql);
    (difference_can_join_by_key(table) ? add_key_join : add_text_join)(table, staging_name, sql);
    buf_printf(sql,
               "), x%zu AS (DELETE FROM %s%s t USING d%zu d WHERE t.ctid = d._cdc_tid"
               " AND t.tableoid = d._cdc_table AND d._cdc_reinsert AND ",
               number, table->only, table->name, number);
    add_leaf_scope(table, "t.", sql);
    buf_add_text(sql, " RETURNING 1),");
    if (uses_update)
        add_update_cte(table, number, sql);
    buf_printf(sql, " i%zu AS (INSERT INTO %s", number, table->name);
    if (columns.len)
        buf_printf(sql, " (%s) OVERRIDING SYSTEM VALUE", buf_get_text(&columns));
    buf_printf(sql,
               " SELECT %s FROM d%zu WHERE _cdc_staged AND _cdc_reinsert"
               " AND (SELECT count(*) FROM x%zu) + (SELECT count(*) FROM %c%zu) >= 0)",
               buf_get_text(&columns), number, number, uses_update ? 'u' : 'x', number);
    buf_release(&columns);
}

bool difference_needs_reinsert(const struct error *err)
{
    return error_has_sqlstate(err, "23505") || error_has_sqlstate(err, "23P01");
}
