# shellcheck shell=bash
# The first copy of a schema with indexes and a foreign key, until the target is analyzed.

setup_indexed() {
  local customer_count order_count
  customer_count=$(scale_count 200000) order_count=$(scale_count 1000000)
  run_sql "$SRC" "CREATE TABLE customers (id int PRIMARY KEY, email text NOT NULL, name text, created_at timestamptz);
    INSERT INTO customers SELECT n, md5(n::text) || '@example.com', 'Customer ' || n, '2026-01-01'::timestamptz + n * interval '1 s'
      FROM generate_series(1, $customer_count) n;
    CREATE TABLE orders (id bigint PRIMARY KEY, customer_id int NOT NULL, status text NOT NULL, total numeric(10, 2),
      note text, created_at timestamptz);
    INSERT INTO orders SELECT n, 1 + n * 7919::int8 % $customer_count, (ARRAY['new', 'paid', 'shipped'])[1 + n % 3], n % 100000 / 100.0,
      md5(n::text), '2026-01-01'::timestamptz + n * interval '1 s' FROM generate_series(1, $order_count) n;
    ALTER TABLE customers ADD UNIQUE (email);
    ALTER TABLE orders ADD FOREIGN KEY (customer_id) REFERENCES customers;
    CREATE INDEX ON orders (customer_id);
    CREATE INDEX ON orders (status, created_at);
    CREATE INDEX ON orders (created_at)"
}

copy_in_sections() {
  pgcdc-schema copy -d "$SRC" --target "$DST" -S bench --section=pre-data &&
    pgcdc-stream -d "$SRC" -S bench --snapshot --once | pgcdc-apply -d "$DST" &&
    pgcdc-schema copy -d "$SRC" --target "$DST" -S bench --section=post-data
}

bench_schema() {
  local ours
  print_heading "First copy of an indexed schema"
  create_workload_tables indexed
  run_trials measure_first_copy copy_in_sections
  ours=$seconds
  pgcdc-schema diff -d "$SRC" --target "$DST"
  run_trials copy_by_pgcopydb
  print_comparison "$(scale_count 1200000) rows, 6 indexes" "$ours" "pgcopydb clone" "$seconds" 1.5
}
