/* Detects DDL by hashing the row versions of the system catalogs. */
#include "pg/catalog_fingerprint.h"

#include <stdlib.h>

#include "pg/catalog.h"

/*
 * DDL writes or removes a row in one of these catalogs, and so changes the sum; VACUUM and ANALYZE
 * update in place. Temporary tables are excluded, since some applications create them constantly.
 */
#define SUM_OF_HASHES(text) "coalesce(sum(hashtext(" text ")), 0)"
#define VERSION_HASH SUM_OF_HASHES("xmin::text || cmin::text")
#define ROW_HASH(rows) "(SELECT " VERSION_HASH " FROM " rows ")"
#define IS_PERMANENT "oid >= 16384 AND relpersistence <> 't'"
/* clang-format off */
#define OTHER_CATALOGS(oid_filter, entry_condition) \
    ROW_HASH("pg_attribute WHERE attrelid >= 16384 AND attnum > 0 AND attrelid " oid_filter) "+" \
    ROW_HASH("pg_index WHERE indrelid >= 16384 AND indrelid " oid_filter) "+" \
    ROW_HASH("pg_constraint WHERE contype IN ('c', 'f', 'x') AND (conrelid = 0 OR conrelid " \
             oid_filter ")") "+" \
    ROW_HASH("pg_type WHERE oid >= 16384 AND typrelid = 0 AND typelem = 0") "+" \
    ROW_HASH("pg_namespace") "+" ROW_HASH("pg_inherits") "+" ROW_HASH("pg_enum") "+" \
    ROW_HASH("pg_publication") "+" ROW_HASH("pg_publication_rel WHERE " entry_condition)

/* The listed columns are those that decide whether a table is published, and under which name. */
static const char SQL_ALL_TABLES[] =
    "SELECT files, definitions FROM (SELECT " VERSION_HASH ", "
    SUM_OF_HASHES("ROW(oid, relname, relnamespace, relkind, relpersistence, relowner, relacl,"
                  " relreplident, relispartition, relrowsecurity, relforcerowsecurity)::text")
    " FROM pg_class WHERE " IS_PERMANENT ") c(files, classes), LATERAL (SELECT classes + "
    OTHER_CATALOGS("IN (SELECT oid FROM pg_class WHERE " IS_PERMANENT ")", "true")
    " + %s) d(definitions)";

static const char SQL_LISTED_TABLES[] =
    "SELECT " ROW_HASH("pg_class WHERE oid = ANY ($1::oid[])") "+"
    OTHER_CATALOGS("= ANY ($1::oid[])", "prrelid = ANY (ARRAY(SELECT unnest($1::oid[]) UNION"
                   " SELECT pg_partition_ancestors(unnest($1::oid[]))::oid))") " + %s";
/* clang-format on */

/* age() compares modulo 2^32, so a row that was frozen long ago may be listed needlessly. */
static const char SQL_UPDATED_TABLES[] =
    "SELECT CASE relkind WHEN 'S' THEN (SELECT min(refobjid) FROM pg_depend"
    " WHERE classid = c.tableoid AND objid = c.oid AND refclassid = c.tableoid) ELSE oid END"
    " FROM pg_class c WHERE relkind IN ('r', 'p', 'S') AND " IS_PERMANENT
    " AND age(xmin) BETWEEN 0 AND age($1::xid)";

static const char *get_schema_publication_hash(const struct db *db)
{
    return db_get_server_version(db) >= 150000 ? ROW_HASH("pg_publication_namespace") : "0";
}

bool catalog_read_table_fingerprint(struct db *db, const char *oid_array, int64_t *fingerprint,
                                    struct error *err)
{
    char *sql = mem_format(SQL_LISTED_TABLES, get_schema_publication_hash(db));
    struct db_result *result = db_query_row(db, sql, DB_ARGS(oid_array), err);

    free(sql);
    if (!result)
        return false;
    *fingerprint = db_get_int(result, 0, 0);
    db_result_free(result);
    return true;
}

bool catalog_read_fingerprint(struct db *db, struct catalog_fingerprint *fingerprint,
                              struct error *err)
{
    char *sql = mem_format(SQL_ALL_TABLES, get_schema_publication_hash(db));
    struct db_result *result = db_query_row(db, sql, DB_NO_ARGS, err);

    free(sql);
    if (!result)
        return false;
    *fingerprint = (struct catalog_fingerprint){.files = db_get_int(result, 0, 0),
                                                .definitions = db_get_int(result, 0, 1)};
    db_result_free(result);
    return true;
}

struct db_result *catalog_list_updated_tables(struct db *db, uint32_t first_xid, struct error *err)
{
    return db_query(db, SQL_UPDATED_TABLES, DB_ARGS(db_format_oid(first_xid).text), err);
}
