/*
 * The stream's connections to the source database: the replication connection, whose walsender
 * holds the slot, and an SQL connection to the same server, which is open only while it is needed.
 */
#ifndef PGCDC_CAPTURE_STREAM_SOURCE_H
#define PGCDC_CAPTURE_STREAM_SOURCE_H

#include "capture/stream/stream.h"
#include "capture/stream/wal_source.h"
#include "pg/slot.h"

enum { SOURCE_MAX_RECONNECT_DELAY_MS = 5000 };

struct source;

/* Returns a source that is not connected yet. It borrows `options` and `writer`. */
struct source *source_new(struct stream_options *options, struct writer *writer);
/* Closes the connections, and frees `source`. */
void source_free(struct source *source);

/* Opens the replication connection and reads the slot. Skips a standby that lacks the slot. */
bool source_connect(struct source *source, struct slot *slot, struct error *err);
/* Closes both connections. */
void source_disconnect(struct source *source);
/* Returns true if the replication connection leads to a standby. */
bool source_is_standby(const struct source *source);
/* Returns the replication connection, or NULL while disconnected. Borrowed. */
struct db *source_get_replication_db(const struct source *source);
/* Prepares `db`, on which the server will decode changes for this stream. */
bool source_prepare_decoding(struct source *source, struct db *db, struct error *err);

/* Replaces the slot and publication that the options name. Both names are borrowed. */
void source_set_slot(struct source *source, const char *slot_name, const char *publication);
/* Returns the name of the slot that the stream reads. */
const char *source_get_slot_name(const struct source *source);
/* Returns the name of the publication that the stream reads. */
const char *source_get_publication(const struct source *source);
/* Returns the options that are passed to pgoutput. */
const struct decoding_options *source_get_decoding_options(const struct source *source);
/* Selects the binary or the text format for values, from the next start of replication on. */
void source_set_binary(struct source *source, bool is_binary);
/* Lets the server stream large transactions or not, from the next start of replication on. */
void source_set_streaming(struct source *source, bool is_enabled);

/* Makes the next start of replication fail at once if the slot is active. */
void source_skip_slot_wait(struct source *source);
/* Returns true if a start of replication failed because another process reads the slot. */
bool source_is_slot_taken(const struct source *source);
/* Returns true, once, if this process has stalled until its walsender's timeout expired. */
bool source_consume_stall(struct source *source);

/* Starts streaming at `start_lsn`, and reads `slot` again. Waits briefly if the slot is active. */
bool source_start_replication(struct source *source, lsn_t start_lsn, struct slot *slot,
                              struct error *err);
/* Replaces the replication connection with an idle one, which releases the slot. */
bool source_reset_replication(struct source *source, struct error *err);
/* Streams from `start_lsn` on a new replication connection, whatever the old one has sent. */
bool source_restart_replication(struct source *source, lsn_t start_lsn, struct error *err);
/* Calls source_restart_replication() at `start_lsn`, or at the confirmed LSN if that is higher. */
bool source_restart_walsender(struct source *source, lsn_t start_lsn, struct error *err);
/* Waits briefly until the server has recorded the last feedback and released the slot. */
void source_stop_replication(struct source *source);

/* Returns the walsender as a WAL source. It stays valid across reconnections. */
struct wal_source source_get_walsender(struct source *source);
/* Returns transaction_assembler_get_streamed_end_lsn() for the walsender. */
lsn_t source_get_streamed_end_lsn(const struct source *source);
/* Sets *has_spilled if the walsender has spilled a transaction to disk. It needs --messages. */
bool source_detect_spill(struct source *source, bool *has_spilled, struct error *err);
/* Fails if the server has warned that it skipped changes because the publication did not exist. */
bool source_check_publication(const struct source *source, struct error *err);
/* Confirms `durable_lsn` to the server, if that is beyond the slot's position. */
bool source_confirm_lsn(struct source *source, lsn_t durable_lsn, struct error *err);
/*
 * For the periodic callback: sends feedback when it is due, and closes an idle SQL connection.
 * Fails if the server is shutting down or has ended the walsender.
 */
bool source_maintain_connections(struct source *source, struct error *err);
/* Reads the slot over a new connection, so a periodic callback may call it. False on failure. */
bool source_probe_slot(const struct source *source, struct slot *slot);

/*
 * Returns the SQL connection, which it opens if necessary, or NULL on failure. It stays open at
 * least until source_release_sql_db(). Calls do not nest: one release ends all of them.
 */
struct db *source_acquire_sql_db(struct source *source, struct error *err);
/* Marks the SQL connection as idle, so that it is closed after a timeout. */
void source_release_sql_db(struct source *source);
/* Returns the SQL connection if it is open, else NULL. Borrowed. */
struct db *source_get_open_sql_db(const struct source *source);
/* Closes the SQL connection, which a failure may have left in the middle of a statement. */
void source_close_sql_db(struct source *source);

#endif
