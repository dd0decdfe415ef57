/* The streaming replication protocol, on a DB_REPLICATION connection. */
#ifndef PGCDC_PG_REPLICATION_H
#define PGCDC_PG_REPLICATION_H

#include "pg/db.h"

/* The options of the pgoutput plugin. */
struct decoding_options {
    const char *publication;
    bool binary; /* a request: values may still arrive in text format */
    bool messages;
    bool streaming; /* a large transaction is sent in blocks, before its commit */
};

enum replication_frame_kind { FRAME_NONE, FRAME_DATA, FRAME_KEEPALIVE };

/* An XLogData or keepalive message. Starts zeroed. `data` is valid until the frame is reused. */
struct replication_frame {
    enum replication_frame_kind kind;
    lsn_t lsn;               /* of the change; for a keepalive, how far the server has sent */
    int64_t sent_ms;         /* the server's clock, since 1970 */
    bool is_reply_requested; /* only in a keepalive */
    struct span data;        /* one pgoutput message, without the xid that a stream block adds */
    uint32_t xid;            /* that xid, of the transaction or a subtransaction; else 0 */
    char *storage;           /* libpq's buffer, into which `data` points */
    char *transcoded;        /* a copy in UTF-8, into which `data` points instead; or NULL */
};

/* Acquires `slot`, and starts streaming the transactions that commit at or after `start_lsn`. */
bool replication_start(struct db *db, const char *slot, lsn_t start_lsn,
                       const struct decoding_options *options, struct error *err);
/*
 * Reads the next frame without blocking: FRAME_NONE if no complete one has arrived. The end of the
 * stream is STATUS_RETRY.
 */
bool replication_read_frame(struct db *db, struct replication_frame *frame, struct error *err);
/* Sends a standby status update without blocking. It confirms `flushed_lsn`, unless LSN_NONE. */
bool replication_send_feedback(struct db *db, lsn_t received_lsn, lsn_t flushed_lsn,
                               bool request_reply, struct error *err);
/* Frees the frame's data, and sets its kind to FRAME_NONE. */
void replication_frame_release(struct replication_frame *frame);

#endif
