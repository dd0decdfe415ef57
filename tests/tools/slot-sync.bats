#!/usr/bin/env bats
# The recorded selection of --all-tables and --schema: pgcdc-slot sync, the stream, and the reports.

load ../helpers/harness
load ../helpers/slots

setup() {
  harness_setup
  run_sql "$SRC" "CREATE TABLE orders (id int PRIMARY KEY, v text); INSERT INTO orders VALUES (1, 'a')"
}

run_slot() { pgcdc-slot "$@" -d "$SRC"; }

# create_owner ROLE: a replication role without superuser rights that owns orders.
create_owner() {
  run_sql "$SRC" "CREATE ROLE $1 LOGIN REPLICATION; GRANT CREATE ON DATABASE $SRC_DB TO $1;
    GRANT CREATE ON SCHEMA public TO $1; ALTER TABLE orders OWNER TO $1"
}

get_unpublished_tables() {
  pgcdc-lag -d "$SRC" -S shop --interval 0 --json |
    jq -r '.slots[0].unpublished_tables | map("\(.table): \(.reason)") | join("; ")'
}

@test "sync: tables that cannot be published are left out, reported, and added once fixed" {
  run_sql "$SRC" "CREATE TABLE log (v int); CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY);
    CREATE TABLE member (id int PRIMARY KEY); ALTER EXTENSION plpgsql ADD TABLE member"
  run -3 run_slot check
  assert_contains "$output" "table public.scratch is unlogged"
  run -0 run_slot create shop --all-tables
  assert_contains "$output" "public.log is not published: it has no usable replica identity" \
    "public.scratch is not published: it is unlogged"
  assert_lacks "$output" member
  run_sql "$SRC" "CREATE TABLE staging AS SELECT 1 AS id" "DELETE FROM staging; DELETE FROM log" \
    "DROP TABLE staging; CREATE TABLE items (id int PRIMARY KEY)"
  assert_eq "$(list_published_tables shop)" orders

  assert_eq "$(get_unpublished_tables)" "public.items: it has not been added yet; public.log: it has \
no usable replica identity; public.scratch: it is unlogged"
  run -1 pgcdc-lag -d "$SRC" --interval 0 --check
  assert_contains "$output" "PGCDC WARNING" "table public.items is not published" "and 2 more"
  assert_contains "$(pgcdc-lag -d "$SRC" --interval 0)" "shop: table public.log is not published"
  assert_eq "$(pgcdc-lag -d "$SRC" --interval 0 --prometheus |
    awk '/^pgcdc_slot_unpublished_tables/ { print $NF }')" 3
  run -0 --separate-stderr sync_once
  assert_contains "$stderr" "table public.items is not published" "table public.log is not published"
  assert_eq "$(list_published_tables shop)" orders

  run -0 --separate-stderr run_slot check shop --json
  jq -r '.[] | select(.check | test("^un(published|logged)")).cure' <<<"$output" | run_sql "$SRC"
  run_slot sync shop
  assert_eq "$(list_published_tables shop)" "items log orders scratch"
  run -0 pgcdc-lag -d "$SRC" --interval 0 --check
}

@test "sync: keeps exclusions, also after a rename, and follows add and remove" {
  run_sql "$SRC" "CREATE SCHEMA \"it's\"; CREATE TABLE \"it's\".a (id int PRIMARY KEY);
    CREATE TABLE secrets (id int PRIMARY KEY); CREATE TABLE log (v int)"
  run_slot create shop -n public -T 'secret*'
  run_slot create audit --publication shop
  run_slot add shop -t log --allow-no-identity
  run_slot remove shop -t orders
  run_sql "$SRC" "ALTER TABLE secrets RENAME TO archived; CREATE TABLE secret_keys (id int PRIMARY KEY);
    CREATE TABLE items (id int PRIMARY KEY); CREATE TABLE \"it's\".b (id int PRIMARY KEY)"
  run -0 run_slot sync audit
  assert_contains "$output" "public.archived is not published: it was excluded under the name public.secrets"
  assert_eq "$(list_published_tables shop)" "items log"

  run_slot remove shop -t archived
  run_slot add shop -n "\"it's\""
  run_slot add shop -t orders
  assert_eq "$(list_published_tables shop)" "a b items log orders"
  run_slot remove shop -n "\"it's\""
  run_sql "$SRC" "CREATE TABLE \"it's\".c (id int PRIMARY KEY)"
  run -0 run_slot sync shop
  assert_eq "$output" ""
  assert_eq "$(list_published_tables shop)" "items log orders"
}

@test "sync: a stream with --snapshot publishes and copies the new tables that its role owns" {
  create_owner keeper
  run_sql "$SRC" "CREATE TABLE admin_only (id int PRIMARY KEY); GRANT SELECT ON admin_only TO keeper"
  SRC+=" user=keeper"
  run -0 run_slot create shop --all-tables
  assert_contains "$output" "public.admin_only is not published: this role does not own it"
  run_sql "$SRC" "CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1)"
  sync_once --snapshot
  assert_same_rows orders items

  start_pipeline_job --snapshot
  run_sql "$SRC" "CREATE TABLE later AS SELECT generate_series(1, 3) AS id"
  wait_for_stderr pipe "public.later is not published: it has no usable replica identity"
  run_sql "$SRC" "DELETE FROM later WHERE id = 1" "ALTER TABLE later ADD PRIMARY KEY (id)"
  wait_for_same_rows later
  bg_stop pipe
  assert_status 0
  assert_eq "$(grep -c admin_only <<<"$stderr")" 1
}

@test "sync: a table that loses its key leaves the publication, and returns with a new one" {
  run_slot create shop -t orders
  start_pipeline_job --snapshot
  wait_for_same_rows
  run_sql "$SRC" "ALTER TABLE orders DROP CONSTRAINT orders_pkey"
  wait_for_stderr pipe "removed table public.orders"
  run_sql "$SRC" "UPDATE orders SET v = 'b'"
  assert_eq "$(get_unpublished_tables)" "public.orders: it has no usable replica identity"
  run_sql "$SRC" "ALTER TABLE orders ADD PRIMARY KEY (id)"
  wait_for_same_rows
  bg_stop pipe
  assert_status 0
}

@test "sync: a new keyless partition never fails the application's DELETE" {
  run_sql "$SRC" "CREATE TABLE events (id int) PARTITION BY LIST (id);
    CREATE TABLE events_1 PARTITION OF events (PRIMARY KEY (id)) FOR VALUES IN (1);
    CREATE TABLE keyed (id int PRIMARY KEY) PARTITION BY LIST (id)"
  run_slot create shop --all-tables
  run_sql "$SRC" "CREATE TABLE events_2 PARTITION OF events FOR VALUES IN (2);
    CREATE TABLE keyed_1 PARTITION OF keyed FOR VALUES IN (1);
    CREATE TABLE keyed_2 PARTITION OF keyed FOR VALUES IN (2)" \
    "DELETE FROM events; INSERT INTO events VALUES (1), (2); INSERT INTO keyed VALUES (1), (2)"
  assert_eq "$(list_published_tables shop)" "events_1 keyed_1 keyed_2 orders"
  run -0 --separate-stderr sync_once --snapshot
  assert_contains "$stderr" "public.events_2 is not published"

  run_sql "$SRC" "ALTER TABLE keyed_2 REPLICA IDENTITY NOTHING"
  run -3 run_slot check shop
  assert_contains "$output" "ALTER TABLE public.keyed_2 REPLICA IDENTITY DEFAULT"
  run_slot sync shop
  assert_eq "$(list_published_tables shop)" "events_1 keyed_1 orders"
  run_sql "$SRC" "DELETE FROM keyed WHERE id = 2" \
    "ALTER TABLE keyed_2 REPLICA IDENTITY DEFAULT; ALTER TABLE events_2 ADD PRIMARY KEY (id)"
  sync_once --snapshot
  assert_same_rows
}

@test "sync: the stream does not queue for a locked table" {
  run_slot create shop --all-tables
  run_sql "$SRC" "CREATE TABLE busy (id int PRIMARY KEY); INSERT INTO busy VALUES (1)"
  sync_once
  open_transaction "LOCK busy IN SHARE MODE"
  start_pipeline_job --snapshot
  wait_for_stderr pipe "public.busy is not published: another session has locked it"
  run_sql "$SRC" "INSERT INTO orders VALUES (2)"
  wait_for_same_rows orders
  end_transaction
  wait_for_same_rows
}

@test "sync: a table that the pipeline's role cannot read is not published" {
  run_sql "$SRC" "CREATE ROLE reader LOGIN REPLICATION; GRANT SELECT ON orders TO reader"
  run_slot create shop --all-tables
  run_sql "$SRC" "CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1)"
  run -3 run_slot add shop -t items
  assert_contains "$output" "role reader cannot read it" --role
  run -0 run_slot sync shop
  assert_contains "$output" "GRANT SELECT ON public.items TO reader;"
  grep -o 'GRANT.*' <<<"$output" | run_sql "$SRC"
  SRC="$SRC user=reader" run -0 --separate-stderr sync_once --snapshot
  assert_contains "$stderr" "public.items is not published: this role does not own the publication"
  SRC="$SRC user=reader" run -3 run_slot sync shop
  run_slot sync shop
  SRC="$SRC user=reader" sync_once --snapshot
  assert_same_rows
}

@test "sync: replaces a FOR ALL TABLES publication without a lost change or a resync" {
  run_sql "$SRC" "CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY LIST (id);
    CREATE TABLE leaf PARTITION OF parted DEFAULT" "CREATE PUBLICATION shop FOR ALL TABLES;
    COMMENT ON PUBLICATION shop IS 'Created by pgcdc for slots: shop'"
  create_logical_slot shop
  sync_once --snapshot
  run -0 run_slot check shop
  assert_contains "$output" "FOR ALL TABLES" "pgcdc-slot sync shop --all-tables"

  run_sql "$SRC" "INSERT INTO orders VALUES (2); INSERT INTO parted VALUES (1)"
  run_slot sync shop --all-tables
  run_slot add shop -n public
  run_sql "$SRC" "INSERT INTO orders VALUES (3); INSERT INTO parted VALUES (2)"
  assert_sql "$SRC" "SELECT pubname, puballtables FROM pg_publication" "shop|f"
  sync_once
  assert_same_rows

  run_sql "$SRC" "ALTER PUBLICATION shop DROP TABLE orders" "DELETE FROM orders WHERE id = 1"
  sync_once --snapshot
  assert_same_rows
}

@test "sync: a publication that omits operations is refused unless that is intended" {
  run_sql "$SRC" "CREATE PUBLICATION shop FOR TABLE orders WITH (publish = 'insert, truncate')"
  run -3 run_slot create shop --publication shop
  assert_contains "$output" "does not publish UPDATE, DELETE" --allow-omitted-operations
  run_slot create shop --publication shop --allow-omitted-operations
  run -3 pgcdc-stream -d "$SRC" -S shop --once --ack=none
  assert_contains "$output" "does not publish UPDATE, DELETE"
  run -0 pgcdc-stream -d "$SRC" -S shop --once --ack=none --allow-omitted-operations
  run -0 run_slot check shop --allow-omitted-operations

  run_sql "$SRC" "ALTER PUBLICATION shop SET (publish = 'insert, update, delete, truncate')"
  bg_start stream 'pgcdc-stream -d "$SRC" -S shop --ack=write'
  wait_for_stdout stream checkpoint
  run_sql "$SRC" "ALTER PUBLICATION shop SET (publish = 'insert, update, delete')"
  bg_wait stream
  assert_status 3
  assert_contains "$stderr" "does not publish TRUNCATE"
}

@test "sync: a watch of a schema leaves out keyless tables" {
  run_sql "$SRC" "CREATE TABLE log (v int)"
  bg_start watch 'pgcdc-stream -d "$SRC" --schema public'
  wait_for_stdout watch checkpoint
  wait_for_stderr watch "public.log is not published"
  run_sql "$SRC" "DELETE FROM log; INSERT INTO orders VALUES (2)"
  wait_for_stdout watch '"op":"c"'
  bg_stop watch
  assert_status 0
  assert_no_output list_publications
}

@test "sync: pg_repack's work tables are never published" {
  [[ $(run_sql "$SRC" "SELECT count(*) FROM pg_available_extensions WHERE name = 'pg_repack'") == 1 ]] ||
    skip "pg_repack is not installed for this server"
  run_sql "$SRC" "CREATE EXTENSION pg_repack"
  run_slot create shop --all-tables
  sync_once --snapshot
  # pg_repack waits for this transaction after it has created its work tables.
  open_transaction "SELECT 1"
  PGHOST=$WORK/clusters/src bg_start repack 'pg_repack -d "$SRC" -t orders'
  wait_for_sql "$SRC" "SELECT count(*) FROM pg_tables WHERE schemaname = 'repack'" 2
  run -0 run_slot sync shop
  assert_eq "$output$(list_published_tables shop)" orders
  run_sql "$SRC" "UPDATE orders SET v = 'b'"
  end_transaction
  bg_wait repack
  assert_status 0
  sync_once --snapshot
  assert_same_rows orders
  assert_sql "$DST" "SELECT count(*) FROM pg_tables WHERE schemaname = 'repack'" 0
}
