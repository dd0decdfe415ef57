#!/usr/bin/env bats
# Prefetching on a PostgreSQL target whose reads are slow.

load ../helpers/harness
load ../helpers/apply
load ../helpers/services
load ../helpers/slow_storage
CLUSTERS=src

TABLE="CREATE TABLE t (id int PRIMARY KEY, code text, rank int, note text);
  CREATE UNIQUE INDEX by_code ON t (code text_pattern_ops);
  CREATE INDEX by_expression ON t (lower(code), rank DESC) WHERE rank > 0;
  INSERT INTO t SELECT n, md5(n::text), n, repeat('x', 500) FROM generate_series(1, 12000) n"
PREFETCH_SESSIONS="FROM pg_stat_activity WHERE application_name = 'pgcdc-apply prefetch'"

setup_file() {
  harness_setup_file
  cluster_start_slow dst shared_buffers=1MB log_connections=on
}

setup() {
  harness_setup
  DST=$(create_database dst "dst_$BATS_TEST_NUMBER")
  export DST DST_DB=dst_$BATS_TEST_NUMBER
}

teardown() {
  if [[ -d $WORK/services/pgbouncer ]]; then service_kill pgbouncer; rm -r "$WORK/services/pgbouncer"; fi
  disable_slow_reads
  harness_teardown
}

# prepare_slow_target [STATEMENTS]: copies the table t, and makes the target's reads slow.
prepare_slow_target() {
  publish_tables "${1:-$TABLE}" copy_schema
  catch_up
  enable_slow_reads
}

update_rows() { run_sql "$SRC" "UPDATE t SET code = md5(code) WHERE id % 16 = $((RANDOM % 16))"; }

# start_pipe [CONNINFO [OPTION OF pgcdc-apply...]]
start_pipe() {
  export TARGET=${1:-$DST}
  bg_start pipe "pgcdc-stream -d \"\$SRC\" -S shop | pgcdc-apply -v -d \"\$TARGET\" ${*:2}"
}

# update_until COMMAND...: keeps the target busy until the command succeeds.
update_until() { wait_until update_and_run "$@"; }
update_and_run() { "$@" || { update_rows && wait_for_target && "$@"; }; }

wait_for_target() {
  local query="SELECT sum(hashtext(code)) FROM t"
  wait_for_sql "$DST" "$query" "$(run_sql "$SRC" "$query")"
}

has_logged() { grep -qF -- "$1" "$WORK/jobs/pipe/err"; }

has_probed_indexes() {
  assert_sql "$DST" "SELECT count(*) > 0 AND bool_and(idx_scan > 0) FROM pg_stat_user_indexes
    WHERE schemaname = 'public'" t
}

# is_prefetching_beside_client CONNINFO: a client gets a backend while the monitor and a worker run.
is_prefetching_beside_client() { [[ $(psql -XAtw -d "$1" -c "SELECT count(*) > 1 $PREFETCH_SESSIONS") == t ]]; }

assert_clean_stop() {
  disable_slow_reads
  wait_for_same_rows
  bg_stop pipe
  assert_status 0
}

@test "prefetch: reads every index for an ordinary role, and leaves free connections" {
  publish_tables "$TABLE" copy_schema
  run_sql "$DST" "CREATE ROLE writer LOGIN CONNECTION LIMIT 12; ALTER DATABASE $DST_DB OWNER TO writer;
    ALTER TABLE t OWNER TO writer"
  catch_up -d "$DST user=writer"
  enable_slow_reads
  start_pipe "$DST user=writer"
  update_until has_logged "prefetching, because the target waits for reads"
  # Half of the 11 free connections beyond a reserve of 4.
  update_until assert_sql "$DST" "SELECT count(*) $PREFETCH_SESSIONS" 3
  update_rows
  wait_for_target
  run_sql "$DST" "ALTER ROLE writer CONNECTION LIMIT 5"
  update_until has_logged "too few free connections"
  wait_for_sql "$DST" "SELECT count(*) $PREFETCH_SESSIONS" 0
  # The writer itself scans only the primary key.
  wait_until has_probed_indexes
  assert_clean_stop
  assert_lacks "$stderr" "could not prefetch"
}

@test "prefetch: reads the indexes of partitions" {
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY, code text, note text) PARTITION BY HASH (id);
    CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE t1 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 1); CREATE INDEX ON t (code)"
  publish_tables "INSERT INTO t SELECT n, md5(n::text), repeat('x', 500) FROM generate_series(1, 12000) n" \
    copy_schema
  catch_up
  enable_slow_reads
  start_pipe
  update_until has_logged "prefetching, because"
  update_rows
  assert_clean_stop
  assert_lacks "$stderr" "could not prefetch"
  wait_until has_probed_indexes
}

@test "prefetch: does not stop DDL, a truncate or the writer when its sessions end" {
  prepare_slow_target
  start_pipe
  update_until has_logged "prefetching, because"
  run_sql "$SRC" "UPDATE t SET code = md5(code) WHERE id % 16 = 1; ALTER TABLE t ADD extra int;
    UPDATE t SET extra = 1 WHERE id % 16 = 2"
  update_until assert_sql "$DST" "SELECT bool_or(pg_terminate_backend(pid)) $PREFETCH_SESSIONS" t
  run_sql "$SRC" "UPDATE t SET code = md5(code) WHERE id % 16 = 3; TRUNCATE t;
    INSERT INTO t SELECT n, n FROM generate_series(1, 500) n"
  assert_clean_stop
}

@test "prefetch: stays off on a cached target, and with --no-prefetch" {
  local connection_count
  prepare_slow_target "$TABLE; CREATE TABLE small (id int)"
  update_rows
  connection_count=$(cluster_print_log dst | grep -c 'connection authorized')
  follow_without_snapshot --no-prefetch
  assert_eq "$(cluster_print_log dst | grep -c 'connection authorized')" $((connection_count + 1))
  run_sql "$SRC" "INSERT INTO small SELECT generate_series(1, 5000)"
  disable_slow_reads
  run -0 --separate-stderr follow_without_snapshot -v
  assert_lacks "$stderr" "prefetching, because"
  assert_same_rows
}

@test "prefetch: leaves a connection of a pooler to the application" {
  local directory=$WORK/services/pgbouncer address pooled
  prepare_slow_target
  mkdir -p "$directory"
  printf '%s\n' '[databases]' "target = $DST pool_mode=session pool_size=4" >"$directory/pools.ini"
  address=$(service_start pgbouncer)
  pooled="host=127.0.0.1 port=${address#*:} user=postgres password=$(<"$directory/password") dbname=target"
  start_pipe "$pooled"
  update_until has_logged "prefetching, because"
  update_until is_prefetching_beside_client "$pooled"
  assert_clean_stop
}
