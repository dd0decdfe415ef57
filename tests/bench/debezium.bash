# shellcheck shell=bash
# Beside Debezium: its embedded engine to a file, and its connector on Kafka Connect. Its times run
# from its first record to its last, so they leave out its start; ours are those of the whole run.

# shellcheck source=tests/helpers/debezium.bash
source "$ROOT/tests/helpers/debezium.bash"
# shellcheck source=tests/helpers/services.bash
source "$ROOT/tests/helpers/services.bash"

stream_with_debezium() {
  rewind_slot
  run_timed "run_with_peak_memory engine $(print_engine_command bench bench engine.out publication.name=bench) >engine.seconds"
  seconds=$(<engine.seconds)
  assert_eq "$(wc -l <engine.out)" "$CHANGES"
  rm engine.out*
}

# run_for_each_topic PREFIX COMMAND...: runs it with each table's topic last. Not all of them exist.
run_for_each_topic() {
  local table
  for table in $(run_sql "$SRC" "SELECT tablename FROM pg_publication_tables"); do
    "${@:2}" "$1.public.$table" 2>/dev/null || true
  done
}

read_topic() { kcat -b "$BROKERS" -C -e -q "${@:1:$#-1}" -t "${@: -1}"; }
get_topic_end_offset() { kcat -b "$BROKERS" -Q -t "$1:0:-1"; }

produce_with_pgcdc() {
  local prefix=pgcdc$((++TOPIC_SETS))
  rewind_slot
  run_timed 'run_with_peak_memory feed pgcdc-stream -d "$SRC" -S bench --once |
    run_with_peak_memory produce pgcdc-kafka produce -b "$BROKERS" --topic-prefix "$prefix" --format=debezium'
  assert_eq "$(run_for_each_topic "$prefix" read_topic -f 'x\n' | wc -l)" "$CHANGES"
}

# The broker's clock tells when the records came, so polling can be rare.
produce_with_connect() {
  local prefix=connect$((++TOPIC_SETS))
  rewind_slot
  run_timed true
  bg_start connect "$(print_connect_command bench "$prefix" publication.name=bench snapshot.mode=no_data)"
  until (($(run_for_each_topic "$prefix" get_topic_end_offset | awk '{ n += $NF } END { print n + 0 }') >= CHANGES)); do
    bg_is_running connect || fail "$(bg_get_stderr connect)"
    sleep 3
  done
  awk '/^VmHWM/ { print $2 }' "/proc/$(bg_get_pids connect java)/status" >>connect.peak
  bg_kill connect
  rm -f bench.offsets
  run_for_each_topic "$prefix" read_topic -f '%T\n' | sort -n >arrivals
  assert_eq "$(wc -l <arrivals)" "$CHANGES"
  seconds=$(calculate "($(tail -n 1 arrivals) - $(head -n 1 arrivals)) / 1000")
}

# compare_with_debezium WORK PEER OUR_TRIAL THEIR_TRIAL [LEAST_RATIO]
compare_with_debezium() {
  local ours
  run_trials "$3"
  ours=$seconds
  run_trials "$4"
  print_comparison "$1" "$ours" "$2" "$seconds" "${5-}"
  report_row "    changes a second" "$(printf %.0f "$(calculate "$CHANGES / $ours")")" "$2" \
    "$(printf %.0f "$(calculate "$CHANGES / $seconds")")" "" ""
}

bench_debezium() {
  local workload JAVA_FLAGS='-Xms256m -Xmx2g' # Kafka Connect's own defaults
  "$ROOT/tests/support/need" peers optional
  trap 'service_kill kafka' EXIT
  BROKERS=$(KAFKA_JAVA_FLAGS='-Xms1g -Xmx1g' KAFKA_SETTINGS=log.message.timestamp.type=LogAppendTime \
    service_start kafka)
  TOPIC_SETS=0
  for workload in insert oltp; do
    print_heading "Beside Debezium: $workload"
    create_backlog "$workload" seed_postgres
    compare_with_debezium "backlog to a file" "embedded engine" stream_to_file stream_with_debezium
    produce_with_pgcdc # warms the broker's JVM
    compare_with_debezium "backlog to Kafka" "Kafka Connect" produce_with_pgcdc produce_with_connect 8
  done
  print_heading "Peak memory in these runs"
  print_comparison "pgcdc-stream" "$(get_peak_memory_mb stream)" "embedded engine" "$(get_peak_memory_mb engine)" "" MB
  print_comparison "pgcdc-stream and pgcdc-kafka" "$(calculate "$(get_peak_memory_mb feed) + $(get_peak_memory_mb produce)")" \
    "Kafka Connect" "$(get_peak_memory_mb connect)" 10 MB
}
