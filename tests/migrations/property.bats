#!/usr/bin/env bats
# Random schemas, changes, migrations, partition maintenance, batch sizes and kills must end with an
# equal target.
#
#   SEEDS="$(seq 100 199)" bats tests/migrations/property.bats
#   RESYNC_SEEDS="$(seq 100 199)" bats -f resync tests/migrations/property.bats
#
# A seed repeats the statements and the choices; only the timing differs. A failure prints them all.

load ../helpers/harness
load ../helpers/pgbench
load ../helpers/open_transaction

: "${SEEDS:=1 2 3}" "${ROUNDS:=5}" "${RESYNC_SEEDS:=1}"

choose_random() { chosen=${*:RANDOM % $# + 1:1}; }

# generate_statements on|off: runs the steps on stdin, with or without savepoints, and prints their
# statements. The server may refuse them.
generate_statements() {
  local seed=$RANDOM
  { echo "SELECT FROM setseed($seed / 32768.0);" && cat; } |
    psql -XqAt --echo-queries -v ON_ERROR_ROLLBACK="$1" -v VERBOSITY=terse -d "$SRC" 2>&1 |
    grep -v '^SELECT\|^$'
}

# write_steps DDL_ODDS: about 60 statements, alone and in transactions.
write_steps() {
  local i
  for _ in {1..20}; do
    ((RANDOM % 2)) || echo 'BEGIN;'
    for ((i = RANDOM % 5; i >= 0; i--)); do echo "SELECT gen.build_statement($1) \\gexec"; done
    ((RANDOM % 10)) || echo 'ROLLBACK;'
    echo 'COMMIT;'
  done
}

# A table that was altered and then dropped stops the sink, which names the -T that skips it.
DROPPED_TABLE_HINT='(?<=once with -T )public\.\w+(?= added)'

# catch_up PIPELINE: runs it to the end of the WAL, and follows that hint.
catch_up() {
  local table excluded=
  until once="--once$excluded" bash -o pipefail -c "$1" 2>stderr; do
    cat stderr
    table=$(grep -oP "$DROPPED_TABLE_HINT" stderr) && [[ "$excluded " != *" $table "* ]] || return
    excluded+=" -T $table"
    wait_for_released random
  done
  cat stderr
  [[ -z $excluded ]] || once=--once bash -o pipefail -c "$1"
}

run_round() {
  local pipeline fault savepoints
  choose_random "" "" --jobs=2 --snapshot=incremental --transactions --bigint=string
  pipeline="pgcdc-stream -d \"\$SRC\" -S random --snapshot $chosen \$once"
  choose_random 1 1kB 64kB 8MB
  pipeline+=" | pgcdc-apply -d \"\$DST\" --on-drop=$ON_DROP --batch-size=$chosen"
  choose_random on off && savepoints=$chosen
  choose_random 0 30 8 && write_steps "$chosen" >steps
  choose_random down down live pgcdc-stream pgcdc-apply && fault=$chosen
  echo "-- $fault, savepoints $savepoints: $pipeline"

  if [[ $fault != down ]]; then
    start_supervised pipe "$pipeline"
    wait_for_streaming random
  fi
  generate_statements "$savepoints" <steps
  if [[ $fault != down ]]; then
    bg_is_running pipe || grep -qP "$DROPPED_TABLE_HINT" <<<"$(bg_get_stderr pipe)" || fail "$(bg_get_stderr pipe)"
    [[ $fault == live ]] || bg_signal pipe KILL "$fault" || true
    bg_kill pipe
    bg_get_stderr pipe
    wait_for_released random
  fi
  catch_up "$pipeline"
  assert_same_rows
}

# Runs DML in a second session until stop_load. Its statements depend on the timing.
start_load() {
  echo 'SELECT gen.build_dml() FROM pg_sleep(0.01) \gexec' >load.sql
  bg_start load 'yes "$(<load.sql)" | psql -XqAt -d "$SRC application_name=load" 2>/dev/null'
}

stop_load() {
  bg_kill load
  wait_for_sql "$SRC" "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'load'" 0
}

# An open transaction delays the snapshots, so that even small tables are copied in chunks. It ends
# while the statements and a load are running.
run_resync_round() {
  local pipeline='pgcdc-stream -d "$SRC" -S random --snapshot $once | pgcdc-apply -d "$DST" --on-drop=$ON_DROP'
  local table=new_$RANDOM fault
  choose_random none none pgcdc-stream pgcdc-apply && fault=$chosen
  echo "-- resync, killing $fault"
  rm -f released
  start_supervised pipe "$pipeline"
  wait_for_streaming random
  start_open_transaction blocker released
  generate_statements off <<<"SELECT gen.build_create_table('$table') \\gexec"
  wait_until has_started_copy "$table"
  start_load
  generate_statements off <<<"SELECT gen.build_maintenance(unnest('{attach,reattach}'::text[])) \\gexec"
  write_steps 8 >steps
  generate_statements off <steps
  choose_random 0 30 && write_steps "$chosen" >steps
  touch released
  generate_statements off <steps
  bg_wait blocker
  [[ $fault == none ]] || bg_signal pipe KILL "$fault" || true
  stop_load
  [[ $fault != none ]] || DEADLINE=2 wait_for_same_rows 2>/dev/null || true
  bg_kill pipe
  bg_get_stderr pipe
  wait_for_released random
  catch_up "$pipeline"
  assert_same_rows
}

has_started_copy() { bg_get_stderr pipe | grep -F "copying table public.$1,"; }

# run_seed SEED ROUND_FUNCTION ROUND_COUNT
run_seed() {
  local i
  RANDOM=$1
  bg_remove pipe
  bg_remove load
  wait_until cluster_drop_slots src
  create_test_databases "${BATS_TEST_NUMBER}_seed_$1"
  run_sql "$SRC" <"$ROOT/tests/migrations/generator.sql"
  choose_random "" "FOR ALL TABLES"
  run_sql "$SRC" "CREATE PUBLICATION random $chosen"
  echo "-- publication: ${chosen:-by table}"
  choose_random keep follow follow
  export ON_DROP=$chosen
  [[ $ON_DROP == keep ]] || run_sql "$SRC" "CREATE VIEW gen.target_follows_drops AS SELECT"
  {
    for i in 0 1; do
      echo "SELECT gen.build_create_table('t$i') \\gexec"
      echo "SELECT gen.build_insert('t$i') FROM generate_series(1, 3) \\gexec"
    done
    echo "SELECT gen.build_create_range_table('t2') \\gexec"
    echo "SELECT gen.build_maintenance('attach') FROM generate_series(1, 4) \\gexec"
  } >steps
  generate_statements off <steps
  if ((RANDOM % 3 == 0)); then
    echo "-- the target's role is not a superuser"
    run_sql "$DST" "CREATE ROLE plain_${BATS_TEST_NUMBER}_$1 LOGIN; ALTER DATABASE $DST_DB OWNER TO plain_${BATS_TEST_NUMBER}_$1; ALTER SCHEMA public OWNER TO plain_${BATS_TEST_NUMBER}_$1"
    DST+=" user=plain_${BATS_TEST_NUMBER}_$1"
  fi
  if ((RANDOM % 2)); then
    echo "-- the target has the schema"
    run_sql "$SRC" "CREATE VIEW gen.target_has_schema AS SELECT"
    pg_dump --schema-only --no-owner --no-publications --exclude-schema=gen -d "$SRC" | run_sql "$DST" >/dev/null
  fi
  run_sql "$SRC" "SELECT FROM pg_create_logical_replication_slot('random', 'pgoutput')"
  pgcdc-stream -d "$SRC" -S random --snapshot --once | pgcdc-apply -d "$DST" --on-drop="$ON_DROP"
  for ((i = 0; i < $3; i++)); do "$2"; done
}

@test "property: any history ends with an equal target" { run_for_each "$SEEDS" run_seed run_round "$ROUNDS"; }

@test "property: any history during a resync ends with an equal target" {
  run_for_each "$RESYNC_SEEDS" run_seed run_resync_round 2
}
