#include "target/sqlite/database.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/file_lock.h"
#include "base/units.h"
#include "base/wait.h"

enum {
    BUSY_TIMEOUT_MS = 60000,
    BUSY_POLL_MS = 5,
    OLDEST_VERSION = 3035000,
    STEPS_PER_SIGNAL_CHECK = 1000000
};

static const char SETTINGS[] = "PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = OFF;"
                               "PRAGMA cache_size = -32768; PRAGMA wal_autocheckpoint = 16384;"
                               "PRAGMA journal_size_limit = 134217728";

bool database_fail(const struct database *db, struct error *err)
{
    const char *message = sqlite3_errmsg(db->handle);
    int cause = sqlite3_system_errno(db->handle);
    int code = sqlite3_errcode(db->handle) & 0xFF;
    bool is_local = code == SQLITE_CANTOPEN || code == SQLITE_READONLY || code == SQLITE_PERM;
    bool is_transient = code == SQLITE_BUSY || code == SQLITE_LOCKED || code == SQLITE_PROTOCOL ||
                        code == SQLITE_FULL || code == SQLITE_IOERR || code == SQLITE_NOMEM;

    if (!signals_check(err))
        return false;
    if (!is_local && !is_transient && code != SQLITE_NOTADB && code != SQLITE_CORRUPT)
        return error_set(err, STATUS_PERMANENT, "%s", message);
    error_set(err,
              is_local       ? STATUS_LOCAL
              : is_transient ? STATUS_RETRY
                             : STATUS_PERMANENT,
              "could not write file \"%s\": %s", db->path, message);
    if (cause && (code == SQLITE_IOERR || code == SQLITE_CANTOPEN))
        error_detail(err, "%s.", strerror(cause));
    if (code == SQLITE_BUSY)
        error_hint(err, "Another program keeps a transaction open.");
    return false;
}

static int wait_if_busy(void *context, int retry_count)
{
    struct database *db = context;
    struct error stopped = {0};

    if (!retry_count)
        db->busy_since = clock_get_monotonic_ms();

    bool again = clock_get_monotonic_ms() - db->busy_since < BUSY_TIMEOUT_MS &&
                 wait_sleep(BUSY_POLL_MS, &stopped);
    error_clear(&stopped);
    return again;
}

static int is_stop_requested_callback(void *context)
{
    (void)context;
    return signals_is_stop_requested();
}

static void raise_error(sqlite3_context *context, int argument_count, sqlite3_value **arguments)
{
    (void)argument_count;
    sqlite3_result_error(context, (const char *)sqlite3_value_text(arguments[0]), -1);
}

bool database_exec(struct database *db, const char *sql, struct error *err)
{
    return sqlite3_exec(db->handle, sql, NULL, NULL, NULL) == SQLITE_OK || database_fail(db, err);
}

bool database_exec_built(struct database *db, struct buf *sql, struct error *err)
{
    bool ok = database_exec(db, buf_get_text(sql), err);

    buf_release(sql);
    return ok;
}

sqlite3_stmt *database_prepare(struct database *db, struct buf *sql, struct error *err)
{
    sqlite3_stmt *statement = NULL;

    if (sqlite3_prepare_v3(db->handle, buf_get_text(sql), -1, SQLITE_PREPARE_PERSISTENT, &statement,
                           NULL) != SQLITE_OK)
        database_fail(db, err);
    buf_release(sql);
    return statement;
}

static void append_row(struct query_rows *rows, sqlite3_stmt *statement)
{
    size_t first_cell = rows->row_count++ * rows->column_count;

    rows->cells = mem_grow(rows->cells, &rows->cell_capacity, first_cell + rows->column_count,
                           sizeof(char *));
    for (size_t i = 0; i < rows->column_count; i++)
        rows->cells[first_cell + i] =
            mem_copy_text((const char *)sqlite3_column_text(statement, (int)i));
}

const char *query_rows_get_text(const struct query_rows *rows, size_t row, size_t column)
{
    return row < rows->row_count ? rows->cells[row * rows->column_count + column] : NULL;
}

int64_t query_rows_get_int(const struct query_rows *rows, size_t row, size_t column)
{
    const char *text = query_rows_get_text(rows, row, column);
    int64_t number;

    return text && parse_i64(span_from_text(text), &number) ? number : 0;
}

void query_rows_release(struct query_rows *rows)
{
    for (size_t i = 0; i < rows->row_count * rows->column_count; i++)
        free(rows->cells[i]);
    free(rows->cells);
    *rows = (struct query_rows){0};
}

bool database_query(struct database *db, const char *sql, const char *const *args,
                    struct query_rows *rows, struct error *err)
{
    sqlite3_stmt **cached = (sqlite3_stmt **)map_put(&db->cached, span_from_text(sql));

    *rows = (struct query_rows){0};
    if (!*cached && sqlite3_prepare_v2(db->handle, sql, -1, cached, NULL) != SQLITE_OK)
        return database_fail(db, err);

    sqlite3_stmt *statement = *cached;
    int code = SQLITE_OK;

    rows->column_count = (size_t)sqlite3_column_count(statement);
    for (int i = 0; args && code == SQLITE_OK && i < sqlite3_bind_parameter_count(statement); i++)
        code = sqlite3_bind_text(statement, i + 1, args[i], -1, SQLITE_STATIC);
    if (code == SQLITE_OK)
        while ((code = sqlite3_step(statement)) == SQLITE_ROW)
            append_row(rows, statement);

    bool ok = code == SQLITE_DONE || database_fail(db, err);
    sqlite3_reset(statement);
    return ok;
}

bool database_run(struct database *db, const char *sql, const char *const *args, struct error *err)
{
    struct query_rows rows;
    bool ok = database_query(db, sql, args, &rows, err);

    query_rows_release(&rows);
    return ok;
}

/*
 * In WAL mode, readers and the writer do not block each other. Entering it needs an exclusive
 * lock. A busy handler would wait for that with a PENDING lock, which blocks every new reader, so
 * the whole statement is retried instead.
 */
static bool enter_wal_mode(struct database *db, struct error *err)
{
    struct query_rows rows;
    bool ok;

    for (int retry_count = 0;; retry_count++) {
        ok = database_query(db, "PRAGMA journal_mode = WAL", NULL, &rows, err);
        if (ok || (sqlite3_errcode(db->handle) & 0xFF) != SQLITE_BUSY ||
            !wait_if_busy(db, retry_count))
            break;
        query_rows_release(&rows);
        error_clear(err);
    }

    const char *mode = query_rows_get_text(&rows, 0, 0);
    ok = signals_check(err) && ok &&
         ((mode && strcmp(mode, "wal") == 0) ||
          error_set(err, STATUS_LOCAL, "cannot put file \"%s\" into WAL mode", db->path));
    query_rows_release(&rows);
    return ok;
}

bool database_open(struct database *db, const char *path, bool fires_triggers, struct error *err)
{
    struct stat file;

    /* SQLite would create the file readable by all users. Its WAL gets the mode of this file. */
    *db = (struct database){.path = path,
                            .fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, FILE_PRIVATE)};
    if (db->fd < 0 || fstat(db->fd, &file) != 0)
        return error_errno(err, "could not open file \"%s\"", path);
    if (!S_ISREG(file.st_mode))
        return error_set(err, STATUS_LOCAL, "cannot use \"%s\": not a regular file", path);
    if (sqlite3_libversion_number() < OLDEST_VERSION)
        return error_set(err, STATUS_LOCAL, "cannot use SQLite %s: pgcdc needs 3.35 or later",
                         sqlite3_libversion());

    /* The directory prefix keeps SQLite from parsing the name as a URI. */
    char *name = mem_format("%s%s", *path == '/' ? "" : "./", path);
    sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);

    int code =
        sqlite3_open_v2(name, &db->handle, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL);
    free(name);
    if (code != SQLITE_OK)
        return database_fail(db, err);
    sqlite3_extended_result_codes(db->handle, 1);
    sqlite3_create_function(db->handle, SQL_RAISE_ERROR, 1, SQLITE_UTF8 | SQLITE_DIRECTONLY, NULL,
                            raise_error, NULL, NULL);
    sqlite3_progress_handler(db->handle, STEPS_PER_SIGNAL_CHECK, is_stop_requested_callback, NULL);
    sqlite3_db_config(db->handle, SQLITE_DBCONFIG_ENABLE_TRIGGER, fires_triggers, NULL);
    /* Without this, SQLite reads the quoted name of a missing column as a string literal. */
    sqlite3_db_config(db->handle, SQLITE_DBCONFIG_DQS_DML, 0, NULL);
    /* Two processes that enter WAL mode at once would fail without waiting, hence the lock. */
    bool ok = file_lock_acquire(db->fd, path, err) && enter_wal_mode(db, err);
    sqlite3_busy_handler(db->handle, wait_if_busy, db);
    ok = ok && database_exec(db, SETTINGS, err);
    file_lock_release(db->fd);
    return ok;
}

void database_close(struct database *db)
{
    for (sqlite3_stmt *statement; db->handle && (statement = sqlite3_next_stmt(db->handle, NULL));)
        sqlite3_finalize(statement);
    sqlite3_close(db->handle);
    /* The descriptor is closed last: closing any descriptor of a file releases the POSIX locks of
     * SQLite. */
    if (db->fd >= 0)
        close(db->fd);
    map_release(&db->cached);
}

bool database_begin(struct database *db, struct error *err)
{
    return file_lock_acquire(db->fd, db->path, err) &&
           database_run(db, "BEGIN IMMEDIATE", NULL, err);
}

bool database_commit(struct database *db, struct error *err)
{
    if (!database_run(db, "COMMIT", NULL, err))
        return false;
    file_lock_release(db->fd);
    return true;
}

void database_rollback(struct database *db)
{
    /* After some failures SQLite has rolled back already. */
    if (!sqlite3_get_autocommit(db->handle))
        sqlite3_exec(db->handle, "ROLLBACK", NULL, NULL, NULL);
    file_lock_release(db->fd);
}

bool database_sync(struct database *db, struct error *err)
{
    sqlite3_file *wal = NULL;
    int has_moved = 0;

    sqlite3_file_control(db->handle, "main", SQLITE_FCNTL_HAS_MOVED, &has_moved);
    if (has_moved)
        return error_set(err, STATUS_RETRY, "file \"%s\" was removed or replaced", db->path);
    sqlite3_file_control(db->handle, "main", SQLITE_FCNTL_JOURNAL_POINTER, &wal);
    if (wal && wal->pMethods && wal->pMethods->xSync(wal, SQLITE_SYNC_NORMAL) == SQLITE_OK)
        return true;
    return error_set(err, STATUS_RETRY, "could not sync the WAL of file \"%s\": %s", db->path,
                     strerror(errno));
}
