# shellcheck shell=bash
# Slots that other tools made, their readers, and WAL for them to hold. All in $SRC.

create_logical_slot() { run_sql "$SRC" "SELECT FROM pg_create_logical_replication_slot('$1', '${2:-pgoutput}')"; }
create_physical_slot() { run_sql "$SRC" "SELECT FROM pg_create_physical_replication_slot('$1', true)"; }

advance_slot() {
  run_sql "$SRC" "SELECT FROM pg_replication_slot_advance('$1', pg_current_wal_flush_lsn())"
}

# write_wal MEGABYTES
write_wal() {
  run_sql "$SRC" "SELECT pg_logical_emit_message(true, 'filler', repeat('x', 65536))
    FROM generate_series(1, $1 * 16)" >/dev/null
}

# start_slot_reader SLOT: a job of that name reads it with PostgreSQL's own client, and confirms at once.
start_slot_reader() {
  bg_start "$1" "pg_recvlogical -d \"\$SRC\" -S $1 --start --no-loop -s 1 -F 1 -f $1.out \
    -o proto_version=1 -o publication_names=${2:-$1}"
  wait_for_streaming "$1"
}

set_setting() {
  run_sql "$SRC" "ALTER SYSTEM SET $1 = '$2'" "SELECT FROM pg_reload_conf()"
  wait_for_sql "$SRC" "SHOW $1" "$2"
}

# Until a checkpoint has removed WAL that the slot needs. The limit is lifted again.
invalidate_slot() {
  set_setting max_slot_wal_keep_size 1MB
  wait_until try_to_invalidate_slot "$1"
  run_sql "$SRC" "ALTER SYSTEM RESET max_slot_wal_keep_size" "SELECT FROM pg_reload_conf()"
  wait_for_sql "$SRC" "SHOW max_slot_wal_keep_size" -1
}

try_to_invalidate_slot() {
  write_wal 3
  run_sql "$SRC" CHECKPOINT
  assert_sql "$SRC" "SELECT wal_status FROM pg_replication_slots WHERE slot_name = '$1'" lost
}

# open_transaction STATEMENT: the job "open" leaves it uncommitted.
open_transaction() {
  echo "SET client_connection_check_interval = 100; BEGIN; $1; SELECT pg_sleep(600);" >open.sql
  bg_start open 'psql -Xq -d "$SRC application_name=forgetful" -f open.sql'
  wait_for_sql "$SRC" "SELECT wait_event FROM pg_stat_activity
    WHERE application_name = 'forgetful'" PgSleep
}

end_transaction() {
  run_sql "$SRC" "SELECT FROM pg_stat_activity, pg_terminate_backend(pid, 60000)
    WHERE application_name = 'forgetful'"
}

list_publications() { run_sql "$SRC" "SELECT string_agg(pubname, ' ' ORDER BY pubname) FROM pg_publication"; }

list_published_tables() {
  run_sql "$SRC" "SELECT string_agg(tablename, ' ' ORDER BY tablename) FROM pg_publication_tables
    WHERE pubname = '$1'"
}

# The pipeline of slot "shop". Options go to pgcdc-stream.
sync_once() { pgcdc-stream -d "$SRC" -S shop --once "$@" | pgcdc-apply -d "$DST"; }

# The same as the job "pipe".
start_pipeline_job() {
  bg_start pipe "pgcdc-stream -d \"\$SRC\" -S shop $* | pgcdc-apply -d \"\$DST\""
  wait_for_streaming shop
}

# create_shop_tables [OPTION OF CREATE...]: two tables, one of which has no key, and their copies.
create_shop_tables() {
  run_sql "$SRC" "CREATE TABLE orders (id int PRIMARY KEY, v text); CREATE TABLE log (v int);
    ALTER TABLE log REPLICA IDENTITY FULL"
  pgcdc-slot create shop -d "$SRC" --all-tables "$@"
  run_sql "$SRC" "INSERT INTO orders SELECT generate_series(1, 9); INSERT INTO log VALUES (0), (0)"
  sync_once --snapshot
}

# run_order_transaction N: one transaction that a copy must get exactly once.
run_order_transaction() {
  run_sql "$SRC" "DELETE FROM orders WHERE id = $1; INSERT INTO orders VALUES (100 + $1);
    INSERT INTO log VALUES ($1)"
}

# run_runbook_block SECTION N: runs the commands of that section's Nth block.
run_runbook_block() {
  local script
  script=$(awk -v title="## $1" -v block_number="$2" '/^## / { inside = $0 == title }
    /^```/ { is_selected = inside && $0 == "```sh" && ++blocks == block_number; next } is_selected' \
    "$ROOT/share/doc/runbook.md")
  [[ -n $script ]] || fail "the runbook has no block $2 under $1" || return
  PSQLRC=/dev/null bash -e -o pipefail -c "$script"
}
