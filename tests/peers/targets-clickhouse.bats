#!/usr/bin/env bats
# The semantics of the ClickHouse target, on ClickHouse's current engine; and its HTTP client on
# Debian's server.

load ../helpers/harness
load ../helpers/clickhouse
load ../helpers/cookbook
load ../helpers/partitions
load ../helpers/chunked_copy
CLUSTERS=src
FOLLOW+=' --commit-interval=50ms'

setup_file() { harness_setup_file && clickhouse_start; }
teardown_file() { service_stop chdb && service_stop clickhouse && harness_teardown_file; }
setup() { harness_setup && target_clear; }

count_storages() { run_clickhouse "SELECT count() FROM system.tables WHERE database = 'shop' AND name LIKE '_pgcdc_rows%'"; }

@test "clickhouse: every case that applies" { run_target_cases "${CASES:-$(list_case_names)}"; }
@test "clickhouse: kill -9 of either end" { kill_at_random pgcdc-apply-clickhouse 12 900; }
@test "clickhouse: a standby takes over from a frozen pipeline" { check_standby_takeover; }
@test "clickhouse: a replay changes nothing, and a cut input applies no part of a transaction" { check_replay_and_cut; }
@test "clickhouse: a table belongs to one feed" { check_ownership; }

@test "clickhouse: columns have native types, and one that cannot hold a value becomes a String" {
  create_shop "ALTER TABLE t ADD n numeric(9, 2), ADD at timestamptz, ADD u uuid, ADD a text[];
    INSERT INTO t VALUES (1, 'a', -1.5, '2020-01-01 00:00:00.0001+00', gen_random_uuid(), ARRAY['\"\\', NULL]), (2, 'b', 0, '2020-01-01', NULL, NULL)"
  copy_tables
  assert_clickhouse "SELECT groupArray(replaceAll(type, '''', '')) FROM system.columns WHERE database = 'shop' AND table = 't'" \
    "['Int32','Nullable(String)','Nullable(Decimal(9, 2))','Nullable(DateTime64(6, UTC))','Nullable(UUID)','Array(Nullable(String))','UInt8']"
  run_sql "$SRC" "INSERT INTO t VALUES (3, 'c', 'NaN', '9999-12-31', NULL, '{{1},{2}}')"
  run -0 apply_backlog
  assert_contains "$output" 'column "at" of table public.t becomes a string'
  target_is_equal
  assert_eq "$(count_storages)" 1
}

@test "clickhouse: rows whose position was not stored are applied once, also without a key and in a history" {
  create_shop "CREATE TABLE k (v int); ALTER TABLE k REPLICA IDENTITY FULL; INSERT INTO k VALUES (1), (1), (1);
    INSERT INTO t VALUES (1, $(print_toasted_value)), (2, $(print_toasted_value) || 'x')"
  pgcdc-snapshot -d "$SRC" -S shop >snapshot
  run_sql "$SRC" "UPDATE t SET id = 3 WHERE id = 1" "UPDATE t SET id = 1 WHERE id = 2" \
    "DELETE FROM k WHERE ctid = '(0,1)'" "INSERT INTO k VALUES (2)"
  peek_changes >changes
  for mode in "" --history; do
    target_clear
    run_pgcdc_apply -f snapshot $mode
    run_clickhouse "CREATE TABLE saved ENGINE = Memory AS SELECT * FROM _pgcdc_state FINAL"
    run_pgcdc_apply -f changes $mode
    run_clickhouse "INSERT INTO _pgcdc_state SELECT kind, name, state, 1e18 FROM saved"
    run_pgcdc_apply -f changes $mode
    [[ $mode ]] || target_is_equal
  done
  assert_clickhouse "SELECT _cdc_op, v FROM k ORDER BY _cdc_commit_lsn" "r|1 r|1 r|1 d|1 c|2"
}

@test "clickhouse: repeated truncates, and repeated updates beside a TOAST value, leave the last rows" {
  create_shop "ALTER TABLE t ADD n int; CREATE TABLE staging (id int PRIMARY KEY, v text, n int);
    INSERT INTO t VALUES (1, $(print_toasted_value), 0), (2, $(print_toasted_value) || 'x', 0)"
  copy_tables
  for round in {1..5}; do
    run_sql "$SRC" "TRUNCATE staging; INSERT INTO staging VALUES ($round, $(print_toasted_value), 0)" \
      "UPDATE staging SET n = $round" "UPDATE t SET n = $round" "UPDATE t SET v = v || 'y' WHERE id = $round"
  done
  run_sql "$SRC" "UPDATE t SET id = 3 WHERE id = 1"
  apply_backlog
  target_is_equal
  assert_eq "$(count_storages)" 2
}

@test "clickhouse: a second writer of the feed stops the first" {
  create_shop
  copy_tables
  rows 1 1
  peek_changes >events
  mkfifo input
  bg_start first 'pgcdc-apply -d "$TARGET" --commit-interval=1h --verbose <input'
  exec 8>input
  head -n 1 events >&8
  wait_until grep -q 'is at' "$WORK/jobs/first/err"
  # The successor drops the storage that the first writer knows.
  run_sql "$SRC" "TRUNCATE t"
  apply_backlog
  tail -n +2 events >&8
  exec 8>&-
  bg_wait first
  assert_status 2
  assert_contains "$stderr" "another process has taken over"
  target_is_equal
}

@test "clickhouse: refuses a user's table, and copies a dropped storage again" {
  create_shop "INSERT INTO t VALUES (1, 'a')"
  run_clickhouse "CREATE TABLE t (id Int32) ENGINE = Memory"
  run -3 copy_tables
  assert_contains "$output" "holds rows that pgcdc did not put there"
  wait_for_released shop
  copy_tables --replace
  run_clickhouse "DROP TABLE $(run_clickhouse "SHOW TABLES LIKE '_pgcdc_rows%'")"
  copy_tables
  target_is_equal
}

@test "clickhouse: reads the authentication errors, other errors and version of a real HTTP server" {
  address=$(service_start clickhouse)
  echo secret >password
  CLICKHOUSE_PASSWORD=wrong run -3 pgcdc-apply -d "clickhouse+http://cdc@$address" </dev/null
  assert_contains "$output" "Wrong password" --password-file
  run -3 pgcdc-apply -d "clickhouse+http://cdc@$address/absent" --password-file password </dev/null
  assert_contains "$output" "Create the database first"
  run -3 pgcdc-apply -d "clickhouse+http://cdc@$address" --password-file password </dev/null
  assert_contains "$output" 'reports version "18.' "ClickHouse 24 or later"
  service_stop clickhouse
  run -2 pgcdc-apply -d "clickhouse+http://cdc@$address" --password-file password </dev/null
  assert_contains "$output" "could not reach"
}

@test "clickhouse: a truncated partition is deleted by its bounds, and --on-drop decides about a dropped one" {
  list_ids() { run_clickhouse "SELECT id FROM t ORDER BY id" | xargs --no-run-if-empty; }
  check_drop_options list_ids
  wait_until cluster_drop_slots src
  create_test_databases bounds
  target_clear
  run_sql "$SRC" <"$ROOT/tests/helpers/partition-bounds.sql" >/dev/null
  start_partitions "$RANGE_TABLE"
  assert_maintenance "" "TRUNCATE t_2"
  run_sql "$SRC" "CREATE TABLE h (id int PRIMARY KEY) PARTITION BY HASH (id)" "CREATE TABLE h_a (id int PRIMARY KEY)" \
    "CREATE TABLE h_b PARTITION OF h FOR VALUES WITH (MODULUS 2, REMAINDER 0)" \
    "INSERT INTO h_a SELECT g FROM generate_series(1, 9) g WHERE satisfies_hash_partition('h'::regclass, 2, 1, g)"
  sync_partitions
  run_sql "$SRC" "ALTER TABLE h ATTACH PARTITION h_a FOR VALUES WITH (MODULUS 2, REMAINDER 1)"
  for number in 2 3; do
    run_sql "$SRC" <<<"SELECT 'TRUNCATE ' || oid::regclass FROM pg_class
      WHERE relkind = 'r' AND relispartition AND relname LIKE '%$number' \gexec"
    sync_partitions
    target_is_equal
  done
}

@test "clickhouse: a resync keeps the rows of a dropped hash partition" {
  start_partitions "CREATE TABLE h (id int, at timestamptz, n int, PRIMARY KEY (id, at)) PARTITION BY HASH (id, at)" \
    "CREATE TABLE h_0 PARTITION OF h FOR VALUES WITH (MODULUS 2, REMAINDER 0)" \
    "CREATE TABLE h_1 PARTITION OF h FOR VALUES WITH (MODULUS 2, REMAINDER 1)" \
    "INSERT INTO h SELECT g, '2020-01-01 00:00+00'::timestamptz + g * interval '0.5 s', 0 FROM generate_series(1, 40) g"
  kept_count=$(run_sql "$SRC" "SELECT count(*) FROM h_0")
  run_sql "$SRC" "DROP TABLE h_0"
  sync_partitions
  run_sql "$SRC" "ALTER TABLE h ALTER n TYPE int USING 1" "DELETE FROM h WHERE id > (SELECT min(id) FROM h)"
  sync_partitions
  assert_clickhouse "SELECT n, count() FROM h GROUP BY n ORDER BY n" "0|$kept_count 1|1"
  assert_eq "$(count_storages)" 1
}

@test "clickhouse: readers see the old rows until a resync is complete, also after kill -9" {
  export SINK='pgcdc-apply -d "$TARGET" --commit-interval=50ms'
  create_big_table
  sync_sink
  rewrite_big_table
  run_until_last_chunk
  assert_clickhouse "SELECT count(), min(n) FROM big" "6000|1"
  kill_during_resyncs 4 800
  target_is_equal
  assert_eq "$(count_storages)" 2
}

@test "clickhouse: the warehouse guide leads from a slot to a query" {
  run_sql "$SRC" "CREATE TABLE orders (id int PRIMARY KEY, total numeric(12, 2)); INSERT INTO orders VALUES (1, 1.5), (2, 2)"
  print_recipe ClickHouse sh warehouse | CLICKHOUSE_URL=$TARGET bash -eo pipefail
  assert_clickhouse "$(print_recipe ClickHouse sql warehouse)" "2|3.5"
}

@test "clickhouse: pgcdc-lag reads the position, and does not take the feed over" {
  check_lag run_clickhouse "SELECT name FROM system.tables WHERE database = 'shop' ORDER BY name"
}

@test "clickhouse: a chunk whose position was not stored is in a history once" {
  export SINK='pgcdc-apply -d "$TARGET" --history --commit-interval=1ms'
  create_big_table
  run_sql "$SRC" "DROP PUBLICATION shop; CREATE PUBLICATION shop FOR TABLE t"
  sync_sink
  run_sql "$SRC" "ALTER PUBLICATION shop ADD TABLE big"
  # As after a kill -9, the rows of a chunk are inserted, and the ledger with its cursor is not.
  run_clickhouse "ALTER TABLE _pgcdc_state ADD CONSTRAINT no_cursor CHECK NOT match(state, '\"rows\":[1-9]')"
  wait_for_released shop
  bg_start pipe "$STREAM | stdbuf -oL sed -n '1,/ctl.:.checkpoint.*rows.:[1-9]/p' | $SINK"
  wait_for_stderr pipe no_cursor
  bg_kill pipe
  run_clickhouse "ALTER TABLE _pgcdc_state DROP CONSTRAINT no_cursor"
  sync_sink
  assert_clickhouse "SELECT count(), uniqExact(id) FROM big" "6000|6000"
}

@test "clickhouse: an interrupted snapshot leaves no rows in a history" {
  create_shop "INSERT INTO t VALUES (1, 'a')"
  copy_tables --history
  run_sql "$SRC" "INSERT INTO t SELECT g, repeat('x', 1000000) FROM generate_series(2, 60) g"
  pgcdc-snapshot -d "$SRC" -S shop | sed -n '1,/"key":{"id":59}/p' >part
  run -2 run_pgcdc_apply --history -f part
  apply_backlog --history
  assert_clickhouse "SELECT _cdc_op, count() FROM t GROUP BY 1 ORDER BY 1" "c|59 r|1"
}

@test "clickhouse: a saved state still skips applied changes, in a table and in a history" {
  while read -r statement; do run_clickhouse "$statement"; done <"$ROOT/tests/samples/clickhouse-state-1.sql"
  run_pgcdc_apply -f "$ROOT/tests/samples/sink-state-1.ndjson"
  run_pgcdc_apply -f "$ROOT/tests/samples/sink-state-1.ndjson" --history --map public=history
  assert_clickhouse "SELECT * FROM t ORDER BY id" "1|a 2|b 3|c"
  assert_clickhouse 'SELECT _cdc_op, id FROM `history.t` ORDER BY id' "r|1 c|2 c|3"
  assert_clickhouse "SELECT count() FROM _pgcdc_rows_t_1b4061cd7e23" 3
}
