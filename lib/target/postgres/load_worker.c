/* Connects a load worker, and runs and commits its jobs. */
#include "target/postgres/load_worker.h"

#include <stdlib.h>

#include "base/thread.h"
#include "base/wait.h"
#include "target/postgres/encode.h"
#include "target/postgres/origin.h"

/* A pooler without a free backend queues the client instead of rejecting it. */
enum { POOLED_CONNECT_TIMEOUT_MS = 1000 };

/* The main connection waits for its workers in the client, where the server sees no deadlock. */
static const char SQL_CONFIGURE[] =
    "SET lock_timeout = '200ms';"
    "SELECT set_config('application_name', current_setting('application_name') || ' load', false)";

struct load_worker {
    const struct target_connection *main_connection;
    const struct postgres_options *options;
    struct target_connection connection; /* zeroed while it is closed */
    int64_t connect_deadline_ms;
    struct row_operation_list operations;

    struct load_job job;
    pthread_t thread;
    bool has_thread;
    enum load_outcome outcome;
    struct error error;
};

struct load_worker *load_worker_new(const struct target_connection *main_connection,
                                    const struct postgres_options *options)
{
    struct load_worker *worker = mem_alloc_zeroed(1, sizeof *worker);

    *worker = (struct load_worker){.main_connection = main_connection, .options = options};
    return worker;
}

static void close_connection(struct load_worker *worker)
{
    connection_close(&worker->connection);
    worker->connection = (struct target_connection){0};
}

void load_worker_free(struct load_worker *worker)
{
    close_connection(worker);
    row_operation_list_release(&worker->operations);
    free(worker);
}

static bool check_connect_deadline(void *context, struct error *err)
{
    const struct load_worker *worker = context;

    return clock_get_monotonic_ms() < worker->connect_deadline_ms ||
           error_set(err, STATUS_RETRY, "the pooler has no free connection");
}

static bool open_connection(struct load_worker *worker, struct error *err)
{
    struct target_connection *connection = &worker->connection;

    worker->connect_deadline_ms = clock_get_monotonic_ms() + POOLED_CONNECT_TIMEOUT_MS;
    if (db_is_pooled(worker->main_connection->db))
        wait_set_periodic_callback(check_connect_deadline, worker);

    bool ok = connection_open_second(connection, worker->main_connection, worker->options, err);

    wait_set_periodic_callback(NULL, NULL);
    return ok && load_journal_create(connection->db, err) &&
           db_execute(connection->db, SQL_CONFIGURE, DB_NO_ARGS, err);
}

/* It uses no savepoint, so that the xmin of the rows is the xid in the journal. */
static bool copy_rows(struct load_worker *worker, struct error *err)
{
    const struct load_job *job = &worker->job;
    struct db *db = worker->connection.db;

    worker->operations.count = 0;
    for (int64_t i = 0; i < job->entry.row_count; i++)
        row_operation_list_append(
            &worker->operations,
            (struct row_operation){.values = job->rows[i]->values, .change = job->rows[i]});
    return load_journal_lock_table(db, &job->entry, err) &&
           encode_copy_rows(db, job->table, job->entry.table_name,
                            operation_slice_from_list(&worker->operations), err);
}

static enum load_outcome run_job(struct load_worker *worker, struct error *err)
{
    struct target_connection *connection = &worker->connection;
    const struct load_job *job = &worker->job;

    if (!connection->db && !open_connection(worker, err))
        return LOAD_NOT_CONNECTED;
    origin_queue_begin(connection);
    if (job->entry.creates_table ? !db_execute(connection->db, job->create_sql, DB_NO_ARGS, err)
                                 : !copy_rows(worker, err))
        return LOAD_ROLLED_BACK;
    load_journal_queue_entry(connection->db, &job->entry);
    origin_queue_commit(connection);
    if (db_sync_pipeline(connection->db, err))
        return LOAD_COMMITTED;
    return error_is_rejection(err) || error_has_sqlstate(err, "55P03") ? LOAD_ROLLED_BACK
                                                                       : LOAD_IN_DOUBT;
}

static void *run_thread(void *context)
{
    struct load_worker *worker = context;

    worker->outcome = run_job(worker, &worker->error);
    if (worker->outcome != LOAD_COMMITTED)
        close_connection(worker);
    return NULL;
}

void load_worker_start(struct load_worker *worker, const struct load_job *job)
{
    worker->job = *job;
    worker->outcome = LOAD_ROLLED_BACK;
    worker->has_thread = thread_start(&worker->thread, run_thread, worker, &worker->error);
}

enum load_outcome load_worker_finish(struct load_worker *worker, struct error *cause)
{
    if (worker->has_thread)
        pthread_join(worker->thread, NULL);
    worker->has_thread = false;
    if (worker->outcome != LOAD_COMMITTED)
        error_move(cause, &worker->error);
    return worker->outcome;
}
