#!/usr/bin/env bats
# Transactions that the server sends before their commit: streamed ones, and prepared ones.

load ../helpers/harness
load ../helpers/stream
CLUSTERS=src
SETTINGS=(logical_decoding_work_mem=64kB max_prepared_transactions=10)

# print_insert FROM TO: a statement that exceeds logical_decoding_work_mem from about 400 rows on.
print_insert() { echo "INSERT INTO t SELECT n, 'v' FROM generate_series($1, $2) n;"; }

print_message() { echo "SELECT FROM pg_logical_emit_message(true, 'app', '$1');"; }

# Creates the two-phase slot "shop", and the ordinary slot "reference" at the same position.
create_two_phase_shop() {
  require_version 15 "two-phase decoding with pgoutput"
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY, v text)" "CREATE PUBLICATION shop FOR ALL TABLES" \
    "SELECT FROM pg_create_logical_replication_slot('shop', 'pgoutput', false, true)" \
    "SELECT FROM pg_create_logical_replication_slot('reference', 'pgoutput')"
}

create_shop_and_reference() {
  create_shop "$@"
  run_sql "$SRC" "SELECT FROM pg_copy_logical_replication_slot('shop', 'reference')"
}

# assert_reference_changes FILE [OPTION...]: the file has the changes that the slot "reference"
# yields when the server sends each transaction at its commit.
assert_reference_changes() {
  PGOPTIONS='-c logical_decoding_work_mem=1GB' pgcdc-stream -d "$SRC" -S reference --publication=shop \
    --once --ack=none --no-catch-up --messages "${@:2}" >expected
  cmp <(grep '^{"op"' expected) <(grep '^{"op"' "$1")
}

count_changes() { grep -c '^{"op"' "$1"; }

get_slot_statistic() { echo "SELECT $1 FROM pg_stat_replication_slots WHERE slot_name = 'shop'"; }

teardown() {
  run_sql "$SRC" "SELECT format('ROLLBACK PREPARED %L;', gid) FROM pg_prepared_xacts" | run_sql "$SRC"
  harness_teardown
}

@test "streaming: writes interleaved transactions in commit order, and the source spills nothing" {
  create_shop_and_reference "CREATE TABLE other (id int PRIMARY KEY); CREATE TYPE mood AS ENUM ('ok')"
  # A prepared transaction stays open without a session.
  run_sql "$SRC" <<SQL
    BEGIN; $(print_insert 1 1000) PREPARE TRANSACTION 'first';
    BEGIN; $(print_insert 1001 2000) ROLLBACK;
    BEGIN; $(print_insert 2001 3000) $(print_message kept) COMMIT;
    INSERT INTO t VALUES (0, 'small');
    COMMIT PREPARED 'first';
    BEGIN; UPDATE t SET v = 'w'; ALTER TABLE t ADD m mood; UPDATE t SET m = 'ok'; TRUNCATE other; COMMIT;
    DELETE FROM t WHERE id = 0;
SQL
  peek_changes --messages --transactions >out
  assert_eq "$(count_changes out)" 6006
  assert_reference_changes out --transactions
  cmp <(grep -E '^\{"ctl":"(begin|commit)"' expected) <(grep -E '^\{"ctl":"(begin|commit)"' out)
  wait_for_sql "$SRC" "$(get_slot_statistic 'stream_txns >= 3, spill_bytes')" "t|0"
}

@test "streaming: removes aborted subtransactions, with their DDL, truncates and messages" {
  create_shop_and_reference
  run_sql "$SRC" <<SQL
    BEGIN; $(print_insert 1 1000)
    SAVEPOINT a; $(print_insert 1001 2000) $(print_message lost) $(print_insert 2001 3000) ROLLBACK TO a;
    SAVEPOINT b; SAVEPOINT c; $(print_insert 3001 4000) RELEASE c; $(print_insert 4001 5000) ROLLBACK TO b;
    SAVEPOINT d; $(print_insert 5001 6000) SAVEPOINT e; TRUNCATE t; ALTER TABLE t ADD w int;
    $(print_insert 6001 7000) ROLLBACK TO e;
    $(print_insert 7001 8000) COMMIT;
    INSERT INTO t VALUES (0, 'small');
SQL
  peek_changes --messages >out 2>stderr.txt
  assert_eq "$(count_changes out)" 3001
  assert_reference_changes out
  assert_lacks "$(<stderr.txt)" again
}

@test "streaming: omits a message that opens an aborted subtransaction" {
  create_shop_and_reference
  run_sql "$SRC" <<SQL
    BEGIN; $(print_insert 1 1000) $(print_message kept)
    SAVEPOINT a; $(print_message lost) $(print_insert 1001 2000) ROLLBACK TO a; COMMIT;
    $(print_insert 2001 3000)
SQL
  peek_changes --messages --no-loop >out 2>stderr.txt
  assert_eq "$(count_changes out)" 2001
  assert_reference_changes out
  assert_contains "$(<stderr.txt)" "a logical message may belong to an aborted subtransaction"
}

@test "streaming: skips an origin" {
  create_shop
  run_sql "$SRC" "SELECT FROM pg_replication_origin_create('peer')" \
    "SELECT FROM pg_replication_origin_session_setup('peer')" "$(print_insert 1 1000)"
  run_sql "$SRC" "$(print_insert 1001 1500)"
  peek_changes --skip-origin=peer >out
  assert_eq "$(count_changes out)" 500
}

@test "streaming: has the source decode what exceeds --spool-size or the disk" {
  create_shop_and_reference
  run_sql "$SRC" "INSERT INTO t VALUES (0, 'small')" "$(print_insert 1 5000)" "$(print_insert 5001 6000)"
  peek_changes --spool-size=100kB --no-loop >out 2>stderr.txt
  assert_contains "$(<stderr.txt)" "exceed --spool-size"
  assert_eq "$(count_changes out)" 6001
  assert_reference_changes out
  TMPDIR=$PWD/missing peek_changes --no-loop >out 2>stderr.txt
  assert_contains "$(<stderr.txt)" "could not create a temporary file"
  assert_reference_changes out
}

# abort_across_reconnection STATEMENTS: runs them in a subtransaction, which a second walsender spills
# and then streams from disk, and which then aborts.
abort_across_reconnection() {
  create_shop_and_reference
  mkfifo statements
  bg_start session 'psql -XqAt -v ON_ERROR_STOP=1 -d "$SRC" <statements'
  bg_start stream 'pgcdc-stream -d "$SRC" -S shop --messages -f out -F 10ms'
  exec 7>statements
  echo "BEGIN; $(print_insert 1 1000) SAVEPOINT a; $1 SELECT 'written';" >&7
  wait_for_stdout session written
  run_sql "$SRC" "INSERT INTO t VALUES (0, 'small')"
  wait_until slot_has_passed "$(get_wal_position)"
  run_sql "$SRC" "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots" >/dev/null
  wait_for_stderr stream reconnecting
  echo "SAVEPOINT b; $(print_insert 11001 12000) ROLLBACK TO a; $(print_insert 12001 13000) COMMIT;" >&7
  exec 7>&-
  bg_wait session
  assert_status 0
  wait_until slot_has_passed "$(get_wal_position)"
  bg_stop stream
  assert_status 0
  assert_eq "$(count_changes out)" 2001
  assert_reference_changes out
}

@test "streaming: omits the rows of a subtransaction that aborts after a reconnection" {
  abort_across_reconnection "$(print_insert 1001 11000)"
}

@test "streaming: omits the messages of a subtransaction that aborts after a reconnection" {
  abort_across_reconnection "SELECT count(pg_logical_emit_message(true, 'app', 'lost'))
    FROM generate_series(1, 10000);"
}

@test "streaming: a value that cannot be converted does not matter if its transaction aborts" {
  SRC=$(create_database src windows "ENCODING WIN1252")
  create_shop
  run_sql "$SRC" <<SQL
    BEGIN; INSERT INTO t VALUES (-1, convert_from('\x81', 'WIN1252')); $(print_insert 1 1000)
    PREPARE TRANSACTION 'invalid'; ROLLBACK PREPARED 'invalid';
    $(print_insert 1 1000) INSERT INTO t VALUES (0, convert_from('\x80', 'WIN1252'));
SQL
  peek_changes --no-loop >out
  assert_eq "$(count_changes out)" 1001
  assert_contains "$(<out)" '"v":"€"'
}

@test "two-phase: writes prepared transactions at their commit" {
  create_two_phase_shop
  run_sql "$SRC" <<SQL
    BEGIN; $(print_insert 1 2) $(print_message kept) PREPARE TRANSACTION 'small';
    BEGIN; $(print_insert 3 4) PREPARE TRANSACTION 'aborted';
    BEGIN; $(print_insert 1001 2000) PREPARE TRANSACTION 'large';
    BEGIN; $(print_insert 5 6) PREPARE TRANSACTION 'open';
    $(print_insert 7 7)
    COMMIT PREPARED 'large'; ROLLBACK PREPARED 'aborted'; COMMIT PREPARED 'small';
SQL
  peek_changes --messages >out 2>stderr.txt
  assert_eq "$(count_changes out)" 1004
  assert_reference_changes out
  assert_lacks "$(<stderr.txt)" again
}

@test "two-phase: follows DDL in a prepared transaction" {
  create_two_phase_shop
  run_sql "$SRC" <<SQL
    $(print_insert 1 1)
    BEGIN; $(print_insert 2 2) ALTER TABLE t ADD w int; INSERT INTO t VALUES (3, 'v', 3);
    PREPARE TRANSACTION 'kept'; COMMIT PREPARED 'kept';
    BEGIN; ALTER TABLE t DROP v; INSERT INTO t VALUES (4, 4); PREPARE TRANSACTION 'aborted';
    ROLLBACK PREPARED 'aborted';
    INSERT INTO t VALUES (5, 'v', 5);
SQL
  peek_changes >out
  assert_eq "$(extract_from_changes .after.w out)" "null null 3 5"
  assert_reference_changes out
}

@test "two-phase: delivers transactions that were prepared before the slot's position" {
  create_two_phase_shop
  run_sql "$SRC" <<SQL
    BEGIN; $(print_insert 1 2) PREPARE TRANSACTION 'small';
    BEGIN; $(print_insert 1001 2000) PREPARE TRANSACTION 'large';
SQL
  for id in 3 4; do
    run_sql "$SRC" CHECKPOINT "$(print_insert "$id" "$id")"
    run_pgcdc_stream --once -f out
  done
  assert_eq "$(extract_from_changes .key.id out)" "3 4"
  run_sql "$SRC" "COMMIT PREPARED 'large'" "$(print_insert 5 5)" "COMMIT PREPARED 'small'"
  run_pgcdc_stream --once -f out
  assert_eq "$(count_changes out)" 1005
  assert_reference_changes out
  wait_for_slot_names "reference shop"
}
