/*
 * Tracks which checkpoints of a producer's output its sinks have made durable. It owns the
 * producer's end of the channel, and implements every wait for sinks. The producer decides what a
 * durable checkpoint permits, such as confirming a slot or committing offsets.
 */
#ifndef PGCDC_PIPE_ACK_TRACKER_H
#define PGCDC_PIPE_ACK_TRACKER_H

#include "base/wait.h"
#include "pipe/channel.h"
#include "pipe/event_output.h"

/* The values of --ack, in the order of "sink|write|none". */
enum ack_mode { ACK_BY_SINK = 1, ACK_ON_WRITE, ACK_NONE };

struct ack_tracker_options {
    struct event_output *output; /* borrowed */
    bool opens_channel;          /* without a channel, there is never a sink */
    size_t expected_sink_count;
    bool has_positions; /* checkpoints have LSNs, so a sink may acknowledge by LSN alone */
    /* Optional: runs at the end of ack_tracker_poll(). Its failure ends any wait. */
    periodic_callback_fn *on_poll;
    void *context;
};

struct ack_tracker;

/* Returns a tracker with a copy of `options`; NULL if the channel cannot be opened. */
struct ack_tracker *ack_tracker_new(const struct ack_tracker_options *options, struct error *err);
/* Accepts NULL. */
void ack_tracker_free(struct ack_tracker *tracker);

/* Returns the channel id for the `start` event; NULL without a channel. */
const char *ack_tracker_get_channel_id(const struct ack_tracker *tracker);
/* Returns the number of sinks that have connected, including those that have disconnected. */
size_t ack_tracker_get_sink_count(const struct ack_tracker *tracker);
/* Returns the sink at `index`, in order of arrival. */
const struct sink_peer *ack_tracker_get_sink(const struct ack_tracker *tracker, size_t index);

/* Returns true if the expected number of sinks have connected. */
bool ack_tracker_has_all_sinks(const struct ack_tracker *tracker);
/* Returns true if the expected number of sinks have sent a hello. */
bool ack_tracker_has_all_hellos(const struct ack_tracker *tracker);
/* Returns true if a connected sink has not sent its hello yet. */
bool ack_tracker_has_pending_hello(const struct ack_tracker *tracker);
/* Returns true if `sink` has acknowledged the last checkpoint. */
bool ack_tracker_is_caught_up(const struct ack_tracker *tracker, const struct sink_peer *sink);

/* Returns the position that all sinks have made durable; LSN_NONE until all have sent a hello. */
lsn_t ack_tracker_get_durable_lsn(const struct ack_tracker *tracker);
/*
 * Returns the serial of the last checkpoint that all sinks have made durable; 0 until all have
 * connected. Without a channel, returns that of the last checkpoint.
 */
int64_t ack_tracker_get_durable_serial(const struct ack_tracker *tracker);
/* Returns the highest position or snapshot position in the hellos so far. */
lsn_t ack_tracker_get_highest_hello_lsn(const struct ack_tracker *tracker);

/* Fails with STATUS_LOCAL if more sinks have connected than --sinks expects. */
bool ack_tracker_check_sink_count(const struct ack_tracker *tracker, struct error *err);
/* Fails with STATUS_RETRY if a sink has disconnected without acknowledging the whole output. */
bool ack_tracker_check_connections(const struct ack_tracker *tracker, struct error *err);

/* Receives pending messages without blocking, then calls `on_poll`. */
bool ack_tracker_poll(struct ack_tracker *tracker, struct error *err);
/*
 * Waits for input on `fd`, which may be -1, or on the channel, and polls if the channel has some.
 * Waits no longer than `timeout_ms` and PERIODIC_CALLBACK_INTERVAL_MS.
 */
bool ack_tracker_wait(struct ack_tracker *tracker, int fd, int64_t timeout_ms, struct error *err);

/* The waits below return true on a timeout too, and return at once without a channel. */

/*
 * Waits until a sink connects, for at most `timeout_ms`, and at most `drained_timeout_ms` once the
 * reader has emptied the pipe.
 */
bool ack_tracker_wait_for_first_sink(struct ack_tracker *tracker, int64_t timeout_ms,
                                     int64_t drained_timeout_ms, struct error *err);
/* Waits while ack_tracker_has_pending_hello(). `timeout_ms` may be WAIT_FOREVER. */
bool ack_tracker_wait_for_pending_hellos(struct ack_tracker *tracker, int64_t timeout_ms,
                                         struct error *err);
/* Waits for all hellos. `timeout_ms` does not apply while all expected sinks are connected. */
bool ack_tracker_wait_for_hellos(struct ack_tracker *tracker, int64_t timeout_ms,
                                 struct error *err);
/* Waits until each connected sink that has sent a hello is caught up, and then polls. */
bool ack_tracker_wait_for_acks(struct ack_tracker *tracker, struct error *err);

enum ack_timeout_scope {
    ACK_TIMEOUT_ALWAYS,
    ACK_TIMEOUT_UNTIL_CONNECTED, /* no timeout once all expected sinks have connected */
};

/* Polls, also without a channel, until the last checkpoint's serial is durable. */
bool ack_tracker_wait_for_last_serial(struct ack_tracker *tracker, int64_t timeout_ms,
                                      enum ack_timeout_scope scope, struct error *err);

/*
 * Calls event_output_end(), unless the output has ended. With a channel, it first waits until all
 * sinks have connected or the pipe is empty, and from `flush_delay_ms` later on, the waits above
 * push the last lines through buffering filters; see pipe/pipe_flush.h.
 */
bool ack_tracker_end_output(struct ack_tracker *tracker, int64_t flush_delay_ms, struct error *err);

#endif
