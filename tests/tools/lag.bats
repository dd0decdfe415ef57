#!/usr/bin/env bats
# pgcdc-lag, on slots that other tools created, with the privileges of pg_monitor.

load ../helpers/harness
load ../helpers/slots
CLUSTERS=src
SETTINGS=(max_prepared_transactions=2)

setup() {
  harness_setup
  run_sql "$SRC" "DROP ROLE IF EXISTS monitor; CREATE ROLE monitor LOGIN IN ROLE pg_monitor"
}

run_lag() { pgcdc-lag -d "$SRC user=monitor" --interval 50ms "$@"; }
# check_slot SLOT CONDITION [OPTION...]: succeeds if the slot's report meets the jq condition.
check_slot() { run_lag --json -S "$1" "${@:3}" | tee /dev/stderr | jq -e ".slots[0] | $2"; }

create_pipeline() {
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY, v text); CREATE PUBLICATION shop FOR TABLE t"
  create_logical_slot shop
}

@test "lag: sorts the worst slot first, with the largest retention as the total" {
  create_logical_slot gone test_decoding
  invalidate_slot gone
  create_logical_slot old
  write_wal 2
  create_logical_slot young
  create_pipeline
  write_wal 2
  start_slot_reader shop
  wait_until check_slot shop '.state == "streaming" and .lag_bytes == 0 and .lag_seconds == 0'
  check_slot shop '.application == "pg_recvlogical" and .user == "postgres" and .spill_bytes == 0'
  check_slot gone '.retained_bytes == null and .lag_bytes == null and (.cause | test("keep_size"))'

  run -0 run_lag --json
  assert_eq "$(jq -c '[.slots[] | [.slot_name, .state]]' <<<"$output")" \
    '[["gone","lost"],["old","inactive"],["young","inactive"],["shop","streaming"]]'
  jq -e '.total_retained_bytes == .slots[1].retained_bytes' <<<"$output"
  run -0 run_lag
  assert_contains "$output" "Total retained: 4." "old: No reader" "pg_recvlogical, postgres@local, PID"
  run -3 run_lag -S old -S typo
  assert_contains "$output" missing 'slot "typo" does not exist'
  run_sql "$SRC" "REVOKE pg_monitor FROM monitor"
  run -0 run_lag
  assert_contains "$output" "Total retained: 4."
}

@test "lag: a reader that has stopped is stalled, though its slot is active" {
  create_pipeline
  start_slot_reader shop
  wait_until check_slot shop '.lag_bytes == 0'
  bg_signal shop STOP pg_recvlogical
  run_sql "$SRC" "INSERT INTO t VALUES (0)"
  check_slot shop '.state == "streaming"' --stalled-after 1h
  wait_until check_slot shop '.state == "stalled" and .active and (.cause | test("confirms nothing"))' \
    --stalled-after 500ms
  run_sql "$SRC" "INSERT INTO t SELECT n, repeat('x', 1000) FROM generate_series(1, 5000) n"
  wait_until check_slot shop '.state == "stalled" and (.cause | test("does not read"))' --stalled-after 1h
  bg_signal shop CONT pg_recvlogical
  wait_until check_slot shop '.state == "streaming"' --stalled-after 500ms
}

@test "lag: the lag in time needs no earlier run" {
  create_logical_slot old
  write_wal 3
  find "$(cluster_get_data_directory src)/pg_wal" -type f -exec touch -d '2 hours ago' {} +
  check_slot old '.lag_seconds > 7000 and .lag_seconds < 7300' --interval 0
  run -1 run_lag --check --warning 90m --critical '1 d'
  run -2 run_lag --check --critical 1h --critical 1TB
  run -0 run_lag --check --warning 90M --max-downtime 3h
  run -2 run_lag --check --warning 90M
  assert_contains "$output" "old inactive for "
}

@test "lag: growth, the time left, and a slot at risk" {
  create_logical_slot old
  check_slot old '.time_left_seconds == null'
  write_wal 2
  check_slot old '.growth_bytes_per_second > 0 and .time_left_seconds == null'
  check_slot old '.time_left_seconds * .growth_bytes_per_second / 1610612736 | . > 0.99 and . < 1.01' \
    --disk-free 1.5G
  set_setting max_slot_wal_keep_size 10MB
  check_slot old '.state == "inactive" and .time_left_seconds > 0'
  write_wal 7
  check_slot old '.state == "at risk" and (.cause | test("short of max_slot_wal_keep_size"))'
  run -1 run_lag --check
  write_wal 3
  check_slot old '.state == "at risk" and .time_left_seconds == 0'
}

@test "lag: names the open or prepared transaction that pins restart_lsn" {
  create_pipeline
  open_transaction "INSERT INTO t VALUES (1)"
  write_wal 2
  advance_slot shop
  local pid
  pid=$(run_sql "$SRC" "SELECT pid FROM pg_stat_activity WHERE application_name = 'forgetful'")
  wait_until check_slot shop ".cause | test(\"transaction of PID $pid .forgetful\")"
  check_slot shop '.retained_bytes > 2000000 and .lag_bytes < 100000 and .catalog_xmin_age > 0'
  run_sql "$SRC" "BEGIN; INSERT INTO t VALUES (2); PREPARE TRANSACTION 'left over'"
  end_transaction
  wait_until check_slot shop '.cause | test("prepared transaction .left over")'
  run_sql "$SRC" "ROLLBACK PREPARED 'left over'"
}

@test "lag: --check has the statuses and the line of a Nagios plugin" {
  run -0 run_lag --check
  assert_eq "$output" "PGCDC OK: no slots | total=0B;;;0"
  create_logical_slot gone
  invalidate_slot gone
  create_logical_slot old
  write_wal 2
  run -0 run_lag --check -S old --warning '10 mb' --critical 1.5G
  [[ $output =~ ^PGCDC\ OK:\ old\ .*\ \|\ old_lag=[0-9]+B\;10485760\;1610612736\;0\  ]]
  run -1 run_lag --check -S old --warning 1MB --critical 1GB
  run -2 run_lag --check -S old --warning 1kB --critical 2MB
  run -2 run_lag --check --warning 1GB
  assert_contains "$output" "PGCDC CRITICAL: gone lost |"
  assert_lacks "$output" gone_lag
  run -2 run_lag --check -S typo
  assert_contains "$output" "typo missing"
  run -3 run_lag --check -S old --target "host=$WORK/no-server"
  assert_contains "$output" "could not connect to the target" old_lag=
  run -3 pgcdc-lag --check
  [[ ${#lines[@]} == 1 && $output == "PGCDC UNKNOWN: "* ]]
}

@test "lag: a usage error is status 1, or 3 under --check" {
  local options
  for options in "--warning soon" "--warning 2GB --critical 1GB" --json --watch --nope "-S Bad"; do
    # shellcheck disable=SC2086
    run -3 pgcdc-lag $options --check
    assert_contains "$output" "pgcdc-lag: error: "
  done
  run -1 pgcdc-lag --warning 1GB
  run -1 pgcdc-lag --timeout 0
  run -1 run_lag --target mysql://app:hunter2@localhost/copy
  assert_lacks "$output" hunter2
  run -1 run_lag --target delta+s3://app:hunter2@bucket/copy
  assert_lacks "$output" hunter2
  run -1 run_lag --target "$SRC" --target-option=--cacert=ca.pem
  run -2 pgcdc-lag
}

@test "lag: times out on a server that does not answer" {
  local postmaster
  postmaster=$(head -n 1 "$(cluster_get_data_directory src)/postmaster.pid")
  kill -STOP "$postmaster"
  run run_lag --check --timeout 200ms -d "$SRC connect_timeout=0"
  local check_result="$status $output"
  run run_lag --prometheus -f slots.prom --timeout 200ms
  kill -CONT "$postmaster"
  assert_eq "$check_result" "3 PGCDC UNKNOWN: timed out after 200ms"
  assert_status 2
  assert_eq "$(sed '/^#/d; s/{.*}//' slots.prom)" "pgcdc_up 0"
}

@test "lag: --prometheus escapes labels, and replaces its file atomically" {
  run_sql "$SRC" 'CREATE DATABASE "a""b\c"'
  SRC="$SRC dbname='a\"b\\\\c'" create_logical_slot odd
  mkdir metrics
  run_lag --prometheus -f metrics/slots.prom
  ln metrics/slots.prom earlier.prom
  run_lag --prometheus -f metrics/slots.prom -S odd -S typo
  assert_fails grep -q typo earlier.prom
  assert_eq "$(ls -A metrics) $(stat -c %a metrics/slots.prom)" "slots.prom 644"
  assert_contains "$(sed -E 's/(\{source=.*\})//; s/,source=.*\}/}/' metrics/slots.prom)" \
    "pgcdc_up 1" "# TYPE pgcdc_slot_lag_bytes gauge" \
    'pgcdc_slot_active{slot_name="odd",database="a\"b\\c",slot_type="logical"} 0' \
    'pgcdc_slot_state{slot_name="typo",database="",slot_type="",state="missing"} 1'
  run -1 run_lag --prometheus -f nowhere/slots.prom
}

@test "lag: --watch draws a trend, survives a restart and ends cleanly" {
  create_logical_slot old
  assert_eq "$(run_lag --watch --count 3 --json | jq -s length)" 3
  bg_start watch 'pgcdc-lag -d "$SRC" --watch --interval 300ms'
  wait_for_stdout watch TREND
  write_wal 1
  wait_for_stdout watch ▁█
  cluster_restart src
  create_logical_slot newer
  wait_for_stdout watch newer
  bg_stop watch
  assert_status 0
}

@test "lag: works on a standby" {
  cluster_create_standby standby src
  check_slot standby '.slot_type == "physical"'
  SRC=$(cluster_get_conninfo standby "$SRC_DB") create_physical_slot cascade
  write_wal 2
  cluster_catch_up standby src
  SRC=$(cluster_get_conninfo standby "$SRC_DB")
  check_slot cascade '.state == "inactive" and .retained_bytes > 2000000'
  run -1 run_lag --check --warning 1MB
}
