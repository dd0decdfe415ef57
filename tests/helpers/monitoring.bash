# shellcheck shell=bash
# What pgcdc-lag reports about the stages of the pipelines of $SRC.

run_lag() { pgcdc-lag -d "$SRC" --interval 0 "$@"; }
# check_stages CONDITION: succeeds if the array of stages meets the jq condition.
check_stages() { run_lag --json | jq -ce ".stages | debug | $1"; }

has_check_status() {
  local status=0
  run_lag --check "${@:2}" || status=$?
  ((status == $1))
}

create_orders() {
  run_sql "$SRC" "CREATE TABLE orders (id text PRIMARY KEY, amount int);
    INSERT INTO orders SELECT n, n FROM generate_series(1, $1) n; ANALYZE orders"
  pgcdc-slot create shop -d "$SRC" -t orders
}
