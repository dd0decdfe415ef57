# shellcheck shell=bash
# A pipeline from the slot "shop" of $SRC, for tests of what happens on the target.

# publish_tables STATEMENTS [COMMAND...]: makes the source's tables, prepares the target, makes the slot.
publish_tables() {
  run_sql "$SRC" "$1"
  "${@:2}"
  run_sql "$SRC" "CREATE PUBLICATION shop FOR ALL TABLES" \
    "SELECT FROM pg_create_logical_replication_slot('shop', 'pgoutput')"
}

# catch_up [OPTION OF pgcdc-apply...]: copies what the target lacks, and applies the backlog.
catch_up() {
  wait_for_released shop
  pgcdc-stream -d "$SRC" -S shop --snapshot --once | pgcdc-apply -d "$DST" "$@"
}

# follow_without_snapshot [OPTION OF pgcdc-apply...]: the same, but no table is copied.
follow_without_snapshot() {
  wait_for_released shop
  pgcdc-stream -d "$SRC" -S shop --once | pgcdc-apply -d "$DST" "$@"
}

# get_target_columns TABLE: its columns on the target, with their types.
get_target_columns() {
  run_sql "$DST" "SELECT string_agg(attname || ' ' || format_type(atttypid, atttypmod), ', ' ORDER BY attnum)
    FROM pg_attribute WHERE attrelid = '$1'::regclass AND attnum > 0 AND NOT attisdropped"
}

# An SQL expression for a value that is stored out of line, given its first characters.
print_toasted_value() { echo "($1) || (SELECT string_agg(md5(piece::text), '') FROM generate_series(1, 100) piece)"; }
