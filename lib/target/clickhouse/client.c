#include "target/clickhouse/client.h"

#include <stdlib.h>

#include "types/text.h"

enum { MIN_MAJOR_VERSION = 24, MAX_MESSAGE_LENGTH = 500 };

/* From ErrorCodes.cpp. */
enum {
    CODE_UNKNOWN_TABLE = 60,
    CODE_UNKNOWN_DATABASE = 81,
    CODE_TIMEOUT_EXCEEDED = 159,
    CODE_UNKNOWN_USER = 192,
    CODE_WRONG_PASSWORD,
    CODE_REQUIRED_PASSWORD,
    CODE_TOO_MANY_SIMULTANEOUS_QUERIES = 202,
    CODE_SOCKET_TIMEOUT = 209,
    CODE_NETWORK_ERROR,
    CODE_QUERY_WITH_SAME_ID_IS_ALREADY_RUNNING = 216,
    CODE_MEMORY_LIMIT_EXCEEDED = 241,
    CODE_TABLE_IS_READ_ONLY,
    CODE_NOT_ENOUGH_SPACE,
    CODE_TOO_MANY_PARTS = 252,
    CODE_QUERY_WAS_CANCELLED = 394,
    CODE_ACCESS_DENIED = 497,
    CODE_AUTHENTICATION_FAILED = 516,
};

static const long TRANSIENT_CODES[] = {
    CODE_TIMEOUT_EXCEEDED,
    CODE_TOO_MANY_SIMULTANEOUS_QUERIES,
    CODE_SOCKET_TIMEOUT,
    CODE_NETWORK_ERROR,
    CODE_QUERY_WITH_SAME_ID_IS_ALREADY_RUNNING,
    CODE_MEMORY_LIMIT_EXCEEDED,
    CODE_TABLE_IS_READ_ONLY,
    CODE_NOT_ENOUGH_SPACE,
    CODE_TOO_MANY_PARTS,
    CODE_QUERY_WAS_CANCELLED,
};

/*
 * With these, an error always has an error status, an insert is not acknowledged from memory and
 * makes one part, and no setting of the user's profile cuts a result or rejects a long statement.
 */
#define SETTINGS                                                                              \
    "wait_end_of_query=1&default_format=RowBinary&async_insert=0&max_insert_threads=1"        \
    "&max_query_size=1000000000&max_ast_elements=1000000&max_expanded_ast_elements=10000000"  \
    "&result_overflow_mode=throw&read_overflow_mode=throw&set_overflow_mode=throw&use_query_" \
    "cache=0"                                                                                 \
    "&format_binary_max_string_size=0"
#define SINGLE_PART_SETTINGS \
    "&min_insert_block_size_rows=1000000000&min_insert_block_size_bytes=100000000000"

bool clickhouse_refuse_lost_lock(struct error *err)
{
    error_set(err, STATUS_RETRY, "another process has taken over this feed in ClickHouse");
    return error_hint(err, "Nothing is lost. Run one pgcdc-apply for a feed at a time.");
}

static void set_response_error(const struct http_client *http, struct http_response *response,
                               struct error *err)
{
    const char *body = response->body.data;
    long code = text_has_prefix(body, "Code: ") ? strtol(body + strlen("Code: "), NULL, 10) : 0;
    size_t length = strcspn(body, "\n");
    /* The server answers most errors with status 500, so only a proxy's status means something. */
    bool is_transient = !code && http_status_is_retryable(response->status);

    for (size_t i = 0; i < COUNT_OF(TRANSIENT_CODES); i++)
        is_transient |= code == TRANSIENT_CODES[i];
    error_set(err, is_transient ? STATUS_RETRY : STATUS_PERMANENT,
              "%s answered with status %ld: %.*s", http_client_get_base_url(http), response->status,
              length < MAX_MESSAGE_LENGTH ? (int)length : MAX_MESSAGE_LENGTH, body);
    response->status = is_transient ? HTTP_SERVICE_UNAVAILABLE : HTTP_BAD_REQUEST;
    if (code == CODE_UNKNOWN_TABLE)
        error_hint(err, "If the table was dropped, pgcdc-stream --snapshot resyncs it.");
    else if (code == CODE_UNKNOWN_DATABASE)
        error_hint(err, "Create the database first.");
    else if (code == CODE_AUTHENTICATION_FAILED ||
             (code >= CODE_UNKNOWN_USER && code <= CODE_REQUIRED_PASSWORD))
        error_hint(err, "Name the user in the URL, and give the password with --password-file or "
                        "CLICKHOUSE_PASSWORD.");
    else if (code == CODE_ACCESS_DENIED)
        error_hint(err, "The user needs SELECT, INSERT, ALTER, CREATE TABLE, CREATE VIEW, DROP "
                        "TABLE and DROP VIEW on the database, and CREATE TEMPORARY TABLE.");
}

void clickhouse_client_init(struct clickhouse_client *client, const struct server_url *server,
                            const char *ca_file)
{
    size_t host_length = strcspn(server->address, "/");
    const char *path = server->address + host_length + (server->address[host_length] == '/');
    size_t path_length = strcspn(path, "/");

    client->host = mem_copy_span(server->address, host_length);
    client->database =
        path_length ? url_decode((struct span){path, path_length}) : mem_copy_text("default");
    client->http = http_client_new(&(struct http_client_options){
        .uses_tls = server_url_has_scheme(server, "clickhouse+https://"),
        .address = client->host,
        .user = server->user || !server->password ? server->user : "default",
        .password = server->password,
        .ca_file = ca_file,
        .url_syntax = "clickhouse+https://[USER@]HOST:PORT/DATABASE",
        .timeout_ms = server->timeout_ms,
        .set_error = set_response_error,
    });
}

void clickhouse_client_release(struct clickhouse_client *client)
{
    http_client_free(client->http);
    free(client->host);
    free(client->database);
    free(client->query_id);
    free(client->lock_table);
}

static void add_parameter(struct buf *path, const char *name, const char *value)
{
    if (!value)
        return;
    buf_printf(path, "&%s=", name);
    http_add_escaped(path, span_from_text(value));
}

/* Sends `request`. Its body is the query, or the data of `query` unless that is NULL. */
static bool send_request(struct clickhouse_client *client, struct http_request request,
                         const char *settings, const char *query, struct span *result,
                         struct error *err)
{
    struct http_response response;
    struct buf path = {0};

    buf_printf(&path, "/?%s", settings);
    add_parameter(&path, "database", client->database);
    add_parameter(&path, "query_id", client->query_id);
    add_parameter(&path, "query", query);
    request.method = "POST";
    request.content_type = "application/octet-stream";

    bool ok = http_client_send_encoded(client->http, request, &response, buf_get_text(&path), err);
    if (ok && result)
        *result = response.body;
    buf_release(&path);
    return ok;
}

static bool has_lost_lock(struct clickhouse_client *client)
{
    char *sql = mem_format("EXISTS TABLE %s", client->lock_table);
    struct error err = {0};
    struct span exists;
    bool is_lost = send_request(client,
                                (struct http_request){.body = span_from_text(sql),
                                                      .retries_network_errors = true},
                                SETTINGS, NULL, &exists, &err) &&
                   exists.len == 1 && !*exists.data;

    error_clear(&err);
    free(sql);
    return is_lost;
}

/* Does the same. A successor drops tables and columns, so a refusal may be due to a lost lock. */
static bool send_query(struct clickhouse_client *client, struct http_request request,
                       const char *settings, const char *query, struct span *result,
                       struct error *err)
{
    if (send_request(client, request, settings, query, result, err))
        return true;
    /* query_id is set once the lock table exists. */
    if (err->status == STATUS_PERMANENT && client->query_id && has_lost_lock(client))
        clickhouse_refuse_lost_lock(err);
    return false;
}

bool clickhouse_check_server(struct clickhouse_client *client, struct error *err)
{
    struct http_request request = {.body = span_from_text("SELECT version() FORMAT TabSeparated")};
    struct span version;

    if (!send_query(client, request, "wait_end_of_query=1", NULL, &version, err))
        return false;
    if (strtol(version.data, NULL, 10) >= MIN_MAJOR_VERSION)
        return true;
    error_set(err, STATUS_PERMANENT, "%s reports version \"%.*s\"",
              http_client_get_base_url(client->http), (int)strspn(version.data, "0123456789."),
              version.data);
    return error_hint(err, "pgcdc needs ClickHouse %d or later.", MIN_MAJOR_VERSION);
}

bool clickhouse_run(struct clickhouse_client *client, struct buf *sql, struct span *result,
                    struct error *err)
{
    struct http_request request = {.body = buf_get_span(sql), .retries_network_errors = true};
    bool ok = send_query(client, request, SETTINGS, NULL, result, err);

    buf_release(sql);
    return ok;
}

bool clickhouse_run_long(struct clickhouse_client *client, struct buf *sql, struct error *err)
{
    struct http_request request = {
        .body = buf_get_span(sql), .disables_retries = true, .has_no_timeout = true};
    bool ok = send_query(client, request, SETTINGS, NULL, NULL, err);

    buf_release(sql);
    return ok;
}

bool clickhouse_insert(struct clickhouse_client *client, const char *table, const char *columns,
                       const char *structure, struct span rows, struct error *err)
{
    struct http_request request = {.body = rows, .retries_network_errors = true};
    struct buf sql = {0};

    buf_add_text(&sql, "INSERT INTO ");
    clickhouse_add_identifier(&sql, table);
    buf_printf(&sql, " (%s) SELECT * FROM input(", columns);
    clickhouse_add_literal(&sql, structure);
    buf_printf(&sql, ") WHERE (SELECT count() FROM %s) = 0 FORMAT RowBinary", client->lock_table);

    bool ok =
        send_query(client, request, SETTINGS SINGLE_PART_SETTINGS, buf_get_text(&sql), NULL, err);
    buf_release(&sql);
    return ok;
}

static void add_quoted(struct buf *sql, const char *text, char quote)
{
    buf_add_char(sql, quote);
    for (; *text; text++) {
        if (*text == quote || *text == '\\')
            buf_add_char(sql, '\\');
        buf_add_char(sql, *text);
    }
    buf_add_char(sql, quote);
}

void clickhouse_add_identifier(struct buf *sql, const char *name)
{
    add_quoted(sql, name, '`');
}

void clickhouse_add_literal(struct buf *sql, const char *text)
{
    add_quoted(sql, text, '\'');
}

void clickhouse_add_bytes(struct buf *sql, struct span bytes)
{
    buf_add_text(sql, "unhex('");
    text_add_hex(sql, bytes);
    buf_add_text(sql, "')");
}
