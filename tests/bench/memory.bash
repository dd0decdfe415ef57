# shellcheck shell=bash
# Peak memory with one very large transaction.

bench_memory() {
  print_heading "One transaction of $(scale_count 10000000) rows"
  create_backlog one_transaction seed_postgres
  measure_pgcdc
  print_figure "into a second cluster" "$seconds" s
  print_figure "peak memory of pgcdc-stream" "$(get_peak_memory_mb stream)" MB 32
  print_figure "peak memory of pgcdc-apply" "$(get_peak_memory_mb apply)" MB 96
}
