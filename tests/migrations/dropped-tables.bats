#!/usr/bin/env bats
# Changes of tables and partitions that are dropped before the stream reads them.

load ../helpers/harness
load ../helpers/cases

sync_target() { pgcdc-stream -d "$SRC" -S cases --once "$@" | tee events | pgcdc-apply -d "$DST"; }

start_pipeline() {
  run_sql "$SRC" "$@" "CREATE PUBLICATION cases FOR ALL TABLES" "SELECT FROM pg_create_logical_replication_slot('cases', 'pgoutput')"
  sync_target --snapshot
}

assert_target_rows() { assert_sql "$DST" "SELECT string_agg(r::text, ' ' ORDER BY r::text) FROM $1 r" "$2"; }
assert_target_tables() {
  assert_sql "$DST" "SELECT string_agg(tablename, ' ' ORDER BY tablename) FROM pg_tables WHERE schemaname = 'public'" "$1"
}

PARTITIONED="CREATE TABLE log (day int PRIMARY KEY, v varchar(3)) PARTITION BY LIST (day);
  CREATE TABLE log_1 PARTITION OF log FOR VALUES IN (1); CREATE TABLE log_2 PARTITION OF log FOR VALUES IN (2);
  CREATE TABLE log_3 PARTITION OF log FOR VALUES IN (3, 4); INSERT INTO log VALUES (3, 'c')"

@test "dropped: a partition's changes reach its root, though another is dropped between two runs" {
  start_pipeline "$PARTITIONED"
  run_sql "$SRC" "UPDATE log SET v = 'd'"
  local first_lsn second_lsn
  first_lsn=$(run_sql "$SRC" "SELECT pg_current_wal_insert_lsn()")
  run_sql "$SRC" "INSERT INTO log VALUES (4, 'e')"
  second_lsn=$(run_sql "$SRC" "SELECT pg_current_wal_insert_lsn()")
  run_sql "$SRC" "INSERT INTO log VALUES (1, 'a'), (2, 'b')" "DROP TABLE log_1"
  sync_target -E "$first_lsn"
  run_sql "$SRC" "DROP TABLE log_2"
  sync_target -E "$second_lsn"
  sync_target
  assert_target_tables log
  assert_target_rows log "(1,a) (2,b) (3,d) (4,e)"
}

@test "dropped: a partition's changes go to no other table after its root was copied again" {
  start_pipeline "$PARTITIONED"
  run_sql "$SRC" "INSERT INTO log VALUES (1, 'a')" "DROP TABLE log_1"
  pgcdc-snapshot -d "$SRC" -S cases | pgcdc-apply -d "$DST"
  sync_target
  assert_target_tables log
  assert_same_rows
}

@test "dropped: with --snapshot, an altered partition's last rows arrive with all their values" {
  start_pipeline "$PARTITIONED"
  run_sql "$SRC" "ALTER TABLE log ALTER v TYPE text, ADD w int DEFAULT 7" "INSERT INTO log VALUES (1, 'longer', 42)" "DROP TABLE log_1"
  sync_target --snapshot
  assert_target_rows log "(1,longer,42) (3,c,7)"
  run_sql "$SRC" "ALTER TABLE log ALTER v TYPE int USING length(v)" "INSERT INTO log VALUES (2, 5)" "DROP TABLE log_2"
  sync_target --snapshot
  assert_target_rows log "(1,longer,42) (3,1,7)"
  run_sql "$SRC" "INSERT INTO log VALUES (4, 9)"
  sync_target
  assert_target_rows log "(1,longer,42) (3,1,7) (4,9,7)"
}

@test "dropped: without --snapshot, an altered partition stops the sink until its root is copied" {
  local migration
  start_pipeline "$PARTITIONED"
  for migration in "ADD w int; INSERT INTO log VALUES (1, 'a', 42); DROP TABLE log_1" \
    "DROP w, ADD w int; INSERT INTO log VALUES (2, 'b', 42); DROP TABLE log_2"; do
    run_sql "$SRC" "ALTER TABLE log $migration"
    run -3 sync_target
    assert_contains "$output" "public.log: it was altered before one of its partitions was dropped"
    wait_for_released cases
    pgcdc-snapshot -d "$SRC" -S cases -t log | pgcdc-apply -d "$DST"
    sync_target
    assert_same_rows
  done
}

@test "dropped: a table that was altered before its drop stops the sink, and -T skips it" {
  local table excluded=() tables="retyped widened renamed rekeyed swapped"
  for table in $tables; do
    run_sql "$SRC" "CREATE TABLE $table (id int PRIMARY KEY, a int, b int); INSERT INTO $table VALUES (1, 2, 3)"
  done
  start_pipeline "CREATE TABLE live (id int PRIMARY KEY)"
  run_sql "$SRC" "ALTER TABLE retyped ALTER a TYPE bigint USING a * 100" "ALTER TABLE widened ADD c int DEFAULT 7" \
    "ALTER TABLE renamed RENAME a TO c" "ALTER TABLE rekeyed RENAME id TO c" \
    "ALTER TABLE swapped RENAME a TO c; ALTER TABLE swapped RENAME b TO a; ALTER TABLE swapped RENAME c TO b"
  for table in $tables; do run_sql "$SRC" "INSERT INTO $table VALUES (4, 5, 6)" "DROP TABLE $table"; done
  run_sql "$SRC" "INSERT INTO live VALUES (1)"
  for table in $tables; do
    run -3 sync_target --snapshot "${excluded[@]}"
    assert_contains "$output" "cannot follow table public.$table: it was altered, and then dropped" "-T public.$table added"
    excluded+=(-T "public.$table")
    wait_for_released cases
  done
  sync_target --snapshot "${excluded[@]}"
  sync_target --snapshot
  assert_same_rows
  for table in $tables; do assert_target_rows "$table" "(1,2,3)"; done
}

@test "dropped: the last rows arrive if the table was empty when it was altered, or only lost a column" {
  start_pipeline "CREATE TABLE vacant (id int PRIMARY KEY, a int[]);
    CREATE TABLE narrowed (id int PRIMARY KEY, a int NOT NULL, b int); INSERT INTO narrowed VALUES (1, 2, 3)"
  run_sql "$DST" "ALTER TABLE narrowed ALTER a SET NOT NULL"
  run_sql "$SRC" "ALTER TABLE vacant RENAME id TO n; ALTER TABLE vacant ALTER a TYPE text, ADD b int" \
    "INSERT INTO vacant VALUES (1, 'a', 2)" "UPDATE vacant SET b = 3" \
    "ALTER TABLE narrowed DROP a" "INSERT INTO narrowed VALUES (4, 6)" "DROP TABLE vacant, narrowed"
  sync_target
  assert_sql "$DST" "SELECT n, a, b FROM vacant" "1|a|3"
  assert_target_rows narrowed "(1,2,3) (4,,6)"
}

@test "dropped: a name that is created and dropped repeatedly ends with the last table's rows" {
  start_pipeline "CREATE TABLE live (id int PRIMARY KEY)"
  run_sql "$SRC" "CREATE TABLE staging (id int PRIMARY KEY); INSERT INTO staging VALUES (1); DROP TABLE staging" \
    "CREATE TABLE staging (id int PRIMARY KEY); INSERT INTO staging VALUES (2); DROP TABLE staging" "INSERT INTO live VALUES (1)"
  sync_target --snapshot
  assert_target_rows staging "(2)"
  run_sql "$SRC" "CREATE TABLE staging (name text PRIMARY KEY, id date); INSERT INTO staging VALUES ('a', '2027-01-01'), ('b', NULL)" \
    "DELETE FROM staging WHERE name = 'b'" "DROP TABLE staging"
  sync_target
  assert_sql "$DST" "SELECT name, id FROM staging" "a|2027-01-01"
  run_sql "$SRC" "CREATE TABLE staging AS SELECT 3 AS id"
  sync_target --snapshot
  assert_same_rows
}
