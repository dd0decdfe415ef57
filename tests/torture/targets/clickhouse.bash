# shellcheck shell=bash disable=SC2034
# ClickHouse's engine as the target.

source "$ROOT/tests/helpers/clickhouse.bash"
use_service_target chdb

SINK='pgcdc-apply -d "clickhouse+http://$FAR_SERVICE/shop" --timeout=10s'
SINK_PROGRAM=pgcdc-apply-clickhouse
HISTORY_SINK="$SINK --history --map public=history"
# A transaction is not atomic across tables, nor with unchanged TOAST values.
AUDIT='sleep 1; curl -s --fail -d "SELECT if(count() = 4000, '\'sound\'', toString(count())) FROM shop.tokens" "$CLICKHOUSE"'

open_target() {
  open_service
  clickhouse_start
  target_clear
}

is_target_current() { has_acknowledged_changes && target_is_equal; }
count_history_rows() { run_clickhouse 'SELECT count(), uniqExact(transfer) FROM `history.receipts`' | tr '\t' '|'; }
