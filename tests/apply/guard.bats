#!/usr/bin/env bats
# The behaviour that all sinks share, tested through pgcdc-apply: ownership, names, skipping
# and batches.
# shellcheck disable=SC2016

load ../helpers/harness

setup() {
  harness_setup
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')"
  pgcdc-slot create shop -d "$SRC" -t t
}

apply_stream() { pgcdc-stream -d "$SRC" -S shop --snapshot --once | pgcdc-apply -d "$DST" "$@"; }
apply_snapshot() { pgcdc-snapshot -d "$SRC" -t t | pgcdc-apply -d "$DST" "$@"; }
get_target_rows() { run_sql "$DST" "SELECT string_agg(id || v, ' ' ORDER BY id) FROM ${1:-t}"; }

@test "guard: a table with other rows is refused, except with --merge or --replace" {
  run_sql "$DST" "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (9, 'mine')"
  run -3 apply_stream
  assert_contains "$output" "public.t holds rows that pgcdc did not put there" --replace --merge
  assert_eq "$(get_target_rows)" 9mine
  apply_stream --merge
  assert_eq "$(get_target_rows)" "1a 2b 9mine"
  run_sql "$SRC" "TRUNCATE t"
  run -3 apply_stream --merge
  assert_contains "$output" "truncate of table public.t" "--skip"
  assert_eq "$(get_target_rows)" "1a 2b 9mine"
  apply_stream --replace
  assert_no_output get_target_rows
}

@test "guard: a table belongs to one feed, also after a takeover" {
  apply_stream
  run -3 apply_snapshot
  assert_contains "$output" "belongs to another feed" "/shop" "-S"
  apply_snapshot --replace
  run_sql "$SRC" "INSERT INTO t VALUES (3, 'c')"
  run -3 apply_stream
  assert_contains "$output" "belongs to another feed"
  apply_stream --replace
  assert_same_rows
}

@test "guard: a table is never its own target, but may be copied beside itself" {
  DST=$SRC
  run -3 apply_snapshot --replace
  assert_contains "$output" "cannot be its own target"
  apply_stream --map 'public.t="My Copy".u'
  run_sql "$SRC" "UPDATE t SET v = 'z'"
  apply_stream --map 'public.t="My Copy".u'
  assert_eq "$(get_target_rows '"My Copy".u')" "1z 2z"
}

@test "guard: --map must stay the same, and may not map two tables to one" {
  apply_stream --map public=copy
  run_sql "$SRC" "UPDATE t SET v = 'z'"
  run -3 apply_stream
  assert_contains "$output" "keeps table public.t in copy.t"
  run_sql "$DST" "ALTER SCHEMA copy RENAME TO moved"
  apply_stream --map public=moved
  assert_eq "$(get_target_rows moved.t)" "1z 2z"

  run_sql "$SRC" "CREATE TABLE u (LIKE t INCLUDING ALL)"
  pgcdc-snapshot -d "$SRC" -f both
  run -3 pgcdc-apply -d "$DST" -f both --map public.u=t
  assert_contains "$output" "would both go into public.t"
  run -1 pgcdc-apply -d "$DST" -f both --map public=a.b
  assert_contains "$output" 'invalid --map "public=a.b"'
}

@test "guard: a table that was dropped on the target is copied again, or refused" {
  apply_stream
  run_sql "$DST" "DROP TABLE t"
  run_sql "$SRC" "INSERT INTO t VALUES (3, 'c')"
  run -3 bash -o pipefail -c 'pgcdc-stream -d "$SRC" -S shop --once | pgcdc-apply -d "$DST"'
  assert_contains "$output" "is missing from the target" "pgcdc-snapshot -d SOURCE -S shop -t public.t"
  apply_stream
  assert_same_rows
}

@test "guard: a filter must pass the control lines, and the rows or --filtered" {
  apply_stream
  pgcdc-snapshot -d "$SRC" -S shop -f all
  jq -c 'select(.op)' all >bare
  run -3 pgcdc-apply -d "$DST" -f bare
  assert_contains "$output" "select(.ctl or" "--guard=row"
  jq -c 'select(.ctl != "checkpoint")' all >no_checkpoints
  run -3 pgcdc-apply -d "$DST" -f no_checkpoints
  assert_contains "$output" "no checkpoint follows"
  jq -c 'select(.ctl or .key.id == 1)' all >filtered
  run -3 pgcdc-apply -d "$DST" -f filtered
  assert_contains "$output" "counts 2 rows, but 1 arrived" --filtered
  assert_eq "$(get_target_rows)" "1a 2b"
  pgcdc-apply -d "$DST" -f filtered --filtered
  assert_eq "$(get_target_rows)" 1a
}

@test "guard: --skip skips the transaction that the error names, and keeps its lines" {
  local lsn
  apply_stream
  run_sql "$DST" "ALTER TABLE t ADD CONSTRAINT not_bad CHECK (v <> 'bad')"
  run_sql "$SRC" "INSERT INTO t VALUES (3, 'c')" "INSERT INTO t VALUES (4, 'd'), (5, 'bad')" \
    "INSERT INTO t VALUES (6, 'f')"
  run -3 apply_stream
  assert_contains "$output" "table public.t, key (id)=(5)" '"not_bad"'
  lsn=$(grep -om1 -- '--skip [0-9A-F/]*' <<<"$output" | head -n 1)
  apply_stream --skip "${lsn#* }"
  assert_eq "$(get_target_rows)" "1a 2b 3c 6f"
  assert_eq "$(jq -c .key.id pgcdc-skipped-*.ndjson | xargs)" "4 5"
  assert_eq "$(stat -c %a pgcdc-skipped-*.ndjson)" 600
}

@test "guard: a start line discards a truncated run, wherever it was cut" {
  local size cut
  apply_stream
  run_sql "$SRC" "INSERT INTO t VALUES (3, 'c')" "UPDATE t SET id = id + 10"
  pgcdc-stream -d "$SRC" -S shop --once --ack=none >run
  size=$(wc -c <run)
  for ((cut = 1; cut < size; cut += 197)); do
    head -c "$cut" run
    if ((cut % 2)); then echo; fi
    if ((cut > size / 2)); then head -n 1 run; fi
  done >torn
  cat torn run | pgcdc-apply -d "$DST"
  assert_same_rows
}

@test "guard: any batch size gives the same rows, with key changes of large values" {
  local size
  run_sql "$SRC" "ALTER TABLE t ALTER v SET STORAGE EXTERNAL" \
    "INSERT INTO t SELECT g, repeat(g::text, 3000) FROM generate_series(10, 60) g"
  pgcdc-snapshot -d "$SRC" -S shop >events
  run_sql "$SRC" "UPDATE t SET id = id + 1000" "UPDATE t SET id = id + 1000, v = v || 'x' WHERE id % 2 = 0"
  pgcdc-stream -d "$SRC" -S shop --once --ack=none >>events
  for size in 1 700 5kB 1MB; do
    pgcdc-apply -d "$DST" -f events --batch-size "$size"
    assert_same_rows
    run_sql "$DST" "DROP SCHEMA pgcdc CASCADE; DROP TABLE t"
  done
}
