#!/usr/bin/env bats
# pgcdc-outbox and logical messages from roles without privileges.

load ../helpers/harness
CLUSTERS=src

setup_file() {
  harness_setup_file
  run_sql "$(cluster_get_conninfo src)" "CREATE ROLE guest LOGIN; CREATE ROLE app LOGIN"
}

setup() {
  harness_setup
  create_outbox
}

create_outbox() {
  run_sql "$SRC" "CREATE TABLE outbox (id text PRIMARY KEY, aggregatetype text, aggregateid text, payload text);
    GRANT INSERT ON outbox TO app"
  pgcdc-slot create "$SRC_DB" -d "$SRC" -t outbox 2>/dev/null
}

# emit_message ROLE PREFIX CONTENT_SQL
emit_message() { run_sql "$SRC user=$1" "SELECT FROM pg_logical_emit_message(true, '$2', $3)"; }
# emit_event ROLE ID [PREFIX]
emit_event() {
  emit_message "$1" "${3:-outbox}" "'{\"id\":\"$2\",\"aggregatetype\":\"t\",\"aggregateid\":1,\"payload\":1}'"
}
insert_event() { run_sql "$SRC user=app" "INSERT INTO outbox VALUES ('$1', 't', '1', '1')"; }

# relay [OUTBOX_OPTION...]: writes what a command receives to "delivered", and leaves the slot.
relay() {
  rm -rf state delivered
  pgcdc-stream -d "$SRC" -S "$SRC_DB" --once --ack=none --messages >events.ndjson &&
    pgcdc-outbox "$@" <events.ndjson | pgcdc-ack --state state -- sh -c 'cat >>delivered'
}
get_event_ids() { jq -r --arg topic "${1:-outbox.event.t}" 'select(.topic == $topic).headers.id' delivered | xargs; }

@test "outbox messages: one that any role could have emitted is marked, or refused on request" {
  emit_event guest forged
  insert_event row
  run -0 relay --untrusted=refuse
  assert_contains "$output" "role guest can emit them" "passed on without a topic" "--secret-file"
  assert_eq "$(get_event_ids)" row
  assert_eq "$(jq -r 'select(.untrusted).message.content | @base64d | fromjson.id' delivered)" forged
  relay --untrusted=refuse --dead-letter dead
  assert_eq "$(get_event_ids dead)" forged
  relay
  assert_eq "$(get_event_ids)" "forged row"
  assert_eq "$(jq -r 'select(.untrusted).headers.id' delivered)" forged
}

@test "outbox messages: are events once no role without privileges can emit them" {
  emit_event app message
  run_sql "$SRC" "REVOKE CONNECT ON DATABASE $SRC_DB FROM PUBLIC; GRANT CONNECT ON DATABASE $SRC_DB TO app"
  relay --untrusted=refuse
  assert_eq "$(get_event_ids)" message
  run_sql "$SRC" "GRANT CONNECT ON DATABASE $SRC_DB TO guest"
  mapfile -t revokes < <(run_sql "$SRC" "SELECT format('REVOKE EXECUTE ON FUNCTION %s FROM PUBLIC',
    oid::regprocedure) FROM pg_proc WHERE proname = 'pg_logical_emit_message'")
  for expected in "" message; do
    run_sql "$SRC" "${revokes[0]}"
    revokes=("${revokes[@]:1}")
    relay --untrusted=refuse
    assert_eq "$(get_event_ids)" "$expected"
  done
}

@test "outbox messages: --secret-file routes only those with a secret, and never passes one on" {
  printf '%s\n' 0123456789abcdef-old 0123456789abcdef-new >secrets
  emit_event app old outbox:0123456789abcdef-old
  emit_event guest plain
  emit_event guest guessed outbox:0123456789abcdef
  emit_message app outbox:0123456789abcdef-new "'{}'"
  emit_event app new outbox:0123456789abcdef-new
  for option in --expand-json --dead-letter=dead; do
    relay --secret-file secrets "$option"
    assert_eq "$(get_event_ids)" "old new"
    assert_eq "$(wc -l <delivered)" 5
    assert_lacks "$(<delivered)" 0123456789abcdef
  done
  echo short >secrets
  run -1 pgcdc-outbox --secret-file secrets </dev/null
  assert_contains "$output" "at least 16 characters"
}

@test "outbox messages: no content stops the relay, and warnings are rate-limited" {
  head='{"id":1,"aggregatetype":"t",'
  for content in "''" "'text'" "'[1]'" "'{}'" "'\\x7b22ff223a317d'::bytea" "repeat('[', 5000)" \
    "'{\"id\":1,\"aggregatetype\":\"a\\u0000b\",\"aggregateid\":1,\"payload\":1}'" \
    "'$head\"payload\":1,\"aggregateid\":[' || repeat('1,', 2000) || '1]}'" \
    "'$head\"aggregateid\":1,\"payload\":\"' || repeat('[', 1000) || repeat(']', 1000) || '\"}'"; do
    emit_message guest outbox "$content"
  done
  emit_message guest other "repeat('x', 64 * 1024 * 1024)"
  insert_event row
  run -0 relay --expand-json
  assert_eq "$(jq -r .headers.id delivered)" row
  assert_eq "$(grep -c "is dropped" <<<"$output")" 1
  assert_contains "$output" "not routed: 8" "skipping the untrusted message"
  jq -c 'del(.untrusted)' events.ndjson | pgcdc-outbox --expand-json |
    pgcdc-ack --state other -- sh -c 'cat >>trusted'
  assert_eq "$(jq -sc 'map(.topic) | [length, map(values)]' trusted)" '[10,["outbox.event.t"]]'
}

@test "outbox messages: a prefix that is not UTF-8 does not stop the stream" {
  SRC_DB=raw_bytes
  SRC=$(create_database src "$SRC_DB" "ENCODING SQL_ASCII LOCALE 'C'")
  create_outbox
  run_sql "$SRC user=guest" "SELECT FROM pg_logical_emit_message(true, E'a\\xff', '')"
  relay
  assert_eq "$(jq -r .message.prefix delivered)" 'a\xff'
}
