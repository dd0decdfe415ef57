#!/usr/bin/env bats
# Partition maintenance with a key-value target.

load ../helpers/harness
load ../helpers/redis
load ../helpers/partitions
CLUSTERS=src

list_redis_ids() { list_redis_keys | tr ' ' '\n' | sed 's/.*://' | sort -n | paste -sd ' '; }

@test "redis: deletes a truncated partition's rows by any kind of bound" {
  check_truncate_by_bounds
}

@test "redis: keeps dropped rows across a resync, or follows drops" {
  check_drop_options list_redis_ids
}
