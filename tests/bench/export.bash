# shellcheck shell=bash
# A table as NDJSON, beside the server's own row_to_json.

export_by_pgcdc() {
  run_timed 'pgcdc-snapshot -d "$SRC" >rows.ndjson'
  assert_file_gives_source rows.ndjson
  rm rows.ndjson
}

export_by_server() {
  run_timed 'run_sql "$SRC" "COPY (SELECT row_to_json(orders) FROM orders) TO STDOUT" >rows.ndjson'
  assert_sql "$SRC" "SELECT count(*) FROM orders" "$(wc -l <rows.ndjson)"
  rm rows.ndjson
}

setup_documents() {
  run_sql "$SRC" "CREATE TABLE orders (id int PRIMARY KEY, due date, customer text, details jsonb)"
  run_in_batches 500000 100000 "INSERT INTO orders SELECT g, date '2020-01-01' + (g % 2000)::int,
    'Jürgen Čapek, 東京都港区 ' || g, jsonb_build_object('sku', md5(g::text), 'count', g % 9,
      'tags', ARRAY['größe', 'neu'], 'price', g % 1000 / 4.0) FROM batch"
}

# compare_export WORKLOAD LABEL
compare_export() {
  local ours cpu_times floor
  create_workload_tables "$1"
  run_trials export_by_pgcdc
  ours=$seconds
  printf -v cpu_times '%.1f + %.1f s' "$source_cpu" "$client_cpu"
  run_trials run_timed 'run_sql "$SRC" "COPY orders TO STDOUT (FORMAT binary)" >/dev/null'
  floor=$seconds
  run_trials export_by_server
  print_comparison "$CHANGES rows$2" "$ours" "COPY of row_to_json" "$seconds" 4
  print_floor "$cpu_times" "$floor" "$seconds"
}

bench_export() {
  print_heading "Table to NDJSON"
  compare_export update ""
  compare_export documents ": jsonb, date, UTF-8"
}
