/* pgcdc-slot list and show. */
#include <stdlib.h>

#include "tools/slot/command.h"

/* Reads all slots, and records their state in the slot history. */
static bool observe_slots(struct db *db, struct slot_history *history, struct slot_list *slots,
                          struct error *err)
{
    if (!slot_history_observe(history, db, slots, err))
        return false;
    slot_history_try_save(history);
    return true;
}

bool slot_command_list(struct db *db, struct slot_request *request, struct error *err)
{
    struct slot_history history = {0};
    struct slot_list slots = {0};
    bool ok = observe_slots(db, &history, &slots, err);

    if (ok) {
        struct slot_report *reports = mem_alloc_zeroed(slots.count + 1, sizeof *reports);

        for (size_t i = 0; i < slots.count; i++)
            reports[i] = slot_report_new(&slots.items[i], &history);
        request->printer->print_slot_list(reports, slots.count);
        free(reports);
    }
    slot_list_release(&slots);
    slot_history_release(&history);
    return ok;
}

static bool print_slot_details(struct db *db, const struct slot_request *request,
                               const struct slot *slot, const struct slot_history *history,
                               struct error *err)
{
    struct slot_report report = slot_report_new(slot, history);
    struct publication publication = {0};
    struct scope tables = {0};
    char *name = NULL;
    bool ok = !slot->is_in_current_database ||
              ((name = scope_find_publication(db, slot->name, request->publication, err)) &&
               publication_read(db, name, &publication, err) &&
               scope_read(db, NULL, SCOPE_PUBLISHED, name, &tables, err));
    struct publication_report publication_report = {name, publication.is_managed,
                                                    publication.has_all_tables, &tables};

    if (ok)
        request->printer->print_slot(&report, publication.exists ? &publication_report : NULL);
    scope_release(&tables);
    free(name);
    return ok;
}

bool slot_command_show(struct db *db, struct slot_request *request, struct error *err)
{
    struct slot_history history = {0};
    struct slot_list slots = {0};
    struct slot slot = {0};
    bool ok = observe_slots(db, &history, &slots, err);

    snprintf(slot.name, sizeof slot.name, "%s", request->name);
    for (size_t i = 0; ok && i < slots.count; i++)
        if (strcmp(slots.items[i].name, request->name) == 0)
            slot = slots.items[i];
    ok = ok && slot_check_exists(&slot, err) &&
         print_slot_details(db, request, &slot, &history, err);
    slot_list_release(&slots);
    slot_history_release(&history);
    return ok;
}
