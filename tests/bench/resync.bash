# shellcheck shell=bash
# What a resync costs the application and the other tables.

# The first row of the target's table is among those that the resync replaces.
IS_REPLACED="SELECT status = 'edited' OR id <> 1 FROM orders WHERE ctid < '(1,0)' ORDER BY ctid LIMIT 1"

# Starts an application that reads table orders and takes a migration's lock on it, a writer of table
# pulses, and a reader that prints the age of the target's newest pulse. The application does not wait
# for its commits, since the disk that both servers share would add its stalls to those of locks.
start_resync_probes() {
  echo 'INSERT INTO pulses VALUES (clock_timestamp());' >pulse.sql
  echo "SELECT FROM orders WHERE ctid = '(0,2)';" >read.sql
  echo 'BEGIN; LOCK orders; COMMIT;' >lock.sql
  bg_start pulses 'pgbench --no-vacuum --rate=50 --time=3600 --file=pulse.sql "$SRC"'
  bg_start load 'PGOPTIONS="-c synchronous_commit=off" pgbench --no-vacuum --rate=50 --time=3600 --log \
    --log-prefix=application --aggregate-interval=1 --file=read.sql@49 --file=lock.sql@1 "$SRC"'
  wait_for_sql "$DST" "SELECT count(*) > 0 FROM pulses" t
  bg_start lag "psql -XAtq -d \"\$DST\" <<<'SELECT extract(epoch FROM clock_timestamp() - max(sent)) FROM pulses \\watch 0.05'"
}

sync_target() { measure_seconds 'pgcdc-stream -d "$SRC" -S bench --snapshot --once | pgcdc-apply -d "$DST"'; }

# measure_resync keyed|keyless: a tenth of the rows change while the table is out of the publication.
measure_resync() {
  local duration
  recreate_source
  recreate_target
  rm -f application.*
  create_keyed_orders 5000000 "$([[ $1 == keyed ]] && echo 'PRIMARY KEY (id)' || echo 'CHECK (true)')"
  [[ $1 == keyed ]] || run_sql "$SRC" "ALTER TABLE orders REPLICA IDENTITY FULL"
  run_sql "$SRC" "CREATE TABLE pulses (sent timestamptz PRIMARY KEY)" "VACUUM ANALYZE" \
    "CREATE PUBLICATION bench FOR TABLE orders, pulses" \
    "SELECT FROM pg_create_logical_replication_slot('bench', 'pgoutput')"
  sync_target
  run_sql "$SRC" "ALTER PUBLICATION bench DROP TABLE orders" "UPDATE orders SET status = 'edited' WHERE id % 10 = 1"
  sync_target
  bg_start pipe 'pgcdc-stream -d "$SRC" -S bench --snapshot | pgcdc-apply -d "$DST"'
  start_resync_probes
  measure_seconds 'run_sql "$SRC" "ALTER PUBLICATION bench ADD TABLE orders" &&
    wait_for_stderr pipe "copied table public.orders" && wait_for_sql "$DST" "$IS_REPLACED" t'
  duration=$seconds
  # The probes must also report the last second.
  sleep 2
  bg_kill lag
  bg_kill pulses
  # This ends pgbench as its --time does, so that it flushes its log.
  bg_signal load ALRM pgbench
  bg_wait load
  bg_stop pipe
  sync_target
  assert_same_sums
  print_figure "$1, $(scale_count 5000000) rows" "$duration" s
  print_figure "  longest application wait" "$(calculate "$(cut -d ' ' -f 6 application.* | sort -n | tail -n 1) / 1e6")" s 1
  print_figure "  longest lag of another table" "$(bg_get_stdout lag | sort -g | tail -n 1)" s 2
}

bench_resync() {
  print_heading "A resync beside the stream"
  local kind
  for kind in ${RESYNC_KINDS:-keyed keyless}; do measure_resync "$kind"; done
}
