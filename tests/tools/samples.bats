#!/usr/bin/env bats
# Saved states of tests/samples must still open and continue. Those that need another server are
# tested with their targets.

load ../helpers/harness
load ../helpers/schema
load ../helpers/sqlite
SAMPLES=$ROOT/tests/samples

get_system_id() { run_sql "$1" "SELECT system_identifier FROM pg_control_system()"; }

@test "samples: a chunked copy in progress completes, and its filter rules still guard the target" {
  require_program pgcdc-apply-sqlite
  run_sqlite <"$SAMPLES/chunked-copy-state-1.sql"
  sed -E 's/,"filters":\[\{[^}]*\}\]//' "$SAMPLES/chunked-copy-1.ndjson" >unfiltered
  run -3 run_pgcdc_apply -f unfiltered
  assert_contains "$output" big.secret
  assert_sqlite "SELECT n FROM big ORDER BY id" "1 2"
  run_pgcdc_apply -f "$SAMPLES/chunked-copy-1.ndjson"
  assert_sqlite "SELECT n, secret FROM big ORDER BY id" "-1|*** -2|*** -3|*** 4|***"
}

@test "samples: a dead letter is not stored again, and counts toward the limit" {
  cp "$SAMPLES/dead-letters-1.ndjson" dead
  reject_id() { pgcdc-ack --dead-letter dead -f "$SAMPLES/sink-state-1.ndjson" "${@:2}" -- sh -c "! grep -q 'id.:$1' || exit 3"; }
  reject_id 2
  cmp dead "$SAMPLES/dead-letters-1.ndjson"
  run -3 reject_id 3 --dead-letter-limit 1
  reject_id 3
  assert_eq "$(extract_from_changes .key.id dead)" "2 3"
}

@test "samples: a claim-check reference is fetched, and its value is stored under the same name" {
  require_program pgcdc-claim-check
  cp -r "$SAMPLES/claim-check-1/objects" .
  pgcdc-claim-check fetch --url objects <"$SAMPLES/claim-check-1/events.ndjson" >fetched
  assert_eq "$(extract_from_changes '.after.v == "b" * 2000' fetched)" true
  pgcdc-claim-check store --url objects --threshold 1kB <fetched >stored
  assert_eq "$(extract_from_changes . stored)" "$(extract_from_changes . "$SAMPLES/claim-check-1/events.ndjson")"
  diff -r objects "$SAMPLES/claim-check-1/objects"
}

@test "samples: pgcdc-schema drops the objects that it has recorded, and no others" {
  run_sql "$SRC" "CREATE TABLE orders (id int PRIMARY KEY, code text)"
  sed -E "s|'[0-9]+/src_7'|'$(get_system_id "$SRC")/$SRC_DB'|" "$SAMPLES/schema-records-1.sql" | run_sql "$DST"
  # The OIDs of the sample are not those of this database.
  run_sql "$DST" "UPDATE pgcdc.schema_objects SET table_oid = 0" "CREATE INDEX own ON orders (id, code)"
  run_schema sync
  assert_sql "$DST" "SELECT to_regclass('by_code'), to_regclass('own'),
    (SELECT count(*) FROM pg_constraint WHERE conname = 'short')" "|own|0"
}

@test "samples: pgcdc-cutover recognizes a source that it has blocked, and unblocks it" {
  run_sql "$DST" "CREATE TABLE orders (id int PRIMARY KEY)"
  sed "s/7728897769142274178/$(get_system_id "$DST")/g; s/dst_8/$DST_DB/g" "$SAMPLES/cutover-state-1.sql" | run_sql "$SRC"
  run -0 pgcdc-cutover -d "$SRC" -S shop --target "$DST" --reverse-slot back --yes
  run -1 run_sql "$SRC" "INSERT INTO orders VALUES (2)"
  assert_contains "$output" "pgcdc-cutover has blocked writes"
  pgcdc-cutover -d "$SRC" --unblock --yes
  run_sql "$SRC" "INSERT INTO orders VALUES (2)"
  assert_sql "$SRC" "SELECT to_regclass('pgcdc.write_block')" ""
}
