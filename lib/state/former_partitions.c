/* Records former and recent leaves in table states. */
#include "state/former_partitions.h"

#include <stdlib.h>

#include "model/partition_bound.h"
#include "state/stale_partitions.h"

lsn_t partitions_get_removal_lsn(const struct table_state *table, const struct leaf_record *leaf)
{
    return leaf->lsn ? leaf->lsn : table_schema_get_seen_at(table->schema);
}

bool partitions_is_same_leaf(const struct table_storage *old_leaf,
                             const struct table_storage *new_leaf)
{
    return old_leaf && new_leaf &&
           (nullable_text_equals(old_leaf->link, new_leaf->link) ||
            nullable_text_equals(old_leaf->bound, new_leaf->bound));
}

/* A snapshot spares the rows of a former leaf only if it can tell them by their bounds. */
static bool has_rows_on_target(const struct table_state *table, const struct leaf_record *leaf,
                               const struct leaf_bound *bound)
{
    return bound->is_evaluable || partitions_get_removal_lsn(table, leaf) > table->snapshot_lsn;
}

/*
 * Removes the former leaves whose changes the stream has passed, if a snapshot has removed their
 * rows or a later former leaf has the same bounds.
 */
static void expire_former_leaves(const struct ledger *ledger, struct table_state *table)
{
    struct leaf_list *former = &table->partitions.former;
    struct arena arena = {0};
    struct map paths = {0};

    for (size_t i = former->count; i-- > 0;) {
        struct leaf_record *leaf = &former->items[i];
        struct leaf_bound bound = leaf_bound_parse(leaf->bound, table->schema, &arena);
        void **same_path =
            bound.is_evaluable ? map_put(&paths, bound.levels[bound.level_count - 1].path) : NULL;

        leaf->lsn = partitions_get_removal_lsn(table, leaf);
        if (leaf->lsn <= ledger->position &&
            (!has_rows_on_target(table, leaf, &bound) || (same_path && *same_path)))
            leaf_list_remove(former, i);
        else if (same_path)
            *same_path = table;
    }
    map_release(&paths);
    arena_release(&arena);
}

static void record_removed_leaves(struct table_state *table, const struct table_schema *new_schema)
{
    const struct table_catalog *old_catalog = table_catalog_get_or_empty(table->schema->catalog);
    struct leaf_list *former = &table->partitions.former;

    for (size_t i = 0; i < old_catalog->storage_count; i++) {
        const struct table_storage *leaf = &old_catalog->storage[i];

        if (leaf->oid == table->schema->oid ||
            partitions_is_same_leaf(leaf,
                                    table_catalog_find_storage(new_schema->catalog, leaf->oid)))
            continue;

        char *name = table_storage_format_name(leaf);

        leaf_list_add(former, leaf->oid, name, leaf->bound, new_schema->catalog->seen_at);
        free(name);
    }
    for (size_t i = 0; i < former->count; i++) {
        char *old_bound = former->items[i].bound;

        /* Another table of the same name replaces all rows. */
        former->items[i].bound =
            table->schema->oid == new_schema->oid
                ? leaf_bound_rename_columns(old_bound, table->schema, new_schema)
                : NULL;
        free(old_bound);
    }
}

static bool has_default_partition(const struct table_catalog *catalog)
{
    for (size_t i = 0; i < catalog->storage_count; i++)
        if (catalog->storage[i].bound && strstr(catalog->storage[i].bound, " DEFAULT"))
            return true;
    return false;
}

static void record_added_leaves(struct ledger *ledger, struct table_state *table,
                                const struct table_catalog *catalog)
{
    struct leaf_list *recent = &table->partitions.recent;
    bool has_default = has_default_partition(catalog);

    for (size_t i = recent->count; i-- > 0;)
        if (recent->items[i].lsn <= ledger->position)
            leaf_list_remove(recent, i);
    for (size_t i = 0; i < catalog->storage_count; i++) {
        uint32_t oid = catalog->storage[i].oid;
        struct table_state *own_state = ledger_find_by_oid(ledger, oid);

        if (table_catalog_find_storage(table->schema->catalog, oid) || !catalog->storage[i].link)
            continue;
        if (has_default)
            leaf_list_add(recent, oid, NULL, NULL, catalog->seen_at);
        /* The target's copy of an attached table may become a partition, which its root empties. */
        if (own_state) {
            own_state->is_drop_applied = true;
            ledger_mark_dirty(ledger, own_state);
        }
    }
}

void partitions_record_changes(struct ledger *ledger, struct table_state *table,
                               const struct table_schema *new_schema)
{
    const struct table_catalog *catalog = new_schema->catalog;

    if (!catalog ||
        table_catalog_has_same_storage(table_catalog_get_or_empty(table->schema->catalog), catalog))
        return;
    expire_former_leaves(ledger, table);
    record_removed_leaves(table, new_schema);
    record_added_leaves(ledger, table, catalog);
    stale_partitions_follow_catalog(table, catalog);
}

/* Returns true if the relation `oid` is a leaf of `table`, or still was at `commit_lsn`. */
static bool has_leaf_at(const struct table_state *table, uint32_t oid, lsn_t commit_lsn)
{
    const struct leaf_list *former = &table->partitions.former;

    for (size_t i = 0; i < former->count; i++)
        if (former->items[i].oid == oid &&
            commit_lsn < partitions_get_removal_lsn(table, &former->items[i]))
            return true;
    return table_catalog_find_storage(table->schema->catalog, oid) != NULL;
}

struct table_state *partitions_find_root(const struct ledger *ledger,
                                         const struct table_schema *leaf)
{
    for (size_t i = 0; i < ledger->table_count; i++) {
        struct table_state *table = ledger->tables[i];

        if (table->oid && has_leaf_at(table, leaf->oid, leaf->transaction.commit_lsn))
            return table;
    }
    return NULL;
}

const uint32_t *partitions_list_oids(const struct ledger *ledger, const struct table_state *table,
                                     struct arena *arena, size_t *count)
{
    const struct table_catalog *catalog = table_catalog_get_or_empty(table->schema->catalog);
    uint32_t *oids = arena_alloc(arena, (catalog->storage_count + table->partitions.former.count) *
                                            sizeof *oids);

    *count = 0;
    for (size_t i = 0; i < catalog->storage_count; i++)
        if (catalog->storage[i].oid != table->oid)
            oids[(*count)++] = catalog->storage[i].oid;
    for (size_t i = 0; i < table->partitions.former.count; i++) {
        const struct leaf_record *leaf = &table->partitions.former.items[i];

        if (partitions_get_removal_lsn(table, leaf) > ledger->position &&
            !ledger_find_by_oid(ledger, leaf->oid) &&
            !table_catalog_find_storage(catalog, leaf->oid))
            oids[(*count)++] = leaf->oid;
    }
    return *count ? oids : NULL;
}

static struct leaf_bound parse_former_bound(struct former_bounds *former,
                                            const struct table_state *table, const char *text)
{
    char *renamed = leaf_bound_rename_columns(text, table->schema, former->schema);
    const char *copy =
        renamed ? arena_copy(&former->arena, (struct span){renamed, strlen(renamed) + 1}).data
                : NULL;

    free(renamed);
    return leaf_bound_parse(copy, former->schema, &former->arena);
}

void former_bounds_init(struct former_bounds *former, const struct table_state *table,
                        const struct table_schema *new_schema)
{
    const struct table_catalog *old_catalog = table_catalog_get_or_empty(table->schema->catalog);

    *former = (struct former_bounds){.schema = new_schema};
    for (size_t i = 0; i < table->partitions.former.count; i++) {
        const struct leaf_record *leaf = &table->partitions.former.items[i];
        struct leaf_bound bound = parse_former_bound(former, table, leaf->bound);

        if (has_rows_on_target(table, leaf, &bound))
            buf_add(&former->bounds, &bound, sizeof bound);
    }
    for (size_t i = 0; i < old_catalog->storage_count; i++) {
        const struct table_storage *leaf = &old_catalog->storage[i];

        if (partitions_is_same_leaf(leaf,
                                    table_catalog_find_storage(new_schema->catalog, leaf->oid)))
            continue;

        struct leaf_bound bound = parse_former_bound(former, table, leaf->bound);
        buf_add(&former->bounds, &bound, sizeof bound);
    }
}

bool former_bounds_overlap_leaf(struct former_bounds *former, const struct table_storage *leaf)
{
    const struct leaf_bound *bounds = (const void *)former->bounds.data;
    size_t count = former->bounds.len / sizeof *bounds;

    if (!count)
        return false;

    /* pgcdc-filter removes the bounds of a protected column, and then any two overlap. */
    struct leaf_bound bound = leaf_bound_parse(leaf->bound, former->schema, &former->arena);

    for (size_t i = 0; i < count; i++)
        if (leaf_bound_get_overlap(&bounds[i], &bound) == BOUNDS_OVERLAP)
            return true;
    return false;
}

void former_bounds_release(struct former_bounds *former)
{
    buf_release(&former->bounds);
    arena_release(&former->arena);
}
