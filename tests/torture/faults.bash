# shellcheck shell=bash
# The faults. Each draws only on $pick and $pause, so that the seed fixes the whole sequence.

# The more often a fault is listed, the more often it strikes.
KINDS=(kill kill kill kill kill kill freeze freeze freeze kill_backend freeze_backend crash crash restart
  cut cut drop full_disk migrate migrate backfill backfill lose_slot resync resync resync
  maintain_partition maintain_partition)

# pick_random WORD...: sets $choice, and notes it.
pick_random() {
  choice=${*:pick % $# + 1:1}
  pick=$((pick / $#))
  printf ' %s' "$choice"
}

# pick_program ROLE...: sets $job and $program to a producer, a sink or the file-stream.
pick_program() {
  local programs=(pgcdc-stream "$SINK_PROGRAM") role
  pick_random "$@" && role=$choice job=pipe
  if [[ $role == file-stream ]]; then
    job=archive
  elif [[ -d $WORK/jobs/second ]]; then
    pick_random pipe pipe second && job=$choice
    [[ $job == pipe ]] || programs=("${SECOND_PROGRAMS[@]}")
  fi
  if [[ $role == sink ]]; then program=${programs[1]}; else program=${programs[0]}; fi
}

# It may be between two runs, and then it is spared.
signal_program() { bg_signal "$job" "$1" "$program" 2>/dev/null || true; }

fault_kill() {
  pick_program producer sink producer sink file-stream
  signal_program KILL
}

fault_freeze() {
  pick_program producer sink file-stream
  signal_program STOP
  sleep "$pause"
  signal_program CONT
}

# Sets $backends to the server processes that serve pgcdc in the server $choice.
find_backends() {
  if [[ $choice == service ]]; then
    backends=("$(cut -d ' ' -f 1 "$WORK/services/$SERVICE/process")")
    return
  fi
  mapfile -t backends < <(run_sql "$(cluster_get_conninfo "$choice")" \
    "SELECT pid FROM pg_stat_activity WHERE application_name LIKE 'pgcdc-%'")
}

signal_backends() { kill -s "$1" "${backends[@]}" 2>/dev/null || true; }

freeze_backends() {
  find_backends
  signal_backends STOP
  sleep "$pause"
  signal_backends CONT
}

is_slow_service_chosen() { [[ $choice == service && $IS_SERVICE_SLOW ]]; }

fault_kill_backend() {
  pick_random "${SERVERS[@]}"
  if is_slow_service_chosen; then freeze_backends && return; fi
  find_backends
  signal_backends KILL
  # The server needs a moment to notice, and then recovers.
  sleep 0.1
  restart_server "$choice"
}

fault_freeze_backend() {
  pick_random "${SERVERS[@]}"
  freeze_backends
}

fault_crash() {
  pick_random "${SERVERS[@]}"
  if [[ $choice == service ]]; then service_kill "$SERVICE"; else cluster_crash "$choice"; fi
  sleep "$pause"
  restart_server "$choice"
}

fault_restart() {
  pick_random "${SERVERS[@]}"
  if is_slow_service_chosen; then
    freeze_backends
  elif [[ $choice == service ]]; then
    service_stop "$SERVICE"
  else
    cluster_stop "$choice" || fail "something holds up the shutdown"
  fi
  restart_server "$choice"
}

fault_cut() {
  pick_random "${LINKS[@]}"
  bg_signal "$choice" USR1 proxy
}

fault_drop() {
  pick_random "${LINKS[@]}"
  if [[ $choice == to_src ]]; then touch link-dropped; fi
  bg_signal "$choice" USR2 proxy
}

fault_full_disk() {
  pick_random "${DISKS[@]}"
  touch "$WORK/full-$choice"
  sleep "$pause" 0.3
  rm "$WORK/full-$choice"
  [[ $choice == @(archive|sink) ]] || restart_server "$choice"
}

# From here until the next settling, the tables may stand at different positions.
expect_copies() { retry_until_success run_sql "$DST" "UPDATE copying SET now = true"; }

fault_migrate() {
  local table statement
  pick_random accounts entries && table=$choice
  pick_random add add-volatile rename drop rewrite republish
  case $choice in
  add) statement="ALTER TABLE $table ADD IF NOT EXISTS extra int DEFAULT $pick" ;;
  add-volatile) statement="ALTER TABLE $table ADD IF NOT EXISTS noise float8 DEFAULT random()" ;;
  rename) statement="ALTER TABLE $table ADD IF NOT EXISTS extra int, DROP IF EXISTS renamed;
    ALTER TABLE $table RENAME extra TO renamed" ;;
  drop) statement="ALTER TABLE $table DROP IF EXISTS extra, DROP IF EXISTS noise" ;;
  rewrite) statement="ALTER TABLE $table ADD IF NOT EXISTS extra int DEFAULT 1;
    ALTER TABLE $table ALTER extra TYPE bigint USING extra + 1" ;;
  republish) statement="ALTER PUBLICATION bank DROP TABLE $table; ALTER PUBLICATION bank ADD TABLE $table" ;;
  esac
  expect_copies
  retry_until_success run_sql "$SRC" "$statement"
}

# The faults that follow strike while the table is being copied.
fault_resync() {
  local table statement
  pick_random cards tokens && table=$choice
  pick_random rewrite republish
  case $choice in
  rewrite) statement="ALTER TABLE $table ALTER uses TYPE int USING uses + 1" ;;
  republish) statement="ALTER PUBLICATION bank DROP TABLE $table; ALTER PUBLICATION bank ADD TABLE $table" ;;
  esac
  retry_until_success run_sql "$SRC" "$statement"
}

fault_maintain_partition() {
  local period leaf statement
  pick_random 1 2 3 4 && period=$choice leaf=statements_$choice
  local create="CREATE TABLE IF NOT EXISTS $leaf PARTITION OF statements FOR VALUES IN ($period)"
  local fill="INSERT INTO $leaf SELECT $period, g, 0 FROM generate_series(1, 1000) g ON CONFLICT DO NOTHING"
  pick_random create truncate attach vacuum
  case $choice in
  create) statement="$create; $fill" ;;
  truncate) statement="$create; TRUNCATE $leaf" ;;
  attach) statement="DROP TABLE IF EXISTS $leaf;
    CREATE TABLE $leaf (LIKE statements INCLUDING ALL); $fill;
    ALTER TABLE statements ATTACH PARTITION $leaf FOR VALUES IN ($period)" ;;
  vacuum) statement="VACUUM FULL statements" ;;
  esac
  retry_until_success run_sql "$SRC" "$statement"
}

# It runs beside the faults that follow, so it may be told to try again, but never to call a person.
fault_backfill() {
  local snapshot='pgcdc-snapshot -d "$FAR_SRC" -S bank' command
  pick_random accounts entries incremental
  command="$snapshot -t $choice | $SINK"
  if [[ $choice == incremental ]]; then command="$snapshot -t accounts --incremental"; fi
  end_backfill
  expect_copies
  bg_start backfill "$command"
}

end_backfill() {
  [[ -d $WORK/jobs/backfill ]] || return 0
  bg_wait backfill
  bg_get_stderr backfill >>backfill.log
  bg_remove backfill
  [[ $status == @(0|$RETRIED_STATUSES) ]] || fail "a backfill ended with status $status"
}

fault_lose_slot() {
  end_backfill
  expect_copies
  retry_until_success run_sql "$SRC" "SELECT pg_terminate_backend(active_pid, 1000), pg_drop_replication_slot(slot_name)
    FROM pg_replication_slots WHERE slot_name = 'bank'"
  # A backfill needs the slot.
  wait_for_sql "$SRC" "SELECT count(*) FROM pg_replication_slots WHERE slot_name = 'bank'" 1
}
