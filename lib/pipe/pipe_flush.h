/*
 * Pushes a producer's last lines through a filter that buffers its output.
 *
 * Closing standard output makes filters flush, unless a wrapper such as timeout(1) or a shell
 * function holds the pipe open too. That is a deadlock: the sink waits for the last lines, the
 * producer for the sink, and the wrapper for the producer. Padding fills the filter's buffer.
 */
#ifndef PGCDC_PIPE_PIPE_FLUSH_H
#define PGCDC_PIPE_PIPE_FLUSH_H

#include <stdint.h>

/* A zeroed struct never writes. */
struct pipe_flush {
    int path_fd; /* refers to the pipe without holding it open; 0 or less if there is none */
    int write_count;
    int64_t next_write_ms;
};

/* Schedules the first padding for the pipe `fd` in `delay_ms`. Call it before closing `fd`. */
void pipe_flush_schedule(struct pipe_flush *flush, int fd, int64_t delay_ms);
/* Writes a padded `end` line if one is due, the pipe is empty, and another writer holds it open. */
void pipe_flush_write_if_due(struct pipe_flush *flush);
void pipe_flush_release(struct pipe_flush *flush);

#endif
