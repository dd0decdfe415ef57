# shellcheck shell=bash
# Delta tables under $LAKE, which is the directory "lake" of the test unless it is set otherwise.

source "$ROOT/tests/helpers/targets.bash"
source "$ROOT/tests/helpers/source-rows.bash"

export LAKE=lake TARGET=delta:lake
EXPECTED_REFUSALS='
  dropped-columns table public.hollow has no columns
  odd-identifiers has two columns named "val" but for case'

run_python() { "$("$ROOT/tests/support/fetch-python" delta)" "$@"; }
compare_delta() { run_python "$ROOT/tests/peers/python/compare_delta.py" "$@"; }
target_clear() { rm -rf lake; }
target_is_equal() { dump_source_tables >source-rows && compare_delta "$LAKE" source-rows; }

# query_delta TABLE SQL: prints, on one line, what deltalake's SQL engine returns for the table t.
query_delta() {
  run_python -c 'import os, sys, deltalake, pyarrow
result = deltalake.QueryBuilder().register("t", deltalake.DeltaTable(sys.argv[1])).execute(sys.argv[2])
print(*("|".join(map(str, row.values())) for row in pyarrow.table(result.read_all()).to_pylist()), flush=True)
os._exit(0)' "$LAKE/public/$1" "$2"
}

# The readers take a second to start, so each case only saves its state for assert_saved_cases.
check_case() {
  local directory
  directory=$(mktemp -d "$BATS_TEST_TMPDIR/saved-$SRC_DB.XXXXXX")
  cp -al lake "$directory" && dump_source_tables >"$directory/rows"
}

assert_saved_cases() {
  local directory arguments=()
  for directory in "$BATS_TEST_TMPDIR"/saved-*; do arguments+=("$directory/lake" "$directory/rows"); done
  compare_delta "${arguments[@]}"
}
