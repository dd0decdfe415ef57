/* The catalog queries of a table swap. Their parameters are the table's oid and the replacement. */
#include "target/postgres/replacement_sql.h"

#include <stdlib.h>

#include "target/postgres/dependents.h"

/* clang-format off */

/*
 * Each object that depends on the table must be of a kind that the scripts or dependents.h restore.
 * A publication's subscribers and an enabled trigger need each changed row, which a swap does not
 * write. A foreign key is restored as NOT VALID, which a partitioned table cannot have.
 * A smaller table is rewritten within a fraction of a second.
 */
static const char IS_REPLACEABLE[] =
    "SELECT relkind = 'r' AND relpersistence = 'p' AND reloftype = 0"
    " AND pg_total_relation_size(c.oid) >= pg_size_bytes('8MB') AND pg_has_role(relowner, 'USAGE')"
    " AND NOT EXISTS (SELECT FROM pg_inherits WHERE c.oid IN (inhrelid, inhparent))"
    " AND NOT EXISTS (SELECT FROM pg_publication p, pg_get_publication_tables(p.pubname::text) t"
    "  WHERE t.relid = c.oid)"
    " AND NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = c.oid)"
    " AND NOT EXISTS (SELECT FROM pg_seclabel WHERE classoid = c.tableoid AND objoid = c.oid)"
    " AND NOT EXISTS (SELECT FROM pg_constraint WHERE c.oid IN (conrelid, confrelid)"
    "  AND NOT (contype IN ('c', 'p', 'u', 'x') OR contype = 'n' AND convalidated"
    "   OR contype = 'f' AND conparentid = 0 AND (SELECT bool_and(relkind = 'r'"
    "    AND pg_has_role(relowner, 'USAGE')) FROM pg_class WHERE oid IN (conrelid, confrelid))))"
    " AND NOT EXISTS (SELECT FROM pg_index JOIN pg_attribute ON attrelid = indexrelid"
    "  WHERE indrelid = c.oid AND (NOT indisvalid OR attstattarget >= 0))"
    " AND NOT EXISTS (SELECT FROM (SELECT c.relacl UNION ALL SELECT attacl FROM pg_attribute"
    "  WHERE attrelid = c.oid) a(acl), aclexplode(acl) WHERE grantor <> c.relowner)"
    " AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid AND deptype IN ('e', 'x')"
    "  AND objid IN (SELECT c.oid UNION ALL SELECT indexrelid FROM pg_index WHERE indrelid = c.oid))"
    " AND NOT EXISTS (SELECT FROM pg_type t JOIN pg_depend ON refclassid = t.tableoid"
    "  AND refobjid IN (t.oid, t.typarray) WHERE t.oid = c.reltype AND (deptype <> 'i'"
    "  OR t.typacl IS NOT NULL OR obj_description(t.oid, 'pg_type') IS NOT NULL))"
    " AND NOT EXISTS (SELECT FROM pg_depend d WHERE refclassid = c.tableoid AND refobjid = c.oid"
    "  AND NOT CASE classid::regclass::text WHEN 'pg_class' THEN (SELECT CASE"
    "    WHEN s.relkind = 'S' AND d.deptype = 'i' THEN s.relacl IS NULL AND s.relpersistence = 'p'"
    "     AND obj_description(s.oid, 'pg_class') IS NULL AND NOT EXISTS (SELECT FROM pg_depend"
    "      WHERE refclassid = s.tableoid AND refobjid = s.oid)"
    "    ELSE s.relkind IN ('i', 't', 'S') OR s.oid = c.oid END FROM pg_class s WHERE s.oid = d.objid)"
    "   WHEN 'pg_attrdef' THEN (SELECT adrelid = c.oid FROM pg_attrdef WHERE oid = d.objid)"
    "   WHEN 'pg_constraint' THEN (SELECT c.oid IN (conrelid, confrelid) FROM pg_constraint"
    "    WHERE oid = d.objid)"
    "   WHEN 'pg_type' THEN objid = c.reltype"
    "   ELSE classid::regclass::text IN ('pg_rewrite', 'pg_trigger', 'pg_policy') END)"
    " FROM pg_class c WHERE oid = $1";

#define OPTION_LIST(prefix, options) \
    "(SELECT string_agg(format('" prefix "%I = %L', option_name, option_value), ', ')" \
    " FROM pg_options_to_table(" options "))"

#define TABLESPACE_OF(relation) \
    "coalesce((SELECT spcname FROM pg_tablespace WHERE oid = " relation ".reltablespace), '')"

/* `old` is the table. Until the swap, each index has a temporary name, which is `new_name`. */
#define WITH_TABLE \
    "WITH RECURSIVE old AS (SELECT c.*, format('%s.%I', relnamespace::regnamespace, relname)" \
    "  AS name, 'pgcdc.' || $2 AS new FROM pg_class c WHERE oid = $1)," \
    "indexes AS (SELECT i.*, x.relname, x.reloptions, x.reltablespace, k.oid AS constraint_oid," \
    "  $2 || '_' || indexrelid AS new_name FROM pg_index i JOIN pg_class x ON x.oid = indexrelid" \
    "  LEFT JOIN pg_constraint k ON conindid = indexrelid AND conrelid = indrelid" \
    "   AND contype <> 'f'" \
    "  WHERE indrelid = $1)," \
    "columns AS (SELECT xmin, * FROM pg_attribute WHERE attrelid = $1 AND attnum > 0" \
    "  AND NOT attisdropped),"

/* The replacement's comment is a digest of the definition from which it was built. */
static const char BUILD_SCRIPTS[] =
    WITH_TABLE
    "views(oid, depth) AS (SELECT $1, 0 UNION SELECT ev_class, depth + 1 FROM views v"
    " JOIN pg_depend d ON refclassid = 'pg_class'::regclass AND refobjid = v.oid"
    " JOIN pg_rewrite r ON r.tableoid = classid AND r.oid = objid"
    " WHERE ev_type = '1' AND ev_class <> v.oid AND depth < 100),"
    "scripts AS (SELECT new, format('DROP TABLE IF EXISTS %s; SET LOCAL default_tablespace = %L;"
    " CREATE TABLE %1$s (LIKE %3$s INCLUDING ALL EXCLUDING COMMENTS EXCLUDING CONSTRAINTS"
    " EXCLUDING IDENTITY EXCLUDING INDEXES) USING %I WITH (%s)', new, " TABLESPACE_OF("old") ","
    "  name, (SELECT amname FROM pg_am WHERE oid = relam), concat_ws(', ',"
    "  'autovacuum_enabled = off, toast.autovacuum_enabled = off'," OPTION_LIST("",
    "   ARRAY(SELECT o FROM unnest(reloptions) o WHERE o NOT LIKE 'autovacuum%')") ")) AS creation,"
    " concat_ws('; ', (SELECT string_agg(format('SET LOCAL default_tablespace = %L; ',"
    "   " TABLESPACE_OF("i") ") || CASE WHEN constraint_oid IS NULL"
    "   THEN format('CREATE %sINDEX %s ON %s', uniqueness, new_name, new) || substr("
    "    pg_get_indexdef(indexrelid), 1 + length(format('CREATE %sINDEX %I ON %s', uniqueness,"
    "    i.relname, name)))"
    "   ELSE concat(format('ALTER TABLE %s ADD CONSTRAINT %s %s', new, new_name,"
    "    pg_get_constraintdef(constraint_oid)), '; ALTER INDEX pgcdc.' || new_name || ' SET (' ||"
    "    " OPTION_LIST("", "i.reloptions") " || ')') END, '; ' ORDER BY indexrelid)"
    "   FROM indexes i, concat(CASE WHEN indisunique THEN 'UNIQUE ' END) uniqueness),"
    "  (SELECT string_agg(format('ALTER TABLE %s ADD CONSTRAINT %I %s', new, conname,"
    "   pg_get_constraintdef(oid)), '; ' ORDER BY oid) FROM pg_constraint"
    "   WHERE conrelid = $1 AND contype = 'c'),"
    "  (SELECT string_agg(concat('ALTER TABLE ' || new || ' ALTER ' || quote_ident(attname)"
    "   || ' SET STATISTICS ' || nullif(attstattarget, -1) || ';', 'ALTER TABLE ' || new || ' ALTER '"
    "   || quote_ident(attname) || ' SET (' || " OPTION_LIST("", "attoptions") " || ');'), ''"
    "   ORDER BY attnum) FROM columns), 'ANALYZE ' || new) AS completion FROM old)"
    "SELECT creation, format('%s; COMMENT ON TABLE %s IS %L', completion, new, digest),"
    " obj_description(to_regclass(new), 'pg_class') = digest,"
    " concat((SELECT string_agg(format('ALTER TABLE %s OWNER TO %s; ', oid::regclass,"
    "  relowner::regrole), '' ORDER BY depth DESC) FROM views JOIN pg_class USING (oid)"
    "  WHERE depth > 0), 'LOCK ONLY ', $1::regclass, ', ONLY ' || to_regclass(new),"
    "  (SELECT string_agg(DISTINCT ', ONLY ' || related::regclass, '') FROM pg_constraint,"
    "   unnest(ARRAY[conrelid, confrelid]) related"
    "   WHERE contype = 'f' AND $1 IN (conrelid, confrelid) AND related <> $1))"
    " FROM scripts, concat(hashtextextended(concat(creation, completion,"
    "  ARRAY(SELECT ROW(attnum, xmin)::text FROM columns ORDER BY attnum),"
    "  ARRAY(SELECT oid FROM pg_attrdef WHERE adrelid = $1 ORDER BY oid),"
    "  ARRAY(SELECT conname FROM pg_constraint WHERE conrelid = $1 AND contype <> 'f'"
    "   ORDER BY oid)), 0)) digest";

/*
 * An owned sequence changes tables. That of an identity column cannot, so it is created again; as
 * in ALTER COLUMN TYPE, a bound that was the limit of the old type becomes that of the new one.
 */
static const char SEQUENCE_SCRIPTS[] =
    WITH_TABLE
    "sequences AS (SELECT CASE deptype WHEN 'a' THEN format('ALTER SEQUENCE %s OWNED BY NONE', seq)"
    "  ELSE format('SELECT set_config(%L, last_value || '' '' || is_called, true) FROM %s',"
    "   setting, seq) END AS release,"
    " CASE deptype WHEN 'a' THEN format('ALTER SEQUENCE %s OWNED BY %s.%I', seq, name, attname)"
    "  ELSE format('ALTER TABLE %s ALTER %I ADD GENERATED %s AS IDENTITY (SEQUENCE NAME %s"
    " INCREMENT %s %s %s START %s CACHE %s %s); SELECT setval(%4$L, v[1]::int8, v[2]::bool)"
    " FROM string_to_array(current_setting(%11$L), '' '') v', name, attname,"
    "   CASE attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END, seq, seqincrement,"
    "   CASE WHEN seqincrement > 0 OR seqmin <> -type_limit THEN 'MINVALUE ' || seqmin END,"
    "   CASE WHEN seqincrement < 0 OR seqmax <> type_limit - 1 THEN 'MAXVALUE ' || seqmax END,"
    "   seqstart, seqcache, CASE WHEN seqcycle THEN 'CYCLE' END, setting) END AS acquire"
    " FROM old, columns JOIN pg_depend ON refclassid = 'pg_class'::regclass AND refobjid = attrelid"
    "  AND refobjsubid = attnum AND classid = refclassid JOIN pg_sequence ON seqrelid = objid"
    "  JOIN pg_class s ON s.oid = objid, format('%s.%I', s.relnamespace::regnamespace, s.relname) seq,"
    "  concat('pgcdc.sequence_', objid) setting, LATERAL (SELECT 2::numeric ^ (typlen * 8 - 1)"
    "   FROM pg_type WHERE oid = seqtypid) l(type_limit))";

/* The replacement first loses the privileges that this role grants by default. */
static const char SWAP_SCRIPT[] =
    "SELECT concat_ws('; ', (SELECT string_agg(release, '; ') FROM sequences),"
    " (SELECT string_agg(DISTINCT format('REVOKE ALL ON %s FROM %s', new,"
    "   coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC')), '; ')"
    "  FROM pg_class r, aclexplode(r.relacl) WHERE r.oid = to_regclass(new) AND grantee <> r.relowner),"
    " format('DROP TABLE %s; ALTER TABLE %s SET SCHEMA %s; ALTER TABLE %3$s.%4$s RENAME TO %5$I;"
    " ALTER TABLE %1$s OWNER TO %6$s; COMMENT ON TABLE %1$s IS %7$L;"
    " ALTER TABLE %1$s RESET (autovacuum_enabled, toast.autovacuum_enabled)', name, new,"
    "  relnamespace::regnamespace, $2, relname, relowner::regrole, obj_description($1, 'pg_class')),"
    " 'ALTER TABLE ' || name || ' SET (' || " OPTION_LIST("", "reloptions") " || ')',"
    " 'ALTER TABLE ' || name || ' SET (' || " OPTION_LIST("toast.",
    "  (SELECT t.reloptions FROM pg_class t WHERE t.oid = old.reltoastrelid)") " || ')',"
    " (SELECT string_agg(concat_ws('; ', format('ALTER INDEX %s.%s RENAME TO %I;"
    " COMMENT ON INDEX %1$s.%3$I IS %4$L', relnamespace::regnamespace, new_name, i.relname,"
    "   obj_description(indexrelid, 'pg_class')),"
    "  CASE WHEN indisclustered THEN format('ALTER TABLE %s CLUSTER ON %I', name, i.relname) END,"
    "  CASE WHEN indisreplident THEN"
    "   format('ALTER TABLE %s REPLICA IDENTITY USING INDEX %I', name, i.relname) END), '; ')"
    "  FROM indexes i),"
    " 'ALTER TABLE ' || name || ' REPLICA IDENTITY '"
    "  || CASE relreplident WHEN 'f' THEN 'FULL' WHEN 'n' THEN 'NOTHING' END,"
    " CASE WHEN relrowsecurity THEN 'ALTER TABLE ' || name || ' ENABLE ROW LEVEL SECURITY' END,"
    " CASE WHEN relforcerowsecurity THEN 'ALTER TABLE ' || name || ' FORCE ROW LEVEL SECURITY' END,"
    " (SELECT string_agg(acquire, '; ') FROM sequences),"
    " (SELECT string_agg(format('COMMENT ON CONSTRAINT %I ON %s IS %L', conname, name, text), '; ')"
    "  FROM pg_constraint k, obj_description(k.oid, 'pg_constraint') text"
    "  WHERE conrelid = $1 AND contype <> 'f' AND text IS NOT NULL),"
    " (SELECT string_agg(format('COMMENT ON COLUMN %s.%I IS %L', name, attname, text), '; ')"
    "  FROM columns, col_description(attrelid, attnum) text WHERE text IS NOT NULL),"
    " CASE WHEN relacl IS NOT NULL THEN format('REVOKE ALL ON %s FROM %s', name, relowner::regrole)"
    "  ELSE (SELECT format('GRANT ALL ON %s TO %s', name, old.relowner::regrole) FROM pg_class r"
    "   WHERE r.oid = to_regclass(new) AND r.relacl IS NOT NULL) END,"
    " (SELECT string_agg(" SQL_GRANT("name", "''") ", '; ') FROM aclexplode(relacl)),"
    " (SELECT string_agg(" SQL_GRANT("name", "format(' (%I)', attname)") ", '; ')"
    "  FROM columns, aclexplode(attacl))) FROM old";
/* clang-format on */

bool replacement_sql_check_table(struct db *db, const struct bound_table *table,
                                 bool *is_replaceable, struct error *err)
{
    /* Only a key tells the kept rows of former partitions from those that the copy has too. */
    bool can_keep_rows =
        table->schema->key_count || !partitions_have_kept_rows(table->engine_table->state);
    struct db_result *result =
        db_query_row(db, IS_REPLACEABLE, DB_ARGS(db_format_oid(table->relation->oid).text), err);
    bool ok = result != NULL;

    *is_replaceable =
        ok && db_get_bool(result, 0, 0) && can_keep_rows && !table->relation->has_triggers;
    db_result_free(result);
    return ok;
}

struct db_result *replacement_sql_read_build(struct db *db, const struct bound_table *table,
                                             const char *replacement, struct error *err)
{
    return db_query_row(db, BUILD_SCRIPTS,
                        DB_ARGS(db_format_oid(table->relation->oid).text, replacement), err);
}

struct db_result *replacement_sql_read_swap(struct db *db, const struct bound_table *table,
                                            const char *replacement, struct error *err)
{
    char *sql = mem_format("%s%s", SEQUENCE_SCRIPTS, SWAP_SCRIPT);
    struct db_result *result =
        db_query_row(db, sql, DB_ARGS(db_format_oid(table->relation->oid).text, replacement), err);

    free(sql);
    return result;
}
