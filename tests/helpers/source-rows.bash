# shellcheck shell=bash
# The source's rows, for a comparison that uses no code of pgcdc.

# Prints the tables of $SRC in the input format of tests/support/source_rows.py.
dump_source_tables() {
  run_sql "$SRC client_encoding=UTF8" <<SQL
$PINNED_SETTINGS
WITH RECURSIVE base_types (oid, base) AS (
  SELECT oid, oid FROM pg_type WHERE typtype <> 'd'
  UNION ALL SELECT t.oid, b.base FROM pg_type t JOIN base_types b ON b.oid = t.typbasetype)
SELECT format('SELECT jsonb_build_object(''schema'', %L, ''table'', %L, ''columns'', %L::jsonb,
                                         ''rows'', coalesce(jsonb_agg(ARRAY[%s]), ''[]'')) FROM %s %s',
  n.nspname, c.relname,
  jsonb_agg(jsonb_build_array(attname, t.typname, e.typname, attgenerated <> '') ORDER BY attnum),
  string_agg(format('CASE num_nulls(%1\$I) WHEN 0 THEN concat(%1\$I) END', attname), ', ' ORDER BY attnum),
  CASE c.relkind WHEN 'r' THEN 'ONLY' END, c.oid::regclass)
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
  JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
  JOIN base_types b ON b.oid = atttypid JOIN pg_type t ON t.oid = b.base
  LEFT JOIN pg_type e ON e.typarray = t.oid AND e.typnamespace = 'pg_catalog'::regnamespace
WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition AND c.relpersistence = 'p'
  AND n.nspname NOT IN ('pg_catalog', 'information_schema', 'pgcdc')
GROUP BY c.oid, n.nspname \gexec
SQL
}
