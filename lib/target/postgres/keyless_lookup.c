/* Finds the rows of a table without a key by their text, in one scan for many operations. */
#include "target/postgres/keyless_lookup.h"

/* The result columns of the search. */
enum { FOUND_NUMBER, FOUND_TABLEOID, FOUND_CTID, FOUND_LEAF };

static bool is_compared(const struct keyless_lookup *lookup, const struct bound_column *column)
{
    return !column->is_skipped && lookup->searched.items->match[column->index].kind != VALUE_ABSENT;
}

/* Counts the distinct values of `column` in the first few searched rows. */
static size_t count_distinct_values(struct keyless_lookup *lookup,
                                    const struct bound_column *column)
{
    enum { SAMPLE_SIZE = 64 };

    map_clear(&lookup->sample);
    for (size_t i = 0; i < lookup->searched.count && i < SAMPLE_SIZE; i++)
        map_put(&lookup->sample, value_json(lookup->searched.items[i].match[column->index]));
    return lookup->sample.count;
}

/* Planning is slow with long lists, so many rows are prefiltered only by the most selective column.
 * Returns that column, or NULL for all columns. */
static const struct bound_column *choose_prefilter_column(struct keyless_lookup *lookup,
                                                          const struct bound_table *table)
{
    enum { MAX_ROWS_FOR_ALL_PREFILTERS = 64 };
    const struct bound_column *best = NULL;
    size_t best_count = 0;

    for (size_t i = 0;
         lookup->searched.count > MAX_ROWS_FOR_ALL_PREFILTERS && i < table->schema->column_count;
         i++) {
        size_t distinct_count =
            table->columns[i].can_prefilter && is_compared(lookup, &table->columns[i])
                ? count_distinct_values(lookup, &table->columns[i])
                : 0;

        if (distinct_count > best_count) {
            best_count = distinct_count;
            best = &table->columns[i];
        }
    }
    return best;
}

/* Adds a condition on `column` that excludes most other rows before their text is built. */
static void add_prefilter(struct keyless_lookup *lookup, struct bulk_dml *dml,
                          const struct bound_column *column)
{
    bool has_null = false;

    for (size_t i = 0; i < lookup->searched.count; i++)
        has_null |= !value_is_set(lookup->searched.items[i].match[column->index]);
    buf_printf(&dml->where, " AND (t.%s = ANY ($%zu::%s[])", column->name, dml->arrays.count,
               column->base);
    if (has_null)
        buf_printf(&dml->where, " OR t.%s IS NULL", column->name);
    buf_add_char(&dml->where, ')');
}

/* Text equality is exact, and every type has it. The k-th operation with some text gets the k-th
 * row that has it. The planner cannot turn a full join into a nested loop. */
static void build_search_query(struct keyless_lookup *lookup, struct bulk_dml *dml)
{
    const struct bound_table *table = dml->table;
    const struct bound_column *best = choose_prefilter_column(lookup, table);
    bool has_partition_key = row_operation_has_partition_key(table->schema, lookup->searched.items);
    const char *duplicate_number = has_partition_key ? "1" : "row_number() OVER (PARTITION BY r)";
    struct buf stored_columns = {0};

    column_arrays_reset(&dml->arrays, false);
    dml->sql.len = dml->where.len = dml->expressions.len = 0;
    for (const struct bound_column *column = table->columns; column < table->columns_end;
         column++) {
        if (!is_compared(lookup, column))
            continue;

        bool is_typed = column_arrays_add(
            &dml->arrays, column,
            (struct operation_slice){lookup->searched.items, lookup->searched.count},
            OPERATION_MATCH);
        if (is_typed && column->can_prefilter && (!best || column == best || column->leads_index))
            add_prefilter(lookup, dml, column);
        buf_printf(&dml->expressions, "%sm%zu::%s", dml->expressions.len ? ", " : "", column->index,
                   column->type);
        buf_printf(&stored_columns, "%st.%s", stored_columns.len ? ", " : "", column->name);
    }
    buf_printf(&dml->sql,
               "SELECT n, rel, tid%s FROM (SELECT *, %s AS k FROM"
               " (SELECT n, ROW(%s)::text COLLATE \"C\" AS r FROM ",
               has_partition_key ? ", (SELECT '.' || relname FROM pg_class WHERE oid = rel)" : "",
               duplicate_number, buf_get_text(&dml->expressions));
    if (dml->arrays.count)
        bulk_dml_add_subquery(dml, true);
    else
        buf_printf(&dml->sql, "generate_series(0, %zu) n", lookup->searched.count - 1);
    buf_printf(
        &dml->sql,
        ") x) s FULL JOIN (SELECT *, %s AS k FROM"
        " (SELECT t.tableoid AS rel, t.ctid AS tid, ROW(%s)::text COLLATE \"C\" AS r"
        " FROM %s%s t WHERE true%s) x) t USING (r, k) WHERE num_nulls(n, tid) = 0 ORDER BY n",
        duplicate_number, buf_get_text(&stored_columns), table->only, table->name,
        buf_get_text(&dml->where));
    buf_release(&stored_columns);
}

static const struct value *copy_location(struct keyless_lookup *lookup,
                                         const struct db_result *result, int row)
{
    struct value *location =
        arena_alloc(&lookup->locations, LOCATION_VALUE_COUNT * sizeof *location);

    for (int i = 0; i < LOCATION_VALUE_COUNT; i++) {
        struct span text = arena_copy(&lookup->locations,
                                      span_from_text(db_get_text(result, row, FOUND_TABLEOID + i)));

        /* Unlike a string, a number is sent without conversion. */
        location[i] = (struct value){text.data, (uint32_t)text.len, VALUE_NUMBER, false};
    }
    return location;
}

/* Returns true if the partition name of `change` ends with `dot_name`, which is ".relname". */
static bool is_in_partition(struct keyless_lookup *lookup, const struct row_change *change,
                            const char *dot_name)
{
    struct span leaf = value_text(change->partition, &lookup->scratch);
    size_t len = strlen(dot_name);

    return leaf.len > len && memcmp(leaf.data + leaf.len - len, dot_name, len) == 0;
}

/* Returns the result row from `first` up to `end` that `change` refers to, or -1 if there is none.
 */
static int choose_result_row(struct keyless_lookup *lookup, const struct row_change *change,
                             const struct db_result *result, int first, int end)
{
    int chosen = -1;
    int match_count = 0;

    if (end - first < 2)
        return first < end ? first : -1;
    for (int row = first; row < end; row++) {
        if (is_in_partition(lookup, change, db_get_text(result, row, FOUND_LEAF))) {
            chosen = row;
            match_count++;
        }
    }
    if (match_count != 1)
        change->table->resync_reason = RESYNC_AMBIGUOUS_PARTITION_KEY;
    return match_count == 1 ? chosen : first;
}

bool keyless_lookup_rewrite(struct keyless_lookup *lookup, struct bulk_dml *dml,
                            struct operation_slice input, struct row_operation_list *output,
                            struct error *err)
{
    struct target_table *engine_table = dml->table->engine_table;
    struct db_result *result = NULL;
    bool ok = true;
    int64_t operation_number = 0;
    int end = 0;

    arena_reset(&lookup->locations);
    lookup->searched.count = output->count = 0;
    for (size_t i = 0; i < input.count; i++)
        if (input.items[i].match)
            row_operation_list_append(&lookup->searched, input.items[i]);
    if (lookup->searched.count) {
        build_search_query(lookup, dml);
        ok = (result = bulk_dml_run_query(dml, true, err)) != NULL;
    }
    for (size_t i = 0; ok && i < input.count && !engine_table->resync_reason; i++) {
        struct row_operation operation = input.items[i];
        int first = end;

        while (operation.match && end < db_get_row_count(result) &&
               db_get_int(result, end, FOUND_NUMBER) == operation_number)
            end++;
        operation_number += operation.match != NULL;

        int row = choose_result_row(lookup, operation.change, result, first, end);
        operation.match = row < 0 ? NULL : copy_location(lookup, result, row);
        if (row < 0 && operation.is_partial)
            ok = row_change_handle_missing_row(operation.change, err);
        else if (operation.match || operation.values)
            row_operation_list_append(output, operation);
    }
    if (engine_table->resync_reason)
        output->count = 0;
    db_result_free(result);
    return ok;
}

void keyless_lookup_release(struct keyless_lookup *lookup)
{
    map_release(&lookup->sample);
    arena_release(&lookup->locations);
    buf_release(&lookup->scratch);
    row_operation_list_release(&lookup->searched);
}
