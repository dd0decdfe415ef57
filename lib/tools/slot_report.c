/* Derives the reported values of a slot from its row and its history. */
#include "tools/slot_report.h"

struct slot_report slot_report_new(const struct slot *slot, const struct slot_history *history)
{
    const char *activity = slot->active_pid ? "active" : "inactive";

    return (struct slot_report){
        .slot = slot,
        .state = slot->is_lost ? "lost" : activity,
        .type = slot->is_logical ? "logical" : "physical",
        .active_pid = slot->active_pid ? slot->active_pid : SLOT_UNKNOWN,
        .retained_bytes = slot_get_retained_bytes(slot),
        .lag_bytes = slot_get_lag_bytes(slot),
        .idle_ms = slot_history_get_idle_ms(history, slot),
    };
}
