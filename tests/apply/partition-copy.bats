#!/usr/bin/env bats
# The resync of single partitions on a PostgreSQL target.

load ../helpers/harness
load ../helpers/chunked_copy

export SINK='pgcdc-apply -d "$DST" --on-drop=follow'

# create_partitions KEY: big_1, big_2 and big_3 have ten ids each, and three rows.
create_partitions() {
  local number
  run_sql "$SRC" "CREATE TABLE big (id int $1, n int) PARTITION BY RANGE (id)"
  for number in 1 2 3; do
    run_sql "$SRC" "CREATE TABLE big_$number PARTITION OF big FOR VALUES FROM (${number}0) TO ($((number + 1))0);
      ALTER TABLE big_$number REPLICA IDENTITY FULL; INSERT INTO big SELECT ${number}0 + g, 0 FROM generate_series(1, 3) g"
  done
}

create_slot() {
  run_sql "$SRC" "CREATE PUBLICATION shop FOR TABLE big ${1-}" \
    "SELECT FROM pg_create_logical_replication_slot('shop', 'pgoutput')"
}

# make_partition_stale NUMBER: deletes its first row and updates its second while it is detached.
make_partition_stale() {
  run_sql "$SRC" "ALTER TABLE big DETACH PARTITION big_$1" \
    "DELETE FROM big_$1 WHERE id = ${1}1; UPDATE big_$1 SET n = 9 WHERE id = ${1}2" \
    "ALTER TABLE big ATTACH PARTITION big_$1 FOR VALUES FROM (${1}0) TO ($(($1 + 1))0)"
}

# Prints a query for the rows of partition NUMBER.
print_rows_query() { echo "SELECT string_agg(id || ':' || n, ' ' ORDER BY id) FROM big WHERE id / 10 = $1"; }

wait_for_blocked_merge() {
  wait_for_sql "$DST" "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE 'WITH d0%'" 1
}

# Starts the resync of big_1, whose merge waits for a row lock until finish_resync.
start_blocked_resync() {
  sync_sink
  bg_start locker 'psql "$DST application_name=locker" -c "BEGIN; SELECT FROM big WHERE id = 12 FOR UPDATE; SELECT pg_sleep(600)"'
  wait_for_sql "$DST" "SELECT wait_event FROM pg_stat_activity WHERE application_name = 'locker'" PgSleep
  make_partition_stale 1
  wait_for_released shop
  bg_start pipe "$STREAM | $SINK"
  wait_for_blocked_merge
}

# Changes big_1 and big_3. Only the latter change may be visible.
assert_old_rows_are_visible() {
  run_sql "$SRC" "INSERT INTO big VALUES (15, 5); DELETE FROM big WHERE id = 13" "UPDATE big SET n = 1 WHERE id = 31"
  wait_for_sql "$DST" "$(print_rows_query 3)" "31:1 32:0 33:0"
  assert_sql "$DST" "$(print_rows_query 1)" "11:0 12:0 13:0"
}

finish_resync() {
  run_sql "$DST" "SELECT FROM pg_stat_activity, pg_terminate_backend(pid) WHERE application_name = 'locker'"
  wait_for_same_rows
  wait_for_sql "$DST" "SELECT count(*) FROM pg_class WHERE relname LIKE 'staging%'" 0
}

@test "partition copy: keeps the old rows across kill -9, and takes in a second partition" {
  create_partitions "PRIMARY KEY"
  copy_schema
  create_slot "WITH (publish_via_partition_root)"
  start_blocked_resync
  bg_kill pipe
  wait_for_sql "$DST" "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgcdc-apply'" 0
  wait_for_released shop
  make_partition_stale 2
  bg_start pipe "$STREAM | $SINK"
  wait_for_sql "$DST" "SELECT jsonb_array_length(state::jsonb #> '{extra,staged_leaves}') FROM pgcdc.holdings" 2
  assert_old_rows_are_visible
  assert_sql "$DST" "$(print_rows_query 2)" "21:0 22:0 23:0"
  finish_resync
}

@test "partition copy: keeps the old rows of a keyless table, and starts again after a migration" {
  create_partitions ""
  create_slot
  start_blocked_resync
  assert_old_rows_are_visible
  run_sql "$SRC" "TRUNCATE big_2" "DROP TABLE big_3"
  wait_for_sql "$DST" "SELECT count(*) FROM big WHERE id >= 20" 0
  # The lock of the row also delays the new column.
  run_sql "$SRC" "ALTER TABLE big ADD v int DEFAULT 7" "INSERT INTO big VALUES (16, 6, 6)"
  wait_for_stderr pipe "is in use on the target"
  finish_resync
  assert_contains "$(bg_get_stderr pipe)" "was altered during the copy of a partition"
}

@test "partition copy: a detached partition loses the key that the source had dropped" {
  create_partitions "PRIMARY KEY"
  copy_schema
  run_sql "$SRC" "CREATE PUBLICATION shop FOR ALL TABLES" "SELECT FROM pg_create_logical_replication_slot('shop', 'pgoutput')"
  sync_sink
  run_sql "$SRC" "ALTER TABLE big DROP CONSTRAINT big_pkey" "ALTER TABLE big DETACH PARTITION big_3" \
    "INSERT INTO big_3 VALUES (31, 1)"
  make_partition_stale 1
  sync_sink
  assert_same_rows
}
