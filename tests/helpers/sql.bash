# shellcheck shell=bash
# Running SQL, and comparing the rows of two databases.

# run_sql CONNINFO [STATEMENTS...]: runs each argument as one transaction, or else the script on stdin.
# Prints rows bare, with "|" between columns. Stops and fails at the first error.
run_sql() {
  local conninfo=$1 statement commands=()
  shift
  for statement; do commands+=(-c "$statement"); done
  PGOPTIONS="-c client_min_messages=warning" "$PG_BINDIR/psql" -XqAtw -v ON_ERROR_STOP=1 \
    -d "$conninfo" "${commands[@]}"
}

# create_database CLUSTER NAME [OPTIONS OF CREATE DATABASE]: prints its conninfo.
create_database() {
  local fast=
  if (($(get_server_version) >= 15)); then fast="STRATEGY file_copy"; fi
  run_sql "$(cluster_get_conninfo "$1")" "CREATE DATABASE $2 TEMPLATE template0 $fast ${3-}" &&
    cluster_get_conninfo "$1" "$2"
}

# copy_schema [FROM TO]: gives $DST the empty tables of $SRC.
copy_schema() {
  "$PG_BINDIR/pg_dump" --schema-only --no-publications -d "${1:-$SRC}" | run_sql "${2:-$DST}" >/dev/null
}

# The major version of the servers, such as 15.
get_server_version() {
  [[ $("$PG_BINDIR/postgres" --version) =~ \ ([0-9]+) ]] && echo "${BASH_REMATCH[1]}"
}

# get_slot_position SLOT: what the slot of $SRC has confirmed, as a number.
get_slot_position() {
  run_sql "$SRC" "SELECT confirmed_flush_lsn - '0/0' FROM pg_replication_slots WHERE slot_name = '$1'"
}

# The end of the WAL of $SRC, as a number.
get_wal_position() { run_sql "$SRC" "SELECT pg_current_wal_lsn() - '0/0'"; }

# The names of all slots in the cluster of $SRC, on one line.
list_slot_names() {
  run_sql "$SRC" "SELECT string_agg(slot_name, ' ' ORDER BY slot_name) FROM pg_replication_slots"
}

PINNED_SETTINGS="SET DateStyle = ISO; SET TimeZone = UTC; SET IntervalStyle = postgres;
  SET extra_float_digits = 3; SET bytea_output = hex; SET lc_monetary = 'C'; SET search_path = '';
  SET client_encoding = UTF8; SET statement_timeout = 0; SET row_security = off;
  SET standard_conforming_strings = on; SET quote_all_identifiers = off;"

# A script that prints each row of the given tables of $SRC, or of all, after its table's name.
# Partitions are read through their root, so that a target need not be partitioned.
print_rows_script() {
  local table condition="NOT c.relispartition AND c.relpersistence = 'p'
    AND n.nspname NOT IN ('pg_catalog', 'information_schema', 'pgcdc')"
  if (($#)); then
    condition=false
    for table; do condition+=" OR c.oid = \$name\$$table\$name\$::regclass"; done
  fi
  echo "$PINNED_SETTINGS"
  run_sql "$SRC client_encoding=UTF8" "
    SELECT format('COPY (SELECT %L, ROW(%s)::text FROM %s %I.%I) TO STDOUT;', c.oid::regclass,
                  (SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum) FROM pg_attribute
                   WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
                   ${WITHOUT_GENERATED:+AND attgenerated = ''}),
                  CASE c.relkind WHEN 'r' THEN 'ONLY' END, n.nspname, c.relname)
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p') AND ($condition)"
}

# has_same_rows [TABLE...]: true if each table of $SRC holds the same multiset of rows, in text form,
# as its counterpart in $DST. Columns that only the target has do not count, nor do generated ones if
# $WITHOUT_GENERATED is set. Shows what differs.
has_same_rows() {
  local script rows=$WORK/rows.$BASHPID
  script=$(print_rows_script "$@") || return
  if [[ $script == "$PINNED_SETTINGS" ]]; then
    echo "the source has no table to compare" >&2
    return 1
  fi
  run_sql "$SRC" <<<"$script" >"$rows.source" && run_sql "$DST" <<<"$script" >"$rows.target" || return
  LC_ALL=C sort -o "$rows.source" "$rows.source"
  LC_ALL=C sort -o "$rows.target" "$rows.target"
  cmp -s "$rows.source" "$rows.target" && return
  echo "the target differs from the source (<: only in the source, >: only in the target)" >&2
  diff -a "$rows.source" "$rows.target" | grep -a '^[<>]' | cut -c1-300 | sed -n 1,20p >&2
  return 1
}
