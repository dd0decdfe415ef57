/* The transitions of a table's chunked copy. */
#include "state/table_copy.h"

#include <stdlib.h>

#include "state/ledger.h"

static const char REASON_INCOMPLETE[] = "was left half copied";

void table_copy_release(struct table_copy *copy)
{
    free(copy->target_notes);
    leaf_list_release(&copy->leaves);
    *copy = (struct table_copy){0};
}

void table_copy_begin(struct ledger *ledger, struct table_state *table,
                      const struct snapshot_event *snapshot)
{
    struct table_copy *copy = &table->copy;

    if (!copy->leaves.count) {
        /* A copy of some partitions cannot take the place of one of the whole table. */
        if (copy->is_replacing || (copy->phase != COPY_NONE && !table->copied_lsn))
            ledger_mark_stale(ledger, table, REASON_INCOMPLETE);
        table_copy_release(copy);
    }
    copy->phase = COPY_LOADING;
    copy->id = snapshot->id;
    copy->lsn = snapshot->lsn;
    if (!snapshot_event_is_partial(snapshot))
        table->copied_lsn = LSN_NONE;
}

static void record_last_chunk(struct ledger *ledger, struct table_state *table)
{
    if (!table->copied_lsn)
        table->copied_lsn = table->copy.lsn;
    if (table->copy.is_replacing)
        table->copy.phase = COPY_FINISHING;
    else
        table_copy_release(&table->copy);
    ledger_mark_dirty(ledger, table);
}

/* Another snapshot has replaced the copy of `entry`, whose rows would now be stored twice. */
static void check_superseded_copy(struct ledger *ledger, const struct backfill_entry *entry)
{
    struct table_state *table = ledger_find_by_oid(ledger, entry->oid);

    if (table && entry->copy.id && !table->schema->key_count && entry->copy.id < table->snapshot_id)
        ledger_mark_stale(ledger, table, "had another snapshot during its copy");
}

void table_copy_process_backfill(struct ledger *ledger)
{
    struct map entries_by_copy = {0}; /* keyed by the table's oid and the copy's id */

    for (size_t i = 0; i < ledger->backfill.count; i++) {
        const struct backfill_entry *entry = &ledger->backfill.items[i];
        const int64_t key[] = {entry->oid, entry->copy.id};
        void **first_entry = map_put(&entries_by_copy, MAP_KEY(key));

        if (!*first_entry)
            *first_entry = (void *)entry;
        check_superseded_copy(ledger, entry);
    }
    for (size_t i = 0; i < ledger->table_count; i++) {
        struct table_state *table = ledger->tables[i];

        if (table->copy.phase != COPY_LOADING || table->stale_reason)
            continue;

        const int64_t key[] = {table->oid, table->copy.id};
        const struct backfill_entry *entry = map_get(&entries_by_copy, MAP_KEY(key));

        if (!entry)
            ledger_mark_stale(ledger, table, REASON_INCOMPLETE);
        else if (entry->is_copied)
            record_last_chunk(ledger, table);
    }
    map_release(&entries_by_copy);
}

bool table_copy_fits_schema(const struct table_state *table, const struct table_schema *resolved)
{
    const struct table_schema *stored = table->schema;

    if (strcmp(stored->label, resolved->label) != 0 ||
        stored->column_count != resolved->column_count || stored->key_count != resolved->key_count)
        return false;
    for (size_t k = 0; k < stored->key_count; k++)
        if (stored->key[k] != resolved->key[k])
            return false;
    for (size_t i = 0; i < stored->column_count; i++)
        if (stored->columns[i].number != resolved->columns[i].number ||
            strcmp(stored->columns[i].name, resolved->columns[i].name) != 0 ||
            strcmp(stored->columns[i].type, resolved->columns[i].type) != 0)
            return false;
    return true;
}

bool table_copy_conflicts_with_schema(const struct table_state *table,
                                      const struct table_schema *resolved)
{
    return table->copy.is_replacing && !table->copy.leaves.count &&
           !table_copy_fits_schema(table, resolved);
}
