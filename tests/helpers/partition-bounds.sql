-- A table for each kind of bound. Its partitions are NAME_1 to NAME_4, and the last may be the default.
CREATE TYPE mood AS ENUM ('sad', 'so-so', 'glad');

CREATE PROCEDURE create_partitioned(name text, columns text, key text, bounds text[], rows text) LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE format('CREATE TABLE %s (%s) PARTITION BY %s', name, columns, key);
  FOR i IN 1 .. cardinality(bounds) LOOP
    EXECUTE format('CREATE TABLE %s_%s PARTITION OF %1$s %3$s', name, i,
      CASE bounds[i] WHEN 'DEFAULT' THEN 'DEFAULT' ELSE 'FOR VALUES ' || bounds[i] END);
  END LOOP;
  EXECUTE format('INSERT INTO %s %s', name, rows);
END $$;

CALL create_partitioned('integers', 'k int8 PRIMARY KEY', 'RANGE (k)',
  ARRAY['FROM (MINVALUE) TO (-5)', 'FROM (-5) TO (3)', 'FROM (7) TO (9007199254740993)', 'DEFAULT'],
  'SELECT generate_series(-9, 9) UNION VALUES (9007199254740992), (9007199254740993)');
CALL create_partitioned('times', 'k timestamptz PRIMARY KEY', 'RANGE (k)',
  ARRAY[$$FROM (MINVALUE) TO ('1999-12-31 23:00+02')$$, $$FROM ('1999-12-31 23:00+02') TO ('2027-01-01 00:00:00.5+00')$$,
    $$FROM ('2027-01-02 00:00+00') TO ('infinity')$$, 'DEFAULT'],
  $$VALUES ('-infinity'), ('0044-03-15 BC'), ('1999-12-31 20:59:59.9+00'), ('1999-12-31 21:00+00'), ('2027-01-01 00:00+00'),
    ('2027-01-01 00:00:00.5+00'), ('2027-01-02 00:00+00'), ('12000-01-01'), ('infinity')$$);
CALL create_partitioned('pairs', 'd date, k numeric, PRIMARY KEY (d, k)', 'RANGE (d, k)',
  ARRAY[$$FROM (MINVALUE, MINVALUE) TO ('2027-01-02', -0.25)$$, $$FROM ('2027-01-02', -0.25) TO ('2027-01-02', 10.0)$$,
    $$FROM ('2027-01-02', 10.0) TO ('2027-01-03', MAXVALUE)$$, $$FROM ('2027-01-03', MAXVALUE) TO (MAXVALUE, MAXVALUE)$$],
  $$SELECT '2027-01-01'::date + g, k FROM generate_series(0, 3) g,
    unnest('{-10,-0.251,-0.25,-0.2,0,0.03,9.99,10,100,NaN}'::numeric[]) k$$);
CALL create_partitioned('words', 'k text COLLATE "C" PRIMARY KEY', 'RANGE (k)',
  ARRAY[$$FROM ('A') TO ('a')$$, $$FROM ('a') TO ('m''); --')$$, $$FROM ('m''); --') TO ('é')$$, 'DEFAULT'],
  $$VALUES ('0'), ('Z'), ('a'), ('m'), ('m''); --'), ('z"\'), ('é'), ('ü')$$);
CALL create_partitioned('lists', '"k, ""x""" char(9) PRIMARY KEY', 'LIST ("k, ""x""")',
  ARRAY[$$IN ('a, b', 'NULL')$$, $$IN (') DEFAULT', '/{k}')$$, $$IN ('\', NULL)$$, 'DEFAULT'],
  $$VALUES ('a, b'), ('NULL'), ('a'), (') DEFAULT'), ('/{k}'), ('\'), ('b')$$);
CALL create_partitioned('moods', 'k mood PRIMARY KEY', 'LIST (k)',
  ARRAY[$$IN ('sad')$$, $$IN ('glad')$$, 'DEFAULT'], $$SELECT unnest(enum_range(NULL::mood))$$);
CALL create_partitioned('flags', 'k bool PRIMARY KEY', 'LIST (k)', ARRAY['IN (true)', 'IN (false)'], 'VALUES (true), (false)');
CALL create_partitioned('hashes', 'i int8, s text, u uuid, d date, PRIMARY KEY (i, s, u, d)', 'HASH (i, s, u, d)',
  ARRAY['WITH (modulus 2, remainder 0)', 'WITH (modulus 6, remainder 1)', 'WITH (modulus 6, remainder 3)', 'WITH (modulus 6, remainder 5)'],
  $$SELECT (g - 20) * 1234567891::int8, left(md5(g::text) || 'é', g), md5(g::text)::uuid, '1999-12-20'::date + g
    FROM generate_series(0, 40) g$$);

CREATE TABLE nested (a int2, b int, PRIMARY KEY (a, b)) PARTITION BY LIST (a);
CREATE TABLE nested_one PARTITION OF nested FOR VALUES IN (1) PARTITION BY HASH (b);
CREATE TABLE nested_1 PARTITION OF nested_one FOR VALUES WITH (modulus 2, remainder 0);
CREATE TABLE nested_2 PARTITION OF nested_one FOR VALUES WITH (modulus 2, remainder 1);
CREATE TABLE nested_other PARTITION OF nested DEFAULT PARTITION BY RANGE (b);
CREATE TABLE nested_3 PARTITION OF nested_other FOR VALUES FROM (0) TO (3);
CREATE TABLE nested_4 PARTITION OF nested_other DEFAULT;
INSERT INTO nested SELECT a, b FROM generate_series(0, 2) a, generate_series(-3, 6) b;
