-- Writes random statements for the tables that exist. They depend only on random(), so setseed()
-- repeats them. Values come from small sets, so that keys collide; the server rejects many
-- statements, and that is intended.
CREATE SCHEMA gen;
CREATE TYPE public.mood AS ENUM ('calm', 'cross');
CREATE DOMAIN public.amount AS numeric;

CREATE FUNCTION gen.random_int(n int) RETURNS int LANGUAGE sql RETURN floor(random() * n);
CREATE FUNCTION gen.is_one_in(n int) RETURNS bool LANGUAGE sql RETURN gen.random_int(n) = 0;
CREATE FUNCTION gen.pick_random(VARIADIC choices text[]) RETURNS text LANGUAGE sql
  RETURN choices[1 + gen.random_int(cardinality(choices))];

CREATE FUNCTION gen.pick_key_type() RETURNS text LANGUAGE sql
  RETURN gen.pick_random('integer', 'integer', 'bigint', 'text', 'uuid', 'numeric', 'date');
CREATE FUNCTION gen.pick_type() RETURNS text LANGUAGE sql
  RETURN gen.pick_random(gen.pick_key_type(), gen.pick_key_type(), 'text', 'text', 'boolean', 'double precision', 'bytea', 'json',
                  'jsonb', 'timestamp with time zone', 'interval', 'integer[]', 'text[]', 'point', 'mood', 'amount');

-- Returns an SQL expression of `type`.
CREATE FUNCTION gen.build_value(type text) RETURNS text LANGUAGE sql RETURN format('(%s)::%s', CASE
  WHEN type = 'text' AND gen.is_one_in(5) THEN format('repeat(%L, 2100)', gen.random_int(9))
  ELSE replace(quote_literal(CASE type
    WHEN 'bigint' THEN (9007199254740985 + gen.random_int(20))::text
    WHEN 'text' THEN gen.pick_random('', 'NULL', E'\\N\t"é"\n', '😀', 'k' || gen.random_int(20), 'k' || gen.random_int(20))
    WHEN 'uuid' THEN md5(gen.random_int(20)::text)
    WHEN 'numeric' THEN gen.random_int(20) || gen.pick_random('', '.0', '.50')
    WHEN 'date' THEN gen.pick_random('infinity', '0001-01-01 BC', '2020-01-' || 1 + gen.random_int(20))
    WHEN 'boolean' THEN gen.pick_random('t', 'f')
    WHEN 'double precision' THEN gen.pick_random('NaN', '-0', '0', '1e300', random()::text)
    WHEN 'bytea' THEN gen.pick_random('', '\x005c', '\xff')
    WHEN 'json' THEN gen.pick_random('null', '{"a":1}', '{"a": 1}', '"s"')
    WHEN 'jsonb' THEN gen.pick_random('null', '[1.0]', '[1.00]', '{"a": {}}')
    WHEN 'timestamp with time zone' THEN gen.pick_random('-infinity', '2020-02-29 01:02:03.000004+05', '10000-01-01 0:0Z')
    WHEN 'interval' THEN gen.pick_random('1 day', '24 hours', '-1 mon')
    WHEN 'integer[]' THEN gen.pick_random('{}', '{1,NULL}', '{{1},{2}}', '[0:0]={1}')
    WHEN 'text[]' THEN gen.pick_random('{""}', '{"NULL",NULL}', '{"a,\"b"}')
    WHEN 'point' THEN gen.pick_random('(1,2)', '(0.1,-0)')
    WHEN 'mood' THEN gen.pick_random(VARIADIC ARRAY(SELECT enumlabel::text FROM pg_enum ORDER BY enumsortorder))
    ELSE gen.random_int(20)::text END), E'\n', '\n')
  END, type);

CREATE VIEW gen.tables AS
  SELECT oid::regclass AS id, relname, relkind = 'p' AS partitioned FROM pg_class
  WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'p') AND NOT relispartition;
CREATE VIEW gen.columns AS
  SELECT attrelid, attnum, quote_ident(attname) AS name, format_type(atttypid, NULL) AS type, attnotnull
  FROM pg_attribute WHERE attnum > 0 AND NOT attisdropped;

-- A partitioned table is twice as likely as another.
CREATE FUNCTION gen.pick_table() RETURNS regclass LANGUAGE sql
  RETURN gen.pick_random(VARIADIC ARRAY(SELECT id::text FROM gen.tables ORDER BY relname) ||
                         ARRAY(SELECT id::text FROM gen.tables WHERE partitioned ORDER BY relname))::regclass;
CREATE FUNCTION gen.pick_column(t regclass) RETURNS gen.columns LANGUAGE sql
  RETURN (SELECT c FROM gen.columns c WHERE attrelid = t ORDER BY attnum
          OFFSET gen.random_int((SELECT count(*)::int FROM gen.columns WHERE attrelid = t)) LIMIT 1);
-- Picks from only a few names, so that names are reused.
CREATE FUNCTION gen.pick_name(prefix text) RETURNS text LANGUAGE sql RETURN quote_ident(prefix || gen.random_int(7));

CREATE FUNCTION gen.build_nullable_value(c gen.columns) RETURNS text LANGUAGE sql
  RETURN CASE WHEN NOT c.attnotnull AND gen.is_one_in(5) THEN 'NULL' ELSE gen.build_value(c.type) END;
CREATE FUNCTION gen.build_row_filter(t regclass) RETURNS text LANGUAGE sql
  RETURN format('(tableoid, ctid) IN (SELECT tableoid, ctid FROM %s r ORDER BY r::text OFFSET %s LIMIT %s)',
                t, gen.random_int(4), gen.pick_random('1', '1', '3'));

CREATE FUNCTION gen.build_insert(t regclass) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
  rows text[];
BEGIN
  FOR i IN 0..gen.random_int(4) LOOP
    rows := rows || array_to_string(ARRAY(SELECT gen.build_nullable_value(c) FROM gen.columns c WHERE attrelid = t ORDER BY attnum), ', ');
  END LOOP;
  RETURN format('INSERT INTO %s VALUES (%s) ON CONFLICT DO NOTHING', t, array_to_string(rows, '), ('));
END $$;

CREATE FUNCTION gen.build_dml() RETURNS text LANGUAGE plpgsql AS $$
DECLARE
  t regclass := gen.pick_table();
  c gen.columns := gen.pick_column(t);
  percentile int := gen.random_int(100);
BEGIN
  RETURN CASE
    WHEN percentile < 35 THEN gen.build_insert(t)
    WHEN percentile < 85 THEN format('UPDATE %s SET %s = %s WHERE %s', t, c.name, gen.build_nullable_value(c), gen.build_row_filter(t))
    WHEN percentile < 98 THEN format('DELETE FROM %s WHERE %s', t, gen.build_row_filter(t))
    ELSE format('TRUNCATE %s', gen.pick_random(t::text, (SELECT coalesce(min(inhrelid), t)::regclass::text FROM pg_inherits WHERE inhparent = t)))
  END;
END $$;

CREATE FUNCTION gen.build_publish(t text) RETURNS text LANGUAGE sql
  RETURN (SELECT format('ALTER PUBLICATION random ADD TABLE %s;', t) FROM pg_publication WHERE NOT puballtables);

CREATE FUNCTION gen.build_create_table(t text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
  table_kind text := gen.pick_random('key', 'key', 'composite', 'full', 'keyless', 'keyless', 'index', 'unique', 'partitioned');
  leaf text := 'leaf' || gen.random_int(1000000);
  script text := format('CREATE TABLE %s (c0 %s NOT NULL, c1 %s NOT NULL, c2 text', t, gen.pick_key_type(), gen.pick_key_type());
BEGIN
  FOR i IN 3..2 + gen.random_int(4) LOOP
    script := format('%s, c%s %s', script, i, gen.pick_type());
  END LOOP;
  RETURN concat(script, format(CASE table_kind
    WHEN 'key' THEN ', PRIMARY KEY (c0));'
    WHEN 'composite' THEN ', PRIMARY KEY (c1, c0));'
    WHEN 'full' THEN ', PRIMARY KEY (c0)); ALTER TABLE %1$s REPLICA IDENTITY FULL;'
    WHEN 'keyless' THEN '); ALTER TABLE %1$s REPLICA IDENTITY FULL;'
    WHEN 'index' THEN ', PRIMARY KEY (c0), CONSTRAINT %2$s UNIQUE (c1)); ALTER TABLE %1$s REPLICA IDENTITY USING INDEX %2$s;'
    WHEN 'unique' THEN ', PRIMARY KEY (c0), UNIQUE (c1));'
    ELSE ', PRIMARY KEY (c0)) PARTITION BY HASH (c0);'
      'CREATE TABLE %2$s_0 PARTITION OF %1$s FOR VALUES WITH (MODULUS 2, REMAINDER 0);'
      'CREATE TABLE %2$s_1 PARTITION OF %1$s FOR VALUES WITH (MODULUS 2, REMAINDER 1);'
    END, t, leaf), format('ALTER TABLE %s ALTER c2 SET STORAGE EXTERNAL;', t), gen.build_publish(t));
END $$;

CREATE FUNCTION gen.build_ddl() RETURNS text LANGUAGE plpgsql AS $$
DECLARE
  t regclass := gen.pick_table();
  other regclass := gen.pick_table();
  c gen.columns := gen.pick_column(t);
  type text := gen.pick_type();
  alter_table text := format('ALTER TABLE %s ', t);
  drop_key text := (SELECT format('DROP CONSTRAINT %I, ', conname) FROM pg_constraint WHERE conrelid = t AND contype = 'p');
BEGIN
  RETURN gen.pick_random(
    alter_table || format('ADD %s %s', gen.pick_name('c'), type),
    alter_table || format('ADD %s %s DEFAULT %s', gen.pick_name('c'), type, gen.build_value(type)),
    alter_table || format('ADD %s %s NOT NULL DEFAULT %s', gen.pick_name('D'), type, gen.build_value(type)),
    alter_table || format('ADD %s text DEFAULT left(random()::text, 6)', gen.pick_name('c')),
    alter_table || format('DROP %s', c.name),
    alter_table || format('RENAME %s TO %s', c.name, gen.pick_name('c')),
    alter_table || format('RENAME %s TO %s', c.name, gen.pick_name('D')),
    alter_table || format('ALTER %s TYPE %s', c.name, gen.pick_random('bigint', 'numeric', 'text')),
    alter_table || format('ALTER %1$s TYPE text USING left(%1$s::text, 9) || ''+''', c.name),
    alter_table || concat(drop_key, format('ADD PRIMARY KEY (%s), REPLICA IDENTITY DEFAULT', c.name)),
    alter_table || concat(drop_key, 'REPLICA IDENTITY FULL'),
    alter_table || 'REPLICA IDENTITY ' || gen.pick_random('FULL', 'DEFAULT'),
    alter_table || format('RENAME TO %s', gen.pick_name('t')),
    -- Each name keeps its table on the target, and a manually partitioned one fits no other source table.
    format('ALTER TABLE %1$s RENAME TO spare; ALTER TABLE %2$s RENAME TO %1$s; ALTER TABLE spare RENAME TO %2$s', t,
      CASE WHEN to_regclass('gen.target_has_schema') IS NULL OR NOT EXISTS
        (SELECT FROM pg_partitioned_table WHERE partrelid IN (t, other)) THEN other ELSE t END),
    format('ALTER TYPE mood ADD VALUE %L', gen.pick_name('m')),
    format('ALTER PUBLICATION random DROP TABLE %s; %s; %s', t, gen.build_insert(t), gen.build_publish(t::text)),
    format('VACUUM FULL %s', t),
    format('ALTER TYPE mood RENAME VALUE %L TO %L', gen.pick_random('calm', 'cross', 'm0'), gen.pick_name('m')),
    alter_table || format('ALTER %s DROP NOT NULL', c.name),
    CASE WHEN t <> other THEN format('DROP TABLE %s', t) END,
    gen.build_create_table(gen.pick_name('t')));
END $$;

CREATE VIEW gen.range_tables AS
  SELECT id, relname, name AS key_column, relreplident = 'f' AS has_full_identity
  FROM gen.tables JOIN pg_partitioned_table ON partrelid = id JOIN pg_class c USING (relname)
  JOIN gen.columns ON attrelid = id AND attnum = partattrs[0] WHERE partstrat = 'r' AND c.oid = id;

-- Its partitions come from gen.build_maintenance().
CREATE FUNCTION gen.build_create_range_table(t text) RETURNS text LANGUAGE sql
  RETURN format('CREATE TABLE %s (c0 int NOT NULL, c1 %s, c2 text', t, gen.pick_type()) || format(gen.pick_random(
    ', PRIMARY KEY (c0)) PARTITION BY RANGE (c0);', ', PRIMARY KEY (c0)) PARTITION BY RANGE (c0);',
    ') PARTITION BY RANGE (c0); ALTER TABLE %s REPLICA IDENTITY FULL;'), t) || coalesce(gen.build_publish(t), '');

-- `action` is create, attach, truncate, rewrite, reattach, detach or drop. Only a target with
-- --on-drop=follow stays equal after the last two, so they need the view gen.target_follows_drops.
CREATE FUNCTION gen.build_maintenance(action text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
  t gen.range_tables := (SELECT r FROM gen.range_tables r ORDER BY relname LIMIT 1);
  leaf text := gen.pick_random(VARIADIC ARRAY(SELECT inhrelid::regclass::text FROM pg_inherits WHERE inhparent = t.id ORDER BY 1));
  new_leaf text := 'leaf' || gen.random_int(1000000);
  lower_bound int := 4 * gen.random_int(5);
  upper_bound int := lower_bound + gen.pick_random('4', '4', '8')::int;
  bound text := format('FOR VALUES FROM (%s) TO (%s)', lower_bound, upper_bound);
  set_identity text := CASE WHEN t.has_full_identity THEN format('ALTER TABLE %s REPLICA IDENTITY FULL;', new_leaf) END;
  detach text := format('ALTER TABLE %s DETACH PARTITION %s;', t.id, leaf);
BEGIN
  IF t.id IS NULL THEN
    RETURN gen.build_create_range_table(gen.pick_name('t'));
  ELSIF leaf IS NULL OR action IN ('detach', 'drop') AND to_regclass('gen.target_follows_drops') IS NULL THEN
    action := 'attach';
  END IF;
  RETURN CASE action
    WHEN 'create' THEN concat(format('CREATE TABLE %s PARTITION OF %s %s;', new_leaf, t.id,
      gen.pick_random(bound, bound, bound, 'DEFAULT')), set_identity)
    WHEN 'attach' THEN concat(format('CREATE TABLE %s (LIKE %s INCLUDING ALL);', new_leaf, t.id), set_identity,
      (SELECT string_agg(replace(gen.build_insert(t.id), 'INTO ' || t.id, 'INTO ' || new_leaf) || ';', '') FROM generate_series(1, 4)),
      format('DELETE FROM %s WHERE %s NOT BETWEEN %s AND %s;', new_leaf, t.key_column, lower_bound, upper_bound - 1),
      format('ALTER TABLE %s ATTACH PARTITION %s %s', t.id, new_leaf, bound))
    WHEN 'truncate' THEN 'TRUNCATE ' || leaf
    WHEN 'rewrite' THEN 'VACUUM FULL ' || leaf
    WHEN 'reattach' THEN detach || format('DELETE FROM %s WHERE %s; ALTER TABLE %s ATTACH PARTITION %1$s %4$s', leaf,
      gen.build_row_filter(leaf::regclass), t.id, (SELECT pg_get_expr(relpartbound, oid) FROM pg_class WHERE oid = leaf::regclass))
    WHEN 'detach' THEN concat(detach, gen.build_publish(leaf))
    ELSE 'DROP TABLE ' || leaf END;
END $$;

-- Returns DDL and partition maintenance with a probability of 1 / `odds` each, and otherwise DML.
-- 0 means only DML.
CREATE FUNCTION gen.build_statement(odds int) RETURNS text LANGUAGE sql RETURN CASE
  WHEN odds > 0 AND gen.is_one_in(odds) THEN gen.build_ddl()
  WHEN odds > 0 AND gen.is_one_in(odds) THEN gen.build_maintenance(gen.pick_random(
    'create', 'create', 'attach', 'attach', 'truncate', 'rewrite', 'reattach', 'detach', 'drop'))
  ELSE gen.build_dml() END;
