# shellcheck shell=bash
# Partition maintenance, for any target. The caller sets $TARGET, and defines target_is_equal.

# sync_partitions [OPTIONS...]: applies the backlog of the slot "parts", and saves it in "events".
sync_partitions() {
  pgcdc-stream -d "$SRC" -S parts --snapshot --once | tee events | pgcdc-apply -d "$TARGET" "$@"
}

# start_partitions STATEMENTS...: they create the tables, which are then copied.
start_partitions() {
  run_sql "$SRC" "$@" >/dev/null
  pgcdc-slot create parts -d "$SRC" --all-tables
  sync_partitions
}

# Prints the tables that "events" copies whole, and the partitions that it copies alone.
list_copied_relations() {
  jq -rs '(map(.catalog.storage? // [] | .[] | {key: (.oid | tostring), value: .table}) | from_entries) as $names |
    map(select(.ctl == "snapshot" and .phase == "begin") | if .leaves then $names[.leaves[] | tostring] else .table end) |
    unique | join(" ")' events
}

assert_copied_relations() { assert_eq "copied: $(list_copied_relations)" "copied: $1"; }

# assert_maintenance 'RELATION...' STATEMENTS...: after them, a run copies these and ends equal.
assert_maintenance() {
  run_sql "$SRC" "${@:2}" >/dev/null
  # shellcheck disable=SC2086
  sync_partitions ${APPLY_OPTIONS-}
  assert_copied_relations "$1"
  target_is_equal
}

# Truncates the partitions of tests/helpers/partition-bounds.sql in turn, one of each table at a time.
check_truncate_by_bounds() {
  local number
  run_sql "$SRC" <"$ROOT/tests/helpers/partition-bounds.sql" >/dev/null
  start_partitions "SELECT"
  for number in 4 2 1 3; do
    assert_maintenance "" "DO \$\$ DECLARE leaf regclass; BEGIN
      FOR leaf IN SELECT oid FROM pg_class WHERE relkind = 'r' AND relispartition AND relname LIKE '%$number' LOOP
        EXECUTE 'TRUNCATE ' || leaf; END LOOP; END \$\$"
  done
}

RANGE_TABLE="CREATE TABLE t (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
  CREATE TABLE t_1 PARTITION OF t FOR VALUES FROM (0) TO (10);
  CREATE TABLE t_2 PARTITION OF t FOR VALUES FROM (10) TO (20);
  CREATE TABLE t_3 PARTITION OF t FOR VALUES FROM (20) TO (30);
  INSERT INTO t VALUES (1, 1), (11, 11), (17, 17), (21, 21)"

# check_drop_options COMMAND...: the command prints the ids in the target's table t, on one line.
check_drop_options() {
  start_partitions "$RANGE_TABLE"
  run_sql "$SRC" "INSERT INTO t VALUES (2, 2)" "DROP TABLE t_1" "DROP TABLE t_2" \
    "CREATE TABLE t_2 PARTITION OF t FOR VALUES FROM (10) TO (15)" "INSERT INTO t VALUES (12, 12)"
  sync_partitions
  assert_copied_relations t_2
  assert_eq "$("$@")" "1 2 12 17 21"
  run_sql "$SRC" "ALTER TABLE t ALTER n TYPE int USING n + 1" "DELETE FROM t WHERE id = 12"
  sync_partitions
  assert_copied_relations t
  assert_eq "$("$@")" "1 2 17 21"
  APPLY_OPTIONS=--on-drop=follow assert_maintenance "" "INSERT INTO t VALUES (13, 13), (22, 22)" "DROP TABLE t_3"
  run_sql "$SRC" "DROP TABLE t"
  sync_partitions --on-drop=follow
  assert_no_output "$@"
}
