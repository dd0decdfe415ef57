/* Skipping superseded updates must not change the result, for seeded random changes. */
#include "apply/superseded_updates.h"

#include "check.h"
#include "random_rows.h"

enum { KEY_COUNT = 3, CHANGE_COUNT = 12, ROUND_COUNT = 20000 };

static const char DIGITS[] = "0123456789";

/* Indexed by key. A row whose key is absent does not exist. */
struct test_table {
    struct value rows[KEY_COUNT][COLUMN_COUNT];
};

struct test_batch {
    struct row_change changes[CHANGE_COUNT];
    struct value values[CHANGE_COUNT][COLUMN_COUNT];
    struct value old_values[CHANGE_COUNT][COLUMN_COUNT];
};

static struct value get_digit(size_t digit)
{
    return (struct value){&DIGITS[digit], 1, VALUE_NUMBER, false};
}

static struct value *get_row(struct test_table *table, const struct value *values)
{
    return table->rows[values[0].data - DIGITS];
}

static void apply_change(struct test_table *table, const struct row_change *change)
{
    struct value *old_row =
        get_row(table, change->old_values ? change->old_values : change->values);
    struct value row[COLUMN_COUNT];

    for (size_t i = 0; i < COLUMN_COUNT; i++)
        row[i] = change->values[i].kind == VALUE_ABSENT ? old_row[i] : change->values[i];
    memset(old_row, 0, sizeof row);
    if (change->op != 'd')
        memcpy(get_row(table, row), row, sizeof row);
}

/* Fills the change at `index` with one that `source` accepts, and applies it. */
static void generate_change(struct test_table *source, struct test_batch *batch, size_t index)
{
    struct row_change *change = &batch->changes[index];
    size_t key = get_random_below(KEY_COUNT);
    size_t new_key = get_random_below(KEY_COUNT);

    change->values = batch->values[index];
    change->op = 'c';
    if (source->rows[key][0].kind != VALUE_ABSENT)
        change->op = get_random_below(6) ? 'u' : 'd';
    if (change->op == 'u' && source->rows[new_key][0].kind == VALUE_ABSENT) {
        change->old_values = batch->old_values[index];
        change->old_values[0] = get_digit(key);
        key = new_key;
    }
    change->values[0] = get_digit(key);
    for (size_t i = 1; i < COLUMN_COUNT && change->op != 'd'; i++) {
        if (change->op == 'u' && get_random_below(2))
            change->is_partial = true;
        else
            change->values[i] = get_digit(get_random_below(10));
    }
    apply_change(source, change);
}

static bool has_same_rows(const struct test_table *a, const struct test_table *b)
{
    for (size_t key = 0; key < KEY_COUNT; key++)
        for (size_t i = 0; i < COLUMN_COUNT; i++)
            if (a->rows[key][i].data != b->rows[key][i].data)
                return false;
    return true;
}

/* Returns the number of superseded updates. */
static size_t run_random_batches(struct table_schema *schema, enum metadata_kind metadata_kind)
{
    struct test_table source = {0};
    struct test_table target = {0};
    size_t superseded_count = 0;

    for (int round = 0; round < ROUND_COUNT; round++) {
        struct test_batch batch = {0};
        struct target_table table = {
            .schema = schema,
            .policy = &(struct apply_policy){.metadata_kind = metadata_kind},
            .first_change = batch.changes,
        };

        for (size_t i = 0; i < CHANGE_COUNT; i++) {
            batch.changes[i].table = &table;
            batch.changes[i].next = i + 1 < CHANGE_COUNT ? &batch.changes[i + 1] : NULL;
            generate_change(&source, &batch, i);
        }
        mark_superseded_updates(&table);
        for (size_t i = 0; i < CHANGE_COUNT; i++) {
            superseded_count += batch.changes[i].is_superseded;
            if (!batch.changes[i].is_superseded)
                apply_change(&target, &batch.changes[i]);
        }
        CHECK(has_same_rows(&source, &target));
    }
    return superseded_count;
}

int main(void)
{
    struct table_schema *schema = create_test_schema(true);

    CHECK(run_random_batches(schema, METADATA_NONE) > ROUND_COUNT / 2);
    CHECK(run_random_batches(schema, METADATA_HISTORY) == 0);
    table_schema_unref(schema);
    return CHECK_STATUS();
}
