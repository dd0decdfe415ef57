/* The pipeline that writes the target: the tables that are its job, and its position. */
#ifndef PGCDC_TOOLS_SCHEMA_PIPELINE_H
#define PGCDC_TOOLS_SCHEMA_PIPELINE_H

#include "tools/schema/comparison.h"

struct pipeline_feed {
    char *slot_name;
    char *publication;
};

/* Starts zeroed. */
struct schema_pipeline {
    struct map claimed_tables;   /* the target's OIDs of the tables that a feed owns */
    struct map published_tables; /* the source's OIDs of the tables that a feed will create */
    struct pipeline_feed *feeds; /* those whose slots exist */
    size_t feed_count;
    bool is_running; /* one of those slots is active */
};

/* Reads the feeds from the source's database, or only that of `slot_name` unless it is NULL. */
bool schema_pipeline_read(struct schema_pipeline *pipeline,
                          const struct schema_comparison *comparison, const char *slot_name,
                          struct error *err);
/* Frees the contents of `pipeline`, and zeroes it. */
void schema_pipeline_release(struct schema_pipeline *pipeline);

/* Returns true if pgcdc-apply maintains the columns of `table`, a root table of the source. */
bool schema_pipeline_owns_table(const struct schema_pipeline *pipeline,
                                const struct schema_object *table);

/*
 * Sets *position to an LSN, at most `lsn`, below which the target has every change. Waits up to
 * `timeout_ms` for a running pipeline to reach `lsn`. A stopped one has reached it if its slot has
 * no change to deliver.
 */
bool schema_pipeline_wait(const struct schema_pipeline *pipeline,
                          const struct schema_comparison *comparison, lsn_t lsn, int64_t timeout_ms,
                          lsn_t *position, struct error *err);

#endif
