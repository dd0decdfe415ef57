# shellcheck shell=bash disable=SC2034
# Reads the definition of the target $TORTURE_TARGET from targets/, and has what those share.

source "$ROOT/tests/helpers/services.bash"

WITH_SINK_DISK_FAULTS='FULL_DISK=$WORK/full-sink LD_PRELOAD=$WORK/full_disk.so'

# The target is a file, and the sink ends with status 1 when its disk is full.
use_local_target() {
  SERVERS=(src) LINKS=(to_src) DISKS=(src sink archive) RETRIED_STATUSES='1|2|137'
}

# use_service_target SERVICE
use_service_target() {
  SERVERS=(src service) LINKS=(to_src to_service) DISKS=(src archive) SERVICE=$1
}

# Starts $SERVICE, and sets $FAR_SERVICE to the address of a proxy in front of it.
open_service() {
  local address
  address=$(service_start "$SERVICE")
  bg_start to_service "\"\$PGCDC_BUILD/tools/proxy\" --port=${address#*:}"
  wait_until grep . "$WORK/jobs/to_service/out"
  FAR_SERVICE=127.0.0.1:$(bg_get_stdout to_service)
  export FAR_SERVICE
}

# has_acknowledged_changes [SLOT]: waits up to 5 s for the slot to reach the end of the WAL. It spares
# most calls of a comparison that takes a second of CPU.
has_acknowledged_changes() {
  local position attempt
  position=$(get_wal_position) || return
  for ((attempt = 0; attempt < 25; attempt++)); do
    sleep 0.2
    (($(get_slot_position "${1:-bank}")+0 < position)) || return 0
  done
  fail "the slot ${1:-bank} has not reached $position"
}

# shellcheck source=tests/torture/targets/postgres.bash
source "$TORTURE/targets/postgres.bash"
# shellcheck disable=SC1090
source "$TORTURE/targets/${TORTURE_TARGET:=postgres}.bash"
