#!/usr/bin/env bats
# pgcdc-filter --keep, --rename, --rules and the mask methods. Protected values contain "secret".

load ../helpers/harness

setup() {
  harness_setup
  require_program pgcdc-filter
  echo 0123456789abcdef0123456789abcdef >key
}

create_slot() { pgcdc-slot create s -d "$SRC" --all-tables 2>/dev/null; }

# run_pipeline FILTER_OPTION...: appends the sink's input to the file "seen".
run_pipeline() {
  wait_for_released s
  pgcdc-stream -d "$SRC" -S s --snapshot --once | pgcdc-filter --key-file key "$@" | tee -a seen | pgcdc-apply -d "$DST"
}

# print_masked JSON_VALUE RULE_SUFFIX: masks the value in a line without a schema.
print_masked() {
  echo '{"op":"c","source":{"schema":"s","table":"t","lsn":1,"commit_lsn":1,"seq":0},"key":null,"before":null,"after":{"v":'"$1"'}}' |
    pgcdc-filter --key-file key --mask "t.v$2" | sed 's/.*"after":{"v"://; s/}}$//'
}

@test "keep: new columns stay out, and no rename, copy or wider list lets one in" {
  local rules=(--keep 'users.id, name')
  run_sql "$SRC" "CREATE TABLE users (id int PRIMARY KEY, name text, ssn text); INSERT INTO users VALUES (1, 'ann', 'secret')"
  create_slot
  run_pipeline "${rules[@]}"
  run_sql "$SRC" "ALTER TABLE users ADD token text DEFAULT 'secret default'" "INSERT INTO users VALUES (2, 'bob', 'secret')"
  run_pipeline --keep users.name --keep users.id
  assert_sql "$DST" "TABLE users ORDER BY id" $'1|ann\n2|bob'
  assert_eq "$(grep -c '"phase":"begin"' seen)" 1

  run -3 run_pipeline "${rules[@]}" --keep users.ssn --drop users.ssn
  assert_contains "$output" "lacks these rules: --keep users.name --keep users.id"
  run_sql "$SRC" "CREATE TABLE export (id int PRIMARY KEY, ssn text); INSERT INTO export SELECT id, ssn FROM users"
  run -3 run_pipeline "${rules[@]}"
  assert_contains "$output" 'its column "ssn" has the name that --keep users.id leaves out'
  rules+=(-T export)
  run_sql "$SRC" "ALTER TABLE users DROP name; ALTER TABLE users RENAME ssn TO name; UPDATE users SET id = id"
  run -3 run_pipeline "${rules[@]}"
  assert_contains "$output" 'left out was renamed to "name"'
  run_sql "$SRC" "ALTER TABLE users RENAME TO people; UPDATE people SET id = id"
  run -3 run_pipeline "${rules[@]}"
  assert_fails grep secret seen
}

@test "rename: tables, keys, partition keys and sequences arrive under their new names" {
  local rules=(--rename public.users=people --rename users.id=person_id --rename 'users.mail="Email"'
    --mask users.mail=null --rename log=audit.events --rename log.day=logged_on --where 'log: id > 0')
  run_sql "$SRC" "CREATE TABLE users (id serial PRIMARY KEY, mail text); INSERT INTO users (mail) VALUES ('secret'), ('secret');
    CREATE TABLE log (id int, day int, PRIMARY KEY (id, day)) PARTITION BY LIST (day);
    CREATE TABLE log_1 PARTITION OF log FOR VALUES IN (1); CREATE TABLE log_2 PARTITION OF log FOR VALUES IN (2);
    INSERT INTO log VALUES (1, 1), (2, 2), (0, 2)"
  create_slot
  run_pipeline "${rules[@]}"
  run_sql "$SRC" "UPDATE users SET id = 7 WHERE id = 1; DELETE FROM users WHERE id = 2" "TRUNCATE log_1"
  wait_for_released s
  pgcdc-stream -d "$SRC" -S s --once --ack=none --transactions | pgcdc-filter "${rules[@]}" >transactions
  assert_contains "$(grep -m 1 '"ctl":"commit"' transactions)" '"table":"people"'
  run_pipeline "${rules[@]}"
  assert_sql "$DST" 'SELECT person_id, "Email" FROM people' "7|"
  assert_sql "$DST" "SELECT id, logged_on FROM audit.events" "2|2"
  assert_eq "$(grep -c '"phase":"begin"' seen)" 2
  assert_fails grep secret seen

  run -3 run_pipeline "${rules[@]:2}"
  assert_contains "$output" "lacks these rules: --rename public.users=people"
  pgcdc-snapshot -d "$SRC" -t users -t log >snapshot
  pgcdc-filter --rename users=staff --drop users.mail <snapshot | pgcdc-apply -d "$DST"
  pgcdc-snapshot -d "$SRC" -t users | pgcdc-filter --rename users=staff >unprotected
  run -3 pgcdc-apply -d "$DST" <unprotected
  assert_contains "$output" "lacks these rules: --drop users.mail"
  run -3 pgcdc-filter --rename users=log <snapshot
  assert_contains "$output" "are both named public.log"
  run -3 pgcdc-filter --rename users.id=mail <snapshot
  assert_contains "$output" 'are both named "mail"'
}

@test "rules: a file means the same as the options, however it was saved" {
  local variant
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY, a text, b text, c text); INSERT INTO t VALUES (1, 'x # y', 'b', 'c'), (2, 'z', 'b', 'c')"
  pgcdc-snapshot -d "$SRC" -t t >snapshot
  pgcdc-filter --keep t.id,a,b --where "t: a = 'x # y'" --mask "t.b=constant:it's" --exclude-op d <snapshot >expected
  printf '%s\n' '# Rules' 'keep t.id, a, b' '' "where t: a = 'x # y'  # one row" "mask t.b=constant:it's" 'exclude-op d' >plain
  { printf '\xEF\xBB\xBF' && sed 's/$/\r/' plain | head -c -2; } >windows
  tr '\n' '\r' <plain >macintosh
  printf '%s\n' "  --keep=t.id,a,b \\" "  --where \"t: a = 'x # y'\" \\" $'\tMASK\t= t.b=constant:it\'s  ' "--exclude-op 'd'" >pasted
  for variant in plain windows macintosh pasted; do
    pgcdc-filter --rules "$variant" <snapshot | diff expected -
  done

  iconv -t UTF-16 plain >rules
  run -1 pgcdc-filter --rules rules <snapshot
  assert_contains "$output" 'rule file "rules": the file is not UTF-8 text'
  echo '# nothing' >rules
  run -1 pgcdc-filter --rules rules <snapshot
  assert_contains "$output" "has no rules"
  for variant in 'dorp t.a' 'drop' 'mask t.a=emial' 'mask t.a:$.[=name' 'where t' 'rename t=' 'op x'; do
    printf '\r\n%s\n' "$variant" >rules
    run -1 pgcdc-filter --rules rules <snapshot
    assert_contains "$output" 'rule file "rules": line 2: '
  done
}

@test "mask: values stay distinct, in range and equal without case, and none stays as it was" {
  run_sql "$SRC" "CREATE EXTENSION citext;
    CREATE TABLE t (id int PRIMARY KEY, name varchar(3), email citext, upper_email text, padded char(30), small smallint,
      phone text, day date, stamp timestamp, shifted date);
    INSERT INTO t SELECT i, chr(97 + i % 26) || chr(1072 + i / 26 % 26) || i / 676, 'é' || i || '@a.org', 'É' || i || '@A.ORG',
      'é' || i || '@a.org', 32767 - i, '+1 (555) ' || 1000 + i, date '2000-01-01' + i, date '2000-01-01' + i, date '2000-01-01' + i
    FROM generate_series(0, 1999) i"
  pgcdc-snapshot -d "$SRC" -t t | pgcdc-filter --key-file key --mask t.name=name --mask 't.*email=email' --mask t.padded=email \
    --mask t.small=phone --mask t.phone=phone --mask 't.(day|stamp)=date' --mask t.shifted=shift >masked
  run_sql "$DST" "CREATE EXTENSION citext"
  pgcdc-apply -d "$DST" <masked
  assert_sql "$DST" "SELECT count(DISTINCT name), count(DISTINCT email), count(DISTINCT small), count(DISTINCT phone),
    count(DISTINCT day), count(DISTINCT shifted - id) FROM t" "2000|2000|2000|2000|2000|1"
  assert_sql "$DST" "SELECT count(*) FROM t WHERE ascii(email) = ascii(upper_email) + 32 AND substr(email, 2)::citext = substr(upper_email, 2)::citext
    AND email::text = padded::text
    AND email ~ '^.[0-9]+@[a-z]\.org$' AND email <> 'é' || id || '@a.org' AND phone ~ '^\+1 \([0-9]{3}\) [0-9]{4}$'
    AND phone <> '+1 (555) ' || 1000 + id AND small <> 32767 - id AND day = stamp AND date '2000-01-01' + id - day BETWEEN 1 AND 255
    AND date '2000-01-01' + id - shifted BETWEEN 30 AND 365" 2000
}

@test "mask: results depend only on the key and the value, also at a JSON path" {
  # Existing copies hold these values, so they must never change.
  assert_eq "$(print_masked '"Ann.Lee@example.com"' =email)" '"Ydu.Ios@avthooq.com"'
  assert_eq "$(print_masked "\"Zoë O'Neil 王伟\"" =name)" "\"Xxô X'Bybe 騈椚\""
  assert_eq "$(print_masked '["+44 20 7946 0958",2125551234,null]' =phone)" '["+43 80 7684 2799",2088153075,null]'
  assert_eq "$(print_masked '["1980-05-17","2024-02-29T10:00:00Z","infinity"]' =date)" '["1980-04-11","2023-10-12T10:00:00Z","infinity"]'
  assert_eq "$(print_masked '["1980-05-17"]' =shift)" '["1980-01-20"]'
  assert_eq "$(print_masked '{"a":[{"\u0062":"Ann.Lee@example.com","b":null,"c":1.50},7]}' ':$.a.b=email')" \
    '{"a":[{"\u0062":"Ydu.Ios@avthooq.com","b":null,"c":1.50},7]}'
  assert_eq "$(print_masked '"{\"a b\": [1, {\"x\": 2}], \"c\": 3}"' ':$."a b"[1]')" '"{\"a b\": [1, \"***\"], \"c\": 3}"'
  assert_eq "$(print_masked '{"a":5,"b":"x","c":{"d":1}}' ':$.*=constant:0')" '{"a":0,"b":"0","c":"0"}'
  run -3 print_masked '"secret"' ':$.a'
  assert_lacks "$output" secret
  echo another-key-of-sufficient-length >key
  assert_lacks "$(print_masked '"Ann.Lee@example.com"' =email)" '"Ydu.Ios@avthooq.com"'
}

@test "mask: defaults are masked, a changed method is a resync, and an unfit one an error" {
  local rule rules=(--mask 't.doc:$.a=null' --mask 't.(mail|added)=email')
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY, mail varchar(12) NOT NULL UNIQUE, doc jsonb, code varchar(2), n smallint);
    INSERT INTO t VALUES (1, 'secret@a.org', '{\"a\": \"secret\", \"b\": 1}', 'x', 1)"
  create_slot
  run_pipeline "${rules[@]}"
  run_sql "$SRC" "ALTER TABLE t ADD added text DEFAULT 'secret@a.org'" "INSERT INTO t VALUES (2, 'secret@b.org')"
  run_pipeline "${rules[@]}"
  assert_sql "$DST" "SELECT added = mail, doc, pg_typeof(mail) FROM t WHERE id = 1" 't|{"a": null, "b": 1}|character varying'
  run -3 run_pipeline --mask 't.doc:$.b=null' --mask 't.(mail|added)=name'
  assert_contains "$output" 'lacks these rules: --mask t.doc:$.a=null --mask t.(mail|added)=email'
  run_pipeline "${rules[@]}" --mask t.added=constant:none --mask t.n=constant:0
  assert_sql "$DST" "SELECT added, n FROM t ORDER BY id" $'none|0\nnone|'
  assert_fails grep secret seen

  pgcdc-snapshot -d "$SRC" -t t >snapshot
  for rule in mail=null mail=constant:a code=constant:abc n=constant:40000 doc=constant:x n=email 'n:$.a'; do
    run -3 pgcdc-filter --key-file key --mask "t.$rule" <snapshot
    assert_contains "$output" "--mask t.$rule does not fit column"
  done
  run -1 pgcdc-filter --mask t.mail=email <snapshot
  assert_contains "$output" "needs --key-file"
}

@test "state: the saved sample still opens, and its rules are declared as sinks have stored them" {
  local events=$ROOT/tests/samples/events-1.ndjson
  local rules=(--state state --keep 'orders.id,paid' --where 'orders: total > 0' --mask log.v=null --rename log=journal)
  cp "$ROOT/tests/samples/filter-state-2.ndjson" state
  pgcdc-filter "${rules[@]}" <"$events" >filtered
  assert_contains "$(head -n 1 filtered)" '"filters":[{"mask":["log.v=null"],"keep":["orders.id","orders.paid"],"where":["orders: total > ? #fdec1a8362e1d3c2"],"rename":["log=journal"]}]'
  cmp state "$ROOT/tests/samples/filter-state-2.ndjson"
  sed 's/"paid"/"was_paid"/g; s/"weight"/"paid"/g' "$events" >swapped
  run -3 pgcdc-filter "${rules[@]}" <swapped
  assert_contains "$output" 'kept was renamed to "was_paid"'
}
