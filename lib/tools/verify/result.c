#include "tools/verify/result.h"

#include <stdlib.h>

#include "base/units.h"

/* With more keys than this, a new snapshot of the table is the cheaper repair. */
enum { MAX_REPAIR_KEYS = 50000 };

const char *difference_kind_get_name(enum difference_kind kind)
{
    static const char *const NAMES[DIFFERENCE_KIND_COUNT] = {"missing", "extra", "different"};

    return NAMES[kind];
}

/* As in a change line, an integer is a number only in the range in which jq keeps it exact. */
bool identity_value_parse_number(const struct column *column, const char *text, int64_t *number)
{
    const int64_t max_exact = INT64_C(1) << 53;

    return text && checksum_query_is_integer_type(column->base_oid) &&
           parse_i64(span_from_text(text), number) && *number >= -max_exact && *number <= max_exact;
}

static struct text_list allocate_text_list(struct arena *arena, size_t capacity)
{
    return (struct text_list){arena_alloc(arena, (capacity + 1) * sizeof(char *)), 0};
}

static void list_difference(struct table_result *result, const struct row_difference *difference,
                            enum difference_kind kind, int64_t row_count)
{
    const struct table_schema *schema = result->schema;
    struct listed_difference listed = {
        kind, row_count,
        .identity = allocate_text_list(&result->arena, difference->identity.count)};

    for (size_t i = 0; i < difference->identity.count; i++) {
        const char *text = difference->identity.items[i];

        listed.identity.items[listed.identity.count++] =
            text ? arena_copy(&result->arena, (struct span){text, strlen(text) + 1}).data : NULL;
    }
    if (difference->column_differs)
        listed.column_names = allocate_text_list(&result->arena, schema->column_count);
    for (size_t i = 0; difference->column_differs && i < schema->column_count; i++)
        if (difference->column_differs[i])
            listed.column_names.items[listed.column_names.count++] = schema->columns[i].name;
    result->listed = mem_grow(result->listed, &result->listed_capacity, result->listed_count + 1,
                              sizeof *result->listed);
    result->listed[result->listed_count++] = listed;
}

/* A change by key cannot match a null, nor delete only one of two rows with the same key. */
static bool can_repair_by_key(const struct table_result *result,
                              const struct row_difference *difference)
{
    for (size_t i = 0; i < difference->identity.count; i++)
        if (!difference->identity.items[i])
            return false;
    return result->schema->key_count > 0 && difference->row_counts[SIDE_TARGET] <= 1 &&
           result->repair_keys.count < MAX_REPAIR_KEYS;
}

void table_result_add_difference(struct table_result *result,
                                 const struct row_difference *difference, int64_t limit)
{
    int64_t missing_count =
        difference->row_counts[SIDE_SOURCE] - difference->row_counts[SIDE_TARGET];
    enum difference_kind kind = missing_count > 0   ? ROW_MISSING
                                : missing_count < 0 ? ROW_EXTRA
                                                    : ROW_DIFFERENT;
    int64_t row_count = missing_count ? imaxabs(missing_count) : 1;

    result->difference_counts[kind] += row_count;
    if ((int64_t)result->listed_count < limit)
        list_difference(result, difference, kind, row_count);
    result->needs_snapshot |= !can_repair_by_key(result, difference);
    if (result->needs_snapshot)
        key_list_release(&result->repair_keys);
    else
        key_list_append(&result->repair_keys, difference->identity);
}

int64_t table_result_count_differences(const struct table_result *result)
{
    const int64_t *counts = result->difference_counts;

    return counts[ROW_MISSING] + counts[ROW_EXTRA] + counts[ROW_DIFFERENT] +
           (result->schema && result->problem);
}

const char *table_result_get_outcome(const struct table_result *result)
{
    if (!result->schema)
        return "unpublished";
    if (table_result_count_differences(result) > 0)
        return "differs";
    return result->is_target_behind ? "behind" : "equal";
}

void table_result_release(struct table_result *result)
{
    free(result->nspname);
    free(result->relname);
    table_schema_unref(result->schema);
    free(result->problem);
    free(result->listed);
    arena_release(&result->arena);
    key_list_release(&result->repair_keys);
    *result = (struct table_result){0};
}

void table_result_list_append(struct table_result_list *list, struct table_result *result)
{
    list->items = mem_grow(list->items, &list->capacity, list->count + 1, sizeof *list->items);
    list->items[list->count++] = *result;
    *result = (struct table_result){0};
}

void table_result_list_release(struct table_result_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        table_result_release(&list->items[i]);
    free(list->items);
    *list = (struct table_result_list){0};
}
