/* The identity of a server, and the positions in its WAL. */
#ifndef PGCDC_PG_SERVER_H
#define PGCDC_PG_SERVER_H

#include "model/event.h"
#include "pg/db.h"

/* Logical messages whose prefix starts with this are pgcdc's own, and are never `m` lines. */
#define OWN_MESSAGE_PREFIX "pgcdc."
/* A non-transactional message with this prefix makes a stream write a checkpoint without delay. */
#define CHECKPOINT_MESSAGE_PREFIX OWN_MESSAGE_PREFIX "checkpoint"

/*
 * An SQL expression: the end of the last record inserted, or on a standby replayed. At the start of
 * a page pg_current_wal_insert_lsn() points past the page header, which no walsender ever reports.
 */
#define SQL_POSITION                                                                      \
    "(CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE (SELECT l - CASE"  \
    " WHEN (l - '0/0') % pg_size_bytes(current_setting('wal_segment_size')) = 40 THEN 40" \
    " WHEN (l - '0/0') % current_setting('wal_block_size')::int4 = 24 THEN 24 ELSE 0 END" \
    " FROM pg_current_wal_insert_lsn() l) END)"

/* An SQL expression: the postmaster's start time, in milliseconds since 1970. */
#define SQL_SERVER_START_MS "(extract(epoch FROM pg_postmaster_start_time()) * 1000)::int8"

/* What identifies a database and its WAL history. Starts zeroed, and owns its pointers. */
struct server_identity {
    char *system_id; /* unsigned decimal, as IDENTIFY_SYSTEM prints it */
    char *database;
    int64_t timeline;
    bool has_history;
    struct timeline_switch *history;
    size_t history_count;
    struct server_start server_start; /* zeroed on a standby */
};

/*
 * Reads the identity of the server of `db`, and replaces the contents of `identity`. `replication`
 * is an idle replication connection to it, and `db` must then be outside a transaction. With NULL,
 * server_start stays zeroed, and a timeline above 1 has no history.
 */
bool server_read_identity(struct db *db, struct db *replication, struct server_identity *identity,
                          struct error *err);
/* Sets the members of `start` that `identity` has. `start` borrows from `identity`. */
void server_identity_fill_start_event(const struct server_identity *identity,
                                      struct start_event *start);
/* Frees the contents of `identity`, and zeroes it. */
void server_identity_release(struct server_identity *identity);

/* Reads an LSN above the commit_lsn of every transaction committed, or on a standby replayed. */
bool server_read_position(struct db *db, lsn_t *position, struct error *err);
/*
 * Reads the same LSN as server_read_position(), and flushes the WAL up to it if necessary, so that
 * a walsender is sure to reach it. Call it outside a transaction.
 */
bool server_read_flushed_end_lsn(struct db *db, lsn_t *end_lsn, struct error *err);

/*
 * Tests whether the server runs the WAL position functions, which Aurora refuses without logical
 * replication. If not, positions on `db`, and on later connections from db_connect_same_server(),
 * are microseconds since 1970, which is enough to order the runs of a copy without a slot. Call it
 * outside a transaction, and never for a slot's feed, whose positions must be LSNs.
 */
bool server_allow_clock_positions(struct db *db, struct error *err);
/* Returns true if server_allow_clock_positions() found that the server refuses the functions. */
bool server_has_clock_positions(const struct db *db);
/* Returns the SQL expression for the current position on `db`, of type pg_lsn. */
const char *server_get_position_sql(const struct db *db);

#endif
