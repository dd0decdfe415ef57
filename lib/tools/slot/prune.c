/* pgcdc-slot prune: lists or drops abandoned slots. */
#include <stdlib.h>

#include "base/log.h"
#include "base/units.h"
#include "base/wait.h"
#include "tools/slot/command.h"
#include "tools/slot/drop.h"

/* Without --idle, a slot that was seen to move this recently has a reader, if a slow one. */
#define RECENT_ADVANCE_MS (INT64_C(7) * 24 * 3600 * 1000)

/* A reconnecting reader releases its slot briefly, so slots are read again after this delay. */
enum { RECHECK_DELAY_MS = 1000 };

/* Returns why `slot` must be kept, or NULL if it may be dropped. */
static const char *get_reason_to_keep(const struct slot *slot, const struct slot_history *history,
                                      const struct slot_request *request)
{
    int64_t idle_ms = slot_history_get_idle_ms(history, slot);
    int64_t ms_since_advance = slot_history_get_ms_since_advance(history, slot);

    if (!slot->is_logical)
        return "it is physical";
    if (slot->active_pid)
        return "it is active";
    if (slot->is_synced)
        return "it is synced from the primary";
    if (request->retained_bytes >= 0 && slot_get_retained_bytes(slot) < request->retained_bytes)
        return "it retains less";
    if (request->idle_ms >= 0 && idle_ms == SLOT_UNKNOWN)
        return "its idle time is not known yet";
    if (request->idle_ms >= 0)
        return idle_ms < request->idle_ms ? "it has not been idle for that long" : NULL;
    if (ms_since_advance != SLOT_UNKNOWN && ms_since_advance < RECENT_ADVANCE_MS)
        return "something still advances it";
    if (slot_get_lag_bytes(slot) < request->retained_bytes / 2)
        return "its reader has confirmed most of what it retains";
    return NULL;
}

/* Reads the slot again, and drops it if it is unused. The server refuses if it became active. */
static bool drop_slot_if_unchanged(struct db *db, const struct slot *observed, const char **action,
                                   struct error *err)
{
    struct slot current;

    *action = "kept: used meanwhile";
    if (!slot_read(db, observed->name, &current, err))
        return false;
    if (!current.exists || current.active_pid || current.confirmed_lsn != observed->confirmed_lsn ||
        current.inactive_ms < observed->inactive_ms)
        return true;
    if (slot_drop(db, observed->name, err)) {
        *action = "dropped";
        return drop_slot_publications(db, observed, err);
    }
    if (!error_has_sqlstate(err, "55006") && !error_has_sqlstate(err, "42704")) {
        *action = "failed";
        return false;
    }
    error_clear(err);
    return true;
}

/* Appends `slot` to `pruned` if it is abandoned, and with --yes drops it. */
static bool prune_slot(struct db *db, const struct slot *slot, const struct slot_history *history,
                       const struct slot_request *request, struct pruned_slot *pruned,
                       size_t *pruned_count, struct error *err)
{
    const char *reason = get_reason_to_keep(slot, history, request);

    if (reason) {
        log_verbose("keeping slot \"%s\": %s", slot->name, reason);
        return true;
    }
    if (request->is_confirmed && *pruned_count == 0 && !wait_sleep(RECHECK_DELAY_MS, err))
        return false;

    struct pruned_slot *entry = &pruned[(*pruned_count)++];

    *entry = (struct pruned_slot){slot_report_new(slot, history), "would drop"};
    return !request->is_confirmed || drop_slot_if_unchanged(db, slot, &entry->action, err);
}

static void log_unknown_idle_times(const struct slot_list *list, const struct slot_history *history)
{
    size_t count = 0;

    for (const struct slot *slot = list->items; slot && slot < list->items + list->count; slot++)
        count += slot->is_logical && !slot->active_pid &&
                 slot_history_get_idle_ms(history, slot) == SLOT_UNKNOWN;
    if (count > 0) {
        log_notice("the idle time of %zu slot%s is unknown, and counts from this run", count,
                   count == 1 ? "" : "s");
        log_hint("Before PostgreSQL 17 the server does not record it. Run this again later.");
    }
}

static void print_report(const struct slot_request *request, const struct pruned_slot *pruned,
                         size_t count)
{
    request->printer->print_pruned_slots(pruned, count);
    fflush(stdout);
    if (count == 0)
        log_notice("no slot to prune; --verbose says why each one stays");
    else if (!request->is_confirmed)
        log_hint("Repeat the command with --yes to drop them.");
}

bool slot_command_prune(struct db *db, struct slot_request *request, struct error *err)
{
    struct slot_history history = {0};
    struct slot_list list = {0};
    bool ok = slot_history_observe(&history, db, &list, err);

    if (ok) {
        struct pruned_slot *pruned = mem_alloc_zeroed(list.count + 1, sizeof *pruned);
        size_t pruned_count = 0;

        /* Only a warning: a full disk is when this command is needed most. */
        if (!slot_history_save(&history, err))
            error_warn(err);
        if (request->idle_ms >= 0)
            log_unknown_idle_times(&list, &history);
        for (size_t i = 0; ok && i < list.count; i++)
            ok = prune_slot(db, &list.items[i], &history, request, pruned, &pruned_count, err);
        print_report(request, pruned, pruned_count);
        free(pruned);
    }
    slot_list_release(&list);
    slot_history_release(&history);
    return ok;
}
