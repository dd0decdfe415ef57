#!/usr/bin/env bats
# Lost and dropped slots, and promotions. The recovery commands come from the runbook.

load ../helpers/harness
load ../helpers/slots

assert_refused_then_recovered() {
  run -3 sync_once --snapshot
  assert_contains "$output" "$@" "--snapshot=when-needed"
  assert_sql "$DST" "SELECT count(*) FROM orders WHERE id = 1" 1
  run_runbook_block "Lost slot" 1
  assert_same_rows
  run_order_transaction 2
  sync_once
  assert_same_rows
  wait_for_slot_names shop
}

@test "recovery: a lost slot" {
  create_shop_tables
  run_order_transaction 1
  invalidate_slot shop
  assert_refused_then_recovered "is lost"
}

@test "recovery: a slot that was dropped to save the disk" {
  create_shop_tables
  run_order_transaction 1
  assert_contains "$(run_runbook_block "Disk filling" 1)" "shop: No reader is connected"
  run_runbook_block "Disk filling" 2
  assert_refused_then_recovered "does not exist"
}

@test "recovery: a slot that was dropped and created again" {
  create_shop_tables
  run_order_transaction 1
  pgcdc-slot drop shop -d "$SRC"
  pgcdc-slot create shop -d "$SRC" --all-tables
  run -3 sync_once
  run_runbook_block "Lost slot" 1
  assert_same_rows
}

@test "recovery: a slot that was advanced" {
  create_shop_tables
  run_order_transaction 1
  pgcdc-slot advance shop -d "$SRC" --yes
  assert_contains "$(pgcdc-lag -d "$SRC" --target "$DST" --interval 0)" "has missed changes"
  assert_refused_then_recovered
}

@test "recovery: a sink that stops is reported with the WAL that it retains" {
  create_shop_tables
  start_pipeline_job --warn-after 500ms --heartbeat 100ms
  check_lag() { pgcdc-lag -d "$SRC" --target "$DST" --interval 50ms --json "$@" | jq -e ".slots[0] | $CONDITION"; }
  CONDITION='.state == "streaming" and .heartbeat_age_seconds < 5 and .target_lsn' wait_until check_lag
  bg_signal pipe STOP pgcdc-apply
  CONDITION='.state == "stalled" and .heartbeat_age_seconds >= 1' wait_until check_lag --stalled-after 1s
  run_order_transaction 1
  wait_for_stderr pipe WAL
  bg_signal pipe CONT pgcdc-apply
  wait_for_same_rows
}

# Starts a standby, and points $SRC at whichever of the two is the primary.
add_standby() {
  cluster_create_standby standby src "$@"
  STANDBY=$(cluster_get_conninfo standby "$SRC_DB")
  SRC+=" host=$(cluster_get_directory src),$(cluster_get_directory standby) port=$(cluster_get_port src),$(cluster_get_port standby)"
  SRC+=" target_session_attrs=primary"
}

# The standby keeps a copy only once the slot is ahead of the standby's WAL and catalog xmin.
sync_slot() {
  run_sql "$SRC" "SELECT FROM pg_log_standby_snapshot()"
  bg_is_running pipe || sync_once
  cluster_catch_up standby src
  run_sql "$STANDBY" "SELECT FROM pg_sync_replication_slots()"
  assert_sql "$STANDBY" "SELECT synced AND NOT temporary FROM pg_replication_slots" t
}

@test "promotion: with a synced slot nothing is lost or repeated" {
  require_version 17 "a failover slot"
  create_shop_tables --failover
  add_standby
  set_setting synchronized_standby_slots standby
  wait_until sync_slot
  assert_eq "$(pgcdc-slot prune -d "$STANDBY" --idle 0s --yes --json)" "[]"
  start_pipeline_job
  run_order_transaction 1
  wait_for_same_rows
  bg_signal pipe STOP pgcdc-stream
  run_order_transaction 2
  cluster_catch_up standby src
  cluster_crash src
  cluster_promote standby
  bg_signal pipe CONT pgcdc-stream
  run_order_transaction 3
  wait_for_same_rows
  assert_contains "$(run_runbook_block Failover 1)" streaming
  bg_stop pipe
  assert_status 0
}

@test "promotion: without a synced slot the pipeline refuses" {
  create_shop_tables
  add_standby
  run_order_transaction 1
  cluster_catch_up standby src
  SRC=${SRC% target_session_attrs=*} start_pipeline_job --snapshot
  cluster_stop src
  wait_for_stderr pipe "only a standby answers"
  cluster_promote standby
  bg_wait pipe
  assert_eq "$statuses" "3 3"
  assert_contains "$stderr" 'slot "shop" does not exist' failover --snapshot=when-needed
  run -3 run_runbook_block Failover 1
  run_runbook_block Failover 2
  assert_same_rows
}

@test "promotion: a sink that is ahead of the new timeline refuses" {
  if (($(get_server_version) >= 17)); then
    create_shop_tables --failover
    add_standby
    wait_until sync_slot
  else
    create_shop_tables
    add_standby
  fi
  cluster_stop standby
  run_order_transaction 1
  pgcdc-stream -d "$SRC" -S shop --once --ack=none -f out
  sync_once
  cluster_crash src
  cluster_start standby
  cluster_promote standby
  # Advance past the sink's position, so that only the timeline distinguishes the two histories.
  write_wal 4
  run_order_transaction 2
  pgcdc-slot create shop -d "$SRC" --all-tables --if-not-exists
  run -3 sync_once --snapshot
  assert_contains "$output" timeline --reset
  assert_sql "$DST" "SELECT max(v) FROM log" 1
  run -3 pgcdc-stream -d "$SRC" -S shop --once -f out
  assert_contains "$output" "has diverged"
  run_runbook_block Failover 2
  assert_same_rows
}

@test "standby: a pipeline streams from it, and continues after its promotion" {
  require_version 16 "decoding on a standby"
  run_sql "$SRC" "CREATE TABLE orders (id int PRIMARY KEY); CREATE TABLE log (v int);
    CREATE PUBLICATION shop FOR TABLE orders, log; INSERT INTO orders VALUES (1), (2)"
  add_standby
  # A slot on a standby waits for the primary to log which transactions are running.
  bg_start snapshot_logger 'while psql -Xqd "$SRC" -c "SELECT FROM pg_log_standby_snapshot()"; do sleep 0.1; done'
  pgcdc-slot create shop -d "$STANDBY" --publication shop
  SRC=$STANDBY start_pipeline_job --snapshot
  run_order_transaction 1
  run_sql "$SRC" "ALTER TABLE orders ADD n int DEFAULT 7"
  wait_for_same_rows
  pgcdc-verify -d "$STANDBY" -S shop --target "$DST"
  bg_kill snapshot_logger
  cluster_stop src
  cluster_promote standby
  run_order_transaction 2
  wait_for_same_rows
}

@test "recovery: a slot that is dropped while the stream is opening it" {
  create_shop_tables
  # The stream has found its slot, and waits for it while it is active for another reader.
  start_slot_reader shop
  : >"$(cluster_get_directory src)/log"
  bg_start pipe 'pgcdc-stream -d "$SRC" -S shop --snapshot=when-needed --once | pgcdc-apply -d "$DST"'
  wait_until grep -q 'is active for PID' "$(cluster_get_directory src)/log"
  bg_signal pipe STOP pgcdc-stream
  bg_kill shop
  wait_until cluster_drop_slots src
  bg_signal pipe CONT pgcdc-stream
  bg_wait pipe
  assert_status 2
  run_order_transaction 1
  sync_once --snapshot=when-needed
  assert_same_rows
}
