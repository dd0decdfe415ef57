#!/usr/bin/env bats
# Target tables that are dropped, restored, rewritten, detached or attached.

load ../helpers/harness
load ../helpers/apply

PARTITIONED="CREATE TABLE p (id int PRIMARY KEY) PARTITION BY RANGE (id);
  CREATE TABLE p_1 PARTITION OF p FOR VALUES FROM (0) TO (10);
  CREATE TABLE p_2 PARTITION OF p FOR VALUES FROM (10) TO (20); INSERT INTO p VALUES (1), (11)"
TABLES="CREATE TABLE t (gone int, id int PRIMARY KEY); ALTER TABLE t DROP gone; INSERT INTO t VALUES (1); $PARTITIONED"

# restore_outdated_dump TABLE [OPTION OF pg_dump...]: restores TABLE from a dump that lacks the last change.
restore_outdated_dump() {
  pg_dump -d "$DST" -t "$@" >old.sql
  run_sql "$SRC" "INSERT INTO $1 SELECT max(id) + 1 FROM $1"
  follow_without_snapshot
  run_sql "$DST" "DROP TABLE $1"
  run_sql "$DST" <old.sql >/dev/null
}

@test "apply restore: a table or partition that is restored alone or dropped is copied again" {
  publish_tables "$TABLES" copy_schema
  catch_up
  restore_outdated_dump t
  run -3 follow_without_snapshot
  assert_contains "$output" "public.t: it was dropped and created again"
  catch_up
  assert_same_rows

  restore_outdated_dump p_1 --section=pre-data --section=data
  run_sql "$SRC" "INSERT INTO p VALUES (12)"
  run -3 follow_without_snapshot
  assert_contains "$output" "partition public.p_1 replaced"
  catch_up
  assert_same_rows

  run_sql "$DST" "DROP TABLE p_2, t"
  run -3 follow_without_snapshot
  assert_contains "$output" "public.t: it is missing from the target"
  catch_up
  assert_same_rows
}

@test "apply restore: a table that is restored during a run is copied again" {
  publish_tables "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)"
  bg_start pipe 'pgcdc-stream -d "$SRC" -S shop --snapshot | pgcdc-apply -d "$DST"'
  run_sql "$SRC" "INSERT INTO t VALUES (2)"
  wait_for_same_rows
  run_sql "$DST" "DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)"
  run_sql "$SRC" "INSERT INTO t VALUES (3)"
  wait_for_same_rows
}

@test "apply restore: with --merge, a snapshot repairs a restored table" {
  publish_tables "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)"
  catch_up --merge
  run_sql "$DST" "DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY)"
  run -3 follow_without_snapshot --merge
  pgcdc-snapshot -d "$SRC" -S shop | pgcdc-apply -d "$DST" --merge
  follow_without_snapshot --merge
  assert_same_rows
}

@test "apply restore: a restore of the whole database, VACUUM FULL and retention need no copy" {
  publish_tables "$TABLES" copy_schema
  catch_up
  pg_dump -d "$DST" >all.sql
  DST=$(create_database dst restored)
  run_sql "$DST" <all.sql >/dev/null
  run_sql "$SRC" "INSERT INTO t VALUES (2)"
  follow_without_snapshot
  run_sql "$DST" "VACUUM FULL t, p, pgcdc.holdings" "DROP TABLE p_1"
  run_sql "$SRC" "DROP TABLE p_1" "CREATE TABLE p_3 PARTITION OF p FOR VALUES FROM (20) TO (30)" "INSERT INTO p VALUES (21)"
  follow_without_snapshot
  assert_same_rows

  # The table is replaced before any run has seen the restored database.
  DST=$(create_database dst restored_again)
  run_sql "$DST" <all.sql >/dev/null
  run_sql "$DST" "DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY)" "UPDATE pgcdc.feeds SET position = '$(run_sql "$SRC" "SELECT confirmed_flush_lsn FROM pg_replication_slots")'"
  run_sql "$SRC" "INSERT INTO t VALUES (3)"
  run -3 follow_without_snapshot
  assert_contains "$output" "public.t: it was dropped and created again"
}

@test "apply restore: a detached partition is detached, keeps its rows, and can be attached again" {
  publish_tables "$PARTITIONED" copy_schema
  catch_up
  run_sql "$SRC" "INSERT INTO p VALUES (2)" "ALTER TABLE p DETACH PARTITION p_1" "INSERT INTO p_1 VALUES (99)"
  catch_up
  assert_same_rows
  pgcdc-snapshot -d "$SRC" -S shop -t p | pgcdc-apply -d "$DST"
  assert_same_rows
  run_sql "$SRC" "DELETE FROM p_1 WHERE id > 1" "ALTER TABLE p ATTACH PARTITION p_1 FOR VALUES FROM (0) TO (10)"
  catch_up
  assert_sql "$DST" "SELECT tableoid::regclass, id FROM p ORDER BY id" $'p_1|1\np_2|11'
}

@test "apply restore: rows around a detach end up in the right table" {
  publish_tables "$PARTITIONED" copy_schema
  run_sql "$SRC" "ALTER PUBLICATION shop SET (publish_via_partition_root)"
  catch_up
  run_sql "$SRC" "INSERT INTO p VALUES (2)" "ALTER TABLE p DETACH PARTITION p_1"
  catch_up
  assert_same_rows
  run_sql "$SRC" "ALTER TABLE p DETACH PARTITION p_2" "CREATE TABLE p_3 PARTITION OF p FOR VALUES FROM (10) TO (30)" \
    "INSERT INTO p VALUES (12)"
  catch_up
  assert_same_rows
}
