-- Every type that Debezium converts, and the kinds of key and identity.
CREATE EXTENSION hstore;
CREATE EXTENSION ltree;
CREATE EXTENSION citext;
CREATE TYPE mood AS ENUM ('sad', 'ok', 'so, so');
CREATE TYPE pair AS (a int, b text);
CREATE DOMAIN price AS numeric(8, 3);
CREATE DOMAIN stamp AS timestamp(2);

CREATE TABLE plain (id int PRIMARY KEY, b bool, i2 int2, i4 int4, i8 int8, o oid, f4 float4, f8 float8,
  t text, vc varchar(20), c char(5), one "char", n name, raw bytea);
CREATE TABLE times (id int PRIMARY KEY, ts timestamp, ts0 timestamp(0), ts3 timestamp(3), ts4 timestamp(4),
  tz timestamptz, tz0 timestamptz(0), tz3 timestamptz(3), d date, t time, t0 time(0), t3 time(3), ttz timetz,
  ttz2 timetz(2), i interval, dom stamp);
CREATE TABLE decimals (id int PRIMARY KEY, fixed numeric(10, 2), whole numeric(30), wide numeric(60, 20),
  free numeric, cash money, dom price);
CREATE TABLE texts (id int PRIMARY KEY, j json, jb jsonb, x xml, u uuid, e mood, ip inet, net cidr, mac macaddr,
  mac8 macaddr8, path ltree, ci citext, words tsvector, h hstore, p point, r4 int4range, r8 int8range,
  rn numrange, rts tsrange, rtz tstzrange, rd daterange);
CREATE TABLE bits (id int PRIMARY KEY, b1 bit(1), v1 varbit(1), b2 bit(2), b20 bit(20), v varbit, v70 varbit(70));
CREATE TABLE arrays (id int PRIMARY KEY, b bool[], i2 int2[], i4 int4[], i8 int8[], f4 float4[], f8 float8[],
  t text[], vc varchar(9)[], c char(2)[], n numeric(6, 2)[], free numeric[], d date[], ts timestamp[],
  ts3 timestamp(3)[], tz timestamptz[], tm time[], ttz timetz[], u uuid[], j json[], jb jsonb[], raw bytea[],
  ip inet[], r int4range[], e mood[], o oid[]);
CREATE TABLE unknown (id int PRIMARY KEY, p pair, b box, m int4multirange, cash money[], i interval[],
  grid int[]);
CREATE TABLE strict (id int PRIMARY KEY, b bool NOT NULL, i int8 NOT NULL, f float8 NOT NULL, t text NOT NULL,
  n numeric(6, 2) NOT NULL, free numeric NOT NULL, ts timestamp NOT NULL, tz timestamptz NOT NULL,
  d date NOT NULL, tm time NOT NULL, ttz timetz NOT NULL, iv interval NOT NULL, u uuid NOT NULL,
  j jsonb NOT NULL, raw bytea NOT NULL, a int[] NOT NULL, e mood NOT NULL, cash money NOT NULL,
  b1 bit(1) NOT NULL, b9 bit(9) NOT NULL, h hstore NOT NULL, p point NOT NULL, loose text);
CREATE TABLE toasted (id int PRIMARY KEY, n int, t text, j jsonb, raw bytea, ta text[], ja jsonb[], ra bytea[],
  i4 int4[], i8 int8[], d date[], u uuid[], h hstore);
ALTER TABLE toasted ALTER t SET STORAGE EXTERNAL, ALTER j SET STORAGE EXTERNAL, ALTER raw SET STORAGE EXTERNAL,
  ALTER ta SET STORAGE EXTERNAL, ALTER ja SET STORAGE EXTERNAL, ALTER ra SET STORAGE EXTERNAL,
  ALTER i4 SET STORAGE EXTERNAL, ALTER i8 SET STORAGE EXTERNAL, ALTER d SET STORAGE EXTERNAL,
  ALTER u SET STORAGE EXTERNAL, ALTER h SET STORAGE EXTERNAL;
CREATE TABLE keys (note text, b text, a int8, n numeric(8, 2), u uuid, ts timestamp, tz timestamptz, f float8,
  raw bytea, PRIMARY KEY (a, b, u, n, tz, ts, raw, f));
CREATE TABLE whole (id int PRIMARY KEY, v text);
ALTER TABLE whole REPLICA IDENTITY FULL;
CREATE TABLE keyless (a int, v text);
ALTER TABLE keyless REPLICA IDENTITY FULL;
CREATE TABLE indexed (a int NOT NULL UNIQUE, v text);
ALTER TABLE indexed REPLICA IDENTITY USING INDEX indexed_a_key;
CREATE TABLE "Odd name é$😀" (id int PRIMARY KEY, "a b" text);
CREATE TABLE finish (id int PRIMARY KEY);
