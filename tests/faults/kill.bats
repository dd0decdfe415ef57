#!/usr/bin/env bats
# Under pgbench, kill -9 of either end followed by the same command ends with an equal target.

load ../helpers/harness
load ../helpers/pgbench

# kill_pipeline_program PROGRAM: the other end of the pipe must exit with the retryable status 2.
kill_pipeline_program() {
  bg_signal pipe KILL "$1"
  bg_wait pipe
  [[ $statuses == "137 2" || $statuses == "2 137" ]] || fail "statuses $statuses: $stderr"
  wait_for_released shop
}

# kill_at_random PROGRAM: kills PROGRAM at times spread over start-up, the first copy and the stream.
kill_at_random() {
  local round
  RANDOM=1
  pgbench_start
  for round in {1..10}; do
    bg_start pipe "$PIPELINE"
    wait_until bg_is_running pipe "$1"
    sleep "$(printf '0.%03d' $((RANDOM % (round * 30))))"
    kill_pipeline_program "$1"
  done
  start_supervised pipe "$PIPELINE"
  assert_converges
}

# kill_in_snapshot PROGRAM: a stage that stops forwarding lines blocks the copy inside the largest table.
kill_in_snapshot() {
  pgbench_start
  bg_start pipe 'pgcdc-stream -d "$SRC" -S shop --snapshot |
    { sed -u 3000q; echo stalled >&2; sleep 600; } | pgcdc-apply -d "$DST"'
  wait_for_stderr pipe stalled
  bg_signal pipe KILL "$1"
  bg_signal pipe KILL sleep
  bg_wait pipe
  assert_fails assert_sql "$DST" "SELECT count(*) > 0 FROM pgbench_accounts" t
  start_supervised pipe "$PIPELINE"
  assert_converges
}

@test "kill: pgcdc-stream, at any moment" { kill_at_random pgcdc-stream; }
@test "kill: pgcdc-apply, at any moment" { kill_at_random pgcdc-apply; }
@test "kill: pgcdc-stream, in the snapshot" { kill_in_snapshot pgcdc-stream; }
@test "kill: pgcdc-apply, in the snapshot" { kill_in_snapshot pgcdc-apply; }

@test "kill: pgcdc-snapshot and then pgcdc-stream leave no gap under load" {
  pgbench_start
  bg_start pipe '{ pgcdc-snapshot -d "$SRC" -S shop && pgcdc-stream -d "$SRC" -S shop; } | pgcdc-apply -d "$DST"'
  wait_for_progress
  kill_pipeline_program pgcdc-apply
  start_supervised pipe 'pgcdc-stream -d "$SRC" -S shop | pgcdc-apply -d "$DST"'
  assert_converges
}
