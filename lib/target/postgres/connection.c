/* Opens the connection to the target, and manages its settings and savepoints. */
#include "target/postgres/connection.h"

#include <stdlib.h>

#include "base/log.h"
#include "pg/selection.h"
#include "target/postgres/fencing.h"
#include "target/postgres/origin.h"

/*
 * Settings are changed with SET, never with set_config(): Supabase lets a role that is no superuser
 * change session_replication_role only that way.
 *
 * Commits become durable in postgres_store_sync(), with the server's own synchronous_commit unless
 * that is off. The keepalives release the feed's lock if this host disappears.
 */
static const char SETTINGS[] =
    "SET synchronous_commit = off; SET default_transaction_read_only = off;"
    "SET tcp_keepalives_idle = 20; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 4;"
    "SET tcp_user_timeout = '40s';"
    "SET " WRITE_BLOCK_EXEMPTION " = on;"
    "SET enable_seqscan = off; SET plan_cache_mode = force_generic_plan;";

static const char READ_SETTINGS[] =
    "SELECT quote_literal(coalesce(nullif(current_setting('synchronous_commit'), 'off'), 'local')),"
    " pg_size_bytes(current_setting('work_mem')) < pg_size_bytes('64MB'),"
    " EXISTS (SELECT FROM pg_settings WHERE name = 'default_toast_compression'"
    "  AND source = 'default' AND 'lz4' = ANY (enumvals)),"
    " current_setting('session_replication_role') = 'replica'";

/* The result columns of READ_SETTINGS. */
enum { DURABLE_COMMIT, HAS_SMALL_WORK_MEM, MAY_USE_LZ4, IS_REPLICA };

static bool apply_settings(struct target_connection *connection, struct error *err)
{
    struct db_result *result = db_query_row(connection->db, READ_SETTINGS, DB_NO_ARGS, err);

    if (!result)
        return false;

    /* With large values, pglz compression would be most of the server's work. */
    char *sql = mem_format(
        "%s%s%s", SETTINGS,
        db_get_bool(result, 0, HAS_SMALL_WORK_MEM) ? "SET work_mem = '64MB';" : "",
        db_get_bool(result, 0, MAY_USE_LZ4) ? "SET default_toast_compression = lz4" : "");
    bool ok = db_execute(connection->db, sql, DB_NO_ARGS, err);

    connection->set_durable_commit =
        mem_format("SET LOCAL synchronous_commit = %s", db_get_text(result, 0, DURABLE_COMMIT));
    /* A role that may not set session_replication_role can still have it from ALTER ROLE. */
    connection->is_replica = db_get_bool(result, 0, IS_REPLICA);
    free(sql);
    db_result_free(result);
    return ok;
}

static bool enable_triggers(struct target_connection *connection, struct error *err)
{
    if (connection->is_replica &&
        !db_execute(connection->db, "SET session_replication_role = origin", DB_NO_ARGS, err))
        return false;
    connection->is_replica = false;
    /* Trigger functions were written for the role's search path. */
    return db_execute(connection->db, "RESET search_path", DB_NO_ARGS, err);
}

static bool disable_triggers(struct target_connection *connection, struct error *err)
{
    connection->is_replica =
        connection->is_replica ||
        db_execute(connection->db, "SET session_replication_role = replica", DB_NO_ARGS, err);
    if (!connection->is_replica && !error_has_sqlstate(err, "42501"))
        return false;
    if (!connection->is_replica)
        log_verbose("may not set session_replication_role, so foreign keys stay in force");
    error_clear(err);
    return true;
}

static bool prepare_connection(struct target_connection *connection, struct db *db,
                               const struct postgres_options *options, struct error *err)
{
    *connection = (struct target_connection){.db = db,
                                             .allows_triggers = options->fire_triggers,
                                             .allows_prefetch = !options->no_prefetch};
    if (!connection->db)
        return error_context(err, "could not connect to the target");
    return apply_settings(connection, err) && db_enable_watchdog(connection->db, err) &&
           (options->fire_triggers ? enable_triggers : disable_triggers)(connection, err) &&
           (!options->origin || origin_acquire(connection, options->origin, err));
}

bool connection_open(struct target_connection *connection, const struct postgres_options *options,
                     struct error *err)
{
    return prepare_connection(connection, db_connect(&options->address, DB_ORDINARY, err), options,
                              err);
}

bool connection_open_second(struct target_connection *connection,
                            const struct target_connection *first,
                            const struct postgres_options *options, struct error *err)
{
    if (!prepare_connection(connection, db_connect_same_server(first->db, DB_ORDINARY, err),
                            options, err))
        return false;
    connection->fencing_feed_id = mem_copy_text(first->fencing_feed_id);
    connection->fencing_channel_id = mem_copy_text(first->fencing_channel_id);
    return fencing_register_session(connection, connection->db, err);
}

void connection_close(struct target_connection *connection)
{
    db_close(connection->db);
    free(connection->origin);
    free(connection->fencing_feed_id);
    free(connection->fencing_channel_id);
    free(connection->set_durable_commit);
}

void connection_end_transaction(struct target_connection *connection, bool is_committed)
{
    connection->transaction_number++;
    connection->holds_strong_lock = false;
    if (is_committed)
        connection->lock_timeout_count = 0;
    else
        connection->restore_due_ms = 0;
}

void connection_allow_scans(struct target_connection *connection, bool is_allowed)
{
    static const char *const statements[][2] = {
        {"SET LOCAL enable_seqscan = off", "SET LOCAL enable_seqscan = on"},
        {"SET LOCAL enable_nestloop = on", "SET LOCAL enable_nestloop = off"},
        {"SET LOCAL plan_cache_mode = force_generic_plan",
         "SET LOCAL plan_cache_mode = force_custom_plan"},
    };

    for (size_t i = 0; i < COUNT_OF(statements); i++)
        db_queue_prepared(connection->db, statements[i][is_allowed], DB_NO_ARGS);
}

void connection_begin_savepoint(struct target_connection *connection)
{
    db_queue_prepared(connection->db, "SAVEPOINT attempt", DB_NO_ARGS);
}

/* Afterwards `err` is a rejection only if the transaction can continue. */
static void roll_back_to_savepoint(struct target_connection *connection, struct error *err)
{
    struct error rollback_error = {0};

    if (err->interrupted || db_execute(connection->db, "ROLLBACK TO attempt; RELEASE attempt",
                                       DB_NO_ARGS, &rollback_error))
        return;
    /* The savepoint does not exist, so the failed statement was queued before it. */
    if (error_is_rejection(&rollback_error))
        err->sqlstate[0] = '\0';
    else if (error_is_rejection(err))
        error_move(err, &rollback_error);
    error_clear(&rollback_error);
}

bool connection_end_savepoint(struct target_connection *connection, struct error *err)
{
    struct error pipeline_error = {0};

    if (!err->interrupted && !db_sync_pipeline(connection->db, &pipeline_error) && !err->status)
        error_move(err, &pipeline_error);
    error_clear(&pipeline_error);
    if (err->status) {
        roll_back_to_savepoint(connection, err);
        return false;
    }
    db_queue_prepared(connection->db, "RELEASE attempt", DB_NO_ARGS);
    return true;
}

bool connection_run_in_savepoint(struct target_connection *connection, const char *sql,
                                 struct error *err)
{
    if (!db_sync_pipeline(connection->db, err))
        return false;
    connection_begin_savepoint(connection);
    db_execute(connection->db, sql, DB_NO_ARGS, err);
    return connection_end_savepoint(connection, err);
}

void array_parameter_add(struct buf *array, const char *element)
{
    buf_add_char(array, array->len ? ',' : '{');
    if (!element) {
        buf_add_text(array, "NULL");
        return;
    }
    buf_add_char(array, '"');
    for (const char *next = element; *next; next++) {
        if (*next == '"' || *next == '\\')
            buf_add_char(array, '\\');
        buf_add_char(array, *next);
    }
    buf_add_char(array, '"');
}

const char *array_parameter_finish(struct buf *array)
{
    buf_add_text(array, array->len ? "}" : "{}");
    return buf_get_text(array);
}
