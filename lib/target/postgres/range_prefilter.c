/* A backfill's rows come in key order, into a range in which the target has few rows. One scan of
 * that range then replaces a lookup for each key. */
#include "target/postgres/range_prefilter.h"

#include <stdlib.h>

#include "base/units.h"
#include "types/type_oid.h"

/* The range is used if the target has fewer than 1/SPARSE_RATIO of its keys. */
enum { MIN_ROW_COUNT = 1000, SPARSE_RATIO = 8 };

/* A range of values of the key's first column. */
struct key_range {
    struct span low;
    struct span high;
    size_t row_count;
};

/* Returns the text of `column` in the key of a snapshot row; empty for other operations. */
static struct span get_leading_value(const struct bound_column *column,
                                     const struct row_operation *operation)
{
    struct value value = operation->match[column->index];

    return operation->change->op == 'r' && !value.escaped ? value_text(value, NULL)
                                                          : (struct span){0};
}

/* Compares the texts of two uuids, or of two unsigned integers. */
static bool is_less(struct span a, struct span b)
{
    return a.len != b.len ? a.len < b.len : memcmp(a.data, b.data, a.len) < 0;
}

/* Returns true if is_less() applies to `text`. */
static bool is_comparable(struct span text)
{
    return text.len && text.data[0] != '-';
}

static struct key_range find_key_range(const struct bound_column *column,
                                       const struct row_operation_list *keys)
{
    struct key_range range = {0};

    for (const struct row_operation *operation = keys->items; operation < keys->items + keys->count;
         operation++) {
        struct span text = get_leading_value(column, operation);

        if (!is_comparable(text))
            continue;
        if (!range.row_count++ || is_less(text, range.low))
            range.low = text;
        if (is_less(range.high, text))
            range.high = text;
    }
    return range;
}

static struct db_result *read_keys_in_range(struct bulk_dml *dml, const struct bound_column *column,
                                            struct key_range range, struct error *err)
{
    char *low = mem_copy_span(range.low.data, range.low.len);
    char *high = mem_copy_span(range.high.data, range.high.len);
    char *sql = mem_format("SELECT %s FROM %s%s WHERE %s BETWEEN $1 AND $2 LIMIT $3", column->name,
                           dml->table->only, dml->table->name, column->name);
    struct db_result *result = db_query_prepared(
        dml->connection->db, sql,
        DB_ARGS(low, high, format_i64((int64_t)range.row_count / SPARSE_RATIO).text), err);

    free(sql);
    free(high);
    free(low);
    return result;
}

bool range_prefilter_remove_absent(struct bulk_dml *dml, struct row_operation_list *keys,
                                   struct error *err)
{
    const struct bound_table *table = dml->table;
    const struct bound_column *column = &table->columns[table->schema->key[0]];

    /* A key with another spelling would cause a unique violation, and the retry uses a safer write
     * mode. */
    if (dml->write_mode != WRITE_LOOKUP || !table->has_unique_key || !column->leads_index ||
        !(column->element_oid == OID_UUID ||
          (column->element_oid && codec_get_kind(column->codec) == CODEC_INTEGER)))
        return true;

    struct key_range range = find_key_range(column, keys);
    if (range.row_count < MIN_ROW_COUNT)
        return true;

    struct db_result *result = read_keys_in_range(dml, column, range, err);
    if (result && (size_t)db_get_row_count(result) < range.row_count / SPARSE_RATIO) {
        struct map existing = {0};
        size_t kept_count = 0;

        for (int row = 0; row < db_get_row_count(result); row++)
            *map_put(&existing, span_from_text(db_get_text(result, row, 0))) = &existing;
        for (size_t i = 0; i < keys->count; i++) {
            struct span text = get_leading_value(column, &keys->items[i]);

            if (!is_comparable(text) || map_get(&existing, text))
                keys->items[kept_count++] = keys->items[i];
        }
        keys->count = kept_count;
        map_release(&existing);
    }
    db_result_free(result);
    return !err->status;
}
