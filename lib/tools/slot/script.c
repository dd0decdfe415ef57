/*
 * pgcdc-slot create --print-sql.
 *
 * The script is plain SQL, so it cannot rely on psql's ON_ERROR_STOP. One transaction does all but
 * create the slot, and sets a session variable that a rollback resets. The slot depends on that.
 */
#include "tools/slot/script.h"

#include <stdlib.h>

#include "pg/provider.h"
#include "pg/publication_plan.h"
#include "pg/roles.h"
#include "tools/table_printer.h"

/* Each table of an ALTER PUBLICATION takes an entry in the server's lock table until it commits. */
enum { TABLES_PER_TRANSACTION = 1000 };

/* Grants only what the role lacks: without superuser rights, even a redundant ALTER ROLE fails. */
/* clang-format off */
static const char SQL_GRANTS[] =
    "WITH r AS (SELECT * FROM pg_roles WHERE rolname = $2)"
    " SELECT format('CREATE ROLE %I LOGIN;', $2) WHERE NOT EXISTS (TABLE r)"
    " UNION ALL SELECT format('ALTER ROLE %I LOGIN;', $2) FROM r WHERE NOT rolcanlogin"
    " UNION ALL SELECT " SQL_GRANT_REPLICATION("$2")
    "  WHERE NOT EXISTS (SELECT FROM r WHERE r.oid IN " SQL_SLOT_READERS ")"
    " UNION ALL SELECT format('ALTER ROLE %I BYPASSRLS;', $2)"
    "  WHERE EXISTS (SELECT FROM pg_class WHERE oid = ANY ($1) AND relrowsecurity)"
    "  AND NOT EXISTS (SELECT FROM r WHERE rolbypassrls OR rolsuper)"
    " UNION ALL SELECT format('GRANT CONNECT ON DATABASE %I TO %I;', current_database(), $2)"
    " UNION ALL (SELECT DISTINCT format('GRANT USAGE ON SCHEMA %s TO %I;',"
    "  relnamespace::regnamespace, $2) FROM pg_class WHERE oid IN (" SQL_WITH_PARTITIONS ")"
    "  ORDER BY 1)"
    " UNION ALL (SELECT format('GRANT SELECT ON %s TO %I;', oid::regclass, $2) FROM pg_class"
    "  WHERE oid IN (" SQL_WITH_PARTITIONS ") ORDER BY 1)";
/* clang-format on */

struct setup_script {
    struct db *db;
    const struct slot_request *request;
    const struct scope *tables;
    struct buf sql;
    struct buf post_commit_sql; /* statements that follow the transaction */
};

static bool add_grant_statements(struct setup_script *script, struct error *err)
{
    const char *role = script->request->role ? script->request->role : "pgcdc";
    struct db_result *result =
        scope_run_query(script->db, SQL_GRANTS, script->tables, role, NULL, err);

    if (!result)
        return false;
    buf_add_text(&script->sql,
                 "\n-- The pipeline's role. Set its password with psql's \\password.\n");
    for (int row = 0; row < db_get_row_count(result); row++)
        buf_printf(&script->sql, "%s\n", db_get_text(result, row, 0));
    db_result_free(result);
    return true;
}

static bool add_table_batches(struct setup_script *script, struct table_oids tables,
                              struct error *err)
{
    bool ok = true;

    for (size_t i = 0; ok && i < tables.count; i += TABLES_PER_TRANSACTION) {
        size_t remaining = tables.count - i;
        struct table_oids batch = {tables.items + i, remaining < TABLES_PER_TRANSACTION
                                                         ? remaining
                                                         : TABLES_PER_TRANSACTION};

        ok = publication_add_tables_sql(script->db, script->request->name, batch,
                                        i ? &script->post_commit_sql : &script->sql, err);
    }
    return ok;
}

/* The script gives each keyless table a replica identity, so those are listed too. */
static bool add_planned_tables(struct setup_script *script, struct publication_plan *plan,
                               struct error *err)
{
    publication_plan_compute(plan);

    uint32_t *oids = mem_alloc_zeroed(plan->count + 1, sizeof *oids);
    size_t count = 0;

    for (size_t i = 0; i < plan->count; i++) {
        const struct publication_plan_item *item = &plan->items[i];

        if (item->action == PLAN_ADD || item->is_keyless)
            oids[count++] = item->node->oid;
        else
            plan_item_log_warning(item);
    }

    bool ok = add_table_batches(script, (struct table_oids){oids, count}, err);
    free(oids);
    return ok;
}

static bool add_publication_statements(struct setup_script *script, struct error *err)
{
    const struct slot_request *request = script->request;
    struct table_oids oids = scope_get_oids(script->tables);
    struct publication_plan plan = {0};

    buf_add_text(&script->sql,
                 "\n-- The tables. UPDATE and DELETE fail on a published table that has "
                 "no replica identity.\n");

    bool ok = (request->allow_no_identity ||
               publication_add_identity_sql(script->db, NULL, &oids, &script->sql, err)) &&
              publication_plan_read_state(script->db, NULL, NULL, &plan, err);

    if (ok) {
        recorded_selection_include(&plan.selection, &plan.tree, &request->selection,
                                   request->allow_no_identity);
        plan.selection.sets_identity_full = request->set_identity_full;
        plan.selection_text = recorded_selection_format(&plan.selection);
        publication_add_create_sql(script->db, request->name, request->name, plan.selection_text,
                                   &script->sql);
        ok = selection_is_rule(&request->selection) ? add_planned_tables(script, &plan, err)
                                                    : add_table_batches(script, oids, err);
    }
    publication_plan_release(&plan);
    return ok;
}

static void add_slot_statement(struct setup_script *script)
{
    const char *name = script->request->name;

    buf_printf(&script->sql, "\nSET pgcdc.setup = '%s';\nCOMMIT;\n%s", name,
               buf_get_text(&script->post_commit_sql));
    buf_add_text(&script->sql,
                 "\n-- The slot, if the transaction has committed. The server keeps WAL "
                 "for it until it is read or dropped.\n");
    slot_add_create_sql(&script->sql, name, slot_request_get_flags(script->request));
    buf_printf(&script->sql, "\n  WHERE pg_catalog.current_setting('pgcdc.setup', true) = '%s';\n",
               name);
}

bool script_print(struct db *db, const struct slot_request *request, const struct scope *tables,
                  struct error *err)
{
    struct setup_script script = {.db = db, .request = request, .tables = tables};

    buf_add_text(&script.sql, "-- Run this in the source database, outside a transaction.\n"
                              "SET pgcdc.setup = '';\nBEGIN;\n");

    bool ok = add_grant_statements(&script, err) &&
              (request->publication || add_publication_statements(&script, err));

    if (ok) {
        add_slot_statement(&script);
        report_print(&script.sql);
    }
    buf_release(&script.sql);
    buf_release(&script.post_commit_sql);
    return ok;
}
