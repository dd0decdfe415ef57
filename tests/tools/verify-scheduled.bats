#!/usr/bin/env bats
# pgcdc-verify between the runs of a pipeline, and its report of sequences.

load ../helpers/harness
load ../helpers/slots

run_verify() { pgcdc-verify -d "$SRC" -S shop --target "$DST" "$@"; }

@test "verify: --allow-pending proves a pipeline between its runs, and still finds damage" {
  create_shop_tables
  run_order_transaction 1
  run_sql "$SRC" "UPDATE orders SET v = 'new' WHERE id = 3; DELETE FROM orders WHERE id = 2"
  run -0 --separate-stderr run_verify --allow-pending --json
  assert_eq "$(jq -c '[.equal, (.tables[] | select(.table == "orders") | .result, .pending > 1)]' <<<"$output")" '[true,"equal",true]'

  run_sql "$DST" "UPDATE orders SET v = 'bad' WHERE id = 4"
  run -3 --separate-stderr run_verify --allow-pending --json -t orders
  assert_eq "$(jq -c '[.tables[].differences[].key.id]' <<<"$output")" '[4]'

  run_sql "$SRC" "TRUNCATE log"
  run -2 run_verify --allow-pending -t log --timeout 100ms
}

@test "verify: reports the sequences that are behind, and --sequences fails on them" {
  run_sql "$SRC" "CREATE TABLE t (id serial PRIMARY KEY); CREATE SEQUENCE down INCREMENT -1;
    CREATE SEQUENCE ahead; CREATE SEQUENCE unused"
  copy_schema
  run_sql "$SRC" "INSERT INTO t DEFAULT VALUES" "SELECT setval('down', -5), setval('ahead', 5)" "CREATE SEQUENCE missing"
  run_sql "$DST" "INSERT INTO t VALUES (1)" "SELECT setval('ahead', 9)"

  run -0 --separate-stderr pgcdc-verify -d "$SRC" --target "$DST"
  assert_contains "$output" public.t_id_seq public.down
  assert_contains "$stderr" "2 sequences are behind"
  run -3 --separate-stderr pgcdc-verify -d "$SRC" --target "$DST" --sequences --json
  assert_eq "$(jq -c '[.equal, (.sequences[] | [.[]])]' <<<"$output")" \
    '[false,["public.down",-5,-1],["public.missing","is missing from the target"],["public.t_id_seq",1,1]]'

  run_sql "$DST" "SELECT nextval('t_id_seq')"
  run -0 pgcdc-verify -d "$SRC" --target "$DST" --sequences -t t
}
