/* Builds INSERT, UPDATE and DELETE statements over array parameters, and chooses COPY. */
#include "target/postgres/bulk_dml.h"

#include "apply/metadata_columns.h"
#include "base/units.h"
#include "target/postgres/many_partitions.h"

/* The server works on one statement while the next is encoded. */
enum { CHUNK_ROWS = 1024, CHUNK_BYTES = 512 * KIB };
/* COPY is twice as fast as INSERT, but needs three round trips. */
enum { COPY_ROWS = 400, COPY_BYTES = 1 * MIB };

enum dml_kind { DML_DELETE, DML_KEY_CHANGE, DML_UPDATE, DML_INSERT };

static enum dml_kind get_dml_kind(const struct row_operation *operation)
{
    return !operation->match        ? DML_INSERT
           : !operation->values     ? DML_DELETE
           : operation->changes_key ? DML_KEY_CHANGE
                                    : DML_UPDATE;
}

static bool needs_table_scan(const struct bound_table *table)
{
    return table->schema->key_count && !table->has_key_index;
}

/* Such a table needs a plan for each statement's keys, which locks only their partitions. */
static bool has_many_partitions(const struct bound_table *table)
{
    return table->relation->partition_count > MAX_LOCKED_PARTITIONS;
}

static void use_custom_plans(struct bulk_dml *dml, bool is_custom)
{
    if (has_many_partitions(dml->table))
        db_queue_prepared(dml->connection->db,
                          is_custom ? "SET LOCAL plan_cache_mode = force_custom_plan"
                                    : "SET LOCAL plan_cache_mode = force_generic_plan",
                          DB_NO_ARGS);
}

/*
 * A plain = on the index's first column would allow a plan that reads the whole index, and a plan
 * made while the table was thought empty would go on doing so.
 */
static void add_match_condition(struct bulk_dml *dml, const struct bound_column *column,
                                struct operation_slice operations)
{
    bool uses_any = column->leads_index && !column->is_array && !dml->arrays.is_scalar;
    bool needs_cast = column->type && !column->element_oid && !column->is_array;
    bool is_binary = column_arrays_add(&dml->arrays, column, operations, OPERATION_MATCH);

    /* The planner excludes partitions only by constants, not by the join. */
    if (is_binary && !dml->arrays.is_scalar && has_many_partitions(dml->table))
        buf_printf(&dml->where, "%st.%s %s ANY ($%zu::%s[])", dml->where.len ? " AND " : "",
                   column->name, column->equality_operator, dml->arrays.count, column->base);
    buf_printf(&dml->where, "%st.%s%s%s %s %ss.m%zu%s", dml->where.len ? " AND " : "", column->name,
               needs_cast ? "::" : "", needs_cast ? column->base : "", column->equality_operator,
               uses_any ? "ANY (ARRAY[" : "", column->index, uses_any ? "])" : "");
}

void bulk_dml_begin_match(struct bulk_dml *dml, struct operation_slice operations)
{
    const struct bound_table *table = dml->table;

    column_arrays_reset(&dml->arrays, operations.count == 1);
    dml->sql.len = dml->where.len = 0;
    for (size_t k = 0; k < table->schema->key_count; k++)
        add_match_condition(dml, &table->columns[table->schema->key[k]], operations);
    if (table->schema->key_count)
        return;

    const struct bound_column location[] = {
        {.index = LOCATION_TABLEOID,
         .name = "tableoid",
         .base = "oid",
         .equality_operator = "=",
         .codec = codec_get_by_oid(0)},
        {.index = LOCATION_CTID,
         .name = "ctid",
         .base = "tid",
         .equality_operator = "=",
         .codec = codec_get_by_oid(0)},
    };
    for (size_t i = 0; i < COUNT_OF(location); i++)
        add_match_condition(dml, &location[i], operations);
}

void bulk_dml_add_subquery(struct bulk_dml *dml, bool is_numbered)
{
    buf_add_text(&dml->sql, "(SELECT ");
    buf_add_span(&dml->sql, buf_get_span(&dml->arrays.select_list));
    if (is_numbered)
        buf_add_text(&dml->sql, dml->arrays.is_scalar
                                    ? ", 0 AS n"
                                    : ", generate_series(0, cardinality($1) - 1) AS n");
    buf_add_text(&dml->sql, ") s");
}

static void queue_statement(struct bulk_dml *dml, int64_t expected_row_count, bool needs_scan)
{
    if (needs_scan)
        connection_allow_scans(dml->connection, true);
    use_custom_plans(dml, true);
    column_arrays_queue(&dml->arrays, dml->connection->db,
                        (struct db_statement){.sql = buf_get_text(&dml->sql),
                                              .expected_row_count = expected_row_count,
                                              .is_unprepared = needs_scan});
    use_custom_plans(dml, false);
    if (needs_scan)
        connection_allow_scans(dml->connection, false);
    dml->connection->has_pending_row_counts |= expected_row_count != DB_ANY_ROW_COUNT;
}

struct db_result *bulk_dml_run_query(struct bulk_dml *dml, bool needs_scan, struct error *err)
{
    needs_scan |= needs_table_scan(dml->table);
    if (needs_scan)
        connection_allow_scans(dml->connection, true);
    use_custom_plans(dml, true);
    column_arrays_queue(&dml->arrays, dml->connection->db,
                        (struct db_statement){.sql = buf_get_text(&dml->sql),
                                              .expected_row_count = DB_ANY_ROW_COUNT,
                                              .is_unprepared = needs_scan});

    struct db_result *result = db_fetch_pipeline_result(dml->connection->db, err);
    if (result)
        use_custom_plans(dml, false);
    if (result && needs_scan)
        connection_allow_scans(dml->connection, false);
    return result;
}

struct db_result *bulk_dml_select_matches(struct bulk_dml *dml, const char *columns,
                                          struct error *err)
{
    buf_printf(&dml->sql, "SELECT %s FROM %s%s t, ", columns, dml->table->only, dml->table->name);
    bulk_dml_add_subquery(dml, true);
    buf_printf(&dml->sql, " WHERE %s", buf_get_text(&dml->where));
    return bulk_dml_run_query(dml, false, err);
}

static void add_subquery_and_where(struct bulk_dml *dml)
{
    bulk_dml_add_subquery(dml, false);
    buf_add_text(&dml->sql, " WHERE ");
    buf_add_span(&dml->sql, buf_get_span(&dml->where));
}

static void add_delete(struct bulk_dml *dml)
{
    buf_printf(&dml->sql, "DELETE FROM %s%s t USING ", dml->table->only, dml->table->name);
    add_subquery_and_where(dml);
}

static void send_deletes(struct bulk_dml *dml, struct operation_slice operations)
{
    bulk_dml_begin_match(dml, operations);
    add_delete(dml);
    queue_statement(dml, DB_ANY_ROW_COUNT, needs_table_scan(dml->table));
}

/* Adds the column's arrays, and appends the expression of its new value to `out`. Returns false if
 * no operation has a value for it. */
static bool add_new_value(struct bulk_dml *dml, const struct bound_column *column,
                          struct operation_slice operations, struct buf *out)
{
    const struct table_schema *schema = dml->table->schema;
    size_t absent_count = 0;

    if (schema->columns[column->index].in_key && !operations.items->changes_key) {
        buf_printf(out, "s.m%zu", column->index);
        return true;
    }
    for (const struct row_operation *operation = operations.items;
         operation < operations.items + operations.count; operation++)
        absent_count +=
            operation->is_partial && operation->values[column->index].kind == VALUE_ABSENT;
    if (absent_count == operations.count)
        return false;
    column_arrays_add(&dml->arrays, column, operations, OPERATION_VALUES);
    if (absent_count) {
        column_arrays_add_presence(&dml->arrays, column, operations);
        buf_printf(out, "CASE WHEN s.h%zu THEN s.v%zu ELSE t.%s END", column->index, column->index,
                   column->name);
    } else {
        buf_add_text(out, "s.v");
        buf_add_u64(out, column->index);
    }
    return true;
}

/* Without a key lookup, only a live row that is older than the operation's first change may be
 * updated. */
static void add_version_condition(struct bulk_dml *dml, struct operation_slice operations)
{
    const struct bound_table *table = dml->table;
    const struct table_schema *source_schema = table->engine_table->schema;
    size_t first_metadata = source_schema->column_count;

    for (size_t i = METADATA_COMMIT_LSN; i <= METADATA_SEQ; i++)
        column_arrays_add(&dml->arrays, &table->columns[first_metadata + i], operations,
                          OPERATION_MATCH);
    buf_printf(&dml->where,
               " AND NOT _cdc_deleted AND (" METADATA_POSITION_COLUMNS
               ") < (s.m%zu, s.m%zu, s.m%zu)",
               first_metadata, first_metadata + 1, first_metadata + 2);
}

/* Appends "column = value" to `set_list`; for an identity column, to the condition instead. */
static void add_assignment(struct bulk_dml *dml, const struct bound_column *column,
                           struct operation_slice operations, struct buf *set_list)
{
    struct buf *out = column->is_identity_always ? &dml->where : set_list;
    size_t start = out->len;

    buf_add_text(out, column->is_identity_always ? " AND t." : start ? ", " : "");
    buf_add_text(out, column->name);
    buf_add_text(out, " = ");
    if (!add_new_value(dml, column, operations, out))
        out->len = start;
}

static bool are_snapshot_rows(struct operation_slice operations)
{
    for (size_t i = 0; i < operations.count; i++)
        if (operations.items[i].change->op != 'r' || operations.items[i].changes_key)
            return false;
    return true;
}

/* Most rows of a backfill are already correct, and rewriting them would only bloat the table. */
static void add_difference_condition(struct bulk_dml *dml)
{
    const struct bound_table *table = dml->table;
    const char *separator = "";

    buf_add_text(&dml->where, " AND record_image_ne(ROW(");
    bound_table_add_column_names(table, "t.", &dml->where);
    buf_add_text(&dml->where, "), ROW(");
    for (const struct bound_column *column = table->columns; column < table->columns_end;
         column++) {
        if (column->is_skipped)
            continue;
        buf_printf(&dml->where, "%ss.%c%zu::%s", separator,
                   table->schema->columns[column->index].in_key ? 'm' : 'v', column->index,
                   column->type);
        separator = ", ";
    }
    buf_add_text(&dml->where, "))");
}

/* A row whose identity column would have to change is not matched, so it counts as missing. */
static void send_updates(struct bulk_dml *dml, struct operation_slice operations)
{
    const struct bound_table *table = dml->table;
    bool skips_equal_rows = (dml->write_mode & WRITE_LOOKUP) && !table->has_identity_always &&
                            table->has_unique_key && are_snapshot_rows(operations);
    bool checks_count_on_server =
        dml->connection->is_optimistic && !table->has_triggers && !skips_equal_rows;
    struct buf *set_list = &dml->expressions;

    bulk_dml_begin_match(dml, operations);
    if (dml->policy->versions_rows && !(dml->write_mode & WRITE_LOOKUP))
        add_version_condition(dml, operations);
    set_list->len = 0;
    for (const struct bound_column *column = table->columns; column < table->columns_end; column++)
        if (!column->is_skipped)
            add_assignment(dml, column, operations, set_list);
    if (skips_equal_rows)
        add_difference_condition(dml);
    checks_count_on_server &= set_list->len > 0;
    buf_add_text(&dml->sql, checks_count_on_server ? "WITH updated AS (" : "");
    if (set_list->len)
        buf_printf(&dml->sql, "UPDATE %s%s t SET %s FROM ", table->only, table->name,
                   buf_get_text(set_list));
    else
        buf_printf(&dml->sql, "SELECT FROM %s%s t, ", table->only, table->name);
    add_subquery_and_where(dml);
    if (checks_count_on_server)
        buf_printf(&dml->sql,
                   " RETURNING 1) SELECT CASE WHEN count(*) <> %s THEN"
                   " ('pgcdc must retry, row count ' || count(*))::int END FROM updated",
                   dml->arrays.is_scalar ? "1" : "cardinality($1)");
    queue_statement(dml,
                    checks_count_on_server || skips_equal_rows ? DB_ANY_ROW_COUNT
                                                               : (int64_t)operations.count,
                    needs_table_scan(table));
}

static const struct bound_column *find_by_attnum(const struct bound_table *table, int attnum)
{
    for (const struct bound_column *column = table->columns; column < table->columns_end; column++)
        if (column->attnum == attnum)
            return column;
    return NULL;
}

/* Deletes and reinserts the rows, which is the only way to change a GENERATED ALWAYS identity. */
static void send_reinserts(struct bulk_dml *dml, struct operation_slice operations)
{
    const struct bound_table *table = dml->table;
    struct buf names = {0};
    const struct target_relation *relation = table->relation;

    bulk_dml_begin_match(dml, operations);
    dml->expressions.len = 0;
    for (size_t i = 0; i < relation->definition.column_count; i++) {
        const struct target_attribute *attribute = &relation->attributes[i];
        const struct bound_column *column = find_by_attnum(table, attribute->definition->id);

        if (attribute->definition->is_generated)
            continue;
        buf_add_text(&dml->expressions, names.len ? ", " : "");
        buf_add_text(&names, names.len ? ", " : "");
        buf_add_text(&names, attribute->quoted_name);
        if (!column || !add_new_value(dml, column, operations, &dml->expressions))
            buf_printf(&dml->expressions, "t.%s", attribute->quoted_name);
    }
    buf_add_text(&dml->sql, "WITH deleted AS (");
    add_delete(dml);
    buf_printf(&dml->sql,
               " RETURNING %s) INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE TABLE deleted",
               buf_get_text(&dml->expressions), table->name, buf_get_text(&names));
    buf_release(&names);
    queue_statement(dml, (int64_t)operations.count, needs_table_scan(table));
}

static void send_inserts(struct bulk_dml *dml, const char *destination,
                         struct operation_slice operations)
{
    const struct bound_table *table = dml->table;

    column_arrays_reset(&dml->arrays, operations.count == 1);
    dml->sql.len = 0;
    for (const struct bound_column *column = table->columns; column < table->columns_end; column++)
        if (!column->is_skipped)
            column_arrays_add(&dml->arrays, column, operations, OPERATION_VALUES);
    buf_printf(&dml->sql, "INSERT INTO %s ", destination);
    if (dml->arrays.count) {
        buf_add_char(&dml->sql, '(');
        bound_table_add_column_names(table, "", &dml->sql);
        buf_add_text(&dml->sql, ") OVERRIDING SYSTEM VALUE SELECT ");
        buf_add_span(&dml->sql, buf_get_span(&dml->arrays.select_list));
    } else {
        buf_printf(&dml->sql, "SELECT FROM generate_series(1, %zu)", operations.count);
    }
    queue_statement(dml, DB_ANY_ROW_COUNT, false);
}

/* Returns how many of `operations` fit the limits; at least one. */
static size_t count_within_limits(struct operation_slice operations, size_t max_rows,
                                  size_t max_bytes)
{
    size_t count = 0;

    for (size_t size = 0; count < operations.count && count < max_rows && size < max_bytes; count++)
        size += operations.items[count].change->line.len;
    return count;
}

/* COPY ignores rules, and needs a column. */
static bool is_worth_copying(const struct bound_table *table, struct operation_slice operations)
{
    bool has_column = false;

    for (size_t i = 0; !has_column && i < table->schema->column_count; i++)
        has_column = !table->columns[i].is_skipped;
    return has_column && (table->load_destination || !table->relation->has_user_triggers) &&
           (table->load_destination ||
            count_within_limits(operations, COPY_ROWS, COPY_BYTES) < operations.count);
}

/* Sorted rows are scattered over the input batch, and are then read a column at a time. */
static void load_rows_into_cpu_cache(const struct bound_table *table,
                                     struct operation_slice operations)
{
    enum { CACHE_LINE_SIZE = 64 };

    for (const struct row_operation *operation = operations.items;
         operation < operations.items + operations.count; operation++) {
        const struct span row = {(const char *)operation->values,
                                 table->schema->column_count * sizeof *operation->values};
        const struct span parts[] = {row, operation->change->line};

        for (size_t i = 0; operation->values && i < COUNT_OF(parts); i++)
            for (size_t offset = 0; offset < parts[i].len; offset += CACHE_LINE_SIZE)
                __builtin_prefetch(parts[i].data + offset);
    }
}

/* A foreign key is checked at the end of each statement, and each one would repeat a scan. */
static bool needs_one_statement(const struct bound_table *table, enum dml_kind kind)
{
    return table->has_triggers || (needs_table_scan(table) && kind != DML_INSERT);
}

static bool send_same_kind(struct bulk_dml *dml, struct operation_slice operations,
                           struct error *err)
{
    struct bound_table *table = dml->table;
    const char *destination = table->load_destination ? table->load_destination : table->name;
    enum dml_kind kind = get_dml_kind(operations.items);
    bool is_one_statement = needs_one_statement(table, kind);

    if (kind == DML_INSERT && is_worth_copying(table, operations))
        return encode_copy_rows(dml->connection->db, table, destination, operations, err);
    while (operations.count) {
        struct operation_slice chunk = {
            operations.items, is_one_statement
                                  ? operations.count
                                  : count_within_limits(operations, CHUNK_ROWS, CHUNK_BYTES)};

        load_rows_into_cpu_cache(table, chunk);
        if (kind == DML_INSERT)
            send_inserts(dml, destination, chunk);
        else if (kind == DML_DELETE)
            send_deletes(dml, chunk);
        else if (table->has_identity_always && !table->has_triggers &&
                 dml->write_mode == WRITE_SAFEST)
            send_reinserts(dml, chunk);
        else
            send_updates(dml, chunk);
        operations.items += chunk.count;
        operations.count -= chunk.count;
    }
    return true;
}

bool bulk_dml_send(struct bulk_dml *dml, struct operation_slice operations, struct error *err)
{
    for (size_t start = 0, end = 0; start < operations.count;) {
        enum dml_kind kind = get_dml_kind(&operations.items[start]);

        while (end < operations.count && get_dml_kind(&operations.items[end]) == kind)
            end++;

        struct operation_slice slice = {operations.items + start, end - start};

        if (!prefetcher_begin_slice(dml->prefetcher, dml->table, &slice,
                                    !needs_one_statement(dml->table, kind), err) ||
            !send_same_kind(dml, slice, err))
            return false;
        start += slice.count;
    }
    return true;
}

void bulk_dml_release(struct bulk_dml *dml)
{
    column_arrays_release(&dml->arrays);
    buf_release(&dml->sql);
    buf_release(&dml->where);
    buf_release(&dml->expressions);
}
