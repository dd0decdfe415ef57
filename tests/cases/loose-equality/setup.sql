-- Values that are equal under "=" and yet differ: a keyless change must find the very row, and a key must take the new spelling.
CREATE EXTENSION citext;
CREATE TABLE alike (n numeric, f float8, i interval, b box, c citext, p char(4));
ALTER TABLE alike REPLICA IDENTITY FULL;
INSERT INTO alike (n) VALUES (1.0), (1.00), (1.000);
INSERT INTO alike (f) VALUES (0), ('-0');
INSERT INTO alike (i) VALUES ('1 day'), ('24 hours');
INSERT INTO alike (b) VALUES ('(0,0),(2,2)'), ('(0,0),(1,4)');
INSERT INTO alike (c) VALUES ('abc'), ('ABC');
CREATE TABLE spelled (k numeric PRIMARY KEY, v int);
CREATE TABLE named (k citext PRIMARY KEY, v int);
INSERT INTO spelled VALUES (1.0, 0), (2.0, 0);
INSERT INTO named VALUES ('ann', 0), ('bob', 0);
