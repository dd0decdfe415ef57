/* The Delta tables under one root that a process has opened, and the commits that publish them. */
#ifndef PGCDC_TARGET_DELTA_LAKE_H
#define PGCDC_TARGET_DELTA_LAKE_H

#include "apply/state_store.h"
#include "base/map.h"
#include "target/delta/feed_log.h"
#include "target/delta/table.h"

/* Starts with `store` and `retention_ms` set. */
struct lake {
    struct state_backend backend;
    struct object_store *store;
    int64_t retention_ms;

    struct delta_table **tables;
    size_t table_count;
    size_t table_capacity;
    struct map tables_by_directory;

    char *feed_id;
    struct feed_log feed_log;
    struct state_store *state_store;
    struct pending_write_list writes; /* of the sync that is running */
    lsn_t position;                   /* of the last commit of the engine */
};

/* Makes lake->state_store that of `feed_id`. Nothing may be unpublished if that is another feed. */
void lake_select_feed(struct lake *lake, const char *feed_id);
/* Returns the loaded table `name`, which need not exist; or NULL. */
struct delta_table *lake_get_table(struct lake *lake, struct table_name name, struct error *err);
/* Returns true if a table has unpublished changes. */
bool lake_is_modified(const struct lake *lake);
/* Publishes every table and the ledger atomically, and then cleans up. */
bool lake_publish(struct lake *lake, struct error *err);
void lake_release(struct lake *lake);

#endif
