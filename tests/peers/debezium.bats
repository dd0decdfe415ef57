# pgcdc-kafka beside real Debezium, on the same WAL.

load ../helpers/harness
load ../helpers/kafka
load ../helpers/debezium
SETTINGS=(listen_addresses=127.0.0.1)
export KAFKA_SETTINGS=num.partitions=3
SAMPLES=$BATS_TEST_DIRNAME/debezium

# The slots "shop" and "debezium" get the same changes, of every type.
create_changes_of_every_type() {
  run_sql "$SRC" <"$SAMPLES/setup.sql"
  run_sql "$SRC" "CREATE PUBLICATION shop FOR ALL TABLES" \
    "SELECT FROM pg_create_logical_replication_slot('shop', 'pgoutput')" \
    "SELECT FROM pg_copy_logical_replication_slot('shop', 'debezium')"
  run_sql "$SRC" <"$SAMPLES/changes.sql"
}

# run_engine [PROPERTY=VALUE...]: writes Debezium's records to the file "expected".
run_engine() { eval "$(print_engine_command debezium "$PREFIX" expected publication.name=shop "$@")" >engine.log 2>&1; }

list_debezium_topics() { cut -f1 expected | sort -u; }

# Writes the file "actual" in the same form, from the topics that Debezium used.
read_topics() {
  local topic
  for topic in $(list_debezium_topics); do read_records "$topic" '%t\t%k\t%s'; done |
    sed 's/\tNULL\t/\t\t/; s/\tNULL$/\t/' >actual
}

# Prints one line for each field of each record, with the exact text of numbers and keys.
print_fields() {
  sort -s -k1,1 "$1" | perl -ne 'chomp; ($topic, $key, $value) = split /\t/, $_, -1;
    $value =~ s/("(?:[^"\\]++|\\.)*+")|(-?\d[\d.E-]*)/$1 \/\/ "\"#$2\""/ge;
    $topic =~ s/.*\.//; $key = unpack "H*", $key; $value ||= "null"; $n{$topic}++;
    print "[\"$topic\", $n{$topic}, \"$key\", $value]\n"' |
    jq -r '"\(.[0]) \(.[1])" as $record | "\($record) key \(.[2])",
      (.[3] // {} | "\($record) order \(keys_unsorted + (.source // {} | keys_unsorted))",
        (to_entries[] | .key as $part | .value | if type == "object"
          then to_entries[] | "\($record) \($part).\(.key) \(.value | tojson)" else "\($record) \($part) \(tojson)" end))'
}

# Prints the fields that differ in any record. A column is prefixed with its table's name.
list_differences() {
  { diff <(print_fields expected) <(print_fields actual) || true; } | tee diff |
    awk '/^[<>]/ { print ($4 ~ /^(before|after)\./ || $2 == "transaction" || $4 == "key" ? $2 " " : "") $4 }' | sort -u
}

@test "debezium: the envelopes differ only where the manual says" {
  create_changes_of_every_type
  run_engine provide.transaction.metadata=true skipped.operations=none
  run_pgcdc_stream --once --messages | run_producer --format=debezium --partitions 1 --transactions --truncates
  read_topics
  assert_eq "$(wc -l <actual)" "$(wc -l <expected)"
  diff <(list_differences) <(grep -v '^#' "$SAMPLES/differences" | sort)
}

@test "debezium: decimals are the same as strings and as doubles" {
  create_changes_of_every_type
  run_sql "$SRC" "SELECT FROM pg_copy_logical_replication_slot('shop', 'start')"
  run_pgcdc_stream --once --ack=none >lines
  for mode in string double; do
    PREFIX=$PREFIX-$mode
    run_engine "decimal.handling.mode=$mode" 'table.include.list=public.(decimals|arrays|strict|keys|finish)' \
      'message.prefix.exclude.list=.*'
    run_producer --format=debezium --partitions 1 --decimal=$mode <lines
    read_topics
    assert_no_output 'comm -23 <(list_differences) <(sort "$SAMPLES/differences")'
    wait_for_released debezium
    run_sql "$SRC" "SELECT FROM pg_drop_replication_slot('debezium')" \
      "SELECT FROM pg_copy_logical_replication_slot('start', 'debezium')"
    rm expected*
  done
}

@test "debezium: JsonConverter reads pgcdc's records with Debezium's schemas, and consume reads those schemas" {
  create_changes_of_every_type
  run_engine {key,value}.converter.schemas.enable=true 'table.exclude.list=public.(unknown|keyless)' \
    'message.prefix.exclude.list=.*'
  run_pgcdc_stream --once | run_producer --format=debezium --partitions 1
  read_topics
  paste <(sort -s -k1,1 expected | cut -f3 | sed -E 's/,"payload":.*//') <(sort -s -k1,1 actual | cut -f3) |
    sed -nE 's/^(.+)\t(.+)/\1,"payload":\2}/p' >wrapped
  eval "$(print_debezium_java_command) Converter" <wrapped >converted
  # It reads NaN, the infinities and -0 of a float as 0, from either producer.
  assert_eq "$(diff converted <(sort -s -k1,1 actual | cut -f3 | grep .) | grep -oP '^> .*?"f4":\K[^,]*' | xargs)" \
    "NaN -Infinity -0.0"
  assert_eq "$(comm -23 <(sort converted) <(cut -f3 actual | sort) | wc -l)" 3

  for topic in $(list_debezium_topics); do
    grep "^$topic"$'\t' expected | cut -f2,3 | PREFIX=$PREFIX-wrapped put_records "${topic##*.}" -X partitioner=murmur2_random
  done
  PREFIX=$PREFIX-wrapped run_consumer --once | run_pgcdc_apply
  assert_sql "$DST" "SELECT fixed, free, pg_typeof(wide) FROM decimals WHERE id = 3" "-1.28|-100.5|numeric"
  assert_sql "$DST" "SELECT ts, ts3, d, t0 FROM times WHERE id = 1" \
    "2016-11-04 13:51:30.123456|2016-11-04 13:51:30.123|2016-11-04|13:51:30"
  assert_sql "$DST" "SELECT n, length(t), length(raw), cardinality(i4), cardinality(u) FROM toasted" "1|3000|3000|800|200"
}

# Removes from both databases what Debezium's format loses, and compares the rest.
compare_without_lossy_columns() {
  local side
  for side in "$SRC" "$DST"; do
    run_sql "$side" "ALTER TABLE times DROP i, DROP ttz, DROP ttz2" "ALTER TABLE bits DROP v, DROP v70" \
      "ALTER TABLE arrays DROP ttz" "DELETE FROM arrays WHERE id = 3" "UPDATE decimals SET free = trim_scale(free)" \
      "ALTER TABLE plain DROP n" "DROP TABLE unknown, keyless"
  done
  has_same_live_rows
}

@test "debezium: every type round-trips through pgcdc's topics in that format" {
  create_changes_of_every_type
  run_sql "$SRC" "SELECT setseed(0.5)" "INSERT INTO decimals (id, wide, free) SELECT g, n, n * 10 ^ (g % 90 - 45)::numeric
    FROM (SELECT g, round((random() - 0.5)::numeric * 256 ^ (g % 16)::numeric, g % 20) n FROM generate_series(10, 999) g) s"
  copy_schema
  run_pgcdc_stream --once | run_producer --format=debezium
  run_consumer --once -T keyless | run_pgcdc_apply
  compare_without_lossy_columns
}

@test "debezium: consume reads its topics from Kafka Connect, with the target's types" {
  create_changes_of_every_type
  run_sql "$SRC" "UPDATE toasted SET id = 2" "UPDATE toasted SET id = 3, n = 2" "INSERT INTO finish VALUES (2)"
  copy_schema
  run_pgcdc_stream --once --ack=none >lines
  bg_start connect "$(print_connect_command debezium "$PREFIX" publication.name=shop snapshot.mode=no_data \
    skipped.operations=none)"
  wait_until eval 'rows finish %k | grep 2'
  bg_stop connect
  # The partition that is read first may begin with a time near 1970, which fits several modes.
  run_consumer --once -T keyless -T unknown --time-precision adaptive | run_pgcdc_apply
  compare_without_lossy_columns

  # Compares keys, partitions and the headers of a key change.
  print_keys_and_partitions() {
    { rows keys '%k %p' && rows plain '%k %p' && rows whole '%k %p %h'; } | grep -v ^NULL |
      sed -E 's/,?__(pgcdc=\{[^}]*\}|debezium.context[^,]*)//g' | sort
  }
  print_keys_and_partitions >expected
  PREFIX=$PREFIX-ours
  run_producer --format=debezium <lines
  diff expected <(print_keys_and_partitions)
}

@test "debezium: its slot is handed over, with no snapshot and no gap" {
  run_sql "$SRC" "CREATE TABLE orders (id int PRIMARY KEY, total numeric(8, 2), at timestamptz, n int)" \
    "INSERT INTO orders SELECT g, g / 7.0, now(), 0 FROM generate_series(1, 50) g"
  copy_schema
  bg_start connect "$(print_connect_command debezium "$PREFIX")"
  wait_until eval 'rows orders | grep -c .'
  bg_start member 'run_consumer | run_pgcdc_apply'
  bg_start writer 'for i in {1..500}; do
    echo "UPDATE orders SET n = $i WHERE id = $i % 50 + 1; SELECT FROM pg_sleep(0.01);"
  done | psql -Xqo /dev/null "$SRC"'
  wait_until eval 'rows orders | grep -c "\"n\":100}"'

  # These are the steps of share/doc/debezium.md.
  bg_stop connect
  wait_for_released debezium
  bg_start pipe 'pgcdc-stream -d "$SRC" -S debezium --publication dbz_publication | run_producer --format=debezium'
  bg_wait writer
  run_sql "$SRC" "DELETE FROM orders WHERE id = 1"
  wait_until has_same_live_rows

  rows orders '{"partition":%p,"key":%k,"value":%s}' | sed 's/NULL}$/null}/' | jq -s . >all
  assert_eq "$(jq 'map(.value.source.version | values | .[:5]) | unique' -c all)" '["3.7.1","pgcdc"]'
  assert_eq "$(jq 'map(select(.value.op == "r")) | length' all)" 50
  assert_eq "$(jq 'map(select(.value.op == "u").value.after.n) | unique | length' all)" 500
  assert_eq "$(jq 'group_by(.key) | map(map(.partition) | unique | length) | max' all)" 1
}
