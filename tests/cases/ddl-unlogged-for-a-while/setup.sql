-- A table is changed while it is unlogged, and comes back with the same oid.
CREATE TABLE hidden (id int PRIMARY KEY, v text);
INSERT INTO hidden VALUES (1, 'a'), (2, 'b');
