#!/usr/bin/env bats
# pgcdc-outbox.

load ../helpers/harness
CLUSTERS=src

setup() {
  harness_setup
  run_sql "$SRC" "CREATE TABLE outbox (id int PRIMARY KEY, aggregatetype text, aggregateid text,
    type text, payload jsonb) PARTITION BY RANGE (id);
    CREATE TABLE outbox_1 PARTITION OF outbox FOR VALUES FROM (0) TO (100);
    CREATE TABLE outbox_2 PARTITION OF outbox FOR VALUES FROM (100) TO (200)"
}

slot() { pgcdc-slot create s -d "$SRC" --all-tables 2>/dev/null; }
peek_changes() { pgcdc-stream -d "$SRC" -S s --once --ack=none --messages "$@"; }
events() { jq -c 'select(.op) | [.topic, .key, .headers, .payload]'; }
emit() { run_sql "$SRC" "INSERT INTO outbox VALUES ($1, ${2:-\$\$Order\$\$}, 'k$1', 'Made', '{\"n\": $1}')"; }
message() { run_sql "$SRC" "SELECT pg_logical_emit_message($1, '$2', E'$3')" >/dev/null; }

# deliver STREAM_OPTION...: appends the events to the file "delivered".
deliver() {
  pgcdc-stream -d "$SRC" -S s --once "$@" | pgcdc-outbox |
    pgcdc-ack --state state -- sh -c 'cat >>delivered'
}
delivered_ids() { jq -r .headers.id delivered | xargs; }

@test "outbox: routes rows as Debezium does, and drops deletes, updates and truncates" {
  slot
  emit 1
  run_sql "$SRC" "INSERT INTO outbox VALUES (101, 'a-b', NULL, NULL, NULL); DELETE FROM outbox WHERE id = 101" \
    "UPDATE outbox SET type = 'x'" "UPDATE outbox SET id = 2" "TRUNCATE outbox"
  peek_changes --transactions >sent
  run -0 --separate-stderr pgcdc-outbox <sent
  assert_eq "$(events <<<"$output")" '["outbox.event.Order","k1",{"id":"1"},"{\"n\": 1}"]
["outbox.event.a-b",null,{"id":"101"},null]'
  assert_contains "$stderr" "update of the outbox row with id 1" "with id 2"
  assert_eq "$(jq -c 'select(.op) | .source | del(.schema, .table)' <<<"$output")" \
    "$(jq -c 'select(.op == "c" and .moved_from == null) | .source | del(.schema, .table, .partition)' sent)"
  assert_eq "$(jq -j 'select(.ctl == "commit") | .changes' <<<"$output")" 11000
  run -3 pgcdc-outbox --on-update=stop <sent
}

@test "outbox: options choose the table, the columns, the topic and the headers" {
  run_sql "$SRC" 'CREATE TABLE jobs (n int PRIMARY KEY, "Queue" text, who int, args text)'
  slot
  emit 1
  run_sql "$SRC" "INSERT INTO jobs VALUES (7, 'mail', 42, E'[1,\n1e400]'), (8, 'mail', 43, '{oops')"
  peek_changes | pgcdc-outbox -t jobs --topic 'q.{Queue}.{who}' --id-column n --key-column who \
    --payload-column args --header Queue --header who:user --expand-json >seen
  grep -q '"table":"outbox".*"after"' seen
  grep -qF '"topic":"q.mail.42","key":42,"headers":{"id":"7","Queue":"mail","user":"42"},"payload":[1, 1e400]}' seen
  grep -qF '"payload":"{oops"}' seen
}

@test "outbox: routes transactional messages of its prefix only" {
  local event='{"id":"m1",\n"aggregatetype":"Order","aggregateid":"k","payload":{"n":\n1}}'
  slot
  message true outbox "$event"
  message false outbox "$event"
  message true other "not json"
  peek_changes >sent
  run -0 --separate-stderr pgcdc-outbox <sent
  assert_eq "$(events <<<"$output")" '["outbox.event.Order","k",{"id":"m1"},"{\"n\": 1}"]
[null,null,null,null]'
  assert_contains "$stderr" "not transactional"
  run -0 pgcdc-outbox --prefix other <sent
  assert_contains "$output" "passed on without a topic" "not a JSON object"
}

@test "outbox: a row that cannot be routed stops the pipe with its id, and stays in the slot" {
  slot
  emit 1
  emit 77 NULL
  emit 78 "'a b'"
  emit 2
  run -3 deliver
  assert_contains "$output" 'cannot route the row with id 77: its "aggregatetype" is null'
  peek_changes | pgcdc-outbox --dead-letter dead | jq -c 'select(.topic == "dead")' >letters
  assert_eq "$(jq -r '.payload | fromjson | .after.id' letters | xargs)" "77 78"
  assert_contains "$(jq -r .headers.error letters)" 'topic "outbox.event.a b" is not'
  run -3 pgcdc-outbox --payload-column body < <(pgcdc-snapshot -d "$SRC")
  assert_contains "$output" 'id 1: it has no "body"'
}

@test "outbox: with --snapshot each event comes once, also after a migration" {
  emit 1
  slot
  emit 2
  emit 3
  run_sql "$SRC" "DELETE FROM outbox WHERE id = 3"
  deliver --snapshot
  assert_eq "$(delivered_ids)" "1 2 3"
  run_sql "$SRC" "ALTER TABLE outbox ADD trace uuid DEFAULT gen_random_uuid()"
  emit 104
  deliver --snapshot
  deliver --snapshot
  assert_eq "$(delivered_ids)" "1 2 3 104"
}

@test "outbox: refuses misuse before it reads" {
  for topic in "" "a b" "a{" "a{}" "a}"; do
    run -1 pgcdc-outbox --topic "$topic"
    assert_contains "$output" "invalid --topic"
  done
  run -1 pgcdc-outbox --header type:id
  run -1 pgcdc-outbox --dead-letter ..
  slot
  run -1 pgcdc-outbox -t outbx < <(peek_changes)
  assert_contains "$output" outbx
}
