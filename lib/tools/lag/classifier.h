/* Derives the state of a slot, and its causes, from samples. No I/O. */
#ifndef PGCDC_TOOLS_LAG_CLASSIFIER_H
#define PGCDC_TOOLS_LAG_CLASSIFIER_H

#include "tools/lag/lag.h"
#include "tools/lag/report.h"
#include "tools/target_state.h"

/* All that is known about one slot. The pointers are borrowed. */
struct lag_observation {
    const char *slot_name;
    struct slot_sample current;
    struct slot_sample previous; /* one interval earlier */
    const struct slot_history *history;
    const struct open_transaction *oldest_transaction; /* of the cluster; or NULL */
    const struct feed_progress *feed;                  /* on the target; or NULL */
    struct stage_list stages;                          /* of the slot, on this machine */
    int64_t local_time_ms;                             /* by the clock of the stages */
};

/* Returns the slot's row of the report, without its unpublished tables. */
struct lag_row lag_classify_slot(const struct lag_observation *observation,
                                 const struct lag_options *options);

#endif
