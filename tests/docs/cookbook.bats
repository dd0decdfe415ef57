#!/usr/bin/env bats
# The recipes of share/doc/cookbook.md, and those for Redis of search-and-cache.md, as they stand there.

load ../helpers/harness
load ../helpers/redis
load ../helpers/cookbook
CLUSTERS=src

# prepare_recipe TITLE [SLOT]: writes recipe.sh, and makes the table, with one row.
prepare_recipe() {
  print_recipe "$1" >recipe.sh
  run_sql "$SRC" "CREATE TABLE orders (id int PRIMARY KEY, total int, email text); INSERT INTO orders VALUES (1, 50, 'a@b')"
  if (($# > 1)); then pgcdc-slot create "$2" -d "$SRC" -t orders; fi
}

run_recipe() { bash -o pipefail recipe.sh; }
start_recipe() { bg_start pipe 'bash -o pipefail recipe.sh'; }
insert_order() { run_sql "$SRC" "INSERT INTO orders VALUES ($1, $2, 'c@d')"; }
assert_sqlite_orders() { assert_eq "$(sqlite3 "$1" 'SELECT * FROM orders' | xargs)" "$2"; }

# wait_for_ack SLOT POSITION
wait_for_ack() {
  wait_for_sql "$SRC" "SELECT count(*) FROM pg_replication_slots
    WHERE slot_name = '$1' AND confirmed_flush_lsn - '0/0' >= $2" 1
}

@test "cookbook: every recipe is tested" {
  local title
  while read -r title; do
    grep -qF "\"$title\"" "$BATS_TEST_FILENAME" || fail "untested: $title"
  done < <(sed -n 's/^## //p' "$ROOT/share/doc/cookbook.md")
}

@test "cookbook: watch" {
  prepare_recipe "Watch a table"
  start_recipe
  wait_for_sql "$SRC" "SELECT count(*) FROM pg_stat_replication WHERE state = 'streaming'" 1
  insert_order 2 1234
  wait_for_stdout pipe 1234
}

@test "cookbook: webhook" {
  prepare_recipe "A webhook" hooks
  cat >hook.py <<'END'
import http.server
answers = [302, 503, 200, 422, 200]
class Hook(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        print(answers[0], self.rfile.read(int(self.headers["Content-Length"])).decode(), flush=True)
        self.send_response(answers.pop(0))
        self.send_header("Location", "/")
        self.end_headers()
server = http.server.HTTPServer(("127.0.0.1", 0), Hook)
print(f"http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
END
  bg_start hook 'python3 hook.py'
  wait_for_stdout hook http
  URL=$(bg_get_stdout hook)
  export URL no_proxy='*'
  insert_order 2 7
  start_recipe
  wait_for_stdout hook '200 {"op":"c"'
  insert_order 3 8
  wait_for_stderr pipe "dead letter"
  assert_eq "$(jq .key.id dead.ndjson)" 3
  sed -n '/^## A webhook$/,/^## /s/^    \(mv\|pgcdc-snapshot\) /\1 /p' "$ROOT/share/doc/cookbook.md" | bash -e
  wait_for_stdout hook '200 {"op":"r"'
}

@test "cookbook: Python" {
  prepare_recipe "A sink in ten lines of Python" files
  print_recipe "A sink in ten lines of Python" python >sink.py
  (($(wc -l <sink.py) <= 10))
  start_recipe
  wait_until grep -q a@b orders/1.json
  run_sql "$SRC" "TRUNCATE orders; INSERT INTO orders VALUES (2), (3); UPDATE orders SET id = 4 WHERE id = 2"
  wait_until eval '[[ $(echo orders/*) == "orders/3.json orders/4.json" ]]'
}

@test "cookbook: archive" {
  prepare_recipe "An archive" audit
  insert_order 2 7
  run_recipe
  insert_order 3 8
  run_recipe
  assert_eq "$(zcat archive/*.gz | extract_from_changes .key.id)" "2 3"
}

@test "cookbook: SQLite" {
  prepare_recipe "A copy in SQLite, without a column"
  run_recipe
  insert_order 2 7
  run_recipe
  assert_sqlite_orders orders.db "1|50 2|7"
}

@test "cookbook: jq" {
  prepare_recipe "A filter with jq" big
  insert_order 2 200
  run_recipe
  run_sql "$SRC" "INSERT INTO orders VALUES (3, 300), (4, 4); DELETE FROM orders WHERE id = 2"
  run_recipe
  assert_sqlite_orders big.db "3|300|"
  run_sql "$SRC" "UPDATE orders SET total = CASE id WHEN 3 THEN 3 ELSE 400 END WHERE id > 1"
  run_recipe
  assert_sqlite_orders big.db "4|400|"
}

@test "cookbook: tee" {
  prepare_recipe "Fan-out with tee" shop
  start_recipe
  wait_until assert_sqlite_orders shop.db "1|50|a@b"
  insert_order 2 7
  wait_for_ack shop "$(get_wal_position)"
  assert_sqlite_orders shop.db "1|50|a@b 2|7|c@d"
  target_is_equal
}

@test "cookbook: ssh" {
  prepare_recipe "Across ssh" remote
  # It runs the command here, which the pipe cannot tell.
  ssh() { "${@:2}"; }
  export -f ssh
  start_recipe
  wait_until assert_sqlite_orders shop.db "1|50|a@b"
  insert_order 2 7
  wait_for_ack remote "$(get_wal_position)"
  assert_sqlite_orders shop.db "1|50|a@b 2|7|c@d"
}

@test "search and cache: invalidation, then every row with only the listed ACL" {
  local commands
  run_sql "$SRC" "CREATE TABLE orders (id int PRIMARY KEY, total int, email text)"
  run_redis_cli mset cache:orders:1 old cache:orders:7 old
  bg_start pipe "set -e; $(print_guide_block search-and-cache "Cache invalidation" 1)"
  wait_for_sql "$SRC" "SELECT count(*) FROM pg_replication_slots WHERE slot_name = 'cache' AND confirmed_flush_lsn IS NOT NULL" 1
  insert_order 7 1234
  wait_until eval '[[ $(list_redis_keys) == cache:orders:1 ]]'
  bg_kill pipe

  target_clear
  read -ra commands < <(print_guide_block managed-services "Other targets" 1 text)
  assert_eq "$(run_redis_cli acl setuser cdc on '>secret' '~pgcdc:*' '~public.orders:*' "${commands[@]}")" OK
  REDIS=cdc@$REDIS REDISCLI_AUTH=secret bg_start rows "set -e; $(print_guide_block search-and-cache "Every row in Redis" 1)"
  wait_until target_is_equal
  assert_contains "$(print_guide_block search-and-cache "Every row in Redis" 2 | bash)" '"total":1234'
}
