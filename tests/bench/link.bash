# shellcheck shell=bash
# A link with 5 ms of delay each way between the clusters. The pipe may run at either end of it.

bench_link() {
  local workload far_source far_target theirs
  print_heading "Over a link with 5 ms of delay"
  far_source="$SRC port=$(proxy_start to_source src --delay=5ms)"
  far_target="$DST port=$(proxy_start to_target dst --delay=5ms)"
  for workload in mixed oltp; do
    create_backlog "$workload" seed_postgres
    STREAM_FROM=$far_source run_trials measure_subscription
    theirs=$seconds
    STREAM_FROM=$far_source run_trials measure_pgcdc
    print_comparison "$workload, pipe beside the target" "$seconds" subscription "$theirs" 1
    APPLY_TO=$far_target run_trials measure_pgcdc
    print_comparison "$workload, pipe beside the source" "$seconds" subscription "$theirs" 1
  done
}
