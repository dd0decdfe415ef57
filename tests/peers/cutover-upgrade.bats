#!/usr/bin/env bats
# The commands of share/doc/upgrade.md, from PostgreSQL 14 to 18 and back, under load.

load ../helpers/harness
load ../helpers/cookbook
CLUSTERS=

# create_server NAME MAJOR: prints the superuser's conninfo for its empty database.
create_server() {
  local conninfo
  PG_BINDIR=$("$ROOT/tests/support/fetch-postgres" "$2") cluster_start "$1" >&2
  run_sql "$(cluster_get_conninfo "$1")" "CREATE ROLE app LOGIN; CREATE ROLE clerk LOGIN" "CREATE DATABASE shop OWNER app"
  conninfo=$(cluster_get_conninfo "$1" shop)
  print_guide_block upgrade "Create the role" 1 sql | run_sql "$conninfo"
  echo "$conninfo"
}

# start_load NAME CONNINFO: pgbench as the tables' owner and as another role, until the server refuses
# writes. Each transaction appends its ticket to the file acknowledged after its commit.
start_load() {
  local role
  for role in app clerk; do
    bg_start "$1-$role" "pgbench --no-vacuum --protocol=prepared --client=2 --rate=40 --time=600 --file=transfer.sql '$2 user=$role'"
  done
}

# wait_for_refused_load NAME
wait_for_refused_load() {
  local role
  for role in app clerk; do
    bg_wait "$1-$role"
    assert_status 2
    assert_contains "$stderr" "pgcdc-cutover has blocked writes"
  done
}

has_acknowledged() { (($(wc -l <acknowledged) >= $1)); }
wait_for_transactions() { wait_until has_acknowledged $(($(wc -l <acknowledged) + 50)); }

# run_guide_cutover TITLE: repeats it after status 2, since a loaded machine may exceed --max-pause.
run_guide_cutover() {
  bg_start cutover "while $(print_guide_block upgrade "$1" 1); status=\$?; ((status == 2)); do :; done; (exit \$status)"
  DEADLINE=180 bg_wait cutover
  assert_status 0
  echo "$stderr"
}

@test "upgrade guide: 14 to 18 and back under pgbench keeps every acknowledged transaction once" {
  SRC=$(create_server pg14 14)
  DST=$(create_server pg18 18)
  export OLD="$SRC user=pgcdc" NEW="$DST user=pgcdc"
  pgbench --initialize --init-steps=dtp --quiet "$SRC user=app"
  run_sql "$SRC user=app" "INSERT INTO pgbench_accounts SELECT generate_series(1, 1000), 1, 0;
    ALTER TABLE pgbench_history REPLICA IDENTITY FULL, ADD ticket bigserial, ADD FOREIGN KEY (aid) REFERENCES pgbench_accounts;
    GRANT SELECT, INSERT, UPDATE ON ALL TABLES IN SCHEMA public TO clerk; GRANT USAGE ON pgbench_history_ticket_seq TO clerk"
  cat >transfer.sql <<'END'
\set aid random(1, 1000)
BEGIN;
UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid = :aid;
INSERT INTO pgbench_history (aid, delta) VALUES (:aid, 1) RETURNING ticket \gset
COMMIT;
\shell echo :ticket >>acknowledged
END
  : >acknowledged

  start_load old "$SRC"
  bg_start forward "set -e; $(print_guide_block upgrade Replicate 1)"
  wait_for_sql "$DST" "SELECT count(*) > 50 FROM pgbench_history" t
  run_guide_cutover "Cut over"
  wait_for_refused_load old
  bg_wait forward

  start_load new "$DST"
  wait_for_transactions
  # A copy by the reverse pipeline would change these positions.
  snapshots=$(run_sql "$SRC" "SELECT state->'snapshot' FROM pgcdc.holdings ORDER BY id")
  bg_start reverse "$(print_guide_block upgrade "Keep the old server current" 1)"
  wait_for_transactions
  run_guide_cutover "Roll back"
  wait_for_refused_load new
  assert_sql "$SRC" "SELECT state->'snapshot' FROM pgcdc.holdings ORDER BY id" "$snapshots"
  assert_same_rows
  bash -c "$(print_guide_block upgrade Finish 1)"

  pgbench --no-vacuum --transactions=10 --file=transfer.sql "$SRC user=clerk"
  diff <(sort -n acknowledged) <(run_sql "$SRC" "SELECT ticket FROM pgbench_history ORDER BY 1")
  assert_sql "$SRC" "SELECT sum(abalance), (SELECT count(DISTINCT ticket) FROM pgbench_history) FROM pgbench_accounts" \
    "$(wc -l <acknowledged)|$(wc -l <acknowledged)"
}
