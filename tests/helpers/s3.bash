# shellcheck shell=bash
# An S3 server with the bucket "pgcdc".

# shellcheck source=tests/helpers/services.bash
source "$ROOT/tests/helpers/services.bash"

# Starts MinIO, and points every S3 client at it. The file stops it with `service_stop minio`.
s3_start() {
  local address
  address=$(service_start minio) || return
  unset AWS_SESSION_TOKEN AWS_PROFILE AWS_ENDPOINT_URL_S3 AWS_CA_BUNDLE
  export AWS_ENDPOINT_URL=http://$address AWS_ACCESS_KEY_ID=pgcdc AWS_SECRET_ACCESS_KEY=test-secret \
    AWS_REGION=us-east-1 AWS_EC2_METADATA_DISABLED=true AWS_CONFIG_FILE=$WORK/aws-config \
    AWS_SHARED_CREDENTIALS_FILE=$WORK/aws-credentials no_proxy=127.0.0.1
}
