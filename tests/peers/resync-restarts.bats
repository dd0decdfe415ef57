#!/usr/bin/env bats
# Copies beside the stream that start over, cannot be chunked, or cover one partition.

load ../helpers/harness
load ../helpers/resync

@test "resync: a keyless copy starts over after kill -9" {
  create_keyless_table
  start_blocked_copy 6M
  wait_for_sql "$DST" "SELECT count(*) > 0 FROM big" t
  change_big_table
  kill_blocked_copy
  run --separate-stderr sync_once
  assert_status 0
  assert_contains "$stderr" "copying table public.big, which has an unfinished copy"
  assert_same_rows
}

@test "resync: a copy survives a column that is replaced by one of its name" {
  create_keyed_table
  start_blocked_copy 1M
  run_sql "$SRC" "ALTER TABLE big DROP n; ALTER TABLE big ADD n int" "UPDATE big SET n = 1 WHERE id = 20"
  finish_copy
}

@test "resync: a copy omits the rows of a table that is truncated meanwhile" {
  create_keyless_table
  start_blocked_copy 1M
  run_sql "$SRC" "TRUNCATE big; INSERT INTO big VALUES (1, 1, 'after')"
  finish_copy
}

@test "resync: a sink that does not accept chunks gets one snapshot" {
  create_shop
  run_sql "$SRC" "INSERT INTO t SELECT i, repeat('x', 900) FROM generate_series(1, 20000) i"
  run_pgcdc_stream --snapshot=always --once --ack=none >events
  assert_eq "$(jq -c 'select(.phase == "end") | [.rows, .chunked]' <(grep '^{"ctl"' events))" '[20000,null]'
}

# attach_loaded_partition CONSTRAINT SIZE: starts the copy of a second partition of table big, and blocks it.
attach_loaded_partition() {
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE big (id int $1, n int, body text) PARTITION BY RANGE (id);
    CREATE TABLE big_old PARTITION OF big FOR VALUES FROM (100000) TO (200000);
    ALTER TABLE big_old REPLICA IDENTITY FULL; INSERT INTO big VALUES (100000, 0, 'old')" \
    "CREATE PUBLICATION shop FOR TABLE t, big" \
    "CREATE TABLE big_new (LIKE big INCLUDING ALL); ALTER TABLE big_new REPLICA IDENTITY FULL;
    INSERT INTO big_new SELECT i, 0 FROM generate_series(1, $ROW_COUNT) i" \
    "SELECT FROM pg_create_logical_replication_slot('shop', 'pgoutput')"
  sync_once
  run_sql "$SRC" "ALTER TABLE big ATTACH PARTITION big_new FOR VALUES FROM (-100000) TO (100000)"
  start_blocked_copy "$2"
}

@test "resync: a keyless partition's copy spools only that partition's changes" {
  attach_loaded_partition "NOT NULL" 1M
  change_big_table
  run_sql "$SRC" "UPDATE big SET n = 1 WHERE id = 100000"
  touch released
  wait_for_stderr pipe "copied table public.big"
  wait_for_same_rows big
  assert_contains "$(bg_get_stderr pipe)" "copying 1 partition of table public.big"
  assert_eq "$(count_copied_rows events)" "$ROW_COUNT"
}

@test "resync: a keyed partition's copy resumes after kill -9" {
  attach_loaded_partition "PRIMARY KEY" 10M
  wait_for_sql "$DST" "SELECT count(*) > 0 FROM pgcdc.feeds f WHERE f::text LIKE '%block%'" t
  kill_blocked_copy
  change_big_table
  run --separate-stderr sync_once
  assert_status 0
  assert_contains "$stderr" "resuming the copy of table public.big after "
  assert_same_rows big
}
