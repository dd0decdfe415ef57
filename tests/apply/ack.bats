#!/usr/bin/env bats
# pgcdc-ack, with a command and without.

load ../helpers/harness
load ../helpers/stream

# Runs pgcdc-ack with these options, and a command that appends its input to the file "out".
ack_to_file() { pgcdc-ack "$@" -- sh -c 'cat >>out'; }

@test "ack: the command gets only change lines, and its success advances the slot" {
  create_shop
  rows 1 2
  run_sql "$SRC" "UPDATE t SET id = 3 WHERE id = 1" "SELECT FROM pg_logical_emit_message(true, 'p', 'x')" "TRUNCATE t"
  peek_changes --messages | grep '"op"' >expected
  run_pgcdc_stream --once --messages | ack_to_file
  cmp expected out
  run_pgcdc_stream --once | pgcdc-ack -- false
}

@test "ack: a command that fails, dies or cannot run acknowledges nothing" {
  create_shop
  rows 1 1
  run_ack() { wait_for_released shop && run_pgcdc_stream --once | pgcdc-ack --retries 0 -- "$@"; }
  run -2 run_ack sh -c 'cat >/dev/null; exit 7'
  assert_contains "$output" "failed with status 7"
  run -3 run_ack sh -c 'exit 3'
  run -2 run_ack sh -c 'kill -9 $$'
  run -1 run_ack ./missing
  assert_eq "$(peek_changes | extract_from_changes .key.id)" 1
  run_ack true
  assert_no_output 'peek_changes | extract_from_changes .key.id'
}

@test "ack: batches end at checkpoints, by size and by time" {
  create_shop
  rows 1 1
  run_pgcdc_stream --once -f saved
  run_sql "$SRC" "INSERT INTO t SELECT g, 'v' FROM generate_series(2, 100) g"
  run_pgcdc_stream --once -f saved
  assert_eq "$(pgcdc-ack -f saved --batch-size 1kB -- wc -l | xargs)" "1 99"
  bg_start pipe 'pgcdc-stream -d "$SRC" -S shop | pgcdc-ack --batch-time 1h -- wc -l'
  wait_for_streaming shop
  rows 101 103
  sleep 0.3
  assert_no_output 'bg_get_stdout pipe'
  bg_stop pipe
  wait_for_released shop
  bg_start pipe 'pgcdc-stream -d "$SRC" -S shop | pgcdc-ack --batch-time 50ms -- jq .key.id'
  rows 104 104
  wait_for_stdout pipe 104
}

@test "ack: cut-off input delivers no part of a transaction" {
  create_shop
  rows 1 1
  run_pgcdc_stream --once -f saved
  run_sql "$SRC" "INSERT INTO t VALUES (2, 'a'), (3, 'b')"
  peek_changes >whole
  sed '/"id":2/q' whole >>saved
  run -2 ack_to_file -f saved
  assert_eq "$(extract_from_changes .key.id out)" 1
}

@test "ack: --state enables the guard and --snapshot" {
  create_shop "INSERT INTO t VALUES (1, 'a')"
  run_pgcdc_stream --snapshot --once | ack_to_file --state state.json
  rows 2 2
  peek_changes >saved
  ack_to_file --state state.json -f saved
  ack_to_file --state state.json -f saved
  run_pgcdc_stream --snapshot --once | ack_to_file --state state.json
  assert_eq "$(extract_from_changes '[.op, .key.id]' out)" '["r",1] ["c",2]'
  assert_eq "$(jq .lsn state.json) $(stat -c %a state.json)" "$(get_slot_position shop) 600"

  rows 3 3
  run_sql "$SRC" "SELECT FROM pg_replication_slot_advance('shop', pg_current_wal_lsn())"
  run -3 ack_to_file --state state.json -f <(peek_changes)
  run -3 ack_to_file --state state.json -f <(pgcdc-snapshot -d "$SRC")
  assert_contains "$output" "another feed"
}

@test "ack: a state that cannot be saved or read stops it, with nothing acknowledged" {
  create_shop
  rows 1 1
  run_ack_with_state() { wait_for_released shop && run_pgcdc_stream --once | pgcdc-ack --state "$@"; }
  run -1 run_ack_with_state missing/state -- true
  mkdir state_directory
  run -1 run_ack_with_state state_directory -- true
  run -1 run_ack_with_state state_directory/state -- rm -r state_directory
  assert_contains "$output" "could not save the state"
  echo '{"half' >state
  run -3 run_ack_with_state state -- true
  assert_eq "$(peek_changes | extract_from_changes .key.id)" 1
}

@test "ack: --control shows where a snapshot replaces a table" {
  create_shop "INSERT INTO t VALUES (1, 'a')"
  pgcdc-snapshot -d "$SRC" | ack_to_file --control
  assert_eq "$(list_event_kinds out)" "snapshot r snapshot"
}

@test "ack: a signal terminates the command, and its batch is not acknowledged" {
  create_shop
  rows 1 1
  bg_start pipe 'pgcdc-stream -d "$SRC" -S shop | pgcdc-ack -- sh -c "trap \"exit 0\" TERM; echo up; while sleep 0.05; do :; done"'
  wait_for_stdout pipe up
  bg_signal pipe TERM pgcdc-ack
  bg_wait pipe
  assert_eq "${statuses#* }" 0
  wait_for_released shop
  assert_eq "$(peek_changes | extract_from_changes .key.id)" 1
}

@test "ack: kill -9 under load loses nothing" {
  local round
  create_shop
  export -f ack_to_file
  bg_start load 'for i in {1..200}; do echo "INSERT INTO t VALUES ($i); SELECT pg_sleep(0.003);"; done | psql -Xq "$SRC"'
  for round in {1..5}; do
    bg_start pipe 'pgcdc-stream -d "$SRC" -S shop --snapshot | ack_to_file --state state --batch-time 10ms'
    wait_until bg_is_running pipe pgcdc-ack
    sleep "0.$((round % 2))$round"
    bg_signal pipe KILL pgcdc-ack
    bg_wait pipe
    wait_for_released shop
  done
  bg_wait load
  run_pgcdc_stream --snapshot --once | ack_to_file --state state
  diff <(seq 200) <(jq .key.id out | sort -nu)
}

@test "ack: without a command it acknowledges the checkpoints that reach it" {
  create_shop "INSERT INTO t VALUES (0, 'a')"
  rows 1 1
  run_ack() {
    wait_for_released shop
    pgcdc-stream -d "$SRC" -S shop --once "${@:2}" | jq -c --unbuffered "$1" | pgcdc-ack
  }
  run -3 run_ack 'select(.op)'
  run -2 run_ack 'select(.ctl == "start" or .op)'
  assert_eq "$(peek_changes | extract_from_changes .key.id)" 1
  run -0 --separate-stderr run_ack 'select(.ctl)' --snapshot
  assert_eq "$output" ""
  assert_no_output 'peek_changes | extract_from_changes .key.id'
  run -2 pgcdc-ack </dev/null
  run -3 pgcdc-ack <<<$'{"ctl":"end"}\nnonsense'
  assert_contains "$output" "line 2"
  run -3 pgcdc-ack <<<'{"ctl":"error","status":3,"message":"the slot is lost"}'
}

@test "ack: it relays the channel messages and the status of pgcdc-apply --reply=stdout" {
  create_shop "INSERT INTO t VALUES (1, 'a')"
  run_relayed_pipeline() { run_pgcdc_stream --snapshot --once | pgcdc-apply -d "$DST" --reply=stdout | pgcdc-ack; }
  run_relayed_pipeline
  rows 2 2
  run_relayed_pipeline
  assert_same_rows
  assert_no_output 'peek_changes | extract_from_changes .key.id'
  run_sql "$DST" "ALTER TABLE t ADD CHECK (id < 3)"
  rows 3 3
  set +o pipefail
  run -3 run_relayed_pipeline
}

@test "ack: a state file of version 1 still skips delivered changes" {
  cp "$ROOT/tests/samples/ack-state-1.json" state
  ack_to_file --state state -f "$ROOT/tests/samples/sink-state-1.ndjson"
  assert_eq "$(extract_from_changes .key.id out)" 3
}
