/* Writes the entries of pgcdc.loads, and undoes the work of those that were left behind. */
#include "target/postgres/load_journal.h"

#include <stdlib.h>

#include "apply/ledger_records.h"
#include "base/log.h"
#include "base/units.h"
#include "target/postgres/locks.h"
#include "target/postgres/tables.h"

/* Workers share this lock from their check of the main transaction until their commit. */
#define COMMIT_LOCK_KEY "hashtextextended('pgcdc load ' || $1, 0)"

#define HAS_OTHER_OWNER                                                             \
    "EXISTS (SELECT FROM pgcdc.claims, pg_namespace n WHERE n.oid = c.relnamespace" \
    " AND schema_name = nspname::text AND table_name = c.relname::text AND claims.feed <> $1)"

static const char CREATE_JOURNAL[] =
    "SELECT pg_advisory_xact_lock(hashtextextended('pgcdc', 0));"
    "CREATE TABLE IF NOT EXISTS pgcdc.loads (feed text, xid bigint, relation regclass NOT NULL,"
    " holding bigint NOT NULL, row_count bigint NOT NULL, is_created boolean NOT NULL,"
    " PRIMARY KEY (feed, xid))";

/* Once the main transaction has ended, the CASE yields null and violates NOT NULL. */
static const char INSERT_ENTRY[] =
    "INSERT INTO pgcdc.loads VALUES ($1, CASE txid_status($2) WHEN 'in progress'"
    " THEN txid_current() END, $3::text::regclass, $4, $5, $6)";

/* The role of another feed may have created the journal. */
static const char CAN_READ_JOURNAL[] =
    "SELECT has_table_privilege(to_regclass('pgcdc.loads'), 'SELECT')";

/* A feed that has taken a table over has made all of its rows its own. */
static const char LIST_LOADED_TABLES[] =
    "SELECT relation, c.relkind = 'p', c.oid IS NULL OR " HAS_OTHER_OWNER ", holding, row_count,"
    " is_created FROM (SELECT relation, max(holding) AS holding, sum(row_count) AS row_count,"
    "  bool_or(is_created) AS is_created FROM pgcdc.loads WHERE feed = $1 GROUP BY relation) l"
    " LEFT JOIN pg_class c ON c.oid = relation";

/* The result columns of LIST_LOADED_TABLES. */
enum { TABLE_NAME, IS_PARTITIONED, IS_GONE, STATE_ID, ROW_COUNT, IS_CREATED };

bool load_journal_create(struct db *db, struct error *err)
{
    return db_execute(db, CREATE_JOURNAL, DB_NO_ARGS, err);
}

bool load_journal_lock_table(struct db *db, const struct load_entry *entry, struct error *err)
{
    char *sql = mem_format("LOCK ONLY %s IN ROW EXCLUSIVE MODE NOWAIT", entry->table_name);

    db_queue_unprepared(db, sql);
    free(sql);

    struct db_result *result = db_query_prepared(
        db, "SELECT FROM pg_class c WHERE oid = $2::text::regclass AND " HAS_OTHER_OWNER,
        DB_ARGS(entry->feed_id, entry->table_name), err);
    bool ok = result && (!db_get_row_count(result) ||
                         error_set(err, STATUS_RETRY, "it still belongs to another feed"));

    db_result_free(result);
    return ok;
}

void load_journal_queue_entry(struct db *db, const struct load_entry *entry)
{
    db_queue_prepared(db, "SELECT pg_advisory_xact_lock_shared(" COMMIT_LOCK_KEY ")",
                      DB_ARGS(entry->feed_id));
    if (entry->increments_revision)
        postgres_store_queue_revision_increment(db, entry->feed_id);
    db_queue_prepared(db, INSERT_ENTRY,
                      DB_ARGS(entry->feed_id, format_i64(entry->main_xid).text, entry->table_name,
                              format_i64(entry->table_state_id).text,
                              format_i64(entry->row_count).text, entry->creates_table ? "t" : "f"));
}

void load_journal_queue_clear(const struct postgres_session *session)
{
    db_queue_prepared(session->connection->db, "DELETE FROM pgcdc.loads WHERE feed = $1",
                      DB_ARGS(postgres_store_get_feed_id(session->store)));
}

/* Deletes the rows that workers have put into the table `name`. Returns their count, or -1. */
static int64_t delete_loaded_rows(const struct postgres_session *session, const char *only,
                                  const char *name, struct error *err)
{
    char *sql = mem_format("DELETE FROM %s%s WHERE xmin IN (SELECT (xid %% 4294967296)::text::xid"
                           " FROM pgcdc.loads WHERE feed = $1)",
                           only, name);
    struct db_result *result = db_query(session->connection->db, sql,
                                        DB_ARGS(postgres_store_get_feed_id(session->store)), err);
    int64_t row_count = result ? db_get_affected_row_count(result) : -1;

    db_result_free(result);
    free(sql);
    return row_count;
}

/* A table that has rows of other writers stays, and is then refused like any such table. */
static bool drop_table_if_empty(const struct postgres_session *session, const char *name,
                                struct error *err)
{
    char *sql = mem_format("DROP TABLE %s", name);
    bool is_empty;
    bool ok = tables_check_empty(session->connection->db, "ONLY ", name, &is_empty, err) &&
              (!is_empty || locks_run_ddl(session->connection, sql, name, err));

    free(sql);
    return ok;
}

/* Undoes the workers' changes to the table in `row` of the result of LIST_LOADED_TABLES. */
static bool undo_table_load(const struct postgres_session *session, const struct db_result *tables,
                            int row, struct error *err)
{
    const char *name = db_get_text(tables, row, TABLE_NAME);

    if (db_get_bool(tables, row, IS_GONE))
        return true;

    int64_t row_count = delete_loaded_rows(
        session, db_get_bool(tables, row, IS_PARTITIONED) ? "" : "ONLY ", name, err);
    bool ok = row_count >= 0 &&
              (!db_get_bool(tables, row, IS_CREATED) || drop_table_if_empty(session, name, err));

    if (!ok)
        return error_context(err, "could not undo the interrupted load of table %s", name);
    log_verbose("removed %" PRId64 " rows of an interrupted load from table %s", row_count, name);
    /* An update, a rewrite or a restore has given some rows another xmin. */
    if (row_count != db_get_int(tables, row, ROW_COUNT))
        postgres_store_queue_stale_mark(
            session->store, &(struct stale_table){db_get_int(tables, row, STATE_ID),
                                                  "was changed after an interrupted load"});
    return true;
}

/* Waits for the workers that are committing, and sets *can_read if the journal is readable. */
static bool wait_for_worker_commits(struct db *db, const char *feed_id, bool *can_read,
                                    struct error *err)
{
    db_queue_prepared(db, "SELECT pg_advisory_lock(" COMMIT_LOCK_KEY ")", DB_ARGS(feed_id));
    db_queue_prepared(db, "SELECT pg_advisory_unlock(" COMMIT_LOCK_KEY ")", DB_ARGS(feed_id));

    struct db_result *result = db_query_prepared(db, CAN_READ_JOURNAL, DB_NO_ARGS, err);

    if (!result)
        return false;
    *can_read = db_get_bool(result, 0, 0);
    db_result_free(result);
    return true;
}

/* Undoes the work of the feed's entries in the open transaction. Sets *had_entries. */
static bool undo_entries(const struct postgres_session *session, bool *had_entries,
                         struct error *err)
{
    struct target_connection *connection = session->connection;
    const char *feed_id = postgres_store_get_feed_id(session->store);
    bool can_read;

    *had_entries = false;
    if (!wait_for_worker_commits(connection->db, feed_id, &can_read, err))
        return false;
    if (!can_read)
        return true;

    struct db_result *tables = db_query(connection->db, LIST_LOADED_TABLES, DB_ARGS(feed_id), err);
    bool ok = tables != NULL;

    *had_entries = ok && db_get_row_count(tables) > 0;
    if (*had_entries) {
        connection_allow_scans(connection, true);
        for (int row = 0; ok && row < db_get_row_count(tables); row++)
            ok = undo_table_load(session, tables, row, err);
        load_journal_queue_clear(session);
    }
    db_result_free(tables);
    return ok;
}

bool load_journal_load_ledger(struct postgres_session *session, const struct begin_options *options,
                              struct stored_ledger *stored, struct error *err)
{
    struct begin_options attempt = *options;
    bool had_entries;

    while (postgres_store_load(session->store, &attempt, stored, err)) {
        if (!attempt.must_reload && !stored->has_tables)
            return true;
        if (!undo_entries(session, &had_entries, err))
            return false;
        if (!had_entries)
            return true;
        /* The transaction that follows may hold no xid yet, and no lock that blocks a worker. */
        if (!postgres_store_commit(session->store, err))
            return false;
        connection_end_transaction(session->connection, true);
        stored_ledger_release(stored);
        *stored = (struct stored_ledger){0};
        attempt.must_reload = true;
        if (!postgres_store_begin(session->store, &attempt, err))
            return false;
    }
    return false;
}
