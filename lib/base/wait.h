/*
 * Clocks, signals, and the one place where a program blocks.
 *
 * Every wait ends on INT or TERM, and runs the periodic callback, so a program that must keep a
 * connection alive does so whatever it is waiting for.
 */
#ifndef PGCDC_BASE_WAIT_H
#define PGCDC_BASE_WAIT_H

#include <poll.h>
#include <stdint.h>

#include "base/error.h"

enum { WAIT_FOREVER = -1, PERIODIC_CALLBACK_INTERVAL_MS = 100 };

/* Returns the monotonic clock in milliseconds. */
int64_t clock_get_monotonic_ms(void);
/* Returns the milliseconds since 1970. */
int64_t clock_get_wall_ms(void);

/* Makes SIGINT and SIGTERM set a flag instead of ending the process, and ignores SIGPIPE. */
void signals_catch(void);
void signals_catch_hangup(void);
/* Returns true once for each SIGHUP. */
bool signals_consume_hangup(void);
/* Returns true from the first SIGINT or SIGTERM until signals_defer(). */
bool signals_is_stop_requested(void);
/* Lets waits block again so that a program can finish cleanly. Another signal ends them anew. */
void signals_defer(void);
/* Returns false, and sets err->interrupted, if a stop is requested. */
bool signals_check(struct error *err);
/* Re-raises a caught SIGINT or SIGTERM, so that the shell sees unfinished work. */
void signals_reraise(void);

/* Returning false ends the wait with `err`. A wait inside the callback does not call it again. */
typedef bool periodic_callback_fn(void *context, struct error *err);
/* Sets the periodic callback of the calling thread. NULL removes it. */
void wait_set_periodic_callback(periodic_callback_fn *run, void *context);
/* For long work that never waits: checks for signals, and runs the periodic callback if it is due.
 */
bool wait_yield(struct error *err);

/* Calls poll(). Returns true when a descriptor is ready or the timeout expires; revents tells
 * which. */
bool wait_poll(struct pollfd *fds, size_t count, int64_t timeout_ms, struct error *err);
bool wait_fd(int fd, short events, int64_t timeout_ms, struct error *err);
bool wait_sleep(int64_t ms, struct error *err);

#endif
