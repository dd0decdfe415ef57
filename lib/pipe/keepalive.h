/*
 * Repeats a line on a sink's channel from a thread, whatever the main thread waits for. By these
 * lines the producer distinguishes a slow sink from a frozen one.
 */
#ifndef PGCDC_PIPE_KEEPALIVE_H
#define PGCDC_PIPE_KEEPALIVE_H

#include "base/buf.h"
#include "base/error.h"

enum { KEEPALIVE_INTERVAL_MS = 500 };

struct keepalive;

/* Starts writing a copy of `line` to `fd` at each interval. Returns NULL on failure. */
struct keepalive *keepalive_start(int fd, struct span line, struct error *err);
/* Ends the thread, and frees `keepalive`, which may be NULL. */
void keepalive_stop(struct keepalive *keepalive);
/* Keeps the thread from writing until keepalive_unlock(). Both accept NULL. */
void keepalive_lock(struct keepalive *keepalive);
/* Lets the thread write again. */
void keepalive_unlock(struct keepalive *keepalive);

#endif
