#!/usr/bin/env bats
# Which roles can request, cancel and answer backfills and repairs.

load ../helpers/harness
load ../helpers/requests

setup_file() {
  harness_setup_file
  run_sql "$(cluster_get_conninfo src)" "CREATE ROLE guest LOGIN; CREATE ROLE reader LOGIN REPLICATION;
    CREATE ROLE rds_replication; CREATE ROLE managed LOGIN IN ROLE rds_replication"
}

setup() {
  harness_setup
  run_sql "$SRC" "ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC;
    CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')"
  pgcdc-slot create shop -d "$SRC" -t t 2>/dev/null
}

START='{"slot":"shop","id":"x","action":"start","tables":[{"schema":"public","table":"t"}]}'
CANCEL='{"slot":"shop","id":"x","action":"cancel"}'
PROOF_COUNT="SELECT count(*) FROM pg_largeobject_metadata"

# sync_target [APPLY_OPTION...]: saves the stream in events.ndjson.
sync_target() {
  pgcdc-stream -d "$SRC" -S shop --once | tee events.ndjson | pgcdc-apply -d "$DST" "$@"
}
get_read_count() { jq -s 'map(select(.op == "r")) | length' events.ndjson; }
request_as() { pgcdc-snapshot -d "$SRC user=$1" -S shop "${@:2}"; }

@test "requests: a slot reader's request waits for the stream, which then deletes its proof" {
  for role in reader managed; do
    request_as "$role" --incremental
    "$PG_BINDIR/pg_dump" -d "$SRC user=guest" -f dump.sql
    pgcdc-stream -d "$SRC" -S shop --once --ack=none >/dev/null
    assert_sql "$SRC" "$PROOF_COUNT" 1
    sync_target
    assert_eq "$(get_read_count)" 2
    assert_sql "$SRC" "$PROOF_COUNT" 0
  done
  assert_same_rows
}

@test "requests: another role is refused, and its messages are ignored with one warning" {
  for mode in --incremental --cancel; do
    run -3 request_as guest "$mode"
    assert_contains "$output" "role guest may not read replication slots"
  done
  emit_request "$SRC user=guest" "$START"
  run_sql "$SRC user=guest" "SELECT count(pg_logical_emit_message(true, 'pgcdc.backfill', '$START'))
    FROM generate_series(1, 1000)"
  run -0 --separate-stderr sync_target
  assert_eq "$(get_read_count)" 0
  assert_eq "$(grep -c "ignoring the backfill request" <<<"$stderr")" 1
}

@test "requests: another role cannot cancel, replay a request or take over its proof" {
  request_as reader --incremental
  proof_oid=$(run_sql "$SRC" "SELECT oid FROM pg_largeobject_metadata")
  content=$(run_sql "$SRC" "SELECT substring(encode(data, 'escape') FROM '\{\"slot.*')
    FROM pg_logical_slot_peek_binary_changes('shop', NULL, NULL, 'proto_version', '1',
      'publication_names', 'shop', 'messages', 'true') WHERE position('{\"slot' IN data) > 0")
  # A GRANT without effect still writes the proof's catalog row in the caller's transaction.
  run_sql "$SRC user=guest" "GRANT SELECT ON LARGE OBJECT $proof_oid TO guest;
    SELECT pg_logical_emit_message(true, 'pgcdc.backfill', '$CANCEL')"
  run -1 run_sql "$SRC user=guest" "COMMENT ON LARGE OBJECT $proof_oid IS 'x'"
  sync_target
  assert_eq "$(get_read_count)" 2
  assert_contains "$content" '"action":"start"'
  emit_request "$SRC user=guest" "$content"
  sync_target
  assert_eq "$(get_read_count)" 0
}

@test "requests: a requester ignores other roles' answers, and deletes its own proof" {
  bg_start request 'pgcdc-snapshot -d "$SRC" -S shop --incremental --wait'
  wait_for_sql "$SRC" "$PROOF_COUNT" 1
  assert_sql "$SRC user=guest" "SELECT count(*) FROM pg_stat_activity WHERE query ~ 'pgcdc_backfill_[0-9a-f]'" 0
  run_sql "$SRC user=guest" "NOTIFY pgcdc_backfill, '{\"state\":\"failed\"}'"
  bg_start pipe 'pgcdc-stream -d "$SRC user=reader" -S shop | pgcdc-apply -d "$DST"'
  bg_wait request
  assert_status 0
  assert_same_rows
  assert_sql "$SRC" "$PROOF_COUNT" 0
}

@test "requests: signals count from a role that was granted INSERT, but not through PUBLIC" {
  run_sql "$SRC" "CREATE TABLE signals (id serial PRIMARY KEY, type text, data text);
    GRANT INSERT ON signals TO PUBLIC"
  pgcdc-slot add shop -d "$SRC" -t signals
  signal_and_read() {
    run_sql "$SRC user=guest" "INSERT INTO signals VALUES ($1, 'execute-snapshot', '{\"data-collections\": [\"public.t\"]}')"
    pgcdc-stream -d "$SRC" -S shop -t t --signal-table signals --once --ack=write >events.ndjson
  }
  run -0 signal_and_read 1
  assert_contains "$output" "ignoring signals while PUBLIC has the INSERT privilege"
  assert_eq "$(get_read_count)" 0
  run_sql "$SRC" "REVOKE INSERT ON signals FROM PUBLIC; GRANT INSERT ON signals TO guest"
  signal_and_read 2
  assert_eq "$(get_read_count)" 2
}

@test "requests: a repair deletes no other feed's row from a --merge table" {
  run_sql "$DST" "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (100, 'other')"
  for members in '"keys":[["1"],["2"],["100"]]' '"replace":true'; do
    run_sql "$DST" "DELETE FROM t WHERE id = 1"
    emit_request "$SRC" "${START%\}\]\}},$members}]}"
    sync_target --merge
    assert_sql "$DST" "SELECT string_agg(id::text, ' ' ORDER BY id) FROM t" "1 2 100"
  done
  run_sql "$SRC" "DELETE FROM t WHERE id = 2"
  sync_target --merge
  assert_sql "$DST" "SELECT string_agg(id::text, ' ' ORDER BY id) FROM t" "1 100"
}

@test "requests: a repair passes through the pipeline's filter" {
  run_sql "$SRC" "CREATE TABLE log (v text); ALTER TABLE log REPLICA IDENTITY FULL;
    INSERT INTO log VALUES ('secret'); UPDATE t SET v = 'secret'"
  pgcdc-slot add shop -d "$SRC" -t log
  bg_start pipe 'pgcdc-stream -d "$SRC" -S shop --snapshot |
    pgcdc-filter --mask t.v --mask log.v | pgcdc-apply -d "$DST"'
  rows="SELECT count(*), count(*) FILTER (WHERE v = 'secret') FROM (SELECT v FROM t UNION ALL TABLE log) r"
  wait_for_sql "$DST" "$rows" "3|0"
  run_sql "$DST" "DELETE FROM t; DELETE FROM log"
  run -3 pgcdc-verify -d "$SRC" -S shop --target "$DST" --repair
  assert_contains "$output" "still differs" filter
  assert_sql "$DST" "$rows" "3|0"
}
