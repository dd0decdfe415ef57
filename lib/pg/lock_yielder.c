#include "pg/lock_yielder.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/thread.h"
#include "base/wait.h"
#include "pg/internal.h"

enum { SLOW_STATEMENT_MS = 200, PROBE_INTERVAL_MS = 100, NOT_ARMED = -1 };

/* CREATE INDEX CONCURRENTLY waits for the transaction, which a cancellation does not end. */
static const char SQL_BLOCKS_OTHERS[] =
    "SELECT EXISTS (SELECT FROM pg_locks WHERE CASE WHEN NOT granted AND locktype = 'relation'"
    " THEN $1::int4 = ANY (pg_blocking_pids(pid)) END)";

struct lock_yielder {
    const struct db *db;
    PGcancel *cancel;
    pthread_t thread;
    struct db *probe_db; /* only the thread uses it */

    pthread_mutex_t mutex; /* protects the following members */
    pthread_cond_t stop_requested;
    bool is_stopping;
    int64_t armed_ms;
    bool has_cancelled;
};

static void close_probe(struct lock_yielder *yielder)
{
    db_close(yielder->probe_db);
    yielder->probe_db = NULL;
}

/* Returns true if another session waits for a lock of yielder->db. A failed probe returns false. */
static bool probe_for_waiter(struct lock_yielder *yielder)
{
    struct error ignored = {0};
    char *pid = mem_format("%d", db_get_backend_pid(yielder->db));
    bool is_connected =
        yielder->probe_db ||
        ((yielder->probe_db = db_connect_same_server(yielder->db, DB_ORDINARY, &ignored)) &&
         db_enable_watchdog(yielder->probe_db, &ignored));
    struct db_result *result =
        is_connected ? db_query_row(yielder->probe_db, SQL_BLOCKS_OTHERS, DB_ARGS(pid), &ignored)
                     : NULL;
    bool has_waiter = result && db_get_bool(result, 0, 0);

    if (!result)
        close_probe(yielder);
    db_result_free(result);
    error_clear(&ignored);
    free(pid);
    return has_waiter;
}

/* Waits for PROBE_INTERVAL_MS with the mutex released. Returns false if the thread must stop. */
static bool wait_for_next_probe(struct lock_yielder *yielder)
{
    if (!yielder->is_stopping)
        thread_wait_for_condition(&yielder->stop_requested, &yielder->mutex, PROBE_INTERVAL_MS);
    return !yielder->is_stopping;
}

/* It cancels under the mutex, so that the request cannot reach a statement after the disarming. */
static void *run_yielder(void *context)
{
    struct lock_yielder *yielder = context;

    pthread_mutex_lock(&yielder->mutex);
    while (wait_for_next_probe(yielder)) {
        int64_t armed_ms = yielder->armed_ms;
        char ignored[256];

        if (armed_ms == NOT_ARMED || clock_get_monotonic_ms() - armed_ms < SLOW_STATEMENT_MS) {
            close_probe(yielder);
            continue;
        }
        pthread_mutex_unlock(&yielder->mutex);

        bool has_waiter = probe_for_waiter(yielder);

        pthread_mutex_lock(&yielder->mutex);
        if (has_waiter && yielder->armed_ms == armed_ms) {
            yielder->has_cancelled = true;
            PQcancel(yielder->cancel, ignored, sizeof ignored);
        }
    }
    pthread_mutex_unlock(&yielder->mutex);
    close_probe(yielder);
    return NULL;
}

struct lock_yielder *lock_yielder_new(const struct db *db, struct error *err)
{
    struct lock_yielder *yielder = mem_alloc_zeroed(1, sizeof *yielder);

    *yielder = (struct lock_yielder){
        .db = db,
        .cancel = PQgetCancel(db->conn),
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .stop_requested = PTHREAD_COND_INITIALIZER,
        .armed_ms = NOT_ARMED,
    };
    if (thread_start(&yielder->thread, run_yielder, yielder, err))
        return yielder;
    PQfreeCancel(yielder->cancel);
    free(yielder);
    return NULL;
}

void lock_yielder_free(struct lock_yielder *yielder)
{
    if (!yielder)
        return;
    pthread_mutex_lock(&yielder->mutex);
    yielder->is_stopping = true;
    pthread_cond_signal(&yielder->stop_requested);
    pthread_mutex_unlock(&yielder->mutex);
    pthread_join(yielder->thread, NULL);
    PQfreeCancel(yielder->cancel);
    free(yielder);
}

void lock_yielder_arm(struct lock_yielder *yielder)
{
    pthread_mutex_lock(&yielder->mutex);
    yielder->armed_ms = clock_get_monotonic_ms();
    yielder->has_cancelled = false;
    pthread_mutex_unlock(&yielder->mutex);
}

bool lock_yielder_disarm(struct lock_yielder *yielder)
{
    pthread_mutex_lock(&yielder->mutex);

    bool has_cancelled = yielder->has_cancelled;

    yielder->armed_ms = NOT_ARMED;
    pthread_mutex_unlock(&yielder->mutex);
    return has_cancelled;
}
