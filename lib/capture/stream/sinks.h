/*
 * Decides what the stream may confirm to the slot: what its sinks have acknowledged to the ack
 * tracker, what the output file has synced, or with --ack=write what has been written. The output
 * file appears as the only sink.
 */
#ifndef PGCDC_CAPTURE_STREAM_SINKS_H
#define PGCDC_CAPTURE_STREAM_SINKS_H

#include "capture/stream/output_file.h"
#include "capture/stream/source.h"
#include "pipe/channel.h"

struct sinks;

/* Opens the channel if a sink can use it. `file` may be NULL. Returns NULL on failure. */
struct sinks *sinks_new(const struct stream_options *options, struct event_output *output,
                        struct source *source, struct output_file *file, struct error *err);
/* Frees `sinks`, which may be NULL. */
void sinks_free(struct sinks *sinks);

/*
 * Enables confirmations for a new connection. Each sink's position must fit the history of `start`,
 * which is borrowed, and must not exceed `wal_end`.
 */
void sinks_enable_confirmation(struct sinks *sinks, const struct start_event *start, lsn_t wal_end);
/* Disables confirmations until the next sinks_enable_confirmation(). */
void sinks_disable_confirmation(struct sinks *sinks);
/* Records a failure that reconnecting to the source cannot fix. */
void sinks_mark_failed(struct sinks *sinks);
/* Returns true after such a failure. */
bool sinks_has_failed(const struct sinks *sinks);
/* Reads the output file's position again, after an upgrade has converted its ledger. */
void sinks_reload_file_position(struct sinks *sinks);

/* Returns the channel id for the `start` event; NULL without a channel. */
const char *sinks_get_channel_id(const struct sinks *sinks);
/* Returns the number of sinks that have connected, or 1 for the output file. */
size_t sinks_get_count(const struct sinks *sinks);
/* Returns the sink at `index`. The result is valid until the next write to the output. */
const struct sink_peer *sinks_get_peer(struct sinks *sinks, size_t index);
/* Returns true while a sink whose acknowledgements are required has not sent its hello. */
bool sinks_is_hello_outstanding(const struct sinks *sinks);
/* Returns true if all expected sinks have sent a hello that accepts chunked copies. */
bool sinks_accept_chunked_copies(const struct sinks *sinks);
/* Sets *lsn to the highest position or snapshot in any hello. Returns false if one is missing. */
bool sinks_get_highest_hello_lsn(const struct sinks *sinks, lsn_t *lsn);
/* Returns the position that has been confirmed to the slot; LSN_NONE with --ack=none. */
lsn_t sinks_get_confirmed_lsn(const struct sinks *sinks);
/* Returns the durable position, or that of the last checkpoint if nothing can acknowledge it. */
lsn_t sinks_get_acked_lsn(const struct sinks *sinks);

/* Receives pending acknowledgements without blocking, and confirms the durable position. */
bool sinks_poll(struct sinks *sinks, struct error *err);
/* For the periodic callback: polls, and detects a closed pipe and missing or stalled sinks. */
bool sinks_monitor_progress(struct sinks *sinks, struct error *err);
/* Waits for input on `fd`, like ack_tracker_wait(), and confirms what is acknowledged meanwhile. */
bool sinks_wait_for_input(struct sinks *sinks, int fd, int64_t timeout_ms, struct error *err);

/* Waits for the hellos that --snapshot needs. A timeout is an error only with --ack=sink. */
bool sinks_wait_for_hellos(struct sinks *sinks, struct error *err);
/* Waits for the hellos only of sinks that connect almost immediately. */
bool sinks_wait_briefly_for_hellos(struct sinks *sinks, struct error *err);
/* Waits until every sink that has sent a hello has acknowledged the last checkpoint. */
bool sinks_wait_for_acks(struct sinks *sinks, struct error *err);
/* Writes the `end` event, and waits for the last acknowledgement. It may be called again. */
bool sinks_finish_output(struct sinks *sinks, struct error *err);
/* Logs one warning if nothing is confirmed because sinks are missing. */
void sinks_warn_if_missing(struct sinks *sinks);
/* Returns true if the run has failed in order to release the slot of a frozen sink. */
bool sinks_has_frozen_sink(const struct sinks *sinks);
/* Returns true unless the stream only reads the slot, as with --ack=none. */
bool sinks_advance_slot(const struct sinks *sinks);

#endif
