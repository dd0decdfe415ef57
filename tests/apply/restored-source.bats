#!/usr/bin/env bats
# A source that is restored on the same timeline, and so reuses positions that a sink holds.

load ../helpers/harness
load ../helpers/sinks

setup_file() {
  harness_setup_file
  REDIS=$(service_start redis)
  export REDIS
}

teardown_file() {
  service_stop redis
  harness_teardown_file
}

setup() {
  harness_setup
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY); CREATE PUBLICATION shop FOR TABLE t"
}

copy_tables_and_back_up_source() {
  local kind
  create_slots "$@"
  for kind; do run_pipeline "$kind" --snapshot; done
  save_source
}

@test "restored source: every sink refuses it until it is reset" {
  local kind kinds=(postgres sqlite redis ack file)
  copy_tables_and_back_up_source "${kinds[@]}"
  insert_rows 1 100
  for kind in "${kinds[@]}"; do run_pipeline "$kind"; done
  restore_source
  insert_rows 201 210
  insert_rows 211 400
  write_unpublished_wal
  for kind in "${kinds[@]}"; do assert_diverged transaction run_pipeline "$kind"; done
  assert_sql "$DST" "SELECT count(*), max(id) FROM t" "100|100"
  # Only the stored refusal remains as evidence.
  run_sql "$SRC" "SELECT FROM pg_replication_slots, pg_replication_slot_advance(slot_name, pg_current_wal_lsn())"
  for kind in "${kinds[@]}"; do
    assert_diverged transaction run_pipeline "$kind" --snapshot=when-needed
    reset_pipeline "$kind"
    run_pipeline "$kind"
  done
  assert_same_rows
  assert_eq "$(sqlite3 copy.db 'SELECT count(*), min(id) FROM t')" "200|201"
  run_sink sqlite -f diverged.ndjson --name old --map public=old
  assert_eq "$(sqlite3 copy.db 'SELECT count(*) FROM "old.t"')" 100
}

@test "restored source: a lost transaction is detected behind a filter, and if nothing replaces it" {
  run_filtered() { run_stream postgres | jq -c --unbuffered 'select(.ctl)' | run_sink postgres; }
  copy_tables_and_back_up_source postgres
  insert_rows 1 1
  run_filtered
  restore_source
  write_unpublished_wal
  assert_diverged "no longer has transaction" run_filtered
}

@test "restored source: a change below an idle position or a snapshot is not skipped" {
  copy_tables_and_back_up_source postgres sqlite file
  write_unpublished_wal
  run_pipeline postgres
  run_pipeline file
  pgcdc-snapshot -d "$SRC" -S sqlite --publication shop | run_sink sqlite
  restore_source
  insert_rows 1 1
  write_unpublished_wal
  write_unpublished_wal
  assert_diverged transaction run_pipeline postgres
  assert_diverged transaction run_pipeline file
  assert_diverged transaction run_pipeline sqlite --snapshot
}

@test "restored source: the refusal is stored while the WAL is still behind the sink" {
  copy_tables_and_back_up_source postgres file
  write_unpublished_wal
  run_pipeline postgres
  run_pipeline file
  pgcdc-snapshot -d "$SRC" -t t | run_sink sqlite
  restore_source
  assert_diverged WAL run_pipeline postgres
  assert_diverged WAL run_pipeline file
  take_snapshot() { pgcdc-snapshot -d "$SRC" -t t | run_sink sqlite "$@"; }
  assert_diverged "below the earlier one" take_snapshot
  take_snapshot --reset
  write_unpublished_wal
  write_unpublished_wal
  assert_diverged WAL run_pipeline postgres
  assert_diverged WAL run_pipeline file
}

@test "restored source: a slot that is recreated past the lost transaction does not hide it" {
  create_slots postgres
  run_pipeline postgres --snapshot
  save_source cluster_crash
  insert_rows 1 1
  write_unpublished_wal
  run_pipeline postgres
  restore_source
  insert_rows 2 100
  run_sql "$SRC" "SELECT FROM pg_drop_replication_slot('postgres')"
  create_slots postgres
  write_unpublished_wal
  write_unpublished_wal
  assert_diverged "started with its WAL" run_pipeline postgres
}

@test "restored source: under --guard=row a new copy waits until its position exceeds that of the lost rows" {
  run_guarded() { run_stream postgres --snapshot | run_sink postgres --guard=row "$@"; }
  create_slots postgres
  run_guarded
  save_source
  write_unpublished_wal
  insert_rows 1 1
  run_guarded
  restore_source
  run -3 run_guarded --reset
  assert_contains "$output" "cannot replace rows" pg_switch_wal
  insert_rows 2 2
  write_unpublished_wal
  write_unpublished_wal
  run_guarded
  assert_sql "$DST" "SELECT id FROM t" 2
}

@test "restored source: a running stream refuses it when it reconnects" {
  copy_tables_and_back_up_source postgres
  bg_start pipe 'pgcdc-stream -d "$SRC" -S postgres --publication shop | pgcdc-apply -d "$DST"'
  insert_rows 1 100
  wait_for_same_rows
  bg_signal pipe STOP pgcdc-stream
  cluster_crash src
  cluster_start src
  restore_source
  insert_rows 201 210
  write_unpublished_wal
  bg_signal pipe CONT pgcdc-stream
  bg_wait pipe
  assert_eq "$statuses" "3 3"
  assert_contains "$stderr" "has diverged"
  assert_sql "$DST" "SELECT state->'source' ? 'diverged' FROM pgcdc.feeds" t
}

@test "restored source: a crash that moves the slot back is no divergence, even with a new filter" {
  local position slots
  create_slots postgres file
  run_pipeline postgres --snapshot
  run_pipeline file --snapshot
  # The server may save a slot at any moment, so the test keeps what a crash can leave of it.
  slots=$(cluster_get_data_directory src)/pg_replslot
  run_sql "$SRC" CHECKPOINT
  cp -a "$slots" saved-slots
  seq 5000 | sed 's/.*/INSERT INTO t VALUES (&);/' | psql -Xq -v ON_ERROR_STOP=1 -d "$SRC"
  run_pipeline postgres
  run_pipeline file
  position=$(get_slot_position postgres)
  cluster_crash src
  cp -a saved-slots/. "$slots"
  cluster_start src
  assert_sql "$SRC" "SELECT bool_and(confirmed_flush_lsn - '0/0' < $position) FROM pg_replication_slots" t
  insert_rows 5001 5001
  run_stream postgres | jq -c --unbuffered 'select(.ctl or .key.id > 5000)' | run_sink postgres
  run_pipeline file
  assert_same_rows
  assert_eq "$(grep -c '^{"op":"c"' changes.ndjson)" 5001
}

@test "timeline: a source without its history file is read" {
  cluster_create_standby standby src
  cluster_promote standby
  SRC=$(cluster_get_conninfo standby "$SRC_DB")
  rm "$(cluster_get_data_directory standby)/pg_wal/00000002.history"
  create_slots postgres
  insert_rows 1 1
  run_pipeline postgres --snapshot
  insert_rows 2 2
  run_pipeline postgres
  pgcdc-snapshot -d "$SRC" -S postgres --publication shop | run_sink postgres
  assert_same_rows
  run -0 --separate-stderr pgcdc-stream -d "$SRC" -t t --once --snapshot --bare
  assert_eq "${#lines[@]}" 2
}
