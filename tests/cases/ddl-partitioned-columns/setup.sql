-- The columns of a partitioned table change, and a leaf is edited while it is detached.
CREATE TABLE log (id int, kind int, old text, PRIMARY KEY (id, kind)) PARTITION BY LIST (kind);
CREATE TABLE log_1 PARTITION OF log FOR VALUES IN (1);
CREATE TABLE log_2 PARTITION OF log FOR VALUES IN (2);
INSERT INTO log VALUES (1, 1, 'a'), (2, 2, 'b'), (3, 2, 'c');
