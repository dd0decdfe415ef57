# shellcheck shell=bash
# OpenSearch beside plain bulk requests of the same size, into an index with the same mapping.

# query_opensearch METHOD PATH [OPTION OF curl...]
query_opensearch() { curl -sS --fail-with-body -X "$1" "http://$SERVER/$2" "${@:3}"; }

post_bulks() {
  local part
  for part in bulk.*; do
    query_opensearch POST '_bulk?filter_path=errors' -H 'Content-Type: application/x-ndjson' \
      -H Expect: --data-binary "@$part" | grep -q false
  done
}

# apply_to_opensearch 'SHELL COMMAND'
apply_to_opensearch() {
  query_opensearch DELETE '*?expand_wildcards=all' >/dev/null
  if [[ -e mapping ]]; then query_opensearch PUT public.orders --json @mapping >/dev/null; fi
  run_timed "$1"
  query_opensearch POST _refresh >/dev/null
  assert_eq "$(query_opensearch GET public.orders/_count | jq .count)" "$ROWS"
}

compare_opensearch() {
  local ours apply='pgcdc-apply -d "opensearch+http://$SERVER" -f events'
  # The first run only warms the server's compiler.
  apply_to_opensearch "$apply"
  query_opensearch GET public.orders/_mapping | jq '.[]' >mapping
  run_trials apply_to_opensearch "$apply"
  ours=$seconds
  awk '{ printf "{\"index\":{\"_index\":\"public.orders\",\"_id\":\"%d\"}}\n%s\n", NR, $0 }' rows |
    split -l 20000 - bulk.
  run_trials apply_to_opensearch post_bulks
  print_comparison "$ROWS rows, from a file" "$ours" "curl to _bulk" "$seconds" 1
}

bench_opensearch() {
  "$ROOT/tests/support/need" test
  export no_proxy='*' OPENSEARCH_HEAP=1g
  print_heading "OpenSearch, insert"
  SCALE=$(calculate "$SCALE / 5") save_inserts
  run_with_service opensearch compare_opensearch
}
