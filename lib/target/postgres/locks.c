/* Runs DDL with short lock timeouts and retries. */
#include "target/postgres/locks.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/wait.h"

/*
 * A lock request that waits blocks every later reader, so the timeout is short. The long one
 * exceeds the default deadlock_timeout, after which the server cancels a blocking autovacuum.
 */
enum {
    SHORT_TIMEOUT_MS = 200,
    LONG_TIMEOUT_MS = 1500,
    LONG_TIMEOUT_PERIOD = 5,
    RETRY_DELAY_MS = 400,
};

/* Advisory locks are those of other pgcdc processes, which can wait. */
static const char BLOCKS_OTHERS[] =
    "SELECT EXISTS (SELECT FROM pg_locks WHERE CASE WHEN NOT granted AND locktype <> 'advisory'"
    " THEN pg_backend_pid() = ANY (pg_blocking_pids(pid)) END)";

void locks_record_strong_lock(struct target_connection *connection)
{
    connection->holds_strong_lock = true;
    db_queue_prepared(connection->db, "SET LOCAL lock_timeout = '1s'", DB_NO_ARGS);
}

static bool run_with_lock_timeout(struct target_connection *connection, const char *sql,
                                  int timeout_ms, struct error *err)
{
    char *script = mem_format("SET LOCAL lock_timeout = %d; %s", timeout_ms, sql);
    bool ok = connection_run_in_savepoint(connection, script, err);

    free(script);
    return ok;
}

/* Waits for a lock that conflicts with an autovacuum, but not with readers or writers. */
static bool cancel_autovacuum(struct target_connection *connection, const char *label,
                              struct error *err)
{
    char *sql = mem_format("LOCK TABLE %s IN SHARE UPDATE EXCLUSIVE MODE", label);

    run_with_lock_timeout(connection, sql, LONG_TIMEOUT_MS, err);
    free(sql);
    /* The table may still have its old name. */
    if (error_is_rejection(err) || error_has_sqlstate(err, "55P03"))
        error_clear(err);
    return !err->status;
}

/* Fails with SQLSTATE 55P03 if another session waits for this transaction. */
static bool check_no_waiters(struct target_connection *connection, struct error *err)
{
    struct db_result *result = db_query_prepared(connection->db, BLOCKS_OTHERS, DB_NO_ARGS, err);
    bool ok = result && !db_get_bool(result, 0, 0);

    if (result && !ok) {
        error_set(err, STATUS_RETRY,
                  "timed out waiting for a lock while holding one that another session needs");
        memcpy(err->sqlstate, "55P03", sizeof err->sqlstate);
        error_hint(err, "Run it again, or end the long transaction that uses the table.");
    }
    db_result_free(result);
    return ok;
}

bool locks_try_ddl(struct target_connection *connection, const char *sql, const char *label,
                   unsigned *timeout_count, bool *is_granted, struct error *err)
{
    *is_granted = run_with_lock_timeout(connection, sql, SHORT_TIMEOUT_MS, err);
    if (*is_granted) {
        locks_record_strong_lock(connection);
        return true;
    }
    if (err->interrupted || !error_has_sqlstate(err, "55P03"))
        return false;
    error_clear(err);
    if (!(*timeout_count)++)
        log_notice("table %s is in use on the target; retrying until its lock is granted", label);
    return *timeout_count % LONG_TIMEOUT_PERIOD != 0 ||
           (check_no_waiters(connection, err) && cancel_autovacuum(connection, label, err));
}

bool locks_run_ddl(struct target_connection *connection, const char *sql, const char *label,
                   struct error *err)
{
    bool is_granted;

    /* The timeout of an earlier statement cannot be retried here. */
    if (!db_sync_pipeline(connection->db, err))
        return false;
    while (
        locks_try_ddl(connection, sql, label, &connection->lock_timeout_count, &is_granted, err)) {
        if (is_granted)
            return true;
        if (!check_no_waiters(connection, err) || !wait_sleep(RETRY_DELAY_MS, err) ||
            !check_no_waiters(connection, err))
            return false;
    }
    return false;
}
