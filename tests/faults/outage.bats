#!/usr/bin/env bats
# A restart or a crash of either server, or a dead connection, loses nothing and repeats nothing.

load ../helpers/harness
load ../helpers/pgbench
load ../helpers/stream

# run_outage cluster_stop|cluster_crash CLUSTER
run_outage() {
  pgbench_start
  start_supervised pipe "$PIPELINE"
  for _ in 1 2; do
    wait_for_progress
    "$1" "$2"
    cluster_start "$2"
  done
  assert_converges
}

@test "outage: the source restarts" { run_outage cluster_stop src; }
@test "outage: the source crashes" { run_outage cluster_crash src; }
@test "outage: the target restarts" { run_outage cluster_stop dst; }
@test "outage: the target crashes" { run_outage cluster_crash dst; }

@test "outage: a crash loses the target's unflushed commits, and none of them was confirmed" {
  cluster_restart dst wal_writer_delay=10s synchronous_commit=off
  run_outage cluster_crash dst
}

@test "outage: a stopped sink does not block the source's shutdown" {
  pgbench_start
  start_supervised pipe "$PIPELINE"
  wait_for_progress
  bg_signal pipe STOP pgcdc-apply
  run_sql "$SRC" "UPDATE pgbench_accounts SET filler = 'enough to fill the pipe'"
  DEADLINE=30 cluster_restart src
  bg_signal pipe CONT pgcdc-apply
  assert_converges
}

@test "outage: a stream does not block a smart shutdown" {
  create_shop
  bg_start stream 'pgcdc-stream -d "$SRC" -S shop -f out'
  wait_until grep -q checkpoint out
  cluster_ctl src -m smart stop
  cluster_start src
  rows 1 1
  wait_until grep -q '"op"' out
}

@test "outage: a stream reconnects when its connection is closed, or stalls without being closed" {
  cluster_start one listen_addresses=127.0.0.1 wal_sender_timeout=2s
  SRC=$(cluster_get_conninfo one)
  create_shop
  local signal id=0
  PROXY_CONNINFO="$(cluster_get_tcp_conninfo one) port=$(proxy_start proxy one)" \
    bg_start stream 'pgcdc-stream -d "$PROXY_CONNINFO" -S shop -f out'
  wait_until grep -q checkpoint out
  for signal in USR1 USR2; do
    wait_until slot_has_passed "$(get_wal_position)"
    bg_signal proxy "$signal" proxy
    ((++id))
    rows "$id" "$id"
    wait_until grep -q "\"id\":$id" out
  done
  assert_eq "$(extract_from_changes .key.id out)" "1 2"
  (($(bg_get_stderr stream | grep -c reconnecting) >= 2))
}
