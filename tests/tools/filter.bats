#!/usr/bin/env bats
# pgcdc-filter. Every protected value in these tests contains "secret".

load ../helpers/harness

setup() {
  harness_setup
  require_program pgcdc-filter
  echo 0123456789abcdef0123456789abcdef >key
  run_sql "$SRC" "CREATE TABLE users (id int PRIMARY KEY, email text, name text, city text);
    CREATE TABLE sessions (id serial PRIMARY KEY, token text);
    INSERT INTO users VALUES (1, 'secret1', 'secret ann', 'Oslo'), (2, NULL, NULL, 'Rome');
    INSERT INTO sessions (token) VALUES ('secret token')"
}

slot() { pgcdc-slot create s -d "$SRC" --all-tables 2>/dev/null; }
peek_changes() { pgcdc-stream -d "$SRC" -S s --once --ack=none "$@"; }
filter() { pgcdc-filter --key-file key "$@"; }
hmac() { printf %s "$1" | openssl dgst -sha256 -hmac "$(cat key)" | sed 's/.* //'; }

# sync FILTER_OPTION...: keeps what the sink saw in the file "seen".
sync() {
  pgcdc-stream -d "$SRC" -S s --snapshot --once | filter "$@" | tee -a seen | pgcdc-apply -d "$DST"
}

@test "filter: drops, masks and hashes in snapshot and stream, and the target follows" {
  local rules=(--drop users.city --mask users.name --hash public.users.email)
  slot
  sync "${rules[@]}" -T sessions
  run_sql "$SRC" "ALTER TABLE users REPLICA IDENTITY FULL" "INSERT INTO users VALUES (3, 'secret\"é')" \
    "UPDATE users SET id = 4, name = 'secret bob' WHERE id = 2" "INSERT INTO sessions DEFAULT VALUES"
  sync "${rules[@]}" -T sessions
  assert_sql "$DST" "TABLE users ORDER BY id" "1|$(hmac secret1)|***
3|$(hmac 'secret"é')|
4||***"
  assert_sql "$DST" "SELECT to_regclass('sessions')" ""
  assert_fails grep -E 'secret|"city"|Oslo|Rome|token' seen
}

@test "filter: --snapshot copies a dropped table at most once, and again when it is wanted" {
  slot
  sync -t users
  pgcdc-stream -d "$SRC" -S s --snapshot --once | tee sent | filter -t users | pgcdc-apply -d "$DST"
  assert_fails grep '"op":"r"' sent
  pgcdc-stream -d "$SRC" -S s --snapshot --once | pgcdc-apply -d "$DST" --reset-filter
  assert_same_rows
}

@test "filter: a hashed key works through updates, key changes and deletes" {
  run_sql "$SRC" "CREATE TABLE t (a text, b bigint, v int, PRIMARY KEY (a, b));
    INSERT INTO t SELECT 'secret' || i, 9007199254740990 + i, i FROM generate_series(1, 4) i"
  slot
  sync -t t --hash t.a --hash t.b
  run_sql "$SRC" "UPDATE t SET v = 0 WHERE v = 1; UPDATE t SET a = 'secret' WHERE v = 3;
    DELETE FROM t WHERE v IN (2, 4)"
  sync -t t --hash t.a --hash t.b
  assert_sql "$DST" "TABLE t ORDER BY v" "$(hmac secret1)|$(hmac 9007199254740991)|0
$(hmac secret)|$(hmac 9007199254740993)|3"
  assert_fails grep -E 'secret|900719925474099' seen
}

@test "filter: what is left of a dropped key is no key" {
  run_sql "$SRC" "CREATE TABLE t (a text, b int, PRIMARY KEY (a, b));
    INSERT INTO t VALUES ('secret1', 1), ('secret2', 1)"
  slot
  run -0 sync -t t --drop t.a
  assert_contains "$output" "public.t loses its key"
  run_sql "$SRC" "UPDATE t SET a = 'secret3' WHERE a = 'secret1'"
  assert_eq "$(peek_changes | filter --mask t.a | jq -c 'select(.op) | [.key, .before, .moved_to, .moved_from]' |
    uniq)" "[null,null,null,null]"
  run -3 sync -t t --drop t.a
  assert_sql "$DST" "SELECT count(*) FROM t" 2
  assert_fails grep secret seen
}

@test "filter: schema and sequence lines show no label, fill, bound or last value" {
  run_sql "$SRC" "CREATE TYPE kind AS ENUM ('secret kind');
    CREATE TABLE t (id serial, zone text, kind kind, PRIMARY KEY (id, zone)) PARTITION BY LIST (zone);
    CREATE TABLE t1 PARTITION OF t FOR VALUES IN ('secret zone');
    ALTER SEQUENCE t_id_seq RESTART 987654321;
    INSERT INTO t (zone, kind) VALUES ('secret zone', 'secret kind')"
  slot
  local rules=(-t t --hash t.id --hash t.zone --mask t.kind --hash 't.*_at' --drop 't.n?')
  run_sql "$SRC" "ALTER TABLE t ADD n1 text DEFAULT 'secret fill', ADD born_at int"
  sync "${rules[@]}"
  run_sql "$SRC" "ALTER TABLE t ADD n2 text DEFAULT 'secret', ADD seen_at timestamp DEFAULT '1999-01-02'" \
    "INSERT INTO t (zone) VALUES ('secret zone')"
  sync "${rules[@]}"
  assert_sql "$DST" "SELECT seen_at, count(*) FROM t GROUP BY 1" "$(hmac 1999-01-02T00:00:00)|2"
  assert_eq "$(grep -c '"op":"r"' seen)" 1
  pgcdc-snapshot -d "$SRC" | filter "${rules[@]}" >>seen
  assert_fails grep -E 'secret|98765432|1999-01' seen
}

@test "filter: a backfill's cursor shows no protected key" {
  run_sql "$SRC" "CREATE TABLE t (a text PRIMARY KEY);
    INSERT INTO t SELECT 'secret' || i FROM generate_series(1, 50) i"
  slot
  bg_start pipe 'pgcdc-stream -d "$SRC" -S s | tee sent | pgcdc-filter --hash t.a --key-file key |
    tee seen | pgcdc-apply -d "$DST"'
  wait_for_streaming s
  pgcdc-snapshot -d "$SRC" -S s -t t --incremental --chunk-size 10
  wait_for_sql "$DST" "SELECT count(*) FROM t" 50
  grep -q '"cursor".*secret' sent
  assert_fails grep secret seen
}

@test "filter: a rule that matches nothing stops it, and the sink, before any row of the table" {
  pgcdc-snapshot -d "$SRC" -t users >events
  for rule in "--drop user.email" "--mask users.emial" "-T session" "-t Users2" '--hash "Users".email'; do
    run -3 --separate-stderr filter "${rule% *}" "${rule#* }" <events
    assert_contains "$stderr" "${rule#* } matches no"
    assert_lacks "$output" '"op"'
    run -3 pgcdc-apply -d "$DST" <<<"$output"
  done
}

@test "filter: a renamed column stops it, and the new name also covers the backlog" {
  slot
  sync -t users --drop users.email
  run_sql "$SRC" "INSERT INTO users VALUES (3, 'secret3')" "ALTER TABLE users RENAME email TO mail" \
    "INSERT INTO users VALUES (4, 'secret4')"
  run -3 sync -t users --drop users.email
  assert_contains "$output" 'was renamed or moved, and is "mail"'
  pgcdc-stream -d "$SRC" -S s --snapshot --once | filter -t users --drop users.mail | tee -a seen |
    pgcdc-apply -d "$DST" --reset-filter
  assert_sql "$DST" "SELECT count(*) FROM users" 4
  assert_fails grep 'secret[0-9]' seen
}

@test "filter: notices between runs that another column or table has taken a protected name" {
  local rules=(--drop users.email -T sessions)
  slot
  sync "${rules[@]}"
  run_sql "$SRC" "ALTER TABLE users RENAME email TO old; ALTER TABLE users ADD email text"
  run -3 filter "${rules[@]}" < <(pgcdc-snapshot -d "$SRC")
  assert_contains "$output" 'was renamed or moved, and is "old"'
  assert_fails grep 'secret[0-9]' <<<"$output"
  run_sql "$SRC" "ALTER TABLE sessions RENAME TO older; CREATE TABLE sessions (id int PRIMARY KEY)"
  run -3 filter "${rules[@]}" --drop users.old < <(pgcdc-snapshot -d "$SRC")
  assert_contains "$output" "moved to table public.older"
  assert_lacks "$output" "secret token"
  pgcdc-snapshot -d "$SRC" | filter "${rules[@]}" --drop users.old -T older >/dev/null
}

@test "filter: notices that protected rows were detached, or attached to another table" {
  run_sql "$SRC" "CREATE TABLE t (LIKE users) PARTITION BY LIST (id);
    CREATE TABLE t1 PARTITION OF t FOR VALUES IN (7); INSERT INTO t VALUES (7, 'secret7');
    CREATE TABLE other (LIKE users) PARTITION BY LIST (id)"
  pgcdc-snapshot -d "$SRC" | filter --drop t.email >/dev/null
  for migration in "t DETACH PARTITION t1" "other ATTACH PARTITION t1 DEFAULT"; do
    run_sql "$SRC" "ALTER TABLE $migration"
    run -3 filter --drop t.email < <(pgcdc-snapshot -d "$SRC")
    assert_contains "$output" 'moved, and is "email"'
    assert_lacks "$output" secret7
  done
}

@test "filter: a rule outlives a dropped column or partition, whose last changes stay protected" {
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY LIST (id);
    CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1)"
  slot
  sync --drop users.email --drop t.v
  run_sql "$SRC" "INSERT INTO users VALUES (3, 'secret3'); INSERT INTO t VALUES (1, 'secret4')" \
    "ALTER TABLE users DROP email; DROP TABLE t1" "INSERT INTO users VALUES (4)"
  run -0 sync --drop users.email --drop t.v
  assert_contains "$output" "no longer matches a column"
  assert_sql "$DST" "SELECT count(*) FROM users" 4
  assert_fails grep 'secret[0-9]' seen
}

@test "filter: another rule or key has the table copied again" {
  slot
  sync -t users
  sync -t users --hash users.email
  assert_sql "$DST" "SELECT email FROM users WHERE id = 1" "$(hmac secret1)"
  echo fedcba9876543210fedcba9876543210 >key
  sync -t users --hash users.email
  assert_sql "$DST" "SELECT email FROM users WHERE id = 1" "$(hmac secret1)"
}

@test "filter: operations and tables go, and the counts stay true" {
  slot
  run_sql "$SRC" "INSERT INTO users VALUES (3); DELETE FROM users WHERE id = 1;
    UPDATE users SET id = 5 WHERE id = 2; INSERT INTO sessions DEFAULT VALUES; TRUNCATE users"
  peek_changes --transactions | filter --op c,update -T sessions >seen
  assert_eq "$(jq -j '.op // ""' seen)" cdc
  assert_eq "$(jq -c 'select(.ctl == "commit") | [.changes, .counts]' seen)" \
    '[3,[{"schema":"public","table":"users","changes":3}]]'
  assert_eq "$(peek_changes | filter --exclude-op u --exclude-op c | jq -j '.op // ""')" dt
}

@test "filter: a snapshot without its rows does not empty the target" {
  pgcdc-snapshot -d "$SRC" | pgcdc-apply -d "$DST"
  pgcdc-snapshot -d "$SRC" | filter --exclude-op r | pgcdc-apply -d "$DST"
  assert_same_rows
}

@test "filter: checks rows by their names when there are no control lines" {
  slot
  run_sql "$SRC" "UPDATE users SET city = 'Bern' WHERE id = 1"
  peek_changes --bare >events
  assert_eq "$(filter --drop users.email --mask users.name <events | jq -c .after)" \
    '{"id":1,"name":"***","city":"Bern"}'
  run_sql "$SRC" "ALTER TABLE users RENAME email TO mail" "UPDATE users SET city = 'Graz'"
  run -3 filter --drop users.email < <(peek_changes --bare)
  assert_lacks "$output" secret1
  run -3 filter --drop user.email <events
  assert_lacks "$output" secret1
}

@test "filter: checks schema lines when the producer lists no tables" {
  pgcdc-snapshot -d "$SRC" -t users | jq -c 'if .tables then .tables = [] else . end' >events
  run -0 filter --drop users.email <events
  assert_lacks "$output" secret1
  run -3 filter --drop user.email <events
  assert_lacks "$output" secret1
}

@test "filter: a rotated file's start shows no other schema" {
  slot
  run_sql "$SRC" "ALTER TABLE users ADD pin text DEFAULT 'secret pin'"
  pgcdc-stream -d "$SRC" -S s --snapshot --once -f events --rotate-size 1
  run_sql "$SRC" "INSERT INTO users VALUES (3)"
  pgcdc-stream -d "$SRC" -S s --once -f events --rotate-size 1
  grep -q '"ledger".*secret pin' events*
  cat events* | filter --drop users.pin >seen
  assert_fails grep 'secret pin' seen
}

@test "filter: finds a column in any place and spelling" {
  run_sql "$SRC" 'CREATE TABLE "a.b" ("é""" text, "X" text, z text); INSERT INTO "a.b" VALUES (1, 2, 3)'
  pgcdc-snapshot -d "$SRC" -t '"a.b"' | jq -caS . | sed 's/,"/ , "/g; s/$/\r/' >events
  after() { filter "$@" <events | jq -c 'select(.op) | .after'; }
  assert_eq "$(after --drop '"a.b"."X"' --drop '"a.b".z')" '{"é\"":"1"}'
  assert_eq "$(after --drop '"a.b"."é"""')" '{"X":"2","z":"3"}'
  assert_eq "$(after --drop '"a.b".*')" '{}'
  printf '\xef\xbb\xbf%s\r\n' "$(cat key)" >saved.key
  assert_eq "$(after --hash '"a.b".z' --key-file saved.key | jq -r .z)" "$(hmac 3)"
}

@test "filter: passes on no torn line, bad line or error text" {
  pgcdc-snapshot -d "$SRC" -t users >events
  sed '/secret1/{s/secret1.*/secret1/;q}' events | head -c -1 >torn
  run -2 filter --drop users.email <torn
  assert_lacks "$output" secret1
  run -0 filter --drop users.email < <(cat torn events)
  assert_lacks "$output" secret1
  run -3 filter --drop users.email < <(sed 's/"secret1"/secret1/' events)
  assert_lacks "$output" secret1
  run -2 filter --drop users.email <<<'{"ctl":"error","status":2,"message":"key secret1"}'
  assert_lacks "$output" secret1
}

@test "filter: delays no checkpoint, and ends cleanly with the pipe" {
  slot
  bg_start pipe 'pgcdc-stream -d "$SRC" -S s --snapshot | pgcdc-filter --mask users.email |
    pgcdc-apply -d "$DST"'
  wait_for_sql "$DST" "SELECT count(*) FROM users" 2
  run_sql "$SRC" "INSERT INTO users VALUES (3, 'secret3')"
  wait_for_sql "$DST" "SELECT email FROM users WHERE id = 3" "***"
  bg_stop pipe
  assert_eq "$statuses" "0 0 0"
}

@test "filter: refuses misuse before it reads" {
  run -1 pgcdc-filter --hash users.email
  assert_contains "$output" "needs --key-file"
  run -1 pgcdc-filter --hash users.email --key-file /dev/null
  assert_contains "$output" "is empty"
  run -1 pgcdc-filter --drop email
  assert_contains "$output" "Write TABLE.COLUMN"
  run -1 pgcdc-filter --op c,x
  assert_contains "$output" 'unknown operation "x"'
}
