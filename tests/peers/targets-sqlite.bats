#!/usr/bin/env bats
# The long forms of what tests/targets/sqlite.bats samples.

load ../helpers/harness
load ../helpers/sqlite
CLUSTERS=src

@test "sqlite: every case that applies" { run_target_cases "$(list_case_names)"; }
@test "sqlite: kill -9 of either end, many times" { kill_at_random pgcdc-apply-sqlite 20 400; }
