# shellcheck shell=bash
# An incremental first copy beside a plain one, while live changes flow.

# copy_under_load MODE
copy_under_load() {
  local pipeline="pgcdc-stream -d \"\$SRC\" -S bench --snapshot=$1 --once | pgcdc-apply -d \"\$DST\""
  recreate_target
  bg_start load 'pgbench --no-vacuum --rate=200 --time=3600 --file=edit.sql "$SRC"'
  run_timed "$pipeline"
  bg_kill load
  wait_for_sql "$SRC" "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'" 0
  eval "$pipeline"
  assert_same_sums
}

bench_backfill() {
  local ours
  print_heading "Incremental backfill, under load"
  create_workload_tables update
  printf '%s\n' "\\set id random(1, $(scale_count 1000000))" \
    'UPDATE orders SET total = total + 1 WHERE id = :id' >edit.sql
  run_trials copy_under_load incremental
  ours=$seconds
  run_trials copy_under_load missing
  print_comparison "$(scale_count 1000000) rows" "$ours" "plain snapshot" "$seconds" 0.5
}
