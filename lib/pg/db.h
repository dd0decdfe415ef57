/*
 * Connections, queries and pipelined statements. Only lib/pg includes libpq.
 *
 * Every connection pins the settings that change how values print, and has an empty search_path,
 * UTF-8, and no timeouts. Every call waits in wait_poll(), so a signal cancels it.
 * A connection has a dedicated backend: a pooler that is not in session mode is rejected.
 */
#ifndef PGCDC_PG_DB_H
#define PGCDC_PG_DB_H

#include "base/arena.h"
#include "base/cli.h"

/* The connection options, borrowed from the command line. libpq supplies those that are NULL. */
struct db_address {
    const char *dbname; /* a name, a connection string or a URI */
    const char *host;
    const char *port;
    const char *user;
    const char *password_command; /* a shell command that prints the password; or NULL */
    bool never_prompt;
    bool force_prompt;
    bool requires_primary; /* makes "primary" the default of target_session_attrs */
    int timeout_s;         /* for connecting; 0 for the default */
};

#define DB_OPTIONS(address, dbname_help)                                                       \
    OPT_GROUP("Connection options"),                                                           \
        OPT_TEXT('d', "dbname", "DBNAME", &(address)->dbname, dbname_help),                    \
        OPT_TEXT('h', "host", "HOST", &(address)->host, "server host or socket directory"),    \
        OPT_TEXT('p', "port", "PORT", &(address)->port, "server port"),                        \
        OPT_TEXT('U', "username", "NAME", &(address)->user, "connect as this role"),           \
        OPT_FLAG('w', "no-password", &(address)->never_prompt, "never prompt for a password"), \
        OPT_FLAG('W', "password", &(address)->force_prompt, "prompt for a password"),          \
        OPT_TEXT(0, "password-command", "COMMAND", &(address)->password_command,               \
                 "run this for the password of each connection")

/* For a program that also connects to a target. */
#define DB_TARGET_PASSWORD_OPTION(address)                                          \
    OPT_TEXT(0, "target-password-command", "COMMAND", &(address)->password_command, \
             "run this for the password of each connection to the target")

enum db_kind { DB_ORDINARY, DB_REPLICATION };

struct db;
struct db_result;

/*
 * Opens a connection. Returns NULL on failure, with STATUS_RETRY unless the options are invalid or
 * the login is rejected. A password from the prompt is reused for later connections to `address`.
 */
struct db *db_connect(const struct db_address *address, enum db_kind kind, struct error *err);
/* Opens another connection to the server of `db`, even if its address lists several hosts. */
struct db *db_connect_same_server(const struct db *db, enum db_kind kind, struct error *err);
/* Closes the connection and frees `db`, which may be NULL. */
void db_close(struct db *db);
/* Returns HOST:PORT/DBNAME as libpq resolves `address`, without connecting. The caller frees it. */
char *db_describe_address(const struct db_address *address);

/* Returns server_version_num. */
int db_get_server_version(const struct db *db);
/* Returns a setting from ParameterStatus, such as server_encoding, or NULL. Borrowed from `db`. */
const char *db_get_parameter(const struct db *db, const char *name);
/* Returns the connection's file descriptor, or -1 if it is closed. */
int db_get_socket(const struct db *db);
/* Returns the PID of the server's backend, also behind a pooler. */
int db_get_backend_pid(const struct db *db);
/* Returns true behind a pooler, which may give the backend to another client after a kill -9. */
bool db_is_pooled(const struct db *db);
/* Returns true if the server is a hot standby. */
bool db_is_standby(const struct db *db);
/* Consumes pending input without blocking. Returns false if the connection is broken. */
bool db_is_alive(struct db *db);
/* Returns true if the server rejects new connections, as it does during a shutdown. */
bool db_is_server_rejecting_connections(const struct db *db);

/*
 * Makes a SQL_ASCII database send its text without validation, because the server would fail on an
 * invalid byte without naming the row. Does nothing for a database in another encoding.
 */
bool db_disable_text_validation(struct db *db, struct error *err);

/*
 * Makes later waits on `db` fail, and terminate its backend, if the connection stalls without being
 * closed. `db` must be an ordinary connection to an address that leads to one server.
 */
bool db_enable_watchdog(struct db *db, struct error *err);

typedef void db_notice_fn(void *context, const char *sqlstate, const char *message);
/* Passes each NOTICE and WARNING to `handler`. Without a handler, warnings go to stderr. */
void db_set_notice_handler(struct db *db, db_notice_fn *handler, void *context);

/*
 * Waits for a NOTIFY on a channel that `db` has run LISTEN for. Sets *payload, which the caller
 * frees, or sets it to NULL if none arrives within `timeout_ms`.
 */
bool db_wait_for_notification(struct db *db, int64_t timeout_ms, char **payload, struct error *err);

/* Expands text parameters to the `arg_count` and `args` of db_query(). NULL is SQL's NULL. */
#define DB_ARGS(...) \
    (int)COUNT_OF(((const char *const[]){__VA_ARGS__})), ((const char *const[]){__VA_ARGS__})
#define DB_NO_ARGS 0, NULL

/*
 * Runs `sql` and returns its result, which the caller frees. Without parameters, `sql` may be a
 * replication command, or several statements of which the last gives the result. On failure returns
 * NULL, with the server's message and SQLSTATE in `err`: STATUS_RETRY if the error is transient,
 * else STATUS_PERMANENT.
 */
struct db_result *db_query(struct db *db, const char *sql, int arg_count, const char *const *args,
                           struct error *err);
/* Calls db_query(), and fails unless the result has exactly one row. */
struct db_result *db_query_row(struct db *db, const char *sql, int arg_count,
                               const char *const *args, struct error *err);
/* Calls db_query(), and discards the result. */
bool db_execute(struct db *db, const char *sql, int arg_count, const char *const *args,
                struct error *err);
/* Runs ROLLBACK and ignores its failure, so that the caller can report the original error. */
void db_rollback_after_error(struct db *db);

/* Frees `result`, which may be NULL. */
void db_result_free(struct db_result *result);
/* Returns the number of rows in `result`. */
int db_get_row_count(const struct db_result *result);
/* Returns the number of columns in `result`. */
int db_get_column_count(const struct db_result *result);
/* Returns the number of rows that an INSERT, UPDATE, DELETE or COPY affected. */
int64_t db_get_affected_row_count(const struct db_result *result);
/* Returns a field's text, borrowed from `result`, or NULL for SQL's NULL. */
const char *db_get_text(const struct db_result *result, int row, int column);
/* Returns an integer field, or 0 for SQL's NULL. */
int64_t db_get_int(const struct db_result *result, int row, int column);
/* Returns an oid or xid field, or 0 for SQL's NULL. */
uint32_t db_get_oid(const struct db_result *result, int row, int column);
/* Returns a pg_lsn field, or LSN_NONE for SQL's NULL. */
lsn_t db_get_lsn(const struct db_result *result, int row, int column);
/* Returns a boolean field, or false for SQL's NULL. */
bool db_get_bool(const struct db_result *result, int row, int column);
/*
 * Returns the elements of a one-dimensional array field as text, allocated in `arena`. A null
 * element is NULL. A null array has no elements, and its `items` is NULL.
 */
struct text_list db_get_array(const struct db_result *result, int row, int column,
                              struct arena *arena);

/* Adds `text` as an SQL string literal, for statements that accept no parameters. */
void db_add_literal(struct buf *sql, const char *text);

struct db_oid_text {
    char text[sizeof "4294967295"];
};

/*
 * Formats `oid` as a query parameter. db_format_oid(x).text lasts until the end of the statement.
 */
struct db_oid_text db_format_oid(uint32_t oid);
/* Returns `oids` as the text of an SQL array, which the caller frees. */
char *db_format_oid_array(const uint32_t *oids, size_t count);

/*
 * Pipeline mode: queued statements are sent without waiting for their results.
 *
 * Queueing reports no error. db_sync_pipeline() returns the first one, and the server skips the
 * statements that were queued after it. db_query() syncs the pipeline before it sends. So
 * does a statement with megabytes of arguments, which therefore belongs in an explicit transaction.
 */

enum { DB_ANY_ROW_COUNT = -1 };
/* The SQLSTATE for a statement that did not affect expected_row_count rows. No server sends it. */
#define SQLSTATE_ROW_COUNT_MISMATCH "21C01"

/* A statement to queue. Its pointers are borrowed for that call, except `has_failed`. */
struct db_statement {
    const char *sql;
    int arg_count;
    const char *const *args;
    const int *arg_lengths;     /* for binary arguments; NULL for text arguments */
    int64_t expected_row_count; /* the rows that it must affect, or DB_ANY_ROW_COUNT */
    bool is_unprepared;         /* it runs only once, so it is not worth preparing */
    bool *has_failed; /* optional: the next db_sync_pipeline() sets it if this statement fails */
};

/* Queues `statement`, and prepares it at its first use unless is_unprepared is set. */
void db_queue_statement(struct db *db, const struct db_statement *statement);
/* Queues a statement with text arguments, and prepares it at its first use. */
void db_queue_prepared(struct db *db, const char *sql, int arg_count, const char *const *args);
/* Queues a statement without arguments, and does not prepare it. */
void db_queue_unprepared(struct db *db, const char *sql);

/* Waits for the results of all queued statements, and reports the first error. */
bool db_sync_pipeline(struct db *db, struct error *err);
/* Syncs the pipeline, and returns the last statement's result, which the caller frees; or NULL. */
struct db_result *db_fetch_pipeline_result(struct db *db, struct error *err);
/*
 * Makes the next db_reset_transaction() discard the prepared statements. Call it when the
 * transaction creates a type, since a statement keeps the oids of its parameters' types.
 */
void db_deallocate_on_rollback(struct db *db);
/* Calls db_queue_prepared(), then db_fetch_pipeline_result(). */
struct db_result *db_query_prepared(struct db *db, const char *sql, int arg_count,
                                    const char *const *args, struct error *err);

/* Rolls back the transaction, even if statements are queued, running or interrupted by a signal. */
bool db_reset_transaction(struct db *db, struct error *err);

#endif
