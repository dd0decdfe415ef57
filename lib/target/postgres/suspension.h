/*
 * Drops objects that are in the way of a migration or of a copy, and restores them afterwards.
 *
 * The SQL that recreates an object is read from the target's own catalog. It is stored in
 * pgcdc.suspended_objects by the transaction that drops the object, so a crash loses nothing. If an
 * object cannot be restored, it is discarded only if the source has or had it too; any other one
 * stops the run. An object that also uses another table may wait until that is migrated as well.
 */
#ifndef PGCDC_TARGET_POSTGRES_SUSPENSION_H
#define PGCDC_TARGET_POSTGRES_SUSPENSION_H

#include "state/ledger.h"
#include "target/postgres/connection.h"

/* An SQL expression for the feed that has claimed the table or partition `oid`, or null. */
#define SQL_CLAIMING_FEED(oid)                                                         \
    "(SELECT feed FROM pg_class claimed JOIN pg_namespace ns ON ns.oid = relnamespace" \
    " JOIN pgcdc.claims ON schema_name = nspname::text COLLATE \"default\""            \
    "  AND table_name = relname::text COLLATE \"default\""                             \
    " WHERE claimed.oid = coalesce(pg_partition_root(" oid "), " oid "))"

/* The first columns of a query that lists objects to suspend. */
enum {
    OBJECT_DESCRIPTION, /* its kind and name, for messages */
    OBJECT_DROP,
    OBJECT_DEFINITION,
    OBJECT_FALLBACK,     /* an approximation, if `definition` is rejected; may be null */
    OBJECT_IS_ON_SOURCE, /* the table's schema lists it */
    OBJECT_AWAITED_FEED, /* the feed whose other migrations it may wait for, or null */
    OBJECT_DIGEST,       /* SQL_DEPENDENT_DIGEST */
    OBJECT_CLASS_OID,
    OBJECT_OID,
    OBJECT_FIELD_COUNT,
};

/*
 * Drops and stores each row of `objects`, in order. `label` names the table in messages. Unless
 * `staging_table` is NULL, they are not restored while the table of that name exists.
 */
bool suspension_drop_objects(struct target_connection *connection, const struct db_result *objects,
                             const char *label, const char *staging_table, struct error *err);
/* Makes pgcdc-schema find the table `oid` and its parts by name, before they are created again. */
bool suspension_unbind_table(struct target_connection *connection, uint32_t oid, struct error *err);
/* Records that the source had the objects with the digests in `digest_array`, an SQL array. */
bool suspension_record_former_objects(struct target_connection *connection,
                                      const char *digest_array, struct error *err);
/* Discards the suspended constraints that the source has dropped: those with a digest in
 * `digest_array`, and those of `table` with a name in `name_array`. */
bool suspension_discard_constraints(struct target_connection *connection, const char *table,
                                    const char *name_array, const char *digest_array,
                                    struct error *err);

/* Restores the objects that can be restored after a table's DDL. */
bool suspension_restore_after_ddl(struct target_connection *connection, struct error *err);
/* Restores the objects before a commit, and fails for one that neither can be restored nor wait. */
bool suspension_restore_before_commit(struct target_connection *connection, struct error *err);
/* Ends the wait of the objects of `feed_id` if no table of its `ledger` needs a resync. */
bool suspension_audit_ledger(struct target_connection *connection, const struct ledger *ledger,
                             const char *feed_id, struct error *err);

#endif
