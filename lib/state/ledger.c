/* Maintains a ledger's table states and their indexes, and summarizes them for the producer. */
#include "state/ledger.h"

#include <stdlib.h>

#include "base/identifier.h"
#include "base/invariant.h"
#include "state/former_partitions.h"
#include "state/stale_partitions.h"

void ledger_release(struct ledger *ledger)
{
    for (size_t i = 0; i < ledger->table_count; i++)
        table_state_free(ledger->tables[i]);
    free(ledger->tables);
    free(ledger->alias_of);
    source_history_release(&ledger->source);
    backfill_list_release(&ledger->backfill);
    filter_list_release(&ledger->filters);
    map_release(&ledger->tables_by_oid);
    map_release(&ledger->tables_by_label);
    *ledger = (struct ledger){.revision = ledger->revision + 1,
                              .removal_revision = ledger->revision + 1,
                              .leaf_policy = ledger->leaf_policy,
                              .follows_drops = ledger->follows_drops};
}

struct table_state *ledger_find_by_oid(const struct ledger *ledger, uint32_t oid)
{
    return oid ? map_get(&ledger->tables_by_oid, MAP_KEY(oid)) : NULL;
}

struct table_state *ledger_find_by_label(const struct ledger *ledger, const char *label)
{
    return map_get(&ledger->tables_by_label, span_from_text(label));
}

struct table_state *ledger_find_by_name(const struct ledger *ledger, const char *nspname,
                                        const char *relname)
{
    char *label = identifier_format_qualified(nspname, relname);
    struct table_state *table = ledger_find_by_label(ledger, label);

    free(label);
    return table;
}

lsn_t ledger_get_highest_lsn(const struct ledger *ledger)
{
    lsn_t highest = ledger->position;

    for (size_t i = 0; i < ledger->table_count; i++) {
        const struct table_state *table = ledger->tables[i];

        highest = lsn_max(highest, lsn_max(table->snapshot_lsn, table->merged_lsn));
    }
    return highest;
}

void ledger_mark_dirty(struct ledger *ledger, struct table_state *table)
{
    table->is_dirty = ledger->has_dirty_tables = true;
    table->revision = ++ledger->revision;
}

void ledger_mark_stored(struct ledger *ledger)
{
    for (size_t i = 0; ledger->has_dirty_tables && i < ledger->table_count; i++)
        ledger->tables[i]->is_dirty = false;
    ledger->has_dirty_tables = false;
}

static void set_oid(struct ledger *ledger, struct table_state *table, uint32_t oid)
{
    if (table->oid && table->oid != oid)
        ledger->removal_revision = ++ledger->revision;
    if (ledger_find_by_oid(ledger, table->oid) == table)
        *map_put(&ledger->tables_by_oid, MAP_KEY(table->oid)) = NULL;
    table->oid = oid;
    *map_put(&ledger->tables_by_oid, MAP_KEY(oid)) = table;
}

/* Makes the label of `schema` refer to `table`, which may be NULL. */
static void index_label(struct ledger *ledger, const struct table_schema *schema,
                        struct table_state *table)
{
    *map_put(&ledger->tables_by_label, span_from_text(schema->label)) = table;
}

static void append_table(struct ledger *ledger, struct table_state *table)
{
    ledger->tables = mem_grow(ledger->tables, &ledger->table_capacity, ledger->table_count + 1,
                              sizeof(struct table_state *));
    ledger->tables[ledger->table_count++] = table;
    ledger->has_stale_at_lsn |= table->stale_at_lsn != LSN_NONE;
    if (table->id > ledger->last_table_id)
        ledger->last_table_id = table->id;
}

void ledger_add_stored_table(struct ledger *ledger, struct table_state *table)
{
    ASSERT(table->schema);
    append_table(ledger, table);
    index_label(ledger, table->schema, table);
    set_oid(ledger, table, table->oid);
    table->revision = ++ledger->revision;
}

struct table_state *ledger_set_schema(struct ledger *ledger, struct table_state *table,
                                      struct table_schema *schema)
{
    ASSERT(schema);
    if (table) {
        index_label(ledger, table->schema, NULL);
    } else {
        table = mem_alloc_zeroed(1, sizeof *table);
        table->id = ledger->last_table_id + 1;
        append_table(ledger, table);
    }
    if (table->schema != schema || table->oid != schema->oid)
        ledger_mark_dirty(ledger, table);
    table_schema_unref(table->schema);
    table->schema = schema;
    index_label(ledger, schema, table);
    set_oid(ledger, table, schema->oid);
    return table;
}

void ledger_detach_table(struct ledger *ledger, struct table_state *table)
{
    set_oid(ledger, table, 0);
    table->is_unpublished = true;
    ledger_mark_dirty(ledger, table);
}

void ledger_mark_stale(struct ledger *ledger, struct table_state *table, const char *reason)
{
    if (!table->stale_reason) {
        table->stale_reason = mem_copy_text(reason);
        ledger_mark_dirty(ledger, table);
    }
}

void ledger_reset(struct ledger *ledger)
{
    lsn_t reset_lsn = lsn_max(ledger->source.reset_lsn, ledger_get_highest_lsn(ledger));

    ledger->first_lsn = ledger->position = LSN_NONE;
    ledger->timeline = 0;
    source_history_release(&ledger->source);
    ledger->source.reset_lsn = reset_lsn;
    backfill_list_release(&ledger->backfill);
    for (size_t i = 0; i < ledger->table_count; i++) {
        if (ledger->tables[i]->copy.phase != COPY_NONE)
            ledger_mark_stale(ledger, ledger->tables[i], "was being copied before --reset");
        stale_partitions_escalate(ledger, ledger->tables[i]);
        table_state_reset_positions(ledger->tables[i]);
        ledger_mark_dirty(ledger, ledger->tables[i]);
    }
}

/* The former leaves that are listed for a table also depend on the ledger's position. */
static bool is_listed_since(const struct table_state *table, uint64_t revision)
{
    return table->oid && (table->revision > revision || table->partitions.former.count);
}

struct sink_table_list ledger_list_changed_sink_tables(const struct ledger *ledger,
                                                       uint64_t revision, struct arena *arena)
{
    struct sink_table *items = arena_alloc(arena, ledger->table_count * sizeof *items);
    size_t count = 0;

    for (size_t i = 0; i < ledger->table_count; i++) {
        const struct table_state *table = ledger->tables[i];

        if (!is_listed_since(table, revision))
            continue;

        struct sink_table *item = &items[count++];
        *item = (struct sink_table){
            .nspname = table->schema->nspname,
            .relname = table->schema->relname,
            .oid = table->oid,
            .membership = table->schema->membership,
            .snapshot_lsn = table->copied_lsn,
            .is_copied = table->copied_lsn && !table->is_unpublished,
            .is_stale = table->stale_reason != NULL,
            .stale_reason = table->stale_reason,
            .follows_drop = ledger->follows_drops && !table->is_drop_applied,
        };
        stale_partitions_report(table, item, arena);
        item->leaves = partitions_list_oids(ledger, table, arena, &item->leaf_count);
    }
    return (struct sink_table_list){items, count};
}

struct sink_table_list ledger_list_sink_tables(const struct ledger *ledger, struct arena *arena)
{
    return ledger_list_changed_sink_tables(ledger, 0, arena);
}

/* Adds to `hello` the tables whose schemas have no oid, such as those from Debezium topics. */
static void add_foreign_tables(const struct ledger *ledger, struct hello_message *hello,
                               struct arena *arena)
{
    struct sink_foreign_table *items = arena_alloc(arena, ledger->table_count * sizeof *items);

    hello->foreign_tables = items;
    for (size_t i = 0; i < ledger->table_count; i++) {
        const struct table_schema *schema = ledger->tables[i]->schema;

        if (!schema->oid)
            items[hello->foreign_table_count++] = (struct sink_foreign_table){
                .nspname = schema->nspname,
                .relname = schema->relname,
                .first_record = schema->first_record,
            };
    }
}

struct channel_message ledger_build_hello(const struct ledger *ledger, struct arena *arena)
{
    struct channel_message message = {
        .kind = CHANNEL_HELLO,
        .lsn = ledger->position,
        .has_tables = true,
        .tables = ledger_list_sink_tables(ledger, arena),
        .hello = {.ledger_version = LEDGER_VERSION,
                  .first_lsn = ledger->first_lsn,
                  .timeline = ledger->timeline,
                  .has_backfill = ledger->backfill.count > 0,
                  .backfill = ledger->backfill,
                  .filters = ledger->filters,
                  .source = ledger->source,
                  .alias_of = ledger->alias_of},
    };

    add_foreign_tables(ledger, &message.hello, arena);
    return message;
}
