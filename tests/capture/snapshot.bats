#!/usr/bin/env bats
# pgcdc-snapshot by itself: what it reads, and what it refuses.

load ../helpers/harness
CLUSTERS=src

run_snapshot() { pgcdc-snapshot -d "$SRC" "$@" >events.ndjson; }
run_snapshot_as() { pgcdc-snapshot -d "$SRC user=$1" "${@:2}" >events.ndjson; }
get_rows() { jq -c "select(.op) | ${1:-.after}" events.ndjson | xargs -d '\n'; }
get_tables() { jq -r 'select(.phase == "end") | "\(.schema).\(.table)"' events.ndjson | xargs -d '\n'; }

create_number_table() {
  run_sql "$SRC" "CREATE TABLE $1 (id int PRIMARY KEY, v int)" \
    "INSERT INTO $1 SELECT g, g FROM generate_series(1, $2) g"
}

# race_with_ddl 'DDL' [OPTION...]: the DDL commits after the snapshot's position, before it has its lock.
race_with_ddl() {
  mkfifo commands
  bg_start ddl 'psql -Xq -v ON_ERROR_STOP=1 -d "$SRC" -f commands'
  exec 7>commands
  echo "BEGIN; $1;" >&7
  wait_for_sql "$SRC" "SELECT count(*) FROM pg_stat_activity WHERE state = 'idle in transaction'
    AND backend_xid IS NOT NULL" 1
  bg_start copy "pgcdc-snapshot -d \"\$SRC\" ${*:2} >events.ndjson 7>&-" 7>&-
  wait_for_sql "$SRC" "SELECT count(*) FROM pg_locks WHERE NOT granted" 1
  echo "COMMIT;" >&7
  exec 7>&-
  bg_wait ddl
  assert_status 0
  bg_wait copy
  assert_status 0
  rm commands
}

@test "snapshot: writes markers around each table, parents first, and ends with one checkpoint" {
  run_sql "$SRC" "CREATE TABLE z (id int PRIMARY KEY); INSERT INTO z VALUES (1), (2)" \
    "CREATE TABLE a (z int REFERENCES z); INSERT INTO a VALUES (1)" \
    "CREATE TABLE heir () INHERITS (a); INSERT INTO heir VALUES (2)" \
    "CREATE SCHEMA pgcdc; CREATE TABLE pgcdc.state (id int)"
  run_snapshot
  assert_eq "$(jq -r '.ctl // .op' events.ndjson | xargs)" "start schema snapshot r r snapshot \
schema snapshot r snapshot schema snapshot r snapshot checkpoint end"
  assert_eq "$(get_tables)" "public.z public.a public.heir"
  assert_eq "$(get_rows '[.source.seq, .key, .after]')" \
    '[0,{"id":1},{"id":1}] [1,{"id":2},{"id":2}] [2,null,{"z":1}] [3,null,{"z":2}]'
  assert_eq "$(jq -c 'select(.ctl == "start" or .ctl == "checkpoint") | .lsn' events.ndjson |
    xargs)" "null null"
}

@test "snapshot: selects tables as pg_dump does, and refuses a misspelt one" {
  run_sql "$SRC" 'CREATE SCHEMA s; CREATE TABLE s.t (); CREATE TABLE t (); CREATE TABLE "T.x" ()'
  run_snapshot -t t && assert_eq "$(get_tables)" public.t
  run_snapshot -t '*.t' && assert_eq "$(get_tables)" "public.t s.t"
  run_snapshot -t '"T.x"' && assert_eq "$(get_tables)" public.T.x
  run_snapshot -n s && assert_eq "$(get_tables)" s.t
  run_snapshot -T t && assert_eq "$(get_tables)" "public.T.x s.t"
  run -1 run_snapshot -t t -t nope
  assert_contains "$output" 'no table matches "nope"'
  assert_eq "$(jq -c '[.ctl, .status]' events.ndjson)" '["error",1]'
}

@test "snapshot: types without a binary codec are written as text" {
  run_sql "$SRC" "CREATE TYPE pair AS (a int, b text); CREATE DOMAIN ints AS int[]" \
    "CREATE TABLE t (p pair, i inet, c char(3), d ints[], r regclass)" \
    "INSERT INTO t VALUES ((NULL, NULL), '10.0.0.1', 'a', '{\"{1,2}\"}', 't'), (DEFAULT, DEFAULT,
       DEFAULT, DEFAULT, DEFAULT)"
  run_snapshot
  assert_eq "$(get_rows '[.after[]]')" \
    '["(,)","10.0.0.1","a  ",["{1,2}"],"public.t"] [null,null,null,null,null]'
}

@test "snapshot: with a slot it holds exactly the transactions below its position" {
  run_sql "$SRC" "CREATE TABLE a (id serial PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY)"
  pgcdc-slot create shop -d "$SRC" -t a -t b
  echo "WITH new AS (INSERT INTO a DEFAULT VALUES RETURNING id) INSERT INTO b TABLE new" >both.sql
  bg_start load 'pgbench -n -c 2 -R 1000 -T 600 -f both.sql "$SRC"'
  wait_for_sql "$SRC" "SELECT count(*) > 20 FROM a" t
  confirmed=$(get_slot_position shop)
  run_snapshot -S shop
  bg_kill load
  wait_for_slot_names shop
  assert_eq "$(get_slot_position shop)" "$confirmed"
  position=$(jq 'select(.phase == "end" and .table == "a") | .lsn' events.ndjson)
  below=$(pgcdc-stream -d "$SRC" -S shop --once --ack=none |
    jq -sc "map(select(.source.table == \"a\" and .source.commit_lsn < $position).key.id) | sort")
  for table in a b; do
    assert_eq "$(jq -sc "map(select(.source.table == \"$table\").key.id) | sort" events.ndjson)" \
      "$below"
  done
}

@test "snapshot: honours column lists and row filters, also of single partitions" {
  require_version 15 "a row filter"
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY, shown int, secret int)" \
    "INSERT INTO t VALUES (1, 1, 1), (2, 2, 2)" \
    "CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id)" \
    "CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1, 2); CREATE TABLE p2 PARTITION OF p
       FOR VALUES IN (3); CREATE TABLE p3 PARTITION OF p DEFAULT" \
    "INSERT INTO p VALUES (1), (2), (3), (4)" \
    "CREATE PUBLICATION pub FOR TABLE t (id, shown) WHERE (id > 1), p1 WHERE (id = 2), p2" \
    "CREATE ROLE narrow LOGIN REPLICATION; GRANT SELECT ON p TO narrow;
       GRANT SELECT (id, shown) ON t TO narrow"
  pgcdc-slot create shop -d "$SRC" --publication pub
  for role in postgres narrow; do
    run_snapshot_as "$role" -S shop --publication pub
    assert_eq "$(get_rows '[.source.partition, .after]')" \
      '["public.p1",{"id":2}] ["public.p2",{"id":3}] [null,{"id":2,"shown":2}]'
  done
}

@test "snapshot: starts over if a table is rewritten, swapped or detached before it is locked" {
  create_number_table t 2
  race_with_ddl "ALTER TABLE t ALTER v TYPE bigint USING v * 10"
  assert_contains "$stderr" "starting the snapshot over"
  assert_eq "$(get_rows .after.v)" "10 20"

  create_number_table next 3
  race_with_ddl "ALTER TABLE t RENAME TO old; ALTER TABLE next RENAME TO t" -t t
  assert_eq "$(get_rows .after.v)" "1 2 3"

  run_sql "$SRC" "CREATE TABLE p (id int, v int) PARTITION BY LIST (id)" \
    "ALTER TABLE t ALTER id SET NOT NULL; ALTER TABLE p ATTACH PARTITION t DEFAULT"
  race_with_ddl "ALTER TABLE p DETACH PARTITION t" -t p
  assert_eq "$(get_tables) $(get_rows)" "public.p "
}

@test "snapshot: needs only SELECT, and rejects a table with row-level security" {
  create_number_table t 3
  run_sql "$SRC" "CREATE ROLE reader LOGIN"
  run -3 run_snapshot_as reader
  assert_contains "$output" "permission denied" "GRANT SELECT ON public.t"
  run_sql "$SRC" "GRANT SELECT ON t TO reader; ALTER ROLE reader SET default_transaction_read_only = on"
  run_snapshot_as reader
  assert_eq "$(get_rows .key.id)" "1 2 3"

  run_sql "$SRC" "ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY one ON t USING (id = 1)"
  run -3 run_snapshot_as reader
  assert_contains "$output" "public.t: row-level security" BYPASSRLS
  assert_no_output get_rows
}

@test "snapshot: works on a standby whose primary has wal_level=replica" {
  cluster_start plain wal_level=replica
  SRC=$(cluster_get_conninfo plain) create_number_table t 40000
  cluster_create_standby follower plain
  cluster_catch_up follower plain
  SRC=$(cluster_get_conninfo follower) run_snapshot -j 2
  assert_eq "$(grep -c '^{"op":"r"' events.ndjson)" 40000
}

@test "snapshot: -j gives the same rows, each with its own seq, and never mixes tables" {
  create_number_table a 40000
  run_sql "$SRC" "CREATE TABLE b (id int, v text) PARTITION BY HASH (id)" \
    "CREATE TABLE b0 PARTITION OF b FOR VALUES WITH (MODULUS 2, REMAINDER 0)" \
    "CREATE TABLE b1 PARTITION OF b FOR VALUES WITH (MODULUS 2, REMAINDER 1)" \
    "INSERT INTO b SELECT g, repeat('x', 500) FROM generate_series(1, 6000) g"
  pgcdc-slot create shop -d "$SRC" --all-tables --allow-no-identity
  get_checksum() { grep '^{"op"' events.ndjson | sed 's/"txId".*"key"//' | sort | cksum; }
  run_snapshot -S shop
  serial_checksum=$(get_checksum)
  run -0 run_snapshot -S shop -j 3 -v
  assert_contains "$output" "over 3 connections"
  assert_eq "$(get_checksum)" "$serial_checksum"
  assert_eq "$(grep -o '"seq":[0-9]*' events.ndjson | sort -u | wc -l)" 46000
  assert_eq "$(grep '^{"op"' events.ndjson | cut -d'"' -f14 | uniq | xargs)" "a b"
  assert_eq "$(grep '"phase":"end"' events.ndjson | jq .rows | xargs)" "40000 6000"
}

@test "snapshot: -f appears only when complete, and is private" {
  create_number_table t 40000
  mkdir out
  echo old >out/t.ndjson
  run -3 pgcdc-snapshot -d "$SRC" -f out/t.ndjson -j 2 --where '1 / (id - 39000) IS NOT NULL'
  assert_contains "$output" "division by zero"
  assert_eq "$(ls -A out) $(<out/t.ndjson)" "t.ndjson old"
  pgcdc-snapshot -d "$SRC" -f out/t.ndjson
  assert_eq "$(ls -A out) $(stat -c %a out/t.ndjson)" "t.ndjson 600"
  assert_eq "$(tail -n 1 out/t.ndjson)" '{"ctl":"end"}'
  mkfifo pipe
  run -1 pgcdc-snapshot -d "$SRC" -f pipe
  assert_contains "$output" "not a regular file"
}

@test "snapshot: dies of TERM, and fails when the reader exits" {
  create_number_table t 40000
  bg_start copy 'pgcdc-snapshot -d "$SRC" -j 2 | { head -c 100000 >/dev/null; touch started; sleep 600; }'
  wait_until test -e started
  bg_signal copy TERM pgcdc-snapshot
  wait_until bg_has_ended copy pgcdc-snapshot
  bg_stop copy
  assert_eq "${statuses% *}" 143
  run -2 bash -o pipefail -c 'pgcdc-snapshot -d "$SRC" | head -n 3 >/dev/null'
}

@test "snapshot: --where and --merge set merge in their markers, and need a key" {
  create_number_table t 5
  run_sql "$SRC" "CREATE FUNCTION odd(int) RETURNS bool RETURN \$1 % 2 = 1; CREATE TABLE log (v int)"
  run_snapshot -t t --where 'odd(id) AND t.v > 1 -- a comment'
  assert_eq "$(get_rows .key.id) $(jq 'select(.phase).merge' events.ndjson | xargs)" "3 5 true true"
  run -1 run_snapshot -t t --where 'nope = 1'
  assert_contains "$output" "invalid --where" '"nope"'
  run -3 run_snapshot --merge
  assert_contains "$output" "public.log: it has no primary key"
}

@test "snapshot: --sequences writes the sequences of the selected tables" {
  run_sql "$SRC" "CREATE SEQUENCE free; CREATE SEQUENCE shared START 9007199254740993" \
    "CREATE TABLE a (id serial, n bigint DEFAULT nextval('shared'))" \
    "CREATE TABLE b (id int GENERATED ALWAYS AS IDENTITY); INSERT INTO a DEFAULT VALUES"
  get_sequences() { jq -r 'select(.ctl == "sequence") | .name, .value, .called' events.ndjson | xargs; }
  run_snapshot --sequences -t a
  assert_eq "$(get_sequences)" "a_id_seq 1 true shared 9007199254740993 true"
  run_snapshot --sequences -T a
  assert_eq "$(get_sequences)" "b_id_seq 1 false free 1 false"
}

@test "snapshot: draws a progress line on a terminal, and logs the progress elsewhere" {
  create_number_table t 40000
  # The remaining time appears after a second, so the reader pauses after the first row.
  run -0 script -qec 'pgcdc-snapshot -d "$SRC" | { head -c 10000; sleep 1.2; cat; } >events.ndjson' /dev/null
  assert_contains "$output" " rows/s, " " left: public.t" "copied 40000 rows"
  run -0 run_snapshot
  assert_contains "$output" "notice: copying table public.t" "notice: copied table public.t: 40000 rows"
  assert_lacks "$output" rows/s
}

@test "snapshot: rejects incompatible options" {
  for arguments in --incremental --wait '--publication p' '-S s --incremental --where true' \
    '-S s --chunk-size 5' '-S s --cancel --wait' '-j 0'; do
    # shellcheck disable=SC2086
    run -1 pgcdc-snapshot $arguments
    assert_contains "$output" --help
  done
}
