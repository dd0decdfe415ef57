-- Tables appear with and without rows, and one whose rows were never logged joins the publication.
CREATE TABLE elder (id int PRIMARY KEY);
CREATE UNLOGGED TABLE staged (id int PRIMARY KEY);
INSERT INTO elder VALUES (1), (2);
INSERT INTO staged VALUES (1);
