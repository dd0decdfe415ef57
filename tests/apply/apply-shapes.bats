#!/usr/bin/env bats
# --guard=row and --history in PostgreSQL.

load ../helpers/harness
load ../helpers/apply

# Saves the backlog's change lines in changes.ndjson, and does not advance the slot.
save_changes() {
  wait_for_released shop
  pgcdc-stream -d "$SRC" -S shop --once --ack=none --bare >changes.ndjson
}

# shuffle_changes SEED: mixes the keys of changes.ndjson, keeps each one's order, and repeats some lines.
shuffle_changes() {
  jq -r '.key | tojson' changes.ndjson | paste - changes.ndjson | awk -F '\t' -v seed="$1" '
    BEGIN { srand(seed) }
    { at[$1] += rand() * (NR > 1 && rand() < 0.2 ? 10 : 1); print at[$1] "\t" $2 }
    rand() < 0.3 { print at[$1] + rand() * 20 "\t" $2 }' | sort -s -g -k 1,1 | cut -f 2-
}

assert_live_rows() {
  assert_sql "$DST" "SELECT $1 FROM t WHERE NOT _cdc_deleted ORDER BY id" "$(run_sql "$SRC" "SELECT $1 FROM t ORDER BY id")"
}

@test "row guard: shuffled and repeated changes converge, with large values across key changes" {
  publish_tables "CREATE TABLE t (id int PRIMARY KEY, n int, a text, b text);
    INSERT INTO t SELECT g, 0, $(print_toasted_value g), $(print_toasted_value -g) FROM generate_series(1, 6) g"
  catch_up --guard=row
  run_sql "$DST" "CREATE TABLE before AS TABLE t"
  run_sql "$SRC" "SELECT FROM setseed(0.5)" "DO \$\$ DECLARE k int; free int; BEGIN FOR i IN 1..120 LOOP
    SELECT id INTO k FROM t ORDER BY random() LIMIT 1;
    SELECT g INTO free FROM generate_series(1, 12) g WHERE g NOT IN (SELECT id FROM t) ORDER BY random() LIMIT 1;
    CASE i % 8 WHEN 0 THEN INSERT INTO t VALUES (free, i, $(print_toasted_value i), $(print_toasted_value -i));
      WHEN 4 THEN DELETE FROM t WHERE id = k;
      WHEN 1 THEN UPDATE t SET a = $(print_toasted_value i) WHERE id = k;
      WHEN 2, 6 THEN UPDATE t SET n = i WHERE id = k;
      ELSE UPDATE t SET id = free, n = i WHERE id = k; END CASE;
    COMMIT; END LOOP; END \$\$"
  save_changes
  for seed in 1 2 3; do
    run_sql "$DST" "DELETE FROM t; INSERT INTO t TABLE before"
    shuffle_changes "$seed" | pgcdc-apply -d "$DST" --guard=row --batch-size="$((seed ** 5 * 4))kB"
    assert_live_rows "id, n, md5(a), md5(b)"
    assert_sql "$DST" "SELECT count(*) FROM pgcdc.parked" 0
  done

  # As two consumers with a partition each, one after the other.
  run_sql "$DST" "DELETE FROM t; INSERT INTO t TABLE before"
  jq -c 'select(.key.id <= 6)' changes.ndjson >first.ndjson
  # The first one ends with rows whose large values are in the other's partition.
  run -3 pgcdc-apply -d "$DST" --guard=row -f first.ndjson
  assert_contains "$output" "the change lacks its unchanged columns"
  jq -c 'select(.key.id > 6)' changes.ndjson | pgcdc-apply -d "$DST" --guard=row
  assert_live_rows "id, n, md5(a), md5(b)"
}

@test "row guard: complete rows converge in any order" {
  publish_tables "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL)" copy_schema
  catch_up --guard=row
  run_sql "$SRC" "INSERT INTO t SELECT g, 0 FROM generate_series(1, 600) g" "UPDATE t SET n = 1 WHERE id % 2 = 0" \
    "DELETE FROM t WHERE id % 3 = 0" "UPDATE t SET id = id - 1 WHERE id % 6 = 1" "UPDATE t SET n = n + 2 WHERE id % 5 = 0"
  save_changes
  cat changes.ndjson changes.ndjson | shuf --random-source=changes.ndjson |
    pgcdc-apply -d "$DST" --guard=row --batch-size=128kB
  assert_live_rows "id, n"
}

@test "row guard: an unavailable unchanged value is a permanent error that names --reselect" {
  publish_tables "CREATE TABLE t (id int PRIMARY KEY, n int, body text)"
  catch_up --guard=row
  run_sql "$SRC" "INSERT INTO t VALUES (1, 0, $(print_toasted_value 1))" "UPDATE t SET n = 1" "UPDATE t SET id = 2"
  save_changes
  run -3 pgcdc-apply -d "$DST" --guard=row < <(sed -n 2p changes.ndjson)
  assert_contains "$output" "(id)=(1)" --reselect
  run -3 pgcdc-apply -d "$DST" --guard=row < <(sed -n 4p changes.ndjson)
  assert_contains "$output" "(id)=(2)" --reselect
  assert_sql "$DST" "SELECT count(*) FROM t" 0
  sed 4d changes.ndjson | pgcdc-apply -d "$DST" --guard=row
  assert_live_rows "id, n, md5(body)"
}

@test "row guard: a replay restores no deleted or truncated row, even after a purge" {
  publish_tables "CREATE TABLE t (id int PRIMARY KEY, v text)"
  catch_up --guard=row
  run_sql "$SRC" "INSERT INTO t VALUES (1, 'a')" "UPDATE t SET v = 'b'" "TRUNCATE t" \
    "INSERT INTO t VALUES (2, 'a'), (3, 'a')" "UPDATE t SET v = 'b'" "DELETE FROM t WHERE id = 2"
  save_changes
  catch_up --guard=row
  jq -c 'select(.op == "u")' changes.ndjson | pgcdc-apply -d "$DST" --guard=row
  assert_sql "$DST" "SELECT id, v, _cdc_deleted FROM t ORDER BY id" $'2||t\n3|b|f'
  pgcdc-apply -d "$DST" --guard=row --purge "$(run_sql "$DST" "SELECT position FROM pgcdc.feeds")"
  jq -c 'select(.op == "u")' changes.ndjson | pgcdc-apply -d "$DST" --guard=row
  assert_sql "$DST" "SELECT id, v, _cdc_deleted FROM t" '3|b|f'
}

@test "row guard: without schema lines the target's types are used, and a keyless table is refused" {
  publish_tables "CREATE TABLE t (id bigint PRIMARY KEY, at timestamptz, tags text[], doc jsonb, f float8)" copy_schema
  run_sql "$SRC" "INSERT INTO t VALUES (9007199254740993, now(), '{a,\"b c\"}', '{\"a\": 1}', 'NaN'), (1, NULL, '{}', '\"s\"', 1.5)"
  save_changes
  pgcdc-apply -d "$DST" --guard=row <changes.ndjson
  assert_live_rows "id, at, tags, doc, f"
  run_sql "$SRC" "CREATE TABLE bare (n int); INSERT INTO bare VALUES (1)"
  run -3 catch_up --guard=row
  assert_contains "$output" "public.bare, which has no key" "primary key"
}

@test "history: every change is stored once, across reruns, a second snapshot and migrations" {
  publish_tables "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL, body text); INSERT INTO t VALUES (1, 1, $(print_toasted_value 1))"
  catch_up --history
  run_sql "$SRC" "UPDATE t SET n = 2" "UPDATE t SET id = 2, body = 'b'" "DELETE FROM t" "TRUNCATE t"
  pgcdc-stream -d "$SRC" -S shop --once --ack=none >saved.ndjson
  pgcdc-apply -d "$DST" --history -f saved.ndjson
  catch_up --history
  run_sql "$SRC" "ALTER TABLE t ALTER n TYPE numeric(4, 1), ALTER id TYPE text" "ALTER TABLE t RENAME body TO note" \
    "INSERT INTO t VALUES ('x', 1.5, 'c')"
  # The rewrite may hide a time in which the table was unlogged, so this run copies it again.
  catch_up --history
  pgcdc-apply -d "$DST" --history -f saved.ndjson
  pgcdc-snapshot -d "$SRC" -S shop | pgcdc-apply -d "$DST" --history
  assert_sql "$DST" "SELECT _cdc_op, id, n, left(body, 1), note, _cdc_unchanged, _cdc_old FROM t ORDER BY _cdc_commit_lsn, _cdc_lsn, _cdc_seq" \
    'r|1|1|1|||
u|1|2|||{body}|
d|1|||||
c|2|2|b|||{"id":1}
d|2|||||
t||||||
c|x|1.5||c||
r|x|1.5||c||
r|x|1.5||c||'
  assert_sql "$DST" "SELECT bool_and(_cdc_commit_time BETWEEN now() - interval '1 h' AND now()) FROM t" t
  run -3 catch_up
  assert_contains "$output" "another feed"
}

@test "row guard: a key WITHOUT OVERLAPS becomes a plain one, which other targets keep" {
  require_version 18 "WITHOUT OVERLAPS"
  publish_tables "CREATE TABLE t (id int4range, during int4range, n int, PRIMARY KEY (id, during WITHOUT OVERLAPS));
    INSERT INTO t VALUES ('[1,2)', '[1,10)', 0)" copy_schema
  guarded=$DST
  DST=$(create_database dst plain)
  copy_schema
  run -0 bash -c 'pgcdc-snapshot -d "$SRC" | pgcdc-apply -d "$DST"'
  assert_lacks "$output" "no index"
  assert_sql "$DST" "SELECT conperiod FROM pg_constraint WHERE conname = 't_pkey'" t
  DST=$guarded
  catch_up --guard=row
  run_sql "$SRC" "UPDATE t SET during = '[1,5)'" "INSERT INTO t VALUES ('[1,2)', '[5,20)', 1)" "DELETE FROM t WHERE n = 0"
  follow_without_snapshot --guard=row
  assert_live_rows "id, during, n"
}
