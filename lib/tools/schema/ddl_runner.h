/* Runs DDL on the target so that no other session waits long behind it. */
#ifndef PGCDC_TOOLS_SCHEMA_DDL_RUNNER_H
#define PGCDC_TOOLS_SCHEMA_DDL_RUNNER_H

#include "pg/db.h"

/* Applies the session settings that the other functions need. */
bool ddl_runner_configure_session(struct db *db, struct error *err);

/*
 * Runs `sql` as one transaction. It waits only briefly for each lock, and tries again for up to
 * `timeout_ms`; then it fails with STATUS_RETRY.
 */
bool ddl_runner_run_with_retry(struct db *db, const char *sql, int64_t timeout_ms,
                               struct error *err);
/* Runs `sql`, a CONCURRENTLY command. It waits without a limit, since nobody waits behind it. */
bool ddl_runner_run_concurrently(struct db *db, const char *sql, struct error *err);

/* A statement for ddl_runner_run_parallel(). `err` starts zeroed, and stays so on success. */
struct parallel_statement {
    char *sql;
    struct error err;
};

/* Runs independent statements on up to `job_count` new connections to the server of `db`. */
bool ddl_runner_run_parallel(struct db *db, struct parallel_statement *statements, size_t count,
                             int64_t job_count, int64_t timeout_ms, struct error *err);

#endif
