-- Columns with constant and volatile defaults are added, and no change of the table follows.
CREATE TABLE steady (id int PRIMARY KEY);
CREATE TABLE random (id int PRIMARY KEY);
CREATE TABLE counted (v text);
INSERT INTO steady VALUES (1), (2);
INSERT INTO random VALUES (1), (2);
INSERT INTO counted VALUES ('a'), ('a');
