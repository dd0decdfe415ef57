UPDATE spread SET v = 'edited' WHERE id = 1;
DELETE FROM spread WHERE id = 2;
ALTER TABLE spread DROP CONSTRAINT spread_pkey, REPLICA IDENTITY FULL;
