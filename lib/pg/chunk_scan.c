#include "pg/chunk_scan.h"

#include <stdlib.h>

#include "base/units.h"
#include "base/wait.h"
#include "pg/internal.h"
#include "pg/lock_yielder.h"

/*
 * A position is block * BLOCK_ITEMS + item. A chunk is smaller than a block only if TOAST values
 * make the rows large. Higher item numbers belong to the block's last position.
 */
enum {
    BLOCK_ITEMS = 256,
    FIRST_CHUNK_BYTES = 256 * KIB,
    MAX_CHUNK_SIZE = 4096 * BLOCK_ITEMS,
    MIN_TIMED_SIZE = 256 * BLOCK_ITEMS, /* a chunk's duration does not lower the size below it */
    MAX_GROWTH_FACTOR = 4,
    TARGET_CHUNK_MS = 150,
    TARGET_CHUNK_BYTES = 4 * MIB,
    ROW_OVERHEAD_BYTES = 200, /* what a consumer typically adds to each row */
    /* A consumer should take a chunk within this fraction of the idle timeout. */
    IDLE_TIMEOUT_DIVISOR = 10,
    /* The server's timer starts before the client's, and must expire after it. */
    SERVER_TIMEOUT_MARGIN_MS = 1000,
};

#define SQL_RELEASE_LOCKS "ROLLBACK TO chunk"

/* The errors of a statement whose schema, table, row type or column has lost its name. */
static const char *const MISSING_OBJECT_SQLSTATES[] = {"3F000", "42P01", "42704", "42703", "42809"};

struct chunk_scanner {
    struct db *db;
    struct lock_yielder *yielder;
    int64_t idle_timeout_ms;
    int64_t last_active_ms;
    uint32_t last_oid;  /* the relation to which `chunk_size` applies */
    int64_t chunk_size; /* of the next chunk, in positions */
    struct buf sql;
};

enum chunk_outcome { CHUNK_READ, CHUNK_CANCELLED, CHUNK_CHANGED, CHUNK_FAILED };

/* The state of one running chunk. */
struct chunk_read {
    const struct chunk_consumer *consumer;
    bool is_checked;   /* the server has answered the check */
    bool is_unchanged; /* the answer */
    int64_t byte_count;
};

struct chunk_scanner *chunk_scanner_new(struct db *db, struct error *err)
{
    struct lock_yielder *yielder = lock_yielder_new(db, err);

    if (!yielder)
        return NULL;

    struct chunk_scanner *scanner = mem_alloc_zeroed(1, sizeof *scanner);

    *scanner = (struct chunk_scanner){.db = db, .yielder = yielder};
    return scanner;
}

void chunk_scanner_free(struct chunk_scanner *scanner)
{
    if (!scanner)
        return;
    lock_yielder_free(scanner->yielder);
    buf_release(&scanner->sql);
    free(scanner);
}

/* A synchronized scan starts in mid-table, which would make the row order vary between runs. */
bool chunk_scanner_begin(struct chunk_scanner *scanner, int64_t idle_timeout_ms, struct error *err)
{
    int64_t server_timeout_ms = idle_timeout_ms + SERVER_TIMEOUT_MARGIN_MS;

    scanner->sql.len = 0;
    buf_printf(&scanner->sql,
               "SET LOCAL synchronize_seqscans = off;"
               "SET LOCAL idle_in_transaction_session_timeout = %" PRId64 "; SAVEPOINT chunk",
               idle_timeout_ms && server_timeout_ms <= INT32_MAX ? server_timeout_ms : 0);
    scanner->idle_timeout_ms = idle_timeout_ms;
    scanner->last_active_ms = clock_get_monotonic_ms();
    return db_execute(scanner->db, buf_get_text(&scanner->sql), DB_NO_ARGS, err);
}

bool chunk_scan_mark_unusable(struct error *err)
{
    err->status = STATUS_RETRY;
    snprintf(err->sqlstate, sizeof err->sqlstate, SQLSTATE_SNAPSHOT_UNUSABLE);
    return false;
}

static bool fail_expired_snapshot(const struct chunk_scanner *scanner, struct error *err)
{
    error_set(err, STATUS_RETRY, "the snapshot was released after the copy had stalled for %s",
              format_duration(scanner->idle_timeout_ms).text);
    error_hint(err, "Check the reader of the output, or raise --stall-timeout.");
    return chunk_scan_mark_unusable(err);
}

/* The server's timer also runs while the client converts a chunk that it has received. */
static bool classify_failure(struct chunk_scanner *scanner, struct error *err)
{
    if (!error_has_sqlstate(err, "25P03"))
        return false;
    scanner->last_active_ms = clock_get_monotonic_ms() - scanner->idle_timeout_ms;
    return fail_expired_snapshot(scanner, err);
}

bool chunk_scanner_check_timeout(const struct chunk_scanner *scanner, struct error *err)
{
    if (!scanner->idle_timeout_ms ||
        clock_get_monotonic_ms() - scanner->last_active_ms < scanner->idle_timeout_ms)
        return true;
    return fail_expired_snapshot(scanner, err);
}

bool chunk_scanner_keep_alive(struct chunk_scanner *scanner, struct error *err)
{
    if (clock_get_monotonic_ms() - scanner->last_active_ms <
        scanner->idle_timeout_ms / IDLE_TIMEOUT_DIVISOR)
        return true;
    if (!chunk_scanner_check_timeout(scanner, err))
        return false;
    scanner->last_active_ms = clock_get_monotonic_ms();
    return db_execute(scanner->db, "SELECT", DB_NO_ARGS, err) || classify_failure(scanner, err);
}

/*
 * Appends a condition that is true if a column was renamed, dropped or given another type. Only a
 * pg_attribute row with an xmax can have changed. The functions read the current catalog.
 */
static void add_changed_column_test(struct buf *sql, const struct chunk_statement *statement,
                                    const char *name)
{
    buf_printf(sql,
               "EXISTS (SELECT FROM pg_attribute WHERE attrelid = %" PRIu32 "::oid AND attnum > 0"
               " AND NOT attisdropped AND CASE WHEN NOT xmax = '0' THEN attname IS DISTINCT FROM"
               " (pg_identify_object_as_address('pg_class'::regclass, attrelid, attnum))"
               ".object_names[3]",
               statement->relation->oid);
    for (size_t i = 0; i < statement->column_names.count; i++) {
        buf_add_text(sql, i ? " WHEN " : " OR atttypid <> CASE attname WHEN ");
        db_add_literal(sql, statement->column_names.items[i]);
        buf_printf(sql, " THEN pg_typeof((NULL::%s).", name);
        buf_add_identifier(sql, statement->column_names.items[i]);
        buf_add_char(sql, ')');
    }
    buf_add_text(sql, statement->column_names.count ? " END END)" : " END)");
}

/*
 * Appends the statements that lock the relation and return whether it is unchanged. After a
 * rewrite, the snapshot would see no rows without any error. LOCK would need a table privilege.
 */
static void add_lock_and_check(struct buf *sql, const struct chunk_statement *statement)
{
    const struct scan_relation *relation = statement->relation;
    struct buf name = {0};

    buf_add_qualified(&name, relation->nspname, relation->relname);
    buf_printf(sql, "SELECT FROM %s%s %s; SELECT CASE WHEN to_regclass(",
               relation->leaf_oids ? "" : "ONLY ", buf_get_text(&name),
               relation->leaf_oids ? "LIMIT 0" : "WHERE false");
    db_add_literal(sql, buf_get_text(&name));
    buf_printf(sql, ") = %" PRIu32 "::oid THEN NOT EXISTS (SELECT FROM pg_class WHERE oid = ",
               relation->oid);
    if (relation->leaf_oids)
        buf_printf(sql,
                   "ANY ('%s') AND (%" PRIu32 "::oid NOT IN (SELECT pg_partition_ancestors(oid))"
                   " OR",
                   relation->leaf_oids, relation->oid);
    else
        buf_printf(sql, "%" PRIu32 "::oid AND (", relation->oid);
    buf_add_text(sql,
                 " pg_relation_filenode(oid) IS DISTINCT FROM nullif(relfilenode, 0))) AND NOT ");
    add_changed_column_test(sql, statement, buf_get_text(&name));
    buf_add_text(sql, " END;");
    buf_release(&name);
}

static void build_chunk_sql(struct buf *sql, const struct chunk_statement *statement, int64_t begin,
                            int64_t end)
{
    sql->len = 0;
    add_lock_and_check(sql, statement);
    buf_printf(sql, "%s COPY (%s", statement->setup ? statement->setup : "", statement->select);
    if (statement->relation->has_tids)
        buf_printf(sql,
                   " AND ctid >= '(%" PRId64 ",%" PRId64 ")'"
                   " AND ctid < '(%" PRId64 ",%" PRId64 ")'",
                   begin / BLOCK_ITEMS, begin % BLOCK_ITEMS, end / BLOCK_ITEMS, end % BLOCK_ITEMS);
    buf_printf(sql, "%s) TO STDOUT (FORMAT binary); " SQL_RELEASE_LOCKS,
               statement->suffix ? statement->suffix : "");
}

/* Reads the results up to the start of the COPY, and records the answer of the check. */
static bool read_check_result(struct db *db, struct chunk_read *chunk, struct error *err)
{
    PGresult *result;

    while (db_read_next_result(db, &result, err)) {
        ExecStatusType status = PQresultStatus(result);

        if (status == PGRES_TUPLES_OK && PQntuples(result) == 1) {
            chunk->is_checked = true;
            chunk->is_unchanged = PQgetvalue(result, 0, 0)[0] == 't';
        } else if (status == PGRES_FATAL_ERROR) {
            struct error ignored = {0};

            db_set_error(db, result, err);
            PQclear(db_read_last_result(db, &ignored));
            error_clear(&ignored);
        }
        PQclear(result);
        if (status == PGRES_COPY_OUT || status == PGRES_FATAL_ERROR)
            return status == PGRES_COPY_OUT;
    }
    return false;
}

static bool forward_tuple(void *context, char *data, size_t len, struct error *err)
{
    struct chunk_read *chunk = context;

    chunk->byte_count += (int64_t)len + ROW_OVERHEAD_BYTES;
    return !chunk->is_unchanged ||
           chunk->consumer->handle_tuple(chunk->consumer->context, data, len, err);
}

static bool is_missing_object_error(const struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(MISSING_OBJECT_SQLSTATES); i++)
        if (error_has_sqlstate(err, MISSING_OBJECT_SQLSTATES[i]))
            return true;
    return false;
}

/* Runs scanner->sql. Sets `err` only for CHUNK_FAILED. */
static enum chunk_outcome run_chunk(struct chunk_scanner *scanner, struct chunk_read *chunk,
                                    struct error *err)
{
    struct db *db = scanner->db;

    lock_yielder_arm(scanner->yielder);

    bool ok = (PQsendQuery(db->conn, buf_get_text(&scanner->sql)) || db_set_error(db, NULL, err)) &&
              read_check_result(db, chunk, err) &&
              db_copy_read_tuples(db, forward_tuple, chunk, err);
    bool has_yielded = lock_yielder_disarm(scanner->yielder);

    scanner->last_active_ms = clock_get_monotonic_ms();
    if (ok)
        return chunk->is_unchanged ? CHUNK_READ : CHUNK_CHANGED;

    bool is_changed = chunk->is_checked ? !chunk->is_unchanged : is_missing_object_error(err);
    bool is_cancelled =
        (has_yielded && error_has_sqlstate(err, "57014")) || error_has_sqlstate(err, "40P01");

    if (PQtransactionStatus(db->conn) != PQTRANS_INERROR || !(is_changed || is_cancelled))
        return CHUNK_FAILED;
    error_clear(err);
    if (!db_execute(db, SQL_RELEASE_LOCKS, DB_NO_ARGS, err))
        return CHUNK_FAILED;
    return is_changed ? CHUNK_CHANGED : CHUNK_CANCELLED;
}

/* Lowers scanner->chunk_size to what would meet `target`, if a chunk of `size` has cost `cost`. */
static void limit_chunk_size(struct chunk_scanner *scanner, int64_t size, int64_t cost,
                             int64_t target)
{
    if (cost > 0 && target > 0 && size * target / cost < scanner->chunk_size)
        scanner->chunk_size = size * target / cost + 1;
}

/* Sizes the next chunk after one of `size` positions, which began at `started_ms`. */
static void adapt_chunk_size(struct chunk_scanner *scanner, int64_t size, int64_t byte_count,
                             int64_t started_ms)
{
    if (size * MAX_GROWTH_FACTOR > scanner->chunk_size)
        scanner->chunk_size = size * MAX_GROWTH_FACTOR;
    if (scanner->chunk_size > MAX_CHUNK_SIZE)
        scanner->chunk_size = MAX_CHUNK_SIZE;
    limit_chunk_size(scanner, size, byte_count, TARGET_CHUNK_BYTES);
    limit_chunk_size(scanner, size, clock_get_monotonic_ms() - scanner->last_active_ms,
                     scanner->idle_timeout_ms / IDLE_TIMEOUT_DIVISOR);

    /* Round trips and planning take the same time for any size, so there is a lower limit. */
    int64_t min_size = scanner->chunk_size < MIN_TIMED_SIZE ? scanner->chunk_size : MIN_TIMED_SIZE;

    limit_chunk_size(scanner, size, scanner->last_active_ms - started_ms, TARGET_CHUNK_MS);
    if (scanner->chunk_size < min_size)
        scanner->chunk_size = min_size;
}

/* Returns the end of the chunk of `size` at `begin`. Only its first block may be partial. */
static int64_t get_chunk_end(int64_t begin, int64_t size, int64_t limit)
{
    int64_t end = begin + size < limit ? begin + size : limit;

    return end / BLOCK_ITEMS > begin / BLOCK_ITEMS ? end - end % BLOCK_ITEMS : end;
}

static bool fail_changed_relation(const struct scan_relation *relation, struct error *err)
{
    error_set(err, STATUS_RETRY, "table %s.%s was rewritten, altered or dropped while it was read",
              relation->nspname, relation->relname);
    error_hint(err, "Try again when the schema change has finished.");
    return chunk_scan_mark_unusable(err);
}

bool chunk_scanner_read(struct chunk_scanner *scanner, const struct chunk_statement *statement,
                        struct block_range blocks, const struct chunk_consumer *consumer,
                        struct error *err)
{
    const struct scan_relation *relation = statement->relation;
    int64_t begin = blocks.begin * BLOCK_ITEMS;
    int64_t limit = blocks.end * BLOCK_ITEMS;
    bool reads_block_tail = false;

    if (scanner->last_oid != relation->oid) {
        scanner->last_oid = relation->oid;
        scanner->chunk_size = MAX_CHUNK_SIZE;
        limit_chunk_size(scanner, relation->block_count * BLOCK_ITEMS, relation->byte_count,
                         FIRST_CHUNK_BYTES);
    }
    while (chunk_scanner_check_timeout(scanner, err)) {
        int64_t size = reads_block_tail ? BLOCK_ITEMS : scanner->chunk_size;
        int64_t end = relation->has_tids ? get_chunk_end(begin, size, limit) : limit;
        int64_t started_ms = clock_get_monotonic_ms();
        struct chunk_read chunk = {.consumer = consumer};

        build_chunk_sql(&scanner->sql, statement, begin, end);

        enum chunk_outcome outcome = run_chunk(scanner, &chunk, err);

        if (outcome == CHUNK_FAILED)
            return classify_failure(scanner, err);
        if (outcome == CHUNK_CHANGED)
            return fail_changed_relation(relation, err);
        if (outcome == CHUNK_CANCELLED) {
            consumer->discard_chunk(consumer->context);
            scanner->chunk_size = (end - begin) / MAX_GROWTH_FACTOR + 1;
            reads_block_tail = false;
            continue;
        }
        if (!consumer->end_chunk(consumer->context, end / BLOCK_ITEMS, err))
            return false;
        /* The unused item numbers at the end of a block say nothing about the size of the rows. */
        if (end > begin && (chunk.byte_count > 0 || begin % BLOCK_ITEMS == 0))
            adapt_chunk_size(scanner, end - begin, chunk.byte_count, started_ms);
        if (end == limit)
            return true;
        reads_block_tail = chunk.byte_count == 0 && end % BLOCK_ITEMS != 0;
        begin = end;
    }
    return false;
}

bool chunk_scanner_check_statement(struct chunk_scanner *scanner,
                                   const struct chunk_statement *statement, struct error *err)
{
    struct chunk_statement empty = *statement;

    empty.suffix = " LIMIT 0";
    build_chunk_sql(&scanner->sql, &empty, 0, 0);
    return run_chunk(scanner, &(struct chunk_read){0}, err) != CHUNK_FAILED;
}
