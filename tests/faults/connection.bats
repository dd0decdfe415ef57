#!/usr/bin/env bats
# Connection options, the exit status of failed connections, and the restrictions of hosted servers.

load ../helpers/harness
SETTINGS=(listen_addresses=127.0.0.1 track_commit_timestamp=on max_replication_slots=3)

setup() {
  harness_setup
  ROLE=role_$BATS_TEST_NUMBER
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')" \
    "CREATE ROLE $ROLE LOGIN" "GRANT SELECT ON t TO $ROLE"
  run_sql "$DST" "CREATE ROLE $ROLE LOGIN" "ALTER DATABASE $DST_DB OWNER TO $ROLE" \
    "GRANT ALL ON SCHEMA public TO $ROLE"
}

# drain_slot [APPLY OPTION...]
drain_slot() { pgcdc-stream -d "$SRC" -S shop --snapshot --once | pgcdc-apply -d "$DST" "$@"; }

# revoke_functions CONNINFO REGEX
revoke_functions() {
  run_sql "$1" "SELECT format('REVOKE EXECUTE ON FUNCTION %s FROM public;', oid::regprocedure)
    FROM pg_proc WHERE proname ~ '$2'" | run_sql "$1"
}

WAL_FUNCTIONS='^pg_(current_wal|last_wal|walfile)_'

@test "connection: a rejected login is status 3, an invalid option 1, and an outage 2" {
  local tcp
  tcp=$(cluster_get_tcp_conninfo src "$SRC_DB")
  run -3 pgcdc-slot list -w -d "$tcp password=wrong"
  assert_contains "$output" "password authentication failed"
  run -3 pgcdc-slot list -w -d "${tcp/password=/application_name=}"
  run -3 pgcdc-slot list -d "$tcp sslmode=require"
  run -3 pgcdc-snapshot -d "$SRC dbname=missing"
  run -3 pgcdc-snapshot -d "$SRC user=missing"
  run -3 pgcdc-snapshot -d "$SRC options=-cmissing=1"
  run -3 pgcdc-stream -d "$SRC user=$ROLE" -S shop --once
  run -1 pgcdc-slot list -d service=missing
  run -1 pgcdc-slot list -d "$SRC sslmode=typo"
  run -1 pgcdc-slot list -d "$tcp port=typo"
  run -2 pgcdc-slot list -d "$SRC host=$PWD"
  run_sql "$SRC" "ALTER ROLE $ROLE CONNECTION LIMIT 0"
  run -2 pgcdc-slot list -d "$SRC user=$ROLE"
  run_sql "$SRC" "ALTER ROLE $ROLE CONNECTION LIMIT -1" "REVOKE CONNECT ON DATABASE $SRC_DB FROM public"
  run -3 pgcdc-slot list -d "$SRC user=$ROLE"
  run_sql "$SRC" "ALTER ROLE $ROLE NOLOGIN"
  run -3 pgcdc-slot list -d "$SRC user=$ROLE"
}

@test "connection: a service file's options take precedence over the defaults" {
  local option
  # libpq parses each option only if it is the one in effect.
  for option in connect_timeout keepalives_idle keepalives_interval keepalives_count tcp_user_timeout; do
    cluster_get_tcp_conninfo src | tr ' ' '\n' | sed "1i [source]
      \$a $option=typo" >"$PGSERVICEFILE"
    run -1 pgcdc-slot list -d service=source
    assert_contains "$output" "$option"
  done
  printf '[source]\n%s\nreplication=database\n' "${SRC// /$'\n'}" >"$PGSERVICEFILE"
  pgcdc-snapshot -d service=source | pgcdc-apply -d "$DST"
  assert_same_rows
}

@test "hosted: a copy without a slot needs no WAL function on either server" {
  local guard
  revoke_functions "$SRC" "$WAL_FUNCTIONS"
  revoke_functions "$DST" "$WAL_FUNCTIONS"
  for guard in position row; do
    for _ in 1 2; do
      run_sql "$SRC" "UPDATE t SET v = v || 'x'"
      pgcdc-snapshot -d "$SRC user=$ROLE" |
        pgcdc-apply -d "$DST user=$ROLE" --guard="$guard" --map "public=by_$guard"
      assert_sql "$DST" "SELECT v FROM by_$guard.t" "$(run_sql "$SRC" "SELECT v FROM t")"
    done
  done
  pgcdc-snapshot -d "$SRC user=$ROLE" | pgcdc-apply -d "$DST user=$ROLE" --name same
  pgcdc-verify -d "$SRC user=$ROLE" --target "$DST user=$ROLE"
}

@test "hosted: a stream is applied without WAL functions or set_config() on the target" {
  require_version 15 "GRANT SET ON PARAMETER"
  revoke_functions "$DST" "$WAL_FUNCTIONS|^set_config\$"
  run_sql "$DST" "GRANT SET ON PARAMETER session_replication_role TO $ROLE"
  run_sql "$DST user=$ROLE" "CREATE TABLE parent (v text PRIMARY KEY)" \
    "CREATE TABLE t (id int PRIMARY KEY, v text REFERENCES parent)"
  pgcdc-slot create shop -d "$SRC" -t t
  DST="$DST user=$ROLE" drain_slot
  run_sql "$SRC" "INSERT INTO t VALUES (2, 'no parent')"
  DST="$DST user=$ROLE" drain_slot
  assert_same_rows
}

@test "origin: each transaction has its own commit time, also in a stream from the target" {
  local id start_ms=$((EPOCHSECONDS * 1000))
  run_sql "$DST" "CREATE TABLE t (id int PRIMARY KEY, v text)"
  pgcdc-slot create onward -d "$DST" -t t
  pgcdc-slot create shop -d "$SRC" -t t
  bg_start pipe 'pgcdc-stream -d "$SRC" -S shop --snapshot | pgcdc-apply -d "$DST" --origin east'
  wait_for_same_rows
  for id in 2 3; do
    run_sql "$SRC" "INSERT INTO t VALUES ($id)"
    wait_for_same_rows
  done
  assert_sql "$DST" "SELECT count(DISTINCT pg_xact_commit_timestamp(xmin)) FROM t" 3
  pgcdc-stream -d "$DST" -S onward --once --ack=none >events
  assert_eq "$(jq -s "[.[] | select(.op) | .source.ts_ms | select(. >= $start_ms)] | unique | length" events)" 3
}

@test "origin: a role that cannot set commit timestamps gets the GRANT as a hint" {
  pgcdc-snapshot -d "$SRC" -f events
  run_sql "$DST" "GRANT EXECUTE ON FUNCTION pg_replication_origin_create,
    pg_replication_origin_session_setup TO $ROLE"
  run -3 pgcdc-apply -d "$DST user=$ROLE" --origin west <events
  assert_contains "$output" GRANT pg_replication_origin_xact_setup
  run_sql "$DST" "GRANT EXECUTE ON FUNCTION pg_replication_origin_xact_setup TO $ROLE"
  pgcdc-apply -d "$DST user=$ROLE" --origin west <events
  assert_same_rows
}

@test "commit: a deferred trigger's error is status 3 with the server's message" {
  local condition
  pgcdc-slot create shop -d "$SRC" -t t
  drain_slot --fire-triggers
  run_sql "$SRC" "INSERT INTO t VALUES (2)"
  for condition in not_null_violation cardinality_violation; do
    run_sql "$DST" "DROP FUNCTION IF EXISTS reject_row CASCADE" \
      "CREATE FUNCTION reject_row() RETURNS trigger LANGUAGE plpgsql
         AS 'BEGIN RAISE $condition USING MESSAGE = ''rejected by the audit''; END'" \
      "CREATE CONSTRAINT TRIGGER audit AFTER INSERT ON t INITIALLY DEFERRED
         FOR EACH ROW EXECUTE FUNCTION reject_row()"
    run -3 drain_slot --fire-triggers
    assert_contains "$output" "rejected by the audit"
    wait_for_released shop
  done
}

@test "slots: a catch-up leaves the last free slot to another pipeline's snapshot" {
  pgcdc-slot create shop -d "$SRC" -t t
  run_sql "$SRC" "SELECT FROM pg_create_physical_replication_slot('other')" \
    "INSERT INTO t SELECT n, repeat('v', 100) FROM generate_series(2, 10000) n"
  pgcdc-stream -d "$SRC" -S shop --once --ack=none --catch-up-size=2MB -v >events 2>stderr
  assert_contains "$(<stderr)" "no spare slot"
  assert_lacks "$(<stderr)" "catching up on"
}

@test "slots: a snapshot waits for pgcdc's temporary slots, but not for permanent ones" {
  pgcdc-slot create shop -d "$SRC" -t t
  run_sql "$SRC" "SELECT FROM pg_create_physical_replication_slot('other')"
  bg_start holder "psql -X \"\$SRC application_name=holder\" -c \"SELECT pg_sleep(600)
    FROM pg_create_physical_replication_slot('pgcdc_tmp_catchup_1', temporary => true)\""
  wait_for_sql "$SRC" "SELECT count(*) FROM pg_replication_slots" 3
  bg_start copy 'pgcdc-snapshot -d "$SRC" -S shop | pgcdc-apply -d "$DST"'
  wait_for_stderr copy "waiting for another pgcdc process"
  run_sql "$SRC" "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'holder'"
  bg_wait copy
  assert_status 0
  assert_same_rows
  run_sql "$SRC" "SELECT FROM pg_create_physical_replication_slot('third')"
  run -3 pgcdc-snapshot -d "$SRC" -S shop
  assert_contains "$output" max_replication_slots
}

@test "ack: a command that ignores TERM is killed" {
  pgcdc-snapshot -d "$SRC" -f events
  bg_start ack "pgcdc-ack -- sh -c 'trap \"\" TERM; echo started; exec sleep 600' <events"
  wait_for_stdout ack started
  bg_signal ack TERM pgcdc-ack
  bg_wait ack
  assert_status 143
  assert_contains "$stderr" "sending KILL"
}
