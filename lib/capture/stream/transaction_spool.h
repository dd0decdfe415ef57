/*
 * The pgoutput messages of one transaction that the server sends before its commit. They are kept
 * in a temporary file, from which aborted subtransactions are removed.
 */
#ifndef PGCDC_CAPTURE_STREAM_TRANSACTION_SPOOL_H
#define PGCDC_CAPTURE_STREAM_TRANSACTION_SPOOL_H

#include "base/spool.h"
#include "pg/replication.h"

/* The caller sets `xid`, and zeroes the rest, which is private. */
struct transaction_spool {
    uint32_t xid;

    struct spool messages;
    struct spool subtransactions; /* where each begins in `messages`, in ascending order of xid */
    uint32_t highest_subxid;      /* of those, or 0 */
    bool ends_with_logical_message;
    struct spool_view view;
    uint64_t read_offset;
};

/* Deletes the messages and their file, and keeps `xid`. */
void transaction_spool_release(struct transaction_spool *spool);
/* Returns the number of bytes that the spool holds. */
uint64_t transaction_spool_get_size(const struct transaction_spool *spool);

/* Appends the message of `frame`, which belongs to the subtransaction frame->xid if that is set. */
bool transaction_spool_append(struct transaction_spool *spool,
                              const struct replication_frame *frame, struct error *err);
/* Moves all but a few kilobytes from memory to the file. */
bool transaction_spool_flush(struct transaction_spool *spool, struct error *err);
/*
 * Removes the messages of `subxid` and its descendants. Fails if a logical message may belong to
 * them, since the server labels every logical message with the top-level xid.
 */
bool transaction_spool_abort_subtransaction(struct transaction_spool *spool, uint32_t subxid,
                                            struct error *err);

/* Returns true if some of the messages belong to a subtransaction. */
bool transaction_spool_has_subtransactions(const struct transaction_spool *spool);
/* Sets *has_aborted if the commit log of the source `db` has one of those as aborted. */
bool transaction_spool_find_aborted(struct transaction_spool *spool, struct db *db,
                                    bool *has_aborted, struct error *err);

/* Reads the next message into `frame`, valid until the next call; FRAME_NONE after the last. */
bool transaction_spool_read_frame(struct transaction_spool *spool, struct replication_frame *frame,
                                  struct error *err);

#endif
