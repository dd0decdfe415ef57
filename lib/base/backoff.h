/* Exponential backoff between retries. */
#ifndef PGCDC_BASE_BACKOFF_H
#define PGCDC_BASE_BACKOFF_H

#include <stdint.h>

#include "base/error.h"

struct backoff {
    int64_t delay_ms; /* before the next attempt */
    int64_t max_delay_ms;
};

/* Returns a backoff whose delay starts at `initial_delay_ms` and doubles up to `max_delay_ms`. */
struct backoff backoff_new(int64_t initial_delay_ms, int64_t max_delay_ms);
/* Returns the current delay, and doubles the next one. */
int64_t backoff_next_delay(struct backoff *backoff);
/* Sleeps for backoff_next_delay(). Returns false on a stop signal, like wait_sleep(). */
bool backoff_sleep(struct backoff *backoff, struct error *err);

#endif
