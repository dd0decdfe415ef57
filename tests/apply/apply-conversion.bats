#!/usr/bin/env bats
# Target columns whose types differ from the source's: values are stored exactly, or refused.

load ../helpers/harness
load ../helpers/apply

# Source type | target type | a value that fits | how the target prints it | one that does not fit
CONVERSIONS="numeric(12,4)|numeric(12,2)|10.1200|10.12|10.1250
numeric|numeric(4,1)|NaN|NaN|12345
numeric|money|1.5|\$1.50|1.005
numeric|double precision|0.1|0.1|0.12345678901234567890123
bigint|real|16777216|1.6777216e+07|16777217
bigint|integer|7|7|3000000000
double precision|real|0.5|0.5|0.1234567890123
timestamp without time zone|timestamp(0) without time zone|2026-12-31 23:59:59|2026-12-31 23:59:59|2026-12-31 23:59:59.7
timestamp without time zone|date|2026-01-01|2026-01-01|2026-01-01 13:00
timestamp with time zone|timestamp without time zone|infinity|infinity|2026-01-01 13:00+00
timestamp without time zone|timestamp with time zone|-infinity|-infinity|2026-01-01 13:00
time without time zone|time(1) without time zone|01:02:03.4|01:02:03.4|01:02:03.45
interval|interval day|3 days|3 days|3 days 01:00
text|character varying(3)|ab |ab |abc d
text|character varying(2)|ab|ab|ab |
text|character(3)|abc|abc|ab
text|integer|7|7|007
bit varying|bit(3)|101|101|1
json|jsonb|{\"a\": 1}|{\"a\": 1}|{\"a\": 1, \"a\": 2}
numeric[]|numeric(3,1)[]|{1.50,NULL}|{1.5,NULL}|{1.5,1.55}
numeric|public.tenths|2.50|2.5|2.55
numeric[]|public.tenths[]|{2.50}|{2.5}|{2.55}
public.pair|public.pair|(1.50,1.5)|(1.5,1.500)|(1.55,1.5)
public.pair[]|public.pair[]|{\"(1,1)\"}|{\"(1.0,1.000)\"}|{\"(1.55,1)\"}
public.amounts|public.amounts|[1.50,2)|[1.5,2.0)|[1.55,2)"

@test "apply conversion: a value that fits is stored, and any other is refused with both types" {
  run_sql "$SRC" "CREATE TYPE pair AS (a numeric(4,2), b numeric(4,1)); CREATE TYPE amounts AS RANGE (subtype = numeric)"
  run_sql "$DST" "CREATE TYPE pair AS (a numeric(4,1), b numeric(6,3)); CREATE DOMAIN tenths AS numeric(4,1);
    CREATE TYPE amounts AS RANGE (subtype = tenths)"
  local count=0 source_columns target_columns values expected
  while IFS='|' read -r source_type target_type fitting printed _; do
    source_columns+=", c$((++count)) $source_type" target_columns+=", c$count $target_type"
    values+=", '$fitting'" expected+="|$printed"
  done <<<"$CONVERSIONS"
  run_sql "$DST" "CREATE TABLE t (id int PRIMARY KEY $target_columns)"
  publish_tables "CREATE TABLE t (id int PRIMARY KEY $source_columns); INSERT INTO t VALUES (0 $values)"
  catch_up
  assert_sql "$DST" "$PINNED_SETTINGS TABLE public.t" "0$expected"

  count=0
  while IFS='|' read -r _ _ _ _ lossy _; do
    echo "INSERT INTO t (id, c$((++count))) VALUES ($count, '$lossy');"
  done <<<"$CONVERSIONS" >inserts.sql
  run_sql "$SRC" <inserts.sql
  wait_for_released shop
  pgcdc-stream -d "$SRC" -S shop --once --ack=none >all.ndjson
  count=0
  while IFS='|' read -r source_type target_type _; do
    jq -c "select(.ctl or .key.id == $((++count)))" all.ndjson >one.ndjson
    run -3 pgcdc-apply -d "$DST" -f one.ndjson
    assert_contains "$output" "column \"c$count\" of table public.t" "has type $target_type on" "source type $source_type exactly" "(id)=($count)"
  done <<<"$CONVERSIONS"
  assert_sql "$DST" "SELECT count(*) FROM t" 1
}

@test "apply conversion: snapshots, updates, partitions and input without types are checked" {
  run_sql "$DST" "CREATE TABLE t (id int, n numeric(5,2)) PARTITION BY HASH (id);
    CREATE TABLE t_0 PARTITION OF t FOR VALUES WITH (modulus 1, remainder 0)"
  publish_tables "CREATE TABLE t (id int PRIMARY KEY, n numeric(7,4)); INSERT INTO t VALUES (1, 1.125)"
  run -3 catch_up
  assert_contains "$output" 'column "n" of table public.t' "numeric(5,2)" "numeric(7,4)" "'1.1250' would become '1.13'"
  run_sql "$SRC" "UPDATE t SET n = 1.12"
  catch_up
  run_sql "$SRC" "UPDATE t SET n = 1.126"
  run -3 follow_without_snapshot
  assert_contains "$output" "update of table public.t" 'column "n"'
  assert_sql "$DST" "TABLE t" "1|1.12"

  run_sql "$DST" "CREATE TABLE bare (id int PRIMARY KEY, n numeric(5,2))"
  wait_for_released shop
  pgcdc-stream -d "$SRC" -S shop --once --ack=none --bare >bare.ndjson
  run -3 pgcdc-apply -d "$DST" --guard=row --map public.t=bare -f bare.ndjson
  assert_contains "$output" 'column "n" of table public.bare' "numeric(5,2)"
}

@test "apply conversion: a column that is narrowed on the target is detected, and a widened one needs no copy" {
  publish_tables "CREATE TABLE t (id int PRIMARY KEY, n numeric(7,4)); INSERT INTO t VALUES (1, 1.125)"
  catch_up
  run_sql "$DST" "ALTER TABLE t ALTER n TYPE numeric(9,4), ALTER id TYPE bigint"
  follow_without_snapshot
  run_sql "$DST" "ALTER TABLE t ALTER n TYPE numeric(5,2)"
  run -3 follow_without_snapshot
  assert_contains "$output" public.t 'column "n" changed from type numeric(9,4) to numeric(5,2)'
  run_sql "$DST" "ALTER TABLE t ALTER n TYPE numeric(9,4)"
  run -3 follow_without_snapshot
  assert_contains "$output" "to numeric(5,2)"
  catch_up
  assert_same_rows
}

@test "apply conversion: the default of a new column is not rounded into the older rows" {
  publish_tables "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)"
  catch_up
  run_sql "$DST" "ALTER TABLE t ADD n numeric(5,2)"
  run_sql "$SRC" "ALTER TABLE t ADD n numeric DEFAULT 1.125"
  run -3 catch_up
  assert_contains "$output" 'column "n" of table public.t' "numeric(5,2)"
  assert_sql "$DST" "TABLE t" "1|"
}

@test "apply conversion: a column that is narrowed during a run gets no rounded value" {
  publish_tables "CREATE TABLE t (id int PRIMARY KEY, n numeric(7,4))"
  bg_start pipe 'pgcdc-stream -d "$SRC" -S shop --snapshot | pgcdc-apply -d "$DST"'
  for id in 1 2; do
    run_sql "$SRC" "INSERT INTO t VALUES ($id, 1)"
    wait_for_same_rows
  done
  run_sql "$DST" "ALTER TABLE t ALTER n TYPE numeric(5,2)"
  run_sql "$SRC" "INSERT INTO t VALUES (3, 1.125)"
  bg_wait pipe
  assert_status 3
  assert_contains "$stderr" 'column "n" of table public.t' "numeric(5,2)" "numeric(7,4)"
  assert_sql "$DST" "SELECT count(*) FROM t" 2
}
