/* Derives the durable position of a producer's output from its sinks' messages, and waits for it.
 */
#include "pipe/ack_tracker.h"

#include <stdlib.h>
#include <sys/ioctl.h>

#include "base/invariant.h"
#include "pipe/failure.h"
#include "pipe/pipe_flush.h"

/* No event signals that a pipe has become empty, so it is checked at this interval. */
enum { PIPE_CHECK_INTERVAL_MS = 5 };

struct ack_tracker {
    struct ack_tracker_options options;
    struct channel_server *channel; /* NULL unless options.opens_channel */
    struct pipe_flush pipe_flush;
};

/* Replaces `err` if a sink has sent its error. Another program may be between the two. */
static void attribute_error_to_sink(const struct ack_tracker *tracker, struct error *err)
{
    for (size_t i = 0; i < ack_tracker_get_sink_count(tracker); i++) {
        const struct event *failure = ack_tracker_get_sink(tracker, i)->failure;

        if (failure && failure->error.message) {
            error_set(err, STATUS_RETRY, "a sink failed: %s", failure->error.message);
            err->is_secondary = failure_is_in_own_log(&failure->error);
            return;
        }
    }
}

static void explain_closed_pipe(void *context, struct error *err)
{
    struct ack_tracker *tracker = context;

    channel_server_receive(tracker->channel);
    attribute_error_to_sink(tracker, err);
}

struct ack_tracker *ack_tracker_new(const struct ack_tracker_options *options, struct error *err)
{
    struct channel_server *channel = options->opens_channel ? channel_server_new(err) : NULL;

    if (options->opens_channel && !channel)
        return NULL;

    struct ack_tracker *tracker = mem_alloc_zeroed(1, sizeof *tracker);
    tracker->options = *options;
    tracker->channel = channel;
    options->output->explain_closed_pipe = channel ? explain_closed_pipe : NULL;
    options->output->explain_context = tracker;
    return tracker;
}

void ack_tracker_free(struct ack_tracker *tracker)
{
    if (!tracker)
        return;
    tracker->options.output->explain_closed_pipe = NULL;
    channel_server_free(tracker->channel);
    pipe_flush_release(&tracker->pipe_flush);
    free(tracker);
}

const char *ack_tracker_get_channel_id(const struct ack_tracker *tracker)
{
    return tracker->channel ? channel_server_get_id(tracker->channel) : NULL;
}

size_t ack_tracker_get_sink_count(const struct ack_tracker *tracker)
{
    return tracker->channel ? channel_server_get_peer_count(tracker->channel) : 0;
}

const struct sink_peer *ack_tracker_get_sink(const struct ack_tracker *tracker, size_t index)
{
    ASSERT(tracker->channel);
    return channel_server_get_peer(tracker->channel, index);
}

bool ack_tracker_has_all_sinks(const struct ack_tracker *tracker)
{
    return ack_tracker_get_sink_count(tracker) >= tracker->options.expected_sink_count;
}

bool ack_tracker_has_all_hellos(const struct ack_tracker *tracker)
{
    size_t hello_count = 0;

    for (size_t i = 0; i < ack_tracker_get_sink_count(tracker); i++)
        hello_count += ack_tracker_get_sink(tracker, i)->hello != NULL;
    return hello_count >= tracker->options.expected_sink_count;
}

bool ack_tracker_has_pending_hello(const struct ack_tracker *tracker)
{
    for (size_t i = 0; i < ack_tracker_get_sink_count(tracker); i++) {
        const struct sink_peer *sink = ack_tracker_get_sink(tracker, i);

        if (!sink->hello && !sink->is_disconnected)
            return true;
    }
    return false;
}

static bool has_disconnected_sink(const struct ack_tracker *tracker)
{
    for (size_t i = 0; i < ack_tracker_get_sink_count(tracker); i++)
        if (ack_tracker_get_sink(tracker, i)->is_disconnected)
            return true;
    return false;
}

/* Returns the highest position that `sink` has reported as durable. */
static lsn_t get_sink_lsn(const struct sink_peer *sink)
{
    return lsn_max(sink->hello_lsn, sink->acked_lsn);
}

bool ack_tracker_is_caught_up(const struct ack_tracker *tracker, const struct sink_peer *sink)
{
    const struct event_output *output = tracker->options.output;

    if (sink->serial >= output->serial)
        return true;
    if (!tracker->options.has_positions)
        return false;
    if (sink->is_disconnected)
        return get_sink_lsn(sink) >= output->position;
    /* A sink whose acks have serials must acknowledge the last one, even at an old position. */
    return !sink->serial && sink->acked_lsn >= output->position;
}

/*
 * Returns the position up to which `sink` no longer needs the source's changes. A sink that has
 * stored `idle_from` compares a replay with its last transaction, so its hello does not count.
 */
static lsn_t get_confirmable_lsn(const struct sink_peer *sink)
{
    const struct channel_message *message = sink->hello;

    return message && message->hello.source.idle_from ? sink->acked_lsn : get_sink_lsn(sink);
}

lsn_t ack_tracker_get_durable_lsn(const struct ack_tracker *tracker)
{
    lsn_t lowest = tracker->options.output->position;

    if (!ack_tracker_has_all_hellos(tracker))
        return LSN_NONE;
    for (size_t i = 0; i < ack_tracker_get_sink_count(tracker); i++)
        lowest = lsn_min(lowest, get_confirmable_lsn(ack_tracker_get_sink(tracker, i)));
    return lowest;
}

int64_t ack_tracker_get_durable_serial(const struct ack_tracker *tracker)
{
    int64_t lowest = tracker->options.output->serial;

    if (tracker->channel && !ack_tracker_has_all_sinks(tracker))
        return 0;
    for (size_t i = 0; i < ack_tracker_get_sink_count(tracker); i++)
        if (ack_tracker_get_sink(tracker, i)->serial < lowest)
            lowest = ack_tracker_get_sink(tracker, i)->serial;
    return lowest;
}

lsn_t ack_tracker_get_highest_hello_lsn(const struct ack_tracker *tracker)
{
    lsn_t highest = LSN_NONE;

    for (size_t i = 0; i < ack_tracker_get_sink_count(tracker); i++) {
        const struct channel_message *hello = ack_tracker_get_sink(tracker, i)->hello;

        if (!hello)
            continue;
        highest = lsn_max(highest, hello->lsn);
        for (size_t k = 0; k < hello->tables.count; k++)
            highest = lsn_max(highest, hello->tables.items[k].snapshot_lsn);
    }
    return highest;
}

bool ack_tracker_check_sink_count(const struct ack_tracker *tracker, struct error *err)
{
    size_t count = ack_tracker_get_sink_count(tracker);

    if (count <= tracker->options.expected_sink_count)
        return true;
    error_set(err, STATUS_LOCAL, "%zu sinks answered, but --sinks is %zu", count,
              tracker->options.expected_sink_count);
    return error_hint(err, "Give --sinks=%zu, so that the producer waits for each of them.", count);
}

bool ack_tracker_check_connections(const struct ack_tracker *tracker, struct error *err)
{
    bool has_ended = tracker->options.output->state == EVENT_OUTPUT_ENDED;

    for (size_t i = 0; i < ack_tracker_get_sink_count(tracker); i++) {
        const struct sink_peer *sink = ack_tracker_get_sink(tracker, i);

        if (sink->is_disconnected &&
            !(has_ended && sink->hello && ack_tracker_is_caught_up(tracker, sink))) {
            error_set(err, STATUS_RETRY, "a sink is gone before it acknowledged everything");
            attribute_error_to_sink(tracker, err);
            return false;
        }
    }
    return true;
}

bool ack_tracker_poll(struct ack_tracker *tracker, struct error *err)
{
    const struct ack_tracker_options *options = &tracker->options;

    if (tracker->channel)
        channel_server_receive(tracker->channel);
    return !options->on_poll || options->on_poll(options->context, err);
}

bool ack_tracker_wait(struct ack_tracker *tracker, int fd, int64_t timeout_ms, struct error *err)
{
    struct pollfd fds[1 + CHANNEL_MAX_FDS];
    size_t count =
        1 + (tracker->channel ? channel_server_get_poll_fds(tracker->channel, fds + 1) : 0);

    fds[0] = (struct pollfd){.fd = fd, .events = POLLIN};
    if (timeout_ms < 0 || timeout_ms > PERIODIC_CALLBACK_INTERVAL_MS)
        timeout_ms = PERIODIC_CALLBACK_INTERVAL_MS;
    if (!wait_poll(fds, count, timeout_ms, err))
        return false;
    for (size_t i = 1; i < count; i++)
        if (fds[i].revents)
            return ack_tracker_poll(tracker, err);
    return true;
}

/* Waits once for a message. After the end of the output, it first writes padding if that is due. */
static bool wait_for_message(struct ack_tracker *tracker, struct error *err)
{
    if (tracker->options.output->state == EVENT_OUTPUT_ENDED && ack_tracker_get_sink_count(tracker))
        pipe_flush_write_if_due(&tracker->pipe_flush);
    return ack_tracker_wait(tracker, -1, WAIT_FOREVER, err);
}

/* Returns true if the output is a pipe with bytes that its reader has not read. */
static bool has_unread_output(const struct ack_tracker *tracker)
{
    int unread_size = 0;

    return ioctl(tracker->options.output->fd, FIONREAD, &unread_size) == 0 && unread_size > 0;
}

bool ack_tracker_wait_for_first_sink(struct ack_tracker *tracker, int64_t timeout_ms,
                                     int64_t drained_timeout_ms, struct error *err)
{
    int64_t deadline_ms = clock_get_monotonic_ms() + timeout_ms;

    while (tracker->channel && !ack_tracker_get_sink_count(tracker) &&
           clock_get_monotonic_ms() < deadline_ms) {
        int64_t drained_deadline_ms = clock_get_monotonic_ms() + drained_timeout_ms;

        if (drained_deadline_ms < deadline_ms && !has_unread_output(tracker))
            deadline_ms = drained_deadline_ms;
        if (!ack_tracker_wait(tracker, -1, PIPE_CHECK_INTERVAL_MS, err))
            return false;
    }
    return true;
}

bool ack_tracker_wait_for_pending_hellos(struct ack_tracker *tracker, int64_t timeout_ms,
                                         struct error *err)
{
    int64_t deadline_ms =
        timeout_ms == WAIT_FOREVER ? INT64_MAX : clock_get_monotonic_ms() + timeout_ms;

    while (ack_tracker_has_pending_hello(tracker) && clock_get_monotonic_ms() < deadline_ms)
        if (!wait_for_message(tracker, err))
            return false;
    return true;
}

bool ack_tracker_wait_for_hellos(struct ack_tracker *tracker, int64_t timeout_ms, struct error *err)
{
    int64_t deadline_ms = clock_get_monotonic_ms() + timeout_ms;

    while (tracker->channel && !ack_tracker_has_all_hellos(tracker)) {
        /* A sink that has knocked is waiting for its lock, which may take any time. */
        bool are_all_connected =
            ack_tracker_has_all_sinks(tracker) && !has_disconnected_sink(tracker);

        if (!are_all_connected && clock_get_monotonic_ms() >= deadline_ms)
            break;
        if (!wait_for_message(tracker, err))
            return false;
    }
    return true;
}

bool ack_tracker_wait_for_acks(struct ack_tracker *tracker, struct error *err)
{
    for (size_t i = 0; i < ack_tracker_get_sink_count(tracker); i++) {
        const struct sink_peer *sink = ack_tracker_get_sink(tracker, i);

        while (sink->hello && !sink->is_disconnected && !ack_tracker_is_caught_up(tracker, sink))
            if (!wait_for_message(tracker, err))
                return false;
    }
    return ack_tracker_poll(tracker, err);
}

bool ack_tracker_wait_for_last_serial(struct ack_tracker *tracker, int64_t timeout_ms,
                                      enum ack_timeout_scope scope, struct error *err)
{
    int64_t deadline_ms = clock_get_monotonic_ms() + timeout_ms;

    while (ack_tracker_poll(tracker, err)) {
        bool has_timeout = scope == ACK_TIMEOUT_ALWAYS || !ack_tracker_has_all_sinks(tracker);

        if (ack_tracker_get_durable_serial(tracker) >= tracker->options.output->serial ||
            (has_timeout && clock_get_monotonic_ms() >= deadline_ms))
            return true;
        if (!wait_for_message(tracker, err))
            break;
    }
    return false;
}

bool ack_tracker_end_output(struct ack_tracker *tracker, int64_t flush_delay_ms, struct error *err)
{
    struct event_output *output = tracker->options.output;

    if (output->state == EVENT_OUTPUT_ENDED)
        return true;
    if (tracker->channel) {
        /* The reader of unread lines may be a sink that is still busy with earlier input. */
        while (!ack_tracker_has_all_sinks(tracker) && has_unread_output(tracker))
            if (!ack_tracker_wait(tracker, -1, PIPE_CHECK_INTERVAL_MS, err))
                return false;
        pipe_flush_schedule(&tracker->pipe_flush, output->fd, flush_delay_ms);
    }
    return event_output_end(output, err);
}
