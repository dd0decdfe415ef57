/* Starts and ends transactions, and stores ledgers and table claims in the schema "pgcdc". */
#include "target/postgres/state_store.h"

#include <stdlib.h>

#include "base/units.h"
#include "target/postgres/origin.h"

/* Advisory locks share one space with the application's, so the hashed text starts with pgcdc. */
#define LOCK_KEY "hashtextextended('pgcdc feed ' || $1, 0)"
#define PRESENCE_KEY "hashtextextended('pgcdc process ' || $1, 0)"

static const char CREATE_TABLES[] =
    "CREATE TABLE IF NOT EXISTS pgcdc.feeds (id text PRIMARY KEY, system_id text, database text,"
    " slot text, position pg_lsn, heartbeat timestamptz, revision bigint NOT NULL,"
    " state jsonb NOT NULL);"
    "CREATE TABLE IF NOT EXISTS pgcdc.holdings (feed text, id bigint, state jsonb NOT NULL,"
    " PRIMARY KEY (feed, id));"
    "CREATE TABLE IF NOT EXISTS pgcdc.claims (schema_name text, table_name text,"
    " feed text NOT NULL, PRIMARY KEY (schema_name, table_name));"
    "CREATE TABLE IF NOT EXISTS pgcdc.parked (feed text, holding bigint, commit_lsn bigint,"
    " lsn bigint, awaited_by text, body text NOT NULL,"
    " PRIMARY KEY (feed, holding, commit_lsn, lsn));"
    "CREATE INDEX IF NOT EXISTS parked_awaited_by ON pgcdc.parked USING hash (awaited_by)";

static const char FIND_TABLES[] =
    "SELECT EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid AND relname = 'parked')"
    " FROM pg_namespace n WHERE nspname = 'pgcdc'";

static const char STORE_TABLE_RECORD[] =
    "INSERT INTO pgcdc.holdings VALUES ($1, $2, $3)"
    " ON CONFLICT (feed, id) DO UPDATE SET state = excluded.state";

static const char READ_HEAD[] = "SELECT revision, position, state FROM pgcdc.feeds WHERE id = $1";

#define POSITION "nullif($2::pg_lsn, '0/0')"
#define HEARTBEAT "to_timestamp(nullif($3::float8, 0) / 1000)"

/*
 * If another process has changed the row, the CASE yields null and violates NOT NULL. So COMMIT can
 * be queued without waiting for this result. If $5 is null, another position is no conflict.
 */
#define UPDATE_HEAD(step)                                                                         \
    "UPDATE pgcdc.feeds SET heartbeat = coalesce(" HEARTBEAT ", heartbeat), revision = CASE"      \
    " WHEN revision = $4 AND (coalesce(position, '0/0') = $5) IS NOT false THEN revision + " step \
    " END,"

static const char STORE_POSITION[] =
    UPDATE_HEAD("0") " position = greatest(position, " POSITION ") WHERE id = $1";

static const char STORE_HEAD[] =
    UPDATE_HEAD("1") " position = " POSITION ", state = $6 WHERE id = $1";

static const char INSERT_HEAD[] =
    "INSERT INTO pgcdc.feeds VALUES ($1, $4, $5, $6, " POSITION ", " HEARTBEAT ", 1, $7)";

enum store_transaction_state {
    STORE_IDLE,
    STORE_IN_TRANSACTION,
    STORE_ROLLBACK_PENDING, /* a ROLLBACK has failed or was interrupted */
};

struct postgres_state_store {
    struct target_connection *connection;
    struct db *db; /* of `connection` */
    struct target_catalog *catalog;
    const struct apply_policy *policy;
    bool has_state_tables;
    enum store_transaction_state transaction_state;

    const struct feed *feed;
    char *feed_id;
    bool is_new_feed; /* the previous transaction had another feed */

    /* These describe the feed's row in pgcdc.feeds, as it was last read or written. */
    bool has_feed_row;
    int64_t revision;
    lsn_t position;
    bool has_update_failed; /* the queued UPDATE of that row is what failed */

    struct map owners_by_label; /* as postgres_store_remember_owner() recorded them */
    struct arena owner_arena;
};

struct postgres_state_store *postgres_store_new(struct target_connection *connection,
                                                struct target_catalog *catalog,
                                                const struct apply_policy *policy)
{
    struct postgres_state_store *store = mem_alloc_zeroed(1, sizeof *store);

    *store = (struct postgres_state_store){
        .connection = connection, .db = connection->db, .catalog = catalog, .policy = policy};
    return store;
}

void postgres_store_free(struct postgres_state_store *store)
{
    map_release(&store->owners_by_label);
    arena_release(&store->owner_arena);
    free(store->feed_id);
    free(store);
}

const struct feed *postgres_store_get_feed(const struct postgres_state_store *store)
{
    return store->feed;
}

const char *postgres_store_get_feed_id(const struct postgres_state_store *store)
{
    return store->feed_id;
}

/* Finds out whether the schema "pgcdc" and its tables exist. */
static bool find_state_tables(struct db *db, bool *has_schema, bool *has_tables, struct error *err)
{
    struct db_result *result = db_query(db, FIND_TABLES, DB_NO_ARGS, err);

    if (!result)
        return false;
    *has_schema = db_get_row_count(result) > 0;
    *has_tables = *has_schema && db_get_bool(result, 0, 0);
    db_result_free(result);
    return true;
}

/* Creates what is missing, under a lock against other processes that do the same. */
static bool create_state_tables(struct db *db, struct error *err)
{
    bool has_schema = false;
    bool has_tables = false;

    return db_execute(db, "SELECT pg_advisory_lock(hashtextextended('pgcdc', 0))", DB_NO_ARGS,
                      err) &&
           find_state_tables(db, &has_schema, &has_tables, err) &&
           (has_schema || db_execute(db, "CREATE SCHEMA pgcdc", DB_NO_ARGS, err)) &&
           (has_tables || db_execute(db, CREATE_TABLES, DB_NO_ARGS, err)) &&
           db_execute(db, "SELECT pg_advisory_unlock(hashtextextended('pgcdc', 0))", DB_NO_ARGS,
                      err);
}

/* Runs before the feed's transaction, whose xid would otherwise block the creation of a slot. */
static bool ensure_state_tables(struct postgres_state_store *store, struct error *err)
{
    bool has_schema;

    if (store->has_state_tables)
        return true;
    if (!find_state_tables(store->db, &has_schema, &store->has_state_tables, err))
        return false;
    store->has_state_tables = store->has_state_tables || create_state_tables(store->db, err);
    if (error_has_sqlstate(err, "42501"))
        error_hint(err, "Have its owner run: CREATE SCHEMA pgcdc AUTHORIZATION this role.");
    return store->has_state_tables || error_context(err, "could not create schema \"pgcdc\"");
}

/* Runs a pending ROLLBACK, so that the next COMMIT cannot keep the aborted transaction's work. */
static bool finish_rollback(struct postgres_state_store *store, struct error *err)
{
    if (store->transaction_state != STORE_ROLLBACK_PENDING)
        return true;
    if (!origin_roll_back(store->connection, err))
        return false;
    store->transaction_state = STORE_IDLE;
    return true;
}

static void queue_begin(struct postgres_state_store *store)
{
    origin_queue_begin(store->connection);
    db_queue_prepared(store->db, "SELECT pg_advisory_xact_lock(" LOCK_KEY ")",
                      DB_ARGS(store->feed_id));
    /* The input does not show which constraints the source deferred, so all of them are. */
    if (!store->connection->is_replica)
        db_queue_prepared(store->db, "SET CONSTRAINTS ALL DEFERRED", DB_NO_ARGS);
    store->transaction_state = STORE_IN_TRANSACTION;
}

bool postgres_store_begin(struct postgres_state_store *store, const struct begin_options *options,
                          struct error *err)
{
    if (!finish_rollback(store, err) || !ensure_state_tables(store, err))
        return false;
    store->is_new_feed = !nullable_text_equals(store->feed_id, options->feed->id);
    if (store->is_new_feed) {
        free(store->feed_id);
        store->feed_id = mem_copy_text(options->feed->id);
        if (store->policy->allows_parallel_sinks)
            db_queue_prepared(store->db, "SELECT pg_advisory_lock_shared(" PRESENCE_KEY ")",
                              DB_ARGS(store->feed_id));
    }
    store->feed = options->feed;
    store->connection->is_optimistic = options->is_optimistic;
    store->connection->has_pending_row_counts = false;
    queue_begin(store);
    return true;
}

static bool read_table_records(struct postgres_state_store *store, struct stored_ledger *stored,
                               struct error *err)
{
    struct db_result *result =
        db_query_prepared(store->db, "SELECT state FROM pgcdc.holdings WHERE feed = $1 ORDER BY id",
                          DB_ARGS(store->feed_id), err);

    if (!result)
        return false;
    stored->has_tables = true;
    for (int row = 0; row < db_get_row_count(result); row++)
        stored_ledger_add_table(stored, span_from_text(db_get_text(result, row, 0)));
    db_result_free(result);
    return true;
}

/* Fills `stored` with what has changed, according to `feed_row`, the result of READ_HEAD. */
static bool load_changes(struct postgres_state_store *store, const struct db_result *feed_row,
                         bool must_reload, struct stored_ledger *stored, struct error *err)
{
    bool had_feed_row = store->has_feed_row && !must_reload;

    store->has_feed_row = db_get_row_count(feed_row) > 0;

    bool has_same_tables =
        had_feed_row && store->has_feed_row && db_get_int(feed_row, 0, 0) == store->revision;
    if (has_same_tables)
        target_catalog_expire_cache(store->catalog);
    else
        target_catalog_clear_cache(store->catalog);
    if (has_same_tables && db_get_lsn(feed_row, 0, 1) == store->position)
        return true;
    if (!store->has_feed_row)
        return !had_feed_row || error_set(err, STATUS_RETRY, "the feed's state was removed");
    store->revision = db_get_int(feed_row, 0, 0);
    stored->position = store->position = db_get_lsn(feed_row, 0, 1);
    stored_ledger_set_head(stored, span_from_text(db_get_text(feed_row, 0, 2)));
    return has_same_tables || read_table_records(store, stored, err);
}

bool postgres_store_load(struct postgres_state_store *store, const struct begin_options *options,
                         struct stored_ledger *stored, struct error *err)
{
    if (options->is_optimistic)
        return true;

    struct db_result *feed_row =
        db_query_prepared(store->db, READ_HEAD, DB_ARGS(store->feed_id), err);
    bool ok = feed_row && load_changes(store, feed_row, options->must_reload || store->is_new_feed,
                                       stored, err);

    db_result_free(feed_row);
    return ok || error_context(err, "could not read the state on the target");
}

static void queue_table_records(struct postgres_state_store *store,
                                const struct ledger_update *update)
{
    /* A user may have deleted the feed's row in order to start again. */
    if (!store->has_feed_row)
        db_queue_prepared(store->db, "DELETE FROM pgcdc.holdings WHERE feed = $1",
                          DB_ARGS(store->feed_id));
    for (size_t i = 0; i < update->changed_table_count; i++) {
        const struct table_record *record = &update->changed_tables[i];

        db_queue_prepared(store->db, STORE_TABLE_RECORD,
                          DB_ARGS(store->feed_id, format_i64(record->id).text, record->text));
    }
}

static void queue_feed_insert(struct postgres_state_store *store,
                              const struct ledger_update *update)
{
    const struct feed *feed = update->feed;

    db_queue_prepared(store->db, INSERT_HEAD,
                      DB_ARGS(store->feed_id, lsn_format(update->position).text,
                              format_i64(update->heartbeat_ms).text, feed->system_id,
                              feed->database, feed->slot, update->head));
    store->has_feed_row = true;
    store->revision = 1;
}

static void queue_feed_update(struct postgres_state_store *store,
                              const struct ledger_update *update)
{
    bool is_new_revision = update->is_head_changed || update->changed_table_count ||
                           update->position < store->position;
    /* Parallel sinks skip nothing by position, so they need not see each other's positions. */
    bool checks_position = is_new_revision || !store->policy->allows_parallel_sinks;
    struct lsn_text position = lsn_format(update->position);
    struct lsn_text old_position = lsn_format(store->position);
    struct unit_text heartbeat = format_i64(update->heartbeat_ms);
    struct unit_text revision = format_i64(store->revision);
    const char *args[] = {store->feed_id,
                          position.text,
                          heartbeat.text,
                          revision.text,
                          checks_position ? old_position.text : NULL,
                          update->head};

    db_queue_statement(store->db,
                       &(struct db_statement){.sql = is_new_revision ? STORE_HEAD : STORE_POSITION,
                                              .arg_count = (int)COUNT_OF(args) - !is_new_revision,
                                              .args = args,
                                              .expected_row_count = 1,
                                              .has_failed = &store->has_update_failed});
    store->revision += is_new_revision;
}

bool postgres_store_queue_update(struct postgres_state_store *store,
                                 const struct ledger_update *update, struct error *err)
{
    const struct target_connection *connection = store->connection;

    /* The client checks row counts, so the server would run the COMMIT in spite of a mismatch. */
    if (connection->is_optimistic && connection->has_pending_row_counts &&
        !db_sync_pipeline(store->db, err))
        return false;
    store->has_update_failed = false;
    queue_table_records(store, update);
    if (store->has_feed_row)
        queue_feed_update(store, update);
    else
        queue_feed_insert(store, update);
    store->position = update->position;
    return true;
}

bool postgres_store_commit(struct postgres_state_store *store, struct error *err)
{
    origin_queue_commit(store->connection);
    if (db_sync_pipeline(store->db, err)) {
        store->transaction_state = STORE_IDLE;
        return true;
    }
    if (store->has_update_failed &&
        (error_has_sqlstate(err, "23502") || error_has_sqlstate(err, SQLSTATE_ROW_COUNT_MISMATCH)))
        return error_set(err, STATUS_RETRY, "another process changed the state of feed %s",
                         store->feed_id);
    return error_context(err, "could not commit on the target");
}

void postgres_store_rollback(struct postgres_state_store *store)
{
    struct error rollback_error = {0};

    if (store->transaction_state == STORE_IN_TRANSACTION)
        store->transaction_state = STORE_ROLLBACK_PENDING;
    finish_rollback(store, &rollback_error);
    error_clear(&rollback_error);
}

/* A synchronous commit flushes all earlier ones, but only if it has written something itself. */
bool postgres_store_sync(struct postgres_state_store *store, struct error *err)
{
    if (!store->has_feed_row)
        return true;
    if (!finish_rollback(store, err))
        return error_context(err, "could not flush the target");

    /* An open transaction is committed and reopened, while a session lock keeps the feed's lock. */
    bool is_in_transaction = store->transaction_state == STORE_IN_TRANSACTION;
    if (is_in_transaction) {
        db_queue_prepared(store->db, "SELECT pg_advisory_lock(" LOCK_KEY ")",
                          DB_ARGS(store->feed_id));
        origin_queue_commit(store->connection);
    }
    origin_queue_begin(store->connection);
    db_queue_prepared(store->db, store->connection->set_durable_commit, DB_NO_ARGS);
    db_queue_prepared(store->db, "UPDATE pgcdc.feeds SET revision = revision WHERE id = $1",
                      DB_ARGS(store->feed_id));
    origin_queue_commit(store->connection);
    if (is_in_transaction) {
        queue_begin(store);
        db_queue_prepared(store->db, "SELECT pg_advisory_unlock(" LOCK_KEY ")",
                          DB_ARGS(store->feed_id));
    }
    return db_sync_pipeline(store->db, err) || error_context(err, "could not flush the target");
}

bool postgres_store_list_feeds(struct postgres_state_store *store, struct feed_id_list *feeds,
                               struct error *err)
{
    if (!ensure_state_tables(store, err))
        return false;

    struct db_result *result =
        db_query_prepared(store->db, "SELECT id FROM pgcdc.feeds ORDER BY id", DB_NO_ARGS, err);
    if (!result)
        return false;
    for (int row = 0; row < db_get_row_count(result); row++)
        feed_id_list_append(feeds, db_get_text(result, row, 0));
    db_result_free(result);
    return true;
}

bool postgres_store_check_only_process(struct postgres_state_store *store, bool *is_only_process,
                                       struct error *err)
{
    db_queue_prepared(store->db, "SELECT pg_advisory_unlock_shared(" PRESENCE_KEY ")",
                      DB_ARGS(store->feed_id));

    struct db_result *result =
        db_query_prepared(store->db, "SELECT pg_try_advisory_xact_lock(" PRESENCE_KEY ")",
                          DB_ARGS(store->feed_id), err);
    if (!result)
        return false;
    *is_only_process = db_get_bool(result, 0, 0);
    db_result_free(result);
    return true;
}

void postgres_store_queue_revision_increment(struct db *db, const char *feed_id)
{
    db_queue_prepared(db, "UPDATE pgcdc.feeds SET revision = revision + 1 WHERE id = $1",
                      DB_ARGS(feed_id));
}

void postgres_store_expect_revision_increments(struct postgres_state_store *store, int64_t count)
{
    store->revision += count;
}

void postgres_store_remember_owner(struct postgres_state_store *store, const char *label,
                                   const char *owner)
{
    void **slot = map_put(&store->owners_by_label, span_from_text(label));

    if (!owner) {
        *slot = NULL;
    } else if (!nullable_text_equals(*slot, owner)) {
        size_t size = strlen(owner) + 1;

        *slot = memcpy(arena_alloc(&store->owner_arena, size), owner, size);
    }
}

bool postgres_store_claim_table(struct postgres_state_store *store,
                                const struct target_table *table, struct error *err)
{
    const char *former_owner = map_get(&store->owners_by_label, span_from_text(table->label));
    bool has_claim_failed = false;

    target_catalog_clear_cache(store->catalog);
    /* The new revision makes the former owner reload its ledger. */
    if (former_owner && strcmp(former_owner, store->feed_id) != 0)
        postgres_store_queue_revision_increment(store->db, former_owner);
    db_queue_statement(
        store->db,
        &(struct db_statement){
            "INSERT INTO pgcdc.claims AS c VALUES ($1, $2, $3)"
            " ON CONFLICT (schema_name, table_name) DO UPDATE SET feed = $3"
            " WHERE c.feed IN ($3, $4)",
            DB_ARGS(table->name.nspname, table->name.relname, store->feed_id, former_owner),
            .expected_row_count = 1, .has_failed = &has_claim_failed});
    if (db_sync_pipeline(store->db, err))
        return true;
    if (has_claim_failed && error_has_sqlstate(err, SQLSTATE_ROW_COUNT_MISMATCH))
        error_set(err, STATUS_RETRY, "another feed has just claimed table %s", table->label);
    return false;
}

void postgres_store_release_claim(struct postgres_state_store *store, struct table_name name)
{
    db_queue_prepared(
        store->db,
        "DELETE FROM pgcdc.claims WHERE schema_name = $1 AND table_name = $2 AND feed = $3",
        DB_ARGS(name.nspname, name.relname, store->feed_id));
}

void postgres_store_queue_stale_mark(struct postgres_state_store *store,
                                     const struct stale_table *table)
{
    postgres_store_queue_revision_increment(store->db, store->feed_id);
    db_queue_prepared(
        store->db,
        "UPDATE pgcdc.holdings SET state = state || jsonb_build_object('stale', $3::text)"
        " WHERE feed = $1 AND id = $2",
        DB_ARGS(store->feed_id, format_i64(table->state_id).text, table->reason));
}

void postgres_store_mark_stale(struct postgres_state_store *store, const struct stale_table *tables,
                               size_t table_count)
{
    struct error err = {0};

    if (!table_count || store->transaction_state == STORE_ROLLBACK_PENDING)
        return;
    origin_queue_begin(store->connection);
    for (size_t i = 0; i < table_count; i++)
        postgres_store_queue_stale_mark(store, &tables[i]);
    origin_queue_commit(store->connection);
    if (!db_sync_pipeline(store->db, &err)) {
        error_context(&err, "could not record that a retyped table needs a resync");
        error_warn(&err);
    }
}
