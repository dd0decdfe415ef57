/* Assigns the stages that run on this machine to the slots of a report. */
#ifndef PGCDC_TOOLS_LAG_PIPELINE_H
#define PGCDC_TOOLS_LAG_PIPELINE_H

#include "base/metrics/status_file.h"
#include "tools/lag/lag.h"
#include "tools/lag/report.h"

/*
 * Reads the current stages of `slots`, or of those that --slot names, into the empty `stages`.
 * Without --slot, it adds the stages without a slot that are running or have just failed. They are
 * ordered by slot, and from producer to sink. Each has a name that is unique in its slot.
 */
bool lag_pipeline_read_stages(const struct lag_options *options, const char *system_id,
                              const struct slot_list *slots, struct stage_list *stages,
                              struct error *err);

/* Returns the part of `stages` that belongs to the slot `slot_name`. It borrows the items. */
struct stage_list lag_pipeline_get_slot_stages(const struct stage_list *stages,
                                               const char *slot_name);

#endif
