/*
 * The copies of a stream. stream_copy_start.c decides what to copy and starts the workers;
 * stream_copy_chunks.c writes their rows between the live changes.
 */
#ifndef PGCDC_CAPTURE_STREAM_STREAM_COPIES_H
#define PGCDC_CAPTURE_STREAM_STREAM_COPIES_H

#include "capture/copy/copy_worker.h"

enum { MAX_COPY_WORKERS = 4 };

struct running_worker {
    struct copy_worker *worker; /* NULL if the entry is free */
    struct copy_job *current;   /* whose rows it is sending; or NULL */
    bool is_probe;              /* it only shows when a snapshot can be taken without waiting */
};

/* Starts zeroed. */
struct stream_copies {
    struct copy_set set;
    struct running_worker workers[MAX_COPY_WORKERS];
    size_t next_worker_index; /* the workers take turns */

    bool is_restored; /* from the sinks' hellos */
    int64_t next_launch_ms;
    bool lacks_watermark_privilege;
    int probe_count; /* since the last snapshot */

    lsn_t watermark_lsn; /* the stream must be beyond it before the next chunk */
    int64_t next_step_ms;
    int64_t last_chunk_ms; /* when it began */
    int64_t last_chunk_size;
    int64_t empty_chunk_count; /* consecutive ones */

    bool sinks_may_have_entries;
    struct backfill_entry *entries; /* of the last checkpoint */
    size_t entry_capacity;
};

struct stream;

/* stream_copy_start.c */

/* Restores the copies that the sinks' hellos list, once the backfills have been resumed. */
void stream_restore_copies(struct stream *stream);
/*
 * Starts the copies that the sinks lack or a repair requests, and writes small tables at once. Sets
 * *has_work if it has written a table, or a copy is unfinished.
 */
bool stream_copy_due_tables(struct stream *stream, bool *has_work, struct error *err);
/* Returns true if a sink would skip a checkpoint at the stream's position, with its copies. */
bool stream_is_behind_sinks(const struct stream *stream);
/* Adds the `schema` event and the marker that begin the chunked `copy` at `lsn`. */
void stream_add_copy_marker(struct stream *stream, struct copy_job *copy, lsn_t lsn);
/* Ends the worker `running`, and makes its copies pending. `cause`, unless empty, is logged. */
void stream_stop_copy_worker(struct stream *stream, struct running_worker *running,
                             struct span cause);
/* Ends the worker `running`, which has sent all tables. The ones that it omitted are gone. */
void stream_finish_copy_worker(struct stream *stream, struct running_worker *running);
/* Ends all workers, and makes all copies pending, since the connection is lost. */
void stream_interrupt_copies(struct stream *stream);
/* Ends all workers, and frees the copies. */
void stream_release_copies(struct stream *stream);

/* stream_copy_chunks.c */

/* Returns true if the sinks, the source and the options permit chunked copies. */
bool stream_can_write_chunks(const struct stream *stream);
/* Returns the table of `copy` in the catalog cache; NULL if it is gone or no longer selected. */
const struct table_schema *stream_find_copied_table(const struct stream *stream,
                                                    const struct copy_job *copy);
/* Commits a WAL record, and sets watermark_lsn to its position. */
bool stream_emit_watermark(struct stream *stream, struct error *err);
/* Writes the next chunk and its checkpoint if one is ready. Call it between transactions. */
bool stream_write_copy_chunk(struct stream *stream, struct error *err);
/* Returns the milliseconds until stream_write_copy_chunk() is due, or WAIT_FOREVER. */
int64_t stream_get_copy_timeout_ms(const struct stream *stream);
/* Appends the running copies to the backfill list of `checkpoint`, and removes the complete ones.
 */
void stream_list_copies(struct stream *stream, struct checkpoint_event *checkpoint);

#endif
