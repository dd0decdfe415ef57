/* pgcdc-slot advance: discards unconfirmed changes to free their WAL. */
#include <stdlib.h>

#include "pg/slot.h"
#include "tools/slot/command.h"
#include "tools/slot/scope.h"

static bool check_can_advance(const struct slot *slot, lsn_t target_lsn, struct error *err)
{
    if (!slot_check_exists(slot, err))
        return false;
    if (!slot->is_logical)
        return error_set(err, STATUS_PERMANENT,
                         "cannot advance slot \"%s\": a standby cannot skip WAL", slot->name);
    if (!slot_check_valid(slot, err))
        return false;
    if (slot->active_pid) {
        error_set(err, STATUS_RETRY, "could not advance slot \"%s\": in use by PID %d", slot->name,
                  slot->active_pid);
        return error_hint(err, "Stop the program that reads this slot.");
    }
    if (target_lsn < slot->confirmed_lsn ||
        target_lsn > lsn_max(slot->wal_end, slot->confirmed_lsn))
        return error_set(err, STATUS_LOCAL,
                         "cannot advance slot \"%s\" to " LSN_FORMAT ": it is at " LSN_FORMAT
                         ", and the WAL ends at " LSN_FORMAT,
                         slot->name, LSN_ARGS(target_lsn), LSN_ARGS(slot->confirmed_lsn),
                         LSN_ARGS(slot->wal_end));
    return true;
}

/* Advances the slot, and lowers *target_lsn if the server has not flushed its WAL that far. */
static bool advance_slot(struct db *db, const char *name, lsn_t *target_lsn, struct error *err)
{
    struct db_result *result =
        db_query_row(db, "SELECT end_lsn FROM pg_replication_slot_advance($1, $2)",
                     DB_ARGS(name, lsn_format(*target_lsn).text), err);

    if (!result)
        return error_context(err, "could not advance slot \"%s\"", name);
    *target_lsn = db_get_lsn(result, 0, 0);
    db_result_free(result);
    return true;
}

bool slot_command_advance(struct db *db, struct slot_request *request, struct error *err)
{
    struct scope tables = {0};
    struct slot slot;

    if (!slot_read(db, request->name, &slot, err))
        return false;

    lsn_t target_lsn =
        cli_has_option("to") ? request->target_lsn : lsn_max(slot.wal_end, slot.confirmed_lsn);
    if (!check_can_advance(&slot, target_lsn, err))
        return false;

    char *publication = scope_find_publication(db, slot.name, request->publication, err);
    bool ok = publication && scope_read(db, NULL, SCOPE_PUBLISHED, publication, &tables, err) &&
              (!request->is_confirmed || advance_slot(db, slot.name, &target_lsn, err));
    if (ok)
        request->printer->print_advance(&(struct advance_report){
            .slot = &slot,
            .target_lsn = target_lsn,
            .discarded_bytes = (int64_t)(target_lsn - slot.confirmed_lsn),
            .tables = &tables,
            .is_advanced = request->is_confirmed,
        });
    scope_release(&tables);
    free(publication);
    if (!ok || request->is_confirmed)
        return ok;
    error_set(err, STATUS_LOCAL, "slot \"%s\" was not advanced", slot.name);
    return error_hint(err, "Repeat the command with --yes to discard those changes.");
}
