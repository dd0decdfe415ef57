/* Polls standard input before its first line, and recognizes the exit of a standby. */
#include "apply/first_input.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/wait.h"
#include "format/event_format.h"

enum { DELAY_THRESHOLD_MS = 2000, STANDBY_EXIT_TIMEOUT_MS = 2000, MAX_PEEK_BYTES = 256 };

static bool may_wait_for_input(const struct sink_options *options)
{
    return !options->purge && (!options->file || strcmp(options->file, "-") == 0) &&
           !isatty(STDIN_FILENO);
}

/* Returns true if standard input becomes readable within `timeout_ms`. */
static bool poll_input(int64_t timeout_ms, struct error *err)
{
    struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};

    return wait_poll(&input, 1, timeout_ms, err) && input.revents;
}

bool first_input_is_delayed(const struct sink_options *options)
{
    struct error ignored = {0};
    bool is_delayed = may_wait_for_input(options) && !poll_input(DELAY_THRESHOLD_MS, &ignored);

    error_clear(&ignored);
    return is_delayed;
}

/* Copies up to `size` bytes of a pipe on standard input without consuming them. Returns the count.
 */
static size_t peek_input(char *bytes, size_t size)
{
    int fds[2];

    if (pipe2(fds, O_CLOEXEC) != 0)
        return 0;

    ssize_t count = tee(STDIN_FILENO, fds[1], size, SPLICE_F_NONBLOCK);

    if (count > 0)
        count = read(fds[0], bytes, size);
    close(fds[0]);
    close(fds[1]);
    return count > 0 ? (size_t)count : 0;
}

/* Returns true if the unread input is just an `end` event, which a stopped standby writes. */
static bool has_only_end_event(void)
{
    char bytes[MAX_PEEK_BYTES];
    struct span input = {bytes, peek_input(bytes, sizeof bytes)};
    struct buf end_line = {0};

    event_write(&(struct event){.kind = EVENT_END}, &end_line);

    bool is_end = span_equal(input, buf_get_span(&end_line));

    buf_release(&end_line);
    return is_end;
}

/* Returns true if the producer writes only `end` and closes the pipe, each within a timeout. */
static bool wait_for_standby_exit(void)
{
    struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    struct pollfd hangup = {.fd = STDIN_FILENO};

    if (poll(&input, 1, STANDBY_EXIT_TIMEOUT_MS) <= 0 || !has_only_end_event())
        return false;
    poll(&hangup, 1, STANDBY_EXIT_TIMEOUT_MS);
    return (hangup.revents || signals_is_stop_requested()) && has_only_end_event();
}

bool first_input_wait(const struct sink_options *options, struct error *err)
{
    if (!may_wait_for_input(options))
        return true;

    bool is_readable = poll_input(WAIT_FOREVER, err);

    if ((!is_readable && !err->interrupted) || !wait_for_standby_exit())
        return is_readable;
    error_clear(err);
    return false;
}
