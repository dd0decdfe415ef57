/* SQL decoding as a WAL source, and the decision when to use it. catchup.h has the design. */
#include "capture/stream/catchup.h"

#include "base/invariant.h"
#include "base/log.h"
#include "base/units.h"
#include "base/wait.h"
#include "pg/pgoutput.h"

enum {
    /* --catch-up-size divided by these is the smallest backlog, and the size of the first range. */
    MIN_BACKLOG_DIVISOR = 8,
    FIRST_RANGE_DIVISOR = 16,
    /* --catch-up-size times this bounds the WAL after restart_lsn, which one request may decode. */
    MAX_DECODED_WAL_FACTOR = 4,
    MAX_RANGE_GROWTH_FACTOR = 4,
    /* From this mean message size on, materializing a range costs more than SQL decoding saves. */
    LARGE_MESSAGE_BYTES = 1536,
    /* The walsender is sampled for one millisecond for each so many bytes of --catch-up-size. */
    BYTES_PER_SAMPLING_MS = 4 * MIB,
    /* A range this long without a commit is taken for a part of a large transaction. */
    LARGE_EMPTY_RANGE_BYTES = 4 * MIB,
    INITIAL_BACKOFF_MS = 1000,
    MAX_BACKOFF_MS = 60000,
    WALSENDER_RESTART_INTERVAL_MS = 5000,
    SLOT_DROP_TIMEOUT_MS = 2000,
    SLOT_DROP_POLL_MS = 2,
    /* The workers leave this many slots free, for the snapshots and checks of any pipeline. */
    RESERVED_SLOTS = 1,
};

static const char REASON_RESTART_LSN_TOO_OLD[] = "transactions may reach too far back";
static const char REASON_LARGE_TRANSACTION[] = "a large transaction is open";
static const char REASON_NO_SPARE_SLOT[] = "there is no spare slot";

static void reset_backoff(struct catchup *catchup)
{
    catchup->backoff = backoff_new(INITIAL_BACKOFF_MS, MAX_BACKOFF_MS);
}

void catchup_init(struct catchup *catchup, struct source *source,
                  const struct stream_options *options)
{
    *catchup = (struct catchup){.source = source, .options = options};
    reset_backoff(catchup);
}

static int64_t get_max_range_size(const struct catchup *catchup)
{
    return catchup->options->catch_up_bytes;
}

static bool is_large_backlog(const struct catchup *catchup, lsn_t start_lsn, lsn_t end_lsn)
{
    return end_lsn > start_lsn &&
           end_lsn - start_lsn >= (lsn_t)get_max_range_size(catchup) / MIN_BACKLOG_DIVISOR;
}

/* Returns the highest LSN at which a range may end now. */
static lsn_t get_max_range_end(const struct catchup *catchup)
{
    lsn_t max_decoded_bytes = MAX_DECODED_WAL_FACTOR * (lsn_t)get_max_range_size(catchup);
    lsn_t end_lsn = lsn_min(catchup->backlog_end_lsn, catchup->restart_lsn + max_decoded_bytes);

    return catchup->end_lsn ? lsn_min(end_lsn, catchup->end_lsn) : end_lsn;
}

/* Requests the next range from `worker`, which stays idle if there is none. */
static bool request_next_range(struct catchup *catchup, struct catchup_worker *worker,
                               struct error *err)
{
    lsn_t start_lsn = catchup->requested_lsn;
    lsn_t max_end_lsn = get_max_range_end(catchup);

    if (max_end_lsn <= start_lsn)
        return true;
    worker->range_start_lsn = start_lsn;
    catchup->requested_lsn = lsn_min(max_end_lsn, start_lsn + (lsn_t)catchup->range_size);
    return sql_decoder_request_range(&worker->decoder, start_lsn, catchup->requested_lsn,
                                     source_get_decoding_options(catchup->source), err);
}

void catchup_stop(struct catchup *catchup)
{
    int64_t deadline_ms = clock_get_monotonic_ms() + SLOT_DROP_TIMEOUT_MS;
    struct catchup_worker *end = catchup->workers + catchup->worker_count;
    bool can_wait = catchup_is_active(catchup) && source_get_replication_db(catchup->source);
    struct error ignored = {0};
    struct slot slot;

    catchup->worker_count = 0;
    for (struct catchup_worker *worker = catchup->workers; worker < end; worker++)
        db_close(worker->decoder.db);

    struct db *db = can_wait ? source_acquire_sql_db(catchup->source, &ignored) : NULL;

    for (struct catchup_worker *worker = catchup->workers; db && worker < end; worker++)
        while (slot_read(db, worker->decoder.slot_name, &slot, &ignored) && slot.exists &&
               clock_get_monotonic_ms() < deadline_ms && wait_sleep(SLOT_DROP_POLL_MS, &ignored))
            continue;
    source_release_sql_db(catchup->source);
    error_clear(&ignored);
}

void catchup_release_wal(const struct catchup *catchup)
{
    lsn_t tolerance = (lsn_t)get_max_range_size(catchup);
    struct db *db = source_get_open_sql_db(catchup->source);
    struct error err = {0};

    if (db && catchup->restart_lsn > tolerance &&
        !sql_decoder_advance_restart_lsn(db, source_get_slot_name(catchup->source),
                                         catchup->restart_lsn - tolerance, &err))
        log_verbose("could not free the slot's WAL: %s", err.message);
    error_clear(&err);
}

/* Stops the catch-up, and delays the next attempt by the backoff. */
static void fall_back_to_walsender(struct catchup *catchup, const char *reason)
{
    log_verbose("reading through the walsender: %s", reason);
    catchup_stop(catchup);
    catchup->next_attempt_ms = clock_get_monotonic_ms() + backoff_next_delay(&catchup->backoff);
}

/* Clears a worker's error between transactions. The walsender fails too if the cause persists. */
static bool fall_back_after_error(struct catchup *catchup, struct error *err)
{
    if (err->interrupted)
        return false;
    fall_back_to_walsender(catchup, err->message);
    error_clear(err);
    return true;
}

static bool start_worker(struct catchup *catchup, struct error *err)
{
    ASSERT(catchup->worker_count < CATCHUP_MAX_WORKERS);

    struct source *source = catchup->source;
    struct db *db = db_connect_same_server(source_get_replication_db(source), DB_ORDINARY, err);

    if (!db)
        return false;

    struct catchup_worker *worker = &catchup->workers[catchup->worker_count++];

    *worker = (struct catchup_worker){.decoder.db = db};
    return source_prepare_decoding(source, db, err) &&
           sql_decoder_init(&worker->decoder, db, source_get_slot_name(source), err) &&
           sql_decoder_limit_result(&worker->decoder, get_max_range_size(catchup), err) &&
           request_next_range(catchup, worker, err);
}

/* The walsender sends the first messages, which show the row size and let the sink start early. */
static bool is_sampling_walsender(struct catchup *catchup)
{
    int64_t now_ms = clock_get_monotonic_ms();

    if (!catchup->sampling_end_ms)
        catchup->sampling_end_ms = now_ms + get_max_range_size(catchup) / BYTES_PER_SAMPLING_MS;
    return catchup->sample_count < CATCHUP_SAMPLE_SIZE && now_ms < catchup->sampling_end_ms;
}

static bool is_start_allowed(const struct catchup *catchup)
{
    return !catchup_is_active(catchup) && !catchup->is_large_transaction_next &&
           catchup->mean_message_size < LARGE_MESSAGE_BYTES && !catchup->options->no_catch_up &&
           catchup->options->slot;
}

bool catchup_start_if_needed(struct catchup *catchup, lsn_t position, lsn_t known_wal_end,
                             lsn_t end_lsn, struct error *err)
{
    struct sql_decoder_status status;

    if (!is_start_allowed(catchup) || !is_large_backlog(catchup, position, known_wal_end) ||
        (end_lsn && !is_large_backlog(catchup, position, end_lsn)) ||
        clock_get_monotonic_ms() < catchup->next_attempt_ms || is_sampling_walsender(catchup))
        return true;

    struct db *db = source_acquire_sql_db(catchup->source, err);

    if (!db || !sql_decoder_read_status(db, catchup->options->slot, &status, err))
        return false;
    source_release_sql_db(catchup->source);
    catchup->end_lsn = end_lsn;
    catchup->backlog_end_lsn = status.decodable_lsn;
    catchup->walsender_restart_lsn = catchup->restart_lsn = status.restart_lsn;
    catchup->walsender_restarted_ms = clock_get_monotonic_ms();
    catchup->requested_lsn = position;
    catchup->range_size = get_max_range_size(catchup) / FIRST_RANGE_DIVISOR;
    catchup->current_worker = 0;
    catchup->received_bytes = 0;

    int64_t usable_slots = status.free_slot_count - RESERVED_SLOTS;

    /* Each worker would decode that transaction again, and spill it. */
    if (status.restart_lsn < source_get_streamed_end_lsn(catchup->source)) {
        fall_back_to_walsender(catchup, "the slot's WAL still has a large transaction");
        return true;
    }
    if (usable_slots < 1 || !is_large_backlog(catchup, position, get_max_range_end(catchup))) {
        fall_back_to_walsender(catchup, usable_slots < 1 ? REASON_NO_SPARE_SLOT
                                                         : REASON_RESTART_LSN_TOO_OLD);
        return true;
    }
    log_verbose("catching up on %s of WAL",
                format_size((int64_t)(catchup->backlog_end_lsn - position)).text);
    for (int64_t i = 0; i < usable_slots && i < CATCHUP_MAX_WORKERS; i++)
        if (!start_worker(catchup, err))
            return fall_back_after_error(catchup, err);
    return true;
}

/* Sizes the next range. Compressed values can make the result many times larger than its WAL. */
static void adapt_range_size(struct catchup *catchup, int64_t last_range_size)
{
    double expansion = (double)catchup->received_bytes / (double)last_range_size;
    int64_t max_size = get_max_range_size(catchup);
    int64_t fitting_size = expansion > 1 ? (int64_t)((double)max_size / expansion) : max_size;
    int64_t grown_size = MAX_RANGE_GROWTH_FACTOR * catchup->range_size;

    catchup->range_size = grown_size < fitting_size ? grown_size : fitting_size;
}

/* Returns true if the walsender would have to reread less WAL than remains in the backlog. */
static bool is_fallback_cheap(const struct catchup *catchup)
{
    lsn_t requested_lsn = catchup->requested_lsn;

    return requested_lsn < catchup->backlog_end_lsn &&
           requested_lsn - catchup->walsender_restart_lsn <
               catchup->backlog_end_lsn - requested_lsn;
}

/* Returns why the walsender should continue after the range of `decoder`, or NULL. */
static const char *get_fallback_reason(const struct catchup *catchup,
                                       const struct sql_decoder *decoder)
{
    if (catchup->is_large_transaction_next)
        return REASON_LARGE_TRANSACTION;
    if (decoder->status.free_slot_count < RESERVED_SLOTS)
        return REASON_NO_SPARE_SLOT;
    if (catchup->range_size < get_max_range_size(catchup) / FIRST_RANGE_DIVISOR)
        return "the values grow too much in decoding";
    if (catchup->mean_message_size >= LARGE_MESSAGE_BYTES && is_fallback_cheap(catchup))
        return "the rows are large";
    return NULL;
}

/* Selects the worker that has the next range. Returns false if all of them are idle. */
static bool select_next_worker(struct catchup *catchup)
{
    for (size_t i = 0; i < catchup->worker_count; i++) {
        catchup->current_worker = (catchup->current_worker + 1) % catchup->worker_count;
        if (sql_decoder_is_busy(&catchup->workers[catchup->current_worker].decoder))
            return true;
    }
    return false;
}

/* Handles the end of the range of `worker`: requests another, or falls back to the walsender. */
static bool finish_range(struct catchup *catchup, struct catchup_worker *worker, struct error *err)
{
    const struct sql_decoder *decoder = &worker->decoder;

    int64_t range_size = (int64_t)(decoder->end_lsn - worker->range_start_lsn);

    adapt_range_size(catchup, range_size);
    /* Every later range would decode and spill that transaction again. */
    catchup->is_large_transaction_next =
        !catchup->received_bytes &&
        (decoder->has_spilled || range_size >= LARGE_EMPTY_RANGE_BYTES) &&
        decoder->end_lsn < catchup->backlog_end_lsn;
    catchup->received_bytes = 0;
    catchup->restart_lsn = lsn_max(catchup->restart_lsn, decoder->status.restart_lsn);
    /* WAL that was written meanwhile is left to the walsender, unless it is a large backlog too. */
    if (is_large_backlog(catchup, catchup->backlog_end_lsn, decoder->status.decodable_lsn))
        catchup->backlog_end_lsn = decoder->status.decodable_lsn;

    const char *reason = get_fallback_reason(catchup, decoder);

    if (!reason && !request_next_range(catchup, worker, err))
        return fall_back_after_error(catchup, err);
    if (!reason && !select_next_worker(catchup)) {
        bool is_complete = catchup->requested_lsn == catchup->end_lsn ||
                           catchup->requested_lsn == catchup->backlog_end_lsn;

        reset_backoff(catchup);
        reason = is_complete ? "the backlog has been read" : REASON_RESTART_LSN_TOO_OLD;
    }
    if (reason)
        fall_back_to_walsender(catchup, reason);
    return true;
}

/*
 * Passes on a worker's error with its own status. The walsender cannot continue a transaction that
 * is partly written, since only a new `start` event voids that part.
 */
static bool fail_in_transaction(struct catchup *catchup, struct error *err)
{
    if (err->status == STATUS_RETRY)
        fall_back_to_walsender(catchup, err->message);
    else if (!err->hint)
        error_hint(err, "The error occurred in SQL decoding, which --no-catch-up turns off.");
    return false;
}

static bool read_decoder_frame(void *context, bool in_transaction, struct replication_frame *frame,
                               struct error *err)
{
    struct catchup *catchup = context;
    struct catchup_worker *worker = &catchup->workers[catchup->current_worker];

    ASSERT(catchup_is_active(catchup));
    if (!sql_decoder_read_frame(&worker->decoder, frame, err))
        return in_transaction ? fail_in_transaction(catchup, err)
                              : fall_back_after_error(catchup, err);
    /* The server would hold the blocks in its result, whereas the walsender sends them at once. */
    if (frame->kind == FRAME_DATA && frame->data.data[0] == PGOUTPUT_STREAM_START) {
        catchup->is_large_transaction_next = true;
        fall_back_to_walsender(catchup, REASON_LARGE_TRANSACTION);
        frame->kind = FRAME_NONE;
    }
    if (frame->kind == FRAME_DATA)
        catchup->received_bytes += (int64_t)frame->data.len;
    return source_check_publication(catchup->source, err) &&
           (frame->kind != FRAME_KEEPALIVE || finish_range(catchup, worker, err));
}

/* Never sleeps, because the server already sends a materialized result in large packets. */
static bool skip_read_delay(void *context, const struct wal_read_statistics *statistics)
{
    (void)context;
    (void)statistics;
    return false;
}

static bool prepare_decoder_wait(void *context, bool needs_position, int *socket, struct error *err)
{
    const struct catchup *catchup = context;

    (void)needs_position;
    (void)err;
    *socket = db_get_socket(catchup->workers[catchup->current_worker].decoder.db);
    return true;
}

struct wal_source catchup_get_wal_source(struct catchup *catchup)
{
    static const struct wal_source_ops OPS = {
        .read_frame = read_decoder_frame,
        .delay_read = skip_read_delay,
        .prepare_wait = prepare_decoder_wait,
    };

    return (struct wal_source){&OPS, catchup};
}

/* Feedback advances confirmed_flush_lsn, but only a walsender that decodes advances restart_lsn. */
bool catchup_consume_restart_request(struct catchup *catchup)
{
    if (!catchup_is_active(catchup) || catchup->restart_lsn <= catchup->walsender_restart_lsn ||
        clock_get_monotonic_ms() - catchup->walsender_restarted_ms < WALSENDER_RESTART_INTERVAL_MS)
        return false;
    catchup->walsender_restart_lsn = catchup->restart_lsn;
    catchup->walsender_restarted_ms = clock_get_monotonic_ms();
    return true;
}
