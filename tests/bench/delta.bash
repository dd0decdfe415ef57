# shellcheck shell=bash
# A snapshot into Delta Lake, beside COPY piped into DuckDB; and the cost of copy-on-write.

# assert_parquet_gives_source 'SQL OF DUCKDB FOR THE ROWS'
assert_parquet_gives_source() {
  local sums='SELECT count(*), sum(customer), sum(length(note)) FROM'
  assert_eq "$(duckdb -list -noheader -c "$sums $1")" "$(run_sql "$SRC" "$sums orders")"
}

snapshot_into_delta() {
  rm -rf lake
  run_timed 'pgcdc-snapshot -d "$SRC" -t orders | pgcdc-apply -d delta:lake'
  assert_parquet_gives_source "'lake/public/orders/*.parquet'"
}

copy_into_duckdb() {
  export DUCKDB_SQL="COPY (FROM read_csv('/dev/stdin', header = true)) TO 'orders.parquet' (COMPRESSION zstd)"
  run_timed 'run_sql "$SRC" "COPY orders TO STDOUT (FORMAT csv, HEADER)" | duckdb -c "$DUCKDB_SQL"'
  assert_parquet_gives_source "'orders.parquet'"
}

# update_in_delta CONDITION: prints the time of a cron run after an update of these rows.
update_in_delta() {
  run_sql "$SRC" "UPDATE orders SET customer = customer + 1 WHERE $1"
  run_timed 'pgcdc-stream -d "$SRC" -S lake --once | pgcdc-apply -d delta:lake --retention=0s'
  assert_parquet_gives_source "'lake/public/orders/*.parquet'"
}

bench_delta() {
  local ours
  PATH+=:$("$ROOT/tests/support/fetch-conda" duckdb-cli duckdb)
  print_heading "Into Delta Lake"
  create_workload_tables update
  run_trials snapshot_into_delta
  ours=$seconds
  run_trials copy_into_duckdb
  print_comparison "snapshot of $(scale_count 1000000) rows" "$ours" "COPY into DuckDB" "$seconds" 2

  rm -rf lake
  pgcdc-slot create lake -d "$SRC" -t orders 2>slot.err
  pgcdc-stream -d "$SRC" -S lake --snapshot --once 2>stream.err | pgcdc-apply -d delta:lake
  run_trials update_in_delta 'id <= 1000'
  print_figure "a commit of 1,000 adjacent updates" "$seconds" s
  run_trials update_in_delta "id % $(scale_count 1000) = 0"
  print_figure "a commit of 1,000 scattered updates" "$seconds" s
}
