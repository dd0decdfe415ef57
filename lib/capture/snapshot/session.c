#include "capture/snapshot/session.h"

#include <stdlib.h>

#include "base/log.h"
#include "pg/catalog.h"
#include "pg/slot.h"

static const char SQL_OLDEST_WRITER_PIDS[] =
    "SELECT string_agg(pid::text, ', ' ORDER BY age(backend_xid) DESC) FROM"
    " (SELECT * FROM pg_stat_activity WHERE backend_xid IS NOT NULL"
    "  ORDER BY age(backend_xid) DESC LIMIT 3) oldest";

/* The result columns of CREATE_REPLICATION_SLOT. */
enum { SLOT_CONSISTENT_POINT = 1, SLOT_SNAPSHOT_NAME };

bool snapshot_session_connect(struct snapshot_session *session, const struct db *source,
                              const struct writer_options *writer_options, struct error *err)
{
    return (session->writer = writer_new(writer_options, err)) &&
           (session->db = db_connect_same_server(source, DB_ORDINARY, err)) &&
           db_enable_watchdog(session->db, err) &&
           (session->scanner = chunk_scanner_new(session->db, err));
}

void snapshot_session_close(struct snapshot_session *session)
{
    chunk_scanner_free(session->scanner);
    db_close(session->db);
    writer_free(session->writer);
    *session = (struct snapshot_session){0};
}

/* Imports the exported snapshot `snapshot_name`, unless that is NULL. */
static bool begin_transaction(struct db *db, const char *snapshot_name, struct error *err)
{
    struct buf sql = {0};

    buf_add_text(&sql, SQL_BEGIN_SNAPSHOT);
    if (snapshot_name) {
        buf_add_text(&sql, "; SET TRANSACTION SNAPSHOT ");
        db_add_literal(&sql, snapshot_name);
    }

    bool ok = db_execute(db, buf_get_text(&sql), DB_NO_ARGS, err);

    buf_release(&sql);
    return ok;
}

bool snapshot_session_begin_follower(const struct snapshot_session *session,
                                     const char *snapshot_name, int64_t stall_timeout_ms,
                                     struct error *err)
{
    return begin_transaction(session->db, snapshot_name, err) &&
           chunk_scanner_begin(session->scanner, stall_timeout_ms, err);
}

static bool log_blocking_transactions(struct db *db, struct error *err)
{
    struct db_result *result = db_query_row(db, SQL_OLDEST_WRITER_PIDS, DB_NO_ARGS, err);

    if (!result)
        return false;

    const char *pids = db_get_text(result, 0, 0);

    log_notice("the snapshot waits for the source's open write transactions to end%s%s",
               pids ? ", the oldest in PID " : "", pids ? pids : "");
    db_result_free(result);
    return true;
}

/* Runs `command`, and retries it while pgcdc's temporary slots occupy the last free ones. */
static struct db_result *run_create_command(struct db *replication, const char *command,
                                            struct error *err)
{
    int64_t deadline_ms = 0;
    struct db_result *result;

    while (!(result = db_query_row(replication, command, DB_NO_ARGS, err)) &&
           slot_wait_for_capacity(replication, &deadline_ms, err))
        continue;
    return result;
}

/* The first attempt has a lock timeout, so that a long wait is logged. */
static struct db_result *create_temporary_slot(struct db *replication, const char *name,
                                               struct error *err)
{
    char *command =
        mem_format("CREATE_REPLICATION_SLOT %s TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT", name);
    struct db_result *result = db_execute(replication, "SET lock_timeout = '5s'", DB_NO_ARGS, err)
                                   ? run_create_command(replication, command, err)
                                   : NULL;

    if (!result && error_has_sqlstate(err, "55P03")) {
        error_clear(err);
        if (log_blocking_transactions(replication, err) &&
            db_execute(replication, "SET lock_timeout = 0", DB_NO_ARGS, err))
            result = run_create_command(replication, command, err);
    }
    if (!result && !err->interrupted) {
        slot_add_create_error_hint(err);
        error_prefix(err, "could not create a temporary slot for the snapshot");
    }
    free(command);
    return result;
}

/* No transaction that the snapshot lacks had begun to write at the slot's restart_lsn. */
static bool import_slot_snapshot(struct db *db, struct db *replication,
                                 struct snapshot_point *point, struct error *err)
{
    char *name = mem_format(SLOT_TEMPORARY_PREFIX "snapshot_%d", db_get_backend_pid(replication));
    struct db_result *result = create_temporary_slot(replication, name, err);
    struct slot slot;
    bool ok = result && begin_transaction(db, db_get_text(result, 0, SLOT_SNAPSHOT_NAME), err) &&
              slot_read(db, name, &slot, err) && slot_drop(replication, name, err);

    if (ok) {
        point->commit_lsn = db_get_lsn(result, 0, SLOT_CONSISTENT_POINT);
        point->row_lsn = slot.restart_lsn;
    }
    db_result_free(result);
    free(name);
    return ok;
}

static bool begin_at_temporary_slot(struct db *db, struct snapshot_point *point, struct error *err)
{
    struct db *replication = db_connect_same_server(db, DB_REPLICATION, err);

    if (replication && db_is_standby(replication))
        log_notice("on a standby the snapshot waits for a running-transactions record; if the "
                   "primary is idle, run SELECT pg_log_standby_snapshot() there");

    bool ok = replication && import_slot_snapshot(db, replication, point, err);

    db_close(replication);
    return ok;
}

/* As a transaction's first query, this reads the position directly after the MVCC snapshot. */
static struct db_result *read_position_and_time(struct db *db, struct error *err)
{
    char *sql = mem_format("SELECT %s, (extract(epoch FROM clock_timestamp()) * 1000000)::int8",
                           server_get_position_sql(db));
    struct db_result *result = db_query_row(db, sql, DB_NO_ARGS, err);

    free(sql);
    return result;
}

bool snapshot_session_begin_leader(struct snapshot_session *session, bool use_slot,
                                   struct snapshot_point *point, struct error *err)
{
    if (!(use_slot ? begin_at_temporary_slot(session->db, point, err)
                   : begin_transaction(session->db, NULL, err)))
        return false;

    struct db_result *result = read_position_and_time(session->db, err);

    if (!result)
        return false;
    /* Without a slot, the start positions of the open transactions are unknown. */
    if (!use_slot)
        *point = (struct snapshot_point){.commit_lsn = db_get_lsn(result, 0, 0)};
    point->time_us = db_get_int(result, 0, 1);
    db_result_free(result);
    return true;
}
