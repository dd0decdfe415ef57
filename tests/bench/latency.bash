# shellcheck shell=bash
# From a commit on the source until its row is visible on the target, at 500 transactions a second.

setup_beats() { run_sql "$SRC" "CREATE TABLE beats (id int PRIMARY KEY)"; }

# Prints the median and the 99th percentile in milliseconds.
measure_latency() {
  run_sql "$SRC" "INSERT INTO finish VALUES (1)"
  wait_for_sql "$DST" "SELECT count(*) FROM finish" 1
  "$PGCDC_BUILD/tools/latency" --source="$SRC" --target="$DST" --rate=500 --count="$(($(scale_count 5000) * RUNS))"
  assert_same_sums
}

bench_latency() {
  local ours theirs
  print_heading "Commit to visible, 500 a second"
  create_workload_tables beats
  seed_postgres
  bg_start pipe 'pgcdc-stream -d "$SRC" -S bench | pgcdc-apply -d "$DST"'
  ours=$(measure_latency)
  bg_stop pipe

  create_workload_tables beats
  seed_postgres
  subscribe false
  run_subscription_until true
  theirs=$(measure_latency)
  unsubscribe
  print_comparison median "${ours% *}" subscription "${theirs% *}" 1 ms
  print_comparison "99th percentile" "${ours#* }" subscription "${theirs#* }" 1 ms
}
