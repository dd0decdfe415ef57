#include "tools/cutover/feeds.h"

#include <stdlib.h>

#include "base/units.h"
#include "state/divergence.h"
#include "state/ledger_json.h"
#include "state/table_state_machine.h"
#include "target/postgres/state_store.h"
#include "tools/slot/command.h"

static const char SQL_DELETE_FEED[] = "WITH claims AS (DELETE FROM pgcdc.claims WHERE feed = $1),"
                                      " holdings AS (DELETE FROM pgcdc.holdings WHERE feed = $1) "
                                      "DELETE FROM pgcdc.feeds WHERE id = $1";

static const char SQL_INSERT_FEED[] = "INSERT INTO pgcdc.feeds (id, system_id, database, slot,"
                                      " revision, state) VALUES ($1, $2, $3, $4, 1, $5)";

static const char SQL_INSERT_TABLE[] =
    "WITH holding AS (INSERT INTO pgcdc.holdings (feed, id, state) VALUES ($1, $2, $3))"
    " INSERT INTO pgcdc.claims (schema_name, table_name, feed) VALUES ($4, $5, $1)"
    " ON CONFLICT (schema_name, table_name) DO UPDATE SET feed = $1";

static const char SQL_RETIRE_FEED[] =
    "WITH claims AS (DELETE FROM pgcdc.claims WHERE feed = $1)"
    " UPDATE pgcdc.feeds SET revision = revision + 1, state = jsonb_set(state, '{source}',"
    "  coalesce(nullif(state->'source', 'null'), '{}') || jsonb_build_object('diverged',"
    "   '" DIVERGENCE_BY_CUTOVER "')) WHERE id = $1";

/* The reverse publication also takes future tables, so it names those that it must not have. */
static struct text_list list_reverse_exclusions(const struct inventory *inventory,
                                                struct text_list patterns, struct arena *arena)
{
    struct text_list names = {
        arena_alloc(arena, (inventory->count + patterns.count + 1) * sizeof(char *)), 0};

    for (size_t i = 0; i < patterns.count; i++)
        names.items[names.count++] = patterns.items[i];
    for (size_t i = 0; i < inventory->count; i++) {
        const struct inventory_relation *table = &inventory->relations[i];

        if (table->kind != INVENTORY_MATERIALIZED_VIEW &&
            (table->is_excluded || table->is_unlogged) &&
            strcmp(table->name, table->root_name) == 0)
            names.items[names.count++] = table->name;
    }
    return names;
}

static bool create_state_tables(struct db *db, struct error *err)
{
    struct target_connection connection = {.db = db};
    struct postgres_state_store *store = postgres_store_new(&connection, NULL, NULL);
    struct feed_id_list feeds = {0};
    /* Listing the feeds creates the tables that are missing. */
    bool ok = postgres_store_list_feeds(store, &feeds, err);

    for (size_t i = 0; i < feeds.count; i++)
        free(feeds.ids[i]);
    free(feeds.ids);
    postgres_store_free(store);
    return ok;
}

bool feeds_create_reverse_slot(const struct cutover *cutover, struct error *err)
{
    const struct cutover_options *options = cutover->options;
    struct arena arena = {0};
    struct slot_request request = {
        .name = options->reverse_slot,
        .all_tables = true,
        .selection.excluded = list_reverse_exclusions(&cutover->target.inventory,
                                                      options->selection.excluded, &arena),
    };
    bool ok = selection_compile(&request.selection, err) &&
              slot_command_create(cutover->target.db, &request, err);

    selection_release(&request.selection);
    arena_release(&arena);
    if (!ok)
        return error_context(err, "could not create the reverse slot");
    return create_state_tables(cutover->source.db, err);
}

bool feeds_drop_slot(struct db *db, const char *name, struct error *err)
{
    return slot_command_drop(
        db, &(struct slot_request){.name = name, .force = true, .if_exists = true}, err);
}

/* Returns the id that pgcdc-apply gives to the reverse feed. The caller frees it. */
static char *format_reverse_feed_id(const struct cutover *cutover)
{
    return mem_format("%s/%s/%s", cutover->target.identity.system_id,
                      cutover->target.identity.database, cutover->options->reverse_slot);
}

/* Fails unless the reverse publication, whose tables are `tables`, has each replicated table. */
static bool check_reverse_tables(const struct inventory *inventory,
                                 const struct catalog_snapshot *tables, struct error *err)
{
    for (size_t i = 0; i < inventory->count; i++) {
        const struct inventory_relation *table = &inventory->relations[i];

        if (table->is_excluded || table->kind != INVENTORY_TABLE || table->is_unlogged ||
            catalog_snapshot_find_identity(tables, table->oid))
            continue;
        error_set(err, STATUS_PERMANENT, "cannot publish table %s for the reverse slot",
                  table->name);
        return error_hint(err, "Give it a primary key or REPLICA IDENTITY FULL on both servers.");
    }
    return true;
}

static void queue_ledger(const struct cutover *cutover, struct db *db, const struct ledger *ledger)
{
    const struct server_identity *identity = &cutover->target.identity;
    char *feed_id = format_reverse_feed_id(cutover);
    struct buf record = {0};

    ledger_json_write_head(ledger, (struct ledger_head_format){.omits_position = true}, &record);
    db_queue_prepared(db, SQL_DELETE_FEED, DB_ARGS(feed_id));
    db_queue_prepared(db, SQL_INSERT_FEED,
                      DB_ARGS(feed_id, identity->system_id, identity->database,
                              cutover->options->reverse_slot, buf_get_text(&record)));
    for (size_t i = 0; i < ledger->table_count; i++) {
        const struct table_state *table = ledger->tables[i];

        record.len = 0;
        ledger_json_write_table(table, &record);
        db_queue_prepared(db, SQL_INSERT_TABLE,
                          DB_ARGS(feed_id, format_i64(table->id).text, buf_get_text(&record),
                                  table->target_nspname, table->target_relname));
    }
    buf_release(&record);
    free(feed_id);
}

bool feeds_store_reverse_ledger(const struct cutover *cutover, struct db *db, struct error *err)
{
    const struct cutover_side *target = &cutover->target;
    struct catalog catalog = {.db = target->db, .publication = cutover->options->reverse_slot};
    struct catalog_snapshot tables = {0};
    struct ledger ledger = {.timeline = target->identity.timeline,
                            .source.system_id = mem_copy_text(target->identity.system_id)};
    bool ok = catalog_read_snapshot(&catalog, CATALOG_ALL_TABLES, &tables, err) &&
              check_reverse_tables(&target->inventory, &tables, err);

    for (size_t i = 0; ok && i < tables.table_count; i++) {
        const struct table_schema *schema = tables.tables[i];
        struct table_state *table = table_state_process_snapshot(
            &ledger, schema, &(struct snapshot_event){.lsn = tables.seen_at}, SNAPSHOT_REPLACES);

        table_state_set_target_name(table, schema->nspname, schema->relname);
    }
    if (ok)
        queue_ledger(cutover, db, &ledger);
    ok = ok && (db_sync_pipeline(db, err) ||
                error_context(err, "could not store the state of the reverse pipeline"));
    ledger_release(&ledger);
    catalog_snapshot_release(&tables);
    catalog_release(&catalog);
    return ok;
}

bool feeds_set_reverse_position(const struct cutover *cutover, struct db *db, lsn_t position,
                                struct error *err)
{
    char *feed_id = format_reverse_feed_id(cutover);
    bool ok = db_execute(db, "UPDATE pgcdc.feeds SET position = $2 WHERE id = $1",
                         DB_ARGS(feed_id, lsn_format(position).text), err);

    free(feed_id);
    return ok;
}

bool feeds_retire(struct db *target, const char *feed_id, struct error *err)
{
    return db_execute(target, SQL_RETIRE_FEED, DB_ARGS(feed_id), err);
}
