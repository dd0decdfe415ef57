#!/usr/bin/env bats
# Migrations without --snapshot, tables that are added and dropped, and publications that change.

load ../helpers/harness
load ../helpers/cases
WITHOUT_GENERATED=1

run_pipeline() { pgcdc-stream -d "$SRC" -S cases --once "$@" | pgcdc-apply -d "$DST"; }

# After the first copy: a plain stream either ends equal, or stops and prints a repair command that works.
sync_case() {
  local repair_command
  if [[ ! -e copied ]]; then
    touch copied
    run_pipeline --snapshot
    return
  fi
  for _ in {1..8}; do
    run run_pipeline
    ((status)) || return 0
    assert_status 3
    repair_command=$(grep -o -m 1 'pgcdc-snapshot -d [^"]*' <<<"$output") || fail "$output"
    wait_for_released cases
    eval "${repair_command/SOURCE/\"\$SRC\"}" | pgcdc-apply -d "$DST"
  done
  fail "the repair command has no effect: $output"
}

create_slot_and_copy() {
  run_sql "$SRC" "$@" "SELECT FROM pg_create_logical_replication_slot('cases', 'pgoutput')"
  run_pipeline --snapshot
}

start_pipeline() { bg_start pipe 'pgcdc-stream -d "$SRC" -S cases --snapshot | pgcdc-apply -d "$DST"'; }

@test "migrations: without --snapshot, each is replicated or stops with a working repair command" {
  # These two end with a table that has had no change, for which a plain stream emits no event.
  run_each_case "$(list_case_names 'ddl-*' | grep -vx -e ddl-new-tables -e ddl-swap-tables)"
}

@test "migrations: a table added to the publication is copied while the pipeline runs" {
  create_slot_and_copy "CREATE TABLE old (id int PRIMARY KEY); CREATE TABLE new AS SELECT 1 AS id" \
    "CREATE PUBLICATION cases FOR TABLE old"
  start_pipeline
  wait_for_streaming cases
  run_sql "$SRC" "ALTER PUBLICATION cases ADD TABLE new"
  wait_for_same_rows
  run_sql "$SRC" "ALTER TABLE new ALTER id TYPE int USING id + 1"
  wait_for_same_rows
}

@test "migrations: a dropped table and dropped or detached partitions keep their rows, and are reported" {
  create_slot_and_copy "CREATE TABLE gone AS SELECT 1 AS id; CREATE TABLE log (day int PRIMARY KEY) PARTITION BY LIST (day);
    CREATE TABLE log_1 PARTITION OF log FOR VALUES IN (1); CREATE TABLE log_2 PARTITION OF log FOR VALUES IN (2);
    CREATE TABLE log_3 PARTITION OF log DEFAULT; INSERT INTO log VALUES (1), (2), (3)" \
    "CREATE PUBLICATION cases FOR TABLE gone, log"
  run_sql "$SRC" "DROP TABLE gone, log_1" "ALTER TABLE log DETACH PARTITION log_2" "INSERT INTO log VALUES (4)"
  run -0 run_pipeline --snapshot
  assert_contains "$output" gone log_1 log_2
  assert_sql "$DST" "SELECT (TABLE gone), string_agg(day::text, ' ' ORDER BY day) FROM log" "1|1 2 3 4"
}

@test "migrations: a changed row filter or column list applies to existing rows" {
  require_version 15 "a row filter"
  create_slot_and_copy "CREATE TABLE t (id int PRIMARY KEY, a text, b text); INSERT INTO t VALUES (1, 'a', 'b'), (2, 'a', 'b')" \
    "CREATE PUBLICATION cases FOR TABLE t (id, a) WHERE (id = 1)"
  assert_sql "$DST" "TABLE t" "1|a"
  run_sql "$SRC" "ALTER PUBLICATION cases SET TABLE t (id, a) WHERE (id = 2)"
  run_pipeline --snapshot
  assert_sql "$DST" "TABLE t" "2|a"
  run_sql "$SRC" "ALTER PUBLICATION cases SET TABLE t"
  run_pipeline --snapshot
  assert_same_rows
}

@test "migrations: a generated column that gets another expression has its new values" {
  require_version 18 "a published generated column"
  local table="CREATE TABLE t (id int PRIMARY KEY, n int, g int GENERATED ALWAYS AS (n * 2) STORED)"
  run_sql "$DST" "$table"
  create_slot_and_copy "$table; INSERT INTO t VALUES (1, 10)" \
    "CREATE PUBLICATION cases FOR TABLE t WITH (publish_generated_columns = stored)"
  run_sql "$SRC" "ALTER TABLE t ALTER g SET EXPRESSION AS (n * 3)" "INSERT INTO t VALUES (2, 20)"
  run_pipeline --snapshot
  assert_sql "$DST" "SELECT string_agg(g::text, ' ' ORDER BY id) FROM t" "30 60"
}

@test "migrations: roles with the least privileges copy, stream and copy again" {
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1)" \
    "CREATE ROLE reader LOGIN REPLICATION; GRANT SELECT ON t TO reader" "CREATE PUBLICATION cases FOR TABLE t"
  run_sql "$DST" "CREATE ROLE writer LOGIN; GRANT CREATE ON DATABASE $DST_DB TO writer; GRANT CREATE ON SCHEMA public TO writer"
  SRC="$SRC user=reader" DST="$DST user=writer" create_slot_and_copy
  run_sql "$SRC" "ALTER TABLE t ADD v text DEFAULT 'x'" "INSERT INTO t VALUES (2, 2)" "ALTER TABLE t ALTER n TYPE text USING -n"
  SRC="$SRC user=reader" DST="$DST user=writer" run_pipeline --snapshot
  assert_same_rows
}
