/* The HTTP server of --metrics-listen. It never blocks, so no client can delay another. */
#ifndef PGCDC_BASE_METRICS_LISTENER_H
#define PGCDC_BASE_METRICS_LISTENER_H

#include <poll.h>

#include "base/error.h"

enum { METRICS_MAX_CLIENTS = 16, METRICS_LISTENER_FD_COUNT = METRICS_MAX_CLIENTS + 1 };

struct metrics_listener;

/* Listens on `address`, which is [HOST:]PORT with 127.0.0.1 as the default. NULL on failure. */
struct metrics_listener *metrics_listener_open(const char *address, struct error *err);
/* Closes all sockets. Accepts NULL. */
void metrics_listener_close(struct metrics_listener *listener);
/* Fills METRICS_LISTENER_FD_COUNT entries for poll(). */
void metrics_listener_get_poll_fds(const struct metrics_listener *listener, struct pollfd *fds);
/* Accepts a pending connection, and answers the requests that are complete. */
void metrics_listener_serve(struct metrics_listener *listener);

#endif
