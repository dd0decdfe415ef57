/* The monitor and worker threads of the prefetch pool, and their queue of lookups. */
#include "target/postgres/prefetch_pool.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/units.h"
#include "base/wait.h"

enum {
    MAX_WORKERS = 16,
    /* A pooler's size and queue are invisible, and PgBouncer's default size is 20. */
    MAX_POOLED_WORKERS = 8,
    /* The pool takes at most half of the free connections beyond this number. */
    RESERVED_CONNECTIONS = 4,
    CONNECT_TIMEOUT_MS = 1000,
    MAX_QUEUED_BYTES = 8 * MIB,

    /* The pool starts if half of START_SAMPLE_SIZE samples find the busy writer reading. */
    START_SAMPLE_SIZE = 12,
    START_SAMPLE_INTERVAL_MS = 2,
    START_TIMEOUT_MS = 1000,
    /* It stops if, in so many checks in a row, under a third of the busy backends were reading. */
    MAX_CHECKS_WITHOUT_READS = 3,
    SAMPLE_INTERVAL_MS = 25,
    CHECK_INTERVAL_MS = 1000,
    CHECKS_PER_FAILURE_RESET = 60,
};

/* Other roles' sessions show only these columns. Background workers count, which errs low. */
static const char SQL_READ_CAPACITY[] =
    "SELECT least(current_setting('max_connections')::int"
    "  - current_setting('superuser_reserved_connections')::int"
    "  - coalesce(current_setting('reserved_connections', true)::int, 0) - count(*),"
    " (SELECT nullif(rolconnlimit, -1) FROM pg_roles WHERE rolname = session_user)"
    "  - count(*) FILTER (WHERE usename = session_user),"
    " (SELECT nullif(datconnlimit, -1) FROM pg_database WHERE datname = current_database())"
    "  - count(*) FILTER (WHERE datname = current_database())),"
    " pg_size_bytes(current_setting('shared_buffers')) / current_setting('block_size')::int"
    " FROM pg_stat_activity WHERE datid IS NOT NULL AND usesysid IS NOT NULL";

/* BufferIO is the wait for another backend's read. PostgreSQL 17 spells it BufferIo. */
static const char SQL_SAMPLE_WAITS[] =
    "SELECT count(*) FILTER (WHERE lower(wait_event)"
    "  IN ('datafileread', 'bufferio', 'aioiocompletion')),"
    " count(*) FILTER (WHERE wait_event IS DISTINCT FROM 'ClientRead')"
    " FROM pg_stat_get_activity(NULL) WHERE pid = ANY ($1::int[])";

/* lock_timeout is far below deadlock_timeout, so a lookup is never a lasting part of a deadlock. */
static const char SQL_CONFIGURE[] =
    "SET default_transaction_read_only = on; SET lock_timeout = 1; SET statement_timeout = '5s';"
    "SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off;"
    "SET max_parallel_workers_per_gather = 0; SET plan_cache_mode = force_generic_plan;"
    "SELECT set_config('application_name', current_setting('application_name') || ' prefetch',"
    " false);";

struct prefetch_worker {
    struct prefetch_pool *pool;
    struct db *db;
    pthread_t thread;
    atomic_bool must_stop;
};

/* Counts of sampled backends. */
struct wait_sample {
    int64_t reading_count;
    int64_t busy_count;
};

struct prefetch_pool {
    const struct db *writer_db; /* the monitor reads only its connection options and PID */
    bool uses_role_search_path;
    _Atomic enum prefetch_pool_state state;
    atomic_bool must_stop;
    pthread_t monitor_thread;
    bool has_monitor_thread;

    /* Only the monitor thread uses these. */
    struct db *monitor_db;
    int64_t connect_deadline_ms; /* 0 unless it is connecting */
    struct prefetch_worker workers[MAX_WORKERS];
    int64_t worker_count;
    int64_t worker_limit;   /* by the server's free connections */
    int64_t worker_ceiling; /* lowered when a connection attempt fails */

    /* `mutex` protects these. */
    pthread_mutex_t mutex;
    pthread_cond_t queue_changed;
    struct prefetch_lookup *first_lookup;
    struct prefetch_lookup *last_lookup;
    size_t queued_bytes;
    struct map failed_queries; /* a set of SQL texts */
};

bool prefetch_read_capacity(struct db *db, struct prefetch_capacity *capacity, struct error *err)
{
    /* A transaction otherwise keeps its first view of pg_stat_activity. */
    db_queue_prepared(db, "SELECT pg_stat_clear_snapshot()", DB_NO_ARGS);

    struct db_result *result = db_query_prepared(db, SQL_READ_CAPACITY, DB_NO_ARGS, err);

    if (!result)
        return false;
    *capacity = (struct prefetch_capacity){db_get_int(result, 0, 0), db_get_int(result, 0, 1)};
    db_result_free(result);
    return true;
}

/* Returns how many workers may run if the pool itself has `own_count` connections. */
static int64_t compute_worker_limit(const struct prefetch_capacity *capacity, int64_t own_count)
{
    int64_t monitor_count = 1;

    return (capacity->free_connections + own_count - RESERVED_CONNECTIONS) / 2 - monitor_count;
}

/* The queue. */

static size_t get_lookup_size(const struct prefetch_lookup *lookup)
{
    return strlen(lookup->sql) + lookup->parameters.data.capacity;
}

/* Removes and returns the first lookup, or NULL. The caller holds the mutex. */
static struct prefetch_lookup *pop_lookup(struct prefetch_pool *pool)
{
    struct prefetch_lookup *lookup = pool->first_lookup;

    if (lookup) {
        pool->first_lookup = lookup->next;
        pool->queued_bytes -= get_lookup_size(lookup);
    }
    return lookup;
}

void prefetch_pool_submit(struct prefetch_pool *pool, struct prefetch_lookup *lookup)
{
    pthread_mutex_lock(&pool->mutex);
    if (pool->queued_bytes >= MAX_QUEUED_BYTES ||
        map_get(&pool->failed_queries, span_from_text(lookup->sql))) {
        prefetch_lookup_free(lookup);
    } else {
        *(pool->first_lookup ? &pool->last_lookup->next : &pool->first_lookup) = lookup;
        pool->last_lookup = lookup;
        pool->queued_bytes += get_lookup_size(lookup);
        pthread_cond_signal(&pool->queue_changed);
    }
    pthread_mutex_unlock(&pool->mutex);
}

void prefetch_pool_discard_lookups(struct prefetch_pool *pool)
{
    pthread_mutex_lock(&pool->mutex);
    for (struct prefetch_lookup *lookup; (lookup = pop_lookup(pool));)
        prefetch_lookup_free(lookup);
    pthread_mutex_unlock(&pool->mutex);
}

static void clear_failed_queries(struct prefetch_pool *pool)
{
    pthread_mutex_lock(&pool->mutex);
    map_clear(&pool->failed_queries);
    pthread_mutex_unlock(&pool->mutex);
}

/* The workers. */

/* Returns the next lookup, or NULL when `worker` must stop. */
static struct prefetch_lookup *wait_for_lookup(struct prefetch_worker *worker)
{
    struct prefetch_pool *pool = worker->pool;
    struct prefetch_lookup *lookup = NULL;

    pthread_mutex_lock(&pool->mutex);
    while (!worker->must_stop && !(lookup = pop_lookup(pool)))
        pthread_cond_wait(&pool->queue_changed, &pool->mutex);
    pthread_mutex_unlock(&pool->mutex);
    return lookup;
}

/* The periodic callback of a worker, which ends its wait for the server. */
static bool check_worker_running(void *context, struct error *err)
{
    const struct prefetch_worker *worker = context;

    return !worker->must_stop || error_set(err, STATUS_RETRY, "the prefetch worker has stopped");
}

/* Keeps the server's log from filling with repeats of `err`, the error of `lookup`. */
static void handle_lookup_error(struct prefetch_worker *worker,
                                const struct prefetch_lookup *lookup, const struct error *err)
{
    struct prefetch_pool *pool = worker->pool;

    if (worker->must_stop)
        return;
    log_verbose("could not prefetch: %s", err->message);
    if (err->interrupted || !db_is_alive(worker->db))
        pool->must_stop = true;
    pthread_mutex_lock(&pool->mutex);
    if (err->status == STATUS_PERMANENT)
        *map_put(&pool->failed_queries, span_from_text(lookup->sql)) = pool;
    pthread_mutex_unlock(&pool->mutex);
    prefetch_pool_discard_lookups(pool);
}

static void *run_worker(void *context)
{
    struct prefetch_worker *worker = context;
    struct error err = {0};

    wait_set_periodic_callback(check_worker_running, worker);
    for (struct prefetch_lookup *lookup; (lookup = wait_for_lookup(worker));) {
        column_arrays_queue(
            &lookup->parameters, worker->db,
            (struct db_statement){.sql = lookup->sql, .expected_row_count = DB_ANY_ROW_COUNT});
        if (!db_sync_pipeline(worker->db, &err))
            handle_lookup_error(worker, lookup, &err);
        error_clear(&err);
        prefetch_lookup_free(lookup);
    }
    return NULL;
}

/* Stops the workers beyond the first `count`, and closes their connections. */
static void reduce_workers(struct prefetch_pool *pool, int64_t count)
{
    pthread_mutex_lock(&pool->mutex);
    for (int64_t i = count; i < pool->worker_count; i++)
        pool->workers[i].must_stop = true;
    pthread_cond_broadcast(&pool->queue_changed);
    pthread_mutex_unlock(&pool->mutex);
    while (pool->worker_count > count) {
        struct prefetch_worker *worker = &pool->workers[--pool->worker_count];

        pthread_join(worker->thread, NULL);
        db_close(worker->db);
    }
}

/* The monitor. */

/* The periodic callback of the monitor. A full pooler accepts a login, but runs no query. */
static bool check_monitor_running(void *context, struct error *err)
{
    const struct prefetch_pool *pool = context;

    if (pool->connect_deadline_ms && clock_get_monotonic_ms() >= pool->connect_deadline_ms)
        return error_set(err, STATUS_RETRY, "no connection is available");
    return !pool->must_stop || error_set(err, STATUS_RETRY, "the pool was closed");
}

/* Returns a configured connection to the server of `parent`, or NULL. */
static struct db *open_connection(struct prefetch_pool *pool, const struct db *parent,
                                  struct error *err)
{
    pool->connect_deadline_ms = clock_get_monotonic_ms() + CONNECT_TIMEOUT_MS;

    struct db *db = db_connect_same_server(parent, DB_ORDINARY, err);
    bool ok =
        db && db_execute(db, SQL_CONFIGURE, DB_NO_ARGS, err) &&
        (!pool->uses_role_search_path || db_execute(db, "RESET search_path", DB_NO_ARGS, err));

    pool->connect_deadline_ms = 0;
    if (ok)
        return db;
    db_close(db);
    return NULL;
}

/* Returns another connection. If there is none, it gives up half of the workers and returns NULL.
 */
static struct db *connect_or_shrink(struct prefetch_pool *pool)
{
    struct error ignored = {0};
    struct db *db = open_connection(pool, pool->monitor_db, &ignored);

    if (!db)
        pool->worker_ceiling = pool->worker_count / 2;
    error_clear(&ignored);
    return db;
}

static void add_worker(struct prefetch_pool *pool)
{
    struct prefetch_worker *worker = &pool->workers[pool->worker_count];

    worker->pool = pool;
    worker->must_stop = false;
    worker->db = connect_or_shrink(pool);
    if (worker->db && pthread_create(&worker->thread, NULL, run_worker, worker) == 0) {
        pool->worker_count++;
    } else if (worker->db) {
        db_close(worker->db);
        pool->worker_ceiling = pool->worker_count;
    }
}

/* Adds the current state of the writer and the workers to `sample`. */
static bool sample_waits(struct prefetch_pool *pool, struct wait_sample *sample, struct error *err)
{
    uint32_t pids[MAX_WORKERS + 1] = {(uint32_t)db_get_backend_pid(pool->writer_db)};

    for (int64_t i = 0; i < pool->worker_count; i++)
        pids[i + 1] = (uint32_t)db_get_backend_pid(pool->workers[i].db);

    char *pid_array = db_format_oid_array(pids, (size_t)pool->worker_count + 1);
    struct db_result *result =
        db_query_prepared(pool->monitor_db, SQL_SAMPLE_WAITS, DB_ARGS(pid_array), err);

    free(pid_array);
    if (!result)
        return false;
    sample->reading_count += db_get_int(result, 0, 0);
    sample->busy_count += db_get_int(result, 0, 1);
    db_result_free(result);
    return true;
}

/* Returns true once the writer is found to spend half of its time in reads. */
static bool wait_for_reading_writer(struct prefetch_pool *pool, struct error *err)
{
    int64_t deadline_ms = clock_get_monotonic_ms() + START_TIMEOUT_MS;
    int64_t interval_ms = START_SAMPLE_INTERVAL_MS;
    struct wait_sample sample = {0};

    while (clock_get_monotonic_ms() < deadline_ms) {
        if (!sample_waits(pool, &sample, err))
            return false;
        if (2 * sample.reading_count > START_SAMPLE_SIZE)
            return true;
        if (sample.busy_count >= START_SAMPLE_SIZE) {
            /* The samples of a cached target would otherwise take 2% of its CPU. */
            interval_ms = sample.reading_count ? START_SAMPLE_INTERVAL_MS : SAMPLE_INTERVAL_MS;
            sample = (struct wait_sample){0};
        }
        if (!wait_sleep(interval_ms, err))
            return false;
    }
    return error_set(err, STATUS_RETRY, "the target does not wait for reads");
}

static bool update_worker_limit(struct prefetch_pool *pool, struct error *err)
{
    struct prefetch_capacity capacity;

    if (!prefetch_read_capacity(pool->monitor_db, &capacity, err))
        return false;
    pool->worker_limit = compute_worker_limit(&capacity, pool->worker_count + 1);
    /* Only an attempt shows whether a pooler has a connection left for the application. */
    if (db_is_pooled(pool->monitor_db))
        db_close(connect_or_shrink(pool));
    return true;
}

/* Samples for CHECK_INTERVAL_MS, and meanwhile opens or closes workers to meet the limits. */
static bool run_check_interval(struct prefetch_pool *pool, struct wait_sample *sample,
                               struct error *err)
{
    int64_t deadline_ms = clock_get_monotonic_ms() + CHECK_INTERVAL_MS;

    while (clock_get_monotonic_ms() < deadline_ms) {
        int64_t limit =
            pool->worker_limit < pool->worker_ceiling ? pool->worker_limit : pool->worker_ceiling;

        if (limit < 1)
            return error_set(err, STATUS_RETRY, "the target has too few free connections");
        if (pool->worker_count < limit)
            add_worker(pool);
        else if (pool->worker_count > limit)
            reduce_workers(pool, limit);
        else if (!wait_sleep(SAMPLE_INTERVAL_MS, err))
            return false;
        if (!sample_waits(pool, sample, err))
            return false;
    }
    return true;
}

/* Keeps the workers running while they are useful. Returns with the reason to stop in `err`. */
static void supervise_workers(struct prefetch_pool *pool, struct error *err)
{
    int checks_without_reads = 0;

    for (int64_t check_count = 1; checks_without_reads < MAX_CHECKS_WITHOUT_READS; check_count++) {
        struct wait_sample sample = {0};

        if (!run_check_interval(pool, &sample, err) || !update_worker_limit(pool, err))
            return;
        checks_without_reads =
            3 * sample.reading_count > sample.busy_count ? 0 : checks_without_reads + 1;
        if (check_count % CHECKS_PER_FAILURE_RESET == 0)
            clear_failed_queries(pool);
    }
    error_set(err, STATUS_RETRY, "the target no longer waits for reads");
}

static void *run_monitor(void *context)
{
    struct prefetch_pool *pool = context;
    struct error reason = {0};

    wait_set_periodic_callback(check_monitor_running, pool);
    pool->monitor_db = open_connection(pool, pool->writer_db, &reason);
    if (pool->monitor_db && wait_for_reading_writer(pool, &reason)) {
        log_verbose("prefetching, because the target waits for reads");
        pool->state = PREFETCH_POOL_RUNNING;
        supervise_workers(pool, &reason);
    }
    if (!pool->must_stop)
        log_verbose("not prefetching: %s", reason.message);
    error_clear(&reason);
    reduce_workers(pool, 0);
    db_close(pool->monitor_db);
    clear_failed_queries(pool);
    pool->state = PREFETCH_POOL_STOPPED;
    return NULL;
}

/* The writer's side. */

struct prefetch_pool *prefetch_pool_new(const struct db *writer_db, bool uses_role_search_path)
{
    struct prefetch_pool *pool = mem_alloc_zeroed(1, sizeof *pool);

    pool->writer_db = writer_db;
    pool->uses_role_search_path = uses_role_search_path;
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_cond_init(&pool->queue_changed, NULL);
    return pool;
}

static void stop_monitor(struct prefetch_pool *pool)
{
    pool->must_stop = true;
    if (pool->has_monitor_thread)
        pthread_join(pool->monitor_thread, NULL);
    pool->has_monitor_thread = false;
    prefetch_pool_discard_lookups(pool);
}

void prefetch_pool_free(struct prefetch_pool *pool)
{
    stop_monitor(pool);
    map_release(&pool->failed_queries);
    pthread_cond_destroy(&pool->queue_changed);
    pthread_mutex_destroy(&pool->mutex);
    free(pool);
}

enum prefetch_pool_state prefetch_pool_get_state(const struct prefetch_pool *pool)
{
    return pool->state;
}

void prefetch_pool_start(struct prefetch_pool *pool, const struct prefetch_capacity *capacity)
{
    sigset_t all_signals;
    sigset_t old_mask;

    stop_monitor(pool);
    pool->worker_limit = compute_worker_limit(capacity, 0);
    pool->worker_ceiling = db_is_pooled(pool->writer_db) ? MAX_POOLED_WORKERS : MAX_WORKERS;
    if (pool->worker_limit < 1) {
        log_verbose("not prefetching: the target has too few free connections");
        return;
    }
    pool->must_stop = false;
    pool->state = PREFETCH_POOL_SAMPLING;
    /* Signals must interrupt the main thread. The workers inherit the monitor's mask. */
    sigfillset(&all_signals);
    pthread_sigmask(SIG_BLOCK, &all_signals, &old_mask);
    pool->has_monitor_thread = pthread_create(&pool->monitor_thread, NULL, run_monitor, pool) == 0;
    pthread_sigmask(SIG_SETMASK, &old_mask, NULL);
    if (!pool->has_monitor_thread)
        pool->state = PREFETCH_POOL_STOPPED;
}
