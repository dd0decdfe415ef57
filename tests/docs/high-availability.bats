#!/usr/bin/env bats
# The commands of share/doc/high-availability.md. service-files.bats runs its PIPELINE.

load ../helpers/harness
load ../helpers/cookbook
load ../helpers/standby

@test "high availability: a standby waits quietly, and takes over from a killed pipeline" {
  create_standby_fixture
  print_recipe "Standby pipeline" sh high-availability >commands
  head -n 1 commands >pipeline.sh
  bg_start active "$(<pipeline.sh)"
  wait_for_same_rows
  bg_start standby "$(<pipeline.sh)"
  bg_start stopped "$(<pipeline.sh)"
  wait_for_stderr stopped "waiting as a standby"
  bg_signal stopped TERM pgcdc-stream
  bg_wait stopped
  assert_eq "$statuses" "0 0"

  wait_for_stderr standby "waiting as a standby"
  wait_until has_standby
  assert_contains "$(tail -n +2 commands | bash)" "pgcdc standby shop"
  wait_for_sql "$DST" "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgcdc-apply'" 1
  assert_eq "$(bg_get_stderr standby | wc -l)" 1

  bg_kill active
  run_sql "$SRC" "INSERT INTO t VALUES (1, 'v')"
  wait_for_same_rows
  bg_stop standby
  assert_status 0
}

@test "high availability: a sink in another container acknowledges through pgcdc-ack" {
  create_standby_fixture
  export REMOTE=env
  bg_start pipe "$(print_recipe Containers sh high-availability)"
  run_sql "$SRC" "INSERT INTO t VALUES (1, 'v')"
  wait_for_sql "$SRC" "SELECT confirmed_flush_lsn >= '$(run_sql "$SRC" "SELECT pg_current_wal_lsn()")'
    FROM pg_replication_slots WHERE slot_name = 'shop'" t
  wait_for_same_rows
}

@test "high availability: the slot is a failover slot" {
  require_version 17
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY)"
  print_recipe "Source failover" sh high-availability | bash
  assert_sql "$SRC" "SELECT failover FROM pg_replication_slots WHERE slot_name = 'shop'" t
}
