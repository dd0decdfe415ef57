/* Maintains the leaves of a staged copy, and decides when it must be abandoned. */
#include "state/partition_copy.h"

#include <stdlib.h>

#include "state/stale_partitions.h"

void partition_copy_add_leaf(struct table_state *table, const struct table_storage *leaf)
{
    char *name = table_storage_format_name(leaf);

    leaf_list_add(&table->copy.leaves, leaf->oid, name, leaf->bound, LSN_NONE);
    free(name);
}

/* Marks the copy's leaves stale that `schema` has, and releases the copy. */
static void abandon_copy(struct ledger *ledger, struct table_state *table,
                         const struct table_schema *schema, const char *reason)
{
    const struct table_catalog *catalog = table_catalog_get_or_empty(schema->catalog);

    for (size_t i = 0; i < table->copy.leaves.count; i++) {
        const struct table_storage *leaf =
            table_catalog_find_storage(catalog, table->copy.leaves.items[i].oid);

        if (leaf && !stale_partitions_mark_leaf(ledger, table, schema, leaf, reason))
            ledger_mark_stale(ledger, table, reason);
    }
    table_copy_release(&table->copy);
    ledger_mark_dirty(ledger, table);
}

void partition_copy_abandon(struct ledger *ledger, struct table_state *table, const char *reason)
{
    if (table->copy.leaves.count)
        abandon_copy(ledger, table, table->schema, reason);
}

void partition_copy_check_schema(struct ledger *ledger, struct table_state *table,
                                 const struct table_schema *resolved)
{
    const struct table_catalog *catalog = table_catalog_get_or_empty(resolved->catalog);
    struct leaf_list *leaves = &table->copy.leaves;

    if (!leaves->count)
        return;

    bool is_valid = table_copy_fits_schema(table, resolved);

    /* The bound of a default partition changes with those of its siblings. */
    for (size_t i = 0; is_valid && i < leaves->count; i++) {
        struct leaf_record *staged = &leaves->items[i];
        const struct table_storage *leaf = table_catalog_find_storage(catalog, staged->oid);

        is_valid = leaf && nullable_text_equals(leaf->bound, staged->bound);
        if (is_valid) {
            free(staged->name);
            staged->name = table_storage_format_name(leaf);
        }
    }
    if (!is_valid)
        abandon_copy(ledger, table, resolved, "was altered during the copy of a partition");
}

void partition_copy_check_snapshot(struct ledger *ledger, struct table_state *table,
                                   const struct snapshot_event *snapshot)
{
    /* If a complete copy were abandoned for another, two partitions could alternate forever. */
    bool is_extensible = table->copy.phase == COPY_FINISHING;

    for (size_t i = 0; i < snapshot->leaf_count; i++)
        is_extensible &= !leaf_list_find(&table->copy.leaves, snapshot->leaves[i]);
    if (snapshot->is_chunked && !is_extensible)
        partition_copy_abandon(ledger, table, "had the copy of a partition interrupted");
}
