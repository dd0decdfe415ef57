#!/usr/bin/env bats
# pgcdc-ack with its state in a real etcd.

load ../helpers/harness
load ../helpers/stream
load ../helpers/services
CLUSTERS=src

setup() {
  harness_setup
  ETCD=$(service_start etcd)
  export ETCD KEY=/pgcdc/shop$BATS_TEST_NUMBER no_proxy='*'
  export STATE=etcd://$ETCD$KEY
}

teardown() {
  "$ROOT/tests/service" etcd kill "$BATS_TEST_TMPDIR/secure"
  harness_teardown
}

teardown_file() {
  service_kill etcd
  harness_teardown_file
}

encode_base64() { printf %s "$1" | base64 -w0; }
call_etcd() { curl --silent --show-error --fail --max-time 30 "http://$ETCD/v3/$1" --data "$2"; }
read_state() { call_etcd kv/range "{\"key\":\"$(encode_base64 "$KEY")\"}" | jq -r '.kvs[0].value | @base64d'; }
ack_to_file() { pgcdc-ack "$@" -- sh -c 'cat >>out'; }
has_delivered() { assert_eq "$(extract_from_changes .key.id out)" "$1"; }

@test "etcd: another process continues from the state, and skips an unreachable member" {
  create_shop "INSERT INTO t VALUES (1, 'a')"
  run_pgcdc_stream --snapshot --once | ack_to_file --state "$STATE"
  rows 2 2
  wait_for_released shop
  peek_changes >saved
  ack_to_file --state "etcd://127.0.0.1:$(find_free_port),$ETCD$KEY" -f saved
  ack_to_file --state "$STATE" -f saved
  wait_for_released shop
  run_pgcdc_stream --snapshot --once | ack_to_file --state "$STATE"
  has_delivered "1 2"
  run -3 ack_to_file --state "$STATE" --name other -f saved
  assert_contains "$output" "belongs to another feed"
  run -1 ack_to_file --state "etcd://$ETCD" -f saved
  run -1 ack_to_file --state "$STATE" --cacert ca.crt -f saved
}

@test "etcd: a process whose lease has expired cannot write" {
  create_shop
  rows 1 1
  peek_changes >older
  rows 2 2
  wait_for_released shop
  peek_changes >newer
  bg_start deposed 'pgcdc-ack --state "$STATE" --state-timeout 3s -f older -- sh -c "kill -STOP \$PPID; echo stopped"'
  wait_for_stdout deposed stopped
  ack_to_file --state "$STATE" -f newer
  has_delivered "1 2"
  read_state >expected
  bg_signal deposed CONT pgcdc-ack
  bg_wait deposed
  assert_status 2
  assert_contains "$stderr" "lease" "has expired"
  read_state | cmp - expected
}

@test "etcd: an outage pauses delivery, and ends it with status 2 after --state-timeout" {
  create_shop
  bg_start pipe 'pgcdc-stream -d "$SRC" -S shop | pgcdc-ack --state "$STATE" --state-timeout 60s -- sh -c "cat >>out"'
  rows 1 1
  wait_until has_delivered 1
  service_kill etcd
  wait_for_stderr pipe "delivery pauses"
  rows 2 2
  service_start etcd
  wait_until has_delivered "1 2"
  bg_stop pipe
  assert_status 0

  wait_for_released shop
  rows 3 3
  export ETCD_DIRECTORY=$WORK/services/etcd
  bg_start pipe 'pgcdc-stream -d "$SRC" -S shop |
    pgcdc-ack --state "$STATE" --state-timeout 3s -- "$ROOT/tests/service" etcd kill "$ETCD_DIRECTORY"'
  bg_wait pipe
  assert_status 2
  assert_contains "$stderr" "unavailable for --state-timeout"
  wait_for_released shop
  assert_contains "$(peek_changes | extract_from_changes .key.id)" 3
}

@test "etcd: TLS, a client certificate, and a password that outlasts a restart" {
  local address url tls_options=(--cacert secure/server.crt --cert secure/server.crt --key secure/server.key)
  mkdir secure
  # With authentication, etcd's gateway refuses a client certificate that has a common name.
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /O=test \
    -addext subjectAltName=IP:127.0.0.1 -keyout secure/server.key -out secure/server.crt
  address=$("$ROOT/tests/service" etcd start secure)
  configure_auth() { curl --silent --show-error --fail "${tls_options[@]}" "https://$address/v3/auth/$1" --data "$2"; }
  configure_auth user/add '{"name":"root","password":"root-secret"}'
  configure_auth user/grant '{"user":"root","role":"root"}'
  configure_auth user/add '{"name":"relay","password":"secret"}'
  configure_auth role/add '{"name":"relay"}'
  configure_auth role/grant "{\"name\":\"relay\",\"perm\":{\"permType\":\"READWRITE\",
    \"key\":\"$(encode_base64 /pgcdc/)\",\"range_end\":\"$(encode_base64 /pgcdc0)\"}}"
  configure_auth user/grant '{"user":"relay","role":"relay"}'
  configure_auth enable '{}'
  create_shop
  rows 1 1
  peek_changes >saved
  echo secret >password
  url=etcd+https://relay@$address

  ETCDCTL_PASSWORD=wrong run -3 ack_to_file -f saved --state "$url$KEY" "${tls_options[@]}"
  assert_contains "$output" "authentication failed"
  run -3 ack_to_file -f saved --state "$url/other" --password-file password "${tls_options[@]}"
  assert_contains "$output" "permission denied"
  run -2 ack_to_file -f saved --state "$url$KEY" --password-file password --state-timeout 2s
  assert_contains "$output" "--cacert"
  assert_fails test -e out

  wait_for_released shop
  bg_start pipe "pgcdc-stream -d '$SRC' -S shop | pgcdc-ack --state $url$KEY --state-timeout 60s \
    --password-file password ${tls_options[*]} -- sh -c 'cat >>out'"
  wait_until has_delivered 1
  "$ROOT/tests/service" etcd kill secure
  "$ROOT/tests/service" etcd start secure
  rows 2 2
  wait_until has_delivered "1 2"
}

# Runs a relay as a service manager would. Only one can hold the slot, and the other keeps trying.
start_relay() {
  bg_start "$1" "until pgcdc-stream -d '$SRC' -S shop | pgcdc-ack --state $STATE --state-timeout 3s \
    --batch-time 100ms --dead-letter dead -- ./receive.sh $1; do sleep 0.2; done"
}

# Prints the relay that made the last delivery.
get_active_relay() { tail -n 1 relays; }
has_taken_over() { [[ $(get_active_relay) == "$1" ]]; }

@test "etcd: two relays are killed in turn, and the receiver gets every other event in order" {
  local victim survivor round
  create_shop "INSERT INTO t SELECT g, '0' FROM generate_series(1, 8) g"
  # Each delivery becomes a file of its own, so that a kill cannot leave half a line.
  cat >receive.sh <<'END'
#!/bin/sh
cat >"request.$$"
! grep -q '"v":"poison"' "request.$$" || exit 3
mv "request.$$" "received/$(date +%s%N)" && echo "$1" >>relays
END
  chmod +x receive.sh
  mkdir received
  bg_start load 'until [[ -e stop ]]; do echo "UPDATE t SET v = v::int + 1 WHERE id <= 8;"; sleep 0.02; done | psql -Xq "$SRC"'
  start_relay a
  wait_until has_taken_over a
  start_relay b
  victim=a survivor=b
  for round in 1 2 3; do
    case $round in
    1) run_sql "$SRC" "INSERT INTO t VALUES (100, 'poison'), (101, 'beside')" ;;
    2) run_sql "$SRC" "INSERT INTO t VALUES (102, repeat('x', 20 * 1024 * 1024))" ;;
    3) service_kill etcd && service_start etcd ;;
    esac
    bg_kill "$victim"
    echo none >>relays
    wait_until has_taken_over "$survivor"
    start_relay "$victim"
    read -r victim survivor <<<"$survivor $victim"
  done
  touch stop
  bg_wait load
  assert_status 0
  run_sql "$SRC" "INSERT INTO t VALUES (103, 'last')"
  wait_until grep -rq '"v":"last"' received
  bg_kill a
  bg_kill b

  # The first delivery of each event counts, since a batch is repeated after a kill.
  cat received/* | jq -r '.after | "\(.id) \(if .id == 102 then .v | length else .v end)"' |
    awk '!seen[$0]++' | sort -s -n -k 1,1 >actual
  run_sql "$SRC" "SELECT id || ' ' || g FROM t, generate_series(0, CASE WHEN id <= 8 THEN v::int END) g
    WHERE g > 0 ORDER BY id, g" >expected
  printf '%s\n' "101 beside" "102 20971520" "103 last" >>expected
  diff expected actual
  assert_eq "$(extract_from_changes .key.id dead)" 100
}

@test "etcd: a saved state still skips delivered changes" {
  IFS=$'\t' read -r key value <"$ROOT/tests/samples/etcd-state-1.tsv"
  call_etcd kv/put "{\"key\":\"$(encode_base64 "$key")\",\"value\":\"$(encode_base64 "$value")\"}"
  ack_to_file --state "etcd://$ETCD$key" -f "$ROOT/tests/samples/sink-state-1.ndjson"
  has_delivered 3
}
