/*
 * Incremental backfills: a stream reads tables in key order, a chunk at a time, between its live
 * changes. The stream calls these functions; request_client.h is the requesting side.
 *
 * The stream must make pgoutput send logical messages. A function fails with STATUS_RETRY if the
 * source does; the stream then reconnects as usual, and keeps the same struct backfill.
 */
#ifndef PGCDC_CAPTURE_BACKFILL_BACKFILL_H
#define PGCDC_CAPTURE_BACKFILL_BACKFILL_H

#include "capture/backfill/rate_limits.h"
#include "format/writer.h"
#include "pg/catalog.h"
#include "pg/pgoutput.h"
#include "pipe/event_output.h"

#define OPT_SIGNAL_TABLE(p) \
    OPT_TEXT(0, "signal-table", "TABLE", p, "obey Debezium's snapshot signals in this table")

/* Every pointer is borrowed until backfill_free(). */
struct backfill_options {
    struct catalog *catalog; /* the stream's; its connection is idle during every call */
    const char *slot;
    const struct writer_options *writer_options;
    struct backfill_limits limits; /* the defaults for requests that have none */
    const char *signal_table;      /* or NULL */
    struct event_output *output;
};

struct backfill;

/* Returns a new backfill, or NULL on failure. Queries the server only for a signal table. */
struct backfill *backfill_new(const struct backfill_options *options, struct error *err);
/* Frees `backfill`, which may be NULL. */
void backfill_free(struct backfill *backfill);

/*
 * Restores the backfills that a sink has stored. Call it once, as soon as the sinks' state is
 * known: with `backfill` and `lsn` of the hello that is furthest behind, or of the output file; or
 * with an empty list and LSN_NONE if no sink is expected.
 */
void backfill_resume(struct backfill *backfill, struct backfill_list stored, lsn_t position);
/*
 * Schedules the first copy of `table` for --snapshot=incremental, after backfill_resume(). No sink
 * may have the table as stale or under another identity. Repeating the call has no effect. Returns
 * false if the table needs a plain snapshot, because it has no key or the source is a standby.
 */
bool backfill_schedule_first_copy(struct backfill *backfill, const struct table_schema *table);
/*
 * Sets *oids to the tables for which a repair requests a plain snapshot, even without --snapshot,
 * and returns their number. The caller frees *oids, which is NULL for none. Call it after each
 * checkpoint. A table is returned once, and again after a `start` event.
 */
size_t backfill_claim_snapshot_requests(struct backfill *backfill, uint32_t **oids);

/* Handles a logical message whose prefix starts with OWN_MESSAGE_PREFIX: it may be a request. */
bool backfill_handle_message(struct backfill *backfill, const struct pgoutput_message *message,
                             lsn_t commit_lsn, struct error *err);
/* Handles an insert into any table, selected or not: it may be a signal. Otherwise it is cheap. */
bool backfill_handle_insert(struct backfill *backfill, const struct pgoutput_message *message,
                            lsn_t commit_lsn, struct error *err);
/* Returns true if the slot, at `confirmed_lsn`, has passed a request whose proof still exists. */
bool backfill_has_expired_proofs(const struct backfill *backfill, lsn_t confirmed_lsn);
/* Deletes the proofs of the requests below `confirmed_lsn`, if the stream's role may do so. */
void backfill_delete_expired_proofs(struct backfill *backfill, lsn_t confirmed_lsn);

/* The table of a streamed row, and the means to encode its key. */
struct backfill_row_format {
    const struct table_schema *schema; /* of the root table */
    const struct writer_table *writer_table;
    struct writer *writer;
};

/* Records a c, u or d change that the stream has written. Cheap while no backfill runs. */
void backfill_observe_row(struct backfill *backfill, const struct backfill_row_format *format,
                          uint32_t xid, const struct captured_row *row);
/* Records that the stream has written a truncate of the root table `oid` or of one of its leaves.
 */
void backfill_observe_truncate(struct backfill *backfill, uint32_t oid, uint32_t xid);
/* Records a control event that is added to the output. */
void backfill_observe_event(struct backfill *backfill, const struct event *event);

/*
 * Performs the next step of the running backfills. Call it between transactions: before each
 * checkpoint that has a position, and when backfill_get_timeout_ms() has passed. Every transaction
 * below `position` has been written. The sinks have acknowledged `acked_lsn`; without sinks it is
 * the position of the last checkpoint.
 *
 * It may write rows, and `schema` lines, after which the stream must describe that table again.
 */
bool backfill_run_step(struct backfill *backfill, lsn_t position, lsn_t acked_lsn,
                       struct error *err);
/* Returns true, after a step, if a checkpoint at its `position` must precede any other output. */
bool backfill_needs_checkpoint(const struct backfill *backfill);
/*
 * Sets the backfill members of `checkpoint`, which stay valid until the next call. Call it for each
 * checkpoint that has a position, before that is written.
 */
void backfill_fill_checkpoint(struct backfill *backfill, struct checkpoint_event *checkpoint);
/* Returns how long the stream may wait for input before the next step, or WAIT_FOREVER. */
int64_t backfill_get_timeout_ms(const struct backfill *backfill);
/* Returns true while --once must continue past its end position. One step follows the last ack. */
bool backfill_is_busy(const struct backfill *backfill);

#endif
