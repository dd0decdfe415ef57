/* Which roles of the source may control a pipeline, or add events to it. */
#ifndef PGCDC_PG_ROLES_H
#define PGCDC_PG_ROLES_H

#include "pg/db.h"

/* An SQL subquery with the column `oid`: the roles that may read a replication slot. */
#define SQL_SLOT_READERS                                                       \
    "(SELECT reader.oid FROM pg_roles reader WHERE rolsuper OR rolreplication" \
    " OR pg_has_role(reader.oid,"                                              \
    "  (SELECT oid FROM pg_roles WHERE rolname = 'rds_replication'), 'MEMBER'))"

/* Fails with STATUS_PERMANENT unless the current role is in SQL_SLOT_READERS. */
bool roles_require_slot_reader(struct db *db, struct error *err);

/*
 * Finds a login role that can emit logical messages only through the default grant to PUBLIC, and
 * can neither read slots nor insert into a table that `publication` lists. Sets *role_name, which
 * the caller frees, to its quoted name, or to NULL if there is no such role.
 */
bool roles_find_untrusted_emitter(struct db *db, const char *publication, char **role_name,
                                  struct error *err);

/* Sets *is_granted to whether PUBLIC has the INSERT privilege on a column of table `oid`. */
bool roles_check_public_insert(struct db *db, uint32_t oid, bool *is_granted, struct error *err);

#endif
