/* Runs a transaction in a thread, and watches whether it blocks other sessions. */
#include "target/postgres/background_task.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/thread.h"
#include "base/units.h"
#include "base/wait.h"
#include "target/postgres/difference.h"
#include "target/postgres/fencing.h"
#include "target/postgres/origin.h"

enum { PROBE_INTERVAL_MS = 200, LOCK_TIMEOUT_MS = 200, CONNECTION_CHECK_VERSION = 140000 };

static const char TRY_LOCK[] =
    "SELECT pg_try_advisory_lock(hashtextextended('pgcdc task ' || $1, 0))";

static const char BLOCKS_OTHERS[] =
    "SELECT EXISTS (SELECT FROM pg_locks WHERE CASE WHEN NOT granted"
    " THEN ARRAY[$1, $2]::int4[] && pg_blocking_pids(pid) END)";

struct background_task {
    struct target_connection connection;
    int socket;
    int backend_pid;
    struct fallback_statement *statements;
    size_t statement_count;
    pthread_t thread;
    bool has_thread;
    atomic_bool is_finished; /* the thread has set `error`, and no longer uses the connection */
    struct error error;
    int64_t next_probe_ms;
    struct db *lock_db; /* see background_task_block_writers(); or NULL */
};

bool fallback_statement_run(struct target_connection *connection,
                            const struct fallback_statement *statement, struct error *err)
{
    connection_allow_scans(connection, true);

    bool ok = connection_run_in_savepoint(connection, statement->sql, err);
    if (statement->fallback_sql && difference_needs_reinsert(err)) {
        error_clear(err);
        ok = connection_run_in_savepoint(connection, statement->fallback_sql, err);
    }
    connection_allow_scans(connection, false);
    return ok;
}

void fallback_statement_release(struct fallback_statement *statement)
{
    free(statement->sql);
    free(statement->fallback_sql);
}

static bool begin_transaction(struct target_connection *connection, const char *lock_sql,
                              struct error *err)
{
    struct db *db = connection->db;

    /* With the check, the server notices a cancelled task or a killed process in mid-statement. */
    if (!db_execute(db, "SET default_transaction_isolation = 'repeatable read'", DB_NO_ARGS, err) ||
        (db_get_server_version(db) >= CONNECTION_CHECK_VERSION &&
         !db_execute(db, "SET client_connection_check_interval = 100", DB_NO_ARGS, err)))
        return false;
    origin_queue_begin(connection);
    if (!connection->is_replica)
        db_queue_unprepared(db, "SET CONSTRAINTS ALL DEFERRED");
    if (lock_sql)
        db_queue_unprepared(db, lock_sql);
    return db_execute(db, "SELECT 1", DB_NO_ARGS, err);
}

bool background_task_open(const struct target_connection *first,
                          const struct postgres_options *options, const char *name,
                          const char *lock_sql, struct background_task **task, struct error *err)
{
    struct background_task *new_task = mem_alloc_zeroed(1, sizeof *new_task);
    struct target_connection *connection = &new_task->connection;
    struct db_result *result = connection_open_second(connection, first, options, err)
                                   ? db_query_row(connection->db, TRY_LOCK, DB_ARGS(name), err)
                                   : NULL;
    bool is_open =
        result && db_get_bool(result, 0, 0) && begin_transaction(connection, lock_sql, err);

    db_result_free(result);
    *task = is_open ? new_task : NULL;
    if (!is_open)
        background_task_free(new_task);
    return !err->status;
}

void background_task_add(struct background_task *task, struct fallback_statement statement)
{
    task->statements = mem_resize(task->statements, task->statement_count + 1, sizeof statement);
    task->statements[task->statement_count++] = statement;
}

static void *run_task(void *context)
{
    struct background_task *task = context;
    bool ok = true;

    for (size_t i = 0; ok && i < task->statement_count; i++)
        ok = fallback_statement_run(&task->connection, &task->statements[i], &task->error);
    if (ok) {
        origin_queue_commit(&task->connection);
        db_sync_pipeline(task->connection.db, &task->error);
    }
    task->is_finished = true;
    return NULL;
}

bool background_task_start(struct background_task *task, struct error *err)
{
    /* A duplicate stays valid even if libpq closes its descriptor after a failure. */
    task->socket = dup(db_get_socket(task->connection.db));
    if (task->socket < 0)
        return error_errno(err, "could not duplicate a socket");
    task->backend_pid = db_get_backend_pid(task->connection.db);
    task->next_probe_ms = clock_get_monotonic_ms() + PROBE_INTERVAL_MS;
    task->has_thread = thread_start(&task->thread, run_task, task, err);
    if (!task->has_thread)
        close(task->socket);
    return task->has_thread;
}

bool background_task_block_writers(struct background_task *task, struct db *db, const char *table,
                                   bool *is_granted, struct error *err)
{
    if (!task->lock_db && !((task->lock_db = db_connect_same_server(db, DB_ORDINARY, err)) &&
                            fencing_register_session(&task->connection, task->lock_db, err)))
        return false;

    char *sql = mem_format("BEGIN READ WRITE; SET LOCAL idle_in_transaction_session_timeout = 0;"
                           " SET LOCAL lock_timeout = %d; LOCK ONLY %s IN SHARE MODE",
                           LOCK_TIMEOUT_MS, table);

    *is_granted = db_execute(task->lock_db, sql, DB_NO_ARGS, err);
    free(sql);
    if (!err->interrupted && error_has_sqlstate(err, "55P03"))
        error_clear(err);
    return !err->status;
}

bool background_task_unblock_writers(struct background_task *task, struct error *err)
{
    return db_execute(task->lock_db, "COMMIT", DB_NO_ARGS, err);
}

bool background_task_poll(struct background_task *task, struct db *db, enum task_status *status,
                          struct error *err)
{
    *status = TASK_RUNNING;
    if (task->is_finished) {
        if (task->error.status) {
            error_move(err, &task->error);
            return false;
        }
        *status = TASK_COMMITTED;
    }
    if ((*status == TASK_COMMITTED && !task->lock_db) ||
        clock_get_monotonic_ms() < task->next_probe_ms)
        return true;
    task->next_probe_ms = clock_get_monotonic_ms() + PROBE_INTERVAL_MS;

    int lock_pid = task->lock_db ? db_get_backend_pid(task->lock_db) : task->backend_pid;
    struct db_result *result = db_query_prepared(
        db, BLOCKS_OTHERS, DB_ARGS(format_i64(task->backend_pid).text, format_i64(lock_pid).text),
        err);
    if (!result)
        return false;
    if (db_get_bool(result, 0, 0))
        *status = TASK_BLOCKING;
    db_result_free(result);
    return true;
}

void background_task_free(struct background_task *task)
{
    if (task->has_thread) {
        if (!task->is_finished)
            shutdown(task->socket, SHUT_RDWR);
        pthread_join(task->thread, NULL);
        close(task->socket);
    }
    connection_close(&task->connection);
    db_close(task->lock_db);
    for (size_t i = 0; i < task->statement_count; i++)
        fallback_statement_release(&task->statements[i]);
    free(task->statements);
    error_clear(&task->error);
    free(task);
}
