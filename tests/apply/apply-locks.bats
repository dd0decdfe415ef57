#!/usr/bin/env bats
# The DDL of pgcdc-apply concurrent with long queries on the target.

load ../helpers/harness
load ../helpers/apply

@test "apply locks: DDL that waits for a long query blocks no reader, also of a table it altered before" {
  publish_tables "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY); INSERT INTO a VALUES (1); INSERT INTO b VALUES (1)"
  catch_up
  bg_start report 'psql -X "$DST" -c "BEGIN; LOCK b IN ACCESS SHARE MODE" -c "SELECT pg_sleep(600)"'
  wait_for_sql "$DST" "SELECT count(*) FROM pg_locks WHERE relation = 'b'::regclass" 1
  run_sql "$SRC" "ALTER TABLE a ADD v int; INSERT INTO a VALUES (2, 2); ALTER TABLE b ADD v int; INSERT INTO b VALUES (2, 2)"
  wait_for_released shop
  bg_start pipe 'pgcdc-stream -d "$SRC" -S shop --once | pgcdc-apply -d "$DST"'
  wait_for_stderr pipe "table public.b is in use"
  for table in b a; do
    assert_sql "$DST" "SET lock_timeout = '${DEADLINE}s'; TABLE $table" 1
  done
  bg_signal report INT
  bg_wait pipe
  assert_status 0
  assert_same_rows
}
