#!/usr/bin/env bats
# The lines that pgcdc-stream writes.

load ../helpers/harness
load ../helpers/slots
load ../helpers/stream
CLUSTERS=src

@test "stream: writes inserts, updates, deletes and truncates between start and end" {
  create_shop
  run_sql "$SRC" "INSERT INTO t VALUES (1, 'a'), (2, NULL)" "UPDATE t SET v = 'b' WHERE id = 1" \
    "DELETE FROM t WHERE id = 2" "TRUNCATE t"
  peek_changes >out
  assert_eq "$(list_event_kinds out)" "start c c u d t end"
  assert_eq "$(extract_from_changes '[.key, .before, .after]' out)" '[{"id":1},null,{"id":1,"v":"a"}] [{"id":2},null,{"id":2,"v":null}] [{"id":1},null,{"id":1,"v":"b"}] [{"id":2},{"id":2},null] [null,null,null]'
  assert_eq "$(head -n 1 out | jq -c '[.slot, .lsn, .tables[].table]')" "[\"shop\",$(get_slot_position shop),\"t\"]"
  assert_eq "$(tail -n 2 out | jq -r .ctl | paste -sd ' ')" "checkpoint end"
}

@test "stream: a key change is a delete and an insert, and seq distinguishes changes with the same lsn" {
  create_shop
  printf '1\ta\n2\tb\n' | run_sql "$SRC" "COPY t FROM STDIN"
  run_sql "$SRC" "UPDATE t SET id = 3 WHERE id = 1"
  assert_eq "$(peek_changes | extract_from_changes '[.op, .source.seq, .key.id, .moved_to.id, .moved_from.id]')" \
    '["c",0,1,null,null] ["c",1,2,null,null] ["d",0,1,3,null] ["c",1,3,null,1]'
}

@test "stream: the key is the primary key, else the identity index, else null" {
  create_shop "CREATE TABLE f (a int, b int, v int, PRIMARY KEY (b, a)); ALTER TABLE f REPLICA IDENTITY FULL;
    CREATE TABLE i (a int PRIMARY KEY, b int NOT NULL UNIQUE);
    ALTER TABLE i REPLICA IDENTITY USING INDEX i_b_key;
    CREATE TABLE d (a int PRIMARY KEY DEFERRABLE); CREATE TABLE empty ()"
  run_sql "$SRC" "INSERT INTO f VALUES (1, 2, NULL); UPDATE f SET v = 3; INSERT INTO i VALUES (1, 2);
    INSERT INTO d VALUES (1); INSERT INTO empty DEFAULT VALUES"
  assert_eq "$(peek_changes | extract_from_changes '[.key, .before]')" \
    '[{"b":2,"a":1},null] [{"b":2,"a":1},{"a":1,"b":2,"v":null}] [{"b":2},null] [null,null] [null,null]'
}

@test "stream: an unchanged TOAST column is named, filled from the old row, or reselected" {
  create_shop "ALTER TABLE t ADD n int; CREATE TABLE f (LIKE t INCLUDING ALL); ALTER TABLE f REPLICA IDENTITY FULL;
    INSERT INTO t VALUES (1, $(print_toasted_value)), (2, $(print_toasted_value)); INSERT INTO f VALUES (1, $(print_toasted_value))"
  run_sql "$SRC" "UPDATE t SET n = 1; UPDATE f SET n = 1" "DELETE FROM t WHERE id = 2"
  local filter='select(.op == "u") | [(.after.v | length), .unchanged]'
  assert_eq "$(peek_changes | extract_from_changes "$filter")" '[0,["v"]] [0,["v"]] [12800,null]'
  assert_eq "$(peek_changes --reselect | extract_from_changes "$filter")" '[12800,null] [0,["v"]] [12800,null]'
}

@test "stream: the insert that a row filter derives from an update has all columns" {
  require_version 15 "a row filter"
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, $(print_toasted_value))" \
    "CREATE PUBLICATION shop FOR TABLE t WHERE (id > 1)"
  create_logical_slot shop
  run_sql "$SRC" "UPDATE t SET id = 2"
  assert_eq "$(peek_changes | extract_from_changes '[.op, (.after.v | length), .unchanged]')" '["c",12800,null]'
}

@test "stream: partitions are named after their root, whatever their column order" {
  create_shop "CREATE TABLE p (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
    CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10);
    CREATE TABLE p2 (v text, id int PRIMARY KEY); ALTER TABLE p ATTACH PARTITION p2 DEFAULT"
  run_sql "$SRC" "INSERT INTO p VALUES (1, 'a'), (11, 'b'); INSERT INTO t VALUES (1)" "TRUNCATE p1" "TRUNCATE p"
  assert_eq "$(peek_changes -t p | extract_from_changes '[.op, .source.table, .source.partition, .after]')" \
    '["c","p","public.p1",{"id":1,"v":"a"}] ["c","p","public.p2",{"id":11,"v":"b"}] ["t","p","public.p1",null] ["t","p",null,null]'
  assert_eq "$(peek_changes -T p | extract_from_changes .source.table)" '"t"'
}

@test "stream: an identity that is only a leaf's, or only partly published, is no key" {
  create_shop "CREATE TABLE p (id int, region int, v int) PARTITION BY LIST (region);
    CREATE TABLE p1 PARTITION OF p (PRIMARY KEY (id)) DEFAULT; INSERT INTO p VALUES (1, 1, 0)"
  run_sql "$SRC" "UPDATE p SET v = 1"
  assert_eq "$(peek_changes | extract_from_changes '[.key, .before]')" '[null,{"id":1}]'
  require_version 15 "a column list"
  run_sql "$SRC" "CREATE TABLE c (a int, b int, PRIMARY KEY (a, b))" \
    "CREATE PUBLICATION part FOR TABLE c (a) WITH (publish = 'insert')"
  create_logical_slot part
  run_sql "$SRC" "INSERT INTO c VALUES (1, 2)"
  assert_eq "$(pgcdc-stream -d "$SRC" -S part --allow-omitted-operations --once --ack=none | extract_from_changes '[.key, .after]')" '[null,{"a":1}]'
}

@test "stream: an enum label that was renamed since is still described" {
  create_shop "CREATE TYPE mood AS ENUM ('old'); CREATE TABLE e (id int PRIMARY KEY, many mood[], p point)"
  run_sql "$SRC" "INSERT INTO e VALUES (1, '{old,NULL}')" "ALTER TYPE mood RENAME VALUE 'old' TO 'new'"
  assert_eq "$(peek_changes | jq -c 'select(.table == "e").columns[1].enum.labels' | paste -sd ' ')" \
    '["new"] ["new","old"] ["new"]'
}

@test "stream: -t of a table that is not published is an error" {
  create_shop
  run -1 --separate-stderr peek_changes -t nope
  assert_contains "$stderr" nope
  assert_eq "$(jq -c '[.ctl, .status]' <<<"$output")" '["error",1]'
}

@test "stream: -E and -I bound the transactions" {
  create_shop
  rows 1 1
  local middle
  middle=$(run_sql "$SRC" "SELECT pg_current_wal_lsn()")
  rows 2 2
  assert_eq "$(run_pgcdc_stream --ack=none -E "$middle" | extract_from_changes .key.id)" 1
  assert_eq "$(peek_changes -I "$middle" | extract_from_changes .key.id)" 2
  run_pgcdc_stream --ack=write -E "$middle" >/dev/null
  assert_eq "$(peek_changes | extract_from_changes .key.id)" 2
  run -3 peek_changes -I FF/0
}

@test "stream: --transactions writes begin and commit lines, with counts" {
  create_shop "CREATE TABLE u (id int PRIMARY KEY)"
  run_sql "$SRC" "INSERT INTO t VALUES (1), (2); INSERT INTO u VALUES (1)" "CREATE TABLE none ()" "DELETE FROM u"
  peek_changes --transactions >out
  assert_eq "$(list_event_kinds out)" "start begin c c c commit begin d commit end"
  assert_eq "$(jq -c 'select(.ctl == "commit") | [.changes, (.counts[] | .table, .changes)]' out | paste -sd ' ')" \
    '[3,"t",2,"u",1] [1,"u",1]'
}

@test "stream: --messages writes both kinds once, and never pgcdc's own" {
  create_shop
  run_sql "$SRC" "SELECT FROM pg_logical_emit_message(false, 'loose', 'a')" \
    "SELECT FROM pg_logical_emit_message(true, 'bound', 'b') a, pg_logical_emit_message(true, 'pgcdc.flush', '') b"
  assert_no_output 'peek_changes | extract_from_changes .op'
  assert_eq "$(run_pgcdc_stream --once --ack=write --messages | extract_from_changes '.message | [.prefix, (.content | @base64d), .transactional]')" \
    '["loose","a",false] ["bound","b",true]'
  assert_no_output 'peek_changes --messages | extract_from_changes .op'
}

@test "stream: --skip-origin leaves out one origin or any" {
  create_shop
  local id=0 origin
  for origin in east east.2 eastern; do
    run_sql "$SRC" "SELECT FROM pg_replication_origin_create('$origin')" \
      "SELECT FROM pg_replication_origin_session_setup('$origin')" "INSERT INTO t VALUES ($((++id)))"
  done
  rows 4 4
  assert_eq "$(peek_changes --skip-origin=east | extract_from_changes .key.id)" "3 4"
  assert_eq "$(peek_changes --skip-origin eastern | extract_from_changes .key.id)" "1 2 4"
  assert_eq "$(peek_changes --skip-origin | extract_from_changes .key.id)" 4
}

@test "stream: --bigint, --json and --encoding change the encoding of values" {
  SRC=$(create_database src ascii "ENCODING SQL_ASCII")
  create_shop "CREATE TABLE w (n int8 PRIMARY KEY, j jsonb)"
  run_sql "$SRC" "INSERT INTO w VALUES (1, '{\"a\": 1}')" "INSERT INTO t VALUES (7, E'\\xe9')"
  run -3 --separate-stderr peek_changes
  assert_contains "$stderr" 'table public.t, column "v", key {"id":7}' --encoding
  assert_eq "$(list_event_kinds <<<"$output")" "start c error"
  assert_eq "$(peek_changes --encoding=LATIN1 --bigint=string --json=embed | extract_from_changes .after)" \
    '{"n":"1","j":{"a":1}} {"id":7,"v":"é"}'
}

@test "stream: --bare has only changes, and --pretty shows old and new" {
  create_shop "ALTER TABLE t REPLICA IDENTITY FULL"
  run_sql "$SRC" "INSERT INTO t VALUES (1, 'a')" "UPDATE t SET v = E'b\\n'" "UPDATE t SET id = 2" "DELETE FROM t" "TRUNCATE t"
  assert_eq "$(peek_changes --bare | jq -r .op | paste -sd ' ')" "c u d c d t"
  assert_eq "$(peek_changes --pretty | cut -d ' ' -f 2-)" 'INSERT public.t id=1 v="a"
UPDATE public.t id=1 v="a" → "b\n"
UPDATE public.t id=1 → 2
DELETE public.t id=2 v="b\n"
TRUNCATE public.t'
}

@test "stream: a migration with no change after it gets a schema line of its own" {
  create_shop
  bg_start stream 'pgcdc-stream -d "$SRC" -S shop --ack=write'
  wait_for_stdout stream checkpoint
  run_sql "$SRC" "ALTER TABLE t ADD later int DEFAULT 5; CREATE TABLE added ()"
  wait_for_stdout stream '"table":"added","oid"'
  wait_for_stdout stream '"fill":"5"'
  bg_stop stream
  assert_status 0
  assert_eq "$(list_event_kinds <<<"$output")" "start tables end"
  assert_eq "$(jq -c 'select(.ctl == "schema" and .table == "t") | [.lsn > 0, .txId, .columns[-1].name]' <<<"$output" | paste -sd ' ')" \
    '[true,null,"v"] [true,null,"later"]'
}

@test "stream: a new enum label is described before the change that has it" {
  create_shop "CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE e (id int PRIMARY KEY, one mood, many mood[]);
    INSERT INTO e VALUES (1)"
  bg_start stream 'pgcdc-stream -d "$SRC" -S shop --ack=write'
  wait_for_stdout stream checkpoint
  run_sql "$SRC" "UPDATE e SET one = 'ok'"
  wait_for_stdout stream '"one":"ok"'
  run_sql "$SRC" "ALTER TYPE mood ADD VALUE 'sad'" "UPDATE e SET one = 'sad'"
  wait_for_stdout stream '"one":"sad"'
  run_sql "$SRC" "ALTER TYPE mood ADD VALUE 'so, so'" "UPDATE e SET many = '{NULL,\"so, so\"}'"
  wait_for_stdout stream '"many":"{NULL'
  bg_stop stream
  assert_eq "$(jq -cn 'foreach inputs as $l (null; if $l.table == "e" then $l else . end;
    select($l.op) | .columns[1].enum.labels | length)' <<<"$output" | paste -sd ' ')" "1 2 3"
}

@test "stream: switches to the text format when a table gets a type without a binary codec" {
  create_shop
  bg_start stream 'pgcdc-stream -d "$SRC" -S shop --ack=write --no-loop'
  wait_for_stdout stream checkpoint
  run_sql "$SRC" "INSERT INTO t VALUES (1)" \
    "CREATE TYPE pair AS (a int, b text); ALTER TABLE t ADD p pair; INSERT INTO t VALUES (2, 'x', (1, 'y'))"
  wait_for_stdout stream '"p":"(1,y)"'
  bg_stop stream
  assert_status 0
  assert_eq "$stderr" ""
  assert_eq "$(extract_from_changes .key.id <<<"$output")" "1 2"
}

@test "stream: reads changes of a table and types that were dropped since" {
  create_shop "CREATE TYPE pair AS (a int, b text); CREATE DOMAIN small AS int2;
    CREATE TABLE gone (id int PRIMARY KEY, p pair, s small)"
  run_sql "$SRC" "INSERT INTO gone VALUES (1, (1, 'y'), 3)" "DROP TABLE gone; DROP TYPE pair, small"
  assert_eq "$(peek_changes | extract_from_changes '[.key, .after]')" '[{"id":1},{"id":1,"p":"(1,y)","s":3}]'
}

@test "stream: a publication that is missing, or younger than the slot, is a permanent error" {
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY, v text)"
  create_logical_slot shop
  rows 1 1
  run -3 --separate-stderr peek_changes
  assert_contains "$stderr" 'publication "shop" does not exist'
  run_sql "$SRC" "CREATE PUBLICATION late FOR TABLE t"
  run -3 --separate-stderr run_pgcdc_stream --once --ack=write --publication late
  assert_contains "$stderr" 'publication "late" did not exist'
}

@test "stream: watches through a temporary slot, and leaves nothing behind" {
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE other (id int); INSERT INTO t VALUES (1)"
  run -3 --separate-stderr pgcdc-stream -d "$SRC" -t other
  assert_contains "$stderr" "REPLICA IDENTITY"
  bg_start watch 'pgcdc-stream -d "$SRC" -t t'
  wait_for_stdout watch checkpoint
  assert_eq "$(list_publications)" "$(list_slot_names)"
  bg_kill watch
  wait_for_sql "$SRC" "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgcdc-stream'" 0

  bg_start watch 'pgcdc-stream -d "$SRC" -t t --snapshot --bare'
  wait_for_stdout watch '"op":"r"'
  rows 2 2
  wait_for_stdout watch '"op":"c"'
  bg_signal watch HUP
  bg_wait watch
  assert_status 0
  assert_eq "$stderr$(list_publications)" ""
  wait_for_slot_names ""
}

@test "stream: refuses options that conflict" {
  local options
  for options in "" "-S a --bare -f x" "-S a --rotate-size=1MB" "-S a --snapshot always" "-S A"; do
    # shellcheck disable=SC2086
    run -1 --separate-stderr pgcdc-stream $options
    assert_eq "$output" ""
  done
}
