#include "capture/backfill/table_scan.h"

#include <stdlib.h>

#include "base/invariant.h"
#include "base/log.h"
#include "base/metrics/metrics.h"
#include "base/wait.h"
#include "capture/backfill/chunk_merge.h"
#include "capture/backfill/chunk_query.h"
#include "capture/backfill/cursor_json.h"
#include "capture/table_query.h"
#include "capture/writer_setup.h"
#include "pg/lock_yielder.h"

enum {
    DEFAULT_CHUNK_ROWS = 10000,
    /* Chunks start small, and grow toward TARGET_CHUNK_SIZE once the row size is known. */
    INITIAL_ROW_LIMIT = 128,
    ROW_LIMIT_GROWTH_FACTOR = 16,
    TARGET_CHUNK_SIZE = 5 * 1024 * 1024,
    MAX_KEYS_PER_CHUNK = 1000,
    WRITER_POLL_INTERVAL_MS = 50,
    WRITER_NOTICE_DELAY_MS = 5000,
};

/* The stream must not wait for DDL, nor a watermark for a standby. The key's index sorts the rows.
 */
static const char SQL_SESSION_SETTINGS[] =
    "SET lock_timeout = '100ms'; SET synchronous_commit = local; SET enable_sort = off;"
    "SET max_parallel_workers_per_gather = 0";

static const char SQL_TABLE_ACCESS[] = "SELECT has_any_column_privilege($1::oid, 'SELECT'), "
                                       "row_security_active($1::oid), " SQL_LOCK_BUDGET;

/*
 * Lists the transactions that have written to the relations $1 and may have been streamed: they
 * keep their locks until they are visible. One that waits for its client, a lock or a timer has not
 * committed yet. Unless $2 is null, only the transactions in $2 are considered.
 */
static const char SQL_COMMITTING_WRITERS[] =
    "WITH held AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)"
    " SELECT array_agg(DISTINCT l.virtualtransaction), min(l.pid)"
    " FROM held l LEFT JOIN pg_stat_activity a ON a.pid = l.pid"
    " WHERE l.relation = ANY ($1::oid[]) AND l.mode NOT IN ('AccessShareLock', 'RowShareLock')"
    "  AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())"
    "  AND l.virtualtransaction IN (SELECT virtualtransaction FROM held"
    "   WHERE locktype = 'transactionid')"
    "  AND (a.wait_event IN ('ClientRead', 'PgSleep') OR a.wait_event_type = 'Lock') IS NOT TRUE"
    "  AND coalesce(l.virtualtransaction = ANY ($2::text[]), true)";

/* Begins a transaction, and returns its MVCC snapshot and its position. */
static const char SQL_BEGIN_READ[] =
    SQL_BEGIN_SNAPSHOT "; SELECT pg_current_snapshot(), " SQL_POSITION;

/* What the catalog says about the job's table. Zeroed until it has been read. */
struct scanned_table {
    struct table_schema *schema;
    struct table_reader *reader;
    struct writer_table *writer_table;
    struct row_filters row_filters;
    struct text_list operator_schemas;
    struct arena arena;
    char *relation_oids;    /* of the table and its leaves, as an SQL array */
    int64_t fingerprint;    /* of those relations, as of `schema` */
    bool is_schema_written; /* the table's last `schema` event is compatible with `schema` */
};

/*
 * The change log lacks the transactions that were streamed before it began. No chunk may be read
 * until all of those are visible.
 */
enum writer_wait_state {
    WRITERS_UNKNOWN,
    WRITERS_PENDING,
    WRITERS_PENDING_LOGGED, /* the wait has been logged */
    WRITERS_VISIBLE,
};

struct table_scan {
    const struct catalog *catalog;
    const char *slot;
    const struct writer_options *writer_options;
    struct event_output *output;

    struct lock_yielder *yielder; /* of `db` */
    struct db *db;                /* NULL while disconnected, like `writer` */
    struct writer *writer;
    int64_t read_due_ms;

    uint64_t scan_id; /* of the selected job; 0 for none */
    uint32_t oid;
    struct scanned_table table;
    int64_t row_limit; /* the number of rows that are expected to fit in TARGET_CHUNK_SIZE */

    struct chunk_merger *merger;
    enum writer_wait_state writer_wait_state;
    char *pending_writers; /* virtual transaction ids, as an SQL array; or NULL */
    int64_t writer_wait_started_ms;

    struct chunk chunk;
    lsn_t chunk_lsn; /* above every transaction that the chunk saw; LSN_NONE without a chunk */
    int64_t chunk_read_ms;
    lsn_t last_watermark_position; /* the stream's position at the last extra watermark */
};

static void discard_chunk(struct table_scan *scan)
{
    scan->chunk_lsn = LSN_NONE;
}

static void unload_table(struct table_scan *scan)
{
    struct scanned_table *table = &scan->table;

    discard_chunk(scan);
    table_reader_free(table->reader);
    writer_table_free(table->writer_table);
    table_schema_unref(table->schema);
    row_filters_release(&table->row_filters);
    arena_release(&table->arena);
    free(table->relation_oids);
    *table = (struct scanned_table){0};
}

/* Starts a new change log, because the present one is incomplete, and discards the chunk. */
static void reset_change_log(struct table_scan *scan)
{
    discard_chunk(scan);
    chunk_merger_free(scan->merger);
    scan->merger = chunk_merger_new();
    free(scan->pending_writers);
    scan->pending_writers = NULL;
    scan->writer_wait_state = WRITERS_UNKNOWN;
}

struct table_scan *table_scan_new(const struct catalog *catalog, const char *slot,
                                  const struct writer_options *writer_options,
                                  struct event_output *output)
{
    struct table_scan *scan = mem_alloc_zeroed(1, sizeof *scan);

    *scan =
        (struct table_scan){catalog, slot, writer_options, output, .merger = chunk_merger_new()};
    return scan;
}

void table_scan_free(struct table_scan *scan)
{
    if (!scan)
        return;
    table_scan_select_job(scan, NULL);
    chunk_merger_free(scan->merger);
    free(scan);
}

void table_scan_disconnect(struct table_scan *scan)
{
    discard_chunk(scan);
    lock_yielder_free(scan->yielder);
    scan->yielder = NULL;
    db_close(scan->db);
    writer_free(scan->writer);
    scan->db = NULL;
    scan->writer = NULL;
}

void table_scan_select_job(struct table_scan *scan, const struct backfill_job *job)
{
    uint64_t scan_id = job ? job->scan_id : 0;

    if (scan_id != scan->scan_id) {
        unload_table(scan);
        reset_change_log(scan);
        chunk_release(&scan->chunk);
        scan->scan_id = scan_id;
        scan->oid = job ? job->oid : 0;
        scan->row_limit = INITIAL_ROW_LIMIT;
        scan->last_watermark_position = LSN_NONE;
    }
    if (!job)
        table_scan_disconnect(scan);
}

void table_scan_delay_read(struct table_scan *scan, int64_t delay_ms)
{
    scan->read_due_ms = clock_get_monotonic_ms() + delay_ms;
}

bool table_scan_has_chunk(const struct table_scan *scan)
{
    return scan->chunk_lsn != LSN_NONE;
}

int64_t table_scan_get_read_delay_ms(const struct table_scan *scan)
{
    int64_t delay_ms = scan->read_due_ms - clock_get_monotonic_ms();

    return delay_ms > 0 ? delay_ms : 0;
}

uint64_t table_scan_get_id(const struct table_scan *scan)
{
    return scan->scan_id;
}

const char *table_scan_get_table_label(const struct table_scan *scan)
{
    return scan->table.schema ? scan->table.schema->label : NULL;
}

bool table_scan_needs_change(const struct table_scan *scan, uint32_t oid, uint32_t xid)
{
    return scan->scan_id && scan->oid == oid && !chunk_merger_is_visible(scan->merger, xid);
}

void table_scan_observe_row(struct table_scan *scan, uint32_t xid,
                            const struct table_schema *schema, struct span key,
                            const struct captured_row *row)
{
    if (!chunk_merger_log_row(scan->merger, xid, schema, key, row))
        reset_change_log(scan);
}

void table_scan_observe_truncate(struct table_scan *scan, uint32_t xid)
{
    if (!chunk_merger_log_truncate(scan->merger, xid))
        reset_change_log(scan);
}

/* Returns true if rows that were read with `scanned` may follow the `schema` event of `written`. */
static bool is_compatible_schema(const struct table_schema *scanned,
                                 const struct table_schema *written)
{
    for (size_t i = 0; i < scanned->column_count; i++) {
        int index = table_schema_find_column(written, scanned->columns[i].name_span);

        if (index < 0 || strcmp(scanned->columns[i].type, written->columns[index].type) != 0)
            return false;
    }
    return written->column_count == scanned->column_count && written->oid == scanned->oid &&
           text_list_equals(written->key_names, scanned->key_names) &&
           table_schema_has_name(scanned, written->nspname, written->relname);
}

static void observe_schema(struct table_scan *scan, const struct table_schema *written)
{
    const struct table_schema *scanned = scan->table.schema;

    if (!scanned || (written->oid != scanned->oid &&
                     !table_schema_has_name(scanned, written->nspname, written->relname)))
        return;
    scan->table.is_schema_written = is_compatible_schema(scanned, written);
    if (!scan->table.is_schema_written)
        discard_chunk(scan);
}

void table_scan_observe_event(struct table_scan *scan, const struct event *event)
{
    if (event->kind == EVENT_SCHEMA) {
        observe_schema(scan, event->schema);
    } else if (event->kind == EVENT_START) {
        /* It discards all `schema` events, and the changes since the last checkpoint. */
        reset_change_log(scan);
        scan->table.is_schema_written = false;
    }
}

static bool connect_to_primary(struct table_scan *scan, struct error *err)
{
    if (db_is_standby(scan->catalog->db))
        return error_set(err, STATUS_PERMANENT,
                         "an incremental backfill needs a slot of the primary");
    return (scan->writer = writer_new(scan->writer_options, err)) &&
           (scan->db = db_connect_same_server(scan->catalog->db, DB_ORDINARY, err)) &&
           (scan->yielder = lock_yielder_new(scan->db, err)) &&
           db_execute(scan->db, SQL_SESSION_SETTINGS, DB_NO_ARGS, err) &&
           writer_attach_connection(scan->writer, scan->db, err);
}

/* Fails if the job's table, whose `schema` is NULL if it is unpublished, cannot be read in full. */
static bool check_table_access(struct db *db, const struct backfill_job *job,
                               const struct table_schema *schema, struct error *err)
{
    if (!schema)
        return backfill_set_unpublished_error(job->nspname, job->relname, err);

    struct db_result *result =
        db_query_row(db, SQL_TABLE_ACCESS, DB_ARGS(db_format_oid(job->oid).text), err);

    if (!result)
        return false;

    bool has_privilege = db_get_bool(result, 0, 0);
    bool has_row_security = db_get_bool(result, 0, 1);
    bool has_too_many_leaves = (int64_t)schema->catalog->storage_count > db_get_int(result, 0, 2);

    db_result_free(result);
    if (has_too_many_leaves && job->method != BACKFILL_SNAPSHOT) {
        error_set(
            err, STATUS_PERMANENT,
            "cannot backfill table %s: its %zu partitions would fill the server's lock table; "
            "raise max_locks_per_transaction, or copy it with a plain snapshot",
            schema->label, schema->catalog->storage_count);
        return false;
    }
    return (has_privilege && !has_row_security) ||
           table_query_set_access_error(schema, has_row_security, err);
}

/* The fingerprint is read in the same transaction as `schema`, so that any later DDL changes it. */
static bool init_scanned_table(struct table_scan *scan, const struct catalog *catalog,
                               struct table_schema *schema, struct error *err)
{
    struct scanned_table *table = &scan->table;
    struct buf oid_list = {0};

    if (!backfill_require_key(schema, scan->slot, err))
        return false;
    table_query_add_leaf_oids(&oid_list, schema);
    table_query_add_oid(&oid_list, schema->oid);
    table->relation_oids = table_query_finish_oid_array(&oid_list);
    table->schema = table_schema_ref(schema);
    table->reader = table_reader_new(schema, scan->writer);
    table->writer_table = writer_table_new(schema);
    return chunk_query_read_operator_schemas(scan->db, schema, &table->arena,
                                             &table->operator_schemas, err) &&
           catalog_read_row_filters(catalog, &schema, 1, &table->row_filters, err) &&
           catalog_read_table_fingerprint(scan->db, table->relation_oids, &table->fingerprint, err);
}

/* Fills scan->table. For a BACKFILL_SNAPSHOT job it only checks that the table can be read. */
static bool load_table(struct table_scan *scan, const struct backfill_job *job, struct error *err)
{
    struct catalog catalog = *scan->catalog;
    struct catalog_snapshot tables = {0};

    catalog.db = scan->db;
    catalog.type_cache = NULL;

    struct db_result *begin = db_query_row(scan->db, SQL_BEGIN_READ, DB_NO_ARGS, err);
    bool ok = begin && catalog_read_snapshot_in_transaction(&catalog, job->oid,
                                                            db_get_lsn(begin, 0, 1), &tables, err);
    struct table_schema *schema = ok ? catalog_snapshot_find_table(&tables, job->oid) : NULL;

    ok = ok && check_table_access(scan->db, job, schema, err) &&
         (job->method == BACKFILL_SNAPSHOT || init_scanned_table(scan, &catalog, schema, err)) &&
         db_execute(scan->db, "COMMIT", DB_NO_ARGS, err);
    if (!ok)
        unload_table(scan);
    db_result_free(begin);
    catalog_snapshot_release(&tables);
    catalog_release(&catalog);
    return ok;
}

/* Advances scan->writer_wait_state, and postpones the next read while writers are pending. */
static bool poll_committing_writers(struct table_scan *scan, struct error *err)
{
    struct db_result *result =
        db_query_row(scan->db, SQL_COMMITTING_WRITERS,
                     DB_ARGS(scan->table.relation_oids, scan->pending_writers), err);

    if (!result)
        return false;
    free(scan->pending_writers);
    scan->pending_writers = mem_copy_text(db_get_text(result, 0, 0));
    if (!scan->pending_writers) {
        scan->writer_wait_state = WRITERS_VISIBLE;
    } else if (scan->writer_wait_state == WRITERS_UNKNOWN) {
        scan->writer_wait_state = WRITERS_PENDING;
        scan->writer_wait_started_ms = clock_get_monotonic_ms();
    } else if (scan->writer_wait_state == WRITERS_PENDING &&
               clock_get_monotonic_ms() - scan->writer_wait_started_ms > WRITER_NOTICE_DELAY_MS) {
        log_notice("the backfill of table %s waits for the transaction of PID %" PRId64,
                   scan->table.schema->label, db_get_int(result, 0, 1));
        scan->writer_wait_state = WRITERS_PENDING_LOGGED;
    }
    if (scan->pending_writers)
        table_scan_delay_read(scan, WRITER_POLL_INTERVAL_MS);
    db_result_free(result);
    return true;
}

/* Returns the smaller of `value` and `limit`. A `limit` of 0 is no limit. */
static int64_t apply_limit(int64_t value, int64_t limit)
{
    return limit && limit < value ? limit : value;
}

/* Returns how many of `available_count` keys one chunk of at most `row_limit` rows reads. */
static size_t get_chunk_key_count(size_t available_count, int64_t row_limit)
{
    return (size_t)apply_limit((int64_t)available_count,
                               apply_limit(row_limit, MAX_KEYS_PER_CHUNK));
}

/* The keys of a job's cursor as column values. Starts zeroed. */
struct decoded_cursor {
    struct key_list last_key; /* has one key or none */
    struct key_list rereads;  /* in the order of the cursor's reread set */
};

/* Returns false if a key of `cursor` does not have the key columns of `schema`. */
static bool decode_cursor(const struct table_schema *schema, const struct backfill_cursor *cursor,
                          struct decoded_cursor *decoded)
{
    for (size_t i = 0; i < cursor->rereads.count; i++)
        if (!cursor_json_decode_key(schema, cursor->rereads.entries[i]->encoded_key,
                                    &decoded->rereads))
            return false;
    return !cursor->last_key ||
           cursor_json_decode_key(schema, cursor->last_key, &decoded->last_key);
}

/* Reads the next keys of a BACKFILL_KEYS job. */
static bool read_requested_keys(const struct chunk_source *source, const struct backfill_job *job,
                                int64_t row_limit, struct chunk *chunk, struct error *err)
{
    size_t remaining_count = job->keys.count - job->cursor.read_key_count;
    size_t count = get_chunk_key_count(remaining_count, row_limit);

    chunk->requested_key_count = count;
    chunk->is_last = count == remaining_count;
    if (!count)
        return true;

    const struct text_list *keys = job->keys.items + job->cursor.read_key_count;

    for (size_t i = 0; i < count; i++)
        if (keys[i].count != source->schema->key_count)
            return error_set(err, STATUS_PERMANENT, "a requested key does not fit table %s",
                             source->schema->label);
    return chunk_query_read_missing_keys(source, keys, count, chunk, err) &&
           chunk_query_read_rows(source, keys, count, chunk, err);
}

/*
 * Fills scan->chunk. Rereads alternate with the scan. They arise at the source's write rate, so
 * only memory limits them, and not `row_limit`.
 */
static bool query_chunk(struct table_scan *scan, struct backfill_job *job,
                        const struct decoded_cursor *decoded, int64_t row_limit, struct error *err)
{
    const struct scanned_table *table = &scan->table;
    struct chunk_source source = {
        .db = scan->db,
        .schema = table->schema,
        .reader = table->reader,
        .row_filters = &table->row_filters,
        .operator_schemas = table->operator_schemas,
        .encoding = scan->writer_options->encoding,
    };
    struct reread_set *rereads = &job->cursor.rereads;
    struct chunk *chunk = &scan->chunk;
    bool is_reread = rereads->count && (job->cursor.is_scan_complete || !chunk->is_reread ||
                                        rereads->count > MAX_KEYS_PER_CHUNK);

    chunk_release(chunk);
    chunk->is_reread = is_reread;
    scan->chunk_read_ms = clock_get_wall_ms();
    if (is_reread) {
        size_t count = get_chunk_key_count(rereads->count, scan->row_limit);

        for (size_t i = 0; i < rereads->count; i++)
            rereads->entries[i]->is_in_chunk = i < count;
        return chunk_query_read_rows(&source, decoded->rereads.items, count, chunk, err);
    }
    if (job->method == BACKFILL_KEYS)
        return read_requested_keys(&source, job, row_limit, chunk, err);
    return chunk_query_read_range(
        &source, decoded->last_key.count ? decoded->last_key.items[0] : (struct text_list){0},
        (size_t)row_limit, chunk, err);
}

/* Reads a chunk and emits its watermark. Then adjusts the row limit, and applies the rate limit. */
static bool run_chunk_transaction(struct table_scan *scan, struct backfill_job *job,
                                  const struct decoded_cursor *decoded, struct error *err)
{
    struct backfill_limits limits = job->request->limits;
    int64_t row_limit =
        apply_limit(scan->row_limit, limits.chunk_rows ? limits.chunk_rows : DEFAULT_CHUNK_ROWS);
    int64_t started_ms = clock_get_monotonic_ms();

    lock_yielder_arm(scan->yielder);

    struct db_result *begin = db_query_row(scan->db, SQL_BEGIN_READ, DB_NO_ARGS, err);
    bool ok = begin && chunk_merger_set_snapshot(scan->merger, db_get_text(begin, 0, 0), err) &&
              query_chunk(scan, job, decoded, apply_limit(row_limit, limits.rows_per_s), err) &&
              db_execute(scan->db, SQL_EMIT_WATERMARK "; COMMIT", DB_NO_ARGS, err);

    /* A chunk that has made way for DDL is retried like one that DDL has blocked, but smaller. */
    if (lock_yielder_disarm(scan->yielder) && !ok && error_has_sqlstate(err, "57014")) {
        memcpy(err->sqlstate, "55P03", sizeof err->sqlstate);
        scan->row_limit = row_limit / ROW_LIMIT_GROWTH_FACTOR + 1;
    }
    if (ok)
        scan->chunk_lsn = db_get_lsn(begin, 0, 1);
    db_result_free(begin);
    if (!ok)
        return false;

    int64_t row_count = (int64_t)scan->chunk.row_count;

    if (row_count)
        scan->row_limit =
            apply_limit(INITIAL_ROW_LIMIT + ROW_LIMIT_GROWTH_FACTOR * row_limit,
                        1 + TARGET_CHUNK_SIZE * row_count / (int64_t)scan->chunk.size);
    if (limits.rows_per_s && !scan->chunk.is_reread)
        scan->read_due_ms =
            started_ms + (row_count * 1000 + limits.rows_per_s - 1) / limits.rows_per_s;
    return true;
}

/*
 * DDL that commits before the query has its lock can make the query fail, or return no rows without
 * an error. So if the table's fingerprint has changed, this discards the chunk or the error.
 */
static bool read_chunk_and_check_ddl(struct table_scan *scan, struct backfill_job *job,
                                     const struct decoded_cursor *decoded, struct error *err)
{
    struct error query_error = {0};
    int64_t fingerprint;
    bool ok = run_chunk_transaction(scan, job, decoded, &query_error);

    if (!ok && (query_error.status != STATUS_PERMANENT || !query_error.sqlstate[0])) {
        error_move(err, &query_error);
        return false;
    }
    if (!ok)
        db_rollback_after_error(scan->db);
    if (!catalog_read_table_fingerprint(scan->db, scan->table.relation_oids, &fingerprint, err)) {
        unload_table(scan);
        ok = false;
    } else if (fingerprint != scan->table.fingerprint) {
        unload_table(scan);
        ok = true;
    } else if (!ok) {
        error_move(err, &query_error);
    }
    error_clear(&query_error);
    return ok;
}

/* Connects, loads the table and polls for writers as needed, and then reads a chunk. */
static enum scan_result read_next_chunk(struct table_scan *scan, struct backfill_job *job,
                                        struct error *err)
{
    if ((!scan->db && !connect_to_primary(scan, err)) ||
        (!scan->table.schema && !load_table(scan, job, err)))
        return SCAN_SOURCE_ERROR;
    if (job->method == BACKFILL_SNAPSHOT)
        return SCAN_SNAPSHOT_PERMITTED;
    if (scan->writer_wait_state != WRITERS_VISIBLE && !poll_committing_writers(scan, err))
        return SCAN_SOURCE_ERROR;
    if (scan->writer_wait_state != WRITERS_VISIBLE)
        return SCAN_CONTINUE;

    struct decoded_cursor decoded = {0};
    enum scan_result result = SCAN_CONTINUE;

    if (!decode_cursor(scan->table.schema, &job->cursor, &decoded))
        result = SCAN_CURSOR_MISMATCH;
    else if (!read_chunk_and_check_ddl(scan, job, &decoded, err))
        result = SCAN_SOURCE_ERROR;
    key_list_release(&decoded.last_key);
    key_list_release(&decoded.rereads);
    return result;
}

/*
 * Writes the table's schema if the sink lacks it. A first copy and an empty table also get an empty
 * merging snapshot, which makes the sink create the table even if no row follows.
 */
static void write_chunk_header(struct table_scan *scan, const struct backfill_job *job, lsn_t lsn)
{
    const struct table_schema *schema = scan->table.schema;
    bool needs_snapshot = job->method == BACKFILL_ALL_ROWS && !job->cursor.last_key &&
                          !scan->chunk.is_reread &&
                          (job->request->is_first_copy || !scan->chunk.row_count);
    struct snapshot_event marker = {
        .phase = SNAPSHOT_PHASE_BEGIN,
        .nspname = schema->nspname,
        .relname = schema->relname,
        .lsn = lsn,
        .row_lsn = lsn,
        .id = clock_get_wall_ms() * 1000,
        .merge = true,
    };

    if (needs_snapshot || !scan->table.is_schema_written)
        event_output_add_schema(scan->output, schema);
    if (!needs_snapshot)
        return;
    event_output_add_event(scan->output, &(struct event){EVENT_SNAPSHOT, .snapshot = marker});
    marker.phase = SNAPSHOT_PHASE_END;
    event_output_add_event(scan->output, &(struct event){EVENT_SNAPSHOT, .snapshot = marker});
}

/* Replaces `key` with the encoded key of `row`. Returns false if a key value is invalid. */
static bool encode_row_key(const struct table_scan *scan, const struct chunk_row *row,
                           struct buf *key)
{
    key->len = 0;
    return writer_write_key(scan->writer, scan->table.writer_table, row->cells, key);
}

/* Merges the logged changes into the chunk's rows, and writes them with `lsn` as their position. */
static enum scan_result write_chunk_rows(struct table_scan *scan, lsn_t lsn, struct error *err)
{
    bool needs_merge = !chunk_merger_is_empty(scan->merger);
    enum scan_result result = SCAN_CHUNK_WRITTEN;
    struct buf key = {0};

    for (size_t i = 0; result == SCAN_CHUNK_WRITTEN && i < scan->chunk.row_count; i++) {
        struct chunk_row *row = &scan->chunk.rows[i];
        struct change_source source = {
            .position = {.commit_lsn = lsn, .lsn = lsn, .seq = i},
            .ts_ms = scan->chunk_read_ms,
            .partition = row->partition,
        };
        struct captured_row captured = {row->op, .before = row->op == 'd' ? row->cells : NULL,
                                        .after = row->op == 'd' ? NULL : row->cells};

        /* writer_write_row() reports an invalid key. */
        if (needs_merge && encode_row_key(scan, row, &key) &&
            !chunk_merger_merge_row(scan->merger, buf_get_span(&key), row))
            continue;
        metrics_count_row();
        if (!writer_write_row(scan->writer, scan->table.writer_table, &source, &captured,
                              &scan->output->buffer, err))
            result = SCAN_SOURCE_ERROR;
        else if (!event_output_flush_if_full(scan->output, err))
            result = SCAN_OUTPUT_ERROR;
    }
    buf_release(&key);
    return result;
}

/* Moves the cursor of `job` past the chunk, which is not a reread. */
static void advance_cursor(const struct table_scan *scan, struct backfill_job *job)
{
    const struct chunk *chunk = &scan->chunk;
    struct backfill_cursor *cursor = &job->cursor;

    cursor->read_key_count += chunk->requested_key_count;
    cursor->is_scan_complete = chunk->is_last;
    if (job->method != BACKFILL_ALL_ROWS || !chunk->row_count)
        return;

    struct buf key = {0};
    bool is_valid_key = encode_row_key(scan, &chunk->rows[chunk->row_count - 1], &key);

    ASSERT(is_valid_key);
    free(cursor->last_key);
    cursor->last_key = buf_detach(&key);
}

/* Removes the chunk's keys from the reread set, except those whose insert was not yet visible. */
static void finish_rereads(struct table_scan *scan, struct backfill_cursor *cursor)
{
    for (size_t i = 0; i < cursor->rereads.count; i++) {
        struct reread_entry *entry = cursor->rereads.entries[i];

        if (chunk_merger_has_insert_or_delete(scan->merger, span_from_text(entry->encoded_key)))
            entry->is_in_chunk = false;
    }
    reread_set_remove_read_entries(&cursor->rereads);
    if (!scan->chunk.row_count && cursor->is_scan_complete && cursor->rereads.count)
        table_scan_delay_read(scan, BACKFILL_POLL_INTERVAL_MS);
}

/*
 * The rows get the LSN just below `position`, at which no transaction can commit. So they are newer
 * than all preceding lines, and a sink that has the following checkpoint never applies them again.
 */
static enum scan_result write_chunk(struct table_scan *scan, struct backfill_job *job,
                                    lsn_t position, int64_t *row_count, struct error *err)
{
    discard_chunk(scan);
    if (!chunk_merger_build_index(scan->merger, scan->table.schema))
        return SCAN_CONTINUE;
    write_chunk_header(scan, job, position - 1);

    enum scan_result result = write_chunk_rows(scan, position - 1, err);

    if (result != SCAN_CHUNK_WRITTEN)
        return result;
    if (scan->chunk.is_reread)
        finish_rereads(scan, &job->cursor);
    else
        advance_cursor(scan, job);
    *row_count = scan->chunk.is_reread ? 0 : (int64_t)scan->chunk.row_count;
    return result;
}

/* Moves the stream past `position`, whose checkpoint leaves no LSN for the chunk's rows. */
static bool emit_extra_watermark(struct table_scan *scan, lsn_t position, struct error *err)
{
    if (scan->last_watermark_position == position)
        return true;
    scan->last_watermark_position = position;
    return db_execute(scan->db, SQL_EMIT_WATERMARK, DB_NO_ARGS, err);
}

enum scan_result table_scan_run_step(struct table_scan *scan, struct backfill_job *job,
                                     lsn_t position, int64_t *row_count, struct error *err)
{
    ASSERT(job->scan_id == scan->scan_id);
    if (!table_scan_has_chunk(scan))
        return table_scan_get_read_delay_ms(scan) ? SCAN_CONTINUE : read_next_chunk(scan, job, err);
    if (position < scan->chunk_lsn)
        return SCAN_CONTINUE;
    if (position > scan->output->position)
        return write_chunk(scan, job, position, row_count, err);
    return emit_extra_watermark(scan, position, err) ? SCAN_CONTINUE : SCAN_SOURCE_ERROR;
}
