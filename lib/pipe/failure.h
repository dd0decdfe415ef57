/*
 * Passes a failure between the programs of a pipeline, so that a log that they share has its cause
 * once. Each program decides whether its error is secondary before it announces that error, so two
 * programs never both rely on the other to log.
 */
#ifndef PGCDC_PIPE_FAILURE_H
#define PGCDC_PIPE_FAILURE_H

#include "model/event.h"

/* Returns the `error` event for `failure`, whose cause this process's log has or will have. */
struct event failure_build_event(const struct error *failure);
/* Returns true if the cause of `event` is a recent entry of this process's log. */
bool failure_is_in_own_log(const struct error_event *event);
/* Sets `err` from an `error` event of the input. Returns false. */
bool failure_raise_event(const struct error_event *event, struct error *err);
/* Makes `err`, about an early end of stdin, secondary if the writer logged why. Returns false. */
bool failure_attribute_to_writer(struct error *err);

#endif
