UPDATE every SET id = id + 10;
INSERT INTO every TABLE every_keyless;
UPDATE every SET bool = false WHERE id = 11;
INSERT INTO every_keyless TABLE every_keyless;
UPDATE every_keyless SET id = 3 WHERE ctid = (SELECT min(ctid) FROM every_keyless WHERE id = 1);
DELETE FROM every_keyless WHERE id < 3;
