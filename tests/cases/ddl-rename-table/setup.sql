-- Tables are renamed and moved to a new schema between changes, and a schema is renamed.
CREATE SCHEMA early;
CREATE TABLE first_name (id int PRIMARY KEY, v text);
CREATE TABLE quiet (id int PRIMARY KEY);
CREATE TABLE early.tenant (id int PRIMARY KEY);
INSERT INTO first_name VALUES (1, 'a'), (2, 'b');
INSERT INTO quiet VALUES (1);
INSERT INTO early.tenant VALUES (1);
