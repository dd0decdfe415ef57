#!/usr/bin/env bats
# Retries and dead letters of pgcdc-ack, dead letters of the SQL targets, and their replay.

load ../helpers/harness
load ../helpers/stream

# run_receiver STATUS [OPTION OF pgcdc-ack...]: the command exits with STATUS if its input has
# "poison", and otherwise appends it to the file "out".
run_receiver() {
  pgcdc-ack "${@:2}" -- sh -c 'echo >>attempts; cat >in; ! grep -q poison in || exit $0; cat in >>out' "$1"
}

save_changes() {
  create_shop
  run_sql "$SRC" "INSERT INTO t SELECT g, CASE g WHEN 3 THEN 'poison' WHEN 8 THEN 'poison' ELSE 'v' END
    FROM generate_series(1, 9) g"
  peek_changes >saved
}

replay_dead_letters() { pgcdc-snapshot -d "$SRC" -S shop --incremental --replay dead "$@"; }

@test "ack: retries a failed batch, but not a rejected one, and names position and key" {
  save_changes
  pgcdc-ack -f saved -- sh -c 'echo >>runs; cat >out; [ "$(wc -l <runs)" = 3 ]'
  assert_eq "$(wc -l <runs) $(wc -l <out)" "3 9"
  run -2 run_receiver 1 -f saved --retries 1
  assert_contains "$output" "retrying in" 'batch from the change of table public.t with key {"id":1} at 0/'
  assert_eq "$(wc -l <attempts)" 2
  rm attempts out
  run -3 run_receiver 3 -f saved --each
  assert_contains "$output" 'could not deliver the change of table public.t with key {"id":3} at 0/'
  assert_eq "$(wc -l <attempts) $(extract_from_changes .key.id out)" "3 1 2"
}

check_isolation() {
  run_receiver "$1" -f ../saved --retries 1 --dead-letter dead
  assert_eq "$(extract_from_changes .key.id out)" "1 2 4 5 6 7 9"
  assert_eq "$(jq -c 'del(.dead_letter)' dead)" "$(grep poison ../saved | jq -c .)"
  assert_contains "$(jq -r .dead_letter.reason dead)" "failed with status $1"
}

@test "ack: --dead-letter isolates failing changes, and stores each once" {
  save_changes
  run_for_each "1 3" check_isolation
  cd 3
  assert_eq "$(stat -c %a dead)" 600
  # A crash has torn the second dead letter.
  truncate -s -20 dead
  run_pgcdc_stream --once | run_receiver 3 --each --dead-letter dead
  assert_eq "$(extract_from_changes .key.id dead)" "3 8"
  assert_no_output 'peek_changes | extract_from_changes .key.id'
}

@test "ack: an unavailable receiver causes no dead letter, and the limit outlasts a restart" {
  save_changes
  run -2 run_receiver 75 -f saved --retries 0 --dead-letter dead
  run -2 run_receiver 2 -f saved --retries 0 --dead-letter dead
  assert_no_output 'cat dead'
  reject_all() { wait_for_released shop && run_pgcdc_stream --once | pgcdc-ack "$@" -- sh -c 'exit 3'; }
  run -3 reject_all --dead-letter dead --dead-letter-limit 4
  run -3 reject_all --dead-letter dead --dead-letter-limit 4
  assert_contains "$output" '{"id":5}' "already holds 4 changes"
  assert_eq "$(extract_from_changes .key.id dead)" "1 2 3 4"
  run -1 reject_all --dead-letter /dev/null
  run -1 reject_all --dead-letter-limit 4
  wait_for_released shop
  assert_eq "$(peek_changes | extract_from_changes .op | wc -w)" 9
}

@test "apply: stores rejected rows, and their replay keeps newer rows" {
  create_shop "ALTER TABLE t ADD big text; INSERT INTO t VALUES (1, 'a'), (2, 'a')"
  run_pgcdc_stream --snapshot --once | pgcdc-apply -d "$DST"
  run_sql "$DST" "ALTER TABLE t ADD CONSTRAINT valid CHECK (v NOT LIKE 'poison%')"
  run_sql "$SRC" "INSERT INTO t VALUES (3, 'poison', $(print_toasted_value)), (4, 'b', NULL), (5, 'poison', NULL)" \
    "UPDATE t SET id = 6, v = 'poison' WHERE id = 2" "UPDATE t SET v = 'poison' WHERE id = 1"
  bg_start pipe 'pgcdc-stream -d "$SRC" -S shop --snapshot | pgcdc-apply -d "$DST" --dead-letter dead'
  wait_for_stderr pipe "key (id)=(1)"
  # Row 3 is missing on the target, so an update without its large value is a dead letter too.
  run_sql "$SRC" "UPDATE t SET v = 'newer' WHERE id IN (1, 3)" "DELETE FROM t WHERE id = 5"
  wait_for_sql "$DST" "SELECT string_agg(id || v, ' ' ORDER BY id) FROM t" "1newer 2a 4b"
  assert_eq "$(extract_from_changes '.op + (.key.id | tostring)' dead | tr -d '"')" "c3 c5 d2 c6 u1 u3"
  assert_contains "$(jq -r .dead_letter.reason dead)" '"valid"' "lacks the row"
  run_sql "$DST" "ALTER TABLE t DROP CONSTRAINT valid"
  replay_dead_letters --wait
  assert_same_rows
}

@test "apply: a missing privilege is no dead letter" {
  create_shop
  run_sql "$DST" "CREATE ROLE writer LOGIN" "ALTER DATABASE $DST_DB OWNER TO writer"
  run_pgcdc_stream --snapshot --once | pgcdc-apply -d "$DST user=writer"
  run_sql "$DST" "REVOKE INSERT ON t FROM writer"
  rows 1 1
  wait_for_released shop
  peek_changes >saved
  run -3 pgcdc-apply -d "$DST user=writer" -f saved --dead-letter dead
  assert_no_output 'cat dead'
}

@test "sqlite: stores rejected rows, and a replay copies a table without a key" {
  require_program pgcdc-apply-sqlite
  create_shop "CREATE TABLE log (v text); ALTER TABLE log REPLICA IDENTITY FULL"
  run_pgcdc_stream --snapshot --once | pgcdc-apply -d sqlite:db
  sqlite3 db "CREATE TRIGGER t_valid BEFORE INSERT ON t WHEN new.v = 'poison' BEGIN SELECT raise(ABORT, 'invalid'); END;
    CREATE TRIGGER log_valid BEFORE INSERT ON log WHEN new.v = 'poison' BEGIN SELECT raise(ABORT, 'invalid'); END"
  run_sql "$SRC" "INSERT INTO t SELECT g, CASE g WHEN 50 THEN 'poison' END FROM generate_series(1, 200) g" \
    "INSERT INTO log VALUES ('a'), ('poison')"
  wait_for_released shop
  run_pgcdc_stream --snapshot --once | pgcdc-apply -d sqlite:db --fire-triggers --dead-letter dead
  count_rows() { sqlite3 db 'SELECT count(*) FROM t; SELECT count(*) FROM log' | xargs; }
  assert_eq "$(count_rows) $(extract_from_changes .key.id dead)" "199 1 50 null"
  sqlite3 db 'DROP TRIGGER t_valid; DROP TRIGGER log_valid'
  wait_for_released shop
  bg_start pipe 'pgcdc-stream -d "$SRC" -S shop --snapshot | pgcdc-apply -d sqlite:db'
  replay_dead_letters --wait
  assert_eq "$(count_rows)" "200 2"
  sed -i 's/"table":"t"/"table":"gone"/' dead
  run -3 replay_dead_letters
  assert_contains "$output" "1 of the dead letters"
}
