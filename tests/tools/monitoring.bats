#!/usr/bin/env bats
# The status and the metrics of the stages of a pipeline, and what pgcdc-lag makes of them.

load ../helpers/harness
load ../helpers/slots
load ../helpers/cookbook
load ../helpers/monitoring

# has_sample FILE NAME VALUE: succeeds if the metric pgcdc_stage_NAME has that value in FILE.
has_sample() { grep -x "pgcdc_stage_$2{.*} $3" "$1"; }
scrape() { curl -fsS --noproxy '*' "http://127.0.0.1:$PORT${1:-/metrics}"; }

@test "monitoring: each stage reports its counts, in pgcdc-lag, in a file and on a listener" {
  require_program pgcdc-filter
  require_program curl
  PORT=$(find_free_port)
  create_orders 10
  bg_start pipe "pgcdc-stream -d \"\$SRC\" -S shop --snapshot --metrics-file stream.prom |
    pgcdc-filter --exclude-op d | pgcdc-apply -d \"\$DST\" --metrics-listen $PORT"
  wait_for_same_rows
  run_sql "$SRC" "INSERT INTO orders VALUES ('a', 1), ('b', 2)" "UPDATE orders SET amount = 0 WHERE id = 'a'" \
    "DELETE FROM orders WHERE id = 'b'"
  wait_until check_stages 'map([.slot_name, .stage, .phase, .rows, .transactions, .lag_seconds, .errors]) == [
    ["shop", "pgcdc-stream", "streaming", 14, 3, 0, 0],
    ["shop", "pgcdc-filter", "streaming", 13, 2, 0, 0],
    ["shop", "pgcdc-apply", "streaming", 13, 2, 0, 0]] and all(.bytes > 1000)'
  wait_until has_sample stream.prom rows_total 14
  assert_contains "$(scrape)" 'pgcdc_stage_rows_total{stage="pgcdc-apply",slot_name="shop"} 13'
  run -22 scrape /other
  grep -qi " 0100007F:$(printf %04x "$PORT") 00000000:0000 0A" /proc/net/tcp
  run -1 pgcdc-apply -d "$DST" --metrics-listen "$PORT" </dev/null
  assert_contains "$output" "could not listen"
  run -1 pgcdc-apply -d "$DST" --metrics-listen http </dev/null
  run -1 pgcdc-apply -d "$DST" --metrics-file nowhere/apply.prom </dev/null

  run -0 bash -c "$(print_guide_block monitoring 'Watch a pipeline' 1) --interval 10ms --count 1"
  [[ $output =~ RETAINED.*pgcdc-stream\ +[0-9]+\ +streaming\ +14\ .*pgcdc-filter.*pgcdc-apply.*TARGET\ POSITION ]]
  run -0 bash -c "$(print_guide_block monitoring 'Check it' 1) --interval 0"

  bg_signal pipe KILL pgcdc-apply
  bg_wait pipe
  wait_for_released shop
  check_stages 'map(.phase) == ["failed", "failed", "killed"]'
  has_sample stream.prom errors_total 1
  run -1 run_lag --check
  assert_contains "$output" "pgcdc-apply killed"
}

@test "monitoring: a permanent error is critical at once, and its values reach no report" {
  create_orders 1
  sync_once --snapshot
  run_sql "$DST" "ALTER TABLE orders ADD CONSTRAINT positive CHECK (amount > 0)"
  run_sql "$SRC" "INSERT INTO orders VALUES ('secret-key', -1)"
  run -3 bash -c 'pgcdc-stream -d "$SRC" -S shop --once | pgcdc-apply -d "$DST" --metrics-file apply.prom'
  assert_contains "$output" secret-key
  wait_for_released shop
  check_stages '.[1] | .phase == "failed" and .rows == 0 and (.last_error | .status == 3 and .sqlstate == "23514")'
  run -2 run_lag --check --max-downtime 1d
  assert_contains "$output" "pgcdc-apply failed: could not apply the insert of table public.orders: a row violates"
  assert_lacks "$(run_lag && run_lag --prometheus && cat apply.prom "$XDG_STATE_HOME"/pgcdc/status/*)" secret

  # The next run replaces the failed one. A stopped pipeline is OK only within its limit.
  run_sql "$DST" "ALTER TABLE orders DROP CONSTRAINT positive"
  sync_once
  wait_for_released shop
  check_stages 'map([.phase, .rows, .errors]) == [["stopped", 1, 0], ["stopped", 1, 0]]'
  assert_eq "$(list_entries "$XDG_STATE_HOME/pgcdc/status" | wc -l)" 2
  run -0 run_lag --check
  wait_until has_check_status 2 --max-downtime 200ms
  run -1 run_lag --check --warning 200ms
  run -0 run_lag --check --max-downtime 0

  # A sink that fails before it has read a line belongs to the slot of its producer.
  run -2 bash -c 'pgcdc-stream -d "$SRC" -S shop --once | pgcdc-apply -d "host=$WORK/no-server password=secret"'
  check_stages 'length == 2 and (.[1] | .slot_name == "shop" and (.last_error.summary | test("could not connect")))'
}

@test "monitoring: a sink names the table of a chunked copy, whose checkpoints have only its oid" {
  create_orders 1
  pgcdc-stream -d "$SRC" -S shop --snapshot --once --ack=write >whole.ndjson
  jq -c 'select(.ctl == "start" or .ctl == "schema")' whole.ndjson >head.ndjson
  jq -nc --argjson oid "$(run_sql "$SRC" "SELECT 'orders'::regclass::oid")" \
    '{ctl: "checkpoint", lsn: null, serial: 1, backfill: [{oid: $oid, rows: 7, copy: {id: 1}}]}' >>head.ndjson
  bg_start sink '{ cat head.ndjson; sleep 600; } | pgcdc-ack'
  wait_until check_stages '.[-1] | .phase == "copying" and .copy.table == "public.orders" and .copy.rows == 7'
}

@test "monitoring: a copy shows its progress, and every documented metric is emitted" {
  local name line
  run_sql "$SRC" 'CREATE TABLE "a""b" AS SELECT generate_series(1, 100000) id;
    ALTER TABLE "a""b" ADD PRIMARY KEY (id); ANALYZE'
  pgcdc-slot create shop -d "$SRC" --all-tables
  # The reader takes nothing until the test has seen the copy.
  bg_start copy 'pgcdc-snapshot -d "$SRC" | { until [[ -e resume ]]; do sleep 0.05; done; cat >/dev/null; }'
  wait_until check_stages '.[0] | .phase == "copying" and .copy.estimated_rows == 100000'
  run -0 run_lag
  assert_contains "$output" 'pgcdc-snapshot is copying table public."a""b": '
  run_lag --prometheus >metrics.prom
  grep -F 'table="public.\"a\"\"b\""} 100000' metrics.prom
  touch resume
  bg_wait copy
  assert_status 0
  sync_once --snapshot 2>stream.log
  for line in "$stderr" "$(<stream.log)"; do
    [[ $line =~ copying\ table.*copying\ table\ [^\ ]*:\ [0-9]+\ .*copied\ table\ [^\ ]*:\ 100000\ rows ]] ||
      fail "no start, progress and end in: $line"
  done
  wait_for_released shop
  check_stages 'map([.rows, .copy]) == [[100000, null], [100000, null]]'

  run -2 pgcdc-stream -d "host=$WORK/no-server" -S shop --once
  run_lag --prometheus --target "$DST" >>metrics.prom
  while read -r name; do
    grep -q "^$name{" metrics.prom || fail "no metric $name"
  done < <(grep -oh 'pgcdc_[a-z_]*' "$ROOT"/share/{prometheus/alerts.yml,grafana/pgcdc.json,doc/monitoring.md})
}
