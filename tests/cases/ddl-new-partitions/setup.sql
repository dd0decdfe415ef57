-- Partitions are created, and attached with rows that the root never saw.
CREATE TABLE sale (id int, year int, v text, PRIMARY KEY (id, year)) PARTITION BY RANGE (year);
CREATE TABLE sale_2020 PARTITION OF sale FOR VALUES FROM (2020) TO (2021);
INSERT INTO sale VALUES (1, 2020, 'a');
CREATE PUBLICATION cases FOR TABLE sale;
