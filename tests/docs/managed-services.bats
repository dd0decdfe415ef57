#!/usr/bin/env bats
# The statements and commands of share/doc/managed-services.md, as roles with only the listed privileges.

load ../helpers/harness
load ../helpers/cookbook

# Points $SRC and $DST at the guide's databases, in which PUBLIC may only connect.
setup() {
  harness_setup
  run_sql "$SRC" "DROP DATABASE IF EXISTS shop WITH (FORCE)" "DROP ROLE IF EXISTS app" "CREATE ROLE app LOGIN"
  run_sql "$DST" "DROP DATABASE IF EXISTS reports WITH (FORCE)"
  SRC=$(create_database src shop "OWNER app")
  DST=$(create_database dst reports)
  run_sql "$SRC" "REVOKE TEMPORARY ON DATABASE shop FROM PUBLIC; REVOKE ALL ON SCHEMA public FROM PUBLIC; GRANT ALL ON SCHEMA public TO app"
  run_sql "$DST" "REVOKE TEMPORARY ON DATABASE reports FROM PUBLIC; REVOKE ALL ON SCHEMA public FROM PUBLIC"
  run_sql "$SRC user=app" "CREATE TABLE orders (id serial PRIMARY KEY, total int, parent int REFERENCES orders);
    INSERT INTO orders (total) VALUES (5)"
}

print_block() { print_guide_block managed-services "$@"; }

# sync_as SOURCE_ROLE TARGET_ROLE [OPTION OF pgcdc-apply...]
sync_as() {
  wait_for_released shop
  pgcdc-stream -d "$SRC user=$1" -S shop --snapshot --once | pgcdc-apply -d "$DST user=$2" "${@:3}"
}

@test "managed services: the source and target roles replicate rows, new tables and schema changes" {
  print_block "Source role" 1 sql | run_sql "$SRC"
  print_block "Target role" 1 sql | run_sql "$DST"
  SRC="$SRC user=pgcdc" DST="$DST user=pgcdc" bash -eo pipefail -c "$(print_block Run 1)"
  assert_same_rows

  run_sql "$SRC user=app" "CREATE TABLE added (id int PRIMARY KEY); INSERT INTO added VALUES (1)" \
    "ALTER TABLE orders ALTER total TYPE bigint USING total * 2"
  sync_as pgcdc pgcdc
  assert_same_rows

  run_sql "$SRC" "CREATE ROLE monitor LOGIN IN ROLE pg_monitor"
  run_sql "$DST" "CREATE ROLE monitor LOGIN; GRANT USAGE ON SCHEMA pgcdc TO monitor; GRANT SELECT ON ALL TABLES IN SCHEMA pgcdc TO monitor"
  run -0 pgcdc-lag -d "$SRC user=monitor" --target "$DST user=monitor"
  assert_contains "$output" shop
  run -0 pgcdc-slot show shop -d "$SRC user=monitor"
  assert_contains "$output" orders
}

@test "managed services: a read-only source role and a target role without DDL replicate rows and sequences" {
  pg_dump --schema-only --no-owner --no-privileges -d "$SRC" | run_sql "$DST"
  print_block "Read-only source role" 1 | bash -e
  run_sql "$SRC" <setup.sql
  print_block "Target role without DDL" 1 sql | run_sql "$DST"
  sync_as reader writer
  assert_same_rows

  print_block "Target role without DDL" 2 sql | run_sql "$DST"
  run_sql "$SRC user=app" "INSERT INTO orders (total, parent) VALUES (7, 1)"
  sync_as reader writer --origin shop
  assert_same_rows
  pgcdc-snapshot -d "$SRC" -S shop --sequences | pgcdc-apply -d "$DST user=writer"
  assert_sql "$DST" "SELECT last_value FROM orders_id_seq" 2

  run_sql "$SRC user=app" "ALTER TABLE orders ADD note text" "UPDATE orders SET note = 'a'"
  run -3 sync_as reader writer
  run_sql "$DST" "ALTER TABLE orders ADD note text"
  sync_as reader writer
  assert_same_rows
}
