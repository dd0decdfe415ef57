#include "base/wait.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

static atomic_int caught;
static atomic_bool stopping;
static atomic_bool hung_up;

static _Thread_local struct {
    periodic_callback_fn *run;
    void *context;
    int64_t due;
    bool running;
} periodic_callback;

static int64_t read_clock(clockid_t id)
{
    struct timespec now;

    clock_gettime(id, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int64_t clock_get_monotonic_ms(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

int64_t clock_get_wall_ms(void)
{
    return read_clock(CLOCK_REALTIME);
}

static void record_signal(int number)
{
    if (number == SIGHUP) {
        hung_up = true;
    } else {
        caught = number;
        stopping = true;
    }
}

static void install_signal_handler(int number, void (*handler)(int))
{
    struct sigaction action = {.sa_handler = handler};

    sigaction(number, &action, NULL);
}

void signals_catch(void)
{
    install_signal_handler(SIGINT, record_signal);
    install_signal_handler(SIGTERM, record_signal);
    install_signal_handler(SIGPIPE, SIG_IGN);
    /* A file size limit then reads as a failed write, like a full disk. */
    install_signal_handler(SIGXFSZ, SIG_IGN);
}

void signals_catch_hangup(void)
{
    install_signal_handler(SIGHUP, record_signal);
}

bool signals_consume_hangup(void)
{
    return atomic_exchange(&hung_up, false);
}

bool signals_is_stop_requested(void)
{
    return stopping;
}

void signals_defer(void)
{
    stopping = false;
}

bool signals_check(struct error *err)
{
    if (!stopping)
        return true;
    error_set(err, STATUS_RETRY, "interrupted by a signal");
    err->interrupted = true;
    return false;
}

void signals_reraise(void)
{
    if (caught) {
        install_signal_handler(caught, SIG_DFL);
        raise(caught);
    }
}

void wait_set_periodic_callback(periodic_callback_fn *run, void *context)
{
    periodic_callback.run = run;
    periodic_callback.context = context;
    periodic_callback.due = 0;
}

bool wait_yield(struct error *err)
{
    if (!signals_check(err))
        return false;
    if (!periodic_callback.run || periodic_callback.running ||
        clock_get_monotonic_ms() < periodic_callback.due)
        return true;
    periodic_callback.running = true;
    bool ok = periodic_callback.run(periodic_callback.context, err);
    periodic_callback.running = false;
    periodic_callback.due = clock_get_monotonic_ms() + PERIODIC_CALLBACK_INTERVAL_MS;
    return ok;
}

bool wait_poll(struct pollfd *fds, size_t count, int64_t timeout_ms, struct error *err)
{
    int64_t deadline = timeout_ms < 0 ? INT64_MAX : clock_get_monotonic_ms() + timeout_ms;
    /* Also bounds the delay of a signal that lands just before poll(), or on another thread. */
    int64_t slice =
        periodic_callback.run ? PERIODIC_CALLBACK_INTERVAL_MS : 5 * PERIODIC_CALLBACK_INTERVAL_MS;

    for (;;) {
        if (!wait_yield(err))
            return false;

        int64_t left = deadline - clock_get_monotonic_ms();
        int ready = poll(fds, count, (int)(left < 0 ? 0 : left < slice ? left : slice));

        if (ready > 0 || (ready == 0 && left <= slice))
            return true;
        if (ready < 0 && errno != EINTR)
            return error_errno(err, "could not wait for input");
    }
}

bool wait_fd(int fd, short events, int64_t timeout_ms, struct error *err)
{
    return wait_poll(&(struct pollfd){.fd = fd, .events = events}, 1, timeout_ms, err);
}

bool wait_sleep(int64_t ms, struct error *err)
{
    return wait_poll(NULL, 0, ms, err);
}
