# pgcdc-kafka without a broker. tests/peers has the tests with one.

load ../helpers/harness
CLUSTERS=

setup() {
  harness_setup
  require_program pgcdc-kafka
  CLOSED_ADDRESS=127.0.0.1:$(find_free_port)
}

assert_usage_error() {
  run -1 --separate-stderr pgcdc-kafka "${@:2}" </dev/null
  assert_contains "$stderr" "$1"
  assert_eq "$output" ""
}

@test "kafka: rejects invalid options before it connects" {
  assert_usage_error "one command is needed" -b "$CLOSED_ADDRESS"
  assert_usage_error "produce needs --topic-prefix" produce -b "$CLOSED_ADDRESS"
  assert_usage_error "--topic-prefix takes" produce -b "$CLOSED_ADDRESS" --topic-prefix 'a b'
  assert_usage_error "no brokers were given" produce --topic-prefix shop
  assert_usage_error "consume needs --group" consume -b "$CLOSED_ADDRESS" --topic-prefix shop
  assert_usage_error "produce does not take --once" produce -b "$CLOSED_ADDRESS" --topic-prefix shop --once
  assert_usage_error "consume does not take --format" consume -b "$CLOSED_ADDRESS" --topic-prefix shop -G g --format lines
  assert_usage_error "--key needs TABLE=COLUMN" produce -b "$CLOSED_ADDRESS" --topic-prefix shop --key orders=a,
  assert_usage_error "--topic-config needs" produce -b "$CLOSED_ADDRESS" --topic-prefix shop --topic-config compact
}

@test "kafka: reports the name of an invalid setting, but not its value" {
  assert_usage_error 'no setting "sasl.pasword"' produce -b "$CLOSED_ADDRESS" --topic-prefix shop -X sasl.pasword=hunter2
  assert_lacks "$stderr" hunter2
  assert_usage_error 'value of "security.protocol"' produce -b "$CLOSED_ADDRESS" --topic-prefix shop -X security.protocol=hunter2
  assert_lacks "$stderr" hunter2
  printf '# login\n\nhunter2\n' >kafka.conf
  assert_usage_error 'file "kafka.conf", line 3' produce -b "$CLOSED_ADDRESS" --topic-prefix shop -F kafka.conf
  assert_lacks "$stderr" hunter2
}

@test "kafka: reads a settings file saved on Windows, and reports an unreachable broker" {
  printf '\xef\xbb\xbfbootstrap.servers = %s\r\n# a note\r\n\r\ntopic.acks=all' "$CLOSED_ADDRESS" >kafka.conf
  run -2 --separate-stderr pgcdc-kafka consume -F kafka.conf --topic-prefix shop -G g --timeout 1s
  assert_contains "$stderr" "the Kafka brokers do not answer" "Connect to ipv4#$CLOSED_ADDRESS failed"
  assert_eq "$output" ""
}

@test "kafka: an untrusted certificate is a permanent error" {
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=broker \
    -keyout key.pem -out cert.pem 2>/dev/null
  bg_start server "openssl s_server -www -accept $CLOSED_ADDRESS -key key.pem -cert cert.pem"
  wait_for_stdout server ACCEPT
  run -3 --separate-stderr pgcdc-kafka produce -b "$CLOSED_ADDRESS" --topic-prefix shop -X security.protocol=SSL </dev/null
  assert_contains "$stderr" "certificate is not trusted"
}
