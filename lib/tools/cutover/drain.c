#include "tools/cutover/drain.h"

#include "base/backoff.h"
#include "base/units.h"
#include "base/wait.h"
#include "pg/slot.h"

enum {
    INITIAL_POLL_DELAY_MS = 2,
    MAX_POLL_DELAY_MS = 20,
    /* A slot is briefly inactive while its stream starts or reconnects. */
    INACTIVE_SLOT_TIMEOUT_MS = 5000,
};

/* Sets *lsn to a flushed position after all commits, at which the stream writes a checkpoint. */
static bool request_checkpoint(struct db *source, lsn_t *lsn, struct error *err)
{
    struct db_result *result = db_query_row(
        source, "SELECT pg_logical_emit_message(false, '" CHECKPOINT_MESSAGE_PREFIX "', '')",
        DB_NO_ARGS, err);
    lsn_t flushed_lsn;

    if (!result)
        return false;
    *lsn = db_get_lsn(result, 0, 0);
    db_result_free(result);
    return server_read_flushed_end_lsn(source, &flushed_lsn, err);
}

static int64_t count_incomplete_tables(const struct cutover *cutover)
{
    return (int64_t)cutover->published.identities.count - cutover->feed_status.complete_table_count;
}

/* Returns false. */
static bool set_lag_error(const struct cutover *cutover, const struct slot *slot, lsn_t lsn,
                          struct error *err)
{
    int64_t table_count = count_incomplete_tables(cutover);

    if (!slot->active_pid)
        error_set(err, STATUS_RETRY, "no stream is running on slot \"%s\"", slot->name);
    else if (table_count > 0)
        error_set(err, STATUS_RETRY, "the target lacks a complete copy of %" PRId64 " table%s",
                  table_count, table_count == 1 ? "" : "s");
    else
        error_set(err, STATUS_RETRY, "the target is %s behind the source",
                  format_size((int64_t)(lsn - cutover->feed_status.position)).text);
    return error_hint(err, "Keep the pipeline running with --snapshot, and let it catch up.");
}

bool drain_wait_for_target(struct cutover *cutover, struct db *source, struct db *target,
                           int64_t timeout_ms, struct error *err)
{
    struct backoff backoff = backoff_new(INITIAL_POLL_DELAY_MS, MAX_POLL_DELAY_MS);
    int64_t start_ms = clock_get_monotonic_ms();
    int64_t last_active_ms = start_ms;
    struct slot slot;
    lsn_t lsn;

    if (!request_checkpoint(source, &lsn, err))
        return false;
    while (backoff_sleep(&backoff, err) &&
           target_state_read_feed_status(target, &cutover->feed, cutover->published_oids,
                                         &cutover->feed_status, err)) {
        bool is_copying = count_incomplete_tables(cutover) > 0;
        int64_t now_ms = clock_get_monotonic_ms();

        if (!is_copying && cutover->feed_status.position >= lsn)
            return true;
        if (!slot_require(source, cutover->options->slot, &slot, err))
            return false;
        if (slot.active_pid || is_copying)
            last_active_ms = now_ms;
        if (now_ms - start_ms >= timeout_ms || now_ms - last_active_ms >= INACTIVE_SLOT_TIMEOUT_MS)
            return set_lag_error(cutover, &slot, lsn, err);
    }
    return false;
}
