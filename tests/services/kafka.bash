# shellcheck shell=bash
# Apache Kafka as one node in KRaft mode, from the jars that Maven fetches. $KAFKA_SETTINGS holds
# more lines for its configuration, and $KAFKA_JAVA_FLAGS replaces the flags of a small JVM.
# The port in $DIR/login-port requires SASL PLAIN, as pgcdc with the password "secret".

: "${KAFKA_JAVA_FLAGS:=-Xmx384m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC}"

kafka_java() {
  local flags
  read -ra flags <<<"$KAFKA_JAVA_FLAGS"
  exec java "${flags[@]}" -Dorg.slf4j.simpleLogger.defaultLogLevel=warn \
    -cp "$("$ROOT/tests/support/fetch-jars" kafka)" "$@"
}

service_prepare() {
  "$ROOT/tests/support/need" peers
  "$ROOT/tests/support/fetch-jars" kafka >/dev/null
  [[ -s $DIR/controller-port ]] || find_free_port >"$DIR/controller-port"
  [[ -s $DIR/login-port ]] || find_free_port >"$DIR/login-port"
  local clients
  clients=PLAINTEXT://127.0.0.1:$PORT,SASL_PLAINTEXT://127.0.0.1:$(<"$DIR/login-port")
  cat >"$DIR/server.properties" <<END
node.id=1
process.roles=broker,controller
listeners=$clients,CONTROLLER://127.0.0.1:$(<"$DIR/controller-port")
advertised.listeners=$clients
sasl.enabled.mechanisms=PLAIN
listener.name.sasl_plaintext.plain.sasl.jaas.config=\\
  org.apache.kafka.common.security.plain.PlainLoginModule required user_pgcdc="secret";
controller.listener.names=CONTROLLER
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT
controller.quorum.voters=1@127.0.0.1:$(<"$DIR/controller-port")
log.dirs=$DIR/data
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=6000
log.cleaner.backoff.ms=500
log.retention.check.interval.ms=1000
log.initial.task.delay.ms=1000
log.cleaner.dedupe.buffer.size=8388608
${KAFKA_SETTINGS-}
END
  [[ -d $DIR/data ]] || (kafka_java kafka.tools.StorageTool format --config "$DIR/server.properties" \
    --cluster-id "$(printf 'pgcdc%016xA' "$SRANDOM")" >/dev/null)
}

service_run() { kafka_java kafka.Kafka "$DIR/server.properties"; }

service_is_ready() { kcat -b "127.0.0.1:$PORT" -L -m 1 | grep -q 'broker 1 at'; }
