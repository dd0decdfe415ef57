#!/usr/bin/env bats
# The object store and the Delta Lake target on a real S3 server.

load ../helpers/harness
load ../helpers/s3
load ../helpers/delta
CLUSTERS=src

setup_file() { harness_setup_file && s3_start; }
teardown_file() { service_stop minio && harness_teardown_file; }

@test "s3: stores, lists and deletes objects, with credentials from a profile" {
  printf '\xef\xbb\xbf[lake] \r\n# a comment\r\naws_access_key_id = %s\r\naws_secret_access_key=%s\r\n' \
    "$AWS_ACCESS_KEY_ID" "$AWS_SECRET_ACCESS_KEY" >credentials
  printf '[default]\nregion = other\n[profile lake]\nregion = us-east-1\n' >config
  AWS_ACCESS_KEY_ID='' AWS_SECRET_ACCESS_KEY='' AWS_PROFILE=lake AWS_REGION='' \
    AWS_SHARED_CREDENTIALS_FILE=credentials AWS_CONFIG_FILE=config \
    "$PGCDC_BUILD/unit/object_store" 's3://pgcdc/a prefix/'
}

@test "s3: names missing or wrong credentials, and a missing bucket" {
  AWS_ACCESS_KEY_ID='' run -1 "$PGCDC_BUILD/unit/object_store" s3://pgcdc
  assert_contains "$output" "no AWS credentials"
  AWS_SECRET_ACCESS_KEY=wrong run -3 "$PGCDC_BUILD/unit/object_store" s3://pgcdc
  assert_contains "$output" SignatureDoesNotMatch "Check the credentials"
  run -3 "$PGCDC_BUILD/unit/object_store" s3://absent
  assert_contains "$output" NoSuchBucket
}

@test "s3: Delta tables survive kill -9 of either end" {
  export LAKE=s3://pgcdc/lake TARGET=delta+s3://pgcdc/lake AWS_ALLOW_HTTP=true
  FOLLOW+=' --commit-interval=50ms --retention=0s'
  kill_at_random pgcdc-apply-delta 6 900
}

@test "s3: an outage is status 2, and loses nothing" {
  export LAKE=s3://pgcdc/outage TARGET=delta+s3://pgcdc/outage AWS_ALLOW_HTTP=true
  create_shop "INSERT INTO t VALUES (1, 'a')"
  copy_tables
  rows 2 3
  service_stop minio
  run -2 apply_backlog --timeout=300ms
  service_start minio
  wait_for_released shop
  apply_backlog
  target_is_equal
}

@test "s3: pgcdc-lag reads the position of a Delta feed" {
  export TARGET=delta+s3://pgcdc/lag
  create_shop "INSERT INTO t VALUES (1, 'a')"
  copy_tables
  assert_target_lsn_is_confirmed
}

@test "s3: a claim check of 20 MB is restored, only from under --url, and an outage is status 2" {
  create_shop
  run_sql "$SRC" "INSERT INTO t VALUES (1, repeat('x', 20000000))"
  peek_changes >original
  pgcdc-claim-check store --url s3://pgcdc/claims <original >stored
  assert_contains "$(jq -r '.after.v.url // empty' stored)" s3://pgcdc/claims/
  pgcdc-claim-check store --url s3://pgcdc/claims <original | cmp - stored
  pgcdc-claim-check fetch --url s3://pgcdc/claims/ <stored | cmp - original
  run -3 pgcdc-claim-check fetch --url s3://pgcdc/claim <stored
  assert_contains "$output" "is not under s3://pgcdc/claim"
  run -2 pgcdc-claim-check fetch --url s3://pgcdc/claims --unresolved=pass --timeout=200ms \
    --endpoint "http://127.0.0.1:$(find_free_port)" <stored
}
