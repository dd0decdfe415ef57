-- A truncate stands between a rewrite and new rows, in one transaction.
CREATE TABLE reload (id int PRIMARY KEY, v int);
INSERT INTO reload VALUES (1, 1), (2, 2);
