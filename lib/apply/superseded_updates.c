#include "apply/superseded_updates.h"

#include "apply/compaction.h"

static bool is_update_in_place(const struct row_change *change)
{
    return change->op == 'u' && !change->old_values;
}

/* Returns true if `later` has a value for every column for which `earlier` has one. */
static bool has_columns_of(const struct row_change *later, const struct row_change *earlier)
{
    for (size_t i = 0; i < later->table->schema->column_count; i++)
        if (later->values[i].kind == VALUE_ABSENT && earlier->values[i].kind != VALUE_ABSENT)
            return false;
    return true;
}

void mark_superseded_updates(const struct target_table *table)
{
    const struct table_schema *schema = table->schema;
    bool may_skip = schema->key_count && table->policy->metadata_kind == METADATA_NONE &&
                    !table->policy->dead_letters;
    struct map last_updates = {0}; /* by key: the row's last change, if it can be superseded */
    struct buf scratch = {0};

    for (struct row_change *change = table->first_change; change; change = change->next) {
        bool is_candidate = change->is_partial && is_update_in_place(change);

        change->is_superseded = false;
        if (!may_skip || !change->values || !(is_candidate || last_updates.count))
            continue;
        if (change->old_values)
            *map_put(&last_updates, row_get_identity(schema, change->old_values, &scratch)) = NULL;

        void **entry = map_put(&last_updates, row_get_identity(schema, change->values, &scratch));
        struct row_change *previous = *entry;

        if (previous)
            previous->is_superseded =
                is_update_in_place(change) && has_columns_of(change, previous);
        *entry = is_candidate ? change : NULL;
    }
    map_release(&last_updates);
    buf_release(&scratch);
}
