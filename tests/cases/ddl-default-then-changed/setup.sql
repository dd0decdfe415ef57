-- Old rows keep the default that the column was added with, whatever happens to the default or the table's file later.
CREATE TABLE reset (id int PRIMARY KEY);
CREATE TABLE vacuumed (id int PRIMARY KEY);
CREATE TABLE late (id int PRIMARY KEY);
INSERT INTO reset VALUES (1);
INSERT INTO vacuumed VALUES (1);
INSERT INTO late VALUES (1);
