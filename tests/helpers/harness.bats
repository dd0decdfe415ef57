#!/usr/bin/env bats
# The other tests are only as good as the harness's comparison and its handling of processes.

load ../helpers/harness

@test "harness: rows are compared as a multiset, under pinned settings" {
  run_sql "$SRC" "CREATE TABLE t (f float8, v text)" "ALTER DATABASE $SRC_DB SET extra_float_digits = -9"
  assert_fails has_same_rows
  copy_schema
  run_sql "$SRC" "INSERT INTO t VALUES (0.1, NULL), (0.1, NULL), (0.30000000000000004, '')"
  run_sql "$DST" "INSERT INTO t VALUES (0.30000000000000004, ''), (0.1, NULL)"
  assert_fails has_same_rows
  run_sql "$DST" "INSERT INTO t VALUES (0.1, NULL)"
  has_same_rows
  run_sql "$DST" "UPDATE t SET v = NULL"
  assert_fails has_same_rows t
}

@test "harness: a job reports the status of each stage" {
  bg_start pipe 'sleep 600 | cat'
  wait_until bg_is_running pipe sleep
  bg_signal pipe INT sleep
  bg_wait pipe
  assert_eq "$status, $statuses" "130, 130 0"
}

@test "harness: a standby takes over from a crashed primary" {
  cluster_restart src listen_addresses=127.0.0.1
  cluster_create_standby standby src
  run_sql "$(cluster_get_tcp_conninfo src "$SRC_DB")" "CREATE TABLE t AS SELECT 1 AS n"
  cluster_catch_up standby src
  cluster_crash src
  cluster_promote standby
  assert_sql "$(cluster_get_tcp_conninfo standby "$SRC_DB")" "SELECT n, pg_is_in_recovery() FROM t" "1|f"
}

@test "harness: the next test finds its clusters as new, each with its own identity" {
  local query="SELECT system_identifier FROM pg_control_system()"
  assert_sql "$SRC" "SHOW listen_addresses" ""
  assert_no_output list_slot_names
  assert_fails assert_eq "$(run_sql "$SRC" "$query")" "$(run_sql "$DST" "$query")"
}
