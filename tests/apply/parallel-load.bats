# pgcdc-apply --jobs: snapshots that are loaded over several connections.

load ../helpers/harness
load ../helpers/chunked_copy

export SINK='pgcdc-apply -d "$DST" -j 4'
ROWS="SELECT g, g, repeat('x', 200) FROM generate_series(1, 7000) g"
COLUMNS="id int, n int, pad text"

# create_sparse_table KEY: the table big has few rows, but enough pages to be copied in chunks.
create_sparse_table() {
  run_sql "$SRC" "CREATE TABLE big (id int $1, n int, pad text) WITH (fillfactor = 10);
    ALTER TABLE big REPLICA IDENTITY FULL; INSERT INTO big $ROWS" \
    "CREATE PUBLICATION shop FOR ALL TABLES" \
    "SELECT FROM pg_create_logical_replication_slot('shop', 'pgoutput')"
}

wait_for_no_sink_backends() {
  wait_for_sql "$DST" "SELECT count(*) FROM pg_stat_activity WHERE application_name LIKE 'pgcdc-apply%'" 0
}

# kill_after_worker_commits FILE: applies FILE without the control lines after row 2000, and kills
# the sink once workers have committed later rows.
kill_after_worker_commits() {
  sed '/"id":2000,/,$ {/"ctl":/d}' "$1" >partial
  bg_start pipe "{ cat partial; sleep 600; } | $SINK --batch-size=512kB"
  wait_for_sql "$DST" "SELECT to_regclass('big') IS NOT NULL" t
  wait_for_sql "$DST" "SELECT count(*) > 0 FROM big WHERE id > 3000" t
  bg_kill pipe
  wait_for_no_sink_backends
}

assert_complete_load() {
  assert_same_rows
  assert_sql "$DST" "SELECT count(*) FROM pgcdc.loads" 0
}

@test "parallel load: needs no superuser, leaves connections free, and yields to its own locks" {
  run_sql "$SRC" "CREATE DOMAIN label AS text; CREATE TABLE big ($COLUMNS, PRIMARY KEY (id));
    CREATE TABLE new_table ($COLUMNS, PRIMARY KEY (id)); CREATE TABLE new_column ($COLUMNS);
    CREATE TABLE new_type (id int, n int, pad label); INSERT INTO big $ROWS;
    INSERT INTO new_table TABLE big; INSERT INTO new_column TABLE big; INSERT INTO new_type TABLE big"
  run_sql "$DST" "CREATE ROLE loader LOGIN CONNECTION LIMIT 7; GRANT CREATE, TEMPORARY ON DATABASE $DST_DB TO loader;
    GRANT CREATE ON SCHEMA public TO loader; SET ROLE loader; CREATE TABLE new_column (id int, n int);
    CREATE TABLE big ($COLUMNS, PRIMARY KEY (id), writer int DEFAULT pg_backend_pid())"
  pgcdc-snapshot -d "$SRC" -f snapshot
  run -0 --separate-stderr pgcdc-apply -d "$DST user=loader" -j 8 -f snapshot
  assert_contains "$stderr" "loading over fewer than 8 connections: the target has too few free ones"
  assert_sql "$DST" "SELECT count(DISTINCT writer) > 1 FROM big" t
  assert_sql "$DST" "SELECT count(DISTINCT xmin::text) > 1 FROM new_table" t
  run_sql "$DST" "ALTER TABLE big DROP writer"
  assert_complete_load
}

@test "parallel load: the table of a killed snapshot is created again, with its key" {
  create_sparse_table "PRIMARY KEY"
  pgcdc-snapshot -d "$SRC" -f snapshot
  kill_after_worker_commits snapshot
  run_sql "$SRC" "DELETE FROM big WHERE id % 3 = 0"
  pgcdc-snapshot -d "$SRC" -j 2 | pgcdc-apply -d "$DST"
  assert_complete_load
  assert_sql "$DST" "SELECT count(*) FROM pg_index WHERE indrelid = 'big'::regclass AND indisprimary" 1
}

@test "parallel load: chunks without a key are stored once after kill -9, or else need a resync" {
  create_sparse_table ""
  pgcdc-stream -d "$SRC" -S shop --snapshot --once -f events
  assert_contains "$(grep '"ctl":"snapshot"' events)" '"chunked":true'
  kill_after_worker_commits events
  pgcdc-apply -d "$DST" -j 4 -f events
  assert_complete_load

  run_sql "$DST" "DROP SCHEMA pgcdc CASCADE; DROP TABLE big"
  kill_after_worker_commits events
  run_sql "$DST" "UPDATE big SET n = n"
  run -3 --separate-stderr pgcdc-apply -d "$DST" -f events
  assert_contains "$stderr" "was changed after an interrupted load"
}

@test "parallel load: a keyed copy under load resumes after kill -9, and closes its workers" {
  create_sparse_table "PRIMARY KEY"
  bg_start pipe "$STREAM | stdbuf -oL sed '/\"id\":2000,/,\$ {/\"ctl\":\"checkpoint\"/d}' | $SINK"
  wait_for_sql "$DST" "SELECT to_regclass('big') IS NOT NULL" t
  wait_for_sql "$DST" "SELECT count(*) > 0 FROM big WHERE id > 3000" t
  bg_kill pipe
  wait_for_released shop
  start_big_table_load
  bg_start pipe "$STREAM | $SINK"
  wait_for_sql "$DST" "SELECT count(*) > 0 FROM big WHERE id < 0" t
  stop_big_table_load
  wait_until has_same_rows
  wait_for_sql "$DST" "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgcdc-apply load'" 0
  bg_stop pipe
  assert_status 0
}

@test "parallel load: no worker commits after the main connection has lost the feed's lock" {
  run_sql "$SRC" "CREATE TABLE big ($COLUMNS); INSERT INTO big $ROWS"
  run_sql "$DST" "CREATE SCHEMA test; CREATE TABLE test.gate ();
    CREATE FUNCTION test.wait_in_worker() RETURNS boolean LANGUAGE plpgsql AS \$\$ BEGIN
      WHILE current_setting('application_name') LIKE '% load' AND NOT EXISTS (SELECT FROM test.gate) LOOP
        PERFORM pg_sleep(0.02);
      END LOOP;
      RETURN true;
    END \$\$;
    CREATE TABLE big ($COLUMNS, CHECK (test.wait_in_worker()))"
  pgcdc-snapshot -d "$SRC" -f snapshot
  bg_start pipe "$SINK -f snapshot"
  wait_for_sql "$DST" "SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'PgSleep'" t
  run_sql "$DST" "SELECT FROM pg_stat_activity, pg_terminate_backend(pid) WHERE application_name = 'pgcdc-apply'"
  wait_for_sql "$DST" "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND mode = 'ExclusiveLock'" 0
  run_sql "$DST" "INSERT INTO test.gate DEFAULT VALUES"
  bg_wait pipe
  assert_status 2
  assert_sql "$DST" "SELECT count(*) FROM big" 0
}
