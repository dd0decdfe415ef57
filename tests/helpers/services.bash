# shellcheck shell=bash
# Servers other than PostgreSQL, by way of tests/service. A file that starts one stops it in its
# teardown_file.

# service_start NAME: prints HOST:PORT.
service_start() { "$ROOT/tests/service" "$1" start "$WORK/services/$1"; }
service_stop() { "$ROOT/tests/service" "$1" stop "$WORK/services/$1"; }
service_kill() { "$ROOT/tests/service" "$1" kill "$WORK/services/$1"; }
