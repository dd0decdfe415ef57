-- The primary key moves to other columns, grows, comes and goes, and rows arrive that the old key would refuse.
CREATE TABLE moved (id int PRIMARY KEY, code text NOT NULL, v int);
CREATE TABLE grown (id int PRIMARY KEY, v int);
CREATE TABLE gained (id int, v int);
CREATE TABLE lost (id int PRIMARY KEY, v int);
ALTER TABLE gained REPLICA IDENTITY FULL;
INSERT INTO moved VALUES (1, 'a', 0), (2, 'b', 0);
INSERT INTO grown VALUES (1, 0);
INSERT INTO gained VALUES (1, 0), (1, 1), (2, 0);
INSERT INTO lost VALUES (1, 0);
CREATE TABLE indexed (id int PRIMARY KEY, code int NOT NULL UNIQUE);
ALTER TABLE indexed REPLICA IDENTITY USING INDEX indexed_code_key;
INSERT INTO indexed VALUES (1, 1);
CREATE TABLE loosened (id int PRIMARY KEY, a int UNIQUE, b int, c int UNIQUE);
CREATE UNIQUE INDEX loosened_b ON loosened (b);
INSERT INTO loosened VALUES (1, 1, 1, 1);
