ALTER TABLE busy ADD brief int DEFAULT 1, ADD first_name text DEFAULT 'x';
UPDATE busy SET brief = 2 WHERE id = 1;
ALTER TABLE busy RENAME first_name TO second_name;
INSERT INTO busy VALUES (3, 'c', 3, 'y');
ALTER TABLE busy DROP brief;
ALTER TABLE busy RENAME second_name TO third_name;
ALTER TABLE busy RENAME id TO ident;
DELETE FROM busy WHERE ident = 3;
