INSERT INTO tidied VALUES (1, 'second'), (2, 'first'), (2, 'second'), (NULL, 'second');
DELETE FROM tidied WHERE v = 'second';
ALTER TABLE tidied ADD PRIMARY KEY (id);
UPDATE tidied SET v = 'edited' WHERE id = 2;
