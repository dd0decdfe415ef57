CREATE SCHEMA pgcdc;
CREATE FUNCTION pgcdc.check_write_block() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$ DECLARE reason text := (SELECT state FROM pgcdc.write_block); BEGIN  IF reason IS NOT NULL THEN   RAISE read_only_sql_transaction USING DETAIL = reason, MESSAGE = format(    'cannot execute %s on table %s: pgcdc-cutover has blocked writes to this database',    TG_OP, TG_RELID::regclass);  END IF;  RETURN NULL; END $$;
CREATE TABLE pgcdc.claims (
    schema_name text NOT NULL,
    table_name text NOT NULL,
    feed text NOT NULL
);
CREATE TABLE pgcdc.feeds (
    id text NOT NULL,
    system_id text,
    database text,
    slot text,
    "position" pg_lsn,
    heartbeat timestamp with time zone,
    revision bigint NOT NULL,
    state jsonb NOT NULL
);
CREATE TABLE pgcdc.holdings (
    feed text NOT NULL,
    id bigint NOT NULL,
    state jsonb NOT NULL
);
CREATE TABLE pgcdc.parked (
    feed text NOT NULL,
    holding bigint NOT NULL,
    commit_lsn bigint NOT NULL,
    lsn bigint NOT NULL,
    awaited_by text,
    body text NOT NULL
);
CREATE VIEW pgcdc.write_block AS
 SELECT 'Writes have moved to database "dst_8" of system 7728897769142274178 (slot shop, reverse slot back).'::text AS state;
CREATE TABLE public.orders (
    id integer NOT NULL
);
INSERT INTO pgcdc.claims VALUES ('public', 'orders', '7728897769142274178/dst_8/back');
INSERT INTO pgcdc.feeds VALUES ('7728897769142274178/dst_8/back', '7728897769142274178', 'dst_8', 'back', '0/642ED8', NULL, 1, '{"first": null, "source": {"system_id": "7728897769142274178"}, "version": 1, "timeline": 1}');
INSERT INTO pgcdc.holdings VALUES ('7728897769142274178/dst_8/back', 1, '{"id": 1, "oid": 16417, "left": false, "redo": null, "extra": {"into": {"table": "orders", "schema": "public"}}, "floor": null, "shape": {"ctl": "schema", "key": ["id"], "oid": 16417, "table": "orders", "width": 1, "schema": "public", "catalog": {"xmin": 769, "width": 1, "unique": [[1]], "columns": [{"base": "integer", "name": "id", "type": "integer", "stamp": 751, "number": 1, "not_null": true, "type_oid": 23}], "dropped": [], "seen_at": 6564080, "storage": [{"oid": 16417, "file": 16417, "table": "orders", "schema": "public"}], "dependents": [{"digest": 276593000167422}], "constraints": [], "publication": {"oid": 16458, "item": 1, "owner": 10, "stamp": 765, "options": "ttttf", "dead_items": 0}}, "columns": [{"name": "id", "type": "integer", "number": 1, "typmod": -1, "type_oid": 23}], "membership": 16459, "replica_identity": "default"}, "stale": null, "copied": 6564080, "merged": null, "snapshot": 6564080, "shaped_at": null, "snapshot_id": 0}');
INSERT INTO public.orders VALUES (1);
ALTER TABLE ONLY pgcdc.claims
    ADD CONSTRAINT claims_pkey PRIMARY KEY (schema_name, table_name);
ALTER TABLE ONLY pgcdc.feeds
    ADD CONSTRAINT feeds_pkey PRIMARY KEY (id);
ALTER TABLE ONLY pgcdc.holdings
    ADD CONSTRAINT holdings_pkey PRIMARY KEY (feed, id);
ALTER TABLE ONLY pgcdc.parked
    ADD CONSTRAINT parked_pkey PRIMARY KEY (feed, holding, commit_lsn, lsn);
ALTER TABLE ONLY public.orders
    ADD CONSTRAINT orders_pkey PRIMARY KEY (id);
CREATE INDEX parked_awaited_by ON pgcdc.parked USING hash (awaited_by);
CREATE TRIGGER pgcdc_write_block BEFORE INSERT OR DELETE OR UPDATE OR TRUNCATE ON public.orders FOR EACH STATEMENT WHEN ((current_setting('pgcdc.bypass_write_block'::text, true) IS DISTINCT FROM 'on'::text)) EXECUTE FUNCTION pgcdc.check_write_block();
ALTER TABLE public.orders ENABLE ALWAYS TRIGGER pgcdc_write_block;
