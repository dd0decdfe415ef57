#!/usr/bin/env bats
# The URLs of servers that are reached over HTTP.

load ../helpers/harness
CLUSTERS=

@test "urls: one without a host is a usage error, and no request is sent" {
  local url
  # Any request would go to this closed loopback port, and fail with status 2.
  http_proxy=127.0.0.1:$(find_free_port)
  export http_proxy no_proxy='' NO_PROXY=''
  for url in opensearch+http:// opensearch+http:///path opensearch+http://user@ clickhouse+http:///db; do
    run -1 pgcdc-apply -d "$url" --timeout=1s --show-positions
    assert_contains "$output" "URL"
  done
  AWS_ACCESS_KEY_ID=id AWS_SECRET_ACCESS_KEY=key AWS_REGION=test run -1 pgcdc-apply \
    -d delta+s3://bucket/path --endpoint=http:// --show-positions
  assert_contains "$output" "invalid S3 endpoint"
}
