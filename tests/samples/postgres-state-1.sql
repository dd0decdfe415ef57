CREATE SCHEMA pgcdc;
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
CREATE TABLE public.t (
    id integer NOT NULL,
    v text
);
INSERT INTO pgcdc.claims VALUES ('public', 't', '7726429566149943930/src_1/shop');
INSERT INTO pgcdc.feeds VALUES ('7726429566149943930/src_1/shop', '7726429566149943930', 'src_1', 'shop', '0/616C60', '2027-01-03 04:54:48.523+00', 2, '{"first": 6384504, "version": 1, "timeline": 1}');
INSERT INTO pgcdc.holdings VALUES ('7726429566149943930/src_1/shop', 1, '{"id": 1, "oid": 16385, "left": false, "redo": null, "extra": {"into": {"table": "t", "schema": "public"}, "target": {"oid": 16415, "name": "public.t", "marks": 0, "created": true, "numbers": {"v": 2, "id": 1}}}, "floor": null, "shape": {"ctl": "schema", "key": ["id"], "oid": 16385, "table": "t", "width": 2, "schema": "public", "catalog": {"width": 2, "columns": [{"name": "id", "type": "integer", "stamp": 726, "number": 1, "not_null": true}, {"name": "v", "type": "text", "stamp": 726, "number": 2, "not_null": false}], "dropped": [], "seen_at": 6384560, "storage": [{"oid": 16385, "file": 16385, "table": "t", "toast": 16388, "schema": "public"}]}, "columns": [{"name": "id", "type": "integer", "number": 1, "typmod": -1, "type_oid": 23}, {"name": "v", "type": "text", "number": 2, "typmod": -1, "type_oid": 25}], "membership": 16392, "replica_identity": "default"}, "stale": null, "copied": 6384560, "merged": null, "snapshot": 6384560, "shaped_at": null, "snapshot_id": 1798952088369957}');
INSERT INTO public.t VALUES (1, 'a');
INSERT INTO public.t VALUES (2, 'b');
ALTER TABLE ONLY pgcdc.claims
    ADD CONSTRAINT claims_pkey PRIMARY KEY (schema_name, table_name);
ALTER TABLE ONLY pgcdc.feeds
    ADD CONSTRAINT feeds_pkey PRIMARY KEY (id);
ALTER TABLE ONLY pgcdc.holdings
    ADD CONSTRAINT holdings_pkey PRIMARY KEY (feed, id);
ALTER TABLE ONLY pgcdc.parked
    ADD CONSTRAINT parked_pkey PRIMARY KEY (feed, holding, commit_lsn, lsn);
ALTER TABLE ONLY public.t
    ADD CONSTRAINT t_pkey PRIMARY KEY (id);
CREATE INDEX parked_awaited_by ON pgcdc.parked USING hash (awaited_by);
