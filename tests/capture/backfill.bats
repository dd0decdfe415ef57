#!/usr/bin/env bats
# Incremental backfills, between the live changes of a pipeline.

load ../helpers/harness
load ../helpers/requests
load ../helpers/slots

PIPELINE_COMMAND='pgcdc-stream -d "$SRC" -S shop | tee -a events.ndjson | pgcdc-apply -d "$DST"'

request_backfill() { pgcdc-snapshot -d "$SRC" -S shop --incremental "$@"; }
get_read_count() { grep -c '^{"op":"r"' events.ndjson; }
wait_for_rows() { wait_for_sql "$DST" "SELECT count(*) >= $1 FROM t" t; }

# create_toast_table N: creates a table whose column "body" is stored out of line, so that updates lack it.
create_toast_table() {
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY, n int, body text)" \
    "ALTER TABLE t ALTER body SET STORAGE EXTERNAL" \
    "INSERT INTO t SELECT g, 0, repeat(md5(g::text), 70) FROM generate_series(1, $1) g"
}

# Starts a pipeline whose target lacks the existing rows.
start_pipeline() {
  pgcdc-slot create shop -d "$SRC" --all-tables
  bg_start pipe "${1:-$PIPELINE_COMMAND}"
  wait_for_streaming shop
}

# stall_commit 'STATEMENTS': commits them so that they are streamed, but invisible until release_commit.
stall_commit() {
  echo "SET synchronous_commit = on; BEGIN; $1; COMMIT" >stall.sql
  bg_start stall 'psql -Xq -d "$SRC" -f stall.sql'
  wait_for_sql "$SRC" "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'" 1
}

release_commit() {
  run_sql "$SRC" "SELECT FROM pg_stat_activity, pg_cancel_backend(pid) WHERE wait_event = 'SyncRep'"
  bg_wait stall
}

@test "backfill: copies tables with any ordered key, partitions, and an empty table" {
  run_sql "$SRC" "CREATE TYPE mood AS ENUM ('sad', 'happy'); CREATE EXTENSION citext" \
    "CREATE TABLE pair (m mood, name citext, v int, PRIMARY KEY (m, name))" \
    "INSERT INTO pair SELECT m, n, 1 FROM unnest(enum_range(NULL::mood)) m,
       unnest('{a,B,c,D,it''s,é,Z}'::text[]) n" \
    "CREATE TABLE odd (\"case\" inet, at timestamptz, f float8, b bytea, u uuid,
       PRIMARY KEY (u, f, at, b, \"case\"))" \
    "INSERT INTO odd SELECT '10.0.0.1'::inet + g, '2020-01-01'::timestamptz + g / 4 * '1 us'::interval,
       g / 8 / 3.0, int4send(g / 2), md5((g / 16)::text)::uuid FROM generate_series(1, 20) g" \
    "CREATE TABLE parts (id bigint PRIMARY KEY) PARTITION BY HASH (id)" \
    "CREATE TABLE part0 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 0)" \
    "CREATE TABLE part1 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 1)" \
    "INSERT INTO parts SELECT 9007199254740990 + g FROM generate_series(1, 9) g" \
    "CREATE TABLE empty (id int PRIMARY KEY)"
  run_sql "$DST" "CREATE EXTENSION citext"
  start_pipeline
  run -0 request_backfill --wait --chunk-size 3
  assert_eq "$output" ""
  assert_same_rows
  assert_eq "$(get_read_count)" 43
  # A sink skips the rows that it has already applied.
  run_sql "$DST" "DELETE FROM parts"
  bg_signal pipe TERM pgcdc-stream
  bg_wait pipe
  pgcdc-apply -d "$DST" <events.ndjson
  assert_sql "$DST" "SELECT count(*) FROM parts" 0
}

@test "backfill: merges stalled commits into rows that are not copied yet" {
  create_toast_table 200
  run_sql "$SRC" "ALTER DATABASE $SRC_DB SET synchronous_commit = local"
  start_pipeline
  set_setting synchronous_standby_names nobody
  bg_start request 'pgcdc-snapshot -d "$SRC" -S shop --incremental --wait --chunk-size 5 --rate-limit 150'
  wait_for_rows 5
  # The stream waits for the first transaction on a table to be visible, so that one must not stall.
  run_sql "$SRC" "UPDATE t SET n = 0 WHERE id = 1"
  stall_commit "UPDATE t SET n = 1 WHERE id > 190; DELETE FROM t WHERE id = 199;
    UPDATE t SET id = -id WHERE id = 198"
  wait_for_sql "$DST" "SELECT n FROM t WHERE id = 200" 1
  release_commit
  bg_wait request
  assert_status 0
  assert_same_rows

  # This commit is streamed before the request.
  stall_commit "UPDATE t SET n = 2, body = 'short' WHERE id = 1"
  wait_for_sql "$DST" "SELECT n FROM t WHERE id = 1" 2
  bg_start request 'pgcdc-snapshot -d "$SRC" -S shop --incremental --wait'
  wait_for_sql "$SRC" "SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'WITH held%'" 1
  release_commit
  bg_wait request
  assert_status 0
  assert_same_rows
}

@test "backfill: resumes at its cursor after kill -9, under updates, key changes and deletes" {
  create_toast_table 1000
  start_pipeline
  cat >churn.sql <<'END'
\set a random(1, 1000)
\set b random(1, 1000)
UPDATE t SET n = n + 1 WHERE id = :a;
UPDATE t SET id = -id WHERE abs(id) = :b;
DELETE FROM t WHERE id = :a AND :b < 100;
END
  bg_start request 'pgcdc-snapshot -d "$SRC" -S shop --incremental --wait --chunk-size 20 --rate-limit 600'
  wait_for_rows 1
  bg_start load 'pgbench -n -R 100 -T 600 -f churn.sql "$SRC"'
  wait_for_rows 400
  bg_kill pipe
  : >events.ndjson
  wait_for_released shop
  bg_start pipe "$PIPELINE_COMMAND"
  bg_wait request
  assert_status 0
  bg_kill load
  wait_for_same_rows
  (($(get_read_count) < 900))
}

@test "backfill: follows a truncate and a migration" {
  create_toast_table 300
  start_pipeline
  bg_start request 'pgcdc-snapshot -d "$SRC" -S shop --incremental --wait --chunk-size 5 --rate-limit 200'
  wait_for_rows 10
  run_sql "$SRC" "ALTER TABLE t RENAME id TO key; ALTER TABLE t ADD extra int DEFAULT 7"
  wait_for_sql "$DST" "SELECT count(*) > 0 FROM t WHERE key > 30 AND extra = 7" t
  run_sql "$SRC" "TRUNCATE t; INSERT INTO t VALUES (1), (1000)"
  bg_wait request
  assert_status 0
  assert_same_rows
}

@test "backfill: respects column lists, row filters and privileges" {
  require_version 15 "a row filter"
  create_toast_table 4
  run_sql "$SRC" "CREATE PUBLICATION shop FOR TABLE t (id, n) WHERE (id > 2)" \
    "CREATE ROLE narrow LOGIN REPLICATION"
  pgcdc-slot create shop -d "$SRC" --publication shop
  bg_start pipe 'pgcdc-stream -d "$SRC user=narrow" -S shop | pgcdc-apply -d "$DST"'
  run -3 request_backfill --wait
  assert_contains "$output" "public.t: permission denied"
  run_sql "$SRC" "GRANT SELECT (id, n) ON t TO narrow"
  request_backfill --wait
  assert_sql "$DST" "SELECT string_agg(t::text, ' ' ORDER BY id) FROM t" "(3,0) (4,0)"
}

@test "backfill: can be cancelled, and rejects a table without a key" {
  create_toast_table 100
  run_sql "$SRC" "CREATE TABLE log (v int); ALTER TABLE log REPLICA IDENTITY FULL"
  start_pipeline
  run -3 request_backfill -t log
  assert_contains "$output" "no primary key" "pgcdc-snapshot -S shop -t public.log in place of"
  assert_lacks "$output" "| pgcdc-apply"

  bg_start request 'pgcdc-snapshot -d "$SRC" -S shop -t t --incremental --wait --rate-limit 1'
  wait_for_rows 1
  pgcdc-snapshot -d "$SRC" -S shop -t t --cancel
  bg_wait request
  assert_status 3
  assert_contains "$stderr" cancelled
  assert_sql "$DST" "SELECT count(*) < 100 FROM t" t
}

@test "backfill: a request is data, and a bad one does not stop the stream" {
  create_toast_table 3
  start_pipeline
  run_sql "$SRC" "CREATE SCHEMA pgcdc; CREATE TABLE pgcdc.hidden AS SELECT 1 AS id"
  emit_start_request() { emit_request "$SRC" "{\"slot\":\"shop\",\"id\":\"$1\",\"action\":\"start\",\"tables\":[$2]}"; }
  emit_start_request 1 '{"schema":"pgcdc","table":"hidden"}, 5, {}'
  emit_start_request 2 "{\"schema\":\"public\",\"table\":\"t\",\"keys\":[[\"1') OR (true\"]]}"
  emit_start_request 3 '{"schema":"public","table":"t","keys":[[1, 2], null]}'
  emit_start_request 4 'not JSON'
  emit_start_request 6 "{\"schema\":\"s\",\"table\":\"$(printf 'é%.0s' {1..5000})\"}"
  emit_start_request 5 '{"schema":"public","table":"t","keys":[["2"], ["7"]]}'
  wait_for_rows 1
  assert_eq "$(jq -c 'select(.op) | [.op, .key.id]' events.ndjson | xargs)" "[d,7] [r,2]"
  assert_contains "$(bg_get_stderr pipe)" "not among the stream's tables" "invalid input syntax" \
    "does not fit"
}

@test "backfill: --snapshot=incremental makes the first copy, of keyless tables too" {
  create_toast_table 300
  run_sql "$SRC" "CREATE TABLE log (v int); ALTER TABLE log REPLICA IDENTITY FULL" \
    "INSERT INTO log VALUES (1), (1); CREATE TABLE empty (id int PRIMARY KEY)"
  pgcdc-slot create shop -d "$SRC" --all-tables
  sync_target() {
    pgcdc-stream -d "$SRC" -S shop --snapshot=incremental --chunk-size 100 --once |
      tee events.ndjson | pgcdc-apply -d "$DST"
  }
  sync_target
  assert_same_rows
  assert_eq "$(jq -r 'select(.phase == "end" and (.merge | not)).table' events.ndjson)" log
  sync_target
  assert_eq "$(get_read_count)" 0
}

@test "backfill: executes Debezium's signals, but rejects SQL in them" {
  create_toast_table 50
  run_sql "$SRC" "CREATE TABLE signals (id varchar(42) PRIMARY KEY, type varchar(32), data varchar)"
  start_pipeline 'pgcdc-stream -d "$SRC" -S shop -t t --signal-table public.signals --rate-limit 1 |
    tee events.ndjson | pgcdc-apply -d "$DST"'
  insert_signal() { run_sql "$SRC" "INSERT INTO signals VALUES ('$1', '$2-snapshot', '$3')"; }
  insert_signal 1 execute '{"data-collections": ["public.t"],
    "additional-conditions": [{"data-collection": "public.t", "filter": "id = 1"}]}'
  wait_for_stderr pipe "may not carry SQL"
  insert_signal 2 execute '{"data-collections": ["public\\.[tu]"], "type": "incremental"}'
  wait_for_rows 1
  insert_signal 3 stop '{"data-collections": ["\"public\".\"t\""]}'
  wait_for_stderr pipe "cancelled the backfill of table public.t"
  assert_lacks "$(<events.ndjson)" '"table":"signals"'
}

@test "backfill: an invalid value fails the request, and the stream continues" {
  SRC=$(create_database src raw_bytes "ENCODING SQL_ASCII")
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY, v text)" \
    "INSERT INTO t VALUES (1, 'a'), (2, convert_from('\\xe9', 'SQL_ASCII'))"
  start_pipeline
  run -3 request_backfill --wait
  assert_contains "$output" "the backfill failed"
  assert_contains "$(bg_get_stderr pipe)" 'column "v", key {"id":2}'
  run_sql "$SRC" "INSERT INTO t VALUES (3, 'c')"
  wait_for_sql "$DST" "SELECT v FROM t WHERE id = 3" c
}
