#!/usr/bin/env bats
# pgcdc-stream -f, and the catch-up through SQL decoding.

load ../helpers/harness
load ../helpers/slots
load ../helpers/stream
CLUSTERS=src

# insert_batches FROM TO: inserts rows of about 250 bytes, 100 in each transaction.
insert_batches() {
  run_sql "$SRC" "DO \$\$ BEGIN FOR first_id IN $1..$2 BY 100 LOOP
    INSERT INTO t SELECT n, repeat('v', 100) FROM generate_series(first_id, first_id + 99) n; COMMIT;
    END LOOP; END \$\$"
}

# assert_ids LAST FILE...: the files hold the ids from 1 to LAST, once each and in order.
assert_ids() { cmp <(jq 'select(.op).key.id' "${@:2}") <(seq "$1"); }

@test "file: is private, confirms what it holds, and is appended to" {
  create_shop
  rows 1 2
  run_pgcdc_stream --once -f out
  assert_eq "$(stat -c %a out)" 600
  assert_eq "$(get_slot_position shop)" "$(jq -s 'map(select(.ctl == "checkpoint"))[-1].lsn' out)"
  rows 3 3
  run_pgcdc_stream --once -f out
  assert_eq "$(list_event_kinds out)" "start c c end start c end"
}

@test "file: is truncated to its last checkpoint, and holds each change once" {
  create_shop
  rows 1 2
  peek_changes -f out
  sed -i '$d' out
  printf '{"op":"c","key":{"id":9}}\n\0\0\0\n{"op":"c","sou' >>out
  rows 3 3
  run_pgcdc_stream --once -f out
  assert_ids 3 out
}

@test "file: holds each change once after kill -9" {
  create_shop
  bg_start load 'seq 3000 | sed "s/.*/INSERT INTO t VALUES (&); SELECT FROM pg_sleep(0.0001);/" | psql -Xq "$SRC"'
  for _ in 1 2 3; do
    bg_start stream 'pgcdc-stream -d "$SRC" -S shop -f out.json -F 50ms --rotate-size=30kB'
    wait_until slot_has_passed "$(get_wal_position)"
    bg_kill stream
  done
  bg_wait load
  run_pgcdc_stream --once -f out.json
  assert_ids 3000 out-*.json out.json
}

@test "file: a file of another program or slot is not modified" {
  create_shop
  create_logical_slot other
  echo "my notes" >notes
  run -3 run_pgcdc_stream --once -f notes
  assert_eq "$(<notes)" "my notes"
  run -1 run_pgcdc_stream --once -f /dev/null
  run_pgcdc_stream --once -f out
  cp out before
  run -3 --separate-stderr pgcdc-stream -d "$SRC" -S other --publication shop --once -f out
  assert_contains "$stderr" "another cluster, database or slot"
  cmp before out
  sed -i '2i damage' out
  run -3 --separate-stderr run_pgcdc_stream --once -f out
  assert_contains "$stderr" "line 2"
}

@test "file: a full disk confirms nothing that it lacks" {
  create_shop
  insert_batches 1 5000
  run -1 bash -c 'ulimit -f 500; pgcdc-stream -d "$SRC" -S shop --once -f out'
  assert_contains "$output" "could not write"
  run_pgcdc_stream --once -f out
  assert_ids 5000 out
}

@test "file: a gap is a permanent error without --snapshot=when-needed" {
  create_shop
  run_pgcdc_stream --once --snapshot -f out
  rows 1 1
  advance_slot shop
  run -3 --separate-stderr run_pgcdc_stream --once --snapshot -f out
  assert_contains "$stderr" gap --snapshot=when-needed
  run_pgcdc_stream --once --snapshot=when-needed -f out
  assert_eq "$(list_event_kinds out)" "start snapshot snapshot end start snapshot r snapshot end"
}

@test "file: rotates by size into files that stand alone, and remembers its copies" {
  create_shop
  run_pgcdc_stream --once --snapshot -f out.json
  insert_batches 1 1000
  run_pgcdc_stream --once --snapshot -f out.json --rotate-size=50kB
  assert_ids 1000 out-*.json out.json
  local file previous=
  for file in out-*.json; do
    [[ $(jq -r '.op // .ctl' "$file" | grep -v checkpoint | paste -sd ' ') =~ ^start\ .*schema\ c.*\ end$ ]]
    [[ -z $previous || $(head -n 1 "$file" | jq .lsn) == "$previous" ]]
    previous=$(tail -n 2 "$file" | jq 'select(.n).lsn')
  done
  (($(echo out-*.json | wc -w) >= 4))
  rm out-*.json
  run_pgcdc_stream --once --snapshot -f out.json
  assert_lacks "$(list_event_kinds out.json)" snapshot
}

@test "file: rotates by time and on HUP, also after it was moved" {
  create_shop
  bg_start stream 'pgcdc-stream -d "$SRC" -S shop -f out --rotate-interval=200ms'
  rows 1 1
  wait_until grep -q '"id":1' --include='out-*' -r .
  bg_stop stream
  bg_start stream 'pgcdc-stream -d "$SRC" -S shop -f out'
  rows 2 2
  wait_until grep -q '"id":2' out
  run -2 run_pgcdc_stream --once -f out
  mv out moved
  bg_signal stream HUP pgcdc-stream
  wait_until test -e out
  rows 3 3
  wait_until grep -q '"id":3' out
  bg_signal stream HUP pgcdc-stream
  wait_until assert_fails grep -q '"id":3' out
  bg_stop stream
  assert_status 0
  assert_eq "$(extract_from_changes .key.id moved) / $(extract_from_changes .key.id out-*)" "2 / 1 3"
}

@test "catch-up: gives the same changes as the walsender, and leaves no slot" {
  create_shop
  insert_batches 1 10000
  run_sql "$SRC" "ALTER TABLE t ADD w numeric; UPDATE t SET w = 1.50, id = -id WHERE id < 9" \
    "SELECT FROM pg_logical_emit_message(true, 'p', 'x')" "TRUNCATE t"
  insert_batches 1 5000
  peek_changes --messages --no-catch-up -v --bare >walsender_output 2>stderr.txt
  assert_lacks "$(<stderr.txt)" "catching up"
  run_pgcdc_stream --once --messages --catch-up-size=2MB -v -f sql_output 2>stderr.txt
  assert_contains "$(<stderr.txt)" "catching up on"
  cmp walsender_output <(grep '^{"op"' sql_output)
  wait_for_slot_names shop
  assert_no_output 'peek_changes | extract_from_changes .op'
}

@test "catch-up: hands over to the walsender, at its size limit and at the end of the WAL" {
  create_shop
  insert_batches 1 30000
  bg_start stream 'pgcdc-stream -d "$SRC" -S shop --catch-up-size=1MB -v -f out -F 10ms'
  wait_for_stderr stream "through the walsender"
  insert_batches 30001 30100
  wait_until slot_has_passed "$(get_wal_position)"
  wait_for_slot_names shop
  bg_stop stream
  assert_lacks "$stderr" warning
  assert_ids 30100 out
}

@test "catch-up: keeps decoding with SQL through the WAL of other databases" {
  create_shop
  insert_batches 1 100
  run_sql "$(cluster_get_conninfo src)" "CREATE TABLE noise AS SELECT repeat('v', 100) FROM generate_series(1, 30000)"
  insert_batches 101 200
  peek_changes --catch-up-size=2MB -v >out 2>stderr.txt
  assert_contains "$(<stderr.txt)" "catching up on"
  assert_no_output "sed -n '/has been read/!{/walsender/p}' stderr.txt"
  assert_ids 200 out
}

@test "catch-up: leaves large rows to the walsender" {
  create_shop
  seq 1200 | awk '{ print "INSERT INTO t SELECT " $1 ", string_agg(md5(n::text), '"''"') FROM generate_series(1, 250) n;" }' |
    run_sql "$SRC"
  peek_changes --catch-up-size=2MB -v >out 2>stderr.txt
  assert_contains "$(<stderr.txt)" "the rows are large"
  assert_eq "$(grep -c "catching up on" stderr.txt)" 1
  assert_ids 1200 out
}

@test "catch-up: frees the WAL that it has read" {
  create_shop
  local first_id
  for first_id in 1 4001 8001 12001; do
    insert_batches "$first_id" $((first_id + 3999))
    run_sql "$SRC" CHECKPOINT
  done
  run_pgcdc_stream --once --catch-up-size=1MB -f out
  assert_ids 16000 out
  assert_sql "$SRC" "SELECT confirmed_flush_lsn - restart_lsn < 1200000 FROM pg_replication_slots" t
}

@test "catch-up: falls back when the server refuses a worker connection" {
  create_shop "CREATE ROLE reader LOGIN REPLICATION CONNECTION LIMIT 2"
  insert_batches 1 5000
  pgcdc-stream -d "$SRC user=reader" -S shop --once --catch-up-size=2MB -v -f out 2>stderr.txt
  assert_contains "$(<stderr.txt)" "through the walsender" "too many connections"
  assert_ids 5000 out
}

@test "catch-up: keeps the slot active, and moves it only on acknowledgements" {
  create_shop
  insert_batches 1 20000
  local before
  before=$(get_slot_position shop)
  bg_start pipe 'pgcdc-stream -d "$SRC" -S shop --catch-up-size=8MB | sleep 600'
  wait_for_sql "$SRC" "SELECT count(*) FROM pg_replication_slots WHERE active" 3
  assert_eq "$(get_slot_position shop)" "$before"
  bg_kill pipe
  wait_for_slot_names shop
}

@test "catch-up: leaves a large transaction, and a server with no spare slot, to the walsender" {
  create_shop
  run_sql "$SRC" "INSERT INTO t SELECT n, repeat('v', 100) FROM generate_series(1, 10000) n"
  PGOPTIONS='-c logical_decoding_work_mem=64kB' peek_changes --catch-up-size=2MB -v >out 2>stderr.txt
  # PostgreSQL 14 reports a spill with a delay.
  (($(get_server_version) == 14)) || assert_contains "$(<stderr.txt)" "a large transaction"
  assert_eq "$(grep -c "catching up on" stderr.txt)" 1
  assert_ids 10000 out
  run_sql "$SRC" "SELECT FROM generate_series(2, 20) n, pg_create_physical_replication_slot('other' || n)"
  peek_changes --catch-up-size=2MB -v >out 2>stderr.txt
  assert_contains "$(<stderr.txt)" "no spare slot"
  assert_ids 10000 out
}

# start_failing_proxy SQLSTATE: starts a proxy to $SRC, and sets PROXY to its conninfo. In each
# connection that decodes with SQL, it replaces the tenth row, inside a transaction, with an error.
start_failing_proxy() {
  cat >proxy.py <<'PY'
import contextlib, glob, os, socket, struct, sys, threading
server_path, = (path for path in glob.glob(sys.argv[1] + "/.s.PGSQL.*") if not path.endswith(".lock"))
def forward_requests(client, server, is_decoding):
    with contextlib.suppress(OSError):
        while data := client.recv(65536):
            if b"pg_logical_slot_get_binary_changes" in data:
                is_decoding.set()
            server.sendall(data)
    server.shutdown(socket.SHUT_RDWR)
def forward_replies(server, client, is_decoding):
    reader, row_count = server.makefile("rb"), 0
    with contextlib.suppress(OSError):
        while header := reader.read(5):
            row_count += is_decoding.is_set() and header[:1] == b"d"
            if row_count == 10:
                fields = b"SERROR\0C%s\0Minjected error\0\0" % sys.argv[2].encode()
                client.sendall(b"E" + struct.pack("!i", 4 + len(fields)) + fields)
                break
            client.sendall(header + reader.read(struct.unpack("!i", header[1:])[0] - 4))
        client.shutdown(socket.SHUT_RDWR)
listener = socket.socket(socket.AF_UNIX)
listener.bind(os.path.join(sys.argv[3], os.path.basename(server_path)))
listener.listen()
print("listening", flush=True)
while True:
    client, server, is_decoding = listener.accept()[0], socket.socket(socket.AF_UNIX), threading.Event()
    server.connect(server_path)
    threading.Thread(target=forward_requests, args=(client, server, is_decoding)).start()
    threading.Thread(target=forward_replies, args=(server, client, is_decoding)).start()
PY
  local directory=$WORK/proxy-$1
  mkdir "$directory"
  bg_start proxy "python3 proxy.py '$WORK/clusters/src' $1 '$directory'"
  wait_for_stdout proxy listening
  PROXY="$SRC host=$directory"
}

@test "catch-up: a permanent error inside a transaction exits with 3, and loses nothing" {
  create_shop
  insert_batches 1 5000
  start_failing_proxy XX001
  run -3 --separate-stderr pgcdc-stream -d "$PROXY" -S shop --once --catch-up-size=2MB -f out
  assert_contains "$stderr" "injected error" --no-catch-up
  assert_lacks "$stderr" reconnecting
  run_pgcdc_stream --once -f out
  assert_ids 5000 out
}

@test "catch-up: a transient error inside a transaction reconnects" {
  create_shop
  insert_batches 1 5000
  start_failing_proxy 57P01
  run -0 --separate-stderr pgcdc-stream -d "$PROXY" -S shop --once --catch-up-size=2MB -f out
  assert_contains "$stderr" "injected error; reconnecting"
  assert_ids 5000 out
}
