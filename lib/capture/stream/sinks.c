/* The stream's policy on top of the ack tracker: confirmations, sink checks and their warnings. */
#include "capture/stream/sinks.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/units.h"
#include "capture/stream/standby.h"
#include "pipe/ack_tracker.h"
#include "state/divergence.h"

enum {
    MISSING_SINK_WARNING_DELAY_MS = 3000,
    OPTIONAL_HELLO_TIMEOUT_MS = 1000,
    MAX_STALL_WARNING_INTERVAL_MS = 600000,
    STANDBY_PROBE_INTERVAL_MS = 2000,
};

static const char MISSING_SINK_HINT[] =
    "End the pipe with a sink such as pgcdc-apply or pgcdc-ack, or write with -f FILE. "
    "--ack=none reads without confirming; --ack=write accepts loss. " CHANNEL_UNREACHABLE_HINT;

struct sinks {
    const struct stream_options *options;
    struct event_output *output;
    struct source *source;
    enum ack_mode ack_mode;
    struct ack_tracker *tracker;
    lsn_t durable_lsn;
    bool has_failed;
    bool has_frozen_sink;

    struct output_file *file;   /* NULL without -f */
    struct sink_peer file_peer; /* the file's ledger in the form of a sink */
    uint64_t file_revision;     /* of the ledger, when file_peer.tables was built */
    struct arena file_tables;

    /* The current connection. `start` is NULL while confirmations are disabled. */
    const struct start_event *start;
    lsn_t wal_end;
    bool is_standby;

    int64_t first_start_ms;
    bool has_reported_missing_sink;

    int64_t progress; /* changes whenever the slowest sink advances */
    int64_t progress_ms;
    int64_t next_stall_warning_ms; /* counted from progress_ms */

    /* These detect a frozen sink. */
    int64_t last_monitored_ms;
    int64_t monitored_since_ms; /* this process has not stalled since then */
    int64_t next_standby_probe_ms;
};

static bool has_channel(const struct sinks *sinks)
{
    return ack_tracker_get_channel_id(sinks->tracker) != NULL;
}

static size_t get_expected_count(const struct sinks *sinks)
{
    return sinks->file ? 1 : (size_t)sinks->options->sink_count;
}

static bool has_all_hellos(const struct sinks *sinks)
{
    return sinks->file || ack_tracker_has_all_hellos(sinks->tracker);
}

/* Fails if the position of `peer` is not in the history of the source. */
static bool check_sink_history(const struct sinks *sinks, const struct sink_peer *peer,
                               struct error *err)
{
    const struct channel_message *message = peer->hello;
    int64_t timeline = message ? message->hello.timeline : 0;
    bool is_ahead = peer->hello_lsn > lsn_max(sinks->wal_end, sinks->output->position);
    bool is_on_timeline = start_event_includes_position(sinks->start, timeline, peer->hello_lsn);

    if (!is_ahead && is_on_timeline)
        return true;
    if (is_on_timeline && sinks->is_standby)
        return error_set(err, STATUS_RETRY, "the standby has not replayed up to " LSN_FORMAT " yet",
                         LSN_ARGS(peer->hello_lsn));
    if (is_ahead)
        error_set(err, STATUS_PERMANENT,
                  "the sink has diverged: its position " LSN_FORMAT
                  " is beyond the source's end of WAL, " LSN_FORMAT,
                  LSN_ARGS(peer->hello_lsn), LSN_ARGS(sinks->wal_end));
    else
        error_set(err, STATUS_PERMANENT,
                  "the sink has diverged: the source's timeline forked from its own before "
                  "its position " LSN_FORMAT,
                  LSN_ARGS(peer->hello_lsn));
    error_detail(err,
                 "The source was restored or failed over, and lacks changes that the sink has.");
    return error_hint(err, DIVERGENCE_RESET_HINT);
}

static bool check_connected_sinks(const struct sinks *sinks, struct error *err)
{
    if (sinks->ack_mode != ACK_BY_SINK)
        return true;
    if (!ack_tracker_check_sink_count(sinks->tracker, err))
        return false;
    for (size_t i = 0; i < ack_tracker_get_sink_count(sinks->tracker); i++)
        if (!check_sink_history(sinks, ack_tracker_get_sink(sinks->tracker, i), err))
            return false;
    return true;
}

static lsn_t compute_durable_lsn(const struct sinks *sinks)
{
    const struct event_output *output = sinks->output;

    if (sinks->file)
        return lsn_min(output_file_get_durable_lsn(sinks->file), output->position);
    if (sinks->ack_mode == ACK_BY_SINK)
        return lsn_min(ack_tracker_get_durable_lsn(sinks->tracker), output->position);
    return output->written_offset >= output->checkpoint_offset ? output->position : LSN_NONE;
}

/* The ack tracker's poll callback: checks the sinks, and confirms what all of them have. */
static bool confirm_durable_lsn(void *context, struct error *err)
{
    struct sinks *sinks = context;

    if (!sinks->start)
        return true;
    if (!(sinks->file ? output_file_sync_if_due(sinks->file, err)
                      : check_connected_sinks(sinks, err))) {
        sinks->has_failed = true;
        return false;
    }
    sinks->durable_lsn = lsn_max(sinks->durable_lsn, compute_durable_lsn(sinks));
    if (sinks->ack_mode != ACK_NONE && !source_confirm_lsn(sinks->source, sinks->durable_lsn, err))
        return false;
    if (sinks->ack_mode == ACK_BY_SINK && !ack_tracker_check_connections(sinks->tracker, err)) {
        sinks->has_failed = true;
        return false;
    }
    return true;
}

static enum ack_mode choose_ack_mode(const struct stream_options *options)
{
    if (!options->slot)
        return ACK_ON_WRITE;
    if (options->ack_mode)
        return (enum ack_mode)options->ack_mode;
    return options->writer_options.line_style == LINE_STYLE_FULL ? ACK_BY_SINK : ACK_NONE;
}

/* Gives the file the members of a hello that the stream reads. */
static void init_file_peer(struct sinks *sinks)
{
    const struct ledger *ledger = output_file_get_ledger(sinks->file);

    sinks->file_peer.hello_lsn = ledger->position;
    sinks->file_peer.hello = channel_message_copy(&(struct channel_message){
        .kind = CHANNEL_HELLO,
        .lsn = ledger->position,
        .hello.backfill = ledger->backfill,
    });
}

struct sinks *sinks_new(const struct stream_options *options, struct event_output *output,
                        struct source *source, struct output_file *file, struct error *err)
{
    struct sinks *sinks = mem_alloc_zeroed(1, sizeof *sinks);

    *sinks = (struct sinks){
        .options = options,
        .output = output,
        .source = source,
        .ack_mode = choose_ack_mode(options),
        .file = file,
        .next_stall_warning_ms = options->warn_after_ms,
    };
    if (file)
        init_file_peer(sinks);

    struct ack_tracker_options tracker_options = {
        .output = output,
        .opens_channel = output->is_pipe && output->style == LINE_STYLE_FULL &&
                         (sinks->ack_mode == ACK_BY_SINK || options->snapshot_mode),
        .expected_sink_count = get_expected_count(sinks),
        .has_positions = true,
        .on_poll = confirm_durable_lsn,
        .context = sinks,
    };

    if ((sinks->tracker = ack_tracker_new(&tracker_options, err)))
        return sinks;
    sinks_free(sinks);
    return NULL;
}

void sinks_free(struct sinks *sinks)
{
    if (!sinks)
        return;
    ack_tracker_free(sinks->tracker);
    channel_message_free(sinks->file_peer.hello);
    arena_release(&sinks->file_tables);
    free(sinks);
}

void sinks_enable_confirmation(struct sinks *sinks, const struct start_event *start, lsn_t wal_end)
{
    sinks->start = start;
    sinks->wal_end = wal_end;
    sinks->is_standby = source_is_standby(sinks->source);
}

void sinks_disable_confirmation(struct sinks *sinks)
{
    sinks->start = NULL;
}

void sinks_mark_failed(struct sinks *sinks)
{
    sinks->has_failed = true;
}

bool sinks_has_failed(const struct sinks *sinks)
{
    return sinks->has_failed;
}

bool sinks_has_frozen_sink(const struct sinks *sinks)
{
    return sinks->has_frozen_sink;
}

void sinks_reload_file_position(struct sinks *sinks)
{
    sinks->file_peer.hello_lsn = output_file_get_ledger(sinks->file)->position;
}

const char *sinks_get_channel_id(const struct sinks *sinks)
{
    return ack_tracker_get_channel_id(sinks->tracker);
}

size_t sinks_get_count(const struct sinks *sinks)
{
    return sinks->file ? 1 : ack_tracker_get_sink_count(sinks->tracker);
}

const struct sink_peer *sinks_get_peer(struct sinks *sinks, size_t index)
{
    if (!sinks->file)
        return ack_tracker_get_sink(sinks->tracker, index);

    const struct ledger *ledger = output_file_get_ledger(sinks->file);
    struct sink_peer *peer = &sinks->file_peer;

    peer->serial = sinks->output->serial;
    if (!peer->tables_revision || sinks->file_revision != ledger->revision) {
        arena_reset(&sinks->file_tables);
        peer->tables = ledger_list_sink_tables(ledger, &sinks->file_tables);
        peer->tables_revision++;
        sinks->file_revision = ledger->revision;
    }
    return peer;
}

bool sinks_is_hello_outstanding(const struct sinks *sinks)
{
    return has_channel(sinks) && sinks->ack_mode == ACK_BY_SINK && !has_all_hellos(sinks);
}

bool sinks_accept_chunked_copies(const struct sinks *sinks)
{
    if (sinks->file)
        return sinks->output->style == LINE_STYLE_FULL;
    for (size_t i = 0; i < ack_tracker_get_sink_count(sinks->tracker); i++) {
        const struct channel_message *message = ack_tracker_get_sink(sinks->tracker, i)->hello;

        if (!message || !message->hello.accepts_chunked_copies)
            return false;
    }
    return has_channel(sinks) && has_all_hellos(sinks);
}

bool sinks_get_highest_hello_lsn(const struct sinks *sinks, lsn_t *lsn)
{
    if (!has_channel(sinks) || !has_all_hellos(sinks))
        return false;
    *lsn = ack_tracker_get_highest_hello_lsn(sinks->tracker);
    return true;
}

bool sinks_advance_slot(const struct sinks *sinks)
{
    return sinks->ack_mode != ACK_NONE;
}

lsn_t sinks_get_confirmed_lsn(const struct sinks *sinks)
{
    return sinks->ack_mode == ACK_NONE ? LSN_NONE : sinks->durable_lsn;
}

lsn_t sinks_get_acked_lsn(const struct sinks *sinks)
{
    return sinks->file || has_channel(sinks) ? sinks->durable_lsn : sinks->output->position;
}

bool sinks_poll(struct sinks *sinks, struct error *err)
{
    return ack_tracker_poll(sinks->tracker, err);
}

void sinks_warn_if_missing(struct sinks *sinks)
{
    const struct stream_options *options = sinks->options;
    bool is_intended = sinks->ack_mode != ACK_BY_SINK && (options->ack_mode || !options->slot);
    size_t count = sinks_get_count(sinks);

    if (is_intended || sinks->has_reported_missing_sink || !sinks->start ||
        count >= get_expected_count(sinks))
        return;
    sinks->has_reported_missing_sink = true;
    if (count)
        log_warning("only %zu of %zu sinks have answered, so nothing is confirmed and slot \"%s\" "
                    "keeps its WAL",
                    count, get_expected_count(sinks), options->slot);
    else
        log_warning("no sink acknowledges this output, so nothing is confirmed and slot \"%s\" "
                    "keeps its WAL",
                    options->slot);
    log_hint("%s", MISSING_SINK_HINT);
}

static void log_stall_warning(const struct sinks *sinks, int64_t stall_ms)
{
    struct slot slot;
    int64_t retained_bytes =
        source_probe_slot(sinks->source, &slot) ? slot_get_retained_bytes(&slot) : SLOT_UNKNOWN;

    log_warning("the sink has not acknowledged anything for %s; slot \"%s\" is holding %s of WAL",
                format_duration(stall_ms).text, source_get_slot_name(sinks->source),
                retained_bytes != SLOT_UNKNOWN ? format_size(retained_bytes).text
                                               : "an unknown amount");
}

/* Warns, at growing intervals, while the slowest sink is behind and does not advance. */
static void detect_stalled_sink(struct sinks *sinks, int64_t now_ms)
{
    int64_t warn_after_ms = sinks->options->warn_after_ms;
    int64_t progress = INT64_MAX;
    bool is_behind = false;

    for (size_t i = 0; i < ack_tracker_get_sink_count(sinks->tracker); i++) {
        const struct sink_peer *peer = ack_tracker_get_sink(sinks->tracker, i);
        int64_t peer_progress = peer->serial ? peer->serial : (int64_t)peer->acked_lsn;

        is_behind |= !ack_tracker_is_caught_up(sinks->tracker, peer);
        progress = peer_progress < progress ? peer_progress : progress;
    }
    /* Inside a table or a transaction, a sink can show progress only by reading the pipe. */
    if (!is_behind && sinks->output->is_blocked) {
        is_behind = true;
        progress = (int64_t)sinks->output->written_offset;
    }
    if (!is_behind || progress != sinks->progress) {
        if (sinks->next_stall_warning_ms > warn_after_ms)
            log_notice("the sink is acknowledging again");
        sinks->progress = progress;
        sinks->progress_ms = now_ms;
        sinks->next_stall_warning_ms = warn_after_ms;
    } else if (now_ms - sinks->progress_ms >= sinks->next_stall_warning_ms) {
        log_stall_warning(sinks, now_ms - sinks->progress_ms);
        sinks->next_stall_warning_ms += sinks->next_stall_warning_ms < MAX_STALL_WARNING_INTERVAL_MS
                                            ? sinks->next_stall_warning_ms
                                            : MAX_STALL_WARNING_INTERVAL_MS;
    }
}

/* Returns for how long the least recent of the sinks that send keepalives has sent nothing. */
static int64_t measure_sink_silence_ms(struct sinks *sinks, int64_t now_ms)
{
    int64_t oldest_ms = now_ms;

    /* A sink that was frozen together with this process has had no time to send anything. */
    if (now_ms - sinks->last_monitored_ms > sinks->options->takeover_timeout_ms / 2)
        sinks->monitored_since_ms = now_ms;
    sinks->last_monitored_ms = now_ms;
    for (size_t i = 0; i < ack_tracker_get_sink_count(sinks->tracker); i++) {
        const struct sink_peer *peer = ack_tracker_get_sink(sinks->tracker, i);

        if (peer->knock_count > 1 && !peer->is_disconnected && peer->last_input_ms < oldest_ms)
            oldest_ms = peer->last_input_ms;
    }
    return now_ms - (oldest_ms > sinks->monitored_since_ms ? oldest_ms : sinks->monitored_since_ms);
}

/* Fails if a sink is frozen and a standby waits. Without a standby, the sink may still resume. */
static bool check_no_frozen_sink(struct sinks *sinks, int64_t now_ms, struct error *err)
{
    int64_t timeout_ms = sinks->options->takeover_timeout_ms;
    int64_t silence_ms = measure_sink_silence_ms(sinks, now_ms);

    if (!timeout_ms || silence_ms < timeout_ms || now_ms < sinks->next_standby_probe_ms ||
        sinks->has_failed)
        return true;
    sinks->next_standby_probe_ms = now_ms + STANDBY_PROBE_INTERVAL_MS;
    if (!standby_is_waiting(sinks->source))
        return true;
    sinks->has_failed = sinks->has_frozen_sink = true;
    return error_set(err, STATUS_RETRY,
                     "the sink has sent no keepalive for %s; releasing slot \"%s\" to a standby",
                     format_duration(silence_ms).text, source_get_slot_name(sinks->source));
}

bool sinks_monitor_progress(struct sinks *sinks, struct error *err)
{
    int64_t now_ms = clock_get_monotonic_ms();

    if (!sinks_poll(sinks, err) || !event_output_check_reader(sinks->output, err))
        return false;
    if (!sinks->start)
        return true;
    if (!sinks->first_start_ms)
        sinks->first_start_ms = sinks->progress_ms = now_ms;
    if (!has_channel(sinks) || now_ms - sinks->first_start_ms > MISSING_SINK_WARNING_DELAY_MS)
        sinks_warn_if_missing(sinks);
    if (sinks->ack_mode == ACK_BY_SINK && !sinks->file && sinks->options->warn_after_ms)
        detect_stalled_sink(sinks, now_ms);
    return check_no_frozen_sink(sinks, now_ms, err);
}

bool sinks_wait_for_input(struct sinks *sinks, int fd, int64_t timeout_ms, struct error *err)
{
    return ack_tracker_wait(sinks->tracker, fd, timeout_ms, err);
}

/* A sink behind a pipe may connect on the next run. No sink can connect to any other output. */
static enum status get_missing_sink_status(const struct sinks *sinks)
{
    return has_channel(sinks) ? STATUS_RETRY : STATUS_PERMANENT;
}

bool sinks_wait_for_hellos(struct sinks *sinks, struct error *err)
{
    bool is_required = sinks->ack_mode == ACK_BY_SINK;
    int64_t timeout_ms = is_required ? sinks->options->sink_timeout_ms : OPTIONAL_HELLO_TIMEOUT_MS;

    sinks->has_reported_missing_sink |= is_required;
    if (!ack_tracker_wait_for_hellos(sinks->tracker, timeout_ms, err))
        return false;
    if (!is_required || has_all_hellos(sinks))
        return true;
    sinks->has_failed = true;
    error_set(err, get_missing_sink_status(sinks),
              "--snapshot could not ask which tables are missing: %zu of %zu sinks said hello",
              sinks_get_count(sinks), get_expected_count(sinks));
    error_detail(err,
                 "The output must be a pipe to a sink, and no filter may buffer the first line.");
    return error_hint(err, "Use jq --unbuffered, grep --line-buffered, sed -u or stdbuf -oL. Or "
                           "write with -f FILE, or copy every table with "
                           "--snapshot=always. " CHANNEL_UNREACHABLE_HINT);
}

bool sinks_wait_briefly_for_hellos(struct sinks *sinks, struct error *err)
{
    return ack_tracker_wait_for_hellos(sinks->tracker, PERIODIC_CALLBACK_INTERVAL_MS, err);
}

bool sinks_wait_for_acks(struct sinks *sinks, struct error *err)
{
    return has_channel(sinks) ? ack_tracker_wait_for_acks(sinks->tracker, err)
                              : sinks_poll(sinks, err);
}

static bool set_missing_ack_error(struct sinks *sinks, struct error *err)
{
    error_set(err, get_missing_sink_status(sinks), "%s, so nothing was confirmed in slot \"%s\"",
              sinks_get_count(sinks) ? "not every sink acknowledged the output"
                                     : "no sink acknowledged the output",
              sinks->options->slot);
    error_detail(err, "If there is a sink, a filter may have buffered the lines: use jq "
                      "--unbuffered or the like.");
    if (!sinks->has_reported_missing_sink)
        error_hint(err, "%s", MISSING_SINK_HINT);
    sinks->has_failed = sinks->has_reported_missing_sink = true;
    return false;
}

bool sinks_finish_output(struct sinks *sinks, struct error *err)
{
    int64_t timeout_ms = sinks->options->sink_timeout_ms;

    if (sinks->file || sinks->ack_mode != ACK_BY_SINK)
        return (sinks->output->state == EVENT_OUTPUT_ENDED ||
                event_output_end(sinks->output, err)) &&
               (!sinks->file || output_file_sync(sinks->file, err)) && sinks_poll(sinks, err);
    return ack_tracker_end_output(sinks->tracker, timeout_ms / 2, err) &&
           ack_tracker_wait_for_hellos(sinks->tracker, timeout_ms, err) &&
           sinks_wait_for_acks(sinks, err) &&
           (has_all_hellos(sinks) || set_missing_ack_error(sinks, err));
}
