# shellcheck shell=bash disable=SC2034
# OpenSearch as the target.

source "$ROOT/tests/helpers/opensearch.bash"
use_service_target opensearch

SINK='pgcdc-apply -d "opensearch+http://$FAR_SERVICE" --timeout=10s'
SINK_PROGRAM=pgcdc-apply-opensearch
IS_SERVICE_SLOW=1
NEEDS_KEYS=1
AUDIT=

open_target() {
  open_service
  opensearch_start
}

# The bank has more documents than one search returns by default.
list_documents() {
  request_opensearch PUT 'public.*/_settings' '{"max_result_window": 1000000}' >/dev/null &&
    request_opensearch POST _refresh >/dev/null &&
    request_opensearch GET 'public.*/_search?size=1000000' | jq -c '.hits.hits[]'
}

is_target_current() { has_acknowledged_changes && target_is_equal; }
