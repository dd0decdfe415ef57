-- A pgbench script: an order is placed, one is paid, and one is cancelled.
\set customer random(1, 1000)
\set order random(2, 19999)
BEGIN;
INSERT INTO orders (customer, total) VALUES (:customer, :order / 100.0);
UPDATE orders SET state = 'paid' WHERE id = :order;
DELETE FROM orders WHERE id = :order + 1 AND state = 'new';
COMMIT;
