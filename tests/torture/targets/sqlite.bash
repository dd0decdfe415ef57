# shellcheck shell=bash disable=SC2034
# SQLite as the target.

source "$ROOT/tests/helpers/sqlite.bash"
use_local_target

SINK="$WITH_SINK_DISK_FAULTS pgcdc-apply -d sqlite:copy.db"
SINK_PROGRAM=pgcdc-apply-sqlite
HISTORY_SINK="$SINK --history --map public=history"
AUDIT="sqlite3 -cmd '.timeout 60000' copy.db \"SELECT replace(format('%d money, %d cards, %d tokens, %d net',
  (SELECT sum(balance) FROM accounts), (SELECT count(*) FROM cards), (SELECT count(*) FROM tokens),
  (SELECT total(amount) FROM entries)), '1000000 money, 4000 cards, 4000 tokens, 0 net', 'sound')\""

is_target_current() { has_acknowledged_changes && target_is_equal; }
count_history_rows() { run_sqlite 'SELECT count(*), count(DISTINCT transfer) FROM "history.receipts"'; }
