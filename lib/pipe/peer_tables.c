#include "pipe/peer_tables.h"

#include <stdlib.h>

struct peer_table_entry {
    size_t index;
    struct sink_table_list copy; /* of one table */
};

static struct peer_table_entry *append_entry(struct peer_tables *tables, uint32_t oid)
{
    struct peer_table_entry *entry = mem_alloc_zeroed(1, sizeof *entry);
    void **first_entry = map_put(&tables->entries_by_oid, MAP_KEY(oid));

    entry->index = tables->count++;
    tables->items =
        mem_grow(tables->items, &tables->item_capacity, tables->count, sizeof *tables->items);
    tables->entries = mem_grow(tables->entries, &tables->entry_capacity, tables->count,
                               sizeof(struct peer_table_entry *));
    tables->entries[entry->index] = entry;
    if (!*first_entry)
        *first_entry = entry;
    return entry;
}

static void set_entry(struct peer_tables *tables, struct peer_table_entry *entry,
                      const struct sink_table *table)
{
    sink_table_list_release(&entry->copy);
    entry->copy = sink_table_list_copy((struct sink_table_list){table, 1});
    tables->items[entry->index] = entry->copy.items[0];
}

void peer_tables_replace(struct peer_tables *tables, struct sink_table_list list)
{
    peer_tables_release(tables);
    for (size_t i = 0; i < list.count; i++)
        set_entry(tables, append_entry(tables, list.items[i].oid), &list.items[i]);
}

/* Returns true if `table` has its copy, and a sink that reports it has no request to repeat. */
static bool is_up_to_date(const struct sink_table *table)
{
    return table->is_copied && !table->is_stale && !table->stale_leaf_count;
}

/* Returns true if a report of `b` after `a`, which have the same oid, tells the producer nothing.
 */
static bool is_redundant_report(const struct sink_table *a, const struct sink_table *b)
{
    return is_up_to_date(a) && is_up_to_date(b) && a->membership == b->membership &&
           a->snapshot_lsn == b->snapshot_lsn && a->follows_drop == b->follows_drop &&
           nullable_text_equals(a->nspname, b->nspname) &&
           nullable_text_equals(a->relname, b->relname) && a->leaf_count == b->leaf_count &&
           (!a->leaf_count || memcmp(a->leaves, b->leaves, a->leaf_count * sizeof *a->leaves) == 0);
}

bool peer_tables_merge(struct peer_tables *tables, struct sink_table_list changed)
{
    bool has_changed = false;

    for (size_t i = 0; i < changed.count; i++) {
        const struct sink_table *table = &changed.items[i];
        struct peer_table_entry *entry = map_get(&tables->entries_by_oid, MAP_KEY(table->oid));

        if (entry && is_redundant_report(entry->copy.items, table))
            continue;
        set_entry(tables, entry ? entry : append_entry(tables, table->oid), table);
        has_changed = true;
    }
    return has_changed;
}

struct sink_table_list peer_tables_get_list(const struct peer_tables *tables)
{
    return (struct sink_table_list){tables->items, tables->count};
}

void peer_tables_release(struct peer_tables *tables)
{
    for (size_t i = 0; i < tables->count; i++) {
        sink_table_list_release(&tables->entries[i]->copy);
        free(tables->entries[i]);
    }
    free(tables->entries);
    free(tables->items);
    map_release(&tables->entries_by_oid);
    *tables = (struct peer_tables){0};
}
