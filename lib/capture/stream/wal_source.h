/*
 * The interface through which the stream reads pgoutput messages. source.c implements it for the
 * walsender, and catchup.c for SQL decoding. Both deliver whole transactions in commit order.
 */
#ifndef PGCDC_CAPTURE_STREAM_WAL_SOURCE_H
#define PGCDC_CAPTURE_STREAM_WAL_SOURCE_H

#include "pg/replication.h"

/* What the stream has read so far, from which a source derives its read batching delay. */
struct wal_read_statistics {
    int64_t lag_ms; /* from commit to sending, if the last frame was a message; else 0 */
    int64_t frame_count;
    double mean_message_size;
};

struct wal_source_ops {
    /* Reads the next frame without blocking, or sets its kind to FRAME_NONE. */
    bool (*read_frame)(void *context, bool in_transaction, struct replication_frame *frame,
                       struct error *err);
    /*
     * Called after each FRAME_NONE. Returns true if it has slept so that more
     * messages can accumulate, in which case the caller reads again instead of waiting.
     */
    bool (*delay_read)(void *context, const struct wal_read_statistics *statistics);
    /*
     * Called before each wait. Sets *socket to the descriptor to poll. `needs_position` asks for an
     * early keepalive with the server's position.
     */
    bool (*prepare_wait)(void *context, bool needs_position, int *socket, struct error *err);
};

struct wal_source {
    const struct wal_source_ops *ops;
    void *context;
};

#endif
