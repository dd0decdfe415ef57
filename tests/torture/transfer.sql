-- A pgbench script. The lower account is locked first, so transfers never deadlock.
\set low random(1, 500)
\set high random(501, 1000)
\set amount random(-100, 100)
BEGIN;
UPDATE accounts SET balance = balance - :amount, moves = moves + 1 WHERE id = :low;
UPDATE accounts SET balance = balance + :amount, moves = moves + 1 WHERE id = :high;
INSERT INTO entries SELECT id, account, amount
  FROM gen_random_uuid() id, (VALUES (:low, - (:amount)), (:high, :amount)) legs (account, amount);
UPDATE cards SET uses = uses + 1, id = CASE WHEN :amount > 80 THEN -id ELSE id END WHERE account = :low;
UPDATE tokens SET uses = uses + 1 WHERE account = :low AND :amount > 50;
UPDATE statements SET balance = balance + :amount WHERE account = :low;
INSERT INTO receipts SELECT gen_random_uuid() WHERE :amount > 80;
COMMIT;
