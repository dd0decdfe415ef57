#!/usr/bin/env bats
# Standby pipelines. tests/peers/takeover.bats has the slower cases, and tests/docs/high-availability.bats
# the takeover from a killed pipeline.

load ../helpers/harness
load ../helpers/standby

@test "standby: takes over from a frozen pipeline, which writes nothing when it resumes" {
  check_frozen_takeover
}

@test "standby: a sink sends keepalives while its command is blocked" {
  create_standby_fixture
  bg_start pipe "$STREAM | pgcdc-ack --reply=stdout -- sh -c 'touch blocked; exec sleep 600' | tee replies | pgcdc-ack"
  wait_until test -e blocked
  local knock_count
  knock_count=$(grep -c knock replies)
  has_more_knocks() { (($(grep -c knock replies) >= knock_count + 2)); }
  wait_until has_more_knocks
  run -1 pgcdc-stream -S shop --takeover-timeout 1s
}

@test "standby: a sink that cannot reach the channel names --reply=stdout" {
  create_standby_fixture
  # No producer listens on the channel with this id, as in another network namespace.
  bg_start pipe "$STREAM --sink-timeout 1s | sed -uE 's/(\"channel\":\")[0-9a-f]{16}/\\10000000000000000/' |
    pgcdc-apply -d \"\$APPLY_DST\" 2>sink.log"
  bg_wait pipe
  assert_status 2
  assert_contains "$stderr" --reply=stdout
  assert_contains "$(<sink.log)" "could not reach the producer's channel" --reply=stdout
}
