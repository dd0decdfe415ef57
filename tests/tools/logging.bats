#!/usr/bin/env bats
# The formats of messages on standard error.

load ../helpers/harness
CLUSTERS=src

TIMESTAMP='[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}\.[0-9]{3}Z'

# assert_line_prefix FILE REGEX: FILE has lines, and each starts with REGEX.
assert_line_prefix() {
  [[ -s $1 ]] || fail "$1 is empty"
  assert_eq "$(grep -cE "^$2" "$1")" "$(wc -l <"$1")"
}

check_json_usage_error() {
  run -1 --separate-stderr "$1" --no-such-option --log-format=json
  assert_eq "$(jq -r '[.program, .level, .message, .hint] | join("|")' <<<"$stderr")" \
    "$1|error|unknown option \"--no-such-option\"|Try \"$1 --help\" for more information."
}

@test "logging: lines have timestamps by default, except on a terminal and in the journal" {
  unset PGCDC_LOG_FORMAT
  touch log other
  run -1 eval 'pgcdc-slot --bad 2>log'
  assert_line_prefix log "$TIMESTAMP pgcdc-slot: (error|hint): "
  run -1 eval 'JOURNAL_STREAM=$(stat -c %d:%i other) pgcdc-slot --bad 2>log'
  assert_line_prefix log "$TIMESTAMP pgcdc-slot: "
  run -1 eval 'JOURNAL_STREAM=$(stat -c %d:%i log) pgcdc-slot --bad 2>log'
  assert_line_prefix log "pgcdc-slot: "
  run -1 script -qec 'pgcdc-slot --bad' /dev/null </dev/null
  assert_contains "$output" $'\e[Kpgcdc-slot: error: '
  PGCDC_LOG_FORMAT=xml run -1 pgcdc-slot list
  assert_contains "$output" 'invalid value "xml" for --log-format or PGCDC_LOG_FORMAT'
}

@test "logging: with --log-format=json every line is an object, whatever its text and origin" {
  run_for_each "$(list_entries "$PGCDC_BUILD/bin")" check_json_usage_error
  run -1 --separate-stderr pgcdc-slot --log-format=json $'--a\n"\xff'
  assert_eq "$(jq -r .message <<<"$stderr")" $'unknown option "--a\n"?"'

  # libpq prints this warning itself.
  touch readable-pgpass
  chmod 644 readable-pgpass
  PGCDC_LOG_FORMAT=json PGPASSFILE=readable-pgpass run -2 --separate-stderr pgcdc-slot list
  assert_eq "$(jq -r .level <<<"$stderr" | uniq | xargs)" "warning error"
  assert_contains "$stderr" "group or world access"
  jq -r .time <<<"$stderr" >times.txt
  assert_line_prefix times.txt "$TIMESTAMP\$"
}

@test "logging: with --log-format=json the command of pgcdc-ack is logged as objects too" {
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)"
  pgcdc-snapshot -d "$SRC" -t t >events
  run -0 --separate-stderr pgcdc-ack --log-format=json -- sh -c 'printf "one\ntwo" >&2' <events
  assert_eq "$(jq -r .message <<<"$stderr" | grep -xE 'one|two' | sort -u | xargs)" "one two"
}
