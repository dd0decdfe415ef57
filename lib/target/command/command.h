/* pgcdc-ack: runs any command as a target, or acknowledges input that needs none. */
#ifndef PGCDC_TARGET_COMMAND_COMMAND_H
#define PGCDC_TARGET_COMMAND_COMMAND_H

#include "apply/state_store.h"

struct command_options {
    struct sink_options sink;
    char *const *argv; /* ends with NULL; or is NULL, for no command */
    int64_t batch_time_ms;
    int64_t max_retry_count;
    bool runs_for_each_line; /* --each */
    bool passes_markers;     /* --control */
};

/* Runs the command for each batch of new changes, and acknowledges the batch if it succeeds. Steals
 * `backend`, which is NULL without --state. */
bool command_apply_input(const struct command_options *options, struct state_backend *backend,
                         struct error *err);
/* Acknowledges the checkpoints in the input, and forwards the channel messages in it. */
bool relay_forward_input(const struct sink_options *options, struct error *err);

#endif
