#!/usr/bin/env bats
# Runs the C unit tests. One that compares with a server finds an empty database in $SRC.

load ../helpers/harness
CLUSTERS=src

@test "unit: every program in tests/unit passes" {
  local source name failed=()
  for source in "$ROOT"/tests/unit/*.c; do
    name=$(basename "$source" .c)
    "$PGCDC_BUILD/unit/$name" || failed+=("$name")
  done
  assert_eq "${failed[*]}" ""
}
