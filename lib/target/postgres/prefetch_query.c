/* Reads a table's indexes from the catalog, and renders the lookups for its row operations. */
#include "target/postgres/prefetch_query.h"

#include <stdlib.h>

#include "base/wait.h"
#include "target/postgres/bulk_dml.h"

enum {
    PLAN_LIFETIME_MS = 10000,
    /* Every connection locks all partitions and their indexes, in the server's shared lock table.
     */
    MAX_LOCKED_RELATIONS = 192,
    /* A HOT update writes no index entry. From this share on, updates prefetch no index. */
    MOSTLY_HOT_PERCENT = 90,
    MIN_UPDATE_SAMPLE = 100,
};

/* clang-format off */
enum { TABLE_IS_READABLE, TABLE_UPDATE_COUNT, TABLE_HOT_UPDATE_COUNT, TABLE_PARTITION_COLUMNS };

/* The name of a partition key that is an expression is NULL. */
static const char SQL_READ_TABLE[] =
    "SELECT has_any_column_privilege(c.oid, 'SELECT'), s.* FROM pg_class c, LATERAL ("
    SQL_PARTITION_TREE
    "SELECT sum(pg_stat_get_tuples_updated(oid)), sum(pg_stat_get_tuples_hot_updated(oid)),"
    " ARRAY(SELECT DISTINCT a.attname::text FROM tree"
    "  JOIN pg_partitioned_table p ON p.partrelid = tree.oid"
    "  CROSS JOIN unnest(p.partattrs::int2[]) n"
    "  LEFT JOIN pg_attribute a ON a.attrelid = p.partrelid AND a.attnum = n)"
    " FROM tree) s WHERE c.oid = $1";

enum {
    INDEX_IS_PRIMARY, INDEX_COLUMNS, INDEX_PREDICATE, INDEX_KEYS, INDEX_CONDITION, INDEX_ORDER
};

#define BTREE_OPERATOR(strategy) \
    "(SELECT format('OPERATOR(%s.%s)', o.oprnamespace::regnamespace, o.oprname)" \
    " FROM pg_amop a JOIN pg_operator o ON o.oid = a.amopopr WHERE a.amopfamily = c.opcfamily" \
    " AND a.amoplefttype = c.opcintype AND a.amoprighttype = c.opcintype" \
    " AND a.amopstrategy = " strategy ")"

/*
 * The condition on an index's last column is the empty range (key, key]. It descends to the leaf of
 * the new entry, and reads no heap page. Partition pruning needs an equality instead. The order
 * makes the planner choose this index.
 */
static const char SQL_READ_INDEXES[] =
    "SELECT i.indisprimary, ARRAY(SELECT attname::text FROM pg_attribute"
    "  WHERE attrelid = i.indrelid AND (attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])"
    "  OR (i.indexprs IS NOT NULL OR i.indpred IS NOT NULL) AND attnum IN (SELECT refobjsubid"
    "   FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = i.indexrelid"
    "   AND refclassid = 'pg_class'::regclass AND refobjid = i.indrelid))),"
    " coalesce(pg_get_expr(i.indpred, i.indrelid), 'true'), k.*"
    " FROM pg_index i JOIN pg_class x ON x.oid = i.indexrelid, LATERAL (SELECT"
    "  string_agg(format('%s AS k%s', e, n), ', '),"
    "  string_agg(CASE WHEN n < i.indnkeyatts - 1 OR x.relkind = 'I'"
    "   THEN format('%s %s k.k%s', e, " BTREE_OPERATOR("3") ", n)"
    "   ELSE format('%1$s %2$s k.k%4$s AND %1$s %3$s k.k%4$s', e, " BTREE_OPERATOR("5") ", "
        BTREE_OPERATOR("2") ", n) END, ' AND '),"
    "  min(format('%s USING %s NULLS %s', e, "
        BTREE_OPERATOR("1 + 4 * (i.indoption[n] & 1)") ","
    "   CASE i.indoption[n] & 2 WHEN 0 THEN 'LAST' ELSE 'FIRST' END))"
    "   FILTER (WHERE n = i.indnkeyatts - 1)"
    "  FROM generate_series(0, i.indnkeyatts - 1) n JOIN pg_opclass c ON c.oid = i.indclass[n],"
    "  format('(%s)%s', pg_get_indexdef(i.indexrelid, n + 1, false),"
    "   ' COLLATE ' || nullif(i.indcollation[n], 0)::regcollation::text) e) k"
    " WHERE i.indrelid = $1 AND i.indisvalid"
    " AND x.relam = (SELECT oid FROM pg_am WHERE amname = 'btree')";
/* clang-format on */

/* The parts of the query that probes one index. */
struct index_probe {
    bool is_primary;
    struct text_list columns; /* the names of those that its keys and predicate read */
    const char *predicate;
    const char *keys;      /* a select list that computes k0, k1 and so on */
    const char *condition; /* compares a row of the table with those of the relation k */
    const char *order;
};

/* What the catalog says about prefetching one table. */
struct prefetch_plan {
    uint64_t generation; /* the lists and texts are valid while it equals the builder's */
    bool is_readable;
    struct text_list partition_columns;
    struct index_probe *probes;
    size_t probe_count;

    bool is_mostly_hot;
    int64_t update_count; /* the table's statistics when is_mostly_hot was computed */
    int64_t hot_update_count;
};

struct prefetch_query_builder {
    struct db *db;
    struct map plans_by_oid;
    struct arena plan_arena;
    struct arena text_arena; /* the lists and texts of the plans; reset for each generation */
    uint64_t generation;
    int64_t generation_end_ms;
    struct bulk_dml dml;
    struct buf selected_columns; /* a flag for each column: `dml` has its new values */
};

void prefetch_lookup_free(struct prefetch_lookup *lookup)
{
    column_arrays_release(&lookup->parameters);
    free(lookup->sql);
    free(lookup);
}

struct prefetch_query_builder *prefetch_query_builder_new(struct db *db)
{
    struct prefetch_query_builder *builder = mem_alloc_zeroed(1, sizeof *builder);

    builder->db = db;
    return builder;
}

void prefetch_query_builder_free(struct prefetch_query_builder *builder)
{
    arena_release(&builder->plan_arena);
    arena_release(&builder->text_arena);
    map_release(&builder->plans_by_oid);
    bulk_dml_release(&builder->dml);
    buf_release(&builder->selected_columns);
    free(builder);
}

/* Updates is_mostly_hot from the updates since it was last computed. */
static void record_update_counts(struct prefetch_plan *plan, int64_t update_count,
                                 int64_t hot_update_count)
{
    if (update_count < plan->update_count)
        plan->update_count = plan->hot_update_count = 0;

    int64_t sample_size = update_count - plan->update_count;

    if (sample_size < MIN_UPDATE_SAMPLE)
        return;
    plan->is_mostly_hot =
        (hot_update_count - plan->hot_update_count) * 100 >= sample_size * MOSTLY_HOT_PERCENT;
    plan->update_count = update_count;
    plan->hot_update_count = hot_update_count;
}

static bool read_table(struct prefetch_query_builder *builder, uint32_t oid,
                       struct prefetch_plan *plan, struct error *err)
{
    struct db_result *result =
        db_query_prepared(builder->db, SQL_READ_TABLE, DB_ARGS(db_format_oid(oid).text), err);

    if (!result)
        return false;
    plan->is_readable = db_get_row_count(result) && db_get_bool(result, 0, TABLE_IS_READABLE);
    if (plan->is_readable) {
        plan->partition_columns =
            db_get_array(result, 0, TABLE_PARTITION_COLUMNS, &builder->text_arena);
        record_update_counts(plan, db_get_int(result, 0, TABLE_UPDATE_COUNT),
                             db_get_int(result, 0, TABLE_HOT_UPDATE_COUNT));
    }
    db_result_free(result);
    return true;
}

/* Returns a copy of a field in `arena`. A null field, of an index just dropped, becomes empty. */
static const char *copy_field(struct arena *arena, const struct db_result *result, int row,
                              int column)
{
    const char *text = db_get_text(result, row, column);

    return text ? arena_copy(arena, (struct span){text, strlen(text) + 1}).data : "";
}

static bool read_indexes(struct prefetch_query_builder *builder, uint32_t oid,
                         struct prefetch_plan *plan, struct error *err)
{
    struct db_result *result =
        db_query_prepared(builder->db, SQL_READ_INDEXES, DB_ARGS(db_format_oid(oid).text), err);
    struct arena *arena = &builder->text_arena;

    if (!result)
        return false;
    plan->probe_count = (size_t)db_get_row_count(result);
    plan->probes = arena_alloc(arena, (plan->probe_count + 1) * sizeof *plan->probes);
    for (int row = 0; row < db_get_row_count(result); row++)
        plan->probes[row] = (struct index_probe){
            .is_primary = db_get_bool(result, row, INDEX_IS_PRIMARY),
            .columns = db_get_array(result, row, INDEX_COLUMNS, arena),
            .predicate = copy_field(arena, result, row, INDEX_PREDICATE),
            .keys = copy_field(arena, result, row, INDEX_KEYS),
            .condition = copy_field(arena, result, row, INDEX_CONDITION),
            .order = copy_field(arena, result, row, INDEX_ORDER),
        };
    db_result_free(result);
    return true;
}

/* Returns the plan of the table `oid`, which it reads if necessary; NULL on failure. */
static const struct prefetch_plan *get_plan(struct prefetch_query_builder *builder, uint32_t oid,
                                            struct error *err)
{
    void **entry = map_put(&builder->plans_by_oid, MAP_KEY(oid));
    struct prefetch_plan *plan = *entry;

    if (!plan) {
        *entry = plan = arena_alloc(&builder->plan_arena, sizeof *plan);
        *plan = (struct prefetch_plan){0};
    }
    if (clock_get_monotonic_ms() >= builder->generation_end_ms) {
        arena_reset(&builder->text_arena);
        builder->generation++;
        builder->generation_end_ms = clock_get_monotonic_ms() + PLAN_LIFETIME_MS;
    }
    if (plan->generation != builder->generation &&
        !(read_table(builder, oid, plan, err) && read_indexes(builder, oid, plan, err)))
        return NULL;
    plan->generation = builder->generation;
    return plan;
}

/* Returns the column that is written to the target's column `name`, or NULL. */
static const struct bound_column *find_written_column(const struct bound_table *table,
                                                      const char *name)
{
    const struct target_attribute *attribute =
        name ? target_relation_find_by_name(table->relation, name) : NULL;

    for (size_t i = 0; attribute && i < table->schema->column_count; i++)
        if (table->columns[i].attnum == attribute->definition->id && !table->columns[i].is_skipped)
            return &table->columns[i];
    return NULL;
}

static bool are_all_written(const struct bound_table *table, struct text_list names)
{
    for (size_t i = 0; i < names.count; i++)
        if (!find_written_column(table, names.items[i]))
            return false;
    return true;
}

/* Returns the written column `name`, whose new values it adds to the parameters once. */
static const struct bound_column *select_new_values(struct prefetch_query_builder *builder,
                                                    const char *name,
                                                    struct operation_slice operations)
{
    const struct bound_column *column = find_written_column(builder->dml.table, name);
    char *is_selected = &builder->selected_columns.data[column->index];

    if (!*is_selected)
        column_arrays_add(&builder->dml.arrays, column, operations, OPERATION_VALUES);
    *is_selected = true;
    return column;
}

/* Starts the next item of the select list. Only a count returns, so the server never blocks on it.
 */
static void begin_count(struct buf *sql)
{
    buf_add_text(sql, sql->len ? ", count((" : "SELECT count((");
}

static void add_index_probe(struct prefetch_query_builder *builder,
                            const struct prefetch_plan *plan, const struct index_probe *probe,
                            struct operation_slice operations)
{
    const struct bound_table *table = builder->dml.table;
    struct buf *sql = &builder->dml.sql;

    begin_count(sql);
    buf_printf(sql, "SELECT (SELECT 1 FROM %s%s t WHERE %s AND %s", table->only, table->name,
               probe->predicate, probe->condition);
    for (size_t i = 0; i < plan->partition_columns.count; i++) {
        const struct bound_column *column =
            select_new_values(builder, plan->partition_columns.items[i], operations);

        buf_printf(sql, " AND t.%s %s s.v%zu", column->name, column->equality_operator,
                   column->index);
    }
    buf_printf(sql, " ORDER BY %s LIMIT 1) FROM (SELECT %s FROM (SELECT", probe->order,
               probe->keys);
    for (size_t i = 0; i < probe->columns.count; i++) {
        const struct bound_column *column =
            select_new_values(builder, probe->columns.items[i], operations);

        buf_printf(sql, "%s s.v%zu AS %s", i ? "," : "", column->index, column->name);
    }
    buf_printf(sql, ") r WHERE %s OFFSET 0) k))", probe->predicate);
}

/* Adds a probe for each index in which `operations` will insert an entry. */
static void add_index_probes(struct prefetch_query_builder *builder,
                             const struct prefetch_plan *plan, struct operation_slice operations)
{
    const struct bound_table *table = builder->dml.table;
    const struct row_operation *first = operations.items;
    bool keeps_key = first->match && !first->changes_key;
    size_t column_count = table->schema->column_count;

    if (!first->values || (keeps_key && plan->is_mostly_hot) ||
        !are_all_written(table, plan->partition_columns))
        return;
    memset(buf_reserve(&builder->selected_columns, column_count), 0, column_count);
    for (size_t i = 0; i < plan->probe_count; i++)
        if (!(keeps_key && plan->probes[i].is_primary) &&
            are_all_written(table, plan->probes[i].columns))
            add_index_probe(builder, plan, &plan->probes[i], operations);
}

bool prefetch_query_build(struct prefetch_query_builder *builder, struct bound_table *table,
                          struct operation_slice operations, struct prefetch_lookup **lookup,
                          struct error *err)
{
    const struct target_relation *relation = table->relation;
    struct bulk_dml *dml = &builder->dml;

    *lookup = NULL;
    if (relation->partition_count * (relation->definition.index_count + 1) > MAX_LOCKED_RELATIONS)
        return true;

    const struct prefetch_plan *plan = get_plan(builder, relation->oid, err);

    if (!plan || !plan->is_readable)
        return plan != NULL;
    dml->table = table;
    dml->sql.len = 0;
    column_arrays_reset(&dml->arrays, operations.count == 1);
    if (operations.items->match && table->schema->key_count && table->has_key_index) {
        bulk_dml_begin_match(dml, operations);
        begin_count(&dml->sql);
        buf_printf(&dml->sql, "SELECT t.ctid FROM %s%s t WHERE %s LIMIT 1))", table->only,
                   table->name, buf_get_text(&dml->where));
    }
    add_index_probes(builder, plan, operations);
    if (!dml->sql.len)
        return true;
    buf_add_text(&dml->sql, " FROM ");
    bulk_dml_add_subquery(dml, false);
    *lookup = mem_alloc_zeroed(1, sizeof **lookup);
    **lookup = (struct prefetch_lookup){.sql = buf_detach(&dml->sql), .parameters = dml->arrays};
    dml->arrays = (struct column_arrays){0};
    return true;
}
