INSERT INTO flag VALUES (3, 'perhaps');
ALTER TABLE flag ALTER state DROP DEFAULT, ALTER state TYPE int USING length(state);
UPDATE flag SET state = 0 WHERE id = 2;
ALTER TABLE rekeyed ALTER id TYPE uuid USING md5(id::text)::uuid;
DELETE FROM rekeyed WHERE v = 'a';
