#!/usr/bin/env bats
# The migrations of tests/cases, all made while the pipeline is down, into a target that has the
# source's first schema.

load ../helpers/harness
load ../helpers/cases

@test "case: ddl-add-column" { run_case ddl-add-column copy_schema; }
@test "case: ddl-add-column-default" { run_case ddl-add-column-default copy_schema; }
@test "case: ddl-alter-type-rewrite" { run_case ddl-alter-type-rewrite copy_schema; }
@test "case: ddl-change-identity" { run_case ddl-change-identity copy_schema; }
@test "case: ddl-change-key" { run_case ddl-change-key copy_schema; }
@test "case: ddl-default-then-changed" { run_case ddl-default-then-changed copy_schema; }
@test "case: ddl-drop-and-rename-column" { run_case ddl-drop-and-rename-column copy_schema; }
@test "case: ddl-drop-not-null" { run_case ddl-drop-not-null copy_schema; }
@test "case: ddl-enum-labels" { run_case ddl-enum-labels copy_schema; }
@test "case: ddl-generated-columns" { run_case ddl-generated-columns copy_schema; }
@test "case: ddl-incompatible-type" { run_case ddl-incompatible-type copy_schema; }
@test "case: ddl-key-under-identity-full" { run_case ddl-key-under-identity-full copy_schema; }
@test "case: ddl-new-partitions" { run_case ddl-new-partitions copy_schema; }
@test "case: ddl-new-tables" { run_case ddl-new-tables copy_schema; }
@test "case: ddl-partitioned-columns" { run_case ddl-partitioned-columns copy_schema; }
@test "case: ddl-publication-membership" { run_case ddl-publication-membership copy_schema; }
@test "case: ddl-readd-column" { run_case ddl-readd-column copy_schema; }
@test "case: ddl-recreate-table" { run_case ddl-recreate-table copy_schema; }
@test "case: ddl-rename-table" { run_case ddl-rename-table copy_schema; }
@test "case: ddl-same-type-rewrite" { run_case ddl-same-type-rewrite copy_schema; }
@test "case: ddl-short-lived-column" { run_case ddl-short-lived-column copy_schema; }
@test "case: ddl-silent-default" { run_case ddl-silent-default copy_schema; }
@test "case: ddl-swap-column-names" { run_case ddl-swap-column-names copy_schema; }
@test "case: ddl-swap-tables" { run_case ddl-swap-tables copy_schema; }
@test "case: ddl-unlogged-for-a-while" { run_case ddl-unlogged-for-a-while copy_schema; }
@test "case: ddl-widen-types" { run_case ddl-widen-types copy_schema; }
@test "case: ddl-with-truncate" { run_case ddl-with-truncate copy_schema; }
@test "case: ddl-partitioned-key-dropped" { run_case ddl-partitioned-key-dropped copy_schema; }
# A name keeps its table on the target, so manually created constraints would stay with the name.
@test "case: ddl-swap-unlike-tables" { run_case ddl-swap-unlike-tables; }
