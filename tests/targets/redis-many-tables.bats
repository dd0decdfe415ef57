#!/usr/bin/env bats
# The first copy of many tables into Redis.

load ../helpers/harness
load ../helpers/redis
CLUSTERS=src

@test "redis: a first copy does not scan once for each table, and still finds a foreign key" {
  create_shop "$(printf 'CREATE TABLE t%s AS SELECT 1 id; ALTER TABLE t%s ADD PRIMARY KEY (id);' \
    {10..69}{,})"
  for template in '{table}:{key}' '{key}@{table}'; do
    target_clear
    run_redis_cli config resetstat
    copy_tables --key "$template"
    assert_eq "$(list_redis_keys | wc -w)" 60
    (($(run_redis_cli info commandstats | grep -oP 'cmdstat_scan:calls=\K\d+') < 30))

    target_clear
    key=${template/'{table}'/t50}
    run_redis_cli set "${key/'{key}'/x:y@z}" foreign
    run -3 copy_tables --key "$template"
    assert_contains "$output" "public.t50 holds rows that pgcdc did not put there"
  done
}
