/* Reads the feeds' positions without creating or changing the file, its WAL or its WAL index. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "apply/feed_position.h"
#include "target/sqlite/database.h"
#include "target/sqlite/sqlite.h"

enum { READ_BUSY_TIMEOUT_MS = 2000 };

/* Even a read-only connection would create a missing WAL, unless the file counts as immutable. */
static bool read_feeds(const char *path, bool has_wal, struct query_rows *rows, struct error *err)
{
    struct database db = {.path = path, .fd = -1};
    struct query_rows tables = {0};
    struct buf uri = {0};

    buf_add_text(&uri, "file:");
    for (const char *c = path; *c; c++)
        buf_printf(&uri, strchr("%?#", *c) ? "%%%02X" : "%c", *c);
    buf_add_text(&uri, has_wal ? "?readonly_shm=1" : "?immutable=1");

    bool ok =
        sqlite3_open_v2(buf_get_text(&uri), &db.handle, SQLITE_OPEN_READONLY | SQLITE_OPEN_URI,
                        NULL) == SQLITE_OK &&
        sqlite3_busy_timeout(db.handle, READ_BUSY_TIMEOUT_MS) == SQLITE_OK &&
        database_query(&db, "SELECT 1 FROM sqlite_schema WHERE name = 'pgcdc_feeds'", NULL, &tables,
                       err) &&
        (!tables.row_count ||
         database_query(&db, "SELECT id, state, heartbeat_ms FROM pgcdc_feeds", NULL, rows, err));

    if (!ok)
        error_set(err, err->status ? err->status : STATUS_LOCAL, "could not read file \"%s\": %s",
                  path, sqlite3_errmsg(db.handle));
    query_rows_release(&tables);
    database_close(&db);
    buf_release(&uri);
    return ok;
}

/* Calls read_feeds(), and again if a writer has opened or closed the file meanwhile. */
static bool read_feeds_with_retry(const char *path, struct query_rows *rows, struct error *err)
{
    char *wal_path = mem_format("%s-wal", path);
    bool has_wal, ok;

    do {
        query_rows_release(rows);
        error_clear(err);
        has_wal = access(wal_path, F_OK) == 0;
        ok = read_feeds(path, has_wal, rows, err);
    } while (has_wal != (access(wal_path, F_OK) == 0));
    free(wal_path);
    return ok;
}

bool sqlite_show_positions(const struct sqlite_options *options, struct error *err)
{
    char *path = realpath(options->path, NULL);
    struct query_rows rows = {0};

    if (!path)
        return error_set(err, STATUS_PERMANENT, "could not open file \"%s\": %s", options->path,
                         strerror(errno));

    bool ok = read_feeds_with_retry(path, &rows, err);

    for (size_t i = 0; ok && i < rows.row_count; i++)
        ok = feed_position_print(span_from_text(query_rows_get_text(&rows, i, 0)),
                                 span_from_text(query_rows_get_text(&rows, i, 1)),
                                 query_rows_get_int(&rows, i, 2), err);
    query_rows_release(&rows);
    free(path);
    return ok;
}
