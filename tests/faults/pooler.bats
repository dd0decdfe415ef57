#!/usr/bin/env bats
# The programs behind PgBouncer.

load ../helpers/harness
load ../helpers/services

# start_pooler 'POOL OPTIONS' ['SETTING = VALUE'...]: sets $POOLED_SRC and $POOLED_DST.
start_pooler() {
  local directory=$WORK/services/pgbouncer address
  mkdir -p "$directory"
  printf '%s\n' "${@:2}" '[databases]' "source = $SRC $1" "target = $DST $1" \
    >"$directory/pools.ini"
  address=$(service_start pgbouncer)
  POOLER="host=127.0.0.1 port=${address#*:} user=postgres password=$(<"$directory/password")"
  export POOLER POOLED_SRC="$POOLER dbname=source" POOLED_DST="$POOLER dbname=target"
}

# run_pooled CONNINFO STATEMENT...: like sql, but without its PGOPTIONS, which PgBouncer rejects.
run_pooled() {
  local statement commands=()
  for statement in "${@:2}"; do commands+=(-c "$statement"); done
  psql -XqAtw -v ON_ERROR_STOP=1 -d "$1" "${commands[@]}"
}

# Prints the state that a client of the pool inherits, except the settings that PgBouncer sets per client.
get_session_state() {
  run_pooled "$1" "SELECT name, setting FROM pg_settings WHERE source = 'session'
      AND name NOT IN ('application_name', 'client_encoding')
    UNION ALL SELECT 'prepared', name FROM pg_prepared_statements
    UNION ALL SELECT 'lock', objid::text FROM pg_locks WHERE locktype = 'advisory'
    UNION ALL SELECT 'listen', pg_listening_channels()
    UNION ALL SELECT 'temporary', relname FROM pg_class WHERE relpersistence = 't'
    UNION ALL SELECT 'origin', '' WHERE pg_replication_origin_session_is_setup()"
}

assert_no_session_state() {
  run -0 get_session_state "$1"
  assert_eq "$output" ""
}

assert_mode_refused() {
  run -3 "$@"
  assert_contains "$output" "transaction or statement mode"
}

assert_programs_refuse() {
  pgcdc-snapshot -d "$SRC" -f events
  assert_mode_refused pgcdc-apply -d "$POOLED_DST" --origin east <events
  assert_mode_refused pgcdc-snapshot -d "$POOLED_SRC"
  assert_mode_refused pgcdc-slot create shop -d "$POOLED_SRC" -t t
  assert_mode_refused pgcdc-lag -d "$POOLED_SRC"
  assert_mode_refused pgcdc-lag -d "$SRC" --target "$POOLED_DST"
  assert_mode_refused pgcdc-verify -d "$POOLED_SRC" --target "$DST"
  assert_mode_refused pgcdc-verify -d "$SRC" --target "$POOLED_DST"
  run -3 pgcdc-stream -d "$POOLED_SRC" -S shop --once
  assert_contains "$output" "cannot open a replication connection through this pooler"
  assert_no_session_state "$POOLED_SRC"
  assert_no_session_state "$POOLED_DST"
}

setup() {
  harness_setup
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)"
}

teardown() {
  service_kill pgbouncer
  rm -r "$WORK/services/pgbouncer"
  harness_teardown
}

@test "pooler: session mode works, and leaves no state even without a reset query" {
  start_pooler pool_mode=session 'server_reset_query ='
  pgcdc-snapshot -d "$POOLED_SRC" -j 2 | pgcdc-apply -d "$POOLED_DST" --name plain --map public=plain
  assert_sql "$DST" "TABLE plain.t" 1
  pgcdc-slot create shop -d "$POOLED_SRC" -t t
  run_sql "$SRC" "INSERT INTO t VALUES (2)"
  pgcdc-stream -d "$SRC" -S shop --snapshot --once | pgcdc-apply -d "$POOLED_DST"
  assert_same_rows
  pgcdc-verify -d "$POOLED_SRC" -S shop --target "$POOLED_DST"
  pgcdc-lag -d "$POOLED_SRC" --target "$POOLED_DST" --interval 0s --check
  wait_until assert_no_session_state "$POOLED_SRC"
  wait_until assert_no_session_state "$POOLED_DST"
}

@test "pooler: a parallel load uses only the connections that the pool has" {
  run_sql "$SRC" "INSERT INTO t SELECT generate_series(2, 10000)"
  pgcdc-snapshot -d "$SRC" -f snapshot
  start_pooler "pool_mode=session pool_size=2"
  run -0 --separate-stderr pgcdc-apply -d "$POOLED_DST" -j 4 -f snapshot
  assert_contains "$stderr" "the pooler has no free connection"
  assert_same_rows
}

@test "pooler: transaction mode with one backend is refused before any state is set" {
  start_pooler "pool_mode=transaction pool_size=1"
  assert_programs_refuse
}

@test "pooler: statement mode is refused, and so is an ignored replication parameter" {
  start_pooler pool_mode=statement 'ignore_startup_parameters = replication'
  assert_programs_refuse
}

@test "pooler: transaction mode is refused in a round-robin pool, idle or busy" {
  start_pooler "pool_mode=transaction pool_size=2" 'server_round_robin = 1'
  echo "SELECT pg_sleep(0.002)" >load.sql
  pgbench -n -c 2 -t 20 -f load.sql "$POOLED_SRC"
  assert_mode_refused pgcdc-slot list -d "$POOLED_SRC"
  bg_start load 'pgbench -n -c 3 -T 600 -f load.sql "$POOLED_SRC"'
  for _ in {1..10}; do assert_mode_refused pgcdc-slot list -d "$POOLED_SRC"; done
  bg_is_running load
}

@test "pooler: in a session pool of one, --origin tags pgcdc's writes and no later client's" {
  start_pooler "pool_mode=session pool_size=1"
  run_sql "$DST" "CREATE TABLE t (id int PRIMARY KEY)"
  pgcdc-slot create back -d "$DST" -t t
  pgcdc-slot create shop -d "$SRC" -t t
  bg_start pipe 'pgcdc-stream -d "$SRC" -S shop --snapshot | pgcdc-apply -d "$POOLED_DST" --origin east'
  wait_for_same_rows
  run_sql "$SRC" "INSERT INTO t VALUES (2)"
  wait_for_same_rows
  run -2 pgcdc-slot list -d "$POOLED_DST connect_timeout=1"
  assert_contains "$output" "pool is full"
  bg_kill pipe
  wait_until assert_no_session_state "$POOLED_DST"
  run_pooled "$POOLED_DST" "INSERT INTO t VALUES (100)"
  pgcdc-stream -d "$DST" -S back --skip-origin east --once --ack=none >events
  assert_eq "$(jq 'select(.op == "c") | .after.id' events)" 100
}

@test "pooler: a rejected login is status 3, and a lost backend status 2" {
  start_pooler pool_mode=session
  run -3 pgcdc-slot list -d "$POOLED_SRC password=wrong"
  run -3 pgcdc-slot list -d "$POOLER dbname=missing"
  bg_start holder 'psql -X "$SRC" -c "BEGIN; LOCK t; SELECT pg_sleep(600)"'
  wait_for_sql "$SRC" "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'" 1
  bg_start snapshot 'pgcdc-snapshot -d "$POOLED_SRC"'
  wait_for_sql "$SRC" "SELECT count(*) FROM pg_locks WHERE NOT granted" 1
  run_pooled "$POOLER dbname=pgbouncer" "KILL source"
  bg_wait snapshot
  assert_status 2
  # The lock's transaction outlives its client, and would block the next test's slot creation.
  run_sql "$SRC" "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
}

@test "pooler: --origin survives a transaction that is rolled back and repeated" {
  start_pooler pool_mode=session
  pgcdc-slot create shop -d "$SRC" -t t
  bg_start pipe 'pgcdc-stream -d "$SRC" -S shop --snapshot | pgcdc-apply -d "$POOLED_DST" --origin east'
  wait_for_same_rows
  run_sql "$SRC" "INSERT INTO t VALUES (2)"
  wait_for_same_rows
  # The next optimistic transaction finds that another process has stored the feed's state.
  run_sql "$DST" "UPDATE pgcdc.feeds SET revision = revision + 1"
  run_sql "$SRC" "INSERT INTO t VALUES (3)"
  wait_for_same_rows
  bg_stop pipe
  assert_status 0
}
