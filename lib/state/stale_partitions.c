/* Maintains the list of a table's stale leaves. */
#include "state/stale_partitions.h"

#include <stdlib.h>

#include "state/partition_scope.h"

/* Each change of the table is compared with all stale leaves. */
enum { MAX_STALE_LEAVES = 256 };

bool stale_partitions_mark_leaf(struct ledger *ledger, struct table_state *table,
                                const struct table_schema *schema, const struct table_storage *leaf,
                                const char *reason)
{
    struct table_partitions *partitions = &table->partitions;

    if (leaf_list_find(&partitions->stale, leaf->oid))
        return true;
    if (ledger->leaf_policy != LEAF_POLICY_COPY_LEAF || !table->copied_lsn ||
        partitions->stale.count == MAX_STALE_LEAVES ||
        !partition_scope_is_evaluable(table, schema, leaf))
        return false;

    char *name = table_storage_format_name(leaf);

    leaf_list_add(&partitions->stale, leaf->oid, name, NULL, LSN_NONE);
    free(name);
    if (!partitions->stale_reason)
        partitions->stale_reason = mem_copy_text(reason);
    ledger_mark_dirty(ledger, table);
    return true;
}

void stale_partitions_escalate(struct ledger *ledger, struct table_state *table)
{
    if (table->partitions.stale_reason)
        ledger_mark_stale(ledger, table, table->partitions.stale_reason);
}

bool stale_partitions_has_name(const struct table_state *table, struct value partition)
{
    return leaf_list_has_name(&table->partitions.stale, partition);
}

static void remove_stale_leaf(struct table_partitions *partitions, size_t index)
{
    leaf_list_remove(&partitions->stale, index);
    if (!partitions->stale.count) {
        free(partitions->stale_reason);
        partitions->stale_reason = NULL;
    }
}

void stale_partitions_follow_catalog(struct table_state *table, const struct table_catalog *catalog)
{
    for (size_t i = table->partitions.stale.count; i-- > 0;) {
        struct leaf_record *stale = &table->partitions.stale.items[i];
        const struct table_storage *leaf = table_catalog_find_storage(catalog, stale->oid);

        if (leaf) {
            free(stale->name);
            stale->name = table_storage_format_name(leaf);
        } else {
            remove_stale_leaf(&table->partitions, i);
        }
    }
}

void stale_partitions_process_snapshot(struct table_state *table,
                                       const struct snapshot_event *snapshot)
{
    for (size_t i = table->partitions.stale.count; i-- > 0;) {
        bool is_copied = !snapshot_event_is_partial(snapshot);

        for (size_t k = 0; k < snapshot->leaf_count; k++)
            is_copied |= snapshot->leaves[k] == table->partitions.stale.items[i].oid;
        if (is_copied)
            remove_stale_leaf(&table->partitions, i);
    }
}

void stale_partitions_report(const struct table_state *table, struct sink_table *entry,
                             struct arena *arena)
{
    const struct leaf_list *stale = &table->partitions.stale;

    if (entry->is_stale || !stale->count)
        return;

    uint32_t *oids = arena_alloc(arena, stale->count * sizeof *oids);

    for (size_t i = 0; i < stale->count; i++)
        oids[i] = stale->items[i].oid;
    entry->stale_leaves = oids;
    entry->stale_leaf_count = stale->count;
    entry->stale_reason = table->partitions.stale_reason;
}
