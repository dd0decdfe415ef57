/*
 * Sets REPLICA IDENTITY FULL on keyless tables. That needs an ACCESS EXCLUSIVE lock, behind which
 * the application's queries would queue, so each table has its own transaction and a short lock
 * timeout.
 */
#ifndef PGCDC_PG_REPLICA_IDENTITY_H
#define PGCDC_PG_REPLICA_IDENTITY_H

#include "pg/publication_plan.h"

/*
 * Alters the keyless ones among `tables` and their partitions, for the publication `name` as in
 * publication_add_identity_sql(). A table that stays locked is STATUS_RETRY.
 */
bool replica_identity_set_tables(struct db *db, const char *name, struct table_oids tables,
                                 struct error *err);
/*
 * Alters the keyless tables of `plan` that this role owns and that match `selection`, which may be
 * NULL. Then it computes the plan again, in which a table that stayed locked is retryable. With
 * `may_wait`, it tries each table for a few seconds, and otherwise once.
 */
bool replica_identity_set_planned(struct db *db, const char *name, struct publication_plan *plan,
                                  const struct selection *selection, bool may_wait,
                                  struct error *err);

#endif
