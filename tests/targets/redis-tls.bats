#!/usr/bin/env bats
# pgcdc-apply into Redis over TLS.

load ../helpers/harness
load ../helpers/redis
load ../helpers/certificates
CLUSTERS=src

@test "redis: TLS verifies both certificates, and transfers large batches" {
  local port tls_options=(--cacert server.crt --cert client.crt --cert-key client.key)
  create_certificate server
  create_certificate client
  port=$(find_free_port)
  assert_eq "$(run_redis_cli config set tls-cert-file "$PWD/server.crt" tls-key-file "$PWD/server.key" \
    tls-ca-cert-file "$PWD/client.crt" tls-port "$port")" OK
  TARGET=rediss://127.0.0.1:$port

  run -3 run_pgcdc_apply --show-positions
  assert_contains "$output" "certificate verify failed" --cacert
  run -3 pgcdc-apply -d "rediss://localhost:$port" "${tls_options[@]}" --show-positions
  assert_contains "${output,,}" "hostname mismatch"
  run -3 run_pgcdc_apply --cacert server.crt --show-positions
  assert_contains "$output" "certificate required" --cert-key
  run -3 run_pgcdc_apply --cacert server.crt --cert server.crt --cert-key server.key --show-positions
  assert_contains "$output" "unknown ca" --cert-key
  run -1 run_pgcdc_apply --cacert server.crt --cert client.crt --cert-key server.key --show-positions
  assert_contains "$output" 'private key from file "server.key"'
  run -1 pgcdc-apply -d "redis://$REDIS" --cacert server.crt --show-positions
  assert_contains "$output" "--cacert needs a URL that begins with rediss://"
  run -2 pgcdc-apply -d "rediss://$REDIS" --timeout=300ms --show-positions
  assert_contains "$output" "use redis://"

  create_shop "INSERT INTO t SELECT g, md5(g::text) FROM generate_series(3, 2000) g"
  copy_tables "${tls_options[@]}"
  run_sql "$SRC" "INSERT INTO t VALUES (1, 'a'), (2, repeat('x', 6000000))"
  run_redis_cli config set proto-max-bulk-len 1mb
  run -3 apply_backlog "${tls_options[@]}"
  assert_contains "$output" '"public.t:2"' proto-max-bulk-len
  run_redis_cli config set proto-max-bulk-len 512mb
  wait_for_released shop
  apply_backlog "${tls_options[@]}"
  # The unchanged large value is read back from Redis.
  run_sql "$SRC" "UPDATE t SET id = 0 WHERE id = 2"
  wait_for_released shop
  apply_backlog "${tls_options[@]}"
  target_is_equal
}
