-- Gives each column of samples.t an array of its values, and a row of nulls. Then creates the table t
-- with the same columns.
DO $$
DECLARE
  c name;
  type text;
BEGIN
  FOR c, type IN SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
    JOIN pg_type y ON y.oid = atttypid
    WHERE attrelid = 'samples.t'::regclass AND attnum > 0 AND typarray <> 0
      AND typcategory <> 'A'
  LOOP
    EXECUTE format('ALTER TABLE samples.t ADD %I %s[]', c || '_list', type);
    EXECUTE format('UPDATE samples.t SET %I = ARRAY[%I, NULL]', c || '_list', c);
  END LOOP;
END $$;
INSERT INTO samples.t DEFAULT VALUES;
CREATE SEQUENCE samples.ids;
CREATE TABLE t (LIKE samples.t, id bigint DEFAULT nextval('samples.ids'));
ALTER TABLE t REPLICA IDENTITY FULL;
