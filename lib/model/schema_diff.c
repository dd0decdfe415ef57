/* Matches the columns of two schemas with each other, and with those of a target's table. */
#include "model/schema_diff.h"

#include <stdlib.h>

#include "base/invariant.h"

int schema_diff_find_old_column(const struct table_schema *old_schema,
                                const struct table_schema *new_schema, size_t new_index)
{
    const struct column *column = &new_schema->columns[new_index];

    for (size_t i = 0; i < old_schema->column_count; i++) {
        const struct column *old = &old_schema->columns[i];
        bool has_numbers = old_schema->oid == new_schema->oid && old->number && column->number;

        if (has_numbers ? old->number == column->number
                        : span_equal(old->name_span, column->name_span))
            return (int)i;
    }
    return -1;
}

bool schema_diff_has_same_key(const struct table_schema *old_schema,
                              const struct table_schema *new_schema)
{
    for (size_t i = 0; i < new_schema->key_count; i++) {
        int old_index = schema_diff_find_old_column(old_schema, new_schema, new_schema->key[i]);

        if (old_index < 0 || !old_schema->columns[old_index].in_key)
            return false;
    }
    return old_schema->key_count == new_schema->key_count;
}

static struct column_diff compare_column(const struct schema_diff *diff, size_t new_index)
{
    const struct column *column = &diff->new_schema->columns[new_index];
    int old_index = diff->old_schema
                        ? schema_diff_find_old_column(diff->old_schema, diff->new_schema, new_index)
                        : -1;

    if (old_index < 0)
        return (struct column_diff){.old_index = -1};

    const struct column *old = &diff->old_schema->columns[old_index];

    return (struct column_diff){
        .old_index = old_index,
        .old_column = old,
        .is_renamed = !span_equal(old->name_span, column->name_span),
        .is_retyped = strcmp(old->type, column->type) != 0 ||
                      strcmp(old->base, column->base) != 0 || old->typmod != column->typmod,
    };
}

void schema_diff_init(struct schema_diff *diff, const struct table_schema *old_schema,
                      const struct table_schema *new_schema)
{
    size_t old_count = old_schema ? old_schema->column_count : 0;

    *diff = (struct schema_diff){
        .old_schema = old_schema,
        .new_schema = new_schema,
        .columns = mem_alloc_zeroed(new_schema->column_count, sizeof *diff->columns),
        .new_indexes = mem_alloc_zeroed(old_count, sizeof *diff->new_indexes),
        .is_key_changed = old_schema && !schema_diff_has_same_key(old_schema, new_schema),
    };
    for (size_t i = 0; i < old_count; i++)
        diff->new_indexes[i] = -1;
    for (size_t i = 0; i < new_schema->column_count; i++) {
        struct column_diff column = diff->columns[i] = compare_column(diff, i);

        if (column.old_column)
            diff->new_indexes[column.old_index] = (int)i;
        diff->added_count += !column.old_column;
        diff->renamed_count += column.is_renamed;
        diff->retyped_count += column.is_retyped;
    }
    for (size_t i = 0; i < old_count; i++)
        diff->dropped_count += diff->new_indexes[i] < 0;
    for (size_t i = 0; old_schema && !diff->is_key_changed && i < new_schema->key_count; i++)
        diff->is_key_reordered |=
            diff->columns[new_schema->key[i]].old_index != (int)old_schema->key[i];
}

void schema_diff_release(struct schema_diff *diff)
{
    free(diff->columns);
    free(diff->new_indexes);
    *diff = (struct schema_diff){0};
}

/* Gives each surviving old column's target column to its successor, and marks the dropped ones. */
static void match_old_columns(const struct schema_diff *diff,
                              const struct target_column_lookup *lookup,
                              struct target_column_match *match, bool *is_matched)
{
    const struct table_schema *old_schema = diff->old_schema;

    for (size_t i = 0; i < old_schema->column_count; i++) {
        int named = lookup->find_by_name(lookup->context, old_schema->columns[i].name);
        int target = lookup->find_old_column ? lookup->find_old_column(lookup->context, i) : named;

        ASSERT(target < (int)lookup->column_count);
        if (target >= 0 && is_matched[target])
            continue;
        if (diff->new_indexes[i] >= 0)
            match->target_indexes[diff->new_indexes[i]] = target;
        if (target < 0)
            continue;
        is_matched[target] = diff->new_indexes[i] >= 0;
        /* A dropped column that a user has renamed on the target is no longer ours to drop. */
        match->is_dropped[target] = !is_matched[target] && target == named;
    }
}

void schema_diff_match_target(const struct schema_diff *diff,
                              const struct target_column_lookup *lookup,
                              struct target_column_match *match)
{
    const struct table_schema *schema = diff->new_schema;
    bool *is_matched = mem_alloc_zeroed(lookup->column_count, sizeof *is_matched);

    match->target_indexes = mem_alloc_zeroed(schema->column_count, sizeof *match->target_indexes);
    match->is_dropped = mem_alloc_zeroed(lookup->column_count, sizeof *match->is_dropped);
    for (size_t i = 0; i < schema->column_count; i++)
        match->target_indexes[i] = TARGET_COLUMN_MISSING;
    if (diff->old_schema && !lookup->ignores_old_schema)
        match_old_columns(diff, lookup, match, is_matched);
    for (size_t i = 0; i < schema->column_count; i++) {
        if (match->target_indexes[i] != TARGET_COLUMN_MISSING)
            continue;

        int target = lookup->find_by_name(lookup->context, schema->columns[i].name);

        if (target < 0 || is_matched[target] ||
            (match->is_dropped[target] && !lookup->reuses_dropped))
            continue;
        match->target_indexes[i] = target;
        match->is_dropped[target] = false;
        is_matched[target] = true;
    }
    free(is_matched);
}

void target_column_match_release(struct target_column_match *match)
{
    free(match->target_indexes);
    free(match->is_dropped);
    *match = (struct target_column_match){0};
}
