/*
 * Copies all tables for pgcdc-snapshot, and takes a further snapshot for those that one cannot
 * finish. A table that fails before its first line is left for the next snapshot. After a later
 * failure, all tables since the last checkpoint are voided and copied again.
 */
#ifndef PGCDC_CAPTURE_SNAPSHOT_TABLE_LOOP_H
#define PGCDC_CAPTURE_SNAPSHOT_TABLE_LOOP_H

#include "capture/snapshot/snapshot.h"

struct table_loop_options {
    struct snapshot_request request;
    bool sequences;
    /* Makes the reader of the output discard the lines after the last checkpoint. */
    bool (*void_uncommitted)(void *context, struct error *err);
    void *context;
};

/* Writes the tables, and their sequences if requested. The caller writes the last checkpoint. */
bool table_loop_copy_all(const struct table_loop_options *options, struct event_output *output,
                         struct error *err);

#endif
