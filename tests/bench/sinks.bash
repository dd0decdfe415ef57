# shellcheck shell=bash
# The workloads of frame/applications.bash from a file, through every sink and filter, at a tenth of
# their size and whole. APPLICATIONS and SINKS pick among them.

# shellcheck source=tests/helpers/services.bash
source "$ROOT/tests/helpers/services.bash"

: "${APPLICATIONS:=job_queue page_views time_series renamed_keys reloads}"
: "${SINKS:=postgres sqlite redis opensearch clickhouse delta produce consume ack filter}"

# save_application_events NAME: writes the snapshot to NAME.seed, the changes to NAME.changes, and the
# final number of rows to NAME.count.
save_application_events() {
  create_workload_tables "${1%.*}"
  pgcdc-stream -d "$SRC" -S bench --snapshot --once -f "$1.seed" 2>stream.err
  "load_${1%.*}"
  wait_for_released bench
  pgcdc-stream -d "$SRC" -S bench --once -f "$1.changes" 2>stream.err
  run_sql "$SRC" "SELECT count(*) FROM items" >"$1.count"
}

# time_sink NAME 'SINK COMMAND' 'COMMAND THAT PRINTS THE TARGET'S ROW COUNT'
time_sink() {
  measure_seconds "$2 <$1.seed"
  run_timed "run_with_peak_memory sink $2 <$1.changes"
  assert_eq "$(eval "$3")" "$(<"$1.count")"
}

time_postgres() {
  recreate_target
  time_sink "$1" 'pgcdc-apply -d "$DST"' 'run_sql "$DST" "SELECT count(*) FROM items"'
}

time_sqlite() {
  rm -f bench.db*
  time_sink "$1" 'pgcdc-apply -d sqlite:bench.db' 'sqlite3 bench.db "SELECT count(*) FROM items"'
}

time_redis() {
  SERVER=$(service_start redis)
  query_redis flushall >/dev/null
  time_sink "$1" 'pgcdc-apply -d "redis://$SERVER"' "query_redis eval \"return #redis.call('keys', 'public.items:*')\" 0"
}

time_opensearch() {
  SERVER=$(OPENSEARCH_HEAP=1g service_start opensearch)
  query_opensearch DELETE '*?expand_wildcards=all' >/dev/null
  time_sink "$1" 'pgcdc-apply -d "opensearch+http://$SERVER"' \
    'query_opensearch POST _refresh >/dev/null && query_opensearch GET public.items/_count | jq .count'
}

time_clickhouse() {
  SERVER=$(service_start chdb)
  query_clickhouse "DROP DATABASE IF EXISTS bench SYNC"
  query_clickhouse "CREATE DATABASE bench"
  time_sink "$1" 'pgcdc-apply -d "clickhouse+http://$SERVER/bench"' 'query_clickhouse "SELECT count() FROM bench.items"'
}

time_delta() {
  rm -rf lake
  time_sink "$1" 'pgcdc-apply -d delta:lake --retention=0s' \
    "duckdb -list -noheader -c \"SELECT count(*) FROM 'lake/public/items/*.parquet'\""
}

# assert_same_changes NAME FILE: FILE has as many inserts, updates and deletes as the input.
assert_same_changes() { assert_eq "$(grep -c '^{"op":"[cud]"' "$2")" "$(grep -c '^{"op":"[cud]"' "$1.changes")"; }

time_produce() {
  BROKERS=$(KAFKA_JAVA_FLAGS='-Xms1g -Xmx1g' service_start kafka)
  measure_seconds "pgcdc-kafka produce -b $BROKERS --topic-prefix ${1/./-} <$1.seed"
  run_timed "run_with_peak_memory sink pgcdc-kafka produce -b $BROKERS --topic-prefix ${1/./-} <$1.changes"
}

# It reads what time_produce has written, the snapshot too.
time_consume() {
  run_timed "run_with_peak_memory sink pgcdc-kafka consume -b $BROKERS --topic-prefix ${1/./-} --group $1 --once --ack=none >out"
  assert_same_changes "$1" out
}

time_ack() {
  rm -f state out
  measure_seconds "pgcdc-ack --state state -- true <$1.seed"
  run_timed "run_with_peak_memory sink pgcdc-ack --state state -- sh -c 'cat >>out' <$1.changes"
  assert_same_changes "$1" out
}

time_filter() {
  local -A columns=([job_queue]=arguments [page_views]=body [time_series]=address [renamed_keys]=path [reloads]=label)
  printf '%064d\n' 0 >key
  run_timed "run_with_peak_memory sink pgcdc-filter --key-file key --hash items.${columns[${1%.*}]} <$1.changes >out"
  assert_same_changes "$1" out
}

bench_sinks() {
  local application sink small_seconds
  "$ROOT/tests/support/need" peers optional
  PATH+=:$("$ROOT/tests/support/fetch-conda" duckdb-cli duckdb)
  export no_proxy='*'
  trap 'for name in redis opensearch chdb kafka; do service_kill "$name"; done' EXIT
  for application in $APPLICATIONS; do
    SCALE=$(calculate "$SCALE / 10") save_application_events "$application.small"
    save_application_events "$application.large"
    echo
    report_row "$application, $(grep -c '^{"op"' "$application.large.changes") changes" whole "its own CPU and memory" \
      "a tenth" "" ""
    for sink in $SINKS; do
      "time_$sink" "$application.small"
      small_seconds=$seconds
      rm sink.peak
      "time_$sink" "$application.large"
      report_row "  $sink" "$(printf '%.2f s' "$seconds")" \
        "$(printf '%.2f s, %.0f MB' "$client_cpu" "$(get_peak_memory_mb sink)")" "$(printf '%.2f s' "$small_seconds")" "" ""
    done
  done
}
