#!/usr/bin/env bats
# pg_upgrade from PostgreSQL 17 to 18, which keeps the slots and changes the system id.

load ../helpers/harness
load ../helpers/sinks
CLUSTERS=dst

setup_file() {
  OLD_BINDIR=$("$ROOT/tests/support/fetch-postgres" 17)
  NEW_BINDIR=$("$ROOT/tests/support/fetch-postgres" 18)
  harness_setup_file
  export OLD_BINDIR NEW_BINDIR no_proxy='*'
}

teardown() {
  local name
  for name in ${SERVICES-}; do service_stop "$name"; done
  harness_teardown
}

# create_source KIND...: creates the old cluster, with a first copy and some changes in each sink.
create_source() {
  local kind
  PG_BINDIR=$OLD_BINDIR cluster_start old
  SRC=$(create_database old shop)
  export SRC SRC_DB=shop
  run_sql "$SRC" "CREATE TYPE mood AS ENUM ('good', 'bad');
    CREATE TABLE t (id serial PRIMARY KEY, unused int, mood mood DEFAULT 'good', body text);
    CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY RANGE (id);
    CREATE TABLE part_1 PARTITION OF parts FOR VALUES FROM (0) TO (100);
    CREATE TABLE part_2 (id int PRIMARY KEY);
    INSERT INTO part_2 VALUES (100);
    ALTER TABLE parts ATTACH PARTITION part_2 FOR VALUES FROM (100) TO (200);
    ALTER TABLE t DROP unused, ADD n int DEFAULT 7;
    CREATE PUBLICATION shop FOR TABLE t, parts" "VACUUM FULL t"
  create_slots "$@"
  insert_rows 1 10
  for kind; do run_pipeline "$kind" --snapshot; done
  insert_rows 11 20
  for kind; do run_pipeline "$kind"; done
  OLD_ID=$(run_sql "$SRC" "SELECT system_identifier FROM pg_control_system()")
}

upgrade_source() {
  PG_BINDIR=$OLD_BINDIR cluster_stop old
  PG_BINDIR=$NEW_BINDIR
  cluster_start new
  cluster_stop new
  run_as_server_user "$NEW_BINDIR/pg_checksums" --disable --no-sync -D "$(cluster_get_data_directory new)"
  run_as_server_user env -u PGHOST -C "$(cluster_get_directory new)" "$NEW_BINDIR/pg_upgrade" --no-sync -U postgres \
    -b "$OLD_BINDIR" -d "$(cluster_get_data_directory old)" -D "$(cluster_get_data_directory new)" \
    -p "$(cluster_get_port old)" -P "$(cluster_get_port new)" >upgrade.log 3>&- 4>&-
  cluster_start new
  SRC=$(cluster_get_conninfo new shop)
}

# continue_pipeline KIND [OPTION...]: runs it with --snapshot, and fails if a table is copied.
continue_pipeline() {
  run -0 run_pipeline "$@" --snapshot --verbose
  assert_lacks "$output" "copied "
}

@test "upgrade: every sink continues without a copy after one run with --upgraded-from" {
  local kind kinds=(postgres sqlite redis ack file)
  SERVICES=redis
  REDIS=$(service_start redis)
  create_source "${kinds[@]}"
  upgrade_source
  insert_rows 21 30
  run_sql "$SRC" "INSERT INTO parts VALUES (1), (101); ALTER TABLE t ADD later int DEFAULT 8"
  for kind in "${kinds[@]}"; do
    run -3 run_pipeline "$kind" --snapshot
    assert_contains "$output" --upgraded-from
    continue_pipeline "$kind" --upgraded-from="$OLD_ID"
  done
  insert_rows 31 40
  for kind in "${kinds[@]}"; do continue_pipeline "$kind"; done
  insert_rows 41 50
  for kind in "${kinds[@]}"; do continue_pipeline "$kind" --upgraded-from="$OLD_ID"; done
  assert_same_rows
  pgcdc-verify -d "$SRC" -S postgres --publication shop --target "$DST"
  assert_eq "$(pgcdc-lag -d "$SRC" --target "$DST" --interval 0 --json |
    jq -c '[.slots[] | select(.target_lsn)] | length')" 1
  assert_eq "$(sqlite3 copy.db 'SELECT count(*), sum(later) FROM t')" "50|400"
  assert_eq "$(redis-cli -u "redis://$REDIS" --scan --pattern 'public.t:*' | wc -l)" 50
  assert_eq "$(grep -c '"table":"t"' delivered.ndjson)" 50
  pgcdc-apply -d sqlite:from-file.db -f changes.ndjson
  assert_eq "$(sqlite3 from-file.db 'SELECT count(*) FROM t')" 50

  # The option permits only the gap of the upgrade.
  insert_rows 51 51
  run_sql "$SRC" "SELECT FROM pg_replication_slots, pg_replication_slot_advance(slot_name, pg_current_wal_lsn())"
  for kind in "${kinds[@]}"; do
    run -3 run_pipeline "$kind" --upgraded-from="$OLD_ID"
    assert_contains "$output" gap
  done
}

@test "upgrade: a table that is rewritten after it, or a slot that was not kept, is copied" {
  create_source postgres sqlite
  run_sql "$SRC" "SELECT FROM pg_drop_replication_slot('sqlite')"
  run -3 run_pipeline postgres --upgraded-from="$OLD_ID"
  assert_contains "$output" "still system $OLD_ID"
  upgrade_source
  insert_rows 21 30
  run_sql "$SRC" "ALTER TABLE t ALTER n TYPE int USING n + id"
  run_pipeline postgres --snapshot --upgraded-from="$OLD_ID"
  assert_same_rows
  pgcdc-stream -d "$SRC" -S sqlite --publication shop --once --snapshot=when-needed \
    --upgraded-from="$OLD_ID" | run_sink sqlite
  assert_eq "$(sqlite3 copy.db 'SELECT count(*), max(n) FROM t')" "30|37"
}

# continue_after_upgrade KIND: leaves 40 rows of the table t in that sink.
continue_after_upgrade() {
  create_source "$1"
  upgrade_source
  insert_rows 21 30
  continue_pipeline "$1" --upgraded-from="$OLD_ID"
  insert_rows 31 40
  continue_pipeline "$1"
}

@test "upgrade: Kafka continues without a copy" {
  SERVICES=kafka
  KAFKA=$(service_start kafka)
  continue_after_upgrade kafka
  pgcdc-kafka consume -b "$KAFKA" --topic-prefix shop --group shop --once | run_sink postgres --guard=row
  assert_sql "$DST" "SELECT count(*) FROM t" 40
}

@test "upgrade: OpenSearch continues without a copy" {
  SERVICES=opensearch
  OPENSEARCH=$(service_start opensearch)
  # This creates the state index, which on a cold server can take longer than --sink-timeout.
  run -2 run_sink opensearch </dev/null
  continue_after_upgrade opensearch
  curl -fsS "http://$OPENSEARCH/_refresh"
  assert_eq "$(curl -fsS "http://$OPENSEARCH/public.t/_count" | jq .count)" 40
}
