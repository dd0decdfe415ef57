/*
 * One run of pgcdc-stream: it connects and writes `start`, reads the WAL, does between transactions
 * what cannot be done inside one, reconnects after a transient error, and ends the output.
 *
 *   stream_*            the steps of a run: connect, loop, boundary, checkpoint
 *   source              the connections and the slot; the walsender as a WAL source
 *   standby             the wait for a slot that another copy of the pipeline reads
 *   catchup             SQL decoding as a faster WAL source for a backlog
 *   message_handler     pgoutput messages to events, with relation_cache and reselect
 *   catalog_cache       the catalog, polled for DDL
 *   publication_monitor the publication's table list
 *   snapshot_scheduler  the tables that --snapshot must copy
 *   stream_copies       their copies, beside the stream
 *   backfill_hooks      incremental backfills
 *   sinks               what may be confirmed to the slot
 *   output_file         the file of -f
 *   history_check       whether the source was restored since the output was written
 *
 * There is one thread. The periodic callback does what must continue during any wait.
 */
#include "capture/stream/stream.h"

#include <signal.h>
#include <unistd.h>

#include "base/backoff.h"
#include "base/log.h"
#include "base/metrics/metrics.h"
#include "base/units.h"
#include "base/wait.h"
#include "capture/stream/stream_state.h"

enum {
    INITIAL_RECONNECT_DELAY_MS = 100,
    /* A finite run stops reconnecting after this long, since a caller is waiting for its status. */
    FINITE_RUN_RECONNECT_TIMEOUT_MS = 30000,
    SHUTDOWN_TIMEOUT_MS = 3000,
};

static bool needs_switch_to_text_format(const struct stream *stream)
{
    return relation_cache_needs_text_format(stream->relation_cache) &&
           source_get_decoding_options(stream->source)->binary;
}

static bool may_reconnect(const struct stream *stream, const struct error *err)
{
    if (err->status != STATUS_RETRY || err->interrupted || !stream->start ||
        !stream->options->slot || sinks_has_failed(stream->sinks) ||
        stream->output.state == EVENT_OUTPUT_FAILED || source_is_slot_taken(stream->source))
        return false;
    return !stream->options->no_loop || needs_switch_to_text_format(stream);
}

/* Logs and clears `err`, closes the connections, and sleeps for `delay_ms`. */
static bool prepare_reconnect(struct stream *stream, int64_t delay_ms, struct error *err)
{
    if (needs_switch_to_text_format(stream)) {
        log_verbose("%s", err->message);
        source_set_binary(stream->source, false);
        delay_ms = 0;
    } else {
        log_warning("%.*s; reconnecting in %s", (int)strcspn(err->message, "\n"), err->message,
                    format_duration(delay_ms).text);
        metrics_record_error(err);
    }
    error_clear(err);
    error_clear(&stream->callback_error);
    source_disconnect(stream->source);
    catchup_stop(&stream->catchup);
    stream_interrupt_copies(stream);
    if (!stream_discard_incomplete_output(stream, true, err))
        return false;
    metrics_set_phase(STAGE_RECONNECTING);
    return wait_sleep(delay_ms, err);
}

/*
 * Replaces a permanent error if the slot has just been dropped or invalidated, which any step may
 * be the first to hit. With --snapshot=when-needed, a reconnection recreates the slot.
 */
static void attribute_error_to_slot(struct stream *stream, struct error *err)
{
    struct slot slot;

    if (err->status == STATUS_PERMANENT && stream->had_usable_slot &&
        !sinks_has_failed(stream->sinks) && source_probe_slot(stream->source, &slot) &&
        (!slot.exists || slot.is_lost)) {
        if (stream->options->snapshot_mode == STREAM_SNAPSHOT_WHEN_NEEDED)
            error_set(err, STATUS_RETRY, "slot \"%s\" has just been dropped or lost", slot.name);
        else
            slot_check_still_usable(&slot, err);
    }
    stream->had_usable_slot = false;
}

static bool stream_with_reconnects(struct stream *stream, struct error *err)
{
    const struct backoff initial_backoff =
        backoff_new(INITIAL_RECONNECT_DELAY_MS, SOURCE_MAX_RECONNECT_DELAY_MS);
    struct backoff backoff = initial_backoff;
    int64_t failing_since_ms = clock_get_monotonic_ms();

    for (;;) {
        bool is_open = stream_open_connection(stream, err);
        int64_t opened_ms = clock_get_monotonic_ms();
        lsn_t opened_position = stream_get_position(stream);

        if (is_open && stream_read_changes(stream, err))
            return true;
        attribute_error_to_slot(stream, err);

        int64_t now_ms = clock_get_monotonic_ms();

        if (is_open && (stream_get_position(stream) > opened_position ||
                        now_ms - opened_ms > SOURCE_MAX_RECONNECT_DELAY_MS)) {
            backoff = initial_backoff;
            failing_since_ms = now_ms;
        }

        bool is_timed_out = !stream_is_continuous(stream->options) &&
                            now_ms - failing_since_ms > FINITE_RUN_RECONNECT_TIMEOUT_MS;

        if (is_timed_out || !may_reconnect(stream, err) ||
            !prepare_reconnect(stream, backoff_next_delay(&backoff), err))
            return false;
    }
}

/* Replaces a transient error with a stop signal, which may reach the sink before this process. */
static void attribute_error_to_signal(const struct stream *stream, struct error *err)
{
    if ((stream->start || stream->is_waiting_for_slot) && stream_is_continuous(stream->options) &&
        !signals_is_stop_requested())
        poll(NULL, 0, PERIODIC_CALLBACK_INTERVAL_MS);
    signals_check(err);
}

/*
 * After a signal or an error: delivers and confirms the complete transactions, within a timeout.
 * With `is_clean` the output gets an `end` event, and after an error an `error` event.
 */
static void shut_down_output(struct stream *stream, bool is_clean, const struct error *failure)
{
    struct output_file *file = stream->file;
    bool has_end_event = stream->start || (stream->is_waiting_for_slot && stream->output.is_pipe);
    struct error ignored = {0};

    error_clear(&stream->callback_error);
    source_close_sql_db(stream->source);
    stream->shutdown_deadline_ms = clock_get_monotonic_ms() + SHUTDOWN_TIMEOUT_MS;
    if (stream_discard_incomplete_output(stream, false, &ignored) && is_clean && has_end_event &&
        event_output_is_open(&stream->output) && event_output_end(&stream->output, &ignored))
        sinks_wait_for_acks(stream->sinks, &ignored);
    if (!is_clean && !failure->interrupted && !file)
        event_output_send_error(&stream->output, failure);
    if (stream->start && (!file || (output_file_truncate_uncommitted(file, &ignored) &&
                                    output_file_sync(file, &ignored))))
        sinks_poll(stream->sinks, &ignored);
    error_clear(&ignored);
}

static bool copy_error(struct error *err, const struct error *original)
{
    error_set(err, original->status, "%s", original->message);
    err->interrupted = original->interrupted;
    err->is_secondary = original->is_secondary;
    err->detail = mem_copy_text(original->detail);
    err->hint = mem_copy_text(original->hint);
    return false;
}

/* The periodic callback: keeps the slot's feedback and the sinks' channel going during any wait. */
static bool service_connections(void *context, struct error *err)
{
    struct stream *stream = context;
    struct error *callback_error = &stream->callback_error;

    /* Closing the terminal must not leave the publication of a temporary slot behind. */
    if (!stream->options->slot && !stream->file && signals_consume_hangup())
        raise(SIGTERM);
    if (stream->shutdown_deadline_ms && clock_get_monotonic_ms() >= stream->shutdown_deadline_ms)
        return error_set(err, STATUS_RETRY, "the sink did not answer in time");
    /* The error is kept, since a backfill may mistake it for its own and retry. */
    if (!callback_error->status && sinks_monitor_progress(stream->sinks, callback_error))
        source_maintain_connections(stream->source, callback_error);
    return !callback_error->status || copy_error(err, callback_error);
}

/* Passes each control event, before it is written, to the modules that track the output. */
static void observe_event(void *context, const struct event *event, uint64_t offset, size_t size)
{
    struct stream *stream = context;

    /* Only the relation cache writes schemas that have a transaction. */
    if (event->kind == EVENT_SCHEMA && !event->schema->transaction.xid)
        relation_cache_invalidate_table(stream->relation_cache, event->schema);
    history_checker_observe_event(stream->history_checker, event);
    copy_set_observe_event(&stream->copies.set, event);
    if (stream->backfill)
        backfill_observe_event(stream->backfill, event);
    if (stream->file)
        output_file_observe_event(stream->file, event, offset, size);
}

static void observe_write(void *context, size_t size)
{
    struct stream *stream = context;

    if (stream->file)
        output_file_observe_write(stream->file, size);
}

/* Opens the output file, if any, and the channel. */
static bool open_output(struct stream *stream, struct error *err)
{
    const struct stream_options *options = stream->options;
    struct event_output *output = &stream->output;

    if (options->path && !(stream->file = output_file_open(options, output, err)))
        return false;
    event_output_init(output, stream->file ? output_file_get_fd(stream->file) : STDOUT_FILENO,
                      options->path);
    output->style = options->writer_options.line_style;
    output->observer = (struct event_output_observer){observe_event, observe_write, stream};
    stream->sinks = sinks_new(options, output, stream->source, stream->file, err);
    return stream->sinks != NULL;
}

/* Creates the modules that cannot fail. They need the output, the source and the sinks. */
static void create_modules(struct stream *stream)
{
    const struct stream_options *options = stream->options;
    struct event_output *output = &stream->output;
    struct source *source = stream->source;
    struct catalog_cache *catalog_cache = catalog_cache_new(options, source, output);

    stream->catalog_cache = catalog_cache;
    stream->relation_cache =
        relation_cache_new(&options->selection, source, catalog_cache, stream->writer, output);
    stream->reselector = reselector_new(source, catalog_cache, stream->writer, options->reselect);
    stream->publication_monitor = publication_monitor_new(options, source, catalog_cache);
    stream->snapshot_scheduler =
        snapshot_scheduler_new(options, catalog_cache, stream->sinks, output);
    stream->history_checker = history_checker_new(source, stream->sinks, output, stream->file);
    stream->backfill_hooks = backfill_hooks_new(options, source, stream->sinks, output);
    catchup_init(&stream->catchup, source, options);
    stream->walsender = source_get_walsender(source);
    stream->sql_decoder = catchup_get_wal_source(&stream->catchup);

    struct message_handler_context context = {
        .options = options,
        .source = source,
        .writer = stream->writer,
        .output = output,
        .file = stream->file,
        .relation_cache = stream->relation_cache,
        .reselector = stream->reselector,
        .commit_log = &stream->commit_log,
        .backfill_hooks = stream->backfill_hooks,
        .copies = &stream->copies.set,
    };

    message_handler_init(&stream->handler, &context);
}

static void free_modules(struct stream *stream)
{
    message_handler_release(&stream->handler);
    commit_log_release(&stream->commit_log);
    backfill_hooks_free(stream->backfill_hooks);
    history_checker_free(stream->history_checker);
    snapshot_scheduler_free(stream->snapshot_scheduler);
    publication_monitor_free(stream->publication_monitor);
    reselector_free(stream->reselector);
    relation_cache_free(stream->relation_cache);
    catalog_cache_free(stream->catalog_cache);
    replication_frame_release(&stream->frame);
    error_clear(&stream->callback_error);
    event_free(stream->start);
}

/* Streams to the open output, ends it, and releases the slot. */
static bool run_and_shut_down(struct stream *stream, struct error *err)
{
    bool is_continuous = stream_is_continuous(stream->options);

    wait_set_periodic_callback(service_connections, stream);

    bool ok = stream_with_reconnects(stream, err);

    if (!ok && err->status == STATUS_RETRY)
        attribute_error_to_signal(stream, err);
    signals_defer();
    /* Waiting to write to a frozen sink would only delay the standby. */
    if (sinks_has_frozen_sink(stream->sinks)) {
        source_close_sql_db(stream->source);
    } else if (!ok) {
        ok = err->interrupted && is_continuous;
        shut_down_output(stream, ok, err);
    }
    wait_set_periodic_callback(NULL, NULL);
    if (!err->is_secondary)
        sinks_warn_if_missing(stream->sinks);
    stream_release_copies(stream);
    catchup_stop(&stream->catchup);
    source_stop_replication(stream->source);
    if (ok && !is_continuous)
        catchup_release_wal(&stream->catchup);
    source_disconnect(stream->source);
    temporary_slot_drop_publication(&stream->temporary_slot, &stream->options->address);
    return ok;
}

bool stream_run(struct stream_options *options, struct error *err)
{
    struct stream stream = {.options = options,
                            .writer = writer_new(&options->writer_options, err)};

    if (!stream.writer)
        return false;
    metrics_set_pipeline(STAGE_PRODUCER, NULL, options->slot);
    stream.source = source_new(options, stream.writer);
    signals_catch();
    if (options->path || !options->slot)
        signals_catch_hangup();

    bool ok = open_output(&stream, err);

    if (ok) {
        create_modules(&stream);
        ok = run_and_shut_down(&stream, err);
        free_modules(&stream);
    }
    sinks_free(stream.sinks);
    source_free(stream.source);
    output_file_close(stream.file);
    event_output_release(&stream.output);
    writer_free(stream.writer);
    return ok;
}
