# Copies that reach SQLite in chunks, beside the stream.

load ../helpers/harness
load ../helpers/sqlite
load ../helpers/chunked_copy
CLUSTERS=src

export SINK='pgcdc-apply -d "$TARGET"'

setup() {
  harness_setup
  require_program pgcdc-apply-sqlite
}

# check_resync OLD_ROW_COUNT WRITTEN_ROW_COUNT
check_resync() {
  sync_sink
  run_sqlite "CREATE TABLE writes (id); ALTER TABLE big ADD note DEFAULT 'new'; UPDATE big SET note = 'old';
    CREATE TRIGGER updated AFTER UPDATE ON big BEGIN INSERT INTO writes VALUES (new.id); END;
    CREATE TRIGGER inserted AFTER INSERT ON big BEGIN INSERT INTO writes VALUES (new.id); END"
  SINK+=" --fire-triggers"
  rewrite_big_table
  run_until_last_chunk
  assert_sqlite "SELECT count(*), min(n) FROM big" "$1|1"
  sync_sink
  assert_sqlite "SELECT count(*) FROM writes" "$2"
  assert_sqlite "SELECT count(*) FROM sqlite_schema WHERE name GLOB 'pgcdc_staging*'" 0
  assert_sqlite "SELECT count(*), sum(n) FROM big" "$(run_sql "$SRC" "SELECT count(*), sum(n) FROM big")"
}

@test "sqlite: a chunked copy keeps the old rows until its end, and writes only those that differ" {
  create_big_table
  check_resync 6000 595
  assert_sqlite "SELECT DISTINCT note FROM big" old
}

@test "sqlite: so does a chunked copy of a keyless table with duplicates" {
  create_keyless_big_table
  check_resync 6857 680
}

@test "sqlite: a chunked copy swaps the values of a unique index, and refuses to break one" {
  create_big_table
  sync_sink
  run_sqlite "CREATE UNIQUE INDEX big_n ON big (n)"
  run_sql "$SRC" "ALTER TABLE big ALTER n TYPE int USING 6001 - n"
  sync_sink
  target_is_equal
  run_sql "$SRC" "ALTER TABLE big ALTER n TYPE int USING greatest(n, 2)"
  run -3 sync_sink
  assert_contains "$output" "breaks a unique index of the target"
}

@test "sqlite: a chunked copy survives kill -9 under load" {
  create_keyless_big_table
  sync_sink
  kill_during_resyncs 4 400
  target_is_equal
}
