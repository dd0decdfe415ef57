#!/usr/bin/env bats
# pgcdc-schema between PostgreSQL 14 and 18, which print views and quote keywords differently.

load ../helpers/harness
load ../helpers/schema
CLUSTERS=

setup_file() {
  local old_bindir new_bindir
  old_bindir=$("$ROOT/tests/support/fetch-postgres" 14)
  new_bindir=$("$ROOT/tests/support/fetch-postgres" 18)
  harness_setup_file
  PG_BINDIR=$old_bindir cluster_start old
  PG_BINDIR=$new_bindir cluster_start new
  export OLD_BINDIR=$old_bindir NEW_BINDIR=$new_bindir
}

# create_databases SOURCE_CLUSTER TARGET_CLUSTER
create_databases() {
  SRC=$(PG_BINDIR=$OLD_BINDIR create_database "$1" "src_$BATS_TEST_NUMBER")
  DST=$(PG_BINDIR=$OLD_BINDIR create_database "$2" "dst_$BATS_TEST_NUMBER")
  run_sql "$SRC" <"$ROOT/tests/tools/schema/objects.sql"
}

@test "schema: 14 to 18 leaves no difference, in either direction" {
  create_databases old new
  PATH=$OLD_BINDIR:$PATH run_schema copy --owners --grants
  assert_no_difference --owners --grants
  assert_no_output 'pgcdc-schema diff -d "$DST" --target "$SRC"'
}

@test "schema: 18 to 14 leaves no difference, also with names that only 18 quotes" {
  create_databases new old
  run_sql "$SRC" 'CREATE TABLE "json_table" ("system_user" int PRIMARY KEY DEFAULT 1, "json" json, n serial);
    CREATE FUNCTION of_json(json) RETURNS json RETURN $1;
    CREATE VIEW of_keywords AS TABLE "json_table"; GRANT ALL ON "json_table" TO PUBLIC'
  PATH=$OLD_BINDIR:$PATH run -1 run_schema copy
  assert_contains "$output" "pg_dump 14 is too old for the source, PostgreSQL 18"
  PATH=$NEW_BINDIR:$PATH run_schema copy --grants
  assert_no_difference --grants
}
