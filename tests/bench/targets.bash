# shellcheck shell=bash
# SQLite and Redis beside their own bulk loaders, each side reading a file in its own format; and
# SQLite beside the PostgreSQL target.

# save_inserts: the backlog "insert" as the file events, and its rows as JSON in the file rows. The
# peers load one table, so the events omit "finish", for which Redis would scan all its keys.
save_inserts() {
  create_backlog insert
  pgcdc-stream -d "$SRC" -S bench -T finish --once -f events 2>stream.err
  sed -n 's/.*"table":"orders".*"after":\(.*\)}$/\1/p' events >rows
  ROWS=$((CHANGES - 1))
}

# run_with_service NAME COMMAND...: runs it with the server at $SERVER.
run_with_service() {
  SERVER=$("$ROOT/tests/service" "$1" start "$WORK/$1")
  # shellcheck disable=SC2064
  trap "'$ROOT/tests/service' $1 stop '$WORK/$1'" EXIT
  "${@:2}"
}

# apply_to_sqlite 'SHELL COMMAND'
apply_to_sqlite() {
  rm -f bench.db*
  rewind_slot
  run_timed "$1"
  assert_eq "$(sqlite3 -readonly bench.db "SELECT count(*), sum(customer), sum(length(note)) FROM orders")" \
    "$(run_sql "$SRC" "SELECT count(*), sum(customer), sum(length(note)) FROM orders")"
}

query_redis() { redis-cli -h "${SERVER%:*}" -p "${SERVER#*:}" "$@"; }

# apply_to_redis 'SHELL COMMAND'
apply_to_redis() {
  query_redis flushall >/dev/null
  run_timed "$1"
  assert_eq "$(query_redis eval "return #redis.call('keys', 'public.orders:*')" 0)" "$ROWS"
  assert_eq "$(query_redis get "public.orders:$ROWS")" "$(tail -n 1 rows)"
}

compare_sqlite() {
  local ours
  run_trials apply_to_sqlite 'pgcdc-apply -d sqlite:bench.db -f events'
  ours=$seconds
  { echo "PRAGMA journal_mode = WAL;" && sqlite3 bench.db '.schema orders' && echo '.import --csv rows.csv orders'; } >import.sql
  run_sql "$SRC" "COPY orders TO STDOUT (FORMAT csv)" >rows.csv
  run_trials apply_to_sqlite 'sqlite3 bench.db <import.sql >/dev/null'
  print_comparison "SQLite, from a file" "$ours" "sqlite3 .import" "$seconds"

  run_trials apply_to_sqlite 'pgcdc-stream -d "$SRC" -S bench --once | pgcdc-apply -d sqlite:bench.db'
  ours=$seconds
  recreate_target
  recreate_database dst seed bench
  run_trials measure_pgcdc
  print_comparison "SQLite, from the slot" "$ours" "into PostgreSQL" "$seconds" 1
}

compare_redis() {
  local ours
  # Its rewrites of the append-only file would fall into one contender's run.
  query_redis config set auto-aof-rewrite-percentage 0 >/dev/null
  run_trials apply_to_redis 'pgcdc-apply -d "redis://$SERVER" -f events'
  ours=$seconds
  LC_ALL=C awk '{ key = "public.orders:" NR
    printf "*3\r\n$3\r\nSET\r\n$%d\r\n%s\r\n$%d\r\n%s\r\n", length(key), key, length($0), $0 }' rows >commands
  run_trials apply_to_redis 'query_redis --pipe <commands >/dev/null'
  print_comparison "Redis, from a file" "$ours" "redis-cli --pipe" "$seconds" 1
}

bench_targets() {
  "$ROOT/tests/support/need" test
  print_heading "SQLite and Redis, insert"
  save_inserts
  compare_sqlite
  run_with_service redis compare_redis
}
