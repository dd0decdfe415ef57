/* Renders the nodes of a row predicate, in a form that allows partition pruning and index scans. */
#include "pg/predicate_sql.h"

#include <inttypes.h>

#include "pg/db.h"
#include "types/type_oid.h"

#define TWO_POW_63 "9223372036854775808"
#define TWO_POW_64 "18446744073709551616"

struct predicate_renderer {
    struct buf *sql;
    const struct table_schema *schema;
    const char *const *columns;
};

static const struct column *get_key_column(const struct predicate_renderer *renderer,
                                           const struct bound_level *level, size_t key_index)
{
    return &renderer->schema->columns[level->key_indexes[key_index]];
}

static const char *get_type_name(const struct column *column)
{
    switch (partition_type_from_column(column)) {
    case PARTITION_TYPE_INTEGER:
        return "int8";
    case PARTITION_TYPE_BOOL:
        return "bool";
    case PARTITION_TYPE_TIME:
        return column->base_oid == OID_DATE        ? "date"
               : column->base_oid == OID_TIMESTAMP ? "timestamp"
                                                   : "timestamptz";
    case PARTITION_TYPE_NUMERIC:
        return "numeric";
    case PARTITION_TYPE_UUID:
        return "uuid";
    default:
        return "text";
    }
}

static bool is_text_column(const struct column *column)
{
    return strcmp(get_type_name(column), "text") == 0;
}

/* Text is ordered and hashed as UTF-8 bytes, whatever the collation and encoding of the server. */
static bool is_compared_as_bytes(const struct column *column, const struct bound_level *level)
{
    return is_text_column(column) && level->strategy != PARTITION_LIST;
}

static void add_column(const struct predicate_renderer *renderer, const struct bound_level *level,
                       size_t key_index)
{
    const struct column *column = get_key_column(renderer, level, key_index);
    bool as_bytes = is_compared_as_bytes(column, level);

    buf_add_text(renderer->sql, as_bytes ? "convert_to(" : "");
    if (renderer->columns)
        buf_add_text(renderer->sql, renderer->columns[level->key_indexes[key_index]]);
    else
        buf_add_identifier(renderer->sql, column->name);
    buf_add_text(renderer->sql, is_text_column(column) ? "::text" : "");
    buf_add_text(renderer->sql, as_bytes ? ", 'UTF8')" : "");
}

static void add_datum(const struct predicate_renderer *renderer, const struct bound_level *level,
                      size_t key_index, const struct partition_value *value)
{
    const struct column *column = get_key_column(renderer, level, key_index);
    bool as_bytes = is_compared_as_bytes(column, level);

    buf_add_text(renderer->sql, as_bytes ? "convert_to(" : "");
    db_add_literal(renderer->sql, value->text);
    buf_printf(renderer->sql, "%s::%s%s", column->base_oid == OID_BPCHAR ? "::bpchar" : "",
               get_type_name(column), as_bytes ? ", 'UTF8')" : "");
}

/* Appends the comparison of the key with the lower or the upper bound of `range`. */
static void add_range_limit(const struct predicate_renderer *renderer,
                            const struct bound_level *range, bool is_upper)
{
    const struct partition_value *values = range->values + (is_upper ? range->key_count : 0);
    struct buf *sql = renderer->sql;
    size_t count = 0;

    while (count < range->key_count && values[count].kind == PARTITION_DATUM)
        count++;

    bool ends_with_maxvalue = count < range->key_count && values[count].kind == PARTITION_MAXVALUE;

    if (!count) {
        buf_add_text(sql, is_upper == ends_with_maxvalue ? "true" : "false");
        return;
    }
    for (size_t i = 0; i < count; i++) {
        buf_add_text(sql, i ? ", " : "(");
        add_column(renderer, range, i);
    }
    if (ends_with_maxvalue)
        buf_add_text(sql, is_upper ? ") <= " : ") > ");
    else
        buf_add_text(sql, is_upper ? ") < " : ") >= ");
    for (size_t i = 0; i < count; i++) {
        buf_add_text(sql, i ? ", " : "(");
        add_datum(renderer, range, i, &values[i]);
    }
    buf_add_char(sql, ')');
}

static void add_ranges(const struct predicate_renderer *renderer, const struct predicate_node *node)
{
    for (size_t i = 0; i < node->levels[0].key_count; i++) {
        add_column(renderer, node->levels, i);
        buf_add_text(renderer->sql, " IS NOT NULL AND ");
    }
    for (size_t i = 0; i < node->level_count; i++) {
        buf_add_text(renderer->sql, i ? " OR " : "(");
        add_range_limit(renderer, &node->levels[i], false);
        buf_add_text(renderer->sql, " AND ");
        add_range_limit(renderer, &node->levels[i], true);
    }
    buf_add_char(renderer->sql, ')');
}

static void add_list(const struct predicate_renderer *renderer, const struct bound_level *list)
{
    struct buf *sql = renderer->sql;
    size_t datum_count = list->value_count;

    /* The values are sorted, with nulls last. */
    while (datum_count && list->values[datum_count - 1].kind == PARTITION_NULL)
        datum_count--;
    add_column(renderer, list, 0);
    buf_add_text(sql, datum_count < list->value_count ? " IS NULL" : " IS NOT NULL");
    if (!datum_count)
        return;
    buf_add_text(sql, datum_count < list->value_count ? " OR " : " AND ");
    add_column(renderer, list, 0);
    for (size_t i = 0; i < datum_count; i++) {
        buf_add_text(sql, i ? ", " : " IN (");
        add_datum(renderer, list, 0, &list->values[i]);
    }
    buf_add_char(sql, ')');
}

/*
 * Computes partition_value_combine_hash() in one subquery for each key column, with sums modulo
 * 2^64 in numeric. The hash of an array with one element is that of the element plus 31.
 */
static void add_hashes(const struct predicate_renderer *renderer, const struct predicate_node *node)
{
    const struct bound_level *first = &node->levels[0];
    struct buf *sql = renderer->sql;

    buf_add_text(sql, "SELECT false");
    for (size_t i = 0; i < node->level_count; i++)
        buf_printf(sql,
                   " OR (_cdc_hash + " TWO_POW_64 ") %% " TWO_POW_64 " %% %" PRId64 " = %" PRId64,
                   node->levels[i].modulus, node->levels[i].remainder);
    for (size_t i = first->key_count; i-- > 0;) {
        const struct column *column = get_key_column(renderer, first, i);

        buf_add_text(sql, " FROM (SELECT CASE WHEN ");
        add_column(renderer, first, i);
        buf_add_text(sql, " IS NULL THEN _cdc_hash ELSE _cdc_hash # ((hash_array_extended(ARRAY[");
        add_column(renderer, first, i);
        buf_printf(sql,
                   "::%s], %" PRIu64 ")::numeric - 31 + %" PRIu64 " + (_cdc_hash << 54)"
                   " + (_cdc_hash >> 7 & ~(-1::int8 << 57)) + 3 * " TWO_POW_63 ") %% " TWO_POW_64
                   " - " TWO_POW_63 ")::int8 END AS _cdc_hash",
                   is_text_column(column) ? "bytea" : get_type_name(column), PARTITION_HASH_SEED,
                   PARTITION_HASH_INCREMENT);
    }
    buf_add_text(sql, " FROM (SELECT 0::int8 AS _cdc_hash");
    for (size_t i = 0; i <= first->key_count; i++)
        buf_add_text(sql, " OFFSET 0) _cdc_step");
}

static void add_node(const struct predicate_renderer *renderer, const struct predicate_node *node)
{
    struct buf *sql = renderer->sql;

    buf_add_text(sql, node->kind == PREDICATE_NONE ? "(NOT (" : "(");
    if (node->kind != PREDICATE_LEVELS)
        buf_add_text(sql, node->kind == PREDICATE_ALL ? "true" : "false");
    else if (node->levels[0].strategy == PARTITION_RANGE)
        add_ranges(renderer, node);
    else if (node->levels[0].strategy == PARTITION_LIST)
        add_list(renderer, node->levels);
    else
        add_hashes(renderer, node);
    for (const struct predicate_node *operand = node->first_operand; operand;
         operand = operand->next) {
        buf_add_text(sql, node->kind == PREDICATE_ALL ? " AND " : " OR ");
        add_node(renderer, operand);
    }
    buf_add_text(sql, node->kind == PREDICATE_NONE ? "))" : ")");
}

void predicate_sql_add_condition(struct buf *sql, const struct row_predicate *predicate,
                                 const char *const *columns)
{
    add_node(&(struct predicate_renderer){sql, predicate->schema, columns}, predicate->root);
}

static bool is_node_prunable(const struct predicate_renderer *renderer,
                             const struct predicate_node *node)
{
    const struct bound_level *level = node->levels;

    if (node->kind == PREDICATE_LEVELS)
        return level->strategy != PARTITION_HASH && level->key_count == 1 &&
               !is_compared_as_bytes(get_key_column(renderer, level, 0), level);
    for (const struct predicate_node *operand = node->first_operand; operand;
         operand = operand->next)
        if (!is_node_prunable(renderer, operand))
            return false;
    return node->kind != PREDICATE_NONE;
}

bool predicate_sql_allows_pruning(const struct row_predicate *predicate)
{
    return is_node_prunable(&(struct predicate_renderer){.schema = predicate->schema},
                            predicate->root);
}
