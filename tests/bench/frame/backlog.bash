# shellcheck shell=bash
# A backlog that is written once and drained by each contender in turn.

# recreate_database CLUSTER DATABASE [TEMPLATE]
recreate_database() {
  run_sql "$(cluster_get_conninfo "$1")" "DROP DATABASE IF EXISTS $2 WITH (FORCE)" \
    "CREATE DATABASE $2 TEMPLATE ${3:-template0}"
}

recreate_source() {
  wait_until cluster_drop_slots src
  recreate_database src bench
}

# recreate_target [TEMPLATE]: makes $DST empty, or a copy of another database of its cluster.
recreate_target() { recreate_database dst bench "$@"; }

# create_workload_tables WORKLOAD: a new $SRC with the workload's tables, and the publication and slot "bench".
create_workload_tables() {
  recreate_source
  "setup_$1"
  run_sql "$SRC" "CREATE TABLE finish (id int PRIMARY KEY)" "CREATE PUBLICATION bench FOR ALL TABLES" \
    "VACUUM ANALYZE" "SELECT FROM pg_create_logical_replication_slot('bench', 'pgoutput')"
}

# create_backlog WORKLOAD [COMMAND...]: create_workload_tables, then the command, which may take a first copy, then the
# workload's changes. The last is one row in the table "finish". Sets $CHANGES to their number, and
# $END_LSN.
create_backlog() {
  create_workload_tables "$1"
  "${@:2}"
  run_sql "$SRC" "SELECT FROM pg_copy_logical_replication_slot('bench', 'bench_start')"
  "load_$1"
  run_sql "$SRC" "INSERT INTO finish VALUES (1)"
  ((++CHANGES))
  END_LSN=$(run_sql "$SRC" "SELECT pg_current_wal_lsn()")
}

# rewind_slot [PLUGIN]: puts the slot "bench" back to the start of the backlog.
rewind_slot() {
  wait_for_released bench
  run_sql "$SRC" "SELECT FROM pg_drop_replication_slot('bench')" \
    "SELECT FROM pg_copy_logical_replication_slot('bench_start', 'bench', false, '${1:-pgoutput}')"
}

# assert_same_sums [CONDITION]: assert_same_rows for big tables, by a checksum in each server. The
# condition picks the target's rows.
assert_same_sums() {
  local script
  script=$(run_sql "$SRC" "
    SELECT format('SELECT %L, count(*), sum(hashtextextended(ROW(%s)::text, 0)) FROM %I WHERE :rows;',
                  table_name, string_agg(quote_ident(column_name), ',' ORDER BY ordinal_position), table_name)
    FROM information_schema.columns WHERE table_schema = 'public' GROUP BY table_name")
  run_sql "$SRC" <<<"${script//:rows/true}" >source.sums &
  run_sql "$DST" <<<"${script//:rows/${1:-true}}" >target.sums
  wait $!
  diff source.sums target.sums >&2
}
