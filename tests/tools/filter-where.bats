#!/usr/bin/env bats
# pgcdc-filter --where. PostgreSQL's own evaluation gives the expected rows.

load ../helpers/harness

setup() {
  harness_setup
  require_program pgcdc-filter
}

create_slot() { pgcdc-slot create s -d "$SRC" --all-tables 2>/dev/null; }

# run_pipeline FILTER_OPTION...: appends the sink's input to the file "seen".
run_pipeline() {
  wait_for_released s
  pgcdc-stream -d "$SRC" -S s --snapshot --once "${STREAM_OPTIONS[@]}" | pgcdc-filter "$@" | tee -a seen |
    pgcdc-apply -d "$DST" "${APPLY_OPTIONS[@]}"
}

# assert_selected_rows TABLE CONDITION
assert_selected_rows() {
  assert_sql "$DST" "SELECT md5(t::text) FROM $1 t ORDER BY 1" "$(run_sql "$SRC" "SELECT md5(t::text) FROM $1 t WHERE $2 ORDER BY 1")"
}

@test "where: conditions select the rows that PostgreSQL selects" {
  local condition index=0 queries=()
  run_sql "$SRC" "CREATE EXTENSION citext; CREATE TYPE level AS ENUM ('low', 'mid', 'high');
    CREATE TABLE t (id int PRIMARY KEY, big bigint, n numeric, r real, f float8, b bool, s text, c char(4), ci citext,
      e level, u uuid, d date, ts timestamp, tz timestamptz, \"Odd\" jsonb);
    INSERT INTO t VALUES
      (1, 9007199254740993, 0.10, 0.1, 0.1, true, 'it''s 50%', 'ab', 'Eva', 'low', md5('a')::uuid, '2020-02-29', '2020-02-29 10:00', '2020-02-29 23:30+00', '1'),
      (2, 9007199254740992, 0.1000000000000000000001, -1, 'NaN', false, 'Ünï', 'ab c', 'éva', 'high', md5('b')::uuid, 'infinity', '0044-03-15 BC', '2020-03-01 00:00:00.5+00', 'null'),
      (3, -5, 'NaN', 2.5, '-0', NULL, '', NULL, 'eva', 'mid', NULL, '1999-12-31', '12000-01-01', '-infinity', NULL),
      (4, NULL, -1500, NULL, 1e300, true, NULL, 'AB', NULL, NULL, NULL, NULL, NULL, NULL, NULL)"
  pgcdc-snapshot -d "$SRC" -t t >snapshot
  while read -r condition; do
    index=$((index + 1))
    queries+=("SELECT '$index:' || coalesce(string_agg(id::text, ',' ORDER BY id), '') FROM t WHERE $condition")
    echo "$index:$(pgcdc-filter --where "t: $condition" <snapshot | sed -n 's/.*"key":{"id":\([0-9]\)}.*/\1/p' | paste -sd,)"
  done >actual <<'END'
big = 9007199254740993
big < 9007199254740993 AND big>=-5
n = .1
n > 0.1
n BETWEEN -1.5e3 AND 1e-1
n NOT BETWEEN '-1' AND 1e2
id > n
r = 0.1
r = '0.1' OR r IN (2.5, 7)
f = 0 OR f > 1e299
b
NOT b
b IS NOT TRUE
b IS FALSE OR b IS NULL
(big > 0 AND b) IS NOT FALSE
NOT (big > 0 OR b)
id = 1 OR id = 2 AND b
big NOT IN (-5, NULL)
big NOT IN (-5) or big = null
big IS DISTINCT FROM -5
s = 'it''s 50%' OR s = ''
s != ''
s LIKE '%0\%' OR s LIKE '_n_'
s NOT ILIKE '%N_'
c = 'ab  '
c LIKE 'ab'
ci = 'EVA'
ci LIKE 'E%'
e >= 'mid'
u = '0CC175B9C0F1B6A831C399E269772661'
d > DATE '2000-01-01'
ts < '2020-02-29 10:00:01'
tz >= '2020-03-01T01:00+01:00'
d < ts
"Odd" IS NOT NULL
END
  run_sql "$SRC" "${queries[@]}" >expected
  diff expected actual

  for condition in "s > 'a'" "s = 1" "e = 'typo'" "d = '2021-02-29'" "odd IS NULL" "\"Odd\" = '1'"; do
    run -3 --separate-stderr pgcdc-filter --where "t: $condition" <snapshot
    assert_contains "$stderr" "does not fit table public.t"
    assert_lacks "$output" '"op"'
  done
  for condition in "" "id =" "id = 1 2" "(id = 1" "s = 'a" "d < now()" "id + 1 = 2" "$(printf '(%.0s' {1..300})"; do
    run -1 --separate-stderr pgcdc-filter --where "t: $condition" </dev/null
    assert_contains "$stderr" "invalid condition"
  done
}

@test "where: rows enter and leave through random changes, under each replica identity" {
  local round table rules=(--where "*: state = 'open' AND id < 25")
  run_sql "$SRC" "CREATE TABLE keyed (id int PRIMARY KEY, state text, note text);
    CREATE TABLE whole (LIKE keyed INCLUDING ALL); CREATE TABLE keyless (LIKE keyed);
    ALTER TABLE whole REPLICA IDENTITY FULL; ALTER TABLE keyless REPLICA IDENTITY FULL;
    CREATE PROCEDURE change_rows(name text, seed float) LANGUAGE plpgsql AS \$\$ BEGIN
      PERFORM setseed(seed);
      FOR i IN 1..150 LOOP BEGIN
        EXECUTE format((ARRAY['INSERT INTO %I VALUES (\$1, \$3, \$4)', 'UPDATE %I SET state = \$3, note = \$4 WHERE id = \$1',
          'UPDATE %I SET id = \$2, state = \$3, note = \$4 WHERE id = \$1', 'DELETE FROM %I WHERE id = \$1 AND \$2 < 9'])[1 + i % 4], name)
          USING (random() * 24)::int, (random() * 24)::int, (ARRAY['open', 'open', 'secret', NULL])[1 + i % 7 % 4],
            CASE WHEN i % 7 % 4 < 2 THEN 'public ' ELSE 'secret ' END || i;
      EXCEPTION WHEN unique_violation THEN END; END LOOP; END \$\$"
  create_slot
  for round in 1 2 3; do
    run_sql "$SRC" "CALL change_rows('keyed', 0.$round); CALL change_rows('whole', 0.$round); CALL change_rows('keyless', 0.$round)"
    run_pipeline "${rules[@]}"
    for table in keyed whole keyless; do assert_selected_rows "$table" "state = 'open'"; done
  done
  assert_eq "$(grep -c '"phase":"begin"' seen)" 3
  assert_eq "$(grep -c moved_to seen)" "$(grep -c moved_from seen)"
  grep -q moved_to seen
  assert_fails grep secret seen
}

@test "where: the text key of an excluded row passes only with a rule for it" {
  local rules=(--where "users: is_adult")
  run_sql "$SRC" "CREATE TABLE users (email text PRIMARY KEY, is_adult bool, visits int);
    INSERT INTO users VALUES ('adult@example.com', true, 0), ('child@example.com', false, 0)"
  create_slot
  run_pipeline "${rules[@]}"
  run_sql "$SRC" "UPDATE users SET visits = 1"
  run -3 run_pipeline "${rules[@]}"
  assert_contains "$output" 'would reveal key column "email"'
  assert_contains "$output" "--pass public.users.email"
  assert_fails grep child seen

  # The changes before the new snapshot are dropped.
  run_sql "$SRC" "ALTER TABLE users REPLICA IDENTITY FULL"
  wait_for_released s
  pgcdc-stream -d "$SRC" -S s --snapshot=always --once | pgcdc-filter "${rules[@]}" | tee -a seen | pgcdc-apply -d "$DST"
  assert_selected_rows users is_adult
  assert_fails grep child seen

  run_sql "$SRC" "ALTER TABLE users REPLICA IDENTITY DEFAULT" "UPDATE users SET is_adult = false"
  run_pipeline "${rules[@]}" --pass public.users.email
  assert_sql "$DST" "SELECT count(*) FROM users" 0
}

@test "where: a key change does not reveal an excluded text key when deletes are dropped" {
  local rules=(--where "users: is_adult" --exclude-op d)
  run_sql "$SRC" "CREATE TABLE users (email text PRIMARY KEY, is_adult bool);
    INSERT INTO users VALUES ('child@example.com', false)"
  create_slot
  run_pipeline "${rules[@]}"
  run_sql "$SRC" "UPDATE users SET is_adult = false"
  run_pipeline "${rules[@]}"
  run_sql "$SRC" "UPDATE users SET email = 'adult@example.com', is_adult = true"
  run -3 run_pipeline "${rules[@]}"
  assert_contains "$output" 'would reveal key column "email"'
  assert_fails grep child seen
}

@test "where: a row that enters without its TOAST value arrives whole, or the pipeline names the fix" {
  export RULE='t: is_open AND body IS NOT NULL'
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY, is_open bool, body text); ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
    INSERT INTO t SELECT i, i < 3, repeat(i::text, 5000) FROM generate_series(1, 6) i"
  create_slot
  run_pipeline --where "$RULE"
  run_sql "$SRC" "UPDATE t SET id = 11 WHERE id = 1"
  run_pipeline --where "$RULE"
  run_sql "$SRC" "UPDATE t SET is_open = true WHERE id = 3"
  STREAM_OPTIONS=(--reselect)
  run_pipeline --where "$RULE"
  STREAM_OPTIONS=()
  assert_selected_rows t is_open
  assert_eq "$(grep -c '"phase":"begin"' seen)" 1

  # The row leaves, changes and returns within one batch.
  run_sql "$SRC" "UPDATE t SET is_open = false WHERE id = 2; UPDATE t SET body = repeat('x', 5000) WHERE id = 2;
    UPDATE t SET is_open = true WHERE id = 2"
  wait_for_released s
  run -3 bash -o pipefail -c 'pgcdc-stream -d "$SRC" -S s --once | pgcdc-filter --where "$RULE" | pgcdc-apply -d "$DST"'
  assert_contains "$output" --reselect
  run_pipeline --where "$RULE"
  assert_selected_rows t is_open
  run_sql "$SRC" "UPDATE t SET is_open = true, id = 14 WHERE id = 4"
  run_pipeline --where "$RULE"
  assert_selected_rows t is_open

  # A second condition is a resync. An update that omits the value that it reads is an error.
  run_pipeline --where "$RULE" --where "t: body LIKE 'x%'"
  assert_sql "$DST" "SELECT id FROM t" 2
  run_sql "$SRC" "UPDATE t SET is_open = true WHERE id = 5"
  run -3 run_pipeline --where "$RULE" --where "t: body LIKE 'x%'"
  assert_contains "$output" "REPLICA IDENTITY FULL"
  run_sql "$SRC" "ALTER TABLE t REPLICA IDENTITY FULL"
  STREAM_OPTIONS=(--snapshot=always)
  run_pipeline --where "$RULE" --where "t: body LIKE 'x%'"
  assert_sql "$DST" "SELECT id FROM t" 2
  assert_fails grep -F "$(printf '5%.0s' {1..50})" seen
}

@test "where: the sink refuses another condition, and the filter a renamed column or a copy" {
  local rule="t: owner <> 'secret'"
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY, owner text); INSERT INTO t VALUES (1, 'ann'), (2, 'secret'), (3, 'bob')"
  create_slot
  run_pipeline --where "$rule"
  run_pipeline --where "t:OWNER!='secret'"
  run -3 run_pipeline --where "t: owner = 'ann'"
  assert_contains "$output" "lacks these rules: --where t: owner <> ? #"
  APPLY_OPTIONS=(--reset-filter)
  rule="t: owner = 'ann'"
  run_pipeline --where "$rule"
  assert_sql "$DST" "TABLE t" "1|ann"

  run_sql "$SRC" "CREATE TABLE t_old (LIKE t INCLUDING ALL); INSERT INTO t_old TABLE t"
  run -3 run_pipeline --where "$rule"
  assert_contains "$output" "table public.t_old is new to the filter"
  run_sql "$SRC" "ALTER TABLE t RENAME owner TO former_owner; ALTER TABLE t ADD owner text DEFAULT 'ann'; UPDATE t SET id = id"
  run -3 run_pipeline --where "$rule" -T t_old
  assert_contains "$output" 'was renamed to "former_owner"'
  assert_fails grep secret seen
}

@test "where: a resync in chunks keeps only the selected rows, under their new name" {
  local rules=(--where 'big: n > 0' --rename big=large)
  run_sql "$SRC" "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE big (id int PRIMARY KEY, n int, pad text);
    INSERT INTO big SELECT i, i % 3 - 1, repeat('x', 200) FROM generate_series(1, 6000) i"
  create_slot
  run_pipeline "${rules[@]}"
  run_sql "$SRC" "ALTER TABLE big ALTER n TYPE int USING -n" "UPDATE big SET n = -n WHERE id <= 30"
  run_pipeline "${rules[@]}"
  grep -q '"chunked":true' seen
  assert_sql "$DST" "SELECT count(*), sum(id) FROM large" "$(run_sql "$SRC" "SELECT count(*), sum(id) FROM big WHERE n > 0")"
}
