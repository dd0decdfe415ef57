/* A sink's wait for its first input, which lasts for as long as its producer is a standby. */
#ifndef PGCDC_APPLY_FIRST_INPUT_H
#define PGCDC_APPLY_FIRST_INPUT_H

#include "apply/options.h"

/* Returns true if no input has arrived within a short timeout, as behind a standby. */
bool first_input_is_delayed(const struct sink_options *options);
/*
 * Waits until the input is readable. Returns false if the sink must exit: with `err` set, or with
 * `err` clear if its producer was a standby that a signal has stopped.
 */
bool first_input_wait(const struct sink_options *options, struct error *err);

#endif
