/* `pgcdc-schema copy` and `sync`: plans and runs steps until no further one succeeds. */
#ifndef PGCDC_TOOLS_SCHEMA_SYNC_H
#define PGCDC_TOOLS_SCHEMA_SYNC_H

#include "tools/schema/compare.h"

enum schema_section { SECTION_ALL, SECTION_PRE_DATA, SECTION_POST_DATA };

struct schema_sync_options {
    struct schema_scope scope;
    const char *slot; /* NULL for every slot that feeds the target */
    bool is_copy;
    int section; /* an enum schema_section */
    int64_t job_count;
    int64_t timeout_ms; /* for a lock, and for the pipeline */
};

/*
 * Changes the target's schema. Fails with STATUS_RETRY if a difference remains that a later run can
 * remove, and with STATUS_PERMANENT for any other. It logs each such difference.
 */
bool schema_sync_run(struct db *source, struct db *target,
                     const struct schema_sync_options *options, struct error *err);

#endif
