#include "tools/cutover/write_block.h"

#include <stdlib.h>

#include "base/backoff.h"
#include "base/wait.h"

/* A long attempt outlasts the default deadlock_timeout, which cancels an autovacuum. */
enum {
    LOCK_TIMEOUT_MS = 100,
    LONG_LOCK_TIMEOUT_MS = 1200,
    LONG_ATTEMPT_INTERVAL = 10,
    INITIAL_RETRY_DELAY_MS = 50,
    MAX_RETRY_DELAY_MS = 1000,
};

#define VIEW STATE_SCHEMA ".write_block"
#define FUNCTION STATE_SCHEMA ".check_write_block()"

static const char SQL_FIND_OBJECTS[] =
    "SELECT count(n.oid) > 0, count(c.oid) > 0 FROM pg_namespace n"
    " LEFT JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = 'write_block'"
    " WHERE n.nspname = '" STATE_SCHEMA "'";

/* SECURITY DEFINER spares the application's roles any privilege on the schema. */
static const char SQL_CREATE_OBJECTS[] =
    "CREATE VIEW " VIEW " AS SELECT NULL::text state;"
    "CREATE OR REPLACE FUNCTION " FUNCTION " RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER"
    " SET search_path = pg_catalog, pg_temp AS $$"
    " DECLARE reason text := (SELECT state FROM " VIEW ");"
    " BEGIN"
    "  IF reason IS NOT NULL THEN"
    "   RAISE read_only_sql_transaction USING DETAIL = reason, MESSAGE = format("
    "    'cannot execute %s on table %s: pgcdc-cutover has blocked writes to this database',"
    "    TG_OP, TG_RELID::regclass);"
    "  END IF;"
    "  RETURN NULL;"
    " END $$";

static const char SQL_BLOCKED_TABLES[] =
    "SELECT tgrelid::regclass FROM pg_trigger WHERE tgname = '" WRITE_BLOCK_TRIGGER "'";

static bool find_objects(struct db *db, bool *has_schema, bool *has_view, struct error *err)
{
    struct db_result *result = db_query_row(db, SQL_FIND_OBJECTS, DB_NO_ARGS, err);

    if (!result)
        return false;
    *has_schema = db_get_bool(result, 0, 0);
    *has_view = db_get_bool(result, 0, 1);
    db_result_free(result);
    return true;
}

bool write_block_read_state(struct db *db, char **state, struct error *err)
{
    bool has_schema;
    bool has_view;

    *state = NULL;
    if (!find_objects(db, &has_schema, &has_view, err))
        return false;
    if (!has_view)
        return true;

    struct db_result *result = db_query_row(db, "SELECT state FROM " VIEW, DB_NO_ARGS, err);

    if (!result)
        return error_context(err, "could not read view " VIEW);
    *state = mem_copy_text(db_get_text(result, 0, 0));
    db_result_free(result);
    return true;
}

/* Runs `ddl`, which it frees, with short lock waits, so that no session queues behind it for long.
 */
static bool run_ddl(struct db *db, char *ddl, int64_t timeout_ms, struct error *err)
{
    struct backoff backoff = backoff_new(INITIAL_RETRY_DELAY_MS, MAX_RETRY_DELAY_MS);
    int64_t deadline_ms = clock_get_monotonic_ms() + timeout_ms;
    bool ok;

    for (int attempt = 1;; attempt++) {
        char *sql = mem_format(
            "SET LOCAL synchronous_commit = off; SET LOCAL lock_timeout = %d; %s",
            attempt % LONG_ATTEMPT_INTERVAL ? LOCK_TIMEOUT_MS : LONG_LOCK_TIMEOUT_MS, ddl);

        ok = db_execute(db, sql, DB_NO_ARGS, err);
        free(sql);
        if (ok || !error_has_sqlstate(err, "55P03"))
            break;
        err->status = STATUS_RETRY;
        error_hint(err, "End the long transaction that uses it, or raise --timeout.");
        if (clock_get_monotonic_ms() >= deadline_ms)
            break;
        error_clear(err);
        if (!backoff_sleep(&backoff, err))
            break;
    }
    free(ddl);
    return ok;
}

/* ENABLE ALWAYS also covers the sessions that have set session_replication_role. */
static char *format_trigger_ddl(const char *table_name)
{
    return mem_format("CREATE OR REPLACE TRIGGER " WRITE_BLOCK_TRIGGER
                      " BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %s FOR EACH STATEMENT"
                      " WHEN (current_setting('" WRITE_BLOCK_EXEMPTION
                      "', true) IS DISTINCT FROM 'on') EXECUTE FUNCTION " FUNCTION ";"
                      "ALTER TABLE ONLY %s ENABLE ALWAYS TRIGGER " WRITE_BLOCK_TRIGGER,
                      table_name, table_name);
}

bool write_block_install(struct db *db, const struct inventory *inventory, int64_t timeout_ms,
                         struct error *err)
{
    bool has_schema;
    bool has_view;

    if (!find_objects(db, &has_schema, &has_view, err) ||
        (!has_schema && !db_execute(db, "CREATE SCHEMA " STATE_SCHEMA, DB_NO_ARGS, err)) ||
        (!has_view && !db_execute(db, SQL_CREATE_OBJECTS, DB_NO_ARGS, err)))
        return error_context(err, "could not create view " VIEW);
    for (size_t i = 0; i < inventory->count; i++) {
        const struct inventory_relation *table = &inventory->relations[i];

        if (inventory_is_included_table(table) && !table->has_write_block &&
            !run_ddl(db, format_trigger_ddl(table->name), timeout_ms, err))
            return error_context(err, "could not create a trigger on table %s", table->name);
    }
    return true;
}

bool write_block_set_state(struct db *db, const char *state, struct error *err)
{
    struct buf sql = {0};

    buf_add_text(&sql, "CREATE OR REPLACE VIEW " VIEW " AS SELECT ");
    if (state)
        db_add_literal(&sql, state);
    else
        buf_add_text(&sql, "NULL");
    buf_add_text(&sql, "::text state");

    bool ok = db_execute(db, buf_get_text(&sql), DB_NO_ARGS, err);

    buf_release(&sql);
    return ok;
}

static bool drop_triggers(struct db *db, int64_t timeout_ms, struct error *err)
{
    struct db_result *tables = db_query(db, SQL_BLOCKED_TABLES, DB_NO_ARGS, err);
    bool ok = tables != NULL;

    for (int row = 0; ok && row < db_get_row_count(tables); row++) {
        const char *name = db_get_text(tables, row, 0);

        ok = run_ddl(db, mem_format("DROP TRIGGER IF EXISTS " WRITE_BLOCK_TRIGGER " ON %s", name),
                     timeout_ms, err) ||
             error_context(err, "could not drop the inactive trigger on table %s", name);
    }
    db_result_free(tables);
    return ok;
}

bool write_block_remove(struct db *db, int64_t timeout_ms, struct error *err)
{
    bool has_schema;
    bool has_view;
    char *state = NULL;

    if (!find_objects(db, &has_schema, &has_view, err))
        return false;

    /* While writes are allowed, replacing the view would only suspend them. */
    bool ok =
        !has_view ||
        (write_block_read_state(db, &state, err) &&
         (!state || write_block_set_state(db, NULL, err)) && drop_triggers(db, timeout_ms, err) &&
         db_execute(db, "DROP FUNCTION " FUNCTION "; DROP VIEW " VIEW, DB_NO_ARGS, err));

    free(state);
    return ok;
}
