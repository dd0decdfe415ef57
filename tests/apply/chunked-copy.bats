# Copies that reach a PostgreSQL target in chunks, beside the stream.

load ../helpers/harness
load ../helpers/chunked_copy

export SINK='pgcdc-apply -d "$DST"'

assert_no_staging_table() {
  assert_sql "$DST" "SELECT count(*) FROM pg_class WHERE relname LIKE 'staging%'" 0
}

# Holds the lock of a row that the resync must update, so that its merge cannot end.
lock_differing_row() {
  bg_start locker 'psql "$DST application_name=locker" -c "BEGIN; SELECT FROM big WHERE id = 6000 FOR UPDATE; SELECT pg_sleep(600)"'
  wait_for_sql "$DST" "SELECT wait_event FROM pg_stat_activity WHERE application_name = 'locker'" PgSleep
}

release_row_lock() {
  run_sql "$DST" "SELECT FROM pg_stat_activity, pg_terminate_backend(pid) WHERE application_name = 'locker'"
}

wait_for_blocked_merge() {
  wait_for_sql "$DST" "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE 'WITH d0%'" 1
}

# The stream and the old rows are there during the merge. It survives kill -9, and later changes follow it.
check_background_merge() {
  local old_rows summary="SELECT count(*), sum(n) FROM big"
  sync_sink
  old_rows=$(run_sql "$DST" "$summary")
  lock_differing_row
  rewrite_big_table
  wait_for_released shop
  bg_start pipe "$STREAM | $SINK"
  wait_for_blocked_merge
  run_sql "$SRC" "UPDATE big SET n = 0 WHERE id = 70" "INSERT INTO t VALUES (1, 'a')"
  wait_for_sql "$DST" "SELECT count(*) FROM t" 1
  bg_kill pipe
  wait_for_sql "$DST" "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgcdc-apply'" 0
  wait_for_released shop
  bg_start pipe "$STREAM | $SINK"
  wait_for_blocked_merge
  run_sql "$SRC" "DELETE FROM big WHERE id = 77; UPDATE big SET id = -80 WHERE id = 80" \
    "INSERT INTO big VALUES (0, 0, E'a\\\\\"')" "INSERT INTO t VALUES (2, 'b')"
  wait_for_sql "$DST" "SELECT count(*) FROM t" 2
  assert_sql "$DST" "$summary" "$old_rows"
  release_row_lock
  wait_until assert_no_staging_table
  assert_same_rows
  bg_stop pipe
  assert_status 0
  assert_lacks "$stderr" public.big
}

@test "chunked copy: keeps the old rows until it is complete, and writes only those that differ" {
  local old_xmin
  create_big_table
  sync_sink
  old_xmin=$(run_sql "$DST" "SELECT DISTINCT xmin::text FROM big")
  rewrite_big_table
  run_until_last_chunk
  assert_sql "$DST" "SELECT count(*), min(n) FROM big" "6000|1"
  sync_sink
  assert_same_rows
  assert_sql "$DST" "SELECT count(*) FROM big WHERE xmin::text <> '$old_xmin'" 595
  assert_no_staging_table
}

@test "chunked copy: merges a keyed table beside the stream" {
  create_big_table
  check_background_merge
}

@test "chunked copy: merges a keyless table beside the stream" {
  create_keyless_big_table
  check_background_merge
}

@test "chunked copy: a merge gives way to a statement that waits for its lock" {
  create_big_table
  sync_sink
  lock_differing_row
  rewrite_big_table
  wait_for_released shop
  bg_start pipe "$STREAM | $SINK"
  wait_for_blocked_merge
  run_sql "$DST" "SET lock_timeout = '30s'; BEGIN; LOCK big IN SHARE MODE; COMMIT"
  release_row_lock
  wait_until has_same_rows
  assert_contains "$(bg_get_stderr pipe)" "blocked another session"
}

@test "chunked copy: a truncate during the merge leads to a new copy" {
  create_big_table
  sync_sink
  lock_differing_row
  rewrite_big_table
  wait_for_released shop
  bg_start pipe "$STREAM | $SINK"
  wait_for_blocked_merge
  run_sql "$SRC" "TRUNCATE big; INSERT INTO big VALUES (6000, 6000, repeat('x', 200))"
  wait_until has_same_rows
  release_row_lock
  wait_until assert_no_staging_table
}

@test "chunked copy: adds a new key that the old rows would violate" {
  create_keyless_big_table
  sync_sink
  run_sql "$SRC" "ALTER TABLE big ADD serial_id serial PRIMARY KEY"
  run_until_last_chunk
  assert_sql "$DST" "SELECT count(*), count(serial_id) FROM big" "6857|0"
  sync_sink
  assert_same_rows
  assert_sql "$DST" "SELECT conname, relreplident FROM pg_constraint JOIN pg_class c ON c.oid = conrelid
    WHERE relname = 'big' AND contype = 'p'" "big_pkey|d"
}

@test "chunked copy: a first copy gets its key at the end, also if rows were repeated" {
  create_big_table "PRIMARY KEY" "INSERT INTO big SELECT -g, g, repeat('x', 1900) FROM generate_series(1, 9000) g"
  run_until_last_chunk
  assert_sql "$DST" "SELECT count(*) > 0, (SELECT count(*) FROM pg_index WHERE indrelid = 'big'::regclass) FROM big" "t|0"
  run_sql "$DST" "INSERT INTO big SELECT * FROM big LIMIT 10"
  sync_sink
  assert_same_rows
  assert_sql "$DST" "SELECT conname FROM pg_constraint WHERE conrelid = 'big'::regclass AND contype = 'p'" big_pkey
}

@test "chunked copy: starts again if its staging table was dropped" {
  create_big_table
  sync_sink
  rewrite_big_table
  run_until_last_chunk
  run_sql "$DST" "DROP TABLE $(run_sql "$DST" "SELECT oid::regclass FROM pg_class WHERE relname LIKE 'staging%' AND relkind = 'r'")"
  sync_sink
  assert_same_rows
}

@test "chunked copy: a saved file gives the same rows in each mode, also when it is applied twice" {
  local mode
  create_big_table
  pgcdc-stream -d "$SRC" -S shop --snapshot --once -f saved
  rewrite_big_table
  pgcdc-stream -d "$SRC" -S shop --snapshot --once -f saved
  grep -q '"chunked":true' saved
  run_sql "$SRC" "ALTER TABLE big ADD extra int" "UPDATE big SET extra = 1 WHERE id = 99"
  pgcdc-stream -d "$SRC" -S shop --snapshot --once -f saved
  for mode in --guard=position --guard=row --merge --history; do
    DST=$(create_database dst "saved_${mode//[^a-z]/}")
    pgcdc-apply -d "$DST" -f saved "$mode"
    pgcdc-apply -d "$DST" -f saved "$mode"
    case $mode in
      --history) assert_sql "$DST" "SELECT count(*) FROM big WHERE _cdc_op = 'r'" 11950 ;;
      --guard=row) assert_sql "$DST" "SELECT count(*), sum(n), sum(extra) FROM big WHERE NOT _cdc_deleted" \
        "$(run_sql "$SRC" "SELECT count(*), sum(n), sum(extra) FROM big")" ;;
      *) assert_same_rows ;;
    esac
  done
}

@test "chunked copy: the row guard removes the old rows only at the end" {
  SINK+=" --guard=row"
  create_big_table
  sync_sink
  rewrite_big_table
  run_until_last_chunk
  assert_sql "$DST" "SELECT count(*) FROM big WHERE NOT _cdc_deleted" 6000
  sync_sink
  assert_sql "$DST" "SELECT count(*), sum(n) FROM big WHERE NOT _cdc_deleted" \
    "$(run_sql "$SRC" "SELECT count(*), sum(n) FROM big")"
}

@test "chunked copy: passes through pgcdc-filter" {
  SINK="pgcdc-filter --drop big.pad | $SINK"
  create_big_table
  sync_sink
  rewrite_big_table
  run_until_last_chunk
  assert_sql "$DST" "SELECT count(*), min(n) FROM big" "6000|1"
  sync_sink
  assert_sql "$DST" "SELECT count(*), sum(n) FROM big" "$(run_sql "$SRC" "SELECT count(*), sum(n) FROM big")"
}

@test "chunked copy: pgcdc-outbox makes one event of a row that is in the slot and in the copy" {
  SINK='pgcdc-outbox -t outbox | pgcdc-ack --state state.json -- sh -c "cat >>delivered"'
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY)" "CREATE PUBLICATION shop FOR ALL TABLES" \
    "SELECT FROM pg_create_logical_replication_slot('shop', 'pgoutput')"
  bash -o pipefail -c "$STREAM --once | pgcdc-ack --state state.json -- true"
  run_sql "$SRC" "CREATE TABLE outbox (id int PRIMARY KEY, aggregatetype text, aggregateid text, type text, payload jsonb)" \
    "INSERT INTO outbox SELECT g, 'order', g, 'created', to_jsonb(repeat('x', 500)) FROM generate_series(1, 3000) g"
  SINK="tee events | $SINK" sync_sink
  grep -q '"chunked":true' events
  assert_eq "$(wc -l <delivered)" 3000
}

@test "chunked copy: survives kill -9 under load" {
  create_big_table
  sync_sink
  kill_during_resyncs 4 400
  assert_same_rows
  assert_no_staging_table
}
