# shellcheck shell=bash
# Hand-written backfill requests for the slot "shop".

# emit_request CONNINFO CONTENT: emits the message with a proof that the role of CONNINFO owns.
emit_request() {
  run_sql "$1" "DO \$do\$
    DECLARE proof_oid oid := lo_create(0);
    BEGIN
      EXECUTE format('COMMENT ON LARGE OBJECT %s IS %L', proof_oid, 'pgcdc request for slot shop at '
        || pg_logical_emit_message(true, 'pgcdc.backfill', \$content\$$2\$content\$::text));
    END \$do\$"
}
