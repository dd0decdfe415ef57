/* pgcdc-slot drop. */
#include "tools/slot/drop.h"

#include "base/log.h"
#include "base/wait.h"
#include "pg/request_proof.h"
#include "tools/slot/command.h"
#include "tools/slot/scope.h"

/* The server notices with a delay that a reader has disconnected. */
enum { SLOT_RELEASE_TIMEOUT_MS = 500, FORCE_TIMEOUT_MS = 10000 };

static const char SQL_MANAGED_PUBLICATIONS[] =
    "SELECT pubname, quote_ident(pubname), pg_has_role(pubowner, 'USAGE') AND NOT"
    " pg_is_in_recovery() FROM pg_publication p WHERE $1 = ANY (" SQL_PUBLICATION_SLOTS ")";

static const char SQL_TERMINATE_READER[] =
    "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE slot_name = $1";

static bool drop_publication_if_unused(struct db *db, const struct db_result *publications, int row,
                                       struct error *err)
{
    const char *name = db_get_text(publications, row, 0);
    struct buf readers = {0};
    bool ok = scope_add_reader_slots(db, name, &readers, err);

    if (ok && readers.len == 0 && db_get_bool(publications, row, 2)) {
        ok = publication_drop(db, name, err);
    } else if (ok) {
        if (readers.len > 0)
            log_notice("kept publication \"%s\": slot %s may read it", name,
                       buf_get_text(&readers));
        else
            log_notice("kept publication \"%s\": only its owner can drop it, on the primary", name);
        log_hint("Once nothing reads it, run DROP PUBLICATION %s;",
                 db_get_text(publications, row, 1));
    }
    buf_release(&readers);
    return ok;
}

bool drop_slot_publications(struct db *db, const struct slot *slot, struct error *err)
{
    if (slot->exists && !slot->is_in_current_database) {
        if (strcmp(slot->plugin, "pgoutput") == 0)
            log_hint("To drop a publication that pgcdc made for it, run \"pgcdc-slot drop %s "
                     "--if-exists\" in database \"%s\".",
                     slot->name, slot->database);
        return true;
    }

    request_proof_delete(db, 0);

    struct db_result *publications =
        db_query(db, SQL_MANAGED_PUBLICATIONS, DB_ARGS(slot->name), err);
    bool ok = publications != NULL;

    for (int row = 0; ok && row < db_get_row_count(publications); row++)
        ok = drop_publication_if_unused(db, publications, row, err);
    db_result_free(publications);
    return ok;
}

/* Terminates the reader and drops the slot, in a loop, since the reader may reconnect first. A
 * temporary slot disappears with its reader. */
static bool force_drop_slot(struct db *db, const char *name, struct error *err)
{
    int64_t deadline = clock_get_monotonic_ms() + FORCE_TIMEOUT_MS;

    do {
        error_clear(err);
        if (!db_execute(db, SQL_TERMINATE_READER, DB_ARGS(name), err)) {
            if (error_has_sqlstate(err, "42501"))
                error_hint(err, "Stop the reader, or use a role that has pg_signal_backend.");
            return error_context(err, "could not disconnect the reader of slot \"%s\"", name);
        }
        if (slot_drop_when_inactive(db, name, SLOT_RELEASE_TIMEOUT_MS, err) ||
            error_has_sqlstate(err, "42704"))
            return true;
    } while (error_has_sqlstate(err, "55006") && clock_get_monotonic_ms() < deadline);
    return false;
}

static bool drop_inactive_logical_slot(struct db *db, const struct slot *slot, struct error *err)
{
    if (!slot->is_logical) {
        error_set(err, STATUS_PERMANENT, "slot \"%s\" is a physical slot", slot->name);
        error_detail(err, "A standby or a WAL archiver that relies on it may have to be rebuilt.");
        return error_hint(err, "Drop it with --force if that one is gone for good.");
    }
    if (slot_drop_when_inactive(db, slot->name, SLOT_RELEASE_TIMEOUT_MS, err))
        return true;
    if (error_has_sqlstate(err, "55006"))
        error_hint(err, "Stop the program that reads this slot, or disconnect it with --force.");
    return false;
}

bool slot_command_drop(struct db *db, struct slot_request *request, struct error *err)
{
    struct slot slot;

    if (!slot_read(db, request->name, &slot, err))
        return false;
    if (!slot.exists)
        return request->if_exists ? drop_slot_publications(db, &slot, err)
                                  : slot_check_exists(&slot, err);
    if (!(request->force ? force_drop_slot(db, slot.name, err)
                         : drop_inactive_logical_slot(db, &slot, err)))
        return false;
    log_notice("dropped slot \"%s\"", slot.name);
    return drop_slot_publications(db, &slot, err);
}
