# shellcheck shell=bash
# The test harness: throwaway PostgreSQL clusters, SQL, background jobs and assertions.
#
# A bats file says `load helpers/harness`. It then has two clusters, "src" and "dst", and each test
# starts in an empty directory with the built programs on PATH, pipefail set, and two new databases:
#
#   @test "stream: follows an update" {
#     run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')"
#     pgcdc-slot create shop -d "$SRC" -t t
#     bg_start pipe 'pgcdc-stream -d "$SRC" -S shop --snapshot | pgcdc-apply -d "$DST"'
#     run_sql "$SRC" "UPDATE t SET v = 'b'"
#     wait_for_sql "$DST" "SELECT v FROM t" b
#     bg_stop pipe
#     assert_status 0
#     assert_same_rows
#   }
#
# $SRC and $DST are keyword conninfos, so "$SRC user=alice" is one too; $SRC_DB and $DST_DB are the
# databases' names. After each test its jobs, slots, extra clusters and ALTER SYSTEM settings are
# gone, and a stopped cluster runs again. Roles last until the end of the file.
#
# After the load, a file may set CLUSTERS=src (or CLUSTERS=) to start fewer, and SETTINGS=(a=b ...)
# for them. One that defines setup_file, setup, teardown or teardown_file calls the default, which
# is harness_setup_file and so on. A plain script sources this file and calls harness_open.
#
#   cluster.bash  cluster_start, _stop, _crash, _restart, _create_standby, _promote, _get_conninfo, ...
#   sql.bash      run_sql, create_database, copy_schema, has_same_rows, get_slot_position, get_server_version
#   jobs.bash     bg_start, bg_get_pids, bg_signal, bg_wait, bg_stop, bg_kill, bg_get_stdout, bg_get_stderr, wait_until
#   assert.bash   assert_eq, _status, _contains, _lacks, _sql, _same_rows, _fails, wait_for_*, require_*
#
# Environment: PG_BINDIR (the server's programs; default: the newest installed), PGCDC_BUILD (the
# build directory), DEADLINE (seconds that a wait may take).

ROOT=$(cd "${BASH_SOURCE[0]%/*}/../.." && pwd)
: "${PGCDC_BUILD:=$ROOT/build}" "${DEADLINE:=60}"
: "${PG_BINDIR:=$("$ROOT/tests/support/pg-bindir")}"
export ROOT PGCDC_BUILD PG_BINDIR
CLUSTERS="src dst"
SETTINGS=()

# shellcheck source=tests/helpers/jobs.bash
source "$ROOT/tests/helpers/jobs.bash"
# shellcheck source=tests/helpers/cluster.bash
source "$ROOT/tests/helpers/cluster.bash"
# shellcheck source=tests/helpers/sql.bash
source "$ROOT/tests/helpers/sql.bash"
# shellcheck source=tests/helpers/assert.bash
source "$ROOT/tests/helpers/assert.bash"

# Makes $WORK, which holds all that a run creates, and cuts libpq off from the user's servers.
create_work_directory() {
  unset PGHOSTADDR PGPORT PGDATABASE PGUSER PGPASSWORD PGSERVICE PGOPTIONS PGSSLMODE PGTZ PGDATA \
    PGDATESTYLE PGCLIENTENCODING PGAPPNAME PGTARGETSESSIONATTRS
  # Not under a deep TMPDIR of bats: the path of a socket holds about 100 bytes.
  WORK=$(mktemp -d "${PGCDC_TMPDIR:-/tmp}/pgcdc.XXXXXX")
  chmod 711 "$WORK"
  mkdir "$WORK/jobs" "$WORK/reports"
  mkdir -m 711 "$WORK/clusters"
  export WORK PATH="$PGCDC_BUILD/bin:$PG_BINDIR:$PATH" LC_ALL=C.UTF-8 PGHOST=$WORK/no-server \
    PGPASSFILE=$WORK/pgpass PGSERVICEFILE=$WORK/pg_service.conf XDG_STATE_HOME=$WORK/state
  # Messages without timestamps, so that tests can compare whole lines.
  export PGCDC_LOG_FORMAT=plain
  # A report fails the test even if the program's status is lost in a pipe.
  export ASAN_OPTIONS=log_path=$WORK/reports/sanitizer:exitcode=99 \
    UBSAN_OPTIONS=log_path=$WORK/reports/sanitizer:exitcode=99:print_stacktrace=1
}

remove_work_directory() {
  local name
  [[ -n ${WORK-} ]] || return 0
  for name in $(list_entries "$WORK/jobs"); do bg_remove "$name"; done
  for name in $(list_entries "$WORK/clusters"); do cluster_destroy "$name"; done
  rm -rf "$WORK"
}

# For plain scripts: enters an empty directory, and removes everything when the script ends.
harness_open() {
  create_work_directory
  trap remove_work_directory EXIT
  trap 'exit 130' INT
  trap 'exit 143' TERM HUP PIPE
  mkdir -m 700 "$WORK/files"
  cd "$WORK/files" || return
}

list_entries() {
  local path
  for path in "$1"/*; do
    if [[ -e $path ]]; then echo "${path##*/}"; fi
  done
}

# create_test_databases SUFFIX: points $SRC and $DST at new databases.
create_test_databases() {
  if [[ " $CLUSTERS " == *" src "* ]]; then
    SRC=$(create_database src "src_$1") || return
    export SRC SRC_DB=src_$1
  fi
  if [[ " $CLUSTERS " == *" dst "* ]]; then
    DST=$(create_database dst "dst_$1") || return
    export DST DST_DB=dst_$1
  fi
}

harness_setup_file() {
  local name
  create_work_directory
  for name in $CLUSTERS; do cluster_start "$name" "${SETTINGS[@]}"; done
}

harness_teardown_file() {
  remove_work_directory
}

harness_setup() {
  local name
  bats_require_minimum_version 1.5.0
  set -o pipefail
  cd "$BATS_TEST_TMPDIR" || return
  export XDG_STATE_HOME=$BATS_TEST_TMPDIR/.state
  # What setup_file started outlives the test.
  KEPT_JOBS=$(list_entries "$WORK/jobs")
  for name in $CLUSTERS; do
    cluster_is_unchanged "$name" || { cluster_destroy "$name" && cluster_start "$name" "${SETTINGS[@]}"; }
  done
  KEPT_CLUSTERS=$(list_entries "$WORK/clusters")
  create_test_databases "$BATS_TEST_NUMBER"
}

harness_teardown() {
  local name report reported=0
  for name in $(list_entries "$WORK/jobs" | grep -vxF "${KEPT_JOBS-}"); do
    # bats shows this only if the test failed.
    bg_get_stderr "$name" | tail -n 20 | sed "s/^/[$name] /"
    bg_remove "$name"
  done
  for name in $(list_entries "$WORK/clusters" | grep -vxF "${KEPT_CLUSTERS-}"); do
    cluster_destroy "$name"
  done
  for name in $CLUSTERS; do
    if cluster_is_unchanged "$name"; then wait_until cluster_drop_slots "$name"; fi
  done
  for report in $(list_entries "$WORK/reports"); do
    cat "$WORK/reports/$report"
    # A program that is killed during its leak check leaves a file without a finding.
    if grep -qE 'ERROR: |runtime error' "$WORK/reports/$report"; then reported=1; fi
    rm "$WORK/reports/$report"
  done
  return "$reported"
}

setup_file() { harness_setup_file; }
teardown_file() { harness_teardown_file; }
setup() { harness_setup; }
teardown() { harness_teardown; }
