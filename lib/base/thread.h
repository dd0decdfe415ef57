/* Starts threads, and makes them wait. */
#ifndef PGCDC_BASE_THREAD_H
#define PGCDC_BASE_THREAD_H

#include <pthread.h>
#include <stdint.h>

#include "base/error.h"

/* Starts a thread that blocks all signals, because they must interrupt the main thread's calls. */
bool thread_start(pthread_t *thread, void *(*run)(void *), void *context, struct error *err);
/* Calls pthread_cond_wait() with a timeout. */
void thread_wait_for_condition(pthread_cond_t *condition, pthread_mutex_t *mutex,
                               int64_t timeout_ms);

#endif
