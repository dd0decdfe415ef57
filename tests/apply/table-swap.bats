# Changes of type that replace a large table on a PostgreSQL target, instead of rewriting it.

load ../helpers/harness
load ../helpers/chunked_copy

export SINK='pgcdc-apply -d "$DST"'

# create_swappable_table [KEY [SQL]]: copies big, and makes it large on the target.
create_swappable_table() {
  create_big_table "$@"
  sync_sink
  run_sql "$DST" "ALTER TABLE big SET (fillfactor = 10)" "VACUUM FULL big"
  OLD_OID=$(get_table_oid)
}

get_table_oid() { run_sql "$DST" "SELECT 'big'::regclass::oid"; }

get_column_type() { run_sql "$DST" "SELECT pg_typeof((NULL::big).n)"; }

retype_column() { run_sql "$SRC" "ALTER TABLE big ALTER n TYPE bigint USING n * 10000000000"; }

dump_target_schema() {
  "$PG_BINDIR/pg_dump" -d "$DST" --schema-only -N pgcdc | grep -v '^\(--\|\\\|$\)'
}

assert_no_staging_table() {
  assert_sql "$DST" "SELECT count(*) FROM pg_class WHERE relname LIKE 'staging%'" 0
}

assert_swapped() {
  assert_same_rows
  assert_eq "$(get_column_type)" bigint
  assert_sql "$DST" "SELECT 'big'::regclass::oid = $OLD_OID" f
  assert_no_staging_table
}

assert_retyped_in_place() {
  assert_eq "$(get_column_type)" bigint
  assert_eq "$(get_table_oid)" "$OLD_OID"
  assert_sql "$DST" "SELECT count(*), sum(n) FROM big" "$(run_sql "$SRC" "SELECT count(*), sum(n) FROM big")"
  assert_no_staging_table
}

# start_session NAME SQL: runs SQL on the target in a transaction that stays open.
start_session() {
  bg_start "$1" "psql \"\$DST application_name=$1\" -c 'BEGIN; $2; SELECT pg_sleep(600)'"
  wait_for_sql "$DST" "SELECT wait_event FROM pg_stat_activity WHERE application_name = '$1'" PgSleep
}

end_session() {
  run_sql "$DST" "SELECT FROM pg_stat_activity, pg_terminate_backend(pid) WHERE application_name = '$1'"
}

has_logged() { bg_get_stderr pipe | grep -q "$1"; }

# Starts the pipeline, and waits until its swap has given way to a reader.
start_blocked_swap() {
  wait_for_released shop
  bg_start pipe "$STREAM | $SINK"
  wait_until has_logged "public.big is in use on the target"
  assert_lacks "$(bg_get_stderr pipe)" "in place"
}

kill_pipeline() {
  bg_kill pipe
  wait_for_sql "$DST" "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgcdc-apply'" 0
}

@test "table swap: the new table has all that the old one had" {
  local expected owner=owner_$BATS_SUITE_TEST_NUMBER reader=reader_$BATS_SUITE_TEST_NUMBER
  create_swappable_table "PRIMARY KEY" "ALTER TABLE big ADD gone int, ADD \"a %s\" int NOT NULL DEFAULT 1"
  run_sql "$SRC" "ALTER TABLE big DROP gone" "UPDATE big SET n = 0 WHERE id = 1"
  sync_sink
  run_sql "$DST" "CREATE ROLE $owner; CREATE ROLE $reader; ALTER TABLE big OWNER TO $owner;
    ALTER DEFAULT PRIVILEGES GRANT DELETE ON TABLES TO $reader;
    GRANT SELECT ON big TO $reader WITH GRANT OPTION; GRANT UPDATE (pad) ON big TO PUBLIC;
    CREATE INDEX \"by %s\" ON big (n DESC, lower(pad)) WITH (fillfactor = 50) WHERE n > 5;
    ALTER TABLE big ALTER \"a %s\" SET NOT NULL;
    CREATE UNIQUE INDEX by_id ON big (id, \"a %s\"); ALTER INDEX big_pkey SET (fillfactor = 70);
    ALTER TABLE big ADD CONSTRAINT pair UNIQUE (n, id) DEFERRABLE, ADD EXCLUDE (id WITH =),
      ADD CHECK (n >= 0), ADD CONSTRAINT unproven CHECK (id > 7) NOT VALID,
      ADD doubled int GENERATED ALWAYS AS (id * 2) STORED, ALTER n SET STATISTICS 7,
      ALTER n SET (n_distinct = 5), ALTER pad SET STORAGE EXTERNAL, ALTER pad SET DEFAULT 'it''s',
      ALTER id ADD GENERATED ALWAYS AS IDENTITY (START 5 INCREMENT 2), CLUSTER ON big_pkey,
      REPLICA IDENTITY USING INDEX by_id, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY,
      SET (autovacuum_vacuum_threshold = 9, toast.autovacuum_enabled = off);
    CREATE SEQUENCE counter; ALTER SEQUENCE counter OWNER TO $owner; ALTER SEQUENCE counter OWNED BY big.n;
    ALTER TABLE big ALTER n SET DEFAULT nextval('counter'); SELECT setval('big_id_seq', 9001);
    CREATE POLICY positive ON big USING (n > 0);
    CREATE TRIGGER quiet BEFORE UPDATE ON big FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
    CREATE RULE announce AS ON DELETE TO big DO ALSO NOTIFY big;
    CREATE VIEW counted AS SELECT count(*) FROM big; CREATE VIEW above AS TABLE counted;
    CREATE VIEW grouped AS SELECT id, pad FROM big GROUP BY id;
    COMMENT ON TABLE big IS 'a'; COMMENT ON COLUMN big.n IS 'b'; COMMENT ON INDEX by_id IS 'c';
    COMMENT ON CONSTRAINT pair ON big IS 'd'; COMMENT ON CONSTRAINT unproven ON big IS 'e'"
  expected=$(dump_target_schema | sed 's/^    n integer/    n bigint/')
  retype_column
  run_until_last_chunk
  assert_sql "$DST" "SELECT pg_typeof(n), n FROM big WHERE id = 2" "integer|2"
  run -0 sync_sink
  assert_lacks "$output" "in place"
  diff <(echo "$expected") <(dump_target_schema)
  assert_sql "$DST" "SELECT 'big'::regclass::oid = $OLD_OID, nextval('big_id_seq')" "f|9003"
  run_sql "$SRC" "UPDATE big SET \"a %s\" = 2 WHERE id = 9"
  run -0 sync_sink
  assert_lacks "$output" public.big
  assert_sql "$DST" "SELECT sum(n), sum(\"a %s\"), sum(doubled) FROM big" \
    "$(run_sql "$SRC" "SELECT sum(n), sum(\"a %s\"), sum(id * 2) FROM big")"
}

@test "table swap: gives way to a reader while the stream goes on, and survives kill -9" {
  create_swappable_table
  start_session reader "SELECT FROM big LIMIT 1"
  retype_column
  start_blocked_swap
  kill_pipeline
  start_blocked_swap
  run_sql "$SRC" "DELETE FROM big WHERE id = 77; UPDATE big SET id = -80 WHERE id = 80" "INSERT INTO t VALUES (1, 'a')"
  wait_for_sql "$DST" "SELECT count(*) FROM t" 1
  assert_sql "$DST" "SELECT count(*), max(n) FROM big" "6000|6000"
  run_sql "$DST" "CREATE INDEX late ON big (n)"
  end_session reader
  wait_until assert_no_staging_table
  assert_swapped
  assert_sql "$DST" "SELECT indrelid::regclass FROM pg_index WHERE indexrelid = 'late'::regclass" big
  bg_stop pipe
  assert_status 0
}

@test "table swap: keeps the target's own column, with a value that is written meanwhile" {
  create_swappable_table
  run_sql "$DST" "ALTER TABLE big ADD note text DEFAULT 'new'" "UPDATE big SET note = id"
  start_session reader "SELECT FROM big LIMIT 1"
  run_sql "$SRC" "ALTER TABLE big ALTER id TYPE bigint, ALTER n TYPE bigint USING -n" "INSERT INTO big VALUES (0, 0)"
  start_blocked_swap
  run_sql "$DST" "SET lock_timeout = '30s'; UPDATE big SET note = 'late' WHERE id = 2"
  end_session reader
  wait_until assert_no_staging_table
  assert_sql "$DST" "SELECT id, n, note FROM big WHERE id <= 2 ORDER BY id" $'0|0|new\n1|-1|1\n2|-2|late'
  assert_sql "$DST" "SELECT count(*), 'big'::regclass::oid = $OLD_OID FROM big" "6001|f"
}

@test "table swap: survives kill -9 under load" {
  create_swappable_table
  run_sql "$SRC" "ALTER TABLE big ALTER n TYPE bigint USING -n"
  start_big_table_load
  for delay in 0.1 0.3 0.5 0.7; do
    wait_for_released shop
    bg_start pipe "$STREAM | $SINK"
    sleep $delay
    bg_is_running pipe || fail "the pipeline has ended: $(bg_get_stderr pipe)"
    bg_kill pipe
  done
  stop_big_table_load
  sync_sink
  assert_swapped
}

@test "table swap: a copy that starts again still changes the type" {
  create_swappable_table "" "ALTER TABLE big REPLICA IDENTITY FULL; INSERT INTO big SELECT * FROM big LIMIT 9"
  retype_column
  run_until_last_chunk
  run_sql "$SRC" "ALTER TABLE big RENAME pad TO padding"
  run_sql "$SRC" "ALTER TABLE big ALTER n TYPE bigint USING -n"
  sync_sink
  assert_swapped
}

@test "table swap: a snapshot in one transaction makes the deferred change of type" {
  create_swappable_table
  retype_column
  run_until_last_chunk
  run_sql "$SRC" "DELETE FROM big WHERE id > 5" "ALTER TABLE big ALTER n TYPE bigint USING -n"
  sync_sink
  assert_retyped_in_place
}

@test "table swap: foreign keys from and to the table are restored, and validated after the swap" {
  local constraints="SELECT conrelid::regclass, conname, pg_get_constraintdef(oid), obj_description(oid)
    FROM pg_constraint WHERE contype = 'f' ORDER BY conname"
  local foreign_keys="ALTER TABLE child ADD FOREIGN KEY (big_id) REFERENCES big ON DELETE CASCADE;
    ALTER TABLE big ADD FOREIGN KEY (t_id) REFERENCES t, ADD FOREIGN KEY (parent_id) REFERENCES big NOT VALID;
    COMMENT ON CONSTRAINT big_t_id_fkey ON big IS 'owner'"
  create_swappable_table "PRIMARY KEY" "ALTER TABLE big ADD t_id int, ADD parent_id int;
    CREATE TABLE child (id int PRIMARY KEY, big_id int); INSERT INTO child VALUES (1, 1); $foreign_keys"
  run_sql "$DST" "$foreign_keys"
  retype_column
  sync_sink
  assert_swapped
  assert_sql "$DST" "$constraints" "$(run_sql "$SRC" "$constraints")"

  # An orphan row fails the validation, until a following stream finds that it is gone.
  run_sql "$DST" "SET session_replication_role = replica; INSERT INTO child VALUES (2, -1)"
  run_sql "$SRC" "ALTER TABLE big ALTER n TYPE numeric USING n + 0.5"
  run -0 sync_sink
  assert_contains "$output" "a foreign key stays NOT VALID"
  run_sql "$DST" "DELETE FROM child WHERE id = 2"
  start_big_table_load
  wait_for_released shop
  bg_start pipe "$STREAM | $SINK"
  wait_for_sql "$DST" "$constraints" "$(run_sql "$SRC" "$constraints")"
  stop_big_table_load
}

@test "table swap: keeps the rows of a dropped partition" {
  create_swappable_table "PRIMARY KEY" "ALTER TABLE big RENAME TO big_1;
    CREATE TABLE big (LIKE big_1 INCLUDING ALL) PARTITION BY RANGE (id);
    ALTER TABLE big ATTACH PARTITION big_1 DEFAULT;
    CREATE TABLE big_0 PARTITION OF big FOR VALUES FROM (-9) TO (0); INSERT INTO big VALUES (-1, 1), (-2, 2)"
  run_sql "$SRC" "DROP TABLE big_0" "INSERT INTO big VALUES (-2, 3)"
  retype_column
  sync_sink
  assert_sql "$DST" "DELETE FROM big WHERE id = -1 RETURNING n" 1
  assert_swapped
}

@test "table swap: a table with an object that cannot be carried over is changed in place" {
  create_swappable_table
  retype_column
  run_until_last_chunk
  run_sql "$DST" "CREATE STATISTICS related ON id, pad FROM big"
  run -0 sync_sink
  assert_contains "$output" "public.big cannot be swapped"
  assert_retyped_in_place
  assert_sql "$DST" "SELECT stxname FROM pg_statistic_ext" related
}

@test "table swap: a published table is changed in place" {
  create_swappable_table
  run_sql "$DST" "CREATE PUBLICATION downstream FOR TABLE big"
  retype_column
  sync_sink
  assert_retyped_in_place
}

@test "table swap: a table whose replacement is rejected is changed in place" {
  create_swappable_table
  run_sql "$DST" "ALTER TABLE big ADD derived numeric GENERATED ALWAYS AS (n + 1) STORED"
  retype_column
  sync_sink
  assert_retyped_in_place
  assert_sql "$DST" "SELECT count(*) FROM big WHERE derived = n + 1" 6000
}
