/* Distinguishes a dropped table from one that has only left the publication or the selection. */
#include "capture/stream/dropped_tables.h"

#include <stdlib.h>

static const char SQL_MISSING_OIDS[] = "SELECT DISTINCT o FROM unnest($1::oid[]) o"
                                       " WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = o)";

/* Writes the event for those of `oids` that no relation has. It overwrites `oids`. */
static bool write_missing_oids(struct catalog_cache *cache, uint32_t *oids, size_t count,
                               struct event_output *output, struct error *err)
{
    struct catalog *catalog = catalog_cache_acquire_catalog(cache, err);
    char *oid_array = db_format_oid_array(oids, count);
    struct db_result *result =
        catalog ? db_query(catalog->db, SQL_MISSING_OIDS, DB_ARGS(oid_array), err) : NULL;

    free(oid_array);
    if (!result)
        return false;
    if (db_get_row_count(result)) {
        struct event event = {.kind = EVENT_TABLES,
                              .tables = catalog_cache_announce_listing(cache)};

        for (int row = 0; row < db_get_row_count(result); row++)
            oids[event.tables.dropped_count++] = db_get_oid(result, row, 0);
        event.tables.dropped_oids = oids;
        event_output_add_event(output, &event);
    }
    db_result_free(result);
    return true;
}

bool dropped_tables_announce(struct catalog_cache *cache, struct sinks *sinks,
                             struct event_output *output, uint64_t *revision, struct error *err)
{
    uint64_t current_revision = catalog_cache_get_revision(cache);
    uint32_t *oids = NULL;
    size_t count = 0;
    size_t capacity = 0;

    for (size_t i = 0; i < sinks_get_count(sinks); i++)
        current_revision += sinks_get_peer(sinks, i)->tables_revision;
    for (size_t i = 0; current_revision != *revision && i < sinks_get_count(sinks); i++) {
        struct sink_table_list tables = sinks_get_peer(sinks, i)->tables;

        for (size_t k = 0; k < tables.count; k++) {
            if (!tables.items[k].follows_drop ||
                catalog_cache_find_table(cache, tables.items[k].oid))
                continue;
            oids = mem_grow(oids, &capacity, count + 1, sizeof *oids);
            oids[count++] = tables.items[k].oid;
        }
    }
    *revision = current_revision;

    bool ok = !count || write_missing_oids(cache, oids, count, output, err);
    free(oids);
    return ok;
}
