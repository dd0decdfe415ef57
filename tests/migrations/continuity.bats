#!/usr/bin/env bats
# Changes that leave no row event: what the publication omitted, and values that print differently.
# Each test asserts which tables are copied again, since a needless resync is a fault too.

load ../helpers/harness
load ../helpers/cases

sync_target() { pgcdc-stream -d "$SRC" -S cases --once "$@" | tee events | pgcdc-apply -d "$DST"; }

# start_pipeline STATEMENTS...: they create the tables and the publication "cases".
start_pipeline() {
  run_sql "$SRC" "$@" "SELECT FROM pg_create_logical_replication_slot('cases', 'pgoutput')"
  sync_target --snapshot
}

# assert_copies 'TABLE...' STATEMENTS...: after them, a run copies these tables and ends equal.
assert_copies() {
  local copied_tables
  run_sql "$SRC" "${@:2}"
  sync_target --snapshot
  copied_tables=$(list_copied_tables events)
  assert_eq "copied: $copied_tables" "copied: $1"
  assert_same_rows
}

TABLE="CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1), (2, 2), (3, 3)"
PARTITIONED="CREATE TABLE t (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
  CREATE TABLE t_1 PARTITION OF t FOR VALUES FROM (0) TO (10);
  CREATE TABLE t_2 PARTITION OF t FOR VALUES FROM (10) TO (20);
  INSERT INTO t VALUES (1, 1), (2, 2), (11, 11)"
OMIT_DELETES="ALTER PUBLICATION cases SET (publish = 'insert')"
PUBLISH_ALL="ALTER PUBLICATION cases SET (publish = 'insert, update, delete, truncate')"

@test "continuity: a publish option that was changed and restored causes a resync, a new owner does not" {
  start_pipeline "$TABLE" "CREATE PUBLICATION cases FOR TABLE t" "CREATE ROLE new_owner"
  assert_copies other "ALTER PUBLICATION cases OWNER TO new_owner" "VACUUM FREEZE pg_publication, t" \
    "VACUUM FULL t" "CREATE TABLE other (id int PRIMARY KEY)" "ALTER PUBLICATION cases ADD TABLE other"
  assert_copies "other t" "$OMIT_DELETES" "DELETE FROM t WHERE id = 1" "$PUBLISH_ALL"
  assert_copies "" "INSERT INTO t VALUES (4, 4)"
}

@test "continuity: without --snapshot, omitted changes stop a copy and a history, also after a change of owner" {
  start_pipeline "$TABLE" "CREATE PUBLICATION cases FOR TABLE t" "CREATE ROLE next_owner" \
    "SELECT FROM pg_create_logical_replication_slot('log', 'pgoutput')"
  sync_history() { pgcdc-stream -d "$SRC" -S log --publication cases --once | pgcdc-apply -d "$DST" --history --map public=log; }
  run_sql "$SRC" "UPDATE t SET n = 0"
  sync_history
  run_sql "$SRC" "$OMIT_DELETES" "DELETE FROM t WHERE id = 1" "$PUBLISH_ALL" "ALTER PUBLICATION cases OWNER TO next_owner"
  run -3 sync_target
  assert_contains "$output" "public.t: it may have missed changes while the publication had other options"
  run -3 sync_history
  assert_contains "$output" "public.t: it may have missed changes"
}

@test "continuity: a period outside a published schema, or under a row filter, causes a resync" {
  require_version 15 "a published schema"
  start_pipeline "$TABLE" "CREATE SCHEMA other; CREATE TABLE other.named AS TABLE t; ALTER TABLE other.named ADD PRIMARY KEY (id)" \
    "CREATE PUBLICATION cases FOR TABLES IN SCHEMA public, TABLE other.named"
  assert_copies t "ALTER TABLE t SET SCHEMA other" "DELETE FROM other.t WHERE id = 1" "ALTER TABLE other.t SET SCHEMA public"
  assert_copies named "ALTER PUBLICATION cases SET TABLES IN SCHEMA public, TABLE other.named WHERE (id = 1)" \
    "DELETE FROM other.named WHERE id = 2" "ALTER PUBLICATION cases SET TABLES IN SCHEMA public, TABLE other.named"
  assert_copies "named t" "DROP PUBLICATION cases; CREATE PUBLICATION cases FOR TABLES IN SCHEMA public, TABLE other.named"
}

@test "continuity: SET UNLOGGED and back causes a resync, TRUNCATE and a provable VACUUM FULL do not" {
  start_pipeline "$TABLE" "CREATE TABLE bare AS TABLE t; CREATE TABLE wide (id int PRIMARY KEY, v text)" \
    "CREATE PUBLICATION cases FOR ALL TABLES"
  assert_copies "" "INSERT INTO bare VALUES (4, 4)" "TRUNCATE t, bare" "INSERT INTO t VALUES (5, 5)" \
    "TRUNCATE bare" "INSERT INTO bare VALUES (5, 5)" "VACUUM FULL wide"
  local table load=()
  for table in bare t; do
    load+=("TRUNCATE $table" "ALTER TABLE $table SET UNLOGGED" "INSERT INTO $table VALUES (6, 6)" "ALTER TABLE $table SET LOGGED")
  done
  assert_copies "bare t" "${load[@]}"
  assert_copies "bare t" "$(printf '%s;' "${load[@]/6, 6/7, 7}")"
  assert_copies t "ALTER TABLE t SET UNLOGGED" "DELETE FROM t" "ALTER TABLE t SET LOGGED" "VACUUM FULL t"
}

@test "continuity: an owned sequence proves that a rewritten table was not unlogged" {
  require_version 15 "an unlogged sequence"
  start_pipeline "CREATE TABLE t (id serial PRIMARY KEY); INSERT INTO t VALUES (1), (2)" "CREATE PUBLICATION cases FOR ALL TABLES"
  assert_copies "" "VACUUM FULL t"
  assert_copies t "ALTER TABLE t SET UNLOGGED" "DELETE FROM t WHERE id = 1" "ALTER TABLE t SET LOGGED"
}

@test "continuity: via the root, a truncated partition causes a resync, a truncated root does not" {
  start_pipeline "$PARTITIONED" "CREATE PUBLICATION cases FOR TABLE t WITH (publish_via_partition_root)"
  assert_copies t "TRUNCATE t_2" "INSERT INTO t VALUES (12, 12)"
  assert_copies "" "INSERT INTO t VALUES (3, 3)" "TRUNCATE t" "INSERT INTO t VALUES (4, 4)"
  assert_copies t "TRUNCATE t" "INSERT INTO t VALUES (5, 5)" "TRUNCATE t_1"
  assert_copies t "CREATE TABLE t_3 PARTITION OF t FOR VALUES FROM (20) TO (30)" "INSERT INTO t VALUES (21, 21)" "TRUNCATE t_3"
}

@test "continuity: a partition that is emptied or loaded without events causes a resync" {
  start_pipeline "$PARTITIONED" "CREATE PUBLICATION cases FOR TABLE t"
  assert_copies t "ALTER TABLE t DETACH PARTITION t_2" "TRUNCATE t_2" \
    "ALTER TABLE t ATTACH PARTITION t_2 FOR VALUES FROM (10) TO (20)"
  run_sql "$SRC" "ALTER TABLE t DETACH PARTITION t_1" "TRUNCATE t_1"
  sync_target --snapshot
  assert_copies t "ALTER TABLE t ATTACH PARTITION t_1 FOR VALUES FROM (0) TO (10)"
  assert_copies t "INSERT INTO t VALUES (11, 11)" "DROP TABLE t_2" "CREATE TABLE t_2a PARTITION OF t FOR VALUES FROM (10) TO (15)"
  assert_copies t "CREATE UNLOGGED TABLE t_3 PARTITION OF t FOR VALUES FROM (20) TO (30)" \
    "INSERT INTO t VALUES (21, 21)" "ALTER TABLE t_3 SET LOGGED"
  assert_copies "" "DROP TABLE t_1" "CREATE TABLE t_4 PARTITION OF t FOR VALUES FROM (30) TO (40)" "INSERT INTO t VALUES (31, 31)"
}

@test "continuity: a renamed enum label causes a resync, whatever the names are afterwards" {
  local types="CREATE TYPE state AS ENUM ('a', 'b'); CREATE TYPE pair AS (n int, s state);
    CREATE TYPE states AS RANGE (subtype = state)"
  local rename="ALTER TYPE state RENAME VALUE"
  run_sql "$DST" "$types"
  start_pipeline "$types" "CREATE TABLE plain (id int PRIMARY KEY, v state); INSERT INTO plain VALUES (1, 'b');
    CREATE TABLE composite (id int PRIMARY KEY, v pair); INSERT INTO composite VALUES (1, '(1,b)');
    CREATE TABLE span (id int PRIMARY KEY, v states); INSERT INTO span VALUES (1, '[b,b]')" \
    "CREATE PUBLICATION cases FOR ALL TABLES"
  run_sql "$DST" "ALTER TYPE state ADD VALUE 'old'"
  assert_copies "composite plain span" "$rename 'b' TO 'old'" "ALTER TYPE state ADD VALUE 'b'"
  assert_copies "" "ALTER TYPE state ADD VALUE 'c' BEFORE 'a'" "INSERT INTO plain VALUES (2, 'c')"
  assert_copies plain "ALTER TYPE state ADD VALUE 'd'" "INSERT INTO plain VALUES (3, 'd')" \
    "$rename 'd' TO 'e'" "ALTER TYPE state ADD VALUE 'd'"
}

@test "continuity: a type change without a rewrite causes a resync only if values print differently" {
  start_pipeline "CREATE TABLE address AS SELECT '10.0.0.1/32'::cidr AS v; CREATE TABLE number AS SELECT -1 AS v;
    CREATE TABLE moment AS SELECT '2027-01-01'::timestamp AS v;
    CREATE TABLE same AS SELECT 'a'::varchar(3) AS a, 1.5::numeric(3, 1) AS b, B'1'::bit(1) AS c" \
    "CREATE PUBLICATION cases FOR ALL TABLES"
  assert_copies "address moment number" "ALTER TABLE address ALTER v TYPE inet" "ALTER TABLE number ALTER v TYPE oid" \
    "SET TimeZone = UTC; ALTER TABLE moment ALTER v TYPE timestamptz" \
    "ALTER TABLE same ALTER a TYPE text, ALTER b TYPE numeric, ALTER c TYPE varbit"
}

@test "continuity: a hashed column whose values print differently causes a resync" {
  sync_hashed() {
    pgcdc-stream -d "$SRC" -S cases --snapshot --once | pgcdc-filter --hash t.v --key-file key | tee events |
      pgcdc-apply -d "$DST"
  }
  printf '%s' 0123456789abcdef0123456789abcdef >key
  chmod 600 key
  run_sql "$SRC" "CREATE TABLE t AS SELECT '10.0.0.1/32'::cidr AS v" "CREATE PUBLICATION cases FOR TABLE t" \
    "SELECT FROM pg_create_logical_replication_slot('cases', 'pgoutput')"
  sync_hashed
  run_sql "$SRC" "ALTER TABLE t ALTER v TYPE inet" "INSERT INTO t VALUES ('10.0.0.1')"
  sync_hashed
  assert_sql "$DST" "SELECT count(*), count(DISTINCT v) FROM t" "2|1"
}

@test "continuity: a catalog stored by 1.0.0 causes no resync, and the next run is the baseline" {
  run_sql "$SRC" "$PARTITIONED" "CREATE TYPE state AS ENUM ('a'); CREATE TABLE other AS SELECT 'a'::state AS v" \
    "VACUUM FULL t, other" "CREATE PUBLICATION cases FOR ALL TABLES" \
    "SELECT FROM pg_create_logical_replication_slot('cases', 'pgoutput')"
  pgcdc-stream -d "$SRC" -S cases --snapshot --once |
    jq -c --unbuffered 'if .catalog then .catalog |= (del(.publication) | .columns[] |= del(.base, .type_oid, .label_stamps) |
      .storage[] |= del(.implicit, .attached, .via_root, .scope, .sequence_file, .truncated, .txId)) else . end' |
    pgcdc-apply -d "$DST"
  assert_copies "" "INSERT INTO t VALUES (3, 3)"
  assert_copies "other t" "$OMIT_DELETES" "DELETE FROM t WHERE id = 1" "$PUBLISH_ALL"
}
