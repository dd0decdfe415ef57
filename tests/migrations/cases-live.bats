#!/usr/bin/env bats
# The migrations of tests/cases, made while the pipeline runs, into tables that it has created.

load ../helpers/harness
load ../helpers/cases
# A generated column is not published, so a table that pgcdc-apply creates lacks it.
WITHOUT_GENERATED=1

# The first call starts the pipeline. The second stops it, and applies the remaining changes.
sync_case() {
  if [[ -e started ]]; then
    bg_stop pipe
    [[ $status == 0 || $status == 143 ]] || assert_status 0
    wait_for_released cases
    pgcdc-stream -d "$SRC" -S cases --snapshot --once | pgcdc-apply -d "$DST"
  else
    touch started
    bg_remove pipe
    bg_start pipe 'pgcdc-stream -d "$SRC" -S cases --snapshot | pgcdc-apply -d "$DST"'
    wait_for_same_rows
  fi
}

@test "live: every migration is replicated" { run_each_case "$(list_case_names 'ddl-*')"; }
