/* The target's transactions, and the state of its feeds in the schema "pgcdc". */
#ifndef PGCDC_TARGET_POSTGRES_STATE_STORE_H
#define PGCDC_TARGET_POSTGRES_STATE_STORE_H

#include "target/postgres/connection.h"
#include "target/postgres/target_catalog.h"

struct postgres_state_store;

/* Returns a store that borrows its arguments. It clears the cache of `catalog` when necessary. */
struct postgres_state_store *postgres_store_new(struct target_connection *connection,
                                                struct target_catalog *catalog,
                                                const struct apply_policy *policy);
void postgres_store_free(struct postgres_state_store *store);

/* Returns the feed of the current transaction. */
const struct feed *postgres_store_get_feed(const struct postgres_state_store *store);
/* Returns the id of the last transaction's feed, or NULL before the first transaction. */
const char *postgres_store_get_feed_id(const struct postgres_state_store *store);

/* These implement the operations of the same names in struct transaction_ops and struct state_ops.
 */
bool postgres_store_begin(struct postgres_state_store *store, const struct begin_options *options,
                          struct error *err);
bool postgres_store_load(struct postgres_state_store *store, const struct begin_options *options,
                         struct stored_ledger *stored, struct error *err);
bool postgres_store_commit(struct postgres_state_store *store, struct error *err);
void postgres_store_rollback(struct postgres_state_store *store);
bool postgres_store_sync(struct postgres_state_store *store, struct error *err);
bool postgres_store_list_feeds(struct postgres_state_store *store, struct feed_id_list *feeds,
                               struct error *err);
/* Implements state_ops.store: queues the statements that store `update`. */
bool postgres_store_queue_update(struct postgres_state_store *store,
                                 const struct ledger_update *update, struct error *err);

/*
 * For a policy with parallel sinks, once at the end: sets *is_only_process to whether no other
 * process applies this feed.
 */
bool postgres_store_check_only_process(struct postgres_state_store *store, bool *is_only_process,
                                       struct error *err);

/* Queues a new revision of the feed `feed_id` on `db`, so that its processes reload the ledger. */
void postgres_store_queue_revision_increment(struct db *db, const char *feed_id);
/* Accepts `count` such revisions, which this process has committed during the open transaction. */
void postgres_store_expect_revision_increments(struct postgres_state_store *store, int64_t count);

/* Remembers the owner, or NULL, that the table `label` had when it was inspected. */
void postgres_store_remember_owner(struct postgres_state_store *store, const char *label,
                                   const char *owner);
/* Makes the feed the owner of `table`. Fails if that has changed owners since it was inspected. */
bool postgres_store_claim_table(struct postgres_state_store *store,
                                const struct target_table *table, struct error *err);
/* Queues the removal of the feed's claim on the table `name`. */
void postgres_store_release_claim(struct postgres_state_store *store, struct table_name name);

/* A table that needs a resync. */
struct stale_table {
    int64_t state_id;
    const char *reason; /* completes "table T ..." */
};

/* Queues the statements that mark a stored table state stale, in the open transaction. */
void postgres_store_queue_stale_mark(struct postgres_state_store *store,
                                     const struct stale_table *table);
/* Marks stored table states stale, in a transaction of its own. It only warns of a failure. */
void postgres_store_mark_stale(struct postgres_state_store *store, const struct stale_table *tables,
                               size_t table_count);

#endif
