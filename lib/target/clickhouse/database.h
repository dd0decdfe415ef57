/*
 * The tables of one ClickHouse database, and the state table that describes them.
 *
 * ClickHouse has no locks, so the latest process of a feed takes it over: it creates a lock table
 * of its own and drops all others. Each insert reads the writer's lock table when it starts, and
 * all queries of a feed have one id, under which the server runs one at a time. So once the new
 * process has run a query, an earlier one can insert nothing more.
 */
#ifndef PGCDC_TARGET_CLICKHOUSE_DATABASE_H
#define PGCDC_TARGET_CLICKHOUSE_DATABASE_H

#include "apply/state_store.h"
#include "base/map.h"
#include "target/clickhouse/table.h"

#define CLICKHOUSE_STATE_TABLE "_pgcdc_state"

/* Starts zeroed but for `client`. */
struct clickhouse_database {
    struct state_backend backend;
    struct clickhouse_client client;
    struct clickhouse_table **tables;
    size_t table_count;
    size_t table_capacity;
    struct map tables_by_name;

    char *feed_id;
    struct state_store *state_store;
    struct buf ledger;
    uint64_t revision; /* numbers both the writes of the state table and the transactions */
    uint64_t committed_revision; /* rows with a higher _transaction are not committed */
    bool is_commit_unsaved;
    bool may_have_uncommitted_rows;
    bool has_obsolete_storages;
};

/* Takes over `feed_id`, and loads the state, unless that is the current feed. */
bool clickhouse_select_feed(struct clickhouse_database *database, const char *feed_id,
                            struct error *err);
/* Returns the table with the view `name`, which need not exist. */
struct clickhouse_table *clickhouse_get_table(struct clickhouse_database *database,
                                              const char *name);
/* Sends all rows, stores the ledger with the layouts, and makes the views follow. */
bool clickhouse_sync(struct clickhouse_database *database, struct error *err);
void clickhouse_database_release(struct clickhouse_database *database);

/* Replaces the views of the feed that differ from their layouts, and drops its unused storages.
 * With `is_loading`, it also finds the tables that are missing or foreign. */
bool clickhouse_reconcile(struct clickhouse_database *database, bool is_loading, struct error *err);

/* If `may_have_uncommitted_rows` is set, deletes those of the feed's storages without a key. */
bool clickhouse_delete_uncommitted_rows(struct clickhouse_database *database, struct error *err);

#endif
