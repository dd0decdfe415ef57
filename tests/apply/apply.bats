#!/usr/bin/env bats
# How pgcdc-apply writes rows into PostgreSQL.

load ../helpers/harness
load ../helpers/apply

# Points $DST at a role with only the grants that the manual lists, and saves the former value in $ADMIN.
use_unprivileged_role() {
  ADMIN=$DST
  run_sql "$DST" "CREATE ROLE plain_$DST_DB LOGIN" "CREATE SCHEMA pgcdc AUTHORIZATION plain_$DST_DB" \
    "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO plain_$DST_DB"
  DST="$DST user=plain_$DST_DB"
}

@test "apply: a target that has diverged gets inserts, updates and key changes as upserts" {
  publish_tables "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT g, 'old' FROM generate_series(1, 9) g"
  catch_up
  run_sql "$DST" "DELETE FROM t WHERE id IN (1, 2, 3)" "INSERT INTO t VALUES (10, 'extra'), (20, 'extra'), (30, 'extra'), (2000, 'extra')"
  run_sql "$SRC" "UPDATE t SET v = 'new' WHERE id = 1" "UPDATE t SET id = 12 WHERE id = 2" "DELETE FROM t WHERE id = 3" \
    "INSERT INTO t VALUES (10, 'new')" "UPDATE t SET id = 20 WHERE id = 4" \
    "INSERT INTO t VALUES (30, 'transient')" "DELETE FROM t WHERE id = 30" \
    "INSERT INTO t SELECT g, 'bulk' FROM generate_series(1000, 2500) g"
  follow_without_snapshot
  assert_same_rows
}

@test "apply: a missing row with unchanged columns is a permanent error that names the backfill" {
  publish_tables "CREATE TABLE t (id int PRIMARY KEY, n int, body text); INSERT INTO t VALUES (7, 0, $(print_toasted_value "'a'"))"
  catch_up
  run_sql "$DST" "DELETE FROM t"
  run_sql "$SRC" "UPDATE t SET n = 1"
  run -3 follow_without_snapshot
  assert_contains "$output" "public.t" "(id)=(7)" "pgcdc-snapshot"
  assert_sql "$DST" "SELECT count(*) FROM t" 0
}

@test "apply: the one row that the target rejects is named among thousands" {
  publish_tables "CREATE TABLE t (id int PRIMARY KEY, n int)"
  catch_up
  run_sql "$DST" "ALTER TABLE t ADD CONSTRAINT n_check CHECK (n <> 1313)"
  run_sql "$SRC" "INSERT INTO t SELECT g, g FROM generate_series(1, 3000) g"
  run -3 follow_without_snapshot
  assert_contains "$output" "public.t" "(id)=(1313)" '"n_check"' "--skip"
  assert_sql "$DST" "SELECT count(*) FROM t" 0
}

@test "apply: the target's own columns, types, column order and lack of an index are respected" {
  publish_tables "CREATE TABLE t (id int PRIMARY KEY, n int, tags int[], price numeric(6, 2), code char(4));
    CREATE TABLE bare (n int, code char(4)); ALTER TABLE bare REPLICA IDENTITY FULL;
    INSERT INTO t VALUES (1, 1, '{1,2}', 1.5, 'a'), (2, 2, NULL, 2, 'b'); INSERT INTO bare VALUES (1, 'a'), (2, 'b')"
  run_sql "$DST" "CREATE TABLE t (note text DEFAULT 'default', code text, price float8, tags text, n text, id bigint);
    CREATE TABLE bare (note text DEFAULT 'default', n numeric(5, 1), code char(6))"
  run -0 catch_up
  assert_lacks "$output" "has no index on its key"
  run_sql "$DST" "UPDATE t SET note = 'kept'" "UPDATE bare SET note = 'kept'"
  run_sql "$SRC" "UPDATE t SET id = 3 - id + 10, n = n + 1" "INSERT INTO t VALUES (5, 5, '{}', 0.25, 'c')" \
    "UPDATE bare SET n = 9 WHERE n = 1" "DELETE FROM bare WHERE n = 2"
  run -0 follow_without_snapshot
  assert_contains "$output" "public.t has no index on its key"
  assert_sql "$DST" "SELECT * FROM t ORDER BY id" $'default|c   |0.25|{}|5|5\nkept|b   |2||3|11\nkept|a   |1.5|{1,2}|2|12'
  assert_sql "$DST" "SELECT * FROM bare" "kept|9.0|a     "
}

@test "apply: a column that is retyped on the target during a run gets correct values" {
  publish_tables "CREATE TABLE t (id int PRIMARY KEY, n bigint); INSERT INTO t VALUES (0, 0)"
  bg_start pipe 'pgcdc-stream -d "$SRC" -S shop --snapshot | pgcdc-apply -d "$DST"'
  run_sql "$SRC" "UPDATE t SET n = 1"
  wait_for_same_rows
  run_sql "$DST" "ALTER TABLE t ALTER n TYPE float8"
  run_sql "$SRC" "INSERT INTO t SELECT g, g FROM generate_series(1, 5000) g"
  wait_for_same_rows
}

@test "apply: small transactions repair a diverged target, also concurrently with a backfill" {
  publish_tables "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0), (2, 0)"
  bg_start pipe 'pgcdc-stream -d "$SRC" -S shop --snapshot | pgcdc-apply -d "$DST"'
  for n in 1 2; do
    run_sql "$SRC" "UPDATE t SET n = $n"
    wait_for_same_rows
  done
  run_sql "$DST" "DELETE FROM t WHERE id = 2"
  run_sql "$SRC" "UPDATE t SET n = 3"
  wait_for_same_rows
  run_sql "$DST" "INSERT INTO t VALUES (9, 9)"
  pgcdc-snapshot -d "$SRC" -S shop -t t | pgcdc-apply -d "$DST"
  run_sql "$SRC" "UPDATE t SET n = 4"
  wait_for_same_rows
  bg_stop pipe
  assert_status 0
}

@test "apply: an unprivileged role keeps the source's order under foreign keys" {
  publish_tables "CREATE TABLE child (id int PRIMARY KEY, parent int, boss int REFERENCES child);
    CREATE TABLE parent (id int PRIMARY KEY);
    ALTER TABLE child ADD FOREIGN KEY (parent) REFERENCES parent ON UPDATE CASCADE ON DELETE CASCADE;
    INSERT INTO parent VALUES (1), (2); INSERT INTO child VALUES (1, 1, 2), (2, 1, NULL), (3, 2, NULL)" copy_schema
  use_unprivileged_role
  catch_up
  assert_same_rows
  run_sql "$SRC" "INSERT INTO parent VALUES (3); INSERT INTO child VALUES (5, 3, 4), (4, 3, NULL)" \
    "UPDATE parent SET id = 10 WHERE id = 1" "DELETE FROM parent WHERE id = 2" \
    "INSERT INTO parent VALUES (2); UPDATE child SET parent = 2 WHERE id = 5"
  catch_up
  assert_same_rows
  run_sql "$SRC" "TRUNCATE parent, child" "INSERT INTO parent VALUES (1); INSERT INTO child VALUES (1, 1, 1)"
  catch_up
  assert_same_rows
}

@test "apply: an unprivileged role refreshes tables that refer to each other" {
  run_sql "$SRC" "CREATE TABLE a (id int PRIMARY KEY, b int); CREATE TABLE b (id int PRIMARY KEY, a int REFERENCES a);
    ALTER TABLE a ADD FOREIGN KEY (b) REFERENCES b;
    WITH x AS (INSERT INTO a VALUES (1, 1)) INSERT INTO b VALUES (1, 1)"
  copy_schema
  use_unprivileged_role
  pgcdc-snapshot -d "$SRC" | pgcdc-apply -d "$DST"
  run_sql "$SRC" "WITH x AS (UPDATE a SET id = 2, b = 2) UPDATE b SET id = 2, a = 2"
  pgcdc-snapshot -d "$SRC" | pgcdc-apply -d "$DST"
  assert_same_rows
}

@test "apply: a trigger fires only by --fire-triggers, and then for every change" {
  publish_tables "CREATE TABLE t (id int PRIMARY KEY, n int)" copy_schema
  run_sql "$DST" "CREATE TABLE trigger_log (at serial, operation text);
    CREATE FUNCTION log_operation() RETURNS trigger SECURITY DEFINER LANGUAGE plpgsql
      AS \$\$ BEGIN INSERT INTO trigger_log (operation) VALUES (TG_OP); RETURN NULL; END \$\$;
    CREATE TRIGGER audit AFTER INSERT OR UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION log_operation()"
  use_unprivileged_role
  run -3 catch_up
  assert_contains "$output" 'trigger "audit"' --fire-triggers session_replication_role
  catch_up --fire-triggers
  run_sql "$SRC" "INSERT INTO t VALUES (1, 0); UPDATE t SET n = 1; UPDATE t SET n = 2; DELETE FROM t"
  catch_up --fire-triggers
  assert_sql "$DST" "SELECT string_agg(operation, ' ' ORDER BY at) FROM trigger_log" "INSERT UPDATE UPDATE DELETE"

  (($(get_server_version) >= 15)) || return 0
  run_sql "$ADMIN" "GRANT SET ON PARAMETER session_replication_role TO plain_$DST_DB"
  run_sql "$SRC" "INSERT INTO t VALUES (2, 0)"
  catch_up
  assert_same_rows
  assert_sql "$DST" "SELECT count(*) FROM trigger_log" 4
}

@test "apply: a refresh rewrites only rows that differ, and blocks no reader" {
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY, code text UNIQUE, doc json); CREATE TABLE bare (p point);
    INSERT INTO t SELECT g, g, '{}' FROM generate_series(1, 6) g; INSERT INTO bare VALUES ('1,1'), ('1,1'), ('2,2')"
  copy_schema
  pgcdc-snapshot -d "$SRC" | pgcdc-apply -d "$DST"
  first=$(run_sql "$DST" "SELECT max(xmin::text::int8) FROM (SELECT xmin FROM t UNION ALL SELECT xmin FROM bare) x")
  run_sql "$SRC" "UPDATE t SET doc = '{ }' WHERE id = 1; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (7, 2, NULL);
    UPDATE t SET code = 'x' WHERE id = 3; UPDATE t SET code = 3 WHERE id = 4; UPDATE t SET code = 4 WHERE id = 3;
    DELETE FROM bare WHERE ctid = '(0,1)'; INSERT INTO bare VALUES ('2,2')"
  bg_start reader 'psql -X "$DST" -c "BEGIN; LOCK t, bare IN ACCESS SHARE MODE" -c "\\echo locked" -c "SELECT pg_sleep(600)"'
  wait_for_sql "$DST" "SELECT count(*) FROM pg_locks WHERE relation = 'bare'::regclass" 1
  pgcdc-snapshot -d "$SRC" | pgcdc-apply -d "$DST"
  assert_same_rows
  assert_sql "$DST" "SELECT string_agg(id::text, ' ' ORDER BY id) FROM t WHERE xmin::text::int8 <= $first" "5 6"
  assert_sql "$DST" "SELECT count(*) FROM bare WHERE xmin::text::int8 <= $first" 2
}

@test "apply: --sequences sets the target's sequences, and creates missing ones" {
  run_sql "$SRC" "CREATE TABLE t (id serial PRIMARY KEY); INSERT INTO t SELECT FROM generate_series(1, 5)"
  copy_schema
  run_sql "$SRC" "CREATE SCHEMA other; CREATE SEQUENCE other.ticket START 9007199254740993"
  pgcdc-snapshot -d "$SRC" --sequences | pgcdc-apply -d "$DST"
  assert_sql "$DST" "SELECT nextval('t_id_seq'), nextval('other.ticket')" "6|9007199254740993"
}

@test "apply: a small table is emptied with DELETE, unless a backlog truncates it repeatedly" {
  local filenode="SELECT pg_relation_filenode('t')" before
  publish_tables "CREATE TABLE t (id int PRIMARY KEY)"
  catch_up
  before=$(run_sql "$DST" "$filenode")
  run_sql "$SRC" "$(printf 'TRUNCATE t; INSERT INTO t VALUES (%d);' 1 2)"
  follow_without_snapshot
  assert_sql "$DST" "$filenode, * FROM t" "$before|2"
  run_sql "$SRC" "$(printf 'TRUNCATE t; INSERT INTO t VALUES (%d);' {1..9})"
  follow_without_snapshot
  assert_sql "$DST" "$filenode = $before, * FROM t" "f|9"
}

@test "apply: --origin keeps two databases that feed each other from looping" {
  publish_tables "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)" copy_schema
  pgcdc-slot create back -d "$DST" -t t
  bg_start pipe 'pgcdc-stream -d "$SRC" -S shop --snapshot | pgcdc-apply -d "$DST" --origin=east'
  run_sql "$SRC" "INSERT INTO t VALUES (2)"
  wait_for_same_rows
  run_sql "$DST" "DELETE FROM t WHERE id = 1"
  pgcdc-snapshot -d "$SRC" -S shop -t t | pgcdc-apply -d "$DST" --origin=east
  assert_same_rows
  pgcdc-stream -d "$DST" -S back --once --ack=none --bare --skip-origin=east >back.ndjson
  assert_eq "$(jq -c '[.op, .key.id]' back.ndjson)" '["d",1]'
}

@test "apply: first runs of several feeds at once all succeed" {
  run_sql "$SRC" "CREATE SCHEMA app; CREATE TYPE app.mood AS ENUM ('ok');
    CREATE TABLE app.t (id int PRIMARY KEY, m app.mood); INSERT INTO app.t VALUES (1, 'ok')"
  pgcdc-snapshot -d "$SRC" -f all.ndjson
  for n in 1 2 3 4; do bg_start "feed$n" "pgcdc-apply -d \"\$DST\" -f all.ndjson --name=$n --map app.t=t$n"; done
  for n in 1 2 3 4; do
    bg_wait "feed$n"
    assert_status 0
    assert_sql "$DST" "SELECT * FROM app.t$n" "1|ok"
  done
}

@test "apply: another URL scheme runs its target program, and the error for an unknown scheme hides the password" {
  mkdir bin
  cp "$PGCDC_BUILD/bin/pgcdc-apply" bin
  run -1 env PATH="$PWD/bin" pgcdc-apply --evict -vd redis://localhost
  assert_contains "$output" "could not run pgcdc-apply-redis" hiredis
  printf '#!/bin/sh\necho "$*"\n' >bin/pgcdc-apply-sqlite
  chmod +x bin/pgcdc-apply-sqlite
  run -0 bin/pgcdc-apply --own-option --dbname=sqlite:x.db
  assert_eq "$output" "--own-option --dbname=sqlite:x.db"
  run -1 pgcdc-apply -d mysql://me:secret@localhost/db
  assert_contains "$output" '"mysql"'
  assert_lacks "$output" secret
}

@test "apply: SIGTERM during a lock wait exits cleanly and rolls the transaction back" {
  publish_tables "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (id int PRIMARY KEY)"
  catch_up
  for statement in "INSERT INTO u VALUES (1)" "ALTER TABLE u ADD v int; INSERT INTO u VALUES (2, 2)"; do
    wait_for_released shop
    bg_start pipe 'pgcdc-stream -d "$SRC" -S shop | pgcdc-apply -d "$DST"'
    run_sql "$SRC" "INSERT INTO t SELECT count(*) FROM t"
    wait_for_same_rows
    before=$(run_sql "$DST" "SELECT count(*) FROM t")
    bg_start locker 'psql -X "$DST" -c "BEGIN; LOCK u" -c "SELECT pg_sleep(600)"'
    wait_for_sql "$DST" "SELECT count(*) FROM pg_locks WHERE mode = 'AccessExclusiveLock' AND relation = 'u'::regclass" 1
    run_sql "$SRC" "INSERT INTO t SELECT count(*) FROM t; $statement"
    wait_for_sql "$DST" "SELECT count(*) FROM pg_locks WHERE NOT granted" 1
    bg_stop pipe
    assert_status 0
    assert_sql "$DST" "SELECT count(*) FROM t" "$before"
    bg_signal locker INT
    bg_wait locker
  done
  catch_up
  assert_same_rows
}

LEAF_KEYS="CREATE TABLE p (id int, region int, v int, body text) PARTITION BY LIST (region);
  CREATE TABLE p1 PARTITION OF p (PRIMARY KEY (id)) FOR VALUES IN (1);
  CREATE TABLE p2 PARTITION OF p (PRIMARY KEY (id)) FOR VALUES IN (2);
  CREATE TABLE log PARTITION OF p FOR VALUES IN (3);
  INSERT INTO p VALUES (1, 1, 0, $(print_toasted_value 1)), (2, 2, 0, 'b'), (3, 2, 0, 'c'), (4, 1, 0, 'd')"

change_by_leaf_keys() {
  run_sql "$SRC" "UPDATE p SET v = 1 WHERE region < 3" "INSERT INTO p VALUES (2, 1, 5), (9, 3, 0), (9, 3, 0)" \
    "DELETE FROM p WHERE id = 2 AND region = 1" "UPDATE p SET id = 10 WHERE id = 1 AND region = 1" \
    "UPDATE p SET region = 1 WHERE id = 3 AND region = 2" "DELETE FROM p1 WHERE id = 4"
  follow_without_snapshot
  assert_same_rows
  run_sql "$SRC" "INSERT INTO p VALUES (10, 2, 0)"
  follow_without_snapshot
  run_sql "$SRC" "UPDATE p SET v = 7 WHERE id = 10 AND region = 2"
}

@test "apply: keys that only the partitions have find their rows in the same partitions" {
  publish_tables "$LEAF_KEYS" copy_schema
  catch_up
  change_by_leaf_keys
  follow_without_snapshot
  assert_same_rows
}

@test "apply: an unpartitioned table needs a resync once two source partitions have the same key" {
  publish_tables "$LEAF_KEYS"
  catch_up
  change_by_leaf_keys
  run -3 follow_without_snapshot
  assert_contains "$output" "a key only in each partition"
  catch_up
  assert_same_rows
}

@test "apply: a merged snapshot rewrites only rows that differ, and a narrowed type does not affect other rows" {
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY, v varchar(9)); INSERT INTO t VALUES (1, 'a'), (2, 'b')"
  copy_schema
  run_sql "$DST" "INSERT INTO t VALUES (1, 'a'), (2, 'wrong'), (3, 'another')"
  pgcdc-snapshot -d "$SRC" | pgcdc-apply -d "$DST" --merge
  assert_sql "$DST" "SELECT id FROM t WHERE xmin <> (SELECT xmin FROM t WHERE id = 3)" 2
  run_sql "$SRC" "ALTER TABLE t ALTER v TYPE varchar(1)"
  pgcdc-snapshot -d "$SRC" | pgcdc-apply -d "$DST" --merge
  assert_sql "$DST" "SELECT string_agg(v, ' ' ORDER BY id) FROM t" "a b another"
  run -3 bash -c 'pgcdc-snapshot -d "$SRC" | pgcdc-apply -d "$DST" --merge --map public.t=pgcdc.feeds'
  assert_contains "$output" "its schema is reserved"
}

@test "apply: a large merged snapshot finds the few rows that are there already" {
  run_sql "$SRC" "CREATE TABLE n (id int, part int, v text, PRIMARY KEY (id, part)); CREATE TABLE u (id uuid PRIMARY KEY, v text)" \
    "INSERT INTO n SELECT g / 2, g % 2 + sign(g), 'right' FROM generate_series(-2000, 6000) g" \
    "INSERT INTO u SELECT md5(g::text)::uuid, 'right' FROM generate_series(1, 4000) g"
  copy_schema
  run_sql "$DST" "INSERT INTO n VALUES (-1000, -1), (0, 0), (9, 1), (10, 2), (3000, 1)" \
    "INSERT INTO u SELECT md5(g::text)::uuid FROM generate_series(1, 4000, 100) g"
  pgcdc-snapshot -d "$SRC" | pgcdc-apply -d "$DST" --merge
  assert_same_rows
}

@test "apply: a saved state of version 1 still skips applied changes" {
  run_sql "$DST" <"$ROOT/tests/samples/postgres-state-1.sql"
  run_sql "$DST" "DELETE FROM t"
  pgcdc-apply -d "$DST" -f "$ROOT/tests/samples/sink-state-1.ndjson"
  assert_sql "$DST" "TABLE t" "3|c"
}

@test "apply: a target that refuses the WAL functions is written" {
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)"
  copy_schema
  run_sql "$DST" "REVOKE EXECUTE ON FUNCTION pg_current_wal_lsn, pg_current_wal_flush_lsn, pg_current_wal_insert_lsn, pg_walfile_name FROM PUBLIC"
  use_unprivileged_role
  pgcdc-snapshot -d "$SRC" | pgcdc-apply -d "$DST"
  assert_same_rows
}
