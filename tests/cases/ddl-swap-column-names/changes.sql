ALTER TABLE mirror RENAME a TO spare;
ALTER TABLE mirror RENAME b TO a;
ALTER TABLE mirror RENAME spare TO b;
UPDATE mirror SET a = 'now a' WHERE id = 2;
ALTER TABLE mirror ADD new_price numeric;
UPDATE mirror SET new_price = price / 100.0 WHERE id = 1;
ALTER TABLE mirror DROP price;
ALTER TABLE mirror RENAME new_price TO price;
INSERT INTO mirror VALUES (3, 'b', 'a', 3.5);
