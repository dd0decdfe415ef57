/* Sends commands and reads replies with hiredis, and classifies their errors. */
#include "target/kv/redis/connection.h"

#include <stdlib.h>
#include <sys/socket.h>

#include "base/units.h"
#include "base/wait.h"
#include "target/kv/redis/redis.h"
#include "target/kv/redis/tls.h"
#include "types/text_put.h"

enum { DEFAULT_PORT = 6379, CONNECT_TIMEOUT_MS = 10000, LENGTH_PREFIX_SIZE = 32 };

void redis_args_add_joined(struct redis_args *args, struct span a, struct span b, struct span c)
{
    char *to = buf_reserve(&args->bytes, LENGTH_PREFIX_SIZE);

    buf_set_end(&args->bytes, put_text(put_u64(put_text(to, "$"), a.len + b.len + c.len), "\r\n"));
    buf_add_span(&args->bytes, a);
    buf_add_span(&args->bytes, b);
    buf_add_span(&args->bytes, c);
    buf_add_text(&args->bytes, "\r\n");
    args->count++;
}

void redis_args_add(struct redis_args *args, struct span argument)
{
    redis_args_add_joined(args, argument, (struct span){0}, (struct span){0});
}

void redis_connection_close(struct redis_connection *connection)
{
    tls_session_free(connection->tls);
    connection->tls = NULL;
    buf_release(&connection->tls_output);
    buf_release(&connection->tls_input);
    redisFree(connection->context);
    connection->context = NULL;
    connection->pending_reply_count = 0;
}

static const char INVALID_BULK_LENGTH[] = "Protocol error: invalid bulk length";

/* hiredis reads nothing after a failed write, but the server's last reply may be in the socket. */
static bool has_unread_length_error(const struct redis_connection *connection)
{
    enum { READ_SIZE = 64 * 1024 };
    struct buf replies = {0};
    ssize_t size;

    while (connection->tls && tls_session_read(connection->tls, &replies) == TLS_DONE)
        continue;
    while (!connection->tls &&
           (size = recv(connection->context->fd, buf_reserve(&replies, READ_SIZE), READ_SIZE,
                        MSG_DONTWAIT)) > 0)
        replies.len += (size_t)size;

    bool found = strstr(buf_get_text(&replies), INVALID_BULK_LENGTH) != NULL;
    buf_release(&replies);
    return found;
}

static bool handle_disconnect(struct redis_connection *connection, struct error *err)
{
    connection->was_disconnected = true;
    connection->rejected_bulk_length = has_unread_length_error(connection);
    if (signals_check(err)) {
        if (connection->tls)
            tls_session_set_error(connection->tls, err);
        else
            error_set(err, STATUS_RETRY, "%s", connection->context->errstr);
        /* In TLS 1.3 the server rejects a client certificate after the handshake. */
        connection->was_disconnected = err->status == STATUS_RETRY;
        error_context(err, "%s Redis at %s",
                      connection->was_disconnected ? "lost the connection to"
                                                   : "could not connect to",
                      connection->server->address);
    }
    redis_connection_close(connection);
    return false;
}

static bool wait_for_socket(struct redis_connection *connection, short events, struct error *err)
{
    struct pollfd socket = {.fd = connection->context->fd, .events = events};

    if (wait_poll(&socket, 1, connection->server->timeout_ms, err) && !socket.revents)
        error_set(err, STATUS_RETRY, "Redis at %s has not answered for %s",
                  connection->server->address,
                  format_duration(connection->server->timeout_ms).text);
    if (!socket.revents)
        redis_connection_close(connection);
    return socket.revents != 0;
}

/* Waits until a TLS call with `result` can be repeated. Closes the connection on failure. */
static bool wait_for_tls(struct redis_connection *connection, enum tls_result result,
                         struct error *err)
{
    if (result == TLS_FAILED)
        return handle_disconnect(connection, err);
    return result == TLS_DONE ||
           wait_for_socket(connection, result == TLS_NEEDS_READ ? POLLIN : POLLOUT, err);
}

static bool flush_tls_output(struct redis_connection *connection, struct error *err)
{
    for (struct span rest = buf_get_span(&connection->tls_output); rest.len;)
        if (!wait_for_tls(connection, tls_session_write(connection->tls, &rest), err))
            return false;
    connection->tls_output.len = 0;
    return true;
}

/* Waits for more bytes from the server, and passes them to the reply parser. */
static bool read_input(struct redis_connection *connection, struct error *err)
{
    struct buf *input = &connection->tls_input;

    if (!connection->tls)
        return wait_for_socket(connection, POLLIN, err) &&
               (redisBufferRead(connection->context) == REDIS_OK ||
                handle_disconnect(connection, err));
    for (input->len = 0; !input->len;)
        if (!wait_for_tls(connection, tls_session_read(connection->tls, input), err))
            return false;
    if (redisReaderFeed(connection->context->reader, input->data, input->len) != REDIS_OK)
        mem_exit_out_of_memory();
    return true;
}

static void append_output(struct redis_connection *connection, struct span bytes)
{
    if (connection->tls)
        buf_add_span(&connection->tls_output, bytes);
    else if (redisAppendFormattedCommand(connection->context, bytes.data, bytes.len) != REDIS_OK)
        mem_exit_out_of_memory();
}

static bool flush_output(struct redis_connection *connection, struct error *err)
{
    if (connection->tls)
        return flush_tls_output(connection, err);
    for (int done = 0; !done;) {
        if (!wait_for_socket(connection, POLLOUT, err))
            return false;
        if (redisBufferWrite(connection->context, &done) != REDIS_OK)
            return handle_disconnect(connection, err);
    }
    return true;
}

static bool set_reply_error(const struct redis_connection *connection, const char *text,
                            struct error *err)
{
    static const char PASSWORD_HINT[] =
        "Give the password with --password-file, or in REDISCLI_AUTH.";
    static const char CLUSTER_HINT[] =
        "Use a single server: a cluster cannot commit across its keys.";
    static const struct {
        const char *start;
        enum status status;
        const char *hint;
    } ERROR_CLASSES[] = {
        {"OOM ", STATUS_RETRY, "Raise maxmemory or delete keys, and run it again."},
        {"NOAUTH ", STATUS_RETRY, PASSWORD_HINT},
        {"ERR Protocol error: unauthenticated", STATUS_RETRY, PASSWORD_HINT},
        {"ERR max number of clients", STATUS_RETRY, NULL},
        {"READONLY ", STATUS_RETRY, "Name the primary server with -d."},
        {"LOADING ", STATUS_RETRY, NULL},
        {"BUSY ", STATUS_RETRY, NULL},
        {"MISCONF ", STATUS_RETRY, NULL},
        {"NOREPLICAS ", STATUS_RETRY, NULL},
        {"MASTERDOWN ", STATUS_RETRY, NULL},
        {"MOVED ", STATUS_PERMANENT, CLUSTER_HINT},
        {"CROSSSLOT ", STATUS_PERMANENT, CLUSTER_HINT},
        {"CLUSTERDOWN ", STATUS_PERMANENT, CLUSTER_HINT},
        {"NOPERM ", STATUS_PERMANENT, "See pgcdc-apply-redis(1) for the rights that it needs."},
    };
    const char *because = strstr(text, "because of: ");
    const char *reason = because ? because + strlen("because of: ") : text;

    error_set(err, STATUS_PERMANENT, "Redis at %s refused: %s", connection->server->address,
              reason);
    for (size_t i = 0; i < COUNT_OF(ERROR_CLASSES); i++) {
        if (strncmp(reason, ERROR_CLASSES[i].start, strlen(ERROR_CLASSES[i].start)) != 0)
            continue;
        err->status = ERROR_CLASSES[i].status;
        if (ERROR_CLASSES[i].hint)
            error_hint(err, "%s", ERROR_CLASSES[i].hint);
    }
    return false;
}

static const char *find_reply_error(const redisReply *reply)
{
    for (size_t i = 0; reply->type == REDIS_REPLY_ARRAY && i < reply->elements; i++)
        if (reply->element[i]->type == REDIS_REPLY_ERROR)
            return reply->element[i]->str;
    return reply->type == REDIS_REPLY_ERROR ? reply->str : NULL;
}

static redisReply *read_next_reply(struct redis_connection *connection, struct error *err)
{
    void *reply = NULL;

    while (redisGetReplyFromReader(connection->context, &reply) == REDIS_OK && !reply)
        if (!read_input(connection, err))
            return NULL;
    if (reply)
        connection->pending_reply_count--;
    else
        handle_disconnect(connection, err);
    return reply;
}

redisReply *redis_connection_read_reply(struct redis_connection *connection, struct error *err)
{
    redisReply *reply = NULL;

    if (!flush_output(connection, err))
        return NULL;
    do {
        freeReplyObject(reply);
        reply = read_next_reply(connection, err);
    } while (reply && connection->pending_reply_count && !find_reply_error(reply));
    if (reply && find_reply_error(reply)) {
        connection->was_disconnected = connection->rejected_bulk_length =
            strstr(find_reply_error(reply), INVALID_BULK_LENGTH) != NULL;
        set_reply_error(connection, find_reply_error(reply), err);
        freeReplyObject(reply);
        redis_connection_close(connection);
        return NULL;
    }
    return reply;
}

/* Parses HOST[:PORT][/DATABASE], where HOST may be an IPv6 address in brackets. */
static bool parse_address(const char *p, struct span *host, uint64_t *port, struct span *database)
{
    bool in_brackets = *p == '[' && strchr(p, ']');

    *host = (struct span){p + in_brackets, strcspn(p + in_brackets, in_brackets ? "]" : ":/")};
    p = host->data + host->len + in_brackets;
    if (*p == ':') {
        struct span digits = {p + 1, strcspn(p + 1, "/")};

        if (!parse_u64(digits, port) || *port > UINT16_MAX)
            return false;
        p = digits.data + digits.len;
    }
    *database = span_from_text(p + (*p == '/'));
    return (!*p || *p == '/') && strspn(database->data, "0123456789") == database->len;
}

static bool run_setup_command(struct redis_connection *connection, const char *name,
                              struct redis_args *args, struct error *err)
{
    redisReply *reply = redis_connection_send(connection, name, args, err)
                            ? redis_connection_read_reply(connection, err)
                            : NULL;

    freeReplyObject(reply);
    buf_release(&args->bytes);
    return reply != NULL;
}

static bool authenticate(struct redis_connection *connection, struct error *err)
{
    struct redis_args args = {0};

    if (connection->server->user)
        redis_args_add(&args, span_from_text(connection->server->user));
    redis_args_add(
        &args, span_from_text(connection->server->password ? connection->server->password : ""));
    if (run_setup_command(connection, "AUTH", &args, err) || err->status != STATUS_PERMANENT)
        return connection->context != NULL;
    /* The server's error message may quote the password, so it is replaced. */
    return error_set(err, STATUS_RETRY, "Redis at %s did not accept the user and password",
                     connection->server->address);
}

static struct timeval convert_ms_to_timeval(int64_t ms)
{
    return (struct timeval){ms / 1000, ms % 1000 * 1000};
}

/* Makes the TLS handshake with `host`. Closes the connection on failure. */
static bool start_tls(struct redis_connection *connection, const char *host, struct error *err)
{
    enum tls_result result;

    connection->tls =
        tls_session_new(connection->context->fd, host, &connection->server->tls_files, err);
    if (!connection->tls) {
        redis_connection_close(connection);
        return false;
    }
    do {
        result = tls_session_handshake(connection->tls);
    } while (result != TLS_DONE && wait_for_tls(connection, result, err));
    if (result == TLS_DONE)
        return true;
    connection->was_disconnected = false;
    return !err->hint && error_hint(err, "If this port of the server has no TLS, use redis://.");
}

/* Opens the TCP connection, and for rediss:// the TLS session. */
static bool open_socket(struct redis_connection *connection, const char *host, int port,
                        struct error *err)
{
    const struct server_url *server = connection->server;

    connection->context = redisConnectWithTimeout(
        host, port,
        convert_ms_to_timeval(server->timeout_ms < CONNECT_TIMEOUT_MS ? server->timeout_ms
                                                                      : CONNECT_TIMEOUT_MS));
    if (!connection->context)
        mem_exit_out_of_memory();
    if (connection->context->err ||
        redisSetTimeout(connection->context, convert_ms_to_timeval(server->timeout_ms)) !=
            REDIS_OK ||
        redisEnableKeepAlive(connection->context) != REDIS_OK) {
        if (signals_check(err))
            error_set(err, STATUS_RETRY, "could not connect to Redis at %s: %s", server->address,
                      connection->context->errstr);
        redis_connection_close(connection);
        return false;
    }
    return !server_url_has_scheme(server, REDIS_TLS_SCHEME) || start_tls(connection, host, err);
}

static bool open_connection(struct redis_connection *connection, struct error *err)
{
    const struct server_url *server = connection->server;
    uint64_t port = DEFAULT_PORT;
    struct span host;
    struct span database;
    struct redis_args args = {0};

    connection->was_disconnected = connection->rejected_bulk_length = false;
    if (!parse_address(server->address, &host, &port, &database)) {
        error_set(err, STATUS_LOCAL, "invalid URL for -d");
        return error_hint(err, "Write redis[s]://[USER@]HOST[:PORT][/DATABASE].");
    }

    char *name = host.len ? mem_copy_span(host.data, host.len) : mem_copy_text("localhost");
    bool is_open = open_socket(connection, name, (int)port, err);

    free(name);
    if (!is_open)
        return false;
    if ((server->user || server->password) && !authenticate(connection, err))
        return false;
    if (database.len)
        redis_args_add(&args, database);
    return !database.len || run_setup_command(connection, "SELECT", &args, err);
}

bool redis_connection_send(struct redis_connection *connection, const char *name,
                           struct redis_args *args, struct error *err)
{
    enum { FLUSH_THRESHOLD = 32 * 1024 };
    struct span rest = args && args->count ? buf_get_span(&args->bytes) : (struct span){"", 0};
    char start[2 * LENGTH_PREFIX_SIZE];
    int len = snprintf(start, sizeof start, "*%zu\r\n$%zu\r\n%s\r\n", 1 + (args ? args->count : 0),
                       strlen(name), name);

    if (args)
        args->count = args->bytes.len = 0;
    if (!connection->context && !open_connection(connection, err))
        return false;
    append_output(connection, (struct span){start, (size_t)len});
    append_output(connection, rest);
    connection->pending_reply_count++;
    return rest.len < FLUSH_THRESHOLD || flush_output(connection, err);
}
