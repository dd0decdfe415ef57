/*
 * A WAL source that turns what the walsender sends into whole transactions in commit order.
 *
 * The server streams a large transaction in blocks while it is still open, and a two-phase slot
 * sends a transaction when it is prepared. Both are spooled, and are replayed at their commit as
 * Begin, changes and Commit. Every other message passes through.
 *
 * A spool may become unusable: it exceeds --spool-size, the disk is full, or the protocol leaves a
 * doubt about its contents. Then the server decodes the transaction again once it has committed.
 * For that the walsender is restarted without streaming. A two-phase slot never sends a prepared
 * transaction twice, so that one is decoded through SQL, from a copy of the slot. This also serves
 * a transaction that was prepared before the connection began.
 */
#ifndef PGCDC_CAPTURE_STREAM_TRANSACTION_ASSEMBLER_H
#define PGCDC_CAPTURE_STREAM_TRANSACTION_ASSEMBLER_H

#include "capture/stream/wal_source.h"

struct source;
struct transaction_assembler;

/* Returns an assembler that reads `walsender`, the unassembled frames of the borrowed `source`. */
struct transaction_assembler *transaction_assembler_new(struct source *source,
                                                        struct wal_source walsender,
                                                        int64_t max_spool_bytes);
void transaction_assembler_free(struct transaction_assembler *assembler);
/* Discards all transactions, for a walsender that has ended. */
void transaction_assembler_reset(struct transaction_assembler *assembler);

/* Returns the assembler as a WAL source. */
struct wal_source transaction_assembler_get_wal_source(struct transaction_assembler *assembler);
/*
 * Returns the LSN from which the WAL has no transaction that the server is known to stream:
 * LSN_NONE if there was none, and UINT64_MAX while one is open.
 */
lsn_t transaction_assembler_get_streamed_end_lsn(const struct transaction_assembler *assembler);

#endif
