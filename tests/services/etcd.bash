# shellcheck shell=bash
# One etcd member from Debian's package. If $DIR holds server.crt and server.key, it serves TLS and
# requires a client certificate that server.crt has signed, or that certificate itself.

service_prepare() {
  "$ROOT/tests/support/fetch-etcd"
  [[ -s $DIR/peer-port ]] || find_free_port >"$DIR/peer-port"
}

get_client_url() {
  if [[ -e $DIR/server.crt ]]; then echo "https://127.0.0.1:$PORT"; else echo "http://127.0.0.1:$PORT"; fi
}

service_run() {
  local peer_url tls_options=()
  peer_url=http://127.0.0.1:$(<"$DIR/peer-port")
  [[ ! -e $DIR/server.crt ]] || tls_options=(--cert-file "$DIR/server.crt" --key-file "$DIR/server.key"
    --client-cert-auth --trusted-ca-file "$DIR/server.crt")
  exec "$("$ROOT/tests/support/fetch-etcd")" --data-dir "$DIR/data" --logger zap --bcrypt-cost 4 \
    --heartbeat-interval 20 --election-timeout 200 \
    --listen-client-urls "$(get_client_url)" --advertise-client-urls "$(get_client_url)" \
    --listen-peer-urls "$peer_url" --initial-advertise-peer-urls "$peer_url" \
    --initial-cluster "default=$peer_url" "${tls_options[@]}"
}

service_is_ready() {
  local tls_options=()
  [[ ! -e $DIR/server.crt ]] ||
    tls_options=(--cacert "$DIR/server.crt" --cert "$DIR/server.crt" --key "$DIR/server.key")
  curl --silent --fail --noproxy '*' --max-time 10 "${tls_options[@]}" "$(get_client_url)/health"
}
