/* The components of the PostgreSQL target that the table operations share during a run. */
#ifndef PGCDC_TARGET_POSTGRES_SESSION_H
#define PGCDC_TARGET_POSTGRES_SESSION_H

#include "pg/server.h"
#include "target/postgres/drift.h"

struct postgres_session {
    const struct apply_policy *policy;
    struct target_connection *connection;
    struct target_catalog *catalog;
    struct postgres_state_store *store;
    struct drift_detector *drift;
    struct parallel_loader *loader;
    struct server_identity server; /* of the target; zeroed until it is needed */
    struct map open_tables;        /* from a table state's id to its struct target_table, or NULL */
};

#endif
