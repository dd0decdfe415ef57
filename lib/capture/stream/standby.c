/* Polls the slot for a standby stream, and lets the active stream detect that standby. */
#include "capture/stream/standby.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/metrics/metrics.h"
#include "base/wait.h"

enum {
    /* The walsender of a process that has just ended needs a moment to release the slot. */
    RELEASE_TIMEOUT_MS = 1000,
    RELEASE_POLL_INTERVAL_MS = 10,
    POLL_INTERVAL_MS = 250,
    RECONNECT_INTERVAL_MS = 1000,
    /* The active stream has this long to acquire the slot again. */
    GRACE_PERIOD_MS = 3000,
    /* After an outage of the source, it may also be in its longest reconnect delay. */
    OUTAGE_GRACE_PERIOD_MS = GRACE_PERIOD_MS + SOURCE_MAX_RECONNECT_DELAY_MS,
};

#define STANDBY_NAME "'pgcdc standby ' || "

/* A replication connection accepts no parameters. A slot name needs no quoting. */
#define SQL_REGISTER "SELECT set_config('application_name', (" STANDBY_NAME "'%s')::name, false)"

/* Only a role with the REPLICATION attribute can appear in this view. */
static const char SQL_FIND_STANDBY[] =
    "SELECT FROM pg_stat_replication WHERE application_name = (" STANDBY_NAME "$1)::name";

static bool read_slot(const struct source *source, struct slot *slot, struct error *err)
{
    return slot_read(source_get_replication_db(source), source_get_slot_name(source), slot, err);
}

static bool wait_for_release(const struct source *source, struct slot *slot, struct error *err)
{
    int64_t deadline_ms = clock_get_monotonic_ms() + RELEASE_TIMEOUT_MS;

    while (slot->active_pid && clock_get_monotonic_ms() < deadline_ms)
        if (!wait_sleep(RELEASE_POLL_INTERVAL_MS, err) || !read_slot(source, slot, err))
            return false;
    return true;
}

/* Gives the connection the application_name that standby_is_waiting() looks for. */
static bool register_standby(const struct source *source, struct error *err)
{
    char *sql = mem_format(SQL_REGISTER, source_get_slot_name(source));
    bool ok = db_execute(source_get_replication_db(source), sql, DB_NO_ARGS, err);

    free(sql);
    return ok;
}

/* Returns once no poll has found the slot active for `grace_period_ms`. */
static bool poll_until_inactive(const struct source *source, struct slot *slot,
                                int64_t grace_period_ms, struct error *err)
{
    /* Polls are counted, because a clock would also count a stall of this process. */
    for (int64_t inactive_ms = 0; inactive_ms <= grace_period_ms;) {
        if (!wait_sleep(POLL_INTERVAL_MS, err) || !read_slot(source, slot, err))
            return false;
        inactive_ms = slot->active_pid ? 0 : inactive_ms + POLL_INTERVAL_MS;
        if (slot->active_pid)
            grace_period_ms = GRACE_PERIOD_MS;
    }
    return true;
}

/* Reconnects after the transient error `err`, with one warning for the whole outage. */
static bool reconnect_to_source(struct source *source, struct slot *slot, struct error *err)
{
    for (bool is_first_attempt = true; err->status == STATUS_RETRY && !err->interrupted;
         is_first_attempt = false) {
        struct error cause = {0};

        error_move(&cause, err);
        source_disconnect(source);

        /* An error of the periodic callback, such as a closed pipe, ends this wait too. */
        bool ok = wait_sleep(RECONNECT_INTERVAL_MS, err);

        if (ok && is_first_attempt)
            log_warning("%.*s; reconnecting as a standby", (int)strcspn(cause.message, "\n"),
                        cause.message);
        if (ok)
            metrics_record_error(&cause);
        error_clear(&cause);
        if (!ok)
            return false;
        if (source_connect(source, slot, err))
            return true;
    }
    return false;
}

bool standby_wait_for_slot(struct source *source, struct slot *slot, bool *is_standby,
                           struct error *err)
{
    int64_t grace_period_ms = GRACE_PERIOD_MS;

    if (!slot->active_pid)
        return true;
    *is_standby = true;
    if (!wait_for_release(source, slot, err))
        return false;
    if (!slot->active_pid) {
        *is_standby = false;
        return true;
    }
    if (!slot_check_usable(slot, err))
        return false;
    metrics_set_phase(STAGE_STANDBY);
    log_notice("slot \"%s\" is active for PID %d; waiting as a standby", slot->name,
               slot->active_pid);
    while (
        !register_standby(source, err) ||
        !poll_until_inactive(source, slot, grace_period_ms, err) ||
        !db_execute(source_get_replication_db(source), "RESET application_name", DB_NO_ARGS, err)) {
        if (!reconnect_to_source(source, slot, err))
            return false;
        grace_period_ms = OUTAGE_GRACE_PERIOD_MS;
    }
    metrics_set_phase(STAGE_STARTING);
    log_notice("slot \"%s\" is inactive; taking over", slot->name);
    *is_standby = false;
    return true;
}

bool standby_is_waiting(const struct source *source)
{
    struct error ignored = {0};
    struct db *replication_db = source_get_replication_db(source);
    struct db *db =
        replication_db ? db_connect_same_server(replication_db, DB_ORDINARY, &ignored) : NULL;
    struct db_result *result =
        db ? db_query(db, SQL_FIND_STANDBY, DB_ARGS(source_get_slot_name(source)), &ignored) : NULL;
    bool is_waiting = result && db_get_row_count(result) > 0;

    db_result_free(result);
    db_close(db);
    error_clear(&ignored);
    return is_waiting;
}
