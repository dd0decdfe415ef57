# shellcheck shell=bash
# A write transaction that stays open, for which the creation of a slot must wait.

# start_open_transaction JOB FILE: opens one in another database of $SRC's cluster, until FILE exists.
start_open_transaction() {
  bg_start "$1" "{ echo 'BEGIN; SELECT pg_current_xact_id();' && until [[ -e $2 ]]; do sleep 0.05; done; } |
    psql -XAtq -d \"\$SRC dbname=postgres\""
  wait_until test -s "$WORK/jobs/$1/out"
}
