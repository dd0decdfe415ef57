# pgcdc-kafka on a broker that loses records, or that restricts its clients with ACLs and policies.

load ../helpers/harness
load ../helpers/kafka
export KAFKA_SETTINGS='authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS
create.topic.policy.class.name=CloudTopicPolicy
socket.request.max.bytes=4000000'

SHORT_COMPACTION=(--topic-config cleanup.policy=compact --topic-config segment.ms=100
  --topic-config min.cleanable.dirty.ratio=0 --topic-config delete.retention.ms=100)

# create_table ROW_COUNT: creates table t and the slot.
create_table() {
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY, note text)" "INSERT INTO t SELECT generate_series(1, $1)"
  create_slot
  TOPIC=$PREFIX.public.t
}

produce_snapshot() { pgcdc-snapshot -d "$SRC" -S shop | run_producer "$@"; }
assert_row_count() { assert_sql "$DST" "SELECT count(*) FROM t WHERE NOT _cdc_deleted" "$1"; }

# assert_consumer_stops MESSAGE [OPTION OF consume...]
assert_consumer_stops() {
  consume_into_target() { run_consumer --once "$@" | run_pgcdc_apply; }
  run -3 --separate-stderr consume_into_target "${@:2}"
  assert_contains "$stderr" "$1"
}

# compact_until KEY COUNT: updates row 1 until the topic has COUNT records of row KEY.
compact_until() {
  has_record_count() {
    run_sql "$SRC" "UPDATE t SET note = random() WHERE id = 1"
    publish_tables && assert_eq "$(rows t %k | grep -c ":$1}")" "$2"
  }
  wait_until has_record_count "$@"
}

# load_saved_topics: writes the topics of pgcdc 1.0.0, without headers, under the prefix "saved".
load_saved_topics() {
  local sample=$ROOT/tests/samples/kafka-state-1.tsv topic
  for topic in $(cut -f 1 "$sample" | uniq | grep "${1-}"); do
    grep "^$topic" "$sample" | cut -f 2- | sed "s/saved/$PREFIX/g" |
      kcat -b "$BROKERS" -P -K $'\t' -p 0 -X allow.auto.create.topics=true -t "${topic/saved/$PREFIX}"
  done
}

# put_record_with_header NUMBER ID: writes a row of the saved table with the header of pgcdc 1.0.0.
put_record_with_header() {
  grep "^saved.*\"id\":$2}" "$ROOT/tests/samples/kafka-state-1.tsv" | cut -f 2- | put_records t -H \
    "__pgcdc={\"entry\":\"5029ad843b8b004f\",\"n\":$1,\"commit_lsn\":6384688,\"lsn\":6384560,\"seq\":0}"
}

@test "losses: a group without offsets stops at expired records, and continues after a snapshot" {
  create_table 2
  publish_tables --partitions 4
  replicate_topics
  produce_snapshot
  run_admin "expire $TOPIC "{0..3}" -1"
  GROUP=$PREFIX-new assert_consumer_stops "retention has removed the records"
  assert_row_count 2

  # The empty partitions have a start offset above 0 too.
  run_sql "$SRC" "DELETE FROM t WHERE id = 2"
  produce_snapshot
  GROUP=$PREFIX-new replicate_topics
}

@test "losses: a snapshot that lost one row removes none, also under --accept-gaps" {
  create_table 3
  publish_tables
  replicate_topics
  produce_snapshot
  run_admin "expire $TOPIC 0 $(rows t %o | sed -n 5p)"
  assert_consumer_stops "no longer has offset"
  assert_consumer_stops "retention has removed the records" --from-beginning
  run -0 replicate_topics --from-beginning --accept-gaps
  assert_contains "$output" "the snapshot of table public.t is incomplete"
  run_sql "$SRC" "INSERT INTO t VALUES (4)"
  publish_tables
  replicate_topics
}

@test "losses: an expired tombstone stops a group that lags, but not a new target" {
  create_table 3
  publish_tables "${SHORT_COMPACTION[@]}"
  replicate_topics
  run_sql "$SRC" "UPDATE t SET note = 'a' WHERE id = 3" "UPDATE t SET note = 'b' WHERE id = 3"
  compact_until 3 1
  replicate_topics

  run_sql "$SRC" "DELETE FROM t WHERE id = 2"
  compact_until 2 0
  assert_consumer_stops "compaction may have removed deletes"
  assert_contains "$stderr" delete.retention.ms
  GROUP=$PREFIX-expired assert_consumer_stops "compaction may have removed deletes"
  DST=$(create_database dst empty) GROUP=$PREFIX-new replicate_topics
  produce_snapshot
  replicate_topics
}

@test "losses: a deleted or recreated topic stops both commands, and --snapshot copies it again" {
  create_table 3
  publish_tables
  replicate_topics
  produce_snapshot
  run_admin "delete $TOPIC"
  assert_consumer_stops "topic \"$TOPIC\" was deleted"
  run_admin "create $TOPIC 2"
  assert_consumer_stops "topic \"$TOPIC\" was recreated"
  assert_row_count 3

  run_sql "$SRC" "DELETE FROM t WHERE id = 1"
  run -3 --separate-stderr eval 'run_pgcdc_stream --once | run_producer'
  assert_contains "$stderr" "lost its records when topic \"$TOPIC\" was deleted"
  publish_tables
  replicate_topics
}

@test "losses: a running producer copies a deleted topic again" {
  create_table 3
  bg_start pipe 'run_pgcdc_stream --snapshot --heartbeat 1s | run_producer'
  wait_until eval 'rows t | grep -c .'
  run_admin "delete $TOPIC"
  wait_until eval 'assert_eq "$(rows t %k | wc -l)" 3'
  run_sql "$SRC" "INSERT INTO t VALUES (4)"
  wait_until eval 'assert_eq "$(rows t %k | wc -l)" 4'
  bg_signal pipe TERM pgcdc-stream
  bg_wait pipe
  assert_status 0
  replicate_topics
}

@test "losses: a consumer stops at a topic that was continued without its records" {
  create_table 3
  publish_tables
  replicate_topics
  run_admin "delete $TOPIC"
  run_sql "$SRC" "INSERT INTO t VALUES (4)"
  run -0 eval 'run_pgcdc_stream --once | run_producer --accept-gaps'
  assert_contains "$output" "its records are lost"
  assert_consumer_stops "holds record number 4"
  assert_row_count 3
}

@test "losses: the topics of 1.0.0 are read, and checked too" {
  load_saved_topics tables
  run_admin "create $PREFIX.public.t 1"
  assert_consumer_stops "was recreated"
  put_record_with_header 1 1
  put_record_with_header 2 2
  run_consumer --once | run_pgcdc_apply
  assert_row_count 2
}

@test "losses: a topic of Debezium's that is deleted or recreated stops the consumer" {
  format_envelope c 100 '{"id":1}' | put_records t
  format_envelope c 100 '{"id":1}' | sed 's/"table":"t"/"table":"other"/' | put_records other
  run_consumer --once | run_pgcdc_apply
  run_consumer --once --from-beginning | run_pgcdc_apply
  run_admin "delete $PREFIX.public.t"
  assert_consumer_stops "topic \"$PREFIX.public.t\" was deleted"
  format_envelope u 300 '{"id":1}' | put_records t
  assert_consumer_stops "was recreated"
  run_consumer --once --accept-gaps | run_pgcdc_apply
  run_consumer --once | run_pgcdc_apply
}

@test "losses: a table that is selected later gets its earlier truncate" {
  create_table 3
  publish_tables
  run_sql "$SRC" "TRUNCATE t" "INSERT INTO t VALUES (4)"
  publish_tables
  run_consumer --once -T t | run_pgcdc_apply
  replicate_topics
}

@test "restrictions: the manual's ACLs suffice, and a hidden topic stops the consumer" {
  create_table 2
  login=(-b "127.0.0.1:$(<"$WORK/services/kafka/login-port")" -X security.protocol=SASL_PLAINTEXT
    -X sasl.mechanism=PLAIN -X sasl.username=pgcdc -X sasl.password=secret)
  run_admin "allow topic "{"$PREFIX.","__pgcdc-tables.$PREFIX","__pgcdc-state.$PREFIX."}" create read write describe_configs" \
    "allow group $PREFIX read"
  run -3 --separate-stderr publish_tables "${login[@]}"
  assert_contains "$stderr" "transactional ids that begin with __pgcdc-state.$PREFIX."
  run_admin "allow transactional_id __pgcdc-state.$PREFIX. write"
  publish_tables "${login[@]}"
  replicate_topics "${login[@]}"

  produce_snapshot
  run_admin "deny topic $TOPIC all"
  assert_consumer_stops "topic \"$TOPIC\": Broker: Topic authorization failed" "${login[@]}"
  assert_row_count 2
}

@test "restrictions: pgcdc's own topics satisfy the policy of a cloud service" {
  PREFIX=cloud
  create_table 1
  run -3 --separate-stderr publish_tables --topic-config segment.bytes=16777216
  assert_contains "$stderr" "segment.bytes must be at least 52428800"
  publish_tables
  replicate_topics
}

@test "restrictions: an existing schema topic gets compacted, and may have several partitions" {
  create_table 1
  run_admin "create __pgcdc-tables.$PREFIX 3"
  run -0 publish_tables
  assert_contains "$output" "set cleanup.policy=compact on topic \"__pgcdc-tables.$PREFIX\""
  assert_no_output publish_tables
  replicate_topics

  PREFIX=$PREFIX-expired
  load_saved_topics tables
  run_admin "expire __pgcdc-tables.$PREFIX 0 1"
  assert_consumer_stops "retention has removed records of pgcdc's topic"
  run -3 --separate-stderr publish_tables
  assert_contains "$stderr" cleanup.policy=compact
}

@test "restrictions: batches stay below a low max.message.bytes" {
  create_table 2000
  run_sql "$SRC" "UPDATE t SET note = md5(id::text)"
  publish_tables --topic-config max.message.bytes=8000
  assert_eq "$(rows t %k | wc -l)" 2000
}

@test "restrictions: an oversized record is status 3, whichever limit of the broker it exceeds" {
  create_table 0
  publish_tables
  run_sql "$SRC" "INSERT INTO t SELECT 0, string_agg(md5(g::text), '') FROM generate_series(1, 70000) g;
    INSERT INTO t SELECT generate_series(1, 5000)"
  run -3 --separate-stderr publish_tables -X message.max.bytes=9000000
  assert_contains "$stderr" "2.1 MB to topic \"$TOPIC\"" "too large"

  run_sql "$SRC" "UPDATE t SET note = (SELECT string_agg(md5(g::text), '') FROM generate_series(1, 200000) g) WHERE id = 0"
  PREFIX=$PREFIX-request run -3 --separate-stderr publish_tables -X message.max.bytes=9000000 --timeout 3s
  assert_contains "$stderr" "6.1 MB" "too large"
}

@test "restrictions: an oversized message is skipped only if it is untrusted" {
  create_table 0
  run_sql "$SRC" "SELECT FROM pg_logical_emit_message(true, 'large', repeat('x', 1000000))" \
    "SELECT FROM pg_logical_emit_message(true, 'small', 'x')"
  run_pgcdc_stream --once --messages --ack=none >lines
  run -3 --separate-stderr run_producer < <(jq -c 'del(.untrusted)' lines)
  assert_contains "$stderr" "too large"
  run -0 run_producer < <(jq -c 'if .op then .untrusted = true else . end' lines)
  assert_contains "$output" "skipped the untrusted message"
  assert_eq "$(read_records "$PREFIX.message" %k)" '{"prefix":"small"}'
}

@test "topic names: tables whose names collide get a topic each, and keep it" {
  run_sql "$SRC" 'CREATE TABLE "用户" (id int PRIMARY KEY)' 'CREATE TABLE "a.b" (id int PRIMARY KEY)' \
    'CREATE TABLE a_b (id int PRIMARY KEY)' 'INSERT INTO "用户" VALUES (1)' 'INSERT INTO a_b VALUES (1)'
  create_slot
  publish_tables
  run_sql "$SRC" 'CREATE TABLE "订单" (id int PRIMARY KEY)' 'INSERT INTO "订单" VALUES (1)'
  pgcdc-slot add shop -d "$SRC" -t '"订单"'
  run -0 publish_tables
  assert_contains "$output" "collides with another table's topic"
  run_sql "$SRC" 'INSERT INTO "订单" VALUES (2)' 'INSERT INTO "a.b" VALUES (2)' 'INSERT INTO "用户" VALUES (2)'
  assert_no_output publish_tables
  assert_eq "$(rows __ | jq -r .source.table | xargs)" "用户 用户"
  assert_eq "$(kcat -b "$BROKERS" -L | grep -c "topic \"$PREFIX.public")" 4
  replicate_topics
}

@test "topic names: a compacted topic that 1.0.0 shared between two tables stops the producer" {
  load_saved_topics tables
  read_records "__pgcdc-tables.$PREFIX" '%k\t%s' -c 1 | sed 's/5029ad/000000/g; s/"t"/"other"/g; s/16385/16999/g' |
    kcat -b "$BROKERS" -P -K $'\t' -t "__pgcdc-tables.$PREFIX"
  run_admin "create $PREFIX.public.t 1 compact"
  run -3 --separate-stderr run_producer -f "$ROOT/tests/samples/sink-state-1.ndjson"
  assert_contains "$stderr" "tables public.t and public.other share topic"
}

@test "kafka: a claim check carries a row and an outbox event of 3 MB through default topics" {
  run_sql "$SRC" "CREATE TABLE docs (id int PRIMARY KEY, body text)" \
    "CREATE TABLE outbox (id int PRIMARY KEY, aggregatetype text, aggregateid text, payload text)"
  create_slot
  run_sql "$SRC" "INSERT INTO docs SELECT 1, string_agg(md5(g::text), '') FROM generate_series(1, 100000) g" \
    "INSERT INTO outbox SELECT id, '$PREFIX', 'k', body FROM docs"
  store_events() { run_pgcdc_stream --once "$@" | pgcdc-outbox -t outbox | pgcdc-claim-check store --url objects; }
  store_events --ack=none >stored
  run -3 run_producer --topic-prefix "$PREFIX-debezium" --format=debezium -f stored
  assert_contains "$output" "claim check references"

  store_events | run_producer
  run_consumer --once | pgcdc-claim-check fetch --url objects | run_pgcdc_apply
  assert_sql "$DST" "SELECT md5(body) FROM docs" "$(run_sql "$SRC" "SELECT md5(body) FROM docs")"
  assert_contains "$(read_records "outbox.event.$PREFIX" %h)" 'claim_check={"url"'
  assert_eq "$(wc -c <"objects/$(read_records "outbox.event.$PREFIX" | jq -r .url)")" 3200000
}
