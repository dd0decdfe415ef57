/* Marks the sessions of a continuous stream's sink, and terminates those of its predecessor. */
#include "target/postgres/fencing.h"

#include "base/log.h"

#define FEED_KEY "hashtextextended('pgcdc stream ' || $1, 0)"
#define CHANNEL_KEY "hashtextextended('pgcdc channel ' || $2, 0)"

static const char SQL_REGISTER[] = "SELECT pg_try_advisory_lock_shared(" CHANNEL_KEY "),"
                                   " pg_try_advisory_lock_shared(" FEED_KEY ")";

/*
 * A role may terminate its own sessions. A pooler without a reset query may have passed a session
 * on to the application with its locks, so behind one the application_name must match too.
 */
static const char SQL_FIND_PREDECESSORS[] =
    "SELECT pid FROM (SELECT pid, array_agg(classid::int8 << 32 | objid::int8) AS keys"
    "  FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1 AND granted GROUP BY pid) l"
    " JOIN pg_stat_activity USING (pid)"
    " WHERE " FEED_KEY " = ANY (keys) AND " CHANNEL_KEY " <> ALL (keys)"
    " AND datname = current_database() AND usename = session_user"
    " AND (NOT $3 OR application_name = current_setting('application_name'))";

/* After a refusal the sink waits for the locks of that session, as for any other. */
static bool terminate_session(struct db *db, const char *pid, struct error *err)
{
    log_notice("terminating target session %s, whose stream has lost the slot", pid);
    if (db_execute(db, "SELECT pg_terminate_backend($1)", DB_ARGS(pid), err))
        return true;
    error_context(err, "could not terminate target session %s", pid);
    if (!error_has_sqlstate(err, "42501"))
        return false;
    error_warn(err);
    return true;
}

bool fencing_take_over(struct target_connection *connection, const struct takeover *takeover,
                       struct error *err)
{
    struct db *db = connection->db;
    /* A process that reads several runs keeps its first channel, which its sessions have. */
    const char *channel_id =
        connection->fencing_channel_id ? connection->fencing_channel_id : takeover->channel_id;
    struct db_result *result =
        db_query(db, SQL_FIND_PREDECESSORS,
                 DB_ARGS(takeover->feed_id, channel_id, db_is_pooled(db) ? "t" : "f"), err);
    bool ok = result != NULL;

    for (int row = 0; ok && row < db_get_row_count(result); row++)
        ok = terminate_session(db, db_get_text(result, row, 0), err);
    db_result_free(result);
    if (!ok || !takeover->is_continuous || connection->fencing_channel_id)
        return ok;
    connection->fencing_feed_id = mem_copy_text(takeover->feed_id);
    connection->fencing_channel_id = mem_copy_text(channel_id);
    return fencing_register_session(connection, db, err);
}

bool fencing_register_session(const struct target_connection *connection, struct db *db,
                              struct error *err)
{
    return !connection->fencing_feed_id ||
           db_execute(db, SQL_REGISTER,
                      DB_ARGS(connection->fencing_feed_id, connection->fencing_channel_id), err);
}
