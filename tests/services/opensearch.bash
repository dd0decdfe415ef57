# shellcheck shell=bash
# One OpenSearch node from conda-forge, fetched once. OPENSEARCH_HEAP sets its heap, and
# OPENSEARCH_MAX_CONTENT_LENGTH the largest request.

PREFIX=$("$ROOT/tests/support/cache-dir")/opensearch
AS_USER=()
# OpenSearch refuses to run as root.
if ((EUID == 0)); then AS_USER=(setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups); fi

service_prepare() {
  local lent
  "$ROOT/tests/support/fetch-conda" opensearch opensearch >/dev/null
  # The package lacks this directory, which the server could not create.
  mkdir -p "$PREFIX/libexec/opensearch/plugins" "$DIR"/node/{config,logs,tmp}
  cp "$PREFIX/libexec/opensearch/config/log4j2.properties" "$DIR/node/config"
  # Nor can it write the logs that these options put into the installation.
  grep -v logs/ "$PREFIX/libexec/opensearch/config/jvm.options" >"$DIR/node/config/jvm.options"
  if ((EUID == 0)); then chown -R nobody: "$DIR/node/"; fi
  # Where its user cannot enter $DIR, the files are in /tmp for as long as it runs.
  if [[ ! -L $DIR/node ]] && ! "${AS_USER[@]}" test -x "$DIR"; then
    lent=$(mktemp -d /tmp/pgcdc-opensearch.XXXXXX)
    mv -T "$DIR/node" "$lent"
    ln -s "$lent" "$DIR/node"
  fi
}

service_clean_up() {
  local lent
  lent=$(readlink "$DIR/node") || return 0
  rm "$DIR/node"
  mv -T "$lent" "$DIR/node"
}

service_run() {
  local node heap=${OPENSEARCH_HEAP:-512m}
  node=$(realpath "$DIR/node")
  cat >"$node/config/opensearch.yml" <<YAML
discovery.type: single-node
network.host: 127.0.0.1
http.port: $PORT
transport.port: $(find_free_port)
path.data: $node/data
path.logs: $node/logs
path.repo: $node/backups
http.max_content_length: ${OPENSEARCH_MAX_CONTENT_LENGTH:-100mb}
cluster.routing.allocation.disk.threshold_enabled: false
YAML
  chmod 644 "$node/config/opensearch.yml"
  cd "$node" || return
  export OPENSEARCH_JAVA_HOME=$PREFIX/lib/jvm OPENSEARCH_PATH_CONF=$node/config \
    OPENSEARCH_TMPDIR=$node/tmp TMPDIR=$node/tmp OPENSEARCH_JAVA_OPTS="-Xms$heap -Xmx$heap"
  exec "${AS_USER[@]}" "$PREFIX/libexec/opensearch/bin/opensearch"
}

service_is_ready() {
  curl --silent --fail --noproxy '*' --max-time 10 \
    "http://127.0.0.1:$PORT/_cluster/health?wait_for_status=yellow&timeout=5s"
}
