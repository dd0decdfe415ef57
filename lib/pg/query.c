/*
 * Runs statements, singly or in pipeline mode, without blocking in libpq, and reads their results.
 */
#include <stdlib.h>

#include "base/invariant.h"
#include "base/map.h"
#include "base/units.h"
#include "base/wait.h"
#include "pg/internal.h"

/*
 * The classes for connections, rollbacks, resources, shutdown and I/O; then object in use, lock not
 * available, read-only transaction, and idle-in-transaction timeout.
 */
static const char *const TRANSIENT_SQLSTATES[] = {"08",    "40",    "53",    "57",   "58",
                                                  "55006", "55P03", "25006", "25P03"};
/* The exceptions in those classes: a configured limit, a dropped database, a missing file. */
static const char *const PERMANENT_SQLSTATES[] = {"53400", "57P04", "58P01"};

static bool is_retryable_error(const PGresult *result, const struct error *err)
{
    /*
     * The server sends protocol_violation for invalid binary input; PgBouncer for every disconnect.
     */
    if (error_has_sqlstate(err, "08P01"))
        return !PQresultErrorField(result, PG_DIAG_SOURCE_FILE);
    for (size_t i = 0; i < COUNT_OF(PERMANENT_SQLSTATES); i++)
        if (error_has_sqlstate(err, PERMANENT_SQLSTATES[i]))
            return false;
    for (size_t i = 0; i < COUNT_OF(TRANSIENT_SQLSTATES); i++)
        if (error_has_sqlstate(err, TRANSIENT_SQLSTATES[i]))
            return true;
    return false;
}

char *db_convert_server_message(const struct db *db, const char *text)
{
    struct buf converted = {0};

    if (!db->transcoder || !text)
        return mem_copy_text(text);
    transcoder_add_utf8(db->transcoder, span_from_text(text), &converted);
    return buf_detach(&converted);
}

bool db_set_error(const struct db *db, const PGresult *result, struct error *err)
{
    const char *sqlstate = PQresultErrorField(result, PG_DIAG_SQLSTATE);

    if (!sqlstate) {
        const char *text = result ? PQresultErrorMessage(result) : PQerrorMessage(db->conn);
        size_t len = strlen(text);

        if (!len)
            return error_set(err, STATUS_RETRY, "lost the connection to the server");
        return error_set(err, STATUS_RETRY, "%.*s", (int)(len - (text[len - 1] == '\n')), text);
    }

    char *message =
        db_convert_server_message(db, PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY));
    char *detail =
        db_convert_server_message(db, PQresultErrorField(result, PG_DIAG_MESSAGE_DETAIL));
    char *hint = db_convert_server_message(db, PQresultErrorField(result, PG_DIAG_MESSAGE_HINT));

    error_set(err, STATUS_PERMANENT, "%s", message ? message : "");
    snprintf(err->sqlstate, sizeof err->sqlstate, "%s", sqlstate);
    if (is_retryable_error(result, err))
        err->status = STATUS_RETRY;
    if (detail)
        error_detail(err, "%s", detail);
    if (hint)
        error_hint(err, "%s", hint);
    free(message);
    free(detail);
    free(hint);
    return false;
}

/*
 * After a stop signal, cancels the running statement so that it releases its locks. Returns false.
 */
static bool cancel_if_interrupted(const struct db *db)
{
    PGcancel *cancel = PQgetCancel(db->conn);
    char ignored[256];

    if (cancel && signals_is_stop_requested())
        PQcancel(cancel, ignored, sizeof ignored);
    PQfreeCancel(cancel);
    return false;
}

static bool wait_for_socket(const struct db *db, short events, struct error *err)
{
    struct pollfd fd = {.fd = PQsocket(db->conn), .events = events};

    while (!fd.revents)
        if (!wait_poll(&fd, 1, WAIT_FOREVER, err))
            return false;
    return true;
}

static bool wait_and_consume_input(struct db *db, short events, struct error *err)
{
    if (PQsocket(db->conn) < 0)
        return db_set_error(db, NULL, err);
    if (db->wait ? !db->wait(db, events, err) : !wait_for_socket(db, events, err))
        return cancel_if_interrupted(db);
    return PQconsumeInput(db->conn) || db_set_error(db, NULL, err);
}

bool db_flush_output(struct db *db, struct error *err)
{
    int pending;

    /* The server may not read more until we have consumed its output. */
    while ((pending = PQflush(db->conn)) == 1)
        if (!wait_and_consume_input(db, POLLIN | POLLOUT, err))
            return false;
    return pending == 0 || db_set_error(db, NULL, err);
}

bool db_wait_for_input(struct db *db, struct error *err)
{
    return wait_and_consume_input(db, POLLIN, err);
}

bool db_read_next_result(struct db *db, PGresult **result, struct error *err)
{
    *result = NULL;
    if (!db_flush_output(db, err))
        return false;
    while (PQisBusy(db->conn))
        if (!db_wait_for_input(db, err))
            return false;
    *result = PQgetResult(db->conn);
    return true;
}

PGresult *db_read_last_result(struct db *db, struct error *err)
{
    PGresult *last = NULL;
    PGresult *next;
    bool ok;

    while ((ok = db_read_next_result(db, &next, err)) && next) {
        ExecStatusType status = PQresultStatus(next);

        /* The first error is the cause; a second one only says that the connection closed. */
        if (last && PQresultStatus(last) == PGRES_FATAL_ERROR) {
            PQclear(next);
        } else {
            PQclear(last);
            last = next;
        }
        if (status == PGRES_COPY_IN || status == PGRES_COPY_OUT || status == PGRES_COPY_BOTH)
            break;
    }
    if (last ? PQresultStatus(last) == PGRES_FATAL_ERROR : ok)
        ok = db_set_error(db, last, err);
    if (ok)
        return last;
    PQclear(last);
    return NULL;
}

struct db_result *db_query(struct db *db, const char *sql, int arg_count, const char *const *args,
                           struct error *err)
{
    if (!db_sync_pipeline(db, err))
        return NULL;

    int is_sent = arg_count ? PQsendQueryParams(db->conn, sql, arg_count, NULL, args, NULL, NULL, 0)
                            : PQsendQuery(db->conn, sql);

    if (!is_sent) {
        db_set_error(db, NULL, err);
        return NULL;
    }
    return (struct db_result *)db_read_last_result(db, err);
}

struct db_result *db_query_row(struct db *db, const char *sql, int arg_count,
                               const char *const *args, struct error *err)
{
    struct db_result *result = db_query(db, sql, arg_count, args, err);

    if (!result || db_get_row_count(result) == 1)
        return result;
    error_set(err, STATUS_PERMANENT, "the server returned %d rows where one was expected",
              db_get_row_count(result));
    db_result_free(result);
    return NULL;
}

bool db_execute(struct db *db, const char *sql, int arg_count, const char *const *args,
                struct error *err)
{
    struct db_result *result = db_query(db, sql, arg_count, args, err);
    bool ok = result != NULL;

    db_result_free(result);
    return ok;
}

void db_rollback_after_error(struct db *db)
{
    struct error ignored = {0};

    db_execute(db, "ROLLBACK", DB_NO_ARGS, &ignored);
    error_clear(&ignored);
}

bool db_wait_for_notification(struct db *db, int64_t timeout_ms, char **payload, struct error *err)
{
    PGnotify *notification = PQnotifies(db->conn);

    if (!notification) {
        if (!wait_fd(PQsocket(db->conn), POLLIN, timeout_ms, err))
            return false;
        if (!PQconsumeInput(db->conn))
            return db_set_error(db, NULL, err);
        notification = PQnotifies(db->conn);
    }
    *payload = notification ? mem_copy_text(notification->extra) : NULL;
    PQfreemem(notification);
    return true;
}

void db_result_free(struct db_result *result)
{
    PQclear((PGresult *)result);
}

int db_get_row_count(const struct db_result *result)
{
    return PQntuples((const PGresult *)result);
}

int db_get_column_count(const struct db_result *result)
{
    return PQnfields((const PGresult *)result);
}

int64_t db_get_affected_row_count(const struct db_result *result)
{
    int64_t number;

    return parse_i64(span_from_text(PQcmdTuples((PGresult *)result)), &number) ? number : 0;
}

const char *db_get_text(const struct db_result *result, int row, int column)
{
    const PGresult *pg_result = (const PGresult *)result;

    return PQgetisnull(pg_result, row, column) ? NULL : PQgetvalue(pg_result, row, column);
}

int64_t db_get_int(const struct db_result *result, int row, int column)
{
    const char *text = db_get_text(result, row, column);
    int64_t number;

    return text && parse_i64(span_from_text(text), &number) ? number : 0;
}

uint32_t db_get_oid(const struct db_result *result, int row, int column)
{
    return (uint32_t)db_get_int(result, row, column);
}

lsn_t db_get_lsn(const struct db_result *result, int row, int column)
{
    const char *text = db_get_text(result, row, column);
    lsn_t lsn;

    return text && lsn_parse(text, &lsn) ? lsn : LSN_NONE;
}

bool db_get_bool(const struct db_result *result, int row, int column)
{
    const char *text = db_get_text(result, row, column);

    return text && text[0] == 't';
}

/*
 * Unescapes the array element at *cursor in place, and advances *cursor past the comma or brace
 * after it. Returns NULL for an unquoted NULL.
 */
static const char *parse_array_element(char **cursor)
{
    char *element = *cursor;
    bool is_quoted = *element == '"';
    char *from = element + is_quoted;
    char *to = element;

    while (*from && (is_quoted ? *from != '"' : *from != ',' && *from != '}')) {
        from += *from == '\\' && from[1];
        *to++ = *from++;
    }
    from += is_quoted && *from;
    *cursor = from + (*from != '\0');
    *to = '\0';
    return !is_quoted && strcmp(element, "NULL") == 0 ? NULL : element;
}

struct text_list db_get_array(const struct db_result *result, int row, int column,
                              struct arena *arena)
{
    const char *text = db_get_text(result, row, column);
    /* Bounds such as [0:1]= may precede the brace. */
    const char *brace = text ? strchr(text, '{') : NULL;

    if (!brace)
        return (struct text_list){0};

    char *cursor = (char *)arena_copy(arena, (struct span){brace + 1, strlen(brace)}).data;
    size_t max_count = 1;

    for (const char *comma = cursor; (comma = strchr(comma, ',')); comma++)
        max_count++;

    struct text_list list = {.items = arena_alloc(arena, max_count * sizeof *list.items)};

    while (*cursor && *cursor != '}' && list.count < max_count)
        list.items[list.count++] = parse_array_element(&cursor);
    return list;
}

void db_add_literal(struct buf *sql, const char *text)
{
    /* Doubling quotes is sufficient, because standard_conforming_strings is pinned. */
    buf_add_char(sql, '\'');
    for (; *text; text++) {
        if (*text == '\'')
            buf_add_char(sql, '\'');
        buf_add_char(sql, *text);
    }
    buf_add_char(sql, '\'');
}

struct db_oid_text db_format_oid(uint32_t oid)
{
    struct db_oid_text formatted;

    snprintf(formatted.text, sizeof formatted.text, "%" PRIu32, oid);
    return formatted;
}

char *db_format_oid_array(const uint32_t *oids, size_t count)
{
    struct buf text = {0};

    buf_add_char(&text, '{');
    for (size_t i = 0; i < count; i++)
        buf_printf(&text, "%s%" PRIu32, i ? "," : "", oids[i]);
    buf_add_char(&text, '}');
    return buf_detach(&text);
}

/* Each prepared statement uses some tens of kilobytes in the backend. */
enum { MAX_PREPARED = 8192 };

struct db_prepared_statement {
    char name[sizeof "s4294967295"];
    bool exists;
};

/* A queued command whose result has not been read yet. */
struct db_pending_result {
    struct db_prepared_statement *prepared_statement;
    int64_t expected_row_count;
    bool *has_failed;
};

struct db_pipeline {
    struct map prepared; /* by SQL text */
    struct arena statement_arena;
    uint32_t next_name_number;
    struct db_pending_result *pending_results;
    size_t pending_count;
    size_t pending_capacity;
    int *formats; /* parameter format codes, all 1 for binary */
    size_t format_capacity;
    size_t unflushed_bytes;   /* an estimate of what libpq has buffered */
    bool has_queued;          /* some statement has been queued since the last successful sync */
    bool is_sync_pending;     /* the Sync message is sent, and its result not yet read */
    struct error early_error; /* of a statement whose result was read before the next sync */
    struct error failure;     /* a connection error or an interrupt; not a statement error */
};

void db_pipeline_free(struct db_pipeline *pipeline)
{
    if (!pipeline)
        return;
    map_release(&pipeline->prepared);
    arena_release(&pipeline->statement_arena);
    error_clear(&pipeline->early_error);
    error_clear(&pipeline->failure);
    free(pipeline->pending_results);
    free(pipeline->formats);
    free(pipeline);
}

static void add_pending_result(struct db *db, int is_sent, struct db_pending_result pending)
{
    struct db_pipeline *pipeline = db->pipeline;

    if (!is_sent) {
        db_set_error(db, NULL, &pipeline->failure);
        return;
    }
    pipeline->pending_results =
        mem_grow(pipeline->pending_results, &pipeline->pending_capacity,
                 pipeline->pending_count + 1, sizeof *pipeline->pending_results);
    pipeline->pending_results[pipeline->pending_count++] = pending;
}

/* Returns the prepared statement for `sql`, preparing it if needed; NULL beyond MAX_PREPARED. */
static struct db_prepared_statement *prepare_statement(struct db *db, const char *sql)
{
    struct db_pipeline *pipeline = db->pipeline;
    struct db_prepared_statement *prepared = map_get(&pipeline->prepared, span_from_text(sql));

    if (!prepared && pipeline->prepared.count >= MAX_PREPARED)
        return NULL;
    if (!prepared) {
        prepared = arena_alloc(&pipeline->statement_arena, sizeof *prepared);
        prepared->exists = false;
        snprintf(prepared->name, sizeof prepared->name, "s%" PRIu32, pipeline->next_name_number++);
        *map_put(&pipeline->prepared, span_from_text(sql)) = prepared;
    }
    if (!prepared->exists)
        add_pending_result(db, PQsendPrepare(db->conn, prepared->name, sql, 0, NULL),
                           (struct db_pending_result){prepared, DB_ANY_ROW_COUNT, NULL});
    prepared->exists = true;
    return prepared;
}

static const int *get_binary_formats(struct db_pipeline *pipeline, int arg_count)
{
    size_t old_capacity = pipeline->format_capacity;

    pipeline->formats = mem_grow(pipeline->formats, &pipeline->format_capacity,
                                 (size_t)arg_count + 1, sizeof *pipeline->formats);
    for (size_t i = old_capacity; i < pipeline->format_capacity; i++)
        pipeline->formats[i] = 1;
    return pipeline->formats;
}

/* Counts `bytes` as queued, and flushes at a limit, since libpq's output buffer is unbounded. */
static void flush_if_buffer_full(struct db *db, size_t bytes)
{
    enum { MAX_UNFLUSHED_BYTES = 64 * 1024 };

    db->pipeline->unflushed_bytes += bytes;
    if (db->pipeline->unflushed_bytes < MAX_UNFLUSHED_BYTES || db->pipeline->failure.status)
        return;
    db->pipeline->unflushed_bytes = 0;
    db_flush_output(db, &db->pipeline->failure);
}

/* Returns false if nothing may be queued, because of an error that the next sync will report. */
static bool enter_pipeline_mode(struct db *db)
{
    struct db_pipeline *pipeline = db->pipeline;

    if (pipeline->failure.status)
        return false;
    pipeline->has_queued = true;
    return (PQenterPipelineMode(db->conn) || db_set_error(db, NULL, &pipeline->failure)) &&
           !pipeline->early_error.status;
}

/*
 * Prepares to send a large statement with blocking writes, because in non-blocking mode libpq moves
 * the rest of its buffer after each partial write, which takes quadratic time. It first waits for
 * all that could wait for a lock, so that the server reads the statement at once.
 */
static bool begin_blocking_send(struct db *db)
{
    struct error error = {0};

    if (db->pipeline->pending_count && !db_sync_pipeline(db, &error))
        error_move(db->pipeline->failure.status ? &db->pipeline->failure
                                                : &db->pipeline->early_error,
                   &error);
    return enter_pipeline_mode(db) &&
           (PQsetnonblocking(db->conn, 0) == 0 || db_set_error(db, NULL, &db->pipeline->failure));
}

static void end_blocking_send(struct db *db)
{
    if (PQsetnonblocking(db->conn, 1) != 0 && !db->pipeline->failure.status)
        db_set_error(db, NULL, &db->pipeline->failure);
}

void db_queue_statement(struct db *db, const struct db_statement *statement)
{
    enum { PROTOCOL_OVERHEAD_BYTES = 64, LARGE_STATEMENT_BYTES = 4 * MIB };
    size_t bytes = PROTOCOL_OVERHEAD_BYTES;

    if (!db->pipeline)
        db->pipeline = mem_alloc_zeroed(1, sizeof *db->pipeline);
    if (!enter_pipeline_mode(db))
        return;
    for (int i = 0; statement->arg_lengths && i < statement->arg_count; i++)
        bytes += statement->args[i] ? (size_t)statement->arg_lengths[i] : 0;

    bool is_large = bytes >= LARGE_STATEMENT_BYTES;
    const int *formats =
        statement->arg_lengths ? get_binary_formats(db->pipeline, statement->arg_count) : NULL;
    const struct db_prepared_statement *prepared =
        statement->is_unprepared && !is_large ? NULL : prepare_statement(db, statement->sql);

    if (is_large && !begin_blocking_send(db))
        return;

    int is_sent = prepared
                      ? PQsendQueryPrepared(db->conn, prepared->name, statement->arg_count,
                                            statement->args, statement->arg_lengths, formats, 0)
                      : PQsendQueryParams(db->conn, statement->sql, statement->arg_count, NULL,
                                          statement->args, statement->arg_lengths, formats, 0);

    add_pending_result(
        db, is_sent,
        (struct db_pending_result){NULL, statement->expected_row_count, statement->has_failed});
    if (is_large)
        end_blocking_send(db);
    flush_if_buffer_full(db, bytes);
}

void db_queue_prepared(struct db *db, const char *sql, int arg_count, const char *const *args)
{
    db_queue_statement(
        db, &(struct db_statement){sql, arg_count, args, .expected_row_count = DB_ANY_ROW_COUNT});
}

void db_queue_unprepared(struct db *db, const char *sql)
{
    db_queue_statement(db, &(struct db_statement){.sql = sql,
                                                  .expected_row_count = DB_ANY_ROW_COUNT,
                                                  .is_unprepared = true});
}

/* Stores an error or row count mismatch of `result` in `first_error`, unless it is already set. */
static void check_pipeline_result(const struct db *db, const PGresult *result,
                                  struct db_pending_result pending, struct error *first_error)
{
    ExecStatusType status = PQresultStatus(result);
    bool has_succeeded = status == PGRES_COMMAND_OK || status == PGRES_TUPLES_OK;

    if (!has_succeeded && pending.prepared_statement)
        pending.prepared_statement->exists = false;
    if (first_error->status)
        return;
    if (!has_succeeded) {
        db_set_error(db, result, first_error);
    } else if (pending.expected_row_count != DB_ANY_ROW_COUNT) {
        int64_t row_count = db_get_affected_row_count((const struct db_result *)result);

        if (row_count == pending.expected_row_count)
            return;
        error_set(first_error, STATUS_PERMANENT,
                  "%" PRId64 " rows were affected, expected %" PRId64, row_count,
                  pending.expected_row_count);
        snprintf(first_error->sqlstate, sizeof first_error->sqlstate, SQLSTATE_ROW_COUNT_MISMATCH);
    }
    if (first_error->status && pending.has_failed)
        *pending.has_failed = true;
}

/* Reads up to the Sync result. The commit of an implicit transaction can add an error result. */
static bool read_results_until_sync(struct db *db, struct error *first_error, struct error *err)
{
    PGresult *result;

    while (PQstatus(db->conn) == CONNECTION_OK) {
        if (!db_read_next_result(db, &result, err))
            return false;

        bool is_sync = PQresultStatus(result) == PGRES_PIPELINE_SYNC;
        if (result && !is_sync)
            check_pipeline_result(
                db, result, (struct db_pending_result){.expected_row_count = DB_ANY_ROW_COUNT},
                first_error);
        PQclear(result);
        if (is_sync) {
            db->pipeline->is_sync_pending = false;
            return PQexitPipelineMode(db->conn) || db_set_error(db, NULL, err);
        }
    }
    return db_set_error(db, NULL, err);
}

/* Returns false if the connection is unusable. A failed statement only sets `first_error`. */
static bool read_pipeline_results(struct db *db, PGresult **last, struct error *first_error,
                                  struct error *err)
{
    struct db_pipeline *pipeline = db->pipeline;
    PGresult *end_marker;

    if (!PQpipelineSync(db->conn))
        return db_set_error(db, NULL, err);
    pipeline->is_sync_pending = true;
    for (size_t i = 0; i < pipeline->pending_count; i++) {
        PQclear(*last);
        if (!db_read_next_result(db, last, err))
            return false;
        check_pipeline_result(db, *last, pipeline->pending_results[i], first_error);
        if (!db_read_next_result(db, &end_marker, err))
            return false;
        PQclear(end_marker);
    }
    return read_results_until_sync(db, first_error, err);
}

struct db_result *db_fetch_pipeline_result(struct db *db, struct error *err)
{
    struct db_pipeline *pipeline = db->pipeline;
    struct error first_error = {0};
    PGresult *last = NULL;

    ASSERT(pipeline);
    if (pipeline->early_error.status)
        error_move(&first_error, &pipeline->early_error);
    if (pipeline->failure.status ||
        !read_pipeline_results(db, &last, &first_error, &pipeline->failure)) {
        /*
         * A partly read pipeline cannot be resumed, so every call fails until
         * db_reset_transaction().
         */
        if (!first_error.status)
            error_move(&first_error, &pipeline->failure);
        error_set(&pipeline->failure, STATUS_RETRY, "lost the connection to the server");
    } else {
        pipeline->has_queued = false;
    }
    pipeline->pending_count = pipeline->unflushed_bytes = 0;
    if (!first_error.status)
        return (struct db_result *)last;
    PQclear(last);
    error_move(err, &first_error);
    return NULL;
}

bool db_sync_pipeline(struct db *db, struct error *err)
{
    if (!db->pipeline || !db->pipeline->has_queued)
        return true;

    struct db_result *last = db_fetch_pipeline_result(db, err);
    bool ok = last != NULL;

    db_result_free(last);
    return ok;
}

struct db_result *db_query_prepared(struct db *db, const char *sql, int arg_count,
                                    const char *const *args, struct error *err)
{
    db_queue_prepared(db, sql, arg_count, args);
    return db_fetch_pipeline_result(db, err);
}

static bool drain_pipeline(struct db *db, struct error *err)
{
    struct db_pipeline *pipeline = db->pipeline;
    struct error ignored = {0};

    ASSERT(pipeline);
    pipeline->is_sync_pending = pipeline->is_sync_pending || PQpipelineSync(db->conn);

    bool ok = pipeline->is_sync_pending ? read_results_until_sync(db, &ignored, err)
                                        : db_set_error(db, NULL, err);
    error_clear(&ignored);
    return ok;
}

static bool drain_command(struct db *db, struct error *err)
{
    PGresult *result;

    while (db_read_next_result(db, &result, err) && result) {
        bool is_copying = PQresultStatus(result) == PGRES_COPY_IN;

        PQclear(result);
        if (is_copying && PQputCopyEnd(db->conn, "aborted by pgcdc") != 1)
            return db_set_error(db, NULL, err);
    }
    return !err->status;
}

bool db_reset_transaction(struct db *db, struct error *err)
{
    struct db_pipeline *pipeline = db->pipeline;
    bool has_unread_results = pipeline && pipeline->has_queued;

    if (PQpipelineStatus(db->conn) == PQ_PIPELINE_OFF ? !drain_command(db, err)
                                                      : !drain_pipeline(db, err))
        return false;
    if (has_unread_results) {
        error_clear(&pipeline->early_error);
        error_clear(&pipeline->failure);
        pipeline->pending_count = 0;
        pipeline->has_queued = false;
    }

    /* With unread results, it is unknown which of the queued Parse messages succeeded. */
    bool must_deallocate = has_unread_results || db->deallocates_on_rollback;

    if (must_deallocate && pipeline)
        map_clear(&pipeline->prepared);
    db->deallocates_on_rollback = false;
    return (PQtransactionStatus(db->conn) == PQTRANS_IDLE ||
            db_execute(db, "ROLLBACK", DB_NO_ARGS, err)) &&
           (!must_deallocate || db_execute(db, "DEALLOCATE ALL", DB_NO_ARGS, err));
}

void db_deallocate_on_rollback(struct db *db)
{
    db->deallocates_on_rollback = true;
}
