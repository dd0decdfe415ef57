#!/usr/bin/env bats
# pgcdc-apply into Redis. tests/peers/targets-redis.bats runs all the cases.

load ../helpers/harness
load ../helpers/redis
CLUSTERS=src

@test "redis: cases" { run_target_cases "$SOME_CASES"; }
@test "redis: kill -9 of either end" { kill_at_random pgcdc-apply-redis 4 200; }
@test "redis: replayed and truncated input" { check_replay_and_cut; }
@test "redis: a table has one owner" { check_ownership; }
@test "redis: a backfill concurrent with the pipeline" { check_backfill run_redis_cli set public.t:999 '{}'; }
@test "redis: a table that had no key for a time" { check_temporarily_keyless_tables; }

@test "redis: keys are unambiguous, and values exact" {
  create_shop "CREATE TABLE \"p*\" (a text, b text, n int8, PRIMARY KEY (a, b)); CREATE TABLE pq (a text PRIMARY KEY);
    INSERT INTO \"p*\" VALUES ('x:y', 'z', 9007199254740993), ('x', 'y:z', 1), ('x\\', 'y', 2);
    INSERT INTO pq VALUES ('a:b')"
  copy_tables
  assert_eq "$(list_redis_keys)" 'public.p*:x:y\:z public.p*:x\:y:z public.p*:x\\:y public.pq:a:b'
  assert_eq "$(run_redis_cli get 'public.p*:x\:y:z')" '{"a":"x:y","b":"z","n":"9007199254740993"}'
  run_sql "$SRC" 'TRUNCATE "p*"'
  apply_backlog
  assert_eq "$(list_redis_keys)" public.pq:a:b
}

@test "redis: --key names the rows, and may neither collide nor change" {
  create_shop "CREATE TABLE t2 (id int PRIMARY KEY); INSERT INTO t VALUES (1, 'a')"
  run -1 run_pgcdc_apply --key '{table}'
  run -1 run_pgcdc_apply --key '{id}:{key}'
  run -3 copy_tables --key '{table}{key}'
  assert_contains "$output" collide
  target_clear
  copy_tables --key 'shop/{table}/{key}.json' --map public.t=things
  assert_eq "$(list_redis_keys)" shop/things/1.json
  run -3 copy_tables --map public.t=things
  assert_contains "$output" 'shop/{table}/{key}.json' --name
}

@test "redis: other keys are unchanged, and a table without a key is refused" {
  create_shop "INSERT INTO t VALUES (1, 'a')"
  run_redis_cli mset public.t:7 mine session:1 mine
  run -3 copy_tables
  assert_contains "$output" "rows that pgcdc did not put there"
  copy_tables --replace
  assert_eq "$(list_redis_keys)" "public.t:1 session:1"
  run_sql "$SRC" "CREATE TABLE log (v text)"
  run -3 copy_tables
  assert_contains "$output" "public.log has no key" -T
}

@test "redis: --evict only deletes" {
  create_shop "INSERT INTO t SELECT g, 'v' FROM generate_series(1, 4) g"
  run_redis_cli mset t:1 x t:2 x t:3 x t:9 x other x
  run_redis_cli hset t:4 a b
  run_sql "$SRC" "UPDATE t SET id = 9 WHERE id = 1" "DELETE FROM t WHERE id = 4"
  apply_backlog --evict --key '{table}:{key}'
  assert_eq "$(list_redis_keys)" "other t:2 t:3"
  run_sql "$SRC" "TRUNCATE t"
  apply_backlog --evict --key '{table}:{key}'
  assert_eq "$(list_redis_keys)" other
}

@test "redis: a flush is detected, and --snapshot refills" {
  create_shop "INSERT INTO t VALUES (1, 'a')"
  copy_tables
  target_clear
  bg_start pipe "$FOLLOW"
  wait_until target_is_equal
  target_clear
  rows 2 2
  wait_until target_is_equal
  bg_stop pipe
  assert_status 0

  bg_start pipe 'pgcdc-stream -d "$SRC" -S shop | pgcdc-apply -d "$TARGET"'
  rows 3 3
  wait_until target_is_equal
  target_clear
  rows 4 4
  bg_wait pipe
  assert_status 3
  assert_contains "$stderr" flushed --snapshot
  wait_for_released shop
  run -3 apply_backlog
  copy_tables
  target_is_equal
}

@test "redis: a partial change does not create a missing row" {
  create_shop "ALTER TABLE t ADD n int; INSERT INTO t VALUES (1, $(print_toasted_value), 0)"
  copy_tables
  run_redis_cli del public.t:1
  run_sql "$SRC" "INSERT INTO t VALUES (2, 'b'); UPDATE t SET n = 1"
  run -3 apply_backlog
  assert_contains "$output" "lacks the row" pgcdc-snapshot
  assert_no_output list_redis_keys
}

@test "redis: a server that is full, or down, loses nothing" {
  create_shop
  copy_tables
  run_sql "$SRC" "INSERT INTO t SELECT g, repeat('x', 1000) FROM generate_series(1, 5000) g"
  run_redis_cli config set maxmemory 4mb
  run -3 apply_backlog
  assert_contains "$output" OOM maxmemory
  run_redis_cli setrange filler 9000000 x
  run_redis_cli config set maxmemory 14mb
  wait_for_released shop
  run -2 apply_backlog
  assert_contains "$output" OOM
  run_redis_cli del filler
  run_redis_cli config set maxmemory 0
  assert_no_output list_redis_keys
  service_kill redis
  wait_for_released shop
  run apply_backlog
  service_start redis
  assert_status 2
  assert_contains "$output" "could not connect"
  wait_for_released shop
  apply_backlog
  target_is_equal
}

insert_kilobyte_rows() { run_sql "$SRC" "INSERT INTO t SELECT g, repeat('x', 1000) FROM generate_series($1, $2) g"; }
assert_nothing_evicted() { assert_contains "$(run_redis_cli info stats)" $'evicted_keys:0\r'; }

@test "redis: a write that would evict keys is refused, unless --allow-eviction is given" {
  local policy
  create_shop
  insert_kilobyte_rows 1 3000
  seq -f "SET session:%.0f $(printf '%04000d' 0) EX 600" 1000 | run_redis_cli >/dev/null
  for policy in volatile-lru allkeys-lru; do
    run_redis_cli config set maxmemory 8mb maxmemory-policy "$policy"
    run -3 copy_tables
    assert_contains "$output" maxmemory "would evict" --allow-eviction
    assert_nothing_evicted
    wait_for_released shop
  done
  copy_tables --allow-eviction
}

@test "redis: a resync and a truncate that do not fit into one MULTI are sent in chunks" {
  create_shop
  insert_kilobyte_rows 1 5000
  copy_tables
  run_redis_cli config set maxmemory 10mb maxmemory-policy allkeys-lru
  run_sql "$SRC" "ALTER TABLE t ALTER v TYPE text USING upper(v)"
  copy_tables
  assert_eq "$(run_redis_cli getrange public.t:5000 0 17)" '{"id":5000,"v":"XX'
  run_redis_cli config set maxmemory $(($(run_redis_cli info memory | tr -d '\r' | sed -n 's/^used_memory://p') + 250000))
  run_sql "$SRC" "TRUNCATE t"
  apply_backlog
  assert_no_output list_redis_keys
  assert_nothing_evicted
}

@test "redis: rows whose state was evicted are resynced, and other values are still refused" {
  create_shop "INSERT INTO t VALUES (1, 'a'), (2, 'b')"
  copy_tables
  run_redis_cli config set maxmemory-policy allkeys-lru
  run_redis_cli del pgcdc:notes "$(run_redis_cli keys 'pgcdc:feed:*')"
  run_sql "$SRC" "DELETE FROM t WHERE id = 2"
  run -3 apply_backlog
  assert_contains "$output" eviction --snapshot
  wait_for_released shop
  run_redis_cli set public.t:7 '{"id":7,"owner":"application"}'
  run -3 copy_tables
  assert_contains "$output" "rows that pgcdc did not put there"
  wait_for_released shop
  run_redis_cli del public.t:7
  copy_tables
  target_is_equal
  run_redis_cli del pgcdc:notes
  rows 3 3
  copy_tables
  target_is_equal
}

@test "redis: a row beyond a size limit of the server is named" {
  local setting
  create_shop
  copy_tables
  run_sql "$SRC" "INSERT INTO t VALUES (1, 'a'), (2, repeat('x', 6000000))"
  for setting in proto-max-bulk-len client-query-buffer-limit; do
    run_redis_cli config set "$setting" 1mb
    run -3 apply_backlog
    assert_contains "$output" '"public.t:2"' "$setting" --skip
    run_redis_cli config set "$setting" 512mb
    wait_for_released shop
  done
  run_redis_cli acl setuser limited reset on nopass '~*' +@all -config -info
  run_redis_cli config set proto-max-bulk-len 1mb
  TARGET=redis://limited@$REDIS run -3 apply_backlog
  assert_contains "$output" '"public.t:2"' proto-max-bulk-len +info
}

@test "redis: a row beyond a size limit is a dead letter, and can be replayed" {
  create_shop
  copy_tables
  run_sql "$SRC" "INSERT INTO t VALUES (1, 'a'), (2, repeat('x', 2000000)), (3, 'c')"
  run_redis_cli config set proto-max-bulk-len 1mb
  wait_for_released shop
  apply_backlog --dead-letter dead
  assert_eq "$(list_redis_keys)" "public.t:1 public.t:3"
  assert_eq "$(jq .key.id dead)" 2
  assert_contains "$(jq -r .dead_letter.reason dead)" proto-max-bulk-len
  run_redis_cli config set proto-max-bulk-len 512mb
  pgcdc-snapshot -d "$SRC" -S shop --incremental --replay dead
  wait_for_released shop
  bg_start pipe 'pgcdc-stream -d "$SRC" -S shop | pgcdc-apply -d "$TARGET"'
  wait_until target_is_equal
}

@test "redis: a server that can restart empty needs --snapshot" {
  create_shop "INSERT INTO t VALUES (1, 'a')"
  run_redis_cli config set appendonly no
  copy_tables
  rows 2 2
  apply_backlog
  target_clear
  rows 3 3
  run -3 apply_backlog
  assert_contains "$output" "not durable" --snapshot appendonly
  wait_for_released shop
  copy_tables
  target_is_equal
}

@test "redis: a server that went back in time is a gap" {
  create_shop
  copy_tables
  run_redis_cli copy "$(run_redis_cli keys 'pgcdc:feed:*')" pgcdc:old
  rows 1 1
  apply_backlog
  run_redis_cli rename pgcdc:old "$(run_redis_cli keys 'pgcdc:feed:*')"
  run_redis_cli del public.t:1
  rows 2 2
  run -3 apply_backlog
  run_pgcdc_stream --snapshot=when-needed --once | run_pgcdc_apply
  target_is_equal
}

@test "redis: a transaction that spills to disk still merges and compacts changes" {
  create_shop "ALTER TABLE t ADD n int; ALTER TABLE t ALTER v SET STORAGE EXTERNAL"
  copy_tables
  run_sql "$SRC" "INSERT INTO t SELECT g, repeat(md5(g::text), 300), 0 FROM generate_series(1, 2000) g;
    UPDATE t SET n = 1; UPDATE t SET id = -id WHERE id % 2 = 0; DELETE FROM t WHERE abs(id) > 20"
  apply_backlog
  target_is_equal
}

@test "redis: the password comes from a file or the environment, and is never shown" {
  create_shop "INSERT INTO t VALUES (1, 'a')"
  run_redis_cli acl setuser cdc reset on '>s3cret' '~pgcdc:*' '~public.*' +ping +select +get +set +mget +mset \
    +unlink +scan +info +hmget +hset +hdel +watch +multi +exec +discard
  export TARGET=redis://cdc@$REDIS/3
  REDISCLI_AUTH=wr0ng run -2 copy_tables
  assert_lacks "$output" wr0ng
  wait_for_released shop
  REDISCLI_AUTH=s3cret copy_tables
  rows 2 2
  printf 's3cret\r\n' >password
  apply_backlog --password-file password
  assert_eq "$(run_redis_cli -n 3 get public.t:2)" '{"id":2,"v":"v"}'
  TARGET=redis://cdc:s3cret@$REDIS/3 bg_start pipe "$FOLLOW"
  wait_for_stderr pipe "can see a password"
  assert_lacks "$(tr '\0' ' ' <"/proc/$(bg_get_pids pipe pgcdc-apply-redis)/cmdline")$(bg_get_stderr pipe)" s3cret
}

@test "redis: a saved state of version 1 still prevents replays" {
  jq -r 'if .key | startswith("feed:") then "set pgcdc:" else "hset pgcdc:notes " end + .key + " " + (.doc | tojson | tojson)' \
    "$ROOT/tests/samples/store-state-1.ndjson" | run_redis_cli
  run_pgcdc_apply -f "$ROOT/tests/samples/sink-state-1.ndjson"
  assert_eq "$(list_redis_keys)" public.t:3
}

@test "redis: pgcdc-lag reads the position as a read-only user, within its timeout" {
  count_writes() { run_redis_cli info persistence | grep rdb_changes; }
  check_lag count_writes
  run_redis_cli acl setuser monitor reset on '>hunter2' '~pgcdc:*' +hkeys +get +scan
  run -0 run_target_lag --prometheus --target "redis://monitor:hunter2@$REDIS"
  assert_contains "$output" "pgcdc_target_lag_bytes{"
  assert_lacks "$output" hunter2
  echo hunter2 >password
  run -0 run_target_lag --target "redis://monitor@$REDIS" --target-option=--password-file=password
  assert_contains "$output" "TARGET POSITION"
  run -2 run_target_lag --target "redis://monitor:hunter3@$REDIS"
  assert_lacks "$output" hunter3
  run_redis_cli del pgcdc:feeds
  assert_target_lsn_is_confirmed

  local server_pid
  server_pid=$(run_redis_cli info server | sed -n 's/^process_id:\([0-9]*\).*/\1/p')
  kill -STOP "$server_pid"
  run run_target_lag --check --timeout 4s
  kill -CONT "$server_pid"
  assert_status 3
  assert_contains "$output" "timed out after"
}
