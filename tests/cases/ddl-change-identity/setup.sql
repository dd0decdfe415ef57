-- The replica identity goes through each of its kinds, with changes under each.
CREATE TABLE fickle (id int PRIMARY KEY, code text NOT NULL UNIQUE, v int);
INSERT INTO fickle SELECT g, 'c' || g, 0 FROM generate_series(1, 5) g;
