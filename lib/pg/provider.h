/* Managed services, where the replication privilege and the server's settings work differently. */
#ifndef PGCDC_PG_PROVIDER_H
#define PGCDC_PG_PROVIDER_H

#include "pg/db.h"

/* An SQL expression: the statement that lets the role named by `name` use replication slots. */
#define SQL_GRANT_REPLICATION(name)                                                            \
    "format(CASE WHEN to_regrole('rds_replication') IS NULL THEN 'ALTER ROLE %I REPLICATION;'" \
    " ELSE 'GRANT rds_replication TO %I;' END, " name ")"

struct provider;

/*
 * Identifies the service by its administrative roles. Returns a static value, also for a server
 * that is not managed; NULL on failure. Works on a replication connection too.
 */
const struct provider *provider_detect(struct db *db, struct error *err);

/*
 * Adds the instruction that changes the setting `name`: SQL where ALTER SYSTEM works, else an SQL
 * comment. `value` is SQL text. The instruction ends in a comment if `needs_restart`.
 */
void provider_add_setting_fix(const struct provider *provider, struct buf *out, const char *name,
                              const char *value, bool needs_restart);

#endif
