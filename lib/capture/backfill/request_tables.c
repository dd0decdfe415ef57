#include "capture/backfill/request_tables.h"

/* For more tables, one listing of the catalog takes less time than a lookup of each. */
enum { MAX_LOOKUPS = 16 };

static const char SQL_TABLE_OID[] =
    "SELECT (SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace"
    " WHERE n.nspname = $1 AND c.relname = $2)";

/* Leaves `found` empty if the catalog has no table of that name. */
static bool read_named_table(struct catalog *catalog, const struct requested_table *requested,
                             struct catalog_snapshot *found, struct error *err)
{
    struct db_result *result = db_query_row(catalog->db, SQL_TABLE_OID,
                                            DB_ARGS(requested->nspname, requested->relname), err);

    /* The database's encoding cannot represent the name, so no table has it. */
    if (!result && error_has_sqlstate(err, "22")) {
        error_clear(err);
        return true;
    }

    uint32_t oid = result ? db_get_oid(result, 0, 0) : 0;
    bool ok = result && (!oid || catalog_read_snapshot(catalog, oid, found, err));

    db_result_free(result);
    return ok;
}

bool request_tables_look_up(struct catalog *catalog, const struct backfill_request *request,
                            struct table_identity_list *tables, struct error *err)
{
    struct catalog_snapshot snapshots[MAX_LOOKUPS] = {0};
    struct table_identity identities[MAX_LOOKUPS];
    struct table_identity_list found = {identities, 0};
    bool ok = true;

    if (request->table_count > MAX_LOOKUPS) {
        ok = catalog_list_tables(catalog, &snapshots[0], err);
        found = snapshots[0].identities;
    } else {
        for (size_t i = 0; ok && i < request->table_count; i++) {
            ok = read_named_table(catalog, &request->tables[i], &snapshots[i], err);
            if (ok && snapshots[i].table_count)
                identities[found.count++] = snapshots[i].identities.items[0];
        }
    }
    *tables = table_identity_list_copy(found);
    for (size_t i = 0; i < MAX_LOOKUPS; i++)
        catalog_snapshot_release(&snapshots[i]);
    return ok;
}
