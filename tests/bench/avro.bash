# shellcheck shell=bash
# pgcdc-kafka with Avro beside Debezium's JSON format, from a file of lines and back.

# shellcheck source=tests/helpers/services.bash
source "$ROOT/tests/helpers/services.bash"

# produce_in_format FORMAT [OPTION...]: writes new topics, and sets $TOPIC_PREFIX.
produce_in_format() {
  TOPIC_PREFIX=$1$((++TOPIC_SETS))
  run_timed "pgcdc-kafka produce -b $BROKERS --topic-prefix $TOPIC_PREFIX -f lines --format=$*"
}

consume_last_topics() {
  run_timed "pgcdc-kafka consume -b $BROKERS --topic-prefix $TOPIC_PREFIX --group $TOPIC_PREFIX --once \
    --ack=none --schema-registry $REGISTRY >consumed"
  assert_eq "$(grep -c '"op":"[cud]"' consumed)" "$CHANGES"
}

bench_avro() {
  local json_produce_seconds json_consume_seconds
  "$ROOT/tests/support/need" peers optional
  trap 'service_kill kafka; service_kill apicurio' EXIT
  BROKERS=$(KAFKA_JAVA_FLAGS='-Xms1g -Xmx1g' service_start kafka)
  REGISTRY=http://$(service_start apicurio)/apis/ccompat/v6
  TOPIC_SETS=0
  print_heading "Avro beside JSON"
  create_backlog insert seed_postgres
  pgcdc-stream -d "$SRC" -S bench --once --ack=none >lines
  produce_in_format avro --schema-registry "$REGISTRY" # warms both JVMs

  run_trials produce_in_format debezium
  json_produce_seconds=$seconds
  run_trials consume_last_topics
  json_consume_seconds=$seconds
  run_trials produce_in_format avro --schema-registry "$REGISTRY"
  print_comparison "produce, $CHANGES changes" "$seconds" JSON "$json_produce_seconds" 1
  run_trials consume_last_topics
  print_comparison "consume" "$seconds" JSON "$json_consume_seconds" 1
}
