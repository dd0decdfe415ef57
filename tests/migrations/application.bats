#!/usr/bin/env bats
# An application's schema through 30 migrations, with pgcdc-apply and pgcdc-schema alone.

load ../helpers/harness
load ../helpers/schema

PIPELINE='pgcdc-stream -d "$SRC" -S shop --snapshot | pgcdc-apply -d "$DST"'

setup() {
  harness_setup
  run_sql "$SRC" <"$BATS_TEST_DIRNAME/application/schema.sql"
  csplit --quiet --elide-empty-files --prefix=migration- "$BATS_TEST_DIRNAME/application/migrations.sql" '/^-- migration:/' '{*}'
  MIGRATIONS=(migration-*)
  assert_eq "${#MIGRATIONS[@]}" 30
  pgcdc-slot create shop -d "$SRC" --all-tables
}

copy_in_sections() {
  run_schema copy -S shop --section=pre-data
  run_pipeline_once
  run_schema copy -S shop --section=post-data
  assert_no_difference -S shop
}

# Waits until the running pipeline has applied everything, and fails at once if it has stopped.
wait_for_pipeline() {
  run_sql "$SRC" "INSERT INTO schema_migrations VALUES ('$1')"
  wait_until eval "bg_has_ended pipe || assert_sql \"\$DST\" \"SELECT count(*) FROM schema_migrations WHERE version = '$1'\" 1"
  bg_is_running pipe || fail "the pipeline stopped after: $(head -n 1 "$1")"
}

assert_equal_databases() {
  run_schema sync -S shop
  assert_no_difference -S shop
  assert_same_rows
  # pg_dump gives an independent comparison. The target keeps the table that the source dropped,
  # and the label that it removed from an enum.
  run_sql "$SRC" "ALTER TYPE \"Role\" ADD VALUE 'GUEST'"
  assert_same_dumps --exclude-table=django_session
}

@test "application: 30 migrations beside a running pipeline, with sync after every tenth" {
  local index
  copy_in_sections
  bg_start pipe "$PIPELINE"
  for index in "${!MIGRATIONS[@]}"; do
    run_sql "$SRC" <"${MIGRATIONS[index]}"
    wait_for_pipeline "${MIGRATIONS[index]}"
    if ((index % 10 == 9)); then
      WITHOUT_GENERATED=1 wait_for_same_rows
      run_schema sync -S shop
    fi
  done
  assert_equal_databases
  bg_stop pipe
  assert_status 0
}

@test "application: 30 migrations as one backlog" {
  copy_in_sections
  cat "${MIGRATIONS[@]}" | run_sql "$SRC"
  run_pipeline_once
  assert_equal_databases
}

@test "application: sync completes a target that pgcdc-apply created, before and after the backlog" {
  run_pipeline_once
  run_schema sync -S shop
  assert_no_difference -S shop
  cat "${MIGRATIONS[@]}" | run_sql "$SRC"
  run_pipeline_once
  run_schema sync -S shop
  assert_no_difference -S shop
  assert_same_rows
}
