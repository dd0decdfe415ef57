# shellcheck shell=bash
# PgBouncer from the system's package. The caller writes $DIR/pools.ini: any further settings, then
# a [databases] section. Clients log in as "postgres" with the password in $DIR/password.

PATH=$PATH:/usr/sbin

service_prepare() {
  command -v pgbouncer >/dev/null || "$ROOT/tests/support/need" test
  [[ -s $DIR/password ]] || echo "secret$SRANDOM$SRANDOM" >"$DIR/password"
  echo "\"postgres\" \"$(<"$DIR/password")\"" >"$DIR/users"
  printf '%s\n' '[pgbouncer]' 'listen_addr = 127.0.0.1' "listen_port = $PORT" 'unix_socket_dir =' \
    'auth_type = md5' "auth_file = $DIR/users" 'admin_users = postgres' |
    cat - "$DIR/pools.ini" >"$DIR/pgbouncer.ini"
}

# Under root it runs as the clusters' user, which can reach their sockets.
service_run() {
  if ((EUID == 0)); then exec pgbouncer --user=nobody "$DIR/pgbouncer.ini"; fi
  exec pgbouncer "$DIR/pgbouncer.ini"
}

service_is_ready() { grep -q "listening on 127.0.0.1:$PORT" "$DIR/log" && : >"/dev/tcp/127.0.0.1/$PORT"; }
