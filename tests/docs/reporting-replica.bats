#!/usr/bin/env bats
# The commands of share/doc/reporting-replica.md, as they stand there.

load ../helpers/harness

@test "reporting replica: the guide's commands copy, follow a migration, and find no difference" {
  # Writes the guide's blocks to step-1.sh and so on.
  awk '/^```$/ { file = "" } file { print >file } /^```sh$/ { file = "step-" ++count ".sh" }' \
    "$ROOT/share/doc/reporting-replica.md"
  assert_eq "$(echo step-*)" "step-1.sh step-2.sh step-3.sh step-4.sh step-5.sh"
  run_sql "$SRC" "CREATE TABLE orders (id serial PRIMARY KEY, total int CHECK (total > 0)); INSERT INTO orders (total) VALUES (5)"
  bash -eo pipefail step-1.sh
  wait_for_released reports
  bg_start pipe 'bash -eo pipefail step-2.sh'
  bash -eo pipefail step-3.sh
  run_sql "$SRC" "ALTER TABLE orders ALTER total TYPE bigint, ADD code text UNIQUE" "INSERT INTO orders (total, code) VALUES (7, 'a')"
  wait_for_same_rows
  bash -eo pipefail step-4.sh
  bash -eo pipefail step-5.sh
  assert_sql "$DST" "TABLE report_revenue" 12
  assert_sql "$DST" "SELECT string_agg(indexname, ' ' ORDER BY indexname) FROM pg_indexes WHERE tablename = 'orders'" \
    "orders_code_key orders_pkey report_orders_total"
}
