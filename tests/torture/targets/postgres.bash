# shellcheck shell=bash disable=SC2034
# PostgreSQL as the target. The other files of this directory are read after it, and replace what differs.

SINK='pgcdc-apply -d "$FAR_DST"'
SINK_PROGRAM=pgcdc-apply
RETRIED_STATUSES='2|137'
# What the faults choose from. "service" is the server $SERVICE of tests/services, and the disk
# "sink" is that of the sink's own process.
SERVERS=(src dst)
LINKS=(to_src to_dst)
DISKS=(src dst archive)
SERVICE=
# If set, only a crash restarts the service. The other faults freeze it.
IS_SERVICE_SLOW=
# If set, the tables without a key get one.
NEEDS_KEYS=
# A command that prints "sound", or what a reader of the target must never see; or empty.
AUDIT='psql -XAtqw -d "$DST" -f "$TORTURE/audit.sql"'
# The sink of a second pipeline, which keeps a history of the table receipts; or empty.
HISTORY_SINK=

open_target() { :; }

# Succeeds if the target equals the source.
is_target_current() { has_same_rows; }

# Prints the number of rows in the history, and of distinct transfers.
count_history_rows() { run_sql "$DST" "SELECT count(*), count(DISTINCT transfer) FROM history.receipts"; }
