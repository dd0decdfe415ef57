#!/usr/bin/env bats
# What keeps protected values from passing around pgcdc-filter: the rules that a sink records, the
# detection of copied tables, and snapshots behind a filter that drops deletes.

load ../helpers/harness

setup() {
  harness_setup
  require_program pgcdc-filter
  echo 0123456789abcdef0123456789abcdef >key
  TARGET=$DST
  run_sql "$SRC" "CREATE TABLE users (id int PRIMARY KEY, email text);
    CREATE TABLE sessions (id int PRIMARY KEY, token text);
    INSERT INTO users VALUES (1, 'secret1'); INSERT INTO sessions VALUES (1, 'secret2')" \
    "CREATE PUBLICATION s FOR ALL TABLES" \
    "SELECT FROM pg_create_logical_replication_slot('s', 'pgoutput')"
}

run_stream() { wait_for_released s && pgcdc-stream -d "$SRC" -S s --snapshot --once; }
run_filter() { pgcdc-filter --key-file key "$@" | tee -a filtered; }
run_apply() { pgcdc-apply -d "$TARGET" "$@"; }
run_pipeline() { run_stream | run_filter "$@" | run_apply; }
run_unfiltered() { run_stream | run_apply "$@"; }
run_backfill() { pgcdc-snapshot -d "$SRC" "$@" | run_apply; }

assert_no_secret() {
  run -0 cat "$@"
  assert_lacks "$output" secret
}

@test "filter guard: a sink refuses a stream or backfill without the filter, also after --reset" {
  for TARGET in "$DST" sqlite:copy.db; do
    run_pipeline --mask users.email -T sessions
    run -3 run_unfiltered
    assert_contains "$output" "lacks these rules: --mask users.email --exclude-table sessions" --reset-filter
    run -3 run_unfiltered --reset
    run -3 run_backfill -S s -t users
    run_pipeline --mask users.email -T sessions
  done
  pg_dump -d "$DST" >dump
  assert_no_secret dump
  assert_eq "$(sqlite3 copy.db 'SELECT email FROM users')" '***'
}

@test "filter guard: pgcdc-ack with --state refuses input without the filter" {
  run_ack() { pgcdc-ack --state state -- tee -a delivered >/dev/null; }
  run_stream | run_filter --drop users.email -t users | run_ack
  run_sql "$SRC" "INSERT INTO users VALUES (2, 'secret3')"
  run -3 eval 'run_stream | run_ack'
  assert_no_secret delivered
}

@test "filter guard: weaker rules are refused, and equal or stricter ones are recorded" {
  run_pipeline --mask public.users.email -t users --exclude-op m
  for rules in "--hash users.email -t users --exclude-op m" "--mask users.email --exclude-op m" \
    "--mask users.email -t users -t sessions --exclude-op m" "--mask users.email -t users"; do
    read -ra arguments <<<"$rules"
    run -3 run_pipeline "${arguments[@]}"
    assert_contains "$output" "lacks these rules"
  done
  run_stream | run_filter --op r,c,u,d,t -t '"users"' | run_filter --drop 'USERS.e*' | run_apply
  run -3 run_pipeline --mask public.users.email -t users --exclude-op m
  run_unfiltered --reset-filter
  run_unfiltered
  assert_same_rows
}

@test "filter guard: a backfill with extra rules does not lock out the stream" {
  run_pipeline --mask users.email
  pgcdc-snapshot -d "$SRC" -S s | run_filter --mask users.email -t users | run_apply
  run_pipeline --mask users.email
}

@test "filter guard: snapshots without a slot need the rules of their own tables only" {
  pgcdc-snapshot -d "$SRC" -t users | run_filter --drop users.email | run_apply
  run_backfill -t sessions
  run -3 run_backfill -t users
  run_sql "$SRC" "ALTER TABLE users RENAME TO people"
  run -3 run_backfill -t people
  assert_sql "$DST" "TABLE users" 1
}

@test "filter guard: a masked column stays masked when the state has no rules, as from 1.0.0" {
  run_stream | run_filter --mask users.email | jq -c --unbuffered 'del(.filters)' | run_apply
  run_sql "$SRC" "UPDATE users SET email = 'secret3'"
  run -3 run_unfiltered
  assert_contains "$output" 'column "email" of table public.users is masked on the target'
  run -3 run_backfill -S s -t users
  assert_sql "$DST" "SELECT email FROM users" '***'
}

@test "filter guard: a new table with a protected column name stops the filter" {
  local rules=(--mask users.email --mask events.body -T sessions) index=0
  run_sql "$SRC" "CREATE TABLE events (id int PRIMARY KEY, body text) PARTITION BY LIST (id)"
  run_pipeline "${rules[@]}"
  for migration in \
    "CREATE TABLE new0 PARTITION OF events DEFAULT; INSERT INTO events VALUES (1, 'secret');
      ALTER TABLE events DETACH PARTITION new0" \
    "CREATE TABLE new1 () INHERITS (users); INSERT INTO new1 VALUES (2, 'secret')" \
    "CREATE TABLE new2 AS TABLE users" "CREATE TABLE new3 AS TABLE sessions"; do
    run_sql "$SRC" "$migration"
    run -3 run_pipeline "${rules[@]}"
    assert_contains "$output" "table public.new$index is new to the filter"
    rules+=(--mask "new$((index++)).*")
  done
  run_pipeline "${rules[@]}"
  assert_no_secret filtered
}

@test "filter guard: a column of the same name passes in an older table, or with --pass" {
  run_sql "$SRC" "CREATE TABLE offices (id int PRIMARY KEY, email text)"
  run -0 run_pipeline --mask users.email
  assert_contains "$output" 'column "email" of table public.offices passes unchanged'
  run_sql "$SRC" "CREATE TABLE shops (LIKE offices INCLUDING ALL); INSERT INTO shops VALUES (1, 'public')"
  run -3 run_pipeline --mask users.email
  run_pipeline --mask users.email --pass shops.email
  assert_same_rows offices shops
}

@test "filter guard: an inheritance child stops the filter in its first run" {
  run_sql "$SRC" "CREATE TABLE admins () INHERITS (users); INSERT INTO admins VALUES (2, 'secret3')"
  run -3 run_pipeline --mask users.email -T sessions
  assert_no_secret filtered
}

@test "filter guard: a generated column beside a protected one needs a rule or --pass" {
  require_version 18 "publishing generated columns"
  run_sql "$SRC" "ALTER PUBLICATION s SET (publish_generated_columns = stored)" \
    "ALTER TABLE users ADD login text GENERATED ALWAYS AS (lower(email)) STORED"
  run -3 run_pipeline --mask users.email -T sessions
  assert_contains "$output" 'generated column "login"'
  run_pipeline --mask users.email --drop users.login -T sessions
  assert_no_secret filtered
}

@test "filter guard: the last changes of a dropped table or partition reach the target" {
  run_sql "$SRC" "CREATE TABLE events (id int PRIMARY KEY) PARTITION BY LIST (id);
    CREATE TABLE first_events PARTITION OF events DEFAULT"
  run_pipeline -t events -t 'scratch*|users' -T sessions
  run_sql "$SRC" "INSERT INTO events VALUES (1); CREATE TABLE scratch AS SELECT 2 AS n" \
    "DROP TABLE first_events, scratch"
  run_pipeline -t events -t 'scratch*|users' -T sessions
  assert_sql "$DST" "SELECT id, n FROM events, scratch" "1|2"
}

@test "filter guard: the filter keeps what it knows across pg_upgrade" {
  pgcdc-snapshot -d "$SRC" | run_filter --mask users.email >/dev/null
  run_sql "$SRC" "CREATE TABLE shadow AS TABLE users"
  pgcdc-snapshot -d "$SRC" >events
  for upgrade in '{system_id}' null; do
    jq -c "if .ctl == \"start\" then .upgrade = $upgrade | .system_id = \"1\" else . end" events >upgraded
    run -3 run_filter --mask users.email <upgraded
    assert_contains "$output" "table public.shadow is new to the filter"
  done
}

@test "filter guard: the filter stops when it cannot store its state" {
  pgcdc-snapshot -d "$SRC" >events
  touch not_a_directory
  run -1 env XDG_STATE_HOME="$PWD/not_a_directory" pgcdc-filter --mask users.email <events
  assert_contains "$output" --state
  run -1 env -u XDG_STATE_HOME -u HOME pgcdc-filter --mask users.email <events
  assert_lacks "$output" secret
}

@test "filter guard: a resync or backfill behind a filter that drops deletes removes no row" {
  local rules=(--exclude-op "delete,truncate")
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1), (2, 2)"
  run_pipeline "${rules[@]}"
  run_sql "$SRC" "DELETE FROM t WHERE id = 1" "INSERT INTO t VALUES (3, 3)" "DELETE FROM t WHERE id = 3" \
    "ALTER TABLE t ALTER v TYPE bigint USING v * 10" "INSERT INTO t VALUES (4, 4e9)" \
    "DELETE FROM t WHERE id = 4"
  run_pipeline "${rules[@]}"
  pgcdc-snapshot -d "$SRC" -S s -t t | run_filter "${rules[@]}" | run_apply
  assert_sql "$DST" "SELECT string_agg(id || '=' || v, ' ' ORDER BY id) FROM t" "1=1 2=20 3=3 4=4000000000"
  rm filtered
  run_pipeline "${rules[@]}"
  assert_no_output "jq 'select(.op)' filtered"
}

@test "filter guard: such a filter copies a table without a key once, and refuses to replace it" {
  run_sql "$SRC" "CREATE TABLE log (v int); ALTER TABLE log REPLICA IDENTITY FULL; INSERT INTO log VALUES (1), (1)"
  run_pipeline --exclude-op d
  run_sql "$SRC" "DELETE FROM log" "ALTER TABLE log ALTER v TYPE bigint"
  run -3 run_pipeline --exclude-op d
  assert_contains "$output" "cannot merge into table public.log"
  assert_sql "$DST" "SELECT count(*) FROM log" 2
}
