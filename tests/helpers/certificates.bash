# shellcheck shell=bash
# Certificates for tests of TLS.

# create_certificate NAME: writes NAME.key and NAME.crt, which is self-signed and valid for 127.0.0.1.
create_certificate() {
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj "/CN=$1" \
    -addext subjectAltName=IP:127.0.0.1 -keyout "$1.key" -out "$1.crt" 2>/dev/null
}
