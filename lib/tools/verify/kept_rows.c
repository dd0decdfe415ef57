/* Reads the former partitions from the table state that pgcdc-apply has stored. */
#include "tools/verify/kept_rows.h"

#include "pg/predicate_sql.h"
#include "pg/selection.h"
#include "pg/server.h"
#include "state/ledger_json.h"
#include "state/partition_scope.h"

static const char SQL_CAN_READ_STATE[] =
    "SELECT count(*) = 2 FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace"
    " WHERE nspname = '" STATE_SCHEMA "' AND relname IN ('claims', 'holdings')"
    " AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')";

static const char SQL_TABLE_STATE[] =
    "SELECT h.state FROM " STATE_SCHEMA ".claims c JOIN " STATE_SCHEMA ".holdings h USING (feed)"
    " WHERE schema_name = $1 AND table_name = $2 AND h.state->'oid' = to_jsonb($3::int8)"
    " AND h.state->'extra' ? 'former_leaves'";

static bool add_stored_scope(struct buf *sql, const char *record, struct error *err)
{
    struct table_state *state = ledger_json_parse_table(span_from_text(record), err);

    if (!state)
        return false;

    struct row_predicate *scope = partitions_build_copy_scope(state);

    if (scope) {
        buf_add_text(sql, " AND ");
        predicate_sql_add_condition(sql, scope, NULL);
    }
    row_predicate_free(scope);
    table_state_free(state);
    return true;
}

bool kept_rows_add_exclusion(struct buf *sql, struct db *target, const struct table_schema *schema,
                             struct table_name name, struct error *err)
{
    if (!table_schema_is_partitioned(schema))
        return true;

    struct db_result *result = db_query_row(target, SQL_CAN_READ_STATE, DB_NO_ARGS, err);

    if (!result)
        return false;

    bool can_read_state = db_get_bool(result, 0, 0);

    db_result_free(result);
    if (!can_read_state)
        return true;
    result = db_query(target, SQL_TABLE_STATE,
                      DB_ARGS(name.nspname, name.relname, db_format_oid(schema->oid).text), err);

    bool ok = result &&
              (!db_get_row_count(result) || add_stored_scope(sql, db_get_text(result, 0, 0), err));
    db_result_free(result);
    return ok;
}
