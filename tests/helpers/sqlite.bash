# shellcheck shell=bash
# The target copy.db, in the test's directory.

source "$ROOT/tests/helpers/targets.bash"
source "$ROOT/tests/helpers/source-rows.bash"

export TARGET=sqlite:copy.db
EXPECTED_REFUSALS='
  dropped-columns table public.hollow has no columns
  odd-identifiers the names of tables a."b.c" and "a.b".c collide'

run_sqlite() { sqlite3 -bail -cmd '.timeout 60000' copy.db "$@"; }
assert_sqlite() { assert_eq "$(run_sqlite "$1" | paste -sd ' ')" "$2"; }
target_clear() { rm -f copy.db*; }

target_is_equal() { dump_source_tables | "$ROOT/tests/support/compare-sqlite" copy.db; }
