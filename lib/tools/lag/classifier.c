/* Decides whether a slot is stalled or at risk, and explains why. */
#include "tools/lag/classifier.h"

#include "base/units.h"

/* A forecast puts a slot at risk only if the loss is near, and the rate covers more than a burst.
 */
enum { AT_RISK_TIME_LEFT_MS = 3600 * 1000, MIN_GROWTH_PERIOD_MS = 60 * 1000 };

/* When the slot will be lost or fill the disk. The numbers may be SLOT_UNKNOWN. */
struct lag_forecast {
    int64_t headroom_bytes;
    int64_t time_left_ms;
    bool is_disk_limited; /* the disk fills before max_slot_wal_keep_size is reached */
    struct slot_growth growth;
};

static int64_t max_i64(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

/* No WAL record has the time of its writing, so this returns the best of three lower bounds. */
static int64_t estimate_lag_ms(const struct lag_observation *observation)
{
    const struct slot_sample *sample = &observation->current;
    int64_t lag_bytes = slot_get_lag_bytes(sample->slot);

    if (lag_bytes <= 0)
        return lag_bytes;
    return max_i64(slot_history_get_lag_ms(observation->history, sample->slot),
                   max_i64(sample->activity.segment_age_ms, sample->activity.flush_lag_ms));
}

static struct lag_forecast compute_forecast(const struct slot *slot, struct slot_growth growth,
                                            int64_t disk_free_bytes)
{
    struct lag_forecast forecast = {SLOT_UNKNOWN, SLOT_UNKNOWN, false, growth};
    int64_t headroom = slot->has_limit ? max_i64(slot->safe_bytes, 0) : SLOT_UNKNOWN;

    if (slot_get_retained_bytes(slot) == SLOT_UNKNOWN)
        return forecast;
    forecast.is_disk_limited =
        disk_free_bytes >= 0 && (headroom == SLOT_UNKNOWN || disk_free_bytes < headroom);
    if (forecast.is_disk_limited)
        headroom = disk_free_bytes;
    forecast.headroom_bytes = headroom;

    double time_left_ms =
        (double)headroom * (double)growth.period_ms / (double)max_i64(growth.bytes, 1);
    if (headroom == 0 || (headroom > 0 && growth.bytes > 0 && time_left_ms < 0x1p62))
        forecast.time_left_ms = (int64_t)time_left_ms;
    return forecast;
}

static bool is_own_temporary_slot(const struct slot *slot)
{
    return slot->is_temporary &&
           strncmp(slot->name, SLOT_TEMPORARY_PREFIX, strlen(SLOT_TEMPORARY_PREFIX)) == 0;
}

static bool has_wait_event(const struct slot_sample *sample, const char *wait_event)
{
    return sample->activity.wait_event && strcmp(sample->activity.wait_event, wait_event) == 0;
}

static bool is_walsender_blocked(const struct slot_sample *sample)
{
    return has_wait_event(sample, "WalSenderWriteData");
}

static bool is_stream(const struct stage_status *stage)
{
    return text_has_prefix(stage->name, "pgcdc-stream");
}

/* A sink that takes whole tables confirms nothing until a table is complete. */
static bool is_copy_advancing(const struct lag_observation *observation, int64_t stalled_after_ms)
{
    for (size_t i = 0; i < observation->stages.count; i++) {
        const struct stage_status *stage = &observation->stages.items[i];

        if (stage->phase == STAGE_COPYING && is_stream(stage) &&
            observation->local_time_ms - stage->advanced_ms < stalled_after_ms)
            return true;
    }
    return false;
}

/*
 * Returns how long a stage has been frozen, or 0. On an idle source nothing else shows that. It
 * does not count once a standby has taken over, here or elsewhere.
 */
static int64_t get_frozen_ms(const struct lag_observation *observation)
{
    const struct stage_list *stages = &observation->stages;
    int64_t frozen_ms = 0;

    for (size_t i = 0; i < stages->count; i++) {
        const struct stage_status *stage = &stages->items[i];
        bool is_frozen = stage->phase == STAGE_UNRESPONSIVE &&
                         stage->position >= observation->current.slot->confirmed_lsn;

        for (size_t k = 0; is_frozen && k < stages->count; k++)
            is_frozen =
                stages->items[k].role != stage->role || stages->items[k].phase != STAGE_STREAMING;
        if (is_frozen)
            frozen_ms = max_i64(frozen_ms, observation->local_time_ms - stage->updated_ms);
    }
    return frozen_ms;
}

/* A reader confirms only at intervals, so on a backlog the walsender's progress counts too. */
static bool is_stalled(const struct lag_observation *observation, const struct lag_row *row,
                       int64_t stalled_after_ms)
{
    const struct slot_sample *current = &observation->current;
    const struct slot_sample *previous = &observation->previous;

    if (is_own_temporary_slot(current->slot) || is_copy_advancing(observation, stalled_after_ms))
        return false;
    if (previous->slot) {
        bool has_sent = current->activity.sent_lsn != previous->activity.sent_lsn;

        if (slot_get_position(previous->slot) != slot_get_position(current->slot) ||
            (has_sent && current->activity.sent_lsn < previous->slot->wal_end))
            return false;
        if (!has_sent && is_walsender_blocked(previous) && is_walsender_blocked(current))
            return true;
    }
    return max_i64(row->heartbeat_age_ms != SLOT_UNKNOWN ? row->heartbeat_age_ms : row->lag_ms,
                   get_frozen_ms(observation)) >= stalled_after_ms;
}

/*
 * Returns the stream on this machine that has last read the inactive slot, or NULL. If the slot is
 * beyond that stream's position, the pipeline has run elsewhere since. A stream that was killed or
 * never connected has no final position, so it counts only for a limited time.
 */
static const struct stage_status *find_last_stream(const struct lag_observation *observation)
{
    for (size_t i = 0; i < observation->stages.count; i++) {
        const struct stage_status *stage = &observation->stages.items[i];
        bool lacks_position = stage->phase == STAGE_KILLED || stage->position == LSN_NONE;
        bool is_recent = observation->local_time_ms - stage->updated_ms < LAG_RECENT_FAILURE_MS;

        if (is_stream(stage) && stage_has_exited(stage) &&
            (stage->position >= observation->current.slot->confirmed_lsn ||
             (lacks_position && is_recent)))
            return stage;
    }
    return NULL;
}

/* Ranks how likely `stage` is the cause of a stop: the other stages then fail with STATUS_RETRY. */
static int rank_failure(const struct stage_status *stage)
{
    if (stage->phase == STAGE_FAILED)
        return stage->last_error.status == STATUS_RETRY ? 1 : 3;
    return stage->phase == STAGE_KILLED ? 2 : 0;
}

/* Returns the stage whose failure has stopped the pipeline, or NULL. */
static const struct stage_status *find_failed_stage(const struct stage_list *stages)
{
    const struct stage_status *cause = NULL;

    for (size_t i = 0; i < stages->count; i++)
        if (rank_failure(&stages->items[i]) > (cause ? rank_failure(cause) : 0))
            cause = &stages->items[i];
    return cause;
}

/*
 * Sets how long a stalled or inactive slot has made no progress, which is the best of several lower
 * bounds. The idle time alone would miss a pipeline that fails again after each restart.
 */
static void set_downtime(struct lag_row *row, const struct lag_observation *observation)
{
    const struct slot *slot = observation->current.slot;
    const struct stage_status *stream = slot->active_pid ? NULL : find_last_stream(observation);
    int64_t since_advance_ms = slot_history_get_ms_since_advance(observation->history, slot);
    /* A reader that is working through a backlog has a large lag, but advances. */
    int64_t unconfirmed_ms = since_advance_ms != SLOT_UNKNOWN && since_advance_ms < row->lag_ms
                                 ? since_advance_ms
                                 : row->lag_ms;

    row->downtime_ms = max_i64(max_i64(unconfirmed_ms, row->common.idle_ms),
                               max_i64(row->heartbeat_age_ms, get_frozen_ms(observation)));
    if (!stream)
        return;
    row->downtime_ms = max_i64(row->downtime_ms, observation->local_time_ms - stream->updated_ms);
    row->failed_stage = find_failed_stage(&observation->stages);
}

static bool is_at_risk(const struct slot *slot, const struct lag_forecast *forecast,
                       enum lag_state reader_state)
{
    if (forecast->headroom_bytes != SLOT_UNKNOWN &&
        forecast->headroom_bytes <= slot_get_retained_bytes(slot) / 3)
        return true;
    return reader_state != LAG_STATE_STREAMING && forecast->time_left_ms != SLOT_UNKNOWN &&
           forecast->time_left_ms < AT_RISK_TIME_LEFT_MS &&
           forecast->growth.period_ms >= MIN_GROWTH_PERIOD_MS;
}

/* Appends a space unless `cause` is empty, and returns `cause`. */
static struct buf *begin_sentence(struct buf *cause)
{
    if (cause->len > 0)
        buf_add_char(cause, ' ');
    return cause;
}

static void explain_risk(struct buf *cause, const struct lag_forecast *forecast)
{
    if (forecast->is_disk_limited)
        buf_printf(cause, "The disk has %s left.", format_size(forecast->headroom_bytes).text);
    else if (forecast->headroom_bytes == 0)
        buf_add_text(cause, "It is past max_slot_wal_keep_size; the next checkpoint loses it.");
    else
        buf_printf(cause, "It is %s short of max_slot_wal_keep_size.",
                   format_size(forecast->headroom_bytes).text);
}

static const char *explain_stall(const struct slot_sample *current,
                                 const struct slot_sample *previous)
{
    if (is_walsender_blocked(current))
        return "Its reader is connected, but does not read.";
    if (has_wait_event(current, "WaitForStandbyConfirmation"))
        return "It waits for a standby in synchronized_standby_slots.";
    if (previous->slot && current->activity.spill_bytes != previous->activity.spill_bytes)
        return "The server is spilling a large transaction to disk.";
    return "Its reader is connected, but confirms nothing.";
}

/* A slot retains the WAL of every open transaction, however much its reader has confirmed. */
static void explain_open_transaction(struct buf *cause, const struct slot *slot,
                                     const struct open_transaction *transaction)
{
    int64_t pinned_bytes = slot_get_retained_bytes(slot) - slot_get_lag_bytes(slot);
    bool holds_xmin = transaction->xid_age >= slot->catalog_xmin_age;

    if (!slot->is_logical || pinned_bytes <= 0 || (pinned_bytes < MIB && !holds_xmin) ||
        (transaction->age_ms > 0 && transaction->age_ms < 1000))
        return;
    if (transaction->gid)
        buf_printf(begin_sentence(cause), "The prepared transaction '%s'", transaction->gid);
    else
        buf_printf(begin_sentence(cause), "The open transaction of PID %" PRId64, transaction->pid);
    if (transaction->application)
        buf_printf(cause, " (%s)", transaction->application);
    if (transaction->age_ms > 0)
        buf_printf(cause, ", %s old,", format_duration(transaction->age_ms).text);
    buf_printf(cause, " pins restart_lsn %s behind the reader.", format_size(pinned_bytes).text);
}

/* Returns the causes of row->state, which the caller frees; NULL if there is nothing to explain. */
static char *explain_state(const struct lag_observation *observation, const struct lag_row *row,
                           const struct lag_forecast *forecast, enum lag_state reader_state)
{
    const struct slot *slot = observation->current.slot;
    struct buf cause = {0};

    if (row->state == LAG_STATE_LOST)
        return mem_copy_text(slot_describe_invalidation(slot));
    if (row->state == LAG_STATE_AT_RISK)
        explain_risk(&cause, forecast);
    if (slot->is_synced)
        buf_add_text(begin_sentence(&cause), "It is synced from the primary.");
    else if (reader_state == LAG_STATE_INACTIVE)
        buf_add_text(begin_sentence(&cause), "No reader is connected.");
    else if (reader_state == LAG_STATE_STALLED)
        buf_add_text(begin_sentence(&cause),
                     explain_stall(&observation->current, &observation->previous));
    if (row->target_lsn != LSN_NONE && row->target_lsn < slot->confirmed_lsn)
        buf_add_text(begin_sentence(&cause),
                     "The target is behind the slot, so it has missed changes.");
    if (observation->oldest_transaction)
        explain_open_transaction(&cause, slot, observation->oldest_transaction);
    return cause.len ? buf_detach(&cause) : NULL;
}

static void set_target_progress(struct lag_row *row, const struct feed_progress *feed)
{
    row->target_lsn = feed->position;
    row->heartbeat_age_ms = feed->heartbeat_age_ms;
    if (feed->position)
        row->target_lag_bytes = max_i64((int64_t)(row->common.slot->wal_end - feed->position), 0);
}

/* Fills `row` for a slot that exists. */
static void classify_existing_slot(struct lag_row *row, const struct lag_observation *observation,
                                   const struct lag_options *options)
{
    const struct slot *slot = observation->current.slot;
    struct slot_growth growth = slot_history_get_growth(observation->history, slot);
    struct lag_forecast forecast = compute_forecast(slot, growth, options->disk_free_bytes);
    enum lag_state reader_state = LAG_STATE_INACTIVE;

    row->common = slot_report_new(slot, observation->history);
    row->lag_ms = estimate_lag_ms(observation);
    row->time_left_ms = forecast.time_left_ms;
    row->has_growth_rate = growth.period_ms != 0;
    row->growth_bytes_per_second =
        (int64_t)(1000 * (double)growth.bytes / (double)max_i64(growth.period_ms, 1));
    if (observation->feed)
        set_target_progress(row, observation->feed);
    if (slot->active_pid)
        reader_state = is_stalled(observation, row, options->stalled_after_ms)
                           ? LAG_STATE_STALLED
                           : LAG_STATE_STREAMING;
    if (slot->is_logical && !slot->is_synced && !slot->is_lost) {
        row->downtime_ms = 0;
        if (reader_state != LAG_STATE_STREAMING)
            set_downtime(row, observation);
    }
    if (slot->is_lost)
        row->state = LAG_STATE_LOST;
    else
        row->state = is_at_risk(slot, &forecast, reader_state) ? LAG_STATE_AT_RISK : reader_state;
    row->cause = explain_state(observation, row, &forecast, reader_state);
}

struct lag_row lag_classify_slot(const struct lag_observation *observation,
                                 const struct lag_options *options)
{
    struct lag_row row = {
        .slot_name = observation->slot_name,
        .state = LAG_STATE_MISSING,
        .common = {.active_pid = SLOT_UNKNOWN,
                   .retained_bytes = SLOT_UNKNOWN,
                   .lag_bytes = SLOT_UNKNOWN,
                   .idle_ms = SLOT_UNKNOWN},
        .activity = observation->current.activity,
        .lag_ms = SLOT_UNKNOWN,
        .downtime_ms = SLOT_UNKNOWN,
        .time_left_ms = SLOT_UNKNOWN,
        .target_lag_bytes = SLOT_UNKNOWN,
        .heartbeat_age_ms = SLOT_UNKNOWN,
        .unpublished_table_count = SLOT_UNKNOWN,
    };

    if (observation->current.slot)
        classify_existing_slot(&row, observation, options);
    else
        row.cause = mem_copy_text("The server has no slot of this name.");
    return row;
}
