CREATE SCHEMA pgcdc;
CREATE TABLE pgcdc.schema_objects (
    source text NOT NULL,
    key text NOT NULL,
    class_oid oid,
    object_oid oid,
    definition text,
    table_oid oid
);
ALTER TABLE ONLY pgcdc.schema_objects REPLICA IDENTITY FULL;
CREATE TABLE pgcdc.schema_pending (
    source text NOT NULL,
    key text NOT NULL,
    definition text NOT NULL,
    lsn pg_lsn NOT NULL
);
ALTER TABLE ONLY pgcdc.schema_pending REPLICA IDENTITY FULL;
CREATE VIEW public.codes AS
 SELECT 1 AS one;
CREATE TABLE public.orders (
    id integer NOT NULL,
    code text,
    CONSTRAINT short CHECK ((length(code) < 9))
);
INSERT INTO pgcdc.schema_objects VALUES ('7728896815762026771/src_7', 'not-null	public.orders	id', 0, 0, '', 16392);
INSERT INTO pgcdc.schema_objects VALUES ('7728896815762026771/src_7', 'view		public.codes', 1259, 16408, 'AS
 SELECT 1 AS one', 16392);
INSERT INTO pgcdc.schema_objects VALUES ('7728896815762026771/src_7', 'key	public.orders	orders_pkey', 2606, 16414, 'PRIMARY KEY (id)', 16392);
INSERT INTO pgcdc.schema_objects VALUES ('7728896815762026771/src_7', 'index	public.orders	by_code', 1259, 16413, 'USING btree (code)', 16392);
INSERT INTO pgcdc.schema_objects VALUES ('7728896815762026771/src_7', 'check	public.orders	short', 2606, 16415, 'CHECK ((length(code) < 9))', 16392);
ALTER TABLE ONLY public.orders
    ADD CONSTRAINT orders_pkey PRIMARY KEY (id);
CREATE INDEX schema_objects_key_idx ON pgcdc.schema_objects USING hash (key);
CREATE INDEX by_code ON public.orders USING btree (code);
