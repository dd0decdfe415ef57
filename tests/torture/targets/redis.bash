# shellcheck shell=bash disable=SC2034
# Redis as the target.

source "$ROOT/tests/helpers/redis.bash"
use_service_target redis

SINK='pgcdc-apply -d "redis://$FAR_SERVICE" --timeout=10s'
SINK_PROGRAM=pgcdc-apply-redis
NEEDS_KEYS=1
AUDIT=

open_target() {
  open_service
  REDIS=$(service_start redis)
}

is_target_current() { has_acknowledged_changes && target_is_equal; }
