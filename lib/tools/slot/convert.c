/*
 * Replaces a FOR ALL TABLES publication with a table list, which ALTER PUBLICATION cannot do.
 *
 * The list is built under a temporary name. One transaction then drops the old publication and
 * renames the new one. A slot looks its publication up by name, as of each change, so every change
 * finds one of the two.
 */
#include "tools/slot/convert.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/wait.h"
#include "pg/publication_sync.h"

enum { POLL_MS = 100, NOTICE_AFTER_MS = 3000 };

/* clang-format off */
static const char SQL_DESCRIBE[] =
    "SELECT temporary_name, coalesce(array_to_string(" SQL_PUBLICATION_SLOTS ", ' '), $2),"
    " format('DROP PUBLICATION %1$I; ALTER PUBLICATION %2$I OWNER TO %3$s;"
    " ALTER PUBLICATION %2$I RENAME TO %1$I', pubname, temporary_name, pubowner::regrole)"
    " FROM pg_publication p, concat('pgcdc_sync_', p.oid) temporary_name"
    " WHERE pubname = $1 AND puballtables";

/*
 * $1 is the old publication, $2 the new one and $3 their slots. Yields no row if the old one was
 * altered after a slot's catalog_xmin: that slot's sink may not have seen the change of options.
 */
static const char SQL_RECORD_PREDECESSOR[] =
    "SELECT format('COMMENT ON PUBLICATION %I IS %L', p.pubname, concat("
    "  obj_description(p.oid, 'pg_publication'), E'\\n" PREDECESSOR_MARK "', previous.oid, ' ', p.oid, ' ',"
    "  (SELECT coalesce(max(oid), 0) FROM pg_publication_rel WHERE prpubid = p.oid)))"
    " FROM pg_publication previous, pg_publication p WHERE previous.pubname = $1 AND p.pubname = $2"
    "  AND NOT EXISTS (SELECT FROM pg_replication_slots WHERE age(catalog_xmin) >= age(previous.xmin)"
    "   AND slot_name = ANY (string_to_array($3, ' ')))";
/* clang-format on */

enum { OLD_TEMPORARY_NAME, OLD_SLOTS, OLD_SWAP_SQL };

static const char SQL_OLDER_TRANSACTIONS[] =
    "SELECT FROM (SELECT backend_xid, datname FROM pg_stat_activity"
    "  UNION ALL SELECT transaction, database FROM pg_prepared_xacts) t"
    " WHERE datname = current_database() AND age(backend_xid) > age($1::xid)";

static bool check_convertible(struct db *db, const char *name, struct error *err)
{
    struct publication publication;

    if (!publication_require(db, name, &publication, err))
        return false;
    if (publication.is_owned && !publication.is_via_root && publication.has_all_actions)
        return true;
    error_set(err, STATUS_PERMANENT, "cannot replace publication \"%s\": %s", name,
              !publication.is_owned     ? "this role does not own it"
              : publication.is_via_root ? "it has publish_via_partition_root"
                                        : "its publish option omits an operation");
    return error_hint(err, publication.is_owned
                               ? "\"pgcdc-slot check\" prints the statement that resets the option."
                               : "Connect as its owner.");
}

/* Refuses a plan that omits a table, unless UPDATE and DELETE would fail on it or it is unlogged.
 */
static bool check_no_table_lost(const struct publication_plan *plan, struct error *err)
{
    for (size_t i = 0; i < plan->count; i++) {
        const struct publication_plan_item *item = &plan->items[i];

        if (item->reason && !item->is_keyless && !item->node->is_unlogged) {
            error_set(err, item->is_retryable ? STATUS_RETRY : STATUS_PERMANENT,
                      "could not publish table %s: %s", item->name, item->reason);
            return error_hint(err, "Connect as its owner, or leave it out with --all-tables -T.");
        }
    }
    return true;
}

/*
 * A transaction that wrote before the list was complete may be decoded with the new publication
 * from the walsender's cache, but with its own older catalog snapshot, which lacks the tables.
 */
static bool wait_for_older_transactions(struct db *db, struct error *err)
{
    struct db_result *xid = db_query_row(db, "SELECT xid(pg_current_xact_id())", DB_NO_ARGS, err);
    bool ok = xid != NULL;

    for (int64_t waited_ms = 0; ok; waited_ms += POLL_MS) {
        struct db_result *result =
            db_query(db, SQL_OLDER_TRANSACTIONS, DB_ARGS(db_get_text(xid, 0, 0)), err);
        bool is_done = result && db_get_row_count(result) == 0;

        ok = result && (is_done || wait_sleep(POLL_MS, err));
        db_result_free(result);
        if (is_done)
            break;
        if (waited_ms == NOTICE_AFTER_MS)
            log_notice("waiting for the open write transactions of the database to end");
    }
    db_result_free(xid);
    return ok;
}

/* Records which publication is replaced, so that no sink needs a resync; see
 * SQL_PUBLICATION_PREDECESSOR. */
static bool record_predecessor(struct db *db, const char *name,
                               const struct db_result *old_publication, struct error *err)
{
    struct db_result *result =
        db_query(db, SQL_RECORD_PREDECESSOR,
                 DB_ARGS(name, db_get_text(old_publication, 0, OLD_TEMPORARY_NAME),
                         db_get_text(old_publication, 0, OLD_SLOTS)),
                 err);
    bool ok = result && (db_get_row_count(result) == 0 ||
                         db_execute(db, db_get_text(result, 0, 0), DB_NO_ARGS, err));

    db_result_free(result);
    return ok;
}

/* Uses a new connection, since the first may be broken or busy being cancelled. */
static void drop_temporary_publication(struct db *db, const char *name)
{
    struct error err = {0};

    signals_defer();

    struct db *cleanup_db = db_connect_same_server(db, DB_ORDINARY, &err);
    if (!cleanup_db || !publication_drop(cleanup_db, name, &err))
        error_warn(&err);
    db_close(cleanup_db);
}

bool convert_publication(struct db *db, const char *name, const struct slot_request *request,
                         struct error *err)
{
    struct publication_plan plan = {0};
    struct db_result *old_publication = NULL;

    /* Serializes concurrent runs, each of which would drop the other's temporary publication. */
    if (!db_execute(db, "SELECT pg_advisory_lock(hashtextextended('pgcdc publication ' || $1, 0))",
                    DB_ARGS(name), err) ||
        !check_convertible(db, name, err) ||
        !(old_publication = db_query(db, SQL_DESCRIBE, DB_ARGS(name, request->name), err)))
        return false;
    if (db_get_row_count(old_publication) == 0) {
        db_result_free(old_publication);
        return true;
    }

    const char *temporary_name = db_get_text(old_publication, 0, OLD_TEMPORARY_NAME);
    bool ok =
        publication_drop(db, temporary_name, err) &&
        publication_sync_create(db, temporary_name, db_get_text(old_publication, 0, OLD_SLOTS),
                                &request->selection, request->allow_no_identity, &plan, err) &&
        check_no_table_lost(&plan, err) && wait_for_older_transactions(db, err) &&
        record_predecessor(db, name, old_publication, err) &&
        db_execute(db, db_get_text(old_publication, 0, OLD_SWAP_SQL), DB_NO_ARGS, err);

    if (ok)
        log_notice("publication \"%s\" now lists its tables, and is no longer FOR ALL TABLES",
                   name);
    else if (plan.publication.exists)
        drop_temporary_publication(db, temporary_name);
    publication_plan_release(&plan);
    db_result_free(old_publication);
    return ok;
}
