/* Converts a ledger and its stored catalogs after pg_upgrade. */
#include "state/upgrade.h"

#include <stdlib.h>

/* Replaces the schema of `table` with `draft`, which needs no migration of the target's table. */
static void replace_schema(struct ledger *ledger, struct table_state *table,
                           const struct table_schema *draft)
{
    struct table_schema *schema = table_schema_derive(draft);

    if (table->applied_schema == table->schema)
        table_state_set_applied_schema(table, schema);
    ledger_set_schema(ledger, table, schema);
}

static void convert_memberships(struct ledger *ledger, struct table_identity_list listed)
{
    for (size_t i = 0; i < listed.count; i++) {
        struct table_state *table = ledger_find_by_oid(ledger, listed.items[i].oid);

        if (!table)
            continue;

        struct table_schema draft = *table->schema;
        draft.membership = listed.items[i].membership;
        replace_schema(ledger, table, &draft);
    }
}

static bool check_positions(const struct ledger *ledger, const struct source_upgrade *upgrade,
                            struct error *err)
{
    lsn_t highest_lsn = ledger_get_highest_lsn(ledger);

    if (ledger->position && ledger->position < upgrade->old_lsn) {
        error_set(err, STATUS_PERMANENT,
                  "gap: the input before the upgrade ends at " LSN_FORMAT
                  ", but the target is only at " LSN_FORMAT,
                  LSN_ARGS(upgrade->old_lsn), LSN_ARGS(ledger->position));
        return error_hint(err, "Apply the earlier files first.");
    }
    if (!upgrade->lsn || upgrade->lsn >= highest_lsn)
        return true;
    error_set(err, STATUS_PERMANENT,
              "the source cannot be an upgrade of system %s: its slot is at " LSN_FORMAT
              ", below the delivered position " LSN_FORMAT,
              upgrade->system_id, LSN_ARGS(upgrade->lsn), LSN_ARGS(highest_lsn));
    return error_hint(err, "Use --upgraded-from only after pg_upgrade.");
}

bool upgrade_convert_ledger(struct ledger *ledger, const struct start_event *start,
                            struct error *err)
{
    struct source_history *source = &ledger->source;

    if (!start || !start->upgrade.system_id || !ledger_get_highest_lsn(ledger) ||
        source->divergence ||
        (source->system_id && nullable_text_equals(start->system_id, source->system_id)))
        return true;
    if (!check_positions(ledger, &start->upgrade, err))
        return false;
    source_history_release(source);
    source->system_id = mem_copy_text(start->system_id);
    ledger->timeline = start->timeline;
    /* Without upgrade.lsn the slot was not preserved, and the gap remains. */
    ledger->position = lsn_max(ledger->position, start->upgrade.lsn);
    source->upgrade_lsn = start->upgrade.lsn;
    convert_memberships(ledger, start->listing.tables);
    return true;
}

/* Returns the columns of `stored` with the base types and label stamps of `current`, for free(). */
static struct catalog_column *convert_columns(const struct table_catalog *stored,
                                              const struct table_catalog *current)
{
    struct catalog_column *columns = mem_alloc_zeroed(stored->column_count, sizeof *columns);

    for (size_t i = 0; i < stored->column_count; i++) {
        const struct catalog_column *match =
            table_catalog_find_column(current, stored->columns[i].number);

        columns[i] = stored->columns[i];
        if (match) {
            columns[i].base = match->base;
            columns[i].base_oid = match->base_oid;
            columns[i].label_stamps = match->label_stamps;
            columns[i].label_stamp_count = match->label_stamp_count;
        }
    }
    return columns;
}

/* Returns the storage of `stored` as `current` has it, but with the stored files, for free(). */
static struct table_storage *convert_storage(const struct table_catalog *stored,
                                             const struct table_catalog *current)
{
    struct table_storage *storage = mem_alloc_zeroed(stored->storage_count, sizeof *storage);

    for (size_t i = 0; i < stored->storage_count; i++) {
        const struct table_storage *old_leaf = &stored->storage[i];
        const struct table_storage *match = table_catalog_find_storage(current, old_leaf->oid);

        storage[i] = match ? *match : *old_leaf;
        storage[i].file = old_leaf->file;
        storage[i].toast = old_leaf->toast;
        storage[i].sequence_file = old_leaf->sequence_file;
    }
    return storage;
}

/*
 * The current catalog becomes the baseline, except for what pg_upgrade preserves, so that a
 * migration since the upgrade is still detected. A stamp counts only together with a new file.
 */
void upgrade_convert_table(struct ledger *ledger, const struct table_schema *schema)
{
    lsn_t upgrade_lsn = ledger->source.upgrade_lsn;
    struct table_state *table = upgrade_lsn ? ledger_find_by_oid(ledger, schema->oid) : NULL;
    const struct table_catalog *stored = table ? table->schema->catalog : NULL;

    if (!stored || !schema->catalog || stored->seen_at >= upgrade_lsn ||
        schema->catalog->seen_at < upgrade_lsn)
        return;

    struct catalog_column *columns = convert_columns(stored, schema->catalog);
    struct table_storage *storage = convert_storage(stored, schema->catalog);
    struct table_catalog catalog = *schema->catalog;
    struct table_schema draft = *table->schema;

    catalog.seen_at = upgrade_lsn;
    catalog.width = stored->width;
    catalog.dropped = stored->dropped;
    catalog.dropped_count = stored->dropped_count;
    catalog.columns = columns;
    catalog.column_count = stored->column_count;
    catalog.storage = storage;
    catalog.storage_count = stored->storage_count;
    draft.catalog = &catalog;
    replace_schema(ledger, table, &draft);
    free(storage);
    free(columns);
}
