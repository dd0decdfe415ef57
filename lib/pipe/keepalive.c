/* The thread that writes a sink's keepalive lines. */
#include "pipe/keepalive.h"

#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/thread.h"

struct keepalive {
    int fd;
    struct buf line;
    pthread_t thread;
    pthread_mutex_t mutex; /* guards writes to `fd`, and is_stopping */
    pthread_cond_t stop_condition;
    bool is_stopping;
};

static void *write_lines(void *context)
{
    struct keepalive *keepalive = context;
    struct pollfd output = {.fd = keepalive->fd, .events = POLLOUT};

    pthread_mutex_lock(&keepalive->mutex);
    while (!keepalive->is_stopping) {
        thread_wait_for_condition(&keepalive->stop_condition, &keepalive->mutex,
                                  KEEPALIVE_INTERVAL_MS);
        /* A short line is written whole or not at all. The main thread detects a lasting error. */
        if (!keepalive->is_stopping && poll(&output, 1, 0) > 0 &&
            write(keepalive->fd, keepalive->line.data, keepalive->line.len) < 0)
            continue;
    }
    pthread_mutex_unlock(&keepalive->mutex);
    return NULL;
}

static void free_keepalive(struct keepalive *keepalive)
{
    pthread_cond_destroy(&keepalive->stop_condition);
    pthread_mutex_destroy(&keepalive->mutex);
    buf_release(&keepalive->line);
    free(keepalive);
}

struct keepalive *keepalive_start(int fd, struct span line, struct error *err)
{
    struct keepalive *keepalive = mem_alloc_zeroed(1, sizeof *keepalive);

    keepalive->fd = fd;
    buf_add_span(&keepalive->line, line);
    pthread_mutex_init(&keepalive->mutex, NULL);
    pthread_cond_init(&keepalive->stop_condition, NULL);
    if (thread_start(&keepalive->thread, write_lines, keepalive, err))
        return keepalive;
    free_keepalive(keepalive);
    return NULL;
}

void keepalive_stop(struct keepalive *keepalive)
{
    if (!keepalive)
        return;
    pthread_mutex_lock(&keepalive->mutex);
    keepalive->is_stopping = true;
    pthread_cond_signal(&keepalive->stop_condition);
    pthread_mutex_unlock(&keepalive->mutex);
    pthread_join(keepalive->thread, NULL);
    free_keepalive(keepalive);
}

void keepalive_lock(struct keepalive *keepalive)
{
    if (keepalive)
        pthread_mutex_lock(&keepalive->mutex);
}

void keepalive_unlock(struct keepalive *keepalive)
{
    if (keepalive)
        pthread_mutex_unlock(&keepalive->mutex);
}
