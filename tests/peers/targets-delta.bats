#!/usr/bin/env bats
# Delta tables in a directory, read back by deltalake, pyarrow and DuckDB.

load ../helpers/harness
load ../helpers/delta
load ../helpers/cookbook
load ../helpers/partitions
load ../helpers/chunked_copy
CLUSTERS=src
FOLLOW+=' --commit-interval=50ms'

count_files() { find lake/public/t -name "$1" | wc -l; }

@test "delta: every case that applies" {
  run_target_cases "$(list_case_names)"
  assert_saved_cases
}

@test "delta: kill -9 of either end" { kill_at_random pgcdc-apply-delta 12 600; }
@test "delta: a standby takes over from a frozen pipeline" { check_standby_takeover; }
@test "delta: a replay changes nothing, and a cut input applies no part of a transaction" { check_replay_and_cut; }
@test "delta: a table belongs to one feed" { check_ownership; }

@test "delta: columns have native types, and one that cannot hold a value becomes a string" {
  create_shop "ALTER TABLE t ADD n numeric(9, 2), ADD at timestamptz, ADD local timestamp, ADD a int[];
    INSERT INTO t VALUES (1, 'a', -1.5, '2020-01-01 00:00:00.000001+00', '1969-12-31', '{1,NULL}'), (2, 'b', 0, now(), now(), '{}')"
  copy_tables
  types='SELECT DISTINCT arrow_typeof(n), arrow_typeof(a) LIKE $$List%$$ AS l, arrow_typeof(at) LIKE $$%UTC%$$ AS z FROM t'
  assert_eq "$(query_delta t "$types")" "Decimal128(9, 2)|True|True"
  assert_eq "$(query_delta t "SELECT id FROM t WHERE at = '2020-01-01T00:00:00.000001Z' AND n < 0")" 1
  run_sql "$SRC" "INSERT INTO t VALUES (3, 'c', 'NaN', 'infinity', NULL, '{{1},{2}}')"
  run -0 apply_backlog
  assert_contains "$output" 'column "n" of table public.t becomes a string'
  target_is_equal
}

@test "delta: --history holds every change, and keeps a dropped column and a former type" {
  create_shop "INSERT INTO t VALUES (1, 'a')"
  copy_tables --history
  run_sql "$SRC" "UPDATE t SET v = 'b'" "ALTER TABLE t DROP v" "INSERT INTO t VALUES (2)"
  apply_backlog --history
  run_sql "$SRC" "TRUNCATE t"
  apply_backlog --history
  run_sql "$SRC" "ALTER TABLE t ADD v int" "INSERT INTO t VALUES (3, 7)" "DELETE FROM t"
  apply_backlog --history
  run_sql "$SRC" "ALTER TABLE t ALTER v TYPE date USING NULL" "INSERT INTO t VALUES (4, '2020-01-01')"
  copy_tables --history
  assert_eq "$(query_delta t "SELECT _cdc_op, id, v, v_dropped FROM t WHERE id IS DISTINCT FROM 4
    ORDER BY _cdc_commit_lsn, _cdc_lsn")" "r|1|None|a u|1|None|b c|2|None|None t|None|None|None c|3|7|None d|3|None|None"
  assert_eq "$(query_delta t "SELECT DISTINCT v FROM t WHERE id = 4")" 2020-01-01
}

@test "delta: many cron runs leave few files and a short log, which readers open from a checkpoint" {
  create_shop "ALTER TABLE t ADD at timestamp"
  copy_tables --readers=group
  for ((id = 1; id <= 30; id++)); do
    rows "$id" "$id"
    apply_backlog --retention=0s --readers=group
  done
  (($(count_files 'part-*') < 8 && $(count_files '*.json') <= 10))
  assert_eq "$(count_files '*0000.json')" 0
  assert_eq "$(find lake -printf '%y%m\n' | sort -u | xargs)" "d750 f640"
  target_is_equal
}

@test "delta: an update rewrites only the file of its row" {
  create_shop "INSERT INTO t VALUES (1, 'a'), (2, 'b')"
  copy_tables
  first_file=$(echo lake/public/t/part-*)
  rows 3 4
  apply_backlog
  run_sql "$SRC" "UPDATE t SET v = 'x' WHERE id = 4"
  mv "$first_file" hidden
  apply_backlog --retention=0s
  mv hidden "$first_file"
  assert_eq "$(count_files 'part-*')" 2
  target_is_equal
}

@test "delta: completes the commits of a process that was killed after its record" {
  create_shop "CREATE TABLE u (id int PRIMARY KEY)"
  copy_tables
  run_sql "$SRC" "INSERT INTO t VALUES (1, 'a'); INSERT INTO u VALUES (1)"
  peek_changes >events
  run_pgcdc_apply -f events
  rm lake/_pgcdc/*/*.written lake/public/u/_delta_log/*1.json
  apply_backlog
  target_is_equal
}

@test "delta: refuses a damaged file and another program's commit, and copies a removed table again" {
  create_shop "INSERT INTO t VALUES (1, 'a')"
  copy_tables
  printf XXXX | dd of="$(echo lake/public/t/part-*)" bs=1 seek=35 conv=notrunc status=none
  run_sql "$SRC" "UPDATE t SET v = 'b'"
  run -3 apply_backlog
  assert_contains "$output" "is damaged"
  rm -r lake/public/t
  wait_for_released shop
  copy_tables
  target_is_equal
  run_python -c 'import deltalake; deltalake.DeltaTable("lake/public/t").delete()'
  run -3 apply_backlog
  assert_contains "$output" "another program wrote it"
}

@test "delta: a second writer of the feed stops the first, and nothing is applied twice" {
  create_shop "ALTER TABLE t ADD n numeric(2)"
  copy_tables --history
  run_sql "$SRC" "INSERT INTO t (id, n) VALUES (1, 0), (2, 'NaN')"
  peek_changes >events
  mkfifo input
  bg_start first 'pgcdc-apply -d "$TARGET" --history --commit-interval=1h <input'
  exec 8>input
  grep -v '"ctl":"end"' events >&8
  wait_until grep -q 'becomes a string' "$WORK/jobs/first/err"
  rows 3 3
  apply_backlog --history
  grep '"ctl":"end"' events >&8
  exec 8>&-
  bg_wait first
  assert_status 2
  assert_contains "$stderr" "another process"
  assert_eq "$(query_delta t "SELECT id FROM t ORDER BY id")" "1 2 3"
}

@test "delta: a truncated partition is deleted by its bounds, and --on-drop decides about a dropped one" {
  list_ids() { query_delta t "SELECT id FROM t ORDER BY id"; }
  check_drop_options list_ids
  wait_until cluster_drop_slots src
  create_test_databases bounds
  target_clear
  check_truncate_by_bounds
}

@test "delta: readers see the old rows until a resync is complete, also after kill -9" {
  export SINK='pgcdc-apply -d "$TARGET" --commit-interval=50ms'
  create_big_table
  sync_sink
  rewrite_big_table
  run_until_last_chunk
  assert_eq "$(query_delta big "SELECT count(*) AS c, min(n) FROM t")" "6000|1"
  kill_during_resyncs 4 800
  target_is_equal
}

@test "delta: the warehouse guide leads from a slot to a query" {
  run_sql "$SRC" "CREATE TABLE orders (id int PRIMARY KEY, total numeric(12, 2)); INSERT INTO orders VALUES (1, 1.5), (2, 2)"
  print_recipe "Delta Lake" sh warehouse | bash -eo pipefail
  assert_eq "$({ print_recipe "Delta Lake" python warehouse && echo 'import os, sys; sys.stdout.flush(); os._exit(0)'; } | run_python)" "2 3.50"
}

@test "delta: pgcdc-lag reads the position, and writes nothing" {
  mkdir lake
  check_lag find lake -printf '%p %s %T@\n'
}

@test "delta: a saved table and ledger still skip applied changes" {
  cp -r "$ROOT/tests/samples/delta-lake-1" lake
  run_pgcdc_apply -f "$ROOT/tests/samples/sink-state-1.ndjson"
  assert_eq "$(query_delta t "SELECT * FROM t ORDER BY id")" "1|a 2|b 3|c"
  assert_eq "$(jq -s 'map(.add.stats // empty | fromjson.numRecords) | add' lake/public/t/_delta_log/*.json)" 3
}

@test "delta: a resync is applied after a restart of the source" {
  create_shop "INSERT INTO t VALUES (1, 'a')"
  copy_tables
  cluster_restart src
  rows 2 2
  pgcdc-snapshot -d "$SRC" -S shop | run_pgcdc_apply
  apply_backlog
  target_is_equal
}
