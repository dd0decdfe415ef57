/* Reads a server's system identifier, timeline history, start time and WAL positions. */
#include "pg/server.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/units.h"
#include "pg/internal.h"

#define SQLSTATE_UNDEFINED_FILE "58P01"

/* An upper bound for the size of a checkpoint record with a page header inside it. */
enum { CHECKPOINT_RECORD_BYTES = 256 };

/* After a promotion the last checkpoint has the old timeline, but the recovery end has the new. */
static const char SQL_IDENTITY[] =
    "SELECT system_identifier, current_database(), greatest((pg_control_checkpoint()).timeline_id,"
    " (pg_control_recovery()).min_recovery_end_timeline) FROM pg_control_system()";

static const char SQL_SERVER_START[] =
    "SELECT pg_is_in_recovery(), " SQL_SERVER_START_MS ", " SQL_POSITION
    ", greatest(checkpoint_lsn, redo_lsn) FROM pg_control_checkpoint()";

static const char SQL_POSITION_AND_FLUSH_LSN[] =
    "SELECT " SQL_POSITION
    ", CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_flush_lsn() END";

/* A commit flushes the WAL only if its transaction wrote some. It need not wait for a standby. */
static const char SQL_FLUSH_WAL[] =
    "SET LOCAL synchronous_commit = local;"
    "SELECT pg_logical_emit_message(true, '" OWN_MESSAGE_PREFIX "flush', '')";

static const char SQL_CLOCK_POSITION[] =
    "('0/0'::pg_lsn + trunc(extract(epoch FROM clock_timestamp()) * 1000000))";

/*
 * Parses a timeline history file. An entry is a line with a timeline, its end LSN and a reason,
 * separated by tabs. Other lines are blank or comments.
 */
static void parse_timeline_history(const char *content, struct server_identity *identity)
{
    char *copy = mem_copy_text(content);
    char *rest = copy;
    struct timeline_switch *history = NULL;
    size_t count = 0;
    size_t capacity = 0;

    for (char *line; (line = strsep(&rest, "\n"));) {
        const char *timeline_text = strsep(&line, "\t");
        const char *lsn_text = strsep(&line, "\t");
        struct timeline_switch entry = {0};

        if (!lsn_text || !parse_i64(span_from_text(timeline_text), &entry.timeline) ||
            !lsn_parse(lsn_text, &entry.lsn))
            continue;
        history = mem_grow(history, &capacity, count + 1, sizeof entry);
        history[count++] = entry;
    }
    identity->history = history;
    identity->history_count = count;
    identity->has_history = true;
    free(copy);
}

/* Sets identity->timeline and its history from the walsender. */
static bool read_timeline(struct db *replication, struct server_identity *identity,
                          struct error *err)
{
    /* A standby's control file lags behind the timeline that it is replaying. */
    struct db_result *result = db_query_row(replication, "IDENTIFY_SYSTEM", DB_NO_ARGS, err);

    if (!result)
        return false;
    identity->timeline = db_get_int(result, 0, 1);
    identity->has_history = identity->timeline == 1;
    db_result_free(result);
    if (identity->has_history)
        return true;

    char *command = mem_format("TIMELINE_HISTORY %" PRId64, identity->timeline);

    result = db_query_row(replication, command, DB_NO_ARGS, err);
    free(command);
    if (result) {
        parse_timeline_history(db_get_text(result, 0, 1), identity);
        db_result_free(result);
        return true;
    }
    /* The server runs without the file, which a restore or a cleanup of pg_wal may have omitted. */
    if (!error_has_sqlstate(err, SQLSTATE_UNDEFINED_FILE))
        return false;
    error_clear(err);
    return true;
}

/*
 * Lowers *lsn to where recovery ended. After a clean shutdown there was no recovery: the WAL then
 * ended with the shutdown checkpoint, which is at or before the latest one, at `checkpoint_lsn`.
 */
static bool read_recovery_end(struct db *db, lsn_t checkpoint_lsn, lsn_t *lsn, struct error *err)
{
    struct db_result *result = db_query_row(db, "SELECT pg_last_wal_replay_lsn()", DB_NO_ARGS, err);

    if (result) {
        *lsn = db_get_text(result, 0, 0) ? db_get_lsn(result, 0, 0)
                                         : lsn_min(*lsn, checkpoint_lsn + CHECKPOINT_RECORD_BYTES);
        db_result_free(result);
        return true;
    }
    /* Aurora does not support the function. The current position is an upper bound too. */
    if (err->status != STATUS_PERMANENT)
        return false;
    error_clear(err);
    return true;
}

/*
 * Reads when a primary started and where its WAL ended then. That helps a sink detect a restore,
 * which always starts the server. Leaves *start unchanged on a standby.
 */
static bool read_server_start(struct db *db, struct server_start *start, struct error *err)
{
    struct db_result *result = db_query_row(db, SQL_SERVER_START, DB_NO_ARGS, err);

    if (!result)
        return false;

    bool is_standby = db_get_bool(result, 0, 0);
    lsn_t lsn = db_get_lsn(result, 0, 2);
    bool ok = is_standby || read_recovery_end(db, db_get_lsn(result, 0, 3), &lsn, err);

    if (ok && !is_standby)
        *start = (struct server_start){.ts_ms = db_get_int(result, 0, 1), .lsn = lsn};
    db_result_free(result);
    return ok;
}

bool server_read_identity(struct db *db, struct db *replication, struct server_identity *identity,
                          struct error *err)
{
    struct db_result *result = db_query_row(db, SQL_IDENTITY, DB_NO_ARGS, err);

    if (!result)
        return false;
    server_identity_release(identity);
    identity->system_id = mem_format("%" PRIu64, (uint64_t)db_get_int(result, 0, 0));
    identity->database = mem_copy_text(db_get_text(result, 0, 1));
    identity->timeline = db_get_int(result, 0, 2);
    identity->has_history = identity->timeline == 1;
    db_result_free(result);
    return !replication || (read_timeline(replication, identity, err) &&
                            read_server_start(db, &identity->server_start, err));
}

void server_identity_fill_start_event(const struct server_identity *identity,
                                      struct start_event *start)
{
    start->system_id = identity->system_id;
    start->database = identity->database;
    start->timeline = identity->timeline;
    start->has_history = identity->has_history;
    start->history = identity->history;
    start->history_count = identity->history_count;
    start->server_start = identity->server_start;
}

void server_identity_release(struct server_identity *identity)
{
    free(identity->system_id);
    free(identity->database);
    free(identity->history);
    *identity = (struct server_identity){0};
}

bool server_read_position(struct db *db, lsn_t *position, struct error *err)
{
    char *sql = mem_format("SELECT %s", server_get_position_sql(db));
    struct db_result *result = db_query_row(db, sql, DB_NO_ARGS, err);

    free(sql);
    if (!result)
        return false;
    *position = db_get_lsn(result, 0, 0);
    db_result_free(result);
    return true;
}

bool server_read_flushed_end_lsn(struct db *db, lsn_t *end_lsn, struct error *err)
{
    struct db_result *result = db_query_row(db, SQL_POSITION_AND_FLUSH_LSN, DB_NO_ARGS, err);

    if (!result)
        return false;
    *end_lsn = db_get_lsn(result, 0, 0);

    bool is_flushed = !db_get_text(result, 0, 1) || db_get_lsn(result, 0, 1) >= *end_lsn;

    db_result_free(result);
    return is_flushed || db_execute(db, SQL_FLUSH_WAL, DB_NO_ARGS, err);
}

bool server_allow_clock_positions(struct db *db, struct error *err)
{
    if (db_execute(db, SQL_POSITION_AND_FLUSH_LSN, DB_NO_ARGS, err))
        return true;
    if (err->status != STATUS_PERMANENT)
        return false;
    log_verbose("using the server's clock for positions: %s", err->message);
    error_clear(err);
    db->has_clock_positions = true;
    return true;
}

bool server_has_clock_positions(const struct db *db)
{
    return db->has_clock_positions;
}

const char *server_get_position_sql(const struct db *db)
{
    return db->has_clock_positions ? SQL_CLOCK_POSITION : SQL_POSITION;
}
