#!/usr/bin/env bats
# The metrics and the alert rules, as promtool reads them.

load ../helpers/harness
load ../helpers/slots
CLUSTERS=src

setup() {
  harness_setup
  PROMTOOL=$("$ROOT/tests/support/fetch-promtool") || skip "promtool is not available"
  RULES=$ROOT/share/prometheus/alerts.yml
}

# assert_alerts FILE ALERT...: these and no others fire when the metrics stay as they are.
assert_alerts() {
  sed '/^#/d; /timestamp/d' "$1" | jq -Rn --arg rules "$RULES" '{
    rule_files: [$rules],
    tests: [{
      interval: "1m",
      input_series: [inputs | capture("(?<series>.*) (?<values>.*)") | .values += "+0x20"],
      promql_expr_test: [{
        expr: "group by (alertname) (ALERTS{alertstate=\"firing\"})", eval_time: "20m",
        exp_samples: [$ARGS.positional[] | {labels: "{alertname=\"\(.)\"}", value: 1}]
      }]
    }]}' --args "${@:2}" >test.yml
  "$PROMTOOL" test rules test.yml
}

write_metrics() { pgcdc-lag -d "$SRC" --interval 50ms --prometheus -f slots.prom "$@"; }

@test "prometheus: the rules and the dashboard's queries are valid, and the rules name sections that exist" {
  local name
  "$PROMTOOL" check rules "$RULES"
  sed 's/$__rate_interval/5m/' "$ROOT/share/grafana/pgcdc.json" |
    jq '{groups: [{name: "dashboard", rules: [.panels[] | {record: "panel\(.id)", expr: .targets[].expr}]}]}' >queries.yml
  "$PROMTOOL" check rules queries.yml
  while read -r name; do
    grep -qx "## $name" "$ROOT/share/doc/runbook.md" || fail "no section $name"
  done < <(sed -n 's/^ *runbook: //p' "$RULES")
}

@test "prometheus: the metrics of a pipeline are valid, and a failed stage raises its alert" {
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY)"
  pgcdc-slot create shop -d "$SRC" -t t
  create_database src copy >target
  pgcdc-stream -d "$SRC" -S shop --snapshot --once | pgcdc-apply -d "$(<target)" --metrics-file apply.prom
  "$PROMTOOL" check metrics <apply.prom
  write_metrics --target "$(<target)"
  assert_alerts slots.prom
  run_sql "$(<target)" "ALTER TABLE t ADD CHECK (id > 0)"
  run_sql "$SRC" "INSERT INTO t VALUES (0)"
  run -3 bash -c 'pgcdc-stream -d "$SRC" -S shop --once | pgcdc-apply -d "$(<target)"'
  write_metrics --target "$(<target)"
  "$PROMTOOL" check metrics <slots.prom
  assert_alerts slots.prom PgcdcStageFailed
}

@test "prometheus: each fault raises its alert, and a healthy slot raises none" {
  create_logical_slot shop
  write_metrics
  assert_alerts slots.prom
  write_metrics -S typo
  assert_alerts slots.prom PgcdcSlotLost
  write_wal 3
  find "$(cluster_get_data_directory src)/pg_wal" -type f -exec touch -d '2 hours ago' {} +
  write_metrics --disk-free 100kB
  assert_alerts slots.prom PgcdcSlotAtRisk PgcdcPipelineBehind PgcdcPipelineStopped
  invalidate_slot shop
  write_metrics
  assert_alerts slots.prom PgcdcSlotLost
  cluster_stop src
  run -2 write_metrics
  assert_alerts slots.prom PgcdcServerUnreadable
  assert_alerts /dev/null PgcdcMetricsStale
}

@test "prometheus: node_exporter serves every sample of several reports" {
  local port
  require_program prometheus-node-exporter
  port=$(find_free_port)
  create_logical_slot shop
  mkdir reports
  write_metrics -f reports/first.prom
  write_metrics -f reports/second.prom
  run -2 write_metrics -f reports/down.prom -d "host=$PWD/first"
  run -2 bash -c 'pgcdc-lag --prometheus -d "host=$PWD/second" >reports/redirected.prom'
  bg_start exporter "prometheus-node-exporter --web.listen-address=127.0.0.1:$port \
    --collector.disable-defaults --collector.textfile --collector.textfile.directory=reports"
  wait_until curl -fsS --noproxy '*' -o scraped "http://127.0.0.1:$port/metrics"
  assert_eq "$(grep -c '^pgcdc_up.* 0$' scraped)" 2
  assert_eq "$(grep -c ^pgcdc_ scraped)" "$(cat reports/* | grep -c ^pgcdc_)"
}
