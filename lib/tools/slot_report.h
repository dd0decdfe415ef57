/* The values that every report shows for a replication slot. */
#ifndef PGCDC_TOOLS_SLOT_REPORT_H
#define PGCDC_TOOLS_SLOT_REPORT_H

#include "tools/slot_history.h"

/* The numbers are SLOT_UNKNOWN if they are not known. */
struct slot_report {
    const struct slot *slot; /* borrowed */
    const char *state;       /* "active", "inactive" or "lost" */
    const char *type;        /* "logical" or "physical" */
    int64_t active_pid;
    int64_t retained_bytes;
    int64_t lag_bytes;
    int64_t idle_ms;
};

/* Returns the report of `slot`, which `history` has observed. */
struct slot_report slot_report_new(const struct slot *slot, const struct slot_history *history);

#endif
