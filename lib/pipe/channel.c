/*
 * Both ends of the channel. Any local user can connect to the server, so until a connection has
 * sent the channel id, its input is not parsed, its buffer stays small, and it can be evicted.
 */
#include "pipe/channel.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/file.h"
#include "base/invariant.h"
#include "base/log.h"
#include "base/units.h"
#include "base/wait.h"
#include "format/event_format.h"
#include "pipe/failure.h"
#include "pipe/keepalive.h"
#include "pipe/peer_tables.h"

/* Any user can list socket names, so the name has only a prefix of the id. */
enum { ID_DIGITS = 48, SOCKET_NAME_DIGITS = 16 };

enum {
    MAX_CONNECTIONS = CHANNEL_MAX_FDS - 1,
    MAX_PEERS = MAX_CONNECTIONS / 2,
    /* A flood of connections can then neither stall the producer nor evict a sink unread. */
    MAX_ACCEPTS_PER_CALL = MAX_PEERS / 4,
    READ_SIZE = 65536,
};

#define MAX_UNAUTHENTICATED_BYTES ((size_t)(256 * KIB))
#define MAX_MESSAGE_BYTES ((size_t)(64 * MIB))

struct channel_connection {
    int fd;
    struct buf input;
    struct sink_peer *peer; /* NULL until it has sent the id */
};

struct channel_server {
    int fd;
    char id[ID_DIGITS + 1];
    struct channel_connection connections[MAX_CONNECTIONS]; /* oldest first */
    size_t connection_count;
    struct sink_peer peers[MAX_PEERS];
    struct peer_tables peer_tables[MAX_PEERS]; /* they own the `tables` of `peers` */
    size_t peer_count;
};

/* Fills the socket address of the channel `id`, and returns its length; 0 if `id` is malformed. */
static socklen_t build_socket_address(const char *id, struct sockaddr_un *address)
{
    if (strlen(id) != ID_DIGITS || id[strspn(id, "0123456789abcdef")])
        return 0;
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};

    int name_len = snprintf(address->sun_path + 1, sizeof address->sun_path - 1, "pgcdc-%.*s",
                            SOCKET_NAME_DIGITS, id);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)name_len);
}

static bool start_listening(struct channel_server *server, struct error *err)
{
    unsigned char secret[ID_DIGITS / 2];
    struct sockaddr_un address;

    if (getentropy(secret, sizeof secret) != 0)
        return error_errno(err, "could not generate a channel id");
    for (size_t i = 0; i < sizeof secret; i++)
        snprintf(server->id + 2 * i, 3, "%02x", secret[i]);

    socklen_t address_len = build_socket_address(server->id, &address);
    server->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (server->fd < 0 || bind(server->fd, (struct sockaddr *)&address, address_len) != 0 ||
        listen(server->fd, SOMAXCONN) != 0)
        return error_errno(err, "could not open the acknowledgement channel");
    return true;
}

struct channel_server *channel_server_new(struct error *err)
{
    struct channel_server *server = mem_alloc_zeroed(1, sizeof *server);

    server->fd = -1;
    if (start_listening(server, err))
        return server;
    channel_server_free(server);
    return NULL;
}

static void close_connection(struct channel_server *server, size_t index)
{
    struct channel_connection *connection = &server->connections[index];

    if (connection->peer)
        connection->peer->is_disconnected = true;
    close(connection->fd);
    buf_release(&connection->input);
    memmove(connection, connection + 1, (--server->connection_count - index) * sizeof *connection);
}

void channel_server_free(struct channel_server *server)
{
    if (!server)
        return;
    while (server->connection_count)
        close_connection(server, server->connection_count - 1);
    for (size_t i = 0; i < server->peer_count; i++) {
        channel_message_free(server->peers[i].hello);
        peer_tables_release(&server->peer_tables[i]);
        free(server->peers[i].described);
        event_free(server->peers[i].failure);
    }
    if (server->fd >= 0)
        close(server->fd);
    free(server);
}

const char *channel_server_get_id(const struct channel_server *server)
{
    return server->id;
}

size_t channel_server_get_poll_fds(const struct channel_server *server, struct pollfd *fds)
{
    fds[0] = (struct pollfd){.fd = server->fd, .events = POLLIN};
    for (size_t i = 0; i < server->connection_count; i++)
        fds[i + 1] = (struct pollfd){.fd = server->connections[i].fd, .events = POLLIN};
    return server->connection_count + 1;
}

size_t channel_server_get_peer_count(const struct channel_server *server)
{
    return server->peer_count;
}

const struct sink_peer *channel_server_get_peer(const struct channel_server *server, size_t index)
{
    ASSERT(index < server->peer_count);
    return &server->peers[index];
}

/* Returns true if `text` contains `id`. Compares in constant time wherever the public prefix is. */
static bool contains_channel_id(struct span text, const char *id)
{
    const char *end = text.data + text.len;

    for (const char *match = text.data;
         (match = memmem(match, (size_t)(end - match), id, SOCKET_NAME_DIGITS)) &&
         end - match >= ID_DIGITS;
         match++) {
        int difference = 0;

        for (size_t i = 0; i < ID_DIGITS; i++)
            difference |= match[i] ^ id[i];
        if (!difference)
            return true;
    }
    return false;
}

/* Updates `peer` for `message`. Only knocks count before its first hello. */
static void apply_message(struct channel_server *server, struct sink_peer *peer,
                          const struct channel_message *message)
{
    peer->knock_count += message->kind == CHANNEL_KNOCK;
    if (message->kind == CHANNEL_HELLO && !peer->hello) {
        peer->hello = channel_message_copy(message);
        peer->hello_lsn = message->lsn;
    }
    if (!peer->hello)
        return;
    if (message->kind == CHANNEL_ACK) {
        peer->acked_lsn = lsn_max(peer->acked_lsn, message->lsn);
        if (message->serial > peer->serial)
            peer->serial = message->serial;
    }
    if (message->described) {
        free(peer->described);
        peer->described = table_description_copy(message->described);
    }
    if (message->has_tables || message->changed_tables.count) {
        struct peer_tables *tables = &server->peer_tables[peer - server->peers];

        if (message->has_tables)
            peer_tables_replace(tables, message->tables);
        if (peer_tables_merge(tables, message->changed_tables) || message->has_tables)
            peer->tables_revision++;
        peer->tables = peer_tables_get_list(tables);
    }
}

/* Stores `line` in `peer` if it is its first `error` event. */
static void record_failure(struct sink_peer *peer, struct span line)
{
    struct error ignored = {0};
    struct event *event = peer->failure ? NULL : event_parse(line, &ignored);

    if (event && event->kind == EVENT_ERROR)
        peer->failure = event;
    else
        event_free(event);
    error_clear(&ignored);
}

/* Applies the message in `line` to `peer`. Ignores a line that is not JSON. */
static void process_line(struct channel_server *server, struct sink_peer *peer, struct span line)
{
    struct error ignored = {0};
    struct channel_message *message = channel_message_parse(line, &ignored);

    if (message)
        apply_message(server, peer, message);
    if (message && message->kind == CHANNEL_UNKNOWN)
        record_failure(peer, line);
    channel_message_free(message);
    error_clear(&ignored);
}

/* Authenticates `connection` and consumes its complete lines. Returns false if it must be closed.
 */
static bool process_input(struct channel_server *server, struct channel_connection *connection)
{
    struct span rest = buf_get_span(&connection->input);
    const char *newline;

    if (!connection->peer && server->peer_count < MAX_PEERS &&
        contains_channel_id(rest, server->id))
        connection->peer = &server->peers[server->peer_count++];
    if (!connection->peer)
        return rest.len < MAX_UNAUTHENTICATED_BYTES && !memchr(rest.data, '\n', rest.len);
    connection->peer->last_input_ms = clock_get_monotonic_ms();
    while ((newline = memchr(rest.data, '\n', rest.len))) {
        size_t line_len = (size_t)(newline - rest.data);

        process_line(server, connection->peer, (struct span){rest.data, line_len});
        rest = (struct span){newline + 1, rest.len - line_len - 1};
    }
    buf_remove_prefix(&connection->input, connection->input.len - rest.len);
    return rest.len < MAX_MESSAGE_BYTES;
}

/* Processes the pending input of `connection`. Returns false if it must be closed. */
static bool read_connection(struct channel_server *server, struct channel_connection *connection)
{
    do {
        ssize_t size = read(connection->fd, buf_reserve(&connection->input, READ_SIZE), READ_SIZE);

        if (size <= 0)
            return size < 0 && (errno == EAGAIN || errno == EINTR);
        connection->input.len += (size_t)size;
        if (!process_input(server, connection))
            return false;
    } while (connection->peer);
    return true;
}

static void add_connection(struct channel_server *server, int fd)
{
    /* At most half of the connections are peers, so an unauthenticated one can be evicted. */
    for (size_t i = 0; server->connection_count == MAX_CONNECTIONS; i++)
        if (!server->connections[i].peer)
            close_connection(server, i);
    server->connections[server->connection_count++] = (struct channel_connection){.fd = fd};
}

void channel_server_receive(struct channel_server *server)
{
    for (int i = 0; i < MAX_ACCEPTS_PER_CALL; i++) {
        int fd = accept4(server->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

        if (fd < 0)
            break;
        add_connection(server, fd);
    }
    for (size_t i = 0; i < server->connection_count;) {
        if (read_connection(server, &server->connections[i]))
            i++;
        else
            close_connection(server, i);
    }
}

static void disconnect_client(struct channel_client *client)
{
    keepalive_stop(client->keepalive);
    client->keepalive = NULL;
    if (client->is_connected && !client->uses_stdout)
        close(client->fd);
    client->is_connected = false;
}

void channel_client_release(struct channel_client *client)
{
    disconnect_client(client);
    free(client->id);
    client->id = NULL;
}

bool channel_client_connect(struct channel_client *client, const char *id)
{
    struct sockaddr_un address;

    if (id && client->id && strcmp(id, client->id) == 0)
        return false;
    channel_client_release(client);

    socklen_t address_len = id ? build_socket_address(id, &address) : 0;
    if (!address_len)
        return false;
    client->id = mem_copy_text(id);
    client->fd =
        client->uses_stdout ? STDOUT_FILENO : socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    client->is_connected = client->fd >= 0;
    if (client->is_connected && !client->uses_stdout &&
        connect(client->fd, (struct sockaddr *)&address, address_len) != 0)
        disconnect_client(client);
    return client->is_connected;
}

void channel_client_send(struct channel_client *client, const struct channel_message *message)
{
    struct channel_message addressed = *message;
    struct error ignored = {0};
    struct buf line = {0};

    if (!client->is_connected)
        return;
    addressed.channel = client->id;
    channel_message_write(&addressed, &line);
    keepalive_lock(client->keepalive);

    bool is_sent = file_write(client->fd, buf_get_span(&line), "the channel", &ignored);

    keepalive_unlock(client->keepalive);
    if (!is_sent)
        disconnect_client(client);
    error_clear(&ignored);
    buf_release(&line);
}

void channel_client_warn_if_unreachable(struct channel_client *client,
                                        const struct start_event *start)
{
    /* A snapshot needs no acknowledgement, and may have ended before its sink connects. */
    if (!client->id || client->is_connected || client->has_warned ||
        !(start->lsn || start->follows))
        return;
    client->has_warned = true;
    log_warning("could not reach the producer's channel, so nothing is acknowledged");
    log_hint(CHANNEL_UNREACHABLE_HINT " Read saved events with -f.");
}

bool channel_client_start_keepalive(struct channel_client *client, struct error *err)
{
    struct channel_message knock = {.kind = CHANNEL_KNOCK, .channel = client->id};
    struct buf line = {0};

    ASSERT(!client->keepalive);
    channel_client_send(client, &knock);
    if (!client->is_connected)
        return true;
    channel_message_write(&knock, &line);
    client->keepalive = keepalive_start(client->fd, buf_get_span(&line), err);
    buf_release(&line);
    return client->keepalive != NULL;
}

void channel_client_send_failure(struct channel_client *client, const struct error *failure)
{
    struct event event = failure_build_event(failure);
    struct error ignored = {0};
    struct buf line = {0};

    if (!client->is_connected || client->uses_stdout || failure->interrupted)
        return;
    event_write(&event, &line);
    keepalive_lock(client->keepalive);
    file_write(client->fd, buf_get_span(&line), "the channel", &ignored);
    keepalive_unlock(client->keepalive);
    error_clear(&ignored);
    buf_release(&line);
}
