#!/usr/bin/env bats
# pgcdc-cutover: its check, the write block, failures, kills and the rollback.

load ../helpers/harness

FORWARD='pgcdc-stream -d "$SRC" -S shop --snapshot | pgcdc-apply -d "$DST"'
REVERSE='pgcdc-stream -d "$DST" -S back --snapshot | pgcdc-apply -d "$SRC"'
CUTOVER='pgcdc-cutover -d "$SRC" -S shop --target "$DST" --reverse-slot back --max-pause 60s'
INSERT="INSERT INTO orders (note) VALUES ('new') RETURNING id"
BLOCKED="pgcdc-cutover has blocked writes"

# start_pipeline [SQL]: runs SQL after creating the table orders, and replicates to the same schema.
start_pipeline() {
  run_sql "$SRC" "CREATE TABLE orders (id serial PRIMARY KEY, note text);
    INSERT INTO orders (note) VALUES ('a'), ('b'); ${1-}"
  copy_schema
  pgcdc-slot create shop -d "$SRC" --all-tables
  bg_start forward "$FORWARD"
}

run_cutover() { eval "$CUTOVER" '"$@"'; }

# assert_blocked CONNINFO SQL
assert_blocked() {
  run -1 run_sql "$@"
  assert_contains "$output" "$BLOCKED"
}

# assert_no_residue CONNINFO SLOTS: the database has no write block, and only these slots and publications.
assert_no_residue() {
  assert_sql "$1" "SELECT to_regclass('pgcdc.write_block'), (SELECT count(*) FROM pg_trigger WHERE tgname ~ 'pgcdc'),
    (SELECT string_agg(slot_name, ' ') FROM pg_replication_slots), (SELECT string_agg(pubname, ' ') FROM pg_publication)" "|0|$2|$2"
}

# open_session NAME CONNINFO: starts a psql job, to which send_sql writes.
open_session() {
  mkfifo "$1.fifo"
  bg_start "$1" "psql -XAt -d '$2 application_name=$1' <>$1.fifo"
}

# send_sql NAME SQL: returns once the session has run SQL.
send_sql() {
  local marker=done$SRANDOM
  printf '%s;\n\\echo %s\n' "$2" "$marker" >"$1.fifo"
  wait_for_stdout "$1" "$marker"
}

# wait_for_lock_wait CONNINFO APPLICATION
wait_for_lock_wait() {
  wait_for_sql "$1" "SELECT count(*) FROM pg_stat_activity
    WHERE application_name = '$2' AND wait_event_type = 'Lock'" 1
}

@test "cutover: the check names each problem, and changes nothing" {
  start_pipeline "CREATE TABLE keyless (v int); CREATE UNLOGGED TABLE cache (v int)"
  run_sql "$SRC" "CREATE INDEX by_note ON orders (note); CREATE SEQUENCE invoices"
  run -3 run_cutover --yes
  assert_contains "$output" "table public.keyless is not published" "sequence public.invoices is missing" by_note

  run_sql "$DST" "CREATE INDEX by_note ON orders (note); CREATE SEQUENCE invoices"
  run -0 run_cutover -T keyless
  assert_contains "$output" "leave behind public.keyless" "copy unlogged table public.cache" "The check passed"

  run_sql "$DST" "UPDATE orders SET note = 'damaged' WHERE id = 2"
  run -3 run_cutover -T keyless --yes
  assert_contains "$output" "id=2" "the source accepts writes"
  assert_no_residue "$SRC" shop
  assert_no_residue "$DST" ""

  bg_stop forward
  wait_for_released shop
  run -2 run_cutover -T keyless --timeout 200ms
  assert_contains "$output" "no stream is running"
}

@test "cutover: blocks every writer, carries unreplicated data, and rolls back without a copy" {
  start_pipeline "CREATE UNLOGGED TABLE cache (id int REFERENCES orders); INSERT INTO cache VALUES (1);
    CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE part_1 PARTITION OF parts DEFAULT;
    CREATE TABLE log (v int); ALTER TABLE log REPLICA IDENTITY FULL; INSERT INTO log VALUES (1), (1);
    CREATE MATERIALIZED VIEW totals AS SELECT count(*) FROM orders; CREATE MATERIALIZED VIEW report AS TABLE totals;
    SELECT lo_from_bytea(4711, 'old')"
  open_session reader "$SRC"
  send_sql reader "PREPARE add AS $INSERT; EXECUTE add; BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE log"
  run -0 run_cutover --yes

  send_sql reader "EXECUTE add; ROLLBACK"
  assert_contains "$(bg_get_stderr reader)" "$BLOCKED"
  assert_blocked "$SRC" "SET session_replication_role = replica; SET transaction_read_only = off; DELETE FROM log"
  assert_blocked "$SRC" "INSERT INTO part_1 VALUES (1)"
  assert_blocked "$SRC" "TRUNCATE cache"
  assert_sql "$DST" "SELECT (TABLE cache), (TABLE report), encode(lo_get(4711), 'escape'), nextval('orders_id_seq')" "1|3|old|4"
  assert_no_residue "$DST" back
  bg_wait forward
  assert_contains "${stderr,,}" "remove this pipeline"
  run -0 run_cutover --yes

  # A copy would remove this row.
  run_sql "$SRC" "SET pgcdc.bypass_write_block = on; INSERT INTO log VALUES (-1)"
  run_sql "$DST" "ALTER TABLE orders RENAME note TO remark" "INSERT INTO orders DEFAULT VALUES; INSERT INTO log VALUES (2);
    INSERT INTO parts VALUES (1); UPDATE cache SET id = 5; SELECT lo_put(4711, 0, 'new')"
  bg_start reverse "$REVERSE"
  wait_for_sql "$SRC" "SELECT string_agg(v::text, ' ' ORDER BY v) FROM log" "-1 1 1 2"
  run -3 pgcdc-cutover -d "$DST" -S back --target "$SRC" --yes
  assert_blocked "$SRC" "DELETE FROM log"
  run_sql "$SRC" "SET pgcdc.bypass_write_block = on; DELETE FROM log WHERE v = -1"

  run -0 pgcdc-cutover -d "$DST" -S back --target "$SRC" --reverse-slot shop --max-pause 60s --yes
  assert_same_rows
  assert_blocked "$DST" "DELETE FROM log"
  assert_sql "$SRC" "INSERT INTO orders (remark) VALUES ('back') RETURNING id, (TABLE cache), encode(lo_get(4711), 'escape')" "6|5|new"
  bg_start forward "$FORWARD"
  wait_for_same_rows

  run -0 pgcdc-cutover -d "$DST" --unblock
  assert_no_residue "$DST" ""
}

# hold_cutover_at TRIGGER_DEFINITION: starts a cutover that stops where that trigger of the target fires.
hold_cutover_at() {
  wait_for_same_rows
  open_session locker "$DST"
  send_sql locker "SELECT pg_advisory_lock(1)"
  run_sql "$DST" "CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS
    'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END'; CREATE $1 EXECUTE FUNCTION hold()"
  bg_start cutover "$CUTOVER --yes"
  wait_for_sql "$DST" "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgcdc-cutover' AND wait_event = 'advisory'" 1
}

@test "cutover: after kill -9 in the pause, the waiting writers continue and a rerun succeeds" {
  start_pipeline
  hold_cutover_at "TRIGGER hold AFTER DELETE ON pgcdc.claims FOR EACH ROW"
  bg_start writer "psql -XAtq -d '$SRC application_name=writer' -c \"$INSERT\""
  wait_for_lock_wait "$SRC" writer
  bg_kill cutover
  bg_kill locker
  bg_wait writer
  assert_status 0
  assert_blocked "$DST" "$INSERT"

  open_session slow "$SRC"
  send_sql slow "BEGIN; $INSERT"
  bg_start cutover "$CUTOVER --yes"
  wait_for_lock_wait "$SRC" pgcdc-cutover
  send_sql slow "UPDATE orders SET note = 'late'; COMMIT"
  bg_wait cutover
  assert_status 0
  assert_sql "$DST" "SELECT count(*), nextval('orders_id_seq') FROM orders WHERE note = 'late'" "4|5"
}

@test "cutover: after kill -9 between its two commits, a rerun unblocks the target" {
  start_pipeline
  hold_cutover_at "CONSTRAINT TRIGGER hold AFTER DELETE ON pgcdc.claims INITIALLY DEFERRED FOR EACH ROW"
  bg_kill cutover
  run_sql "$DST" "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity
    WHERE application_name = 'pgcdc-cutover' AND wait_event = 'advisory'"
  bg_kill locker
  assert_blocked "$SRC" "$INSERT"
  assert_blocked "$DST" "$INSERT"

  run -0 run_cutover --yes
  assert_sql "$DST" "$INSERT" 3
  wait_for_slot_names ""
  bg_start reverse "$REVERSE"
  wait_for_same_rows
}

@test "cutover: --max-pause releases the writers, and a signal undoes the preparation" {
  start_pipeline
  hold_cutover_at "TRIGGER hold AFTER DELETE ON pgcdc.claims FOR EACH ROW"
  bg_stop cutover
  assert_status 143
  assert_no_residue "$SRC" shop
  assert_no_residue "$DST" ""

  bg_start cutover "$CUTOVER --yes --max-pause 200ms"
  wait_for_stderr cutover "writes continue on the source"
  assert_sql "$SRC" "$INSERT" 3
}

@test "cutover: a pipeline that recreates its slot cannot overwrite the target afterwards" {
  run_sql "$SRC" "CREATE TABLE orders (id serial PRIMARY KEY, note text); CREATE PUBLICATION shop FOR TABLE orders"
  copy_schema
  pgcdc-slot create shop -d "$SRC" --publication shop
  bg_start forward 'pgcdc-stream -d "$SRC" -S shop --snapshot=when-needed | pgcdc-apply -d "$DST" --replace'
  run -0 run_cutover --yes
  run_sql "$DST" "$INSERT"
  bg_wait forward
  assert_status 3
  assert_contains "$stderr" "pgcdc-cutover has moved its writes"
  assert_contains "$stderr" "Remove this pipeline"
  assert_sql "$DST" "SELECT count(*) FROM orders" 1
}
