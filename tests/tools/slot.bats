#!/usr/bin/env bats
# pgcdc-slot: creating, inspecting, changing and dropping a slot.

load ../helpers/harness
load ../helpers/slots
CLUSTERS=src

setup() {
  harness_setup
  run_sql "$SRC" "CREATE TABLE orders (id int PRIMARY KEY); CREATE TABLE customers (id int PRIMARY KEY)"
}

run_slot() { pgcdc-slot "$@" -d "$SRC"; }
assert_nothing_left() { assert_eq "$(list_slot_names)$(list_publications)" ""; }

@test "slot: create makes the publication before the slot, and drop removes both" {
  run -0 --separate-stderr run_slot create shop -t orders
  assert_eq "$output" ""
  assert_eq "$(list_published_tables shop)" orders
  run_sql "$SRC" "INSERT INTO orders VALUES (1)"
  assert_sql "$SRC" "SELECT string_agg(chr(get_byte(data, 0)), '') FROM
    pg_logical_slot_get_binary_changes('shop', NULL, NULL, 'proto_version', '1',
      'publication_names', 'shop') WHERE get_byte(data, 0) = ascii('I')" I

  run -3 run_slot create shop -t orders
  assert_contains "$output" 'slot "shop" already exists' --if-not-exists
  run -0 run_slot create shop -t orders --if-not-exists
  assert_eq "$output" ""
  run -0 run_slot create shop -t orders -t customers --if-not-exists
  assert_contains "$output" "without public.customers"

  run_slot drop shop
  assert_nothing_left
  run -3 run_slot drop shop
  assert_contains "$output" 'slot "shop" does not exist'
  run_slot drop shop --if-exists
}

@test "slot: misuse is status 1, before connecting" {
  local arguments
  for arguments in "" frobnicate create "create a" "create a b -t t" "create Shop -t t" "list a" \
    "drop a --print-sql" "create a -t t --all-tables" "create a -t t --publication p" prune \
    "prune --idle soon" "remove a" "prune-outbox a" "advance a --to 1/2/3"; do
    # shellcheck disable=SC2086
    run -1 --separate-stderr pgcdc-slot $arguments
    assert_contains "$stderr" "pgcdc-slot: error: "
  done
  run -2 pgcdc-slot list
  run -1 pgcdc-slot show postgresql://me:hunter2@host/db
  assert_lacks "$output" hunter2
}

@test "slot: a misspelt or unlogged table is an error" {
  run_sql "$SRC" "CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY)"
  run -1 run_slot create shop -t orders -t custmers
  assert_contains "$output" custmers
  run -3 run_slot create shop -t scratch
  assert_contains "$output" scratch
  assert_nothing_left
  run_slot create shop -n public
  assert_eq "$(list_published_tables shop)" "customers orders"
}

@test "slot: refuses each table whose updates would break, and its ALTERs are the fix" {
  run_sql "$SRC" 'CREATE TABLE "odd ""log""" (v int); CREATE TABLE later (id int PRIMARY KEY DEFERRABLE);
    CREATE TABLE coded (code text NOT NULL UNIQUE); CREATE TABLE loose (code text UNIQUE);
    CREATE TABLE muted (id int PRIMARY KEY); ALTER TABLE muted REPLICA IDENTITY NOTHING;
    CREATE TABLE parted (id int) PARTITION BY LIST (id); ALTER TABLE parted REPLICA IDENTITY FULL;
    CREATE TABLE leaf PARTITION OF parted DEFAULT'
  run -3 run_slot create shop -t parted
  assert_contains "$output" "table public.leaf: it has no usable replica identity"
  run -3 run_slot create shop -t '*'
  assert_nothing_left
  assert_eq "$(grep -o 'ALTER TABLE.*' <<<"$output")" \
    'ALTER TABLE public."odd ""log""" REPLICA IDENTITY FULL;
ALTER TABLE public.coded REPLICA IDENTITY USING INDEX coded_code_key;
ALTER TABLE public.later REPLICA IDENTITY FULL;
ALTER TABLE public.leaf REPLICA IDENTITY FULL;
ALTER TABLE public.loose REPLICA IDENTITY FULL;
ALTER TABLE public.muted REPLICA IDENTITY DEFAULT;'
  grep -o 'ALTER TABLE.*' <<<"$output" | run_sql "$SRC"
  run_slot create shop --all-tables
  run_sql "$SRC" 'DELETE FROM "odd ""log"""; DELETE FROM later; DELETE FROM coded; DELETE FROM loose;
    DELETE FROM muted; DELETE FROM parted'
  assert_sql "$SRC" "SELECT puballtables, pubviaroot FROM pg_publication" "f|f"
}

@test "slot: a generated column in the identity does not break the application's writes" {
  require_version 18 "the server's check of generated columns"
  run_sql "$SRC" "CREATE TABLE kept (v int, g int GENERATED ALWAYS AS (v + 1) STORED);
    CREATE TABLE shown (v int, g int GENERATED ALWAYS AS (v + 1) VIRTUAL);
    ALTER TABLE kept REPLICA IDENTITY FULL; ALTER TABLE shown REPLICA IDENTITY FULL;
    CREATE PUBLICATION theirs"
  run_slot create other --publication theirs
  run -3 run_slot add other -t kept --publication theirs
  run_slot create shop -t kept
  run -3 run_slot add shop -t shown
  grep '^  ALTER TABLE' <<<"$output" | run_sql "$SRC"
  run_slot add shop -t shown
  run_sql "$SRC" "UPDATE kept SET v = 1; UPDATE shown SET v = 1"
}

@test "slot: --allow-no-identity lets an insert-only table in; children stay out" {
  run_sql "$SRC" "CREATE TABLE log (v int); CREATE TABLE old_orders () INHERITS (orders)"
  run_slot create shop -t orders
  run -3 run_slot add shop -t log
  run_slot add shop -t log --allow-no-identity
  assert_eq "$(list_published_tables shop)" "log orders"
  run_sql "$SRC" "INSERT INTO log VALUES (1); DELETE FROM old_orders"
}

@test "slot: a create that fails or is interrupted leaves nothing" {
  run_sql "$SRC" "CREATE ROLE plain LOGIN; GRANT CREATE ON DATABASE $SRC_DB TO plain;
    ALTER TABLE orders OWNER TO plain"
  run -3 pgcdc-slot create shop -d "$SRC user=plain" -t orders
  assert_contains "$output" REPLICATION
  assert_nothing_left

  open_transaction "INSERT INTO customers VALUES (1)"
  bg_start create 'pgcdc-slot create shop -d "$SRC" -t orders'
  wait_for_streaming shop
  bg_stop create
  assert_status 143
  assert_nothing_left
  end_transaction
}

@test "slot: create replaces its own leftover publication, and nobody else's" {
  run_slot create shop -t orders
  run_sql "$SRC" "SELECT FROM pg_drop_replication_slot('shop')" "CREATE PUBLICATION theirs"
  run_slot create shop -t customers
  assert_eq "$(list_published_tables shop)" customers
  run -3 run_slot create theirs -t orders
  assert_contains "$output" "--publication theirs"
  run -3 run_slot create other --publication misspelt
  run_slot create theirs --publication theirs
  run_slot drop theirs
  assert_eq "$(list_publications)" "shop theirs"
}

@test "slot: drop keeps a publication while another slot reads it, or may" {
  run_slot create shop -t orders
  run_slot create audit --publication shop
  run_slot create unrelated -t customers
  run -0 run_slot drop shop
  assert_contains "$output" 'kept publication "shop": slot "audit" may read it'
  run_slot drop audit
  assert_eq "$(list_publications)" unrelated

  create_logical_slot stranger
  run_slot drop unrelated
  assert_eq "$(list_publications)" unrelated
  run_slot create shop -t orders
  start_slot_reader stranger unrelated
  run_slot drop shop
  assert_eq "$(list_publications)" unrelated
}

@test "slot: drop refuses an active or physical slot unless forced" {
  run_slot create shop -t orders
  create_physical_slot standby
  start_slot_reader shop
  run -2 run_slot drop shop
  assert_contains "$output" "PID" --force
  run -3 run_slot drop standby
  assert_eq "$(list_slot_names)" "shop standby"
  run_slot drop shop --force
  run_slot drop standby --force
  assert_nothing_left
}

@test "slot: add and remove change the tables" {
  run_slot create shop -t orders
  run_slot add shop -t customers -t orders
  run_slot remove shop -t orders
  assert_eq "$(list_published_tables shop)" customers
  run -1 run_slot remove shop -t orders
  run -3 run_slot add nothing -t orders
  run_sql "$SRC" "CREATE PUBLICATION everything FOR ALL TABLES"
  run_slot create everything --publication everything
  run -3 run_slot remove everything -t orders
  assert_contains "$output" "FOR ALL TABLES"
}

@test "slot: list and show describe anyone's slots to a monitoring role" {
  run_sql "$SRC" "CREATE ROLE watcher LOGIN IN ROLE pg_monitor"
  create_logical_slot gone test_decoding
  invalidate_slot gone
  run_slot create shop -t orders -t customers
  create_physical_slot standby
  write_wal 2
  SRC+=" user=watcher"

  run -0 run_slot list
  [[ ${lines[0]} =~ ^SLOT\ +TYPE && ${lines[2]} =~ ^shop\ +logical\ .*inactive\ +2\.[0-9]\ MB ]]
  assert_eq "$(run_slot list --json | jq -c 'map([.slot_name, .state, .lag_bytes > 2000000])')" \
    '[["gone","lost",false],["shop","inactive",true],["standby","inactive",true]]'
  assert_eq "$(run_slot show gone --json | jq -c '[.retained_bytes, .invalidation_reason]')" \
    '[null,"wal_removed"]'
  assert_eq "$(run_slot show shop --json | jq -c '[.publication, .made_by_pgcdc, .tables]')" \
    '["shop",true,["public.customers","public.orders"]]'
  assert_contains "$(run_slot show -S shop)" "Confirmed LSN:" "  public.orders"
  run -3 run_slot show nothing
}

@test "slot: advance says what it discards, and waits for --yes" {
  local before middle
  run_slot create shop -t orders
  before=$(get_slot_position shop)
  write_wal 1
  middle=$(get_wal_position)
  write_wal 1
  run -1 run_slot advance shop
  assert_contains "$output" "would discard the changes in 2.0 MB of WAL, to public.orders" --yes
  assert_eq "$(get_slot_position shop)" "$before"
  assert_eq "$(run_slot advance shop --to "$middle" --yes --json | jq .discarded_bytes)" $((middle - before))
  assert_eq "$(get_slot_position shop)" "$middle"
  run -1 run_slot advance shop --to "$before" --yes
  run -1 run_slot advance shop --to FF/0 --yes
  start_slot_reader shop
  run -2 run_slot advance shop --yes
}

@test "slot: --print-sql changes nothing, and running it is enough for the role" {
  run_sql "$SRC" 'CREATE SCHEMA "a b"; CREATE TABLE "a b".log (v int);
    ALTER TABLE orders ENABLE ROW LEVEL SECURITY'
  run_slot create shop -t orders -t '"a b".log' --print-sql --role "Mr O'Pipe" >setup.sql
  assert_nothing_left
  run_sql "$SRC" <setup.sql
  assert_eq "$(list_published_tables shop)" "log orders"
  run -0 run_slot check shop --role "Mr O'Pipe"
  assert_sql "$SRC" "SELECT has_table_privilege('Mr O''Pipe', 'customers', 'SELECT')" f
  run_slot drop shop
  assert_nothing_left
}

@test "slot: check names each problem, and its fixes clear them" {
  run_sql "$SRC" "CREATE ROLE newbie LOGIN; CREATE SCHEMA app; CREATE TABLE app.log (v int);
    ALTER TABLE orders ENABLE ROW LEVEL SECURITY"
  run -3 --separate-stderr pgcdc-slot check -d "$SRC user=newbie" --json
  assert_eq "$(jq -c 'map(select(.level == "error").check) | unique' <<<"$output")" \
    '["replica identity","replication privilege","row-level security","table privileges"]'
  jq -r '.[] | select(.level == "error").cure' <<<"$output" | run_sql "$SRC"
  run -0 pgcdc-slot check -d "$SRC user=newbie"
  assert_contains "$output" "ok       wal_level" "ALTER SYSTEM SET max_slot_wal_keep_size" \
    "GRANT CREATE ON DATABASE"

  run_slot create shop -t orders
  run_sql "$SRC" "ALTER PUBLICATION shop SET (publish = insert, publish_via_partition_root)"
  run -3 run_slot check shop
  assert_contains "$output" "publish_via_partition_root = false" "a copy drifts"
  run_sql "$SRC" "DROP PUBLICATION shop"
  run -3 run_slot check shop
  assert_contains "$output" 'publication "shop" does not exist'
}

@test "slot: check and create name the settings of a server that is not ready" {
  cluster_start bare wal_level=replica max_replication_slots=1 max_wal_senders=1 \
    synchronous_commit=local 'synchronous_standby_names=*'
  SRC=$(cluster_get_conninfo bare)
  run -3 run_slot create shop --all-tables
  assert_contains "$output" "ALTER SYSTEM SET wal_level = logical"
  assert_nothing_left
  create_physical_slot standby
  run -3 --separate-stderr run_slot check --json
  assert_eq "$(jq -c 'map(select(.level != "ok").check)' <<<"$output")" \
    '["wal_level","slots","senders","WAL limit","synchronous standbys","failover"]'
  jq -r '.[] | select(.check != "failover").cure // empty' <<<"$output" | run_sql "$SRC"
  cluster_restart bare
  assert_eq "$(run_slot check --json | jq -c 'map(select(.level != "ok").check)')" '["failover"]'
}

@test "slot: --failover makes a failover slot, or says which version it needs" {
  run run_slot create shop -t orders --failover
  if (($(get_server_version) < 17)); then
    assert_status 3
    assert_contains "$output" "PostgreSQL 17"
    assert_nothing_left
  else
    assert_eq "$(run_slot show shop --json | jq .failover)" true
  fi
}

@test "slot: check accepts a two-phase slot" {
  run_sql "$SRC" "CREATE PUBLICATION shop FOR TABLE orders" \
    "SELECT FROM pg_create_logical_replication_slot('shop', 'pgoutput', false, true)"
  run -0 run_slot check shop
  assert_lacks "$output" "two_phase"
}

@test "slot: an index on a NOT VALID not-null column is no replica identity" {
  require_version 18 "a NOT VALID not-null constraint"
  run_sql "$SRC" "CREATE TABLE coded (code text UNIQUE); INSERT INTO coded VALUES (NULL), (NULL);
    ALTER TABLE coded ADD CONSTRAINT has_code NOT NULL code NOT VALID"
  run -3 run_slot create shop -t coded
  assert_contains "$output" "REPLICA IDENTITY FULL"
  run_sql "$SRC" "DELETE FROM coded; ALTER TABLE coded VALIDATE CONSTRAINT has_code"
  run -3 run_slot create shop -t coded
  assert_contains "$output" "USING INDEX coded_code_key"
}

@test "slot: the --print-sql script needs no superuser, and leaves nothing when it fails" {
  run_sql "$SRC" "CREATE ROLE dba LOGIN REPLICATION; CREATE ROLE piper LOGIN REPLICATION;
    ALTER DATABASE $SRC_DB OWNER TO dba; ALTER TABLE orders OWNER TO dba"
  run_slot create shop --all-tables --print-sql --role piper >setup.sql
  run -0 psql -X -d "$SRC user=dba" -f setup.sql
  assert_contains "$output" "ERROR:  permission denied for table customers"
  assert_nothing_left
  run_sql "$SRC" "ALTER TABLE customers OWNER TO dba"
  run_sql "$SRC user=dba" <setup.sql
  assert_eq "$(list_slot_names) $(list_published_tables shop)" "shop customers orders"
  run -0 run_slot check shop --role piper
}

@test "slot: --all-tables refuses a role that owns no table" {
  run_sql "$SRC" "CREATE ROLE guest LOGIN REPLICATION; GRANT CREATE ON DATABASE $SRC_DB TO guest"
  run -3 pgcdc-slot create shop -d "$SRC user=guest" --all-tables
  assert_contains "$output" "owns none of the selected tables" --print-sql
  assert_nothing_left
}

@test "slot: advice fits a managed service, which its administrative role identifies" {
  local service
  cluster_start managed wal_level=replica
  SRC=$(cluster_get_conninfo managed)
  run_sql "$SRC" "CREATE ROLE app LOGIN; GRANT CREATE ON DATABASE postgres TO app"
  for service in "supabase_admin:wal_level = logical in the Supabase" \
    "azure_pg_admin:wal_level = logical in the Azure" \
    "cloudsqlsuperuser:cloudsql.logical_decoding = on" "rds_replication:rds.logical_replication = 1"; do
    run_sql "$SRC" "CREATE ROLE ${service%%:*}"
    run -3 run_slot check --role app
    assert_contains "$output" "${service#*:}" "-- set max_slot_wal_keep_size"
    assert_lacks "$output" "ALTER SYSTEM"
  done
  assert_contains "$output" "GRANT rds_replication TO app;"
  run -3 run_slot create shop --all-tables
  assert_contains "$output" "rds.logical_replication = 1"
  run -3 pgcdc-slot create shop -d "$SRC user=app" --all-tables
  assert_contains "$output" "GRANT rds_replication TO app;"
  run -0 run_slot create shop --all-tables --print-sql
  assert_contains "$output" "GRANT rds_replication TO pgcdc;"
  assert_lacks "$output" REPLICATION
}
