#!/usr/bin/env bats
# A connection to the target whose packets are dropped. Detecting that takes about 20 seconds.

load ../helpers/harness
load ../helpers/apply
SETTINGS=(listen_addresses=127.0.0.1)

@test "apply: exits when the target's packets are dropped, and releases the feed's lock" {
  publish_tables "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)"
  VIA="$(cluster_get_tcp_conninfo dst "$DST_DB") port=$(proxy_start proxy dst)"
  export VIA
  bg_start pipe 'pgcdc-stream -d "$SRC" -S shop --snapshot | pgcdc-apply -d "$VIA"'
  wait_for_same_rows
  bg_signal proxy USR2 proxy
  run_sql "$SRC" "INSERT INTO t VALUES (2)"
  bg_wait pipe
  assert_status 2
  assert_contains "$stderr" "gone silent"
  wait_for_sql "$DST" "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgcdc-apply'" 0
  catch_up
  assert_same_rows
}
