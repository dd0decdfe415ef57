#!/usr/bin/env bats
# Every kind of type, from source to target, by snapshot and by stream.

load ../helpers/harness

TYPES=$BATS_TEST_DIRNAME/types

# Adds each sample row, under new ids.
insert_sample_rows() { run_sql "$SRC" "INSERT INTO public.t SELECT * FROM samples.t"; }

# replicate_and_compare 'FILTER' STREAM_OPTION...
replicate_and_compare() {
  pgcdc-stream -d "$SRC" -S s --snapshot --once "${@:2}" | eval "$1" | tee -a events.ndjson |
    pgcdc-apply -d "$DST"
  assert_same_rows public.t
}

# assert_round_trip 'FILTER' STREAM_OPTION...: under REPLICA IDENTITY FULL and without a key, an update or
# delete must also find its row by every one of the values.
assert_round_trip() {
  insert_sample_rows
  pgcdc-slot create s -d "$SRC" -t public.t
  replicate_and_compare "$@"
  insert_sample_rows
  replicate_and_compare "$@"
  assert_eq "$(jq -c 'select(.op == "c") | .after | del(.id)' events.ndjson)" \
    "$(jq -c 'select(.op == "r") | .after | del(.id)' events.ndjson)"
  run_sql "$SRC" "UPDATE public.t SET id = -id"
  replicate_and_compare "$@"
  run_sql "$SRC" "DELETE FROM public.t WHERE id % 2 = 0"
  replicate_and_compare "$@"
}

load_samples() {
  run_sql "$SRC" <"$TYPES/$1.sql"
  run_sql "$SRC" <"$TYPES/table.sql"
}

# set_unusual_defaults CONNINFO DATABASE SETTING...: sets defaults that every session of pgcdc must override.
set_unusual_defaults() {
  local setting
  for setting in "${@:3}" "lock_timeout = 1" "standard_conforming_strings = off" \
    "quote_all_identifiers = on" "search_path = samples" "array_nulls = off" "xmloption = document" \
    "bytea_output = escape" "extra_float_digits = -5" "client_encoding = LATIN1"; do
    run_sql "$1" "ALTER DATABASE $2 SET $setting"
  done
}

@test "types: the samples have every built-in type that a column can have" {
  load_samples built-in
  assert_sql "$SRC" "SELECT string_agg(typname, ' ') FROM pg_type
    WHERE oid < 10000 AND typtype IN ('b', 'r', 'm') AND typarray <> 0 AND typname <> 'gtsvector'
      AND oid NOT IN (SELECT atttypid FROM pg_attribute WHERE attrelid = 't'::regclass)" ""
}

@test "types: built-in types and their arrays arrive exactly in a table that apply creates" {
  load_samples built-in
  assert_round_trip cat
}

@test "types: values are unchanged by jq" {
  load_samples built-in
  assert_round_trip "jq -caS --unbuffered ."
}

@test "types: values arrive exactly with nested JSON and with 8-byte integers as numbers" {
  load_samples built-in
  # Nested, JSON's null is SQL's.
  run_sql "$SRC" "DELETE FROM samples.t WHERE bool1"
  assert_round_trip cat --json=embed --bigint=number
}

@test "types: values arrive exactly whatever the default settings of both databases" {
  load_samples built-in
  set_unusual_defaults "$SRC" "$SRC_DB" "DateStyle = 'German, DMY'" "TimeZone = 'Asia/Kathmandu'" \
    "IntervalStyle = sql_standard"
  set_unusual_defaults "$DST" "$DST_DB" "DateStyle = 'SQL, YMD'" "TimeZone = 'America/St_Johns'" \
    "IntervalStyle = iso_8601"
  assert_round_trip cat
}

@test "types: enums, domains, composites, ranges and extension types arrive exactly" {
  load_samples user-defined
  copy_schema
  assert_round_trip "jq -c --unbuffered ."
}

# assert_text_round_trip SOURCE_ENCODING TARGET_ENCODING TEXT
assert_text_round_trip() {
  SRC="$(create_database src "from_$1" "ENCODING '$1' LOCALE 'C'") client_encoding=UTF8"
  DST="$(create_database dst "from_$1" "ENCODING '$2' LOCALE 'C'") client_encoding=UTF8"
  run_sql "$SRC" "CREATE TYPE e AS ENUM ('$3'); CREATE SCHEMA samples;
    CREATE TABLE samples.t AS SELECT '$3'::text AS \"$3\", '\"$3\"'::jsonb AS j, '$3'::e,
      '<a>$3</a>'::xml AS x, '$3'::name AS n, '$3'::tsvector AS v, repeat('$3', 9000) AS long"
  run_sql "$SRC" <"$TYPES/table.sql"
  rm -f events.ndjson
  assert_round_trip cat
  grep -qF "\"$3\":\"$3\"" events.ndjson
  pgcdc-slot drop s -d "$SRC"
}

@test "types: text arrives exactly between databases in other encodings" {
  assert_text_round_trip latin1 utf8 'éÿ'
  assert_text_round_trip euc_jp utf8 '日本語'
  assert_text_round_trip utf8 win1251 'Жук'
  assert_text_round_trip sql_ascii latin9 '€é'
}

@test "types: invalid bytes in SQL_ASCII name table, column and key, and --encoding fixes them" {
  SRC=$(create_database src bytes "ENCODING SQL_ASCII LOCALE 'C'")
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY, v text, a text[])"
  pgcdc-slot create s -d "$SRC" -t public.t
  run_sql "$SRC" "INSERT INTO t VALUES (4812, E'caf\\351', ARRAY[E'\\374'])"
  for producer in pgcdc-snapshot "pgcdc-stream -S s --once --ack=none"; do
    # shellcheck disable=SC2086
    run -3 --separate-stderr $producer -d "$SRC"
    assert_contains "$stderr" public.t '"v"' 4812 --encoding
    assert_eq "$($producer -d "$SRC" --encoding=LATIN1 | jq -c 'select(.op) | .after')" \
      '{"id":4812,"v":"café","a":["ü"]}'
  done
}
