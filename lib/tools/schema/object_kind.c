/* The catalog query and the DDL templates of each kind of schema object. */
#include "tools/schema/object_kind.h"

#include "pg/selection.h"

/* The coalesce() keeps the result column from being named oid. */
#define CLASS(catalog) "coalesce('" catalog "'::regclass::oid)"

/* An SQL condition: the object is neither an extension's nor an internal part of another object. */
#define IS_STANDALONE(class_oid, oid)                                                   \
    " NOT EXISTS (SELECT FROM pg_depend WHERE classid = " class_oid " AND objid = " oid \
    " AND objsubid = 0 AND deptype IN ('e', 'i')) "

/* clang-format off */
const char OBJECT_QUERY_PREFIX[] =
    "WITH nsp AS NOT MATERIALIZED (SELECT * FROM pg_namespace WHERE nspname !~ '^pg_'"
    "  AND nspname NOT IN ('information_schema', '" STATE_SCHEMA "') AND NOT (nspname = 'repack'"
    "  AND EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_repack'))),"
    " rel AS NOT MATERIALIZED (SELECT c.*, c.oid::regclass::text qualified FROM pg_class c"
    "  WHERE relnamespace IN (SELECT oid FROM nsp) AND relkind IN ('r', 'p', 'f', 'v', 'm', 'S')"
    "  AND" IS_STANDALONE(CLASS("pg_class"), "c.oid") "),"
    " col AS NOT MATERIALIZED (SELECT a.*, r.qualified, r.relkind, r.relispartition,"
    "  quote_ident(attname) quoted, format_type(atttypid, atttypmod) type_name, d.oid default_oid,"
    "  pg_get_expr(adbin, adrelid) expression, CASE WHEN attcollation <> typcollation"
    "   THEN ' COLLATE ' || attcollation::regcollation END collate_clause,"
    "  CASE attgenerated WHEN 's' THEN 'STORED' WHEN 'v' THEN 'VIRTUAL' END generation"
    "  FROM rel r JOIN pg_attribute a ON attrelid = r.oid JOIN pg_type t ON t.oid = atttypid"
    "  LEFT JOIN pg_attrdef d ON adrelid = attrelid AND adnum = attnum"
    "  WHERE attnum > 0 AND NOT attisdropped AND relkind <> 'S'),"
    " typ AS NOT MATERIALIZED (SELECT t.*, t.oid::regtype::text qualified FROM pg_type t"
    "  WHERE typnamespace IN (SELECT oid FROM nsp) AND" IS_STANDALONE(CLASS("pg_type"), "t.oid") "),"
    " pro AS NOT MATERIALIZED (SELECT p.*, p.oid::regprocedure::text qualified FROM pg_proc p"
    "  WHERE pronamespace IN (SELECT oid FROM nsp) AND" IS_STANDALONE(CLASS("pg_proc"), "p.oid") "),"
    " seq AS NOT MATERIALIZED (SELECT *, ARRAY['INCREMENT BY ' || seqincrement,"
    "  'MINVALUE ' || seqmin, 'MAXVALUE ' || seqmax, 'START WITH ' || seqstart,"
    "  'CACHE ' || seqcache, CASE WHEN seqcycle THEN 'CYCLE' ELSE 'NO CYCLE' END] clauses"
    "  FROM pg_sequence) ";

/* The first columns of a query. */
#define TOP_LEVEL(catalog, oid) "SELECT " CLASS(catalog) ", " oid ", 0, 0, '', "
#define IN_RELATION(catalog, oid) "SELECT " CLASS(catalog) ", " oid ", " CLASS("pg_class") ", r.oid, r.qualified, "
#define OF_RELATION "SELECT 0, 0, " CLASS("pg_class") ", r.oid, r.qualified, "
#define OF_COLUMN "SELECT 0, 0, " CLASS("pg_class") ", attrelid, qualified, quoted, "
#define IN_COLUMN "SELECT " CLASS("pg_attrdef") ", default_oid, " CLASS("pg_class") ", attrelid, qualified, quoted, "
#define OF_TYPE "SELECT 0, 0, " CLASS("pg_type") ", t.oid, qualified, "

/* Sorts partitions before their parents, whose DDL then adopts the partitions' objects. */
#define LEAVES_FIRST(oid) " ORDER BY (SELECT count(*) FROM pg_partition_ancestors(" oid ")) DESC, "
#define FORMAT_OPTIONS(array)                                                                       \
    "(SELECT string_agg(format('%I = %L', option_name, option_value), ', ' ORDER BY option_name)"   \
    " FROM pg_options_to_table(" array "))"
#define ROLE_NAME(oid) "CASE " oid " WHEN 0 THEN 'PUBLIC' ELSE " oid "::regrole::text END"

#define COLUMN_FLAGS                                                                                \
    "concat('i', CASE WHEN EXISTS (SELECT FROM pg_depend"                                           \
    " LEFT JOIN pg_constraint k ON k.oid = objid AND classid = k.tableoid"                          \
    " WHERE refclassid = 'pg_class'::regclass AND refobjid = attrelid AND refobjsubid = attnum"     \
    " AND classid <> 'pg_attrdef'::regclass AND contype IS DISTINCT FROM 'n') THEN 'u' END)"

#define PROBE_TABLE "CREATE TABLE " PROBE_NAME " (LIKE %P); "
#define PROBE_OID "'" PROBE_NAME "'::regclass"
#define COLUMNS_PROBE(columns)                                                                      \
    "CREATE TABLE " PROBE_NAME " (" columns "); SELECT array_agg((attname, atttypid, atttypmod)"    \
    " ORDER BY attnum) FROM pg_attribute WHERE attrelid = " PROBE_OID

#define ROUTINE_KIND(keyword, prokinds)                                                             \
    {.name = "function",                                                                            \
     .query = TOP_LEVEL("pg_proc", "oid") "qualified, rtrim(substr(pg_get_functiondef(oid), 1 + length(" \
     " format('CREATE OR REPLACE " keyword " %s.%I', pronamespace::regnamespace, proname))),"       \
     " E'\\n'), concat_ws(';', pg_get_function_result(oid), proargnames, pronargdefaults, ''), ''"  \
     " FROM pro WHERE prokind IN (" prokinds ") ORDER BY oid",                                      \
     .create_sql = "CREATE " keyword " %F%D",                                                       \
     .replace_sql = "CREATE OR REPLACE " keyword " %F%D",                                           \
     .drop_sql = "DROP " keyword " %N",                                                             \
     .probe_sql = "CREATE " keyword " " PROBE_NAME "%D; SELECT pg_get_functiondef(oid)"             \
                  " FROM pg_proc WHERE pronamespace = pg_my_temp_schema()",                         \
     .has_signature = true}

#define VIEW_DEFINITION                                                                             \
    "concat('WITH (' || " FORMAT_OPTIONS("reloptions") " || ') ', E'AS\\n', rtrim(pg_get_viewdef(oid), ';'))"
#define VIEW_QUERY(relkind)                                                                         \
    TOP_LEVEL("pg_class", "oid") "qualified, " VIEW_DEFINITION ", (SELECT string_agg(concat("       \
    " quote_ident(attname), ' ', format_type(atttypid, atttypmod), ' ',"                            \
    " attcollation::regcollation, ';'), '' ORDER BY attnum) FROM pg_attribute"                      \
    " WHERE attrelid = r.oid AND attnum > 0), '' FROM rel r WHERE relkind = '" relkind "' ORDER BY oid"
#define VIEW_PROBE                                                                                  \
    "CREATE VIEW " PROBE_NAME " %D; SELECT " VIEW_DEFINITION " FROM pg_class WHERE oid = " PROBE_OID

#define DEFAULT_KIND(relkinds)                                                                      \
    {.name = "default",                                                                             \
     .query = IN_COLUMN "expression, '', '' FROM col WHERE expression IS NOT NULL AND generation IS NULL" \
     " AND relkind IN (" relkinds ") ORDER BY attrelid, attnum",                                    \
     .create_sql = "ALTER TABLE ONLY %P ALTER COLUMN %N SET DEFAULT %D",                            \
     .replace_sql = "ALTER TABLE ONLY %P ALTER COLUMN %N SET DEFAULT %D",                           \
     .drop_sql = "ALTER TABLE ONLY %P ALTER COLUMN %N DROP DEFAULT",                                \
     .probe_sql = PROBE_TABLE "ALTER TABLE " PROBE_NAME " ALTER %N SET DEFAULT %D; " READ_PROBE_DEFAULT, \
     .is_column_property = true}
#define READ_PROBE_DEFAULT "SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE adrelid = " PROBE_OID

/* The part of the definition of index i, of relation r, from USING on. */
#define INDEX_DEFINITION                                                                            \
    "substr(pg_get_indexdef(i.oid), 1 + length(format('CREATE %sINDEX %s ON %s%s ',"                \
    " CASE WHEN indisunique THEN 'UNIQUE ' END, quote_ident(i.relname),"                            \
    " CASE i.relkind WHEN 'I' THEN 'ONLY ' END, r.qualified)))"
#define INDEX_KIND(unique, condition)                                                               \
    {.name = "index",                                                                               \
     .query = IN_RELATION("pg_class", "i.oid") "quote_ident(i.relname), " INDEX_DEFINITION ","      \
     " i.oid::regclass, concat(CASE WHEN i.relispartition THEN 'i' END,"                            \
     " CASE WHEN NOT indisvalid THEN 'n' END) FROM rel r JOIN pg_index ON indrelid = r.oid"         \
     " JOIN pg_class i ON i.oid = indexrelid WHERE " condition " AND"                               \
     IS_STANDALONE(CLASS("pg_class"), "i.oid") LEAVES_FIRST("r.oid") "r.relpages DESC, i.oid",      \
     .create_sql = "CREATE " unique "INDEX %N ON %P %D",                                            \
     .staged_sql = {"CREATE " unique "INDEX %C%N ON %P %D"},                                        \
     .cleanup_sql = "DROP INDEX %CIF EXISTS %S.%N",                                                 \
     .drop_sql = "DROP INDEX %C%X",                                                                 \
     .rename_sql = "ALTER INDEX %X RENAME TO ",                                                     \
     .probe_sql = PROBE_TABLE "CREATE " unique "INDEX pgcdc_index ON " PROBE_NAME " %D;"            \
                  " SELECT pg_get_indexdef('pg_temp.pgcdc_index'::regclass)",                       \
     .is_post_data = true, .needs_current_rows = true, .builds_index = true}

#define CONSTRAINT_DEFINITION "regexp_replace(pg_get_constraintdef(k.oid), ' NOT VALID$', '')"
#define CONSTRAINT_KIND(kind_name, condition)                                                       \
    .name = (kind_name),                                                                            \
    .query = IN_RELATION("pg_constraint", "k.oid") "quote_ident(conname), " CONSTRAINT_DEFINITION "," \
    " " INDEX_DEFINITION ", concat(CASE WHEN conparentid <> 0 THEN 'i' END,"                        \
    " CASE WHEN NOT convalidated THEN 'n' END, CASE contype WHEN 'p' THEN 'k' END)"                 \
    " FROM rel r JOIN pg_constraint k ON conrelid = r.oid"                                          \
    " LEFT JOIN pg_index ON indexrelid = conindid AND contype IN ('p', 'u')"                        \
    " LEFT JOIN pg_class i ON i.oid = indexrelid"                                                   \
    " WHERE " condition LEAVES_FIRST("r.oid") "r.relpages DESC, k.oid",                             \
    .create_sql = "ALTER TABLE %P ADD CONSTRAINT %N %D%V",                                          \
    .drop_sql = "ALTER TABLE %P DROP CONSTRAINT %N",                                                \
    .rename_sql = "ALTER TABLE %P RENAME CONSTRAINT %N TO ",                                        \
    .is_post_data = true, .needs_current_rows = true
#define CONSTRAINT_PROBE                                                                            \
    PROBE_TABLE "ALTER TABLE " PROBE_NAME " ADD %D; SELECT pg_get_constraintdef(oid)"               \
    " FROM pg_constraint WHERE contype <> 'n' AND conrelid = " PROBE_OID
#define VALIDATED_SEPARATELY                                                                        \
    .staged_sql = {"ALTER TABLE %P ADD CONSTRAINT %N %D NOT VALID",                                 \
                   "ALTER TABLE %P VALIDATE CONSTRAINT %N"},                                        \
    .cleanup_sql = "ALTER TABLE %P DROP CONSTRAINT IF EXISTS %N",                                   \
    .validate_sql = "ALTER TABLE %P VALIDATE CONSTRAINT %N"
#define IS_TEMPORAL_KEY "(contype IN ('p', 'u') AND indisexclusion)"

#define POLICY_DEFINITION                                                                           \
    "concat('AS ', CASE WHEN polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END, ' FOR ',"      \
    " CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE'"             \
    " WHEN 'd' THEN 'DELETE' ELSE 'ALL' END, ' TO ', (SELECT string_agg(" ROLE_NAME("o") ", ', '"   \
    " ORDER BY o::regrole::text COLLATE \"C\") FROM unnest(polroles) o),"                           \
    " ' USING (' || pg_get_expr(polqual, polrelid) || ')',"                                         \
    " ' WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')')"

#define ROW_SECURITY_KIND(column, enable, disable)                                                  \
    {.name = "policy", .query = OF_RELATION "'', '', '', '' FROM rel r WHERE " column,              \
     .create_sql = "ALTER TABLE %P " enable " ROW LEVEL SECURITY",                                  \
     .drop_sql = "ALTER TABLE %P " disable " ROW LEVEL SECURITY", .is_post_data = true}

#define REVOKE_KIND(condition)                                                                      \
    {.name = "grant",                                                                               \
     .query = "SELECT 0, 0, " CLASS("pg_proc") ", oid, qualified, 'PUBLIC', '', '', '' FROM pro"    \
     " WHERE " condition " AND proacl IS NOT NULL"                                                  \
     " AND NOT EXISTS (SELECT FROM aclexplode(proacl) WHERE grantee = 0) ORDER BY oid",             \
     .create_sql = "REVOKE ALL ON ROUTINE %P FROM PUBLIC", .is_annotation = true}

/* The objects that have an owner and privileges. */
#define OWNED_OBJECTS                                                                               \
    "(SELECT " CLASS("pg_namespace") ", oid, 'SCHEMA', quote_ident(nspname), nspowner, nspacl"      \
    "  FROM nsp UNION ALL SELECT " CLASS("pg_class") ", oid, CASE relkind WHEN 'S'"                 \
    "  THEN 'SEQUENCE' ELSE 'TABLE' END, qualified, relowner, relacl FROM rel"                      \
    " UNION ALL SELECT " CLASS("pg_type") ", oid, 'TYPE', qualified, typowner, typacl FROM typ"     \
    " UNION ALL SELECT " CLASS("pg_proc") ", oid, 'ROUTINE', qualified, proowner, proacl"           \
    "  FROM pro) o(class_oid, oid, keyword, qualified, owner, acl)"

#define DUMPED_FROM(catalog) " UNION ALL SELECT tableoid, oid FROM " catalog
#define DUMPED_QUERY(objects)                                                                       \
    "SELECT o.*, 0, 0, '', i.type || ' ' || i.identity, '', '', '' FROM (" objects ")"              \
    " o(class_oid, oid), pg_identify_object(class_oid, oid, 0) i WHERE oid >= 16384"                \
    " AND coalesce(i.schema, '') !~ '^pg_temp' AND" IS_STANDALONE("class_oid", "o.oid") "ORDER BY oid"

const struct object_kind OBJECT_KINDS[KIND_COUNT] = {
    [KIND_SCHEMA] = {
        .name = "schema",
        .query = TOP_LEVEL("pg_namespace", "oid") "quote_ident(nspname), '', '', '' FROM nsp n"
        " WHERE" IS_STANDALONE(CLASS("pg_namespace"), "n.oid") "ORDER BY oid",
        .create_sql = "CREATE SCHEMA IF NOT EXISTS %N"},
    [KIND_EXTENSION] = {
        .name = "extension",
        .query = TOP_LEVEL("pg_extension", "oid") "quote_ident(extname), '', extnamespace::regnamespace, ''"
        " FROM pg_extension ORDER BY oid",
        .create_sql = "CREATE EXTENSION IF NOT EXISTS %N WITH SCHEMA %X"},
    [KIND_ENUM] = {
        .name = "type",
        .query = TOP_LEVEL("pg_type", "oid") "qualified, '', (SELECT string_agg(quote_literal(enumlabel),"
        " ', ' ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = t.oid), '' FROM typ t"
        " WHERE typtype = 'e' ORDER BY oid",
        .create_sql = "CREATE TYPE %N AS ENUM (%X)"},
    /* The planner positions a first label, which has no predecessor. */
    [KIND_ENUM_LABEL] = {
        .name = "type",
        .query = OF_TYPE "quote_literal(enumlabel), '', coalesce("
        " ' AFTER ' || quote_literal(lag(enumlabel) OVER w), ''), 'i' FROM typ t"
        " JOIN pg_enum ON enumtypid = t.oid WINDOW w AS (PARTITION BY t.oid ORDER BY enumsortorder)"
        " ORDER BY t.oid, enumsortorder",
        .create_sql = "ALTER TYPE %P ADD VALUE IF NOT EXISTS %N%X", .needs_current_rows = true},
    [KIND_DOMAIN] = {
        .name = "type",
        .query = TOP_LEVEL("pg_type", "oid") "qualified, format_type(typbasetype, typtypmod), (SELECT"
        " ' COLLATE ' || t.typcollation::regcollation FROM pg_type b WHERE b.oid = t.typbasetype"
        " AND b.typcollation <> t.typcollation), '' FROM typ t WHERE typtype = 'd' ORDER BY oid",
        .create_sql = "CREATE DOMAIN %N AS %D%X", .probe_sql = COLUMNS_PROBE("c %D")},
    [KIND_COMPOSITE] = {
        .name = "type",
        .query = TOP_LEVEL("pg_type", "oid") "qualified, attributes, collated_attributes, '' FROM typ t,"
        " LATERAL (SELECT coalesce(string_agg(a, ', ' ORDER BY attnum), ''), string_agg(concat(a,"
        "  ' COLLATE ' || nullif(attcollation, e.typcollation)::regcollation), ', ' ORDER BY attnum)"
        "  FROM pg_attribute JOIN pg_type e ON e.oid = atttypid,"
        "  format('%I %s', attname, format_type(atttypid, atttypmod)) a"
        "  WHERE attrelid = t.typrelid AND NOT attisdropped) x(attributes, collated_attributes)"
        " WHERE typtype = 'c' ORDER BY oid",
        .create_sql = "CREATE TYPE %N AS (%X)", .probe_sql = COLUMNS_PROBE("%D")},
    [KIND_DUMPED] = {
        .name = "other",
        .query = DUMPED_QUERY("SELECT tableoid, oid FROM pg_type WHERE typtype IN ('b', 'r')"
                     DUMPED_FROM("pg_proc WHERE prokind = 'a'") DUMPED_FROM("pg_collation")
                     DUMPED_FROM("pg_conversion") DUMPED_FROM("pg_operator WHERE oprcode <> 0")
                     DUMPED_FROM("pg_opfamily") DUMPED_FROM("pg_opclass") DUMPED_FROM("pg_cast")
                     DUMPED_FROM("pg_ts_parser") DUMPED_FROM("pg_ts_template")
                     DUMPED_FROM("pg_ts_dict") DUMPED_FROM("pg_ts_config") DUMPED_FROM("pg_am")
                     DUMPED_FROM("pg_transform") DUMPED_FROM("pg_foreign_data_wrapper")
                     DUMPED_FROM("pg_foreign_server"))},
    [KIND_SEQUENCE] = {
        .name = "sequence",
        .query = TOP_LEVEL("pg_class", "oid") "qualified, concat('AS ', seqtypid::regtype, ' ',"
        " array_to_string(clauses, ' ')), '', '' FROM rel JOIN seq ON seqrelid = oid ORDER BY oid",
        .create_sql = "CREATE SEQUENCE %N %D", .replace_sql = "ALTER SEQUENCE %N %D",
        .drop_sql = "DROP SEQUENCE %N"},
    [KIND_FUNCTION] = ROUTINE_KIND("FUNCTION", "'f', 'w'"),
    [KIND_PROCEDURE] = ROUTINE_KIND("PROCEDURE", "'p'"),
    [KIND_DOMAIN_DEFAULT] = {
        .name = "default",
        .query = OF_TYPE "'', pg_get_expr(typdefaultbin, 0), '', '' FROM typ t WHERE typtype = 'd'",
        .create_sql = "ALTER DOMAIN %P SET DEFAULT %D",
        .replace_sql = "ALTER DOMAIN %P SET DEFAULT %D",
        .drop_sql = "ALTER DOMAIN %P DROP DEFAULT"},
    [KIND_DOMAIN_NOT_NULL] = {
        .name = "not-null",
        .query = OF_TYPE "'', '', '', '' FROM typ t WHERE typtype = 'd' AND typnotnull",
        .create_sql = "ALTER DOMAIN %P SET NOT NULL", .drop_sql = "ALTER DOMAIN %P DROP NOT NULL",
        .needs_current_rows = true},
    /* A table is created with its columns only. Its other parts are objects of their own. */
    [KIND_TABLE] = {
        .name = "table",
        .query = "SELECT " CLASS("pg_class") ", r.oid, " CLASS("pg_class") ", p.inhparent, '', r.qualified,"
        " '', concat(CASE WHEN r.relkind = 'f' THEN 'FOREIGN ' WHEN r.relkind = 'r'"
        "  AND relpersistence = 'u' THEN 'UNLOGGED ' END, 'TABLE ', r.qualified,"
        "  CASE WHEN r.relispartition THEN concat(' PARTITION OF ', p.inhparent::regclass, ' ',"
        "   pg_get_expr(relpartbound, r.oid)) ELSE concat(' (', c.columns, ')', ' INHERITS (' ||"
        "   (SELECT string_agg(inhparent::regclass::text, ', ' ORDER BY inhseqno) FROM pg_inherits"
        "   WHERE inhrelid = r.oid) || ')') END, ' PARTITION BY ' || pg_get_partkeydef(r.oid),"
        "  ' WITH (' || " FORMAT_OPTIONS("reloptions") " || ')', (SELECT concat(' SERVER ',"
        "   quote_ident(srvname), ' OPTIONS (' || (SELECT string_agg(format('%I %L', option_name,"
        "   option_value), ', ') FROM pg_options_to_table(ftoptions)) || ')') FROM pg_foreign_table"
        "   JOIN pg_foreign_server s ON s.oid = ftserver WHERE ftrelid = r.oid)),"
        " CASE r.relkind WHEN 'p' THEN 'p' END FROM rel r"
        " LEFT JOIN pg_inherits p ON p.inhrelid = r.oid AND r.relispartition"
        " LEFT JOIN (SELECT attrelid, string_agg(concat(quoted, ' ', type_name, ' OPTIONS (' ||"
        "  (SELECT string_agg(format('%I %L', option_name, option_value), ', ')"
        "  FROM pg_options_to_table(attfdwoptions)) || ')', collate_clause,"
        "  ' GENERATED ALWAYS AS (' || expression || ') ' || generation), ', ' ORDER BY attnum)"
        "  FROM col WHERE attislocal GROUP BY 1) c(oid, columns) ON c.oid = r.oid"
        " WHERE r.relkind IN ('r', 'p', 'f') ORDER BY r.oid",
        .create_sql = "CREATE %X"},
    [KIND_COLUMN] = {
        .name = "column",
        .query = OF_COLUMN "type_name, '', " COLUMN_FLAGS " FROM col WHERE relkind IN ('r', 'p', 'f')"
        " AND NOT relispartition AND generation IS NULL ORDER BY attrelid, attnum",
        .create_sql = "ALTER TABLE %P ADD COLUMN IF NOT EXISTS %N %D",
        .replace_sql = "ALTER TABLE %P ALTER COLUMN %N TYPE %D",
        .probe_sql = COLUMNS_PROBE("c %D")},
    [KIND_GENERATED_COLUMN] = {
        .name = "generated-column",
        .query = IN_COLUMN "concat(type_name, collate_clause, ' GENERATED ALWAYS AS (', expression, ') ',"
        " generation), '', " COLUMN_FLAGS
        " FROM col WHERE generation IS NOT NULL AND NOT relispartition ORDER BY attrelid, attnum",
        .create_sql = "ALTER TABLE %P ADD COLUMN %N %D",
        .drop_sql = "ALTER TABLE %P DROP COLUMN %N",
        .probe_sql = PROBE_TABLE "ALTER TABLE " PROBE_NAME " ADD pgcdc_column %D; SELECT"
                     " concat(format_type(atttypid, atttypmod), pg_get_expr(adbin, adrelid))"
                     " FROM pg_attrdef JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum"
                     " WHERE adrelid = " PROBE_OID,
        .needs_current_rows = true},
    [KIND_COLLATION] = {
        .name = "collation",
        .query = OF_COLUMN "collate_clause, type_name, 'i' FROM col WHERE relkind IN ('r', 'p')"
        " AND attislocal AND generation IS NULL AND collate_clause IS NOT NULL",
        .create_sql = "ALTER TABLE %P ALTER COLUMN %N TYPE %X%D",
        .replace_sql = "ALTER TABLE %P ALTER COLUMN %N TYPE %X%D",
        .needs_current_rows = true, .is_column_property = true},
    [KIND_DEFAULT] = DEFAULT_KIND("'r', 'p', 'f'"),
    [KIND_NOT_NULL] = {
        .name = "not-null",
        .query = OF_COLUMN "'', '', '' FROM col WHERE attnotnull AND NOT EXISTS (SELECT FROM pg_constraint"
        " WHERE conrelid = attrelid AND contype = 'n' AND conkey[1] = attnum AND NOT convalidated)"
        LEAVES_FIRST("attrelid") "attrelid, attnum",
        .create_sql = "ALTER TABLE %P ALTER COLUMN %N SET NOT NULL",
        .staged_sql = {"ALTER TABLE %P ADD CONSTRAINT " NOT_NULL_CHECK_NAME
                       " CHECK (%N IS DISTINCT FROM NULL) NO INHERIT NOT VALID",
                       "ALTER TABLE %P VALIDATE CONSTRAINT " NOT_NULL_CHECK_NAME,
                       "ALTER TABLE %P ALTER COLUMN %N SET NOT NULL;"
                       " ALTER TABLE %P DROP CONSTRAINT " NOT_NULL_CHECK_NAME},
        .cleanup_sql = "ALTER TABLE %P DROP CONSTRAINT IF EXISTS " NOT_NULL_CHECK_NAME,
        .drop_sql = "ALTER TABLE %P ALTER COLUMN %N DROP NOT NULL",
        .needs_current_rows = true, .is_column_property = true},
    [KIND_IDENTITY] = {
        .name = "sequence",
        .query = "SELECT " CLASS("pg_class") ", seqrelid, " CLASS("pg_class") ", attrelid, qualified, quoted,"
        " concat('SET ', g, ' SET ', array_to_string(clauses, ' SET ')),"
        " concat(g, ' AS IDENTITY (SEQUENCE NAME ', seqrelid::regclass, ' ',"
        "  array_to_string(clauses, ' '), ')'), '' FROM col JOIN pg_depend ON deptype = 'i'"
        " AND classid = " CLASS("pg_class") " AND refclassid = classid AND refobjid = attrelid"
        " AND refobjsubid = attnum JOIN seq ON seqrelid = objid, concat('GENERATED ',"
        " CASE attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END) g ORDER BY seqrelid",
        .create_sql = "ALTER TABLE %P ALTER COLUMN %N ADD %X",
        .replace_sql = "ALTER TABLE %P ALTER COLUMN %N %D",
        .drop_sql = "ALTER TABLE %P ALTER COLUMN %N DROP IDENTITY",
        .needs_current_rows = true, .is_column_property = true},
    [KIND_SEQUENCE_OWNER] = {
        .name = "sequence",
        .query = OF_COLUMN "objid::regclass::text, '', '' FROM col JOIN pg_depend ON deptype = 'a'"
        " AND classid = " CLASS("pg_class") " AND refclassid = classid AND refobjid = attrelid"
        " AND refobjsubid = attnum JOIN seq ON seqrelid = objid ORDER BY seqrelid",
        .create_sql = "ALTER SEQUENCE %D OWNED BY %P.%N",
        .replace_sql = "ALTER SEQUENCE %D OWNED BY %P.%N", .is_column_property = true},
    [KIND_VIEW] = {
        .name = "view",
        .query = VIEW_QUERY("v"), .create_sql = "CREATE VIEW %N %D",
        .replace_sql = "CREATE OR REPLACE VIEW %N %D", .drop_sql = "DROP VIEW %N",
        .probe_sql = VIEW_PROBE, .has_signature = true},
    [KIND_MATERIALIZED_VIEW] = {
        .name = "view",
        .query = VIEW_QUERY("m"), .create_sql = "CREATE MATERIALIZED VIEW %N %D WITH NO DATA",
        .drop_sql = "DROP MATERIALIZED VIEW %N",
        .probe_sql = "CREATE VIEW " PROBE_NAME " %A; SELECT pg_get_viewdef(" PROBE_OID ")",
        .has_signature = true},
    [KIND_VIEW_DEFAULT] = DEFAULT_KIND("'v'"),
    [KIND_DOMAIN_CHECK] = {
        .name = "check",
        .query = "SELECT " CLASS("pg_constraint") ", k.oid, " CLASS("pg_type") ", t.oid, qualified,"
        " quote_ident(conname), " CONSTRAINT_DEFINITION ", format_type(typbasetype, typtypmod),"
        " CASE WHEN NOT convalidated THEN 'n' END FROM typ t JOIN pg_constraint k"
        " ON contypid = t.oid WHERE contype = 'c' ORDER BY k.oid",
        .create_sql = "ALTER DOMAIN %P ADD CONSTRAINT %N %D%V",
        .drop_sql = "ALTER DOMAIN %P DROP CONSTRAINT %N",
        .validate_sql = "ALTER DOMAIN %P VALIDATE CONSTRAINT %N",
        .probe_sql = "CREATE DOMAIN " PROBE_NAME " AS %X %D; SELECT pg_get_constraintdef(oid)"
                     " FROM pg_constraint WHERE contypid = '" PROBE_NAME "'::regtype",
        .needs_current_rows = true},
    [KIND_KEY] = {
        CONSTRAINT_KIND("key", "contype IN ('p', 'u') AND NOT indisexclusion"),
        .staged_sql = {"CREATE UNIQUE INDEX %C%N ON %P %X", "ALTER TABLE %P ADD CONSTRAINT %N %K"},
        .cleanup_sql = "DROP INDEX %CIF EXISTS %S.%N", .builds_index = true},
    [KIND_UNIQUE_INDEX] = INDEX_KIND("UNIQUE ", "indisunique"),
    [KIND_INDEX] = INDEX_KIND("", "NOT indisunique"),
    [KIND_EXCLUSION] = {
        CONSTRAINT_KIND("exclusion", "(contype = 'x' OR " IS_TEMPORAL_KEY ")"),
        .probe_sql = CONSTRAINT_PROBE},
    [KIND_CHECK] = {
        CONSTRAINT_KIND("check", "contype = 'c' AND conislocal"), VALIDATED_SEPARATELY,
        .probe_sql = CONSTRAINT_PROBE},
    [KIND_FOREIGN_KEY] = {
        CONSTRAINT_KIND("foreign-key", "contype = 'f' AND conparentid = 0"), VALIDATED_SEPARATELY},
    [KIND_REPLICA_IDENTITY] = {
        .name = "replica-identity",
        .query = OF_RELATION "'', CASE relreplident WHEN 'f' THEN 'FULL' ELSE (SELECT 'USING INDEX ' ||"
        " quote_ident(i.relname) FROM pg_index JOIN pg_class i ON i.oid = indexrelid"
        " WHERE indrelid = r.oid AND indisreplident) END, '', '' FROM rel r"
        " WHERE relreplident IN ('f', 'i') ORDER BY oid",
        .create_sql = "ALTER TABLE ONLY %P REPLICA IDENTITY %D",
        .replace_sql = "ALTER TABLE ONLY %P REPLICA IDENTITY %D",
        .is_post_data = true, .needs_current_rows = true},
    [KIND_STATISTICS] = {
        .name = "statistics",
        .query = IN_RELATION("pg_statistic_ext", "s.oid") "qualified_name, substr(pg_get_statisticsobjdef("
        " s.oid), length('CREATE STATISTICS ' || qualified_name) + 2), '', ''"
        " FROM rel r JOIN pg_statistic_ext s ON stxrelid = r.oid,"
        " format('%s.%I', stxnamespace::regnamespace, stxname) qualified_name ORDER BY s.oid",
        .create_sql = "CREATE STATISTICS %N %D", .drop_sql = "DROP STATISTICS %N",
        .probe_sql = PROBE_TABLE "CREATE STATISTICS " PROBE_NAME " %R; SELECT"
                     " pg_get_statisticsobjdef(oid) FROM pg_statistic_ext WHERE stxrelid = " PROBE_OID,
        .is_post_data = true},
    [KIND_TRIGGER] = {
        .name = "trigger",
        .query = IN_RELATION("pg_trigger", "t.oid") "quote_ident(tgname), pg_get_triggerdef(t.oid), '', ''"
        " FROM rel r JOIN pg_trigger t ON tgrelid = r.oid WHERE NOT tgisinternal"
        " AND tgparentid = 0 AND tgname <> '" WRITE_BLOCK_TRIGGER "' ORDER BY t.oid",
        .create_sql = "%D", .replace_sql = "DROP TRIGGER %N ON %P;\n%D",
        .drop_sql = "DROP TRIGGER %N ON %P",
        .probe_sql = PROBE_TABLE "%R; SELECT pg_get_triggerdef(oid) FROM pg_trigger"
                     " WHERE tgrelid = " PROBE_OID,
        .is_post_data = true},
    [KIND_TRIGGER_STATE] = {
        .name = "trigger",
        .query = "SELECT 0, 0, t.tableoid, t.oid, qualified, quote_ident(tgname), CASE tgenabled"
        " WHEN 'D' THEN 'DISABLE' WHEN 'A' THEN 'ENABLE ALWAYS' ELSE 'ENABLE REPLICA' END, '', ''"
        " FROM rel r JOIN pg_trigger t ON tgrelid = r.oid WHERE tgenabled <> 'O'"
        " AND tgparentid = 0 ORDER BY t.oid",
        .create_sql = "ALTER TABLE %P %D TRIGGER %N", .replace_sql = "ALTER TABLE %P %D TRIGGER %N",
        .drop_sql = "ALTER TABLE %P ENABLE TRIGGER %N", .is_post_data = true},
    [KIND_RULE] = {
        .name = "rule",
        .query = IN_RELATION("pg_rewrite", "w.oid") "quote_ident(rulename), rtrim(substr(pg_get_ruledef("
        " w.oid), length('CREATE ') + 1), ';'), '', '' FROM rel r JOIN pg_rewrite w"
        " ON ev_class = r.oid WHERE rulename <> '_RETURN' ORDER BY w.oid",
        .create_sql = "CREATE %D", .replace_sql = "CREATE OR REPLACE %D",
        .drop_sql = "DROP RULE %N ON %P",
        .probe_sql = PROBE_TABLE "CREATE %R; SELECT pg_get_ruledef(oid) FROM pg_rewrite"
                     " WHERE ev_class = " PROBE_OID,
        .is_post_data = true},
    [KIND_POLICY] = {
        .name = "policy",
        .query = IN_RELATION("pg_policy", "p.oid") "quote_ident(polname), " POLICY_DEFINITION ", '', ''"
        " FROM rel r JOIN pg_policy p ON polrelid = r.oid ORDER BY p.oid",
        .create_sql = "CREATE POLICY %N ON %P %D",
        .replace_sql = "DROP POLICY %N ON %P;\nCREATE POLICY %N ON %P %D",
        .drop_sql = "DROP POLICY %N ON %P",
        /* The expressions may refer to the table by its unqualified name. */
        .probe_sql = "CREATE TABLE pg_temp.%T (LIKE %P); CREATE POLICY p ON pg_temp.%T %D; SELECT "
                     POLICY_DEFINITION " FROM pg_policy JOIN pg_class c ON c.oid = polrelid"
                     " WHERE relnamespace = pg_my_temp_schema()",
        .is_post_data = true},
    [KIND_ROW_SECURITY] = ROW_SECURITY_KIND("relrowsecurity", "ENABLE", "DISABLE"),
    [KIND_FORCED_ROW_SECURITY] = ROW_SECURITY_KIND("relforcerowsecurity", "FORCE", "NO FORCE"),
    [KIND_REFRESH] = {
        .name = "refresh",
        .query = OF_RELATION "'', '', '', '' FROM rel r WHERE relkind = 'm' AND relispopulated ORDER BY oid",
        .create_sql = "REFRESH MATERIALIZED VIEW %P",
        .is_post_data = true, .needs_current_rows = true, .is_annotation = true},
    [KIND_EVENT_TRIGGER] = {
        .name = "event-trigger",
        .query = DUMPED_QUERY("SELECT tableoid, oid FROM pg_event_trigger"),
        .is_post_data = true},
    [KIND_COMMENT] = {
        .name = "comment",
        .query = "SELECT 0, 0, classoid, objoid, CASE WHEN objsubid <> 0 THEN 'COLUMN' WHEN i.type ="
        " 'table constraint' THEN 'CONSTRAINT' WHEN i.type = 'statistics object' THEN 'STATISTICS'"
        " ELSE upper(translate(i.type, '-', ' ')) END || ' ' || CASE classoid"
        " WHEN " CLASS("pg_proc") " THEN objoid::regprocedure::text ELSE i.identity END, '',"
        " quote_literal(description), '', '' FROM pg_description,"
        " pg_identify_object(classoid, objoid, objsubid) i WHERE objoid >= 16384"
        " AND i.type NOT IN ('extension', 'domain constraint') ORDER BY objoid, objsubid",
        .create_sql = "COMMENT ON %P IS %D", .replace_sql = "COMMENT ON %P IS %D",
        .drop_sql = "COMMENT ON %P IS NULL", .is_annotation = true},
    /* Without this, every role of the target could run the function with its owner's privileges. */
    [KIND_DEFINER_REVOKE] = REVOKE_KIND("prosecdef"),
    [KIND_REVOKE] = REVOKE_KIND("NOT prosecdef"),
    [KIND_GRANT] = {
        .name = "grant",
        .query = "SELECT 0, 0, class_oid, oid, keyword || ' ' || qualified, concat(privilege, ' ', role),"
        " CASE WHEN bool_or(is_grantable) THEN ' WITH GRANT OPTION' ELSE '' END, privilege,"
        " CASE WHEN bool_or(grantee = owner) THEN 'o' END FROM (SELECT *, '' FROM " OWNED_OBJECTS
        " UNION ALL SELECT " CLASS("pg_class") ", attrelid, 'TABLE', qualified, 0, attacl,"
        "  ' (' || quoted || ')' FROM col WHERE attacl IS NOT NULL)"
        " o(class_oid, oid, keyword, qualified, owner, acl, column_list), aclexplode(acl),"
        " concat(privilege_type, column_list) privilege, concat(" ROLE_NAME("grantee") ") role"
        " WHERE NOT (grantee = 0 AND (keyword IN ('ROUTINE', 'TYPE') OR oid < 16384))"
        " GROUP BY class_oid, oid, keyword, qualified, privilege, role ORDER BY oid, role, privilege",
        .create_sql = "GRANT %X ON %P TO %G%D", .drop_sql = "REVOKE %X ON %P FROM %G",
        .is_annotation = true},
    [KIND_DEFAULT_GRANT] = {
        .name = "grant",
        .query = "SELECT 0, 0, 0, 0, concat('FOR ROLE ', defaclrole::regrole, ' IN SCHEMA ' ||"
        " nullif(defaclnamespace, 0)::regnamespace), concat(privilege, ' ', " ROLE_NAME("grantee") "),"
        " CASE WHEN is_grantable THEN ' WITH GRANT OPTION' ELSE '' END, privilege, ''"
        " FROM pg_default_acl, aclexplode(defaclacl), concat(privilege_type, ' ON ',"
        " CASE defaclobjtype WHEN 'r' THEN 'TABLES' WHEN 'S' THEN 'SEQUENCES' WHEN 'f' THEN"
        " 'FUNCTIONS' WHEN 'T' THEN 'TYPES' WHEN 'n' THEN 'SCHEMAS' ELSE 'LARGE OBJECTS' END)"
        " privilege WHERE grantee NOT IN (defaclrole, 0) OR grantee = 0"
        " AND defaclobjtype IN ('r', 'S', 'n') ORDER BY 5, 6",
        .create_sql = "ALTER DEFAULT PRIVILEGES %P GRANT %X TO %G%D",
        .drop_sql = "ALTER DEFAULT PRIVILEGES %P REVOKE %X FROM %G", .is_annotation = true},
    /* A table precedes its sequences, whose owner must be the table's. */
    [KIND_OWNER] = {
        .name = "owner",
        .query = "SELECT 0, 0, class_oid, oid, keyword || ' ' || qualified, '', owner::regrole, '', ''"
        " FROM " OWNED_OBJECTS " WHERE oid >= 16384"
        " ORDER BY keyword <> 'SCHEMA', keyword = 'SEQUENCE', oid",
        .create_sql = "ALTER %P OWNER TO %D", .replace_sql = "ALTER %P OWNER TO %D",
        .is_annotation = true},
};
/* clang-format on */
