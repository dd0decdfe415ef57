# shellcheck shell=bash
# Workloads. setup_NAME makes the tables of $SRC; load_NAME changes them and sets $CHANGES.

# run_in_batches ROWS SIZE STATEMENT: runs the statement once for each SIZE of the scaled rows, in a
# transaction each. It reads their numbers as g, FROM batch.
run_in_batches() {
  CHANGES=$(scale_count "$1")
  run_sql "$SRC" "SET synchronous_commit = off" "DO \$\$ BEGIN
    FOR low IN 1..$CHANGES BY $2 LOOP
      WITH batch AS (SELECT generate_series(low::bigint, least(low + $2 - 1, $CHANGES)) AS g) $3;
      COMMIT;
    END LOOP; END \$\$"
}

# print_scattered_key ROWS: an expression that maps each g to another key of a table with the scaled rows.
print_scattered_key() { echo "(g * 15485863 % $(scale_count "$1") + 1)"; }

# Ten mixed columns, about 200 bytes.
create_orders() {
  run_sql "$SRC" "CREATE TABLE orders (id bigint, customer int, quantity smallint, total numeric(12, 2),
    weight float8, paid boolean, placed timestamptz, token uuid, status text, note text, $1)"
}

ORDER_ROWS="INSERT INTO orders SELECT g, g * 31 % 100000, g % 50, g % 100000 / 7.0, g % 9973 / 8.0,
  g % 3 = 0, timestamptz '2024-01-01' + g * interval '1.001 s', md5(g::text)::uuid,
  (ARRAY['new', 'paid', 'shipped'])[g % 3 + 1], repeat(md5((-g)::text) || ' ', 3) FROM batch"
ORDER_EDIT="UPDATE orders SET total = total + 1, status = 'edited' FROM batch"

# create_keyed_orders ROWS CONSTRAINTS
create_keyed_orders() {
  create_orders "$2"
  run_in_batches "$1" 100000 "$ORDER_ROWS"
}

setup_insert() { create_orders "PRIMARY KEY (id)"; }
load_insert() { run_in_batches 1000000 1000 "$ORDER_ROWS"; }

setup_update() { create_keyed_orders 1000000 "PRIMARY KEY (id)"; }
load_update() { run_in_batches 500000 100 "$ORDER_EDIT WHERE id = $(print_scattered_key 1000000)"; }

setup_oltp() { pgbench --initialize --quiet --scale="$(scale_count 10)" "$SRC" 2>/dev/null; }
load_oltp() {
  local each
  each=$(scale_count 50000)
  PGOPTIONS='-c synchronous_commit=off' pgbench --no-vacuum --client=2 --jobs=2 \
    --protocol=prepared --transactions="$each" "$SRC" >/dev/null
  CHANGES=$((each * 2 * 4))
}

setup_one_transaction() { run_sql "$SRC" "CREATE TABLE readings (id int PRIMARY KEY, value int)"; }
load_one_transaction() {
  run_in_batches 10000000 "$(scale_count 10000000)" "INSERT INTO readings SELECT g, g % 1000 FROM batch"
}

# 8 kB that do not compress.
PIECES="FROM generate_series(1, 250) i"
PIECE="md5((g * 1000 + i)::text)"

create_documents() { run_sql "$SRC" "CREATE TABLE documents (id int PRIMARY KEY, body $1)"; }
add_documents() { run_in_batches 20000 100 "INSERT INTO documents SELECT g, (SELECT $1 $PIECES) FROM batch"; }

setup_text_8kb() { create_documents text; }
load_text_8kb() { add_documents "string_agg($PIECE, ' ')"; }

setup_jsonb_8kb() { create_documents jsonb; }
load_jsonb_8kb() { add_documents "jsonb_object_agg('k' || i, left($PIECE, 22))"; }

setup_bytea_8kb() { create_documents bytea; }
load_bytea_8kb() { add_documents "string_agg(sha256(int8send(g * 1000 + i)), '')"; }

setup_200_columns() {
  run_sql "$SRC" "CREATE TABLE wide (id int PRIMARY KEY $(printf ', n%d int' {1..100}) $(printf ', t%d text' {1..99}))"
}
load_200_columns() {
  run_in_batches 50000 500 "INSERT INTO wide SELECT g $(printf ', g + %d' {1..100})
    $(printf ", 'v' || g %% %d" {1..99}) FROM batch"
}

setup_2000_tables() {
  seq -f 'CREATE TABLE t%.0f (id int PRIMARY KEY, note text);' "$(scale_count 2000)" | run_sql "$SRC"
}
load_2000_tables() {
  local tables
  tables=$(scale_count 2000)
  run_sql "$SRC" "SET synchronous_commit = off" "DO \$\$ BEGIN
    FOR round IN 0..19 LOOP FOR t IN 1..$tables LOOP
      EXECUTE format('INSERT INTO t%s SELECT g, md5(g::text) FROM generate_series(\$1, \$1 + 4) g', t)
        USING round * 5;
      COMMIT;
    END LOOP; END LOOP; END \$\$"
  CHANGES=$((tables * 100))
}

setup_uuid_key() { create_keyed_orders 300000 "PRIMARY KEY (token)"; }
load_uuid_key() { run_in_batches 200000 100 "$ORDER_EDIT WHERE token = md5(g::text)::uuid"; }

setup_composite_key() { create_keyed_orders 300000 "PRIMARY KEY (customer, id)"; }
load_composite_key() {
  run_in_batches 200000 100 "$ORDER_EDIT WHERE (customer, id) = (g * 31 % 100000, g)"
}

setup_deletes() { create_keyed_orders 300000 "PRIMARY KEY (id)"; }
load_deletes() { run_in_batches 200000 100 "DELETE FROM orders USING batch WHERE id = $(print_scattered_key 300000)"; }

setup_keyless_inserts() { create_orders "CHECK (true)"; }
load_keyless_inserts() { run_in_batches 300000 1000 "$ORDER_ROWS"; }

# The table does not scale: without an index, each change may cost a scan of it.
setup_keyless_updates() {
  SCALE=1 create_keyed_orders 2000 "CHECK (true)"
  run_sql "$SRC" "ALTER TABLE orders REPLICA IDENTITY FULL"
}
load_keyless_updates() { run_in_batches 20000 100 "$ORDER_EDIT WHERE id = g * 7919 % 2000 + 1"; }

setup_unique_indexes() { create_keyed_orders 300000 "PRIMARY KEY (id), UNIQUE (token), UNIQUE (placed)"; }
load_unique_indexes() {
  run_in_batches 150000 100 "$ORDER_EDIT WHERE id = $(print_scattered_key 300000)"
  run_in_batches 150000 100 "UPDATE orders SET token = md5(note)::uuid FROM batch WHERE id = g"
  ((CHANGES *= 2))
}

setup_one_row_transactions() { setup_insert; }
load_one_row_transactions() { run_in_batches 200000 1 "$ORDER_ROWS"; }

# Inserts, then updates and deletes of the same rows.
setup_mixed() { setup_insert; }
load_mixed() {
  local total
  run_in_batches 200000 500 "$ORDER_ROWS"
  total=$CHANGES
  run_in_batches 100000 100 "$ORDER_EDIT WHERE id = $(print_scattered_key 200000)"
  ((total += CHANGES))
  run_in_batches 20000 100 "DELETE FROM orders USING batch WHERE id = g"
  ((CHANGES += total))
}

setup_1500_tables() {
  seq -f 'CREATE TABLE t%.0f (id int PRIMARY KEY, note text);' "$(scale_count 1500)" | run_sql "$SRC"
}
# One row in each transaction.
load_1500_tables() {
  local tables
  tables=$(scale_count 1500)
  run_sql "$SRC" "SET synchronous_commit = off" "DO \$\$ BEGIN
    FOR round IN 1..100 LOOP FOR t IN 1..$tables LOOP
      EXECUTE format('INSERT INTO t%s VALUES (\$1, md5(\$1::text))', t) USING round;
      COMMIT;
    END LOOP; END LOOP; END \$\$"
  CHANGES=$((tables * 100))
}

setup_151_columns() {
  run_sql "$SRC" "CREATE TABLE wide (id int PRIMARY KEY $(printf ', n%d numeric' {1..75}) $(printf ', t%d text' {1..75}))"
}
load_151_columns() {
  run_in_batches 50000 500 "INSERT INTO wide SELECT g $(printf ', g * 1.25 + %d' {1..75})
    $(printf ", 'value ' || g + %d" {1..75}) FROM batch"
}

setup_large_transaction() { setup_insert; }
load_large_transaction() { run_in_batches 800000 "$(scale_count 800000)" "$ORDER_ROWS"; }

setup_five_indexes() {
  create_keyed_orders 300000 "PRIMARY KEY (id)"
  run_sql "$SRC" "$(printf 'CREATE INDEX ON orders (%s);' customer total placed token)"
}
load_five_indexes() { run_in_batches 200000 100 "$ORDER_EDIT WHERE id = $(print_scattered_key 300000)"; }
