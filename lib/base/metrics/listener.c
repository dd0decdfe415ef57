#include "base/metrics/listener.h"

#include <errno.h>
#include <netdb.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/metrics/metrics.h"
#include "base/metrics/prometheus.h"
#include "base/units.h"

enum { MAX_REQUEST_SIZE = 8192, MAX_PORT = 65535, ACCEPT_RETRY_DELAY_MS = 100 };

struct metrics_client {
    int fd; /* -1 if the entry is free */
    struct buf request;
};

struct metrics_listener {
    int fd;
    struct metrics_client clients[METRICS_MAX_CLIENTS];
    size_t accepted_count;
};

/* Returns the addresses for [HOST:]PORT, which the caller frees with freeaddrinfo(); or NULL. */
static struct addrinfo *resolve_address(const char *address, struct error *err)
{
    const char *colon = strrchr(address, ':');
    const char *port = colon ? colon + 1 : address;
    size_t host_length = colon ? (size_t)(colon - address) : 0;
    size_t bracket_length = host_length > 2 && address[0] == '[' && colon[-1] == ']';
    struct addrinfo *addresses = NULL;
    uint64_t port_number;

    if (!parse_u64(span_from_text(port), &port_number) || port_number < 1 ||
        port_number > MAX_PORT) {
        error_set(err, STATUS_LOCAL,
                  "invalid value \"%s\" for --metrics-listen: expected PORT or HOST:PORT", address);
        return NULL;
    }

    char *host = host_length
                     ? mem_copy_span(address + bracket_length, host_length - 2 * bracket_length)
                     : mem_copy_text("127.0.0.1");
    int code = getaddrinfo(host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &addresses);

    if (code != 0)
        error_set(err, STATUS_LOCAL, "could not resolve host \"%s\" for --metrics-listen: %s", host,
                  gai_strerror(code));
    free(host);
    return addresses;
}

struct metrics_listener *metrics_listener_open(const char *address, struct error *err)
{
    struct addrinfo *resolved = resolve_address(address, err);
    struct metrics_listener *listener = NULL;

    if (!resolved)
        return NULL;

    int fd = socket(resolved->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(fd, resolved->ai_addr, resolved->ai_addrlen) == 0 &&
        listen(fd, METRICS_MAX_CLIENTS) == 0) {
        listener = mem_alloc_zeroed(1, sizeof *listener);
        listener->fd = fd;
        for (size_t i = 0; i < METRICS_MAX_CLIENTS; i++)
            listener->clients[i].fd = -1;
    } else {
        error_errno(err, "could not listen on \"%s\" for --metrics-listen", address);
        if (fd >= 0)
            close(fd);
    }
    freeaddrinfo(resolved);
    return listener;
}

static void close_client(struct metrics_client *client)
{
    if (client->fd >= 0)
        close(client->fd);
    client->fd = -1;
    buf_release(&client->request);
}

void metrics_listener_close(struct metrics_listener *listener)
{
    if (!listener)
        return;
    for (size_t i = 0; i < METRICS_MAX_CLIENTS; i++)
        close_client(&listener->clients[i]);
    close(listener->fd);
    free(listener);
}

void metrics_listener_get_poll_fds(const struct metrics_listener *listener, struct pollfd *fds)
{
    for (size_t i = 0; i < METRICS_MAX_CLIENTS; i++)
        fds[i] = (struct pollfd){.fd = listener->clients[i].fd, .events = POLLIN};
    fds[METRICS_MAX_CLIENTS] = (struct pollfd){.fd = listener->fd, .events = POLLIN};
}

/* The response is smaller than a socket's buffer, so one send() takes all of it. */
static void send_response(int fd, const char *request)
{
    bool is_found =
        text_has_prefix(request, "GET /metrics ") || text_has_prefix(request, "GET /metrics?");
    struct stage_status status = metrics_get_status();
    struct buf body = {0};

    if (is_found)
        prometheus_append_stages(&body, &status, 1, "");
    else
        buf_add_text(&body, "The only request is GET /metrics.\n");

    char *response =
        mem_format("HTTP/1.1 %s\r\nContent-Length: %zu\r\nConnection: close\r\n"
                   "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n\r\n%s",
                   is_found ? "200 OK" : "404 Not Found", body.len, buf_get_text(&body));

    send(fd, response, strlen(response), MSG_NOSIGNAL);
    free(response);
    buf_release(&body);
}

static void serve_client(struct metrics_client *client)
{
    struct buf *request = &client->request;
    ssize_t size = recv(client->fd, buf_reserve(request, MAX_REQUEST_SIZE), MAX_REQUEST_SIZE, 0);

    if (size < 0 && errno == EAGAIN)
        return;
    request->len += size > 0 ? (size_t)size : 0;

    bool is_complete = strstr(buf_get_text(request), "\r\n\r\n") != NULL;

    if (is_complete)
        send_response(client->fd, request->data);
    if (is_complete || size <= 0 || request->len >= MAX_REQUEST_SIZE)
        close_client(client);
}

void metrics_listener_serve(struct metrics_listener *listener)
{
    int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    if (fd >= 0) {
        /* A new client replaces the oldest one, so idle clients need no timeout. */
        struct metrics_client *client =
            &listener->clients[listener->accepted_count++ % METRICS_MAX_CLIENTS];

        close_client(client);
        client->fd = fd;
    } else if (errno == EMFILE || errno == ENFILE) {
        poll(NULL, 0, ACCEPT_RETRY_DELAY_MS);
    }
    for (size_t i = 0; i < METRICS_MAX_CLIENTS; i++)
        if (listener->clients[i].fd >= 0)
            serve_client(&listener->clients[i]);
}
