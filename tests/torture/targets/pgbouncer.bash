# shellcheck shell=bash disable=SC2034
# PostgreSQL behind PgBouncer in session mode.

SERVERS=(src dst service)
LINKS=(to_src to_service)
SERVICE=pgbouncer
HISTORY_SINK="$SINK --history --map public=history"

open_target() {
  local directory=$WORK/services/pgbouncer
  mkdir -p "$directory"
  printf '%s\n' server_login_retry=1 tcp_keepidle=1 tcp_keepintvl=1 tcp_keepcnt=2 tcp_user_timeout=3000 \
    '[databases]' "target = $DST" >"$directory/pools.ini"
  open_service
  FAR_DST+=" port=${FAR_SERVICE#*:} dbname=target password=$(<"$directory/password")"
}
