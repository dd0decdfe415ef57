/* Reads and writes pgcdc.schema_objects and pgcdc.schema_pending. */
#include "tools/schema/records.h"

#include <stdlib.h>

#include "pg/selection.h"

#define OBJECTS_TABLE STATE_SCHEMA ".schema_objects"
#define PENDING_TABLE STATE_SCHEMA ".schema_pending"

static const char SQL_FIND_TABLES[] =
    "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = '" STATE_SCHEMA "'),"
    " EXISTS (SELECT FROM pg_tables WHERE schemaname = '" STATE_SCHEMA "'"
    " AND tablename = 'schema_objects')";

/* The replica identity allows DELETE on a target that has a publication FOR ALL TABLES. */
static const char SQL_CREATE_TABLES[] =
    "CREATE TABLE " OBJECTS_TABLE " (source text NOT NULL, key text NOT NULL, class_oid oid,"
    " object_oid oid, definition text, table_oid oid);"
    "CREATE INDEX ON " OBJECTS_TABLE " USING hash (key);"
    "ALTER TABLE " OBJECTS_TABLE " REPLICA IDENTITY FULL;"
    "CREATE TABLE " PENDING_TABLE " (source text NOT NULL, key text NOT NULL,"
    " definition text NOT NULL, lsn pg_lsn NOT NULL);"
    "ALTER TABLE " PENDING_TABLE " REPLICA IDENTITY FULL";

static bool find_tables(struct db *target, bool *has_schema, bool *has_tables, struct error *err)
{
    struct db_result *result = db_query_row(target, SQL_FIND_TABLES, DB_NO_ARGS, err);

    if (!result)
        return false;
    *has_schema = db_get_bool(result, 0, 0);
    *has_tables = db_get_bool(result, 0, 1);
    db_result_free(result);
    return true;
}

bool schema_records_create_tables(struct db *target, struct error *err)
{
    bool has_schema = false;
    bool has_tables = false;

    /* pgcdc-apply takes the same lock to create the schema. */
    if (db_execute(target, "BEGIN; SELECT pg_advisory_xact_lock(hashtextextended('pgcdc', 0))",
                   DB_NO_ARGS, err) &&
        find_tables(target, &has_schema, &has_tables, err) &&
        (has_schema || db_execute(target, "CREATE SCHEMA " STATE_SCHEMA, DB_NO_ARGS, err)) &&
        (has_tables || db_execute(target, SQL_CREATE_TABLES, DB_NO_ARGS, err)) &&
        db_execute(target, "COMMIT", DB_NO_ARGS, err))
        return true;
    if (error_has_sqlstate(err, "42501"))
        error_hint(err, "Connect to the target as the role that runs pgcdc-apply.");
    return error_context(err, "could not create table " OBJECTS_TABLE);
}

/*
 * The OID survives a rename, and the name and definition survive a restore. After a restore the OID
 * may be that of another object, so it counts only while the table of records has kept its own.
 */
static void mark_recorded_object(struct schema_catalog *catalog, const struct db_result *result,
                                 int row)
{
    const char *definition = db_get_text(result, row, 3);
    struct schema_object *named =
        map_get(&catalog->objects_by_key, span_from_text(db_get_text(result, row, 0)));
    struct schema_object *addressed = schema_catalog_find_by_address(
        catalog, (struct object_address){db_get_oid(result, row, 1), db_get_oid(result, row, 2)});

    if (addressed && db_get_bool(result, row, 4))
        addressed->is_recorded = true;
    else if (named && (!definition || strcmp(definition, named->definition) == 0))
        named->is_recorded = true;
}

bool schema_records_mark_objects(const struct schema_records *records,
                                 struct schema_catalog *catalog, struct error *err)
{
    bool has_schema = false;
    bool has_tables = false;

    if (!find_tables(records->target, &has_schema, &has_tables, err))
        return false;
    if (!has_tables)
        return true;

    struct db_result *result =
        db_query(records->target,
                 "SELECT key, class_oid, object_oid, definition, table_oid = tableoid"
                 " FROM " OBJECTS_TABLE " WHERE source = $1",
                 DB_ARGS(records->source_id), err);

    if (!result)
        return error_context(err, "could not read table " OBJECTS_TABLE);
    for (int row = 0; row < db_get_row_count(result); row++)
        mark_recorded_object(catalog, result, row);
    db_result_free(result);
    return true;
}

bool schema_records_store_objects(const struct schema_records *records,
                                  const struct schema_catalog *catalog, struct error *err)
{
    struct db *db = records->target;

    db_queue_unprepared(db, "BEGIN");
    db_queue_prepared(db, "DELETE FROM " OBJECTS_TABLE " WHERE source = $1",
                      DB_ARGS(records->source_id));
    for (size_t i = 0; i < catalog->objects.count; i++) {
        const struct schema_object *object = catalog->objects.items[i];

        if (object->is_recorded)
            db_queue_prepared(db,
                              "INSERT INTO " OBJECTS_TABLE
                              " VALUES ($1, $2, $3, $4, $5, '" OBJECTS_TABLE "'::regclass)",
                              DB_ARGS(records->source_id, object->key,
                                      db_format_oid(object->address.class_oid).text,
                                      db_format_oid(object->address.oid).text, object->definition));
    }
    db_queue_unprepared(db, "COMMIT");
    return db_sync_pipeline(db, err) || error_context(err, "could not write table " OBJECTS_TABLE);
}

bool schema_records_add_intent(const struct schema_records *records, const char *key,
                               struct error *err)
{
    return db_execute(records->target, "INSERT INTO " OBJECTS_TABLE " VALUES ($1, $2)",
                      DB_ARGS(records->source_id, key), err);
}

bool schema_records_remove_intent(const struct schema_records *records, const char *key,
                                  struct error *err)
{
    return db_execute(records->target,
                      "DELETE FROM " OBJECTS_TABLE
                      " WHERE source = $1 AND key = $2 AND definition IS NULL",
                      DB_ARGS(records->source_id, key), err);
}

bool schema_records_update_pending(const struct schema_records *records,
                                   const struct schema_object_list *objects, lsn_t lsn,
                                   lsn_t *first_seen_lsns, struct error *err)
{
    struct db *db = records->target;
    struct db_result *result =
        db_query(db, "SELECT key || definition, lsn FROM " PENDING_TABLE " WHERE source = $1",
                 DB_ARGS(records->source_id), err);

    if (!result)
        return false;

    lsn_t *stored_lsns = mem_alloc_zeroed((size_t)db_get_row_count(result), sizeof *stored_lsns);
    struct map lsns_by_object = {0};

    for (int row = 0; row < db_get_row_count(result); row++) {
        stored_lsns[row] = db_get_lsn(result, row, 1);
        *map_put(&lsns_by_object, span_from_text(db_get_text(result, row, 0))) = &stored_lsns[row];
    }
    db_queue_unprepared(db, "BEGIN");
    db_queue_prepared(db, "DELETE FROM " PENDING_TABLE " WHERE source = $1",
                      DB_ARGS(records->source_id));
    for (size_t i = 0; i < objects->count; i++) {
        const struct schema_object *object = objects->items[i];
        char *identity = mem_format("%s%s", object->key, object->definition);
        const lsn_t *stored_lsn = map_get(&lsns_by_object, span_from_text(identity));

        first_seen_lsns[i] = stored_lsn ? *stored_lsn : lsn;
        db_queue_prepared(db, "INSERT INTO " PENDING_TABLE " VALUES ($1, $2, $3, $4)",
                          DB_ARGS(records->source_id, object->key, object->definition,
                                  lsn_format(first_seen_lsns[i]).text));
        free(identity);
    }
    db_queue_unprepared(db, "COMMIT");
    map_release(&lsns_by_object);
    free(stored_lsns);
    db_result_free(result);
    return db_sync_pipeline(db, err);
}

bool schema_records_flush(struct db *target, struct error *err)
{
    return db_execute(target,
                      "RESET synchronous_commit;"
                      "INSERT INTO " PENDING_TABLE " VALUES ('', '', '', '0/0');"
                      "DELETE FROM " PENDING_TABLE " WHERE source = ''",
                      DB_NO_ARGS, err);
}
