/*
 * Writes the rows of one table. One worker thread for each session reads chunks and converts them
 * to lines. Only the main thread writes them, so no lock is held while the output blocks.
 */
#ifndef PGCDC_CAPTURE_SNAPSHOT_COPY_H
#define PGCDC_CAPTURE_SNAPSHOT_COPY_H

#include "capture/progress.h"
#include "capture/snapshot/session.h"
#include "capture/snapshot/table_options.h"
#include "pg/catalog.h"
#include "pipe/event_output.h"

/* The inputs for copying one table. Everything is borrowed. */
struct table_copy_input {
    const struct table_schema *schema;
    const struct scan_table *scan;
    struct snapshot_table_options options;
    const struct row_filters *row_filters;
    const char *where;                       /* the condition of --where, or NULL */
    const struct snapshot_session *sessions; /* each is inside the snapshot's transaction */
    size_t session_count;
    const struct event *begin_marker;
};

/*
 * Writes the schema and the begin marker once the first chunk is read, and the rows with the
 * position and time of `source`, whose seq it advances past them. Adds their number to
 * progress->row_count. The sessions stay usable after SQLSTATE_SNAPSHOT_UNUSABLE.
 */
bool copy_write_rows(const struct table_copy_input *job, struct change_source *source,
                     struct progress *progress, struct event_output *output, struct error *err);
/* Fails with STATUS_LOCAL if the server rejects job->where as a condition on the table. */
bool copy_check_where(const struct table_copy_input *job, struct error *err);
/* Returns the number of sessions that a copy of `table` can keep busy, from 1 to `jobs`. */
size_t copy_get_session_count(const struct scan_table *table, size_t jobs);

#endif
