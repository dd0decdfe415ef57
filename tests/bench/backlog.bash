# shellcheck shell=bash
# Draining a backlog: to a file beside wal2json, and into a second cluster beside a subscription.

stream_to_file() {
  rewind_slot
  run_timed 'run_with_peak_memory stream pgcdc-stream -d "$SRC" -S bench --once -f events.ndjson'
  assert_file_gives_source events.ndjson seed
  rm events.ndjson
}

file_by_wal2json() {
  rewind_slot wal2json
  run_timed 'pg_recvlogical -d "$SRC" -S bench --start --no-loop -E "$END_LSN" -o format-version=2 -f wal.json'
  assert_eq "$(grep -c '^{"action":"[IUD]"' wal.json)" "$CHANGES"
  rm wal.json
}

# measure_to_file BACKEND_COUNT: sets $result to both times, our CPU times, and the floor if the source
# decodes in so many backends.
measure_to_file() {
  run_trials stream_to_file
  printf -v result '%s %.1f %.1f %s' "$seconds" "$source_cpu" "$client_cpu" "$(calculate "$source_cpu / $1")"
  run_trials file_by_wal2json
  result+=" $seconds"
}

# print_to_file WORK RESULT [LEAST_RATIO]
print_to_file() {
  local ours source_cpu client_cpu floor theirs
  read -r ours source_cpu client_cpu floor theirs <<<"$2"
  print_comparison "$1" "$ours" wal2json "$theirs" "${3-}"
  print_floor "$source_cpu + $client_cpu s" "$floor" "$theirs"
}

bench_backlog() {
  local workload result
  local -A results
  print_heading "Backlog into a second cluster"
  for workload in insert update oltp; do
    create_backlog "$workload" seed_postgres
    compare_with_subscription "$workload" 1.4
    measure_to_file 2
    results[$workload]=$result
  done
  print_geometric_mean 2

  print_heading "Backlog to a file"
  for workload in insert update oltp; do print_to_file "$workload" "${results[$workload]}"; done
  print_geometric_mean 6

  print_heading "A twentieth of that backlog"
  SCALE=$(calculate "$SCALE / 20") create_backlog insert seed_postgres
  measure_to_file 1
  print_to_file insert "$result" 4

  print_heading "Peak memory in these runs"
  print_figure pgcdc-stream "$(get_peak_memory_mb stream)" MB 32
  print_figure pgcdc-apply "$(get_peak_memory_mb apply)" MB 96
}
