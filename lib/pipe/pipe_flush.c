/* Reopens a closed pipe through /proc, and writes padded `end` lines to it. */
#include "pipe/pipe_flush.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/wait.h"
#include "format/event_format.h"

/* A line with this much padding is shorter than PIPE_BUF, so that its write is atomic. */
enum { PADDING_SIZE = PIPE_BUF - 64, MAX_WRITE_COUNT = 17, WRITE_INTERVAL_MS = 500 };

static int reopen_fd(int fd, int flags)
{
    char path[sizeof "/proc/self/fd/2147483647"];

    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return open(path, flags | O_NONBLOCK | O_CLOEXEC);
}

void pipe_flush_schedule(struct pipe_flush *flush, int fd, int64_t delay_ms)
{
    pipe_flush_release(flush);
    *flush = (struct pipe_flush){.path_fd = reopen_fd(fd, O_PATH),
                                 .next_write_ms = clock_get_monotonic_ms() + delay_ms};
}

/* Returns true if reading the pipe would block, so it is empty and still has a writer. */
static bool is_empty_with_writer(int path_fd)
{
    struct pollfd reader = {.fd = reopen_fd(path_fd, O_RDONLY), .events = POLLIN};

    if (reader.fd < 0)
        return false;

    bool would_block = poll(&reader, 1, 0) == 0;
    close(reader.fd);
    return would_block;
}

static bool write_padded_line(int fd)
{
    char *padding = mem_format("%*s", PADDING_SIZE, "");
    struct buf line = {0};

    event_write(&(struct event){.kind = EVENT_END, .end.padding = padding}, &line);

    bool is_written = write(fd, line.data, line.len) > 0;
    buf_release(&line);
    free(padding);
    return is_written;
}

void pipe_flush_write_if_due(struct pipe_flush *flush)
{
    if (flush->path_fd <= 0 || flush->write_count == MAX_WRITE_COUNT ||
        clock_get_monotonic_ms() < flush->next_write_ms)
        return;
    flush->next_write_ms = clock_get_monotonic_ms() + WRITE_INTERVAL_MS;

    int fd = is_empty_with_writer(flush->path_fd) ? reopen_fd(flush->path_fd, O_WRONLY) : -1;
    if (fd < 0)
        return;
    flush->write_count += write_padded_line(fd);
    close(fd);
}

void pipe_flush_release(struct pipe_flush *flush)
{
    if (flush->path_fd > 0)
        close(flush->path_fd);
    flush->path_fd = 0;
}
