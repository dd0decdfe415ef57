#!/usr/bin/env bats
# What confirms the slot and what does not, and how a sink handles saved, damaged or truncated input.

load ../helpers/harness

setup() {
  harness_setup
  run_sql "$SRC" "CREATE TABLE t (id bigint PRIMARY KEY, v text)" "CREATE TABLE log (v text)" \
    "ALTER TABLE log REPLICA IDENTITY FULL"
  pgcdc-slot create shop -d "$SRC" --all-tables
  stream_once --snapshot | apply_events
  run_sql "$SRC" "INSERT INTO t VALUES (9007199254740993, 'é'); INSERT INTO log VALUES ('first')" \
    "INSERT INTO t SELECT g, 'row' FROM generate_series(1, 2000) g; INSERT INTO log VALUES ('second')"
  BEFORE=$(get_slot_position shop)
}

stream_once() { pgcdc-stream -d "$SRC" -S shop --once "$@"; }
apply_events() { pgcdc-apply -d "$DST"; }

assert_nothing_confirmed() {
  wait_for_released shop
  assert_eq "$(get_slot_position shop)" "$BEFORE"
  stream_once | apply_events
  assert_same_rows
}

# The first transaction may be there, if a checkpoint followed it; of the second, nothing.
assert_no_part_applied() {
  assert_sql "$DST" "SELECT (SELECT count(*) FROM t) = count(*) AND count(*) < 2 FROM log" t
}

@test "delivery: | head confirms nothing" {
  run -2 bash -o pipefail -c 'pgcdc-stream -d "$SRC" -S shop | head -n 5'
  assert_nothing_confirmed
}

@test "delivery: | gzip > /dev/full confirms nothing" {
  run -1 bash -o pipefail -c 'pgcdc-stream -d "$SRC" -S shop --once --sink-timeout=1s | gzip >/dev/full'
  assert_contains "$output" "No space left"
  assert_nothing_confirmed
}

@test "delivery: > file confirms nothing, and names the --ack option" {
  stream_once >events 2>stderr.txt && status=0 || status=$?
  assert_status 3
  assert_eq "$(jq -c 'select(.op)' events | wc -l)" 2003
  assert_contains "$(<stderr.txt)" --ack
  assert_nothing_confirmed
}

@test "delivery: | jq | pgcdc-apply confirms, and keeps ids above 2^53 exact" {
  local end
  end=$(get_wal_position)
  pgcdc-stream -d "$SRC" -S shop --once | jq -c . | apply_events
  assert_sql "$DST" "SELECT max(id) FROM t" 9007199254740993
  assert_same_rows
  (($(get_slot_position shop) >= end))
}

@test "delivery: a saved stream applied twice changes nothing" {
  local versions="SELECT sum(xmin::text::bigint) FROM t" first
  stream_once --ack=none >events
  apply_events <events
  first=$(run_sql "$DST" "$versions")
  apply_events <events
  cat events events | apply_events
  assert_sql "$DST" "$versions" "$first"
  assert_same_rows
}

@test "delivery: a slot advanced by hand is refused as a gap" {
  run_sql "$SRC" "SELECT FROM pg_replication_slot_advance('shop', pg_current_wal_lsn())" \
    "INSERT INTO log VALUES ('after the gap')"
  run -3 bash -o pipefail -c 'pgcdc-stream -d "$SRC" -S shop --once | pgcdc-apply -d "$DST"'
  assert_contains "$output" gap snapshot
  assert_sql "$DST" "SELECT count(*) FROM log" 0
  wait_for_released shop
  stream_once --snapshot=when-needed | apply_events
  assert_same_rows
}

@test "delivery: a bad line gets its number and status 3, and splits no transaction" {
  local damage
  stream_once --ack=none >events
  for damage in 's/.*/not json/' 's/}$//' 's/"op":"c"/"op":"?"/' 's/"commit_lsn":[0-9]*/"commit_lsn":"x"/'; do
    sed "1000$damage" events >damaged
    run -3 apply_events <damaged
    assert_contains "$output" "line 1000"
    assert_no_part_applied
  done
  apply_events <events
  assert_same_rows
}

@test "delivery: input that is truncated gets status 2, and splits no transaction" {
  stream_once --ack=none >events
  run -2 apply_events </dev/null
  run -2 apply_events < <(head -n 1000 events)
  assert_no_part_applied
  run -2 apply_events < <(head -c 100000 events)
  assert_no_part_applied
  { head -c 100000 events && cat events; } | apply_events
  assert_same_rows
}
