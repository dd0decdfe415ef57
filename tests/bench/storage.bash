# shellcheck shell=bash
# Scattered updates of a target that is larger than its cache, and whose reads take 0.5 ms.

# shellcheck source=tests/helpers/slow_storage.bash
source "$ROOT/tests/helpers/slow_storage.bash"

setup_scattered_updates() { create_keyed_orders 1000000 "PRIMARY KEY (id), UNIQUE (token)"; }
load_scattered_updates() { run_in_batches 40000 10 "$ORDER_EDIT WHERE id = $(print_scattered_key 1000000)"; }

# run_on_slow_storage 'SHELL COMMAND': run_timed, on a target with an empty cache.
run_on_slow_storage() {
  cluster_stop dst
  cluster_start_slow dst "shared_buffers=$(scale_count 131072)kB"
  enable_slow_reads
  run_timed "$1"
  disable_slow_reads
}

measure_pgcdc_on_slow_storage() {
  rewind_slot
  recreate_target seed
  run_on_slow_storage 'pgcdc-stream -d "$SRC" -S bench --once |
    run_with_peak_memory apply pgcdc-apply -d "$DST"'
  assert_same_sums
}

measure_subscription_on_slow_storage() {
  rewind_slot
  recreate_target seed
  subscribe false
  run_on_slow_storage 'run_subscription_until "EXISTS (SELECT FROM finish)"'
  unsubscribe
  assert_same_sums
}

bench_storage() {
  local ours shared_buffers
  print_heading "A target with 0.5 ms reads"
  shared_buffers=$(run_sql "$DST" "SHOW shared_buffers")
  create_backlog scattered_updates seed_postgres
  run_trials measure_pgcdc_on_slow_storage
  ours=$seconds
  run_trials measure_subscription_on_slow_storage
  print_comparison "scattered updates" "$ours" subscription "$seconds" 5
  print_figure "peak memory of pgcdc-apply" "$(get_peak_memory_mb apply)" MB 96
  cluster_restart dst "shared_buffers=$shared_buffers"
}
