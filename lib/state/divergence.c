/* Compares a source's history with the one that a ledger has recorded. */
#include "state/divergence.h"

#include <stdlib.h>

/* Returns `start`, or an event without any member if it is NULL. */
static const struct start_event *get_start_or_empty(const struct start_event *start)
{
    static const struct start_event EMPTY_START;

    return start ? start : &EMPTY_START;
}

char *divergence_check_start(const struct ledger *ledger, const struct start_event *start,
                             bool is_live)
{
    lsn_t highest_lsn = ledger_get_highest_lsn(ledger);
    int64_t known_start_ms = ledger->source.server_start_ms;

    start = get_start_or_empty(start);
    if (!start_event_includes_position(start, ledger->timeline, highest_lsn))
        return mem_format("its timeline %" PRId64 " does not include position " LSN_FORMAT
                          " of timeline %" PRId64,
                          start->timeline, LSN_ARGS(highest_lsn), ledger->timeline);
    if (known_start_ms && start->server_start.ts_ms > known_start_ms && start->server_start.lsn &&
        start->server_start.lsn < highest_lsn)
        return mem_format("it started with its WAL at or below " LSN_FORMAT
                          ", after it had sent position " LSN_FORMAT,
                          LSN_ARGS(start->server_start.lsn), LSN_ARGS(highest_lsn));
    /* With a known start time, a later reader of the slot may have advanced the position since. */
    if (!known_start_ms && is_live && start->wal_end && start->wal_end < ledger->position)
        return mem_format("its WAL ends at " LSN_FORMAT ", but it has sent position " LSN_FORMAT,
                          LSN_ARGS(start->wal_end), LSN_ARGS(ledger->position));
    return NULL;
}

/* Returns the last transaction of `range` with a commit_lsn below `lsn`, or NULL. */
static const struct commit_id *find_last_commit(const struct commit_range *range, lsn_t lsn)
{
    size_t low = 0;
    size_t high = range->count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (range->commits[middle].lsn < lsn)
            low = middle + 1;
        else
            high = middle;
    }
    return low ? &range->commits[low - 1] : NULL;
}

static char *describe_new_commit(const struct commit_id *commit, lsn_t delivered_lsn)
{
    return mem_format("it has a new transaction %" PRIu32 " at " LSN_FORMAT
                      ", before position " LSN_FORMAT " that it has already sent",
                      commit->xid, LSN_ARGS(commit->lsn), LSN_ARGS(delivered_lsn));
}

/* Returns evidence if the last transaction of `range` before the ledger's position is another. */
static char *check_last_commit(const struct ledger *ledger, const struct commit_range *range)
{
    const struct commit_id *expected = &ledger->source.last_commit;
    const struct commit_id *actual = find_last_commit(range, ledger->position);

    if (actual && actual->lsn >= ledger->source.idle_from)
        return describe_new_commit(actual, ledger->position);
    if (!expected->lsn || expected->lsn < range->from || expected->lsn >= range->to)
        return NULL;
    if (actual && actual->lsn == expected->lsn && actual->xid == expected->xid &&
        actual->ts_ms == expected->ts_ms)
        return NULL;
    return mem_format("it no longer has transaction %" PRIu32 " at " LSN_FORMAT, expected->xid,
                      LSN_ARGS(expected->lsn));
}

/*
 * Returns evidence if a transaction below a snapshot's position committed after that snapshot. A
 * snapshot's id is the source's time in microseconds. The comparison applies only after a restart
 * of the server, which a restore implies, so that an adjusted clock alone cannot fail it.
 */
static char *check_snapshot_times(const struct ledger *ledger, int64_t server_start_ms,
                                  const struct commit_range *range)
{
    for (size_t i = 0; i < ledger->table_count; i++) {
        const struct table_state *table = ledger->tables[i];
        lsn_t snapshot_lsn = table->snapshot_lsn ? table->snapshot_lsn : table->merged_lsn;
        int64_t snapshot_ms = table->snapshot_id / 1000;
        const struct commit_id *commit = find_last_commit(range, snapshot_lsn);

        if (commit && snapshot_ms && server_start_ms > snapshot_ms && commit->ts_ms > snapshot_ms)
            return describe_new_commit(commit, snapshot_lsn);
    }
    return NULL;
}

/* With another publication, the same slot produces other transactions. */
static bool has_same_publication(const struct source_history *source,
                                 const struct start_event *start)
{
    return source->publication && nullable_text_equals(start->publication, source->publication);
}

char *divergence_check_commits(const struct ledger *ledger, const struct start_event *start,
                               const struct commit_range *range)
{
    char *evidence = NULL;

    start = get_start_or_empty(start);
    if (ledger->source.idle_from && has_same_publication(&ledger->source, start))
        evidence = check_last_commit(ledger, range);
    return evidence ? evidence : check_snapshot_times(ledger, start->server_start.ts_ms, range);
}

void divergence_add_commits(struct checkpoint_event *checkpoint, const struct commit_range *range)
{
    checkpoint->has_commits = true;
    checkpoint->commits_from = range->from;
    checkpoint->commits = range->commits;
    checkpoint->commit_count = range->count;
}

char *divergence_check_checkpoint(const struct ledger *ledger, const struct start_event *start,
                                  const struct checkpoint_event *checkpoint)
{
    const struct commit_range range = {
        .from = checkpoint->commits_from,
        .to = checkpoint->lsn,
        .commits = (struct commit_id *)checkpoint->commits,
        .count = checkpoint->commit_count,
    };

    return checkpoint->has_commits ? divergence_check_commits(ledger, start, &range) : NULL;
}

bool divergence_is_old_input(const struct ledger *ledger, const struct start_event *start,
                             bool is_live)
{
    start = get_start_or_empty(start);
    return start->timeline < ledger->timeline ||
           (!is_live && start->server_start.ts_ms < ledger->source.server_start_ms);
}

/*
 * The stored time guarantees that no server which started later wrote any of the ledger's
 * positions. Input without a time, as from a standby, invalidates it until a server has reached all
 * of those positions.
 */
static void record_server_start(struct ledger *ledger, const struct start_event *start)
{
    int64_t start_ms = start->server_start.ts_ms;
    int64_t known_ms = ledger->source.server_start_ms;
    lsn_t wal_end = lsn_max(start->wal_end, start->listing.seen_at);

    if (!start_ms || (known_ms ? start_ms > known_ms : ledger_get_highest_lsn(ledger) <= wal_end))
        ledger->source.server_start_ms = start_ms;
}

void divergence_record_start(struct ledger *ledger, const struct start_event *start)
{
    struct source_history *source = &ledger->source;

    start = get_start_or_empty(start);
    ledger->timeline = start->timeline;
    record_server_start(ledger, start);
    if (!start->slot)
        return;
    free(source->system_id);
    source->system_id = mem_copy_text(start->system_id);
    if (start->lsn && !has_same_publication(source, start)) {
        free(source->publication);
        source->publication = mem_copy_text(start->publication);
        source->last_commit = (struct commit_id){0};
        source->idle_from = LSN_NONE;
    }
}

void divergence_record_checkpoint(struct ledger *ledger, const struct checkpoint_event *checkpoint)
{
    struct source_history *source = &ledger->source;
    struct commit_id last = checkpoint->last_commit;
    lsn_t idle_from = last.lsn ? last.lsn + 1 : checkpoint->idle_from;
    bool extends_idle_range =
        !last.lsn && idle_from && source->idle_from && idle_from <= ledger->position;

    if (!checkpoint->lsn || checkpoint->lsn < ledger->position || extends_idle_range)
        return;
    source->last_commit = last;
    source->idle_from = idle_from;
}

bool divergence_set_error(const char *evidence, struct error *err)
{
    error_set(err, STATUS_PERMANENT, "the source has diverged: %s", evidence);
    return error_detail(err, "The source was restored, cloned or failed over, and may lack changes "
                             "that were delivered. Its new changes reuse their positions.");
}
