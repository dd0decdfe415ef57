#include "base/thread.h"

#include <signal.h>
#include <time.h>

#include "base/wait.h"

bool thread_start(pthread_t *thread, void *(*run)(void *), void *context, struct error *err)
{
    sigset_t all_signals;
    sigset_t saved_mask;

    sigfillset(&all_signals);
    pthread_sigmask(SIG_SETMASK, &all_signals, &saved_mask);

    int error_number = pthread_create(thread, NULL, run, context);

    pthread_sigmask(SIG_SETMASK, &saved_mask, NULL);
    return !error_number ||
           error_set(err, STATUS_LOCAL, "could not start a thread: %s", strerror(error_number));
}

void thread_wait_for_condition(pthread_cond_t *condition, pthread_mutex_t *mutex,
                               int64_t timeout_ms)
{
    int64_t due_ms = clock_get_monotonic_ms() + timeout_ms;
    struct timespec due = {due_ms / 1000, due_ms % 1000 * 1000000};

    pthread_cond_clockwait(condition, mutex, CLOCK_MONOTONIC, &due);
}
