/* Writes, finds and deletes the large objects that authenticate logical messages. */
#include "pg/request_proof.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/wait.h"
#include "pg/roles.h"
#include "pg/server.h"

enum { VISIBILITY_POLL_MS = 5, VISIBILITY_TIMEOUT_MS = 10000 };
enum { PROOF_OID, PROOF_XID, PROOF_LSN };

#define COMMENT_PREFIX "pgcdc request for slot "

/* An SQL subquery. The owner's role is checked now, so revoking REPLICATION voids its proofs. */
#define SQL_PROOFS                                                                      \
    "(SELECT m.oid, d.xmin AS xid, part[2]::pg_lsn AS lsn, part[1] AS slot, m.lomowner" \
    " FROM pg_description d JOIN pg_largeobject_metadata m ON m.oid = d.objoid,"        \
    "  regexp_match(d.description,"                                                     \
    "   '^" COMMENT_PREFIX "([a-z0-9_]+) at ([0-9A-F]{1,8}/[0-9A-F]{1,8})$') part"      \
    " WHERE d.classoid = 'pg_largeobject'::regclass AND part IS NOT NULL"               \
    "  AND m.lomowner IN " SQL_SLOT_READERS ") proof"

/* Other roles are left out, so that their slow commits cannot make the stream wait. */
static const char SQL_RUNNING_XIDS[] =
    "SELECT backend_xid FROM pg_stat_activity a WHERE backend_xid IS NOT NULL AND EXISTS"
    " (SELECT FROM " SQL_SLOT_READERS " r WHERE pg_has_role(a.usesysid, r.oid, 'MEMBER'))";

/* The commit waits for no standby: the stream needs only the local WAL. */
static const char SQL_BEGIN[] = "BEGIN READ WRITE; SET LOCAL synchronous_commit = local";

static const char SQL_EMIT[] =
    "SELECT lo_create(0), pg_logical_emit_message(true, $1::text, $2::text)";

/* Without the grant, pg_dump would fail for every role but the owner and superusers. */
static bool commit_proof(struct db *db, const char *slot, uint32_t oid, lsn_t message_lsn,
                         struct error *err)
{
    char *comment = mem_format(COMMENT_PREFIX "%s at " LSN_FORMAT, slot, LSN_ARGS(message_lsn));
    struct buf sql = {0};

    buf_printf(&sql, "COMMENT ON LARGE OBJECT %" PRIu32 " IS ", oid);
    db_add_literal(&sql, comment);
    buf_printf(&sql, "; GRANT SELECT ON LARGE OBJECT %" PRIu32 " TO PUBLIC; COMMIT", oid);

    bool ok = db_execute(db, buf_get_text(&sql), DB_NO_ARGS, err);

    buf_release(&sql);
    free(comment);
    return ok;
}

bool request_proof_emit_message(struct db *db, const char *slot, const char *prefix,
                                const char *content, uint32_t *proof_oid, struct error *err)
{
    if (!roles_require_slot_reader(db, err) || !db_execute(db, SQL_BEGIN, DB_NO_ARGS, err))
        return false;

    struct db_result *result = db_query_row(db, SQL_EMIT, DB_ARGS(prefix, content), err);

    *proof_oid = result ? (uint32_t)db_get_int(result, 0, 0) : 0;

    bool ok = result && commit_proof(db, slot, *proof_oid, db_get_lsn(result, 0, 1), err);

    db_result_free(result);
    if (!ok)
        db_rollback_after_error(db);
    if (!ok && error_has_sqlstate(err, "42501"))
        error_hint(err, "The role needs EXECUTE on lo_create() and pg_logical_emit_message().");
    return ok;
}

void request_proof_cache_release(struct request_proof_cache *cache)
{
    db_result_free(cache->running_xids);
    db_result_free(cache->proofs);
    *cache = (struct request_proof_cache){0};
}

/* In this order, a transaction that commits below read_lsn is either running or visible. */
static bool load_cache(struct request_proof_cache *cache, struct db *db, struct error *err)
{
    request_proof_cache_release(cache);
    if (server_read_position(db, &cache->read_lsn, err) &&
        (cache->running_xids = db_query(db, SQL_RUNNING_XIDS, DB_NO_ARGS, err)) &&
        (cache->proofs = db_query(db, "SELECT oid, xid, lsn FROM " SQL_PROOFS, DB_NO_ARGS, err)))
        return true;
    request_proof_cache_release(cache);
    return false;
}

static bool is_xid_running(const struct request_proof_cache *cache, uint32_t xid)
{
    for (int row = 0; row < db_get_row_count(cache->running_xids); row++)
        if (db_get_int(cache->running_xids, row, 0) == xid)
            return true;
    return false;
}

bool request_proof_find(struct request_proof_cache *cache, struct db *db, lsn_t commit_lsn,
                        struct request_proof *proof, struct error *err)
{
    int64_t deadline_ms = clock_get_monotonic_ms() + VISIBILITY_TIMEOUT_MS;

    if (commit_lsn >= cache->read_lsn && !load_cache(cache, db, err))
        return false;
    /* A commit can be decoded a moment before it becomes visible. */
    while (is_xid_running(cache, proof->xid) && clock_get_monotonic_ms() < deadline_ms)
        if (!wait_sleep(VISIBILITY_POLL_MS, err) || !load_cache(cache, db, err))
            return false;
    proof->oid = 0;
    for (int row = 0; row < db_get_row_count(cache->proofs); row++)
        if (db_get_lsn(cache->proofs, row, PROOF_LSN) == proof->message_lsn &&
            db_get_int(cache->proofs, row, PROOF_XID) == proof->xid)
            proof->oid = (uint32_t)db_get_int(cache->proofs, row, PROOF_OID);
    return true;
}

/* Any role can lock a proof's catalog row with a GRANT that has no effect, hence the timeout. */
void request_proof_delete(struct db *db, uint32_t oid)
{
    struct error err = {0};
    char *sql =
        mem_format("SET TRANSACTION READ WRITE; SET LOCAL synchronous_commit = off;"
                   "SET LOCAL lock_timeout = '100ms';"
                   "SELECT lo_unlink(oid) FROM " SQL_PROOFS " WHERE pg_has_role(lomowner, 'USAGE')"
                   " AND (oid = '%" PRIu32 "' OR NOT EXISTS (SELECT FROM pg_replication_slots"
                   "  WHERE slot_name = proof.slot AND restart_lsn <= proof.lsn))",
                   oid);

    if (!db_execute(db, sql, DB_NO_ARGS, &err))
        log_verbose("could not delete the proofs of past requests: %s", err.message);
    error_clear(&err);
    free(sql);
}
