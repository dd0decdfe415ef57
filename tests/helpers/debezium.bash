# shellcheck shell=bash
# Real Debezium as a peer. It reaches the cluster "src" over TCP, so that needs
# listen_addresses=127.0.0.1.

# Short runs start sooner without the optimizing compiler. The benchmark sets its own.
: "${JAVA_FLAGS:=-Xmx384m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC}"

# Prints the command that runs a class of Debezium's or of tests/peers/java/debezium.
print_debezium_java_command() {
  local classpath
  classpath=$("$ROOT/tests/support/fetch-jars" debezium) || return
  echo "java $JAVA_FLAGS -Dorg.slf4j.simpleLogger.defaultLogLevel=warn -cp ${classpath@Q}"
}

# print_debezium_properties SLOT PREFIX [PROPERTY=VALUE...]: a connector on $SRC.
print_debezium_properties() {
  printf '%s\n' "name=$1" connector.class=io.debezium.connector.postgresql.PostgresConnector \
    database.hostname=127.0.0.1 "database.port=$(cluster_get_port src)" database.user=postgres \
    "database.password=$(cluster_get_password src)" "database.dbname=$SRC_DB" plugin.name=pgoutput \
    "slot.name=$1" "topic.prefix=$2" "${@:3}"
}

# print_engine_command SLOT PREFIX FILE [PROPERTY=VALUE...]: prints the command with which the embedded
# engine writes FILE, up to the first row of the table "finish".
print_engine_command() {
  print_debezium_properties "$1" "$2" snapshot.mode=no_data "offset.storage.file.filename=$3.offsets" \
    {key,value}.converter.schemas.enable=false "${@:4}" >"$3.properties"
  echo "$(print_debezium_java_command) Engine $3.properties $3 $2.public.finish"
}

# print_connect_command SLOT PREFIX [PROPERTY=VALUE...]: prints the command that runs the connector on a
# Kafka Connect worker of its own, into $BROKERS.
print_connect_command() {
  print_debezium_properties "$@" >"$1.properties"
  printf '%s\n' "bootstrap.servers=$BROKERS" listeners=http://127.0.0.1:0 \
    {key,value}.converter=org.apache.kafka.connect.json.JsonConverter \
    {key,value}.converter.schemas.enable=false "offset.storage.file.filename=$1.offsets" \
    offset.flush.interval.ms=500 plugin.discovery=service_load >"$1.worker"
  echo "$(print_debezium_java_command) org.apache.kafka.connect.cli.ConnectStandalone $1.worker $1.properties"
}
