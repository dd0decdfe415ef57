# shellcheck shell=bash disable=SC2034
# A command behind pgcdc-ack as the target. It keeps the lines of two tables, a file for each batch.

use_local_target

export RECEIVER='name=$(date +%s%N)
  grep -E "\"table\":\"(accounts|receipts)\"" >"batch.$name"
  [ $? -lt 2 ] && mv "batch.$name" "delivered/$name" || exit 2'
SINK="$WITH_SINK_DISK_FAULTS"' pgcdc-ack --state ack-state.json -- sh -c "$RECEIVER"'
SINK_PROGRAM=pgcdc-ack
AUDIT=

open_target() { mkdir delivered; }

# Delivery is at least once: each receipt has arrived, and each account's last line has its balance.
is_target_current() {
  has_acknowledged_changes || return
  diff <(run_sql "$SRC" "SELECT id || ' ' || balance FROM accounts UNION ALL SELECT transfer || ' null' FROM receipts" | sort) \
    <(cat delivered/* | jq -r '.after | "\(.id // .transfer) \(.balance)"' |
      awk '{ last[$1] = $0 } END { for (key in last) print last[key] }' | sort) | sed -n 1,20p
}
