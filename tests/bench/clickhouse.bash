# shellcheck shell=bash
# A backlog into ClickHouse's engine, beside the slower of its two halves: a plain RowBinary insert of
# the same rows, and the same backlog into a file.

query_clickhouse() { curl --silent --fail-with-body --noproxy '*' --data-binary "$1" "http://$SERVER/${2-}"; }

apply_to_clickhouse() {
  query_clickhouse "DROP DATABASE IF EXISTS bench SYNC"
  query_clickhouse "CREATE DATABASE bench"
  rewind_slot
  run_timed 'pgcdc-stream -d "$SRC" -S bench --once | no_proxy=127.0.0.1 pgcdc-apply -d "clickhouse+http://$SERVER/bench"'
  assert_eq "$(query_clickhouse "SELECT count(), sum(customer), sum(length(note)) FROM bench.orders" | tr '\t' '|')" \
    "$(run_sql "$SRC" "SELECT count(*), sum(customer), sum(octet_length(note)) FROM orders")"
}

insert_row_binary() {
  query_clickhouse "TRUNCATE TABLE bench.plain"
  run_timed 'query_clickhouse "INSERT INTO bench.plain SELECT * FROM file('"'$PWD/rows'"', RowBinary)"'
}

stream_backlog_to_file() {
  rm -f events
  rewind_slot
  run_timed 'pgcdc-stream -d "$SRC" -S bench --once -f events'
}

compare_clickhouse() {
  local ours storage slowest
  run_trials apply_to_clickhouse
  ours=$seconds
  storage=$(query_clickhouse "SHOW TABLES FROM bench LIKE '_pgcdc_rows_orders%'")
  query_clickhouse "CREATE TABLE bench.plain AS bench.$storage"
  query_clickhouse "SELECT * FROM bench.$storage FORMAT RowBinary" >rows
  run_trials insert_row_binary
  slowest=$seconds
  print_comparison "insert" "$ours" "plain RowBinary insert" "$seconds"
  run_trials stream_backlog_to_file
  print_comparison "insert" "$ours" "the slot to a file" "$seconds"
  print_comparison "insert" "$ours" "the slower of these" "$(printf '%s\n' "$slowest" "$seconds" | sort -g | tail -n 1)" 0.8
}

bench_clickhouse() {
  print_heading "Backlog into ClickHouse"
  create_backlog insert
  run_with_service chdb compare_clickhouse
}
