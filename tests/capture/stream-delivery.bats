#!/usr/bin/env bats
# What pgcdc-stream confirms, with sinks written from pgcdc-events(5), and how it ends.

load ../helpers/harness
load ../helpers/slots
load ../helpers/stream
CLUSTERS=src

setup() {
  harness_setup
  # sink.py [HELLO]: copies its input, and acknowledges each checkpoint unless a file "no-ack" exists.
  cat >sink.py <<'PY'
import contextlib, json, os, socket, sys
connection = None
def send_message(msg, **body):
    with contextlib.suppress(ConnectionError):  # a closed channel is no error
        connection.sendall((json.dumps({"msg": msg, "channel": channel_id, **body}) + "\n").encode())
for text in sys.stdin:
    print(text, end="", flush=True)
    line = json.loads(text)
    if line.get("ctl") == "start" and not connection:
        channel_id, connection = line["channel"], socket.socket(socket.AF_UNIX)
        connection.connect("\0pgcdc-" + channel_id[:16])
        send_message("hello", **json.loads(sys.argv[1] if sys.argv[1:] else "{}"))
    elif line.get("ctl") == "checkpoint" and not os.path.exists("no-ack"):
        send_message("ack", lsn=line["lsn"], n=line["n"])
PY
}

run_sink() { python3 sink.py "$@"; }

# make_table_entry TABLE: prints an entry for the tables of a hello.
make_table_entry() {
  peek_changes | jq -c "select(.ctl == \"start\").tables[] | select(.table == \"$1\") + {copied: true}"
}

list_copied_tables() { jq -r 'select(.phase == "end").table' "$@" | paste -sd ' '; }

@test "stream: --once confirms what the sink acknowledges, also behind a filter" {
  create_shop
  rows 1 3
  assert_eq "$(pgcdc-stream -d "$SRC" -S shop --once | jq -c . | run_sink | extract_from_changes .key.id)" "1 2 3"
  assert_no_output 'run_pgcdc_stream --once | run_sink | extract_from_changes .key.id'
  assert_sql "$SRC" "SELECT active FROM pg_replication_slots" f
}

@test "stream: --once does not hang on a filter when a wrapper keeps the pipe open" {
  create_shop
  rows 1 100
  assert_eq "$(timeout "$DEADLINE" pgcdc-stream -d "$SRC" -S shop --once --sink-timeout=6s |
    jq -c . | run_sink | grep -c '"op"')" 100
  assert_no_output 'peek_changes | extract_from_changes .key.id'
}

@test "stream: --once without its last acknowledgement exits 2 and confirms nothing" {
  create_shop
  rows 1 1
  run -2 --separate-stderr run_pgcdc_stream --once --sink-timeout=200ms
  assert_contains "$stderr" "nothing was confirmed" pgcdc-ack --ack=none
  assert_eq "$(list_event_kinds <<<"$output")" "start c end"
  touch no-ack
  run -2 --separate-stderr bash -o pipefail -c 'pgcdc-stream -d "$SRC" -S shop --once | python3 sink.py'
  assert_contains "$stderr" "a sink is gone"
  assert_eq "$(peek_changes | extract_from_changes .key.id)" 1
}

@test "stream: waits for every one of --sinks, and refuses an extra one" {
  create_shop
  rows 1 1
  run -2 --separate-stderr bash -o pipefail -c \
    'pgcdc-stream -d "$SRC" -S shop --once --sinks=2 --sink-timeout=1s | python3 sink.py'
  assert_eq "$(peek_changes | extract_from_changes .key.id)" 1
  bg_start pipe 'pgcdc-stream -d "$SRC" -S shop --sinks=2 | tee >(mkdir slow; cd slow; touch no-ack; python3 ../sink.py) | python3 sink.py'
  wait_until bash -c "test \$(grep -c '\"op\":\"c\"' '$WORK/jobs/pipe/out') = 2"
  bg_stop pipe
  wait_for_released shop
  assert_eq "$(run_pgcdc_stream --once --sinks=2 | tee >(run_sink >/dev/null) | run_sink | extract_from_changes .key.id)" 1
  assert_no_output 'peek_changes | extract_from_changes .key.id'
  bg_start pipe 'pgcdc-stream -d "$SRC" -S shop | tee >(python3 sink.py) | python3 sink.py'
  bg_wait pipe
  assert_contains "$stderr" "2 sinks answered" --sinks=2
}

@test "stream: a sink that is ahead of the source is refused" {
  create_shop
  local before
  before=$(get_slot_position shop)
  rows 1 1
  run -3 --separate-stderr bash -o pipefail -c \
    'pgcdc-stream -d "$SRC" -S shop --once | python3 sink.py "{\"lsn\": 1000000000000}"'
  assert_contains "$stderr" "has diverged"
  assert_eq "$(get_slot_position shop)" "$before"
}

@test "stream: idle tables do not pin WAL, and a stalled sink is reported with the retained WAL" {
  create_shop
  bg_start pipe 'pgcdc-stream -d "$SRC" -S shop --heartbeat=100ms --warn-after=500ms | python3 sink.py'
  wait_for_stdout pipe checkpoint
  run_sql "$(cluster_get_conninfo src)" "CREATE TEMPORARY TABLE elsewhere (id int)"
  wait_until slot_has_passed "$(get_wal_position)"
  touch no-ack
  wait_until grep -qE 'not acknowledged.*"shop" is holding [0-9.]+ .?B' "$WORK/jobs/pipe/err"
  rm no-ack
  wait_for_stderr pipe "acknowledging again"
  bg_signal pipe TERM pgcdc-stream
  bg_wait pipe
  assert_eq "$statuses" "0 0"
  assert_eq "$(tail -n 1 <<<"$output")" '{"ctl":"end"}'
}

@test "stream: ends when its reader is gone, even if the tables are idle" {
  create_shop
  bg_start pipe 'pgcdc-stream -d "$SRC" -S shop --heartbeat=1h | grep -m 1 checkpoint'
  bg_wait pipe
  assert_eq "$statuses" "2 0"
  assert_contains "$stderr" "is gone" "nothing is confirmed"
}

@test "stream: a signal ends unfinished finite work by that signal" {
  create_shop
  bg_start stream 'pgcdc-stream -d "$SRC" -S shop --ack=none -E FF/0'
  wait_for_stdout stream checkpoint
  bg_stop stream
  assert_status 143
  assert_lacks "$output" '"ctl":"end"'
}

@test "stream: a busy slot and a server that is down are retryable errors" {
  create_shop
  start_slot_reader shop
  run -2 --separate-stderr peek_changes
  assert_contains "$stderr" "is active"
  run -2 pgcdc-stream -d "$SRC port=1" -S shop
}

@test "stream: survives the server's timeout while its pipe is blocked, and a restart after that" {
  create_shop
  run_sql "$SRC" "INSERT INTO t SELECT n, repeat('v', 500) FROM generate_series(1, 20000) n"
  bg_start pipe 'pgcdc-stream -d "$SRC options=-cwal_sender_timeout=3s" -S shop |
    { until [[ -e resume ]]; do sleep 0.1; done; python3 sink.py; }'
  wait_for_sql "$SRC" "SELECT reply_time - backend_start > '4 s' FROM pg_stat_replication" t
  assert_lacks "$(bg_get_stderr pipe)" reconnecting
  cluster_restart src
  rows 0 0
  touch resume
  wait_until slot_has_passed "$(get_wal_position)"
  bg_stop pipe
  # Each start voids what has no checkpoint yet.
  assert_eq "$(jq -n 'reduce inputs as $l ([0, 0]; if $l.op then .[1] += 1 elif $l.ctl == "start" then .[1] = 0
    elif $l.ctl == "checkpoint" then [add, 0] else . end) | .[0]' <<<"$output")" 20001
}

@test "stream: --snapshot copies what the sink lacks" {
  create_shop "CREATE TABLE u (id int PRIMARY KEY); INSERT INTO t VALUES (1)"
  local t u
  t=$(make_table_entry t) u=$(make_table_entry u)
  list_missing_tables() { run_pgcdc_stream --once "$1" | run_sink "$(jq -nc "{tables: [$2]}")" | list_copied_tables; }
  assert_eq "$(list_missing_tables --snapshot "")" "t u"
  assert_eq "$(list_missing_tables --snapshot "$t")" u
  assert_eq "$(list_missing_tables --snapshot "$t + {stale: true}, $u")" t
  assert_eq "$(list_missing_tables --snapshot "$t, $u + {membership: 1}")" u
  assert_eq "$(list_missing_tables --snapshot=always "$t")" "t u"
  wait_for_slot_names shop
}

@test "stream: --snapshot names the fix when a filter buffers its first line" {
  create_shop
  run -2 --separate-stderr bash -o pipefail -c \
    'pgcdc-stream -d "$SRC" -S shop --snapshot --sink-timeout=300ms | jq -c . | cat'
  assert_contains "$stderr" "jq --unbuffered"
}

@test "stream: a lost slot is a permanent error, unless --snapshot=when-needed" {
  create_shop
  local hello
  hello="{\"lsn\": $(get_slot_position shop), \"tables\": [$(make_table_entry t)]}"
  assert_no_output 'run_pgcdc_stream --snapshot=when-needed --once | run_sink "$hello" | list_copied_tables'
  invalidate_slot shop
  run -3 --separate-stderr run_pgcdc_stream --snapshot --once
  assert_contains "$stderr" "is lost" --snapshot=when-needed
  assert_eq "$(run_pgcdc_stream --snapshot=when-needed --once | run_sink "$hello" | list_copied_tables)" t
  assert_sql "$SRC" "SELECT slot_name, wal_status FROM pg_replication_slots" "shop|reserved"
}
