/* Lock timeouts with retries, and a pool of connections for independent statements. */
#include "tools/schema/ddl_runner.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/backoff.h"
#include "base/log.h"
#include "base/wait.h"

enum { ATTEMPTS_PER_AUTOVACUUM_CHECK = 8 };

/*
 * The last write of a run is synchronous. The connection check ends the statement of a killed
 * process, and with it its locks.
 */
static const char SQL_SETTINGS[] =
    "SET default_transaction_read_only = off; SET check_function_bodies = off;"
    "SET synchronous_commit = off; SET client_min_messages = error;"
    "SET client_connection_check_interval = '1s';"
    "SELECT set_config(name, '256MB', false) FROM pg_settings"
    " WHERE name = 'maintenance_work_mem' AND source = 'default'";

/* An autovacuum worker is a backend with a database and without a role. */
static const char SQL_HAS_AUTOVACUUM[] =
    "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database()"
    " AND usesysid IS NULL)";

bool ddl_runner_configure_session(struct db *db, struct error *err)
{
    return db_execute(db, SQL_SETTINGS, DB_NO_ARGS, err);
}

/* Autovacuum cancels itself only for a session that has waited for deadlock_timeout. */
static bool choose_lock_timeout(struct db *db, int attempt, const char **lock_timeout,
                                struct error *err)
{
    *lock_timeout = "100ms";
    if (attempt % ATTEMPTS_PER_AUTOVACUUM_CHECK != 0)
        return true;

    struct db_result *result = db_query_row(db, SQL_HAS_AUTOVACUUM, DB_NO_ARGS, err);

    if (result && db_get_bool(result, 0, 0))
        *lock_timeout = "1500ms";
    db_result_free(result);
    return result != NULL;
}

bool ddl_runner_run_with_retry(struct db *db, const char *sql, int64_t timeout_ms,
                               struct error *err)
{
    int64_t deadline_ms = clock_get_monotonic_ms() + timeout_ms;
    struct backoff backoff = backoff_new(100, 1000);

    log_verbose("%s", sql);
    for (int attempt = 1;; attempt++) {
        const char *lock_timeout;

        if (!choose_lock_timeout(db, attempt, &lock_timeout, err))
            return false;

        /* The statements of one query string form one transaction. */
        char *script = mem_format("SET LOCAL lock_timeout = '%s'; %s", lock_timeout, sql);
        bool ok = db_execute(db, script, DB_NO_ARGS, err);

        free(script);
        if (ok || !(error_has_sqlstate(err, "55P03") || error_has_sqlstate(err, "40P01")))
            return ok;
        err->status = STATUS_RETRY;
        if (clock_get_monotonic_ms() >= deadline_ms)
            return error_hint(err, "Another session of the target has held a lock for longer than "
                                   "--timeout.");
        error_clear(err);
        if (!backoff_sleep(&backoff, err))
            return false;
    }
}

bool ddl_runner_run_concurrently(struct db *db, const char *sql, struct error *err)
{
    log_verbose("%s", sql);
    return db_execute(db, sql, DB_NO_ARGS, err);
}

struct statement_queue {
    struct parallel_statement *statements;
    size_t count;
    atomic_size_t next_index;
    int64_t timeout_ms;
};

struct ddl_worker {
    struct statement_queue *queue;
    struct db *db;
    pthread_t thread;
};

static void *run_worker(void *context)
{
    struct ddl_worker *worker = context;
    struct statement_queue *queue = worker->queue;

    for (size_t i; (i = atomic_fetch_add(&queue->next_index, 1)) < queue->count;) {
        struct parallel_statement *statement = &queue->statements[i];

        if (signals_check(&statement->err))
            ddl_runner_run_with_retry(worker->db, statement->sql, queue->timeout_ms,
                                      &statement->err);
    }
    return NULL;
}

static bool start_worker(struct ddl_worker *worker, struct db *db, struct error *err)
{
    worker->db = db_connect_same_server(db, DB_ORDINARY, err);
    if (worker->db && ddl_runner_configure_session(worker->db, err) &&
        (pthread_create(&worker->thread, NULL, run_worker, worker) == 0 ||
         error_set(err, STATUS_LOCAL, "could not start a thread")))
        return true;
    db_close(worker->db);
    return false;
}

bool ddl_runner_run_parallel(struct db *db, struct parallel_statement *statements, size_t count,
                             int64_t job_count, int64_t timeout_ms, struct error *err)
{
    struct statement_queue queue = {statements, count, 0, timeout_ms};
    size_t worker_count = (size_t)job_count < count ? (size_t)job_count : count;
    struct ddl_worker *workers = mem_alloc_zeroed(worker_count + 1, sizeof *workers);
    size_t started_count = 0;

    for (; started_count < worker_count; started_count++) {
        workers[started_count].queue = &queue;
        if (!start_worker(&workers[started_count], db, err))
            break;
    }
    for (size_t i = 0; i < started_count; i++) {
        pthread_join(workers[i].thread, NULL);
        db_close(workers[i].db);
    }
    free(workers);
    /* The workers that did start have run every statement. */
    if (started_count > 0 && started_count < worker_count && !err->interrupted)
        error_warn(err);
    return !err->message && signals_check(err);
}
