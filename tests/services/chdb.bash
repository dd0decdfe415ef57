# shellcheck shell=bash
# ClickHouse's current engine, from its own Python package, behind tests/peers/python/chdb_server.py.

service_prepare() { "$ROOT/tests/support/fetch-python" clickhouse >/dev/null; }

service_run() {
  exec "$("$ROOT/tests/support/fetch-python" clickhouse)" "$ROOT/tests/peers/python/chdb_server.py" "$PORT" "$DIR"
}

service_is_ready() { curl --silent --fail --noproxy '*' --max-time 10 -d 'SELECT 1' "http://127.0.0.1:$PORT/"; }
