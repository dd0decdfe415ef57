#!/usr/bin/env bats
# Each statement in the table under SCHEMA CHANGES in pgcdc(7) has the effect that the table states.

load ../helpers/harness

# Prints each row of the table as "SCHEMA|STATEMENT|EFFECT". Each row runs in a schema of its own.
list_statements() {
  sed -n '/^\.TS$/,/^\.TE$/{ /^[A-Z][A-Z].*|/{ s/\\(aq/'"'"'/g; p } }' "$ROOT/man/pgcdc.7" | awk '{ print "s" NR "|" $0 }'
}

# print_fixture SCHEMA STATEMENT: prints the SQL that creates the objects which the statement uses.
print_fixture() {
  echo "CREATE SCHEMA $1; SET search_path = $1;"
  if [[ $2 =~ \ p[0-9] ]]; then
    echo "CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id);
      CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1); CREATE TABLE p2 PARTITION OF p FOR VALUES IN (2);
      CREATE TABLE p4 (id int PRIMARY KEY); INSERT INTO p VALUES (1), (2); INSERT INTO p4 VALUES (4);"
    return
  fi
  echo "CREATE TYPE an_enum AS ENUM ('a', 'b'); CREATE TYPE a_composite AS (x int);
    CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL CHECK (n > 0), s varchar(10), e an_enum, r a_composite);
    INSERT INTO t VALUES (1, 10, 'x', 'a', ROW(1));"
  if [[ $2 == *t_new* ]]; then echo "CREATE TABLE t_new (LIKE t INCLUDING INDEXES); INSERT INTO t_new VALUES (2, 20);"; fi
}

# Prints a line for each relation and enum label of the target: its schema, definition and row count.
describe_target() {
  run_sql "$DST" "
    SELECT relnamespace::regnamespace, relname, relreplident,
      ARRAY(SELECT (attname, atttypid, attnotnull, atthasdef) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum),
      ARRAY(SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = c.oid ORDER BY 1),
      CASE relkind WHEN 'r' THEN md5(query_to_xml('SELECT count(*) FROM ' || oid::regclass, false, true, '')::text) END
    FROM pg_class c
    WHERE relnamespace::regnamespace::text ~ '^s[0-9]' ORDER BY 1, 2" \
    "SELECT typnamespace::regnamespace, enumlabel FROM pg_enum JOIN pg_type t ON t.oid = enumtypid ORDER BY 1, 2"
}

run_pipeline() { pgcdc-stream -d "$SRC" -S pub --snapshot --once | tee events.ndjson | pgcdc-apply -d "$DST"; }

# has_changed SCHEMA BEFORE_FILE AFTER_FILE
has_changed() { [[ $(grep "^$1|" "$2") != "$(grep "^$1|" "$3")" ]]; }

# get_effect SCHEMA: prints what the pipeline and pgcdc-schema did, in the terms of the table.
get_effect() {
  local table leaf_count
  read -r _ table leaf_count < <(grep "^$1 " snapshots) || table=
  if [[ $table && $leaf_count != 0 ]]; then
    echo "partition resync"
  elif [[ $table ]] && grep -q "^$1|$table|" before; then
    echo resync
  elif [[ $table ]]; then
    echo "initial snapshot"
  elif has_changed "$1" before after-pipeline; then
    echo applied
  elif has_changed "$1" after-pipeline after-sync; then
    echo "schema sync"
  elif grep -qF "table $1.t is not published" pipeline.log; then
    echo unpublished
  elif grep -E "table $1\\." pipeline.log | grep -F "its rows stay" >/dev/null; then
    echo "rows kept"
  else
    echo none
  fi
}

@test "schema changes: each statement in pgcdc(7) has the stated effect" {
  local schema statement effect
  list_statements >statements
  (($(wc -l <statements) > 30))
  while IFS='|' read -r schema statement _; do print_fixture "$schema" "$statement"; done <statements | run_sql "$SRC"
  copy_schema
  pgcdc-slot create pub -d "$SRC" --all-tables
  run_pipeline
  describe_target >before

  awk -F '|' '{ print "SET search_path = " $1 "; " $2 ";" }' statements | run_sql "$SRC"
  run_pipeline 2>pipeline.log || fail "$(<pipeline.log)"
  jq -r 'select(.ctl == "snapshot" and .phase == "begin") | "\(.schema) \(.table) \(.leaves | length)"' events.ndjson >snapshots
  describe_target >after-pipeline
  pgcdc-schema sync -d "$SRC" --target "$DST" -S pub
  describe_target >after-sync

  while IFS='|' read -r schema statement effect; do
    echo "$statement: $(get_effect "$schema")" >>actual
    echo "$statement: $effect" >>expected
  done <statements
  diff expected actual
}
