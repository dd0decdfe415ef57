#!/usr/bin/env bats
# pgcdc-claim-check on a directory. tests/peers has the tests with S3 and Kafka.
# shellcheck disable=SC2094 # cmp only reads its file

load ../helpers/harness
load ../helpers/stream

setup() {
  harness_setup
  require_program pgcdc-claim-check
}

run_store() { pgcdc-claim-check store --url objects --threshold 1kB "$@"; }
run_fetch() { pgcdc-claim-check fetch --url objects "$@"; }
list_objects() { find objects -type f -printf '%p %i %T@\n' | sort; }

create_large_row() {
  create_shop
  run_sql "$SRC" "INSERT INTO t VALUES (1, repeat(E'é\"\\n', 1000))"
}

# format_event REFERENCE: an outbox event of an application that has stored its own payload.
format_event() {
  jq -cn --argjson reference "$1" \
    '{op: "m", source: {lsn: 1, commit_lsn: 2, seq: 0}, topic: "t", headers: {claim_check: ($reference | tojson)}, payload: null}'
}

# format_reference URL FILE
format_reference() {
  jq -cn --arg url "$1" --argjson size "$(wc -c <"$2")" --arg sha256 "$(sha256sum <"$2" | cut -c1-64)" '$ARGS.named'
}

@test "claim check: restores rows and messages byte for byte, and a replay writes nothing" {
  create_shop "CREATE TABLE wide (k text PRIMARY KEY, j jsonb, a int[], b bytea, small text);
    ALTER TABLE wide REPLICA IDENTITY FULL"
  run_sql "$SRC" "INSERT INTO wide SELECT repeat('k', 2000), jsonb_agg(g), array_agg(g), repeat('b', 900)::bytea, 's'
      FROM generate_series(1, 500) g" "UPDATE wide SET k = k || 'x'" "UPDATE wide SET small = 't'" \
    "INSERT INTO t VALUES (1, repeat(E'é\"\\n', 1000))" \
    "SELECT FROM pg_logical_emit_message(true, 'p', decode(repeat('00ff', 2000), 'hex'))"
  peek_changes --messages >original
  run_store <original >stored
  assert_eq "$(jq -r 'select(.op) | .claim_check | map(join(".")) | sort | join(" ")' stored | paste -sd '|')" \
    "after.a after.b after.j|before.a before.b before.j|after.a after.b after.j|after.a after.b after.j before.a before.b before.j|after.v|message.content"
  run_sql "$SRC" "SELECT v FROM t" | head -c -1 | cmp - "objects/$(jq -r '.after.v.url // empty' stored)"
  assert_eq "$(jq '.message.content // empty | fromjson.size' stored)" 4000
  run_fetch <stored | cmp - original

  list_objects >first-objects
  run_store <original | cmp - stored
  run_store <stored | cmp - stored
  list_objects | cmp - first-objects
  assert_eq "$(find objects -type f -printf '%m\n' | sort -u)" 600
}

@test "claim check: keeps unusual spacing and escapes, and a value that looks like a reference" {
  local source='"source":{"schema":"s","table":"t","lsn":1,"commit_lsn":2,"seq":0}' text
  text=$(printf '\\u00e9\\/\\ud800%.0s' {1..200})
  echo "{ \"op\":\"c\", $source, \"after\": { \"a\\u0062\" : \"$text\" , \"n\": [ \"$text\", 1.0 ] } }" >original
  run_store <original >stored
  assert_lacks "$(<stored)" u00e9
  jq -c '.after = {claim_check: .claim_check, v: .after.ab, w: (.after.ab | tojson)} | del(.claim_check)' stored >lookalike
  cat lookalike >>original
  run_store --threshold 100 <original | run_fetch | cmp - original
  run_fetch <lookalike | cmp - lookalike
  jq -c '{claim_check} + .' stored | run_fetch >reordered
  assert_contains "$(<reordered)" '{"op":"c"' "[ \"$text\", 1.0 ]"
}

@test "claim check: moves the largest values of a line that is too long in all" {
  create_shop "ALTER TABLE t ADD a text, ADD b text, ADD c text, ADD d text"
  run_sql "$SRC" "INSERT INTO t SELECT 1, v, v, v, v || 'x', v FROM repeat('x', 220000) v"
  peek_changes | pgcdc-claim-check store --url objects >stored
  assert_eq "$(jq -c '.claim_check // empty' stored)" '[["after","c"]]'
}

@test "claim check: sinks and filters refuse references, and pgcdc-ack passes them on" {
  create_large_row
  peek_changes --snapshot | run_store >stored
  run -3 pgcdc-apply -d "$DST" -f stored
  assert_contains "$output" "claim check references" "pgcdc-claim-check fetch"
  run -3 pgcdc-outbox <stored
  assert_contains "$output" "claim check references"
  run_fetch <stored | pgcdc-apply -d "$DST"
  assert_same_rows

  run_pgcdc_stream --once | run_store | pgcdc-ack -- pgcdc-claim-check fetch --url objects >delivered
  assert_eq "$(jq -c '.after.v // empty | length' delivered)" 3000
}

@test "claim check: no line passes, and nothing is acknowledged, if its object cannot be stored" {
  create_large_row
  touch objects
  run -1 --separate-stderr run_store < <(peek_changes)
  assert_eq "$(jq -r '.op // .ctl' <<<"$output" | tail -n 1) $(jq -c 'select(.op)' <<<"$output")" "error "
  deliver() { run_pgcdc_stream --once | run_store | run_fetch | pgcdc-ack -- sh -c 'cat >>delivered'; }
  run -1 deliver
  rm objects
  wait_for_released shop
  deliver
  assert_eq "$(jq -c '.after.v // empty | length' delivered)" 3000
}

@test "claim check: a changed, truncated or missing object is a permanent error" {
  local object
  create_large_row
  peek_changes >original
  run_store <original >stored
  object=$(find objects -type f)
  printf X | dd of="$object" conv=notrunc status=none
  run -3 run_fetch <stored
  assert_contains "$output" "does not have the SHA-256"
  truncate --size 10 "$object"
  run -3 run_fetch <stored
  assert_contains "$output" "has 10 bytes, expected 4000"
  run_store <original | run_fetch | cmp - original
  run -3 run_fetch --max-line 3900 <stored
  assert_contains "$output" "exceeds --max-line"
  rm "$object"
  run -3 run_fetch <stored
  assert_contains "$output" "does not exist"
  run_fetch --unresolved=pass <stored | cmp - stored
}

@test "claim check: moves outbox payloads, and resolves an application's own references" {
  create_shop "CREATE TABLE outbox (id int PRIMARY KEY, aggregatetype text, aggregateid text, payload jsonb, claim_check jsonb)"
  mkdir objects
  echo 'the "invoice"' >objects/invoice
  run_sql "$SRC" "INSERT INTO outbox VALUES (1, 'a', repeat('k', 2000), jsonb_build_object('v', repeat('x', 2000)), NULL),
    (2, 'a', 'k', '$(format_reference invoice objects/invoice)', NULL)"
  peek_changes >rows
  for option in --header=id:copy --header=claim_check --expand-json; do
    pgcdc-outbox "$option" <rows >original
    run_store <original >stored
    assert_eq "$(jq -c 'select(.op) | [(.key | length), (.headers.claim_check // "0" | fromjson) == .payload]' stored | paste -sd ' ')" \
      "[2000,true] [1,false]"
    run_fetch <stored | cmp - original
  done

  run_sql "$SRC" "INSERT INTO outbox VALUES (3, 'a', 'k', NULL, '$(format_reference "$PWD/objects/invoice" objects/invoice)')"
  assert_eq "$(peek_changes | pgcdc-outbox --header claim_check | run_store | run_fetch | jq -c 'select(.headers.id == "3") | [.headers, .payload]')" \
    '[{"id":"3"},"the \"invoice\"\n"]'
}

@test "claim check: reads only under --url, and an object cannot alter its line" {
  local url
  mkdir objects objects-other
  echo private >objects-other/file
  ln -s ../objects-other/file objects/link
  for url in ../objects-other/file "$PWD/objects-other/file" "file://$PWD/objects/../objects-other/file" s3://other/file link; do
    run -3 run_fetch < <(format_event "$(format_reference "$url" objects-other/file)")
    [[ $output == *"is not under"* || $output == *"is a link out of"* ]] || fail "$output"
    assert_lacks "$output" private
  done
  printf '1,"topic":"other"' >objects/json
  run -3 run_fetch < <(format_event "$(format_reference json objects/json | jq '.encoding = "json"')")
  assert_contains "$output" "not one JSON value"
  printf '\xff' >objects/binary
  run -3 run_fetch < <(format_event "$(format_reference binary objects/binary)")
  assert_contains "$output" "not UTF-8"
  assert_eq "$(format_event "$(format_reference binary objects/binary | jq '.encoding = "base64"')" | run_fetch | jq -r .payload)" /w==
  run -3 run_fetch < <(format_event '{"url":"binary","size":1}')
  assert_contains "$output" 'a valid "sha256"'
}

@test "claim check: rejects invalid command lines" {
  local arguments
  for arguments in "" store "--url d" "fetch --url d --threshold 1kB" "store --url d --unresolved pass" "store --url ftp://d"; do
    # shellcheck disable=SC2086
    run -1 pgcdc-claim-check $arguments </dev/null
    assert_contains "$output" "pgcdc-claim-check: error: "
  done
}
