/* Applies stored control events to a ledger. */
#include "state/ledger_recorder.h"

#include <stdlib.h>

#include "base/identifier.h"
#include "state/divergence.h"
#include "state/table_state_machine.h"
#include "state/upgrade.h"

/* The last schema event with one label. */
struct recorded_schema {
    struct table_schema *schema;
    struct recorded_schema *next;
};

void ledger_recorder_release(struct ledger_recorder *recorder)
{
    while (recorder->schemas) {
        struct recorded_schema *entry = recorder->schemas;

        recorder->schemas = entry->next;
        table_schema_unref(entry->schema);
        free(entry);
    }
    map_release(&recorder->schemas_by_label);
    ledger_release(&recorder->ledger);
}

static void store_last_schema(struct ledger_recorder *recorder, const struct table_schema *schema)
{
    void **map_value = map_put(&recorder->schemas_by_label, span_from_text(schema->label));
    struct recorded_schema *entry = *map_value;
    struct table_schema *reference = table_schema_ref(schema);

    if (!entry) {
        *map_value = entry = mem_alloc_zeroed(1, sizeof *entry);
        entry->next = recorder->schemas;
        recorder->schemas = entry;
    }
    table_schema_unref(entry->schema);
    entry->schema = reference;
}

static void record_schema(struct ledger_recorder *recorder, const struct table_schema *schema)
{
    struct ledger *ledger = &recorder->ledger;
    struct table_state *table;

    store_last_schema(recorder, schema);
    upgrade_convert_table(ledger, schema);
    /* A schema with neither an lsn nor a transaction takes effect with the snapshot after it. */
    if (schema->lsn)
        table_state_process_schema(ledger, schema);
    else if (schema->transaction.xid)
        table_state_process_change(
            ledger, schema, lsn_max(ledger->position, schema->transaction.commit_lsn), &table);
}

static bool record_snapshot(struct ledger_recorder *recorder, const struct snapshot_event *snapshot,
                            struct error *err)
{
    char *label = identifier_format_qualified(snapshot->nspname, snapshot->relname);
    const struct recorded_schema *entry =
        map_get(&recorder->schemas_by_label, span_from_text(label));

    if (entry)
        table_state_process_snapshot(&recorder->ledger, entry->schema, snapshot,
                                     snapshot_event_is_partial(snapshot) ? SNAPSHOT_MERGES_SOME
                                                                         : SNAPSHOT_REPLACES);
    else
        error_set(err, STATUS_PERMANENT, "the snapshot of table %s has no schema line before it",
                  label);
    free(label);
    return entry != NULL;
}

static bool record_start(struct ledger *ledger, const struct start_event *start, struct error *err)
{
    if (!upgrade_convert_ledger(ledger, start, err))
        return false;
    divergence_record_start(ledger, start);
    if (start->lsn)
        table_state_process_listing(ledger, &start->listing);
    return true;
}

static void record_checkpoint(struct ledger *ledger, const struct checkpoint_event *checkpoint)
{
    if (!ledger->source.divergence)
        ledger->source.divergence = mem_copy_text(checkpoint->diverged);
    divergence_record_checkpoint(ledger, checkpoint);
    table_state_process_checkpoint(ledger, checkpoint);
}

bool ledger_recorder_record_event(struct ledger_recorder *recorder, const struct event *event,
                                  struct error *err)
{
    switch (event->kind) {
    case EVENT_START:
        return record_start(&recorder->ledger, &event->start, err);
    case EVENT_TABLES:
        table_state_process_listing(&recorder->ledger, &event->tables);
        return true;
    case EVENT_SCHEMA:
        record_schema(recorder, event->schema);
        return true;
    case EVENT_SNAPSHOT:
        return event->snapshot.phase != SNAPSHOT_PHASE_END ||
               record_snapshot(recorder, &event->snapshot, err);
    case EVENT_CHECKPOINT:
        record_checkpoint(&recorder->ledger, &event->checkpoint);
        return true;
    default:
        return true;
    }
}

void ledger_recorder_record_leaf_truncate(struct ledger_recorder *recorder, uint32_t oid,
                                          lsn_t commit_lsn)
{
    struct table_state *table = ledger_find_by_oid(&recorder->ledger, oid);

    if (table && commit_lsn >= table->snapshot_lsn)
        ledger_mark_stale(&recorder->ledger, table, "had one partition truncated");
}
