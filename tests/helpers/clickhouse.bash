# shellcheck shell=bash
# The database "shop" of the ClickHouse engine at $CLICKHOUSE.

source "$ROOT/tests/helpers/targets.bash"
source "$ROOT/tests/helpers/services.bash"
source "$ROOT/tests/helpers/source-rows.bash"

EXPECTED_REFUSALS='
  dropped-columns table public.hollow has no columns
  odd-identifiers collides with'

# The file stops it with `service_stop chdb`.
clickhouse_start() {
  CLICKHOUSE=$(service_start chdb) || return
  export CLICKHOUSE TARGET=clickhouse+http://$CLICKHOUSE/shop no_proxy=127.0.0.1
}

# run_clickhouse SQL [DATABASE]
run_clickhouse() { curl --silent --fail-with-body --data-binary "$1" "http://$CLICKHOUSE/?database=${2:-shop}"; }
assert_clickhouse() { assert_eq "$(run_clickhouse "$1" | tr '\t' '|' | paste -sd ' ')" "$2"; }

target_clear() {
  run_clickhouse "DROP DATABASE IF EXISTS shop SYNC" default && run_clickhouse "CREATE DATABASE shop" default
}

target_is_equal() {
  dump_source_tables | "$ROOT/tests/support/compare-clickhouse" "http://$CLICKHOUSE/?database=shop"
}
