# shellcheck shell=bash
# Apicurio Registry, with Confluent's API under /apis/ccompat/v6. A restart loses its schemas.

service_prepare() {
  "$ROOT/tests/support/need" peers
  "$ROOT/tests/support/fetch-apicurio" >/dev/null
}

service_run() {
  exec java -Xmx256m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Dquarkus.http.host=127.0.0.1 \
    "-Dquarkus.http.port=$PORT" -Dregistry.enable.sentry=false \
    "-DCoreEnvironmentBean.socketProcessIdPort=$(find_free_port)" -jar "$("$ROOT/tests/support/fetch-apicurio")"
}

service_is_ready() { curl -fso /dev/null "http://127.0.0.1:$PORT/apis/ccompat/v6/subjects"; }
