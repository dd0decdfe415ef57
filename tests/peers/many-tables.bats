#!/usr/bin/env bats
# More tables than the servers' lock tables hold: with these settings, about 1200 locks.

load ../helpers/harness
SETTINGS=(max_locks_per_transaction=10 max_connections=20)

# run_per_table CONNINFO COUNT 'STATEMENTS': runs them for each number, which replaces "@".
run_per_table() {
  local number
  for ((number = 1; number <= $2; number++)); do echo "${3//@/$number};"; done | run_sql "$1"
}

catch_up() { pgcdc-stream -d "$SRC" -S shop --snapshot --once | pgcdc-apply -d "$DST"; }

@test "many tables: they are published, copied, followed and truncated" {
  run_per_table "$SRC" 700 "CREATE TABLE t@ (id int PRIMARY KEY); INSERT INTO t@ VALUES (@)"
  pgcdc-slot create shop -d "$SRC" --all-tables
  catch_up
  run_per_table "$SRC" 700 "UPDATE t@ SET id = -id"
  catch_up
  assert_sql "$DST" "TABLE t1 UNION ALL TABLE t700" $'-1\n-700'

  # The catalog is large enough for the stream to read the changed table by itself.
  bg_start pipe 'pgcdc-stream -d "$SRC" -S shop --snapshot | pgcdc-apply -d "$DST"'
  run_sql "$SRC" "INSERT INTO t1 VALUES (1)"
  wait_for_sql "$DST" "SELECT count(*) FROM t1" 2
  run_sql "$SRC" "TRUNCATE t2; INSERT INTO t2 VALUES (0)" \
    "ALTER TABLE t3 ADD v int DEFAULT 5; INSERT INTO t3 VALUES (3, 3)"
  wait_for_same_rows t2 t3
  bg_stop pipe
  assert_status 0
  assert_lacks "$stderr" copying
}

@test "many tables: a poll that reads only the rewritten tables finds rows that bypassed the WAL" {
  run_per_table "$SRC" 150 "CREATE TABLE t@ (id int PRIMARY KEY)"
  run_sql "$SRC" "CREATE PUBLICATION shop FOR ALL TABLES" \
    "SELECT FROM pg_create_logical_replication_slot('shop', 'pgoutput')"
  catch_up
  wait_for_released shop
  bg_start pipe 'pgcdc-stream -d "$SRC" -S shop --snapshot | pgcdc-apply -d "$DST"'
  run_sql "$SRC" "INSERT INTO t1 VALUES (1)"
  wait_for_same_rows t1
  run_sql "$SRC" "ALTER TABLE t2 SET UNLOGGED; INSERT INTO t2 VALUES (2); ALTER TABLE t2 SET LOGGED" \
    "TRUNCATE t1"
  wait_for_same_rows t1 t2
  bg_stop pipe
  assert_lacks "$stderr" "copying table public.t1,"
}

@test "many tables: partitions are copied, followed and verified on a partitioned target" {
  for database in "$SRC" "$DST"; do
    run_sql "$database" "CREATE TABLE p (id int PRIMARY KEY, v int, UNIQUE (id, v)) PARTITION BY LIST (id)"
    run_per_table "$database" 500 "CREATE TABLE p@ PARTITION OF p FOR VALUES IN (@)"
  done
  run -3 psql -X -v ON_ERROR_STOP=1 -d "$DST" -f - <<<"TABLE p"
  assert_contains "$output" max_locks_per_transaction
  run_sql "$SRC" "INSERT INTO p SELECT generate_series(1, 500, 2), 0"
  pgcdc-slot create shop -d "$SRC" --all-tables
  catch_up
  run_sql "$SRC" "UPDATE p SET v = 1 WHERE id IN (1, 3, 499); DELETE FROM p WHERE id IN (5, 7)"
  catch_up
  run -0 pgcdc-verify -d "$SRC" --target "$DST" -S shop
  assert_contains "$output" " 248 "

  bg_start pipe 'pgcdc-stream -d "$SRC" -S shop | pgcdc-apply -d "$DST"'
  run -3 pgcdc-snapshot -d "$SRC" -S shop --incremental --wait
  wait_for_stderr pipe "500 partitions would fill the server's lock table"
}
