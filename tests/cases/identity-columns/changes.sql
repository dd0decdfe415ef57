INSERT INTO ticket (title) VALUES ('c');
UPDATE ticket SET title = 'edited' WHERE id = 1;
UPDATE ticket SET id = DEFAULT WHERE id = 2;
UPDATE stub SET v = 1 WHERE code = 'a';
UPDATE stub SET n = DEFAULT WHERE code = 'b';
