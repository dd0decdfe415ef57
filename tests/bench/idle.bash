# shellcheck shell=bash
# The cost of having nothing to do.

# get_job_cpu_time NAME: the nanoseconds that the job's threads have run.
get_job_cpu_time() {
  local pid
  for pid in $(bg_get_pids "$1"); do cat "/proc/$pid"/task/*/schedstat; done |
    awk '{ sum += $1 } END { printf "%.0f", sum }'
}

bench_idle() {
  local before span
  print_heading "Nothing to do"
  create_workload_tables insert
  seed_postgres
  RUNS=11 run_trials measure_seconds 'pgcdc-stream -d "$SRC" -S bench --snapshot --once | pgcdc-apply -d "$DST"'
  print_figure "a run with --snapshot --once" "$(calculate "$seconds * 1000")" ms 150

  bg_start pipe 'pgcdc-stream -d "$SRC" -S bench --snapshot | pgcdc-apply -d "$DST"'
  run_sql "$SRC" "INSERT INTO finish VALUES (1)"
  wait_for_sql "$DST" "SELECT count(*) FROM finish" 1
  span=$(scale_count 10)
  before=$(get_job_cpu_time pipe)
  sleep "$span"
  print_figure "share of a core while following" "$(calculate "($(get_job_cpu_time pipe) - $before) / 1e7 / $span")" % 0.5
  bg_stop pipe
}
