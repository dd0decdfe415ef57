# shellcheck shell=bash
# Throwaway PostgreSQL clusters, known by name. Each listens on a socket in a private directory,
# where every role is trusted. The superuser is "postgres".

# With CLUSTER_KIND=production a new cluster keeps the server's defaults, fsync among them.
: "${CLUSTER_KIND:=small}"
SMALL_SETTINGS=(fsync=off full_page_writes=off shared_buffers=16MB max_connections=50 autovacuum=off
  jit=off min_wal_size=8MB max_wal_size=256MB wal_init_zero=off)

cluster_get_directory() { echo "$WORK/clusters/$1"; }
cluster_get_data_directory() { echo "$WORK/clusters/$1/data"; }
cluster_print_log() { cat "$WORK/clusters/$1/log"; }
cluster_get_port() { cat "$WORK/clusters/$1/port"; }
cluster_get_password() { cat "$WORK/clusters/$1/password"; }

# cluster_get_conninfo NAME [DATABASE]
cluster_get_conninfo() {
  echo "host=$WORK/clusters/$1 port=$(<"$WORK/clusters/$1/port") user=postgres dbname=${2:-postgres}"
}

# cluster_get_tcp_conninfo NAME [DATABASE]: a conninfo over loopback TCP, for a cluster that was started or
# restarted with listen_addresses=127.0.0.1. Any local user can reach that, so it takes a password.
cluster_get_tcp_conninfo() {
  echo "host=127.0.0.1 port=$(cluster_get_port "$1") user=postgres password=$(cluster_get_password "$1")" \
    "dbname=${2:-postgres}"
}

# PostgreSQL refuses to run as root.
run_as_server_user() {
  if ((EUID == 0)); then
    (cd / && setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups "$@")
  else
    "$@"
  fi
}

chown_to_server_user() {
  if ((EUID == 0)); then chown -R nobody: "$@"; fi
}

cluster_ctl() {
  local dir=$WORK/clusters/$1
  shift
  run_as_server_user "$PG_BINDIR/pg_ctl" --silent --wait --timeout="$DEADLINE" -D "$dir/data" "$@" \
    </dev/null 3>&- 4>&-
}

cluster_create_directory() {
  local dir=$WORK/clusters/$1
  mkdir -m 700 "$dir"
  find_free_port >"$dir/port"
  echo "secret$SRANDOM$SRANDOM" >"$dir/password"
  chown_to_server_user "$dir"
}

# The result of initdb is kept in the build directory. Each name has its own, since copies share
# a system identifier.
cluster_initdb() {
  local dir=$WORK/clusters/$1 saved segment=16
  saved=$PGCDC_BUILD/initdb/$(stat -c %i-%Y "$PG_BINDIR/postgres")-$CLUSTER_KIND-$1
  if [[ -d $saved ]]; then
    cp -a "$saved" "$dir/data"
    chown_to_server_user "$dir"
    return
  fi
  if [[ $CLUSTER_KIND == small ]]; then segment=1; fi
  run_as_server_user "$PG_BINDIR/initdb" -D "$dir/data" -U postgres -E UTF8 --locale=C --no-sync \
    --auth-local=trust --auth-host=reject --wal-segsize="$segment" >/dev/null || return
  printf '%s\n' 'local all all trust' 'local replication all trust' \
    'host all all 127.0.0.1/32 scram-sha-256' >"$dir/data/pg_hba.conf"
  mkdir -p "${saved%/*}"
  cp -a "$dir/data" "$saved.$BASHPID"
  # Another test file may have been faster.
  mv -T "$saved.$BASHPID" "$saved" 2>/dev/null || rm -rf "$saved.$BASHPID"
}

# cluster_configure NAME [SETTING=VALUE...]
cluster_configure() {
  local setting file=$WORK/clusters/$1/data/postgresql.conf
  shift
  for setting; do echo "${setting%%=*} = '${setting#*=}'"; done >>"$file"
}

cluster_configure_address() {
  cluster_configure "$1" "unix_socket_directories=$(cluster_get_directory "$1")" "port=$(cluster_get_port "$1")"
}

cluster_launch() {
  cluster_ctl "$1" -l "$WORK/clusters/$1/log" start && return
  cluster_print_log "$1" | tail -n 20 >&2
  return 1
}

cluster_hash_configuration() {
  cat "$WORK/clusters/$1"/data/{postgresql.conf,postgresql.auto.conf,pg_hba.conf} | cksum
}

# cluster_start NAME [SETTING=VALUE...]: creates the cluster, or starts a stopped one again.
cluster_start() {
  local name=$1
  shift
  if [[ -d $WORK/clusters/$name ]]; then
    cluster_configure "$name" "$@"
    cluster_launch "$name"
    return
  fi
  cluster_create_directory "$name"
  cluster_initdb "$name" || return
  cluster_configure_address "$name"
  # Shared memory in files leaves nothing in /dev/shm after a crash.
  cluster_configure "$name" listen_addresses= wal_level=logical max_replication_slots=20 \
    max_wal_senders=20 dynamic_shared_memory_type=mmap
  if [[ $CLUSTER_KIND == small ]]; then cluster_configure "$name" "${SMALL_SETTINGS[@]}"; fi
  cluster_configure "$name" "$@"
  cluster_launch "$name" || return
  run_sql "$(cluster_get_conninfo "$name")" "ALTER ROLE postgres PASSWORD '$(cluster_get_password "$name")'"
  cluster_hash_configuration "$name" >"$WORK/clusters/$name/fingerprint"
}

cluster_is_running() { [[ -e $WORK/clusters/$1/data/postmaster.pid ]]; }

cluster_is_unchanged() {
  cluster_is_running "$1" && [[ $(cluster_hash_configuration "$1") == "$(<"$WORK/clusters/$1/fingerprint")" ]]
}

# cluster_stop NAME: a fast shutdown, which fails if a client holds it up past $DEADLINE.
cluster_stop() { cluster_ctl "$1" -m fast stop; }

# cluster_crash NAME: ends the server without a checkpoint; cluster_start then runs recovery.
cluster_crash() { cluster_ctl "$1" -m immediate stop; }

# cluster_restart NAME [SETTING=VALUE...]
cluster_restart() { cluster_stop "$1" && cluster_start "$@"; }

# cluster_create_standby NAME PRIMARY [SETTING=VALUE...]: a streaming standby on the physical slot NAME.
cluster_create_standby() {
  local name=$1 primary=$2
  shift 2
  cluster_create_directory "$name"
  cluster_get_password "$primary" >"$WORK/clusters/$name/password"
  run_as_server_user "$PG_BINDIR/pg_basebackup" -d "$(cluster_get_conninfo "$primary")" --no-sync \
    -D "$(cluster_get_data_directory "$name")" --checkpoint=fast --create-slot --slot="$name" || return
  touch "$(cluster_get_data_directory "$name")/standby.signal"
  chown_to_server_user "$(cluster_get_data_directory "$name")/standby.signal"
  cluster_configure_address "$name"
  cluster_configure "$name" "primary_conninfo=$(cluster_get_conninfo "$primary")" \
    "primary_slot_name=$name" hot_standby_feedback=on "$@"
  cluster_launch "$name"
}

# cluster_catch_up STANDBY PRIMARY: waits until the standby has replayed what the primary has flushed.
cluster_catch_up() {
  local lsn
  lsn=$(run_sql "$(cluster_get_conninfo "$2")" "SELECT pg_current_wal_flush_lsn()")
  wait_for_sql "$(cluster_get_conninfo "$1")" "SELECT pg_last_wal_replay_lsn() >= '$lsn'" t
}

cluster_promote() { cluster_ctl "$1" promote; }

# Fails while a slot's reader has not gone yet.
cluster_drop_slots() {
  run_sql "$(cluster_get_conninfo "$1")" "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots" \
    "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots" >/dev/null
}

cluster_destroy() {
  if cluster_is_running "$1"; then cluster_crash "$1" || true; fi
  rm -rf "$WORK/clusters/$1"
}

# proxy_start JOB CLUSTER [--delay=DURATION]: prints a loopback port that leads to the cluster.
# `bg_signal JOB USR1 proxy` cuts the open connections, and USR2 drops them in silence.
proxy_start() {
  bg_start "$1" "\"\$PGCDC_BUILD/tools/proxy\" --port=$(cluster_get_port "$2") ${3-}"
  wait_until grep . "$WORK/jobs/$1/out" && bg_get_stdout "$1"
}
