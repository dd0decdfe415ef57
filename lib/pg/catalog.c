/*
 * Reads a catalog snapshot with queries for the publication, the tree of tables and partitions,
 * their columns, and the columns' types.
 */
#include "pg/catalog.h"

#include <stdlib.h>

#include "base/invariant.h"
#include "pg/catalog_results.h"
#include "pg/catalog_tree.h"
#include "pg/type_cache.h"

/*
 * to_jsonb() covers pubgencols, which is new in PostgreSQL 18. Each update of the publication's row
 * uses the lowest free item of its page, and the slot's catalog_xmin keeps the old versions there.
 * So the dead items below the row are an upper bound on the number of its recent updates.
 */
static const char SQL_PUBLICATION[] =
    "WITH pub AS (SELECT *, xmin AS stamp, to_jsonb(p) ->> 'pubgencols' AS gencols, CASE WHEN"
    "  ctid < '(1,0)' THEN (ctid::text::point)[1]::int4 END AS item FROM pg_publication p)"
    "SELECT pg_current_snapshot(), current_database(), p.oid, p.gencols = 's', p.stamp, p.pubowner,"
    " concat(p.pubinsert, p.pubupdate, p.pubdelete, p.pubtruncate, p.pubviaroot, p.gencols),"
    " p.item, p.item - (SELECT count(*) FROM pub WHERE item <= p.item)"
    " FROM (SELECT) one LEFT JOIN pub p ON p.pubname = $1";

/* The key column names of the valid, immediate index of node t that meets `condition`. */
#define INDEX_COLUMNS(condition)                                                   \
    "(SELECT array_agg(a.attname ORDER BY u.n) FROM pg_index i,"                   \
    "  unnest(i.indkey::int2[]) WITH ORDINALITY u(attnum, n), pg_attribute a"      \
    " WHERE i.indrelid = t.oid AND i.indimmediate AND i.indisvalid AND " condition \
    "  AND u.n <= i.indnkeyatts AND a.attrelid = t.oid AND a.attnum = u.attnum)"

#define NODE_COLUMNS                                                                     \
    " SELECT t.oid, t.oid = t.root, t.nspname, t.relname, t.relkind = 'r', t.published," \
    "  t.member, (SELECT oid FROM pub)"
/* Each root comes first, directly followed by its partitions. */
#define NODE_ORDER                                                                     \
    " JOIN pg_class r ON r.oid = t.root JOIN pg_namespace s ON s.oid = r.relnamespace" \
    " WHERE t.published OR t.relkind = 'p'"                                            \
    " ORDER BY s.nspname, r.relname, t.oid <> t.root, t.nspname, t.relname"

static const char SQL_SELECT_IDENTITIES[] = NODE_COLUMNS " FROM node t" NODE_ORDER;

/* The publication includes node t by its schema, its root or FOR ALL TABLES, without naming it. */
#define IS_IMPLICIT "t.member IS DISTINCT FROM (SELECT oid FROM entry WHERE prrelid = t.oid)"

/*
 * A text that changes with the schema or row filter by which node t is published. SET SCHEMA
 * rewrites the table's dependency on its schema. The server ignores a row filter if the publication
 * also has the table's schema.
 */
#define SCOPE                                                                            \
    "nullif(concat(CASE WHEN t.member IN (SELECT oid FROM schema_entry) THEN"            \
    " (SELECT min(d.xmin::text) FROM pg_depend d WHERE d.classid = 'pg_class'::regclass" \
    "  AND d.objid = t.top AND d.refclassid = 'pg_namespace'::regclass) END, '/',"       \
    " (SELECT e.oid FROM entry e JOIN pg_class c ON c.oid = e.prrelid"                   \
    "  WHERE e.prrelid = t.filter_table AND e.qual IS NOT NULL"                          \
    "  AND c.relnamespace NOT IN (SELECT pnnspid FROM schema_entry))), '/')"

/* From PostgreSQL 15, SET UNLOGGED also gives each of the table's own sequences a new file. */
#define SEQUENCE_FILE                                                                         \
    "(SELECT q.relfilenode FROM pg_depend d JOIN pg_class q ON q.oid = d.objid"               \
    " WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = t.oid AND d.refobjsubid > 0" \
    "  AND d.classid = 'pg_class'::regclass AND d.deptype IN ('a', 'i') AND q.relkind = 'S'"  \
    "  AND current_setting('server_version_num')::int4 >= 150000 ORDER BY q.oid::int8 LIMIT 1)"

/*
 * Evidence that a TRUNCATE created the table's file, as an array of two elements:
 * - truncated: its TOAST table or an index has the next file number. Any other rewrite first
 *   creates a transient table, whose row types take the next two;
 * - xid: the transaction that last wrote its pg_class row, for a sink to match with a TRUNCATE in
 *   the stream. It is left out if that transaction ran enough commands to have also made the table
 *   unlogged and logged again.
 */
#define REWRITE                                                                            \
    "(SELECT ARRAY[truncated::text,"                                                       \
    "  CASE WHEN truncated OR c.cmin::text::int8 < 8 THEN c.xmin::text END]"               \
    " FROM pg_class c, LATERAL (SELECT t.relfilenode::int8 + 1 = ANY (ARRAY("              \
    "  SELECT relfilenode::int8 FROM pg_class WHERE oid = ANY (t.reltoastrelid || ARRAY("  \
    "   SELECT indexrelid FROM pg_index WHERE indrelid = t.oid)))) OFFSET 0) e(truncated)" \
    " WHERE c.oid = t.oid)"

/*
 * How the partition key of node t compares values, as an enum key_order. Text is compared and
 * hashed as bytes, which depends on the database's encoding and the server's byte order.
 */
#define KEY_ORDER                                                                                 \
    "(SELECT min(CASE WHEN NOT o.opcdefault THEN 0 WHEN l.oid IS NULL THEN 2"                     \
    "  WHEN NOT l.collisdeterministic OR getdatabaseencoding() <> 'UTF8'"                         \
    "   OR hashtext('pgcdc') <> -514772357 THEN 0"                                                \
    "  WHEN CASE l.collprovider WHEN 'd' THEN coalesce(to_jsonb(d) ->> 'datlocprovider', 'c')"    \
    "   ELSE l.collprovider::text END || CASE l.collprovider WHEN 'd' THEN d.datcollate::text"    \
    "   ELSE coalesce(l.collcollate::text, '') END ~* '^(b|c(C|POSIX|C[.]UTF-?8)$)' THEN 2 ELSE " \
    "1 END)"                                                                                      \
    " FROM pg_partitioned_table p JOIN pg_database d ON d.datname = current_database()"           \
    "  CROSS JOIN unnest(p.partclass::oid[], p.partcollation::oid[]) k(opclass, coll)"            \
    "  JOIN pg_opclass o ON o.oid = k.opclass LEFT JOIN pg_collation l ON l.oid = k.coll"         \
    " WHERE p.partrelid = t.oid)"

/*
 * A leaf that is published by itself may have had rows before that, even if it was never attached.
 * pg_relation_size() locks the table, so it is skipped while a migration holds or awaits the lock.
 */
/* clang-format off */
static const char SQL_SELECT_DEFINITIONS[] = NODE_COLUMNS ", t.relfilenode, t.relnatts,"
    " t.reltoastrelid,"
    " t.relreplident,"
    " (SELECT names FROM (SELECT CASE WHEN identity_key IS NULL OR identity_key @> primary_key"
    "   THEN primary_key ELSE identity_key END"
    "  FROM " INDEX_COLUMNS("i.indisprimary") " m(primary_key),"
    INDEX_COLUMNS("i.indisreplident AND t.relreplident = 'i'") " o(identity_key)) k(names)"
    "  WHERE names @> t.routing_columns),"
    " (SELECT array_agg(a.attname) FROM entry e JOIN pg_attribute a ON a.attrelid = e.prrelid"
    "  AND a.attnum = ANY (e.attrs) WHERE e.prrelid = t.filter_table),"
    " t.link || CASE WHEN t.top <> t.root THEN '@' || t.member ELSE '' END, t.bound,"
    " CASE WHEN t.oid = t.root OR t.relkind <> 'r' THEN false"
    "  WHEN t.never_attached AND coalesce(t.top, t.root) = t.root THEN true"
    "  WHEN t.oid IN (SELECT relation FROM pg_locks WHERE mode = 'AccessExclusiveLock') THEN false"
    "  ELSE pg_relation_size(t.oid) = 0 END,"
    " CASE WHEN t.oid = t.root THEN ARRAY("
    "  SELECT array_to_string((indkey::int2[])[0:indnkeyatts - 1], ' ') FROM pg_index"
    "  WHERE indrelid = t.oid"
    "  AND indisunique AND indpred IS NULL AND indexprs IS NULL ORDER BY indkey::text) END,"
    " t.oid <> t.root AND NOT (t.never_attached AND coalesce(t.top, t.root) = t.root),"
    " " IS_IMPLICIT ", t.filter_table <> t.oid, " SCOPE ","
    " CASE WHEN " IS_IMPLICIT " AND t.relfilenode <> t.oid THEN " REWRITE " END,"
    " t.oid = t.root AND (SELECT count(*) > 0 FROM pg_inherits WHERE inhrelid = t.oid),"
    " CASE WHEN " IS_IMPLICIT " AND t.reltoastrelid = 0 THEN " SEQUENCE_FILE " END,";
/* C limits the length of a string literal. */
static const char SQL_SELECT_DEFINITIONS_TAIL[] =
    " t.names[:cardinality(t.names) - 1], CASE WHEN t.relkind = 'p' THEN " KEY_ORDER " END"
    " FROM node t" NODE_ORDER;
/* clang-format on */

/*
 * A column's stamp is the oid of its default if it has one: ALTER TYPE recreates the default, while
 * the column's xmin also changes when VACUUM FULL clears its attmissingval. Only leaves have an
 * attmissingval, so a partitioned table gets that of a leaf.
 */
static const char SQL_COLUMNS[] =
    "SELECT t.n - 1, a.attname, a.attnum, a.atttypid, a.atttypmod, a.attnotnull, a.attisdropped,"
    " a.attgenerated, a.xmin, CASE WHEN a.atthasdef THEN (SELECT d.oid FROM pg_attrdef d"
    "  WHERE d.adrelid = a.attrelid AND d.adnum = a.attnum) END,"
    " CASE WHEN a.atthasmissing THEN array_to_string(a.attmissingval, '')"
    "  WHEN c.relkind = 'p' THEN (WITH RECURSIVE below(oid) AS (SELECT c.oid UNION ALL"
    "    SELECT i.inhrelid FROM below b JOIN pg_inherits i ON i.inhparent = b.oid)"
    "   SELECT array_to_string(l.attmissingval, '') FROM below b, LATERAL (SELECT * FROM"
    "    pg_attribute WHERE attrelid = b.oid AND attname = a.attname OFFSET 0) l"
    "   WHERE l.atthasmissing LIMIT 1) END"
    " FROM unnest($1::oid[]) WITH ORDINALITY t(oid, n) JOIN pg_class c ON c.oid = t.oid"
    " JOIN pg_attribute a ON a.attrelid = t.oid AND a.attnum > 0 ORDER BY t.n, a.attnum";

/* A dropped domain's Type message names its base type, which may still exist. */
static const char SQL_TYPE_BY_NAME[] =
    "SELECT coalesce((SELECT t.oid FROM pg_type t JOIN pg_namespace n ON n.oid = t.typnamespace"
    " WHERE n.nspname = coalesce(nullif($1, ''), 'pg_catalog') AND t.typname = $2),"
    " 'text'::regtype::oid)";

enum catalog_detail { DETAIL_IDENTITIES, DETAIL_SCHEMAS };

static struct type_cache *get_type_cache(struct catalog *catalog)
{
    if (!catalog->type_cache)
        catalog->type_cache = type_cache_new();
    return catalog->type_cache;
}

void catalog_release(struct catalog *catalog)
{
    type_cache_free(catalog->type_cache);
    catalog->type_cache = NULL;
}

static bool query_publication(const struct catalog *catalog, struct catalog_results *results,
                              struct error *err)
{
    results->publication =
        db_query_row(catalog->db, SQL_PUBLICATION, DB_ARGS(catalog->publication), err);
    if (!results->publication)
        return false;
    if (!catalog->publication || db_get_text(results->publication, 0, PUBLICATION_OID))
        return true;
    error_set(err, STATUS_PERMANENT, "publication \"%s\" does not exist in database \"%s\"",
              catalog->publication, db_get_text(results->publication, 0, PUBLICATION_DATABASE));
    snprintf(err->sqlstate, sizeof err->sqlstate, "42704");
    return error_hint(err, "Name the slot's publication with --publication, or create both with "
                           "pgcdc-slot create.");
}

static bool is_table_selected(const struct catalog *catalog, const struct db_result *nodes,
                              struct catalog_row_range rows)
{
    bool is_published = false;

    for (int row = rows.begin; row < rows.end; row++)
        is_published |= db_get_bool(nodes, row, NODE_IS_PUBLISHED);
    return is_published &&
           selection_matches(catalog->selection, db_get_text(nodes, rows.begin, NODE_SCHEMA),
                             db_get_text(nodes, rows.begin, NODE_TABLE));
}

/* Reads results->nodes, and groups the rows of the selected tables into results->tables. */
static bool query_tables(const struct catalog *catalog, uint32_t oid, enum catalog_detail detail,
                         struct catalog_results *results, struct error *err)
{
    char *select = detail == DETAIL_SCHEMAS
                       ? mem_format("%s%s", SQL_SELECT_DEFINITIONS, SQL_SELECT_DEFINITIONS_TAIL)
                       : mem_copy_text(SQL_SELECT_IDENTITIES);

    results->nodes = catalog_tree_query(catalog, select, oid, NULL, err);
    free(select);
    if (!results->nodes)
        return false;

    int row_count = db_get_row_count(results->nodes);

    for (struct catalog_row_range rows = {0}; rows.end < row_count;) {
        rows.begin = rows.end++;
        while (rows.end < row_count && !db_get_bool(results->nodes, rows.end, NODE_IS_ROOT))
            rows.end++;
        if (!is_table_selected(catalog, results->nodes, rows))
            continue;
        results->tables = mem_grow(results->tables, &results->table_capacity,
                                   results->table_count + 1, sizeof *results->tables);
        results->tables[results->table_count++] = rows;
    }
    return true;
}

/* Reads results->columns, and refreshes the cache entries of their types. */
static bool query_columns(struct catalog *catalog, struct catalog_results *results,
                          struct error *err)
{
    uint32_t *oids = mem_alloc_zeroed(results->table_count, sizeof *oids);

    for (size_t i = 0; i < results->table_count; i++)
        oids[i] = db_get_oid(results->nodes, results->tables[i].begin, NODE_OID);

    char *oid_array = db_format_oid_array(oids, results->table_count);

    results->columns = db_query(catalog->db, SQL_COLUMNS, DB_ARGS(oid_array), err);

    bool ok = results->columns &&
              constraint_catalog_read(&results->constraints, catalog->db, oid_array, err);

    free(oid_array);
    free(oids);
    if (!ok)
        return false;
    for (int row = 0; row < db_get_row_count(results->columns); row++)
        type_cache_request(get_type_cache(catalog), db_get_oid(results->columns, row, COLUMN_TYPE),
                           (int32_t)db_get_int(results->columns, row, COLUMN_TYPMOD));
    return type_cache_load(get_type_cache(catalog), catalog->db, err);
}

static bool run_queries(struct catalog *catalog, uint32_t oid, enum catalog_detail detail,
                        struct catalog_results *results, struct error *err)
{
    if (query_publication(catalog, results, err) &&
        query_tables(catalog, oid, detail, results, err) &&
        (detail == DETAIL_IDENTITIES || results->table_count == 0 ||
         query_columns(catalog, results, err)))
        return true;
    if (error_has_sqlstate(err, "22021")) {
        error_prefix(err, "could not read the catalog");
        error_hint(err, "In a SQL_ASCII database, names, enum labels and the defaults of added "
                        "columns must be UTF-8. --encoding applies only to the values in rows.");
    }
    return false;
}

static void release_results(struct catalog_results *results)
{
    db_result_free(results->publication);
    db_result_free(results->nodes);
    db_result_free(results->columns);
    constraint_catalog_release(&results->constraints);
    row_probes_release(&results->probes);
    free(results->tables);
}

static const char *copy_name(struct arena *arena, const char *name)
{
    return arena_copy(arena, (struct span){name, strlen(name) + 1}).data;
}

/* Sets snapshot->identities, and indexes them by the oids of the tables and of their partitions. */
static void build_identities(const struct catalog_results *results,
                             struct catalog_snapshot *snapshot)
{
    struct table_identity *identities =
        arena_alloc(&snapshot->arena, (results->table_count + 1) * sizeof *identities);

    for (size_t i = 0; i < results->table_count; i++) {
        struct catalog_row_range rows = results->tables[i];

        identities[i] = catalog_results_parse_identity(results->nodes, rows.begin);
        identities[i].nspname = copy_name(&snapshot->arena, identities[i].nspname);
        identities[i].relname = copy_name(&snapshot->arena, identities[i].relname);
        for (int row = rows.begin; row < rows.end; row++) {
            uint32_t oid = db_get_oid(results->nodes, row, NODE_OID);

            *map_put(&snapshot->identities_by_oid, MAP_KEY(oid)) = &identities[i];
        }
    }
    snapshot->identities = (struct table_identity_list){identities, results->table_count};
    snapshot->relation_count = snapshot->identities_by_oid.count;
}

/* Replaces `snapshot` with the contents of `results`. It is empty after a failure. */
static bool build_snapshot(const struct catalog *catalog, const struct catalog_results *results,
                           enum catalog_detail detail, lsn_t position,
                           struct catalog_snapshot *snapshot, struct error *err)
{
    const char *mvcc_text = db_get_text(results->publication, 0, PUBLICATION_MVCC_SNAPSHOT);

    snapshot->seen_at = position;
    snapshot->table_count = results->table_count;
    build_identities(results, snapshot);
    if (mvcc_snapshot_parse(&snapshot->visibility, mvcc_text, err) &&
        (detail == DETAIL_IDENTITIES ||
         catalog_results_build_schemas(catalog, results, snapshot, err)))
        return true;
    catalog_snapshot_release(snapshot);
    return false;
}

static bool read_in_new_transaction(struct catalog *catalog, uint32_t oid,
                                    enum catalog_detail detail, struct catalog_snapshot *snapshot,
                                    struct error *err)
{
    struct catalog_results results = {0};
    lsn_t position = LSN_NONE;

    if (!db_execute(catalog->db, SQL_BEGIN_SNAPSHOT, DB_NO_ARGS, err))
        return false;
    catalog_snapshot_release(snapshot);

    bool ok = run_queries(catalog, oid, detail, &results, err) &&
              (detail == DETAIL_IDENTITIES || !catalog->publication ||
               row_probes_run(&results.probes, catalog->db, err)) &&
              server_read_position(catalog->db, &position, err);

    if (!ok)
        db_rollback_after_error(catalog->db);
    ok = ok && db_execute(catalog->db, "COMMIT", DB_NO_ARGS, err) &&
         build_snapshot(catalog, &results, detail, position, snapshot, err);
    release_results(&results);
    return ok;
}

bool catalog_read_snapshot(struct catalog *catalog, uint32_t oid, struct catalog_snapshot *snapshot,
                           struct error *err)
{
    return read_in_new_transaction(catalog, oid, DETAIL_SCHEMAS, snapshot, err);
}

bool catalog_list_tables(struct catalog *catalog, struct catalog_snapshot *snapshot,
                         struct error *err)
{
    return read_in_new_transaction(catalog, CATALOG_ALL_TABLES, DETAIL_IDENTITIES, snapshot, err);
}

bool catalog_read_snapshot_in_transaction(struct catalog *catalog, uint32_t oid, lsn_t position,
                                          struct catalog_snapshot *snapshot, struct error *err)
{
    struct catalog_results results = {0};

    catalog_snapshot_release(snapshot);

    bool ok = run_queries(catalog, oid, DETAIL_SCHEMAS, &results, err) &&
              build_snapshot(catalog, &results, DETAIL_SCHEMAS, position, snapshot, err);

    release_results(&results);
    return ok;
}

void catalog_snapshot_release(struct catalog_snapshot *snapshot)
{
    for (size_t i = 0; snapshot->tables && i < snapshot->table_count; i++)
        table_schema_unref(snapshot->tables[i]);
    free(snapshot->tables);
    mvcc_snapshot_release(&snapshot->visibility);
    map_release(&snapshot->identities_by_oid);
    arena_release(&snapshot->arena);
    *snapshot = (struct catalog_snapshot){0};
}

const struct table_identity *catalog_snapshot_find_identity(const struct catalog_snapshot *snapshot,
                                                            uint32_t oid)
{
    return map_get(&snapshot->identities_by_oid, MAP_KEY(oid));
}

struct table_schema *catalog_snapshot_find_table(const struct catalog_snapshot *snapshot,
                                                 uint32_t oid)
{
    const struct table_identity *identity = catalog_snapshot_find_identity(snapshot, oid);

    if (!identity)
        return NULL;
    ASSERT(snapshot->tables);
    return snapshot->tables[identity - snapshot->identities.items];
}

/* Sets *type from the cache, loading it if necessary; to NULL if the type does not exist. */
static bool lookup_type(struct catalog *catalog, uint32_t oid, int32_t typmod,
                        const struct cached_type **type, struct error *err)
{
    struct type_cache *cache = get_type_cache(catalog);

    if (!type_cache_find(cache, oid, typmod)) {
        type_cache_request(cache, oid, typmod);
        if (!type_cache_load(cache, catalog->db, err))
            return false;
    }
    *type = type_cache_find(cache, oid, typmod);
    return true;
}

bool catalog_resolve_column(struct catalog *catalog, const struct catalog_wire_column *wire_column,
                            struct column *column, struct error *err)
{
    const struct cached_type *type;

    if (!lookup_type(catalog, wire_column->type_oid, wire_column->typmod, &type, err))
        return false;
    if (!type) {
        struct db_result *result =
            db_query_row(catalog->db, SQL_TYPE_BY_NAME,
                         DB_ARGS(wire_column->type_schema, wire_column->type_name), err);
        bool ok = result && lookup_type(catalog, db_get_oid(result, 0, 0), -1, &type, err);

        db_result_free(result);
        if (!ok)
            return false;
    }
    if (!type)
        return catalog_fail_missing_type(wire_column->name, err);
    *column = catalog_build_column(catalog, wire_column->name, type);
    return true;
}

uint32_t catalog_get_scope(struct table_schema *const *tables, size_t table_count)
{
    return table_count == 1 ? tables[0]->oid : CATALOG_ALL_TABLES;
}
