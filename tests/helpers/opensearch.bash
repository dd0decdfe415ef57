# shellcheck shell=bash
# An OpenSearch at $OPENSEARCH as the target.

source "$ROOT/tests/helpers/targets.bash"
source "$ROOT/tests/helpers/services.bash"

EXPECTED_REFUSALS=$DOCUMENT_REFUSALS

opensearch_start() {
  OPENSEARCH=$(service_start opensearch)
  export OPENSEARCH TARGET=opensearch+http://$OPENSEARCH no_proxy='*'
  # The first index of a cold server can take longer than the stream's --sink-timeout.
  request_opensearch PUT warm-up >/dev/null && target_clear
}

# request_opensearch METHOD PATH [BODY]
request_opensearch() { curl -sS --fail-with-body -X "$1" "http://$OPENSEARCH/$2" ${3:+--json "$3"}; }

target_clear() { request_opensearch DELETE '*?expand_wildcards=all' >/dev/null; }

# list_documents INDEX
list_documents() { request_opensearch POST _refresh >/dev/null && request_opensearch GET "$1/_search?size=10000" | jq -c '.hits.hits[]'; }
list_document_ids() { list_documents "$1" | jq -r ._id | sort | paste -sd ' '; }

# The index of a table that the source no longer has stays, and does not count.
target_is_equal() {
  local names='def name: ascii_downcase | gsub("[\\\\/*?\"<>|,#: ]"; "_");'
  list_source_documents | jq -c "$names"'.[0] |= name' | sort >rows.source || return
  list_documents '*' | jq -cS --argjson tables "$(list_source_tables)" \
    "$names"'select(._index | IN($tables[] | name)) | [._index, ._source]' | sort |
    diff rows.source - | cut -c1-200
}
