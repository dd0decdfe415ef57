# shellcheck shell=bash
# A table whose chunked copy stops halfway, for the tests of a resync beside the stream.

source "$ROOT/tests/helpers/stream.bash"

STREAM='pgcdc-stream -d "$SRC" -S shop --snapshot'
APPLY='pgcdc-apply -d "$DST"'
ROW_COUNT=70000

sync_once() { run_pgcdc_stream --snapshot --once | pgcdc-apply -d "$DST"; }

# create_big_table 'SQL': after the first copy of table t, publishes the table big that the SQL creates.
# Its rows make about 15 MB of lines. The first and the last ten have a TOAST value.
create_big_table() {
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY, v text); CREATE PUBLICATION shop FOR TABLE t" \
    "$1; INSERT INTO big SELECT i, 0, CASE WHEN i NOT BETWEEN 11 AND $ROW_COUNT - 10
      THEN $(print_toasted_value) END FROM generate_series(1, $ROW_COUNT) i" \
    "SELECT FROM pg_create_logical_replication_slot('shop', 'pgoutput')"
  sync_once
  run_sql "$SRC" "ALTER PUBLICATION shop ADD TABLE big"
}

create_keyed_table() { create_big_table "CREATE TABLE big (id int PRIMARY KEY, n int, body text)"; }

create_keyless_table() {
  create_big_table "CREATE TABLE big (id int, n int, body text); ALTER TABLE big REPLICA IDENTITY FULL"
}

# start_blocked_copy SIZE: starts a pipeline that blocks after SIZE of lines from the copy's marker
# on, until finish_copy. The file "events" gets what the stream writes.
start_blocked_copy() {
  bg_start pipe "$STREAM | tee events | { sed -u '/\"chunked\"/q' && stdbuf -o0 head -c $1 &&
    touch blocked && until [[ -e released ]]; do sleep 0.05; done && cat; } | $APPLY"
  wait_until test -e blocked
}

finish_copy() {
  touch released
  wait_for_stderr pipe "copied table public.big"
  wait_for_same_rows
  bg_stop pipe
}

kill_blocked_copy() {
  bg_kill pipe
  wait_for_released shop
}

# Changes rows that have been copied and rows that have not, and leaves their TOAST values unchanged.
change_big_table() {
  run_sql "$SRC" "UPDATE big SET n = n + 1 WHERE id IN (1, 50, 69000, 69991)" \
    "UPDATE big SET id = -id WHERE id IN (2, 69992)" \
    "DELETE FROM big WHERE id IN (3, 51, 69001, 69993)" \
    "UPDATE big SET n = 7 WHERE id = 69994" "UPDATE big SET id = 3 WHERE id = 69994" \
    "INSERT INTO big VALUES (80000, 1, 'new')"
}

count_copied_rows() { grep -c '^{"op":"r".*"table":"big"' "$1"; }

# Table t's change must precede the last row of table big.
assert_change_overtook_copy() {
  assert_eq "$(grep -oP '^{"op":"[cr]","source":{"schema":"public","table":"\K\w+' events | uniq | paste -sd ' ')" \
    "big t big"
}
