/* A loopback TCP proxy that delays, cuts or silently drops connections, for tests. */
#include <arpa/inet.h>
#include <errno.h>
#include <linux/filter.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <time.h>
#include <unistd.h>

#include "base/cli.h"

/* The window is what a link may have in flight each way. */
enum { MAX_ENDS = 512, CHUNK_SIZE = 256 * 1024, WINDOW = 8 * 1024 * 1024, NS_PER_MS = 1000000 };

/* Bytes on their way. An empty chunk is the end of the stream. */
struct chunk {
    struct chunk *next;
    int64_t due;
    size_t len;
    size_t sent;
    char data[];
};

/* One socket, and what waits to be written to it. Ends 2n and 2n + 1 are one connection. */
struct end {
    int fd; /* 0 if unused */
    bool drained;
    size_t queued;
    struct chunk *first;
    struct chunk *last;
};

static struct end ends[MAX_ENDS];
static int64_t port;
static int64_t delay_ms;

static const struct cli_option options[] = {
    OPT_COUNT('p', "port", &port, 1, 65535, "the loopback port to lead to"),
    OPT_DURATION(0, "delay", &delay_ms, "hold all bytes this long, each way"),
    OPT_END,
};

static const struct cli_program program = {
    .purpose = "prints a loopback port, and passes on what connects to it.",
    .usage = "--port=N [--delay=DURATION]",
    .epilogue = "USR1 cuts the open connections, and USR2 drops them in silence.\n",
    .options = options,
};

static int require_success(int result, const char *call)
{
    if (result < 0) {
        perror(call);
        exit(STATUS_LOCAL);
    }
    return result;
}

static int64_t get_clock_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 * NS_PER_MS + now.tv_nsec;
}

static struct sockaddr_in get_loopback_address(int64_t number)
{
    return (struct sockaddr_in){.sin_family = AF_INET,
                                .sin_port = htons((uint16_t)number),
                                .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

static void remove_first_chunk(struct end *end)
{
    struct chunk *chunk = end->first;

    end->first = chunk->next;
    end->queued -= chunk->len;
    free(chunk);
}

/* A silent socket stays open, and its filter keeps even the kernel from answering keepalives. */
static void close_connection(size_t index, bool silently)
{
    struct sock_filter discard = BPF_STMT(BPF_RET | BPF_K, 0);
    struct sock_fprog filter = {1, &discard};

    for (size_t i = index & ~(size_t)1; i <= (index | 1); i++) {
        if (silently)
            require_success(
                setsockopt(ends[i].fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter),
                "setsockopt");
        else
            close(ends[i].fd);
        while (ends[i].first)
            remove_first_chunk(&ends[i]);
        ends[i] = (struct end){0};
    }
}

static void accept_connection(int listener)
{
    struct sockaddr_in address = get_loopback_address(port);
    int client = require_success(accept(listener, NULL, NULL), "accept");
    int server = require_success(socket(AF_INET, SOCK_STREAM, 0), "socket");
    size_t i = 0;

    while (i < MAX_ENDS && ends[i].fd)
        i += 2;
    if (i == MAX_ENDS || connect(server, (struct sockaddr *)&address, sizeof address) < 0) {
        close(client);
        close(server);
        return;
    }
    setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(server, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    ends[i].fd = client;
    ends[i + 1].fd = server;
}

static void receive_data(struct end *from, struct end *to)
{
    static char bytes[CHUNK_SIZE];
    ssize_t byte_count = recv(from->fd, bytes, sizeof bytes, MSG_DONTWAIT);

    if (byte_count < 0 && errno == EAGAIN)
        return;

    size_t len = byte_count < 0 ? 0 : (size_t)byte_count;
    struct chunk *chunk = mem_resize(NULL, 1, sizeof *chunk + len);
    *chunk = (struct chunk){.due = get_clock_ns() + delay_ms * NS_PER_MS, .len = len};
    memcpy(chunk->data, bytes, len);
    *(to->first ? &to->last->next : &to->first) = chunk;
    to->last = chunk;
    to->queued += len;
    from->drained = len == 0;
}

/* Writes what is due. False once the connection is over. */
static bool send_due_data(struct end *end)
{
    for (struct chunk *c; (c = end->first) && c->due <= get_clock_ns(); remove_first_chunk(end)) {
        if (c->len == 0)
            return false;

        ssize_t put =
            send(end->fd, c->data + c->sent, c->len - c->sent, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (put < 0)
            return errno == EAGAIN;
        c->sent += (size_t)put;
        if (c->sent < c->len)
            break;
    }
    return true;
}

/* Fills `fds`, and returns the nanoseconds until the next chunk is due, or a second. */
static int64_t prepare_poll(struct pollfd *fds)
{
    int64_t now = get_clock_ns();
    int64_t pause = 1000 * NS_PER_MS - 1;

    for (size_t i = 0; i < MAX_ENDS; i++) {
        const struct end *end = &ends[i];
        short events = end->fd && !end->drained && ends[i ^ 1].queued < WINDOW ? POLLIN : 0;

        if (end->first && end->first->due <= now)
            events |= POLLOUT;
        else if (end->first && end->first->due - now < pause)
            pause = end->first->due - now;
        fds[i] = (struct pollfd){.fd = events ? end->fd : -1, .events = events};
    }
    return pause;
}

static void handle_signal(int signals)
{
    struct signalfd_siginfo info;

    require_success((int)read(signals, &info, sizeof info), "read");
    for (size_t i = 0; i < MAX_ENDS; i += 2)
        if (ends[i].fd)
            close_connection(i, info.ssi_signo == SIGUSR2);
}

static _Noreturn void run_event_loop(int listener, int signals)
{
    struct pollfd fds[MAX_ENDS + 2] = {[MAX_ENDS] = {listener, POLLIN, 0}, {signals, POLLIN, 0}};

    for (;;) {
        struct timespec pause = {.tv_nsec = prepare_poll(fds)};

        require_success(ppoll(fds, MAX_ENDS + 2, &pause, NULL), "ppoll");
        for (size_t i = 0; i < MAX_ENDS; i++)
            if (fds[i].revents && fds[i].events & POLLIN)
                receive_data(&ends[i], &ends[i ^ 1]);
        for (size_t i = 0; i < MAX_ENDS; i++)
            if (!send_due_data(&ends[i]))
                close_connection(i, false);
        if (fds[MAX_ENDS].revents)
            accept_connection(listener);
        if (fds[MAX_ENDS + 1].revents)
            handle_signal(signals);
    }
}

int main(int argc, char **argv)
{
    struct sockaddr_in address = get_loopback_address(0);
    socklen_t size = sizeof address;
    sigset_t caught;

    cli_parse(&program, argc, argv);
    if (!port)
        cli_exit_with_usage_error("--port is required");
    sigemptyset(&caught);
    sigaddset(&caught, SIGUSR1);
    sigaddset(&caught, SIGUSR2);
    sigprocmask(SIG_BLOCK, &caught, NULL);

    int listener = require_success(socket(AF_INET, SOCK_STREAM, 0), "socket");
    require_success(bind(listener, (struct sockaddr *)&address, size), "bind");
    require_success(listen(listener, SOMAXCONN), "listen");
    require_success(getsockname(listener, (struct sockaddr *)&address, &size), "getsockname");
    printf("%d\n", ntohs(address.sin_port));
    fflush(stdout);
    run_event_loop(listener, require_success(signalfd(-1, &caught, 0), "signalfd"));
}
