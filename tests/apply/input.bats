#!/usr/bin/env bats
# Input validation in pgcdc-apply: reformatted files, limits, and values that look like SQL. Also
# tests that messages show no password, and that the channel needs its id.

load ../helpers/harness

setup() {
  harness_setup
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY, v text, a int[]);
    INSERT INTO t VALUES (1, 'é😀/', '{1,2}'), (2, E'\"\r\n', NULL)"
}

# Writes the file "events": a snapshot, then changes of every kind.
record_events() {
  pgcdc-slot create s -d "$SRC" -t t 2>/dev/null
  pgcdc-snapshot -d "$SRC" -S s >events
  run_sql "$SRC" "INSERT INTO t VALUES (3, 'ü', '{{3}}'); UPDATE t SET id = 4 WHERE id = 1;
    DELETE FROM t WHERE id = 2"
  pgcdc-stream -d "$SRC" -S s --once --ack=none >>events
}

# The sanitizers reserve far more address space than they use.
run_with_memory_limit() (
  [[ -n ${PGCDC_SANITIZED-} ]] || ulimit -v $((2 * 1024 * 1024))
  "$@"
)

# assert_input_refused 'PART OF THE MESSAGE' [OPTION...] <INPUT
assert_input_refused() {
  run -3 run_with_memory_limit pgcdc-apply -d "$DST" "${@:2}"
  assert_contains "$output" "$1"
  assert_sql "$DST" "SELECT to_regclass('t')" ""
}

# print_modified_row 'JQ FILTER': prints the start, schema and snapshot lines of "events", then
# its first row as changed by the filter, as line 4.
print_modified_row() {
  head -n 3 events
  sed -n 4p events | jq -c "$1"
}

repeat_character() { head -c "$1" /dev/zero | tr '\0' "$2"; }

@test "input: files that common tools have reformatted give the same rows" {
  local tool
  record_events
  for tool in "sed 's/\$/\r/'" "sed '1s/^/\xef\xbb\xbf/'" "sed 's/\$/\n \t\n/; 1s/^/\n/'" \
    "head -c -1" "jq -cS ." "jq -ca ." "sed 's|/|\\\\/|g; s/\"after\"/\"\\\\u0061fter\"/'" \
    "sed 's/,\"/ , \"/g; s/\":/\" : /g; s/^/  /'" "jq -c '.note = {op: 1}'" "cat - events"; do
    echo "$tool"
    eval "$tool" <events | pgcdc-apply -d "$DST"
    assert_same_rows
    run_sql "$DST" "DROP TABLE t; DROP SCHEMA pgcdc CASCADE"
  done
}

@test "input: other forms of JSON get a message that names the cause" {
  record_events
  assert_input_refused "pretty-printed" < <(jq . events)
  assert_input_refused "JSON array" < <(jq -cs . events)
  assert_input_refused "gzip" < <(gzip <events)
  assert_input_refused "carriage return" < <(tr '\n' '\r' <events)
  assert_input_refused "UTF-16" < <(iconv -f UTF-8 -t UTF-16 events)
  assert_input_refused "not UTF-8" < <(sed 's/😀//' events | iconv -f UTF-8 -t LATIN1)
}

@test "input: a line past the limit is refused, also one that never ends" {
  record_events
  assert_input_refused "line 4: longer than" --max-line 64kB < <(print_modified_row '.after.v = "x" * 70000')
  assert_input_refused "line 4: longer than the limit of 8 MB" --max-line 8MB < <(head -n 3 events && printf '{' && tr '\0' x </dev/zero)
  assert_input_refused "line 4: not a JSON object" < <(head -n 3 events && tr '\0' x </dev/zero)
}

@test "input: nesting, columns and tables past their limits are refused" {
  record_events
  assert_input_refused "line 4: invalid JSON at byte 1005: nested more than 1000 deep" \
    < <(head -n 3 events && printf '{"a":%s}\n' "$(repeat_character 1000000 '[')")
  assert_input_refused "more than 1664 columns" < <(print_modified_row '.after += ([range(2000) | {"c\(.)": 1}] | add)')
  assert_input_refused "line 2: table public.t needs a list of at most 1664 columns" \
    < <(jq -c 'if .columns then .columns += [range(2000) | {name: "c\(.)", type: "text"}] else . end' events)
  assert_input_refused "line 1: more than the limit of 100000 tables" < <(head -n 1 events |
    jq -c '.tables = [range(100001) | {schema: "s", table: "t\(.)", oid: (. + 1)}]')
}

@test "input: a huge control line is refused before it fills the memory" {
  record_events
  { yes '{},' || true; } | head -n 10000000 | tr -d '\n' >values
  assert_input_refused "line 2: a control line has more than the limit" \
    < <(head -n 1 events && printf '{"ctl":"checkpoint","lsn":null,"x":[' && cat values && echo '{}]}')
}

@test "input: names and values that look like SQL stay data" {
  local name='x"; DROP TABLE canary; --'
  run_sql "$DST" "CREATE TABLE canary ()"
  run_sql "$SRC" "DROP TABLE t; CREATE SCHEMA \"${name//\"/\"\"}\";
    SET search_path = \"${name//\"/\"\"}\";
    CREATE TYPE \"a'; --\" AS ENUM ('''); DROP TABLE canary; --');
    CREATE TABLE \"\$\$ %s ../t\" (\"\"\") --\" text PRIMARY KEY, \"\$1 :v\" \"a'; --\");
    INSERT INTO \"\$\$ %s ../t\" VALUES (E'\\\\.\n''; DROP TABLE canary; --', NULL)"
  pgcdc-slot create s -d "$SRC" --all-tables
  pgcdc-stream -d "$SRC" -S s --snapshot --once | pgcdc-apply -d "$DST"
  run_sql "$SRC" "SET search_path = \"${name//\"/\"\"}\";
    ALTER TABLE \"\$\$ %s ../t\" ADD \"%n\" text DEFAULT E'\\\\''); DROP TABLE canary; --';
    UPDATE \"\$\$ %s ../t\" SET \"\$1 :v\" = '''); DROP TABLE canary; --'"
  pgcdc-stream -d "$SRC" -S s --snapshot --once | pgcdc-apply -d "$DST"
  assert_same_rows
  assert_sql "$DST" "SELECT to_regclass('canary')" canary
}

@test "input: a type in a schema line is validated before it is used in SQL" {
  local type
  record_events
  run_sql "$DST" "CREATE TABLE canary ()"
  for type in "text); DROP TABLE canary; --" "text DEFAULT pg_sleep(1000)" "text, b int" "text -- "$'\n'", c int"; do
    assert_input_refused type < <(jq -c --arg type "$type" \
      'if .columns then .columns[1] = {name: "v", type: $type} else . end' events)
  done
  assert_sql "$DST" "SELECT to_regclass('canary')" canary
}

@test "input: text that no column can hold is refused, not truncated" {
  record_events
  assert_input_refused "line 4" < <(sed '4s/é/\\u0000/' events)
  assert_input_refused "line 4" < <(sed '4s/é/\\ud83d/' events)
}

@test "input: no password shows in a message, a line or the stored state" {
  local conninfo program
  for conninfo in "$SRC dbname=none password=hunter2" "$SRC password=hunter2 nonsense" \
    "$SRC password=hunter2 hunter2" "postgresql://u:hunter2@/db?host=$PWD" \
    "postgresql://u:hunter2@[bad/db" "postgresql://u:hunter2%zz@/db" "postgres:/u:hunter2@/db" \
    "nosuch://u:hunter2@/db"; do
    for program in "pgcdc-apply" "pgcdc-snapshot" "pgcdc-stream -S s --once" "pgcdc-slot list" pgcdc-lag; do
      # shellcheck disable=SC2086
      run $program -v -d "$conninfo" </dev/null
      ((status > 0))
      assert_lacks "$output" hunter2
    done
  done
  pgcdc-slot create s -v -d "$SRC password=hunter2" -t t 2>stderr.log
  pgcdc-stream -v -d "$SRC password=hunter2" -S s --snapshot --once 2>>stderr.log | tee events |
    pgcdc-apply -v -d "$DST password=hunter2" 2>>stderr.log
  "$PG_BINDIR/pg_dump" -d "$DST" >dump
  assert_fails grep -r hunter2 .
}

@test "input: files that hold rows are private" {
  umask 022
  pgcdc-slot create s -d "$SRC" -t t
  pgcdc-stream -d "$SRC" -S s --snapshot --once -f stream.ndjson
  pgcdc-snapshot -d "$SRC" -f snapshot.ndjson
  assert_eq "$(stat -c %a stream.ndjson snapshot.ndjson | xargs)" "600 600"
}

@test "input: without the channel id, no one acknowledges or stalls a stream" {
  local before
  pgcdc-slot create s -d "$SRC" -t t
  before=$(get_slot_position s)
  mkfifo lines
  bg_start stream 'pgcdc-stream -d "$SRC" -S s | tee sent >lines'
  bg_start sink '{ until [[ -e go ]]; do sleep 0.05; done; pgcdc-apply -d "$DST"; } <lines'
  wait_until grep -q '"ctl":"start"' sent
  export NAME
  NAME=$(head -n 1 sent | jq -r '.channel[:16]')
  run_sql "$SRC" "INSERT INTO t VALUES (3)"
  wait_until grep -q '"op":"c"' sent
  bg_start client '"$PGCDC_BUILD/tools/unauthorized_client" "$NAME"'
  wait_for_stdout client "flooding"
  run_sql "$SRC" "INSERT INTO t VALUES (4)"
  wait_until grep -q '"id":4' sent
  assert_eq "$(get_slot_position s)" "$before"
  touch go
  wait_for_sql "$DST" "SELECT count(*) FROM t" 2
  wait_for_sql "$SRC" "SELECT confirmed_flush_lsn - '0/0' > $before FROM pg_replication_slots" t
}

@test "input: a saved file of version 1 applies whole" {
  pgcdc-apply -d "$DST" -f "$ROOT/tests/samples/events-1.ndjson"
  assert_sql "$DST" "SELECT paid, total, weight, placed AT TIME ZONE 'UTC', tags, doc, raw, mood, length(body)
    FROM orders WHERE id = 2" 'f|1.50|NaN|2024-01-02 03:04:05.678|{a,NULL}|null|\x00ff|calm|2100'
  assert_sql "$DST" "SELECT id, to_json(body) FROM orders WHERE id <> 2" '9007199254740993|"é\"\n"'
  assert_sql "$DST" "SELECT string_agg(log::text, ' ' ORDER BY v) FROM log" "(1,7) (1,7) (3,8)"
  assert_sql "$DST" "TABLE parts" 2
}

@test "input: a change with commit_lsn 0 is applied or refused, never skipped" {
  record_events
  jq -c 'if .op == "c" and .key.id == 3 then .source.commit_lsn = 0 else . end' events >zero
  run -3 pgcdc-apply -d "$DST" -f zero
  assert_contains "$output" "commit_lsn 0"
  jq -c 'select(.op != "r" and .ctl != "snapshot")' zero | tac |
    awk '!/"ctl":"checkpoint"/ || !count++' | tac >changes
  pgcdc-apply -d sqlite:copy.db -f changes
  assert_eq "$(sqlite3 copy.db 'SELECT v FROM t WHERE id = 3')" ü
  assert_eq "$(pgcdc-ack -f changes -- cat | jq -c 'select(.key.id == 3) | .op')" '"c"'
  assert_fails compgen -G 'pgcdc-skipped-*'
  run -1 pgcdc-apply -d "$DST" -f changes --skip 0/0
}
