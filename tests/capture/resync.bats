#!/usr/bin/env bats
# Copies that run beside the stream, in chunks.

load ../helpers/harness
load ../helpers/open_transaction
load ../helpers/resync

@test "resync: a keyed table takes the changes that commit during its copy, and others overtake it" {
  create_keyed_table
  sync_once
  run_sql "$SRC" "ALTER TABLE big ALTER n TYPE bigint USING n + 1"
  start_blocked_copy 1M
  change_big_table
  run_sql "$SRC" "INSERT INTO t VALUES (1, 'during the copy')"
  finish_copy
  assert_contains "$stderr" "notice: copying table public.big, which " "notice: copied table public.big: "
  assert_change_overtook_copy
}

@test "resync: a keyless table takes each change once, and readers see its old rows meanwhile" {
  create_keyless_table
  sync_once
  run_sql "$SRC" "ALTER TABLE big ALTER n TYPE int USING n + 1"
  start_blocked_copy 6M
  run_sql "$SRC" "INSERT INTO t VALUES (1, 'during the copy')"
  change_big_table
  assert_sql "$DST" "SELECT count(*), sum(n) FROM big" "$ROW_COUNT|0"
  finish_copy
}

@test "resync: a keyed copy resumes at its last chunk after kill -9" {
  create_keyed_table
  start_blocked_copy 10M
  wait_for_sql "$DST" "SELECT count(*) > 20000 FROM big" t
  kill_blocked_copy
  change_big_table
  run --separate-stderr bash -o pipefail -c "$STREAM --once | tee events | $APPLY"
  assert_status 0
  assert_contains "$stderr" "resuming the copy of table public.big after "
  assert_same_rows
  assert_fails grep -q '"ctl":"snapshot"' events
  (($(count_copied_rows events) < ROW_COUNT))
}

@test "resync: an open write transaction delays only the new table" {
  create_shop
  sync_once
  bg_start pipe "$STREAM | $APPLY"
  wait_for_streaming shop
  start_open_transaction writer released
  run_sql "$SRC" "CREATE TABLE big (id int PRIMARY KEY); INSERT INTO big VALUES (1)"
  wait_for_stderr pipe "copying table public.big, which "
  run_sql "$SRC" "INSERT INTO t VALUES (1, 'overtakes')"
  wait_for_same_rows t
  wait_until slot_has_passed "$(get_wal_position)"
  finish_copy
}

@test "resync: a file's chunked copy is right for a reader that ignores the members for it" {
  create_shop
  run_pgcdc_stream --snapshot --once -f events
  run_sql "$SRC" "CREATE UNLOGGED TABLE big AS SELECT i AS id FROM generate_series(1, 40000) i;
    ALTER TABLE big ADD PRIMARY KEY (id), SET LOGGED"
  run_pgcdc_stream --snapshot --once -f events
  grep -q '"chunked":true' events
  sed -E 's/"(chunked|copy)":/"unknown_\1":/' events | pgcdc-apply -d "$DST"
  assert_same_rows
}
