/* The connections and settings that all tables of a pgcdc-verify run share. */
#ifndef PGCDC_TOOLS_VERIFY_CONTEXT_H
#define PGCDC_TOOLS_VERIFY_CONTEXT_H

#include "tools/target_state.h"
#include "tools/verify/in_flight_changes.h"
#include "tools/verify/options.h"

/* verify.c fills and releases it. */
struct verify_context {
    const struct verify_options *options;
    struct db *dbs[SIDE_COUNT];
    struct catalog catalog; /* of the source */
    struct feed_source feed;
    struct name_mapping name_mapping;
    struct slot_peeker *peeker; /* NULL if no slot can show the in-flight changes */
};

#endif
