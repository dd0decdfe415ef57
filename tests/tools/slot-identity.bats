#!/usr/bin/env bats
# pgcdc-slot --set-identity-full.

load ../helpers/harness
load ../helpers/slots

list_full_tables() {
  run_sql "$SRC" "SELECT string_agg(relname, ' ' ORDER BY relname) FROM pg_class WHERE relreplident = 'f'"
}

@test "slot identity: --all-tables names the keyless tables, and one option publishes them and future ones" {
  run_sql "$SRC" "CREATE TABLE keyed (id int PRIMARY KEY); CREATE TABLE log (n int); CREATE TABLE skipped (n int);
    CREATE TABLE parts (n int) PARTITION BY LIST (n); CREATE TABLE parts_1 PARTITION OF parts FOR VALUES IN (1);
    INSERT INTO log VALUES (1), (1)"
  run -0 pgcdc-slot create shop -d "$SRC" --all-tables -T skipped
  assert_contains "$output" "table public.log is not published" "table public.parts_1 is not published" \
    '"pgcdc-slot sync shop --set-identity-full"'
  assert_no_output list_full_tables
  run -0 pgcdc-slot sync shop -d "$SRC" --set-identity-full
  assert_lacks "$output" warning
  assert_eq "$(list_full_tables)" "log parts_1"
  sync_once --snapshot
  run_sql "$SRC" "CREATE TABLE later (n int); CREATE TABLE parts_2 PARTITION OF parts FOR VALUES IN (2);
    INSERT INTO later VALUES (1); INSERT INTO parts VALUES (1), (2); UPDATE log SET n = 2; ALTER TABLE keyed DROP CONSTRAINT keyed_pkey"
  wait_for_released shop
  sync_once --snapshot
  assert_same_rows keyed log later parts
  assert_eq "$(list_full_tables)" "keyed later log parts_1 parts_2"
  pgcdc-slot sync shop -d "$SRC" --all-tables -T skipped
  run_sql "$SRC" "CREATE TABLE last (n int)"
  run -0 pgcdc-slot sync shop -d "$SRC"
  assert_contains "$output" "table public.last is not published"
}

@test "slot identity: a table in use is left to the next sync" {
  run_sql "$SRC" "CREATE TABLE busy (n int); CREATE TABLE idle (n int)"
  open_transaction "SELECT FROM busy"
  run -0 pgcdc-slot create shop -d "$SRC" --all-tables --set-identity-full
  assert_contains "$output" "table public.busy is not published" "another session is using it"
  assert_eq "$(list_full_tables)" idle
  end_transaction
  pgcdc-slot sync shop -d "$SRC"
  assert_eq "$(list_full_tables)" "busy idle"
}

@test "slot identity: tables that -t names are altered, and no others" {
  run_sql "$SRC" "CREATE TABLE a (n int); CREATE TABLE b (n int); CREATE TABLE c (n int)"
  pgcdc-slot create shop -d "$SRC" -t a --set-identity-full
  pgcdc-slot add shop -d "$SRC" -t b --set-identity-full
  assert_eq "$(list_full_tables)" "a b"
  run -1 pgcdc-slot add shop -d "$SRC" -t c --set-identity-full --allow-no-identity
}

@test "slot identity: a table for which FULL is no usable identity stays as it is" {
  require_version 18
  run_sql "$SRC" "CREATE TABLE t (n int, doubled int GENERATED ALWAYS AS (n * 2) VIRTUAL)"
  run -0 pgcdc-slot create shop -d "$SRC" --all-tables --set-identity-full
  assert_contains "$output" "table public.t is not published"
  assert_no_output list_full_tables
}
