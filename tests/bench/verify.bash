# shellcheck shell=bash
# Proving that a copy is right.

verify_copy() { run_timed 'run_with_peak_memory verify pgcdc-verify -d "$SRC" -S bench --target "$DST" >/dev/null'; }

bench_verify() {
  local ours work
  work="$(scale_count 1000000) equal rows"
  print_heading "Verifying a copy"
  create_workload_tables update
  pgcdc-stream -d "$SRC" -S bench --snapshot --once | pgcdc-apply -d "$DST"
  run_trials verify_copy
  ours=$seconds
  run_trials run_timed 'pg_dump -d "$SRC" >/dev/null'
  print_comparison "$work" "$ours" pg_dump "$seconds" 1
  print_figure "$work, memory" "$(get_peak_memory_mb verify)" MB
}
