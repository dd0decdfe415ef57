-- Tables are dropped and created again under their names, and one lives only within the backlog.
CREATE TABLE phoenix (id int PRIMARY KEY, v text);
CREATE TABLE ashes (id int PRIMARY KEY);
INSERT INTO phoenix VALUES (1, 'old');
INSERT INTO ashes VALUES (1);
CREATE TABLE retyped (id int PRIMARY KEY, v int[]);
CREATE TYPE shade AS ENUM ('old');
CREATE TABLE relabelled (id int PRIMARY KEY, v shade);
