/*
 * Tags the target's transactions with a replication origin.
 *
 * A pooler's DISCARD ALL does not reset the session's origin, so after a kill -9 the next client's
 * writes would be tagged, and --skip-origin would drop them. Behind a pooler the origin is
 * therefore set up only inside a transaction, in which a disconnect makes the pooler close the
 * backend.
 */
#include "target/postgres/origin.h"

#include <stdlib.h>

#define SQL_SETUP "pg_replication_origin_session_setup($1)"
#define SQL_RESET "pg_replication_origin_session_reset()"
/* Without this call, the server repeats the session's first commit timestamp for every transaction.
 */
#define SQL_SET_TIMESTAMP "pg_replication_origin_xact_setup('0/0', clock_timestamp())"

/* The lock reserves the name between a pooled session's transactions. */
static const char SQL_RESERVE[] =
    "SELECT pg_try_advisory_lock(hashtextextended('pgcdc origin ' || $1, 0))";

static const char SQL_CREATE[] =
    "SELECT pg_replication_origin_create($1)"
    " WHERE NOT EXISTS (SELECT FROM pg_replication_origin WHERE roname = $1)";

static bool is_per_transaction(const struct target_connection *connection)
{
    return connection->origin && db_is_pooled(connection->db);
}

/* Sets *is_acquired to false if another session uses the origin. */
static bool try_acquire_origin(struct db *db, const char *name, bool *is_acquired,
                               struct error *err)
{
    struct db_result *result = db_query_row(db, SQL_RESERVE, DB_ARGS(name), err);

    if (!result)
        return false;
    *is_acquired = db_get_bool(result, 0, 0);
    db_result_free(result);
    if (!*is_acquired)
        return true;
    if (!db_execute(db, SQL_CREATE, DB_ARGS(name), err) && !error_has_sqlstate(err, "23505"))
        return false;
    error_clear(err);
    /* The server checks the privilege for each function before it calls the first. */
    *is_acquired =
        db_execute(db,
                   db_is_pooled(db) ? "SELECT " SQL_SETUP ", " SQL_SET_TIMESTAMP ", " SQL_RESET
                                    : "SELECT " SQL_SETUP ", " SQL_SET_TIMESTAMP,
                   DB_ARGS(name), err);
    if (error_has_sqlstate(err, "55006"))
        error_clear(err);
    return !err->status;
}

/* An origin serves one session at a time, so a second process uses NAME.2, and so on. */
bool origin_acquire(struct target_connection *connection, const char *name, struct error *err)
{
    bool is_acquired = false;
    bool ok = true;

    for (int n = 1; ok && !is_acquired; n++) {
        free(connection->origin);
        connection->origin = n == 1 ? mem_copy_text(name) : mem_format("%s.%d", name, n);
        ok = try_acquire_origin(connection->db, connection->origin, &is_acquired, err);
    }
    if (error_has_sqlstate(err, "42501"))
        error_hint(err, "GRANT EXECUTE ON FUNCTION pg_replication_origin_create, "
                        "pg_replication_origin_session_setup, pg_replication_origin_session_reset, "
                        "pg_replication_origin_xact_setup TO this role.");
    return ok || error_context(err, "could not use origin \"%s\"", name);
}

void origin_queue_begin(struct target_connection *connection)
{
    db_queue_prepared(connection->db, "BEGIN", DB_NO_ARGS);
    if (is_per_transaction(connection))
        db_queue_prepared(connection->db, "SELECT " SQL_SETUP, DB_ARGS(connection->origin));
}

void origin_queue_commit(struct target_connection *connection)
{
    if (connection->origin)
        db_queue_prepared(connection->db, "SELECT " SQL_SET_TIMESTAMP, DB_NO_ARGS);
    db_queue_prepared(connection->db, "COMMIT", DB_NO_ARGS);
    if (is_per_transaction(connection))
        db_queue_prepared(connection->db, "SELECT " SQL_RESET, DB_NO_ARGS);
}

bool origin_roll_back(struct target_connection *connection, struct error *err)
{
    if (!db_reset_transaction(connection->db, err))
        return false;
    /* SQLSTATE 55000: the transaction failed before the origin was set up. */
    if (is_per_transaction(connection) &&
        !db_execute(connection->db, "SELECT " SQL_RESET, DB_NO_ARGS, err) &&
        !error_has_sqlstate(err, "55000"))
        return false;
    error_clear(err);
    return true;
}
