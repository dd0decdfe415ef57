-- Rolled-back subtransactions and speculative inserts leave WAL that is no change.
CREATE TABLE draft (id int PRIMARY KEY, v text);
INSERT INTO draft VALUES (1, 'a');
