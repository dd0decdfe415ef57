/* The Delta Lake target: a table of Parquet files for each source table, in a directory or on S3.
 */
#ifndef PGCDC_TARGET_DELTA_DELTA_H
#define PGCDC_TARGET_DELTA_DELTA_H

#include "apply/options.h"
#include "storage/object_store.h"

struct delta_options {
    struct sink_options sink;
    struct object_store_options storage;
    int64_t commit_interval_ms;
    int64_t retention_ms;
};

/* Applies the input to the tables under options->storage. */
bool delta_run(const struct delta_options *options, struct error *err);
/* Implements --show-positions. */
bool delta_show_positions(const struct delta_options *options, struct error *err);

#endif
