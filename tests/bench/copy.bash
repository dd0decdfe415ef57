# shellcheck shell=bash
# The first copy into an empty database.

# measure_first_copy 'SHELL COMMAND'
measure_first_copy() {
  recreate_target
  run_timed "$1"
  assert_same_sums
}

copy_by_pgcopydb() {
  local from to
  from="postgres://postgres:$(cluster_get_password src)@127.0.0.1:$(cluster_get_port src)/bench"
  to="postgres://postgres:$(cluster_get_password dst)@127.0.0.1:$(cluster_get_port dst)/bench"
  rm -rf pgcopydb
  PGCOPYDB_SOURCE_PGURI=$from PGCOPYDB_TARGET_PGURI=$to XDG_DATA_HOME=$PWD \
    measure_first_copy 'pgcopydb clone --dir "$PWD/pgcopydb" >/dev/null'
}

copy_by_subscription() {
  recreate_target
  copy_schema
  subscribe true
  run_timed "run_subscription_until \"NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srsubstate IN ('i', 'd'))\""
  wait_for_sql "$DST" "SELECT count(*) FROM pg_subscription_rel WHERE srsubstate NOT IN ('s', 'r')" 0
  unsubscribe
  assert_same_sums
}

bench_copy() {
  local ours work
  work="$(scale_count 1000000) rows"
  print_heading "First copy into an empty database"
  create_workload_tables update
  run_trials measure_first_copy 'pgcdc-stream -d "$SRC" -S bench --snapshot --once | pgcdc-apply -d "$DST"'
  ours=$seconds
  run_trials measure_first_copy 'pg_dump --no-publications -d "$SRC" | run_sql "$DST" >/dev/null'
  print_comparison "$work" "$ours" "pg_dump | psql" "$seconds" 1.2
  run_trials copy_by_pgcopydb
  print_comparison "$work" "$ours" pgcopydb "$seconds"
  run_trials copy_by_subscription
  print_comparison "$work" "$ours" "subscription's copy" "$seconds"
  run_trials measure_first_copy 'pgcdc-stream -d "$SRC" -S bench --snapshot --once -j 4 | pgcdc-apply -d "$DST" -j 4'
  print_comparison "$work, -j 4" "$seconds" "one connection" "$ours"
}
