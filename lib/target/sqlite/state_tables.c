#include "target/sqlite/state_tables.h"

#include <stdlib.h>

#include "base/units.h"
#include "target/sqlite/anchor.h"

static const char CREATE_TABLES[] =
    "CREATE TABLE IF NOT EXISTS pgcdc_feeds (id TEXT PRIMARY KEY, position INTEGER,"
    " heartbeat_ms INTEGER, revision INTEGER NOT NULL, state TEXT NOT NULL);"
    "CREATE TABLE IF NOT EXISTS pgcdc_holdings (feed TEXT, id INTEGER, state TEXT NOT NULL,"
    " PRIMARY KEY (feed, id));"
    "CREATE TABLE IF NOT EXISTS pgcdc_claims (name TEXT PRIMARY KEY COLLATE NOCASE,"
    " label TEXT NOT NULL, feed TEXT);"
    "CREATE TABLE IF NOT EXISTS pgcdc_parked (feed TEXT, holding INTEGER, commit_lsn INTEGER,"
    " lsn INTEGER, awaited_by TEXT, body TEXT NOT NULL,"
    " PRIMARY KEY (feed, holding, commit_lsn, lsn));"
    "CREATE INDEX IF NOT EXISTS pgcdc_awaited ON pgcdc_parked (feed, holding, awaited_by, "
    "commit_lsn, lsn);" SQL_CREATE_ANCHOR;

static const char STORE_HEAD[] =
    "INSERT INTO pgcdc_feeds VALUES (?1, nullif(?2, '0'), nullif(?3, '0'), ?4, ?5)"
    " ON CONFLICT (id) DO UPDATE SET position = excluded.position, revision = ?4, state = ?5,"
    " heartbeat_ms = coalesce(excluded.heartbeat_ms, heartbeat_ms)";

/* SQLite's names ignore the case of ASCII letters. */
static const char FIND_NAME[] =
    "SELECT c.label, c.feed FROM sqlite_schema m LEFT JOIN pgcdc_claims c ON c.name = ?1"
    " WHERE m.name = ?1 COLLATE NOCASE AND m.type = 'table'";

enum { CLAIM_LABEL, CLAIM_FEED };

static bool load_table_records(struct sqlite_target *sqlite, struct stored_ledger *stored,
                               struct error *err)
{
    struct query_rows rows;
    bool ok =
        database_query(&sqlite->db, "SELECT state FROM pgcdc_holdings WHERE feed = ? ORDER BY id",
                       SQL_ARGS(sqlite->feed_id), &rows, err);

    stored->has_tables = true;
    for (size_t i = 0; i < rows.row_count; i++)
        stored_ledger_add_table(stored, span_from_text(query_rows_get_text(&rows, i, 0)));
    query_rows_release(&rows);
    return ok;
}

static bool read_schema_version(struct sqlite_target *sqlite, struct error *err)
{
    struct query_rows rows;
    bool ok = database_query(&sqlite->db, "PRAGMA schema_version", NULL, &rows, err);

    sqlite->schema_version = query_rows_get_int(&rows, 0, 0);
    query_rows_release(&rows);
    return ok;
}

static bool load_ledger(struct target *target, const struct begin_options *options,
                        struct stored_ledger *stored, struct error *err)
{
    struct sqlite_target *sqlite = get_sqlite_target(target);
    int64_t known_revision = options->must_reload ? 0 : sqlite->revision;
    int64_t known_schema_version = sqlite->schema_version;
    struct query_rows rows;

    sqlite->feed_id = options->feed->id;
    if (!read_schema_version(sqlite, err))
        return false;

    /* After DDL by another program, the tables are checked and opened again. */
    bool must_reload = !known_revision || sqlite->schema_version != known_schema_version;
    if (must_reload && !(database_exec(&sqlite->db, CREATE_TABLES, err) &&
                         anchor_mark_recreated_tables(sqlite, err)))
        return false;

    bool ok = database_query(&sqlite->db, "SELECT revision, state FROM pgcdc_feeds WHERE id = ?",
                             SQL_ARGS(sqlite->feed_id), &rows, err);
    sqlite->revision = query_rows_get_int(&rows, 0, 0);
    if (ok && rows.row_count) {
        stored_ledger_set_head(stored, span_from_text(query_rows_get_text(&rows, 0, 1)));
        ok = (sqlite->revision == known_revision && !must_reload) ||
             load_table_records(sqlite, stored, err);
    } else if (ok && known_revision) {
        ok = error_set(err, STATUS_RETRY, "the state of feed %s was removed", sqlite->feed_id);
    } else if (ok) {
        ok = database_run(&sqlite->db, "DELETE FROM pgcdc_holdings WHERE feed = ?",
                          SQL_ARGS(sqlite->feed_id), err);
    }
    query_rows_release(&rows);
    return ok;
}

static bool store_ledger(struct target *target, const struct ledger_update *update,
                         struct error *err)
{
    struct sqlite_target *sqlite = get_sqlite_target(target);

    for (size_t i = 0; i < update->changed_table_count; i++) {
        const struct table_record *record = &update->changed_tables[i];

        if (!database_run(&sqlite->db, "REPLACE INTO pgcdc_holdings VALUES (?, ?, ?)",
                          SQL_ARGS(sqlite->feed_id, format_i64(record->id).text, record->text),
                          err))
            return false;
    }
    sqlite->revision += update->changed_table_count || !sqlite->revision;
    return database_run(&sqlite->db, STORE_HEAD,
                        SQL_ARGS(sqlite->feed_id, format_i64((int64_t)update->position).text,
                                 format_i64(update->heartbeat_ms).text,
                                 format_i64(sqlite->revision).text, update->head),
                        err) &&
           read_schema_version(sqlite, err);
}

static bool list_feeds(struct target *target, struct feed_id_list *feeds, struct error *err)
{
    struct database *db = &get_sqlite_target(target)->db;
    struct query_rows rows = {0};
    bool ok = database_begin(db, err) && database_exec(db, CREATE_TABLES, err) &&
              database_query(db, "SELECT id FROM pgcdc_feeds ORDER BY id", NULL, &rows, err);

    database_rollback(db);
    for (size_t i = 0; i < rows.row_count; i++)
        feed_id_list_append(feeds, query_rows_get_text(&rows, i, 0));
    query_rows_release(&rows);
    return ok;
}

const struct state_ops SQLITE_STATE_OPS = {
    .load = load_ledger, .store = store_ledger, .list_feeds = list_feeds};

char *sqlite_format_table_name(struct table_name name)
{
    return strcmp(name.nspname, "public") == 0 ? mem_copy_text(name.relname)
                                               : mem_format("%s.%s", name.nspname, name.relname);
}

bool sqlite_check_has_rows(struct sqlite_target *sqlite, const char *name, bool *has_rows,
                           struct error *err)
{
    struct buf sql = {0};

    buf_add_text(&sql, "SELECT 1 FROM main.");
    buf_add_identifier(&sql, name);

    sqlite3_stmt *statement = database_prepare(&sqlite->db, &sql, err);
    int code = statement ? sqlite3_step(statement) : SQLITE_ERROR;
    bool ok =
        code == SQLITE_ROW || code == SQLITE_DONE || (statement && database_fail(&sqlite->db, err));

    *has_rows = code == SQLITE_ROW;
    sqlite3_finalize(statement);
    return ok;
}

static bool is_reserved_name(const char *name)
{
    static const char *const reserved_names[] = {"pgcdc_feeds",  "pgcdc_holdings", "pgcdc_claims",
                                                 "pgcdc_parked", "pgcdc_seen",     "pgcdc_new",
                                                 "pgcdc_anchor"};

    for (size_t i = 0; i < COUNT_OF(reserved_names); i++)
        if (sqlite3_stricmp(name, reserved_names[i]) == 0)
            return true;
    return sqlite3_strnicmp(name, "sqlite_", (int)strlen("sqlite_")) == 0 ||
           sqlite3_strnicmp(name, "pgcdc_staging_", (int)strlen("pgcdc_staging_")) == 0;
}

/* A name that another table has counts as free here, so that sqlite_claim_table() reports it. */
bool sqlite_inspect_table(struct target *target, const struct target_table *table,
                          struct table_status *status, struct error *err)
{
    struct sqlite_target *sqlite = get_sqlite_target(target);
    char *name = sqlite_format_table_name(table->name);
    struct query_rows rows;
    bool ok = database_query(&sqlite->db, FIND_NAME, SQL_ARGS(name), &rows, err);
    const char *label = query_rows_get_text(&rows, 0, CLAIM_LABEL);
    bool has_rows = false;

    status->exists =
        rows.row_count && !is_reserved_name(name) && (!label || strcmp(label, table->label) == 0);
    status->owner =
        status->exists ? mem_copy_text(query_rows_get_text(&rows, 0, CLAIM_FEED)) : NULL;
    ok = ok && (!status->exists || !status->needs_is_empty ||
                sqlite_check_has_rows(sqlite, name, &has_rows, err));
    status->is_empty = !has_rows;
    query_rows_release(&rows);
    free(name);
    return ok;
}

static bool check_name_collision(struct sqlite_target *sqlite,
                                 const struct sqlite_table *table_data, struct error *err)
{
    const struct target_table *table = table_data->table;
    struct query_rows rows;
    bool was_read = database_query(&sqlite->db, FIND_NAME, SQL_ARGS(table_data->name), &rows, err);
    const char *other_label = query_rows_get_text(&rows, 0, CLAIM_LABEL);
    bool ok = was_read;

    if (ok && is_reserved_name(table_data->name))
        ok = error_set(err, STATUS_PERMANENT, "the name of table %s collides with a reserved one",
                       table->label);
    else if (other_label && strcmp(other_label, table->label) != 0)
        ok = error_set(
            err, STATUS_PERMANENT,
            "the names of tables %s and %s collide: SQLite ignores case, and has no schemas",
            other_label, table->label);
    if (was_read && !ok)
        error_hint(err, "Rename it with --map, as in --map '%s=other_name'.", table->schema->label);
    query_rows_release(&rows);
    return ok;
}

bool sqlite_claim_table(struct sqlite_target *sqlite, const struct sqlite_table *table_data,
                        const struct table_transition *transition, struct error *err)
{
    /* The former owner finds the revision changed, reloads its ledger, and checks the owner again.
     */
    static const char INVALIDATE_OWNER[] =
        "UPDATE pgcdc_feeds SET revision = revision + 1"
        " WHERE id <> ?2 AND id = (SELECT feed FROM pgcdc_claims WHERE name = ?1)";
    static const char CLAIM[] =
        "INSERT INTO pgcdc_claims VALUES (?1, ?2, ?3) ON CONFLICT (name) DO UPDATE"
        " SET name = ?1, label = ?2, feed = coalesce(?3, feed)";
    const struct target_table *table = table_data->table;
    bool ok = true;

    if (transition->old_schema && !table->policy->shares_tables &&
        !table_name_equal(transition->old_name, table->name)) {
        char *old_name = sqlite_format_table_name(transition->old_name);

        ok = database_run(&sqlite->db, "DELETE FROM pgcdc_claims WHERE name = ?",
                          SQL_ARGS(old_name), err);
        free(old_name);
    }
    return ok && check_name_collision(sqlite, table_data, err) &&
           (!transition->must_claim ||
            database_run(&sqlite->db, INVALIDATE_OWNER, SQL_ARGS(table_data->name, sqlite->feed_id),
                         err)) &&
           database_run(&sqlite->db, CLAIM,
                        SQL_ARGS(table_data->name, table->label,
                                 transition->must_claim ? sqlite->feed_id : NULL),
                        err);
}
