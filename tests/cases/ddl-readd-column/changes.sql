UPDATE again SET v = 'edited' WHERE id = 1;
ALTER TABLE again DROP v;
ALTER TABLE again ADD v text;
INSERT INTO again VALUES (3, 'new');
ALTER TABLE again_quiet DROP v, ADD v text DEFAULT 'filled';
