-- One of each kind of object, with expressions that the server prints differently after a restore.
CREATE SCHEMA "Odd Schema";
CREATE EXTENSION citext;
CREATE EXTENSION btree_gist;
CREATE COLLATION bytewise (locale = 'C');
CREATE TYPE mood AS ENUM ('sad', 'it''s fine');
CREATE TYPE pair AS (mood mood, label text COLLATE "C");
CREATE TYPE span AS RANGE (subtype = float8);
CREATE DOMAIN code AS varchar(5) NOT NULL DEFAULT 'a' CHECK (VALUE IN ('a', 'b'));
CREATE TEXT SEARCH CONFIGURATION plain (COPY = simple);
CREATE SEQUENCE countdown AS int INCREMENT -2 MAXVALUE 100 CACHE 3 CYCLE;
CREATE FUNCTION add(int, int DEFAULT 1) RETURNS int IMMUTABLE RETURN $1 + $2;
CREATE AGGREGATE total(int) (sfunc = add, stype = int, initcond = '0');
CREATE OPERATOR ### (function = add, leftarg = int, rightarg = int);
CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
CREATE PROCEDURE idle(INOUT n int) LANGUAGE sql AS 'SELECT n';

CREATE TABLE "Odd Schema"."a.""b" ("select" int GENERATED ALWAYS AS IDENTITY (START 5) PRIMARY KEY, "system" citext);
CREATE TABLE item (
  id serial PRIMARY KEY,
  odd int REFERENCES "Odd Schema"."a.""b" ON DELETE SET NULL DEFERRABLE,
  kind varchar(9) NOT NULL DEFAULT 'x' CHECK (kind IN ('x', 'y')),
  name text COLLATE bytewise,
  code code,
  pair pair,
  span span,
  next int GENERATED ALWAYS AS (add(id)) STORED,
  is_x boolean GENERATED ALWAYS AS (kind IN ('x', 'z')) STORED,
  UNIQUE (name) INCLUDE (kind) DEFERRABLE INITIALLY DEFERRED,
  EXCLUDE USING gist (odd WITH =, span WITH &&) WHERE (kind IN ('x', 'z'))
) WITH (fillfactor = 80);
ALTER TABLE item ADD CONSTRAINT recent CHECK (id ### 1 BETWEEN 5 AND 99 AND odd > 0) NOT VALID;
CREATE INDEX item_text ON item USING gin (to_tsvector('plain', name)) WHERE kind IN ('x', 'z');
CREATE UNIQUE INDEX item_kind ON item (kind, id) WITH (fillfactor = 70);
ALTER TABLE item REPLICA IDENTITY USING INDEX item_kind;
CREATE STATISTICS item_statistics ON odd, kind FROM item;
CREATE TRIGGER keep BEFORE UPDATE ON item FOR EACH ROW WHEN (OLD.kind IN ('x', 'z')) EXECUTE FUNCTION keep();
ALTER TABLE item DISABLE TRIGGER keep;
CREATE POLICY visible ON item USING (kind IN ('x', 'z') AND EXISTS (SELECT FROM "Odd Schema"."a.""b" WHERE "select" = odd));
ALTER TABLE item ENABLE ROW LEVEL SECURITY;
COMMENT ON COLUMN item.kind IS 'x or y';
COMMENT ON CONSTRAINT recent ON item IS E'back\\slash';
COMMENT ON FUNCTION add IS 'adds';

CREATE TABLE log (day date, id int DEFAULT nextval('countdown') CHECK (id <> 0), item int REFERENCES item, PRIMARY KEY (day, id))
  PARTITION BY RANGE (day);
CREATE TABLE log_old PARTITION OF log FOR VALUES FROM (MINVALUE) TO ('2020-01-01') PARTITION BY HASH (id);
CREATE TABLE log_old_0 PARTITION OF log_old FOR VALUES WITH (MODULUS 1, REMAINDER 0);
CREATE TABLE log_rest PARTITION OF log DEFAULT;
CREATE INDEX ON log (item);
CREATE TRIGGER keep AFTER INSERT ON log FOR EACH ROW EXECUTE FUNCTION keep();
CREATE UNLOGGED TABLE base (n int CHECK (n > 0));
CREATE UNLOGGED TABLE derived (m int) INHERITS (base);
CREATE RULE ignore AS ON DELETE TO base WHERE OLD.n BETWEEN 1 AND 2 AND OLD.n > 0 DO INSTEAD NOTHING;

CREATE VIEW kinds WITH (security_barrier) AS SELECT id, name, total(odd) FROM item WHERE kind IN ('x', 'z') GROUP BY id;
CREATE FUNCTION count_kinds() RETURNS bigint BEGIN ATOMIC SELECT count(id) FROM kinds; END;
CREATE VIEW kind_count AS SELECT count_kinds(), 1 + 1, 'a' AS letter UNION SELECT 1, 2, 'b';
CREATE MATERIALIZED VIEW names AS SELECT name FROM item;
CREATE INDEX ON names (name);
CREATE FUNCTION elevated() RETURNS int SECURITY DEFINER RETURN 1;
REVOKE ALL ON FUNCTION elevated FROM PUBLIC;
