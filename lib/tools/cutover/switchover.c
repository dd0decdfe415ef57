#include "tools/cutover/switchover.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/units.h"
#include "base/wait.h"
#include "tools/cutover/drain.h"
#include "tools/cutover/feeds.h"
#include "tools/cutover/unreplicated.h"
#include "tools/cutover/write_block.h"
#include "tools/sequence_comparison.h"

enum { SERVER_TIMEOUT_MARGIN_MS = 300 };

/* An attempt has its own connections, so that closing them aborts it whatever they are doing. */
struct switchover_attempt {
    struct cutover *cutover;
    struct db *blocker; /* on the source; runs the transaction that suspends the writers */
    struct db *source;
    struct db *target;
    int64_t start_ms; /* of the pause; 0 before it */
    bool is_expired;
    bool has_catalog_changed;
};

bool switchover_configure_session(struct db *db, struct error *err)
{
    return db_execute(db,
                      "SET default_transaction_read_only = off; SET synchronous_commit = on;"
                      "SET " WRITE_BLOCK_EXEMPTION " = on",
                      DB_NO_ARGS, err);
}

static struct db *open_session(const struct cutover_side *side, struct error *err)
{
    struct db *db = db_connect_same_server(side->db, DB_ORDINARY, err);

    if (db && switchover_configure_session(db, err))
        return db;
    db_close(db);
    return NULL;
}

static bool is_deadline_passed(const struct switchover_attempt *attempt)
{
    return attempt->start_ms &&
           clock_get_monotonic_ms() - attempt->start_ms >= attempt->cutover->options->max_pause_ms;
}

/* The periodic callback during the pause. */
static bool check_deadline(void *context, struct error *err)
{
    struct switchover_attempt *attempt = context;
    int64_t max_pause_ms = attempt->cutover->options->max_pause_ms;

    attempt->is_expired = is_deadline_passed(attempt);
    return !attempt->is_expired || error_set(err, STATUS_RETRY, "exceeded --max-pause of %s",
                                             format_duration(max_pause_ms).text);
}

/* The server's timeouts end the pause even if this process is stopped or its host disappears. */
static bool suspend_writers(struct switchover_attempt *attempt, struct error *err)
{
    int64_t max_pause_ms = attempt->cutover->options->max_pause_ms;
    char *sql = mem_format("SET LOCAL lock_timeout = %" PRId64
                           "; SET LOCAL idle_in_transaction_session_timeout = %" PRId64,
                           max_pause_ms, max_pause_ms + SERVER_TIMEOUT_MARGIN_MS);
    /* A statement that outlived its attempt could keep the locks that pgcdc-apply needs. */
    char *target_sql =
        mem_format("SET statement_timeout = %" PRId64, max_pause_ms + SERVER_TIMEOUT_MARGIN_MS);
    bool ok = db_execute(attempt->target, target_sql, DB_NO_ARGS, err) &&
              db_execute(attempt->blocker, sql, DB_NO_ARGS, err);

    free(target_sql);
    free(sql);
    if (!ok)
        return false;
    attempt->start_ms = clock_get_monotonic_ms();
    wait_set_periodic_callback(check_deadline, attempt);
    if (write_block_set_state(attempt->blocker, attempt->cutover->switched_block, err))
        return true;
    if (attempt->is_expired || error_has_sqlstate(err, "55P03")) {
        attempt->is_expired = true;
        error_set(err, STATUS_RETRY, "a write transaction on the source did not end within %s",
                  format_duration(max_pause_ms).text);
        error_hint(err,
                   "Look for it in pg_stat_activity and pg_prepared_xacts, or raise --max-pause.");
    }
    return false;
}

/* The checks and the reverse ledger hold only for the catalog that they were made from. */
static bool check_catalog_unchanged(struct switchover_attempt *attempt,
                                    const struct cutover_side *side, struct db *db,
                                    struct error *err)
{
    int64_t fingerprint;

    if (!inventory_read_fingerprint(db, &fingerprint, err))
        return false;
    attempt->has_catalog_changed = fingerprint != side->fingerprint;
    return !attempt->has_catalog_changed ||
           error_set(err, STATUS_RETRY, "the schema of the %s changed during the cutover",
                     side->label);
}

static bool copy_unreplicated_data(const struct switchover_attempt *attempt, struct error *err)
{
    const struct cutover *cutover = attempt->cutover;
    struct sequence_comparison sequences = {0};
    bool ok = db_execute(attempt->target, "BEGIN", DB_NO_ARGS, err) &&
              unreplicated_copy_tables(&cutover->source.inventory, attempt->source, attempt->target,
                                       err) &&
              (cutover->options->skips_large_objects ||
               unreplicated_copy_large_objects(attempt->source, attempt->target, err)) &&
              db_execute(attempt->target, "COMMIT", DB_NO_ARGS, err) &&
              sequence_comparison_read(
                  &sequences, attempt->source, attempt->target,
                  &(struct sequence_scope){.selection = &cutover->options->selection}, err) &&
              sequence_comparison_advance_target(&sequences, attempt->target, err);

    sequence_comparison_release(&sequences);
    return ok;
}

/* Leaves open the transaction on `target` that unblocks it. */
static bool begin_unblock(const struct cutover *cutover, struct db *target, struct error *err)
{
    return db_execute(target, "BEGIN", DB_NO_ARGS, err) &&
           feeds_retire(target, cutover->feed_status.feed_id, err) &&
           write_block_set_state(target, NULL, err);
}

/* Does all that can fail before the commit point, so that only two commits remain. */
static bool prepare_commits(struct switchover_attempt *attempt, struct error *err)
{
    struct cutover *cutover = attempt->cutover;
    const struct cutover_options *options = cutover->options;
    lsn_t target_lsn;

    return db_execute(attempt->blocker, "BEGIN", DB_NO_ARGS, err) &&
           (!options->reverse_slot || feeds_store_reverse_ledger(cutover, attempt->blocker, err)) &&
           drain_wait_for_target(cutover, attempt->source, attempt->target, options->timeout_ms,
                                 err) &&
           suspend_writers(attempt, err) &&
           (drain_wait_for_target(cutover, attempt->source, attempt->target, options->timeout_ms,
                                  err) ||
            error_context(err, "could not drain slot \"%s\"", options->slot)) &&
           check_catalog_unchanged(attempt, &cutover->target, attempt->target, err) &&
           copy_unreplicated_data(attempt, err) &&
           /* This also flushes the asynchronous commits of pgcdc-apply. */
           server_read_flushed_end_lsn(attempt->target, &target_lsn, err) &&
           (!options->reverse_slot ||
            feeds_set_reverse_position(cutover, attempt->blocker, target_lsn, err)) &&
           begin_unblock(cutover, attempt->target, err) &&
           check_catalog_unchanged(attempt, &cutover->source, attempt->source, err) &&
           check_deadline(attempt, err);
}

static bool run_attempt(struct switchover_attempt *attempt, struct error *err)
{
    const struct cutover *cutover = attempt->cutover;
    bool ok = (attempt->blocker = open_session(&cutover->source, err)) &&
              (attempt->source = open_session(&cutover->source, err)) &&
              (attempt->target = open_session(&cutover->target, err)) &&
              prepare_commits(attempt, err);

    wait_set_periodic_callback(NULL, NULL);
    /* A server's timeout may have ended the attempt before the callback did. */
    attempt->is_expired |= !ok && is_deadline_passed(attempt);
    ok = ok && db_execute(attempt->blocker, "COMMIT", DB_NO_ARGS, err) &&
         db_execute(attempt->target, "COMMIT", DB_NO_ARGS, err);
    if (ok)
        log_notice("writes were paused for %" PRId64 " ms",
                   clock_get_monotonic_ms() - attempt->start_ms);
    db_close(attempt->blocker);
    db_close(attempt->source);
    db_close(attempt->target);
    return ok;
}

bool switchover_run_attempt(struct cutover *cutover, bool *can_retry, struct error *err)
{
    struct switchover_attempt attempt = {.cutover = cutover};
    bool ok = run_attempt(&attempt, err);

    *can_retry = !ok && !err->interrupted && (attempt.is_expired || attempt.has_catalog_changed);
    return ok;
}

bool switchover_unblock_target(struct cutover *cutover, struct error *err)
{
    struct db *target = cutover->target.db;

    return target_state_read_feed_status(target, &cutover->feed, "{}", &cutover->feed_status,
                                         err) &&
           begin_unblock(cutover, target, err) && db_execute(target, "COMMIT", DB_NO_ARGS, err);
}
