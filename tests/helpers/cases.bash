# shellcheck shell=bash
# Runs the directories of tests/cases. A test of another target defines its own sync_case, which brings
# the target up to date from the slot "cases", and check_case, which compares it with $SRC.

# list_case_names [PATTERN]
list_case_names() { find "$ROOT/tests/cases" -mindepth 1 -type d -name "${1:-*}" -printf '%f\n' | sort; }

sync_case() { pgcdc-stream -d "$SRC" -S cases --snapshot --once | tee cases.jsonl | pgcdc-apply -d "$DST"; }
check_case() { assert_same_rows; }

# list_copied_tables FILE: prints the table of each snapshot among these events, sorted, on one line.
list_copied_tables() {
  jq -rs 'map(select(.ctl == "snapshot" and .phase == "begin") | .table) | sort | join(" ")' "$1"
}

# assert_case_copies NAME: the last sync_case copied exactly the tables in the case's file "copies",
# or none if it has no such file. Applies to a sync_case that saves its events in cases.jsonl.
assert_case_copies() {
  local copies_file=$ROOT/tests/cases/$1/copies copied_tables expected_tables=
  [[ -e cases.jsonl ]] || return 0
  [[ ! -e $copies_file-pg18 ]] || (($(get_server_version) < 18)) || copies_file+=-pg18
  [[ ! -e $copies_file ]] || expected_tables=$(<"$copies_file")
  copied_tables=$(list_copied_tables cases.jsonl)
  assert_eq "copied: $copied_tables" "copied: $expected_tables"
}

# run_case NAME [COMMAND...]: the command prepares the target once the source has its tables.
run_case() {
  local directory=$ROOT/tests/cases/$1 options=
  run_sql "$SRC" <"$directory/setup.sql" >/dev/null
  "${@:2}"
  # Not by pgcdc-slot, which refuses the tables without a replica identity that some cases have.
  (($(get_server_version) < 18)) || options='WITH (publish_generated_columns = stored)'
  grep -q 'CREATE PUBLICATION cases' "$directory/setup.sql" ||
    run_sql "$SRC" "CREATE PUBLICATION cases FOR ALL TABLES $options"
  run_sql "$SRC" "SELECT FROM pg_create_logical_replication_slot('cases', 'pgoutput')"
  sync_case
  check_case
  run_sql "$SRC" <"$directory/changes.sql" >/dev/null
  sync_case
  check_case
  assert_case_copies "$1"
}

run_case_in_new_databases() {
  wait_until cluster_drop_slots src
  create_test_databases "${BATS_TEST_NUMBER}_${1//-/_}"
  run_case "$@"
}

# run_each_case 'NAME...' [COMMAND...]: run_case for each, with new databases.
run_each_case() { run_for_each "$1" run_case_in_new_databases "${@:2}"; }
