#include "base/child_log.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/log.h"

bool child_log_init(struct child_log *log, struct error *err)
{
    *log = (struct child_log){.fd = memfd_create("child-log", MFD_CLOEXEC)};
    return log->fd >= 0 || error_errno(err, "could not create a temporary file");
}

void child_log_release(struct child_log *log)
{
    if (log->fd >= 0)
        close(log->fd);
    buf_release(&log->text);
}

void child_log_read(struct child_log *log)
{
    enum { READ_SIZE = 65536 };
    ssize_t size;

    while ((size = pread(log->fd, buf_reserve(&log->text, READ_SIZE), READ_SIZE, log->offset)) >
           0) {
        log->text.len += (size_t)size;
        log->offset += size;
    }
}

void child_log_forward(struct child_log *log, const char *level, bool has_exited)
{
    child_log_read(log);

    size_t length = log->text.len;
    while (!has_exited && length && log->text.data[length - 1] != '\n')
        length--;
    for (struct span rest = {log->text.data, length}, line; span_consume_line(&rest, &line);)
        log_line(level, "%.*s", SPAN_ARGS(line));
    buf_remove_prefix(&log->text, length);
}
