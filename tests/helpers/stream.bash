# shellcheck shell=bash
# For the tests of pgcdc-stream by itself, on the slot "shop" of $SRC.

# create_shop [SQL]: the table t, and whatever the SQL makes, published in the slot.
create_shop() {
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY, v text); ${1-}" \
    "CREATE PUBLICATION shop FOR ALL TABLES" \
    "SELECT FROM pg_create_logical_replication_slot('shop', 'pgoutput')"
}

run_pgcdc_stream() { pgcdc-stream -d "$SRC" -S shop "$@"; }

# The slot's backlog, which stays there.
peek_changes() { run_pgcdc_stream --once --ack=none "$@"; }

# extract_from_changes FILTER [FILE...]: what jq makes of each change, on one line.
extract_from_changes() {
  local filter=$1
  shift
  jq -c "select(.op) | $filter" "$@" | paste -sd ' '
}

# list_event_kinds [FILE...]: the op or ctl of each line, without checkpoints and schemas, on one line.
list_event_kinds() { jq -r '.op // .ctl' "$@" | grep -vxE 'checkpoint|schema' | paste -sd ' '; }

# rows FROM TO: a transaction for each.
rows() { seq "$1" "$2" | sed "s/.*/INSERT INTO t VALUES (&, 'v');/" | run_sql "$SRC"; }

slot_has_passed() { (($(get_slot_position shop) >= $1)); }

# A value that is stored out of line.
print_toasted_value() { echo "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 400) n)"; }
