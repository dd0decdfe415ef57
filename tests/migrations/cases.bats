#!/usr/bin/env bats
# The directories of tests/cases, into a target that has the source's schema.

load ../helpers/harness
load ../helpers/cases

@test "cases: every directory has a test" {
  assert_eq "$(grep -ho '{ run_case [a-z-]\+' "$ROOT"/tests/migrations/cases{,-ddl}.bats | cut -c 12- | sort)" "$(list_case_names)"
}

@test "case: arrays" { run_case arrays copy_schema; }
@test "case: builtin-types" { run_case builtin-types copy_schema; }
@test "case: copy-shared-lsn" { run_case copy-shared-lsn copy_schema; }
@test "case: database-output-settings" { run_case database-output-settings copy_schema; }
@test "case: deferrable-primary-key" { run_case deferrable-primary-key copy_schema; }
@test "case: dropped-columns" { run_case dropped-columns copy_schema; }
@test "case: foreign-keys" { run_case foreign-keys copy_schema; }
@test "case: generated-stored-columns" { run_case generated-stored-columns copy_schema; }
@test "case: identity-columns" { run_case identity-columns copy_schema; }
@test "case: identity-full-no-equality" { run_case identity-full-no-equality copy_schema; }
@test "case: identity-full-nulls" { run_case identity-full-nulls copy_schema; }
@test "case: identity-none-insert-only" { run_case identity-none-insert-only copy_schema; }
@test "case: identity-using-index" { run_case identity-using-index copy_schema; }
@test "case: inheritance" { run_case inheritance copy_schema; }
@test "case: interleaved-transactions" { run_case interleaved-transactions copy_schema; }
@test "case: json-fidelity" { run_case json-fidelity copy_schema; }
@test "case: key-swap" { run_case key-swap copy_schema; }
@test "case: key-update" { run_case key-update copy_schema; }
@test "case: keyless-duplicates" { run_case keyless-duplicates copy_schema; }
@test "case: large-transaction" { run_case large-transaction copy_schema; }
@test "case: loose-equality" { run_case loose-equality copy_schema; }
@test "case: nan-and-infinity" { run_case nan-and-infinity copy_schema; }
@test "case: non-row-messages" { run_case non-row-messages copy_schema; }
@test "case: numeric-precision" { run_case numeric-precision copy_schema; }
@test "case: odd-identifiers" { run_case odd-identifiers copy_schema; }
@test "case: partitions" { run_case partitions copy_schema; }
@test "case: row-level-security" { run_case row-level-security copy_schema; }
@test "case: savepoints" { run_case savepoints copy_schema; }
@test "case: sequences" { run_case sequences copy_schema; }
@test "case: text-and-bytea-escapes" { run_case text-and-bytea-escapes copy_schema; }
@test "case: toast-identity-full" { run_case toast-identity-full copy_schema; }
@test "case: toast-insert-then-update" { run_case toast-insert-then-update copy_schema; }
@test "case: toast-key" { run_case toast-key copy_schema; }
@test "case: toast-unchanged" { run_case toast-unchanged copy_schema; }
@test "case: toast-with-key-change" { run_case toast-with-key-change copy_schema; }
@test "case: triggers-and-rules" { run_case triggers-and-rules copy_schema; }
@test "case: truncate" { run_case truncate copy_schema; }
@test "case: unique-secondary-swap" { run_case unique-secondary-swap copy_schema; }
@test "case: user-defined-types" { run_case user-defined-types copy_schema; }
