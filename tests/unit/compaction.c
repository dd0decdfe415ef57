/* Compacted operations must have the same effect as the original ones, for seeded random input. */
#include "apply/compaction.h"

#include "check.h"
#include "random_rows.h"

enum {
    KEY_VALUE_COUNT = 6,
    MAX_OPERATIONS = 24,
    MAX_ROWS = 64,
    ROUND_COUNT = 20000,
};

/* An in-memory table. If it has a key, that is its first column. */
struct test_table {
    const struct table_schema *schema;
    struct value rows[MAX_ROWS][COLUMN_COUNT];
    size_t row_count;
};

/* Returns a digit below `limit`. Equal digits have equal `data` pointers. */
static struct value get_random_digit(size_t limit)
{
    return (struct value){&"0123456789"[get_random_below(limit)], 1, VALUE_NUMBER, false};
}

/* Returns the index of the first row that `match` finds, or table->row_count. */
static size_t find_row(const struct test_table *table, const struct value *match)
{
    size_t compared_count = table->schema->key_count ? 1 : COLUMN_COUNT;

    for (size_t row = 0; row < table->row_count; row++) {
        size_t equal_count = 0;

        while (equal_count < compared_count &&
               table->rows[row][equal_count].data == match[equal_count].data)
            equal_count++;
        if (equal_count == compared_count)
            return row;
    }
    return table->row_count;
}

/*
 * Applies `operation` to the row at index `row`. Returns false if an update finds no row, or if it
 * duplicates a key while the constraint is not deferred.
 */
static bool apply_operation(struct test_table *table, size_t row,
                            const struct row_operation *operation, bool is_key_deferred)
{
    size_t conflicting_row = operation->values && table->schema->key_count
                                 ? find_row(table, operation->values)
                                 : table->row_count;

    if (!operation->values && row < table->row_count)
        memmove(table->rows[row], table->rows[--table->row_count], sizeof table->rows[row]);
    if (!operation->values)
        return true;
    if ((operation->match && row == table->row_count) ||
        (conflicting_row < table->row_count && conflicting_row != row && !is_key_deferred))
        return false;
    table->row_count += row == table->row_count;
    for (size_t i = 0; i < COLUMN_COUNT; i++)
        if (operation->values[i].kind != VALUE_ABSENT)
            table->rows[row][i] = operation->values[i];
    return true;
}

/* Generates an operation. If `table` accepts it, appends it to `operations`. */
static void apply_random_operation(struct test_table *table, struct row_operation_list *operations,
                                   struct arena *arena)
{
    size_t row_size = sizeof table->rows[0];
    struct value *values = arena_alloc(arena, row_size);
    struct row_change *change = arena_alloc(arena, sizeof *change);
    bool has_key = table->schema->key_count > 0;
    size_t row = get_random_below(4) && table->row_count ? get_random_below(table->row_count)
                                                         : table->row_count;
    struct row_operation operation = {.values = values, .change = change};

    for (size_t i = 0; i < COLUMN_COUNT; i++)
        values[i] = get_random_digit(has_key ? KEY_VALUE_COUNT : 2);
    if (row < table->row_count) {
        operation.match = memcpy(arena_alloc(arena, row_size), table->rows[row], row_size);
        operation.values = get_random_below(4) ? values : NULL;
        values[0] = get_random_below(2) ? operation.match[0] : values[0];
        operation.changes_key =
            operation.values && (!has_key || values[0].data != operation.match[0].data);
        operation.is_partial = operation.values && has_key && get_random_below(2);
        if (operation.is_partial)
            values[1 + get_random_below(2)] = (struct value){0};
    }
    *change = (struct row_change){.op = !operation.match ? 'c' : operation.values ? 'u' : 'd'};
    if (apply_operation(table, row, &operation, false))
        row_operation_list_append(operations, operation);
}

/* Applies `operations` as SQL statements would: each finds all its rows before it changes any. */
static bool apply_compacted_operations(struct test_table *table,
                                       const struct row_operation_list *operations)
{
    const struct row_operation *operation = operations->items;
    size_t remaining = operations->count;
    struct test_table unmatched;
    bool ok = true;

    for (; remaining && !operation->values; operation++, remaining--)
        apply_operation(table, find_row(table, operation->match), operation, false);
    for (unmatched = *table; ok && remaining && operation->match; operation++, remaining--) {
        size_t row = find_row(&unmatched, operation->match);

        ok = apply_operation(table, row, operation, true);
        unmatched.rows[row][0].data = NULL;
    }
    for (; ok && remaining; operation++, remaining--)
        ok = !operation->match && apply_operation(table, table->row_count, operation, false);
    return ok;
}

static int compare_rows(const void *left, const void *right)
{
    const struct value *a = left;
    const struct value *b = right;
    int order = 0;

    for (size_t i = 0; !order && i < COLUMN_COUNT; i++)
        order = *a[i].data - *b[i].data;
    return order;
}

static bool has_same_rows(struct test_table *a, struct test_table *b)
{
    qsort(a->rows, a->row_count, sizeof a->rows[0], compare_rows);
    qsort(b->rows, b->row_count, sizeof b->rows[0], compare_rows);
    for (size_t row = 0; a->row_count == b->row_count && row < a->row_count; row++)
        if (compare_rows(a->rows[row], b->rows[row]))
            return false;
    return a->row_count == b->row_count;
}

static void test_random_operations(bool has_key)
{
    struct table_schema *schema = create_test_schema(has_key);
    struct test_table source = {.schema = schema};
    struct row_operation_list operations = {0};
    struct row_operation_list compacted = {0};
    struct arena arena = {0};
    struct compactor compactor = {0};

    for (int round = 0; round < ROUND_COUNT; round++) {
        if (source.row_count >= MAX_ROWS - MAX_OPERATIONS)
            source.row_count = 0;

        struct test_table target = source;
        arena_reset(&arena);
        operations.count = 0;
        for (size_t remaining = get_random_below(MAX_OPERATIONS); remaining; remaining--)
            apply_random_operation(&source, &operations, &arena);
        compactor.sorts_by_key = get_random_below(2);
        CHECK(compactor_compact(&compactor, schema, &operations, &compacted));
        CHECK(apply_compacted_operations(&target, &compacted) && has_same_rows(&source, &target));
    }
    compactor_release(&compactor);
    arena_release(&arena);
    row_operation_list_release(&compacted);
    row_operation_list_release(&operations);
    table_schema_unref(schema);
}

int main(void)
{
    test_random_operations(true);
    test_random_operations(false);
    return CHECK_STATUS();
}
