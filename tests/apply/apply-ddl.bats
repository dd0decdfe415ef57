#!/usr/bin/env bats
# The DDL that pgcdc-apply runs in PostgreSQL, or prints with --on-schema-change=stop.

load ../helpers/harness
load ../helpers/apply

get_key_definitions() {
  run_sql "$DST" "SELECT string_agg(pg_get_constraintdef(oid), ', ') FROM pg_constraint
    WHERE conrelid = '$1'::regclass AND contype IN ('p', 'u')"
}

@test "apply ddl: a new table gets its schema, key, enums and domains" {
  publish_tables "CREATE SCHEMA app; CREATE SCHEMA lib; CREATE TYPE lib.mood AS ENUM ('it''s', 'ok');
    CREATE DOMAIN code AS varchar(5) NOT NULL;
    CREATE TABLE app.t (a int, b code, m lib.mood, ms lib.mood[], n numeric(7, 2), PRIMARY KEY (b, a));
    INSERT INTO app.t VALUES (1, 'x', 'it''s', '{ok}', 1)"
  catch_up
  assert_same_rows
  assert_eq "$(get_target_columns app.t)" "a integer, b code, m lib.mood, ms lib.mood[], n numeric(7,2)"
  assert_eq "$(get_key_definitions app.t)" "PRIMARY KEY (b, a)"
  run_sql "$SRC" "ALTER TYPE lib.mood ADD VALUE 'first' BEFORE 'it''s'" "ALTER TYPE lib.mood ADD VALUE 'mid' BEFORE 'ok'" \
    "UPDATE app.t SET m = 'first', ms = '{mid}'"
  follow_without_snapshot
  assert_same_rows
  assert_sql "$DST" "SELECT enum_range(NULL::lib.mood)" "{first,it's,mid,ok}"
}

@test "apply ddl: the error for a missing type names pgcdc-schema, and a type name is never executed as SQL" {
  run_sql "$SRC" "CREATE VIEW pair AS SELECT 1 AS a; CREATE TABLE t (id int PRIMARY KEY, p pair)"
  pgcdc-snapshot -d "$SRC" -f all.ndjson
  run -3 pgcdc-apply -d "$DST" -f all.ndjson
  assert_contains "$output" public.pair 'column "p"' "pgcdc-schema copy"
  sed 's/public\.pair/int); CREATE TABLE public.marker (x int/g' all.ndjson >invalid-type.ndjson
  run -3 pgcdc-apply -d "$DST" -f invalid-type.ndjson
  assert_sql "$DST" "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'" 0
}

@test "apply ddl: compatible migrations need no resync, and keep target-only columns" {
  publish_tables "CREATE TABLE t (id int PRIMARY KEY, a varchar(3) NOT NULL, b text, gone int, k int NOT NULL);
    CREATE TABLE child (extra int, PRIMARY KEY (id)) INHERITS (t);
    INSERT INTO t VALUES (1, 'a', 'b', 1, 10), (2, 'a', 'b', 2, 20); INSERT INTO child VALUES (3, 'a', 'b', 3, 30, 0)" copy_schema
  catch_up
  run_sql "$DST" "ALTER TABLE t ADD target_only text DEFAULT 'kept'"
  run_sql "$SRC" "ALTER TABLE t ADD status text NOT NULL DEFAULT 'it''s'" "UPDATE child SET extra = 1" \
    "ALTER TABLE t ALTER a TYPE varchar(9), ALTER a DROP NOT NULL, DROP gone" \
    "ALTER TABLE t RENAME b TO c" "UPDATE child SET extra = 2" "INSERT INTO t VALUES (4, NULL, 'c', 40), (5, 'ninechars', 'c', 50)" \
    "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (k)" "UPDATE ONLY t SET id = 1" \
    "CREATE SCHEMA app; ALTER TABLE t SET SCHEMA app; ALTER TABLE app.t RENAME TO u" "DELETE FROM app.u WHERE k = 20"
  follow_without_snapshot
  assert_same_rows
  assert_eq "$(get_target_columns app.u)" "id integer, a character varying(9), c text, k integer, target_only text, status text"
  assert_eq "$(get_key_definitions app.u)" "PRIMARY KEY (k)"
  assert_sql "$DST" "SELECT DISTINCT target_only FROM app.u" kept
}

@test "apply ddl: a resync handles any change of type or key" {
  publish_tables "CREATE TABLE t (id text PRIMARY KEY, v text NOT NULL DEFAULT 'x', w text);
    CREATE TABLE u (id int PRIMARY KEY, w text); INSERT INTO t VALUES ('a', 'abc', 'no'); INSERT INTO u VALUES (1, 'no'), (2, 'no')" copy_schema
  catch_up
  run_sql "$DST" "ALTER TABLE u ADD target_only int; UPDATE u SET target_only = id"
  run_sql "$SRC" "ALTER TABLE t ALTER v DROP DEFAULT, ALTER id TYPE int USING 1, ALTER v TYPE date USING '2020-01-01'" \
    "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD token uuid DEFAULT gen_random_uuid() PRIMARY KEY" \
    "ALTER TABLE u ALTER w TYPE int USING length(w)"
  catch_up
  assert_same_rows
  assert_eq "$(get_target_columns t)" "id integer, v date, w text, token uuid"
  assert_eq "$(get_key_definitions t)" "PRIMARY KEY (token)"
  assert_sql "$DST" "SELECT sum(target_only) FROM u" 3
}

@test "apply ddl: a column that was dropped on the target causes a resync" {
  publish_tables "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')"
  catch_up
  run_sql "$DST" "ALTER TABLE t DROP v"
  run_sql "$SRC" "INSERT INTO t VALUES (2, 'b')"
  run -3 follow_without_snapshot
  assert_contains "$output" public.t "lacked one of its columns"
  catch_up
  assert_same_rows
}

@test "apply ddl: a partitioned target gets new leaves, and a truncate empties only the truncated leaf" {
  publish_tables "CREATE TABLE t (id int, zone text, PRIMARY KEY (id, zone)) PARTITION BY LIST (zone);
    CREATE TABLE a PARTITION OF t FOR VALUES IN ('a') PARTITION BY RANGE (id);
    CREATE TABLE a1 PARTITION OF a FOR VALUES FROM (MINVALUE) TO (-5); INSERT INTO t VALUES (-9, 'a')" copy_schema
  catch_up
  run_sql "$SRC" "CREATE TABLE b PARTITION OF t FOR VALUES IN ('it''s', NULL)" \
    "CREATE TABLE a2 PARTITION OF a FOR VALUES FROM (-5) TO (10)" \
    "INSERT INTO t VALUES (1, 'a'), (1, 'it''s')" "TRUNCATE a2" "INSERT INTO t VALUES (2, 'a')"
  follow_without_snapshot
  assert_sql "$DST" "SELECT tableoid::regclass, * FROM t ORDER BY id" $'a1|-9|a\nb|1|it\'s\na2|2|a'
}

# Runs the pipeline, and the DDL that it prints at each stop, until it succeeds. Sets stop_count.
catch_up_with_manual_ddl() {
  stop_count=0
  while run catch_up --on-schema-change=stop && ((status == 3 && stop_count++ < 9)); do
    assert_contains "$output" "--on-schema-change is stop"
    grep '^  [A-Z].*;$' <<<"$output" | run_sql "$DST"
  done
  assert_status 0
}

@test "apply ddl: --on-schema-change=stop stops before any DDL, and resumes once the user has run it" {
  publish_tables "CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t (id int PRIMARY KEY, a text, b text, gone int, m mood);
    INSERT INTO t VALUES (1, 'a', 'b', 1, 'ok')"
  run -3 catch_up --on-schema-change=stop
  assert_sql "$DST" "SELECT to_regclass('t'), to_regtype('mood')" "|"
  catch_up_with_manual_ddl
  assert_eq "$stop_count" 1

  run_sql "$SRC" "ALTER TYPE mood ADD VALUE 'fine'" "INSERT INTO t VALUES (2, 'a', 'b', 2, 'ok');
    ALTER TABLE t DROP gone, ADD n int DEFAULT 7; ALTER TABLE t RENAME a TO c; ALTER TABLE t RENAME TO u;
    INSERT INTO u VALUES (3, 'c', 'b', 'fine', 8)"
  catch_up_with_manual_ddl
  assert_same_rows
  assert_eq "$(get_target_columns u)" "id integer, c text, b text, m mood, n integer"
}

@test "apply ddl: a column that a user added without its default still gets the values" {
  publish_tables "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)" copy_schema
  catch_up --on-schema-change=stop
  run_sql "$SRC" "INSERT INTO t VALUES (2); ALTER TABLE t ADD n int DEFAULT 7; INSERT INTO t VALUES (3, NULL)"
  run -3 follow_without_snapshot --on-schema-change=stop
  assert_eq "$(get_target_columns t)" "id integer"
  run_sql "$DST" "ALTER TABLE t ADD n int"
  follow_without_snapshot --on-schema-change=stop
  assert_same_rows
}

@test "apply ddl: a unique constraint is dropped with that of the source, and target-only ones stay" {
  publish_tables "CREATE TABLE t (id int PRIMARY KEY, a int UNIQUE, b int UNIQUE, c int, d int UNIQUE)" copy_schema
  run_sql "$DST" "ALTER TABLE t ADD UNIQUE (c); CREATE TABLE own (d int REFERENCES t (d))"
  catch_up
  run_sql "$SRC" "ALTER TABLE t DROP CONSTRAINT t_a_key, DROP CONSTRAINT t_d_key" \
    "INSERT INTO t VALUES (1, 0, 1, 1, 1), (2, 0, 2, 2, 2)"
  follow_without_snapshot
  assert_same_rows
  assert_sql "$DST" "SELECT string_agg(conname, ' ' ORDER BY conname) FROM pg_constraint
    WHERE conrelid = 't'::regclass AND contype <> 'n'" "t_b_key t_c_key t_d_key t_pkey"
}

@test "apply ddl: a table without a key gets a replica identity, for a target that publishes it" {
  run_sql "$DST" "CREATE PUBLICATION onward FOR ALL TABLES"
  publish_tables "CREATE TABLE bare (n int); ALTER TABLE bare REPLICA IDENTITY FULL; INSERT INTO bare VALUES (1);
    CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1)"
  catch_up
  run_sql "$SRC" "UPDATE bare SET n = 2" "ALTER TABLE t DROP CONSTRAINT t_pkey, REPLICA IDENTITY FULL" "UPDATE t SET n = 2"
  follow_without_snapshot
  assert_same_rows
  run_sql "$SRC" "ALTER TABLE t ADD token uuid DEFAULT gen_random_uuid() PRIMARY KEY, REPLICA IDENTITY DEFAULT"
  catch_up
  assert_same_rows
  assert_sql "$DST" "SELECT relreplident FROM pg_class WHERE relname IN ('bare', 't') ORDER BY relname" $'f\nd'
}
