#!/usr/bin/env bats
# A standby takes over from a pipeline of which one program is frozen.

load ../helpers/harness
load ../helpers/services
load ../helpers/standby

teardown_file() {
  service_kill redis
  service_kill etcd
  harness_teardown_file
}

@test "takeover: from a frozen stream, whose sink waits inside a transaction" {
  check_frozen_takeover pgcdc-stream
}

@test "takeover: from a frozen sink, whose stream releases the slot" {
  check_frozen_takeover pgcdc-apply
}

@test "takeover: a stream that reconnects after its slot has advanced reports no gap" {
  create_standby_fixture
  bg_start old "$STREAM | tee events | pgcdc-ack"
  run_sql "$SRC" "INSERT INTO t VALUES (1, 'v')"
  wait_until grep '"after":{"id":1,' events
  bg_signal old STOP pgcdc-stream
  run_sql "$SRC" "SELECT FROM pg_replication_slots, pg_terminate_backend(active_pid)"
  wait_for_released shop
  run_sql "$SRC" "INSERT INTO t VALUES (2, 'v')"
  pgcdc-stream -d "$SRC" -S shop --once | pgcdc-ack
  wait_for_released shop
  bg_signal old CONT pgcdc-stream
  bg_wait old
  assert_eq "$statuses" "2 0 2"
  assert_contains "$stderr" "has taken over slot"
}

# check_lock_takeover SINK: the old sink keeps its lock, since its input stops inside a transaction.
check_lock_takeover() {
  create_standby_fixture
  run_sql "$SRC" "INSERT INTO t SELECT n, repeat('v', 1000) FROM generate_series(1, 300) n"
  # sed passes only the beginning of that transaction.
  bg_start old "${STREAM% --snapshot} | sed -u '/\"id\":200[,}]/,\$d' | $1"
  wait_until has_lock_holder
  bg_signal old STOP sed
  bg_signal old KILL pgcdc-stream
  wait_for_released shop
  bg_start new "${STREAM% --snapshot} | $1"
  wait_for_sql "$SRC" "SELECT confirmed_flush_lsn >= '$(run_sql "$SRC" "SELECT pg_current_wal_lsn()")'
    FROM pg_replication_slots WHERE slot_name = 'shop'" t
}

@test "takeover: the new sink takes the lock of a Redis feed from one that still renews it" {
  local address
  address=$(service_start redis)
  run_redis_cli() { redis-cli -h "${address%:*}" -p "${address#*:}" "$@"; }
  # shellcheck disable=SC2317 # check_lock_takeover calls it.
  has_lock_holder() {
    run_redis_cli --scan --pattern 'pgcdc:*' | while read -r key; do run_redis_cli get "$key"; done |
      grep '"holder":{'
  }
  check_lock_takeover "pgcdc-apply -d redis://$address --batch-size 16kB"
  assert_eq "$(run_redis_cli exists public.t:1 public.t:300)" 2
}

@test "takeover: the new sink revokes the etcd lease of one that still renews it" {
  local address
  address=$(service_start etcd)
  export no_proxy='*'
  has_lock_holder() {
    curl -sf "http://$address/v3/kv/range" --data '{"key":"AA==","range_end":"AA=="}' |
      jq -e 'any(.kvs[]; .key | @base64d | contains("/lock/"))'
  }
  check_lock_takeover "pgcdc-ack --state etcd://$address/shop --batch-size 16kB -- dd of=out oflag=append conv=notrunc"
  assert_eq "$(wc -l <out)" 300
}
