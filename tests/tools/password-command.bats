#!/usr/bin/env bats
# Passwords from a command, which runs for each connection.

load ../helpers/harness
SETTINGS=(listen_addresses=127.0.0.1 log_connections=on)

# get_tcp_conninfo CLUSTER DATABASE: has a wrong password, which the command must override.
get_tcp_conninfo() { echo "host=127.0.0.1 port=$(cluster_get_port "$1") user=postgres dbname=$2 password=wrong"; }
count_logins() { cluster_print_log "$1" | grep -c 'connection authenticated.*scram' || true; }

setup() {
  harness_setup
  export SRC_TCP DST_TCP
  SRC_TCP=$(get_tcp_conninfo src "$SRC_DB")
  DST_TCP=$(get_tcp_conninfo dst "$DST_DB")
}

@test "password command: runs for each connection, to the source and to the target" {
  local cluster
  local -A earlier_logins
  for cluster in src dst; do
    earlier_logins[$cluster]=$(count_logins "$cluster")
    # The cat would consume the sink's input if the command had it.
    echo "cat; echo \$PGHOST \$PGPORT \$PGUSER \$PGDATABASE >>$cluster.runs; cat $WORK/clusters/$cluster/password" >"$cluster.sh"
  done
  run_sql "$SRC" "CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t (id int PRIMARY KEY, v mood); INSERT INTO t VALUES (1, 'ok');
    CREATE FUNCTION get_one() RETURNS int LANGUAGE sql AS 'SELECT 1'"
  pgcdc-slot create shop -d "$SRC_TCP" --password-command='sh src.sh' -t t
  pgcdc-schema copy -d "$SRC_TCP" --password-command='sh src.sh' --target "$DST_TCP" --target-password-command='sh dst.sh'
  assert_sql "$DST" "SELECT get_one()" 1

  bg_start pipe 'pgcdc-stream -v -d "$SRC_TCP" --password-command="sh src.sh" -S shop --snapshot |
    pgcdc-apply -v -d "$DST_TCP" --password-command="sh dst.sh"'
  wait_for_sql "$DST" "SELECT count(*) FROM t" 1
  run_sql "$SRC" "INSERT INTO t VALUES (2)"
  wait_for_sql "$DST" "SELECT count(*) FROM t" 2
  run_sql "$SRC" "SELECT pg_terminate_backend(active_pid, 60000) FROM pg_replication_slots" "INSERT INTO t VALUES (3)"
  wait_for_sql "$DST" "SELECT count(*) FROM t" 3
  pgcdc-verify -d "$SRC_TCP" --password-command='sh src.sh' -S shop --target "$DST_TCP" --target-password-command='sh dst.sh'
  bg_stop pipe
  assert_status 0

  for cluster in src dst; do
    assert_lacks "$stderr" "$(cluster_get_password "$cluster")"
    assert_eq "$(sort -u "$cluster.runs")" "127.0.0.1 $(cluster_get_port "$cluster") postgres ${cluster}_$BATS_TEST_NUMBER"
    (($(count_logins "$cluster") > earlier_logins[$cluster]))
    (($(wc -l <"$cluster.runs") >= $(count_logins "$cluster") - earlier_logins[$cluster]))
  done
}

@test "password command: a failure is reported without the command or the password" {
  run -2 pgcdc-slot list -d "$SRC_TCP" --password-command='echo session expired >&2; exit 7 # s3cret'
  assert_contains "$output" 'password of user "postgres": the password command exited with status 7' "detail: session expired"
  assert_lacks "$output" s3cret
  run -2 pgcdc-slot list -d "$SRC_TCP" --password-command='set -x; echo s3cret; false'
  assert_lacks "$output" s3cret
  run -3 pgcdc-slot list -d "$SRC_TCP" --password-command='echo s3cret'
  assert_contains "$output" "authentication failed" "came from the password command"
  assert_lacks "$output" s3cret
  run -1 pgcdc-slot list -d "$SRC_TCP" --password-command=./missing
  assert_contains "$output" "status 127"
  run -2 pgcdc-slot list -d "$SRC_TCP" --password-command=true
  assert_contains "$output" "printed no password"
  run -1 pgcdc-slot list -d "$SRC_TCP" --password-command='head -c 100000 /dev/zero'
  assert_contains "$output" "printed more than"
  run -2 pgcdc-slot list -d "$SRC_TCP connect_timeout=1" --password-command='sleep 600; true'
  assert_contains "$output" "the password command timed out after 1"
}
