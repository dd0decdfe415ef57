# shellcheck shell=bash
# Assertions that say what they found, waits for a state, and reasons to skip.

fail() {
  printf '%s\n' "$@" >&2
  return 1
}

# assert_eq ACTUAL EXPECTED
assert_eq() { [[ $1 == "$2" ]] || fail "actual:   $1" "expected: $2"; }

# assert_no_output 'COMMAND': the shell command exits 0 and prints nothing. Comparing "$(COMMAND)"
# with "" would also pass when it crashes.
assert_no_output() {
  local actual
  actual=$(set -o pipefail && eval "$1") || fail "exit status $?: $1" || return
  assert_eq "$actual" ""
}

# assert_contains TEXT PART...
assert_contains() {
  local text=$1 part
  shift
  for part; do
    [[ $text == *"$part"* ]] || fail "missing: $part" "in:      $text" || return
  done
}

# assert_lacks TEXT PART
assert_lacks() { [[ $1 != *"$2"* ]] || fail "unexpected: $2" "in:         $1"; }

# assert_status N: after `run`, bg_wait or bg_stop.
assert_status() {
  [[ ${status-} == "$1" ]] || fail "got status ${status-none}, expected $1" "${stderr:-${output-}}"
}

# assert_fails COMMAND...: a bare `! COMMAND` never fails a bats test.
assert_fails() { ! "$@" || fail "succeeded, but should fail: $*"; }

# run_for_each 'WORD...' FUNCTION [ARGUMENT...]: calls FUNCTION WORD ARGUMENT... for each, in a directory
# of that name. Shows the output of the calls that fail, and goes on after them.
run_for_each() {
  local word failed=
  for word in $1; do
    # In the background, because a subshell whose status is tested runs without errexit.
    (
      set -e
      trap - ERR DEBUG
      mkdir "$word"
      cd "$word"
      "$2" "$word" "${@:3}"
    ) >"$word.log" 2>&1 &
    wait $! || { failed+=" $word" && sed "s/^/[$word] /" "$word.log"; }
  done
  [[ -z $failed ]] || fail "failed:$failed"
}

# assert_sql CONNINFO QUERY EXPECTED
assert_sql() {
  local actual
  actual=$(run_sql "$1" "$2") && assert_eq "$actual" "$3"
}

# assert_same_rows [TABLE...]: see has_same_rows.
assert_same_rows() { has_same_rows "$@"; }

# wait_for_sql CONNINFO QUERY EXPECTED: an error, such as a missing table, counts as "not yet".
wait_for_sql() { wait_until assert_sql "$@"; }

# wait_for_same_rows [TABLE...]
wait_for_same_rows() { wait_until has_same_rows "$@"; }

# wait_for_stdout NAME TEXT, wait_for_stderr NAME TEXT: until the job has printed it.
wait_for_stdout() { wait_until grep -qF -- "$2" "$WORK/jobs/$1/out"; }
wait_for_stderr() { wait_until grep -qF -- "$2" "$WORK/jobs/$1/err"; }

# wait_for_streaming SLOT: until a process holds the slot of $SRC.
wait_for_streaming() {
  wait_for_sql "$SRC" "SELECT active FROM pg_replication_slots WHERE slot_name = '$1'" t
}

# wait_for_released SLOT: until none does.
wait_for_released() {
  wait_for_sql "$SRC" "SELECT active FROM pg_replication_slots WHERE slot_name = '$1'" f
}

# wait_for_slot_names 'SLOT...': until these are all. A temporary slot outlives its client briefly.
wait_for_slot_names() {
  wait_for_sql "$SRC" "SELECT string_agg(slot_name, ' ' ORDER BY slot_name) FROM pg_replication_slots" "$1"
}

# require_version MAJOR REASON: skips the test on an older server.
require_version() {
  (($(get_server_version) >= $1)) || skip "$2 needs PostgreSQL $1"
}

# require_program NAME: skips the test if the program was not built or is not installed.
require_program() {
  command -v "$1" >/dev/null || skip "$1 is not available"
}
