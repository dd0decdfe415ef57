/*
 * Distinguishes a slow statement from a dead connection. TCP keepalives cannot, behind a proxy or
 * firewall that has lost its connection to the server. So after a long wait, a second connection
 * looks up the first one's backend in pg_stat_activity.
 */
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/log.h"
#include "base/wait.h"
#include "pg/internal.h"

enum { PROBE_INTERVAL_MS = 8000, MAX_PROBE_INTERVAL_MS = 64000 };

/* Behind a pooler, the PID that libpq knows is not the backend's. */
static const char SQL_BACKEND_KEY[] =
    "SELECT format('%s %s', pid, backend_start) FROM pg_stat_get_activity(pg_backend_pid())";

static const char SQL_PROBE[] =
    "SELECT wait_event_type = 'Client', (pg_blocking_pids(pid))[1],"
    " CASE WHEN wait_event_type = 'Client' AND $2 THEN pg_terminate_backend(pid) END"
    " FROM pg_stat_activity WHERE format('%s %s', pid, backend_start) = $1";

/* Shuts the socket down, so that no later call waits for it, and sets `err`. Returns false. */
static bool abort_stalled_connection(const struct db *db, struct error *err)
{
    shutdown(db_get_socket(db), SHUT_RDWR);
    return error_set(err, STATUS_RETRY, "the connection to the server has gone silent");
}

/* The db_wait_fn of a probe's own connection, which has no watchdog. */
static bool wait_with_timeout(const struct db *db, short events, struct error *err)
{
    struct pollfd fd = {.fd = db_get_socket(db), .events = events};

    return wait_poll(&fd, 1, PROBE_INTERVAL_MS, err) &&
           (fd.revents || abort_stalled_connection(db, err));
}

/*
 * Returns true if the backend of `db` is gone, or is itself waiting for the client. In that case
 * `terminate` ends it. Logs a wait for a lock, unless *is_lock_logged is already set.
 */
static bool probe_for_stall(const struct db *db, bool terminate, bool *is_lock_logged)
{
    struct error ignored = {0};
    struct db *probe_db = db_connect_same_server(db, DB_ORDINARY, &ignored);
    struct db_result *result = NULL;

    if (probe_db) {
        probe_db->wait = wait_with_timeout;
        result = db_query(probe_db, SQL_PROBE, DB_ARGS(db->backend_key, terminate ? "t" : "f"),
                          &ignored);
    }

    bool has_backend = result && db_get_row_count(result) > 0;
    bool is_stalled = result ? !has_backend || db_get_bool(result, 0, 0)
                             : db_ping_server(db) == PQPING_NO_RESPONSE;

    if (has_backend && db_get_text(result, 0, 1) && !*is_lock_logged) {
        log_notice("waiting for a lock that the server's process %s holds",
                   db_get_text(result, 0, 1));
        *is_lock_logged = true;
    }
    error_clear(&ignored);
    db_result_free(result);
    db_close(probe_db);
    return is_stalled;
}

static int get_send_queue_bytes(const struct db *db)
{
    int bytes = 0;

    ioctl(db_get_socket(db), SIOCOUTQ, &bytes);
    return bytes;
}

/* A db_wait_fn that fails after two consecutive stalled probes with no data sent between them. */
static bool wait_with_probes(const struct db *db, short events, struct error *err)
{
    struct pollfd fd = {.fd = db_get_socket(db), .events = events};
    int64_t timeout_ms = PROBE_INTERVAL_MS;
    bool is_stalled = false;
    bool is_lock_logged = false;
    int send_queue_bytes = -1;

    while (wait_poll(&fd, 1, timeout_ms, err)) {
        if (fd.revents)
            return true;

        bool is_final_probe = is_stalled && send_queue_bytes == get_send_queue_bytes(db);

        send_queue_bytes = get_send_queue_bytes(db);
        is_stalled = probe_for_stall(db, is_final_probe, &is_lock_logged);
        if (is_stalled && is_final_probe)
            return abort_stalled_connection(db, err);
        if (is_stalled)
            timeout_ms = PROBE_INTERVAL_MS;
        else if (timeout_ms < MAX_PROBE_INTERVAL_MS)
            timeout_ms *= 2;
    }
    return false;
}

bool db_enable_watchdog(struct db *db, struct error *err)
{
    struct db_result *result = db_query_row(db, SQL_BACKEND_KEY, DB_NO_ARGS, err);

    if (!result)
        return false;
    db->backend_key = mem_copy_text(db_get_text(result, 0, 0));
    db->wait = wait_with_probes;
    db_result_free(result);
    return true;
}
