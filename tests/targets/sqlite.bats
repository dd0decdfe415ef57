#!/usr/bin/env bats
# pgcdc-apply into SQLite. tests/peers/targets-sqlite.bats runs all the cases.

load ../helpers/harness
load ../helpers/sqlite
CLUSTERS=src

@test "sqlite: cases" { run_target_cases "$SOME_CASES keyless-duplicates ddl-incompatible-type"; }
@test "sqlite: kill -9 of either end" { kill_at_random pgcdc-apply-sqlite 4 200; }
@test "sqlite: replays and cuts" { check_replay_and_cut; }
@test "sqlite: a table has one owner" { check_ownership; }
@test "sqlite: a backfill beside the pipeline" { check_backfill run_sqlite "INSERT INTO t VALUES (999, 'stray', 0)"; }

@test "sqlite: values are exact, and the file is private and in WAL mode" {
  run_sql "$SRC" "CREATE SCHEMA s; CREATE TABLE s.v (id bigint PRIMARY KEY, n numeric, f float8, b bool,
    y bytea, t text, j jsonb, a text[], z timestamptz);
    INSERT INTO s.v VALUES (9223372036854775807, 12345678901234567890.1234567890, 'NaN', true, '\x00ff',
      '007', '{\"a\": 1.10}', '{é,NULL}', '2020-01-02 03:04:05+00'),
      (-1, 1.50, 0.1, false, '', E'''\\\\', 'null', '{}', NULL)"
  pgcdc-snapshot -d "$SRC" | jq -ac . | run_pgcdc_apply
  assert_eq "$(run_sqlite 'SELECT id, quote(n), quote(f), b, quote(y), quote(t), j, a, z FROM "s.v" ORDER BY id')" \
    "-1|'1.50'|0.1|0|X''|'''\\'|null|[]|
9223372036854775807|'12345678901234567890.1234567890'|'NaN'|1|X'00FF'|'007'|{\"a\": 1.10}|[\"é\",null]|2020-01-02T03:04:05Z"
  assert_sqlite "PRAGMA journal_mode" wal
  assert_eq "$(stat -c %a copy.db)" 600
}

@test "sqlite: names that collide are refused, and --map parts them" {
  create_shop 'CREATE TABLE "T" (id int PRIMARY KEY); CREATE TABLE c (a int, "A" int); CREATE TABLE pgcdc_feeds (a int)'
  run -3 run_pgcdc_apply -f <(pgcdc-snapshot -d "$SRC" -t t -t '"T"')
  assert_contains "$output" collide 'public."T"' public.t --map
  run_pgcdc_apply --map 'public."T"=big_t' -f <(pgcdc-snapshot -d "$SRC" -t t -t '"T"')
  run -3 run_pgcdc_apply -f <(pgcdc-snapshot -d "$SRC" -t c)
  assert_contains "$output" 'columns "a" and "A"'
  run -3 run_pgcdc_apply -f <(pgcdc-snapshot -d "$SRC" -t pgcdc_feeds)
  assert_contains "$output" reserved
}

@test "sqlite: a refresh writes only what differs, and keeps the file's own columns and indexes" {
  create_shop "INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c'), (4, 'd')"
  pgcdc-snapshot -d "$SRC" | run_pgcdc_apply
  run_sqlite "ALTER TABLE t ADD note TEXT; UPDATE t SET note = 'mine'; CREATE UNIQUE INDEX by_v ON t (v);
    CREATE TABLE log (id); CREATE TRIGGER logs AFTER UPDATE ON t BEGIN INSERT INTO log VALUES (new.id); END"
  run_sql "$SRC" "UPDATE t SET v = 'x' WHERE id = 1; DELETE FROM t WHERE id = 4; UPDATE t SET v = 'd' WHERE id = 3"
  pgcdc-snapshot -d "$SRC" | run_pgcdc_apply --fire-triggers
  assert_sqlite "SELECT * FROM log" 1
  assert_sqlite "SELECT id, v FROM t ORDER BY id" "1|x 2|b 3|d"
  run_sql "$SRC" "ALTER TABLE t ALTER id TYPE int8, ALTER v TYPE bytea USING v::bytea"
  pgcdc-snapshot -d "$SRC" | run_pgcdc_apply
  assert_sqlite "SELECT quote(v), note FROM t WHERE id < 3" "X'78'|mine X'62'|mine"
  assert_sqlite "SELECT count(*) FROM log" 1
  run_sql "$SRC" "UPDATE t SET v = 'same'"
  run -3 run_pgcdc_apply -f <(pgcdc-snapshot -d "$SRC")
  assert_contains "$output" "unique index"
}

@test "sqlite: a reader neither waits nor is waited for" {
  create_shop
  copy_tables
  bg_start reader '{ echo "BEGIN; SELECT count(*) FROM t;"; until [ -e go ]; do sleep 0.02; done
    echo "SELECT count(*) FROM t;"; } | sqlite3 copy.db'
  wait_for_stdout reader 0
  rows 1 2
  apply_backlog
  touch go
  bg_wait reader
  assert_eq "$output" $'0\n0'
  assert_sqlite "SELECT count(*) FROM t" 2
}

@test "sqlite: a person's table is checked, shared, and its refusals can be skipped" {
  create_shop "ALTER TABLE t ADD n numeric; INSERT INTO t VALUES (1, 'a', 1.5)"
  run_sqlite "CREATE TABLE t (id INT, v TEXT CHECK (v <> 'bad'), n DECIMAL); INSERT INTO t VALUES (9, 'mine', 0)"
  run -3 copy_tables
  assert_contains "$output" "rows that pgcdc did not put there"
  copy_tables --merge
  run_sql "$SRC" "INSERT INTO t VALUES (2, 'bad', 0)" "INSERT INTO t VALUES (3, 'c', 0.12345678901234567)"
  run -3 apply_backlog --merge
  assert_contains "$output" "(id)=(2)" CHECK
  [[ $output =~ --skip\ ([0-9A-F/]+) ]]
  run -3 apply_backlog --merge --skip "${BASH_REMATCH[1]}"
  assert_contains "$output" "would round 0.12345678901234567"
  assert_sqlite "SELECT * FROM t ORDER BY id" "1|a|1.5 9|mine|0"
}

@test "sqlite: a value that a column's affinity would alter is refused" {
  local source_type target_type value expected
  while IFS='|' read -r source_type target_type value expected; do
    target_clear
    run_sql "$SRC" "DROP TABLE IF EXISTS t; CREATE TABLE t (id int PRIMARY KEY, v $source_type);
      INSERT INTO t VALUES (1, '$value')"
    run_sqlite "CREATE TABLE t (id INTEGER PRIMARY KEY, v $target_type) $([[ $target_type != ANY ]] || echo STRICT)"
    pgcdc-snapshot -d "$SRC" >snapshot
    if [[ $expected ]]; then
      run_pgcdc_apply -w -f snapshot
      assert_sqlite "SELECT quote(v) FROM t" "$expected"
    else
      run -3 run_pgcdc_apply -f snapshot
      assert_contains "$output" 'column "v" of table public.t' "$source_type" "$target_type"
    fi
  done <<'CASES'
text|INTEGER|007|
text|STRING|1e3|
text|REAL|7|
jsonb|JSON|1.10|
bigint|REAL|9007199254740993|
numeric|DECIMAL|1e400|
numeric|DECIMAL|1234567890123450000.0|
numeric|DECIMAL|9223372036854775807|9223372036854775807
text|INTEGER|7|7
text|ANY|007|'007'
date|DATE|2020-01-02|'2020-01-02'
CASES
}

@test "sqlite: keys that the target's collation makes equal are refused" {
  create_shop "CREATE TABLE names (k text PRIMARY KEY, n int); INSERT INTO names VALUES ('a', 1), ('b', 1)"
  run_sqlite "CREATE TABLE names (k TEXT COLLATE NOCASE PRIMARY KEY, n INTEGER)"
  copy_tables
  run_sql "$SRC" "UPDATE names SET k = 'B' WHERE k = 'b'" "UPDATE names SET n = 2"
  apply_backlog
  target_is_equal
  run_sql "$SRC" "INSERT INTO names VALUES ('A', 2)"
  run -3 apply_backlog
  assert_contains "$output" public.names 'column "k"' collation
}

@test "sqlite: a table that is restored alone is resynced, but not a file that is" {
  create_shop "CREATE TABLE other (id int PRIMARY KEY); INSERT INTO t VALUES (1, 'a')"
  copy_tables
  run_sqlite ".dump t" >old.sql
  rows 2 2
  apply_backlog
  run_sqlite VACUUM .dump >whole.sql
  target_clear
  run_sqlite <whole.sql
  apply_backlog
  run_sqlite "DROP TABLE t" ".read old.sql" VACUUM
  run -3 apply_backlog
  assert_contains "$output" public.t "recreated or restored"
  wait_for_released shop
  bg_start pipe "$FOLLOW"
  wait_until target_is_equal
  run_sqlite "BEGIN IMMEDIATE; DROP TABLE t; CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT); COMMIT"
  run_sql "$SRC" "INSERT INTO other VALUES (1)"
  wait_until target_is_equal
  bg_stop pipe
  assert_status 0
  wait_for_released shop
  run_sqlite "DROP TABLE t"
  run -3 apply_backlog
  assert_contains "$output" public.t missing
}

@test "sqlite: waiting to enter WAL mode blocks no reader" {
  create_shop
  run_sqlite "CREATE TABLE mine (id)"
  bg_start reader '{ echo "BEGIN; SELECT count(*) FROM mine;"; until [ -e go ]; do sleep 0.02; done; } | sqlite3 copy.db'
  wait_for_stdout reader 0
  pgcdc-snapshot -d "$SRC" >snapshot
  bg_start sink 'pgcdc-apply -d "$TARGET" -f snapshot'
  wait_until eval 'ls -l "/proc/$(bg_get_pids sink pgcdc-apply-sqlite)/fd" | grep -q copy.db'
  for _ in {1..10}; do sqlite3 -cmd '.timeout 5000' copy.db "SELECT count(*) FROM mine"; done
  touch go
  bg_wait sink
  assert_status 0
}

@test "sqlite: among many inserts, one overwrites its key and one that is refused is named" {
  create_shop
  run_sqlite "CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT CHECK (v <> 'bad'))"
  copy_tables
  run_sqlite "INSERT INTO t VALUES (50, 'stray')"
  run_sql "$SRC" "INSERT INTO t SELECT n, 'new' FROM generate_series(1, 100) n"
  apply_backlog
  assert_sqlite "SELECT count(*), min(v), max(v) FROM t" "100|new|new"
  run_sql "$SRC" "INSERT INTO t SELECT n, CASE n WHEN 150 THEN 'bad' END FROM generate_series(101, 200) n"
  run -3 apply_backlog
  assert_contains "$output" "(id)=(150)" CHECK
  assert_sqlite "SELECT count(*) FROM t" 100
}

@test "sqlite: --on-schema-change=stop prints the DDL, and goes on once it is made" {
  create_shop "INSERT INTO t VALUES (1, 'a')"
  copy_tables
  run_sql "$SRC" "ALTER TABLE t RENAME v TO w; ALTER TABLE t ADD v int DEFAULT 7" "INSERT INTO t VALUES (2, 'b', 8)"
  run -3 apply_backlog --on-schema-change=stop
  assert_sqlite "SELECT * FROM t" "1|a"
  grep -oE 'ALTER TABLE.*;' <<<"$output" | run_sqlite
  apply_backlog --on-schema-change=stop
  assert_sqlite "SELECT id, w, v FROM t" "1|a|7 2|b|8"
  run_sql "$SRC" "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (w)" "INSERT INTO t VALUES (2, 'c', 9)"
  run -3 apply_backlog --on-schema-change=stop
  grep -oE '(CREATE|INSERT|DROP|PRAGMA|ALTER) .*;' <<<"$output" | run_sqlite
  wait_for_released shop
  apply_backlog --on-schema-change=stop
  target_is_equal
}

@test "sqlite: --history keeps every change once" {
  create_shop "INSERT INTO t VALUES (1, '007')"
  copy_tables --history
  run_sql "$SRC" "UPDATE t SET v = '8'" "ALTER TABLE t ALTER v TYPE int USING v::int" "UPDATE t SET id = 2" "TRUNCATE t"
  peek_changes >saved
  run_pgcdc_apply --history -f saved
  run_pgcdc_apply --history -f saved
  assert_sqlite "SELECT _cdc_op, id, quote(v) FROM t" "r|1|'007' u|1|'8' d|1|NULL c|2|8 t||NULL"
}

@test "sqlite: --guard=row converges on shuffled and repeated input, and purges its markers" {
  create_shop "ALTER TABLE t ADD n int"
  rows 1 3
  run_sql "$SRC" "TRUNCATE t" "INSERT INTO t VALUES (4, 'a'), (5, 'b')" "UPDATE t SET v = 'c'" "DELETE FROM t WHERE id = 5"
  peek_changes >saved
  { grep '"ctl":"s' saved && grep '"op"' saved | tac && grep '"op"' saved && tail -n 2 saved; } | run_pgcdc_apply --guard=row
  assert_sqlite "SELECT id, v, _cdc_deleted FROM t" "4|c|0 5||1"
  run_pgcdc_apply --guard=row --purge "$(run_sqlite "SELECT position FROM pgcdc_feeds")"
  grep '"op"' saved | run_pgcdc_apply --guard=row
  assert_sqlite "SELECT id FROM t" 4
}

@test "sqlite: --guard=row joins the halves of a key change in either order" {
  create_shop "ALTER TABLE t ADD y bytea, ADD f float8; INSERT INTO t VALUES (1, $(print_toasted_value), '\x00', 0.1)"
  copy_tables --guard=row
  run_sql "$SRC" "UPDATE t SET id = 2" "UPDATE t SET id = 3"
  peek_changes >saved
  { grep '"ctl":"s' saved && jq -sc 'map(select(.op)) | sort_by(-.key.id)[]' saved && tail -n 2 saved; } |
    run_pgcdc_apply --guard=row
  assert_sqlite "SELECT id, length(v), quote(y), f FROM t WHERE NOT _cdc_deleted" "3|12800|X'00'|0.1"
}

@test "sqlite: keys that only the partitions have find their rows, or ask for a copy" {
  create_shop "CREATE TABLE p (id int, region int, v int) PARTITION BY LIST (region);
    CREATE TABLE p1 PARTITION OF p (PRIMARY KEY (id)) FOR VALUES IN (1);
    CREATE TABLE p2 PARTITION OF p (PRIMARY KEY (id)) FOR VALUES IN (2);
    INSERT INTO p VALUES (1, 1, 0), (2, 2, 0), (3, 2, 0)"
  copy_tables
  run_sql "$SRC" "UPDATE p SET v = 1" "DELETE FROM p WHERE id = 3" "INSERT INTO p VALUES (1, 2, 0)"
  apply_backlog
  target_is_equal
  run_sql "$SRC" "UPDATE p SET v = 7 WHERE id = 1 AND region = 2"
  run -3 apply_backlog
  assert_contains "$output" "a key only in each partition"
  wait_for_released shop
  copy_tables
  target_is_equal
}

@test "sqlite: a full disk and a removed file lose nothing" {
  create_shop
  copy_tables
  run_sql "$SRC" "INSERT INTO t SELECT g, repeat('x', 1000) FROM generate_series(1, 1000) g"
  run -2 bash -o pipefail -c 'pgcdc-stream -d "$SRC" -S shop --once | (ulimit -f 200 && pgcdc-apply -d "$TARGET")'
  assert_sqlite "SELECT count(*) FROM t" 0
  wait_for_released shop
  bg_start pipe "$FOLLOW"
  wait_until assert_sqlite "SELECT count(*) FROM t" 1000
  target_clear
  rows 0 0
  bg_wait pipe
  assert_status 2
  assert_contains "$stderr" "removed or replaced"
}

@test "sqlite: bad URLs and files" {
  run -1 pgcdc-apply -d sqlite:
  run -1 pgcdc-apply -d sqlite://relative.db
  run -1 pgcdc-apply -d sqlite:missing/copy.db
  seq 1000 >copy.db
  run -3 run_pgcdc_apply </dev/null
  assert_contains "$output" copy.db "not a database"
  seq 1000 | cmp - copy.db
}

@test "sqlite: a saved state of version 1 still guards" {
  run_sqlite <"$ROOT/tests/samples/sqlite-state-1.sql"
  run_sqlite "DELETE FROM t"
  run_pgcdc_apply -f "$ROOT/tests/samples/sink-state-1.ndjson"
  assert_sqlite "SELECT * FROM t" "3|c"
}

@test "sqlite: pgcdc-lag reads the position and the heartbeat, and creates no file" {
  mkdir data
  export TARGET='sqlite:data/a?%41.db'
  run -3 pgcdc-lag -d "$SRC" --interval 0 --target "$TARGET"
  assert_contains "$output" "could not read the target's position" "No such file"
  assert_no_output 'ls data'
  touch "${TARGET#sqlite:}"
  check_lag find data -type f -printf '%p %s %T@\n'
  assert_eq "$(run_target_lag --json | jq '.slots[0] | .heartbeat_age_seconds >= 0 and .target_lag_bytes > 0')" true
}
