# pgcdc-kafka produce on a real broker, read back with kcat.

load ../helpers/harness
load ../helpers/cookbook
load ../helpers/kafka
load ../helpers/chunked_copy
CLUSTERS=src

create_orders_table() {
  run_sql "$SRC" "CREATE TABLE orders (id int PRIMARY KEY, note text)" "$@"
  create_slot
}

@test "produce: writes the stream's own lines, keyed, with a tombstone after each delete" {
  create_orders_table
  run_sql "$SRC" "INSERT INTO orders VALUES (1, 'a')" "UPDATE orders SET note = 'b'" \
    "UPDATE orders SET id = 2" "DELETE FROM orders" "TRUNCATE orders"
  run_pgcdc_stream --once | tee lines | run_producer
  assert_eq "$(rows orders | grep -v NULL)" "$(grep '^{"op"' lines)"
  assert_eq "$(rows orders '%k %s' | sed -E 's/ \{"op":"(.).*/ \1/' | xargs -d '\n')" \
    '{"id":1} c {"id":1} u {"id":1} d {"id":1} NULL {"id":2} c {"id":2} d {"id":2} NULL {} t'
  assert_eq "$(rows orders %h | grep -o '^__debezium[^,]*' | xargs -d '\n')" \
    '__debezium.newkey={"id":2} __debezium.newkey={"id":2} __debezium.oldkey={"id":1}'
  (($(get_slot_position shop) >= $(jq -s 'map(.source.commit_lsn) | max' lines)))
}

@test "produce: creates topics with --partitions, and partitions keys like the Java client" {
  create_orders_table "INSERT INTO orders SELECT generate_series(1, 200)" "CREATE TABLE empty (id int PRIMARY KEY)"
  publish_tables --partitions 7
  assert_contains "$(kcat -b "$BROKERS" -L)" "\"$PREFIX.public.empty\" with 7 partitions"
  rows orders '%k\tx' | put_records empty -X partitioner=murmur2_random
  assert_eq "$(rows orders '%k %p' | sort)" "$(rows empty '%k %p' | sort)"
  assert_eq "$(rows orders %p | sort -u | wc -l)" 7
}

@test "produce: writes a snapshot once, and skips repeated input" {
  create_orders_table "INSERT INTO orders VALUES (1, 'a')"
  run_pgcdc_stream --snapshot --once | tee first | run_producer
  run_sql "$SRC" "INSERT INTO orders VALUES (2, 'b')"
  run_pgcdc_stream --snapshot --once | tee second | run_producer
  cat first second | run_producer
  assert_eq "$(rows orders | jq -r '.op + .after.note' | xargs)" "ra cb"
}

@test "produce: a read_committed consumer sees each change once after repeated kills" {
  create_orders_table
  bg_start writer 'for i in {0..299}; do
    echo "INSERT INTO orders SELECT generate_series($i * 100 + 1, $i * 100 + 100); SELECT FROM pg_sleep(0.01);"
  done | psql -Xqo /dev/null "$SRC"'
  for program in pgcdc-kafka pgcdc-stream pgcdc-kafka pgcdc-kafka pgcdc-stream pgcdc-kafka; do
    wait_for_released shop
    bg_start pipe 'run_pgcdc_stream --snapshot | run_producer --partitions 3 --batch-size 16kB'
    wait_for_streaming shop
    sleep "0.$((RANDOM % 5 + 1))"
    bg_signal pipe KILL "$program"
    bg_wait pipe
  done
  bg_wait writer
  wait_for_released shop
  publish_tables --partitions 3
  assert_eq "$(rows orders %k | tr -dc '0-9\n' | sort -n | cksum)" "$(seq 30000 | cksum)"
}

@test "produce: the uncommitted records of a killed producer stay invisible" {
  create_orders_table
  run_sql "$SRC" "INSERT INTO orders SELECT generate_series(1, 5000)"
  run_pgcdc_stream --once --ack=none >lines
  bg_start pipe '{ head -n 4000 lines; sleep 600; } | run_producer --batch-size 16kB'
  wait_until eval 'rows orders %k -X isolation.level=read_uncommitted | grep -c .'
  bg_kill pipe
  assert_no_output 'rows orders'
  run_producer <lines
  assert_eq "$(rows orders %k | wc -l)" 5000
}

@test "produce: a second producer of the feed fences the first" {
  create_orders_table
  bg_start pipe 'run_pgcdc_stream --snapshot | run_producer'
  wait_until eval 'read_records "__pgcdc-tables.$PREFIX" %k | grep snapshot'
  pgcdc-snapshot -d "$SRC" -S shop | run_producer
  run_sql "$SRC" "INSERT INTO orders VALUES (1)"
  bg_wait pipe
  assert_status 2
  assert_contains "$stderr" "Another pgcdc-kafka has taken over this feed"
  wait_for_released shop
  publish_tables
  assert_eq "$(rows orders %k)" '{"id":1}'
}

@test "produce: a message that is too large stops it, and loses nothing" {
  create_orders_table
  publish_tables --topic-config max.message.bytes=100000
  run_sql "$SRC" "INSERT INTO orders VALUES (1, 'small')"
  run_pgcdc_stream --once --ack=none >first
  run_sql "$SRC" "INSERT INTO orders SELECT 2, string_agg(md5(g::text), '') FROM generate_series(1, 200000) g"

  # The client rejects the record first; with a higher limit, the broker does.
  run -3 --separate-stderr publish_tables
  assert_contains "$stderr" "could not write a message of 6.1 MB to topic \"$PREFIX.public.orders\"" \
    "too large" "-X message.max.bytes"
  run -3 --separate-stderr publish_tables -X message.max.bytes=8000000
  assert_contains "$stderr" "too large" "max.message.bytes"

  PREFIX=$PREFIX-large
  publish_tables -X message.max.bytes=8000000 --topic-config max.message.bytes=8000000
  assert_eq "$(rows orders | jq -r '.after.note | length' | tail -n 1)" 6400000
}

@test "produce: --dead-letter stores oversized records, and their replay sends the current row" {
  create_orders_table
  publish_tables
  run_sql "$SRC" "INSERT INTO orders VALUES (1, 'a'), (2, repeat('x', 3000000)), (3, 'b')" \
    "SELECT FROM pg_logical_emit_message(true, 'p', repeat('x', 3000000))"
  wait_for_released shop
  run_pgcdc_stream --once --messages --ack=none | jq -c 'del(.untrusted)' >saved
  run -3 run_producer -f saved
  assert_contains "$output" "key (id)=(2)"
  run_producer -f saved --dead-letter dead
  assert_eq "$(rows orders %k | xargs -d '\n')" '{"id":1} {"id":3}'
  assert_eq "$(jq -r '.op + (.key.id | tostring)' dead | xargs)" "c2 mnull"
  sed -i 2d dead
  run_sql "$SRC" "UPDATE orders SET note = 'newer' WHERE id = 2"
  wait_for_released shop
  bg_start pipe 'run_pgcdc_stream --snapshot | run_producer'
  pgcdc-snapshot -d "$SRC" -S shop --incremental --replay dead --wait
  assert_eq "$(rows orders | jq -r '.op + .after.note' | xargs)" "ca cb unewer rnewer"
}

@test "produce: a broker that goes down stops it and its consumer with status 2, and loses nothing" {
  create_orders_table
  bg_start pipe 'run_pgcdc_stream --snapshot | run_producer --timeout 6s'
  run_sql "$SRC" "INSERT INTO orders VALUES (1)"
  wait_until eval 'rows orders | grep -c .'
  bg_start member 'run_consumer --timeout 6s --ack=write'
  wait_for_stdout member '"op"'
  service_kill kafka
  run_sql "$SRC" "INSERT INTO orders VALUES (2)"
  bg_wait member
  assert_status 2
  bg_wait pipe
  assert_status 2
  assert_contains "$stderr" "the Kafka brokers do not answer" "Nothing is lost"
  service_start kafka
  publish_tables
  assert_eq "$(rows orders %k | xargs -d '\n')" '{"id":1} {"id":2}'
}

@test "produce: a suspended broker stops it and a consumer in the middle of a commit" {
  create_orders_table "INSERT INTO orders VALUES (1)"
  publish_tables
  bg_start pipe 'run_pgcdc_stream | run_producer --timeout 6s'
  wait_for_streaming shop
  read -r BROKER_PID _ <"$WORK/services/kafka/process"
  export BROKER_PID
  # The sink suspends the broker and then acknowledges, so the commit is never answered.
  bg_start member 'run_consumer --timeout 6s | pgcdc-ack -- sh -c "cat && kill -STOP $BROKER_PID"'
  wait_for_stdout member '"op"'
  bg_wait member
  assert_eq "${statuses% *}" 2
  assert_contains "$stderr" "the Kafka brokers do not answer"
  run_sql "$SRC" "INSERT INTO orders VALUES (2)"
  bg_wait pipe
  assert_status 2
  kill -CONT "$BROKER_PID"
  publish_tables
  assert_eq "$(rows orders %k | xargs -d '\n')" '{"id":1} {"id":2}'
}

@test "produce: authenticates with the settings of -F and -X" {
  create_orders_table "INSERT INTO orders VALUES (1)"
  printf '%s\n' security.protocol=SASL_PLAINTEXT sasl.mechanism=PLAIN sasl.username=pgcdc \
    sasl.password=hunter2 >kafka.conf
  login=(-b "127.0.0.1:$(<"$WORK/services/kafka/login-port")" -F kafka.conf)
  run -3 --separate-stderr run_producer -v "${login[@]}" </dev/null
  assert_contains "$stderr" "refused the login"
  assert_lacks "$stderr" hunter2
  publish_tables "${login[@]}" -X sasl.password=secret
  assert_eq "$(run_consumer --once --ack=none "${login[@]}" -X sasl.password=secret | grep -c '^{"op"')" 1
}

@test "produce: --key keys a table that has no key, and an update of it is a delete and a create" {
  run_sql "$SRC" "CREATE TABLE log (who text, n int)" "ALTER TABLE log REPLICA IDENTITY FULL"
  create_slot
  run_sql "$SRC" "INSERT INTO log VALUES ('a', 1)" "UPDATE log SET n = 2" "UPDATE log SET who = 'b'"
  run -1 --separate-stderr eval 'run_pgcdc_stream --once | run_producer --key log=whom'
  assert_contains "$stderr" '--key names column "whom", which table public.log does not have'
  run_pgcdc_stream --once | run_producer --key public.log:who
  assert_eq "$(rows log '%k %s' | sed -E 's/ \{"op":"(.).*/ \1/' | xargs -d '\n')" \
    '{"who":"a"} c {"who":"a"} u {"who":"a"} d {"who":"a"} NULL {"who":"b"} c'
  assert_eq "$(rows log | tail -n 1 | jq -c '[.after, .moved_from]')" '[{"who":"b","n":2},{"who":"a"}]'
}

@test "produce: writes heartbeats and transactions only on request" {
  create_orders_table
  publish_tables
  assert_lacks "$(kcat -b "$BROKERS" -L)" "heartbeat.$PREFIX\""
  run_sql "$SRC" "INSERT INTO orders VALUES (1), (2)" "DELETE FROM orders WHERE id = 1"
  publish_tables --heartbeat --transactions --no-tombstones
  assert_eq "$(read_records "__debezium-heartbeat.$PREFIX" %k -c 1)" "{\"serverName\":\"$PREFIX\"}"
  assert_eq "$(read_records "$PREFIX.transaction" | jq -r '"\(.status):\(.event_count)"' | xargs)" \
    "BEGIN:null END:2 BEGIN:null END:1"
  assert_eq "$(rows orders | jq -r .op | xargs)" "c c d"
}

@test "produce: routes the events of an outbox" {
  run_sql "$SRC" "CREATE TABLE outbox (id int PRIMARY KEY, aggregatetype text, aggregateid text, payload jsonb)" \
    "INSERT INTO outbox VALUES (1, 'Order', '42', '{\"a\": 1}')"
  create_slot
  run_pgcdc_stream --snapshot --once | pgcdc-outbox | run_producer
  run_sql "$SRC" "INSERT INTO outbox VALUES (2, 'Order', '43', NULL)" "DELETE FROM outbox"
  run_pgcdc_stream --snapshot --once | pgcdc-outbox | run_producer
  run_sql "$SRC" "INSERT INTO outbox VALUES (3, 'Order', '44', '[]')"
  run_pgcdc_stream --snapshot --once | pgcdc-outbox | run_producer --format=debezium
  assert_eq "$(read_records outbox.event.Order '%k %h %s' | xargs -d '\n')" \
    '42 id=1 {"a": 1} 43 id=2 NULL "44" id=3 "[]"'
  assert_lacks "$(kcat -b "$BROKERS" -L)" "$PREFIX.public.outbox"
}

@test "produce: the commands of outbox.md" {
  print_guide_block outbox "Set up" 1 sql | run_sql "$SRC"
  print_guide_block outbox "Set up" 1 | bash -e
  print_guide_block outbox "Set up" 2 sql | run_sql "$SRC"
  bg_start pipe "$(print_guide_block outbox "Publish to Kafka" 1)"
  wait_until eval '[[ $(read_records outbox.event.order "%k %s") == "4812 {\"total\": 150}" ]]'
  bg_stop pipe
  wait_for_released outbox

  run_sql "$SRC" "INSERT INTO outbox VALUES (DEFAULT, 'scan', '1', 'Scanned', to_jsonb(repeat('x', 2000000)))"
  bg_start pipe "$(print_guide_block outbox "Large payloads" 1 | sed 's,s3://events/outbox,objects,')"
  wait_until eval '[[ $(read_records outbox.event.scan | jq .size) == 2000002 ]]'
}

@test "produce: stops at a value that Debezium's format cannot represent" {
  run_sql "$SRC" "CREATE TABLE prices (id int PRIMARY KEY, n numeric)" "INSERT INTO prices VALUES (7, 'NaN')"
  create_slot
  run -3 --separate-stderr publish_tables --format=debezium
  assert_contains "$stderr" "key (id)=(7)" 'cannot hold "NaN" in column "n"' --decimal=string
  publish_tables --format=debezium --decimal=string
  assert_eq "$(rows prices | jq -c '[.op, .source.snapshot, .after.n]')" '["r","true","NAN"]'
}

@test "produce: rejects the topics of another database without --replace" {
  create_orders_table "INSERT INTO orders VALUES (1)"
  publish_tables
  other=$(create_database src other)
  run_sql "$other" "CREATE TABLE orders (id int PRIMARY KEY)" "INSERT INTO orders VALUES (2)"
  pgcdc-snapshot -d "$other" >lines
  run -3 --separate-stderr run_producer <lines
  assert_contains "$stderr" "holds the changes of another database" --replace
  assert_eq "$(rows orders %k)" '{"id":1}'
  run_producer --replace <lines
  assert_eq "$(rows orders %k | wc -l)" 2
}

@test "produce: continues from a saved state of version 1" {
  local saved=$ROOT/tests/samples/kafka-state-1.tsv topic
  for topic in $(cut -f 1 "$saved" | uniq); do
    grep "^$topic" "$saved" | cut -f 2- |
      kcat -b "$BROKERS" -P -K $'\t' -p 0 -X allow.auto.create.topics=true -t "$topic"
  done
  PREFIX=saved
  run_producer -f "$ROOT/tests/samples/sink-state-1.ndjson"
  assert_eq "$(rows t %k | xargs -d '\n')" '{"id":1} {"id":2} {"id":3}'
}

@test "produce: consumers keep the old rows until a chunked copy ends, also after kill -9" {
  export SINK=run_producer
  DST=$(create_database src chunked_target)
  create_big_table
  sync_sink
  replicate_topics
  rewrite_big_table
  run_until_last_chunk
  run_consumer --once | run_pgcdc_apply
  assert_sql "$DST" "SELECT count(*) FROM big WHERE NOT _cdc_deleted" 6000
  sync_sink
  replicate_topics
  kill_during_resyncs 2 1200
  replicate_topics
}
