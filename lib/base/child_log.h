/* Collects what a child process prints, so that it can be logged in this program's format. */
#ifndef PGCDC_BASE_CHILD_LOG_H
#define PGCDC_BASE_CHILD_LOG_H

#include "base/buf.h"
#include "base/error.h"

struct child_log {
    int fd;          /* an anonymous file, for the child's stderr */
    int64_t offset;  /* the end of the bytes that were read */
    struct buf text; /* the bytes that were read and not logged */
};

/* Creates the file. child_log_release() is needed also after a failure. */
bool child_log_init(struct child_log *log, struct error *err);
void child_log_release(struct child_log *log);
/* Adds the child's new output to log->text. */
void child_log_read(struct child_log *log);
/* Logs the new complete lines at `level`; if the child `has_exited`, also an incomplete one. */
void child_log_forward(struct child_log *log, const char *level, bool has_exited);

#endif
