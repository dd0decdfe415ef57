-- Two columns of one type trade names, and a third is replaced by its copy.
CREATE TABLE mirror (id int PRIMARY KEY, a text, b text, price int);
INSERT INTO mirror VALUES (1, 'was a', 'was b', 100), (2, 'was a', 'was b', 200);
