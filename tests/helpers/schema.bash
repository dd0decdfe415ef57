# shellcheck shell=bash
# pgcdc-schema from $SRC to $DST.

# run_schema COMMAND [OPTION...]
run_schema() { pgcdc-schema "$1" -d "$SRC" --target "$DST" "${@:2}"; }

# assert_no_difference [OPTION...]
assert_no_difference() { assert_no_output "run_schema diff ${*@Q}"; }

# run_pipeline_once [OPTION OF pgcdc-apply...]: drains the slot "shop".
run_pipeline_once() {
  pgcdc-stream -d "$SRC" -S shop --snapshot --once | pgcdc-apply -d "$DST" "$@" && wait_for_released shop
}

# print_dump CONNINFO [OPTION OF pg_dump...]: prints the schema without comments, settings,
# and the names that PostgreSQL 18 gives to NOT NULL constraints.
print_dump() {
  pg_dump --schema-only --no-publications --exclude-schema=pgcdc -d "$@" | grep -vE '^(--|\\|SET |$)' |
    sed -E 's/CONSTRAINT [^ ]+ NOT NULL/NOT NULL/'
}

# assert_same_dumps [OPTION OF pg_dump...]: the server prints some expressions differently after it
# has parsed its own output, so the source's dump is compared after one restore.
assert_same_dumps() {
  local restored
  restored=$(create_database dst "restored_${BATS_TEST_NUMBER}_$RANDOM")
  copy_schema "$SRC" "$restored"
  print_dump "$restored" "$@" >source.dump
  print_dump "$DST" "$@" >target.dump
  diff source.dump target.dump
}
