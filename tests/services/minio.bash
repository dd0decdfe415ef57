# shellcheck shell=bash
# MinIO from conda-forge, fetched once, with the bucket "pgcdc". tests/helpers/s3.bash has its user.

service_prepare() { mkdir -p "$DIR/data/pgcdc" && "$ROOT/tests/support/fetch-conda" minio-server minio; }

service_run() {
  MINIO_ROOT_USER=pgcdc MINIO_ROOT_PASSWORD=test-secret MINIO_UPDATE=off MINIO_BROWSER=off \
    MINIO_CALLHOME_ENABLE=off exec "$("$ROOT/tests/support/fetch-conda" minio-server minio)/minio" \
    server --quiet --certs-dir "$DIR/certs" --address "127.0.0.1:$PORT" "$DIR/data"
}

service_is_ready() {
  curl --silent --fail --noproxy '*' --max-time 10 "http://127.0.0.1:$PORT/minio/health/cluster"
}
