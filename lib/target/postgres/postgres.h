/* PostgreSQL as a target of pgcdc-apply. */
#ifndef PGCDC_TARGET_POSTGRES_POSTGRES_H
#define PGCDC_TARGET_POSTGRES_POSTGRES_H

#include "apply/target.h"
#include "pg/db.h"

enum { POSTGRES_MAX_JOBS = 32 };

struct postgres_options {
    struct db_address address;
    struct sink_options sink;
    int64_t job_count; /* the connections that load snapshot rows; 0 for one */
    bool fire_triggers;
    bool no_prefetch;
    const char *origin;
};

/* Connects to the target, and applies the input until it ends. */
bool postgres_apply(const struct postgres_options *options, struct error *err);

#endif
