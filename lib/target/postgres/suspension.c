/* Stores and restores the rows of pgcdc.suspended_objects. */
#include "target/postgres/suspension.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/wait.h"
#include "pg/constraints.h"
#include "target/postgres/locks.h"

/* Attempts to restore a waiting object use at most 1/RETRY_COST_FACTOR of the time. */
enum { MIN_RETRY_INTERVAL_MS = 5000, RETRY_COST_FACTOR = 100 };

static const char FIND_TABLES[] =
    "SELECT to_regclass('pgcdc.suspended_objects') IS NOT NULL,"
    " has_table_privilege(to_regclass('pgcdc.schema_objects'), 'UPDATE'),"
    " (SELECT has_schema_privilege(oid, 'CREATE') FROM pg_namespace WHERE nspname = 'pgcdc')";

enum { HAS_OWN_TABLES, HAS_SCHEMA_OBJECTS, MAY_CREATE_TABLES, FOUND_FLAG_COUNT };

/* The lock makes a concurrent process wait, instead of failing on the catalog's unique index. */
static const char CREATE_TABLES[] =
    "SELECT pg_advisory_xact_lock(hashtextextended('pgcdc suspended_objects', 0));"
    "CREATE TABLE IF NOT EXISTS pgcdc.suspended_objects ("
    " id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, description text NOT NULL,"
    " definition text NOT NULL, fallback text, is_on_source boolean NOT NULL, awaited_feed text,"
    " digest bigint, staging_table text);"
    "CREATE TABLE IF NOT EXISTS pgcdc.former_objects (digest bigint PRIMARY KEY)";

/* The next pgcdc-schema sync finds an object that it has created by its name again. */
static const char UNBIND_SCHEMA_OBJECT[] =
    "UPDATE pgcdc.schema_objects SET object_oid = NULL, definition = NULL"
    " WHERE class_oid = $1 AND object_oid = $2 RETURNING true";

static const char UNBIND_TABLE[] =
    "UPDATE pgcdc.schema_objects SET object_oid = NULL, definition = NULL"
    " WHERE (class_oid, object_oid) IN (SELECT 'pg_class'::regclass::oid, $1::oid UNION ALL"
    " SELECT classid, objid FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = "
    "$1)";

static const char INSERT_OBJECT[] =
    "INSERT INTO pgcdc.suspended_objects VALUES (DEFAULT, $1, $2, $3,"
    " $4 OR EXISTS (SELECT FROM pgcdc.former_objects WHERE digest = $6), $5, $6, $7)";

/* clang-format off */
static const char DISCARD_CONSTRAINTS[] =
    "DELETE FROM pgcdc.suspended_objects WHERE digest = ANY ($3::int8[]) OR digest IN ("
    " SELECT " SQL_DEPENDENT_DIGEST("'constraint'", "name")
    " FROM pg_class c, unnest($2::text[]) name WHERE c.oid = $1::regclass)";
/* clang-format on */

/* An object can only depend on those that were dropped after it. */
static const char LIST_OBJECTS[] =
    "SELECT id, description, definition, fallback, is_on_source, awaited_feed,"
    " to_regclass(staging_table) IS NOT NULL"
    " FROM pgcdc.suspended_objects ORDER BY id DESC FOR UPDATE SKIP LOCKED";

enum {
    STORED_ID,
    STORED_DESCRIPTION,
    STORED_DEFINITION,
    STORED_FALLBACK,
    STORED_IS_ON_SOURCE,
    STORED_AWAITED_FEED,
    STORED_AWAITS_COPY,
};

/* One attempt to restore all stored objects. */
struct restore_attempt {
    struct target_connection *connection;
    bool precedes_commit;
    const char *settled_feed; /* a feed with no migration left to wait for; or NULL */
    struct db_result *objects;
    bool has_waiting_object;
};

/* Sets the flags at `found` from FIND_TABLES. */
static bool find_tables(struct db *db, bool found[FOUND_FLAG_COUNT], struct error *err)
{
    struct db_result *result = db_query_prepared(db, FIND_TABLES, DB_NO_ARGS, err);

    if (!result)
        return false;
    for (int i = 0; i < FOUND_FLAG_COUNT; i++)
        found[i] = db_get_bool(result, 0, i);
    db_result_free(result);
    return true;
}

/* Calls find_tables(), and creates this file's tables if they are missing. */
static bool ensure_tables(struct db *db, bool found[FOUND_FLAG_COUNT], struct error *err)
{
    return find_tables(db, found, err) &&
           (found[HAS_OWN_TABLES] || db_execute(db, CREATE_TABLES, DB_NO_ARGS, err));
}

/* A table with pending constraint checks cannot be altered. */
static bool run_ddl(struct target_connection *connection, const char *sql, const char *label,
                    struct error *err)
{
    char *script = mem_format(
        connection->is_replica ? "%s"
                               : "SET CONSTRAINTS ALL IMMEDIATE; %s; SET CONSTRAINTS ALL DEFERRED",
        sql);

    log_verbose("%s", sql);

    bool ok = locks_run_ddl(connection, script, label, err);

    free(script);
    return ok;
}

static bool store_object(struct db *db, const struct db_result *objects, int row,
                         const char *staging_table, bool has_schema_objects, struct error *err)
{
    bool is_on_source = db_get_bool(objects, row, OBJECT_IS_ON_SOURCE);

    if (has_schema_objects) {
        struct db_result *unbound = db_query(db, UNBIND_SCHEMA_OBJECT,
                                             DB_ARGS(db_get_text(objects, row, OBJECT_CLASS_OID),
                                                     db_get_text(objects, row, OBJECT_OID)),
                                             err);

        if (!unbound)
            return false;
        is_on_source |= db_get_row_count(unbound) > 0;
        db_result_free(unbound);
    }
    return db_execute(db, INSERT_OBJECT,
                      DB_ARGS(db_get_text(objects, row, OBJECT_DESCRIPTION),
                              db_get_text(objects, row, OBJECT_DEFINITION),
                              db_get_text(objects, row, OBJECT_FALLBACK), is_on_source ? "t" : "f",
                              db_get_text(objects, row, OBJECT_AWAITED_FEED),
                              db_get_text(objects, row, OBJECT_DIGEST), staging_table),
                      err);
}

bool suspension_drop_objects(struct target_connection *connection, const struct db_result *objects,
                             const char *label, const char *staging_table, struct error *err)
{
    bool found[FOUND_FLAG_COUNT];

    if (!db_get_row_count(objects))
        return true;
    if (!ensure_tables(connection->db, found, err))
        return false;
    connection->restore_due_ms = 0;
    for (int row = 0; row < db_get_row_count(objects); row++) {
        if (run_ddl(connection, db_get_text(objects, row, OBJECT_DROP), label, err) &&
            store_object(connection->db, objects, row, staging_table, found[HAS_SCHEMA_OBJECTS],
                         err))
            continue;
        if (error_is_rejection(err))
            error_hint(err, "Drop it on the target, start again, then create it again.");
        return error_context(err, "could not temporarily drop %s for table %s",
                             db_get_text(objects, row, OBJECT_DESCRIPTION), label);
    }
    return true;
}

bool suspension_unbind_table(struct target_connection *connection, uint32_t oid, struct error *err)
{
    bool found[FOUND_FLAG_COUNT];

    return find_tables(connection->db, found, err) &&
           (!found[HAS_SCHEMA_OBJECTS] ||
            db_execute(connection->db, UNBIND_TABLE, DB_ARGS(db_format_oid(oid).text), err));
}

bool suspension_record_former_objects(struct target_connection *connection,
                                      const char *digest_array, struct error *err)
{
    bool found[FOUND_FLAG_COUNT];

    if (!find_tables(connection->db, found, err))
        return false;
    /* Without the record, such an object counts as the target's own. */
    if (!found[HAS_OWN_TABLES] && !found[MAY_CREATE_TABLES])
        return true;
    return ensure_tables(connection->db, found, err) &&
           db_execute(connection->db,
                      "INSERT INTO pgcdc.former_objects SELECT unnest($1::int8[])"
                      " ON CONFLICT DO NOTHING",
                      DB_ARGS(digest_array), err);
}

bool suspension_discard_constraints(struct target_connection *connection, const char *table,
                                    const char *name_array, const char *digest_array,
                                    struct error *err)
{
    bool found[FOUND_FLAG_COUNT];

    return find_tables(connection->db, found, err) &&
           (!found[HAS_OWN_TABLES] || db_execute(connection->db, DISCARD_CONSTRAINTS,
                                                 DB_ARGS(table, name_array, digest_array), err));
}

/* Returns true if the object in `row`, which was rejected with `err`, may fit later. */
static bool may_wait(const struct restore_attempt *attempt, int row, const struct error *err)
{
    const char *feed = db_get_text(attempt->objects, row, STORED_AWAITED_FEED);

    /* No migration brings a column back, but the rows that a foreign key needs may yet arrive. */
    if (feed && !error_has_sqlstate(err, "42703") &&
        (!nullable_text_equals(feed, attempt->settled_feed) || error_has_sqlstate(err, "23503")))
        return true;
    return !attempt->precedes_commit && !db_get_bool(attempt->objects, row, STORED_IS_ON_SOURCE);
}

static bool fail_restore(const struct restore_attempt *attempt, int row, struct error *err)
{
    const char *description = db_get_text(attempt->objects, row, STORED_DESCRIPTION);

    error_hint(err,
               "Adapt it on the target or drop it there, then start again. If it no longer exists, "
               "move its definition out of table pgcdc.suspended_objects.");
    return error_context(err, "could not restore %s after a schema change", description);
}

/* Restores or discards the object in `row`, unless it may wait. */
static bool restore_object(struct restore_attempt *attempt, int row, struct error *err)
{
    struct target_connection *connection = attempt->connection;
    const char *description = db_get_text(attempt->objects, row, STORED_DESCRIPTION);
    const char *definition = db_get_text(attempt->objects, row, STORED_DEFINITION);
    const char *fallback = db_get_text(attempt->objects, row, STORED_FALLBACK);

    if (!run_ddl(connection, definition, description, err) && fallback &&
        error_has_sqlstate(err, "42703")) {
        error_clear(err);
        if (run_ddl(connection, fallback, description, err))
            log_notice("%s has lost the columns that the source dropped", description);
    }
    /* Somebody else has created it again. */
    if (error_has_sqlstate(err, "42710") || error_has_sqlstate(err, "42P07"))
        error_clear(err);
    if (err->status && !error_is_rejection(err))
        return false;
    if (err->status && may_wait(attempt, row, err)) {
        if (attempt->settled_feed)
            log_warning("%s is suspended: %s", description, err->message);
        attempt->has_waiting_object = true;
        error_clear(err);
        return true;
    }
    if (err->status && (!db_get_bool(attempt->objects, row, STORED_IS_ON_SOURCE) ||
                        error_has_sqlstate(err, "42501")))
        return fail_restore(attempt, row, err);
    if (err->status)
        log_notice("dropped %s, which the source has dropped or redefined; pgcdc-schema sync "
                   "creates the current version",
                   description);
    error_clear(err);
    return db_execute(connection->db, "DELETE FROM pgcdc.suspended_objects WHERE id = $1",
                      DB_ARGS(db_get_text(attempt->objects, row, STORED_ID)), err);
}

static bool restore_objects(struct restore_attempt *attempt, struct error *err)
{
    struct target_connection *connection = attempt->connection;
    bool found[FOUND_FLAG_COUNT];

    if (!find_tables(connection->db, found, err))
        return false;
    if (!found[HAS_OWN_TABLES])
        return true;
    attempt->objects = db_query(connection->db, LIST_OBJECTS, DB_NO_ARGS, err);

    bool ok = attempt->objects != NULL;

    for (int row = 0; ok && row < db_get_row_count(attempt->objects); row++) {
        if (db_get_bool(attempt->objects, row, STORED_AWAITS_COPY)) {
            attempt->has_waiting_object = true;
            continue;
        }
        connection_allow_scans(connection, true);
        ok = restore_object(attempt, row, err);
        connection_allow_scans(connection, false);
    }
    db_result_free(attempt->objects);
    return ok;
}

/* Calls restore_objects() if an attempt is due, or if DDL may have made one succeed. */
static bool restore_if_due(struct restore_attempt attempt, struct error *err)
{
    struct target_connection *connection = attempt.connection;

    if (connection->restore_due_ms == INT64_MAX)
        return true;

    int64_t start_ms = clock_get_monotonic_ms();

    if (start_ms < connection->restore_due_ms && !connection->holds_strong_lock)
        return true;
    if (!restore_objects(&attempt, err))
        return false;

    int64_t interval_ms = (clock_get_monotonic_ms() - start_ms) * RETRY_COST_FACTOR;

    if (!attempt.has_waiting_object)
        connection->restore_due_ms = INT64_MAX;
    else if (attempt.precedes_commit)
        connection->restore_due_ms =
            start_ms + (interval_ms > MIN_RETRY_INTERVAL_MS ? interval_ms : MIN_RETRY_INTERVAL_MS);
    return true;
}

bool suspension_restore_after_ddl(struct target_connection *connection, struct error *err)
{
    return !connection->holds_strong_lock ||
           restore_if_due((struct restore_attempt){.connection = connection}, err);
}

bool suspension_restore_before_commit(struct target_connection *connection, struct error *err)
{
    return restore_if_due(
        (struct restore_attempt){.connection = connection, .precedes_commit = true}, err);
}

bool suspension_audit_ledger(struct target_connection *connection, const struct ledger *ledger,
                             const char *feed_id, struct error *err)
{
    if (connection->restore_due_ms == INT64_MAX)
        return true;
    for (size_t i = 0; i < ledger->table_count; i++)
        if ((ledger->tables[i]->stale_reason && !ledger->tables[i]->is_unpublished) ||
            ledger->tables[i]->copy.phase != COPY_NONE)
            return true;
    return restore_if_due(
        (struct restore_attempt){.connection = connection, .settled_feed = feed_id}, err);
}
