-- A partitioned table loses its key after changes that were sent under it.
CREATE TABLE spread (id int PRIMARY KEY, v text) PARTITION BY HASH (id);
CREATE TABLE spread_0 PARTITION OF spread FOR VALUES WITH (MODULUS 1, REMAINDER 0);
INSERT INTO spread VALUES (1, 'a'), (2, 'b');
