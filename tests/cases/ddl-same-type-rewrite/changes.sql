ALTER TABLE same ALTER v TYPE text USING upper(v);
ALTER TABLE wider ALTER n TYPE bigint USING n * 1000;
INSERT INTO wider VALUES (2, 7);
ALTER TABLE round_trip ALTER n TYPE int;
ALTER TABLE round_trip ALTER n TYPE numeric(6, 2);
INSERT INTO round_trip VALUES (2, 2.25);
