#!/usr/bin/env bats
# Constraints, views and other objects on a target with the source's full schema.

load ../helpers/harness
load ../helpers/apply
load ../helpers/slots

list_constraints() {
  run_sql "$DST" "SELECT string_agg(conname || CASE WHEN convalidated THEN '' ELSE '!' END, ' ' ORDER BY conname)
    FROM pg_constraint WHERE connamespace = 'public'::regnamespace AND contype IN ('c', 'f', 'x')"
}

dump_schema() {
  "$PG_BINDIR/pg_dump" -d "$1" --schema-only --no-publications -N pgcdc | grep -v '^\(--\|\\\|$\)'
}

assert_same_schema() { diff <(dump_schema "$SRC") <(dump_schema "$DST"); }

create_constrained_tables() {
  publish_tables "CREATE TABLE parent (id int PRIMARY KEY); INSERT INTO parent VALUES (1), (2);
    CREATE TABLE t (id int PRIMARY KEY, parent_id int CONSTRAINT fk REFERENCES parent,
      a int CONSTRAINT dropped CHECK (a > 0), b int CONSTRAINT relaxed CHECK (b < 10),
      c int CONSTRAINT old_name CHECK (c > 0), d varchar(3) CONSTRAINT retyped CHECK (d <> ''),
      e int CONSTRAINT readded CHECK (e > 0), f varchar(3) CONSTRAINT widened CHECK (length(f) < 3),
      r int4range, CONSTRAINT apart EXCLUDE USING gist (r WITH &&));
    INSERT INTO t (id, parent_id, r) VALUES (1, 1, '[1,5)')" copy_schema
  run_sql "$DST" "ALTER TABLE t ADD CONSTRAINT target_only CHECK (id < 100)"
}

# Each element is one transaction.
CONSTRAINT_MIGRATIONS=(
  "ALTER TABLE t DROP CONSTRAINT fk; DELETE FROM parent WHERE id = 1"
  "ALTER TABLE t DROP CONSTRAINT dropped; INSERT INTO t (id, a) VALUES (2, -1)"
  "ALTER TABLE t DROP CONSTRAINT relaxed, ADD CONSTRAINT relaxed CHECK (b < 99); INSERT INTO t (id, b) VALUES (3, 50)"
  "ALTER TABLE t RENAME CONSTRAINT old_name TO new_name; ALTER TABLE t ALTER d TYPE varchar(9)"
  "ALTER TABLE t DROP CONSTRAINT readded; INSERT INTO t (id, e) VALUES (4, -1), (5, -1); UPDATE t SET e = 1;
    ALTER TABLE t ADD CONSTRAINT readded CHECK (e > 0)"
  "ALTER TABLE t DROP CONSTRAINT widened, ALTER f TYPE varchar(9), ADD CONSTRAINT widened CHECK (length(f) < 9);
    INSERT INTO t (id, f) VALUES (6, 'longer')"
  "ALTER TABLE t DROP CONSTRAINT apart; INSERT INTO t (id, r) VALUES (7, '[2,3)')"
)

@test "apply constraints: dropped and relaxed ones are followed in a backlog, with foreign keys in force" {
  create_constrained_tables
  catch_up --fire-triggers
  run_sql "$SRC" "${CONSTRAINT_MIGRATIONS[@]}"
  follow_without_snapshot --fire-triggers
  assert_same_rows
  assert_eq "$(list_constraints)" "new_name readded retyped target_only"
  run_sql "$SRC" "INSERT INTO t (id) VALUES (100)"
  run -3 follow_without_snapshot
  assert_contains "$output" '"target_only"'
  assert_eq "$(list_constraints)" "new_name readded retyped target_only"
}

@test "apply constraints: dropped and relaxed ones are followed live" {
  create_constrained_tables
  start_pipeline_job --snapshot
  local migration
  for migration in "${CONSTRAINT_MIGRATIONS[@]}"; do
    wait_for_same_rows
    run_sql "$SRC" "$migration"
  done
  wait_for_same_rows
  bg_stop pipe
  assert_status 0
  assert_eq "$(list_constraints)" "new_name readded retyped target_only"
}

@test "apply constraints: rows that violate a NOT VALID one are copied, and it stays" {
  publish_tables "CREATE DOMAIN age AS int; CREATE TABLE parent (id int PRIMARY KEY);
    CREATE TABLE keyed (id int PRIMARY KEY, n int); CREATE TABLE keyless (n int, a age);
    CREATE TABLE child (id int PRIMARY KEY, parent_id int);
    INSERT INTO keyed VALUES (1, -1), (2, 2); INSERT INTO keyless VALUES (-1, -1); INSERT INTO child VALUES (1, 9);
    ALTER TABLE keyed ADD CONSTRAINT a CHECK (n > 0) NOT VALID; COMMENT ON CONSTRAINT a ON keyed IS 'it''s';
    ALTER TABLE keyless ADD CONSTRAINT b CHECK (n > 0) NOT VALID;
    ALTER TABLE child ADD CONSTRAINT c FOREIGN KEY (parent_id) REFERENCES parent NOT VALID;
    ALTER DOMAIN age ADD CONSTRAINT d CHECK (VALUE > 0) NOT VALID" copy_schema
  catch_up --fire-triggers
  assert_same_rows
  assert_same_schema
  run_sql "$DST" "DELETE FROM keyed WHERE id = 1; UPDATE keyless SET n = 5"
  pgcdc-snapshot -d "$SRC" -S shop | pgcdc-apply -d "$DST"
  assert_same_rows
  assert_eq "$(list_constraints)" "a! b! c! d!"
}

@test "apply constraints: a resync beside the stream restores rows that violate a NOT VALID one" {
  publish_tables "CREATE TABLE t (id int PRIMARY KEY, n int, v text); INSERT INTO t VALUES (1, -1, '1'), (2, 2, '2');
    ALTER TABLE t ADD CONSTRAINT positive CHECK (n > 0) NOT VALID" copy_schema
  start_pipeline_job --snapshot
  wait_for_same_rows
  run_sql "$SRC" "ALTER TABLE t ALTER v TYPE int USING v::int + 1"
  wait_for_same_rows
  wait_until assert_same_schema
  bg_stop pipe
  assert_status 0
}

@test "apply constraints: a foreign key survives the retyping of both its tables" {
  publish_tables "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE child (id int PRIMARY KEY REFERENCES t);
    CREATE VIEW joined AS SELECT 1 AS one FROM t JOIN child c ON c.id = t.id;
    INSERT INTO t VALUES (1); INSERT INTO child VALUES (1)" copy_schema
  catch_up
  run_sql "$SRC" "DROP VIEW joined; ALTER TABLE child DROP CONSTRAINT child_id_fkey, ALTER id TYPE text;
    ALTER TABLE t ALTER id TYPE text; ALTER TABLE child ADD FOREIGN KEY (id) REFERENCES t;
    CREATE VIEW joined AS SELECT 1 AS one FROM t JOIN child c ON c.id = t.id; INSERT INTO t VALUES ('x')"
  catch_up
  assert_same_rows
  assert_same_schema
}

@test "apply views: nested views and other dependents are restored with all their properties" {
  local role=reader_$BATS_SUITE_TEST_NUMBER one="one()"
  # From PostgreSQL 17, a materialized view no longer uses the role's search path.
  if (($(get_server_version) >= 17)); then one="public.one()"; fi
  run_sql "$SRC" "CREATE ROLE $role"
  run_sql "$DST" "DO \$\$ BEGIN CREATE ROLE $role; EXCEPTION WHEN duplicate_object THEN END \$\$"
  publish_tables "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1)" copy_schema
  run_sql "$DST" "CREATE FUNCTION noop() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
    CREATE FUNCTION one() RETURNS int LANGUAGE sql AS 'SELECT 1';
    CREATE FUNCTION two() RETURNS int LANGUAGE sql AS 'SELECT $one + 1';
    ALTER TABLE t ADD doubled numeric GENERATED ALWAYS AS (n::numeric * 2) STORED; CREATE INDEX ON t (doubled);
    CREATE VIEW \"V 1\" WITH (security_barrier) AS SELECT * FROM t WHERE n > 0 WITH LOCAL CHECK OPTION;
    CREATE VIEW v2 AS SELECT id FROM \"V 1\"; ALTER VIEW v2 ALTER id SET DEFAULT 7;
    CREATE MATERIALIZED VIEW m WITH (fillfactor = 70) AS SELECT id, doubled, two() FROM v2 JOIN t USING (id);
    CREATE MATERIALIZED VIEW unfilled AS SELECT id FROM m WITH NO DATA; ALTER TABLE unfilled OWNER TO $role;
    CREATE UNIQUE INDEX m_id ON m (id); COMMENT ON INDEX m_id IS 'index';
    GRANT SELECT ON \"V 1\" TO $role WITH GRANT OPTION; GRANT UPDATE (n) ON \"V 1\" TO PUBLIC;
    COMMENT ON VIEW \"V 1\" IS 'it''s'; COMMENT ON COLUMN \"V 1\".n IS 'column';
    CREATE TRIGGER instead INSTEAD OF INSERT ON v2 FOR EACH ROW EXECUTE FUNCTION noop();
    CREATE TRIGGER on_n BEFORE UPDATE OF n ON t FOR EACH ROW EXECUTE FUNCTION noop(); ALTER TABLE t DISABLE TRIGGER on_n;
    CREATE RULE ignore AS ON DELETE TO v2 DO INSTEAD NOTHING;
    CREATE POLICY positive ON t FOR UPDATE TO $role USING (n > 0);
    ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC"
  catch_up
  dump_schema "$DST" | sed 's/^    n integer/    n bigint/' >expected.sql
  run_sql "$SRC" "ALTER TABLE t ALTER n TYPE bigint" "INSERT INTO t VALUES (2, 1e10)"
  catch_up
  assert_same_rows
  diff expected.sql <(dump_schema "$DST")
  assert_sql "$DST" "SELECT string_agg(matviewname, ' ') FROM pg_matviews WHERE ispopulated" m
}

@test "apply views: the source's views lose a dropped column, or are dropped" {
  local views="CREATE VIEW v AS SELECT * FROM t; CREATE MATERIALIZED VIEW m AS SELECT * FROM v; GRANT SELECT ON v TO PUBLIC"
  publish_tables "CREATE TABLE t (first int, id int PRIMARY KEY, \"n.1\" int, old_name text, last int); $views;
    CREATE VIEW filtered AS SELECT id FROM t WHERE last > 0; INSERT INTO t VALUES (1, 1, 1, 'a', 1)" copy_schema
  catch_up
  run_sql "$SRC" "DROP VIEW filtered"
  catch_up
  run_sql "$SRC" "DROP VIEW v CASCADE; ALTER TABLE t DROP first, DROP \"n.1\", DROP last; $views;
    ALTER TABLE t RENAME old_name TO new_name; INSERT INTO t VALUES (2, 'b')"
  follow_without_snapshot
  assert_same_rows
  assert_same_schema
}

@test "apply views: a target-only object that cannot be restored stops the run, and stays" {
  publish_tables "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1)" copy_schema
  catch_up
  run_sql "$DST" "CREATE VIEW report AS SELECT id, n FROM t; CREATE TABLE notes (id int CONSTRAINT noted REFERENCES t)"
  run_sql "$SRC" "ALTER TABLE t DROP n" "INSERT INTO t VALUES (2)"
  run -3 catch_up
  assert_contains "$output" "view public.report"
  assert_sql "$DST" "TABLE report" "1|1"
  run_sql "$DST" "DROP VIEW report; ALTER TABLE t ADD CONSTRAINT ordered CHECK (id >= n)"
  run -3 catch_up
  assert_contains "$output" "constraint ordered of table public.t"
  run_sql "$DST" "ALTER TABLE t DROP CONSTRAINT ordered"
  run_sql "$SRC" "ALTER TABLE t ALTER id TYPE text"
  run -3 catch_up
  assert_contains "$output" "constraint noted of table public.notes"
  assert_eq "$(list_constraints)" noted
  run_sql "$DST" "DROP TABLE notes"
  catch_up
  assert_same_rows
}

@test "apply constraints: a filter removes the constraints of the columns that it protects" {
  run_sql "$SRC" "CREATE TYPE classified AS (a int); CREATE TABLE t (id int PRIMARY KEY CHECK (id > 0),
    secret int CHECK (secret > 0), p classified); CREATE TABLE hidden (id int REFERENCES t); CREATE VIEW hidden_view AS TABLE t"
  pgcdc-snapshot -d "$SRC" | pgcdc-filter --drop t.secret --mask t.p -T hidden | grep '"ctl":"schema"' >schema.ndjson
  assert_contains "$(<schema.ndjson)" t_id_check '"dependents"'
  assert_fails grep 'secret\|hidden' schema.ndjson
  assert_fails grep '"attributes"' schema.ndjson
}
