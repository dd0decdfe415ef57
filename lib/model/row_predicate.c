/* Builds and evaluates row predicates. */
#include "model/row_predicate.h"

#include <stdlib.h>

struct row_predicate *row_predicate_new(const struct table_schema *schema)
{
    struct row_predicate *predicate = mem_alloc_zeroed(1, sizeof *predicate);

    predicate->schema = table_schema_ref(schema);
    predicate->scratch = mem_alloc_zeroed(1, sizeof *predicate->scratch);
    predicate->root = arena_alloc(&predicate->arena, sizeof *predicate->root);
    *predicate->root = (struct predicate_node){.kind = PREDICATE_ALL};
    return predicate;
}

void row_predicate_free(struct row_predicate *predicate)
{
    if (!predicate)
        return;
    table_schema_unref(predicate->schema);
    arena_release(predicate->scratch);
    arena_release(&predicate->arena);
    free(predicate->scratch);
    free(predicate);
}

struct predicate_node *row_predicate_add_node(struct row_predicate *predicate,
                                              struct predicate_node *parent,
                                              enum predicate_kind kind)
{
    struct predicate_node *node = arena_alloc(&predicate->arena, sizeof *node);

    *node = (struct predicate_node){.kind = kind, .next = parent->first_operand};
    return parent->first_operand = node;
}

static int compare_lower_bounds(const void *a, const void *b)
{
    const struct bound_level *level = a;

    return partition_value_compare(level->values, ((const struct bound_level *)b)->values,
                                   level->key_count);
}

static int compare_list_values(const void *a, const void *b)
{
    return partition_value_compare(a, b, 1);
}

/* Sorts the ranges of `node`, and joins those that touch or overlap. */
static void merge_ranges(struct predicate_node *node, struct arena *arena)
{
    size_t key_count = node->levels[0].key_count;
    size_t bound_size = key_count * sizeof(struct partition_value);
    size_t merged_count = 1;

    qsort(node->levels, node->level_count, sizeof *node->levels, compare_lower_bounds);
    for (size_t i = 1; i < node->level_count; i++) {
        struct bound_level *last = &node->levels[merged_count - 1];
        const struct partition_value *values = node->levels[i].values;

        if (partition_value_compare(values, last->values + key_count, key_count) > 0) {
            node->levels[merged_count++] = node->levels[i];
        } else if (partition_value_compare(values + key_count, last->values + key_count,
                                           key_count) > 0) {
            struct partition_value *joined = arena_alloc(arena, 2 * bound_size);

            memcpy(joined, last->values, bound_size);
            memcpy(joined + key_count, values + key_count, bound_size);
            last->values = joined;
        }
    }
    node->level_count = merged_count;
}

static void merge_lists(struct predicate_node *node, struct arena *arena)
{
    size_t count = 0;

    for (size_t i = 0; i < node->level_count; i++)
        count += node->levels[i].value_count;

    struct partition_value *values = arena_alloc(arena, count * sizeof *values);

    count = 0;
    for (size_t i = 0; i < node->level_count; i++)
        for (size_t k = 0; k < node->levels[i].value_count; k++)
            values[count++] = node->levels[i].values[k];
    qsort(values, count, sizeof *values, compare_list_values);
    node->levels[0].values = values;
    node->levels[0].value_count = count;
    node->level_count = 1;
}

void row_predicate_add_levels(struct row_predicate *predicate, struct predicate_node *parent,
                              const struct bound_level *const *levels, size_t count)
{
    struct predicate_node *node =
        row_predicate_add_node(predicate, parent, count ? PREDICATE_LEVELS : PREDICATE_ANY);

    if (!count)
        return;
    node->levels = arena_alloc(&predicate->arena, count * sizeof *node->levels);
    node->level_count = count;
    for (size_t i = 0; i < count; i++)
        node->levels[i] = *levels[i];
    if (levels[0]->strategy == PARTITION_RANGE)
        merge_ranges(node, &predicate->arena);
    else if (levels[0]->strategy == PARTITION_LIST)
        merge_lists(node, &predicate->arena);
}

static int compare_key_with_range(const void *key, const void *item)
{
    const struct bound_level *range = item;
    size_t count = range->key_count;

    if (partition_value_compare(key, range->values, count) < 0)
        return -1;
    return partition_value_compare(key, range->values + count, count) >= 0;
}

static bool is_key_in_levels(const struct table_schema *schema, const struct predicate_node *node,
                             const struct partition_value *key)
{
    const struct bound_level *first = &node->levels[0];
    bool has_null = false;
    uint64_t hash = 0;

    if (first->strategy == PARTITION_LIST)
        return bsearch(key, first->values, first->value_count, sizeof *key, compare_list_values);
    for (size_t i = 0; i < first->key_count; i++)
        has_null |= key[i].kind == PARTITION_NULL;
    if (first->strategy == PARTITION_RANGE)
        return !has_null &&
               bsearch(key, node->levels, node->level_count, sizeof *first, compare_key_with_range);
    for (size_t i = 0; i < first->key_count; i++)
        hash = partition_value_combine_hash(
            hash, &key[i], partition_type_from_column(&schema->columns[first->key_indexes[i]]));
    for (size_t i = 0; i < node->level_count; i++)
        if (hash % (uint64_t)node->levels[i].modulus == (uint64_t)node->levels[i].remainder)
            return true;
    return false;
}

/* Sets *is_unknown if a value that it reads is absent or invalid. */
static bool evaluate_node(const struct row_predicate *predicate, const struct predicate_node *node,
                          const struct value *row, bool *is_unknown)
{
    if (node->kind != PREDICATE_LEVELS) {
        for (const struct predicate_node *operand = node->first_operand; operand;
             operand = operand->next)
            if (evaluate_node(predicate, operand, row, is_unknown) != (node->kind == PREDICATE_ALL))
                return node->kind == PREDICATE_ANY;
        return node->kind != PREDICATE_ANY;
    }

    const struct bound_level *level = &node->levels[0];
    struct partition_value *key = arena_alloc(predicate->scratch, level->key_count * sizeof *key);

    for (size_t i = 0; i < level->key_count; i++) {
        size_t index = level->key_indexes[i];

        *is_unknown |= !partition_value_from_json(&key[i], &predicate->schema->columns[index],
                                                  row[index], predicate->scratch);
    }
    return is_key_in_levels(predicate->schema, node, key);
}

bool row_predicate_matches(const struct row_predicate *predicate, const struct value *row)
{
    bool is_unknown = false;

    arena_reset(predicate->scratch);
    return evaluate_node(predicate, predicate->root, row, &is_unknown) && !is_unknown;
}

static bool node_uses_column(const struct predicate_node *node, size_t index)
{
    for (size_t i = 0; node->level_count && i < node->levels[0].key_count; i++)
        if (node->levels[0].key_indexes[i] == index)
            return true;
    for (const struct predicate_node *operand = node->first_operand; operand;
         operand = operand->next)
        if (node_uses_column(operand, index))
            return true;
    return false;
}

bool row_predicate_uses_column(const struct row_predicate *predicate, size_t index)
{
    return node_uses_column(predicate->root, index);
}
