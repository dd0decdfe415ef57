# pgcdc-kafka consume into pgcdc-apply --guard=row, on a real broker.

load ../helpers/harness
load ../helpers/kafka
load ../helpers/cases

create_docs_table() {
  run_sql "$SRC" "CREATE TABLE docs (id int PRIMARY KEY, n int, body text)" \
    "ALTER TABLE docs ALTER body SET STORAGE EXTERNAL" \
    "INSERT INTO docs SELECT g, 0, repeat(md5(g::text), 100) FROM generate_series(1, $1) g"
  create_slot
}

COMPACTION_OPTIONS=(--topic-config cleanup.policy=compact --topic-config segment.ms=100
  --topic-config min.cleanable.dirty.ratio=0)

# compact_docs COUNT [OPTION OF produce...]: updates row 0 until the topic has COUNT records
# of other rows.
compact_docs() {
  has_compacted_record_count() {
    run_sql "$SRC" "INSERT INTO docs VALUES (0) ON CONFLICT (id) DO UPDATE SET n = 0"
    publish_tables "${@:2}" && sleep 0.2 && assert_eq "$(rows docs %k | grep -vc ':0}')" "$1"
  }
  wait_until has_compacted_record_count "$@"
}

@test "consume: builds the tables as a direct stream does, empty ones too" {
  run_sql "$SRC" "CREATE TYPE mood AS ENUM ('ok')" "CREATE TABLE empty (id uuid PRIMARY KEY)" \
    "CREATE TABLE t (a int, b varchar(9) NOT NULL, n numeric(8, 2), m mood, ts timestamptz[], PRIMARY KEY (b, a))" \
    "INSERT INTO t VALUES (1, 'x', 1.5, 'ok', '{2020-01-01}')"
  create_slot
  publish_tables --partitions 3
  replicate_topics
  direct=$(create_database dst direct)
  pgcdc-snapshot -d "$SRC" | pgcdc-apply -d "$direct" --guard=row
  assert_eq "$(pg_dump -s -N pgcdc "$DST" | grep -v restrict)" "$(pg_dump -s -N pgcdc "$direct" | grep -v restrict)"
}

@test "consume: the replication cases are replicated exactly" {
  sync_case() {
    PREFIX=case-${PWD##*/}
    pgcdc-stream -d "$SRC" -S cases --snapshot --once | run_producer --partitions 3
    run_consumer --once | run_pgcdc_apply
  }
  check_case() { has_same_live_rows; }
  run_each_case "arrays copy-shared-lsn ddl-add-column-default ddl-alter-type-rewrite ddl-drop-and-rename-column
    json-fidelity key-update nan-and-infinity odd-identifiers toast-with-key-change truncate"
}

@test "consume: applies each migration, also those without a change" {
  create_docs_table 2
  publish_tables
  replicate_topics
  run_sql "$SRC" "ALTER TABLE docs ADD tag text DEFAULT 'x'"
  publish_tables
  run_sql "$SRC" "VACUUM FULL docs" "INSERT INTO docs VALUES (3); ALTER TABLE docs DROP n;
    INSERT INTO docs SELECT generate_series(4, 9)"
  publish_tables
  replicate_topics
  replicate_topics --from-beginning
}

@test "consume: stops at the truncate of a partition that the target lacks, until a snapshot repairs it" {
  run_sql "$SRC" "CREATE TABLE t (id float8 PRIMARY KEY) PARTITION BY RANGE (id)" \
    "CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (5)" "CREATE TABLE high PARTITION OF t DEFAULT" \
    "INSERT INTO t SELECT generate_series(1, 9)"
  create_slot
  publish_tables
  replicate_topics
  run_sql "$SRC" "TRUNCATE low"
  publish_tables
  run -3 --separate-stderr replicate_topics
  assert_contains "$stderr" "had one partition truncated" "pgcdc-kafka produce"
  pgcdc-snapshot -d "$SRC" -S shop | run_producer
  replicate_topics
}

@test "consume: commits offsets only when the sink has acknowledged" {
  create_docs_table 3
  publish_tables
  count_uncommitted_changes() { run_consumer --once --ack=none | grep -c '^{"op"'; }
  run --separate-stderr eval 'run_consumer --once >lines'
  assert_contains "$stderr" "no offset is committed"
  run_sql "$DST" "CREATE TABLE docs (id int PRIMARY KEY, n int CHECK (n > 0), body text)"
  run -3 eval 'run_consumer --once | run_pgcdc_apply'
  assert_eq "$(count_uncommitted_changes)" 3
  run_sql "$DST" "DROP TABLE docs"
  replicate_topics
  assert_eq "$(count_uncommitted_changes)" 0
  DST=$(create_database dst other)
  run -0 eval 'run_consumer --once | run_pgcdc_apply'
  assert_contains "$output" "but the target lacks it" --from-beginning
}

@test "consume: a group converges through kills, rebalances and a replay" {
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY, n int, body text)" "ALTER TABLE t ALTER body SET STORAGE EXTERNAL" \
    "INSERT INTO t SELECT g, 0, repeat(md5(g::text), 70) FROM generate_series(1, 300) g"
  create_slot
  publish_tables --partitions 6
  bg_start pipe 'run_pgcdc_stream --snapshot | run_producer'
  bg_start writer 'for i in {1..400}; do
    echo "UPDATE t SET n = n + 1 WHERE id % 20 = $i % 20; DELETE FROM t WHERE id = $i * 7 % 300;
      INSERT INTO t VALUES ($i * 5 % 300, -$i, repeat(md5(random()::text), 70)) ON CONFLICT DO NOTHING;
      UPDATE t SET id = 1000 + $i WHERE id IN ($i * 11 % 300, 995 + $i) AND id = (SELECT max(id) FROM t WHERE id IN ($i * 11 % 300, 995 + $i));
      SELECT FROM pg_sleep(0.015);"
  done | psql -Xqo /dev/null -v ON_ERROR_STOP=1 "$SRC"'
  bg_start one 'run_consumer | run_pgcdc_apply'
  bg_start two 'run_consumer | run_pgcdc_apply'
  sleep 2
  bg_kill one
  bg_start three 'run_consumer | run_pgcdc_apply'
  sleep 2
  bg_signal two KILL pgcdc-apply
  bg_wait two
  bg_start two 'run_consumer | run_pgcdc_apply'
  bg_wait writer
  assert_status 0
  wait_until has_same_live_rows
  for member in two three; do
    bg_signal "$member" TERM pgcdc-kafka
    bg_wait "$member"
    assert_eq "$statuses" "0 0"
  done
  replicate_topics --from-beginning
  DST=$(create_database dst replayed)
  GROUP=$PREFIX-new replicate_topics
}

@test "consume: a new snapshot removes stale rows, but only after its own rows are applied" {
  create_docs_table 50
  publish_tables --partitions 3
  replicate_topics
  bg_start member 'run_consumer | tee lines | run_pgcdc_apply'
  run_sql "$SRC" "DELETE FROM docs WHERE id > 40"
  pgcdc-slot advance shop -d "$SRC" --yes
  run_pgcdc_stream --snapshot=when-needed --once | run_producer
  wait_until has_same_live_rows
  assert_eq "$(jq -r 'select(.op or .phase) | .op // .phase' lines | uniq | xargs)" "r begin end"
  bg_stop member
  replicate_topics --from-beginning
}

@test "consume: follows a migration that no change follows, and finds a new table" {
  create_docs_table 2
  publish_tables
  bg_start member 'run_consumer | run_pgcdc_apply'
  run_sql "$SRC" "ALTER TABLE docs ADD tag text DEFAULT 'x'" "CREATE TABLE more (id int PRIMARY KEY)" \
    "INSERT INTO more VALUES (1)"
  pgcdc-slot add shop -d "$SRC" -t more
  publish_tables
  wait_until has_same_live_rows
}

@test "consume: -t and -T choose tables" {
  run_sql "$SRC" "CREATE TABLE a (id int PRIMARY KEY)" "CREATE TABLE b AS SELECT 1 AS n" \
    "ALTER TABLE b REPLICA IDENTITY FULL" "INSERT INTO a VALUES (1)"
  create_slot
  publish_tables
  run_consumer --once -T b | run_pgcdc_apply
  assert_sql "$DST" "SELECT id, to_regclass('b') FROM a" "1|"
  GROUP=$PREFIX-all run -3 replicate_topics
}

@test "consume: a tombstone deletes where compaction has removed its delete" {
  create_docs_table 3
  publish_tables "${COMPACTION_OPTIONS[@]}"
  replicate_topics
  run_sql "$SRC" "DELETE FROM docs WHERE id = 2"
  compact_docs 3
  replicate_topics
}

@test "consume: stops where compaction has dropped a TOAST value, until a snapshot repairs it" {
  create_docs_table 2
  publish_tables "${COMPACTION_OPTIONS[@]}"
  replicate_topics
  run_sql "$SRC" "UPDATE docs SET body = reverse(body) WHERE id = 1" "UPDATE docs SET n = 1 WHERE id = 1"
  compact_docs 2
  run -3 --separate-stderr replicate_topics
  assert_contains "$stderr" "key (id)=(1)" --reselect
  pgcdc-snapshot -d "$SRC" -S shop | run_producer
  replicate_topics
}

@test "consume: stops where compaction has dropped the value of a row that changed its key" {
  create_docs_table 2
  publish_tables "${COMPACTION_OPTIONS[@]}"
  replicate_topics
  run_sql "$SRC" "UPDATE docs SET body = reverse(body) WHERE id = 1" "UPDATE docs SET id = 9 WHERE id = 1"
  compact_docs 3
  run -3 --separate-stderr replicate_topics
  assert_contains "$stderr" --reselect
  DST=$(create_database dst empty)
  GROUP=$PREFIX-new run -3 --separate-stderr replicate_topics
  assert_contains "$stderr" --reselect
}

@test "consume: keeps TOAST values in a compacted topic while their records exist" {
  create_docs_table 2
  publish_tables "${COMPACTION_OPTIONS[@]}"
  run_sql "$SRC" "UPDATE docs SET body = reverse(body)"
  compact_docs 2
  # The active segment is never compacted, and a slow commit marker would otherwise roll it.
  run_admin "set $PREFIX.public.docs segment.ms 3600000"
  run_sql "$SRC" "UPDATE docs SET n = 1 WHERE id > 0"
  run -0 publish_tables
  assert_contains "$output" "may be compacted" --reselect
  replicate_topics
  run_admin "set $PREFIX.public.docs segment.ms 100"
  compact_docs 2
  replicate_topics --from-beginning

  run_sql "$SRC" "UPDATE docs SET n = 2"
  run_pgcdc_stream --once --reselect | run_producer
  compact_docs 2
  DST=$(create_database dst reselected)
  GROUP=$PREFIX-new replicate_topics
}

@test "consume: stops where retention has removed changes that it has not read" {
  create_docs_table 1
  publish_tables
  replicate_topics
  run_sql "$SRC" "INSERT INTO docs VALUES (2)"
  publish_tables
  run_admin "set $PREFIX.public.docs retention.ms 100"
  wait_until eval '! rows docs | grep -c .'
  run -3 --separate-stderr replicate_topics
  assert_contains "$stderr" "no longer has offset" --from-beginning
}

@test "consume: reports a prefix without topics, and a record that is not a change" {
  run -2 --separate-stderr replicate_topics
  assert_contains "$stderr" "no table has a topic with prefix \"$PREFIX\""
  printf '{"id":1}\t{"ctl":"end"}\n' | put_records t
  run -3 --separate-stderr replicate_topics
  assert_contains "$stderr" "topic \"$PREFIX.public.t\", partition 0, offset 0" "not a change"
}

@test "consume: reads a schemaless decimal's scale from the target, or reports that it is missing" {
  format_envelope c 100 '{"id":1,"price":"bg==","at":1478267490123456}' | put_records t
  run -3 --separate-stderr eval 'run_consumer --once | run_pgcdc_apply'
  assert_contains "$stderr" 'column "price"' "decimal without its scale" "numeric(10,2)"
  run_sql "$DST" "DROP TABLE IF EXISTS t" "CREATE TABLE t (id int PRIMARY KEY, price numeric, at timestamp)"
  run -3 --separate-stderr eval 'run_consumer --once | run_pgcdc_apply'
  assert_contains "$stderr" "the target's numeric has none"
  run_sql "$DST" "ALTER TABLE t ALTER price TYPE numeric(10, 2)"
  run_consumer --once | run_pgcdc_apply
  assert_sql "$DST" "SELECT price, at FROM t" "1.10|2016-11-04 13:51:30.123456"
}

@test "consume: never stores Debezium's placeholder" {
  format_envelope u 100 '{"id":1,"n":1,"body":"__debezium_unavailable_value"}' | put_records t
  run -3 --separate-stderr eval 'run_consumer --once | run_pgcdc_apply'
  assert_contains "$stderr" --reselect
  PREFIX=$PREFIX-whole
  {
    format_envelope c 100 '{"id":1,"n":1,"body":"long"}'
    format_envelope u 90 '{"id":1,"n":2,"body":"__debezium_unavailable_value"}'
  } | put_records t
  DST=$(create_database dst whole)
  run_consumer --once | run_pgcdc_apply
  assert_sql "$DST" "SELECT n, body FROM t" "2|long"
}

@test "consume: a change that Debezium repeats after a restart does not undo a truncate" {
  format_change() {
    printf '%s\t{"after":%s,"source":{"schema":"public","table":"t","lsn":%d,"sequence":"[\\"%d\\"]"},"op":"%s"}\n' \
      "$3" "${3:-null}" "$2" "$2" "$1"
  }
  { format_change c 100 '{"id":1}' && format_change t 200 '' && format_change c 300 '{"id":2}'; } >changes
  put_records t <changes
  run_consumer --once | run_pgcdc_apply
  head -n 1 changes | put_records t
  run_consumer --once | run_pgcdc_apply
  assert_sql "$DST" "SELECT id FROM t" 2
}

@test "consume: stops at a value that fits another mode of Debezium's, and reads it with the mode" {
  # check_mode TYPE JSON OPTION EXPECTED
  check_mode() {
    PREFIX=mode$((++mode_count))
    run_sql "$DST" "DROP TABLE IF EXISTS t" "DROP SCHEMA IF EXISTS pgcdc CASCADE" "CREATE TABLE t (id int PRIMARY KEY, v $1)"
    format_envelope c 100 "{\"id\":1,\"v\":$2}" | put_records t
    run -3 --separate-stderr eval 'run_consumer --once | run_pgcdc_apply'
    assert_contains "$stderr" 'column "v"' "${3%=*}"
    run_consumer --once "$3" | run_pgcdc_apply
    assert_sql "$DST" "SELECT v FROM t" "$4"
  }
  check_mode timestamp 1700000000123 --time-precision=connect "2023-11-14 22:13:20.123"
  check_mode timestamp 1700000000123456000 --time-precision=nanoseconds "2023-11-14 22:13:20.123456"
  check_mode "time(3)" 49890123000 --time-precision=adaptive_time_microseconds 13:51:30.123
  check_mode bytea '"deadbeef"' --binary=hex '\xdeadbeef'
  check_mode bytea '"-_8="' --binary=base64-url-safe '\xfbff'
  check_mode "numeric(8)" '"1234"' --decimal=string 1234
}

@test "consume: a new snapshot behind a filter that drops deletes removes no row" {
  create_docs_table 3
  produce_without_deletes() { run_pgcdc_stream "$1" --once | pgcdc-filter --exclude-op d,t | run_producer --format=debezium; }
  produce_without_deletes --snapshot
  run_consumer --once | run_pgcdc_apply
  run_sql "$SRC" "DELETE FROM docs WHERE id = 1" "INSERT INTO docs VALUES (4)"
  produce_without_deletes --snapshot=always
  run_consumer --once | run_pgcdc_apply
  assert_sql "$DST" "SELECT count(*) FROM docs WHERE NOT _cdc_deleted" 4
  run -3 --separate-stderr publish_tables --format=debezium
  assert_contains "$stderr" --reset-filter
}
