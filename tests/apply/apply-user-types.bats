#!/usr/bin/env bats
# The composites, ranges, domains and extensions that pgcdc-apply creates and alters.

load ../helpers/harness
load ../helpers/apply
load ../helpers/slots

# dump_types CONNINFO: the CREATE statements of its schemas, extensions, types and tables.
dump_types() {
  "$PG_BINDIR/pg_dump" -d "$1" --section=pre-data --no-publications -N pgcdc | grep -v '^\(--\|\\\|$\)'
}

# use_unprivileged_role: makes $DST connect as a role that may only create objects in the database.
use_unprivileged_role() {
  local role=writer_$BATS_SUITE_TEST_NUMBER
  run_sql "$DST" "CREATE ROLE $role LOGIN; GRANT CREATE ON SCHEMA public TO $role;
    GRANT CREATE ON DATABASE $(run_sql "$DST" "SELECT current_database()") TO $role"
  ADMIN=$DST
  DST+=" user=$role"
}

@test "apply types: a role without superuser creates nested types in their schemas" {
  publish_tables "CREATE SCHEMA ext; CREATE SCHEMA \"my lib\";
    CREATE EXTENSION citext SCHEMA ext; CREATE EXTENSION hstore; CREATE EXTENSION ltree;
    CREATE TYPE \"my lib\".mood AS ENUM ('it''s', 'ok');
    CREATE DOMAIN email AS ext.citext; CREATE DOMAIN code AS varchar(5) COLLATE \"C\";
    CREATE DOMAIN codes AS code[];
    CREATE TYPE span AS RANGE (subtype = float8, subtype_diff = float8mi, multirange_type_name = \"my lib\".spans);
    CREATE TYPE words AS RANGE (subtype = text, collation = \"C\", subtype_opclass = text_pattern_ops);
    CREATE TYPE \"my lib\".\"a\"\"b\" AS (m \"my lib\".mood[], \"x y\" numeric(7, 2), t text COLLATE \"C\");
    CREATE TYPE nest AS (a \"my lib\".\"a\"\"b\"[], s span, e email, p ltree);
    CREATE TABLE t (id email, n nest[], s \"my lib\".spans, w words, c codes, h hstore[]);
    INSERT INTO t VALUES ('A@b', ARRAY[(ARRAY[('{ok}', 1.5, 'x')::\"my lib\".\"a\"\"b\"], '[1,2)', 'C@d', 'a.b')::nest],
      '{[1,2), [3,4)}', '[A,a]', '{x}', ARRAY['k=>v'::hstore])"
  use_unprivileged_role
  catch_up
  assert_same_rows
  diff <(dump_types "$SRC" | grep -v 'OWNER TO') <(dump_types "$ADMIN" | grep -v 'OWNER TO\|GRANT\|REPLICA IDENTITY')
  run_sql "$SRC" "CREATE EXTENSION cube SCHEMA ext; ALTER TABLE t ADD box ext.cube" "INSERT INTO t (box) VALUES ('(1, 2)')"
  follow_without_snapshot
  assert_same_rows
}

@test "apply types: an extension that the target lacks or may not install is named" {
  run_sql "$SRC" "CREATE EXTENSION dblink; CREATE TABLE t (id int PRIMARY KEY, r dblink_pkey_results)"
  pgcdc-snapshot -d "$SRC" -f all.ndjson
  sed 's/"extension":"dblink"/"extension":"absent"/' all.ndjson >absent.ndjson
  run -3 pgcdc-apply -d "$DST" -f absent.ndjson
  assert_contains "$output" 'extension "absent" is not available on the target' 'column "r"'
  sed 's/"extension":"dblink"/"extension":"file_fdw"/' all.ndjson >other.ndjson
  run -3 pgcdc-apply -d "$DST" -f other.ndjson
  assert_sql "$DST" "SELECT string_agg(extname, ' ') FROM pg_extension" plpgsql
  run_sql "$DST" "DROP SCHEMA IF EXISTS pgcdc CASCADE"
  use_unprivileged_role
  run -3 pgcdc-apply -d "$DST" -f all.ndjson
  assert_contains "$output" 'permission denied to create extension "dblink"' 'CREATE EXTENSION IF NOT EXISTS'
}

@test "apply types: no name in a description is executed as SQL" {
  run_sql "$SRC" "CREATE TYPE pair AS (a bigint, b text COLLATE \"C\"); CREATE TABLE t (id int PRIMARY KEY, p pair)"
  pgcdc-snapshot -d "$SRC" -f all.ndjson
  local edit
  for edit in 's/"type":"bigint"/"type":"int); CREATE TABLE public.marker (x int"/' \
    's/"schema":"public","name":"pair"/"schema":"pg_catalog","name":"pair"/' 's/"name":"a",//'; do
    sed "$edit" all.ndjson >edited.ndjson
    run -3 pgcdc-apply -d "$DST" -f edited.ndjson
    assert_sql "$DST" "SELECT count(*) FROM pg_type WHERE typname IN ('pair', 'marker', 't')" 0
  done
}

@test "apply types: an extension in another schema and an outdated domain do not stop the copy" {
  publish_tables "CREATE EXTENSION citext; CREATE DOMAIN code AS text;
    CREATE TABLE t (id citext PRIMARY KEY, tags citext[], c code); INSERT INTO t VALUES ('A', '{b}', 'long')"
  run_sql "$DST" "CREATE SCHEMA extensions; CREATE EXTENSION citext SCHEMA extensions; CREATE DOMAIN code AS int"
  catch_up
  run_sql "$SRC" "UPDATE t SET tags = '{C}'"
  catch_up
  assert_same_rows
  assert_eq "$(get_target_columns t)" "id extensions.citext, tags extensions.citext[], c text"
}

create_typed_tables() {
  publish_tables "CREATE TYPE mood AS ENUM ('ok'); CREATE TYPE pair AS (a int, b text, m mood);
    CREATE TYPE nest AS (p pair[]); CREATE DOMAIN age AS int NOT NULL CONSTRAINT adult CHECK (VALUE >= 18);
    CREATE TABLE t (id int PRIMARY KEY, p pair); CREATE TABLE u (id int PRIMARY KEY, n nest);
    CREATE TABLE v (id int PRIMARY KEY, a age);
    INSERT INTO t VALUES (1, (1, 'b', 'ok')); INSERT INTO u VALUES (1, ROW(ARRAY[(1, 'b', 'ok')::pair]))" copy_schema
}

TYPE_MIGRATIONS=(
  "ALTER TYPE mood ADD VALUE 'new'" "INSERT INTO t VALUES (2, (2, 'b', 'new'))"
  "CREATE EXTENSION citext; ALTER TYPE pair ADD ATTRIBUTE c citext; INSERT INTO t VALUES (3, (3, 'b', 'ok', 'C'));
    INSERT INTO u SELECT id, ROW(ARRAY[p])::nest FROM t WHERE id = 3"
  "ALTER TYPE pair DROP ATTRIBUTE a, ADD ATTRIBUTE a date; INSERT INTO t VALUES (4, ('b', 'ok', 'C', '2020-01-01'));
    INSERT INTO u SELECT id, ROW(ARRAY[p])::nest FROM t WHERE id = 4"
  "ALTER TYPE pair RENAME ATTRIBUTE b TO label"
  "ALTER DOMAIN age DROP CONSTRAINT adult; ALTER DOMAIN age ADD CONSTRAINT adult CHECK (VALUE >= 16); INSERT INTO v VALUES (1, 16)"
  "ALTER DOMAIN age DROP NOT NULL; INSERT INTO v VALUES (2, NULL)"
)

assert_pair_columns() { assert_eq "$(get_target_columns pair)" "label text, m mood, c citext, a date"; }

@test "apply types: changed composites and domains are followed in a backlog" {
  create_typed_tables
  catch_up
  run_sql "$SRC" "${TYPE_MIGRATIONS[@]}"
  catch_up
  assert_same_rows
  assert_pair_columns
}

@test "apply types: changed composites and domains are followed live" {
  create_typed_tables
  start_pipeline_job --snapshot
  local migration
  for migration in "${TYPE_MIGRATIONS[@]}"; do
    wait_for_same_rows
    run_sql "$SRC" "$migration"
  done
  wait_for_same_rows
  wait_until assert_pair_columns
  bg_stop pipe
  assert_status 0
}
