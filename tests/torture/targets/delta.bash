# shellcheck shell=bash disable=SC2034
# Delta Lake in a directory as the target.

source "$ROOT/tests/helpers/delta.bash"
use_local_target

SINK="$WITH_SINK_DISK_FAULTS pgcdc-apply --commit-interval=500ms -d delta:lake"
SINK_PROGRAM=pgcdc-apply-delta
HISTORY_SINK="${SINK/delta:lake/delta:history} --history"
AUDIT=

is_target_current() { has_acknowledged_changes && target_is_equal; }
count_history_rows() { LAKE=history query_delta receipts 'SELECT count(*), count(DISTINCT transfer) FROM t'; }
