#include "pipe/event_metrics.h"

#include <stdlib.h>

#include "base/identifier.h"
#include "base/map.h"

/* From the oid of each table of the run to its label. The entry of a chunked copy has no name. */
static struct map labels_by_oid;

static void record_label(const struct table_schema *schema)
{
    void **label = map_put(&labels_by_oid, MAP_KEY(schema->oid));
    size_t size = strlen(schema->label) + 1;

    if (!nullable_text_equals(*label, schema->label))
        *label = memcpy(arena_alloc(&labels_by_oid.keys, size), schema->label, size);
}

static void set_copy(const char *nspname, const char *relname, int64_t row_count)
{
    char *label = nspname && relname ? identifier_format_qualified(nspname, relname) : NULL;

    metrics_set_copy(label, row_count);
    free(label);
}

/* Of the unfinished copies and backfills in `list`, records the one that has the most rows. */
static void observe_backfills(struct backfill_list list)
{
    struct backfill_entry largest = {.row_count = -1};

    for (size_t i = 0; i < list.count; i++)
        if (!list.items[i].is_copied && list.items[i].row_count > largest.row_count)
            largest = list.items[i];
    if (largest.row_count < 0 || largest.relname)
        set_copy(largest.nspname, largest.relname, largest.row_count);
    else
        metrics_set_copy(map_get(&labels_by_oid, MAP_KEY(largest.oid)), largest.row_count);
}

void event_metrics_observe_event(enum stage_role role, const struct event *event)
{
    if (event->kind == EVENT_START) {
        metrics_set_pipeline(role, event->start.system_id, event->start.slot);
        metrics_set_phase(STAGE_STREAMING);
        metrics_set_position(role == STAGE_SINK ? LSN_NONE : event->start.lsn);
        metrics_set_copy(NULL, 0);
        map_clear(&labels_by_oid);
    } else if (event->kind == EVENT_SCHEMA) {
        record_label(event->schema);
    } else if (event->kind == EVENT_SNAPSHOT) {
        if (event->snapshot.phase == SNAPSHOT_PHASE_BEGIN)
            set_copy(event->snapshot.nspname, event->snapshot.relname, 0);
        else
            metrics_set_copy(NULL, 0);
    } else if (event->kind == EVENT_CHECKPOINT) {
        metrics_set_position(role == STAGE_SINK ? LSN_NONE : event->checkpoint.lsn);
        if (event->checkpoint.has_backfill)
            observe_backfills(event->checkpoint.backfill);
    }
}

void event_counts_publish(struct event_counts *counts)
{
    metrics_add_totals(counts->row_count, counts->byte_count, counts->transaction_count);
    *counts = (struct event_counts){.last_commit_lsn = counts->last_commit_lsn};
}
