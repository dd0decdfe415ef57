#!/usr/bin/env bats
# The commands in the systemd units, the cron example and the runbook's everyday sections.

load ../helpers/harness
load ../helpers/cookbook
load ../helpers/slots

setup() {
  harness_setup
  printf '[source]\n%s\n[target]\n%s\n' "${SRC// /$'\n'}" "${DST// /$'\n'}" >"$PGSERVICEFILE"
}

# unit_command UNIT: its environment and command line as a script, with the example's settings.
unit_command() {
  {
    sed -n 's/^Environment=/export /p' "$ROOT/share/systemd/$1"
    sed -nE '/^PG/d; s/^([A-Z_]+)=(.*)/export \1="\2"/p' "$ROOT/share/systemd/shop.conf"
    sed -n 's/^ExecStart=//p' "$ROOT/share/systemd/$1"
  } | sed "s/%i/shop/g; s/\\$\\$/$/g; s,/usr/bin/pgcdc,pgcdc,g; s,/var/lib,$PWD,g"
}

@test "units: systemd accepts them" {
  require_program systemd-analyze
  mkdir units
  cp "$ROOT"/share/systemd/pgcdc* units
  sed -i "s,/usr/bin/pgcdc,$PGCDC_BUILD/bin/pgcdc,g" units/*
  SYSTEMD_UNIT_PATH=$PWD/units: run -0 systemd-analyze verify --man=no pgcdc@shop.service \
    pgcdc-lag@shop.timer
  assert_lacks "$output" pgcdc
}

@test "units: the pipeline ends with a status that restarts it only if that can help" {
  create_shop_tables
  unit_command pgcdc@.service >pipeline.sh
  bg_start unit 'bash pipeline.sh'
  run_order_transaction 1
  wait_for_same_rows
  mkdir pgcdc-metrics
  unit_command pgcdc-lag@.service | bash
  grep -q '^pgcdc_target_heartbeat_age_seconds{slot_name="shop"' pgcdc-metrics/shop.prom
  bg_stop unit

  grep -qx 'RestartPreventExitStatus=1 3' "$ROOT/share/systemd/pgcdc@.service"
  wait_for_released shop
  run_order_transaction 2
  pgcdc-slot advance shop -d "$SRC" --yes
  run -3 bash pipeline.sh
  pgcdc-slot drop shop -d "$SRC"
  run -3 bash pipeline.sh
  printf '[source]\n[target]\n' >"$PGSERVICEFILE"
  run -2 bash pipeline.sh
}

@test "units: the pipeline and the cron job apply FILTER_OPTIONS" {
  local job
  run_sql "$SRC" "CREATE TABLE users (id int PRIMARY KEY, email text); INSERT INTO users VALUES (1, 'a')"
  pgcdc-slot create shop -d "$SRC" -t users
  unit_command pgcdc@.service | sed 's/^export FILTER_OPTIONS=.*/export FILTER_OPTIONS="--mask *.email"/' \
    >pipeline.sh
  bg_start unit 'bash pipeline.sh'
  wait_for_sql "$DST" "TABLE users" "1|***"
  bg_stop unit
  wait_for_released shop

  run_sql "$SRC" "INSERT INTO users VALUES (2, 'b')"
  mkdir -p "$XDG_STATE_HOME/pgcdc"
  read -r _ _ _ _ _ _ job < <(grep pgcdc-stream "$ROOT/share/cron/pgcdc")
  FILTER_OPTIONS="--mask *.email" bash -c "$job" </dev/null
  assert_sql "$DST" "SELECT string_agg(email, ' ') FROM users" "*** ***"
}

@test "units: PIPELINE runs any pipeline, and the stage that caused a failure decides on a restart" {
  run_sql "$SRC" "CREATE TABLE users (id int PRIMARY KEY, password text); INSERT INTO users VALUES (1, 'a')"
  pgcdc-slot create shop -d "$SRC" -t users
  unit_command pgcdc@.service >pipeline.sh
  PIPELINE='pgcdc-stream -d "$SOURCE" -S "$SLOT" --snapshot --once | pgcdc-filter --drop users.password |
    jq --unbuffered -c "select(.ctl or .op) | ." | pgcdc-apply -d "$TARGET"' bash pipeline.sh
  assert_sql "$DST" "TABLE users" 1
  wait_for_released shop
  bg_start unit "export $(print_recipe systemd ini high-availability); bash pipeline.sh"
  wait_until grep '"after":{"id":1}' changes.ndjson
  bg_stop unit

  PIPELINE='pgcdc-stream --no-such-option | pgcdc-apply -d "$TARGET"' run -1 bash pipeline.sh
  PIPELINE='true | no-such-filter | pgcdc-apply -d "$TARGET"' run -1 bash pipeline.sh
  PIPELINE='true | false | pgcdc-apply -d "$TARGET"' run -2 bash pipeline.sh
  PIPELINE='pgcdc-stream "' run -1 bash pipeline.sh
  run -1 bash -c "$(sed 's/^export FILTER_OPTIONS=.*/export FILTER_OPTIONS=--no-such-option/' pipeline.sh)"
}

@test "units: the pipeline writes to a target that is not PostgreSQL" {
  require_program pgcdc-apply-sqlite
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)"
  pgcdc-slot create shop -d "$SRC" -t t
  unit_command pgcdc@.service |
    sed 's/^export TARGET=.*/export TARGET=sqlite:copy.db/; s/=.*--snapshot.$/="--snapshot --once"/' | bash
  assert_eq "$(sqlite3 copy.db "SELECT id FROM t")" 1
}

@test "cron: the example's jobs do their work in silence" {
  local job
  create_shop_tables
  run_order_transaction 1
  mkdir -p "$XDG_STATE_HOME/pgcdc"
  while read -r _ _ _ _ _ _ job; do
    run -0 bash -c "$job" </dev/null
    assert_eq "$output" ""
  done < <(grep '^[*0-9]' "$ROOT/share/cron/pgcdc")
  assert_same_rows
}

@test "runbook: a stopped pipeline" {
  create_shop_tables
  run_order_transaction 1
  assert_contains "$(run_runbook_block "Pipeline stopped" 1)" inactive "HEARTBEAT AGE"
  run_runbook_block "Pipeline stopped" 2
  assert_same_rows
  run_runbook_block "Pipeline stopped" 3
}

@test "runbook: an abandoned slot" {
  local file want=young
  create_logical_slot old
  run_runbook_block "Abandoned slot" 1
  create_logical_slot young
  # A week passes, as far as the record of earlier runs tells. From 17 on the server knows better.
  file=$(echo "$XDG_STATE_HOME"/pgcdc/slots-*)
  jq '.old.idle -= 8 * 86400000' "$file" >aged.json
  mv aged.json "$file"
  (($(get_server_version) < 17)) || want="old young"
  run_runbook_block "Abandoned slot" 2
  assert_eq "$(list_slot_names)" "$want"
}
