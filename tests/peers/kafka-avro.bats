# pgcdc-kafka's formats with schemas, on Apicurio Registry and beside real Debezium.

load ../helpers/harness
load ../helpers/kafka
load ../helpers/debezium
SETTINGS=(listen_addresses=127.0.0.1 max_replication_slots=20 max_wal_senders=20)
SAMPLES=$BATS_TEST_DIRNAME/debezium

setup_file() {
  harness_setup_file
  service_start apicurio >"$WORK/registry-address" &
  BROKERS=$(service_start kafka)
  wait $!
  REGISTRY_ADDRESS=$(<"$WORK/registry-address")
  REGISTRY=http://$REGISTRY_ADDRESS/apis/ccompat/v6
  PYTHON=$("$ROOT/tests/support/fetch-python" avro)
  export BROKERS REGISTRY REGISTRY_ADDRESS PYTHON
}

teardown_file() {
  service_kill apicurio
  service_kill kafka
  harness_teardown_file
}

run_avro_reader() { "$PYTHON" "$BATS_TEST_DIRNAME/python/read_avro.py" "$BROKERS" "$REGISTRY" "$@"; }
publish_avro() { publish_tables --format=avro --schema-registry "$REGISTRY" "$@"; }
replicate_avro() { replicate_topics --schema-registry "$REGISTRY"; }
count_versions() { curl -fs "$REGISTRY/subjects/$PREFIX.public.$1/versions" | jq length; }

# set_rule SUBJECT LEVEL
set_rule() {
  curl -fso /dev/null -X PUT -H 'Content-Type: application/json' -d "{\"compatibility\":\"$2\"}" \
    "$REGISTRY/config/$PREFIX.public.$1"
}

# Each has a name, pgcdc's options, and Debezium's properties. Only one uses Avro, since concurrent
# registrations can fail in this version of Apicurio.
VARIANTS=(
  'avro|--format=avro --transactions --heartbeat|provide.transaction.metadata=true heartbeat.interval.ms=500'
  'connect|--format=debezium-schemas --time-precision=connect --binary=hex --interval=string --decimal=double|time.precision.mode=connect binary.handling.mode=hex interval.handling.mode=string decimal.handling.mode=double'
  'json|--format=debezium-schemas --transactions --heartbeat|provide.transaction.metadata=true heartbeat.interval.ms=500'
  'iso|--format=debezium-schemas --time-precision=isostring --binary=base64-url-safe --decimal=string|time.precision.mode=isostring binary.handling.mode=base64-url-safe decimal.handling.mode=string'
  'micro|--format=debezium-schemas --time-precision=microseconds --binary=base64|time.precision.mode=microseconds binary.handling.mode=base64'
)

# Prints the properties of a connector that writes Confluent's wire format.
print_avro_properties() {
  printf '%s\n' {field,schema}.name.adjustment.mode=avro \
    {key,value}.converter=io.apicurio.registry.utils.converter.AvroConverter \
    {key,value}.converter.apicurio.registry.{"url=http://$REGISTRY_ADDRESS/apis/registry/v2",auto-register=true} \
    {key,value}.converter.apicurio.registry.{as-confluent=true,use-id=contentId,headers.enabled=false}
}

print_connect_errors() { bg_get_stderr connect | grep -A 2 -E 'ERROR|^Caused by'; }

# Runs a connector for each variant, on one Kafka Connect worker, up to the table "finish".
run_connectors() {
  local variant name options properties command files=()
  command=$(print_connect_command worker unused)
  for variant in "${VARIANTS[@]}"; do
    IFS='|' read -r name options properties <<<"$variant"
    run_sql "$SRC" "SELECT FROM pg_copy_logical_replication_slot('shop', '$name')"
    # shellcheck disable=SC2086
    print_debezium_properties "$name" "${PREFIX}_$name" publication.name=shop snapshot.mode=no_data \
      skipped.operations=none $properties >"$name.properties"
    if [[ $options == *avro* ]]; then
      print_avro_properties
    else
      printf '%s\n' {key,value}.converter{=org.apache.kafka.connect.json.JsonConverter,.schemas.enable=true}
    fi >>"$name.properties"
    files+=("$name.properties")
  done
  command=${command/\' org.apache/\':\'$("$ROOT/tests/support/fetch-jars" avro-converter)\' org.apache}
  bg_start connect "${command% *} ${files[*]}"
  for name in "${files[@]%.*}"; do
    DEADLINE=240 wait_until eval "print_connect_errors || read_records ${PREFIX}_$name.public.finish %o | grep ."
  done
  for name in avro json; do wait_until eval "read_records __debezium-heartbeat.${PREFIX}_$name %o -c 1 | grep ."; done
  bg_kill connect
  assert_fails print_connect_errors
}

@test "avro: schemas, keys and values are Debezium's in each mode, and consume reads both producers" {
  local variant name options topics
  run_sql "$SRC" <"$SAMPLES/setup.sql"
  run_sql "$SRC" "DROP TABLE unknown" "CREATE PUBLICATION shop FOR ALL TABLES" \
    "SELECT FROM pg_create_logical_replication_slot('shop', 'pgoutput')"
  grep -v 'INTO unknown' "$SAMPLES/changes.sql" | run_sql "$SRC"
  run_connectors
  handover_ms=$(date +%s%3N)

  PREFIX=${PREFIX}_avro run_consumer --once --schema-registry "$REGISTRY" -T keyless | run_pgcdc_apply
  assert_sql "$DST" "SELECT fixed, free, pg_typeof(wide) FROM decimals WHERE id = 3" "-1.28|-100.5|numeric"
  assert_sql "$DST" "SELECT ts, ts3, d, t0 FROM times WHERE id = 1" \
    "2016-11-04 13:51:30.123456|2016-11-04 13:51:30.123|2016-11-04|13:51:30"
  assert_sql "$DST" "SELECT n, length(t), length(raw), cardinality(i4), cardinality(u) FROM toasted" "1|3000|3000|800|200"

  run_pgcdc_stream --once --messages --ack=none >lines
  for variant in "${VARIANTS[@]}"; do
    IFS='|' read -r name options _ <<<"$variant"
    [[ $options != *avro* ]] || options+=" --schema-registry $REGISTRY"
    # shellcheck disable=SC2086
    PREFIX=${PREFIX}_$name run_producer --truncates $options <lines
  done
  mapfile -t topics < <(kcat -b "$BROKERS" -L -J | jq -r '.topics[].topic' | grep "${PREFIX}_" | grep -v ^__pgcdc)
  run_avro_reader compare "$handover_ms" "${topics[@]}" >differences 2>details || fail "$(tail details)"
  assert_contains "$(<differences)" "${PREFIX}_"{avro,connect,json,iso,micro}".public.times .value.source.version"
  assert_no_output 'sort -u differences | { grep -vEf <(grep -v "^#" "$SAMPLES/schema-differences") || true; }'
}

@test "avro: every type round-trips, with unchanged TOAST values and adjusted names" {
  local options side
  run_sql "$SRC" <"$SAMPLES/setup.sql"
  run_sql "$SRC" "CREATE PUBLICATION shop FOR ALL TABLES" \
    "CREATE TABLE large (id int PRIMARY KEY, \"1st\" int, b bool[], n numeric[], f numeric(9, 2)[], p point[])" \
    "ALTER TABLE large ALTER b SET STORAGE EXTERNAL, ALTER n SET STORAGE EXTERNAL, ALTER f SET STORAGE EXTERNAL,
      ALTER p SET STORAGE EXTERNAL" "SELECT FROM pg_create_logical_replication_slot('shop', 'pgoutput')"
  run_sql "$SRC" <"$SAMPLES/changes.sql"
  run_sql "$SRC" "INSERT INTO large SELECT 1, 0, array_fill(true, '{3000}'), n, n, array_fill(point(1, 2), '{300}')
    FROM array_fill(1.25, '{600}') n" 'UPDATE large SET "1st" = 1'
  copy_schema
  run_pgcdc_stream --once | run_producer --format=avro --schema-registry "$REGISTRY" --binary=hex --interval=string \
    --time-precision=isostring
  run -3 run_consumer --once --ack=none
  assert_contains "$output" --schema-registry
  run_consumer --once --schema-registry "$REGISTRY" -T keyless | run_pgcdc_apply
  # Removes what Debezium's types lose.
  for side in "$SRC" "$DST"; do
    run_sql "$side" "ALTER TABLE times DROP ttz, DROP ttz2" "ALTER TABLE bits DROP v, DROP v70" "ALTER TABLE arrays DROP ttz" \
      "DELETE FROM arrays WHERE id = 3" "UPDATE decimals SET free = trim_scale(free)" "DROP TABLE keyless"
  done
  has_same_live_rows
}

@test "avro: migrations register versions, a NULL stays NULL, and a refused version stops before its records" {
  run_sql "$SRC" "CREATE TABLE t (id serial PRIMARY KEY, n int DEFAULT 7, v text)" "INSERT INTO t VALUES (1, NULL, 'a')"
  create_slot
  publish_avro
  set_rule t-value BACKWARD
  run_sql "$SRC" "ALTER TABLE t ADD price numeric(6, 2) NOT NULL DEFAULT 1.5, ADD free numeric NOT NULL DEFAULT 200,
    ADD note text DEFAULT 'x', ALTER v SET NOT NULL" "INSERT INTO t VALUES (2, NULL, 'b', 2.5, 1, NULL)"
  publish_avro
  assert_eq "$(count_versions t-value) $(count_versions t-key)" "2 1"
  assert_eq "$(run_avro_reader print "$PREFIX.public.t" | jq -c '[.key.id, (.value.after | .n, .price, .note)]' | xargs)" \
    '[1,null,null,null] [2,null,2.50,null]'

  run_sql "$SRC" "DELETE FROM t" "ALTER TABLE t ADD amount int NOT NULL" "INSERT INTO t (id, v, amount) VALUES (3, 'c', 5)"
  run -3 publish_avro
  assert_contains "$output" 'column "amount" is new' BACKWARD "$PREFIX.public.t-value"
  assert_eq "$(count_versions t-value)" 2
  assert_lacks "$(run_avro_reader print "$PREFIX.public.t")" amount
  run_sql "$SRC" "ALTER TABLE t ALTER amount DROP NOT NULL"
  publish_avro

  run_sql "$SRC" "ALTER TABLE t ALTER n TYPE text" "UPDATE t SET n = 'seven'"
  run -3 publish_avro
  assert_contains "$output" 'column "n" changed its type'
  set_rule t-value NONE
  publish_avro
  assert_eq "$(count_versions t-value)" 4
  replicate_avro
}

@test "avro: a row that is older than its column's NOT NULL keeps its null, and invalid tables are named" {
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY, n int, grid int[])"
  create_slot
  run_sql "$SRC" "INSERT INTO t VALUES (1, NULL)" "UPDATE t SET n = 1" "ALTER TABLE t ALTER n SET NOT NULL"
  run_pgcdc_stream --once | run_producer --format=avro --schema-registry "$REGISTRY"
  assert_eq "$(run_avro_reader print "$PREFIX.public.t" | jq .value.after.n | xargs)" "null 1"

  run_sql "$SRC" "UPDATE t SET grid = '{{1},{2}}'"
  run_pgcdc_stream --once --ack=none >lines
  run -3 run_producer --format=avro --schema-registry "$REGISTRY" <lines
  assert_contains "$output" 'column "grid"' --format=lines
  run_sql "$SRC" 'ALTER TABLE t ADD "a b" int, ADD a_b int' "UPDATE t SET grid = NULL"
  run -3 eval 'pgcdc-snapshot -d "$SRC" -t t | PREFIX=$PREFIX-names run_producer --format=avro --schema-registry "$REGISTRY"'
  assert_contains "$output" '"a b" and "a_b"'
}

@test "avro: the remaining time modes are written with their types, and read back" {
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY, ts timestamp(3), tm time(3), d date)" \
    "INSERT INTO t VALUES (1, '1969-12-31 23:59:59.5', '00:00:01.5', '1970-01-03')"
  pgcdc-snapshot -d "$SRC" -t t >lines
  check_time_mode() {
    local PREFIX=$PREFIX$1
    run_producer --format=avro --schema-registry "$REGISTRY" "--time-precision=$1" <lines
    assert_eq "$(run_avro_reader print "$PREFIX.public.t" | jq -r '.value.after | "\(.ts)|\(.tm)|\(.d)"')" "$2"
    assert_contains "$(curl -fs "$REGISTRY/subjects/$PREFIX.public.t-value/versions/latest")" "$3"
    assert_contains "$(run_consumer --once --ack=none --schema-registry "$REGISTRY")" \
      '"ts":"1969-12-31T23:59:59.5","tm":"00:00:01.5","d":"1970-01-03"'
  }
  check_time_mode nanoseconds '-500000000|1500000000|2' io.debezium.time.NanoTimestamp
  check_time_mode adaptive_time_microseconds '-500|1500000|2' io.debezium.time.MicroTime
  check_time_mode connect '1969-12-31 23:59:59.500000+00:00|00:00:01.500000|1970-01-03' time-millis
}

@test "avro: a key keeps the schema id that Debezium registered" {
  run_sql "$SRC" "CREATE TABLE t (id serial PRIMARY KEY)" "INSERT INTO t VALUES (1)"
  id=$(jq -n --arg namespace "$PREFIX.public.t" '{schema: {type: "record", name: "Key", $namespace,
      fields: [{name: "id", type: {type: "int", "connect.default": 0}, default: 0}]} | tojson}' |
    curl -fs -H 'Content-Type: application/json' -d @- "$REGISTRY/subjects/$PREFIX.public.t-key/versions" | jq .id)
  create_slot
  publish_avro
  assert_eq "$(rows t %k | od -An -tx1 | tr -d ' ')" "$(printf '00%08x020a' "$id")"
}

@test "avro: an unreachable registry is status 2 and loses nothing; TLS and basic authentication work" {
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY)" "INSERT INTO t VALUES (1)"
  create_slot
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
    -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem 2>/dev/null
  cat key.pem cert.pem >both.pem
  echo cdc:s3cret >login
  echo s3cret >password
  bg_start proxy "\"\$ROOT/tests/support/http-proxy\" $REGISTRY_ADDRESS both.pem"
  wait_for_stdout proxy :
  REGISTRY=https://cdc@$(bg_get_stdout proxy)/apis/ccompat/v6
  SCHEMA_REGISTRY_PASSWORD=wr0ng run -3 publish_avro --cacert cert.pem
  assert_contains "$output" 401 --password-file
  assert_lacks "$output" wr0ng
  publish_avro --cacert cert.pem --password-file password

  run_sql "$SRC" "INSERT INTO t VALUES (2)"
  unreachable=http://127.0.0.1:$(find_free_port)
  REGISTRY=$unreachable run -2 publish_avro --timeout 2s
  assert_contains "$output" "could not reach $unreachable"
  publish_avro --cacert cert.pem --password-file password
  SCHEMA_REGISTRY_PASSWORD=s3cret replicate_topics --schema-registry "$REGISTRY" --cacert cert.pem
  assert_eq "$(rows t %o | wc -l)" 2
}

# The sample has each record's key and value in base64, without the schema id, and then its header.
@test "avro: saved records are consumed, and their producer continues with the same schemas" {
  local saved=$ROOT/tests/samples/avro-1 topic key value header
  PREFIX=saved
  print_prefix() {
    local id
    id=$(jq -R '{schema: .}' "$saved/$1.avsc" |
      curl -fs -H 'Content-Type: application/json' -d @- "$REGISTRY/subjects/saved.public.t-$1/versions" | jq .id)
    printf '%010X' "$id" | basenc --base16 -d
  }
  for topic in $(cut -f 1 "$saved/state.tsv" | uniq); do
    grep "^$topic" "$saved/state.tsv" | cut -f 2- |
      kcat -b "$BROKERS" -P -K $'\t' -p 0 -X allow.auto.create.topics=true -t "$topic"
  done
  while IFS=$'\t' read -r key value header; do
    { print_prefix key && base64 -d <<<"$key" && printf '<key>' && print_prefix value && base64 -d <<<"$value"; } |
      kcat -b "$BROKERS" -P -K '<key>' -D '<end>' -p 0 -H "$header" -X transactional.id=sample \
        -X allow.auto.create.topics=true -t saved.public.t
  done <"$saved/records.tsv"
  run_producer --format=avro --schema-registry "$REGISTRY" -f "$ROOT/tests/samples/sink-state-1.ndjson"
  assert_eq "$(count_versions t-key) $(count_versions t-value)" "1 1"
  run_consumer --once --schema-registry "$REGISTRY" >consumed
  assert_eq "$(jq -r 'select(.op).after | "\(.id)\(.v)"' consumed | paste -sd ' ')" "1a 2b 3c"
}
