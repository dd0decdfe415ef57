/*
 * Reads relations in ranges of blocks, inside one REPEATABLE READ transaction, without keeping a
 * lock between them.
 *
 * A chunk is one round trip: it locks the relation, checks that the relation is still the one that
 * the MVCC snapshot sees, runs a COPY, and rolls back to a savepoint, which releases the locks and
 * keeps the snapshot. The size of a chunk follows the duration and the bytes of the previous one. A
 * chunk that is slow nevertheless is cancelled when another session waits for its locks.
 */
#ifndef PGCDC_PG_CHUNK_SCAN_H
#define PGCDC_PG_CHUNK_SCAN_H

#include "pg/copy.h"
#include "pg/scan_plan.h"

/* A private subclass of object_not_in_prerequisite_state: the table needs a new snapshot. */
#define SQLSTATE_SNAPSHOT_UNUSABLE "55C01"

/* Each chunk runs `select` + the condition on ctid + `suffix` in a binary COPY. */
struct chunk_statement {
    const struct scan_relation *relation;
    const char *setup;             /* SET LOCAL statements, each with its semicolon; or NULL */
    const char *select;            /* a query on `relation`, up to the end of its WHERE clause */
    const char *suffix;            /* or NULL */
    struct text_list column_names; /* the columns whose types must not change */
};

/* The half-open range [begin, end) of a relation's blocks. */
struct block_range {
    int64_t begin;
    int64_t end;
};

struct chunk_consumer {
    /* Receives the fields of one row. It must not block, because the locks are held. */
    db_copy_row_fn *handle_tuple;
    /* Discards the rows since the last end_chunk(), which are then read again. */
    void (*discard_chunk)(void *context);
    /* Completes a chunk, and with it the blocks before `next_block`. It may block. */
    bool (*end_chunk)(void *context, int64_t next_block, struct error *err);
    void *context;
};

/* Reads the chunks of one connection. */
struct chunk_scanner;

/* Returns a scanner for `db`, which must outlive it; or NULL on failure. */
struct chunk_scanner *chunk_scanner_new(struct db *db, struct error *err);
/* Frees `scanner`, which may be NULL. */
void chunk_scanner_free(struct chunk_scanner *scanner);

/*
 * Prepares the connection's transaction, which must have its snapshot and no table lock. Unless
 * `idle_timeout_ms` is 0, the server ends the session when it has been idle for that long.
 */
bool chunk_scanner_begin(struct chunk_scanner *scanner, int64_t idle_timeout_ms, struct error *err);
/* Fails with SQLSTATE_SNAPSHOT_UNUSABLE if the idle timeout has expired. */
bool chunk_scanner_check_timeout(const struct chunk_scanner *scanner, struct error *err);
/* Restarts the idle timeout, for a consumer that is slow but makes progress. */
bool chunk_scanner_keep_alive(struct chunk_scanner *scanner, struct error *err);

/*
 * Passes the rows in `blocks` to `consumer`, in at least one chunk. A relation without `has_tids`
 * is one chunk, whatever `blocks` is. Fails with SQLSTATE_SNAPSHOT_UNUSABLE if DDL has changed the
 * relation's name, file or columns since the snapshot; other relations can then still be read.
 */
bool chunk_scanner_read(struct chunk_scanner *scanner, const struct chunk_statement *statement,
                        struct block_range blocks, const struct chunk_consumer *consumer,
                        struct error *err);
/* Runs `statement`, which must have no suffix, without reading a row. */
bool chunk_scanner_check_statement(struct chunk_scanner *scanner,
                                   const struct chunk_statement *statement, struct error *err);

/* Gives the error in `err` STATUS_RETRY and SQLSTATE_SNAPSHOT_UNUSABLE. Returns false. */
bool chunk_scan_mark_unusable(struct error *err);

#endif
