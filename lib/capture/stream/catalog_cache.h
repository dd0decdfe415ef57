/*
 * The stream's cached catalog snapshot. DDL sends nothing through the WAL, so the cache polls the
 * catalog's fingerprint, and reports what has changed in `tables` events and in standalone `schema`
 * events, which have an LSN of their own instead of a transaction.
 */
#ifndef PGCDC_CAPTURE_STREAM_CATALOG_CACHE_H
#define PGCDC_CAPTURE_STREAM_CATALOG_CACHE_H

#include "capture/stream/source.h"
#include "model/channel_message.h"

/* A sink may hold locks on each table until the next checkpoint, and its lock table is limited. */
enum { MAX_TABLES_PER_CHECKPOINT = 100 };

/* The published tables that the options select. Valid until the next refresh. */
struct selected_tables {
    struct table_schema **schemas;
    struct table_identity *identities; /* in the same order */
    size_t count;
};

struct catalog_cache;

/* Returns true if both schemas describe the same table equally, whenever each was read. */
static inline bool is_same_table_definition(const struct table_schema *a,
                                            const struct table_schema *b)
{
    return a->oid == b->oid && a->membership == b->membership &&
           table_schema_has_same_definition(a, b);
}

/* Returns an empty cache, which borrows its arguments. */
struct catalog_cache *catalog_cache_new(const struct stream_options *options, struct source *source,
                                        struct event_output *output);
void catalog_cache_free(struct catalog_cache *cache);

/* Discards what was cached and announced, and reads the catalog. Call it for each connection. */
bool catalog_cache_reload(struct catalog_cache *cache, struct error *err);
/* Reads a new catalog snapshot if there has been DDL, and then writes a `tables` event if needed.
 */
bool catalog_cache_refresh(struct catalog_cache *cache, struct error *err);
/* Returns true once for each poll that is due. None is due while `position` stays the same. */
bool catalog_cache_consume_poll_timer(struct catalog_cache *cache, lsn_t position);
/*
 * Refreshes the cache until it includes the committed transaction `xid`. After a timeout it returns
 * true all the same, and catalog_cache_is_xid_invisible() is true for `xid`.
 */
bool catalog_cache_wait_for_transaction(struct catalog_cache *cache, uint32_t xid, lsn_t commit_lsn,
                                        struct error *err);
/*
 * Does the same as catalog_cache_wait_for_transaction(), but in a large catalog it refreshes only
 * the table that `oid` is or is a partition of.
 */
bool catalog_cache_wait_for_table(struct catalog_cache *cache, uint32_t oid, uint32_t xid,
                                  lsn_t commit_lsn, struct error *err);
/* Returns true if the last wait that timed out was for `xid`, which is still invisible. */
bool catalog_cache_is_xid_invisible(const struct catalog_cache *cache, uint32_t xid);

/* Returns the selected tables of the cached snapshot. */
const struct selected_tables *catalog_cache_get_tables(const struct catalog_cache *cache);
/* Returns the table that `oid` is, or is or was a partition of; or NULL. Valid until a refresh. */
const struct table_schema *catalog_cache_find_table(const struct catalog_cache *cache,
                                                    uint32_t oid);
/* Returns a number that increases with each new catalog snapshot. */
uint64_t catalog_cache_get_revision(const struct catalog_cache *cache);
/* Returns the server's WAL position at the last refresh. */
lsn_t catalog_cache_get_refresh_lsn(const struct catalog_cache *cache);
/* Returns the first transaction id that was not assigned yet at the cached snapshot. */
uint32_t catalog_cache_get_xmax(const struct catalog_cache *cache);
/* Returns the reader of the whole publication, on the source's SQL connection; NULL on failure. */
struct catalog *catalog_cache_acquire_catalog(struct catalog_cache *cache, struct error *err);
/* Records the root of each partition in a sink's `tables` that the catalog no longer has. */
void catalog_cache_add_former_partitions(struct catalog_cache *cache,
                                         struct sink_table_list tables);

/* Returns the listing for a `start` event, and records it as announced. Valid until a refresh. */
struct table_listing catalog_cache_announce_listing(struct catalog_cache *cache);
/* Records a schema that was built from the WAL, which a standalone event may have to correct. */
void catalog_cache_record_wal_schema(struct catalog_cache *cache,
                                     const struct table_schema *schema);
/*
 * Between transactions: writes the standalone events that are due, and calls `add_checkpoint` after
 * every MAX_TABLES_PER_CHECKPOINT. Returns true if there were any, and tables may have been
 * renamed.
 */
bool catalog_cache_write_pending_schemas(struct catalog_cache *cache, lsn_t position,
                                         void (*add_checkpoint)(void *context), void *context);
/* Returns true if standalone events may be due once the stream has passed the cached snapshot. */
bool catalog_cache_has_pending_schemas(const struct catalog_cache *cache);
/* Returns true if the stream has passed the cached snapshot, and written its standalone events. */
bool catalog_cache_is_snapshot_announced(const struct catalog_cache *cache);

#endif
