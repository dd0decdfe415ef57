-- Every built-in type that a column can have, as a value, in an array and as NULL, in a keyless table too.
CREATE TABLE every (id int PRIMARY KEY);
DO $$
DECLARE sample record;
BEGIN
  INSERT INTO every VALUES (1);
  FOR sample IN SELECT * FROM (VALUES
    ('bool', 't'), ('"char"', 'x'), ('name', 'a name'), ('int2', '-32768'), ('int4', '-2147483648'),
    ('int8', '-9223372036854775808'), ('oid', '4294967295'), ('tid', '(7,3)'), ('xid', '4000000000'),
    ('xid8', '18446744073709551615'), ('cid', '9'), ('float4', '1e-7'), ('float8', '1e21'), ('numeric', '-0.0010'),
    ('money', '-1234.56'), ('text', '{"a"}'), ('varchar(5)', 'ab  '), ('char(5)', 'ab'), ('bytea', '\x00ff'),
    ('date', '0044-03-15 BC'), ('time', '24:00:00'), ('timetz', '01:02:03.5+05:45'),
    ('timestamp', '12345-01-01 00:00:00.000001'), ('timestamptz', '1800-01-01 00:00+00'),
    ('interval', '-1 year 2 days -00:00:00.5'), ('point', '(1.5,-0)'), ('line', '{1,2,3}'), ('lseg', '[(0,0),(1,1)]'),
    ('box', '(1,1),(0,0)'), ('path', '[(0,0),(1,1)]'), ('polygon', '((0,0),(1,1),(1,0))'), ('circle', '<(0,0),2>'),
    ('inet', '192.0.2.1'), ('cidr', '2001:db8::/32'), ('macaddr', '08:00:2b:01:02:03'),
    ('macaddr8', '08:00:2b:01:02:03:04:05'), ('bit(3)', '101'), ('varbit', ''), ('tsvector', 'a:1A ''b c'''),
    ('tsquery', 'a & !b <-> c:*'), ('uuid', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'), ('json', ' 1 '),
    ('jsonb', '{"a": [1.50]}'), ('jsonpath', '$.a[*] ? (@ > 1)'), ('int4range', 'empty'), ('int8range', '(,5)'),
    ('numrange', '[1.0,2.00]'), ('tsrange', '[2020-01-01,infinity)'), ('tstzrange', '[2020-01-01 00:00+02,)'),
    ('daterange', '[2020-01-01,2020-02-01)'), ('int8multirange', '{[1,2),[4,9)}'), ('tstzmultirange', '{}'),
    ('pg_lsn', 'FFFFFFFF/1'), ('pg_snapshot', '10:20:12,14'), ('txid_snapshot', '10:20:'), ('regclass', 'pg_class'),
    ('regtype', 'int4'), ('regproc', 'now'), ('regprocedure', 'abs(int4)'), ('regconfig', 'english'),
    ('regnamespace', 'public'), ('int2vector', '1 2'), ('oidvector', '3 4'), ('refcursor', 'portal')
  ) AS samples (type, value) LOOP
    EXECUTE format('ALTER TABLE every ADD %I %s, ADD %I %2$s[]', sample.type, sample.type, sample.type || '[]');
    EXECUTE format('UPDATE every SET %I = %L, %I = %L', sample.type, sample.value, sample.type || '[]',
                   format('{"%s"}', regexp_replace(sample.value, '(["\\])', '\\\1', 'g')));
  END LOOP;
END $$;
INSERT INTO every (id) VALUES (2);
CREATE TABLE every_keyless AS TABLE every;
ALTER TABLE every_keyless REPLICA IDENTITY FULL;
