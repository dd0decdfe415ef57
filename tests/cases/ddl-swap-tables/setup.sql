-- A table is replaced by a rebuilt copy, and two others trade names.
CREATE TABLE live (id int PRIMARY KEY, v text);
CREATE TABLE blue (id int PRIMARY KEY, v text);
CREATE TABLE green (id int PRIMARY KEY, n int);
INSERT INTO live VALUES (1, 'a'), (2, 'b');
INSERT INTO blue VALUES (1, 'blue');
INSERT INTO green VALUES (2, 2);
