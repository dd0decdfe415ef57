/* Reorders the values of a change, and fills in the columns that were added after it. */
#include "apply/row_projection.h"

#include "apply/values.h"
#include "model/schema_diff.h"
#include "state/schema_evolution.h"

static bool has_same_row_layout(const struct table_schema *a, const struct table_schema *b)
{
    for (size_t i = 0; i < a->column_count && i < b->column_count; i++)
        if (!span_equal(a->columns[i].name_span, b->columns[i].name_span) ||
            a->columns[i].in_key != b->columns[i].in_key)
            return false;
    return a->column_count == b->column_count;
}

int *row_projection_plan(const struct table_schema *input_schema,
                         const struct table_schema *target_schema)
{
    if (has_same_row_layout(input_schema, target_schema))
        return NULL;

    struct table_schema *resolved = table_schema_is_resolved(input_schema)
                                        ? table_schema_ref(input_schema)
                                        : schema_evolution_resolve(input_schema);
    int *projection = mem_alloc_zeroed(target_schema->column_count, sizeof *projection);

    for (size_t i = 0; i < target_schema->column_count; i++)
        projection[i] = schema_diff_find_old_column(resolved, target_schema, i);
    table_schema_unref(resolved);
    return projection;
}

/* Returns the value, in `arena`, that `column` has in rows that are older than the column. */
static struct value copy_missing_value(const struct table_schema *schema,
                                       const struct column *column, struct arena *arena)
{
    struct buf json = {0};
    struct value value = column_get_missing_value(schema, column, &json);

    value.data = arena_copy(arena, value_json(value)).data;
    buf_release(&json);
    return value;
}

/* Returns `row` with the columns of `schema`, or NULL if `row` is NULL. */
static struct value *project_row(const struct value *row, const struct table_schema *schema,
                                 const int *projection, struct arena *arena)
{
    if (!row)
        return NULL;

    struct value *values = arena_alloc(arena, schema->column_count * sizeof *values);
    for (size_t i = 0; i < schema->column_count; i++)
        values[i] = projection[i] >= 0 ? row[projection[i]]
                                       : copy_missing_value(schema, &schema->columns[i], arena);
    return values;
}

static bool has_key_values(const struct table_schema *schema, const struct value *values)
{
    for (size_t k = 0; k < schema->key_count; k++)
        if (!value_is_set(values[schema->key[k]]))
            return false;
    return true;
}

static bool has_equal_key_values(const struct table_schema *schema, const struct value *a,
                                 const struct value *b)
{
    for (size_t k = 0; k < schema->key_count; k++)
        if (!span_equal(value_json(a[schema->key[k]]), value_json(b[schema->key[k]])))
            return false;
    return true;
}

struct row_change *row_projection_apply(const struct bound_change *bound,
                                        const struct table_schema *target_schema,
                                        const int *projection, struct arena *arena)
{
    const struct table_schema *input_schema = bound->input_schema->schema;
    const struct value *old_values = bound->change.old_values;
    struct row_change *change = arena_alloc(arena, sizeof *change);

    *change = bound->change;
    if (!change->values)
        return change;
    if (!target_schema->key_count || (change->op == 'u' && bound->old_row))
        old_values = bound->old_row;
    else if (!input_schema->key_count)
        old_values = NULL;
    change->values = project_row(change->values, target_schema, projection, arena);
    change->old_values = project_row(old_values, target_schema, projection, arena);
    if (!target_schema->key_count)
        return change->old_values || change->op == 'c' || change->op == 'r' ? change : NULL;
    if (!has_key_values(target_schema, change->values) ||
        (change->old_values && !has_key_values(target_schema, change->old_values)))
        return NULL;
    if (change->old_values &&
        has_equal_key_values(target_schema, change->old_values, change->values))
        change->old_values = NULL;
    return change;
}
