# shellcheck shell=bash
# Resyncs of the table "big", which is large enough to be copied in chunks beside the table t. The
# slot is "shop". The test file exports $SINK, the shell command that ends the pipeline.

STREAM='pgcdc-stream -d "$SRC" -S shop --snapshot'
BIG_ROW_COUNT=6000

# create_big_table [KEY [SQL]]: KEY is PRIMARY KEY by default. Also creates t and the slot.
create_big_table() {
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY, v text);
    CREATE TABLE big (id int ${1-PRIMARY KEY}, n int, pad text);
    INSERT INTO big SELECT g, g, repeat('x', 200) FROM generate_series(1, $BIG_ROW_COUNT) g; ${2-}" \
    "CREATE PUBLICATION shop FOR ALL TABLES" \
    "SELECT FROM pg_create_logical_replication_slot('shop', 'pgoutput')"
}

# create_keyless_big_table: the rows whose id is a multiple of 7 exist twice.
create_keyless_big_table() {
  create_big_table "" "ALTER TABLE big REPLICA IDENTITY FULL; INSERT INTO big SELECT * FROM big WHERE id % 7 = 0"
}

# Runs the pipeline until it has caught up.
sync_sink() {
  wait_for_released shop
  bash -o pipefail -c "$STREAM --once | $SINK"
}

# Makes big stale: negates n in every tenth row without a change event, and deletes ids 1 to 50.
rewrite_big_table() {
  run_sql "$SRC" "ALTER TABLE big ALTER n TYPE int USING CASE id % 10 WHEN 0 THEN -n ELSE n END" \
    "DELETE FROM big WHERE id <= 50"
}

# Runs the pipeline, and cuts its input before the checkpoint that completes a chunked copy.
run_until_last_chunk() {
  wait_for_released shop
  bg_start pipe "$STREAM | stdbuf -oL sed '/\"copied\":true/Q' | $SINK"
  bg_wait pipe
  assert_contains "$stderr" 'cut off before its "end" line'
}

# Updates, deletes, inserts and moves rows of big.
start_big_table_load() {
  cat >big.sql <<SQL
\set a random(1, $BIG_ROW_COUNT)
BEGIN;
UPDATE big SET n = n + 1 WHERE id = :a;
DELETE FROM big WHERE id = :a + 1;
INSERT INTO big VALUES (:a + 2, 0, 'new') ON CONFLICT DO NOTHING;
UPDATE big SET id = -id WHERE id = :a + 3 AND NOT EXISTS (SELECT FROM big WHERE id = -(:a + 3));
END;
SQL
  bg_start load 'pgbench --no-vacuum --rate=50 --time=600 --random-seed=1 --file=big.sql "$SRC"'
}

stop_big_table_load() {
  bg_kill load
  wait_for_sql "$SRC" "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'" 0
}

has_logged_copy_start() { bg_get_stderr pipe | grep -q 'table public.big'; }

# kill_during_resyncs ROUNDS MILLISECONDS: resyncs big under load, with a kill -9 ever later in each.
kill_during_resyncs() {
  local round ms
  start_big_table_load
  for ((round = 1; round <= $1; round++)); do
    ms=$(($2 * round / $1))
    wait_for_released shop
    if ((round % 2)); then rewrite_big_table; fi
    bg_start pipe "$STREAM | $SINK"
    if ((round % 2)); then wait_until has_logged_copy_start; fi
    sleep "$((ms / 1000)).$(printf %03d $((ms % 1000)))"
    bg_is_running pipe || fail "the pipeline has ended: $(bg_get_stderr pipe)"
    bg_kill pipe
  done
  stop_big_table_load
  sync_sink
}
