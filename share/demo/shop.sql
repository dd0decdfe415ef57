CREATE TYPE order_state AS ENUM ('new', 'paid', 'shipped');
CREATE TABLE customers (id serial PRIMARY KEY, name text NOT NULL, tags text[]);
CREATE TABLE orders (
  id bigserial PRIMARY KEY,
  customer int NOT NULL REFERENCES customers,
  total numeric(10, 2) NOT NULL,
  state order_state NOT NULL DEFAULT 'new',
  placed timestamptz NOT NULL DEFAULT now()
);
INSERT INTO customers (name, tags) SELECT 'customer ' || g, '{newsletter}' FROM generate_series(1, 1000) g;
INSERT INTO orders (customer, total) SELECT 1 + g % 1000, g % 9000 / 100.0 FROM generate_series(1, 20000) g;
