#!/usr/bin/env bats
# pgcdc-schema: copy, diff and sync.

load ../helpers/harness
load ../helpers/schema

create_orders() {
  run_sql "$SRC" "CREATE TABLE orders (id serial PRIMARY KEY, code varchar(9), total int)" \
    "INSERT INTO orders (code, total) VALUES ('a', 1), ('b', 2)"
}

# Leaves a target that pgcdc-apply has created and filled.
replicate_orders() {
  create_orders
  pgcdc-slot create shop -d "$SRC" -t orders
  run_pipeline_once "$@"
}

list_indexes() {
  run_sql "$DST" "SELECT string_agg(indexrelid::regclass || CASE WHEN indisvalid THEN '' ELSE ' invalid' END, ' '
    ORDER BY indexrelid::regclass::text) FROM pg_index WHERE indrelid = 'orders'::regclass"
}

# hold_transaction STATEMENT: keeps a transaction of the target open, as the job "holder".
hold_transaction() {
  export STATEMENT=$1
  bg_start holder 'psql -X -d "$DST application_name=holder" -c "BEGIN; $STATEMENT; SELECT pg_sleep(600)"'
  wait_for_sql "$DST" "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'holder' AND wait_event = 'PgSleep'" 1
}

end_held_transaction() {
  run_sql "$DST" "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'holder'"
}

@test "schema copy: every kind of object arrives as pg_dump describes it, and no publication" {
  run_sql "$SRC" <"$BATS_TEST_DIRNAME/schema/objects.sql"
  run_sql "$SRC" "CREATE PUBLICATION everything FOR ALL TABLES"
  run_schema copy
  assert_no_difference
  assert_same_dumps --no-acl
  assert_sql "$DST" "SELECT count(*) FROM pg_publication" 0
  run_schema copy
}

@test "schema diff: prints a script that makes the schemas equal, and changes nothing itself" {
  run_sql "$SRC" <"$BATS_TEST_DIRNAME/schema/objects.sql"
  run -3 --separate-stderr run_schema diff
  assert_sql "$DST" "SELECT count(*) FROM pg_class WHERE oid >= 16384" 0
  run_sql "$DST" <<<"$output"
  assert_no_difference
}

@test "schema diff: is empty for a target that pg_dump loaded" {
  run_sql "$SRC" <"$BATS_TEST_DIRNAME/schema/objects.sql"
  copy_schema
  assert_no_difference --exclude=refresh --owners --grants
}

@test "schema copy: pre-data has no index, and post-data builds them, analyzes and sets sequences" {
  create_orders
  run_sql "$SRC" "CREATE INDEX by_code ON orders (code)" "CREATE TABLE unpublished (id serial)" \
    "CREATE VIEW of_unpublished AS TABLE unpublished"
  pgcdc-slot create shop -d "$SRC" -t orders
  run_schema copy -S shop --section=pre-data
  assert_no_output list_indexes
  run_pipeline_once
  run_schema copy -S shop --section=post-data -j 2
  assert_eq "$(list_indexes)" "by_code orders_pkey"
  assert_sql "$DST" "SELECT count(*) FROM pg_stats WHERE tablename = 'orders'" 3
  assert_sql "$DST" "SELECT count(*) FROM pg_class WHERE relname ~ 'unpublished'" 0
  assert_sql "$DST" "SELECT nextval('orders_id_seq')" 3
}

@test "schema sync: drops its own objects when the source does, and never the target's" {
  replicate_orders
  run_sql "$DST" "CREATE INDEX by_total ON orders (total)" "CREATE VIEW report AS SELECT 1"
  run_sql "$SRC" "CREATE INDEX by_total ON orders (total)" "CREATE INDEX by_code ON orders (code)" \
    "CREATE INDEX replaced ON orders (code, id)" "CREATE VIEW used AS SELECT 1 n" "CREATE VIEW unused AS SELECT 1 n"
  run_schema sync -S shop
  run_sql "$DST" "CREATE VIEW dashboard AS TABLE used" "DROP INDEX replaced" "CREATE INDEX replaced ON orders (id, code)"
  run_sql "$SRC" "DROP INDEX by_total, by_code, replaced" "DROP VIEW used, unused"
  run_schema sync -S shop
  assert_no_difference -S shop
  assert_eq "$(list_indexes)" "by_total orders_pkey replaced"
  assert_sql "$DST" "SELECT string_agg(viewname, ' ' ORDER BY viewname) FROM pg_views WHERE schemaname = 'public'" \
    "dashboard report used"
}

@test "schema sync: names a conflicting object of the target's, and applies the rest" {
  replicate_orders
  run_sql "$DST" "CREATE INDEX by_code ON orders (total)"
  run_sql "$SRC" "CREATE INDEX by_code ON orders (code)" "CREATE INDEX other ON orders (code, id)"
  run -3 run_schema sync -S shop
  assert_contains "$output" "index by_code of public.orders differs from the source's, and pgcdc-schema did not create it"
  assert_eq "$(list_indexes)" "by_code orders_pkey other"
  assert_no_difference -S shop --exclude=index:by_code
}

@test "schema sync: index names move between tables after a swap by rename" {
  run_sql "$SRC" "CREATE TABLE orders (id int PRIMARY KEY, code text); CREATE INDEX ON orders (code)" \
    "CREATE TABLE next (LIKE orders INCLUDING INDEXES)"
  pgcdc-slot create shop -d "$SRC" --all-tables
  run_pipeline_once
  run_schema sync -S shop

  run_sql "$SRC" "ALTER TABLE orders RENAME TO old; ALTER TABLE next RENAME TO orders; ALTER TABLE old RENAME TO next"
  run_pipeline_once
  run -3 --separate-stderr run_schema diff -S shop
  run_sql "$DST" <<<"BEGIN; $output ROLLBACK;"
  run_schema sync -S shop
  assert_eq "$(list_indexes)" "next_code_idx next_pkey"

  run_sql "$SRC" "DROP TABLE orders; ALTER TABLE next RENAME TO orders"
  run_pipeline_once
  run_schema sync -S shop
  assert_eq "$(list_indexes)" "orders_code_idx orders_pkey"
  assert_no_difference -S shop
}

@test "schema sync: a view with other columns keeps its dependents and the target's grants" {
  replicate_orders
  run_sql "$SRC" "CREATE VIEW totals AS SELECT code, total FROM orders" "CREATE VIEW sums AS SELECT sum(total) FROM totals"
  run_schema sync -S shop
  run_sql "$DST" "CREATE ROLE analyst" "GRANT SELECT ON sums TO analyst"
  run_sql "$SRC" "DROP VIEW totals CASCADE" "CREATE VIEW totals AS SELECT total FROM orders" \
    "CREATE VIEW sums AS SELECT sum(total) FROM totals"
  run_schema sync -S shop
  assert_no_difference -S shop --grants
  assert_sql "$DST" "SET ROLE analyst; TABLE sums" 3
}

@test "schema sync: adds no constraint before the pipeline has applied the rows that violate it" {
  replicate_orders
  run_sql "$SRC" "INSERT INTO orders (code) VALUES ('a')" "UPDATE orders SET code = 'c', total = 3 WHERE id = 3" \
    "ALTER TABLE orders ADD UNIQUE (code), ALTER total SET NOT NULL, ADD note text"
  run -2 run_schema sync -S shop
  assert_contains "$output" "key orders_code_key of public.orders waits for the pipeline"
  assert_eq "$(list_indexes)" orders_pkey
  run_pipeline_once
  # A source that never stops writing does not postpone them for ever.
  run_sql "$SRC" "INSERT INTO orders (code, total) VALUES ('d', 4)"
  run_schema sync -S shop
  assert_no_difference -S shop
}

@test "schema sync: a new generated column is generated on the target, and the pipeline continues" {
  replicate_orders
  run_sql "$SRC" "ALTER TABLE orders ADD doubled int GENERATED ALWAYS AS (2 * total) STORED" "UPDATE orders SET total = 5"
  run_pipeline_once
  run_schema sync -S shop
  run_sql "$SRC" "UPDATE orders SET total = 6 WHERE id = 1"
  run_pipeline_once
  assert_same_rows
  assert_no_difference -S shop
  assert_sql "$DST" "INSERT INTO orders (total) VALUES (4) RETURNING doubled" 8
}

@test "schema sync: an index build blocks no writer, and is repaired after kill -9" {
  replicate_orders
  run_schema sync -S shop
  run_sql "$SRC" "ALTER TABLE orders ADD CONSTRAINT by_code UNIQUE (code)"
  run_pipeline_once
  hold_transaction "LOCK orders IN ROW EXCLUSIVE MODE"
  bg_start sync 'pgcdc-schema sync -d "$SRC" --target "$DST" -S shop'
  wait_until eval '[[ $(list_indexes) == "by_code invalid orders_pkey" ]]'
  run_sql "$DST" "SET lock_timeout = '20s'; UPDATE orders SET total = total"
  run -2 run_schema sync -S shop --timeout=100ms
  assert_contains "$output" "another pgcdc-schema"
  bg_kill sync
  wait_for_sql "$DST" "SELECT count(*) FROM pg_stat_progress_create_index" 0
  end_held_transaction
  run_schema sync -S shop
  assert_eq "$(list_indexes)" "by_code orders_pkey"
  assert_no_difference -S shop
}

@test "schema sync: readers do not queue behind a statement that waits for a lock" {
  replicate_orders
  hold_transaction "LOCK orders IN ACCESS SHARE MODE"
  bg_start sync 'pgcdc-schema sync -v -d "$SRC" --target "$DST" -S shop'
  wait_for_stderr sync "ALTER TABLE ONLY public.orders"
  assert_sql "$DST" "SET lock_timeout = '20s'; SELECT count(*) FROM orders" 2
  end_held_transaction
  bg_wait sync
  assert_status 0
  assert_no_difference -S shop
}

@test "schema sync: leaves nothing of a constraint that the target's rows violate" {
  replicate_orders
  run_sql "$DST" "INSERT INTO orders VALUES (9, 'a', NULL), (10, 'z', -1)"
  run_sql "$SRC" "ALTER TABLE orders ADD UNIQUE (code), ALTER total SET NOT NULL, ADD CHECK (total > 0)"
  run_pipeline_once
  run -3 run_schema sync -S shop
  assert_contains "$output" "3 differences remain"
  assert_eq "$(list_indexes)" orders_pkey
  assert_sql "$DST" "SELECT count(*) FROM pg_constraint WHERE conrelid = 'orders'::regclass AND contype = 'c'" 0
}

@test "schema sync: --map renames tables in views, defaults, foreign keys and functions" {
  local map=(--map public=shop --map 'public.orders=sales."Purchases"')
  create_orders
  run_sql "$SRC" "CREATE TYPE state AS ENUM ('new')" \
    "CREATE TABLE items (id serial PRIMARY KEY, order_id int REFERENCES orders, state state, note text DEFAULT 'public.orders')" \
    "CREATE INDEX by_code ON orders (code)" "COMMENT ON INDEX by_code IS 'public.orders'" \
    "CREATE VIEW joined AS SELECT orders.code, i.state FROM orders JOIN items i ON i.order_id = orders.id" \
    "CREATE FUNCTION count_orders() RETURNS bigint LANGUAGE sql AS 'SELECT count(*) FROM public.orders'"
  pgcdc-slot create shop -d "$SRC" --all-tables
  run_pipeline_once "${map[@]}"
  run_schema sync -S shop "${map[@]}"
  assert_no_difference -S shop "${map[@]}"
  assert_sql "$DST" "INSERT INTO shop.items (order_id) VALUES (1) RETURNING id, note" "1|public.orders"
  assert_sql "$DST" "SELECT code, shop.count_orders() FROM shop.joined" "a|2"
  assert_sql "$DST" "SELECT count(*) FROM pg_class WHERE relnamespace = 'public'::regnamespace" 0
}

@test "schema: --owners and --grants are copied only on request" {
  create_orders
  run_sql "$SRC" "CREATE ROLE app; CREATE ROLE reader" "ALTER TABLE orders OWNER TO app" \
    "GRANT SELECT, UPDATE (code) ON orders TO reader" "ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO reader"
  run_sql "$DST" "CREATE ROLE app; CREATE ROLE reader"
  run_schema copy
  assert_sql "$DST" "SELECT has_table_privilege('reader', 'orders', 'SELECT')" f
  run -3 run_schema diff --grants
  run_schema sync --owners --grants
  assert_same_dumps
  run_sql "$SRC" "REVOKE SELECT ON orders FROM reader"
  run_schema sync --owners --grants
  assert_sql "$DST" "SELECT has_table_privilege('reader', 'orders', 'SELECT')" f
}

@test "schema: works without a superuser, and adds no trigger that would stop the pipeline" {
  replicate_orders
  run_sql "$SRC" "CREATE ROLE visitor LOGIN" "CREATE AGGREGATE total(int) (sfunc = int4pl, stype = int)" \
    "CREATE TRIGGER skip BEFORE UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()"
  DST=$(create_database dst unprivileged)
  run_sql "$DST" "CREATE ROLE pgcdc LOGIN" "GRANT CREATE ON DATABASE unprivileged TO pgcdc" "GRANT CREATE ON SCHEMA public TO pgcdc"
  local administrator=$DST
  DST="$DST user=pgcdc"
  run_pipeline_once
  run -3 run_schema sync -S shop
  assert_contains "$output" "cannot create trigger skip of public.orders" session_replication_role
  run_sql "$administrator" "ALTER ROLE pgcdc SET session_replication_role = replica" "SET ROLE pgcdc; DROP AGGREGATE total(int)"
  SRC="$SRC user=visitor" run_schema sync -S shop
  SRC="$SRC user=visitor" assert_no_difference -S shop
}

@test "schema copy: a missing or old pg_dump is status 1, before any change" {
  create_orders
  mkdir bin
  run -1 env PATH="$PWD/bin" "$PGCDC_BUILD/bin/pgcdc-schema" copy -d "$SRC" --target "$DST"
  assert_contains "$output" "could not run pg_dump: No such file" "Install the client programs of PostgreSQL $(get_server_version)"
  printf '#!/bin/sh\necho "pg_dump (PostgreSQL) 13.4"\n' >bin/pg_dump
  chmod +x bin/pg_dump
  PATH="$PWD/bin:$PATH" run -1 run_schema copy
  assert_contains "$output" "pg_dump 13 is too old for the source"
  assert_sql "$DST" "SELECT count(*) FROM pg_class WHERE oid >= 16384" 0
}

@test "schema copy: pg_dump logs in without a password in its command line" {
  cluster_start tcp listen_addresses=127.0.0.1
  SRC=$(cluster_get_tcp_conninfo tcp)
  run_sql "$SRC" "CREATE TYPE span AS RANGE (subtype = float8)"
  mkdir bin
  printf '#!/bin/sh\necho "$*" >>"%s/arguments"\nexec "%s/pg_dump" "$@"\n' "$PWD" "$PG_BINDIR" >bin/pg_dump
  chmod +x bin/pg_dump
  PATH="$PWD/bin:$PATH" run_schema copy
  assert_sql "$DST" "SELECT span(1, 2)" "[1,2)"
  assert_contains "$(<arguments)" --schema-only
  assert_lacks "$(<arguments)" "$(cluster_get_password tcp)"
}

@test "schema: rejects invalid arguments" {
  run -1 run_schema merge
  assert_contains "$output" 'unknown command "merge"'
  run -1 run_schema sync --section=pre-data
  assert_contains "$output" "only to copy"
  run -1 run_schema diff --exclude=triggers
  assert_contains "$output" 'invalid --exclude "triggers"'
  run -3 run_schema diff -S missing
  assert_contains "$output" 'publication "missing" does not exist'
}
