#!/usr/bin/env bats
# A failed pipeline logs its cause once, whichever program fails.

load ../helpers/harness

STREAM='pgcdc-stream -d "$SRC" -S shop'
FILTER='pgcdc-filter --drop t.secret'
APPLY='pgcdc-apply -d "$DST"'

setup() {
  harness_setup
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY, secret text)"
  run_sql "$DST" "CREATE TABLE t (id int PRIMARY KEY CONSTRAINT small CHECK (id < 100))"
  pgcdc-slot create shop -d "$SRC" -t t
}

# assert_only_error PIPELINE STATUS REGEX: the one error of PIPELINE matches REGEX, and ends its log.
assert_only_error() {
  wait_for_released shop
  run "-$2" --separate-stderr timeout "$DEADLINE" env --default-signal bash -o pipefail -c "$1"
  assert_eq "$(grep -c ': error: ' <<<"$stderr")" 1 || fail "$1: $stderr"
  grep -vE ': (detail|hint): ' <<<"$stderr" | tail -n 1 | grep -qE "$3" || fail "$1: $stderr"
}

@test "failure cause: only the program that fails logs an error" {
  assert_only_error "$STREAM --bad | $FILTER | $APPLY" 2 '^pgcdc-stream: error: unknown option'
  assert_only_error "$STREAM -S missing | $FILTER | $APPLY" 3 '^pgcdc-stream: error: .*"missing"'
  assert_only_error "$STREAM -S missing | cat | pgcdc-ack" 3 '^pgcdc-stream: error: .*"missing"'
  # The sink fails before it connects to the channel, and after the filter's last write.
  assert_only_error "$STREAM --heartbeat=1h | $FILTER | { read -r; exec $APPLY --bad; }" 1 \
    '^pgcdc-apply: error: unknown option'
  assert_only_error "$STREAM --heartbeat=50ms | cat | { read -r; exec $APPLY -f missing.ndjson; }" 1 \
    '^pgcdc-apply: error: .*"missing.ndjson"'
  assert_only_error "$STREAM | pgcdc-filter --bad | $APPLY" 2 '^pgcdc-filter: error: unknown option'

  run_sql "$SRC" "INSERT INTO t VALUES (100)"
  assert_only_error "$STREAM --snapshot | $FILTER | $APPLY" 3 '^pgcdc-apply: error: .*"small"'
  assert_only_error "$STREAM --snapshot --once | $FILTER | $APPLY --reply=stdout | pgcdc-ack" 3 \
    '^pgcdc-apply: error: .*"small"'
  run_sql "$DST" "ALTER TABLE t ADD secret text"
  assert_only_error "$STREAM --snapshot | cat | $APPLY --reset-filter" 3 '^pgcdc-apply: error: .*"small"'
}

@test "failure cause: a program with its own log, or with saved input, logs the cause too" {
  run_sql "$SRC" "INSERT INTO t VALUES (100)"
  assert_only_error "$STREAM --snapshot | $FILTER 2>filter.log | $APPLY 2>apply.log" 3 \
    '^pgcdc-stream: error: a sink failed: .*"small"'
  assert_only_error "$STREAM -S missing 2>stream.log | $APPLY" 3 \
    '^pgcdc-apply: error: the producer failed: .*"missing"'
  run -3 bash -c "$STREAM -S missing | cat >saved; $APPLY <saved"
  assert_contains "$output" "pgcdc-apply: error: the producer failed"
}

@test "failure cause: another program reports one that is killed" {
  local id=0 stage
  for stage in stream filter apply; do
    wait_for_released shop
    bg_start pipe "$STREAM --snapshot --heartbeat=100ms | $FILTER | $APPLY"
    run_sql "$SRC" "INSERT INTO t VALUES ($((++id)))"
    wait_for_sql "$DST" "SELECT count(*) FROM t" "$id"
    bg_signal pipe KILL "pgcdc-$stage"
    bg_wait pipe
    assert_contains "$statuses" 137 2
    grep -qE ': error: .*(is gone|cut off)' <<<"$stderr" || fail "$stage: $stderr"
  done
}
