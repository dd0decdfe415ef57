/* Opens connections: resolves their options, rejects shared backends, and pins their settings. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "base/units.h"
#include "base/wait.h"
#include "pg/client_environment.h"
#include "pg/internal.h"
#include "pg/password_command.h"

enum { MIN_SERVER_VERSION = 140000, MAX_KEYWORDS = 128, DEFAULT_TIMEOUT_S = 10 };

/* The pinned settings. As connection options, PGTZ and PGDATESTYLE would override them. */
static const char SQL_PIN_SETTINGS[] =
    "SET search_path = ''; SET DateStyle = 'ISO, YMD'; SET TimeZone = UTC;"
    "SET IntervalStyle = postgres; SET extra_float_digits = 3; SET bytea_output = hex;"
    "SET lc_monetary = 'C'; SET quote_all_identifiers = off; SET array_nulls = on;"
    "SET xmloption = content; SET standard_conforming_strings = on; SET row_security = off;"
    "SET client_min_messages = warning; SET jit = off;"
    "SET default_transaction_isolation = 'read committed'; SET statement_timeout = 0;"
    "SET lock_timeout = 0; SET idle_in_transaction_session_timeout = 0;"
    "SET idle_session_timeout = 0;";

/* Defaults for the options that no connection string, service file or environment variable sets. */
static const struct {
    const char *name;
    const char *value;
} DEFAULT_OPTIONS[] = {
    /* The kernel's default takes two hours to notice a server that vanished. */
    {"keepalives_idle", "30"},
    {"keepalives_interval", "10"},
    {"keepalives_count", "3"},
    /* This covers unacknowledged data, which suspends keepalives. It is long, since it also limits
       the time that the TCP window may be full. */
    {"tcp_user_timeout", "300000"},
};

struct conninfo_keywords {
    const char *names[MAX_KEYWORDS];
    const char *values[MAX_KEYWORDS];
    size_t count;
};

/* The password from the last prompt, which is kept so that a reconnect does not prompt again. */
static struct {
    const struct db_address *address;
    char *password;
} prompted;

static void add_keyword(struct conninfo_keywords *keywords, const char *name, const char *value)
{
    if (value && keywords->count + 1 < MAX_KEYWORDS) {
        keywords->names[keywords->count] = name;
        keywords->values[keywords->count++] = value;
    }
}

static void handle_notice(void *context, const PGresult *notice)
{
    struct db *db = context;
    const char *sqlstate = PQresultErrorField(notice, PG_DIAG_SQLSTATE);
    char *message =
        db_convert_server_message(db, PQresultErrorField(notice, PG_DIAG_MESSAGE_PRIMARY));

    if (!message)
        return;
    if (db->notice_handler)
        db->notice_handler(db->notice_context, sqlstate ? sqlstate : "", message);
    else
        log_warning("the server says: %s", message);
    free(message);
}

static bool check_login(struct db *db, struct error *err)
{
    if (PQstatus(db->conn) != CONNECTION_OK)
        return db_set_connect_error(db, err);
    if (db_get_server_version(db) < MIN_SERVER_VERSION)
        return error_set(err, STATUS_PERMANENT, "cannot use PostgreSQL %s: pgcdc needs 14 or later",
                         db_get_parameter(db, "server_version"));
    PQsetNoticeReceiver(db->conn, handle_notice, db);
    return PQsetnonblocking(db->conn, 1) == 0 || db_set_error(db, NULL, err);
}

static bool pin_settings(struct db *db, struct error *err)
{
    char *sql =
        mem_format("%s%s", SQL_PIN_SETTINGS,
                   db_get_server_version(db) >= 170000 ? "SET transaction_timeout = 0" : "");
    bool ok = db_execute(db, sql, DB_NO_ARGS, err);
    free(sql);
    return ok;
}

/* Takes over `conn`, and checks its login. Returns NULL for a NULL `conn`, whose `err` is set. */
static struct db *wrap_connection(PGconn *conn, const char *password_command, struct error *err)
{
    if (!conn)
        return NULL;

    struct db *db = mem_alloc_zeroed(1, sizeof *db);

    db->conn = conn;
    db->password_command = password_command;
    if (check_login(db, err))
        return db;
    db_close(db);
    return NULL;
}

/*
 * Validates `dbname` first, since libpq's error message would quote it, and with it any password.
 */
static bool check_conninfo_syntax(const char *dbname, struct error *err)
{
    if (!dbname || (!strchr(dbname, '=') && !strstr(dbname, "://")))
        return true;

    PQconninfoOption *options = PQconninfoParse(dbname, NULL);
    if (options) {
        PQconninfoFree(options);
        return true;
    }
    error_set(err, STATUS_LOCAL, "invalid connection string");
    return error_hint(err, "Give a database name, \"host=HOST dbname=NAME\", or "
                           "postgresql://USER@HOST/NAME with special characters percent-encoded.");
}

static void prompt_for_password(const struct db_address *address)
{
    free(prompted.password);
    prompted.password = mem_copy_text(getpass("Password: "));
    prompted.address = address;
}

static void add_address_keywords(struct conninfo_keywords *keywords,
                                 const struct db_address *address)
{
    add_keyword(keywords, "host", address->host);
    add_keyword(keywords, "port", address->port);
    add_keyword(keywords, "user", address->user);
    add_keyword(keywords, "dbname", address->dbname);
}

static PQconninfoOption *read_conninfo_options(PGconn *conn)
{
    PQconninfoOption *options = PQconninfo(conn);

    if (!options)
        mem_exit_out_of_memory();
    return options;
}

/* Returns NULL for an option that is unset or empty. */
static const char *get_conninfo_option(const PQconninfoOption *options, const char *name)
{
    for (const PQconninfoOption *option = options; option->keyword; option++)
        if (strcmp(option->keyword, name) == 0)
            return option->val && *option->val ? option->val : NULL;
    return NULL;
}

/* Returns the connect_timeout of `options`, or 0 if there is none. */
static long get_connect_timeout_s(const PQconninfoOption *options)
{
    const char *text = get_conninfo_option(options, "connect_timeout");
    long timeout_s = text ? strtol(text, NULL, 10) : 0;

    return timeout_s > 0 ? timeout_s : 0;
}

/*
 * Returns the options that libpq takes from `keywords`, a service file and the environment. libpq
 * merges them only to connect; the invalid sslmode stops it before it opens a socket, and the
 * password keeps it from reading the password file.
 */
static PQconninfoOption *resolve_keywords(struct conninfo_keywords keywords, bool expand_dbname)
{
    add_keyword(&keywords, "sslmode", "invalid");
    add_keyword(&keywords, "password", "unused");

    PGconn *conn = PQconnectStartParams(keywords.names, keywords.values, expand_dbname);
    PQconninfoOption *options = read_conninfo_options(conn);

    PQfinish(conn);
    return options;
}

static PQconninfoOption *resolve_options(const struct db_address *address)
{
    struct conninfo_keywords keywords = {0};

    add_address_keywords(&keywords, address);
    return resolve_keywords(keywords, true);
}

static const char *get_host_option(const PQconninfoOption *options)
{
    return get_conninfo_option(options, get_conninfo_option(options, "host") ? "host" : "hostaddr");
}

/* Returns the password from `command` for a connection with `keywords`; or NULL. */
static char *run_password_command(const char *command, const struct conninfo_keywords *keywords,
                                  bool expand_dbname, struct error *err)
{
    PQconninfoOption *options = resolve_keywords(*keywords, expand_dbname);
    struct password_request request = {
        .host = get_host_option(options),
        .port = get_conninfo_option(options, "port"),
        .user = get_conninfo_option(options, "user"),
        .dbname = get_conninfo_option(options, "dbname"),
        .timeout_ms = 1000 * (int64_t)get_connect_timeout_s(options),
    };
    char *password = password_command_run(command, &request, err);

    PQconninfoFree(options);
    return password;
}

/* Makes a connection attempt. Returns NULL only if `password_command`, which may be NULL, fails. */
static PGconn *open_connection(struct conninfo_keywords keywords, enum db_kind kind,
                               bool expand_dbname, const char *password_command, struct error *err)
{
    char *password = NULL;

    if (password_command &&
        !(password = run_password_command(password_command, &keywords, expand_dbname, err)))
        return NULL;
    add_keyword(&keywords, "password", password);
    add_keyword(&keywords, "replication", kind == DB_REPLICATION ? "database" : NULL);
    add_keyword(&keywords, "client_encoding", "UTF8");

    PGconn *conn = PQconnectdbParams(keywords.names, keywords.values, expand_dbname);
    if (!conn)
        mem_exit_out_of_memory();
    free(password);
    return conn;
}

char *db_describe_address(const struct db_address *address)
{
    PQconninfoOption *options = resolve_options(address);
    const char *host = get_host_option(options);
    const char *port = get_conninfo_option(options, "port");
    const char *dbname = get_conninfo_option(options, "dbname");
    /* libpq treats a mistyped URI as a database name, password included, so cut it at the colon. */
    char *text = mem_format("%s:%s/%.*s", host ? host : "", port ? port : "",
                            dbname ? (int)strcspn(dbname, ":") : 0, dbname ? dbname : "");

    PQconninfoFree(options);
    return text;
}

/* Returns the keywords for `address`. They borrow `timeout`, pgcdc's own connect_timeout. */
static struct conninfo_keywords build_keywords(const struct db_address *address,
                                               const char *timeout)
{
    PQconninfoOption *configured = resolve_options(address);
    const char *session_attrs = get_conninfo_option(configured, "target_session_attrs");
    long configured_timeout_s = get_connect_timeout_s(configured);
    struct conninfo_keywords keywords = {0};

    /* address->timeout_s is a deadline of the caller, which a longer timeout would miss. */
    if (!get_conninfo_option(configured, "connect_timeout") ||
        (address->timeout_s &&
         (!configured_timeout_s || configured_timeout_s > address->timeout_s)))
        add_keyword(&keywords, "connect_timeout", timeout);
    for (size_t i = 0; i < COUNT_OF(DEFAULT_OPTIONS); i++)
        if (!get_conninfo_option(configured, DEFAULT_OPTIONS[i].name))
            add_keyword(&keywords, DEFAULT_OPTIONS[i].name, DEFAULT_OPTIONS[i].value);
    add_keyword(&keywords, "fallback_application_name", program_invocation_short_name);
    if (address->requires_primary && (!session_attrs || strcmp(session_attrs, "any") == 0))
        add_keyword(&keywords, "target_session_attrs", "primary");
    add_address_keywords(&keywords, address);
    /*
     * Set `replication` only to override it: PgBouncer before 1.23 rejects it, whatever its value.
     */
    if (get_conninfo_option(configured, "replication"))
        add_keyword(&keywords, "replication", "false");
    PQconninfoFree(configured);
    return keywords;
}

/* Adds the options that connect to the server of `db`. They borrow from the returned array. */
static PQconninfoOption *add_same_server_keywords(const struct db *db,
                                                  struct conninfo_keywords *keywords)
{
    PQconninfoOption *options = read_conninfo_options(db->conn);

    /* The password from a command may have expired, and a ping with it would be a failed login. */
    for (const PQconninfoOption *option = options; option->keyword; option++)
        if (strcmp(option->keyword, "hostaddr") != 0 &&
            !(db->password_command && strcmp(option->keyword, "password") == 0))
            add_keyword(keywords, option->keyword, option->val);
    add_keyword(keywords, "host", PQhost(db->conn));
    add_keyword(keywords, "hostaddr", PQhostaddr(db->conn));
    add_keyword(keywords, "port", PQport(db->conn));
    if (get_conninfo_option(options, "replication"))
        add_keyword(keywords, "replication", "false");
    return options;
}

static PGconn *open_same_server_connection(const struct db *db, enum db_kind kind,
                                           struct error *err)
{
    struct conninfo_keywords keywords = {0};
    PQconninfoOption *options = add_same_server_keywords(db, &keywords);
    PGconn *conn = open_connection(keywords, kind, false, db->password_command, err);

    PQconninfoFree(options);
    return conn;
}

char *db_fetch_password(const struct db *db, struct error *err)
{
    if (!db->password_command)
        return mem_copy_text(PQpass(db->conn));

    struct conninfo_keywords keywords = {0};
    PQconninfoOption *options = add_same_server_keywords(db, &keywords);
    char *password = run_password_command(db->password_command, &keywords, false, err);

    PQconninfoFree(options);
    return password;
}

static int64_t get_connect_timeout_ms(const struct db *db)
{
    PQconninfoOption *options = read_conninfo_options(db->conn);
    int64_t timeout_s = get_connect_timeout_s(options);

    PQconninfoFree(options);
    return timeout_s ? 1000 * timeout_s : WAIT_FOREVER;
}

/*
 * Pooler detection.
 *
 * pgcdc keeps settings, prepared statements and locks in its sessions. A pooler in transaction or
 * statement mode would pass them on to the application. No pooler reports its mode to a client, so
 * the mode is observed, with queries that leave no state: in session mode each of two clients keeps
 * one backend, and the two backends differ.
 */
enum {
    /* An idle pool shows its mode in the first round. In a busy one, a round can pass by chance. */
    PROBE_ROUNDS = 8,
    /* This applies to each round. In a full session pool the second client never gets a backend. */
    SECOND_CLIENT_TIMEOUT_MS = 100,
};

/*
 * Queries the backend's PID, or continues to wait for the previous call's query. Sets *pid to 0 if
 * there is no result within timeout_ms, which may be WAIT_FOREVER.
 */
static bool poll_backend_pid(struct db *db, int64_t timeout_ms, int *pid, struct error *err)
{
    int64_t deadline = clock_get_monotonic_ms() + timeout_ms;

    *pid = 0;
    if (PQtransactionStatus(db->conn) != PQTRANS_ACTIVE &&
        !PQsendQuery(db->conn, "SELECT pg_catalog.pg_backend_pid()"))
        return db_set_error(db, NULL, err);
    if (!db_flush_output(db, err))
        return false;
    while (timeout_ms != WAIT_FOREVER && PQisBusy(db->conn)) {
        int64_t remaining_ms = deadline - clock_get_monotonic_ms();

        if (remaining_ms <= 0)
            return true;
        if (!wait_fd(db_get_socket(db), POLLIN, remaining_ms, err))
            return false;
        if (!PQconsumeInput(db->conn))
            return db_set_error(db, NULL, err);
    }

    struct db_result *result = (struct db_result *)db_read_last_result(db, err);

    if (!result)
        return false;
    *pid = (int)db_get_int(result, 0, 0);
    db_result_free(result);
    return true;
}

/* A pooler accepts a login at once and queues the first query, so connect_timeout covers both. */
static bool read_backend_pid(struct db *db, int *pid, struct error *err)
{
    int64_t timeout_ms = get_connect_timeout_ms(db);

    if (!poll_backend_pid(db, timeout_ms, pid, err))
        return false;
    if (*pid)
        return true;
    error_set(err, STATUS_RETRY, "the server accepted the login, but ran no query within %s",
              format_duration(timeout_ms).text);
    return error_hint(err, "If this is a connection pooler, its pool is full: raise its size.");
}

static bool set_shared_backend_error(struct error *err)
{
    error_set(err, STATUS_PERMANENT,
              "cannot use a connection pooler in transaction or statement mode");
    error_detail(err, "pgcdc's session settings and locks would reach the pooler's other clients. "
                      "None has been set.");
    return error_hint(err, DIRECT_CONNECTION_HINT ", or to a pool with pool_mode=session.");
}

/* Queries `db` twice, since strict alternation would pass in a round-robin pool of two backends. */
static bool run_probe_round(struct db *db, struct db *second, int *second_pid, struct error *err)
{
    int pid;

    if (!poll_backend_pid(second, SECOND_CLIENT_TIMEOUT_MS, &pid, err))
        return false;
    if (pid == db->backend_pid || (pid && *second_pid && pid != *second_pid))
        return set_shared_backend_error(err);
    if (pid)
        *second_pid = pid;
    for (int i = 0; i < 2; i++) {
        if (!read_backend_pid(db, &pid, err))
            return false;
        if (pid != db->backend_pid)
            return set_shared_backend_error(err);
    }
    return true;
}

static bool check_session_mode(struct db *db, struct error *err)
{
    struct db *second = wrap_connection(open_same_server_connection(db, DB_ORDINARY, err),
                                        db->password_command, err);
    int second_pid = 0;
    bool ok = second != NULL;

    for (int round = 0; ok && round < PROBE_ROUNDS; round++)
        ok = run_probe_round(db, second, &second_pid, err);
    db_close(second);
    return ok;
}

/* With ignore_startup_parameters=replication, PgBouncer assigns an ordinary backend. */
static bool check_walsender(struct db *db, struct error *err)
{
    struct db_result *result = db_query_row(db,
                                            "SELECT backend_type = 'walsender' FROM"
                                            " pg_catalog.pg_stat_get_activity(pg_backend_pid())",
                                            DB_NO_ARGS, err);
    bool ok = result && (db_get_bool(result, 0, 0) || db_set_pooler_replication_error(err));

    db_result_free(result);
    return ok;
}

/*
 * Sets db->backend_pid and db->is_pooled, and fails unless `db` has a backend of `kind` to itself.
 * It sets no session state.
 */
static bool check_dedicated_backend(struct db *db, enum db_kind kind, const struct db *parent,
                                    struct error *err)
{
    if (!read_backend_pid(db, &db->backend_pid, err))
        return false;
    /* A pooler handles cancel requests itself, so it gives libpq a PID that it generates. */
    if (db->backend_pid == PQbackendPID(db->conn))
        return true;
    if (kind == DB_REPLICATION)
        return check_walsender(db, err);
    db->is_pooled = (parent && parent->is_pooled) || check_session_mode(db, err);
    return db->is_pooled;
}

/* Checks and configures `conn`. `parent` is the argument of db_connect_same_server(), or NULL. */
static struct db *start_session(PGconn *conn, enum db_kind kind, const char *password_command,
                                const struct db *parent, struct error *err)
{
    struct db *db = wrap_connection(conn, password_command, err);

    if (!db || !check_dedicated_backend(db, kind, parent, err) || !pin_settings(db, err)) {
        db_close(db);
        return NULL;
    }
    db->has_clock_positions = parent && parent->has_clock_positions;
    return db;
}

struct db *db_connect(const struct db_address *address, enum db_kind kind, struct error *err)
{
    char timeout[16];

    if (!check_conninfo_syntax(address->dbname, err))
        return NULL;
    snprintf(timeout, sizeof timeout, "%d",
             address->timeout_s ? address->timeout_s : DEFAULT_TIMEOUT_S);

    struct conninfo_keywords keywords = build_keywords(address, timeout);

    if (address->password_command)
        return start_session(open_connection(keywords, kind, true, address->password_command, err),
                             kind, address->password_command, NULL, err);
    if (address->force_prompt && prompted.address != address)
        prompt_for_password(address);
    if (prompted.address != address) {
        PGconn *conn = open_connection(keywords, kind, true, NULL, err);
        bool has_terminal = isatty(STDIN_FILENO) || isatty(STDERR_FILENO);

        if (!PQconnectionNeedsPassword(conn) || address->never_prompt || !has_terminal)
            return start_session(conn, kind, NULL, NULL, err);
        PQfinish(conn);
        prompt_for_password(address);
    }
    add_keyword(&keywords, "password", prompted.password);
    return start_session(open_connection(keywords, kind, true, NULL, err), kind, NULL, NULL, err);
}

struct db *db_connect_same_server(const struct db *db, enum db_kind kind, struct error *err)
{
    return start_session(open_same_server_connection(db, kind, err), kind, db->password_command, db,
                         err);
}

PGPing db_ping_server(const struct db *db)
{
    struct conninfo_keywords keywords = {0};
    PQconninfoOption *options = add_same_server_keywords(db, &keywords);

    add_keyword(&keywords, "connect_timeout", "2");

    PGPing status = PQpingParams(keywords.names, keywords.values, false);
    PQconninfoFree(options);
    return status;
}

bool db_is_server_rejecting_connections(const struct db *db)
{
    return db_ping_server(db) == PQPING_REJECT;
}

void db_close(struct db *db)
{
    if (!db)
        return;
    /*
     * A pooler closes the backend of a client that disconnects inside a transaction. That is needed
     * because its reset query may be disabled, and does not drop temporary slots.
     */
    if (db->is_pooled && PQtransactionStatus(db->conn) == PQTRANS_IDLE)
        PQsendQuery(db->conn, "BEGIN");
    PQfinish(db->conn);
    db_pipeline_free(db->pipeline);
    transcoder_free(db->transcoder);
    free(db->backend_key);
    free(db);
}

int db_get_server_version(const struct db *db)
{
    return PQserverVersion(db->conn);
}

const char *db_get_parameter(const struct db *db, const char *name)
{
    return PQparameterStatus(db->conn, name);
}

int db_get_socket(const struct db *db)
{
    return PQsocket(db->conn);
}

int db_get_backend_pid(const struct db *db)
{
    return db->backend_pid;
}

bool db_is_pooled(const struct db *db)
{
    return db->is_pooled;
}

bool db_is_standby(const struct db *db)
{
    const char *setting = db_get_parameter(db, "in_hot_standby");

    return setting && strcmp(setting, "on") == 0;
}

bool db_disable_text_validation(struct db *db, struct error *err)
{
    const char *encoding = db_get_parameter(db, "server_encoding");

    return !encoding || strcmp(encoding, "SQL_ASCII") != 0 ||
           db_execute(db, "SET client_encoding = 'SQL_ASCII'", DB_NO_ARGS, err);
}

bool db_is_alive(struct db *db)
{
    return PQconsumeInput(db->conn) && PQstatus(db->conn) == CONNECTION_OK;
}

void db_set_notice_handler(struct db *db, db_notice_fn *handler, void *context)
{
    db->notice_handler = handler;
    db->notice_context = context;
}
