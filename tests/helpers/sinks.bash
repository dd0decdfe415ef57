# shellcheck shell=bash
# Pipelines from $SRC into each kind of sink. Each reads the slot that is named like its kind,
# through the publication "shop". The kind "file" is pgcdc-stream -f.

source "$ROOT/tests/helpers/services.bash"

# create_slots KIND...
create_slots() {
  local kind
  for kind; do run_sql "$SRC" "SELECT FROM pg_create_logical_replication_slot('$kind', 'pgoutput')"; done
}

# run_sink KIND [OPTION...]
run_sink() {
  local kind=$1
  shift
  case $kind in
    postgres) pgcdc-apply -d "$DST" "$@" ;;
    sqlite) pgcdc-apply -d sqlite:copy.db "$@" ;;
    redis) pgcdc-apply -d "redis://$REDIS" "$@" ;;
    opensearch) pgcdc-apply -d "opensearch+http://$OPENSEARCH" "$@" ;;
    kafka) pgcdc-kafka produce -b "$KAFKA" --topic-prefix "$SRC_DB" "$@" ;;
    ack) pgcdc-ack --state state.json "$@" -- sh -c 'cat >>delivered.ndjson' ;;
  esac
}

# run_stream KIND [OPTION...]
run_stream() {
  wait_for_released "$1"
  pgcdc-stream -d "$SRC" --publication shop --once -S "$@"
}

# run_pipeline KIND [OPTION OF pgcdc-stream...]
run_pipeline() {
  if [[ $1 == file ]]; then
    run_stream "$@" -f changes.ndjson
  else
    run_stream "$@" | run_sink "$1"
  fi
}

# reset_pipeline KIND: the documented fix for a diverged source.
reset_pipeline() {
  if [[ $1 == file ]]; then
    mv changes.ndjson diverged.ndjson
    run_pipeline file --snapshot=when-needed
  else
    run_stream "$1" --snapshot=when-needed | run_sink "$1" --reset
  fi
}

# save_source [cluster_crash]: copies the data directory of the cluster "src", slots included.
save_source() {
  "${1:-cluster_stop}" src
  cp -a "$(cluster_get_data_directory src)" "$(cluster_get_directory src)/backup"
  cluster_start src
}

restore_source() {
  cluster_stop src
  rm -rf "$(cluster_get_data_directory src)"
  mv "$(cluster_get_directory src)/backup" "$(cluster_get_data_directory src)"
  cluster_start src
}

# insert_rows FIRST_ID LAST_ID: into the table t, in one transaction.
insert_rows() { run_sql "$SRC" "INSERT INTO t SELECT generate_series($1, $2)"; }

# Writes WAL that no slot produces, and hides where the WAL ended when the server started.
write_unpublished_wal() {
  run_sql "$SRC" "CREATE TEMPORARY TABLE filler ()" "SELECT FROM pg_switch_wal()" CHECKPOINT
}

# assert_diverged EVIDENCE COMMAND...
assert_diverged() {
  run -3 "${@:2}"
  assert_contains "$output" "has diverged" "$1" --reset
}
