# shellcheck shell=bash
# The two ways into a second cluster. Each starts from a copy of the target that a seed_ function
# has saved; give that function to create_backlog as its command.

# seed_postgres [OPTION OF pgcdc-apply...]: a first copy by pgcdc, which also serves a subscription
# unless an option changes the tables.
seed_postgres() {
  recreate_target
  # With --guard=row and --history, pgcdc-apply has to shape the tables.
  (($#)) || copy_schema
  pgcdc-stream -d "$SRC" -S bench --snapshot --once 2>seed.err | pgcdc-apply -d "$DST" "$@" 2>>seed.err ||
    fail "$(<seed.err)"
  run_sql "$DST" "VACUUM ANALYZE"
  recreate_database dst seed bench
}

# drain_by_pgcdc [OPTION OF pgcdc-apply...]
drain_by_pgcdc() {
  rewind_slot
  recreate_target seed
  run_timed 'run_with_peak_memory stream pgcdc-stream -d "${STREAM_FROM:-$SRC}" -S bench --once |
    run_with_peak_memory apply pgcdc-apply -d "${APPLY_TO:-$DST}" '"$*"
}

measure_pgcdc() {
  drain_by_pgcdc
  assert_same_sums
}

# subscribe COPY_DATA: a subscription on the slot "bench", not yet enabled.
subscribe() {
  run_sql "$DST" "CREATE SUBSCRIPTION bench CONNECTION '${STREAM_FROM:-$SRC}' PUBLICATION bench
    WITH (create_slot = false, enabled = false, copy_data = $1)"
}

unsubscribe() {
  run_sql "$DST" "ALTER SUBSCRIPTION bench DISABLE" "ALTER SUBSCRIPTION bench SET (slot_name = NONE)" \
    "DROP SUBSCRIPTION bench"
}

# run_subscription_until CONDITION: polls inside the target, with no snapshot held between two looks.
run_subscription_until() {
  run_sql "$DST" "SET statement_timeout = '${DEADLINE}s'" "ALTER SUBSCRIPTION bench ENABLE" \
    "DO \$\$ BEGIN WHILE NOT ($1) LOOP COMMIT; PERFORM pg_sleep(0.005); END LOOP; END \$\$"
}

measure_subscription() {
  rewind_slot
  recreate_target seed
  subscribe false
  run_timed 'run_subscription_until "EXISTS (SELECT FROM finish)"'
  unsubscribe
  assert_same_sums
}

# compare_with_subscription WORK LEAST_RATIO: drains the backlog both ways, and prints the row.
# A second row has the CPU times of pgcdc's last run, and the ratio at which the servers alone would
# fill the cores, or the target its one writing backend.
compare_with_subscription() {
  local ours cpu_times floor
  run_trials measure_pgcdc
  ours=$seconds
  printf -v cpu_times '%.1f + %.1f + %.1f s' "$source_cpu" "$client_cpu" "$target_cpu"
  floor=$(calculate "($source_cpu + $target_cpu) / $(nproc)")
  floor=$(calculate "($floor > $target_cpu) ? $floor : $target_cpu")
  run_trials measure_subscription
  print_comparison "$1" "$ours" subscription "$seconds" "$2"
  print_floor "$cpu_times" "$floor" "$seconds"
}

# assert_file_gives_source FILE [TEMPLATE]: applied to a new target, the events make it equal.
assert_file_gives_source() {
  recreate_target "${@:2}"
  pgcdc-apply -d "$DST" <"$1" 2>apply.err || fail "$(<apply.err)"
  assert_same_sums
}
