#!/usr/bin/env bats
# pgcdc-verify on tables without writes: what counts as a difference, and how it is named.

load ../helpers/harness

run_verify() { pgcdc-verify -d "$SRC" --target "$DST" "$@"; }
run_sql_on_both() { run_sql "$SRC" "$@" && run_sql "$DST" "$@"; }

# assert_differences EXPECTED [OPTION...]: EXPECTED has a line of kind, key and columns for each difference.
assert_differences() {
  run -3 --separate-stderr run_verify --json "${@:2}"
  assert_eq "$(jq -r '.tables[].differences[] | "\(.kind) \(.key | tojson) \(.columns // .count // "")"' \
    <<<"$output" | sed 's/ $//' | sort)" "$1"
}

@test "verify: names missing, extra and different keys, and reads only their ranges" {
  run_sql_on_both "CREATE TABLE t (id int PRIMARY KEY, a text, b int);
    INSERT INTO t SELECT n, 'row ' || n, n FROM generate_series(1, 20000) n"
  run -0 run_verify
  assert_contains "$output" "public.t  20000" equal
  run_sql "$DST" "DELETE FROM t WHERE id = 7; INSERT INTO t VALUES (-1); UPDATE t SET b = 0 WHERE id = 9;
    UPDATE t SET a = NULL, b = NULL WHERE id = 11"
  assert_differences 'different {"id":11} ["a","b"]
different {"id":9} ["b"]
extra {"id":-1}
missing {"id":7}'
  run -3 run_verify --verbose
  assert_contains "$output" "public.t  missing    id=7" "id=9   in b" "4 of 32 ranges differ"
  run -3 run_verify --limit 1
  assert_contains "$output" "--limit"

  run_sql "$DST" "TRUNCATE t"
  assert_eq "$(run_verify --json | jq -c '.tables[0] | [.missing, (.differences | length)]')" "[20000,1000]"
}

@test "verify: sees differences that equality and simple sums do not" {
  local change
  run_sql_on_both "CREATE TYPE pair AS (x int, y int);
    CREATE TABLE t (id int PRIMARY KEY, a int, b int, big int8, n numeric, f float8, s text,
      i interval, j json, p pair, ok bool, at timestamptz, raw bytea, list int[]);
    INSERT INTO t SELECT n, n, n + 1, 1, 1.0, 0, '', '1 day', '{\"a\":1}', '(,)', false, 'infinity',
      '', '{1}' FROM generate_series(1, 2) n; CREATE TABLE saved AS TABLE t"
  for change in "a = b, b = a" "a = 3 - a" "big = 4294967296" "n = 1.00" "n = -1.0" "f = '-0'" \
    "s = NULL" "i = '24 hours'" "j = '{\"a\": 1}'" "p = NULL" "ok = NULL" "at = '-infinity'" \
    "raw = NULL" "list = '[0:0]={1}'"; do
    run_sql "$DST" "DELETE FROM t; INSERT INTO t TABLE saved; UPDATE t SET $change"
    run run_verify -t t
    assert_status 3 || fail "$change"
  done
  run_sql "$DST" "DELETE FROM t; INSERT INTO t TABLE saved; UPDATE t SET f = 'NaN'"
  run_sql "$SRC" "UPDATE t SET f = -('NaN'::float8)"
  run_verify -t t
}

@test "verify: a table without a key is a multiset of rows" {
  run_sql_on_both "CREATE TABLE log (v text, j json); CREATE TABLE bare ();
    INSERT INTO log VALUES ('a', '1'), ('a', '1'), (NULL, NULL); INSERT INTO bare DEFAULT VALUES"
  run_verify
  run_sql "$DST" "UPDATE log SET v = 'b' WHERE v = 'a'; INSERT INTO log VALUES (NULL, NULL); DELETE FROM bare"
  assert_differences 'extra {"v":"b","j":"1"} 2
extra {"v":null,"j":null}
missing {"v":"a","j":"1"} 2
missing {}'
}

@test "verify: encodings, collations, settings and wider types make no difference" {
  DST=$(create_database dst latin "ENCODING LATIN1")
  run_sql "$DST" "ALTER DATABASE latin SET TimeZone = 'Asia/Tokyo'; ALTER DATABASE latin SET DateStyle = German;
    ALTER DATABASE latin SET extra_float_digits = -5; CREATE DOMAIN label AS varchar(9);
    CREATE TABLE \"o'dd %s\" (extra int, k label COLLATE \"POSIX\", \"n@#\" int8, at timestamptz[],
      f float8, mood text, j jsonb, price numeric(9, 2))"
  run_sql "$SRC" "CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE \"o'dd %s\" (k text, \"n@#\" int,
    at timestamptz[], f float4, mood mood, j json, price int, PRIMARY KEY (\"n@#\", k))"
  run_sql_on_both "INSERT INTO \"o'dd %s\" (k, \"n@#\", at, f, mood, j, price)
    SELECT k, 1, '{2020-01-02 03:04Z}', 1.1, 'sad', '{\"b\":1,\"a\":2}', 5
    FROM unnest(ARRAY[U&'\00E9', 'Z', 'a\"', U&'\00C5']) k"
  PGTZ=America/Lima run_verify
  run_sql "$DST" "UPDATE \"o'dd %s\" SET price = 5.01 WHERE k = U&'\00E9'; INSERT INTO \"o'dd %s\" (k, \"n@#\") VALUES ('Z', 1)"
  assert_differences 'different {"n@#":1,"k":"é"} ["price"]
extra {"n@#":1,"k":"Z"}'
}

@test "verify: --map, partitions, children and the widest table" {
  local columns
  columns=$(seq -f 'c%g int2' -s , 1599)
  run_sql "$SRC" "CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY HASH (id);
    CREATE TABLE p0 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE p1 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    INSERT INTO parted SELECT generate_series(1, 9)"
  run_sql "$DST" "CREATE SCHEMA m; CREATE TABLE m.flat AS SELECT generate_series(1, 9) id"
  run_sql_on_both "CREATE SCHEMA w; CREATE TABLE w.wide (id int PRIMARY KEY, $columns); INSERT INTO w.wide VALUES (1);
    CREATE TABLE w.parent (id int); CREATE TABLE w.child () INHERITS (w.parent); INSERT INTO w.child VALUES (1)"
  run -3 run_verify
  assert_contains "$output" "is missing on the target"
  run_verify --map public.parted=m.flat
  run_sql "$DST" "UPDATE w.wide SET c1599 = 1; ALTER TABLE m.flat RENAME id TO other"
  assert_differences 'different {"id":1} ["c1599"]' --map public.parted=m.flat
  assert_contains "$output" 'lacks column \"id\"'
}

@test "verify: only published rows and columns count" {
  require_version 15 "a row filter"
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY, v text, secret text); CREATE TABLE other (id int);
    INSERT INTO t SELECT n, 'v', 's' FROM generate_series(1, 9) n;
    CREATE PUBLICATION part FOR TABLE t (id, v) WHERE (id > 5)"
  run_sql "$DST" "CREATE TABLE t AS SELECT generate_series(6, 9) id, 'v'::text v"
  run_verify --publication part
  run -1 run_verify --publication part -t other
}

@test "verify: never reports an unreadable table as equal" {
  run_sql_on_both "CREATE ROLE reader LOGIN; CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1);
    GRANT SELECT (id) ON t TO reader"
  pgcdc-verify -d "$SRC user=reader" --target "$DST user=reader"
  run_sql_on_both "ALTER TABLE t ENABLE ROW LEVEL SECURITY"
  run -3 pgcdc-verify -d "$SRC user=reader" --target "$DST user=reader"
  assert_contains "$output" "row-level security"
  run -3 run_verify -S typo
  assert_contains "$output" 'slot "typo" does not exist'
  run -1 run_verify -t typo
  run -1 run_verify --repair
  run -1 run_verify --target sqlite:copy.db
  run -1 pgcdc-verify -d "$SRC"
  run -2 run_verify --target "host=$WORK/no-server"
}
