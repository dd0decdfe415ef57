# shellcheck shell=bash
# One Kafka broker for a bats file, at $BROKERS, and a topic prefix for each test, $PREFIX. Loaded
# after the harness.

# shellcheck source=tests/helpers/services.bash
source "$ROOT/tests/helpers/services.bash"

setup_file() {
  harness_setup_file
  BROKERS=$(service_start kafka)
  export BROKERS
}

teardown_file() {
  service_kill kafka
  harness_teardown_file
}

setup() {
  harness_setup
  service_start kafka >/dev/null
  export PREFIX=shop$BATS_TEST_NUMBER
}

run_pgcdc_stream() { pgcdc-stream -d "$SRC" -S shop "$@"; }
run_producer() { pgcdc-kafka produce -b "$BROKERS" --topic-prefix "$PREFIX" "$@"; }
run_pgcdc_apply() { pgcdc-apply -d "$DST" --guard=row "$@"; }

# A member that was killed holds up its group until its session ends.
run_consumer() {
  pgcdc-kafka consume -b "$BROKERS" --topic-prefix "$PREFIX" --group "${GROUP:-$PREFIX}" \
    -X session.timeout.ms=3000 "$@"
}
export -f run_pgcdc_stream run_producer run_pgcdc_apply run_consumer

create_slot() { pgcdc-slot create shop -d "$SRC" --all-tables "$@" >/dev/null; }

# publish_tables [OPTION OF produce...]: brings the topics up to date.
publish_tables() { run_pgcdc_stream --snapshot --once | run_producer "$@"; }

# has_same_rows for a target of --guard=row, whose markers of deletes are no rows.
has_same_live_rows() {
  local script
  script=$(print_rows_script) && assert_contains "$script" COPY || return
  diff -a <(run_sql "$SRC" <<<"$script" | sort) \
    <(run_sql "$DST" <<<"${script//) TO STDOUT/ WHERE NOT _cdc_deleted) TO STDOUT}" 2>&1 | sort) | cut -c1-200 | sed -n 1,20p
}

# replicate_topics [OPTION OF consume...]: brings the target up to date, and compares it.
replicate_topics() { run_consumer --once "$@" | run_pgcdc_apply && has_same_live_rows; }

# read_records TOPIC [FORMAT [OPTION OF kcat...]]: its committed records, by default their values.
read_records() {
  kcat -b "$BROKERS" -C -e -q -Z -X fetch.wait.max.ms=10 -t "$1" -f "${2:-%s}\n" "${@:3}"
}

# rows TABLE [FORMAT [OPTION OF kcat...]]
rows() { read_records "$PREFIX.public.$1" "${@:2}"; }

# put_records TABLE [OPTION OF kcat...]: writes the lines of stdin, each a key, a tab and a value.
put_records() { kcat -b "$BROKERS" -P -Z -K $'\t' -t "$PREFIX.public.$1" "${@:2}"; }

# run_admin COMMAND...: see tests/peers/java/kafka/KafkaAdmin.java.
run_admin() {
  java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Dorg.slf4j.simpleLogger.defaultLogLevel=error \
    -cp "$("$ROOT/tests/support/fetch-jars" kafka)" KafkaAdmin "$BROKERS" "$@"
}

# format_envelope OP LSN AFTER: a record as Debezium writes it without a schema, for row 1 of table t.
format_envelope() {
  printf '{"id":1}\t{"before":null,"after":%s,"source":{"schema":"public","table":"t","lsn":%s},"op":"%s"}\n' \
    "$3" "$2" "$1"
}
