# shellcheck shell=bash disable=SC2034
# Kafka as the target, and a consumer that applies its topics to PostgreSQL.

source "$ROOT/tests/helpers/kafka.bash"

SINK='pgcdc-kafka produce -b "$BROKERS" --topic-prefix bank'
SINK_PROGRAM=pgcdc-kafka
SERVERS=(src dst service)
SERVICE=kafka
IS_SERVICE_SLOW=1
NEEDS_KEYS=1
AUDIT=

open_target() {
  BROKERS=$(service_start kafka)
  export BROKERS PREFIX=bank
  supervise_job second 'run_consumer | pgcdc-apply -d "$FAR_DST" --guard=row' '2|137'
  SECOND_PROGRAMS=(pgcdc-kafka pgcdc-apply)
}

is_target_current() { has_acknowledged_changes && has_same_live_rows; }
