CREATE EXTENSION hstore;
CREATE EXTENSION citext;
CREATE EXTENSION ltree;
CREATE EXTENSION cube;
CREATE SCHEMA samples;
CREATE TYPE samples."Mood" AS ENUM ('', 'NULL', 'a "b", {c}');
CREATE DOMAIN price AS numeric(6, 2) CHECK (VALUE > 0);
CREATE DOMAIN big AS int8;
CREATE DOMAIN bigger AS big;
CREATE DOMAIN instant AS timestamptz;
CREATE DOMAIN numbers AS int4[];
CREATE DOMAIN feeling AS samples."Mood";
CREATE DOMAIN document AS jsonb;
CREATE DOMAIN frame AS box;
CREATE TYPE pair AS (n float8, t text, at timestamptz, list int4[], j json);
CREATE TYPE nest AS (p pair, m samples."Mood");
CREATE TYPE span AS RANGE (subtype = text, multirange_type_name = spans);

CREATE TABLE samples.t (mood samples."Mood", price price, bigger bigger, instant instant,
  numbers numbers, feeling feeling, document document, frame frame, pair pair, nest nest, span span,
  spans spans, hstore hstore, citext citext, ltree ltree, cube cube);
INSERT INTO samples.t VALUES
  ('', 1.1, 9007199254740993, '2027-01-02 03:04+05', '{{1},{2}}', 'NULL', 'null', '(1,1),(0,0)',
    '(,,,,)', '("(,,,,)",)', 'empty', '{}', '', 'Abc', '', '(0.1, 2)'),
  ('a "b", {c}', 9999.99, 1, 'infinity', '[0:0]={NULL}', '', '{"a": 1.0}', '(2,2),(1,1)',
    ROW(0.1 + 0.2::float8, E'"(,)\\\n', '2027-01-02 03:04Z', '{1}', '{ }'),
    ROW(ROW('NaN', '', NULL, '{}', 'null'), 'NULL'), '["a\"","b,")', '{[a,b),[c,)}',
    '"a\"b"=>NULL, c=>"NULL"', 'aBC', 'a.b', '(1, 2),(3, 4)');
ALTER TABLE samples.t ADD lists numbers[] DEFAULT '{"{1,2}",NULL}';
