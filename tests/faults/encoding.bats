#!/usr/bin/env bats
# Sources in single-byte encodings that have bytes without a UTF-8 equivalent.

load ../helpers/harness
CLUSTERS=src

# create_source ENCODING: points $SRC at a new database in ENCODING.
create_source() {
  local name=${1,,}_$BATS_TEST_NUMBER
  run_sql "$SRC" "CREATE DATABASE $name TEMPLATE template0 ENCODING '$1' LC_COLLATE 'C' LC_CTYPE 'C'"
  SRC="$SRC dbname=$name client_encoding=UTF8"
}

# create_slot PUBLICATION: publishes all tables, and creates the slot "shop".
create_slot() {
  run_sql "$SRC" "CREATE PUBLICATION \"$1\" FOR ALL TABLES" \
    "SELECT FROM pg_create_logical_replication_slot('shop', 'pgoutput')"
}

peek_slot() { pgcdc-stream -d "$SRC" -S shop --once --ack=none "$@"; }

@test "encoding: an unmapped byte in a message prefix does not stop the walsender or SQL decoding" {
  local option
  create_source WIN1252
  run_sql "$SRC" "CREATE TYPE \"é\" AS ENUM ('€')" \
    'CREATE TABLE "tablé" ("clé" text PRIMARY KEY, e "é", a text[], j jsonb, n int)'
  create_slot café
  run_sql "$SRC" "SELECT FROM pg_logical_emit_message(true, E'é\\x81', 'a')" \
    "SELECT FROM pg_logical_emit_message(false, E'\\x8d', 'b')" \
    "INSERT INTO \"tablé\" VALUES ('ä', '€', '{ö}', '\"ü\"', 0)" \
    "UPDATE \"tablé\" SET \"clé\" = 'ß'" \
    "INSERT INTO \"tablé\" (\"clé\", n) SELECT repeat('é', 100) || n, n FROM generate_series(1, 10000) n"
  for option in --no-catch-up --catch-up-size=2MB; do
    peek_slot --publication café --messages -v "$option" >events 2>stderr
    assert_eq "$(jq -r 'select(.op == "m") | .message.prefix' events | paste -sd ' ')" 'é\x81 \x8d'
    assert_eq "$(jq -c 'select(.after.n == 0) | [.source.table, .after[]]' events)" \
      '["tablé","ä","€",["ö"],"\"ü\"",0]
["tablé","ß","€",["ö"],"\"ü\"",0]'
    assert_eq "$(jq -c 'select(.op == "d") | .key' events)" '{"clé":"ä"}'
    assert_eq "$(grep -c '"op":"c"' events)" 10002
    wait_for_released shop
  done
  assert_contains "$(<stderr)" "catching up on"
}

@test "encoding: an unmapped byte in a row is status 3" {
  create_source WIN1252
  run_sql "$SRC" "CREATE TABLE t (v text)"
  create_slot shop
  run_sql "$SRC" "INSERT INTO t VALUES (E'\\x81')"
  run -3 peek_slot
  assert_contains "$output" 0x81 WIN1252 "has no equivalent"
}

@test "encoding: every mapped byte is converted as the server converts it" {
  local encoding
  for encoding in WIN874 WIN125{0..8} LATIN3 ISO_8859_{6..8}; do
    create_source "$encoding"
    run_sql "$SRC" "CREATE TABLE t (byte int, v text)"
    create_slot shop
    run_sql "$SRC" "DO \$\$ BEGIN FOR byte IN 128..255 LOOP BEGIN
        INSERT INTO t SELECT byte, chr(byte) WHERE convert_to(chr(byte), 'UTF8') IS NOT NULL;
      EXCEPTION WHEN untranslatable_character THEN
        PERFORM pg_logical_emit_message(false, chr(byte), '');
      END; END LOOP; END \$\$"
    peek_slot >events
    assert_eq "$(jq -r 'select(.op == "c") | "\(.after.byte)|\(.after.v)"' events)" \
      "$(run_sql "$SRC" "SELECT * FROM t ORDER BY byte")"
    wait_until cluster_drop_slots src
  done
}
