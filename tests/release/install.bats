#!/usr/bin/env bats
# pgcdc outside its checkout: installed, packaged, and built anew from a clone and from the tarball.

load ../helpers/harness

CORE="pgcdc-apply pgcdc-lag pgcdc-slot pgcdc-snapshot pgcdc-stream"

in_tree() { make -s -C "$ROOT" BUILD="$PGCDC_BUILD" "$@"; }

# main_job BINDIR: with no other pgcdc on PATH.
main_job() {
  local PATH=$1:/usr/bin:/bin
  assert_eq "$(command -v pgcdc-apply)" "$1/pgcdc-apply"
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')"
  pgcdc-slot create shop -d "$SRC" --all-tables
  pgcdc-stream -d "$SRC" -S shop --snapshot --once | pgcdc-apply -d "$DST"
  run_sql "$SRC" "UPDATE t SET v = 'b'"
  pgcdc-stream -d "$SRC" -S shop --snapshot --once | pgcdc-apply -d "$DST"
  assert_sql "$DST" "TABLE t" "1|b"
}

@test "install: honours PREFIX and DESTDIR, and uninstall takes every file back" {
  local top="$PWD/st age/opt/cdc" program
  in_tree install DESTDIR="$PWD/st age" PREFIX=/opt/cdc
  for program in $(list_entries "$PGCDC_BUILD/bin"); do
    ls "$top/bin/$program" "$top/share/man/man1/$program.1" "$top/share/bash-completion/completions/$program"
  done
  ls "$top"/share/man/{man5/pgcdc-events.5,man7/pgcdc.7} "$top"/lib/systemd/system/*.service
  assert_no_output 'find "st age" -xtype l'
  main_job "$top/bin"
  # The helper is found beside pgcdc-apply.
  pgcdc-snapshot -d "$SRC" | PATH=/nowhere "$top/bin/pgcdc-apply" -d sqlite:copy.db
  assert_eq "$(sqlite3 copy.db 'SELECT v FROM t')" b
  in_tree uninstall DESTDIR="$PWD/st age" PREFIX=/opt/cdc
  assert_no_output 'find "st age" ! -type d -o -name pgcdc'
}

@test "install: the Debian package runs the main job with only libpq and jansson, and libcurl for pgcdc-ack" {
  local package
  in_tree deb
  package=$(echo "$PGCDC_BUILD"/pgcdc_*.deb)
  assert_eq "$(dpkg-deb --field "$package" Depends | sed 's/ ([^)]*)//g')" "libc6, libcurl4, libjansson4, libpq5"
  dpkg-deb --extract "$package" root
  assert_eq "$(grep -l 'libcurl[.]so' root/usr/bin/*)" root/usr/bin/pgcdc-ack
  main_job "$PWD/root/usr/bin"
  assert_contains "$(dpkg-deb --field "$PGCDC_BUILD"/pgcdc-sqlite_*.deb Depends)" libsqlite3 pgcdc
}

@test "install: a clone builds with gcc, without the optional libraries" {
  git -C "$ROOT" rev-parse --git-dir || skip "this tree is not a git checkout"
  git clone -q "file://$ROOT" clone
  make -s -C clone -j"$(nproc)" CC=gcc CFLAGS='-O0 -Werror' PKG_CONFIG="$ROOT/tests/support/pkg-config-core" \
    install PREFIX="$PWD/usr"
  rm -rf clone
  # shellcheck disable=SC2086
  (cd usr/bin && ls $CORE)
  main_job "$PWD/usr/bin"
  run -1 env PATH=/nowhere usr/bin/pgcdc-apply -d sqlite:copy.db </dev/null
  assert_contains "$output" pgcdc-apply-sqlite
}

@test "install: the tarball builds with clang" {
  in_tree dist
  tar -xf "$PGCDC_BUILD"/pgcdc-*.tar.gz
  make -s -C pgcdc-*/ -j"$(nproc)" CC=clang CFLAGS='-O0 -Werror' install PREFIX="$PWD/usr"
  rm -rf pgcdc-*/
  assert_eq "$(list_entries usr/bin)" "$(basename -s .c "$ROOT"/cmd/*.c | sort)"
  main_job "$PWD/usr/bin"
}
