#!/usr/bin/env bats
# pgcdc-apply into OpenSearch, directly and through a proxy that fails on request.

load ../helpers/harness
load ../helpers/certificates
load ../helpers/opensearch
load ../helpers/cookbook
load ../helpers/chunked_copy
CLUSTERS=src

setup_file() {
  harness_setup_file
  export OPENSEARCH_MAX_CONTENT_LENGTH=2mb
  opensearch_start
}

teardown_file() {
  service_stop opensearch
  harness_teardown_file
}

setup() {
  harness_setup
  unset OPENSEARCH_PASSWORD
  export HOME=$PWD
  target_clear
}

# use_proxy [CERTIFICATE]: see tests/support/http-proxy.
use_proxy() {
  bg_start proxy "\"\$ROOT/tests/support/http-proxy\" $OPENSEARCH $*"
  wait_for_stdout proxy :
  TARGET=opensearch+http${1:+s}://$(bg_get_stdout proxy)
}

@test "opensearch: every case that applies" { run_target_cases "$(list_case_names | grep -vx large-transaction)"; }
@test "opensearch: a standby takes over from a frozen pipeline" { check_standby_takeover; }
@test "opensearch: kill -9 of either end" { kill_at_random pgcdc-apply-opensearch 9 900; }
@test "opensearch: replayed and truncated input" { check_replay_and_cut; }
@test "opensearch: a table has one owner" { check_ownership; }
@test "opensearch: a backfill concurrent with the pipeline" { check_backfill request_opensearch PUT public.t/_doc/999 '{"id":999}'; }
@test "opensearch: a table that had no key for a time" { check_temporarily_keyless_tables; }

@test "opensearch: the commands of search-and-cache.md" {
  run_sql "$SRC" "CREATE TABLE products (id int PRIMARY KEY, name text); INSERT INTO products VALUES (1, 'Blue teapot')"
  export SEARCH=$OPENSEARCH no_proxy='*'
  bg_start pipe "set -e; $(print_guide_block search-and-cache "Search index" 1)"
  wait_until eval '[[ $(print_guide_block search-and-cache "Search index" 2 | bash) == *"Blue teapot"* ]]'
}

@test "opensearch: a crash at each write, halfway through it, is recovered" {
  local ok='' round=0
  create_shop "ALTER TABLE t ALTER v SET STORAGE EXTERNAL; INSERT INTO t SELECT g, repeat(g::text, 3000) FROM generate_series(1, 6) g"
  copy_tables
  use_proxy
  while ((++round)); do
    run_sql "$SRC" "UPDATE t SET id = 0 WHERE id = 1; UPDATE t SET id = 1 WHERE id = 2; UPDATE t SET id = 2 WHERE id = 0;
      UPDATE t SET id = id + 100 WHERE id > 2"
    echo "$ok torn" >faults
    run apply_backlog
    [[ -e down ]] || break
    assert_status 2
    rm down
    wait_for_released shop
    apply_backlog
    target_is_equal
    ok+=' ok'
  done
  ((round > 6))
}

@test "opensearch: a backfill that is interrupted halfway is detected" {
  create_shop "INSERT INTO t SELECT g, 'a' FROM generate_series(1, 9) g"
  copy_tables
  use_proxy
  echo ok ok torn >faults
  run -2 run_pgcdc_apply -f <(pgcdc-snapshot -d "$SRC" -S shop)
  rm down
  run -3 apply_backlog
  assert_contains "$output" "half copied"
  wait_for_released shop
  copy_tables
  target_is_equal
}

@test "opensearch: 429 and 5xx, of requests and of items, are retried" {
  create_shop "INSERT INTO t SELECT g, 'a' FROM generate_series(1, 50) g"
  use_proxy
  echo 429 ok lost ok 503 half half half half half half half half half half >faults
  copy_tables
  target_is_equal
  rows 51 51
  printf '503 %.0s' {1..50} >faults
  run -2 apply_backlog --timeout 1s
  assert_contains "$output" 503
  assert_eq "$(peek_changes | extract_from_changes .key.id)" 51
}

@test "opensearch: a rejected item stops it until it is skipped, and a blocked index loses nothing" {
  create_shop
  request_opensearch PUT public.t '{"mappings":{"properties":{"v":{"type":"integer"}}}}'
  copy_tables
  run_sql "$SRC" "INSERT INTO t VALUES (1, '5')" "INSERT INTO t VALUES (2, 'five')"
  run -3 apply_backlog
  assert_contains "$output" 'document "2" of index "public.t"' mapper_parsing_exception \
    'column "v" of table public.t has type text' '[integer]'
  [[ $output =~ --skip\ ([0-9A-F/]+) ]]
  apply_backlog --skip "${BASH_REMATCH[1]}"
  run_sql "$SRC" "INSERT INTO t VALUES (3, '7')"
  request_opensearch PUT public.t/_settings '{"index.blocks.write":true}'
  run -2 apply_backlog --timeout 1s
  request_opensearch PUT public.t/_settings '{"index.blocks.write":false}'
  wait_for_released shop
  apply_backlog
  assert_eq "$(list_document_ids public.t)" "1 3"
}

@test "opensearch: a rejected document is a dead letter, and can be replayed" {
  create_shop "INSERT INTO t VALUES (1, NULL), (2, '2')"
  request_opensearch PUT public.t '{"mappings":{"properties":{"v":{"type":"integer","coerce":false}}}}'
  copy_tables --dead-letter dead
  run_sql "$SRC" "INSERT INTO t VALUES (4, '4'), (5, NULL), (6, '6')"
  wait_for_released shop
  run -3 apply_backlog --dead-letter dead --dead-letter-limit 2
  assert_contains "$output" "already holds 2 changes"
  wait_for_released shop
  apply_backlog --dead-letter dead
  assert_eq "$(list_document_ids public.t)" "1 5"
  assert_eq "$(jq -c '[.source.table, .key.id, .after.v]' dead | sort | paste -sd ' ')" '["t",2,"2"] ["t",4,"4"] ["t",6,"6"]'
  assert_contains "$(jq -r .dead_letter.reason dead)" mapper_parsing_exception

  request_opensearch PUT public.t/_mapping '{"properties":{"v":{"type":"integer","coerce":true}}}'
  pgcdc-snapshot -d "$SRC" -S shop --incremental --replay dead
  wait_for_released shop
  bg_start pipe 'pgcdc-stream -d "$SRC" -S shop | pgcdc-apply -d "$TARGET"'
  wait_until target_is_equal
}

@test "opensearch: any key is an id, types are mapped, and a deleted index is refilled" {
  create_shop "CREATE TABLE \"Odd Name\" (k text PRIMARY KEY, n int8, f float8, d date, s text);
    INSERT INTO \"Odd Name\" VALUES ('a/b?', 9007199254740993, 'NaN', 'infinity', '2020-01-01'),
      ('', 1, 1, '2020-01-01', 'no date'), (repeat('k', 600), 2, 1.5, NULL, NULL)"
  copy_tables
  assert_contains "$(list_document_ids public.odd_name)" 'a/b? ' "sha256:$(printf '' | sha256sum | cut -c1-64)"
  assert_eq "$(request_opensearch GET 'public.odd_name/_count?q=f:>1.2' | jq .count)" 1
  request_opensearch DELETE public.odd_name
  copy_tables
  target_is_equal
}

@test "opensearch: a snapshot removes stale documents beyond one page" {
  create_shop "INSERT INTO t SELECT g, 'a' FROM generate_series(1, 12000) g"
  pgcdc-snapshot -d "$SRC" | run_pgcdc_apply
  run_sql "$SRC" "DELETE FROM t WHERE id > 2"
  pgcdc-snapshot -d "$SRC" | run_pgcdc_apply
  assert_eq "$(list_document_ids public.t)" "1 2"
}

# count_hits INDEX QUERY
count_hits() { request_opensearch POST "$1/_refresh" >/dev/null && request_opensearch POST "$1/_count" "{\"query\":$2}" | jq .count; }

@test "opensearch: acknowledged rows survive a crash with an asynchronous translog" {
  local settings='{"translog.durability":"async"}'
  create_shop "INSERT INTO t VALUES (1, 'a')"
  request_opensearch PUT public.t '{"settings":{"translog.sync_interval":"1h"}}'
  copy_tables
  request_opensearch PUT public.t/_settings "$settings"
  request_opensearch PUT pgcdc-state/_settings "$settings"
  rows 2 5
  apply_backlog
  service_kill opensearch
  service_start opensearch
  assert_eq "$(list_document_ids public.t)" "1 2 3 4 5"
  apply_backlog
}

@test "opensearch: a type change recreates the index, with its settings, aliases and other fields" {
  local uuid=a0000000-0000-4000-8000-000000000001
  create_shop "ALTER TABLE t ADD flag bool, ADD n text, ADD gone int; INSERT INTO t VALUES (1, 'a', true, '10', 1)"
  request_opensearch PUT public.t '{"aliases":{"things":{}},"settings":{"number_of_shards":2},
    "mappings":{"properties":{"v":{"type":"wildcard"}}}}'
  copy_tables
  run_sql "$SRC" "ALTER TABLE t ALTER id TYPE uuid USING '$uuid', ALTER flag TYPE int USING flag::int,
    ALTER n TYPE int USING n::int, DROP gone"
  copy_tables
  target_is_equal
  assert_eq "$(count_hits things "{\"term\":{\"id\":\"$uuid\"}}")" 1
  assert_eq "$(count_hits things '{"term":{"flag":1}}')" 1
  assert_eq "$(count_hits things '{"range":{"n":{"gt":9}}}')" 1
  assert_eq "$(request_opensearch GET public.t | jq -c '.[] | [.settings.index.number_of_shards, .mappings.properties.v.type]')" \
    '["2","wildcard"]'
  # Without a rewrite on the source, only the mapping calls for the resync.
  run_sql "$SRC" "ALTER TABLE t RENAME v TO w; ALTER TABLE t RENAME n TO v; ALTER TABLE t ADD n text DEFAULT 'word'"
  copy_tables
  assert_eq "$(count_hits things '{"term":{"n":"word"}}')" 1
  apply_backlog
  target_is_equal
}

@test "opensearch: a value that the user's mapping would alter is refused" {
  local source_type field exact inexact
  while IFS='|' read -r source_type field exact inexact; do
    target_clear
    run_sql "$SRC" "DROP TABLE IF EXISTS t; CREATE TABLE t (id int PRIMARY KEY, v $source_type);
      INSERT INTO t VALUES (1, '$exact')"
    request_opensearch PUT public.t "{\"mappings\":{\"properties\":{\"v\":{\"type\":$field}}}}"
    pgcdc-snapshot -d "$SRC" | run_pgcdc_apply
    run_sql "$SRC" "INSERT INTO t VALUES (2, '$inexact')"
    pgcdc-snapshot -d "$SRC" >snapshot
    run -3 run_pgcdc_apply -f snapshot
    assert_contains "$output" 'column "v" of table public.t' "type $source_type" "$(cut -d '"' -f 2 <<<"$field") in index"
    assert_eq "$(list_document_ids public.t)" 1
  done <<'CASES'
numeric|"long"|10.00|10.5
bigint|"integer","ignore_malformed":true|2147483647|2147483648
bigint|"double"|9007199254740992|9007199254740993
numeric|"scaled_float","scaling_factor":100|10.1200|10.1250
double precision|"float"|19.99|0.123456789012
real|"half_float"|0.1|2049
integer[]|"short"|{1,NULL}|{1,40000}
text|"long","ignore_malformed":true|5|five
CASES
}

@test "opensearch: an index that is recreated or restored alone is resynced" {
  create_shop "INSERT INTO t VALUES (1, 'a')"
  copy_tables
  request_opensearch PUT _snapshot/backups '{"type":"fs","settings":{"location":"backups"}}'
  request_opensearch PUT '_snapshot/backups/old?wait_for_completion=true' '{"indices":"public.t"}'
  rows 2 2
  apply_backlog
  request_opensearch POST public.t/_close
  request_opensearch POST '_snapshot/backups/old/_restore?wait_for_completion=true'
  run -3 apply_backlog
  assert_contains "$output" public.t "recreated or restored"
  wait_for_released shop
  bg_start pipe "$FOLLOW"
  wait_until target_is_equal
  rows 3 3
  wait_until target_is_equal
  request_opensearch DELETE public.t
  request_opensearch PUT public.t
  rows 4 4
  wait_until target_is_equal
  bg_stop pipe
  assert_status 0
}

@test "opensearch: requests are split to fit http.max_content_length, and a larger row is named" {
  create_shop "INSERT INTO t SELECT g, repeat('x ', 50000) FROM generate_series(1, 50) g"
  copy_tables
  assert_eq "$(count_hits public.t '{"match_all":{}}')" 50
  run_sql "$SRC" "INSERT INTO t VALUES (51, 'a'), (52, repeat('x ', 5000000))"
  run -3 apply_backlog
  assert_contains "$output" 'document "52" of index "public.t"' http.max_content_length --skip
}

@test "opensearch: the field limit grows with the table, and conflicting column names are changed" {
  create_shop "ALTER TABLE t ADD \"price.net\" int, ADD _id int; INSERT INTO t VALUES (1, 'a', 8, 3)"
  copy_tables
  run_sql "$SRC" "ALTER TABLE t ADD price int DEFAULT 10, $(seq -f 'ADD c%.0f text' -s , 600)" "UPDATE t SET c600 = 'last'"
  copy_tables
  assert_eq "$(list_documents public.t | jq -c '._source | [.price, .price_net, .pg_id, .c600]')" '[10,8,3,"last"]'
  assert_eq "$(count_hits public.t '{"bool":{"filter":[{"term":{"price":10}},{"term":{"price_net":8}}]}}')" 1
}

@test "opensearch: certificates are verified, and the password is not shown" {
  create_shop "INSERT INTO t VALUES (1, 'a')"
  create_certificate server
  cat server.key server.crt >both.pem
  use_proxy both.pem
  run -2 run_pgcdc_apply </dev/null
  assert_contains "$output" certificate --cacert
  echo cdc:s3cret >login
  TARGET=${TARGET/:\/\//://cdc@}
  OPENSEARCH_PASSWORD=wr0ng run -2 run_pgcdc_apply --cacert server.crt </dev/null
  assert_contains "$output" 401
  assert_lacks "$output" wr0ng
  OPENSEARCH_PASSWORD=s3cret copy_tables --cacert server.crt
  target_is_equal
}

# The server has no security plugin, so the proxy checks the key and the certificate.
@test "opensearch: an API key and a client certificate are sent" {
  local tls_options=(--cacert server.crt --cert client.crt --cert-key client.key)
  create_shop "INSERT INTO t VALUES (1, 'a')"
  create_certificate server
  create_certificate client
  cat server.key server.crt >both.pem
  use_proxy both.pem client.crt
  echo "ApiKey $(printf id:s3cret | base64)" >login
  echo id:s3cret >api-key
  run -2 run_pgcdc_apply --cacert server.crt --api-key-file api-key --timeout=2s --show-positions
  assert_contains "$output" "could not reach"
  OPENSEARCH_API_KEY=wr0ng run -2 run_pgcdc_apply "${tls_options[@]}" --show-positions
  assert_contains "$output" 401 --api-key-file
  assert_lacks "$output" wr0ng
  OPENSEARCH_API_KEY=$'a\r\nb: c' run -1 run_pgcdc_apply "${tls_options[@]}" --show-positions
  assert_contains "$output" "invalid API key"
  copy_tables "${tls_options[@]}" --api-key-file api-key
  target_is_equal
  OPENSEARCH_API_KEY=$(printf id:s3cret | base64) run -0 run_pgcdc_apply "${tls_options[@]}" --show-positions
  assert_contains "$output" '"slot":"shop"'
}

@test "opensearch: a saved state of version 1 still prevents replays" {
  local id doc
  request_opensearch PUT pgcdc-state '{"mappings":{"enabled":false}}'
  request_opensearch PUT public.t
  jq -r '(.key | rtrimstr(":{key}") | @uri) + " " + (.doc | if .template then .template = "{schema}.{table}" else . end | tojson)' \
    "$ROOT/tests/samples/store-state-1.ndjson" | while read -r id doc; do request_opensearch PUT "pgcdc-state/_doc/$id" "$doc"; done
  run_pgcdc_apply -f "$ROOT/tests/samples/sink-state-1.ndjson"
  assert_eq "$(list_document_ids public.t)" 3
}

count_big_documents() {
  request_opensearch POST _refresh >/dev/null && request_opensearch GET public.big/_count | jq .count
}

@test "opensearch: a chunked copy keeps the old documents until its end, and survives kill -9" {
  export SINK='pgcdc-apply -d "$TARGET"'
  create_big_table
  sync_sink
  rewrite_big_table
  run_until_last_chunk
  assert_eq "$(count_big_documents)" 6000
  sync_sink
  target_is_equal
  assert_eq "$(request_opensearch GET public.big/_doc/99 | jq "._seq_no < 6000")" true
  kill_during_resyncs 2 600
  target_is_equal
}

@test "opensearch: pgcdc-lag reads the position, and writes nothing" {
  list_state_versions() {
    request_opensearch GET '*/_stats/indexing?expand_wildcards=all' |
      jq '.indices["pgcdc-state"].primaries.indexing.index_total'
  }
  check_lag list_state_versions
}
