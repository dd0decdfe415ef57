#!/usr/bin/env bats
# The long forms of what tests/targets/redis.bats samples.

load ../helpers/harness
load ../helpers/redis
CLUSTERS=src

@test "redis: every case that applies" { run_target_cases "$(list_case_names)"; }
@test "redis: kill -9 of either end, many times" { kill_at_random pgcdc-apply-redis 20 400; }
