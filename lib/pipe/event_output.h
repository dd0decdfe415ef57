/*
 * Buffers a producer's lines and writes them in large blocks. A write that blocks keeps running the
 * periodic callback, and ends on SIGINT or SIGTERM with the rest still buffered. For the main
 * thread only. An offset counts the bytes that were added since event_output_init().
 */
#ifndef PGCDC_PIPE_EVENT_OUTPUT_H
#define PGCDC_PIPE_EVENT_OUTPUT_H

#include "format/pretty.h"

enum { EVENT_OUTPUT_BLOCK_SIZE = 256 * 1024 };

/* Both callbacks are optional, and must not add to the output. */
struct event_output_observer {
    /*
     * Receives each control event before its line of `size` bytes is added at `offset`. Lines that
     * were already at or after the offset of a checkpoint move behind it.
     */
    void (*on_event)(void *context, const struct event *event, uint64_t offset, size_t size);
    /* Receives the size of each block of complete lines that has been written. */
    void (*on_write)(void *context, size_t size);
    void *context;
};

enum event_output_state {
    EVENT_OUTPUT_OPEN,
    EVENT_OUTPUT_ENDED,  /* by event_output_end() */
    EVENT_OUTPUT_FAILED, /* a write failed, the reader is gone, or an `error` line was sent */
};

struct event_output {
    /* The producer may set these two after event_output_init(). */
    enum line_style style; /* of control events */
    struct event_output_observer observer;

    /* Set by the ack tracker: replaces `err` with a sink's own error, if one has sent it. */
    void (*explain_closed_pipe)(void *context, struct error *err);
    void *explain_context;

    /* The producer appends complete change lines here, then calls event_output_flush_if_full(). */
    struct buf buffer;

    /* These are read-only. */
    enum event_output_state state;
    int fd;                     /* the caller closes it */
    char *name;                 /* for messages */
    bool is_pipe;               /* a pipe or socket, so a sink may be reading it */
    bool may_block;             /* not a regular file */
    bool is_blocked;            /* a write is waiting for the reader */
    bool has_partial_line;      /* the written bytes end inside a line */
    uint64_t written_offset;    /* the end of the written bytes */
    uint64_t checkpoint_offset; /* the end of the last checkpoint */
    int64_t serial;             /* of the last checkpoint */
    lsn_t position;             /* the highest of any checkpoint */
};

/* Prepares to write to `fd`. `path` is the name of its file, or NULL for standard output. */
void event_output_init(struct event_output *output, int fd, const char *path);
void event_output_release(struct event_output *output);

/* Returns the offset after the last line that was added, written or not. */
static inline uint64_t event_output_get_offset(const struct event_output *output)
{
    return output->written_offset + output->buffer.len;
}

/* Returns true until the output has ended or failed. */
static inline bool event_output_is_open(const struct event_output *output)
{
    return output->state == EVENT_OUTPUT_OPEN;
}

/* Writes the whole buffer. */
bool event_output_flush(struct event_output *output, struct error *err);

/* Writes the buffer if it holds at least one block. */
static inline bool event_output_flush_if_full(struct event_output *output, struct error *err)
{
    return output->buffer.len < EVENT_OUTPUT_BLOCK_SIZE || event_output_flush(output, err);
}

/* Writes the buffer, and then the complete change lines `lines` without copying them. */
bool event_output_write_lines(struct event_output *output, struct span lines, struct error *err);

/* Adds a control event other than a checkpoint to the buffer. */
void event_output_add_event(struct event_output *output, const struct event *event);
/* Adds the event for `schema` to the buffer. */
void event_output_add_schema(struct event_output *output, const struct table_schema *schema);
/*
 * Inserts `checkpoint`, with the next serial and the current time, before the last `tail_size`
 * bytes of the buffer, which belong to an unfinished transaction. NULL is a checkpoint without a
 * position.
 */
void event_output_add_checkpoint(struct event_output *output,
                                 const struct checkpoint_event *checkpoint, size_t tail_size);
/* Adds `checkpoint`, which may be NULL, at the end of the buffer, and flushes. */
bool event_output_write_checkpoint(struct event_output *output,
                                   const struct checkpoint_event *checkpoint, struct error *err);
/* Treats all lines so far as preceding the last checkpoint, so that they are never discarded. */
void event_output_retain_lines(struct event_output *output);
/* Discards the buffered lines after the last checkpoint. Returns false if some were written. */
bool event_output_discard_uncommitted(struct event_output *output);

/* Writes the `end` event, and closes standard output so that filters flush. */
bool event_output_end(struct event_output *output, struct error *err);
/* Writes an `error` event for `failure` if the output is open and accepts it within a timeout. */
void event_output_send_error(struct event_output *output, const struct error *failure);
/* Fails with STATUS_RETRY if the output is open and its reader has closed the pipe. */
bool event_output_check_reader(struct event_output *output, struct error *err);

#endif
