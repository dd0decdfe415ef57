/* Reads from the target's catalog the SQL that drops and recreates a column's dependents. */
#include "target/postgres/dependents.h"

#include <stdlib.h>

#include "base/units.h"
#include "pg/constraints.h"
#include "target/postgres/suspension.h"

/*
 * The query has several parts, because ISO C limits the length of a string. Its parameters are the
 * table, the column or null for the whole table, the digests of the source's dependents, the names
 * of all columns that the plan drops, and the names of the source's columns.
 *
 * `changed` has the column in the table and its descendants, and `derived` the generated columns
 * that use it. `views` has the views above any of them. A view that also uses another claimed table
 * may only fit again when that has its new types too, which `awaited` allows for.
 */
/* clang-format off */
static const char FIND_DEPENDENTS[] =
    "WITH RECURSIVE tree(oid) AS (SELECT $1::regclass::oid UNION"
    " SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid),"
    "changed AS (SELECT attrelid, attnum FROM pg_attribute"
    " WHERE attrelid IN (TABLE tree) AND (attname = $2 OR $2 IS NULL)"
    " UNION SELECT oid, 0 FROM tree WHERE $2 IS NULL),"
    "derived AS (SELECT a.*, f.oid AS default_oid, adbin FROM pg_attribute a"
    " JOIN pg_attrdef f ON adrelid = attrelid AND adnum = attnum"
    " WHERE attrelid IN (TABLE tree) AND attgenerated <> '' AND attname <> ALL ($2 || $5::name[])"
    " AND EXISTS (SELECT FROM pg_depend WHERE refclassid = 'pg_class'::regclass"
    "  AND (refobjid, refobjsubid) IN (TABLE changed) AND (classid, objid, objsubid) IN"
    "  ((f.tableoid, f.oid, 0), ('pg_class'::regclass, a.attrelid, a.attnum)))),"
    "direct AS (SELECT classid, objid FROM pg_depend WHERE refclassid = 'pg_class'::regclass"
    " AND (refobjid, refobjsubid) IN (TABLE changed UNION SELECT attrelid, attnum FROM derived)),"
    "views(oid, depth) AS (SELECT ev_class, 1 FROM pg_rewrite"
    "  WHERE ev_type = '1' AND (tableoid, oid) IN (TABLE direct) UNION"
    " SELECT r.ev_class, depth + 1 FROM views v JOIN pg_depend d ON d.refobjid = v.oid"
    "  AND d.refclassid = 'pg_class'::regclass JOIN pg_rewrite r ON r.tableoid = d.classid"
    "  AND r.oid = d.objid WHERE ev_type = '1' AND r.ev_class <> v.oid AND depth < 100),"
    "awaited(feed) AS (SELECT min(" SQL_CLAIMING_FEED("d.refobjid") ") FROM pg_rewrite r"
    " JOIN pg_depend d ON d.classid = r.tableoid AND d.objid = r.oid"
    " WHERE r.ev_class IN (SELECT oid FROM views) AND d.refclassid = 'pg_class'::regclass"
    "  AND d.refobjid NOT IN (TABLE tree) AND $2 <> ALL ($4::name[])),"
    "indexes AS NOT MATERIALIZED (SELECT indexrelid, indrelid,"
    " replace(pg_get_indexdef(indexrelid), ' ON ONLY ', ' ON ') || format('; COMMENT ON INDEX %s"
    " IS %L', indexrelid::regclass, obj_description(indexrelid, 'pg_class')) AS sql FROM pg_index),"
    /* The objects on a table or view, with the end of the statement that drops them. */
    "attached(classid, objid, relid, kind, name, sql, state) AS NOT MATERIALIZED ("
    " SELECT tableoid, oid, tgrelid, 'trigger', tgname, pg_get_triggerdef(oid), tgenabled"
    "  FROM pg_trigger WHERE NOT tgisinternal AND tgparentid = 0 UNION ALL"
    " SELECT tableoid, oid, ev_class, 'rule', rulename, pg_get_ruledef(oid), ev_enabled"
    "  FROM pg_rewrite WHERE ev_type <> '1' UNION ALL"
    " SELECT tableoid, oid, polrelid, 'policy', polname, format("
    "  'CREATE POLICY %I ON %s AS %s FOR %s TO %s %s %s', polname, polrelid::regclass,"
    "  CASE WHEN polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END,"
    "  CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE'"
    "   WHEN 'd' THEN 'DELETE' ELSE 'ALL' END, (SELECT string_agg(coalesce("
    "   nullif(r, 0)::regrole::text, 'PUBLIC'), ', ') FROM unnest(polroles) r),"
    "  'USING (' || pg_get_expr(polqual, polrelid) || ')',"
    "  'WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')'), 'O' FROM pg_policy),"
    "attached_scripts AS NOT MATERIALIZED (SELECT *, concat_ws('; ', sql,"
    " format('COMMENT ON %s %I ON %s IS %L', kind, name, relid::regclass, (SELECT description"
    "  FROM pg_description WHERE classoid = classid AND objoid = objid)),"
    " 'ALTER TABLE ' || relid::regclass || CASE state WHEN 'D' THEN ' DISABLE '"
    "  WHEN 'R' THEN ' ENABLE REPLICA ' WHEN 'A' THEN ' ENABLE ALWAYS ' END || kind || ' '"
    "  || quote_ident(name)) AS script FROM attached),";

/*
 * Each view has two scripts. The second omits the items of a select list that are just a dropped
 * column; pg_get_viewdef() prints each item on a line of its own. The default privileges of this role
 * must not apply, and the functions in a materialized view expect the role's search path.
 */
static const char VIEW_SCRIPTS[] =
    "view_scripts AS (SELECT c.oid, kind, is_fallback, concat_ws('; ',"
    " format('CREATE %s %s %s %s %s AS %s %s', kind, c.oid::regclass,"
    "  (SELECT 'USING ' || quote_ident(amname) FROM pg_am WHERE oid = c.relam),"
    "  (SELECT 'WITH (' || string_agg(format('%I = %L', option_name, option_value), ', ') || ')'"
    "   FROM pg_options_to_table(c.reloptions)),"
    "  (SELECT 'TABLESPACE ' || quote_ident(spcname) FROM pg_tablespace"
    "   WHERE oid = c.reltablespace),"
    "  coalesce(regexp_replace(regexp_replace(query, ',\\n +' || item || '(?=,?\\n)', '', 'g'),"
    "   'SELECT ' || item || ',\\n +', 'SELECT ', 'g'), query),"
    "  CASE c.relkind WHEN 'm' THEN 'WITH NO DATA' END),"
    " (SELECT string_agg(DISTINCT format('REVOKE ALL ON %s FROM %s', c.oid::regclass,"
    "   coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC')), '; ')"
    "  FROM pg_default_acl, aclexplode(defaclacl) WHERE defaclobjtype = 'r'"
    "  AND pg_get_userbyid(defaclrole) = current_user AND grantee <> defaclrole),"
    " format('ALTER %s %s OWNER TO %s', kind, c.oid::regclass, c.relowner::regrole),"
    " CASE WHEN c.relacl IS NOT NULL THEN"
    "  format('REVOKE ALL ON %s FROM %s', c.oid::regclass, c.relowner::regrole) END,"
    " (SELECT string_agg(" SQL_GRANT("c.oid::regclass", "''") ", '; ') FROM aclexplode(c.relacl)),"
    " format('COMMENT ON %s %s IS %L', kind, c.oid::regclass, obj_description(c.oid, 'pg_class')),"
    " (SELECT string_agg(sql, '; ') FROM pg_attribute, LATERAL ("
    "   SELECT " SQL_GRANT("attrelid::regclass", "format(' (%I)', attname)") " FROM aclexplode(attacl)"
    "   UNION ALL SELECT format('COMMENT ON COLUMN %s.%I IS %L', attrelid::regclass, attname, text)"
    "    FROM col_description(attrelid, attnum) text WHERE text IS NOT NULL"
    "   UNION ALL SELECT format('ALTER VIEW %s ALTER %I SET DEFAULT %s', attrelid::regclass,"
    "    attname, pg_get_expr(adbin, adrelid)) FROM pg_attrdef"
    "    WHERE adrelid = attrelid AND adnum = attnum) s(sql)"
    "  WHERE attrelid = c.oid AND attnum > 0 AND attname <> ALL (omitted)),"
    " (SELECT string_agg(sql, '; ') FROM indexes WHERE indrelid = c.oid AND NOT EXISTS ("
    "  SELECT FROM pg_depend JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid"
    "  WHERE classid = c.tableoid AND objid = indexrelid AND attname = ANY (omitted))),"
    " (SELECT string_agg(script, '; ') FROM attached_scripts WHERE relid = c.oid),"
    " CASE WHEN c.relkind = 'm' AND c.relispopulated THEN format('SET LOCAL search_path TO DEFAULT;"
    " REFRESH MATERIALIZED VIEW %s.%I; SELECT pg_catalog.set_config(''search_path'', %L, true)',"
    "  c.relnamespace::regnamespace, c.relname, current_setting('search_path')) END) AS script"
    " FROM pg_class c, rtrim(pg_get_viewdef(c.oid), ';') query,"
    "  LATERAL (SELECT CASE c.relkind WHEN 'm' THEN 'materialized view' ELSE 'view' END) k(kind),"
    "  (VALUES (false, '{}'), (true, $4::name[])) v(is_fallback, omitted),"
    "  LATERAL (SELECT '(?:(?:\\w+|\"[^\"]+\")\\.)?(?:' || string_agg(regexp_replace("
    "   quote_ident(name), '\\W', '\\\\\\&', 'g'), '|') || ')(?: AS (?:\\w+|\"[^\"]+\"))?'"
    "   FROM unnest(omitted) name) i(item)"
    " WHERE c.oid IN (SELECT oid FROM views))";

/* The objects come in the order in which they can be dropped. */
static const char SELECT_OBJECTS[] =
    "SELECT CASE WHEN name = '' THEN '' ELSE format('%s %I of table ', o.kind, name) END"
    "  || coalesce(view_kind || ' ', '') || relid::regclass, drop_sql, script,"
    " CASE WHEN is_listed THEN nullif(fallback, script) END, is_listed,"
    " CASE WHEN name = '' THEN (TABLE awaited) END, digest, classid, objid FROM ("
    " SELECT 'pg_class'::regclass::oid, oid, oid, 'view', ''::name, kind,"
    "  format('DROP %s %s', kind, oid::regclass), min(script) FILTER (WHERE NOT is_fallback),"
    "  min(script) FILTER (WHERE is_fallback), (SELECT max(depth) FROM views WHERE oid = s.oid)"
    "  FROM view_scripts s GROUP BY oid, kind UNION ALL"
    " SELECT classid, objid, relid, kind, name, NULL,"
    "  format('DROP %s %I ON %s', kind, name, relid::regclass), script, NULL, 1000"
    "  FROM attached_scripts WHERE relid NOT IN (SELECT oid FROM views)"
    "  AND ((classid, objid) IN (TABLE direct) OR (classid, objid) IN (SELECT classid, objid"
    "   FROM pg_depend WHERE refclassid = 'pg_class'::regclass"
    "   AND refobjid IN (SELECT oid FROM views))) UNION ALL"
    " SELECT 'pg_attrdef'::regclass::oid, default_oid, attrelid, 'column', attname, NULL,"
    "  format('ALTER TABLE %s DROP COLUMN %I', attrelid::regclass, attname), concat_ws('; ',"
    "  format('ALTER TABLE %s ADD COLUMN %I %s %s GENERATED ALWAYS AS (%s) %s %s',"
    "   attrelid::regclass, attname, format_type(atttypid, atttypmod),"
    "   'COLLATE ' || nullif(attcollation, (SELECT typcollation FROM pg_type"
    "    WHERE oid = atttypid))::regcollation, pg_get_expr(adbin, attrelid),"
    "   CASE attgenerated WHEN 's' THEN 'STORED' END, CASE WHEN attnotnull THEN 'NOT NULL' END),"
    "  format('COMMENT ON COLUMN %s.%I IS %L', attrelid::regclass, attname,"
    "   col_description(attrelid, attnum)),"
    "  (SELECT string_agg(" SQL_GRANT("attrelid::regclass", "format(' (%I)', attname)") ", '; ')"
    "   FROM aclexplode(attacl)),"
    "  (SELECT string_agg(DISTINCT sql, '; ') FROM pg_depend d, LATERAL (SELECT sql FROM indexes"
    "    WHERE d.classid = 'pg_class'::regclass AND indexrelid = d.objid UNION ALL"
    "    SELECT format('ALTER TABLE %s ADD CONSTRAINT %I %s', conrelid::regclass, conname,"
    "     pg_get_constraintdef(oid)) FROM pg_constraint WHERE tableoid = d.classid"
    "    AND oid = d.objid AND contype <> 'n') s WHERE d.refclassid = 'pg_class'::regclass"
    "   AND d.refobjid = attrelid AND d.refobjsubid = attnum)), NULL, 0"
    "  FROM derived WHERE attinhcount = 0"
    ") o(classid, objid, relid, kind, name, view_kind, drop_sql, script, fallback, depth)"
    " JOIN pg_class c ON c.oid = relid,"
    " LATERAL (SELECT " SQL_DEPENDENT_DIGEST("o.kind", "name") ") h(digest),"
    " LATERAL (SELECT digest = ANY ($3::int8[])) l(is_listed) ORDER BY depth DESC, objid DESC";
/* clang-format on */

/* The array parameters of the query. */
enum { ARRAY_DIGESTS, ARRAY_DROPPED_COLUMNS, ARRAY_SOURCE_COLUMNS, ARRAY_COUNT };

static void fill_arrays(const struct migration_plan *plan, struct buf arrays[ARRAY_COUNT])
{
    const struct table_schema *schema = plan->request.schema;
    const struct table_catalog *catalog = table_catalog_get_or_empty(schema->catalog);

    for (size_t i = 0; i < catalog->dependent_count; i++)
        array_parameter_add(&arrays[ARRAY_DIGESTS], format_i64(catalog->dependents[i].digest).text);
    for (size_t i = 0; i < plan->step_count; i++)
        if (plan->steps[i].kind == DDL_DROP_COLUMN)
            array_parameter_add(&arrays[ARRAY_DROPPED_COLUMNS], plan->steps[i].column_name);
    for (size_t i = 0; i < schema->column_count; i++)
        array_parameter_add(&arrays[ARRAY_SOURCE_COLUMNS], schema->columns[i].name);
}

static bool suspend_objects(struct target_connection *connection, const struct migration_plan *plan,
                            const char *table, const char *column_name, struct error *err)
{
    struct buf arrays[ARRAY_COUNT] = {0};

    fill_arrays(plan, arrays);

    char *sql = mem_format("%s%s%s", FIND_DEPENDENTS, VIEW_SCRIPTS, SELECT_OBJECTS);
    const char *args[] = {table, column_name, array_parameter_finish(&arrays[ARRAY_DIGESTS]),
                          array_parameter_finish(&arrays[ARRAY_DROPPED_COLUMNS]),
                          array_parameter_finish(&arrays[ARRAY_SOURCE_COLUMNS])};
    struct db_result *objects = db_query(connection->db, sql, COUNT_OF(args), args, err);
    bool ok = objects ? suspension_drop_objects(connection, objects, plan->request.label, NULL, err)
                      : error_context(err, "could not list the dependents of table %s",
                                      plan->request.label);

    db_result_free(objects);
    free(sql);
    for (size_t i = 0; i < ARRAY_COUNT; i++)
        buf_release(&arrays[i]);
    return ok;
}

bool dependents_suspend(struct target_connection *connection, const struct migration_plan *plan,
                        const struct ddl_step *step, const char *table, struct error *err)
{
    return suspend_objects(connection, plan, table, step->column_name, err);
}

bool dependents_suspend_all(struct target_connection *connection, const struct table_schema *schema,
                            const char *table, const char *label, struct error *err)
{
    struct migration_plan empty_plan = {.request = {.schema = schema, .label = label}};

    return suspend_objects(connection, &empty_plan, table, NULL, err);
}
