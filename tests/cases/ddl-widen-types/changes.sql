ALTER TABLE roomy ALTER code TYPE varchar(10), ALTER note TYPE text;
INSERT INTO roomy VALUES (2, 'abcdefghij', repeat('x', 50));
ALTER TABLE roomy ALTER price TYPE numeric(12, 2), ALTER at TYPE timestamp(6);
UPDATE roomy SET price = 123456.75, at = '2020-01-01 00:00:00.123456' WHERE id = 2;
ALTER TABLE roomy ALTER id TYPE bigint;
INSERT INTO roomy (id) VALUES (9007199254740993);
