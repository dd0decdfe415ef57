# shellcheck shell=bash
# Two copies of a pipeline on the slot "shop", whose roles are no superusers.

source "$ROOT/tests/helpers/slots.bash"

# Creates table t and the slot, and sets $STREAM, and $APPLY_DST for the sink's role.
create_standby_fixture() {
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (0, 'v')" \
    "CREATE ROLE reader_$SRC_DB LOGIN REPLICATION; GRANT SELECT ON t TO reader_$SRC_DB"
  pgcdc-slot create shop -d "$SRC" -t t
  run_sql "$DST" "CREATE ROLE writer_$DST_DB LOGIN; ALTER DATABASE $DST_DB OWNER TO writer_$DST_DB"
  export STREAM="pgcdc-stream -d '$SRC user=reader_$SRC_DB' -S shop --snapshot"
  export APPLY_DST="$DST user=writer_$DST_DB"
}

count_standbys() {
  run_sql "$SRC" "SELECT count(*) FROM pg_stat_replication WHERE application_name = 'pgcdc standby shop'"
}

has_standby() { (($(count_standbys) == 1)); }

# check_frozen_takeover [PROGRAM]: freezes a pipeline, or one of its programs, inside a target
# transaction. The second copy starts only then, so a slow machine cannot cause an earlier takeover.
check_frozen_takeover() {
  create_standby_fixture
  bg_start old "$STREAM --takeover-timeout 2s | pgcdc-apply -d \"\$APPLY_DST\" --batch-size 64kB"
  wait_for_same_rows
  SRC=$DST open_transaction "INSERT INTO t VALUES (100)"
  run_sql "$SRC" "INSERT INTO t SELECT n, repeat('v', 1000) FROM generate_series(1, 4000) n"
  wait_for_sql "$DST" "SELECT count(*) > 0 FROM pg_locks WHERE locktype = 'transactionid' AND NOT granted" t
  bg_signal old STOP "$@"
  SRC=$DST end_transaction
  [[ ${1-} == pgcdc-apply ]] || wait_for_released shop

  bg_start new "$STREAM | pgcdc-apply -d \"\$APPLY_DST\""
  wait_for_stderr new "terminating target session"
  run_sql "$SRC" "DELETE FROM t WHERE id > 10"
  wait_for_same_rows
  bg_signal old CONT
  bg_wait old
  assert_eq "$statuses" "2 2"
  run_sql "$SRC" "INSERT INTO t VALUES (-1, 'v')"
  wait_for_same_rows
}
