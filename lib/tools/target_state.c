/* Queries the state tables of a PostgreSQL target. pgcdc(7) describes the JSON in them. */
#include "tools/target_state.h"

#include <stdlib.h>

#include "pg/selection.h"
#include "pg/server.h"

/* After pg_upgrade a feed keeps its row, and the row of the new system id is only an alias. */
#define IS_FEED_OF_SYSTEM                                         \
    "coalesce(f.state->'source'->>'system_id', f.system_id) = $1" \
    " AND f.state->'alias_of' IS NULL"

/* A slot name may have served another database before, so the most recent feed comes first. */
static const char SQL_PROGRESS[] =
    "SELECT slot, position, CASE WHEN heartbeat IS NULL THEN -1 ELSE"
    "  greatest(1000 * extract(epoch FROM clock_timestamp() - heartbeat), 0)::int8 END"
    " FROM " STATE_SCHEMA ".feeds f WHERE " IS_FEED_OF_SYSTEM " AND slot <> ''"
    " ORDER BY heartbeat DESC NULLS LAST";

/* A slot may have several feeds in one target, each under its own --name. */
static const char SQL_TABLE_STATUS[] =
    "SELECT h.id IS NOT NULL has_table, c.feed IS NOT NULL is_owner, h.state->>'stale' IS NOT NULL,"
    " f.state->'backfill' @> jsonb_build_array(jsonb_build_object('oid', $4::int8))"
    "  OR h.state->'extra' ? 'copy',"
    " f.position, h.state->>'snapshot' FROM " STATE_SCHEMA ".feeds f"
    " LEFT JOIN " STATE_SCHEMA
    ".holdings h ON h.feed = f.id AND h.state->'oid' = to_jsonb($4::int8)"
    " LEFT JOIN " STATE_SCHEMA ".claims c ON c.feed = f.id AND schema_name = $5 AND table_name = $6"
    " WHERE " IS_FEED_OF_SYSTEM " AND database = $2 AND slot = $3"
    " ORDER BY is_owner DESC, has_table DESC, heartbeat DESC NULLS LAST LIMIT 1";

static const char SQL_FEED_STATUS[] =
    "SELECT f.id, f.position, (SELECT count(*) FROM " STATE_SCHEMA ".holdings h"
    "  WHERE h.feed = f.id AND (h.state->>'oid')::oid IN (SELECT unnest($4::oid[]))"
    "  AND h.state->>'stale' IS NULL AND h.state->>'copied' IS NOT NULL"
    "  AND h.state->'extra'->'copy' IS NULL"
    "  AND (f.state->'backfill' @> jsonb_build_array(jsonb_build_object('oid', h.state->'oid')))"
    "   IS NOT true)"
    " FROM " STATE_SCHEMA ".feeds f WHERE " IS_FEED_OF_SYSTEM " AND database = $2 AND slot = $3"
    " ORDER BY strpos(f.id, '+') > 0, heartbeat DESC NULLS LAST LIMIT 1";

static const char SQL_TABLES[] =
    "SELECT shape->>'schema', shape->>'table', shape->>'oid' FROM " STATE_SCHEMA ".feeds f"
    " JOIN " STATE_SCHEMA ".holdings h ON h.feed = f.id, LATERAL (SELECT h.state->'shape') s(shape)"
    " WHERE " IS_FEED_OF_SYSTEM " AND database = $2 AND slot = $3";

static const char SQL_HAS_STATE_TABLES[] =
    "SELECT FROM pg_tables WHERE schemaname = '" STATE_SCHEMA "' AND tablename = 'feeds'";

struct db *target_state_connect(const struct db_address *address, struct error *err)
{
    const char *text = address->dbname;
    size_t scheme_len = strspn(text, "abcdefghijklmnopqrstuvwxyz+");

    if (text[scheme_len] == ':' && strncmp(text, "postgres", strlen("postgres")) != 0) {
        error_set(err, STATUS_LOCAL, "cannot read a %.*s target: --target takes PostgreSQL only",
                  (int)scheme_len, text);
        return NULL;
    }

    struct db *db = db_connect(address, DB_ORDINARY, err);
    if (!db)
        error_context(err, "could not connect to the target");
    return db;
}

/* Runs `sql` on the state tables. The result has no rows if pgcdc-apply has not created them. */
static struct db_result *query_state(struct db *target, const char *sql, int arg_count,
                                     const char *const *args, struct error *err)
{
    struct db_result *result = db_query(target, SQL_HAS_STATE_TABLES, DB_NO_ARGS, err);

    if (result && db_get_row_count(result) > 0) {
        db_result_free(result);
        result = db_query(target, sql, arg_count, args, err);
    }
    if (result)
        return result;
    if (error_has_sqlstate(err, "42501"))
        error_hint(err,
                   "The role needs USAGE on the schema " STATE_SCHEMA " and SELECT on its tables.");
    error_context(err, "could not read the target's position");
    return NULL;
}

bool target_state_read_progress(struct db *source, struct db *target,
                                struct feed_progress_list *list, struct error *err)
{
    struct server_identity identity = {0};
    struct db_result *result =
        server_read_identity(source, NULL, &identity, err)
            ? query_state(target, SQL_PROGRESS, DB_ARGS(identity.system_id), err)
            : NULL;

    server_identity_release(&identity);
    *list = (struct feed_progress_list){0};
    if (!result)
        return false;
    list->items = mem_alloc_zeroed((size_t)db_get_row_count(result), sizeof *list->items);
    for (int row = 0; row < db_get_row_count(result); row++)
        list->items[list->count++] = (struct feed_progress){
            .slot_name = mem_copy_text(db_get_text(result, row, 0)),
            .position = db_get_lsn(result, row, 1),
            .heartbeat_age_ms = db_get_int(result, row, 2),
        };
    db_result_free(result);
    return true;
}

const struct feed_progress *feed_progress_list_find(const struct feed_progress_list *list,
                                                    const char *slot_name)
{
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i].slot_name, slot_name) == 0)
            return &list->items[i];
    return NULL;
}

void feed_progress_list_release(struct feed_progress_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i].slot_name);
    free(list->items);
    *list = (struct feed_progress_list){0};
}

bool target_state_read_tables(struct db *target, const struct feed_source *feed,
                              struct stored_table_list *list, struct error *err)
{
    struct db_result *result = query_state(
        target, SQL_TABLES, DB_ARGS(feed->system_id, feed->database, feed->slot_name), err);

    *list = (struct stored_table_list){0};
    if (!result)
        return false;
    list->items = mem_alloc_zeroed((size_t)db_get_row_count(result), sizeof *list->items);
    for (int row = 0; row < db_get_row_count(result); row++)
        list->items[list->count++] = (struct stored_table){
            .schema_name = mem_copy_text(db_get_text(result, row, 0)),
            .table_name = mem_copy_text(db_get_text(result, row, 1)),
            .oid = db_get_oid(result, row, 2),
        };
    db_result_free(result);
    return true;
}

void stored_table_list_release(struct stored_table_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        free(list->items[i].schema_name);
        free(list->items[i].table_name);
    }
    free(list->items);
    *list = (struct stored_table_list){0};
}

bool target_state_read_table_status(struct db *target, const struct feed_source *feed, uint32_t oid,
                                    const char *schema_name, const char *table_name,
                                    struct stored_table_status *status, struct error *err)
{
    struct db_result *result =
        query_state(target, SQL_TABLE_STATUS,
                    DB_ARGS(feed->system_id, feed->database, feed->slot_name ? feed->slot_name : "",
                            db_format_oid(oid).text, schema_name, table_name),
                    err);

    *status = (struct stored_table_status){0};
    if (!result)
        return false;
    if (db_get_row_count(result) > 0)
        *status = (struct stored_table_status){
            .has_feed = true,
            .has_table = db_get_bool(result, 0, 0),
            .is_shared = db_get_bool(result, 0, 0) && !db_get_bool(result, 0, 1),
            .is_stale = db_get_bool(result, 0, 2),
            .is_backfilling = db_get_bool(result, 0, 3),
            .position = lsn_max(db_get_lsn(result, 0, 4), db_get_lsn(result, 0, 5)),
        };
    db_result_free(result);
    return true;
}

bool target_state_read_feed_status(struct db *target, const struct feed_source *feed,
                                   const char *oid_array, struct stored_feed_status *status,
                                   struct error *err)
{
    struct db_result *result =
        query_state(target, SQL_FEED_STATUS,
                    DB_ARGS(feed->system_id, feed->database, feed->slot_name, oid_array), err);

    free(status->feed_id);
    *status = (struct stored_feed_status){0};
    if (!result)
        return false;
    if (db_get_row_count(result) > 0)
        *status = (struct stored_feed_status){mem_copy_text(db_get_text(result, 0, 0)),
                                              db_get_lsn(result, 0, 1), db_get_int(result, 0, 2)};
    db_result_free(result);
    return true;
}
