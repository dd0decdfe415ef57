#!/usr/bin/env bats
# pgcdc-verify and tables that the publication does not list.

load ../helpers/harness

run_verify() { pgcdc-verify -d "$SRC" -S shop --target "$DST" "$@"; }
sync_target() { pgcdc-stream -d "$SRC" -S shop --once --snapshot | pgcdc-apply -d "$DST" "$@"; }
get_problems() { jq -r '.tables[] | select(.result == "unpublished") | "\(.table): \(.problem)"' <<<"$output"; }

@test "verify: names a table that was recreated outside the publication, until it is added" {
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE orders (LIKE t INCLUDING ALL);
    INSERT INTO orders VALUES (1)"
  pgcdc-slot create shop -d "$SRC" -t t -t orders
  sync_target --map public.orders=sales
  run_sql "$SRC" "DROP TABLE orders; CREATE TABLE orders (id int PRIMARY KEY); INSERT INTO orders VALUES (2)"
  run -3 run_verify --map public.orders=sales
  assert_contains "$output" "public.orders" "it was recreated" "pgcdc-slot add"
  sync_target --map public.orders=sales
  for option in --repair --table=orders; do
    run -3 --separate-stderr run_verify --map public.orders=sales --json "$option"
    assert_contains "$(get_problems)" "orders: not published: it was recreated"
    assert_eq "$(jq .equal <<<"$output")" false
  done
  run_verify --map public.orders=sales -T orders
  pgcdc-slot add shop -d "$SRC" -t orders
  sync_target --map public.orders=sales
  run_verify --map public.orders=sales
}

@test "verify: a table that was removed, or dropped on either side, is no failure" {
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE removed (LIKE t INCLUDING ALL);
    CREATE TABLE dropped (LIKE t INCLUDING ALL); CREATE TABLE recreated (LIKE t INCLUDING ALL)"
  pgcdc-slot create shop -d "$SRC" -t t -t removed -t dropped -t recreated
  sync_target
  pgcdc-slot remove shop -d "$SRC" -t removed
  run_sql "$SRC" "DROP TABLE dropped, recreated; CREATE TABLE recreated (id int)"
  run_sql "$DST" "DROP TABLE recreated"
  run -0 --separate-stderr run_verify --json
  assert_eq "$(jq -c '[.tables[].table]' <<<"$output")" '["t"]'
}

@test "verify: names each selected table that is not published, with the reason" {
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY)"
  pgcdc-slot create shop -d "$SRC" --all-tables
  sync_target
  run_sql "$SRC" "CREATE TABLE added (id int PRIMARY KEY); CREATE TABLE keyless (id int);
    CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY)"
  run -3 --separate-stderr run_verify --json
  assert_contains "$(get_problems)" "added: not published: it has not been added" \
    "keyless: not published: it has no usable replica identity" "scratch: not published: it is unlogged"
  pgcdc-slot add shop -d "$SRC" -t added
  sync_target
  run -3 --separate-stderr run_verify --json
  assert_eq "$(get_problems | cut -d: -f1 | xargs)" "keyless scratch"
  run_verify -T keyless -T scratch
  pgcdc-slot remove shop -d "$SRC" -t keyless -t scratch
  run_verify
}
