/*
 * The scratch table first gets the partition key of each row, as a JSON array of strings. Those are
 * read in pages, and each that fails the predicate is inserted again with `is_excluded` set.
 */
#include "target/clickhouse/local_predicate.h"

#include <stdlib.h>

#include "format/scanner.h"
#include "target/clickhouse/types.h"

enum { KEYS_PER_PAGE = 100000 };

struct key_evaluator {
    struct clickhouse_client *client;
    const struct row_predicate *predicate;
    const char *scratch_table;
    struct buf last_key;
    struct fields key;
    struct value *row;
    size_t *column_indexes; /* of the key's elements */
    size_t column_count;
};

static void add_key_expression(struct buf *sql, const struct key_evaluator *evaluator,
                               const struct clickhouse_layout *layout)
{
    buf_add_text(sql, "toJSONString([");
    for (size_t i = 0; i < evaluator->column_count; i++) {
        const struct stored_column *column = &layout->columns[evaluator->column_indexes[i]];
        char *name = mem_format("`%s`", column->stored_name);

        buf_add_text(sql, i ? ", toString(" : "toString(");
        if (column->type.kind == DATUM_BOOL)
            buf_add_text(sql, name);
        else
            clickhouse_add_conversion(sql, name, column->type,
                                      (struct datum_type){.kind = DATUM_STRING});
        buf_add_char(sql, ')');
        free(name);
    }
    buf_add_text(sql, "])");
}

static bool store_keys(const struct key_evaluator *evaluator,
                       const struct clickhouse_layout *layout, struct error *err)
{
    struct buf sql = {0};

    buf_printf(&sql,
               "CREATE TABLE IF NOT EXISTS %s (key String, is_excluded UInt8) ENGINE = MergeTree"
               " ORDER BY (is_excluded, key) COMMENT ",
               evaluator->scratch_table);
    clickhouse_add_literal(&sql, layout->owner);
    if (!clickhouse_run(evaluator->client, &sql, NULL, err))
        return false;
    buf_printf(&sql, "INSERT INTO %s SELECT ", evaluator->scratch_table);
    add_key_expression(&sql, evaluator, layout);
    buf_printf(&sql, ", 0 FROM %s", layout->storage);
    return clickhouse_run_long(evaluator->client, &sql, err);
}

/* Appends a row of the scratch table to `excluded`, unless the predicate holds for `key`. */
static bool evaluate_key(struct key_evaluator *evaluator, struct span key, struct buf *excluded,
                         struct error *err)
{
    if (!fields_scan(&evaluator->key, key, err))
        return false;
    for (size_t i = 0; i < evaluator->column_count && i < evaluator->key.count; i++)
        evaluator->row[evaluator->column_indexes[i]] = evaluator->key.items[i].value;
    if (!row_predicate_matches(evaluator->predicate, evaluator->row)) {
        clickhouse_encode_string(key, excluded);
        buf_add_char(excluded, 1);
    }
    evaluator->last_key.len = 0;
    buf_add_span(&evaluator->last_key, key);
    return true;
}

static bool evaluate_page(struct key_evaluator *evaluator, bool *is_last, struct error *err)
{
    struct buf sql = {0};
    struct buf excluded = {0};
    struct span keys = {0};

    buf_printf(&sql, "SELECT key FROM %s WHERE is_excluded = 0 AND key > ",
               evaluator->scratch_table);
    clickhouse_add_bytes(&sql, buf_get_span(&evaluator->last_key));
    buf_printf(&sql, " ORDER BY is_excluded, key LIMIT %d", KEYS_PER_PAGE);

    bool ok = clickhouse_run(evaluator->client, &sql, &keys, err);
    *is_last = !keys.len;
    for (struct span key; ok && clickhouse_consume_string(&keys, &key);)
        ok = evaluate_key(evaluator, key, &excluded, err);
    if (ok && excluded.len)
        ok = clickhouse_insert(evaluator->client, evaluator->scratch_table, "key, is_excluded",
                               "key String, is_excluded UInt8", buf_get_span(&excluded), err);
    buf_release(&excluded);
    return ok;
}

bool clickhouse_add_evaluated_predicate(struct buf *sql, struct clickhouse_table *table,
                                        const struct row_predicate *predicate, struct error *err)
{
    size_t column_count = predicate->schema->column_count;
    struct clickhouse_layout scratch = {0};

    layout_choose_storage(&scratch, table->name);

    struct key_evaluator evaluator = {table->client, predicate, scratch.storage,
                                      .row = mem_alloc_zeroed(column_count, sizeof(struct value)),
                                      .column_indexes =
                                          mem_alloc_zeroed(column_count, sizeof(size_t))};

    for (size_t i = 0; i < column_count; i++)
        if (row_predicate_uses_column(predicate, i))
            evaluator.column_indexes[evaluator.column_count++] = i;

    bool ok = store_keys(&evaluator, &table->layout, err);
    for (bool is_last = false; ok && !is_last;)
        ok = evaluate_page(&evaluator, &is_last, err);
    buf_add_char(sql, '(');
    add_key_expression(sql, &evaluator, &table->layout);
    buf_printf(sql, " NOT IN (SELECT key FROM %s WHERE is_excluded = 1))", scratch.storage);

    free(evaluator.column_indexes);
    free(evaluator.row);
    fields_release(&evaluator.key);
    buf_release(&evaluator.last_key);
    layout_release(&scratch);
    return ok;
}
