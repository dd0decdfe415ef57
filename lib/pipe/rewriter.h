/*
 * The main loop of a program that rewrites lines between a producer and a sink. It flushes before
 * it waits for input, recomputes the counts in `commit` events, and reports its own failure to the
 * sink.
 */
#ifndef PGCDC_PIPE_REWRITER_H
#define PGCDC_PIPE_REWRITER_H

#include "model/event.h"

/* A program embeds this struct as the first member of its state. */
struct rewriter {
    /* Appends any number of lines to `out`. If it fails, what it appended is discarded. */
    bool (*rewrite_change)(struct rewriter *rewriter, const struct change *change, struct buf *out,
                           struct error *err);
    /*
     * Optional: may modify `event`, a shallow copy, which is then written unless it clears *keep.
     * What it makes the event point to must stay valid until the next call.
     */
    bool (*rewrite_control)(struct rewriter *rewriter, struct event *event, bool *keep,
                            struct error *err);
    /*
     * Optional: appends the changes that rewrite_change() has deferred. It runs before each control
     * line, and at the end of the input.
     */
    bool (*write_pending)(struct rewriter *rewriter, struct buf *out, struct error *err);
    /* Optional: runs at the end of the input, unless the producer has failed. */
    bool (*finish)(struct rewriter *rewriter, struct error *err);
    bool accepts_references; /* else a change with references of pgcdc-claim-check is an error */
};

/* Rewrites standard input to standard output. Pass the result to cli_finish(). */
bool rewriter_run(struct rewriter *rewriter, int64_t max_line, struct error *err);

/* Appends the line of `change` to `out` unchanged. */
static inline void rewriter_copy_change(const struct change *change, struct buf *out)
{
    buf_add_span(out, change->line);
    buf_add_char(out, '\n');
}

#endif
