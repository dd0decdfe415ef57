#include "tools/cutover/unreplicated.h"

#include <stdlib.h>

#include "pg/copy.h"

/* Lists each large object with its contents, and with the SQL that sets its owner and grants. */
static const char SQL_LARGE_OBJECTS[] =
    "SELECT oid, lo_get(oid), concat((SELECT string_agg(format('GRANT %s ON LARGE OBJECT %s TO "
    "%s%s;',"
    "  privilege_type, m.oid, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,"
    "  CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END), '') FROM aclexplode(lomacl)"
    "  WHERE grantee <> lomowner), format('ALTER LARGE OBJECT %s OWNER TO %s', oid, "
    "lomowner::regrole))"
    " FROM pg_largeobject_metadata m";

static const char SQL_REPLACE_LARGE_OBJECT[] =
    "SELECT lo_from_bytea($1, $2) FROM (SELECT count(lo_unlink(oid)) unlinked_count"
    " FROM pg_largeobject_metadata WHERE oid = $1) old WHERE unlinked_count >= 0";

/* Frees `sql`. */
static bool execute_and_free(struct db *db, char *sql, struct error *err)
{
    bool ok = db_execute(db, sql, DB_NO_ARGS, err);

    free(sql);
    return ok;
}

bool unreplicated_refresh_views(const struct inventory *inventory, struct db *target,
                                struct error *err)
{
    for (size_t i = 0; i < inventory->count; i++) {
        const struct inventory_relation *view = &inventory->relations[i];

        /* The functions that a view calls were written for the role's search path. */
        if (inventory_is_refreshed_view(view) &&
            !execute_and_free(
                target,
                mem_format("SET LOCAL search_path TO DEFAULT; SET LOCAL TimeZone TO DEFAULT;"
                           "REFRESH MATERIALIZED VIEW %s",
                           view->name),
                err))
            return error_context(err, "could not refresh materialized view %s", view->name);
    }
    return true;
}

static bool forward_copy_row(void *target, char *data, size_t len, struct error *err)
{
    return db_copy_put_data(target, (struct span){data, len}, err);
}

static bool copy_table(const struct inventory_relation *table, struct db *source, struct db *target,
                       struct error *err)
{
    char *operand = table->columns ? mem_format("%s (%s)", table->name, table->columns)
                                   : mem_copy_text(table->name);
    /* Triggers have fired on the source, and foreign keys would dictate an order. */
    bool ok = (!table->has_other_triggers ||
               db_execute(target,
                          "DO $$ BEGIN IF current_setting('session_replication_role') <> 'replica'"
                          " THEN SET LOCAL session_replication_role = replica; END IF; END $$",
                          DB_NO_ARGS, err)) &&
              execute_and_free(target, mem_format("DELETE FROM ONLY %s", table->name), err) &&
              execute_and_free(target, mem_format("COPY %s FROM STDIN", operand), err) &&
              execute_and_free(source, mem_format("COPY %s TO STDOUT", operand), err) &&
              db_copy_read_rows(source, forward_copy_row, target, err) && db_copy_end(target, err);

    free(operand);
    return ok || error_context(err, "could not copy unlogged table %s", table->name);
}

bool unreplicated_copy_tables(const struct inventory *inventory, struct db *source,
                              struct db *target, struct error *err)
{
    for (size_t i = 0; i < inventory->count; i++)
        if (inventory_is_copied_table(&inventory->relations[i]) &&
            !copy_table(&inventory->relations[i], source, target, err))
            return false;
    return true;
}

bool unreplicated_copy_large_objects(struct db *source, struct db *target, struct error *err)
{
    struct db_result *objects = db_query(source, SQL_LARGE_OBJECTS, DB_NO_ARGS, err);
    struct buf privileges_sql = {0};

    for (int row = 0; objects && row < db_get_row_count(objects); row++) {
        db_queue_prepared(target, SQL_REPLACE_LARGE_OBJECT,
                          DB_ARGS(db_get_text(objects, row, 0), db_get_text(objects, row, 1)));
        buf_printf(&privileges_sql, "%s;", db_get_text(objects, row, 2));
    }

    bool ok = objects && (!privileges_sql.len ||
                          db_execute(target, buf_get_text(&privileges_sql), DB_NO_ARGS, err));

    buf_release(&privileges_sql);
    db_result_free(objects);
    return ok || error_context(err, "could not copy the large objects");
}
