#!/usr/bin/env bats
# Reading in chunks: no lock outlives one, and DDL between them never makes a result wrong.

load ../helpers/harness

ROW_COUNT=12000

# The table has more rows than the pipe and the buffered chunks hold.
create_large_table() {
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY, v int, w int, filler text)" \
    "INSERT INTO t SELECT g, g, 0, repeat('x', 1000) FROM generate_series(1, $ROW_COUNT) g"
}

# start_frozen_snapshot [OPTION...]: its reader stops inside the rows until resume_snapshot.
start_frozen_snapshot() {
  rm -f frozen resumed
  bg_start copy "pgcdc-snapshot -d \"\$SRC\" $* | {
    dd bs=1k count=100 iflag=fullblock status=none; touch frozen
    until [ -e resumed ]; do sleep 0.02; done; cat; } >events.ndjson"
  wait_until test -e frozen
}

resume_snapshot() {
  touch resumed
  bg_wait copy
  assert_status 0
}

# A lock that is never released fails this, however slow the machine is.
run_ddl() { run_sql "$1 options=-clock_timeout=10s" "${@:2}"; }

apply_and_compare() {
  pgcdc-apply -d "$DST" <events.ndjson
  assert_same_rows "$@"
}

count_start_lines() { grep -c '^{"ctl":"start"' events.ndjson; }

# A query that calls pg_advisory_xact_lock_shared(1) is slow until release_advisory_lock.
hold_advisory_lock() {
  bg_start holder 'psql -X -d "$SRC" -c "SELECT pg_advisory_lock(1), pg_sleep(600)"'
  wait_for_sql "$SRC" "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND granted" 1
}

release_advisory_lock() {
  run_sql "$SRC" "SELECT pg_terminate_backend(pid) FROM pg_locks
    WHERE locktype = 'advisory' AND mode = 'ExclusiveLock'"
}

wait_for_blocked_session() { wait_for_sql "$1" "SELECT count(*) > 0 FROM pg_locks WHERE NOT granted" t; }

@test "chunks: a frozen reader blocks no DDL, and harmless DDL does not restart the copy" {
  create_large_table
  start_frozen_snapshot
  run_ddl "$SRC" "ALTER TABLE t ADD extra int" "ALTER TABLE t DROP extra" "REINDEX TABLE t"
  resume_snapshot
  assert_eq "$stderr $(count_start_lines)" " 1"
  apply_and_compare
}

@test "chunks: a table that DDL changes in mid-copy starts again" {
  create_large_table
  for ddl in "ALTER TABLE t ALTER v TYPE bigint USING v * 2" \
    "ALTER TABLE t RENAME v TO x; ALTER TABLE t RENAME w TO v; ALTER TABLE t RENAME x TO w" \
    "ALTER TABLE t DROP w; ALTER TABLE t ADD w int DEFAULT 7" \
    "ALTER TABLE t ALTER w TYPE oid" \
    "ALTER TABLE t RENAME TO old; CREATE TABLE t (LIKE old INCLUDING ALL);
       INSERT INTO t (id) VALUES (1)"; do
    start_frozen_snapshot -t t
    run_ddl "$SRC" "$ddl"
    resume_snapshot
    assert_contains "$stderr" "table public.t was rewritten, altered or dropped"
    assert_eq "$(count_start_lines)" 2
    apply_and_compare t
  done
}

@test "chunks: a table whose composite type changes in mid-copy starts again" {
  create_large_table
  run_sql "$SRC" "CREATE TYPE pair AS (a int, b int); CREATE TYPE nested AS (pairs pair[])" \
    "ALTER TABLE t ADD n nested DEFAULT ROW(ARRAY[(1, 2)::pair])"
  for ddl in "ADD ATTRIBUTE c int" "DROP ATTRIBUTE a"; do
    start_frozen_snapshot -t t
    run_ddl "$SRC" "ALTER TYPE pair $ddl"
    resume_snapshot
    assert_contains "$stderr" "a composite type of table public.t was altered"
    assert_eq "$(count_start_lines)" 2
    apply_and_compare t
  done
}

@test "chunks: tables that change before their turn get a later snapshot, also with -j" {
  create_large_table
  run_sql "$SRC" "CREATE TABLE truncated AS SELECT 1 id; CREATE TABLE unused (id int)" \
    "CREATE TABLE v (id int) PARTITION BY LIST (id); CREATE TABLE v1 PARTITION OF v DEFAULT" \
    "INSERT INTO v VALUES (1)"
  start_frozen_snapshot -j 2
  run_ddl "$SRC" "TRUNCATE truncated; INSERT INTO truncated VALUES (2); DROP TABLE unused" \
    "ALTER TABLE v DETACH PARTITION v1; ALTER TABLE v ATTACH PARTITION v1 FOR VALUES IN (1)"
  resume_snapshot
  assert_eq "$(jq -r 'select(.ctl == "checkpoint" or .phase == "begin") | .table // .ctl' \
    events.ndjson | xargs)" "t v checkpoint truncated checkpoint"
  apply_and_compare
}

@test "chunks: a frozen reader releases the snapshot, and the copy continues in a new one" {
  create_large_table
  start_frozen_snapshot --stall-timeout 1s
  wait_for_sql "$SRC" "SELECT count(*) FROM pg_stat_activity WHERE backend_xmin IS NOT NULL
    AND application_name = 'pgcdc-snapshot'" 0
  run_sql "$SRC" "UPDATE t SET v = -1 WHERE id IN (1, $ROW_COUNT)"
  resume_snapshot
  assert_contains "$stderr" "the copy had stalled"
  apply_and_compare
}

@test "chunks: a slow chunk makes way for DDL, and -f keeps no rows of a restarted table" {
  create_large_table
  hold_advisory_lock
  bg_start copy "pgcdc-snapshot -d \"\$SRC\" -f events.ndjson \
    --where \"CASE id WHEN 11000 THEN pg_advisory_xact_lock_shared(1)::text = '' ELSE true END\""
  wait_for_blocked_session "$SRC"
  run_ddl "$SRC" "ALTER TABLE t ALTER v TYPE bigint USING -v"
  release_advisory_lock
  bg_wait copy
  assert_status 0
  assert_eq "$(count_start_lines) $(grep -c '^{"op"' events.ndjson)" "1 $ROW_COUNT"
  apply_and_compare
}

@test "chunks: a role with only column privileges holds no lock for a frozen reader" {
  run_sql "$SRC" "CREATE TABLE t AS SELECT g id, repeat('x', 500) v FROM generate_series(1, 9000) g" \
    "CREATE ROLE narrow LOGIN; GRANT SELECT (id, v) ON t TO narrow"
  SRC="$SRC user=narrow" start_frozen_snapshot -j 2
  run_ddl "$SRC" "BEGIN; LOCK t; COMMIT"
  resume_snapshot
  apply_and_compare
}

@test "chunks: a block of large values is split, and each row is read once" {
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY, v text); ALTER TABLE t ALTER v SET STORAGE EXTERNAL" \
    "INSERT INTO t SELECT g, repeat('x', CASE WHEN g % 300 < 60 THEN 100000 ELSE 1 END)
       FROM generate_series(1, 700) g" "DELETE FROM t WHERE id BETWEEN 10 AND 40"
  pgcdc-snapshot -d "$SRC" >events.ndjson
  assert_eq "$(jq 'select(.op).key.id' events.ndjson | sort -n)" "$(seq 9; seq 41 700)"
}

@test "chunks: pgcdc-verify keeps no lock while it waits, and starts again after a rewrite" {
  create_large_table
  pgcdc-snapshot -d "$SRC" | pgcdc-apply -d "$DST"
  run_sql "$DST" "ALTER TABLE t RENAME TO stored" "UPDATE stored SET v = 0 WHERE id = 7" \
    "CREATE VIEW t AS SELECT * FROM stored WHERE pg_advisory_xact_lock_shared(1)::text = ''"
  SRC=$DST hold_advisory_lock
  bg_start verify 'pgcdc-verify -d "$SRC" --target "$DST" -v'
  wait_for_blocked_session "$DST"
  run_ddl "$SRC" "VACUUM FULL t"
  run_ddl "$DST" "ALTER TABLE stored ADD extra int"
  SRC=$DST release_advisory_lock
  bg_wait verify
  assert_status 3
  assert_contains "$stderr" "comparing it again"
  assert_contains "$output" "different  id=7  in v"
}
