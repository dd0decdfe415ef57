-- NOT NULL is lifted, and a null arrives.
CREATE TABLE strict (id int PRIMARY KEY, v text NOT NULL);
INSERT INTO strict VALUES (1, 'a');
