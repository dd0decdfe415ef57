/* Serializes a producer's control events, and writes its buffer without blocking indefinitely. */
#include "pipe/event_output.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

#include "base/failure_mark.h"
#include "base/file.h"
#include "base/invariant.h"
#include "base/wait.h"
#include "pipe/event_metrics.h"
#include "pipe/failure.h"

enum { ERROR_EVENT_TIMEOUT_MS = 2000 };

/* Does nothing: SIGALRM only has to interrupt write(). */
static void handle_alarm(int signal_number)
{
    (void)signal_number;
}

void event_output_init(struct event_output *output, int fd, const char *path)
{
    struct stat status;
    bool has_status = fstat(fd, &status) == 0;

    *output = (struct event_output){
        .fd = fd,
        .name = path ? mem_format("file \"%s\"", path) : mem_copy_text("standard output"),
        .is_pipe = has_status && (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode)),
        .may_block = !has_status || !S_ISREG(status.st_mode),
    };
    if (output->may_block) {
        sigaction(SIGALRM, &(struct sigaction){.sa_handler = handle_alarm}, NULL);
        file_enlarge_pipe_buffer(fd);
    }
}

void event_output_release(struct event_output *output)
{
    buf_release(&output->buffer);
    free(output->name);
    output->name = NULL;
}

/* Calls write() under a timer. O_NONBLOCK would affect every process that shares the pipe. */
static ssize_t write_with_timeout(int fd, struct span bytes)
{
    struct timeval timeout = {.tv_usec = PERIODIC_CALLBACK_INTERVAL_MS * 1000L};

    setitimer(ITIMER_REAL, &(struct itimerval){timeout, timeout}, NULL);
    ssize_t size = write(fd, bytes.data, bytes.len);
    int saved_errno = errno;
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    errno = saved_errno;
    return size;
}

static void mark_failed(struct event_output *output)
{
    if (event_output_is_open(output))
        output->state = EVENT_OUTPUT_FAILED;
}

static bool report_closed_pipe(struct event_output *output, struct error *err)
{
    mark_failed(output);
    error_set(err, STATUS_RETRY, "the reader of %s is gone", output->name);
    if (output->explain_closed_pipe)
        output->explain_closed_pipe(output->explain_context, err);
    err->is_secondary |= failure_mark_is_set_by_reader(output->fd);
    return false;
}

/* Calls write() once, and removes the written part from `bytes`. */
static bool write_once(struct event_output *output, struct span *bytes, struct error *err)
{
    ssize_t size = output->may_block ? write_with_timeout(output->fd, *bytes)
                                     : write(output->fd, bytes->data, bytes->len);

    if (size > 0) {
        output->has_partial_line = bytes->data[size - 1] != '\n';
        output->written_offset += (size_t)size;
        metrics_add_totals(0, size, 0);
        *bytes = (struct span){bytes->data + size, bytes->len - (size_t)size};
    }
    if (size >= 0 || errno == EINTR || errno == EAGAIN)
        return true;
    if (errno == EPIPE || errno == ECONNRESET)
        return report_closed_pipe(output, err);
    mark_failed(output);
    return error_errno(err, "could not write to %s", output->name);
}

/* Writes all of `lines`. After a failure, `lines` is the part that was not written. */
static bool write_block(struct event_output *output, struct span *lines, struct error *err)
{
    size_t size = lines->len;
    bool ok = true;

    while (ok && lines->len) {
        ok = write_once(output, lines, err);
        output->is_blocked = lines->len > 0;
        ok = ok && (!output->is_blocked || wait_fd(output->fd, POLLOUT, WAIT_FOREVER, err));
    }
    output->is_blocked = false;
    if (ok && size && output->observer.on_write)
        output->observer.on_write(output->observer.context, size);
    return ok && wait_yield(err);
}

bool event_output_flush(struct event_output *output, struct error *err)
{
    struct span unwritten = buf_get_span(&output->buffer);
    bool ok = write_block(output, &unwritten, err);

    buf_remove_prefix(&output->buffer, output->buffer.len - unwritten.len);
    return ok;
}

bool event_output_write_lines(struct event_output *output, struct span lines, struct error *err)
{
    bool ok = event_output_flush(output, err) && write_block(output, &lines, err);

    buf_add_span(&output->buffer, lines);
    return ok;
}

/* Inserts the line of `event` before the last `tail_size` bytes of the buffer. */
static void insert_event(struct event_output *output, const struct event *event, size_t tail_size)
{
    const struct event_output_observer *observer = &output->observer;
    struct buf line = {0};

    ASSERT(tail_size <= output->buffer.len);
    line_style_write_event(output->style, event, &line);
    event_metrics_observe_event(STAGE_PRODUCER, event);
    if (observer->on_event)
        observer->on_event(observer->context, event, event_output_get_offset(output) - tail_size,
                           line.len);
    if (line.len) {
        char *tail = buf_reserve(&output->buffer, line.len) - tail_size;

        memmove(tail + line.len, tail, tail_size);
        memcpy(tail, line.data, line.len);
        output->buffer.len += line.len;
    }
    buf_release(&line);
}

void event_output_add_event(struct event_output *output, const struct event *event)
{
    ASSERT(event->kind != EVENT_CHECKPOINT && event->kind != EVENT_CHANGE);
    insert_event(output, event, 0);
}

void event_output_add_schema(struct event_output *output, const struct table_schema *schema)
{
    struct event event = {.kind = EVENT_SCHEMA, .schema = (struct table_schema *)schema};

    insert_event(output, &event, 0);
}

void event_output_add_checkpoint(struct event_output *output,
                                 const struct checkpoint_event *checkpoint, size_t tail_size)
{
    struct event event = {.kind = EVENT_CHECKPOINT,
                          .checkpoint = checkpoint ? *checkpoint : (struct checkpoint_event){0}};

    event.checkpoint.serial = ++output->serial;
    event.checkpoint.ts_ms = clock_get_wall_ms();
    insert_event(output, &event, tail_size);
    output->position = lsn_max(output->position, event.checkpoint.lsn);
    output->checkpoint_offset = event_output_get_offset(output) - tail_size;
}

bool event_output_write_checkpoint(struct event_output *output,
                                   const struct checkpoint_event *checkpoint, struct error *err)
{
    event_output_add_checkpoint(output, checkpoint, 0);
    return event_output_flush(output, err);
}

void event_output_retain_lines(struct event_output *output)
{
    output->checkpoint_offset = event_output_get_offset(output);
}

bool event_output_discard_uncommitted(struct event_output *output)
{
    struct buf *buffer = &output->buffer;

    if (output->written_offset <= output->checkpoint_offset) {
        buffer->len = output->checkpoint_offset - output->written_offset;
        return true;
    }

    /* The rest of a partially written line stays, so that the next line starts on its own. */
    const char *line_end =
        output->has_partial_line && buffer->len ? memchr(buffer->data, '\n', buffer->len) : NULL;
    buffer->len = line_end ? (size_t)(line_end - buffer->data) + 1 : 0;
    return false;
}

/* Redirects standard output to /dev/null. After a close(), the next socket would get its number. */
static bool close_stdout(struct error *err)
{
    int null_fd = open("/dev/null", O_WRONLY | O_CLOEXEC);
    bool ok = (null_fd >= 0 && dup2(null_fd, STDOUT_FILENO) >= 0) ||
              error_errno(err, "could not close standard output");

    if (null_fd >= 0)
        close(null_fd);
    return ok;
}

bool event_output_end(struct event_output *output, struct error *err)
{
    event_output_add_event(output, &(struct event){.kind = EVENT_END});
    if (!event_output_flush(output, err))
        return false;
    output->state = EVENT_OUTPUT_ENDED;
    return output->fd != STDOUT_FILENO || close_stdout(err);
}

void event_output_send_error(struct event_output *output, const struct error *failure)
{
    int64_t deadline_ms = clock_get_monotonic_ms() + ERROR_EVENT_TIMEOUT_MS;
    struct pollfd writable = {.fd = output->fd, .events = POLLOUT};
    struct event event = failure_build_event(failure);
    struct error ignored = {0};

    if (!event_output_is_open(output) || output->style != LINE_STYLE_FULL || isatty(output->fd))
        return;
    event_output_discard_uncommitted(output);
    event_output_add_event(output, &event);

    struct span unwritten = buf_get_span(&output->buffer);
    while (unwritten.len && clock_get_monotonic_ms() < deadline_ms &&
           poll(&writable, 1, PERIODIC_CALLBACK_INTERVAL_MS) >= 0 &&
           write_once(output, &unwritten, &ignored))
        continue;
    output->buffer.len = 0;
    mark_failed(output);
    error_clear(&ignored);
}

bool event_output_check_reader(struct event_output *output, struct error *err)
{
    struct pollfd hangup = {.fd = output->fd};

    if (!event_output_is_open(output) || !output->may_block || poll(&hangup, 1, 0) <= 0)
        return true;
    return report_closed_pipe(output, err);
}
