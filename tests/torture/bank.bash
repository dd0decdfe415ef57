# shellcheck shell=bash
# A bank under load, a pipeline that copies it through two proxies, a second stream that archives it
# in a file, and a reader that audits the target.

# shellcheck source=tests/torture/target.bash
source "$TORTURE/target.bash"

# run_with_disk_faults NAME COMMAND...: the command's disk is full while $WORK/full-NAME exists.
run_with_disk_faults() { FULL_DISK=$WORK/full-$1 LD_PRELOAD=$WORK/full_disk.so "${@:2}"; }

# retry_until_success COMMAND...: a server may still be recovering from an earlier fault.
retry_until_success() {
  restart_server src
  restart_server dst
  wait_until "$@"
}

is_server_restarted() {
  cluster_ctl "$1" status >/dev/null || run_with_disk_faults "$1" cluster_start "$1"
  run_sql "$(cluster_get_conninfo "$1")" SELECT
}

restart_server() {
  if [[ $1 == service ]]; then service_start "$SERVICE" >/dev/null; else wait_until is_server_restarted "$1"; fi
}

# supervise_job JOB 'COMMAND' 'STATUS|...': as a service manager would, restarts it after those statuses.
supervise_job() {
  bg_start "$1" "while :; do $2; s=\$?; echo \"ended with \$s\" >&2; [[ \$s == @($3) ]] || break; sleep 0.05; done"
}

open_bank() {
  local name link
  # Both ends notice a dead link in seconds, not minutes.
  local settings=(listen_addresses=127.0.0.1 wal_sender_timeout=4s tcp_keepalives_idle=1 autovacuum=on
    tcp_keepalives_interval=1 tcp_keepalives_count=2 tcp_user_timeout=3s autovacuum_naptime=5s)
  link="keepalives_idle=1 keepalives_interval=1 keepalives_count=2 tcp_user_timeout=3000 connect_timeout=3"

  install -m 755 "$PGCDC_BUILD/tools/full_disk.so" "$WORK"
  for name in src dst; do run_with_disk_faults "$name" cluster_start "$name" "${settings[@]}"; done
  create_test_databases bank
  FAR_SRC="$(cluster_get_tcp_conninfo src "$SRC_DB") $link port=$(proxy_start to_src src)"
  FAR_DST="$(cluster_get_tcp_conninfo dst "$DST_DB") $link port=$(proxy_start to_dst dst)"
  export FAR_SRC FAR_DST TORTURE

  run_sql "$SRC" <"$TORTURE/bank.sql"
  run_sql "$DST" "CREATE TABLE copying AS SELECT true AS now"
  [[ -z $NEEDS_KEYS ]] || run_sql "$SRC" "ALTER TABLE "{entries,tokens,receipts}" ADD id serial PRIMARY KEY"
  open_target
  pgcdc-slot create bank -d "$SRC" -t accounts -t entries -t cards -t tokens -t statements -t receipts
  pgcdc-slot create archive -d "$SRC" --publication bank
  supervise_job pipe 'pgcdc-stream -d "$FAR_SRC" -S bank --snapshot=when-needed | '"$SINK" "$RETRIED_STATUSES"
  [[ -z $HISTORY_SINK ]] || start_history
  supervise_job archive 'FULL_DISK=$WORK/full-archive LD_PRELOAD=$WORK/full_disk.so \
    pgcdc-stream -d "$FAR_SRC" -S archive --publication bank --snapshot -f archive.ndjson' '1|2|137'
  wait_until is_target_current
  bg_start audit "${AUDIT:+while :; do $AUDIT; sleep 0.1; done}"
  start_latency_probe
}

start_history() {
  pgcdc-slot create history -d "$SRC" -t receipts
  supervise_job second 'pgcdc-stream -d "$FAR_SRC" -S history --snapshot | '"$HISTORY_SINK" "$RETRIED_STATUSES"
  SECOND_PROGRAMS=(pgcdc-stream "$SINK_PROGRAM")
}

is_history_current() {
  [[ -z $HISTORY_SINK ]] || { has_acknowledged_changes history &&
    assert_sql "$SRC" "SELECT count(*), count(*) FROM receipts" "$(count_history_rows)"; }
}

# The application takes the lock of a migration twice a second. Waits count unless the source's link
# was dropped in the last 10 s, since the server then keeps a lock until its TCP timeout.
start_latency_probe() {
  bg_start locker 'while :; do for table in cards tokens; do
    psql -Xqw -d "$SRC" -c "BEGIN; LOCK $table; COMMIT"; sleep 0.5; done; done'
  bg_start probe 'while :; do [[ $(find link-dropped -newermt "-10 seconds") ]] ||
    psql -XAtqw -d "$SRC" -f "$TORTURE/lock-waits.sql"; sleep 0.2; done'
}

# start_load SEED
start_load() {
  bg_start load "while :; do pgbench --no-vacuum --client=2 --rate=200 --time=3600 --random-seed=$1 \
    --file=\"\$TORTURE/transfer.sql\" \"\$SRC\"; sleep 0.05; done"
}

assert_invariants() {
  assert_fails grep -vx sound "$WORK/jobs/audit/out" || return
  assert_eq "$(bg_get_stdout probe)" "" || return
  bg_is_running pipe || fail "the pipeline has given up" || return
  [[ ! -d $WORK/jobs/second ]] || bg_is_running second || fail "the second pipeline has given up" || return
  bg_is_running archive || fail "the stream to the file has given up"
}

is_settled() {
  ! assert_invariants ||
    { assert_sql "$SRC" "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'" 0 &&
      is_history_current && is_target_current; }
}

# Stops the load. The running pipeline then has to make the target equal, unaided.
wait_for_convergence() {
  bg_kill load
  retry_until_success is_settled
  assert_invariants
}

# Keeps the audit cheap.
clear_entries() { retry_until_success run_sql "$SRC" "UPDATE accounts SET moves = 0; TRUNCATE entries"; }

# Ends the programs, which must leave only their own slots, and a file that gives the source too.
close_bank() {
  local slots="SELECT string_agg(slot_name, ' ' ORDER BY slot_name) FROM pg_replication_slots"
  wait_for_convergence
  wait_for_sql "$SRC" "$slots" "archive bank${HISTORY_SINK:+ history}"
  bg_kill archive
  wait_for_released archive
  pgcdc-stream -d "$SRC" -S archive --publication bank --snapshot --once -f archive.ndjson
  local DST
  DST=$(create_database dst replay)
  pgcdc-apply -d "$DST" <archive.ndjson 2>replay.log
  assert_same_rows
  [[ -z $AUDIT ]] || grep -qx sound "$WORK/jobs/audit/out" || fail "the audit never ran"
}

show_logs() {
  local job
  for job in pipe second archive backfill; do
    if [[ -d $WORK/jobs/$job ]]; then bg_get_stderr "$job" | tail -n 25 | sed "s/^/[$job] /"; fi
  done
  tail -n 10 ./*.log 2>/dev/null
}

show_sessions() {
  local name
  for name in src dst; do
    run_sql "$(cluster_get_conninfo "$name")" "SELECT pid, application_name, state, wait_event, pg_blocking_pids(pid),
      now() - state_change, left(query, 300) FROM pg_stat_activity WHERE datname IS NOT NULL" | sed "s/^/[$name] /"
  done
}
