#!/usr/bin/env bats
# pgcdc-verify beside a pipeline: lag, damage and repair.

load ../helpers/harness
load ../helpers/slots

run_verify() { pgcdc-verify -d "$SRC" -S shop --target "$DST" "$@"; }
get_differences() { jq -r '[.tables[] | .table + " " + (.differences[] | "\(.kind) \([.key[]][0])")] | join(", ")' <<<"$output"; }

@test "verify: under pgbench load it names only the damage, and repairs it" {
  pgbench -i -q -I dtp "$SRC"
  run_sql "$SRC" "ALTER TABLE pgbench_history REPLICA IDENTITY FULL;
    INSERT INTO pgbench_branches VALUES (1, 0); INSERT INTO pgbench_tellers SELECT generate_series(1, 10), 1, 0;
    INSERT INTO pgbench_accounts SELECT generate_series(-5, 20000), 1, 0;
    INSERT INTO pgbench_history (tid) VALUES (-1), (-1)"
  pgcdc-slot create shop -d "$SRC" --all-tables
  sync_once --snapshot
  start_pipeline_job
  bg_start load 'pgbench -n -c 2 -R 300 -T 600 "$SRC"'
  wait_for_sql "$DST" "SELECT count(*) > 20 FROM pgbench_history" t
  run_verify
  run_verify

  run_sql "$DST" "DELETE FROM pgbench_accounts WHERE aid = -1; INSERT INTO pgbench_accounts VALUES (-9);
    UPDATE pgbench_accounts SET abalance = 1 WHERE aid = -2; INSERT INTO pgbench_history (tid) VALUES (-1)"
  run -3 --separate-stderr run_verify --json
  assert_eq "$(get_differences)" "pgbench_accounts missing -1, pgbench_accounts different -2, pgbench_accounts extra -9, pgbench_history extra -1"
  run_verify --repair
  bg_stop load
  wait_for_same_rows
  wait_for_slot_names shop
}

@test "verify: behind a stopped pipeline, pending changes are status 2 and damage is 3" {
  create_shop_tables
  run_verify
  run_order_transaction 1
  run_sql "$SRC" "UPDATE orders SET id = 20 WHERE id = 2; UPDATE orders SET v = 'new' WHERE id = 3;
    UPDATE log SET v = 5 WHERE v = 0"
  run -2 run_verify
  assert_contains "$output" behind "no stream is running"
  run_sql "$DST" "UPDATE orders SET v = 'bad' WHERE id = 4; INSERT INTO log VALUES (0)"
  run -3 --separate-stderr run_verify --json -t orders
  assert_eq "$(get_differences)" "orders different 4"
  run -3 run_verify -t log
}

@test "verify: waits for a slow sink, also through a truncate and a migration" {
  create_shop_tables
  start_pipeline_job --snapshot
  run_order_transaction 1
  wait_for_same_rows
  bg_signal pipe STOP pgcdc-apply
  run_sql "$SRC" "TRUNCATE log" "ALTER TABLE orders ADD note text DEFAULT 'x'"
  run_order_transaction 2
  run -2 run_verify -t log --timeout 200ms
  assert_contains "$output" "has not moved"
  bg_start verify 'pgcdc-verify -d "$SRC" -S shop --target "$DST"'
  wait_for_sql "$SRC" "SELECT count(*) FROM pg_replication_slots WHERE slot_name ~ 'verify'" 1
  bg_signal pipe CONT pgcdc-apply
  run_order_transaction 3
  bg_wait verify
  assert_status 0
}

@test "verify: a commit that is streamed before it is visible is no extra row" {
  create_shop_tables
  start_pipeline_job
  set_setting synchronous_standby_names absent
  bg_start writer 'psql -Xqd "$SRC" -c "INSERT INTO orders VALUES (50)"'
  wait_for_sql "$DST" "SELECT count(*) FROM orders WHERE id = 50" 1
  run -2 run_verify --timeout 100ms
  assert_contains "$output" "synchronous standby"
}

@test "verify: a pending update does not hide a difference in an unchanged TOAST value" {
  create_shop_tables
  run_sql "$SRC" "ALTER TABLE orders ADD n int, ALTER v SET STORAGE EXTERNAL;
    UPDATE orders SET v = repeat('x', 9000) WHERE id = 1"
  sync_once
  run_sql "$DST" "UPDATE orders SET v = 'bad' WHERE id = 1"
  run_sql "$SRC" "UPDATE orders SET n = 1 WHERE id = 1"
  run -3 run_verify
}

@test "verify: changes in a snapshot, or of a lost slot, are not lag" {
  run_sql "$SRC" "CREATE TABLE orders (id int PRIMARY KEY)"
  pgcdc-slot create shop -d "$SRC" -t orders
  run_sql "$SRC" "INSERT INTO orders VALUES (1), (2)"
  pgcdc-snapshot -d "$SRC" -S shop | pgcdc-apply -d "$DST"
  run_sql "$DST" "DELETE FROM orders WHERE id = 1"
  run -3 run_verify
  run_sql "$SRC" "INSERT INTO orders VALUES (3)" "SELECT FROM pg_drop_replication_slot('shop')"
  run -3 --separate-stderr run_verify --json
  assert_eq "$(get_differences)" "orders missing 1, orders missing 3"
}

@test "verify: --repair follows --map, and keeps the other rows of a shared table" {
  run_sql "$SRC" "CREATE TABLE orders (id int, k text, v text, PRIMARY KEY (k, id));
    INSERT INTO orders VALUES (1, 'a''b'), (2, 'c')"
  run_sql "$DST" "CREATE TABLE everyone (id int, k text, v text, PRIMARY KEY (k, id));
    INSERT INTO everyone VALUES (3, 'theirs')"
  pgcdc-slot create shop -d "$SRC" -t orders
  bg_start pipe 'pgcdc-stream -d "$SRC" -S shop --snapshot |
    pgcdc-apply -d "$DST" --merge --map public.orders=everyone'
  wait_for_sql "$DST" "SELECT count(*) FROM everyone" 3
  run_sql "$DST" "UPDATE everyone SET v = 'bad'"
  run -0 --separate-stderr run_verify --map public.orders=everyone --repair --json
  assert_eq "$(jq -c '[.equal, .tables[0].different, .after_repair[0].different]' <<<"$output")" "[true,2,0]"
  assert_sql "$DST" "SELECT id FROM everyone WHERE v = 'bad'" 3
}

@test "verify: --repair restores a dropped table, and fails if a difference returns" {
  create_shop_tables
  start_pipeline_job --heartbeat 100ms
  # A sink that starts without the table would stop.
  run_order_transaction 2
  wait_for_same_rows
  run_sql "$DST" "DROP TABLE log"
  run_verify --repair
  assert_same_rows
  run_sql "$DST" "CREATE FUNCTION corrupt_row() RETURNS trigger LANGUAGE plpgsql
      AS 'BEGIN NEW.v = ''bad''; RETURN NEW; END';
    CREATE TRIGGER corrupt_row BEFORE INSERT OR UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION corrupt_row();
    ALTER TABLE orders ENABLE ALWAYS TRIGGER corrupt_row; UPDATE orders SET v = v WHERE id = 1"
  run -3 run_verify --repair
  assert_contains "$output" "still differs" trigger
}
