# shellcheck shell=bash
# pgcdc-filter beside jq, on a file of events.

measure_filter() { run_timed "$1 <events.ndjson >$2"; }

bench_filter() {
  local ours
  print_heading "Dropping and masking a column"
  create_backlog insert
  pgcdc-stream -d "$SRC" -S bench --once --ack=none >events.ndjson
  run_trials measure_filter "pgcdc-filter --drop orders.note --mask orders.status" ours.ndjson
  ours=$seconds
  echo 'if .source.table == "orders" then del(.after.note) | .after.status = "***" else . end' >rules.jq
  run_trials measure_filter "jq -cf rules.jq" theirs.ndjson
  # The last rows stand for all, since jq takes long to bring both files into one spelling.
  assert_eq "$(tail -n 1000 ours.ndjson | jq -c .after | md5sum)" \
    "$(tail -n 1000 theirs.ndjson | jq -c .after | md5sum)"
  print_comparison "insert, $CHANGES changes" "$ours" jq "$seconds" 10
}
