/* The open SQLite file: statements, transactions, and the classification of errors. */
#ifndef PGCDC_TARGET_SQLITE_DATABASE_H
#define PGCDC_TARGET_SQLITE_DATABASE_H

#include <sqlite3.h>

#include "base/error.h"
#include "base/map.h"

struct database {
    sqlite3 *handle;
    const char *path;
    int fd;            /* for the file lock; -1 if it is not open */
    struct map cached; /* prepared statements by their SQL */
    int64_t busy_since;
};

/* The rows of a query, as text. A zeroed struct is empty. */
struct query_rows {
    char **cells;
    size_t cell_capacity;
    size_t row_count;
    size_t column_count;
};

/* Makes a parameter list of strings or NULLs. Columns of numeric affinity read them as numbers. */
#define SQL_ARGS(...)     \
    (const char *const[]) \
    {                     \
        __VA_ARGS__       \
    }

/* An SQL function that fails its statement, with its one argument as the message. */
#define SQL_RAISE_ERROR "pgcdc_raise_error"

/* Opens the file, and creates it if it is missing. Close `db` also after a failure. */
bool database_open(struct database *db, const char *path, bool fires_triggers, struct error *err);
void database_close(struct database *db);

/* Sets `err` from SQLite's last error. Returns false. */
bool database_fail(const struct database *db, struct error *err);
/* Runs statements that have no parameters. */
bool database_exec(struct database *db, const char *sql, struct error *err);
/* Runs the statements in `sql`, and releases that buffer. */
bool database_exec_built(struct database *db, struct buf *sql, struct error *err);
/* Runs the constant statement `sql`, and fills `rows`, which the caller releases in either case. */
bool database_query(struct database *db, const char *sql, const char *const *args,
                    struct query_rows *rows, struct error *err);
/* Runs the constant statement `sql`, and discards its rows. */
bool database_run(struct database *db, const char *sql, const char *const *args, struct error *err);
/* Prepares and releases `sql`. Returns a statement that the caller finalizes, or NULL. */
sqlite3_stmt *database_prepare(struct database *db, struct buf *sql, struct error *err);

/* Returns a cell's text; NULL for SQL NULL, or if `row` is beyond the last row. */
const char *query_rows_get_text(const struct query_rows *rows, size_t row, size_t column);
/* Returns a cell as an integer; 0 where query_rows_get_text() returns NULL. */
int64_t query_rows_get_int(const struct query_rows *rows, size_t row, size_t column);
void query_rows_release(struct query_rows *rows);

/* Starts a write transaction, after waiting for other writers. */
bool database_begin(struct database *db, struct error *err);
/* Commits without waiting for the disk. */
bool database_commit(struct database *db, struct error *err);
void database_rollback(struct database *db);
/* Makes all earlier commits durable. */
bool database_sync(struct database *db, struct error *err);

#endif
