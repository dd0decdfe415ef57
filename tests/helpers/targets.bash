# shellcheck shell=bash
# What the tests of SQLite, Redis and OpenSearch share. Each exports $TARGET for -d, and defines
# target_is_equal, which compares it with $SRC, and target_clear.

source "$ROOT/tests/helpers/cases.bash"
source "$ROOT/tests/helpers/stream.bash"
source "$ROOT/tests/helpers/pgbench.bash"

FOLLOW='pgcdc-stream -d "$SRC" -S shop --snapshot | pgcdc-apply -d "$TARGET"'
# Enough for every way in which a row gets written, and quick.
SOME_CASES="key-swap toast-with-key-change truncate ddl-add-column-default ddl-change-key
  ddl-rename-table ddl-swap-column-names"

# Options are for pgcdc-apply.
run_pgcdc_apply() { pgcdc-apply -d "$TARGET" "$@"; }
copy_tables() { run_pgcdc_stream --snapshot --once | run_pgcdc_apply "$@"; }
apply_backlog() { run_pgcdc_stream --once | run_pgcdc_apply "$@"; }

check_case() { target_is_equal; }

# $EXPECTED_REFUSALS has a line "CASE MESSAGE" for each case that the target must refuse.
get_expected_refusal() { sed -n "s/^ *$1 //p" <<<"$EXPECTED_REFUSALS"; }

# An expected refusal ends the case. Any other failure fails it.
sync_case() {
  local status=0
  pgcdc-stream -d "$SRC" -S cases --snapshot --once | run_pgcdc_apply 2>stderr || status=$?
  ((status)) || return 0
  [[ $status == 3 && $expected_refusal ]] || fail "status $status: $(<stderr)" || return
  assert_contains "$(<stderr)" "$expected_refusal" || return
  exit 0
}

run_target_case() {
  local expected_refusal
  expected_refusal=$(get_expected_refusal "$1")
  run_case_in_new_databases "$1" target_clear
  [[ -z $expected_refusal ]] || fail "expected a refusal: $expected_refusal"
}

run_target_cases() { run_for_each "$1" run_target_case; }

# What Redis and OpenSearch both refuse.
DOCUMENT_REFUSALS='
  builtin-types table public.every_keyless has no key
  ddl-change-key table public.gained has no key
  ddl-key-under-identity-full table public.tidied has no key
  ddl-new-tables table public.derived has no key
  ddl-partitioned-key-dropped table public.spread has no key
  ddl-silent-default table public.counted has no key
  deferrable-primary-key table public.queue has no key
  dropped-columns table public.hollow has no key
  generated-stored-columns table public.word has no key
  identity-full-no-equality table public.shape has no key
  identity-full-nulls table public.sample has no key
  identity-none-insert-only table public.journal has no key
  keyless-duplicates table public.tally has no key
  loose-equality table public.alike has no key
  odd-identifiers the names of tables a."b.c" and "a.b".c collide
  toast-identity-full table public.keyless has no key
  user-defined-types table public.pairs has no key'

# Of the tables that a slot can carry, which leaves out the unlogged ones.
snapshot_source() {
  local excluded
  mapfile -t excluded < <(run_sql "$SRC" "SELECT '-T' || oid::regclass FROM pg_class
    WHERE relkind = 'r' AND relpersistence = 'u'")
  pgcdc-snapshot -d "$SRC" "${excluded[@]}"
}

# For targets of documents. Prints each row of $SRC as [TABLE, ROW], sorted.
list_source_documents() {
  snapshot_source | jq -cS 'select(.op) | [.source.schema + "." + .source.table, .after]' | sort
}

list_source_tables() {
  run_sql "$SRC" "SELECT json_agg(schemaname || '.' || tablename) FROM pg_tables
    WHERE schemaname NOT IN ('pg_catalog', 'information_schema')"
}

# Load with each kind of change, and with unchanged columns in keys that move and swap.
start_write_load() {
  create_shop "ALTER TABLE t ADD n int; ALTER TABLE t ALTER v SET STORAGE EXTERNAL;
    INSERT INTO t SELECT g, repeat(md5(g::text), 80), 0 FROM generate_series(1, 200) g"
  cat >churn.sql <<'SQL'
\set a random(1, 300)
\set b random(1, 300)
BEGIN;
UPDATE t SET n = n + 1 WHERE id = :a;
UPDATE t SET id = -1 WHERE id = :a;
UPDATE t SET id = :a WHERE id = :b;
UPDATE t SET id = :b WHERE id = -1;
DELETE FROM t WHERE id = :a + 1 AND :b % 4 = 0;
INSERT INTO t VALUES (:b + 1, repeat(md5(random()::text), 80), 0) ON CONFLICT DO NOTHING;
END;
SQL
  bg_start load 'pgbench --no-vacuum --rate=200 --time=600 --random-seed=1 --file=churn.sql "$SRC"'
}

assert_converges_after_load() {
  bg_kill load
  wait_for_sql "$SRC" "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'" 0
  wait_for_released shop
  copy_tables
  target_is_equal
  wait_for_slot_names shop
}

# kill_at_random HELPER ROUNDS MILLISECONDS: kill -9 of either end under load, ever later in a run.
kill_at_random() {
  local round victim ms
  RANDOM=1
  start_write_load
  for ((round = 1; round <= $2; round++)); do
    victim=$1 ms=$((RANDOM % ($3 * round / $2)))
    if ((round % 3 == 0)); then victim=pgcdc-stream; fi
    bg_start pipe "$FOLLOW"
    wait_until bg_is_running pipe "$victim"
    sleep "$((ms / 1000)).$(printf %03d $((ms % 1000)))"
    bg_signal pipe KILL "$victim"
    bg_wait pipe
    [[ $statuses == "137 2" || $statuses == "2 137" ]] || fail "statuses $statuses: $stderr"
    wait_for_released shop
  done
  assert_converges_after_load
}

# A standby takes over from a frozen pipeline, which has unapplied input when it resumes.
check_standby_takeover() {
  create_shop "INSERT INTO t VALUES (1, 'a')"
  bg_start old "${FOLLOW/--snapshot/--snapshot --takeover-timeout 2s}"
  wait_until target_is_equal
  bg_signal old STOP
  run_sql "$SRC" "INSERT INTO t SELECT g, 'outdated' FROM generate_series(2, 100) g"
  wait_for_released shop
  bg_start new "$FOLLOW"
  run_sql "$SRC" "DELETE FROM t WHERE id > 50" "UPDATE t SET v = 'current'"
  wait_until target_is_equal
  bg_signal old CONT
  bg_wait old
  assert_eq "$statuses" "2 2"
  run_sql "$SRC" "INSERT INTO t VALUES (0, 'last')"
  wait_until target_is_equal
}

# A saved stream applied twice changes nothing, and a cut one applies no part of a transaction.
check_replay_and_cut() {
  create_shop "INSERT INTO t VALUES (1, 'a'), (2, 'b')"
  run_pgcdc_stream --snapshot --once -f saved
  run_sql "$SRC" "INSERT INTO t VALUES (3, 'c')" "UPDATE t SET v = 'x' WHERE id = 1"
  run_pgcdc_stream --once -f saved
  run_pgcdc_apply -f saved
  run_sql "$SRC" "DELETE FROM t WHERE id = 3; INSERT INTO t VALUES (4, 'd')"
  peek_changes >whole
  sed '/"id":4/q' whole >part
  run -2 run_pgcdc_apply -f part
  run_sql "$SRC" "DELETE FROM t WHERE id = 4; INSERT INTO t VALUES (3, 'c')"
  target_is_equal
  run_sql "$SRC" "DELETE FROM t WHERE id = 3"
  apply_backlog
  run_pgcdc_apply -f saved
  target_is_equal
}

# A snapshot beside the running pipeline repairs what COMMAND did to the target.
check_backfill() {
  start_write_load
  copy_tables
  bg_start pipe "$FOLLOW"
  wait_for_streaming shop
  "$@"
  pgcdc-snapshot -d "$SRC" -S shop -t t | run_pgcdc_apply
  bg_stop pipe
  assert_status 0
  assert_converges_after_load
}

# Changes from a time when a table had no key do not stop the pipeline.
check_temporarily_keyless_tables() {
  create_shop "INSERT INTO t VALUES (1, 'a')"
  copy_tables
  run_sql "$SRC" "CREATE TABLE staging (id int)" "INSERT INTO staging VALUES (1)" "TRUNCATE staging" \
    "DROP TABLE staging" "INSERT INTO t VALUES (2, 'b')"
  apply_backlog
  target_is_equal
  run_sql "$SRC" "ALTER TABLE t DROP CONSTRAINT t_pkey" "INSERT INTO t VALUES (3, 'c')" \
    "ALTER TABLE t ADD PRIMARY KEY (id)" "DELETE FROM t WHERE id = 1" \
    "CREATE TABLE loaded (id int)" "INSERT INTO loaded VALUES (1)" "ALTER TABLE loaded ADD PRIMARY KEY (id)"
  run -3 apply_backlog
  assert_contains "$output" public.t "no primary key" --snapshot
  wait_for_released shop
  copy_tables
  target_is_equal
}

# A table is its feed's until --replace gives it to another.
check_ownership() {
  create_shop "INSERT INTO t VALUES (1, 'a')"
  copy_tables
  pgcdc-snapshot -d "$SRC" >snapshot
  run -3 run_pgcdc_apply -f snapshot
  assert_contains "$output" "belongs to another feed" --replace
  run_pgcdc_apply -f snapshot --replace
  rows 2 2
  run -3 apply_backlog
}

run_target_lag() { pgcdc-lag -d "$SRC" -S shop --interval 0 --timeout 60s --target "$TARGET" "$@"; }
get_target_lsn() { run_target_lag --json | jq -r 'select(.target_up).slots[0].target_lsn'; }

assert_target_lsn_is_confirmed() {
  assert_eq "$(get_target_lsn)" "$(run_sql "$SRC" "SELECT confirmed_flush_lsn FROM pg_replication_slots")"
}

# check_lag COMMAND...: pgcdc-lag reads the position beside a running pipeline, and changes nothing
# in what COMMAND prints of the target.
check_lag() {
  local target_state
  create_shop "INSERT INTO t VALUES (1, 'a')"
  target_state=$("$@")
  assert_eq "$(get_target_lsn)" null
  assert_eq "$("$@")" "$target_state"
  bg_start pipe "$FOLLOW --name 'a/b+c'"
  wait_for_streaming shop
  wait_until assert_target_lsn_is_confirmed
  rows 2 3
  wait_until slot_has_passed "$(get_wal_position)"
  bg_stop pipe
  assert_status 0
  wait_for_released shop
  apply_backlog --name a/b+c
  target_state=$("$@")
  rows 4 5
  assert_target_lsn_is_confirmed
  run -0 run_target_lag --prometheus
  assert_contains "$output" "pgcdc_target_lag_bytes{" "target=\"$TARGET\""
  assert_eq "$("$@")" "$target_state"
}
