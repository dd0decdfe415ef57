ALTER TABLE priced ALTER gross DROP EXPRESSION;
UPDATE priced SET gross = 0 WHERE id = 1;
