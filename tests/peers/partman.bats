#!/usr/bin/env bats
# Partition maintenance by pg_partman, and rewrites by pg_repack.

load ../helpers/harness
load ../helpers/partitions

target_is_equal() { assert_same_rows public.t; }

require_extension() {
  [[ $(run_sql "$SRC" "SELECT count(*) FROM pg_available_extensions WHERE name = '$1'") == 1 ]] ||
    skip "$1 is not installed for this server"
}

# Has pg_partman manage table t, in partitions of 10 ids, and copies it. A command may prepare the target.
start_partman() {
  local type=range
  require_extension pg_partman
  TARGET=$DST
  run_sql "$SRC" "CREATE SCHEMA partman; CREATE EXTENSION pg_partman SCHEMA partman" \
    "CREATE TABLE t (id int8 PRIMARY KEY, v text) PARTITION BY RANGE (id)"
  [[ $(run_sql "$SRC" "SELECT extversion FROM pg_extension WHERE extname = 'pg_partman'") != 4.* ]] || type=native
  run_sql "$SRC" "SELECT FROM partman.create_parent('public.t', 'id', p_type := '$type', p_interval := '10', p_premake := 2)" \
    "INSERT INTO t SELECT g, g FROM generate_series(1, 25) g"
  "$@"
  pgcdc-slot create parts -d "$SRC" -t t
  sync_partitions
}

copy_public_schema() { pg_dump -d "$SRC" --schema-only -t 'public.t*' | run_sql "$DST" >/dev/null; }

check_partman_maintenance() {
  local maintenance="SELECT FROM partman.run_maintenance('public.t', p_analyze := false)"
  assert_maintenance "" "$maintenance" "INSERT INTO t VALUES (31, 'a'), (45, 'b')" "$maintenance" "INSERT INTO t VALUES (65, 'c')"
  run_sql "$SRC" "UPDATE partman.part_config SET retention = '40', retention_keep_table = false" "$maintenance"
  sync_partitions
  assert_copied_relations ""
  assert_sql "$SRC" "SELECT min(id) FROM t" 20
  assert_sql "$DST" "SELECT min(id) FROM t" 1
  pgcdc-verify -d "$SRC" -S parts --target "$DST"
  APPLY_OPTIONS=--on-drop=follow assert_maintenance t_default "INSERT INTO t VALUES (75, 'd')"
}

@test "pg_partman: new partitions and retention are followed on an unpartitioned target" {
  start_partman
  check_partman_maintenance
}

@test "pg_partman: new partitions and retention are followed on a partitioned target" {
  start_partman copy_public_schema
  check_partman_maintenance
  assert_sql "$DST" "SELECT tableoid::regclass FROM t WHERE id = 75" t_p70
}

@test "pg_repack: a repacked table needs no copy, and a repacked partition only its own" {
  require_extension pg_repack
  TARGET=$DST
  start_partitions "CREATE EXTENSION pg_repack" "$RANGE_TABLE" "ALTER TABLE t ADD v text" \
    "CREATE TABLE plain (id int PRIMARY KEY, v text); INSERT INTO plain VALUES (1, 'a')"
  PGHOST=$WORK/clusters/src pg_repack -d "$SRC" -t plain -t t_2
  assert_maintenance t_2 "INSERT INTO t VALUES (12, 12)" "INSERT INTO plain VALUES (2, 'b')"
  assert_same_rows plain
}
