/* Finds the catalog differences that show that a publication may have omitted changes. */
#include "state/publication_continuity.h"

#include <stdlib.h>

#include "state/former_partitions.h"
#include "state/stale_partitions.h"

/*
 * Every ALTER PUBLICATION that is not about tables writes a new row version. Options that were
 * changed and restored need two of them, in addition to one for a new owner.
 */
static bool has_possible_option_change(const struct publication_version *old_version,
                                       const struct publication_version *new_version)
{
    if (!old_version || !new_version || old_version->oid != new_version->oid ||
        old_version->stamp == new_version->stamp)
        return false;

    int64_t harmless_update_count = old_version->owner == new_version->owner ? 1 : 2;
    bool has_update_bound = old_version->item && new_version->item > old_version->item;

    return !nullable_text_equals(old_version->options, new_version->options) || !has_update_bound ||
           new_version->dead_items > harmless_update_count;
}

/*
 * Marks the leaf `leaf_oid` of `schema` stale, and returns NULL; or returns why the whole table
 * needs a copy. `predicate` says what happened to the leaf, which may be the table itself.
 */
static char *report_leaf(struct ledger *ledger, struct table_state *table,
                         const struct table_schema *schema, uint32_t leaf_oid,
                         const char *leaf_name, const char *predicate)
{
    if (leaf_oid == table->oid || !leaf_name)
        return mem_copy_text(predicate);

    const struct table_storage *leaf = table_catalog_find_storage(schema->catalog, leaf_oid);
    char *reason = mem_format("has partition \"%s\", which %s", leaf_name, predicate);

    if (!leaf || !stale_partitions_mark_leaf(ledger, table, schema, leaf, reason))
        return reason;
    free(reason);
    return NULL;
}

static const char *describe_rewrite(bool is_via_root)
{
    return is_via_root ? "was rewritten or truncated, and publish_via_partition_root sends no "
                         "TRUNCATE for a partition"
                       : "was rewritten, and may have been unlogged for a time";
}

/*
 * Returns true if `leaf` has a new file, and nothing proves that no change was lost with the old
 * one. `old_leaf` is NULL for a new leaf, whose first relfilenode equals its oid.
 */
static bool is_rewrite_unproven(const struct table_storage *old_leaf,
                                const struct table_storage *leaf)
{
    if (!leaf->is_implicit || leaf->file == (old_leaf ? old_leaf->file : leaf->oid))
        return false;
    if (!old_leaf || leaf->is_via_root)
        return true;

    /* SET UNLOGGED replaces both of these, and a TRUNCATE makes earlier changes irrelevant. */
    bool has_same_toast = old_leaf->toast && old_leaf->toast == leaf->toast;
    bool has_same_sequence_file =
        old_leaf->sequence_file && old_leaf->sequence_file == leaf->sequence_file;

    return !has_same_toast && !has_same_sequence_file && !leaf->is_truncated;
}

/* Returns why `leaf` may have missed changes, as the predicate of a sentence; or NULL. */
static const char *check_leaf(struct ledger *ledger, struct table_state *table,
                              struct former_bounds *former, const struct table_storage *leaf)
{
    const struct table_catalog *catalog = former->schema->catalog;
    const struct table_catalog *old_catalog = table->schema->catalog;
    const struct table_storage *old_leaf = table_catalog_find_storage(old_catalog, leaf->oid);

    if ((!old_leaf || !nullable_text_equals(old_leaf->link, leaf->link)) && !leaf->is_fresh &&
        ledger->leaf_policy != LEAF_POLICY_LOG)
        return "was attached with rows in it";
    if (!old_leaf && former_bounds_overlap_leaf(former, leaf))
        return "takes the place of rows that left the publication";
    if (old_leaf && leaf->is_attached && !nullable_text_equals(old_leaf->link, leaf->link))
        return "was detached or unpublished for a time";
    /* A catalog from pgcdc 1.0.0 has neither `publication` nor `scope`. */
    if (old_leaf && old_catalog->publication && catalog->publication &&
        !nullable_text_equals(old_leaf->scope, leaf->scope))
        return "changed its schema or its row filter";
    if (!is_rewrite_unproven(old_leaf, leaf))
        return NULL;
    if (!leaf->xid)
        return describe_rewrite(leaf->is_via_root);
    table_state_expect_truncate(table, leaf);
    ledger_mark_dirty(ledger, table);
    return NULL;
}

static char *compare_catalogs(struct ledger *ledger, struct table_state *table,
                              const struct table_schema *schema)
{
    const struct table_catalog *old_catalog = table->schema->catalog;
    const struct table_catalog *catalog = table_catalog_get_or_empty(schema->catalog);
    struct former_bounds former;
    char *reason = NULL;

    if (has_possible_option_change(old_catalog->publication, catalog->publication))
        return mem_copy_text("may have missed changes while the publication had other options");
    if (table_catalog_has_same_storage(old_catalog, catalog))
        return NULL;
    former_bounds_init(&former, table, schema);
    for (size_t i = 0; !reason && i < catalog->storage_count; i++) {
        const struct table_storage *leaf = &catalog->storage[i];
        const char *predicate = check_leaf(ledger, table, &former, leaf);

        if (predicate)
            reason = report_leaf(ledger, table, schema, leaf->oid, leaf->relname, predicate);
    }
    former_bounds_release(&former);
    return reason;
}

char *continuity_find_gap(struct ledger *ledger, struct table_state *table,
                          const struct table_schema *schema)
{
    bool is_newer = table->schema->catalog &&
                    table_schema_get_seen_at(schema) >= table_schema_get_seen_at(table->schema);
    char *reason = is_newer ? compare_catalogs(ledger, table, schema) : NULL;

    if (schema->transaction.has_truncate &&
        table_state_confirm_truncate(table, schema->transaction.xid))
        ledger_mark_dirty(ledger, table);
    /* Once the stream has passed this catalog, an expected TRUNCATE can no longer arrive. */
    while (!reason && is_newer && !schema->transaction.xid && table->expected_truncate_count) {
        const struct expected_truncate *missing = &table->expected_truncates[0];

        reason = report_leaf(ledger, table, schema, missing->oid, missing->relname,
                             describe_rewrite(missing->is_via_root));
        if (!reason) {
            table_state_remove_expected_truncate(table, 0);
            ledger_mark_dirty(ledger, table);
        }
    }
    return reason;
}
