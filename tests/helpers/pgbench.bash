# shellcheck shell=bash
# pgbench's tables on $SRC under the slot "shop", with load that outlives a restart of the server.

PIPELINE='pgcdc-stream -d "$SRC" -S shop --snapshot | pgcdc-apply -d "$DST"'

pgbench_start() {
  pgbench --initialize --init-steps=dt --quiet "$SRC" 2>/dev/null
  # A tenth of pgbench's own accounts: the updates of the others find no row.
  run_sql "$SRC" "INSERT INTO pgbench_branches VALUES (1, 0)" \
    "INSERT INTO pgbench_tellers SELECT g, 1, 0 FROM generate_series(1, 10) g" \
    "INSERT INTO pgbench_accounts SELECT g * 10, 1, 0, '' FROM generate_series(1, 10000) g" \
    "ALTER TABLE pgbench_history REPLICA IDENTITY FULL"
  pgbench --initialize --init-steps=p --quiet "$SRC" 2>/dev/null
  pgcdc-slot create shop -d "$SRC" --all-tables
  bg_start load 'while :; do pgbench --no-vacuum --client=2 --rate=300 --time=600 "$SRC"; sleep 0.1; done'
  wait_for_sql "$SRC" "SELECT count(*) > 0 FROM pgbench_history" t
}

# Waits until the target has a transaction that commits from now on.
wait_for_progress() {
  local rows
  rows=$(run_sql "$SRC" "SELECT count(*) FROM pgbench_history")
  wait_for_sql "$DST" "SELECT count(*) > $rows FROM pgbench_history" t
}

# start_supervised NAME 'PIPELINE': as a service manager would, starts it again after status 2.
start_supervised() {
  bg_start "$1" "while $2; ((\$? == 2)); do sleep 0.05; done"
}

# Ends the load, and expects a running pipeline to reach an equal target, with no other slot.
assert_converges() {
  wait_for_progress
  bg_kill load
  wait_for_sql "$SRC" "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'" 0
  wait_for_same_rows
  wait_for_slot_names shop
}
