#!/usr/bin/env bats
# The directories of tests/cases, into a target where pgcdc-apply has to create the tables.

load ../helpers/harness
load ../helpers/cases
# A generated column is not published, so a table that pgcdc-apply creates lacks it.
WITHOUT_GENERATED=1

# Enums and domains are pgcdc-apply's job; composite and extension types are the user's.
create_types() {
  run_sql "$DST" "CREATE SCHEMA lib; CREATE EXTENSION hstore SCHEMA lib; CREATE EXTENSION ltree SCHEMA lib;
    CREATE TYPE lib.pair AS (n int, s text); CREATE EXTENSION citext"
}

@test "created tables: the cases of built-in types" {
  run_each_case "$(list_case_names | grep -v -e ^ddl- -e user-defined-types -e loose-equality)"
}

@test "created tables: the cases of other types" {
  run_each_case "user-defined-types loose-equality" create_types
}
