#!/usr/bin/env bats
# Snapshots into a target: beside a running pipeline, and as a periodic refresh.

load ../helpers/harness
load ../helpers/pgbench
load ../helpers/slots

REFRESH='pgcdc-snapshot -d "$SRC" | pgcdc-apply -d "$DST"'

refresh_target() { eval "$REFRESH"; }
copy_slot_snapshot() { pgcdc-snapshot -d "$SRC" -S shop "$@" | pgcdc-apply -d "$DST"; }

assert_differences_reported() {
  run -3 pgcdc-verify -d "$SRC" -S shop --target "$DST" -t pgbench_accounts
  assert_contains "$output" "$@"
}

@test "refresh: each method repairs a target under load, and the other tables lose nothing" {
  pgbench_start
  run_sql "$SRC" "INSERT INTO pgbench_accounts SELECT g, 1, 0, '' FROM generate_series(200001, 200004) g"
  bg_start pipe "$PIPELINE"
  wait_for_progress
  wait_for_sql "$DST" "SELECT count(*) FROM pgbench_accounts" 10004

  run_sql "$DST" "DELETE FROM pgbench_accounts WHERE aid = 200001" \
    "INSERT INTO pgbench_accounts VALUES (-7); INSERT INTO pgbench_history (aid) VALUES (-7)"
  assert_differences_reported 200001 -7
  copy_slot_snapshot -t pgbench_accounts -t pgbench_history
  assert_sql "$DST" "SELECT aid FROM pgbench_accounts WHERE aid IN (-7, 200001)" 200001

  run_sql "$DST" "UPDATE pgbench_accounts SET bid = 9 WHERE aid > 200001"
  assert_differences_reported 200002 200003 200004
  copy_slot_snapshot -t pgbench_accounts --where 'aid = 200002'
  assert_sql "$DST" "SELECT count(*) FROM pgbench_accounts WHERE bid = 9" 2
  pgcdc-snapshot -d "$SRC" -S shop -t pgbench_accounts --incremental --wait
  assert_sql "$DST" "SELECT count(*) FROM pgbench_accounts WHERE bid = 9" 0

  run_sql "$DST" "DELETE FROM pgbench_accounts WHERE aid = 200004" \
    "INSERT INTO pgbench_accounts VALUES (-8); INSERT INTO pgbench_history (aid) VALUES (-8)"
  pgcdc-verify -d "$SRC" -S shop --target "$DST" --repair
  assert_converges
}

@test "refresh: a backfill works with source and target in one cluster" {
  DST=$(create_database src neighbour)
  pgbench_start
  bg_start pipe "$PIPELINE"
  wait_for_progress
  run_sql "$DST" "INSERT INTO pgbench_history (aid) VALUES (-7)"
  copy_slot_snapshot -t pgbench_history
  assert_converges
}

@test "refresh: rewrites only rows that differ, and all tables or none" {
  run_sql "$SRC" "CREATE TABLE a (id serial PRIMARY KEY, v int); CREATE TABLE b (v int)" \
    "INSERT INTO a (v) VALUES (1), (2), (3); INSERT INTO b VALUES (1), (1)"
  refresh_target
  kept=$(run_sql "$DST" "SELECT xmin FROM a WHERE id = 1")
  run_sql "$SRC" "UPDATE a SET v = 0 WHERE id = 2; DELETE FROM a WHERE id = 3; INSERT INTO b VALUES (2)"

  run -2 bash -c 'pgcdc-snapshot -d "$SRC" | grep -v "\"ctl\":\"\(checkpoint\|end\)" |
    pgcdc-apply -d "$DST"'
  assert_sql "$DST" "SELECT sum(v) FROM a" 6
  refresh_target
  assert_same_rows
  assert_sql "$DST" "SELECT xmin FROM a WHERE id = 1" "$kept"
}

@test "refresh: overlapping runs are serialized, and an older one never overwrites a newer one" {
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1)"
  refresh_target
  pgcdc-snapshot -d "$SRC" -f old.ndjson
  open_transaction "LOCK t; UPDATE t SET v = 0"
  bg_start first "$REFRESH"
  wait_for_sql "$SRC" "SELECT count(*) FROM pg_locks WHERE NOT granted" 1
  bg_start second "$REFRESH"
  end_transaction
  for job in first second; do
    bg_wait "$job"
    assert_status 0
  done
  run_sql "$SRC" "UPDATE t SET v = 2"
  refresh_target
  pgcdc-apply -d "$DST" <old.ndjson
  assert_same_rows
}
