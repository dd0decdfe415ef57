/* Compares the published tables with each sink's tables and with the snapshots of this run. */
#include "capture/stream/snapshot_scheduler.h"

#include <stdlib.h>

#include "base/identifier.h"

/* A later value takes precedence if the sinks differ. */
enum need_kind {
    NEED_NO_SNAPSHOT,
    NEED_PARTITIONS,
    NEED_FIRST_COPY,
    NEED_REPLACEMENT,
    NEED_GAP_REPAIR
};

struct snapshot_need {
    enum need_kind kind;
    const char *reason;
};

/* The last snapshot of a table in this run. */
struct completed_snapshot {
    uint32_t membership;
    lsn_t position;
    int64_t checkpoint_serial;
};

struct snapshot_scheduler {
    enum stream_snapshot_mode mode;
    struct catalog_cache *catalog_cache;
    struct sinks *sinks;
    const struct event_output *output;

    lsn_t start_lsn;
    bool is_slot_recreated;
    struct map completed_by_oid;
    struct arena completed_arena;

    /* The inputs of the last snapshot_scheduler_list_due(). */
    uint64_t catalog_revision;
    uint64_t *sink_revisions;
    size_t sink_count;
};

struct snapshot_scheduler *snapshot_scheduler_new(const struct stream_options *options,
                                                  struct catalog_cache *catalog_cache,
                                                  struct sinks *sinks,
                                                  const struct event_output *output)
{
    struct snapshot_scheduler *scheduler = mem_alloc_zeroed(1, sizeof *scheduler);
    enum stream_snapshot_mode mode = (enum stream_snapshot_mode)options->snapshot_mode;

    /* A temporary slot cannot continue the copies of an earlier run. */
    if (!options->slot && mode != STREAM_SNAPSHOT_NEVER && mode != STREAM_SNAPSHOT_INCREMENTAL)
        mode = STREAM_SNAPSHOT_ALWAYS;
    *scheduler = (struct snapshot_scheduler){
        .mode = mode, .catalog_cache = catalog_cache, .sinks = sinks, .output = output};
    return scheduler;
}

void snapshot_scheduler_free(struct snapshot_scheduler *scheduler)
{
    map_release(&scheduler->completed_by_oid);
    arena_release(&scheduler->completed_arena);
    free(scheduler->sink_revisions);
    free(scheduler);
}

bool snapshot_scheduler_needs_hellos(const struct snapshot_scheduler *scheduler)
{
    return scheduler->mode != STREAM_SNAPSHOT_NEVER && scheduler->mode != STREAM_SNAPSHOT_ALWAYS;
}

bool snapshot_scheduler_can_repair_gaps(const struct snapshot_scheduler *scheduler)
{
    return scheduler->mode == STREAM_SNAPSHOT_WHEN_NEEDED ||
           scheduler->mode == STREAM_SNAPSHOT_ALWAYS;
}

void snapshot_scheduler_set_start_lsn(struct snapshot_scheduler *scheduler, lsn_t start_lsn)
{
    scheduler->start_lsn = start_lsn;
}

void snapshot_scheduler_mark_slot_recreated(struct snapshot_scheduler *scheduler)
{
    scheduler->is_slot_recreated = true;
}

static void record_completion(struct snapshot_scheduler *scheduler,
                              const struct table_schema *table, lsn_t position,
                              int64_t checkpoint_serial)
{
    void **entry = map_put(&scheduler->completed_by_oid, MAP_KEY(table->oid));

    if (!*entry)
        *entry = arena_alloc(&scheduler->completed_arena, sizeof(struct completed_snapshot));
    *(struct completed_snapshot *)*entry =
        (struct completed_snapshot){table->membership, position, checkpoint_serial};
}

void snapshot_scheduler_record_snapshot(struct snapshot_scheduler *scheduler,
                                        const struct table_schema *table, lsn_t position)
{
    record_completion(scheduler, table, position, scheduler->output->serial);
}

void snapshot_scheduler_record_marker(struct snapshot_scheduler *scheduler,
                                      const struct table_schema *table, lsn_t position)
{
    record_completion(scheduler, table, position, scheduler->output->serial + 1);
}

/* Returns true if the stream starts after what `peer` has of a table. The last two may be NULL. */
static bool has_gap(const struct snapshot_scheduler *scheduler, const struct sink_peer *peer,
                    const struct sink_table *sink_table, const struct completed_snapshot *completed)
{
    lsn_t table_lsn = lsn_max(peer->hello_lsn, scheduler->output->position);

    if (sink_table)
        table_lsn = lsn_max(table_lsn, sink_table->snapshot_lsn);
    if (completed)
        table_lsn = lsn_max(table_lsn, completed->position);
    return table_lsn < scheduler->start_lsn && (table_lsn || scheduler->is_slot_recreated);
}

/* Returns what a sink needs if it reports `table` or some of its partitions as stale. */
static struct snapshot_need get_staleness_need(const struct sink_table *table)
{
    const char *reason = table->stale_reason ? table->stale_reason : "is stale on the target";

    if (table->is_stale)
        return (struct snapshot_need){NEED_REPLACEMENT, reason};
    return (struct snapshot_need){table->stale_leaf_count ? NEED_PARTITIONS : NEED_NO_SNAPSHOT,
                                  reason};
}

/*
 * Returns what `peer` needs of `table`. `sink_table` is its entry with the table's oid, or NULL.
 * `has_same_name` means that it has some table with that name.
 */
static struct snapshot_need get_snapshot_need(const struct snapshot_scheduler *scheduler,
                                              const struct sink_peer *peer,
                                              const struct table_schema *table,
                                              const struct sink_table *sink_table,
                                              bool has_same_name)
{
    const struct completed_snapshot *completed =
        map_get(&scheduler->completed_by_oid, MAP_KEY(table->oid));

    if (snapshot_scheduler_can_repair_gaps(scheduler) &&
        has_gap(scheduler, peer, sink_table, completed))
        return (struct snapshot_need){NEED_GAP_REPAIR,
                                      "has missed changes that the slot no longer has"};
    /* A sink's report is outdated until it has acknowledged this run's snapshot. */
    if (completed && completed->membership == table->membership)
        return sink_table && peer->serial >= completed->checkpoint_serial
                   ? get_staleness_need(sink_table)
                   : (struct snapshot_need){NEED_NO_SNAPSHOT, NULL};
    if (!sink_table && has_same_name)
        return (struct snapshot_need){NEED_REPLACEMENT, "replaces another table of that name"};
    if (!sink_table)
        return (struct snapshot_need){NEED_FIRST_COPY, "is new to the target"};
    if (scheduler->mode == STREAM_SNAPSHOT_ALWAYS)
        return (struct snapshot_need){NEED_REPLACEMENT, "is copied on every run"};
    if (!sink_table->is_stale && sink_table->membership != table->membership)
        return (struct snapshot_need){NEED_REPLACEMENT, "was added to the publication again"};

    struct snapshot_need need = get_staleness_need(sink_table);

    if (sink_table->is_copied || need.kind == NEED_REPLACEMENT)
        return need;
    return need.kind == NEED_PARTITIONS
               ? (struct snapshot_need){NEED_REPLACEMENT, need.reason}
               : (struct snapshot_need){NEED_FIRST_COPY, "has no complete copy on the target"};
}

static void add_stale_leaves(struct scheduled_snapshot *snapshot, const struct sink_table *table)
{
    snapshot->leaves = mem_resize(snapshot->leaves, snapshot->leaf_count + table->stale_leaf_count,
                                  sizeof *snapshot->leaves);
    for (size_t i = 0; i < table->stale_leaf_count; i++)
        snapshot->leaves[snapshot->leaf_count++] = table->stale_leaves[i];
}

/* Raises each element of `needs` and `snapshots` to what `peer` needs of that element of `tables`.
 */
static void merge_sink_needs(const struct snapshot_scheduler *scheduler,
                             const struct sink_peer *peer, const struct selected_tables *tables,
                             enum need_kind *needs, struct scheduled_snapshot *snapshots)
{
    struct map sink_tables_by_oid = {0};
    struct map sink_tables_by_label = {0};

    for (size_t i = 0; i < peer->tables.count; i++) {
        const struct sink_table *table = &peer->tables.items[i];

        *map_put(&sink_tables_by_oid, MAP_KEY(table->oid)) = (void *)table;
        if (table->nspname && table->relname) {
            char *label = identifier_format_qualified(table->nspname, table->relname);

            *map_put(&sink_tables_by_label, span_from_text(label)) = (void *)table;
            free(label);
        }
    }
    for (size_t i = 0; i < tables->count; i++) {
        const struct table_schema *table = tables->schemas[i];
        const struct sink_table *sink_table = map_get(&sink_tables_by_oid, MAP_KEY(table->oid));
        struct snapshot_need need =
            get_snapshot_need(scheduler, peer, table, sink_table,
                              map_get(&sink_tables_by_label, span_from_text(table->label)) != NULL);

        if (need.kind == NEED_PARTITIONS)
            add_stale_leaves(&snapshots[i], sink_table);
        if (need.kind > needs[i]) {
            needs[i] = need.kind;
            snapshots[i].reason = need.reason;
        }
    }
    map_release(&sink_tables_by_label);
    map_release(&sink_tables_by_oid);
}

/* Returns true if the catalog or a sink's tables have changed since the last call. */
static bool consume_input_changes(struct snapshot_scheduler *scheduler)
{
    uint64_t catalog_revision = catalog_cache_get_revision(scheduler->catalog_cache);
    bool has_changed = catalog_revision != scheduler->catalog_revision;

    scheduler->catalog_revision = catalog_revision;
    for (size_t i = 0; i < sinks_get_count(scheduler->sinks); i++) {
        const struct sink_peer *peer = sinks_get_peer(scheduler->sinks, i);

        if (i == scheduler->sink_count) {
            scheduler->sink_revisions =
                mem_resize(scheduler->sink_revisions, ++scheduler->sink_count,
                           sizeof *scheduler->sink_revisions);
            scheduler->sink_revisions[i] = 0;
        }
        if (scheduler->sink_revisions[i] != peer->tables_revision) {
            scheduler->sink_revisions[i] = peer->tables_revision;
            catalog_cache_add_former_partitions(scheduler->catalog_cache, peer->tables);
            has_changed = true;
        }
    }
    return has_changed;
}

size_t snapshot_scheduler_list_due(struct snapshot_scheduler *scheduler,
                                   struct scheduled_snapshot **snapshots)
{
    *snapshots = NULL;
    if (scheduler->mode == STREAM_SNAPSHOT_NEVER || !consume_input_changes(scheduler))
        return 0;

    const struct selected_tables *tables = catalog_cache_get_tables(scheduler->catalog_cache);
    enum need_kind *needs = mem_alloc_zeroed(tables->count + 1, sizeof *needs);
    struct scheduled_snapshot *list = mem_alloc_zeroed(tables->count + 1, sizeof *list);
    size_t sink_count = sinks_get_count(scheduler->sinks);
    size_t count = 0;

    for (size_t i = 0; i < sink_count; i++)
        merge_sink_needs(scheduler, sinks_get_peer(scheduler->sinks, i), tables, needs, list);
    /* A reader that is not a sink is assumed to have no tables. */
    if (sink_count == 0)
        merge_sink_needs(scheduler, &(struct sink_peer){0}, tables, needs, list);
    for (size_t i = 0; i < tables->count; i++) {
        struct scheduled_snapshot snapshot = list[i];

        if (needs[i] == NEED_NO_SNAPSHOT)
            continue;
        snapshot.table = tables->schemas[i];
        snapshot.reason = mem_copy_text(snapshot.reason);
        snapshot.is_first_copy = needs[i] == NEED_FIRST_COPY && !snapshot.leaf_count;
        snapshot.has_gap = needs[i] == NEED_GAP_REPAIR;
        if (needs[i] != NEED_PARTITIONS)
            snapshot.leaf_count = 0;
        list[count++] = snapshot;
    }
    free(needs);
    *snapshots = list;
    return count;
}

void snapshot_scheduler_free_list(struct scheduled_snapshot *snapshots, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        free((char *)snapshots[i].reason);
        free(snapshots[i].leaves);
    }
    free(snapshots);
}
