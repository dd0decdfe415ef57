#!/usr/bin/env bats
# Values of megabytes, which are sent to a PostgreSQL target outside the pipeline of statements.

load ../helpers/harness
load ../helpers/apply

LARGE_VALUE="repeat('abcdefghij', 500000)"
TABLES="CREATE TABLE small (id int PRIMARY KEY, v text); CREATE TABLE large (id int PRIMARY KEY, v text);
  INSERT INTO small VALUES (1, 'a'); INSERT INTO large VALUES (1, 'a')"

@test "large values: are written after an earlier statement of the batch needed a retry" {
  publish_tables "$TABLES"
  catch_up
  run_sql "$DST" "DELETE FROM small"
  run_sql "$SRC" "UPDATE small SET v = 'b'; UPDATE large SET v = $LARGE_VALUE;
    INSERT INTO large VALUES (2, $LARGE_VALUE)"
  follow_without_snapshot
  assert_same_rows
}

@test "large values: are rolled back with an earlier statement that the target rejects" {
  publish_tables "$TABLES"
  catch_up
  run_sql "$DST" "ALTER TABLE small ADD CONSTRAINT only_a CHECK (v = 'a')"
  run_sql "$SRC" "UPDATE small SET v = 'b'; UPDATE large SET v = $LARGE_VALUE"
  run -3 follow_without_snapshot
  assert_contains "$output" only_a
  assert_sql "$DST" "SELECT length(v) FROM large" 1
}

@test "large values: endless input without a newline is refused early" {
  run -3 --separate-stderr pgcdc-apply -d "$DST" </dev/zero
  assert_contains "$stderr" "line 1: not a JSON object"
}
