INSERT INTO plain VALUES
  (1, true, -32768, 2147483647, 9223372036854775807, 4294967295, 1.5, 1e100, E'a"\\\n\t\x01\x1f\x7f/é😀', 'v', 'c', 'x', 'nm', '\x00ff10'),
  (2, false, 0, 0, -9007199254740993, 0, 'NaN', 'Infinity', '', '', '', 'y', '', ''),
  (3, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO plain (id, f4, f8) VALUES (4, '-Infinity', 'NaN'), (5, 3, 12345678), (6, 0.001, 0.0001),
  (7, 1234567, 9999999.5), (8, '-0', 0), (9, 3.4e38, -1.25e-300), (10, 0.1, 100);
INSERT INTO times SELECT n, v, v, v, v, v, v, v, v, v, v, v, (v::time || '+02')::timetz,
  (v::time || '-05:30')::timetz, i, v
FROM (VALUES (1, timestamp '2016-11-04 13:51:30.123456', interval '1 year 2 months 3 days 04:05:06.78'),
             (2, '1970-01-01 00:00:00', '0'), (3, '1969-12-31 23:00:00.5', '-1 day +02:00:00.000001'),
             (4, '0001-01-01 01:02:00', '-3 years -1 month -00:00:01.5'), (5, '1500-03-01 12:00:00.12', '1000:00:00'),
             (6, '21016-11-04 13:51:30.1', '100 years 0.000001 seconds'), (7, '0044-03-15 10:00:00 BC', '1 month'))
  AS given (n, v, i);
INSERT INTO times (id, ts, ts3, tz, d, t) VALUES (8, 'infinity', 'infinity', 'infinity', 'infinity', '24:00'),
  (9, '-infinity', '-infinity', '-infinity', '-infinity', NULL);
INSERT INTO decimals VALUES (1, 1.10, 128, 1e39 + 1e-20, 22.2222, 1234.11, 1.5), (2, 0, 0, 0, 0, 0, 0),
  (3, -1.28, -129, -1e-20, -100.500, -1234567.89, -0.001), (4, 99999999.99, 1e29, 1, 1e30, 0.01, 32.768),
  (5, -327.68, -32769, -1, 0.000000012, NULL, NULL), (6, NULL, NULL, NULL, 0.000, NULL, NULL);
INSERT INTO texts VALUES (1, '{"b": 1,  "a": [null]}', '{"b": 1.50, "a": "é"}', '<a>b</a>',
  'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 'ok', '192.168.0.1/24', '10.0.0.0/8', '08:00:2b:01:02:03',
  '08:00:2b:01:02:03:04:05', 'a.b.c', 'MiXed', 'fat:2 cat:3', 'a=>1, "b \" c"=>NULL, zz=>"x\\y"', '(1.5,-2)',
  '[1,5)', '(,5]', '[1.5,2.5]', '[2020-01-01,2020-02-01)', '[2020-01-01 00:00+00,)', 'empty');
INSERT INTO texts (id, j, jb, h, p) VALUES (2, 'null', '"s"', '', '(0,1e20)');
INSERT INTO bits VALUES (1, '1', '0', '11', '10000000000000000011', '101', repeat('10', 35)::varbit),
  (2, '0', '1', '00', '00000000000100000000', '', '0'), (3, NULL, NULL, '01', '00000000000010000000', '1', '11111111');
INSERT INTO arrays VALUES (1, '{t,f,NULL}', '{1}', '{1,NULL,-3}', '{9007199254740993}', '{1.5}', '{2,1e30}',
  '{a,"b,\"c",NULL,"NULL"}', '{v}', '{c}', '{1.10,NULL}', '{22.2222}', '{2016-11-04}', '{2016-11-04 13:51:30.123456}',
  '{2016-11-04 13:51:30.123}', '{2016-11-04 13:51:30.12+00}', '{13:51:30.123456}', '{13:51:30.5+02}',
  '{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}', ARRAY['{"a":1}'::json], ARRAY['{"a":1}'::jsonb], ARRAY['\x0102'::bytea],
  '{10.0.0.1}', '{"[1,3)"}', '{sad,"so, so"}', '{7}');
INSERT INTO arrays (id, i4, t, e) VALUES (2, '{}', '{}', '{}'), (3, '[0:1]={5,6}', NULL, NULL);
INSERT INTO unknown VALUES (1, (1, 'a'), '(1,1),(0,0)', '{[1,3)}', '{1.50}', '{1 day}', NULL);
INSERT INTO strict VALUES (1, true, 1, 1, 't', 1, 1, '2020-01-01', '2020-01-01 00:00+00', '2020-01-01', '01:00',
  '01:00+00', '01:00', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '1', 'r', '{1}', 'ok', 1, '1', '100000001', 'a=>b',
  '(1,1)', 'l');
DELETE FROM strict;
INSERT INTO toasted SELECT 1, 0, big, to_jsonb(big), big::bytea, ARRAY[big], ARRAY[to_jsonb(big)], ARRAY[big::bytea],
  array_fill(1, '{800}'), array_fill(1, '{800}'), array_fill(date '2020-01-01', '{800}'),
  array_fill(md5('')::uuid, '{200}'), hstore('k', big) FROM repeat('x', 3000) big;
UPDATE toasted SET n = 1;
INSERT INTO keys VALUES ('n', E'k"\\\n\x01\x1f\x7fé😀', 9007199254740993, 12.50, md5('')::uuid, '2020-01-01 10:00:00.5',
  '2020-01-01 10:00+00', 1e10, '\x01');
UPDATE keys SET note = 'changed';
UPDATE keys SET a = 2;
DELETE FROM keys;
BEGIN;
INSERT INTO whole VALUES (1, 'a'), (2, 'b');
INSERT INTO keyless VALUES (1, 'a');
UPDATE whole SET v = 'c' WHERE id = 1;
COMMIT;
UPDATE whole SET id = 3 WHERE id = 2;
DELETE FROM whole WHERE id = 1;
UPDATE keyless SET v = 'b';
DELETE FROM keyless;
INSERT INTO indexed VALUES (1, 'a');
DELETE FROM indexed;
INSERT INTO "Odd name é$😀" VALUES (1, 'x');
TRUNCATE whole;
SELECT FROM pg_logical_emit_message(true, 'audit', 'hello');
INSERT INTO finish VALUES (1);
