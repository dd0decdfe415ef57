/* Applies schema events, changes, listings, checkpoints and snapshots to table states. */
#include "state/table_state_machine.h"

#include <stdlib.h>

#include "model/schema_diff.h"
#include "state/former_partitions.h"
#include "state/partition_copy.h"
#include "state/publication_continuity.h"
#include "state/schema_evolution.h"
#include "state/stale_partitions.h"

static const char REASON_REPLACED[] = "was replaced by another table of that name";
static const char REASON_ALTERED_LEAF[] = "was altered before one of its partitions was dropped";
static const char REASON_ABSENT[] = "was left out of the stream for a time";

/* Marks `table` stale, and returns the action for its changes. */
static enum change_action mark_stale(struct ledger *ledger, struct table_state *table,
                                     const char *reason)
{
    ledger_mark_stale(ledger, table, reason);
    return CHANGE_SKIP_STALE;
}

static void clear_stale_reason(struct table_state *table)
{
    free(table->stale_reason);
    table->stale_reason = NULL;
}

/* Sets `flag`, a stored member of `table`, and marks the table dirty if that changes it. */
static void set_flag(struct ledger *ledger, struct table_state *table, bool *flag, bool value)
{
    if (*flag != value) {
        *flag = value;
        ledger_mark_dirty(ledger, table);
    }
}

/* Calls ledger_set_schema(), after recording the leaves that `resolved` no longer has. */
static struct table_state *set_schema_and_leaves(struct ledger *ledger, struct table_state *table,
                                                 struct table_schema *resolved)
{
    if (table) {
        partition_copy_check_schema(ledger, table, resolved);
        partitions_record_changes(ledger, table, resolved);
    }
    return ledger_set_schema(ledger, table, resolved);
}

/* Returns true if a column of `resolved` has the name that another column has in `stored`. */
static bool has_reused_column_name(const struct table_schema *stored,
                                   const struct table_schema *resolved)
{
    for (size_t i = 0; i < resolved->column_count; i++) {
        int same_name_index = table_schema_find_column(stored, resolved->columns[i].name_span);

        if (same_name_index >= 0 &&
            same_name_index != schema_diff_find_old_column(stored, resolved, i))
            return true;
    }
    return false;
}

/* Migrates `table` to `schema`, which has a catalog, or marks it stale. */
static enum change_action classify_published_change(struct ledger *ledger,
                                                    struct table_state *table,
                                                    const struct table_schema *schema)
{
    struct table_state *name_owner = ledger_find_by_label(ledger, schema->label);
    char *reason;

    if (name_owner && name_owner != table)
        return mark_stale(ledger, table, "was renamed to a name that another table had");
    if (table->is_unpublished && table_schema_get_seen_at(schema) > table->unpublished_lsn)
        return mark_stale(ledger, table, REASON_ABSENT);

    struct table_schema *resolved = schema_evolution_advance(table->schema, schema, &reason);
    if (resolved && table->is_matched_by_name && has_reused_column_name(table->schema, resolved))
        reason = mem_copy_text(REASON_ALTERED_LEAF);
    else if (resolved && schema->transaction.has_renamed_label &&
             schema->transaction.commit_lsn >= table->copied_lsn)
        reason = mem_copy_text("has changes with an enum label that was renamed since");
    else if (resolved && table_copy_conflicts_with_schema(table, resolved))
        reason = mem_copy_text("was altered during its copy");
    else if (resolved)
        reason = continuity_find_gap(ledger, table, schema);
    if (reason) {
        ledger_mark_stale(ledger, table, reason);
        table_schema_unref(resolved);
        free(reason);
        return CHANGE_SKIP_STALE;
    }
    if (!schema->transaction.xid)
        set_flag(ledger, table, &table->is_matched_by_name, false);
    set_schema_and_leaves(ledger, table, resolved);
    return CHANGE_APPLY;
}

struct table_state *table_state_find(const struct ledger *ledger, const struct table_schema *schema)
{
    struct table_state *table = ledger_find_by_oid(ledger, schema->oid);

    if (!table && !schema->catalog && schema->oid)
        table = partitions_find_root(ledger, schema);
    return table ? table : ledger_find_by_label(ledger, schema->label);
}

/* A root that still exists can be copied again, so its former leaf must match it exactly. */
static enum change_action classify_former_leaf_change(struct ledger *ledger,
                                                      struct table_state *root,
                                                      const struct table_schema *leaf)
{
    if (leaf->column_count != root->schema->column_count ||
        !schema_evolution_is_compatible(root->schema, leaf))
        return mark_stale(ledger, root, REASON_ALTERED_LEAF);
    set_flag(ledger, root, &root->is_matched_by_name, true);
    ledger_set_schema(ledger, root, schema_evolution_merge_compatible(root->schema, leaf));
    return CHANGE_APPLY;
}

/* Without a catalog, the effect of a migration on the existing rows is unknown. */
static enum change_action classify_unpublished_change(struct ledger *ledger,
                                                      struct table_state *table,
                                                      const struct table_schema *schema)
{
    if (schema->oid != table->oid && !table->is_unpublished)
        return classify_former_leaf_change(ledger, table, schema);
    if (schema_evolution_is_compatible(table->schema, schema)) {
        ledger_set_schema(ledger, table, schema_evolution_merge_compatible(table->schema, schema));
        return CHANGE_APPLY;
    }
    if (!table->is_empty)
        return CHANGE_REFUSE_UNPROVEN;
    ledger_set_schema(ledger, table, schema_evolution_replace_columns(table->schema, schema));
    return CHANGE_REPLACE_TABLE;
}

/* Returns true if no published table corresponds to `table`, by oid or by name. */
static bool has_no_published_source(const struct table_state *table)
{
    return (table->is_unpublished || (!table->schema->catalog && !table->schema->membership)) &&
           !table->is_displaced;
}

/*
 * Reassigns `table` to another unpublished table of its name. That one cannot have a snapshot, so
 * its changes are all that the target gets.
 */
static enum change_action replace_unpublished_table(struct ledger *ledger,
                                                    struct table_state *table,
                                                    const struct table_schema *schema)
{
    ledger_set_schema(ledger, table, schema_evolution_resolve(schema));
    clear_stale_reason(table);
    table->copied_lsn = LSN_NONE;
    table->is_drop_applied = false;
    return CHANGE_REPLACE_TABLE;
}

/* Updates `table` for a change at `commit_lsn`, and returns the action for that change. */
static enum change_action classify_change(struct ledger *ledger, struct table_state *table,
                                          const struct table_schema *schema, lsn_t commit_lsn)
{
    bool is_name_reused =
        table->oid != schema->oid && table == ledger_find_by_label(ledger, schema->label);

    if (commit_lsn < table->snapshot_lsn)
        return CHANGE_SKIP_COVERED;
    if (is_name_reused && !schema->catalog && has_no_published_source(table))
        return replace_unpublished_table(ledger, table, schema);
    if (table->stale_reason)
        return CHANGE_SKIP_STALE;
    if (commit_lsn < table->merged_lsn) {
        /* The stored schema is newer than this change, which may overwrite migrated values. */
        if (!table->stale_at_lsn &&
            (is_name_reused || !table_schema_has_same_column_names(table->schema, schema))) {
            table->stale_at_lsn = table->merged_lsn;
            ledger->has_stale_at_lsn = true;
            ledger_mark_dirty(ledger, table);
        }
        return CHANGE_APPLY;
    }
    if (is_name_reused)
        return mark_stale(ledger, table, REASON_REPLACED);
    return schema->catalog ? classify_published_change(ledger, table, schema)
                           : classify_unpublished_change(ledger, table, schema);
}

enum change_action table_state_process_change(struct ledger *ledger,
                                              const struct table_schema *schema, lsn_t commit_lsn,
                                              struct table_state **table)
{
    *table = table_state_find(ledger, schema);
    if (!*table) {
        *table = ledger_set_schema(ledger, NULL, schema_evolution_resolve(schema));
        return CHANGE_APPLY;
    }

    enum change_action action = classify_change(ledger, *table, schema, commit_lsn);
    if (action != CHANGE_SKIP_COVERED)
        set_flag(ledger, *table, &(*table)->is_empty, false);
    return action;
}

void table_state_check_continuity(struct ledger *ledger, const struct table_schema *schema)
{
    struct table_state *table = schema->catalog ? ledger_find_by_oid(ledger, schema->oid) : NULL;
    char *reason = table && !table_schema_is_resolved(schema)
                       ? continuity_find_gap(ledger, table, schema)
                       : NULL;

    if (reason)
        ledger_mark_stale(ledger, table, reason);
    free(reason);
}

struct table_state *table_state_process_schema(struct ledger *ledger,
                                               const struct table_schema *schema)
{
    struct table_state *table = schema->catalog ? table_state_find(ledger, schema) : NULL;

    if (table && schema->lsn >= table->merged_lsn &&
        table_schema_get_seen_at(schema) >= table_schema_get_seen_at(table->schema))
        classify_change(ledger, table, schema, schema->lsn);
    return table;
}

/* Updates `table` for its entry `listed` in a listing from `seen_at`; NULL if it has none. */
static void compare_with_listing(struct ledger *ledger, struct table_state *table,
                                 const struct table_identity *listed, lsn_t seen_at)
{
    if (listed && listed->membership != table->schema->membership) {
        ledger_mark_stale(ledger, table, "was taken out of the publication and put back");
    } else if (listed && table->is_unpublished && seen_at >= table->unpublished_lsn) {
        ledger_mark_stale(ledger, table, REASON_ABSENT);
    } else if (!listed && !table->is_unpublished) {
        table->is_unpublished = true;
        table->unpublished_lsn = seen_at;
        ledger_mark_dirty(ledger, table);
    }
}

void table_state_process_listing(struct ledger *ledger, const struct table_listing *listing)
{
    struct map listed_by_oid = {0};

    for (size_t i = 0; i < listing->tables.count; i++) {
        const struct table_identity *listed = &listing->tables.items[i];
        struct table_state *table = ledger_find_by_name(ledger, listed->nspname, listed->relname);

        *map_put(&listed_by_oid, MAP_KEY(listed->oid)) = (void *)listed;
        if (table && table->oid != listed->oid &&
            table_schema_get_seen_at(table->schema) <= listing->seen_at) {
            table->is_displaced = true;
            ledger_mark_stale(ledger, table, REASON_REPLACED);
        }
    }
    for (size_t i = 0; i < ledger->table_count; i++) {
        struct table_state *table = ledger->tables[i];

        /* A backfill may have added a table that is newer than this listing. */
        if (table->oid && table_schema_get_seen_at(table->schema) <= listing->seen_at)
            compare_with_listing(ledger, table, map_get(&listed_by_oid, MAP_KEY(table->oid)),
                                 listing->seen_at);
    }
    map_release(&listed_by_oid);
}

/* Stores `backfill`, and records the first copies that it reports as complete. */
static void record_backfill(struct ledger *ledger, struct backfill_list backfill)
{
    backfill_list_release(&ledger->backfill);
    ledger->backfill = backfill_list_copy(backfill);
    for (size_t i = 0; i < backfill.count; i++) {
        struct table_state *table = ledger_find_by_oid(ledger, backfill.items[i].oid);

        if (table && !table->copied_lsn && backfill.items[i].is_copied &&
            !backfill.items[i].copy.id) {
            table->copied_lsn = ledger->position;
            ledger_mark_dirty(ledger, table);
        }
    }
    table_copy_process_backfill(ledger);
}

void table_state_process_checkpoint(struct ledger *ledger,
                                    const struct checkpoint_event *checkpoint)
{
    if (!checkpoint->lsn || checkpoint->lsn < ledger->position)
        return;
    ledger->position = checkpoint->lsn;
    if (checkpoint->has_backfill)
        record_backfill(ledger, checkpoint->backfill);
    if (!ledger->has_stale_at_lsn)
        return;
    ledger->has_stale_at_lsn = false;
    for (size_t i = 0; i < ledger->table_count; i++) {
        struct table_state *table = ledger->tables[i];

        if (table->stale_at_lsn && table->stale_at_lsn <= checkpoint->lsn) {
            table->stale_at_lsn = LSN_NONE;
            ledger_mark_stale(ledger, table,
                              "was altered between its older changes and a merged snapshot");
        }
        ledger->has_stale_at_lsn |= table->stale_at_lsn != LSN_NONE;
    }
}

/*
 * Returns the table state that a new copy of `schema` goes into, or NULL for a new one. If the oid
 * and the name lead to different states, the name decides, so that each name keeps its table on the
 * target with its indexes and views.
 */
static struct table_state *choose_table_for_copy(struct ledger *ledger,
                                                 const struct table_schema *schema)
{
    struct table_state *by_oid = ledger_find_by_oid(ledger, schema->oid);
    struct table_state *by_name = ledger_find_by_label(ledger, schema->label);

    if (!by_oid || by_oid == by_name)
        return by_name;
    if (!by_name && !by_oid->is_displaced)
        return by_oid;
    ledger_detach_table(ledger, by_oid);
    return by_name;
}

/* Returns true if changes with the stored schema of `table` do not fit `schema`. */
static bool has_incompatible_schema(const struct table_state *table,
                                    const struct table_schema *schema)
{
    char *reason = NULL;
    struct table_schema *resolved =
        table->oid == schema->oid ? schema_evolution_advance(table->schema, schema, &reason) : NULL;
    bool is_incompatible =
        !resolved || !table_schema_has_same_column_names(table->schema, resolved);

    table_schema_unref(resolved);
    free(reason);
    return is_incompatible;
}

static void record_snapshot(struct ledger *ledger, struct table_state *table,
                            const struct snapshot_event *snapshot, enum snapshot_kind kind)
{
    if (table->is_unpublished && kind == SNAPSHOT_MERGES_SOME)
        ledger_mark_stale(ledger, table, REASON_ABSENT);
    table->snapshot_id = snapshot->id;
    table->is_unpublished = table->is_displaced = table->is_empty = table->is_drop_applied = false;
    if (kind == SNAPSHOT_MERGES_SOME)
        partition_copy_check_snapshot(ledger, table, snapshot);
    stale_partitions_process_snapshot(table, snapshot);
    if (kind == SNAPSHOT_REPLACES) {
        table->snapshot_lsn = snapshot->lsn;
        table->stale_at_lsn = LSN_NONE;
    } else {
        table->merged_lsn = lsn_max(table->merged_lsn, snapshot->lsn);
    }
    if (kind != SNAPSHOT_MERGES_SOME) {
        table->copied_lsn = snapshot->lsn;
        table->is_matched_by_name = false;
        table_state_clear_expected_truncates(table);
        clear_stale_reason(table);
        table_copy_release(&table->copy);
    }
    if (snapshot->is_chunked)
        table_copy_begin(ledger, table, snapshot);
    ledger_mark_dirty(ledger, table);
}

struct table_state *table_state_process_snapshot(struct ledger *ledger,
                                                 const struct table_schema *schema,
                                                 const struct snapshot_event *snapshot,
                                                 enum snapshot_kind kind)
{
    struct table_state *table = choose_table_for_copy(ledger, schema);
    /* A chunked snapshot is at the stream's position, so no older change follows it. */
    bool is_final =
        kind == SNAPSHOT_REPLACES || (kind == SNAPSHOT_MERGES_ALL && snapshot->is_chunked);
    bool becomes_stale =
        !is_final && table && ledger->position && has_incompatible_schema(table, schema);

    if (kind == SNAPSHOT_MERGES_SOME)
        table_state_check_continuity(ledger, schema);
    table = set_schema_and_leaves(ledger, table, schema_evolution_resolve(schema));
    if (becomes_stale) {
        table->stale_at_lsn = snapshot->lsn;
        ledger->has_stale_at_lsn = true;
    }
    record_snapshot(ledger, table, snapshot, kind);
    return table;
}

void table_state_mark_empty(struct ledger *ledger, struct table_state *table)
{
    set_flag(ledger, table, &table->is_empty, true);
}

struct table_state *table_state_adopt_schema(struct ledger *ledger,
                                             const struct table_schema *schema,
                                             bool *is_incompatible)
{
    struct table_state *table =
        schema->catalog ? choose_table_for_copy(ledger, schema) : table_state_find(ledger, schema);
    struct table_schema *resolved = NULL;
    char *reason = NULL;

    if (table && !schema->catalog)
        resolved = schema_evolution_append_columns(table->schema, schema);
    else if (table && table->oid == schema->oid)
        resolved = schema_evolution_advance(table->schema, schema, &reason);
    *is_incompatible = table && !resolved;
    free(reason);
    /* The attnums of a schema from Kafka were resolved with more history than this ledger has. */
    if (table_schema_is_resolved(schema) && schema->catalog &&
        (!table || resolved != table->schema)) {
        table_schema_unref(resolved);
        resolved = table_schema_ref(schema);
    }
    return set_schema_and_leaves(ledger, table,
                                 resolved ? resolved : schema_evolution_resolve(schema));
}
