/* Polls the catalog for DDL, and announces the changed tables in the output. */
#include "capture/stream/catalog_cache.h"

#include <stdlib.h>

#include "base/backoff.h"
#include "base/wait.h"
#include "pg/catalog_fingerprint.h"

enum {
    MIN_POLL_INTERVAL_MS = 1000,
    /* The poll interval is this many times the duration of a poll, up to a limit per relation. */
    POLL_COST_RATIO = 100,
    MAX_POLL_INTERVAL_MS_PER_RELATION = 5,
    /* The wait is bounded, since the commit may be waiting for this stream as a synchronous
       standby. */
    VISIBILITY_TIMEOUT_MS = 5000,
    /* Reading one table takes about as long as the fingerprint of this many relations. */
    TABLE_READ_COST = 500,
    /* A leaf takes about as long to read as the fingerprint of this many relations. */
    LEAF_READ_COST = 10,
    /* A whole snapshot, with the work that follows it, takes as long as this many fingerprints. */
    SNAPSHOT_COST_RATIO = 8,
};

/* The last standalone `schema` event of each table. */
struct announced_schemas {
    struct table_schema **items; /* an item is NULL once the WAL has contradicted it */
    size_t count;
    struct map items_by_oid; /* the values point into `items` */
};

struct catalog_cache {
    const struct selection *selection;
    struct source *source;
    struct event_output *output;
    struct catalog catalog; /* has no selection, since a partition is selected by its root */

    struct catalog_snapshot snapshot;
    bool is_loaded;
    /* Those of `snapshot`, or of the latest table that has been read by itself. */
    lsn_t seen_at;
    uint32_t xmax;
    struct catalog_fingerprint fingerprint;
    uint32_t fingerprint_xmin; /* `fingerprint` includes every older transaction */
    uint64_t revision;
    struct selected_tables tables;

    struct map root_oids; /* from the oid of each partition ever seen to a uint32_t; 0 for none */
    struct arena root_oid_arena;

    /* The snapshot is valid for these transactions, which may be later than it. */
    struct mvcc_snapshot visibility;
    lsn_t refresh_lsn;
    uint32_t invisible_xid; /* a transaction that was streamed but is not visible; or 0 */

    bool has_announced_listing;
    struct table_identity_list announced_listing;
    struct announced_schemas announced;
    bool has_pending_schemas;
    /* The uint32_t oids of the only tables that may need an event; empty if any table may. */
    struct buf pending_oids;
    lsn_t announced_lsn;

    /* The time of the last full refresh, and that of the single tables' refreshes since. */
    int64_t full_refresh_ms;
    int64_t table_refresh_ms;

    int64_t next_poll_ms;
    lsn_t polled_position;
};

struct catalog_cache *catalog_cache_new(const struct stream_options *options, struct source *source,
                                        struct event_output *output)
{
    struct catalog_cache *cache = mem_alloc_zeroed(1, sizeof *cache);

    *cache = (struct catalog_cache){
        .selection = &options->selection,
        .source = source,
        .output = output,
        .catalog.embed_json = options->writer_options.style.json == JSON_NESTED,
    };
    return cache;
}

static void release_announced_schemas(struct announced_schemas *announced)
{
    for (size_t i = 0; i < announced->count; i++)
        table_schema_unref(announced->items[i]);
    free(announced->items);
    map_release(&announced->items_by_oid);
    *announced = (struct announced_schemas){0};
}

static void release_snapshot(struct catalog_cache *cache)
{
    catalog_snapshot_release(&cache->snapshot);
    free(cache->tables.schemas);
    free(cache->tables.identities);
    cache->tables = (struct selected_tables){0};
    cache->is_loaded = false;
}

/* Discards all that belongs to one connection. The roots of partitions remain. */
static void clear_cache(struct catalog_cache *cache)
{
    release_snapshot(cache);
    catalog_release(&cache->catalog);
    mvcc_snapshot_release(&cache->visibility);
    table_identity_list_release(&cache->announced_listing);
    release_announced_schemas(&cache->announced);
    cache->has_announced_listing = false;
    cache->invisible_xid = 0;
}

void catalog_cache_free(struct catalog_cache *cache)
{
    clear_cache(cache);
    map_release(&cache->root_oids);
    arena_release(&cache->root_oid_arena);
    buf_release(&cache->pending_oids);
    free(cache);
}

struct catalog *catalog_cache_acquire_catalog(struct catalog_cache *cache, struct error *err)
{
    cache->catalog.publication = source_get_publication(cache->source);
    cache->catalog.db = source_acquire_sql_db(cache->source, err);
    return cache->catalog.db ? &cache->catalog : NULL;
}

static void set_root_oid(struct catalog_cache *cache, uint32_t partition_oid, uint32_t root_oid)
{
    void **value = map_put(&cache->root_oids, MAP_KEY(partition_oid));

    if (!*value)
        *value = arena_alloc(&cache->root_oid_arena, sizeof root_oid);
    *(uint32_t *)*value = root_oid;
}

static void record_partitions(struct catalog_cache *cache, const struct table_schema *table)
{
    const struct table_catalog *catalog = table_catalog_get_or_empty(table->catalog);

    /* A detached partition that is published by itself no longer belongs to its root. */
    if (map_get(&cache->root_oids, MAP_KEY(table->oid)))
        set_root_oid(cache, table->oid, 0);
    for (size_t i = 0; i < catalog->storage_count; i++)
        if (catalog->storage[i].oid != table->oid)
            set_root_oid(cache, catalog->storage[i].oid, table->oid);
}

void catalog_cache_add_former_partitions(struct catalog_cache *cache, struct sink_table_list tables)
{
    for (const struct sink_table *table = tables.items;
         table && table < tables.items + tables.count; table++)
        for (size_t i = 0; i < table->leaf_count; i++)
            if (!catalog_snapshot_find_table(&cache->snapshot, table->leaves[i]))
                set_root_oid(cache, table->leaves[i], table->oid);
}

static struct table_identity_list get_selected_identities(const struct catalog_cache *cache)
{
    return (struct table_identity_list){cache->tables.identities, cache->tables.count};
}

struct table_listing catalog_cache_announce_listing(struct catalog_cache *cache)
{
    table_identity_list_release(&cache->announced_listing);
    cache->announced_listing = table_identity_list_copy(get_selected_identities(cache));
    cache->has_announced_listing = true;
    return (struct table_listing){.tables = get_selected_identities(cache),
                                  .seen_at = cache->snapshot.seen_at};
}

static void write_listing_if_changed(struct catalog_cache *cache)
{
    if (cache->has_announced_listing &&
        !table_identity_list_equals(cache->announced_listing, get_selected_identities(cache)))
        event_output_add_event(
            cache->output,
            &(struct event){.kind = EVENT_TABLES, .tables = catalog_cache_announce_listing(cache)});
}

static void mark_all_pending(struct catalog_cache *cache)
{
    cache->has_pending_schemas = true;
    cache->pending_oids.len = 0;
}

static void mark_table_pending(struct catalog_cache *cache, uint32_t oid)
{
    size_t count = cache->pending_oids.len / sizeof oid;

    if (count >= cache->tables.count || (cache->has_pending_schemas && !count)) {
        mark_all_pending(cache);
        return;
    }
    cache->has_pending_schemas = true;
    buf_add(&cache->pending_oids, &oid, sizeof oid);
}

static bool replace_snapshot(struct catalog_cache *cache, struct error *err)
{
    struct selected_tables *tables = &cache->tables;
    struct catalog_snapshot snapshot = {0};

    if (!catalog_read_snapshot(&cache->catalog, CATALOG_ALL_TABLES, &snapshot, err)) {
        catalog_snapshot_release(&snapshot);
        return false;
    }
    release_snapshot(cache);
    cache->snapshot = snapshot;
    cache->seen_at = snapshot.seen_at;
    cache->xmax = snapshot.visibility.xmax;
    tables->schemas = mem_alloc_zeroed(snapshot.table_count + 1, sizeof(struct table_schema *));
    tables->identities = mem_alloc_zeroed(snapshot.table_count + 1, sizeof *tables->identities);
    for (size_t i = 0; i < snapshot.table_count; i++) {
        struct table_schema *table = snapshot.tables[i];

        record_partitions(cache, table);
        if (selection_matches(cache->selection, table->nspname, table->relname)) {
            tables->schemas[tables->count] = table;
            tables->identities[tables->count++] = table_identity_from_schema(table);
        }
    }
    cache->is_loaded = true;
    cache->revision++;
    mark_all_pending(cache);
    write_listing_if_changed(cache);
    return true;
}

static bool read_visibility(struct catalog_cache *cache, struct db *db, struct error *err)
{
    struct db_result *result = db_query_row(db, "SELECT pg_current_snapshot()", DB_NO_ARGS, err);
    bool ok = result && mvcc_snapshot_parse(&cache->visibility, db_get_text(result, 0, 0), err);

    db_result_free(result);
    return ok && server_read_position(db, &cache->refresh_lsn, err);
}

static void schedule_next_poll(struct catalog_cache *cache, int64_t poll_duration_ms)
{
    int64_t interval_ms = POLL_COST_RATIO * poll_duration_ms;
    /* A poll may be slow because of a busy machine or a new connection, not a large catalog. */
    int64_t max_interval_ms = MIN_POLL_INTERVAL_MS + MAX_POLL_INTERVAL_MS_PER_RELATION *
                                                         (int64_t)cache->snapshot.relation_count;

    interval_ms = interval_ms < max_interval_ms ? interval_ms : max_interval_ms;
    interval_ms = interval_ms > MIN_POLL_INTERVAL_MS ? interval_ms : MIN_POLL_INTERVAL_MS;
    cache->next_poll_ms = clock_get_monotonic_ms() + interval_ms;
}

static size_t get_read_cost(const struct table_schema *table)
{
    return TABLE_READ_COST + LEAF_READ_COST * table->catalog->storage_count;
}

/*
 * Returns true if reading `table` is cheaper than a full refresh. That serves all tables, so it is
 * preferred once the single reads have taken as long.
 */
static bool is_table_refresh_cheaper(const struct catalog_cache *cache,
                                     const struct table_schema *table)
{
    return cache->snapshot.relation_count > get_read_cost(table) &&
           cache->table_refresh_ms < cache->full_refresh_ms;
}

/* Replaces the schema `old` with `table`, which has the same identity. */
static void replace_table(struct catalog_cache *cache, struct table_schema *old,
                          const struct table_schema *table)
{
    const struct table_identity *identity =
        catalog_snapshot_find_identity(&cache->snapshot, old->oid);
    struct table_schema *copy = table_schema_ref(table);

    cache->snapshot.tables[identity - cache->snapshot.identities.items] = copy;
    for (size_t i = 0; i < cache->tables.count; i++) {
        if (cache->tables.schemas[i] != old)
            continue;
        cache->tables.schemas[i] = copy;
        cache->tables.identities[i] = table_identity_from_schema(copy);
    }
    table_schema_unref(old);
    mark_table_pending(cache, copy->oid);
}

/* Returns true if the listing and the index of partitions stay valid with `b` instead of `a`. */
static bool has_same_identity(const struct table_schema *a, const struct table_schema *b)
{
    if (a->oid != b->oid || a->membership != b->membership ||
        !table_schema_has_name(a, b->nspname, b->relname) ||
        a->catalog->storage_count != b->catalog->storage_count)
        return false;
    for (size_t i = 0; i < a->catalog->storage_count; i++)
        if (a->catalog->storage[i].oid != b->catalog->storage[i].oid)
            return false;
    return true;
}

/* Reads `cached` again. Sets *is_current if the cache then has it, as of `xid` unless that is 0. */
static bool refresh_table(struct catalog_cache *cache, struct table_schema *cached, uint32_t xid,
                          lsn_t commit_lsn, bool *is_current, struct error *err)
{
    int64_t start_ms = clock_get_monotonic_ms();
    struct catalog_snapshot snapshot = {0};
    bool ok = catalog_cache_acquire_catalog(cache, err) &&
              catalog_read_snapshot(&cache->catalog, cached->oid, &snapshot, err);

    *is_current = ok && snapshot.table_count == 1 && commit_lsn < snapshot.seen_at &&
                  (!xid || mvcc_snapshot_is_visible(&snapshot.visibility, xid)) &&
                  has_same_identity(cached, snapshot.tables[0]);
    if (*is_current && !is_same_table_definition(cached, snapshot.tables[0])) {
        replace_table(cache, cached, snapshot.tables[0]);
        cache->seen_at = snapshot.seen_at;
        cache->xmax = snapshot.visibility.xmax;
    }
    catalog_snapshot_release(&snapshot);
    cache->table_refresh_ms += clock_get_monotonic_ms() - start_ms;
    return ok;
}

/* Reads the tables whose files may have changed, if that is cheap. Sets *is_current if it has. */
static bool refresh_updated_tables(struct catalog_cache *cache, bool *is_current, struct error *err)
{
    struct db_result *updated =
        catalog_list_updated_tables(cache->catalog.db, cache->fingerprint_xmin, err);
    struct map seen_oids = {0};
    struct buf root_oids = {0};
    size_t cost = 0;
    bool ok = updated != NULL;

    for (int row = 0; ok && row < db_get_row_count(updated); row++) {
        const struct table_schema *table =
            catalog_snapshot_find_table(&cache->snapshot, db_get_oid(updated, row, 0));

        if (!table || map_get(&seen_oids, MAP_KEY(table->oid)))
            continue;
        *map_put(&seen_oids, MAP_KEY(table->oid)) = cache;
        buf_add(&root_oids, &table->oid, sizeof table->oid);
        cost += get_read_cost(table);
    }
    *is_current = cost < SNAPSHOT_COST_RATIO * cache->snapshot.relation_count;
    for (size_t i = 0; ok && *is_current && i < seen_oids.count; i++) {
        uint32_t oid = ((const uint32_t *)(const void *)root_oids.data)[i];

        ok = refresh_table(cache, catalog_snapshot_find_table(&cache->snapshot, oid), 0, LSN_NONE,
                           is_current, err);
    }
    buf_release(&root_oids);
    map_release(&seen_oids);
    db_result_free(updated);
    return ok;
}

/* Reads what has changed between the cached fingerprint and `fingerprint`. */
static bool follow_fingerprint(struct catalog_cache *cache, struct catalog_fingerprint fingerprint,
                               struct error *err)
{
    bool is_current = cache->is_loaded && fingerprint.definitions == cache->fingerprint.definitions;

    if (is_current && fingerprint.files != cache->fingerprint.files &&
        !refresh_updated_tables(cache, &is_current, err))
        return false;
    return is_current || replace_snapshot(cache, err);
}

bool catalog_cache_refresh(struct catalog_cache *cache, struct error *err)
{
    const struct catalog *catalog = catalog_cache_acquire_catalog(cache, err);
    int64_t start_ms = clock_get_monotonic_ms();
    struct catalog_fingerprint fingerprint;

    /* In this order, the fingerprint and the snapshot include every transaction that is visible. */
    if (!catalog || !read_visibility(cache, catalog->db, err) ||
        !catalog_read_fingerprint(catalog->db, &fingerprint, err))
        return false;

    int64_t poll_duration_ms = clock_get_monotonic_ms() - start_ms;

    if (!follow_fingerprint(cache, fingerprint, err))
        return false;
    cache->full_refresh_ms = clock_get_monotonic_ms() - start_ms;
    cache->table_refresh_ms = 0;
    cache->fingerprint = fingerprint;
    cache->fingerprint_xmin = cache->visibility.xmin;
    if (cache->invisible_xid && mvcc_snapshot_is_visible(&cache->visibility, cache->invisible_xid))
        cache->invisible_xid = 0;
    schedule_next_poll(cache, poll_duration_ms);
    return true;
}

bool catalog_cache_reload(struct catalog_cache *cache, struct error *err)
{
    clear_cache(cache);
    return catalog_cache_refresh(cache, err);
}

bool catalog_cache_consume_poll_timer(struct catalog_cache *cache, lsn_t position)
{
    if (clock_get_monotonic_ms() < cache->next_poll_ms ||
        (position == cache->polled_position && !cache->invisible_xid))
        return false;
    cache->polled_position = position;
    return true;
}

static bool has_transaction(const struct catalog_cache *cache, uint32_t xid, lsn_t commit_lsn)
{
    return commit_lsn < cache->refresh_lsn && mvcc_snapshot_is_visible(&cache->visibility, xid);
}

/* A commit is decoded before it becomes visible, by as long as a synchronous standby needs. */
bool catalog_cache_wait_for_transaction(struct catalog_cache *cache, uint32_t xid, lsn_t commit_lsn,
                                        struct error *err)
{
    int64_t deadline_ms =
        clock_get_monotonic_ms() + (cache->invisible_xid ? 0 : VISIBILITY_TIMEOUT_MS);
    struct backoff backoff = backoff_new(1, VISIBILITY_TIMEOUT_MS);

    for (int64_t delay_ms = 0; !has_transaction(cache, xid, commit_lsn);
         delay_ms = backoff_next_delay(&backoff)) {
        if ((delay_ms && !wait_sleep(delay_ms, err)) || !catalog_cache_refresh(cache, err))
            return false;
        if (clock_get_monotonic_ms() + delay_ms >= deadline_ms &&
            !has_transaction(cache, xid, commit_lsn)) {
            cache->invisible_xid = xid;
            break;
        }
    }
    return true;
}

bool catalog_cache_wait_for_table(struct catalog_cache *cache, uint32_t oid, uint32_t xid,
                                  lsn_t commit_lsn, struct error *err)
{
    struct table_schema *cached = catalog_snapshot_find_table(&cache->snapshot, oid);
    bool is_current = has_transaction(cache, xid, commit_lsn);

    if (!is_current && cached && is_table_refresh_cheaper(cache, cached) &&
        !refresh_table(cache, cached, xid, commit_lsn, &is_current, err))
        return false;
    return is_current || catalog_cache_wait_for_transaction(cache, xid, commit_lsn, err);
}

bool catalog_cache_is_xid_invisible(const struct catalog_cache *cache, uint32_t xid)
{
    return cache->invisible_xid == xid;
}

const struct selected_tables *catalog_cache_get_tables(const struct catalog_cache *cache)
{
    return &cache->tables;
}

const struct table_schema *catalog_cache_find_table(const struct catalog_cache *cache, uint32_t oid)
{
    const struct table_schema *table = catalog_snapshot_find_table(&cache->snapshot, oid);
    const uint32_t *root_oid = table ? NULL : map_get(&cache->root_oids, MAP_KEY(oid));

    return root_oid ? catalog_snapshot_find_table(&cache->snapshot, *root_oid) : table;
}

uint64_t catalog_cache_get_revision(const struct catalog_cache *cache)
{
    return cache->revision;
}

lsn_t catalog_cache_get_refresh_lsn(const struct catalog_cache *cache)
{
    return cache->refresh_lsn;
}

uint32_t catalog_cache_get_xmax(const struct catalog_cache *cache)
{
    return cache->xmax;
}

/* Returns true if the table's last standalone event has the same definition as `schema`. */
static bool is_schema_announced(const struct catalog_cache *cache,
                                const struct table_schema *schema)
{
    struct table_schema **item = map_get(&cache->announced.items_by_oid, MAP_KEY(schema->oid));

    return item && *item && is_same_table_definition(schema, *item);
}

void catalog_cache_record_wal_schema(struct catalog_cache *cache, const struct table_schema *schema)
{
    struct table_schema **item = map_get(&cache->announced.items_by_oid, MAP_KEY(schema->oid));
    const struct table_schema *cached = catalog_snapshot_find_table(&cache->snapshot, schema->oid);

    if (is_schema_announced(cache, schema))
        return;
    if (item) {
        table_schema_unref(*item);
        *item = NULL;
    }
    if (item && cached && table_schema_has_name(cached, schema->nspname, schema->relname))
        mark_table_pending(cache, schema->oid);
    else
        mark_all_pending(cache);
}

/* One call of catalog_cache_write_pending_schemas(). */
struct announcement {
    lsn_t position;
    void (*add_checkpoint)(void *context);
    void *context;
    size_t written_count;
};

/* Writes the standalone event of `table`, unless its last one has the same definition. */
static void announce_schema(struct catalog_cache *cache, const struct table_schema *table,
                            struct announcement *announcement)
{
    if (is_schema_announced(cache, table))
        return;
    if (announcement->written_count && announcement->written_count % MAX_TABLES_PER_CHECKPOINT == 0)
        announcement->add_checkpoint(announcement->context);
    announcement->written_count++;

    struct table_schema draft = *table;

    draft.lsn = announcement->position;

    struct table_schema *schema = table_schema_derive(&draft);

    event_output_add_schema(cache->output, schema);
    table_schema_unref(schema);
}

static void announce_all_tables(struct catalog_cache *cache, struct announcement *announcement)
{
    struct announced_schemas announced = {
        .items = mem_alloc_zeroed(cache->tables.count + 1, sizeof(struct table_schema *)),
        .count = cache->tables.count,
    };

    for (size_t i = 0; i < announced.count; i++) {
        const struct table_schema *table = cache->tables.schemas[i];

        announced.items[i] = table_schema_ref(table);
        *map_put(&announced.items_by_oid, MAP_KEY(table->oid)) = &announced.items[i];
        announce_schema(cache, table, announcement);
    }
    release_announced_schemas(&cache->announced);
    cache->announced = announced;
}

static void announce_pending_tables(struct catalog_cache *cache, struct announcement *announcement)
{
    const uint32_t *oids = (const void *)cache->pending_oids.data;

    for (size_t i = 0; i < cache->pending_oids.len / sizeof *oids; i++) {
        struct table_schema **item = map_get(&cache->announced.items_by_oid, MAP_KEY(oids[i]));
        const struct table_schema *table = catalog_snapshot_find_table(&cache->snapshot, oids[i]);

        /* The options do not select the table. */
        if (!item)
            continue;
        announce_schema(cache, table, announcement);
        table_schema_unref(*item);
        *item = table_schema_ref(table);
    }
}

bool catalog_cache_write_pending_schemas(struct catalog_cache *cache, lsn_t position,
                                         void (*add_checkpoint)(void *context), void *context)
{
    if (!cache->has_pending_schemas || position < cache->seen_at || cache->invisible_xid)
        return false;

    struct announcement announcement = {position, add_checkpoint, context, 0};
    bool is_for_all_tables = !cache->pending_oids.len;

    (is_for_all_tables ? announce_all_tables : announce_pending_tables)(cache, &announcement);
    cache->announced_lsn = position;
    cache->has_pending_schemas = false;
    cache->pending_oids.len = 0;
    return is_for_all_tables && announcement.written_count > 0;
}

bool catalog_cache_has_pending_schemas(const struct catalog_cache *cache)
{
    return cache->has_pending_schemas;
}

bool catalog_cache_is_snapshot_announced(const struct catalog_cache *cache)
{
    return cache->announced_lsn >= cache->seen_at;
}
