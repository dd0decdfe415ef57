/* Queries the privileges of roles on the source. */
#include "pg/roles.h"

static const char SQL_IS_SLOT_READER[] = "SELECT quote_ident(rolname), oid IN " SQL_SLOT_READERS
                                         " FROM pg_roles WHERE rolname = current_user";

/* Reads pg_publication_rel because pg_publication_tables waits for table locks. */
static const char SQL_UNTRUSTED_EMITTER[] =
    "SELECT min(quote_ident(r.rolname)) FROM pg_roles r"
    " WHERE EXISTS (SELECT FROM pg_proc WHERE proname = 'pg_logical_emit_message'"
    "   AND pronamespace = 'pg_catalog'::regnamespace"
    "   AND has_function_privilege('public', oid, 'EXECUTE'))"
    "  AND r.rolcanlogin AND has_database_privilege(r.oid, current_database(), 'CONNECT')"
    "  AND r.oid NOT IN " SQL_SLOT_READERS
    "  AND NOT EXISTS (SELECT FROM pg_publication p JOIN pg_publication_rel t ON t.prpubid = p.oid"
    "   WHERE p.pubname = $1 AND has_any_column_privilege(r.oid, t.prrelid, 'INSERT'))";

bool roles_require_slot_reader(struct db *db, struct error *err)
{
    struct db_result *result = db_query_row(db, SQL_IS_SLOT_READER, DB_NO_ARGS, err);
    bool ok = result && db_get_bool(result, 0, 1);

    if (result && !ok) {
        error_set(err, STATUS_PERMANENT, "role %s may not read replication slots",
                  db_get_text(result, 0, 0));
        error_hint(err, "Connect as a superuser, a role with the REPLICATION attribute, or a "
                        "member of rds_replication.");
    }
    db_result_free(result);
    return ok;
}

bool roles_find_untrusted_emitter(struct db *db, const char *publication, char **role_name,
                                  struct error *err)
{
    struct db_result *result = db_query_row(db, SQL_UNTRUSTED_EMITTER, DB_ARGS(publication), err);

    if (!result)
        return false;
    *role_name = mem_copy_text(db_get_text(result, 0, 0));
    db_result_free(result);
    return true;
}

bool roles_check_public_insert(struct db *db, uint32_t oid, bool *is_granted, struct error *err)
{
    struct db_result *result =
        db_query_row(db, "SELECT has_any_column_privilege('public', $1::oid, 'INSERT')",
                     DB_ARGS(db_format_oid(oid).text), err);

    if (!result)
        return false;
    *is_granted = db_get_bool(result, 0, 0);
    db_result_free(result);
    return true;
}
