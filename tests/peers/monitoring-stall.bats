#!/usr/bin/env bats
# The status of stages that wait for a long time.

load ../helpers/harness
load ../helpers/slots
load ../helpers/monitoring

@test "monitoring: a standby is listed while it runs, the lag of a blocked sink grows, and --check reports the stall" {
  create_orders 1
  start_pipeline_job --snapshot
  wait_for_same_rows
  bg_start standby 'pgcdc-stream -d "$SRC" -S shop --snapshot | pgcdc-apply -d "$DST"'
  wait_until check_stages 'map(.phase) == ["streaming", "streaming", "standby", "standby"]'
  bg_kill standby
  wait_until check_stages 'map(.phase) == ["streaming", "streaming"]'

  bg_start lock 'psql -Xq -d "$DST" -c "SET client_connection_check_interval = 100" \
    -c "BEGIN; LOCK orders; SELECT pg_sleep(600)"'
  wait_for_sql "$DST" "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'" 1
  run_sql "$SRC" "INSERT INTO orders VALUES ('a', 1)"
  wait_until check_stages '.[1] | .lag_seconds > 1 and .rows == 1'
  wait_until has_check_status 2 --stalled-after 200ms
}
