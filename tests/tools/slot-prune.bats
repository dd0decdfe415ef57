#!/usr/bin/env bats
# pgcdc-slot prune and prune-outbox: what they drop, and all that they must not.

load ../helpers/harness
load ../helpers/slots
CLUSTERS=src

run_slot() { pgcdc-slot "$@" -d "$SRC"; }
list_actions() { run_slot "$@" --json | jq -r 'map("\(.slot_name // .partition) \(.action)") | join(", ")'; }
has_been_idle() { run_slot show "$1" --json | jq -e ".idle_seconds >= $2"; }

@test "prune: --idle drops only what nobody has used, and only with --yes" {
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY)"
  run_slot create abandoned -t t
  run_slot create busy -t t
  run_slot create nightly -t t
  create_physical_slot standby
  start_slot_reader busy
  run_slot prune --idle 1h --yes
  wait_until has_been_idle abandoned 2
  write_wal 1
  advance_slot nightly

  assert_eq "$(list_actions prune --idle 2s)" "abandoned would drop"
  assert_eq "$(list_slot_names)" "abandoned busy nightly standby"
  write_wal 1
  advance_slot nightly
  assert_eq "$(list_actions prune --idle 2s --yes)" "abandoned dropped"
  assert_eq "$(list_slot_names)" "busy nightly standby"
  assert_eq "$(list_publications)" "busy nightly"
}

@test "prune: idle time is never guessed" {
  (($(get_server_version) < 17)) || skip "the server records idle time itself"
  create_logical_slot old
  run -0 run_slot prune --idle 0s --yes
  assert_contains "$output" "idle time of 1 slot is unknown"
  assert_eq "$(stat -c %a "$XDG_STATE_HOME"/pgcdc/*)" 600
  echo '{"old": {"idle": ' | tee "$XDG_STATE_HOME"/pgcdc/*
  run_slot prune --idle 0s --yes
  assert_eq "$(list_slot_names)" old
  assert_eq "$(list_actions prune --idle 0s --yes)" "old dropped"
}

@test "prune: --retained keeps small, physical and moving slots" {
  create_logical_slot large test_decoding
  create_logical_slot nightly
  create_physical_slot standby
  run_slot list
  write_wal 1
  advance_slot nightly
  write_wal 3
  create_logical_slot small
  assert_no_output "list_actions prune --retained '2 mb' --idle 1h"
  run -0 run_slot prune --retained 2MB --yes --verbose
  assert_contains "$output" '"nightly": something still advances it'
  assert_eq "$(list_slot_names)" "nightly small standby"
}

@test "prune: a slot that is used between the listing and the drop stays" {
  create_logical_slot shop
  write_wal 1
  bg_start prune 'pgcdc-slot prune -d "$SRC" --retained 1MB --yes'
  wait_until compgen -G "$XDG_STATE_HOME/pgcdc/slots-*"
  bg_signal prune STOP pgcdc-slot
  advance_slot shop
  bg_signal prune CONT pgcdc-slot
  bg_wait prune
  assert_contains "$output" "kept: used meanwhile"
  assert_eq "$(list_slot_names)" shop
}

create_outbox() {
  run_sql "$SRC" "CREATE TABLE outbox (id int, at $1, PRIMARY KEY (id, at)) PARTITION BY RANGE (at);
    CREATE TABLE oldest PARTITION OF outbox FOR VALUES FROM (MINVALUE) TO ($2);
    CREATE TABLE older PARTITION OF outbox FOR VALUES FROM ($2) TO ($3);
    CREATE TABLE current PARTITION OF outbox FOR VALUES FROM ($3) TO ($4);
    CREATE TABLE rest PARTITION OF outbox DEFAULT"
}

@test "prune-outbox: drops old partitions once the slot has confirmed their rows" {
  create_outbox timestamptz "now() - interval '10 days'" "now() - interval '1 day'" "now() + '1 day'"
  run_slot create events -t outbox
  run_sql "$SRC" "INSERT INTO outbox VALUES (1, '2001-01-01')"
  assert_eq "$(list_actions prune-outbox events -t outbox --older-than 7d --yes)" \
    "public.oldest kept: not confirmed"
  advance_slot events
  run_sql "$SRC" "SET synchronous_commit = off; INSERT INTO outbox VALUES (2, now() - interval '2 days')"
  assert_eq "$(list_actions prune-outbox events -t outbox)" \
    "public.oldest would drop, public.older kept: not confirmed"
  assert_eq "$(list_actions prune-outbox events -t outbox --yes)" \
    "public.oldest dropped, public.older kept: not confirmed"
  assert_sql "$SRC" "SELECT id FROM outbox" 2
  wait_for_sql "$SRC" "SELECT count(*) FROM pg_replication_slots" 1
}

@test "prune-outbox: an integer key, a publication through the root, and an open writer" {
  create_outbox bigint -100 200 300
  run_sql "$SRC" "CREATE PUBLICATION events FOR TABLE outbox WITH (publish_via_partition_root)"
  create_logical_slot events
  run_sql "$SRC" "INSERT INTO outbox VALUES (1, -500), (2, 250)"
  open_transaction "INSERT INTO outbox VALUES (3, 150)"
  run -2 run_slot prune-outbox events -t outbox --yes
  assert_contains "$output" "Nothing was dropped"
  end_transaction
  assert_eq "$(list_actions prune-outbox events -t outbox --yes)" \
    "public.oldest kept: not confirmed, public.older dropped"
  run -1 run_slot prune-outbox events -t outbox --older-than 1d
}

@test "prune-outbox: refuses a table that is unpublished or not partitioned by range" {
  create_outbox date "'2001-01-01'" "'2002-01-01'" MAXVALUE
  run_sql "$SRC" "CREATE TABLE flat (id int PRIMARY KEY)"
  run_slot create events -t flat
  run -3 run_slot prune-outbox events -t outbox --yes
  assert_contains "$output" "does not have table public.outbox"
  run -3 run_slot prune-outbox events -t flat --yes
  assert_contains "$output" RANGE
  run_slot add events -t outbox
  assert_eq "$(list_actions prune-outbox events -t outbox)" "public.oldest would drop, public.older would drop"
}
