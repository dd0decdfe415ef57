/* The connections of a snapshot, and how the first one establishes its position. */
#ifndef PGCDC_CAPTURE_SNAPSHOT_SESSION_H
#define PGCDC_CAPTURE_SNAPSHOT_SESSION_H

#include "format/writer.h"
#include "pg/chunk_scan.h"

/* A connection inside the snapshot's transaction. Starts zeroed. */
struct snapshot_session {
    struct db *db;
    struct writer *writer;
    struct chunk_scanner *scanner;
};

/* Identifies the moment of a snapshot. */
struct snapshot_point {
    lsn_t commit_lsn; /* the snapshot has exactly the transactions that committed below it */
    lsn_t row_lsn;    /* no other transaction had begun to write at this LSN; LSN_NONE if unknown */
    int64_t time_us;  /* the server's clock, since 1970 */
};

/* Connects to the server of `source`. Close `session` after a failure too. */
bool snapshot_session_connect(struct snapshot_session *session, const struct db *source,
                              const struct writer_options *writer_options, struct error *err);
/* Closes the connection, which releases the snapshot, and zeroes `session`. */
void snapshot_session_close(struct snapshot_session *session);

/*
 * Begins the transaction with a new MVCC snapshot, and sets *point. With `use_slot`, a temporary
 * slot provides the exact position.
 */
bool snapshot_session_begin_leader(struct snapshot_session *session, bool use_slot,
                                   struct snapshot_point *point, struct error *err);
/*
 * Begins a transaction with `snapshot_name`, a result of pg_export_snapshot() in the leader, and
 * prepares the scanner.
 */
bool snapshot_session_begin_follower(const struct snapshot_session *session,
                                     const char *snapshot_name, int64_t stall_timeout_ms,
                                     struct error *err);

#endif
