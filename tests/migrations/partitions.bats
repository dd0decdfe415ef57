#!/usr/bin/env bats
# Partition maintenance and rewrites, with PostgreSQL and SQLite as targets. Each test asserts what is copied again.
# shellcheck disable=SC2317 # The helpers call target_is_equal.

load ../helpers/harness
load ../helpers/sqlite
load ../helpers/partitions

use_postgres() {
  TARGET=$DST
  target_is_equal() { assert_same_rows; }
}

# Gives the target the source's partitions. It compares only table t, since others keep their rows.
start_partitioned_target() {
  TARGET=$DST
  target_is_equal() { assert_same_rows t; }
  run_sql "$SRC" "$@"
  copy_schema
  start_partitions "SELECT"
}

list_postgres_ids() { run_sql "$DST" "SELECT string_agg(id::text, ' ' ORDER BY id) FROM t"; }
list_sqlite_ids() { run_sqlite "SELECT id FROM t ORDER BY id" | paste -sd ' '; }
list_row_locations() { run_sql "$DST" "SELECT string_agg(id || ':' || tableoid::regclass, ' ' ORDER BY id) FROM t"; }
verify_target() { pgcdc-verify -d "$SRC" -S parts --target "$DST"; }

DEFAULT_PARTITION="CREATE TABLE t_default PARTITION OF t DEFAULT; INSERT INTO t VALUES (35, 35), (45, 45)"

@test "partitions: PostgreSQL deletes a truncated partition's rows by any kind of bound" {
  use_postgres
  check_truncate_by_bounds
}

@test "partitions: SQLite deletes a truncated partition's rows by any kind of bound" {
  check_truncate_by_bounds
}

@test "partitions: PostgreSQL keeps dropped rows across a resync, or follows drops" {
  use_postgres
  check_drop_options list_postgres_ids
}

@test "partitions: SQLite keeps dropped rows across a resync, or follows drops" {
  check_drop_options list_sqlite_ids
}

@test "partitions: null keys and equal rows of a keyless table go with their partition" {
  use_postgres
  start_partitions "CREATE TABLE t (id int, n int) PARTITION BY RANGE (id); ALTER TABLE t REPLICA IDENTITY FULL;
    CREATE TABLE t_1 PARTITION OF t FOR VALUES FROM (MINVALUE) TO (10); ALTER TABLE t_1 REPLICA IDENTITY FULL;
    CREATE TABLE t_default PARTITION OF t DEFAULT; ALTER TABLE t_default REPLICA IDENTITY FULL;
    INSERT INTO t VALUES (1, 1), (1, 1), (NULL, 2), (50, 3)"
  assert_maintenance "" "TRUNCATE t_default" "INSERT INTO t VALUES (NULL, 4)"
  assert_maintenance t_2 "CREATE TABLE t_2 AS VALUES (11, 1), (11, 1); ALTER TABLE t_2 REPLICA IDENTITY FULL;
    ALTER TABLE t_2 RENAME column1 TO id; ALTER TABLE t_2 RENAME column2 TO n" \
    "ALTER TABLE t ATTACH PARTITION t_2 FOR VALUES FROM (10) TO (20)" "INSERT INTO t VALUES (11, 1)"
  assert_maintenance "" "TRUNCATE t_1"
}

@test "partitions: an expression key needs a resync, unless the target has the same partition" {
  local table="CREATE TABLE t (id int) PARTITION BY LIST ((id % 2)); ALTER TABLE t REPLICA IDENTITY FULL;
    CREATE TABLE t_0 PARTITION OF t FOR VALUES IN (0); ALTER TABLE t_0 REPLICA IDENTITY FULL;
    CREATE TABLE t_1 PARTITION OF t FOR VALUES IN (1); ALTER TABLE t_1 REPLICA IDENTITY FULL;
    INSERT INTO t VALUES (0), (1), (2), (3)"
  start_partitioned_target "$table"
  assert_maintenance "" "TRUNCATE t_1"
  run_sql "$DST" "DROP TABLE t"
  assert_maintenance t "INSERT INTO t VALUES (5)"
  assert_maintenance t "TRUNCATE t_0"
}

@test "partitions: a TRUNCATE finds its partition after renames, a drop and a new sibling" {
  use_postgres
  start_partitions "$RANGE_TABLE" "$DEFAULT_PARTITION"
  assert_maintenance "" "TRUNCATE t_1" "ALTER TABLE t_1 RENAME TO t_0" "ALTER TABLE t_2 RENAME TO t_1"
  assert_maintenance "" "TRUNCATE t_3" "DROP TABLE t_3" "ALTER TABLE t_1 RENAME TO t_3"
  assert_maintenance t_4 "TRUNCATE t_default" "CREATE TABLE t_4 PARTITION OF t FOR VALUES FROM (30) TO (40)" \
    "INSERT INTO t VALUES (36, 36)"
  run_sql "$SRC" "TRUNCATE t_4" "DROP TABLE t_4"
  pgcdc-stream -d "$SRC" -S parts --once | pgcdc-apply -d "$DST"
  assert_same_rows
}

@test "partitions: only a partition that was attached with rows is copied" {
  use_postgres
  start_partitions "$RANGE_TABLE"
  attach() { echo "ALTER TABLE t ATTACH PARTITION t_$1 FOR VALUES FROM (${1}0) TO (${1}9)"; }
  create() { echo "CREATE TABLE t_$1 (LIKE t INCLUDING ALL)"; }
  assert_maintenance "" "$(create 4); $(attach 4); INSERT INTO t VALUES (41, 1)" \
    "$(create 5); $(attach 5)" "INSERT INTO t VALUES (51, 1), (52, 2)" "UPDATE t SET n = 3 WHERE id = 51" "VACUUM t_5"
  assert_maintenance "t_6 t_7 t_8" "$(create 6); INSERT INTO t_6 VALUES (61, 1); $(attach 6)" "INSERT INTO t VALUES (62, 2)" \
    "BEGIN; $(create 7); SAVEPOINT s; INSERT INTO t_7 VALUES (71, 1), (72, 2); RELEASE s; $(attach 7); COMMIT" \
    "DELETE FROM t WHERE id = 71" "VACUUM t_7" "INSERT INTO t VALUES (73, 3)" \
    "$(create 8)" "INSERT INTO t_8 VALUES (81, 1)" "$(attach 8)"
}

@test "partitions: a crash of the source, which resets command ids, hides no attached rows" {
  use_postgres
  start_partitions "$RANGE_TABLE"
  # The checkpoint keeps some ids of the first transaction.
  run_sql "$SRC" "BEGIN; CREATE TABLE t_5 (LIKE t INCLUDING ALL); CHECKPOINT; INSERT INTO t_5 VALUES (51, 1);
      ALTER TABLE t ATTACH PARTITION t_5 FOR VALUES FROM (50) TO (60); COMMIT" \
    "CREATE TABLE t_4 (LIKE t INCLUDING ALL); INSERT INTO t_4 VALUES (31, 1);
      ALTER TABLE t ATTACH PARTITION t_4 FOR VALUES FROM (30) TO (40)"
  cluster_crash src
  cluster_start src
  assert_maintenance "t_4 t_5" "SELECT"
}

@test "partitions: without --snapshot, a stale partition stops the sink, and is copied alone later" {
  use_postgres
  start_partitions "$RANGE_TABLE"
  run_sql "$SRC" "CREATE TABLE t_4 (LIKE t INCLUDING ALL); INSERT INTO t_4 VALUES (31, 1);
    ALTER TABLE t ATTACH PARTITION t_4 FOR VALUES FROM (30) TO (40)"
  run -3 bash -c 'pgcdc-stream -d "$SRC" -S parts --once | pgcdc-apply -d "$DST"'
  assert_contains "$output" 'has partition "t_4", which was attached with rows in it'
  assert_maintenance t_4 "SELECT"
}

@test "partitions: a partitioned target follows attach, subpartitions and detach" {
  start_partitioned_target "$RANGE_TABLE"
  assert_maintenance t_4 "CREATE TABLE t_4 (LIKE t INCLUDING ALL); INSERT INTO t_4 VALUES (31, 1)"
  assert_maintenance t_4 "INSERT INTO t_4 VALUES (1, 0)" "DELETE FROM t_4 WHERE id = 1" \
    "ALTER TABLE t ATTACH PARTITION t_4 FOR VALUES FROM (30) TO (40)" "INSERT INTO t VALUES (32, 2)"
  assert_maintenance "" "CREATE TABLE t_5 PARTITION OF t FOR VALUES FROM (40) TO (50) PARTITION BY LIST (id)" \
    "CREATE TABLE t_5a PARTITION OF t_5 DEFAULT" "CREATE TABLE t_5b PARTITION OF t_5 FOR VALUES IN (41)" \
    "INSERT INTO t VALUES (41, 1), (42, 2)"
  assert_maintenance t_2 "ALTER TABLE t DETACH PARTITION t_2 CONCURRENTLY" "INSERT INTO t_2 VALUES (12, 2)"
  assert_same_rows t_2
  assert_eq "$(list_row_locations)" "1:t_1 21:t_3 31:t_4 32:t_4 41:t_5b 42:t_5a"
  assert_sql "$DST" "SELECT parentrelid FROM pg_partition_tree('t') WHERE relid = 't_5b'::regclass" t_5
}

@test "partitions: a partitioned target follows a reused name and a replaced range" {
  start_partitioned_target "$RANGE_TABLE"
  assert_maintenance "" "ALTER TABLE t_1 RENAME TO t_old" "CREATE TABLE t_1 PARTITION OF t FOR VALUES FROM (50) TO (60)" \
    "INSERT INTO t VALUES (51, 1)"
  APPLY_OPTIONS=--on-drop=follow assert_maintenance "t_4" "INSERT INTO t VALUES (22, 2)" "DROP TABLE t_2, t_3" \
    "CREATE TABLE t_4 PARTITION OF t FOR VALUES FROM (25) TO (40)" "CREATE TABLE t_2 PARTITION OF t FOR VALUES FROM (40) TO (50)" \
    "INSERT INTO t VALUES (26, 1), (31, 1), (41, 1)"
  assert_eq "$(list_row_locations)" "1:t_old 26:t_3 31:t_4 41:t_2 51:t_1"
}

@test "partitions: pgcdc-verify accepts kept rows, and no others" {
  use_postgres
  start_partitions "$RANGE_TABLE" "$DEFAULT_PARTITION"
  run_sql "$SRC" "DROP TABLE t_1"
  sync_partitions
  run_sql "$SRC" "ALTER TABLE t RENAME id TO k; ALTER TABLE t RENAME n TO id" "TRUNCATE t_default"
  sync_partitions
  assert_sql "$DST" "SELECT string_agg(k::text, ' ' ORDER BY k) FROM t" "1 11 17 21"
  verify_target
  run_sql "$DST" "INSERT INTO t VALUES (99, 0)"
  run -3 verify_target
  APPLY_OPTIONS=--on-drop=follow assert_maintenance t_default "INSERT INTO t VALUES (2, 2)"
  verify_target
  run_sql "$DST" "INSERT INTO t VALUES (3, 0)"
  run -3 verify_target
}

@test "partitions: --on-drop=follow spares a table that only left the publication" {
  use_postgres
  start_partitions "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (LIKE a INCLUDING ALL);
    INSERT INTO a VALUES (1); INSERT INTO b VALUES (1)"
  run_sql "$SRC" "INSERT INTO a VALUES (2)" "DROP TABLE a"
  pgcdc-slot remove parts -d "$SRC" -t b
  sync_partitions --on-drop=follow
  assert_sql "$DST" "SELECT (SELECT count(*) FROM a), (SELECT count(*) FROM b)" "0|1"
  run -1 pgcdc-apply -d "$DST" --on-drop=follow --merge
  assert_contains "$output" "excludes --history and --merge"
}

@test "partitions: the row guard deletes by bounds, and keeps dropped rows across a resync" {
  TARGET=$DST
  run_sql "$SRC" "$RANGE_TABLE"
  pgcdc-slot create parts -d "$SRC" --all-tables
  sync_partitions --guard=row
  run_sql "$SRC" "TRUNCATE t_2" "INSERT INTO t VALUES (12, 12)" "DROP TABLE t_1"
  sync_partitions --guard=row
  assert_copied_relations ""
  run_sql "$SRC" "ALTER TABLE t ALTER n TYPE int USING n + 1"
  sync_partitions --guard=row
  assert_copied_relations t
  assert_sql "$DST" "SELECT string_agg(id || ':' || n, ' ' ORDER BY id) FROM t WHERE NOT _cdc_deleted" "1:1 12:13 21:22"
}

@test "rewrites: VACUUM FULL after harmless DDL causes no resync, after a lost default it does" {
  use_postgres
  start_partitions "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')" \
    "CREATE TABLE p (LIKE t INCLUDING ALL) PARTITION BY LIST (id); CREATE TABLE p_1 PARTITION OF p DEFAULT; INSERT INTO p TABLE t"
  assert_maintenance "" "ALTER TABLE t ADD a int; ALTER TABLE p ADD a int" "ALTER TABLE t ALTER v SET NOT NULL" \
    "GRANT SELECT (id) ON t TO PUBLIC" "UPDATE t SET a = 1 WHERE id = 1" "VACUUM FULL t, p" "CLUSTER t USING t_pkey"
  assert_maintenance t "ALTER TABLE t ADD b int DEFAULT 5" "VACUUM FULL t" "ALTER TABLE t ALTER b DROP DEFAULT" "VACUUM FULL t"
  assert_maintenance "p t" "ALTER TABLE t ALTER v TYPE text USING upper(v)" "ALTER TABLE p ALTER v TYPE text USING upper(v)" \
    "VACUUM FULL t, p"
}
