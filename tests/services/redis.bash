# shellcheck shell=bash
# Redis from the system's package. Its append-only file lets it outlive a restart or a kill.

service_prepare() { command -v redis-server >/dev/null || "$ROOT/tests/support/need" test; }

service_run() {
  exec redis-server --bind 127.0.0.1 --port "$PORT" --dir "$DIR" --save '' --appendonly yes
}

service_is_ready() { [[ $(redis-cli -h 127.0.0.1 -p "$PORT" ping) == PONG ]]; }
