#!/usr/bin/env bats
# The commands of share/doc/backfills.md, against one running pipeline.

load ../helpers/harness
load ../helpers/cookbook

# repair_with TITLE [LANGUAGE]: corrupts the target, then runs the first block of that section.
repair_with() {
  run_sql "$DST" "UPDATE orders SET total = 0"
  print_guide_block backfills "$1" 1 "${2:-sh}" | sed 's/THE REST OF THE PIPELINE/pgcdc-apply -d "$DST"/' >commands.sh
  bash -eo pipefail commands.sh
  assert_same_rows
}

@test "backfills guide: a resync, a backfill of some rows and an incremental snapshot each repair the target" {
  run_sql "$SRC" "CREATE TABLE orders (id int PRIMARY KEY, total int, placed date); INSERT INTO orders VALUES (1, 5, '2026-12-24')"
  pgcdc-slot create shop -d "$SRC" -t orders
  bg_start pipe 'pgcdc-stream -d "$SRC" -S shop --snapshot | pgcdc-apply -d "$DST"'
  wait_for_same_rows
  repair_with "Resync one table" text
  repair_with "Backfill some rows" text
  repair_with "Incremental snapshot"
}
