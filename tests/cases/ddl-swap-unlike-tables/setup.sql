-- Tables with different constraints and partitions trade names, and neither's rows fit the other.
CREATE TABLE one (id int PRIMARY KEY, code int UNIQUE);
CREATE TABLE two (id text PRIMARY KEY, code int) PARTITION BY HASH (id);
CREATE TABLE two_0 PARTITION OF two FOR VALUES WITH (MODULUS 1, REMAINDER 0);
INSERT INTO one VALUES (1, 1);
INSERT INTO two VALUES ('a', 7), ('b', 7);
