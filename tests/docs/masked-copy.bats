#!/usr/bin/env bats
# The commands of share/doc/masked-copy.md, on the schema of an application.

load ../helpers/harness
load ../helpers/cookbook
load ../helpers/schema

JOIN_COUNTS="SELECT (SELECT count(*) FROM users u JOIN newsletters n ON n.recipient::citext = u.email),
  (SELECT count(*) FROM users u JOIN newsletters n ON n.recipient::text = u.email::text),
  (SELECT count(*) FROM users u JOIN accounts a ON a.settings #>> '{contacts,0,email}' = u.email::text),
  (SELECT count(*) FROM users a JOIN users b ON a.name = b.nickname),
  (SELECT count(*) FROM users a JOIN users b USING (born_on)),
  (SELECT count(*) FROM users u JOIN orders o ON o.user_id = u.id JOIN line_items l ON l.order_id = o.id)"

run_section() { print_recipe "$1" sh masked-copy | bash -eo pipefail; }

@test "masked copy: it loads into the full schema, follows changes, and joins as the source does" {
  require_program pgcdc-filter
  run_sql "$SRC" <"$ROOT/tests/migrations/application/schema.sql"
  run_sql "$SRC" <<'END'
CREATE DOMAIN email_address AS citext CHECK (VALUE ~ '^[a-z0-9._+-]+@[a-z0-9.-]+\.[a-z]{2,}$' AND length(VALUE) <= 18);
CREATE DOMAIN e164 AS varchar(12) CHECK (VALUE ~ '^\+[1-9][0-9]{7,14}$');
ALTER TABLE users ADD phone e164 UNIQUE, ADD born_on date CHECK (born_on BETWEEN '1900-01-01' AND current_date);
UPDATE users SET phone = '+1555123' || 1000 + id, born_on = current_date - id::int % 3 * 9000, nickname = 'user ' || id % 4;
CREATE TABLE newsletters (recipient email_address PRIMARY KEY REFERENCES users (email));
INSERT INTO newsletters SELECT CASE WHEN id % 2 = 0 THEN upper(email) ELSE email END FROM users WHERE id > 5;
UPDATE accounts SET settings = jsonb_build_object('contacts', jsonb_build_array(jsonb_build_object('email', 'User' || id || '@example.com')));
END
  run_section "Write the rules"
  run_section Copy
  assert_no_difference -S staging
  assert_sql "$DST" "$JOIN_COUNTS" "$(run_sql "$SRC" "$JOIN_COUNTS")"

  wait_for_released staging
  bg_start pipe "$(print_recipe "Keep it current" sh masked-copy)"
  run_sql "$SRC" "DELETE FROM newsletters WHERE recipient = 'user6@example.com'; UPDATE django_session SET session_data = 'new';
    UPDATE users SET email = 'ann@example.com' WHERE id = 1; INSERT INTO newsletters VALUES ('ANN@example.com'), ('User2@example.com');
    INSERT INTO schema_migrations VALUES ('1')"
  wait_for_sql "$DST" "SELECT count(*) FROM schema_migrations" 2
  bg_stop pipe
  assert_status 0
  assert_sql "$SRC" "$JOIN_COUNTS" "16|8|4|15|134|20"
  assert_sql "$DST" "$JOIN_COUNTS" "16|8|4|15|134|20"
  assert_sql "$DST" "SELECT count(*) FROM django_session" 0
  pg_dump -d "$DST" >dump
  assert_fails grep -iE '@example\.com|user [0-9]+'$'\t''|\+1555123|c4ca4238a0b9' dump

  print_recipe "Share less" text masked-copy >partner.rules
  DST=$(create_database dst partner)
  pgcdc-snapshot -d "$SRC" -t users -t orders | pgcdc-filter --rules partner.rules --key-file mask.key | pgcdc-apply -d "$DST"
  assert_sql "$DST" "SELECT count(*), (SELECT count(*) FROM orders) FROM customers" "20|11"
}
